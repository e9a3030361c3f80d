//! What a stored file cannot show: the words that only a crash or a live peer leaves, and the regions that a rebuild refills.

use quoit::format::bits::unpack;
use quoit::format::cell::Cell;
use quoit::format::checksum::{UNCHECKED, digest};
use quoit::format::concern::Classes;
use quoit::format::directory::{Role, area, peer, queue};
use quoit::format::gate::{Gate, Intake, Phase};
use quoit::format::geometry::Geometry;
use quoit::format::key::{self, Entry, Next, Record, Ref, Wait};
use quoit::format::preamble::Preamble;
use quoit::format::record::{Blocks, Facts, Head, Identity, Shape};
use quoit::format::ring::{Kind, RingCell};
use quoit::format::round::{Plan, Series};
use quoit::format::sizes::Sizes;
use quoit::format::steps::{Dimension, Step};
use quoit::format::topic::{Closure, Newest, Oldest, Tenancy, Writer};
use quoit::format::v1::Layout;
use quoit::format::word::{Count, Ending, Move, Reason, State, Tally, Transaction, Verb};
use quoit::format::{extension, header, topic};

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
fn the_high_bit_of_an_extensions_length_keeps_its_places() {
    let shape = Shape { body: 9, extension: 1 << 16 | 5, compressed: false };
    assert_eq!((shape.encode(), Shape::decode(shape.encode())), (1 << 50 | 5 << 32 | 9, shape));
    let head = Head::new(Identity::default(), &Facts::default(), shape, Blocks::default());
    assert_eq!((head.life, head.origin, head.shape()), (5 << 48, 64 << 56, shape));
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
    let geo = Geometry::new(Sizes { packed: true, ..Sizes::standard(32, 256, 32 << 10, 8) }).unwrap();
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

/// The stored files have one set of sizes, and small ones.
#[test]
fn the_regions_keep_their_addresses_at_other_sizes_and_after_growth() {
    let sizes =
        [(1, 64, 0, 2), (1000, 128, 1 << 20, 64), (100_000, 320, 64 << 20, 256), (1 << 23, 4096, 16 << 30, 1000)];
    let digests = sizes.map(|(capacity, slot_size, heap, peers)| {
        let mut found = Vec::new();
        for packed in [false, true] {
            let geo = Geometry::new(Sizes { packed, ..Sizes::standard(capacity, slot_size, heap, peers) }).unwrap();
            use Dimension::{Blocks, Capacity, Keys, Peers, Topics};
            for (areas, dimension) in [Keys, Peers, Capacity, Topics, Blocks, Keys].into_iter().enumerate() {
                let step = Step::open(areas).sealed(dimension, geo.known().size(dimension) + 999);
                let stage = geo.learn(geo.known(), geo.after(geo.known(), step).unwrap());
                let (slot, block, peer) =
                    (stage.slot_count() - 1, stage.block_count() - 1, stage.sizes().peers as u16 - 1);
                let (queue, group) = (areas as u16, geo.group_of(slot));
                found.extend([geo.front(slot), geo.back(slot), geo.tail(slot), geo.parked(slot), geo.tie(slot)]);
                found.extend([geo.free_hint(group), geo.due_hint(group), geo.spill().start, geo.spill().end]);
                found.extend([geo.owner(block), geo.block(block), geo.home_block(slot) as usize]);
                found.extend([geo.peer(peer), geo.row(2 * peer, 0), geo.row(2 * peer, slot), geo.row(1, slot)]);
                found.extend([geo.counters(queue, geo.counting_peers() - 1), geo.log(queue, 600), geo.ring(queue, 10)]);
                found.extend([geo.record(stage.keys() - 1), geo.event(9999), geo.words_with(stage, areas)]);
            }
            found.extend(geo.indexes().flat_map(|(buckets, at)| [buckets.end, at]));
            found.extend(geo.topic_areas().flat_map(|area| [area.at, area.seat(2047), area.named(1023)]));
        }
        digest(&unpack(&Vec::from_iter(found.into_iter().map(|at| at as u64))))
    });
    assert_eq!(digests, [0x5f1803b551eec00c, 0x4752c9aece31b072, 0x1fa3bf3d51209cce, 0x17fa9576f2db1dea]);
}

/// A release that moved one of these could open a stored file, but not share a live one.
#[test]
fn the_words_of_live_peers_keep_their_addresses() {
    use header::*;
    assert_eq!(
        [BOOT, RESIDENCE, EPOCH, DAMAGED, PEERS_SEEN, IMPORTS, REACH, MAX_SIZE, DOUBTS],
        [32, 33, 34, 35, 36, 37, 38, 39, 40]
    );
    assert_eq!(
        [ROOM_WAITERS, SLOT_DEBT, HEAP_DEBT, SYNC_ERROR, SOLO, HEAP_TURN, HEAP_BAR],
        [48, 50, 51, 52, 53, 54, 55]
    );
    assert_eq!([ROOM_FUTEX, WATCH_FUTEX, OUTCOME_FUTEX, EVENT_FUTEX, JANITOR_FUTEX], [64, 65, 66, 67, 68]);
    assert_eq!([HEAP_TURN_FUTEX, SLOT_TURN_FUTEX, SLOT_TURN, OUTCOME_WAITERS, EVENT_WAITERS], [69, 70, 71, 72, 73]);
    assert_eq!([JANITOR_WAITERS, TOPIC_FUTEX, FILTER_FUTEXES, TICKET_FUTEXES], [74, 75, 76, 78]);
    assert_eq!([ORDER, GROUP_STAMP, RECORD_CURSOR, EVENT_TAIL, SLOT_ROUNDS, FILE_ROUNDS], [80, 81, 82, 96, 104, 107]);
    assert_eq!(
        [ENROLLED, SHARED_SLOT, AUDIENCE, AUDIENCE_WORDS, rounds::ARRIVALS, rounds::PLAN],
        [110, 111, 112, 16, 1, 2]
    );
    assert_eq!([queue::VERSION, queue::TAKERS, queue::WATCHERS, queue::SOLO, queue::FUTEX], [1, 2, 3, 4, 6]);
    assert_eq!([area::CHECKED, area::ADMITTED, area::LEFT, area::UPSETS, area::BEHIND], [12, 16, 17, 18, 24]);
    assert_eq!([peer::ROLE, peer::PID, peer::MARKS, peer::DOMAINS, peer::AIMS, peer::NAME], [0, 1, 2, 4, 6, 8]);
    assert_eq!([topic::at::READERS, topic::at::PUBLISHERS, topic::at::SALT, topic::at::WRITER], [2, 3, 5, 32]);
    assert_eq!([topic::seat::TAKEN, topic::seat::START, topic::seat::END], [0, 1, 2]);
    assert_eq!([topic::seat::WRITING, topic::seat::VOID], [1 << 63, 1 << 62]);
    let roles = [Role::Store, Role::Producer, Role::Consumer, Role::Listener, Role::Publisher, Role::Subscriber];
    assert_eq!(roles.map(|role| role as u8), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_message_wakes_the_same_classes_of_sleepers() {
    let entries: [(u8, &[u8]); 5] = [
        (extension::KEY, b"key"),
        (extension::INTEGER, b"\x01n\x07\0\0\0\0\0\0\0"),
        (extension::FLOAT, b"\x01n\0\0\0\0\0\0\xe0\x3f"),
        (extension::STRING, b"\x01ntext"),
        (extension::BOOLEAN, b"\x01n\x01"),
    ];
    let classes = entries.map(|(tag, entry)| {
        let mut bytes = Vec::new();
        extension::append(&mut bytes, tag, &[entry]);
        Classes::in_extension(&bytes).0.trailing_zeros()
    });
    assert_eq!((classes, Classes::of(64)), ([20, 12, 49, 23, 36], Classes(4)));
}

/// The stored files have no record of 16 MiB or more.
#[test]
fn the_header_of_a_very_long_record_keeps_its_bits() {
    let mark = topic::Bookmark { offset: 7, position: 4096, key: 9, at: 0 };
    let header = topic::RecordHeader { len: 5 << 24 | 3, time: 99, summed: true };
    assert_eq!(header.encode(&mark), [0x5a23a3daf479b5b5, 99 << 24 | 3]);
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
