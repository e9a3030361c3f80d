//! What is measured, and the ratios that are reported.

use quoit_bench::{Backlog, Case, Entrant, Pattern, Wait};
use serde::{Deserialize, Serialize};

use crate::peers::{
    AERON, AERON_BY_SUBSCRIBER, ARRAY_QUEUE, BARE_COPY, BARE_SYNC, BOOST, DISRUPTOR, ICEORYX, QUOIT, SHAQ, SOCKET,
    SQLITE, TOPIC,
};

/// Contenders that are measured in turn, and so can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Section {
    /// One to one, batches and priorities
    Throughput,
    /// Bodies of 256 B and 1 KiB, and a store on a disk
    Sizes,
    /// There and back
    RoundTrip,
    /// From producer to consumer, at a million messages a second
    OneWay,
    /// Four producers and four consumers on two cores
    Crowd,
    /// 64 KiB bodies
    Large,
    /// With many messages waiting
    Backlog,
    /// Persistent messages on disk
    Durable,
    /// A topic, with one subscriber and with three
    Topics,
}

/// One contender with one waiting policy. Of those that share a name, the best counts.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: &'static str,
    pub entrant: Entrant,
    pub case: Case,
}

/// A ratio to report: `ours` over the best of `theirs`.
#[derive(Debug)]
pub struct Ratio {
    pub label: &'static str,
    pub ours: &'static str,
    pub theirs: &'static [&'static str],
    /// Whether it is a ratio of times, of which less is better.
    pub of_times: bool,
}

impl Ratio {
    fn new(label: &'static str, ours: &'static str, theirs: &'static [&'static str]) -> Self {
        Self { label, ours, theirs, of_times: false }
    }

    fn times(self) -> Self {
        Self { of_times: true, ..self }
    }
}

