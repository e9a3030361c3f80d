//! What a stored file cannot show: the words that only a crash or a live peer leaves, and the regions that a rebuild refills.

use quoit::format::cell::Cell;
use quoit::format::checksum::UNCHECKED;
use quoit::format::gate::{Gate, Intake, Phase};
use quoit::format::geometry::Geometry;
use quoit::format::key::{self, Entry, Next, Record, Ref, Wait};
use quoit::format::preamble::Preamble;
use quoit::format::ring::{Kind, RingCell};
use quoit::format::round::{Plan, Series};
use quoit::format::sizes::Sizes;
use quoit::format::steps::{Dimension, Step};
use quoit::format::topic::{Closure, Newest, Oldest, Tenancy, Writer};
use quoit::format::v1::Layout;
use quoit::format::word::{Count, Ending, Move, Reason, State, Tally, Transaction, Verb};

use crate::stored::stored;
use crate::support::geometry;

#[test]
fn the_words_of_unfinished_operations_keep_their_bits() {
    let (actor, queue) = (3 << 37, 2 << 49);
    let verbs =
        [Verb::Return, Verb::Back, Verb::Delay, Verb::Promote, Verb::Finish, Verb::Dead(Reason::Attempts), Verb::Wait];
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
    let staged = State::Staged(Transaction { actor: 3, input: 7, stamp: 2 << 13 | 1 });
    assert_eq!(staged.word().pinned().0, 9 << 60 | 1 << 59 | queue | actor | 1 << 24 | 7);
    assert_eq!(Cell::new(5, 7).0, 5 << 24 | 7);
    for (number, kind) in (0..).zip([Kind::Single, Kind::Open, Kind::Shutting, Kind::Shut]) {
        assert_eq!(RingCell::new(5, 7).of_kind(kind).0, 5 << 26 | number << 24 | 7);
    }
    let intake = Intake { limit: 9, drops_oldest: true, transient: true };
    assert_eq!(
        Gate { phase: Phase::Deleted, closed: true, intake, generation: 3 }.encode(),
        3 << 30 | 9 << 6 | 0b111 << 3 | 5
    );
    let step = Step::open(3).sealed(Dimension::Blocks, 9).usable();
    assert_eq!(
        (step.0 % (1 << 39), step.is_whole(), Step(step.0 ^ 1).is_whole()),
        (1 << 38 | 9 << 14 | 2 << 11 | 3, true, false)
    );
    assert_eq!(State::Writing { actor: 3, queue: 2, claiming: true }.word().0, 1 << 60 | queue | actor | 1);
    let dropped = State::Retired { ending: Ending::Dropped, result: 0, birth: 2 };
    assert_eq!((dropped.word().0, dropped.word().state()), (8 << 60 | 2 << 26 | 1 << 24 | 1, dropped));
    assert_eq!(UNCHECKED, 0x4b43_4e55);
}

#[test]
fn the_words_of_the_table_of_keys_keep_their_bits() {
    use key::Phase::{Filling, Free, Idle, Joining, Known, Leaving, Member, Offered, Over, Reserved, Spare};
    let of = Ref { number: 6, life: 5 };
    for (number, phase) in
        (0..).zip([Free, Filling, Offered, Known, Spare, Idle, Joining, Member, Leaving, Over, Reserved])
    {
        assert_eq!(Record { of, phase, slot: 7, actor: 3 }.encode(), number << 60 | 3 << 48 | 7 << 24 | 5);
    }
    assert_eq!(Entry::new(of, u64::MAX).decided().0, 0xffff << 48 | 5 << 24 | 7);
    let next = [Next::Open, Next::Closed, Next::Record(2)].map(|next| next.encode(of) ^ (1 << 62 | 5 << 24));
    assert_eq!(next, [0, 1 << 48, 3]);
    let waits = [Wait::Unplaced, Wait::First, Wait::Given, Wait::Passed(of)].map(Wait::encode);
    assert_eq!(waits, [0, 0xfff1 << 48, 0xfff2 << 48, 0xfff3 << 48 | 5 << 24 | 7]);
    assert_eq!(Wait::For(of).encode(), 0xfff4 << 48 | 5 << 24 | 7);
}

#[test]
fn the_words_for_rounds_keep_their_bits() {
    let series = Series(0).begun().ended(true).begun().joined(&(9..12), 64);
    assert_eq!(series, Some(Series(9 << 42 | 3 << 35 | 2 << 6 | 1 << 1 | 1)));
    assert_eq!(Plan { begun_at: 3, full_at: 5, rest: 7 }.encode(), 7 << 48 | 5 << 24 | 3);
}

