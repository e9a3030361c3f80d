//! Opening a run, adding to it, shutting it and overwriting it. Only a producer that is registered opens one.

use quoit::engine::Memory;
use quoit::engine::machine::Pair;
use quoit::engine::parts::conditions::Condition;
use quoit::format::ring::{Kind, RingCell};
use quoit::format::sizes::Sizes;
use quoit::format::word::DEFAULT_LEVEL;
use quoit_loom::{Peer, Run, Store, models};

use crate::{open_run, sorted, spans_of};

models! {
    append_against_take(2) {
        fails_unless_earlier_positions_are_read_again: Rule::RereadRun,
        fails_with_relaxed_words: Pair::Word,
    }
    append_against_a_linker(2) {
        fails_unless_the_run_is_shut: Rule::LinkerShutsRun,
        fails_unless_a_late_append_is_parked: Rule::ParkLateAppend,
        fails_without_the_barrier: Barrier::Run,
    }
    append_against_a_second_shutter(2) { fails_without_the_barrier: Barrier::Run }
    append_against_a_linker_and_a_taker(1) { fails_with_relaxed_cells: Pair::Cell }
    append_after_a_linker(2) { fails_unless_the_run_must_be_open: Rule::AppendOnlyWhileOpen }
    append_against_a_sleeper(2) {
        fails_unless_the_run_is_shut: Rule::SleeperShutsRuns,
        fails_unless_a_late_append_is_parked: Rule::ParkLateAppend,
        fails_without_the_barrier: Barrier::Run,
    }
    opening_against_a_sleeper(2) { fails_without_the_barrier: Barrier::Sleep }
    opening_against_a_second_sleeper(2) { fails_unless_the_run_is_left: Rule::NoRunWithSleepers }
    opening_against_a_linker(2) { fails_unless_the_run_is_shut: Rule::LinkerShutsRun }
    opening_against_take(3) { fails_with_relaxed_words: Pair::Word }
    unfolding_against_take(2) {
        fails_unless_the_run_is_unfolded: Rule::UnfoldOverwrittenRun,
        fails_unless_a_run_needs_tombstones: Rule::RunOnlyOverTombstones,
    }
    unfolding_against_a_late_unfolder(2) { fails_unless_the_run_is_unfolded: Rule::UnfoldOverwrittenRun }
}

/// A producer whose run has had one message, and a peer that has consumed that and would push to the other group.
fn in_a_run(run: &Run, span: u64) -> (Store, [Peer; 2]) {
    let store = Store::new(run, spans_of(span));
    let [mut producer, mut other] = store.peers();
    open_run(&mut producer, "a");
    assert_eq!(other.drain(), "a");
    other.seen.clear();
    other.arena.pushes().aim(&mut other.lane, span as u32);
    (store, [producer, other])
}

/// The address of the cell for `position`.
fn cell(peer: &Peer, position: u64) -> usize {
    peer.arena.geo.cell(peer.arena.geo.ring(0, DEFAULT_LEVEL), position)
}

/// A taker that searches a run gets whole messages in order, and passes none.
fn append_against_take(run: &Run) {
    let (store, [producer, consumer]) = in_a_run(run, 4);
    let [_, mut consumer] =
        store.race([producer.runs(|peer| _ = peer.push("bc")), consumer.runs(|peer| _ = peer.take())]);
    assert_eq!(consumer.drain(), "bc");
}

/// Races an append with a peer that runs `first`, links behind the run, and then passes its empty positions.
fn append_against(run: &Run, first: fn(&mut Peer)) {
    let (store, [producer, linker]) = in_a_run(run, 2);
    let [_, mut linker] = store.race([
        producer.runs(|peer| _ = peer.push("b")),
        linker.runs(move |peer| {
            first(peer);
            peer.push("x");
            assert!(peer.look(), "its own message is hidden");
        }),
    ]);
    assert_eq!(sorted(linker.drain()), "bx");
}

/// A message that is added as its run is shut is delivered once.
fn append_against_a_linker(run: &Run) {
    append_against(run, |_| {});
}

/// The same when someone else has begun to shut the run, and has stopped short of the barrier.
fn append_against_a_second_shutter(run: &Run) {
    append_against(run, |peer| {
        let open = RingCell::new(1, 0).of_kind(Kind::Open);
        peer.arena.mem.cas(cell(peer, 0), open.0, open.of_kind(Kind::Shutting).0, Pair::Cell).unwrap();
    });
}

/// A taker that has been through no barrier of its own learns from the shut cell what the linker's has shown.
fn append_against_a_linker_and_a_taker(run: &Run) {
    let (store, [producer, linker]) = in_a_run(run, 2);
    let [mut consumer] = store.peers();
    consumer.look();
    let [_, _, mut consumer] = store.race([
        producer.runs(|peer| _ = peer.push("b")),
        linker.runs(|peer| _ = peer.push("x")),
        consumer.runs(|peer| _ = peer.look()),
    ]);
    assert_eq!(sorted(consumer.drain()), "bx");
}

