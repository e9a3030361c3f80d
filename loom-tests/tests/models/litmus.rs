//! The memory under the models, on races whose outcomes are known: it must give them all, and no other.

use std::cell::RefCell;
use std::collections::BTreeSet;

use quoit::engine::machine::{Barrier, Pair};
use quoit::engine::{Host, Memory};
use quoit::format::preamble::{COMPATIBLE as X, INCOMPATIBLE as Y};
use quoit_loom::{Flaw, Loom, Run, SMALL, Store, explore};

type Script = fn(&Loom) -> u64;

thread_local! {
    static OUTCOMES: RefCell<BTreeSet<[u64; 2]>> = RefCell::default();
}

/// Races two scripts over the words `X` and `Y`, and records what they return.
fn race(run: &Run, scripts: [Script; 2]) {
    let store = Store::new(run, SMALL);
    let racers = scripts.map(|script| {
        let [peer] = store.peers();
        peer.arena.mem.register();
        peer.runs(move |peer| peer.seen = script(&peer.arena.mem).to_string())
    });
    let outcome = store.race(racers).map(|peer| peer.seen.parse().unwrap());
    if run.is_current() {
        OUTCOMES.with_borrow_mut(|outcomes| outcomes.insert(outcome));
    }
}

fn outcomes(model: fn(&Run), flaw: Option<Flaw>) -> Vec<[u64; 2]> {
    explore(model, 3, flaw).unwrap();
    OUTCOMES.take().into_iter().collect()
}

#[test]
fn either_side_can_lose_between_its_load_and_its_cas() {
    fn increment(mem: &Loom) -> u64 {
        let found = mem.load(X, Pair::Word);
        mem.cas(X, found, found + 1, Pair::Word).map_or(0, |()| found + 1)
    }
    assert_eq!(outcomes(|run| race(run, [increment, increment]), None), [[0, 1], [1, 0], [1, 2], [2, 1]]);
}

#[test]
fn a_store_and_a_cas_have_one_order() {
    fn store(mem: &Loom) -> u64 {
        mem.store(X, 1, Pair::Word);
        mem.load(X, Pair::Word)
    }
    fn cas(mem: &Loom) -> u64 {
        mem.cas(X, 0, 2, Pair::Word).is_ok().into()
    }
    assert_eq!(outcomes(|run| race(run, [store, cas]), None), [[1, 0], [1, 1]]);
}

#[test]
fn only_a_barrier_orders_a_store_before_a_load() {
    fn store_then_load<const MINE: usize, const THEIRS: usize>(mem: &Loom) -> u64 {
        mem.store(MINE, 1, Pair::Word);
        mem.barrier(Barrier::Sleep);
        mem.load(THEIRS, Pair::Word)
    }
    let model: fn(&Run) = |run| race(run, [store_then_load::<X, Y>, store_then_load::<Y, X>]);
    assert_eq!(outcomes(model, None), [[0, 1], [1, 0], [1, 1]]);
    assert_eq!(outcomes(model, Some(Flaw::Barrier(Barrier::Sleep))), [[0, 0], [0, 1], [1, 0], [1, 1]]);
}

#[test]
fn a_light_barrier_orders_only_against_a_heavy_one() {
    fn around(mem: &Loom, [mine, theirs]: [usize; 2], barrier: fn(&Loom, Barrier)) -> u64 {
        mem.store(mine, 1, Pair::Word);
        barrier(mem, Barrier::Solo);
        mem.load(theirs, Pair::Word)
    }
    const LIGHT: Script = |mem| around(mem, [X, Y], Loom::light_barrier);
    let both_can_miss = |model: fn(&Run)| outcomes(model, None).contains(&[0, 0]);
    assert!(both_can_miss(|run| race(run, [LIGHT, |mem| around(mem, [Y, X], Loom::light_barrier)])));
    assert!(both_can_miss(|run| race(run, [LIGHT, |mem| around(mem, [Y, X], Loom::barrier)])));
    let heavy: fn(&Run) = |run| race(run, [LIGHT, |mem| around(mem, [Y, X], Loom::heavy_barrier)]);
    assert_eq!(outcomes(heavy, None), [[0, 1], [1, 0], [1, 1]]);
}

#[test]
fn only_a_label_publishes() {
    fn write(mem: &Loom) -> u64 {
        mem.store(X, 1, Pair::Relaxed);
        mem.store(Y, 1, Pair::Word);
        0
    }
    fn read(mem: &Loom) -> u64 {
        10 * mem.load(Y, Pair::Word) + mem.load(X, Pair::Relaxed)
    }
    let model: fn(&Run) = |run| race(run, [write, read]);
    assert_eq!(outcomes(model, None), [[0, 0], [0, 1], [0, 11]]);
    assert_eq!(outcomes(model, Some(Flaw::Pair(Pair::Word))), [[0, 0], [0, 1], [0, 10], [0, 11]]);
}
