//! Scenarios that a seed makes up.

use fastrand::Rng;
use quoit::format::sizes::Sizes;
use quoit::format::steps::Dimension;
use quoit::format::word::Tally;

use super::scenarios::{RUNS, Scenario, TINY, WIDE, WIDE_RUNS};
use super::script::{Change, How, LEASE, MAIN, NEXT, Op, SMALL, Send, Spec, To};

/// The name of every such scenario.
pub const NAME: &str = "random";
/// The name of those in which the store and its queues change too.
pub const QUEUES: &str = "random-queues";
/// The name of those with groups, keys, kept results, progress texts and fair shares.
pub const TIES: &str = "random-ties";

/// Two to four processes that do anything, in a store of a few slots.
pub fn scenario(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(!seed);
    if seed.is_multiple_of(3) {
        return streaming(rng);
    }
    let sizes = Sizes {
        capacity: rng.u64(2..=6),
        ring: 1 << rng.u32(..=3),
        group: 1 << rng.u32(..3),
        hint_every: 1 << rng.u32(..3),
        log: 1 << rng.u32(..3),
        window: 1 << rng.u32(..4),
        packed: seed % 2 == 1,
        ..pick(rng, [TINY, TINY, WIDE])
    };
    // A consumer that has been at work alone starts out solo.
    let round = [Op::Push(SMALL.volatile()), Op::Take(MAIN, How::Plain), Op::Finish];
    let rounds = vec![round; if sizes.hint_every <= 2 && rng.bool() { 2 } else { 0 }].concat();
    let setup = vec![(rng.usize(..2), rounds), (0, (0..rng.usize(..4)).map(|_| Op::Push(spec(rng))).collect())];
    Scenario {
        name: NAME,
        sizes,
        needs_lease: false,
        starts_lap: false,
        has_topics: false,
        setup,
        race: (0..rng.usize(2..=4)).map(|_| script(rng)).collect(),
    }
}

/// The same, while the store grows, and its queues are changed, closed, deleted and made again.
pub fn of_queues(seed: u64) -> Scenario {
    let (mut scenario, rng) = (Scenario { name: QUEUES, ..scenario(seed) }, &mut Rng::with_seed(seed));
    if rng.bool() {
        scenario.setup.push((0, vec![Op::Set(MAIN, limit(rng)), Op::Tidy]));
    }
    for script in &mut scenario.race {
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..=script.len());
            script.splice(at..at, edit(rng));
        }
    }
    scenario
}

/// Either of those, where most messages have a group or a key, and the queues may be fair or keep results.
pub fn of_ties(seed: u64) -> Scenario {
    let rng = &mut Rng::with_seed(seed ^ 1 << 63);
    let mut scenario = Scenario { name: TIES, ..if one_in(rng, 5) { of_queues(seed) } else { scenario(seed) } };
    let names = pick(rng, [(1, 0), (2, 0), (0, 2), (1, 1), (2, 3), (2, 3)]);
    for script in scenario.setup.iter_mut().map(|step| &mut step.1).chain(&mut scenario.race) {
        tie(rng, script, names);
    }
    for script in &mut scenario.race {
        for _ in 0..rng.usize(..4) {
            let at = rng.usize(..=script.len());
            script.splice(at..at, inquiry(rng));
        }
    }
    let is_crowded = one_in(rng, 6);
    let mut first = vec![Op::Grow(Dimension::Keys, rng.u64(3..=8) + if is_crowded { 6 } else { 0 }), Op::Succeeded];
    for key in (4..10).filter(|_| is_crowded) {
        first.extend([Op::Push(SMALL.volatile().bytes(1).key(key)), Op::Take(MAIN, How::Plain), Op::Finish]);
    }
    // A second index, for the groups that do not fit the first.
    first.extend((is_crowded && seed.is_multiple_of(2)).then_some(Op::Grow(Dimension::Keys, 15)));
    let changes = [Change::Window(60), Change::KeepResults(pick(rng, [60, 500])), Change::Fair(true)];
    let edits = changes.map(|change| (MAIN, change)).into_iter().chain([(NEXT, changes[0]), (NEXT, changes[1])]);
    let edits: Vec<Op> = edits.filter(|_| one_in(rng, 3)).map(|(queue, change)| Op::Set(queue, change)).collect();
    scenario.setup.splice(0..0, [(0, edits), (0, vec![Op::Tidy]), (0, first)]);
    scenario
}

