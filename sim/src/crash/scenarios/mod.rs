//! The written scenarios: every operation, alone and against its rivals. A new operation gets one here.

mod queues;
mod rounds;
mod runs;
mod ties;

use quoit::format::sizes::Sizes;
use quoit::format::word::Tally;

pub use self::runs::{RUNS, WIDE_RUNS};
use super::script::Op::*;
use super::script::{How, LARGE, LEASE, MAIN, MARKED, NEXT, Op, SMALL, Send, Spec, To};

/// A store of four slots and eight blocks, and its reserves.
pub const TINY: Sizes = Sizes {
    capacity: 4,
    spare_slots: 2,
    urgent_slots: 1,
    window: 2,
    slot_size: 192,
    group: 2,
    ring: 4,
    hint_every: 2,
    log: 2,
    blocks: 8,
    spare_blocks: 4,
    block_size: 64,
    peers: 8,
    keys: 0,
    topic_pages: 0,
    queues: 3,
    events: 4,
    align: 64,
    packed: false,
};

/// The same with wider slots and blocks, so that content can also lie in a tail alone, or in a home block.
pub const WIDE: Sizes = Sizes { slot_size: 256, block_size: 256, blocks: 4, spare_blocks: 2, ..TINY };

/// What some processes do.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// One word.
    pub name: &'static str,
    pub(super) sizes: Sizes,
    /// Whether it makes no sense without a lease. Other scenarios run both with and without.
    pub(super) needs_lease: bool,
    /// Whether its rings begin at the start of a lap that may have runs, at any age.
    pub(super) starts_lap: bool,
    /// Whether it is about topics, and leaves the queues alone.
    pub(super) has_topics: bool,
    /// What happens first, with no faults, and which process does it.
    pub(super) setup: Vec<(usize, Vec<Op>)>,
    /// What each process then does.
    pub(super) race: Vec<Vec<Op>>,
}

impl Scenario {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            sizes: TINY,
            needs_lease: false,
            starts_lap: false,
            has_topics: false,
            setup: Vec::new(),
            race: Vec::new(),
        }
    }

    pub(super) fn after(mut self, process: usize, ops: impl Into<Vec<Op>>) -> Self {
        self.setup.push((process, ops.into()));
        self
    }

    pub(super) fn with(mut self, ops: impl Into<Vec<Op>>) -> Self {
        self.race.push(ops.into());
        self
    }

    fn ring(mut self, cells: u64) -> Self {
        self.sizes.ring = cells;
        self
    }

    fn sized(self, sizes: Sizes) -> Self {
        Self { sizes, ..self }
    }

    fn leased(self) -> Self {
        Self { needs_lease: true, ..self }
    }

    /// Whether it grows the store, so that the disk needs room for that.
    pub(super) fn grows(&self) -> bool {
        let mut ops = self.setup.iter().map(|step| &step.1).chain(&self.race).flatten();
        self.has_topics || ops.any(|op| matches!(op, Grow(..)))
    }

    /// How many processes race in it.
    pub fn processes(&self) -> usize {
        self.race.len()
    }
}

const TAKE: Op = Take(MAIN, How::Plain);
const TAKE_NEXT: Op = Take(NEXT, How::Plain);
const WAIT: Send = Send::to(To::Wait(50)).tally(Tally::Failure);
const RELEASE: Op = Settle(Send::to(To::Place));
const FAIL: Send = Send::to(To::Place).tally(Tally::Failure);
const UPDATE: Send = Send::to(To::Place).update(100);
const SILENCE: Op = Tick(2 * LEASE);
const HOUR: i64 = 3_600_000;

/// Process 0 holds a large message, and a small one waits behind it.
fn holding(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Push(LARGE), Push(SMALL), TAKE])
}

/// Every slot is in use, and process 0 holds the first message.
fn full(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Batch(vec![SMALL; 4]), Push(SMALL), Refused, TAKE])
}

