//! An actor that is solo, and whoever arrives. Each arrives during the race, since that is what ends the privilege.
//!
//! A taker's first take is never plain, unless it has looked before.

use quoit::engine::parts::solo::Domain;
use quoit::format::record::Identity;
use quoit::format::sizes::Sizes;
use quoit::format::word::State;
use quoit_loom::{Peer, Run, SMALL, Store, models};

use crate::sorted;

const ONE_SLOT: Sizes = Sizes { capacity: 1, ..SMALL };
const TAKES: Domain = Domain::takes(0);

models! {
    take_against_a_new_taker(2) {
        fails_unless_the_mark_is_set: Rule::MarkBeforeWord,
        fails_unless_the_privilege_is_ended: Rule::EndSolo,
        fails_unless_the_mark_is_respected: Rule::RespectMark,
        fails_without_the_barrier: Barrier::Solo,
    }
    take_against_two_new_takers(1) { fails_unless_the_mark_is_respected: Rule::RespectMark }
    take_against_a_pin(3) {
        fails_unless_the_mark_is_set: Rule::MarkBeforeWord,
        fails_unless_the_mark_is_respected: Rule::RespectMark,
    }
    take_against_a_repeated_pin(2) { fails_unless_the_mark_is_respected: Rule::RespectMark }
    two_takes_against_a_pin(2) { fails_unless_the_mark_is_respected: Rule::RespectMark }
    take_against_a_lap(2) { fails_unless_the_overwritten_is_parked: Rule::ParkOverwritten }
    finish_against_a_pin(2) {
        fails_unless_the_mark_is_set: Rule::MarkBeforeWord,
        fails_unless_the_privilege_is_ended: Rule::EndSolo,
        fails_unless_the_mark_is_respected: Rule::RespectMark,
    }
    finish_against_remove(2) { fails_unless_the_mark_is_respected: Rule::RespectMark }
    push_against_a_new_producer(2) {
        fails_unless_the_mark_is_set: Rule::MarkBeforeWord,
        fails_unless_the_privilege_is_ended: Rule::EndSolo,
        fails_unless_the_mark_is_respected: Rule::RespectMark,
        fails_without_the_barrier: Barrier::Solo,
    }
    push_against_a_visitor(2) { fails_unless_the_mark_is_respected: Rule::RespectMark }
    two_go_solo(3) {
        fails_unless_each_checks_again: Rule::SoloChecksAgain,
        fails_without_the_barrier: Barrier::Domain,
    }
    going_solo_against_a_pin(2) {
        fails_unless_it_checks_again: Rule::SoloChecksAgain,
        fails_with_relaxed_domains: Pair::Solo,
    }
    going_solo_again_against_tidying(2) { fails_unless_it_checks_again: Rule::SoloChecksAgain }
}

/// A store with a message for each of `letters`, the first's id, a consumer that is solo, and a stranger.
fn solo_consumer(run: &Run, sizes: Sizes, letters: &str) -> (Store, Identity, [Peer; 2]) {
    let store = Store::with_lease(run, sizes, 0);
    let [mut solo, stranger] = store.strangers();
    solo.enlist();
    let id = solo.push(letters);
    solo.open_taker();
    assert!(solo.look() && solo.go_solo(TAKES));
    (store, id, [solo, stranger])
}

fn arrive_and_take(peer: &mut Peer) {
    peer.open_taker();
    peer.take();
}

/// Pins a message and keeps the pin.
fn pin(peer: &mut Peer, id: Identity) {
    peer.won = matches!(peer.arena.pins().pin_id(&mut peer.actor, id), Ok(Some(_)));
}

/// Checks that a pin which succeeded is still in the word.
fn assert_pin_kept(reader: &Peer, id: Identity) {
    assert_eq!(reader.arena.states().word(id.slot).is_pinned(), reader.won, "a pin was overwritten");
}

/// Each message has one holder, and one that is passed as withheld is taken.
fn take_against_a_new_taker(run: &Run) {
    let (store, _, [solo, other]) = solo_consumer(run, SMALL, "ab");
    let [solo, other] = store.race([
        solo.runs(|peer| _ = peer.take()),
        other.runs(|peer| {
            peer.open_taker();
            assert!(peer.look() && peer.take());
        }),
    ]);
    assert_eq!(sorted(&(solo.seen + &other.seen)), "ab");
}

/// The same when two end the privilege at once.
fn take_against_two_new_takers(run: &Run) {
    let (store, _, [solo, one]) = solo_consumer(run, SMALL, "a");
    let [other] = store.strangers();
    let peers = store.race([solo.runs(|peer| _ = peer.take()), one.runs(arrive_and_take), other.runs(arrive_and_take)]);
    assert_eq!(peers.map(|peer| peer.seen).concat(), "a");
}

/// The take succeeds, and the pin is refused or stays.
fn take_against_a_pin(run: &Run) {
    let (store, id, [solo, reader]) = solo_consumer(run, SMALL, "a");
    let [_, reader] = store.race([solo.runs(|peer| assert!(peer.take())), reader.runs(move |peer| pin(peer, id))]);
    assert_pin_kept(&reader, id);
}

