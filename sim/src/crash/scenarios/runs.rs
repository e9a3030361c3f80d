//! Scenarios for runs, and for the quick steps that solo actors take in them.

use quoit::format::sizes::Sizes;

use super::{RELEASE, Scenario, TAKE, TINY, WIDE};
use crate::crash::script::Op::*;
use crate::crash::script::{Change, How, LARGE, MAIN, NEXT, Op, SMALL, Send, Spec, To};

/// A store of two groups, whose rings have two spans of four positions.
pub const RUNS: Sizes = Sizes { capacity: 8, window: 8, group: 4, ring: 8, hint_every: 1, ..TINY };

/// The same with wide, packed slots, in which summed bodies and those of one block have quick steps of their own.
pub const WIDE_RUNS: Sizes = Sizes { capacity: 8, window: 8, group: 4, ring: 8, hint_every: 1, packed: true, ..WIDE };

/// A message that is pushed in one go.
pub const QUICK: Spec = Spec { len: 8, ..SMALL.volatile() };
/// One that is too long for a short reservation.
const LONG: Spec = QUICK.bytes(150);
/// The same, at the highest level that an aged store has in use.
const HIGH: Spec = QUICK.priority(9);

pub fn empty(name: &'static str) -> Scenario {
    Scenario { starts_lap: true, ..Scenario::new(name).sized(RUNS) }
}

/// Process 0 has opened a run with message 0.
pub fn opened(name: &'static str) -> Scenario {
    empty(name).after(0, [Push(QUICK), Estimate(1)])
}

/// Process 0 is the solo consumer, and has taken message 2, with which process 1 has since opened a run.
fn followed(name: &'static str) -> Scenario {
    empty(name)
        .after(1, [Push(QUICK), Push(QUICK)])
        .after(0, [TAKE, Finish, TAKE, Finish, Solo(MAIN)])
        .after(1, [Push(HIGH)])
        .after(0, [TAKE, Finish])
}

/// It has found the next position empty, and watches that alone.
fn watched(name: &'static str) -> Scenario {
    followed(name).after(0, [TAKE, Refused, Estimate(0)])
}

/// It is in a hurry instead, and two more messages wait in the run.
fn swift(name: &'static str) -> Scenario {
    followed(name).after(1, [Push(HIGH), Push(HIGH), Estimate(2)])
}

/// Process 0 is solo and in a hurry, and has come to message 6. That take passes no milestone, and so is one step.
/// Process 1 opens its run `before` the first take, or else `after` the fourth, so that it is fresh.
fn brisk(name: &'static str, before: &[Op], after: &[Op]) -> Scenario {
    empty(name)
        .sized(Sizes { hint_every: 2, ..RUNS })
        .after(1, [Batch(vec![HIGH; 4])])
        .after(1, before)
        .after(0, vec![[TAKE, Finish]; 4].concat())
        .after(1, after)
        .after(0, [TAKE, Finish, TAKE, Finish])
}

/// Both slots are in use, and process 0, which has filled them, is solo. A commit must borrow a spare one.
fn brimful(name: &'static str) -> Scenario {
    Scenario::new(name).sized(Sizes { capacity: 2, group: 1, ..TINY }).after(0, [Push(QUICK), Push(QUICK)])
}

