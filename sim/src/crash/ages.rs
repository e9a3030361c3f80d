//! Stores whose counters stand just below their limits.

use quoit::format::cell::Cell;
use quoit::format::directory::queue;
use quoit::format::header;
use quoit::format::record::{BIRTH, back};
use quoit::format::ring::RingCell;
use quoit::format::word::{RANK, REPORT};

use super::machine::Machine;
use super::script::{MAIN, NEXT};

/// How many ages there are. Age zero is a new store.
pub const AGES: u64 = 5;

/// Where each counter wraps.
struct Limits {
    position: u64,
    birth: u64,
    version: u64,
    order: u64,
    event: u64,
    futex: u64,
}

/// Ages an empty store. Odd ages wrap each counter's own width, and even ones the narrower copies of it.
///
/// The lap in which a position wraps has no runs. A ring that `starts_lap` has one or two whole laps before that one.
pub fn age(machine: &Machine, age: u64, starts_lap: bool) {
    if age == 0 {
        return;
    }
    let (geo, ranks) = (&machine.build.geo, RANK.max() + 1);
    let limits = if age % 2 == 1 {
        Limits { position: ranks, birth: BIRTH.max() + 1, version: 0, order: ranks, event: 0, futex: 1 << 32 }
    } else {
        let position = ((1 << 40) - 1) * geo.sizes().ring;
        Limits { position, birth: 1 << 40, version: 1 << 40, order: 1 << 20, event: 1 << 63, futex: 0 }
    };
    let below = |limit: u64| limit.wrapping_sub(age.div_ceil(2));
    let set = |at: usize, value: u64| machine.words[at].set(value);

    machine.monotonic.set(REPORT.max() - 30 * age);
    set(header::ORDER, below(limits.order));
    set(header::EVENT_TAIL, below(limits.event));
    (0..geo.sizes().events).for_each(|sequence| set(geo.event(sequence), 1 << 40));
    (header::ROOM_FUTEX..=header::JANITOR_FUTEX).for_each(|at| set(at, below(limits.futex)));
    (0..geo.known().slot_count()).for_each(|slot| set(geo.back(slot) + back::LIFE, below(limits.birth)));
    for number in [MAIN, NEXT] {
        let (entry, version, laps) = (geo.queue(number), below(limits.version), age.div_ceil(2) + age % 2);
        let end = if starts_lap { limits.position - laps * geo.sizes().ring } else { below(limits.position) };
        set(entry + queue::FUTEX, below(limits.futex));
        set(entry + queue::VERSION, version);
        for logged in (0..geo.sizes().log).map(|back| version.wrapping_sub(back)) {
            set(geo.log(number, logged), Cell::new(logged, 0).0);
        }
        set(geo.parked(0), below(1 << 32) << 32);
        for level in [5, 9] {
            set(entry + queue::LEVELS, machine.peek(entry + queue::LEVELS) | 1 << level);
            set(geo.head_hint(number, level), end);
            set(geo.tail_hint(number, level), end);
            for position in end - geo.sizes().ring..end {
                set(geo.cell(geo.ring(number, level), position), RingCell::new(geo.lap(position), 0).0);
            }
        }
    }
}