/// Gives most of a script's messages one of so many groups, and one of so many keys.
pub fn tie(rng: &mut Rng, script: &mut [Op], (groups, keys): (u8, u8)) {
    for spec in script.iter_mut().flat_map(specs) {
        let mut draw = |most: u8| if most == 0 || one_in(rng, 4) { 0 } else { rng.u8(1..=most) };
        *spec = spec.group(draw(groups)).key(draw(keys));
    }
}

/// The messages that an operation pushes.
fn specs(op: &mut Op) -> &mut [Spec] {
    match op {
        Op::Push(spec) | Op::Abort(spec) | Op::Reserve(spec, _) | Op::Import(spec) | Op::Submit(spec) => {
            std::slice::from_mut(spec)
        }
        Op::Batch(specs) | Op::Commit(_, specs) | Op::Attempt(specs) => specs,
        _ => &mut [],
    }
}

fn inquiry(rng: &mut Rng) -> Vec<Op> {
    let take = Op::Take(MAIN, How::Plain);
    match rng.u8(..12) {
        0..4 => vec![Op::Ask(rng.usize(..6))],
        4 | 5 => vec![take, Op::Report(20), Op::Report(pick(rng, [9, 70])), settlement(rng)],
        6 => vec![Op::Report(20)],
        7 | 8 => vec![take, Op::Settle(Send::to(To::Next))],
        9 => vec![Op::Set(MAIN, Change::Fair(rng.bool()))],
        10 => vec![Op::Grow(Dimension::Keys, 16)],
        _ => vec![Op::Take(NEXT, How::Plain), settlement(rng)],
    }
}

fn limit(rng: &mut Rng) -> Change {
    pick(rng, [Change::Limit, Change::DropOldest])(rng.u32(..5))
}

fn edit(rng: &mut Rng) -> Vec<Op> {
    let queue = pick(rng, [MAIN, MAIN, MAIN, NEXT, NEXT, 2]);
    let create = Op::CreateQueue(pick(rng, ["main", "main", "next", "third"]));
    match rng.u8(..20) {
        0 | 1 => vec![Op::Grow(Dimension::Capacity, rng.u64(5..=14))],
        2 if one_in(rng, 3) => vec![Op::Grow(Dimension::Peers, 9)],
        2 => vec![Op::Grow(Dimension::Blocks, pick(rng, [10, 16]))],
        3..6 => vec![Op::Set(queue, limit(rng)), Op::Tidy],
        6 => vec![Op::Set(queue, Change::Attempts(rng.u32(..3)))],
        7 => vec![Op::Set(queue, pick(rng, [Change::Lease, Change::KeepDead])(LEASE * rng.u64(..2)))],
        8 => vec![Op::Set(queue, Change::Waits(rng.u64(1..9)))],
        9 => vec![Op::Set(queue, Change::Closed(true)), Op::Drained(queue)],
        10 => vec![Op::Set(queue, Change::Closed(true)), Op::Set(queue, Change::Closed(false))],
        11 => vec![Op::Delete(queue)],
        12 => vec![Op::Delete(queue), create],
        13 | 14 => vec![Op::ForceDelete(queue), create],
        15 => vec![create],
        16 | 17 => vec![Op::Open(queue)],
        _ => vec![Op::Sweep, Op::Tidy],
    }
}

/// Process 0 pushes at one level, process 1 mostly takes, and up to two more get in their way.
fn streaming(rng: &mut Rng) -> Scenario {
    let sizes = Sizes {
        capacity: rng.u64(4..=12),
        ring: 4 << rng.u32(..2),
        hint_every: 1 << rng.u32(..2),
        ..pick(rng, [RUNS, WIDE_RUNS])
    };
    let (plain, take) = (SMALL.volatile().bytes(9).priority(9), Op::Take(MAIN, How::Plain));
    let push = |rng: &mut Rng| match rng.u8(..16) {
        0 => Op::Push(spec(rng).priority(9)),
        1 => Op::Submit(plain),
        2 => Op::Abort(plain),
        3 => Op::Batch(vec![plain; 2]),
        4 | 5 => Op::Push(SMALL.priority(9)),
        6 => Op::Push(plain.bytes(200)),
        _ => Op::Push(plain),
    };
    let consume = |rng: &mut Rng| match rng.u8(..8) {
        0 => vec![Op::Take(MAIN, How::Waiting), Op::Finish],
        1 => vec![take.clone(), settlement(rng)],
        _ => vec![take.clone(), Op::Finish],
    };
    let meddle = |rng: &mut Rng| match rng.u8(..6) {
        0 | 1 => vec![push(rng)],
        2 => consume(rng),
        3 => vec![Op::Remove(rng.usize(2..9))],
        _ => phrase(rng),
    };
    // After a whole run the consumer is solo and in a hurry, and watches those that follow.
    let warm = if one_in(rng, 3) { 0 } else { 4 };
    let setup = vec![(0, vec![Op::Push(plain); warm]), (1, vec![[take.clone(), Op::Finish]; warm].concat())];
    let mut race: Vec<Vec<Op>> = vec![(0..rng.usize(3..10)).map(|_| push(rng)).collect()];
    race.push((0..rng.usize(2..10)).flat_map(|_| consume(rng)).collect());
    race.extend((0..rng.usize(..=3).min(2)).map(|_| (0..rng.usize(1..5)).flat_map(|_| meddle(rng)).collect()));
    Scenario { name: NAME, sizes, needs_lease: false, starts_lap: true, has_topics: false, setup, race }
}