/// A push that begins once another has returned goes behind it, and not into the run before it.
fn append_after_a_linker(run: &Run) {
    /// A word that the engine does not use, by which the linker says that it has returned.
    const RETURNED: usize = quoit::format::preamble::COMPATIBLE;
    let (store, [producer, linker]) = in_a_run(run, 2);
    let [mut producer, _] = store.race([
        producer.runs(|peer| {
            peer.won = peer.arena.mem.load(RETURNED, Pair::Futex) != 0;
            if peer.won {
                peer.push("b");
            }
        }),
        linker.runs(|peer| {
            peer.push("x");
            peer.arena.mem.store(RETURNED, 1, Pair::Futex);
        }),
    ]);
    let expected = if producer.won { "xb" } else { "x" };
    assert_eq!(producer.drain(), expected);
}

fn sleep(peer: &mut Peer) {
    peer.sleep(Condition::takers(0), Peer::look);
}

/// An append does not look for sleepers, and yet none sleeps through it.
fn append_against_a_sleeper(run: &Run) {
    let (store, [producer, sleeper]) = in_a_run(run, 2);
    let [_, mut sleeper] = store.race([producer.runs(|peer| _ = peer.push("b")), sleeper.runs(sleep)]);
    assert!(!sleeper.arena.mem.is_asleep(), "a wake-up was lost");
    assert_eq!(sleeper.drain(), "b");
}

/// Two messages, of which the first may open a run, wake a sleeper that races with them and each one in `asleep`.
fn opening_against<const N: usize>(store: &Store, asleep: [Peer; N]) {
    let [producer, sleeper] = store.peers();
    producer.arena.mem.register();
    let [_, mut sleeper] = store.race([producer.runs(|peer| _ = peer.push("ab")), sleeper.runs(sleep)]);
    assert!(asleep.iter().chain([&sleeper]).all(|peer| !peer.arena.mem.is_asleep()), "a wake-up was lost");
    assert_eq!(sleeper.drain(), "ab");
}

fn opening_against_a_sleeper(run: &Run) {
    opening_against(&Store::new(run, spans_of(2)), []);
}

/// The first message wakes only one of them.
fn opening_against_a_second_sleeper(run: &Run) {
    let store = Store::new(run, spans_of(2));
    let [mut first] = store.peers();
    sleep(&mut first);
    opening_against(&store, [first]);
}

/// Two producers each try to open a run in the same span. Every message is delivered once, and in its producer's order.
fn opening_against_a_linker(run: &Run) {
    let store = Store::new(run, spans_of(2));
    let [mut one, mut other] = store.peers();
    // This turns them to different groups, and leaves a full run for either to shut.
    open_run(&mut one, "zz");
    assert_eq!(other.drain(), "zz");
    other.arena.mem.register();
    for peer in [&mut one, &mut other] {
        peer.arena.pushes().renew(&mut peer.actor, &mut peer.lane, false);
    }
    let [mut one, _] = store.race([one.runs(|peer| _ = peer.push("ab")), other.runs(|peer| _ = peer.push("x"))]);
    assert!(["abx", "axb", "xab"].contains(&one.drain()), "{}", one.seen);
}

/// A taker that comes to a run as it is opened finds its first message, and then the next.
fn opening_against_take(run: &Run) {
    let store = Store::new(run, spans_of(2));
    let [producer, consumer] = store.peers();
    let [_, mut consumer] =
        store.race([producer.runs(|peer| open_run(peer, "ab")), consumer.runs(|peer| _ = peer.take() && peer.take())]);
    assert_eq!(consumer.drain(), "ab");
}

/// Rings of one span, so that the link after a run overwrites its cell.
const ONE_SPAN: Sizes = Sizes { ring: 2, ..spans_of(2) };

/// The messages of a run that is overwritten keep their order, for a taker that has not seen the run.
fn unfolding_against_take(run: &Run) {
    let store = Store::new(run, Sizes { capacity: 6, window: 8, ..ONE_SPAN });
    let [mut producer, consumer] = store.peers();
    open_run(&mut producer, "ab");
    let [mut producer, mut consumer] =
        store.race([producer.runs(|peer| _ = peer.push("c")), consumer.runs(|peer| assert!(peer.take()))]);
    producer.push("def");
    assert_eq!(consumer.drain(), "abcdef");
}

/// A linker was paused a lap ago, just before its CAS to unfold the run of that lap. That CAS does not keep a later
/// linker from unfolding the next.
fn unfolding_against_a_late_unfolder(run: &Run) {
    let store = Store::new(run, ONE_SPAN);
    let [mut producer, mut late] = store.peers();
    open_run(&mut producer, "yz");
    assert_eq!(late.drain(), "yz");
    open_run(&mut producer, "ab");
    let [mut producer, _] = store.race([
        producer.runs(|peer| _ = peer.push("c")),
        late.runs(|peer| _ = peer.arena.mem.cas(cell(peer, 1), 0, RingCell::new(1, 1).0, Pair::Cell)),
    ]);
    producer.push("d");
    assert_eq!(producer.drain(), "abcd");
}