pub fn all() -> Vec<Scenario> {
    let (wait, borrow) = ([Take(MAIN, How::Waiting)], Commit(None, vec![QUICK.to(NEXT)]));
    vec![
        empty("run-open").with([Push(QUICK), Push(QUICK)]).with([Push(QUICK), Push(QUICK)]),
        opened("run-append").after(1, [TAKE]).with([Push(QUICK), Push(SMALL)]).with([TAKE]),
        opened("run-complete")
            .after(0, [Push(SMALL), Push(SMALL), Estimate(3)])
            .with([Push(LARGE.volatile()), Push(QUICK)]),
        opened("run-late").after(1, [TAKE]).with([Push(QUICK)]).with([Push(QUICK), TAKE]),
        opened("run-late-kept").with([Push(SMALL)]).with([Push(QUICK), Promote(1)]),
        opened("run-shut").after(1, [Push(SMALL)]).with([Push(QUICK)]),
        opened("run-sleeper").with([Push(QUICK)]).with([TAKE, Take(MAIN, How::Waiting)]),
        empty("run-sleepers").with([Push(QUICK), Push(QUICK)]).with(wait.clone()).with(wait),
        opened("run-takers").after(0, [Push(SMALL), Push(SMALL)]).with([TAKE, TAKE]).with([TAKE, Finish]),
        opened("run-holes")
            .after(0, [Push(SMALL), Push(SMALL), Remove(1), Abort(QUICK)])
            .after(1, [TAKE, Estimate(1)])
            .with([Push(QUICK.delay(50)), Push(QUICK)])
            .with([TAKE, TAKE]),
        empty("run-robbed")
            .sized(Sizes { capacity: 4, ..RUNS })
            .after(0, [Push(SMALL)])
            .with([Push(QUICK)])
            .with([Push(QUICK.to(NEXT))]),
        opened("run-unfold")
            .ring(4)
            .after(0, [Push(SMALL), Push(SMALL), Push(QUICK), Estimate(4)])
            .with([Push(QUICK)])
            .with([TAKE, TAKE]),
        opened("run-unfold-rivals").ring(4).after(0, [Push(SMALL)]).with([Push(QUICK)]).with([Push(QUICK)]),
        // Process 0 can stop while it unfolds one run, until process 1 is unfolding the next. Its message
        // is gone by then, so it does not go on to unfold that one too.
        empty("run-unfold-stale")
            .sized(Sizes { capacity: 6, group: 2, ring: 2, ..RUNS })
            .after(0, [Push(QUICK), Push(QUICK), TAKE])
            .with([Settle(Send::to(To::Back))])
            .with([Remove(0), TAKE, Push(QUICK), Push(QUICK), Push(QUICK)]),
        watched("run-watched").with([TAKE, TAKE]).with([Push(HIGH), Push(HIGH)]),
        watched("run-watched-hole").after(1, [Push(HIGH), Push(HIGH)]).with([TAKE]).with([Remove(3)]),
        watched("run-watched-ticket").with([TAKE]).with([Submit(HIGH), Push(HIGH), Remove(3)]),
        swift("swift").with([TAKE, Finish]).with([TAKE, RELEASE]),
        brisk("swift-short", &[], &[Batch(vec![HIGH; 3])]).with([TAKE, Finish]).with([Pin(6), Unpin]),
        brisk("swift-damaged", &[Batch(vec![SMALL.priority(9); 4]), Damage(6)], &[])
            .after(0, [TAKE, Remove(6)])
            .with([Finish]),
        swift("swift-overtaken").with([TAKE, TAKE]).with([Push(QUICK.priority(10))]),
        swift("swift-listened").with([TAKE, Finish, TAKE]).with([Listen]),
        empty("append-wide")
            .sized(WIDE_RUNS)
            .after(0, [Push(QUICK)])
            .with([Push(QUICK), Push(QUICK.bytes(200))])
            .with([Push(QUICK.bytes(200).to(NEXT))]),
        opened("append-listened").with([Push(QUICK), Push(QUICK)]).with([Listen]),
        empty("listened-first").after(1, [Listen]).with([Push(QUICK), Push(QUICK)]),
        empty("opening-listened").with([Push(QUICK), Push(QUICK)]).with([Listen]),
        empty("listener-replaced").after(0, [Listen]).with([Part, Push(QUICK)]).with([Listen]),
        // It was noted as solo before the listener came, and goes solo again.
        followed("solo-listened")
            .after(2, [Listen])
            .after(1, [Batch(vec![HIGH; 4])])
            .after(0, [TAKE, Finish, TAKE, Finish])
            .with([TAKE, Finish, TAKE, Finish]),
        opened("lend").with([Abort(QUICK), Reserve(QUICK, 8)]).with([TAKE, Take(MAIN, How::Waiting)]),
        opened("lend-shut").with([Reserve(QUICK, 0), Reserve(QUICK, 0)]).with([Listen, Push(QUICK)]),
        opened("lend-closed").with([Reserve(QUICK, 0)]).with([
            TAKE,
            Finish,
            Set(MAIN, Change::Closed(true)),
            Drained(MAIN),
        ]),
        opened("lend-long").with([Abort(LONG), Reserve(LONG, 0)]).with([Push(QUICK), TAKE]),
        opened("lend-long-closed").with([Reserve(LONG, 0)]).with([
            TAKE,
            Finish,
            Set(MAIN, Change::Closed(true)),
            Drained(MAIN),
        ]),
        Scenario::new("lend-cut").with([Reserve(QUICK, 200), Reserve(LONG, 200)]).with([Reserve(LONG, 0), TAKE]),
        brimful("debt-own").after(0, [TAKE]).with([borrow.clone(), Push(QUICK)]),
        brimful("debt-visited").after(1, [TAKE]).with([Push(QUICK)]).with([borrow]),
    ]
}