/// The heap is full. Process 0 holds a large message, and process 2 has a ticket for it.
fn crammed(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Push(LARGE), Push(Spec { len: 300, ..LARGE }), TAKE]).after(2, [Ticket(0)])
}

/// One message is parked, and process 1 has seen it there.
fn parked(name: &'static str) -> Scenario {
    Scenario::new(name).after(1, [Push(SMALL), Push(SMALL), TAKE, TAKE, RELEASE, RELEASE, TAKE, Finish])
}

/// Every written scenario.
pub fn all() -> Vec<Scenario> {
    let kinds = [
        pushes,
        contents,
        solos,
        takes,
        settlements,
        management,
        housekeeping,
        transactions,
        sleeps,
        runs::all,
        queues::all,
        ties::all,
        rounds::all,
    ];
    kinds.iter().flat_map(|kind| kind()).collect()
}

fn pushes() -> Vec<Scenario> {
    let new = Scenario::new;
    vec![
        new("push").with([Push(SMALL), Push(SMALL.volatile())]).with([Push(SMALL), TAKE, Finish]),
        new("push-quick")
            .after(0, [Push(SMALL.volatile())])
            .with([Push(SMALL.volatile()), Push(LARGE.volatile()), Push(LARGE.volatile())])
            .with([TAKE, Finish, Push(SMALL.volatile())]),
        new("push-heap").with([Push(Spec { len: 200, ..LARGE })]).with([Push(LARGE)]),
        new("push-reused")
            .after(0, [Batch(vec![LARGE, LARGE, SMALL, SMALL]), TAKE, Finish, TAKE, Finish])
            .with([Push(LARGE)]),
        new("push-paged").sized(Sizes { align: 4096, ..TINY }).with([Push(LARGE)]),
        new("push-packed").sized(Sizes { packed: true, ..WIDE }).with([Push(SMALL), Push(Spec { len: 190, ..SMALL })]),
        new("push-timed").with([Push(SMALL.delay(50)), Push(SMALL.life(50))]).with([Tick(60), Timers]),
        new("push-ticket").with([Submit(LARGE), Unpin]).with([TAKE, FinishWith(30)]),
        new("push-batch").with([Batch(vec![SMALL, LARGE, SMALL.priority(9)])]).with([TAKE]),
        new("push-abort").with([Abort(LARGE), Abort(SMALL)]),
        new("push-dead").with([Import(LARGE)]).with([Requeue(0)]),
        new("push-fills").after(0, [Batch(vec![SMALL; 4]), TAKE]).with([Finish]).with([Push(SMALL)]),
        full("push-full").with([Finish]).with([Push(SMALL), Push(SMALL.priority(10))]),
        new("push-overwrite").ring(2).after(0, [Push(SMALL), Push(SMALL)]).with([Push(SMALL)]).with([TAKE, TAKE]),
        new("push-helped").with([Push(SMALL)]).with([Push(SMALL), Promote(0)]),
        new("push-relisted").with([Push(SMALL), TAKE]).with([Promote(0), TAKE, Settle(Send::to(To::Back))]),
        new("push-return").with([Push(SMALL), TAKE, TAKE, RELEASE, RELEASE]).with([Push(SMALL)]),
    ]
}

