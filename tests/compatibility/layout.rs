//! What a stored file cannot show: the words that only a crash or a live peer leaves, and the regions that a rebuild refills.

use quoit::format::cell::Cell;
use quoit::format::checksum::UNCHECKED;
use quoit::format::word::{Count, Move, Reason, State, Tally, Transaction, Verb};

use crate::stored::stored;
use crate::support::geometry;

#[test]
fn the_words_of_unfinished_operations_keep_their_bits() {
    let (actor, queue) = (3 << 39, 2 << 51);
    let verbs = [Verb::Return, Verb::Back, Verb::Delay, Verb::Promote, Verb::Finish, Verb::Dead(Reason::Attempts)];
    for (number, verb) in (0..).zip(verbs) {
        assert_eq!(State::Moving(Move::new(3, 2, verb)).word().0, 5 << 60 | queue | actor | number << 24);
    }
    let counts = [Count::Keep, Count::Owed, Count::Until(false), Count::Until(true)];
    for (number, (count, tally)) in
        (0..).zip(counts.into_iter().zip([Tally::Same, Tally::Failure, Tally::Retry, Tally::Reset]))
    {
        let plan = Move { attachment: 9, count, tally, renew: true, ..Move::new(3, 2, Verb::Dead(Reason::Rejected)) };
        let bits = 1 << 33 | number << 31 | number << 29 | 1 << 27 | 5 << 24 | 9;
        assert_eq!(State::Committed(plan).word().0, 10 << 60 | queue | actor | bits);
    }
    let staged = State::Staged(Transaction { actor: 3, input: 7, stamp: 2 << 15 | 1 });
    assert_eq!(staged.word().pinned().0, 9 << 60 | 1 << 59 | queue | actor | 1 << 24 | 7);
    assert_eq!(Cell::new(5, 7).0, 5 << 24 | 7);
    assert_eq!(UNCHECKED, 0x4b43_4e55);
}

#[test]
fn the_regions_keep_their_addresses() {
    let geo = geometry(&stored(1, "quoit"));
    let found = [
        geo.queue(1),
        geo.peer(1),
        geo.free_hint(1),
        geo.due_hint(1),
        geo.expiry(1),
        geo.slot(1),
        geo.row(1),
        geo.event(1),
        geo.owner(1),
        geo.block(1),
        geo.head_hint(1, 5),
        geo.tail_hint(1, 5),
        geo.log(1, 1),
        geo.parked(1, 32),
        geo.ring(1, 5),
    ];
    let released = [160, 8720, 9217, 9729, 10242, 10784, 16400, 16936, 57857, 58496, 69248, 69264, 69441, 70465, 70912];
    assert_eq!(found, released);
}
