//! Scenarios for ordered groups, de-duplication, kept results, progress texts and fair shares.

use quoit::format::steps::Dimension::Keys;
use quoit::format::word::Tally;

use super::{FAIL, RELEASE, SILENCE, Scenario, TAKE, TAKE_NEXT};
use crate::crash::script::Op::*;
use crate::crash::script::{Change, How, LARGE, MAIN, NEXT, Op, SMALL, Send, Spec, To};

const BRIEF: Spec = SMALL.bytes(8);
const GROUPED: Spec = BRIEF.group(1);
const QUICK: Spec = GROUPED.volatile();
const KEYED: Spec = BRIEF.key(1);
const FORWARD: Op = Settle(Send::to(To::Next));

/// A store with four records.
fn tied(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Grow(Keys, 4), Succeeded])
}

/// A store with ten records. Keys that are remembered fill the bucket in which every key and group is at home.
fn crowded(name: &'static str) -> Scenario {
    let remembered = (2..9).flat_map(|key| [Push(BRIEF.volatile().key(key)), Succeeded, TAKE, Finish]);
    Scenario::new(name).after(0, [Grow(Keys, 10), Succeeded]).after(0, remembered.collect::<Vec<_>>())
}

/// Process 0 holds the first of a group's two messages.
fn leading(name: &'static str) -> Scenario {
    tied(name).after(0, [Push(GROUPED), Push(GROUPED), TAKE])
}

/// A taker has passed the second.
fn passed(name: &'static str) -> Scenario {
    leading(name).after(1, [TAKE, Refused])
}

/// Process 0 holds a large message, in a queue that keeps results.
fn keeping(name: &'static str) -> Scenario {
    Scenario::new(name).after(0, [Set(MAIN, Change::KeepResults(150)), Tidy, Push(LARGE), TAKE])
}

pub fn all() -> Vec<Scenario> {
    [groups, keys, results].iter().flat_map(|kind| kind()).collect()
}

fn groups() -> Vec<Scenario> {
    vec![
        tied("group-join").with([Push(GROUPED)]).with([Push(GROUPED), TAKE, Finish]),
        tied("group-follow").after(0, [Push(QUICK), Push(QUICK), TAKE]).with([Push(QUICK)]).with([Finish]),
        tied("group-pinned").after(0, [Push(QUICK), TAKE]).with([Finish]).with([Pin(0), Unpin]),
        crowded("group-elsewhere").after(0, [Grow(Keys, 12), Succeeded]).with([Push(QUICK)]).with([
            Push(QUICK),
            TAKE,
            Finish,
        ]),
        leading("group-finish").with([Finish]).with([Take(MAIN, How::Waiting)]),
        passed("group-retry").with([Settle(Send::to(To::Delay(50)).tally(Tally::Retry))]).with([Remove(1)]),
        passed("group-dead").with([Settle(Send::to(To::Dead))]).with([Requeue(0), TAKE]),
        leading("group-forward").with([FORWARD]).with([TAKE, FORWARD, TAKE_NEXT]),
        passed("group-removed").with([FORWARD]).with([Remove(0)]),
        passed("group-revoked").leased().after(0, [SILENCE]).with([Finish]).with([Sweep, TAKE]),
        passed("group-commit").with([Commit(None, vec![GROUPED.to(NEXT); 2])]),
    ]
}

fn keys() -> Vec<Scenario> {
    let held = |name| tied(name).after(0, [Set(MAIN, Change::Window(150)), Push(KEYED), TAKE]);
    let (plain, output) = (BRIEF.to(NEXT), KEYED.to(NEXT));
    vec![
        tied("key-race").with([Push(KEYED)]).with([Push(KEYED)]),
        tied("key-grouped").with([Push(GROUPED.key(1))]).with([Push(GROUPED.key(1)), Push(GROUPED), TAKE]),
        held("key-finish").with([Finish]).with([Push(KEYED), Tick(200), Push(KEYED)]),
        tied("key-removed").after(0, [Push(KEYED)]).with([Remove(0)]),
        tied("key-removed-grouped").after(0, [Push(GROUPED.key(1))]).with([Remove(0)]),
        tied("key-removed-kept").after(0, [Set(MAIN, Change::KeepResults(150)), Push(LARGE.key(1))]).with([Remove(0)]),
        tied("key-output")
            .after(0, [Push(BRIEF), TAKE])
            .with([Commit(None, vec![output, plain])])
            .with([Push(output.volatile())]),
        tied("key-quick").with([Push(QUICK.key(1)), TAKE, Finish]).with([Push(KEYED.volatile())]),
        crowded("key-overflow").with([Push(KEYED.volatile())]),
    ]
}

fn results() -> Vec<Scenario> {
    let levels = [BRIEF, BRIEF.priority(9), BRIEF, BRIEF.priority(9)];
    vec![
        keeping("kept").with([FinishWith(30), Tick(200), Timers]).with([Ask(0), Ask(0)]),
        keeping("kept-delayed").with([Settle(Send::to(To::Delay(50)))]).with([Remove(0)]),
        keeping("kept-rejected").with([Settle(Send::to(To::Dead))]).with([Remove(0)]),
        tied("kept-grouped").after(0, [Set(MAIN, Change::KeepResults(150)), Push(GROUPED.key(1)), TAKE]).with([Finish]),
        keeping("kept-commit").with([Commit(None, vec![BRIEF.to(NEXT)])]).with([Remove(0), Ask(0)]),
        Scenario::new("progress-text")
            .leased()
            .after(0, [Push(BRIEF), TAKE, Report(20), Succeeded])
            .with([Report(20), Settle(FAIL)])
            .with([Ask(0), SILENCE, Sweep, TAKE, Report(20), Ask(0)]),
        Scenario::new("fair")
            .after(0, [Set(MAIN, Change::Fair(true)), Batch(levels.into())])
            .with([TAKE, RELEASE, TAKE])
            .with([TAKE, TAKE]),
    ]
}