#[test]
fn the_words_of_a_topic_keep_their_bits() {
    assert_eq!(Step::open(0).sealed(Dimension::Topics, 9).0 % (1 << 39), 9 << 14 | 4 << 11);
    for (number, closure) in (1..).zip([Closure::Open, Closure::Closing, Closure::Closed]) {
        assert_eq!(Newest::new(7, closure, 5).0, 7 << 15 | 5 << 2 | number);
    }
    assert_eq!(
        (Newest::new(7, Closure::Open, 5).deleted().0, Oldest::new(7).armed().rewound().0),
        (7 << 15, 7 << 15 | 2)
    );
    let writers = [
        Writer::Nobody { records: 3, words: 12 },
        Writer::Once { peer: 5, records: 3, patience: 2 },
        Writer::Steady { peer: 5 },
    ];
    let bits = writers.map(|writer| writer.encode(7) ^ 7 << 32);
    assert_eq!(bits, [6 << 17 | 3 << 2, 2 << 28 | 5 << 17 | 3 << 2 | 1, 5 << 17 | 2]);
    assert_eq!(Tenancy(0).next().with(Some(5)).0, 1 << 12 | 6);
}

#[test]
fn the_regions_keep_their_addresses() {
    let geo = geometry(&stored(2, "quoit"));
    let found = [
        geo.queue(1),
        geo.peer(1),
        geo.free_hint(1),
        geo.due_hint(1),
        geo.front(1),
        geo.back(1),
        geo.tail(1),
        geo.row(1, 0),
        geo.event(1),
        geo.owner(1),
        geo.block(1),
        geo.head_hint(1, 5),
        geo.tail_hint(1, 5),
        geo.details(1),
        geo.counters(1, 1),
        geo.step(1),
        geo.log(1, 1),
        geo.parked(32),
        geo.ring(1, 5),
    ];
    let released = [
        136, 8720, 8833, 8841, 9256, 9248, 14850, 15376, 15912, 56833, 57472, 68224, 68240, 68416, 68528, 8321, 68641,
        8849, 69888,
    ];
    assert_eq!(found, released);
    let in_memory = geo.packed(false);
    assert_eq!([in_memory.front(1), in_memory.back(1), in_memory.tail(1)], [9226, 10984, 12400]);
}

#[test]
fn on_a_disk_a_small_message_lies_in_one_page() {
    let scratch = crate::support::Scratch::disk();
    drop(scratch.queue(100));
    let geo = geometry(&scratch.path);
    assert_eq!((geo.front_bytes(), geo.tail_bytes(), geo.back(0) % 512), (176, 16, 0));
    assert!(
        (0..100)
            .all(|slot| (geo.back(slot), geo.front(slot)) == (geo.back(0) + 32 * slot as usize, geo.back(slot) + 8))
    );
}

#[test]
fn a_file_is_no_larger_than_one_of_format_one_with_the_same_sizes() {
    let old = std::fs::read(stored(1, "quoit")).unwrap();
    assert_eq!(8 * Layout::decode(&old).unwrap().file_words(2), old.len());

    for capacity in (1..=1100).chain([4096, 10_000, 16_384, 65_536, 100_000, 1 << 20, 16_000_000]) {
        for slot_size in [64, 128, 192, 256, 320, 1024, 4096] {
            for (heap, peers) in [(0, 2), (32 << 10, 8), (1 << 20, 64), (64 << 20, 256), (16 << 30, 2048)] {
                let geometry = Geometry::new(Sizes::standard(capacity, slot_size, heap, peers)).unwrap();
                let old = Layout::before(Preamble {
                    store_id: 0,
                    geometry: Geometry::new(Sizes { queues: 256, log: 1024, ..*geometry.sizes() }).unwrap(),
                    host: String::new(),
                });
                // The parked bitmap is there from the start, where format 1 added one with each queue.
                assert!(geometry.file_words(0) <= old.file_words(0) + (capacity as usize / 32).next_multiple_of(512));
                for queues in [1, 256] {
                    assert!(geometry.packed(true).file_words(queues) <= old.file_words(queues));
                    assert!(geometry.file_words(queues) <= old.file_words(queues), "{:?}", geometry.sizes());
                }
            }
        }
    }
}
