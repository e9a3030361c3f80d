//! A filtered taker, which looks at a message with no pin, against the reuse of that message's slot.

use quoit::format::sizes::Sizes;
use quoit_loom::{Peer, Run, SMALL, Store, models};

models! {
    filter_that_wants_the_next_message(2) { fails_with_relaxed_cells: Pair::Cell }
    filter_that_wants_the_last_message(2) {}
}

fn choose(peer: &mut Peer, letter: u8) {
    let (arena, actor, taker) = peer.consumer();
    let taken = arena.takes().take_matching(actor, taker, false, |extent| arena.contents().copy(extent) == [letter]);
    peer.hold(taken);
}

/// A rival tries to consume "a" and to put "b" in its slot, while the chooser looks for `letter`. It looks again afterwards.
fn race(run: &Run, letter: u8) -> [Peer; 2] {
    let store = Store::new(run, Sizes { capacity: 1, ..SMALL });
    let [mut rival, chooser] = store.peers();
    store.allow_unpinned_copies();
    rival.push("a");
    rival.aim();
    let [rival, mut chooser] = store.race([
        rival.runs(|peer| peer.won = peer.consume() && peer.try_push('b')),
        chooser.runs(move |peer| choose(peer, letter)),
    ]);
    choose(&mut chooser, letter);
    [rival, chooser]
}

/// What it has seen of the later message neither gets it the earlier one, nor hides the later.
fn filter_that_wants_the_next_message(run: &Run) {
    let [rival, chooser] = race(run, b'b');
    assert_eq!((&*rival.seen, &*chooser.seen), ("a", if rival.won { "b" } else { "" }));
}

/// What it has seen of the earlier message does not get it the later one.
fn filter_that_wants_the_last_message(run: &Run) {
    let [rival, chooser] = race(run, b'a');
    assert_eq!(rival.seen + &chooser.seen, "a");
}
