//! The shared structures. Each is a view of an [`Arena`](super::Arena) that alone touches its words, and knows how to
//! check and reset them.

// Each module uses only those above it.
mod recall;

pub mod actor;
pub mod flags;
pub mod rota;
pub mod shortlist;

pub mod gathering;

pub mod rounds;

pub mod disk;
pub mod regions;

pub mod cells;
pub mod peers;
pub mod reach;
pub mod totals;

pub mod audience;
pub mod gates;
pub mod intents;
pub mod rows;

pub mod directory;
pub mod records;

pub mod index;

pub mod dedup;
pub mod groups;

pub mod runs;
pub mod solo;
pub mod topics;

pub mod conditions;
pub mod headers;
pub mod states;

pub mod slots;
pub mod timers;
pub mod turns;

pub mod heap;
pub mod parked;

pub mod contents;
pub mod rings;

pub mod attachments;
pub mod readers;

pub mod cursors;
pub mod events;
pub mod progress;

use super::machine::{Memory, Pair};

/// What an audit finds wrong with one thing, if anything.
pub type Soundness<T = ()> = Result<T, &'static str>;

pub(super) fn require(holds: bool, fault: &'static str) -> Soundness {
    if holds { Ok(()) } else { Err(fault) }
}

/// Stores only on a change, so that a rebuild leaves clean pages clean.
fn put(mem: &impl Memory, at: usize, value: u64) {
    if mem.load(at, Pair::Relaxed) != value {
        mem.store(at, value, Pair::Relaxed);
    }
}

/// The positions of the ones in `bits`, lowest first.
fn set_bits(mut bits: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros())?;
        bits &= bits - 1;
        Some(bit)
    })
}