/// A reader that is refused does not tidy the solo word, so it is refused again for as long as the mark stands.
fn take_against_a_repeated_pin(run: &Run) {
    let (store, id, [solo, reader]) = solo_consumer(run, SMALL, "a");
    let pin_twice = move |peer: &mut Peer| {
        pin(peer, id);
        if !peer.won {
            pin(peer, id);
        }
    };
    let [_, reader] = store.race([solo.runs(|peer| assert!(peer.take())), reader.runs(pin_twice)]);
    assert_pin_kept(&reader, id);
}

/// A pin stays while the mark and its slot change, one after the other, for the next take.
fn two_takes_against_a_pin(run: &Run) {
    let (store, id, [solo, reader]) = solo_consumer(run, SMALL, "ab");
    let [solo, reader] =
        store.race([solo.runs(|peer| assert!(peer.take() && peer.take())), reader.runs(move |peer| pin(peer, id))]);
    assert_eq!(solo.seen, "ab");
    assert_pin_kept(&reader, id);
}

/// A producer that overwrites a cell parks its message or leaves it to the solo taker. It is delivered once, and first.
fn take_against_a_lap(run: &Run) {
    let (store, _, [solo, mut producer]) = solo_consumer(run, Sizes { ring: 1, ..SMALL }, "a");
    producer.enlist();
    let [mut solo, _] = store.race([solo.runs(|peer| assert!(peer.take())), producer.runs(|peer| _ = peer.push("b"))]);
    assert_eq!(solo.drain(), "ab");
}

/// A reader gets the message whole or not at all, and its slot is used again only after that.
fn finish_against_a_pin(run: &Run) {
    let (store, id, [mut solo, reader]) = solo_consumer(run, ONE_SLOT, "a");
    solo.take();
    let [mut solo, _] = store.race([
        solo.runs(|peer| {
            assert!(peer.finish());
            peer.try_push('b');
        }),
        reader.runs(move |peer| assert!(matches!(peer.peek(id), None | Some('a')))),
    ]);
    solo.drain();
    solo.refill();
}

/// A message is finished or removed, and not both.
fn finish_against_remove(run: &Run) {
    let (store, id, [mut solo, manager]) = solo_consumer(run, ONE_SLOT, "a");
    solo.take();
    let [mut solo, manager] =
        store.race([solo.runs(|peer| peer.won = peer.finish()), manager.runs(move |peer| peer.won = peer.remove(id))]);
    assert_ne!(solo.won, manager.won);
    solo.refill();
}

/// The last slot goes to a solo producer that has pushed `before`, or to whoever runs `claim`, and not to both.
fn push_against(run: &Run, before: &str, claim: fn(&mut Peer)) {
    let store = Store::new(run, Sizes { capacity: before.len() as u64 + 1, ..SMALL });
    let [mut solo, other] = store.strangers();
    solo.enlist();
    solo.open_taker();
    assert!(solo.go_solo(Domain::CLAIMS) && before.chars().all(|letter| solo.try_push(letter)));
    let [mut solo, other] = store.race([solo.runs(|peer| peer.won = peer.try_push('a')), other.runs(claim)]);
    assert_ne!(solo.won, other.won);
    assert_eq!(solo.drain(), before.to_owned() + if other.won { "b" } else { "a" });
}

/// The solo producer knows which slot is next.
fn push_against_a_new_producer(run: &Run) {
    push_against(run, "x", |peer| {
        peer.enlist();
        peer.won = peer.try_push('b');
    });
}

/// A transaction claims a slot without being a producer. The solo producer has to search.
fn push_against_a_visitor(run: &Run) {
    push_against(run, "", |peer| peer.won = peer.reserve_and_publish('b'));
}

/// Nobody is solo once two are in the domain.
fn two_go_solo(run: &Run) {
    let store = Store::new(run, SMALL);
    let peers: [Peer; 2] = store.strangers();
    let peers = store.race(peers.map(|peer| {
        peer.arena.mem.register();
        peer.runs(|peer| {
            peer.enlist();
            peer.go_solo(Domain::CLAIMS);
        })
    }));
    assert!(peers.iter().all(|peer| !peer.arena.solo().is_solo(&peer.actor, Domain::CLAIMS)));
}

/// An actor that goes solo before, during or after a visit does not overwrite what the visitor did.
fn going_solo_against_a_pin(run: &Run) {
    let store = Store::with_lease(run, SMALL, 0);
    let [mut consumer] = store.peers();
    let [reader] = store.strangers();
    let id = consumer.push("a");
    consumer.look();
    consumer.arena.mem.register();
    let [_, reader] = store.race([
        consumer.runs(|peer| {
            peer.go_solo(TAKES);
            assert!(peer.take());
        }),
        reader.runs(move |peer| pin(peer, id)),
    ]);
    assert_pin_kept(&reader, id);
}

/// A visitor that tidies the solo word late takes no new privilege for the one that it ended.
fn going_solo_again_against_tidying(run: &Run) {
    let (store, id, [solo, reader]) = solo_consumer(run, SMALL, "a");
    // A first visit ends the privilege, which the take then tidies away.
    let [mut first] = store.strangers();
    first.open_taker();
    first.arena.membership().leave(first.actor.number() / 2);
    let [solo, reader] = store.race([
        solo.runs(|peer| {
            assert!(peer.take());
            peer.go_solo(TAKES);
            assert!(peer.finish());
        }),
        reader.runs(move |peer| pin(peer, id)),
    ]);
    assert_eq!(matches!(solo.arena.states().get(id.slot), State::Retired { .. }), reader.won);
}
