//! Scenarios for growth, and for a queue's life: its settings, its limit, its closing and its deletion.

use quoit::format::sizes::Sizes;
use quoit::format::steps::Dimension::{Blocks, Capacity, Peers};

use super::runs::{QUICK, empty, opened};
use super::{FAIL, RELEASE, Scenario, TAKE, TAKE_NEXT, TINY, full};
use crate::crash::script::Op::*;
use crate::crash::script::{Change, How, LARGE, LEASE, MAIN, NEXT, Op, SMALL, Send, Spec, To};

/// A message of one line, which takes few steps.
const BRIEF: Spec = SMALL.bytes(8);
const CLOSE: Op = Set(MAIN, Change::Closed(true));
const DELETE: Op = Delete(MAIN);
const FORWARD: Op = Settle(Send::to(To::Next));
/// It gets the first free entry, and pushes a message.
const REMAKE: Op = CreateQueue("main");

/// A queue has a limit, and holds two messages.
fn limited(name: &'static str, change: Change) -> Scenario {
    Scenario::new(name).after(0, [Push(BRIEF), Set(MAIN, change), Tidy, Push(BRIEF), Succeeded])
}

/// A change has put the totals of an empty queue in doubt.
fn doubted(name: &'static str, change: Change) -> Scenario {
    Scenario::new(name).after(0, [Set(MAIN, change)])
}

/// Process 0 holds the only message.
fn held(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Push(BRIEF), TAKE])
}

pub fn all() -> Vec<Scenario> {
    [growth, settings, limits, endings].iter().flat_map(|kind| kind()).collect()
}

fn growth() -> Vec<Scenario> {
    let new = Scenario::new;
    // The first slot that the store gains is its fourth.
    let least = Sizes { capacity: 1, spare_slots: 1, urgent_slots: 1, ..TINY };
    vec![
        new("grow")
            .sized(least)
            .after(0, [Push(BRIEF), Grow(Capacity, 2), Push(BRIEF), Grow(Capacity, 3), Push(BRIEF), Succeeded])
            .with([Grow(Capacity, 5), Push(BRIEF)])
            .with([Push(BRIEF), TAKE]),
        full("grow-full").with([Grow(Capacity, 6)]).with([Commit(None, vec![BRIEF])]),
        new("grow-heap").after(0, [Push(LARGE.bytes(400))]).with([Grow(Blocks, 16), Push(LARGE.bytes(400))]),
        new("grow-rivals").with([Grow(Capacity, 6)]).with([Grow(Blocks, 12)]).with([CreateQueue("third")]),
        new("grow-peers")
            .sized(Sizes { peers: 2, ..TINY })
            .after(0, [Grow(Peers, 8), Push(BRIEF)])
            .after(2, [TAKE])
            .with([Grow(Peers, 9)])
            .with([Requeue(0)]),
    ]
}

fn settings() -> Vec<Scenario> {
    let set = |change| Set(MAIN, change);
    vec![
        Scenario::new("set").with([set(Change::Limit(3))]).with([CLOSE]),
        Scenario::new("set-rivals").with([set(Change::Attempts(5))]).with([set(Change::Lease(3 * LEASE))]),
        Scenario::new("set-waits").with([set(Change::Waits(1))]).with([Sweep, set(Change::Waits(2))]),
        held("set-attempts").with([Settle(FAIL)]).with([set(Change::Attempts(1))]),
        held("set-stay").with([Settle(Send::to(To::Dead))]).with([set(Change::KeepDead(50)), Tidy]),
    ]
}

fn limits() -> Vec<Scenario> {
    vec![
        limited("limit", Change::Limit(3)).with([Push(BRIEF)]).with([Push(BRIEF), TAKE, Finish]),
        limited("limit-wakes", Change::Limit(2)).after(0, [TAKE]).with([FORWARD]).with([PushWaiting(BRIEF)]),
        limited("limit-commit", Change::Limit(2))
            .after(0, [TAKE])
            .with([Commit(None, vec![BRIEF])])
            .with([Push(BRIEF)]),
        opened("limit-run").with([Push(QUICK), Push(QUICK)]).with([Set(MAIN, Change::Limit(2)), Tidy]),
        limited("drop-oldest", Change::DropOldest(2)).with([Push(BRIEF.priority(9))]).with([TAKE, RELEASE]),
        held("recount").after(1, [Set(MAIN, Change::Limit(2))]).with([Finish]).with([Tidy]),
        doubted("recount-rivals", Change::Limit(2)).with([Tidy]).with([Tidy, Abort(BRIEF), Push(BRIEF)]),
        doubted("recount-returns", Change::Limit(2)).with([Tidy]).with([Abort(BRIEF), Abort(BRIEF)]),
        doubted("recount-aside", Change::KeepDead(50))
            .after(1, [Push(BRIEF), TAKE])
            .with([Tidy])
            .with([Settle(Send::to(To::Delay(50))), Promote(0)]),
        doubted("recount-limited", Change::KeepDead(50))
            .with([Tidy])
            .with([Push(BRIEF)])
            .with([Set(MAIN, Change::Limit(2))]),
    ]
}

fn endings() -> Vec<Scenario> {
    let new = Scenario::new;
    vec![
        new("close").with([Push(BRIEF)]).with([CLOSE, Drained(MAIN), Set(MAIN, Change::Closed(false))]),
        opened("close-run").with([Push(QUICK)]).with([CLOSE]),
        empty("close-opening").with([Push(QUICK), Push(QUICK)]).with([CLOSE]),
        new("delete").with([Push(BRIEF)]).with([DELETE]),
        held("delete-forwarded").with([FORWARD]).with([Delete(NEXT)]),
        held("delete-source").after(0, [FORWARD]).with([DELETE]).with([ForceDelete(MAIN)]),
        held("delete-committed").with([Commit(None, vec![BRIEF.to(NEXT)])]).with([ForceDelete(NEXT)]),
        new("delete-sleeper").with([Delete(NEXT)]).with([Take(NEXT, How::Waiting), TAKE_NEXT]),
        held("remake").with([Finish, TAKE, Push(BRIEF)]).with([ForceDelete(MAIN), REMAKE]),
        held("remake-parked").after(0, [RELEASE]).with([TAKE]).with([ForceDelete(MAIN), REMAKE, Promote(1)]),
        new("remake-rivals").after(0, [DELETE]).with([REMAKE]).with([REMAKE]),
    ]
}
