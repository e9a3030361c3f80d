//! Models of the shipped engine. Each must hold as it is, and fail with each flaw that is listed for it.

mod heap;
mod hints;
mod linking;
mod litmus;
mod moving;
mod parking;
mod pins;
mod results;
mod room;
mod sleeping;
mod solo;

use quoit_loom::{Peer, Store};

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