fn contents() -> Vec<Scenario> {
    let wide = |name| Scenario::new(name).sized(WIDE);
    // Five blocks are free, and no more than three in a row.
    let gapped = |name| Scenario::new(name).after(0, [Push(LARGE), Push(LARGE), Push(SMALL), Remove(0)]);
    vec![
        wide("tail-and-split")
            .with([Push(SMALL.bytes(100)), Push(SMALL.bytes(150))])
            .with([TAKE, Settle(FAIL.note(20))]),
        wide("cut-in-slot").with([Reserve(SMALL, 40), Reserve(SMALL.bytes(100), 50)]).with([TAKE]),
        Scenario::new("cut-in-heap").with([Reserve(LARGE, 200), Reserve(SMALL, 200)]).with([Push(LARGE)]),
        gapped("cut-in-pieces").with([Reserve(LARGE, 100)]).with([Push(LARGE.bytes(130))]),
        wide("home-block")
            .after(0, [Push(SMALL.bytes(200)), Push(SMALL), TAKE])
            .with([Finish, TAKE, Finish])
            .with([Push(SMALL.bytes(200))]),
        gapped("pieces").with([Push(LARGE.bytes(250))]).with([Push(LARGE)]),
        gapped("pieces-attached").after(0, [TAKE]).with([Settle(UPDATE.update(200))]).with([Peek(1)]),
        holding("peek").with([Settle(FAIL.note(20)), TAKE, Finish, Push(LARGE)]).with([Peek(0)]),
        holding("notes")
            .after(0, [Settle(FAIL.note(70)), TAKE])
            .with([Settle(FAIL.note(20)), TAKE, Settle(Send::to(To::Dead).note(70))])
            .with([Peek(0)]),
        Scenario::new("push-over-update")
            .sized(Sizes { capacity: 1, ..TINY })
            .after(0, [Push(SMALL), TAKE, Settle(UPDATE), TAKE, Finish])
            .with([Push(SMALL.to(NEXT))]),
        Scenario::new("take-unsynced").after(0, [Batch(vec![SMALL.volatile().bytes(1); 3])]).with([TAKE, TAKE]),
        Scenario::new("push-over-counts")
            .sized(Sizes { capacity: 2, ..TINY })
            .after(0, [Push(SMALL.bytes(1)), Push(SMALL), TAKE, Settle(UPDATE), Sync, TAKE, Finish])
            .with([Push(SMALL.bytes(0))]),
    ]
}

/// Process 0 is the solo consumer of a queue in which two messages wait. Process 2 has pushed them.
fn solo(name: &'static str) -> Scenario {
    Scenario::new(name)
        .sized(Sizes { hint_every: 1, ..TINY })
        .after(2, [Push(SMALL), Push(SMALL)])
        .after(0, [TAKE, Finish, TAKE, Finish, Solo(MAIN)])
        .after(2, [Push(SMALL), Push(SMALL)])
}

fn solos() -> Vec<Scenario> {
    let round = [Push(SMALL.volatile().bytes(1)), TAKE, Finish];
    let hurried = |name| {
        let scenario = Scenario::new(name).sized(Sizes { hint_every: 1, ..TINY });
        (0..10).fold(scenario, |scenario, _| scenario.after(0, round.clone())).after(0, [Push(SMALL)])
    };
    vec![
        solo("solo-take").with([TAKE, Finish]).with([TAKE, Finish]),
        solo("solo-lapped").ring(2).with([TAKE]).with([Push(SMALL), Push(SMALL)]),
        solo("solo-managed").with([TAKE, Finish]).with([Pin(2), Requeue(2), Promote(2), Unpin]),
        solo("solo-browsed").with([TAKE, Finish]).with([Browse(MAIN), Take(MAIN, How::Matching)]),
        Scenario::new("solo-twin")
            .sized(Sizes { hint_every: 1, ring: 1, ..TINY })
            .after(1, [Push(SMALL), TAKE, Finish, Push(SMALL), TAKE, Finish, Solo(MAIN)])
            .with([Push(SMALL)])
            .with([Push(SMALL), TAKE]),
        Scenario::new("solo-begins").with(vec![Abort(SMALL.bytes(0)); 4]).with(vec![Abort(SMALL.bytes(0)); 4]),
        Scenario::new("solo-visited")
            .after(0, [Push(SMALL)])
            .after(1, [TAKE])
            .with([Push(SMALL), Push(SMALL)])
            .with([Commit(None, vec![SMALL.to(NEXT)])]),
        hurried("hurried").with([TAKE, Finish]).with([Sweep]),
        hurried("hurried-commit")
            .after(0, [TAKE, Hurried])
            .with([HandOver, Commit(None, vec![SMALL.to(NEXT)])])
            .with([Sweep]),
    ]
}

