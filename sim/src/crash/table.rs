//! Checks of the store's table of keys, with nothing under way.

use quoit::format::key::{BUCKET_WORDS, Key, key_digest};

use super::client::ledger;
use super::machine::{Sim, require};
use super::script::name;

/// No key has been forgotten early.
pub fn require_known(sim: &Sim<'_>) {
    let known: Vec<_> = ledger(sim).known_keys(sim.mem.machine.wall.get()).collect();
    for (number, queue, key) in known {
        sim.mem.renew_budget();
        let first = sim.dedup().first(Key::dedup(key_digest(&name(key)), queue));
        require!(first.is_some(), "the key of message {number} is forgotten early");
    }
}

/// With no message left and every window over, each record can be had, and then the index is empty.
pub fn require_empty(sim: &Sim<'_>) {
    let machine = sim.mem.machine;
    for record in sim.records().all() {
        require!(sim.dedup().vacate(record, || machine.wall.get()), "{record:?} is lost");
    }
    // A kill may leave a bucket's count too high.
    let is_exact = !ledger(sim).killed.contains(&true);
    for (buckets, address) in sim.geo.indexes() {
        for word in (0..buckets.len() * BUCKET_WORDS).filter(|word| is_exact || word % BUCKET_WORDS != 0) {
            require!(machine.peek(address + word) == 0, "word {word} of an index is lost");
        }
    }
}
