//! The written scenarios for topics, and those that a seed makes up.

use fastrand::Rng;
use quoit::format::topic::TopicSizes;

use super::ledger::FIRST;
use super::script::Act::{self, *};
use super::script::{DROPS, LONG, NAME, SHORT, WAITS, WHOLE};
use crate::crash::scenarios::Scenario;
use crate::crash::script::Op;

/// The name of those that are made up.
pub const RANDOM: &str = "random-topics";

const MAKE: Act = Create(NAME, WAITS);
const RISK: Act = Subscribe("risk");
const ONE: Act = Publish(SHORT);
const BIG: Act = Publish(WHOLE);
/// The process that prepares the topic, and then leaves.
const MAKER: usize = 4;

fn ops(acts: &[Act]) -> Vec<Op> {
    acts.iter().map(|&act| Op::Topic(act)).collect()
}

/// A topic with `sizes`, on which another process has done these things.
fn after(name: &'static str, sizes: TopicSizes, acts: &[Act]) -> Scenario {
    bare(name).after(MAKER, [ops(&[Create(NAME, sizes)]), ops(acts), vec![Op::Part]].concat())
}

fn bare(name: &'static str) -> Scenario {
    Scenario { has_topics: true, ..Scenario::new(name) }
}

impl Scenario {
    fn acts(self, acts: &[Act]) -> Self {
        self.with(ops(acts))
    }

    fn first(self, process: usize, acts: &[Act]) -> Self {
        self.after(process, ops(acts))
    }
}

/// Every operation on a topic, alone and against its rivals.
pub fn all() -> Vec<Scenario> {
    let full = [RISK, BIG, BIG, BIG, BIG];
    vec![
        after("publish", WAITS, &[]).acts(&[ONE, ONE, Publish(LONG)]).acts(&[ONE]),
        after("publish-batch", WAITS, &[RISK]).acts(&[Batch(7)]),
        after("publish-read", WAITS, &[ONE]).first(2, &[Read]).acts(&[ONE]).acts(&[ONE]).acts(&[Read, Read, Read]),
        // In these a header is stored while a rival counts its segment, or afterwards.
        after("read-in-doubt", WAITS, &[]).first(1, &[Reserve]).acts(&[ONE]).acts(&[Seal, Read, Read]),
        after("read-void", WAITS, &[]).first(1, &[Reserve, Read]).first(0, &[ONE]).acts(&[ONE]).acts(&[Seal, Read]),
        after("read-dismissed", WAITS, &[])
            .first(1, &[Reserve])
            .acts(&[ONE])
            .with([ops(&[Seal]), vec![Op::Part], ops(&[Read, Read])].concat()),
        after("publish-abandon", WAITS, &[]).acts(&[Abandon(LONG), ONE]).acts(&[Abandon(SHORT), ONE]),
        after("publish-skip", WAITS, &[RISK, ONE]).acts(&[Skip(3), ONE]).acts(&[RISK, Read, Read, Commit]),
        after("publish-lap", WAITS, &[BIG; 4]).acts(&[Batch(5)]).acts(&[Read, Read]),
        // A table of three entries gives up even the newest segment for the next.
        after("publish-all-given-up", TopicSizes { entries: 3, ..WAITS }, &[BIG; 6])
            .acts(&[Publish(LONG), BIG])
            .acts(&[Read]),
        after("borrow", WAITS, &full).acts(&[RISK, Read, Commit, Read]).acts(&[BIG, BIG, BIG]),
        after("overtake", DROPS, &full).acts(&[RISK, Read, Read, Commit]).acts(&[BIG, BIG]),
        after("subscribe", WAITS, &[BIG; 4]).acts(&[RISK, Read]).acts(&[BIG, BIG]),
        after("subscribe-rivals", WAITS, &[ONE]).acts(&[RISK, Read, Commit]).acts(&[RISK, Read]),
        after("unsubscribe", WAITS, &full).acts(&[Unsubscribe("risk"), Subscribe("log")]).acts(&[RISK, Read]),
        after("seek-back", WAITS, &full).first(0, &[RISK, Seek(u64::MAX)]).acts(&[Seek(FIRST), Read]).acts(&[BIG, BIG]),
        after("seek-synced", WAITS, &[RISK, ONE, Read, Commit, ONE]).acts(&[RISK, Seek(FIRST)]),
        // The subscriber comes back while the record that it has committed is still in doubt.
        after("resume-in-doubt", WAITS, &[])
            .first(3, &[Reserve, Seal])
            .after(1, [ops(&[RISK, Read, Commit]), vec![Op::Part]].concat())
            .acts(&[ONE])
            .acts(&[RISK, Read]),
        after("topic-wake", WAITS, &[]).first(1, &[ONE]).acts(&[ReadWaiting]).acts(&[ONE]),
        after("topic-wake-room", WAITS, &[RISK, BIG, BIG, BIG, BIG, BIG])
            .acts(&[PublishWaiting(WHOLE)])
            .acts(&[RISK, Read, Read, Commit]),
        after("topic-wake-deleted", WAITS, &[]).acts(&[ReadWaiting]).acts(&[Delete]),
        bare("topic-create").acts(&[MAKE, ONE]).acts(&[MAKE]),
        after("topic-grow", WAITS, &[]).acts(&[Create("other", DROPS), ONE]),
        after("topic-remake", WAITS, &[RISK, ONE])
            .first(1, &[RISK, Read])
            .first(0, &[ONE])
            .acts(&[ONE])
            .acts(&[Read])
            .with([ops(&[Delete]), vec![Op::Part], ops(&[MAKE, BIG])].concat()),
        after("topic-reuse", WAITS, &[RISK, ONE])
            .with([ops(&[Delete]), vec![Op::Part], ops(&[Create(NAME, DROPS), ONE])].concat())
            .acts(&[Read, ONE]),
    ]
}