fn takes() -> Vec<Scenario> {
    let three = |name| Scenario::new(name).after(0, [Batch(vec![SMALL, MARKED, LARGE])]);
    vec![
        three("take").with([TAKE, Finish]).with([TAKE, Finish]),
        three("take-batch").with([TAKE, Take(MAIN, How::Unfailed), Finish, Finish]).with([TAKE, Settle(FAIL)]),
        three("take-matching").with([Take(MAIN, How::Matching), Finish]).with([
            TAKE,
            TAKE,
            Settle(UPDATE),
            Settle(UPDATE),
        ]),
        three("take-parked").after(1, [TAKE, RELEASE]).with([TAKE, TAKE]).with([TAKE, RELEASE]),
        three("browse").with([Browse(MAIN)]).with([TAKE, Finish, TAKE, RELEASE]),
        Scenario::new("take-expired")
            .after(0, [Submit(LARGE.life(50)), Push(SMALL), Tick(50)])
            .with([TAKE])
            .with([Timers]),
        Scenario::new("take-late").with([TAKE]).with([Push(SMALL), Push(MARKED), Take(MAIN, How::Matching), RELEASE]),
        Scenario::new("take-lapped")
            .ring(2)
            .after(0, [Push(SMALL), TAKE, Finish, Push(SMALL)])
            .with([TAKE])
            .with([Push(SMALL), Push(SMALL)]),
        parked("take-pending").with([TAKE, RELEASE]).with([TAKE]),
        Scenario::new("take-damaged").after(0, [Push(SMALL), Push(SMALL), Damage(0), TAKE, Remove(0)]).with([Finish]),
    ]
}

fn settlements() -> Vec<Scenario> {
    let settle = |name, send: Send| holding(name).with([Settle(send)]);
    vec![
        holding("finish").with([Finish]).with([Pin(0), Unpin]),
        holding("finish-result").with([FinishWith(30)]).with([Pin(0), Await, Unpin]),
        crammed("result-over-body").with([FinishWith(170)]).with([Pin(0), Unpin]),
        crammed("result-lost").with([FinishWith(400)]).with([Push(LARGE)]),
        Scenario::new("wait")
            .after(0, [Batch(vec![SMALL.to(NEXT); 3]), TAKE_NEXT])
            .with([Settle(WAIT), Tick(50), Timers, TAKE_NEXT, Settle(WAIT)])
            .with([TAKE_NEXT, Settle(WAIT), Take(NEXT, How::Waiting), Finish]),
        Scenario::new("wait-ended")
            .after(
                0,
                [Batch(vec![SMALL.to(NEXT); 3]), TAKE_NEXT, TAKE_NEXT, Settle(WAIT), Settle(WAIT), TAKE_NEXT, Refused],
            )
            .with([Remove(0), Requeue(1)])
            .with([Take(NEXT, How::Waiting), Finish]),
        holding("release").with([RELEASE]).with([TAKE, RELEASE, TAKE]),
        settle("fail", FAIL.note(20)).with([TAKE, Settle(FAIL.note(20))]),
        holding("fail-last").after(0, [Settle(FAIL), TAKE, Settle(FAIL), TAKE]).with([Settle(FAIL)]),
        settle("requeue", Send::to(To::Back).tally(Tally::Failure)).with([Push(SMALL)]),
        settle("retry", Send::to(To::Delay(50)).tally(Tally::Retry)).with([Tick(50), Timers]),
        settle("forward", Send::to(To::Next).update(30)).with([Take(NEXT, How::Plain), Finish]),
        settle("reject", Send::to(To::Dead).note(70)),
        settle("update", UPDATE).with([Pin(0), Push(LARGE), Push(LARGE), Unpin]),
        holding("update-again").after(0, [Settle(UPDATE), TAKE]).with([Settle(UPDATE), Push(LARGE)]),
        Scenario::new("update-volatile")
            .after(0, [Push(SMALL.volatile()), TAKE, Sync])
            .with([Settle(UPDATE), TAKE, Settle(UPDATE)])
            .with([Requeue(0), TAKE, Settle(UPDATE)]),
        holding("update-no-room").after(0, [Push(LARGE)]).with([Settle(UPDATE.update(300))]),
        holding("progress").leased().after(0, [SILENCE]).with([Progress, Finish]).with([Sweep]),
        holding("hand-over").with([HandOver, Finish]).with([Requeue(0), TAKE, Finish]),
        full("finish-full").with([Finish]),
        full("settle-full").with([Settle(Send::to(To::Back)), TAKE, Settle(Send::to(To::Dead))]),
    ]
}

