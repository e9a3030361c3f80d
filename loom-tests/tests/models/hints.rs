//! Hints and flags that one actor lowers while another has cause to raise them.

use quoit::engine::Host;
use quoit::engine::parts::events::Heard;
use quoit::format::directory::Role;
use quoit::format::sizes::Sizes;
use quoit::format::word::State;
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    marking_full_against_finish(3) {
        fails_unless_the_group_is_rescanned: Rule::CheckBeforeLowering,
        fails_without_the_barrier: Barrier::Hint,
    }
    arm_against_rearm(2) {
        fails_unless_the_hint_is_swapped_in: Rule::CheckBeforeLowering,
        fails_without_the_barrier: Barrier::Hint,
    }
    arm_against_sweep(2) { fails_with_relaxed_hints: Pair::Hint }
    two_janitors(1) {}
    two_janitors_and_a_new_timer(2) { fails_unless_the_hint_is_swapped_in: Rule::CheckBeforeLowering }
    new_listener_against_the_last_leaving(3) {
        fails_unless_arrivals_count: Rule::CountListeners,
        fails_with_relaxed_hints: Pair::Hint,
    }
    listener_to_one_queue_against_thinning(3) { fails_with_relaxed_hints: Pair::Hint }
}

fn sweep(peer: &mut Peer) {
    peer.arena.sweeps().timers(&mut peer.actor);
}

/// Pushes a message that is due `after` some milliseconds.
fn delay(peer: &mut Peer, letter: char, after: u64) {
    peer.offer(letter, 1, peer.arena.mem.wall() + after).unwrap();
}

/// A group is never left marked full while it has a free slot.
fn marking_full_against_finish(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut producer, mut holder] = store.peers();
    producer.push("a");
    holder.take();
    let [mut producer, _] =
        store.race([producer.runs(|peer| _ = peer.try_push('b')), holder.runs(|peer| assert!(peer.finish()))]);
    producer.drain();
    producer.refill();
}

/// A timer that is set while a janitor works out the group's next one still fires, and not early.
fn arm_against_rearm(run: &Run) {
    let store = Store::new(run, SMALL);
    let [mut producer, janitor] = store.peers();
    delay(&mut producer, 'a', 0);
    let [_, mut janitor] = store.race([producer.runs(|peer| delay(peer, 'b', 1000)), janitor.runs(sweep)]);
    sweep(&mut janitor);
    assert_eq!(janitor.drain(), "a");
    store.advance(1000);
    sweep(&mut janitor);
    assert_eq!(janitor.drain(), "ab");
}

/// A janitor that sees a hint sees the message behind it, so one sweep is enough.
fn arm_against_sweep(run: &Run) {
    let store = Store::new(run, SMALL);
    let [producer, janitor] = store.peers();
    store.race([
        producer.runs(|peer| delay(peer, 'a', 0)),
        janitor.runs(|peer| {
            if peer.arena.timers().next().is_some() {
                // Asked first, since a sweep begins with a barrier.
                assert!(peer.arena.states().all().any(|found| matches!(found.1, State::Delayed { .. })));
                sweep(peer);
                assert!(peer.take());
            }
        }),
    ]);
}

/// Two janitors release a message once.
fn two_janitors(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut one, other] = store.peers();
    delay(&mut one, 'a', 0);
    let [mut janitor, _] = store.race([one.runs(sweep), other.runs(sweep)]);
    assert_eq!(janitor.drain(), "a");
}

/// Two janitors that work out a group's next timer keep one that the first sets afterwards.
fn two_janitors_and_a_new_timer(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut one, other] = store.peers();
    // This leaves the hint due, with nothing to release.
    let id = one.offer('a', 1, one.arena.mem.wall()).unwrap();
    assert!(one.remove(id));
    let sweep_and_delay = |peer: &mut Peer| {
        sweep(peer);
        delay(peer, 'b', 1000);
    };
    let [mut janitor, _] = store.race([one.runs(sweep_and_delay), other.runs(sweep)]);
    assert_eq!(janitor.drain(), "");
    store.advance(1000);
    sweep(&mut janitor);
    assert_eq!(janitor.drain(), "b");
}

/// Events stay on for a listener that joins as the last one leaves.
fn new_listener_against_the_last_leaving(run: &Run) {
    let store = Store::new(run, SMALL);
    let [leaver, joiner] = store.peers();
    let [spare, old] = [Role::Store, Role::Listener].map(|role| leaver.arena.membership().join(role, "", 0).unwrap());
    leaver.arena.membership().leave(spare);
    let [mut producer, _] = store.race([
        leaver.runs(move |peer| peer.arena.membership().leave(old)),
        joiner.runs(move |peer| assert_eq!(peer.arena.membership().join(Role::Listener, "", 0), Some(spare))),
    ]);
    producer.push("a");
    assert!(matches!(producer.arena.events().hear(&mut 0), Heard::Event(_)));
}

/// The same for a listener to one queue, and the other queues of its word then go quiet.
fn listener_to_one_queue_against_thinning(run: &Run) {
    let store = Store::new(run, SMALL);
    let [leaver, joiner] = store.strangers();
    let [spare, old] = [Role::Store, Role::Listener].map(|role| leaver.arena.membership().join(role, "", 0).unwrap());
    leaver.arena.membership().leave(spare);
    let [janitor, _] = store.race([
        leaver.runs(move |peer| peer.arena.membership().leave(old)),
        joiner.runs(|peer| _ = peer.arena.membership().join_for((Role::Listener, Some(0)), "", 0).unwrap()),
    ]);
    janitor.arena.audience().thin();
    assert_eq!([0, 1].map(|queue| janitor.arena.audience().hears(queue)), [true, false]);
}