const AGAIN: &str = "Quoit, again";
const DEFAULT: &[Wait] = &[Wait::Sleep];
const SUBSCRIBER_DRIVES: &str = "Aeron IPC, subscriber drives";
/// Aeron with its driver at either end.
const AERONS: [(&str, Entrant); 2] = [("Aeron IPC", AERON), (SUBSCRIBER_DRIVES, AERON_BY_SUBSCRIBER)];
const EITHER_AERON: &[&str] = &["Aeron IPC", SUBSCRIBER_DRIVES];
/// The messages that Aeron holds in a stream, which sets the length of its terms, and the pause that suits each.
const AERON_STREAMS: [(usize, u32); 4] = [(1 << 12, 512), (1 << 14, 2048), (1 << 16, 8192), (1 << 18, 8192)];

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Throughput => "One to one, 64 B",
            Self::Sizes => "One to one, by size and place",
            Self::RoundTrip => "Round trip p50, 64 B",
            Self::OneWay => "One way p99 at 1 M/s, 64 B",
            Self::Crowd => "Four to four on two cores, 64 B",
            Self::Large => "One to one, 64 KiB",
            Self::Backlog => "Push, take and finish in one process, with others waiting",
            Self::Durable => "Persistent, 64 B",
            Self::Topics => "A topic, 64 B",
        }
    }

    pub fn entries(self) -> Vec<Entry> {
        use Wait::{Sleep, Spin, Yield};
        let mut entries = Vec::new();
        let mut add = |name, entrant, case: Case, waits: &[Wait]| {
            entries.extend(waits.iter().map(|&wait| Entry { name, entrant, case: Case { wait, ..case } }));
        };
        let base = Case::default();
        match self {
            Self::Throughput => {
                let (polling, batches) = (&[Spin(64), Spin(2048), Spin(8192)], Case { batch: 64, ..base });
                add("Quoit", QUOIT, base, DEFAULT);
                add("ArrayQueue", ARRAY_QUEUE, base, polling);
                add("Quoit, batches of 64", QUOIT, batches, DEFAULT);
                add("Quoit, ten levels", QUOIT, Case { levels: 10, ..base }, DEFAULT);
                add("shaq", SHAQ, base, &[Spin(64), Spin(2048), Spin(8192), Sleep]);
                add("shaq, batches of 64", SHAQ, batches, &polling[..2]);
                add(AGAIN, QUOIT, base, DEFAULT);
                for (name, aeron) in AERONS {
                    for (capacity, pauses) in AERON_STREAMS {
                        add(name, aeron, Case { capacity, ..base }, &[Spin(pauses)]);
                    }
                }
                add("iceoryx2", ICEORYX, base, &[Spin(1), Spin(2048), Sleep]);
                add("Boost", BOOST, base, &[Spin(64), Spin(2048), Sleep]);
                add("Unix socket", SOCKET, base, &[Spin(2048), Sleep]);
                add("SQLite", SQLITE, base, DEFAULT);
            }
            Self::Sizes => {
                add("Quoit, 64 B", QUOIT, base, DEFAULT);
                add("Quoit, 64 B on a disk", QUOIT, Case { disk: true, ..base }, DEFAULT);
                add("Quoit, 192 B", QUOIT, Case { size: 192, ..base }, DEFAULT);
                for (ours, theirs, size) in
                    [("Quoit, 256 B", "ArrayQueue, 256 B", 256), ("Quoit, 1 KiB", "ArrayQueue, 1 KiB", 1024)]
                {
                    add(ours, QUOIT, Case { size, ..base }, DEFAULT);
                    add(theirs, ARRAY_QUEUE, Case { size, ..base }, &[Spin(64), Spin(2048), Spin(8192)]);
                }
            }
            Self::RoundTrip => {
                let (trip, polling) =
                    (Case { pattern: Pattern::RoundTrip, millis: 10, ..base }, &[Spin(0), Spin(1), Spin(4)]);
                add("Quoit", QUOIT, trip, DEFAULT);
                add("Quoit, topic", TOPIC, trip, DEFAULT);
                add("ArrayQueue", ARRAY_QUEUE, trip, polling);
                add("disruptor", DISRUPTOR, trip, polling);
                add("shaq", SHAQ, trip, polling);
                add(AGAIN, QUOIT, trip, DEFAULT);
                for capacity in [1 << 8, 1 << 12] {
                    add("Aeron IPC", AERON, Case { capacity, ..trip }, &polling[..2]);
                }
                add("iceoryx2", ICEORYX, trip, &polling[..2]);
                add("Boost", BOOST, trip, &[Spin(4), Spin(32), Sleep]);
                add("Unix socket", SOCKET, trip, &[Spin(1), Sleep]);
                add("SQLite", SQLITE, trip, &[Yield]);
            }
            Self::OneWay => {
                let paced = Case { pattern: Pattern::Paced(1_000_000), millis: 50, ..base };
                let (spinning, polling) = (&[Spin(1)], &[Spin(0), Spin(1)]);
                add("Quoit", QUOIT, paced, spinning);
                add("Quoit, topic", TOPIC, paced, spinning);
                add("ArrayQueue", ARRAY_QUEUE, paced, polling);
                add("disruptor", DISRUPTOR, paced, polling);
                add("shaq", SHAQ, paced, polling);
                add(AGAIN, QUOIT, paced, spinning);
                for (name, aeron) in AERONS {
                    add(name, aeron, Case { capacity: 1 << 8, ..paced }, polling);
                    add(name, aeron, Case { capacity: 1 << 12, ..paced }, spinning);
                }
                add("iceoryx2", ICEORYX, paced, spinning);
                add("Boost", BOOST, paced, &[Spin(32)]);
            }
            Self::Crowd => {
                let crowd = Case { producers: 4, consumers: 4, millis: 50, ..base };
                let pairs = Case { paired: true, capacity: base.capacity / 4, ..crowd };
                add("Quoit", QUOIT, crowd, DEFAULT);
                add("ArrayQueue", ARRAY_QUEUE, crowd, &[Yield, Sleep]);
                add("shaq", SHAQ, crowd, &[Yield, Sleep]);
                add("Boost", BOOST, crowd, &[Yield, Sleep]);
                add(AGAIN, QUOIT, crowd, DEFAULT);
                // Neither lets consumers share one queue.
                add("iceoryx2, four pairs", ICEORYX, pairs, &[Yield]);
                add("Unix socket, four pairs", SOCKET, pairs, &[Yield, Sleep]);
                add("Quoit, four pairs", QUOIT, pairs, DEFAULT);
                add("Quoit, two to one", QUOIT, Case { producers: 2, consumers: 1, ..crowd }, DEFAULT);
            }
            Self::Large => {
                let large = Case { size: 64 << 10, millis: 50, ..base };
                add("Quoit", QUOIT, large, DEFAULT);
                // From as many bytes as a new store's heap down to what stays in a cache.
                for capacity in [256, 32, 4] {
                    add("bare copy", BARE_COPY, Case { capacity, ..large }, &[Spin(1)]);
                }
                add(AGAIN, QUOIT, large, DEFAULT);
                add("Unix socket", SOCKET, large, &[Spin(64), Sleep]);
            }
            Self::Backlog => {
                let empty = Case { pattern: Pattern::Cycle(32), consumers: 0, millis: 50, ..base };
                let behind = |count| Case { backlog: Backlog::Ahead(count), capacity: count + base.capacity, ..empty };
                add("empty", QUOIT, empty, DEFAULT);
                add(
                    "99% low priority",
                    QUOIT,
                    Case { backlog: Backlog::Below(base.capacity * 99 / 100), ..empty },
                    DEFAULT,
                );
                add("100,000 waiting", QUOIT, behind(100_000), DEFAULT);
                add("1,000,000 waiting", QUOIT, behind(1_000_000), DEFAULT);
                add("empty, again", QUOIT, empty, DEFAULT);
            }
            Self::Durable => {
                let push =
                    Case { pattern: Pattern::Fill, consumers: 0, disk: true, persistent: true, millis: 200, ..base };
                let (cycle, batches) = (Case { pattern: Pattern::Cycle(1), ..push }, Case { batch: 64, ..push });
                let eight = |case| Case { producers: 8, ..case };
                add("Quoit, push", QUOIT, push, DEFAULT);
                add("pwrite + fdatasync", BARE_SYNC, push, DEFAULT);
                add("SQLite, push", SQLITE, push, DEFAULT);
                add("Quoit, push, again", QUOIT, push, DEFAULT);
                add("Quoit, cycle", QUOIT, cycle, DEFAULT);
                add("SQLite, cycle", SQLITE, cycle, DEFAULT);
                add("Quoit, 8 push", QUOIT, eight(push), DEFAULT);
                add("8 pwrite + fdatasync", BARE_SYNC, eight(push), DEFAULT);
                add("SQLite, 8 push", SQLITE, eight(push), DEFAULT);
                add("Quoit, 8 cycle", QUOIT, eight(cycle), DEFAULT);
                add("SQLite, 8 cycle", SQLITE, eight(cycle), DEFAULT);
                add("Quoit, batches of 64", QUOIT, batches, DEFAULT);
                add("SQLite, batches of 64", SQLITE, batches, DEFAULT);
            }
            Self::Topics => {
                let three = Case { consumers: 3, fans_out: true, millis: 50, ..base };
                add("Quoit", TOPIC, base, DEFAULT);
                add("disruptor", DISRUPTOR, base, &[Spin(1), Spin(64), Spin(2048), Spin(8192)]);
                add(AGAIN, TOPIC, base, DEFAULT);
                for (name, aeron) in AERONS {
                    for (capacity, pauses) in AERON_STREAMS {
                        add(name, aeron, Case { capacity, ..base }, &[Spin(pauses)]);
                    }
                }
                add("iceoryx2", ICEORYX, base, &[Spin(1), Spin(2048), Sleep]);
                add("Quoit, one to three", TOPIC, three, DEFAULT);
                for capacity in [1 << 14, 1 << 16] {
                    add("Aeron IPC, one to three", AERON, Case { capacity, ..three }, &[Yield, Sleep]);
                }
                add("iceoryx2, one to three", ICEORYX, three, &[Yield, Sleep]);
            }
        }
        entries
    }

    pub fn ratios(self) -> Vec<Ratio> {
        let quoit = |label, theirs| Ratio::new(label, "Quoit", theirs);
        let batches = |label, theirs| Ratio::new(label, "Quoit, batches of 64", theirs);
        match self {
            Self::Throughput => vec![
                quoit("One to one, against ArrayQueue", &["ArrayQueue"]),
                quoit("One to one, against shaq", &["shaq"]),
                quoit("A queue, against Aeron IPC", EITHER_AERON),
                quoit("One to one, against iceoryx2", &["iceoryx2"]),
                quoit("One to one, against Boost", &["Boost"]),
                batches("Batches of 64, against ArrayQueue", &["ArrayQueue"]),
                batches("Batches of 64, against shaq's batches", &["shaq, batches of 64"]),
                Ratio::new("Ten levels in use, against one", "Quoit, ten levels", &["Quoit"]),
                quoit("One to one, against itself", &[AGAIN]),
            ],
            Self::Sizes => vec![
                Ratio::new("256 B, against ArrayQueue", "Quoit, 256 B", &["ArrayQueue, 256 B"]),
                Ratio::new("1 KiB, against ArrayQueue", "Quoit, 1 KiB", &["ArrayQueue, 1 KiB"]),
                Ratio::new("Transient on a disk, against in memory", "Quoit, 64 B on a disk", &["Quoit, 64 B"]),
            ],
            Self::RoundTrip => vec![
                quoit("Round trip p50, against ArrayQueue", &["ArrayQueue"]).times(),
                quoit("Round trip p50, against iceoryx2", &["iceoryx2"]).times(),
                quoit("Round trip p50, against shaq", &["shaq"]).times(),
                quoit("Round trip p50, against Aeron IPC", &["Aeron IPC"]).times(),
                Ratio::new("A topic's round trip p50, against ArrayQueue", "Quoit, topic", &["ArrayQueue"]).times(),
                Ratio::new("A topic's round trip p50, against disruptor", "Quoit, topic", &["disruptor"]).times(),
                Ratio::new("A topic's round trip p50, against Aeron IPC", "Quoit, topic", &["Aeron IPC"]).times(),
                quoit("Round trip p50, against itself", &[AGAIN]).times(),
            ],
            Self::OneWay => {
                const ALL: &[&str] =
                    &["ArrayQueue", "disruptor", "shaq", "Aeron IPC", SUBSCRIBER_DRIVES, "iceoryx2", "Boost"];
                vec![
                    quoit("One-way p99, against the best spinning peer", ALL).times(),
                    Ratio::new("A topic's one-way p99, against the best spinning peer", "Quoit, topic", ALL).times(),
                    quoit("One-way p99, against itself", &[AGAIN]).times(),
                ]
            }
            Self::Crowd => vec![
                quoit("Four to four, against the best cross-process queue", &["shaq", "Boost"]),
                quoit(
                    "Four to four, against four separate pairs",
                    &["iceoryx2, four pairs", "Unix socket, four pairs"],
                ),
                quoit("Four to four, against ArrayQueue", &["ArrayQueue"]),
                quoit("Four to four, against itself", &[AGAIN]),
            ],
            Self::Large => vec![
                quoit("64 KiB bodies, against a bare copy", &["bare copy"]),
                quoit("64 KiB bodies, against itself", &[AGAIN]),
            ],
            Self::Backlog => vec![
                Ratio::new("Time with a million waiting, against 100,000", "1,000,000 waiting", &["100,000 waiting"])
                    .times(),
                Ratio::new("99% held by low priority, against empty", "99% low priority", &["empty"]),
                Ratio::new("Empty, against itself", "empty", &["empty, again"]),
            ],
            Self::Durable => vec![
                Ratio::new("Persistent push, against pwrite + fdatasync", "Quoit, push", &["pwrite + fdatasync"]),
                Ratio::new("Push, take and finish, against SQLite", "Quoit, cycle", &["SQLite, cycle"]),
                Ratio::new("Eight writers' pushes, against SQLite's", "Quoit, 8 push", &["SQLite, 8 push"]),
                Ratio::new(
                    "Eight writers' pushes, against pwrite + fdatasync",
                    "Quoit, 8 push",
                    &["8 pwrite + fdatasync"],
                ),
                Ratio::new("Eight writers' cycles, against SQLite's", "Quoit, 8 cycle", &["SQLite, 8 cycle"]),
                batches("Persistent batches of 64, against SQLite's single pushes", &["SQLite, push"]),
                batches("Persistent batches of 64, against SQLite's batches", &["SQLite, batches of 64"]),
                Ratio::new("Persistent push, against itself", "Quoit, push", &["Quoit, push, again"]),
            ],
            Self::Topics => vec![
                quoit("A topic, against disruptor", &["disruptor"]),
                quoit("A topic, against Aeron IPC", EITHER_AERON),
                quoit("A topic, against iceoryx2", &["iceoryx2"]),
                Ratio::new("A topic to three, against Aeron IPC", "Quoit, one to three", &["Aeron IPC, one to three"]),
                Ratio::new("A topic to three, against iceoryx2", "Quoit, one to three", &["iceoryx2, one to three"]),
                quoit("A topic, against itself", &[AGAIN]),
            ],
        }
    }
}