fn management() -> Vec<Scenario> {
    vec![
        holding("pin").with([Pin(1), Unpin]).with([Pin(1), TAKE, Finish, Unpin]),
        holding("remove").with([Settle(UPDATE)]).with([Remove(0), Remove(1)]),
        full("remove-reused").with([Finish, Push(SMALL)]).with([Remove(0)]),
        Scenario::new("remove-unlisted").with([Push(SMALL)]).with([Remove(0), Push(SMALL), TAKE]),
        holding("promote").after(0, [Push(SMALL.delay(50))]).with([Promote(2), Promote(1)]).with([TAKE, RELEASE]),
        holding("requeue-id").after(0, [Push(SMALL.delay(50)), Import(SMALL)]).with([Finish]).with([
            Requeue(0),
            Requeue(2),
            Requeue(3),
        ]),
        Scenario::new("create-queue").with([CreateQueue("third")]).with([CreateQueue("third")]),
        Scenario::new("create-rivals").with([CreateQueue("third")]).with([CreateQueue("other")]),
        holding("part").after(0, [Pin(1)]).with([Part, TAKE]).with([Part, Sweep]),
        Scenario::new("events").after(1, [Listen]).with([Push(SMALL), TAKE, Finish]).with([Hear, Listen, Hear]),
    ]
}

fn housekeeping() -> Vec<Scenario> {
    let delayed = [SMALL.delay(30), SMALL.delay(20), SMALL.delay(20), SMALL.delay(20)];
    vec![
        holding("revoke").leased().after(0, [SILENCE]).with([Settle(UPDATE)]).with([Sweep, TAKE, Finish]),
        holding("retake")
            .leased()
            .after(0, [SILENCE])
            .after(1, [Sweep])
            .with([TAKE, Finish, Finish])
            .with([Pin(0), Unpin]),
        parked("revoke-parked").leased().with([TAKE]).with([TAKE]).with([SILENCE, Sweep]),
        Scenario::new("timers").after(0, [Batch(delayed.into()), Tick(30)]).with([Timers]).with([Timers]),
        Scenario::new("timers-overtaken")
            .after(0, [Push(SMALL.delay(10)), Push(SMALL), Push(SMALL), Push(SMALL), Tick(10), Remove(1), Remove(3)])
            .with([Timers])
            .with([StepWall(-20), Push(SMALL.delay(20)), Push(SMALL.delay(20)), StepWall(20)]),
        Scenario::new("timers-armed")
            .after(0, [Push(SMALL.delay(20)), Tick(20)])
            .with([Push(SMALL.delay(500))])
            .with([Timers]),
        Scenario::new("timers-replaced")
            .after(0, [Push(SMALL.delay(10)), Push(SMALL.delay(15)), Tick(20)])
            .with([Timers])
            .with([Remove(0), StepWall(-20), Push(SMALL.delay(20)), StepWall(20)]),
        Scenario::new("timers-tied")
            .after(0, [Push(SMALL.delay(20)), Push(SMALL.delay(20)), Tick(20)])
            .with([Timers])
            .with([Remove(0), StepWall(-20), Push(SMALL.delay(20)), StepWall(20)]),
        holding("expiry").after(0, [Submit(SMALL.life(20)), Push(LARGE.life(20).delay(90)), Tick(20)]).with([Timers]),
        holding("clock-forward")
            .leased()
            .after(1, [StepWall(HOUR), Sweep, TAKE, TAKE, Refused])
            .with([Progress, Finish])
            .with([Sweep, StepWall(HOUR), Sweep]),
        holding("clock-back")
            .leased()
            .after(1, [TAKE, Finish, Push(SMALL.delay(50)), StepWall(-HOUR), SILENCE, Timers, TAKE, Refused])
            .after(1, [Sweep, TAKE, Succeeded, StepWall(HOUR)])
            .with([Timers])
            .with([StepWall(-HOUR), Timers, Push(SMALL.delay(50)), StepWall(HOUR), Timers]),
    ]
}

