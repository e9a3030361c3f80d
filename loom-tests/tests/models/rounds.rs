//! Sharing syncs: whoever returns has its store on the disk, and nobody needs a time-out while all are running.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use quoit::engine::Memory;
use quoit::engine::machine::Pair;
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    three_share_a_sync(1) {
        fails_with_relaxed_rounds: Pair::Round,
        fails_unless_the_members_are_covered: Rule::CoverMembers,
        fails_unless_a_leader_is_woken: Rule::WakeNextLeader,
    }
}

/// Words that nothing else uses, each in a line of its own.
const WORDS: [usize; 3] = [44, 60, 94];

/// Each peer stores to its word and syncs that. The disk gets what the peer that makes a sync can see.
/// A lost wake-up is a deadlock.
fn three_share_a_sync(run: &Run) {
    let store = Store::new(run, SMALL);
    let (disk, peers) = (Rc::new(WORDS.map(|_| Cell::new(0))), store.strangers::<3>());
    let number = |peer: &Peer| peer.actor.number() / 2;
    peers.iter().for_each(|peer| peer.arena.rounds().enrol(number(peer)));
    // Only the last to enrol would rely on the others yet.
    peers.iter().for_each(|peer| peer.arena.rounds().share(number(peer), None, |_| Ok(())).unwrap());
    store.race(peers.map(|peer| {
        let disk = disk.clone();
        peer.runs(move |peer| {
            let (mem, own) = (&peer.arena.mem, usize::from(number(peer)));
            let sync = |words: Option<Range<usize>>| {
                let words = words.expect("it is not of the whole file");
                for (at, synced) in WORDS.iter().zip(disk.iter()).filter(|(at, _)| words.contains(at)) {
                    let seen = mem.load(*at, Pair::Relaxed);
                    synced.set(synced.get().max(seen));
                }
                Ok(())
            };
            mem.store(WORDS[own], 1, Pair::Relaxed);
            peer.arena.rounds().share(number(peer), Some(WORDS[own]..WORDS[own] + 1), sync).unwrap();
            assert_eq!(disk[own].get(), 1, "a sync has returned too early");
        })
    }));
}