pub fn script(rng: &mut Rng) -> Vec<Op> {
    (0..rng.usize(2..8)).flat_map(|_| phrase(rng)).collect()
}

fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn spec(rng: &mut Rng) -> Spec {
    Spec {
        queue: if one_in(rng, 5) { NEXT } else { MAIN },
        priority: pick(rng, [5, 5, 5, 5, 5, 5, 9, 10]),
        len: pick(rng, [0, 9, 64, 70, 128, 129, 200, 270]),
        persistent: !one_in(rng, 3),
        delay: pick(rng, [0, 0, 0, 0, 0, 0, 40, 90]),
        life: pick(rng, [0, 0, 0, 0, 0, 0, 0, 70]),
        marked: rng.bool(),
        ..SMALL
    }
}

fn send(rng: &mut Rng, may_delay: bool) -> Send {
    let to = pick(rng, [To::Place, To::Place, To::Place, To::Back, To::Next, To::Dead, To::Delay(40), To::Wait(40)]);
    let delays = matches!(to, To::Delay(_) | To::Wait(_));
    let send = Send {
        to: if delays && !may_delay { To::Next } else { to },
        tally: pick(rng, [Tally::Same, Tally::Failure, Tally::Failure, Tally::Retry]),
        note: pick(rng, [0, 0, 0, 20, 70]),
        update: pick(rng, [0, 0, 30, 100]),
    };
    if delays && may_delay { send.update(0) } else { send }
}

fn settlement(rng: &mut Rng) -> Op {
    match rng.u8(..10) {
        0..3 => Op::Finish,
        3 => Op::FinishWith(pick(rng, [30, 30, 170])),
        4..8 => Op::Settle(send(rng, true)),
        8 if one_in(rng, 3) => Op::Attempt(vec![spec(rng), spec(rng)]),
        _ => Op::Commit(rng.bool().then(|| send(rng, false)), (0..rng.usize(..3)).map(|_| spec(rng)).collect()),
    }
}

fn phrase(rng: &mut Rng) -> Vec<Op> {
    let (message, queue) = (rng.usize(..6), if one_in(rng, 4) { NEXT } else { MAIN });
    let take = Op::Take(queue, pick(rng, [How::Plain, How::Plain, How::Plain, How::Unfailed, How::Matching]));
    match rng.u8(..32) {
        0..5 => vec![Op::Push(spec(rng))],
        5 => vec![Op::Reserve(spec(rng), [0, 0, 4, 40, 70, 150][message])],
        6 => vec![Op::Batch(vec![spec(rng).to(queue), spec(rng).to(queue)])],
        7 => vec![if rng.bool() { Op::Abort(spec(rng)) } else { Op::Import(spec(rng)) }],
        8 => vec![Op::Submit(spec(rng))],
        9..17 => vec![take, settlement(rng)],
        17 => vec![take, if rng.bool() { Op::Progress } else { Op::HandOver }, settlement(rng)],
        18 => vec![take],
        19 => vec![settlement(rng)],
        20 => vec![Op::Take(queue, How::Waiting), Op::Finish],
        21 => vec![Op::Browse(queue)],
        22 if rng.bool() => vec![Op::Peek(message)],
        22 => vec![Op::Pin(message), Op::Unpin],
        23 => vec![Op::Remove(message)],
        24 => vec![Op::Promote(message)],
        25 => vec![Op::Requeue(message)],
        26 => vec![Op::Tick(2 * LEASE), Op::Sweep],
        27 | 28 => vec![Op::Tick(50), Op::Timers],
        29 => vec![Op::Pin(message)],
        30 => vec![if rng.bool() { Op::Part } else { Op::Listen }],
        _ => vec![Op::Hear],
    }
}
