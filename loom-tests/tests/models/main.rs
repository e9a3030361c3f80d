//! Models of the shipped engine. Each must hold as it is, and fail with each flaw that is listed for it.

mod filters;
mod flags;
mod gates;
mod heap;
mod hints;
mod keys;
mod linking;
mod litmus;
mod moving;
mod parking;
mod pins;
mod results;
mod room;
mod rounds;
mod runs;
mod sleeping;
mod solo;
mod topics;
mod watching;

use quoit::format::sizes::Sizes;
use quoit::format::word::DEFAULT_LEVEL;
use quoit_loom::{Peer, SMALL, Store};

/// Two groups of `span` slots, and rings of four spans. As in a real store, each span ends at a milestone.
const fn spans_of(span: u64) -> Sizes {
    Sizes { capacity: 2 * span, window: 2 * span, group: span, ring: 4 * span, hint_every: span, ..SMALL }
}

/// Pushes `letters`, of which the first opens a run.
fn open_run(producer: &mut Peer, letters: &str) {
    producer.arena.mem.register();
    producer.push(&letters[..1]);
    let end = producer.arena.cells().end(0, DEFAULT_LEVEL);
    assert_eq!(end, producer.arena.geo.span_start(end), "it has opened no run");
    letters[1..].chars().for_each(|letter| assert!(producer.try_push(letter)));
}

/// Races the finish of a message with a push into its slot, and returns the consumer once the store is empty.
fn race_for_the_only_slot(store: &Store, mut producer: Peer, mut consumer: Peer) -> Peer {
    producer.push("a");
    producer.aim();
    consumer.look();
    let [producer, mut consumer] = store
        .race([producer.runs(|peer| peer.won = peer.try_push('b')), consumer.runs(|peer| assert!(peer.consume()))]);
    assert_eq!(consumer.drain(), if producer.won { "ab" } else { "a" });
    consumer
}

/// The letters of `text`, sorted.
fn sorted(text: &str) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    letters.sort_unstable();
    letters.into_iter().collect()
}