/// Two to four processes that do anything to a topic.
pub fn random(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(!seed);
    let sizes = TopicSizes { entries: [3, 4, 8, 8][rng.usize(..4)], drops_oldest: rng.u8(..4) == 0, ..WAITS };
    let mut before: Vec<_> = (0..rng.usize(..6)).map(|_| Publish(length(rng))).collect();
    before.extend(rng.bool().then_some(RISK));
    (0..rng.usize(2..=4)).fold(after(RANDOM, sizes, &before), |scenario, _| scenario.with(random_script(rng)))
}

fn length(rng: &mut Rng) -> usize {
    [2, SHORT, SHORT, 20, WHOLE, LONG][rng.usize(..6)]
}

/// What a publisher, a reader or a manager does.
pub fn random_script(rng: &mut Rng) -> Vec<Op> {
    let (part, name) = (rng.u8(..8), ["risk", "risk", "log"][rng.usize(..3)]);
    let mut script = if (4..6).contains(&part) { ops(&[Subscribe(name)]) } else { Vec::new() };
    for _ in 0..rng.usize(1..8) {
        match (part, rng.u8(..12)) {
            (..4, 0) => script.extend(ops(&[Abandon(length(rng))])),
            (..4, 1 | 2) => script.extend(ops(&[Batch(rng.usize(2..6))])),
            (..4, 3) => script.push(Op::Part),
            (..4, _) => script.extend(ops(&[Publish(length(rng))])),
            (..7, 0) => script.extend(ops(&[Seek([0, FIRST + rng.u64(..8), u64::MAX][rng.usize(..3)])])),
            (..6, 1 | 2) => script.extend([vec![Op::Part], ops(&[Subscribe(name)])].concat()),
            (..7, 3) => script.extend(ops(&[ReadWaiting])),
            (..7, 4..8) => script.extend(ops(&[Read, Commit])),
            (..7, _) => script.extend(ops(&[Read])),
            (_, 0) => script.extend([ops(&[Delete]), vec![Op::Part], ops(&[MAKE])].concat()),
            (_, 1..4) => script.extend(ops(&[Unsubscribe(name)])),
            (_, 4..7) => script.extend([ops(&[Subscribe(name)]), vec![Op::Part]].concat()),
            _ => script.push(Op::Sweep),
        }
    }
    script
}