fn transactions() -> Vec<Scenario> {
    let out = SMALL.to(NEXT);
    let exchange = [Commit(None, vec![out]), Succeeded, Push(SMALL), TAKE];
    vec![
        holding("commit").with([Commit(None, vec![out, LARGE.to(NEXT)])]).with([Take(NEXT, How::Plain), Finish]),
        holding("commit-result").with([Commit(None, vec![out])]).with([Pin(0), Await, Unpin]),
        holding("commit-forward").with([Commit(Some(Send::to(To::Next).update(30)), vec![out])]),
        holding("commit-timed").with([Commit(None, vec![out.delay(50), out.life(50)])]).with([Tick(50), Timers]),
        Scenario::new("commit-volatile")
            .after(0, [Push(SMALL.volatile()), TAKE, Commit(None, vec![out.volatile().delay(50)]), Remove(1)])
            .after(0, [Push(SMALL.volatile()), Push(SMALL.volatile()), Push(SMALL.volatile()), TAKE, TAKE])
            .with([Commit(None, vec![out.volatile()]), Commit(None, vec![out.volatile().delay(70)])]),
        holding("commit-lost").with([Commit(None, vec![out])]).with([Requeue(0), TAKE, Commit(None, vec![out])]),
        holding("commit-removed").with([Commit(Some(Send::to(To::Next)), vec![out])]).with([Remove(0)]),
        full("commit-full").with([Commit(None, vec![out])]).with([Push(SMALL), TAKE, Commit(None, vec![out])]),
        full("commit-no-room").with([Commit(None, vec![out; 3])]),
        full("commit-later").with([Attempt(vec![out; 2]), Attempt(vec![out; 2])]).with([TAKE, Finish, TAKE, Finish]),
        full("commit-reserve").after(0, exchange.clone()).after(0, exchange.clone()).after(0, exchange).with([Finish]),
    ]
}

fn sleeps() -> Vec<Scenario> {
    let wait = [Take(MAIN, How::Waiting), Finish];
    vec![
        Scenario::new("wake").with([Push(SMALL)]).with(wait.clone()),
        Scenario::new("wake-batch").with([Batch(vec![SMALL; 2])]).with(wait.clone()).with(wait.clone()),
        Scenario::new("wake-release").after(0, [Push(SMALL), TAKE]).with([RELEASE]).with(wait),
        full("wake-unpin").after(0, [Pin(0), Finish]).with([Unpin]).with([PushWaiting(SMALL)]),
        holding("wake-heap").after(0, [Push(LARGE)]).with([Finish]).with([PushWaiting(LARGE)]),
        Scenario::new("wake-late-pusher")
            .after(0, [Batch(vec![SMALL; 3])])
            .with([Push(SMALL)])
            .with([Remove(3), PushWaiting(SMALL)]),
        Scenario::new("wake-marked")
            .after(0, [Batch(vec![SMALL; 3])])
            .with([Push(SMALL.volatile())])
            .with([Remove(3), PushWaiting(SMALL)]),
        full("wake-late-finisher").with([Finish]).with([Submit(SMALL), Remove(5), Unpin, PushWaiting(SMALL)]),
        full("wake-room").with([Finish]).with([PushWaiting(SMALL)]),
    ]
}
