//! The crash simulator's short run. `simulate soak` goes on through more seeds.

use std::collections::BTreeSet;

use quoit::engine::rules::Rule;
use quoit_sim::crash::{
    AGES, CASES, Fault, Met, Passed, Reached, Scenario, Trial, VARIANTS, scenario, scenarios, topic_scenarios,
};

fn named(name: &str) -> Scenario {
    scenario(name, 0).unwrap_or_else(|| panic!("there is no scenario {name}"))
}

fn explore(scenario: &Scenario, fault: Fault, seed: u64, stride: u64, passed: impl FnMut(Passed)) {
    Trial::new(scenario, fault, seed).explore(stride, passed).unwrap_or_else(|failure| panic!("{failure}"));
}

/// Explores every scenario with the seeds that `seeds` gives for its number.
fn explore_all<I: IntoIterator<Item = u64>>(fault: Fault, stride: u64, seeds: impl Fn(u64) -> I) {
    let mut struck = 0;
    for (number, scenario) in scenarios().iter().enumerate() {
        for seed in seeds(number as u64) {
            explore(scenario, fault, seed, stride, |passed| struck += u32::from(passed.struck[0]));
        }
    }
    println!("{fault:?} struck {struck} times");
    assert!(struck > 0);
}

/// A seed for each variant. Their ages differ, and change with the scenario.
fn each_variant(number: u64) -> impl Iterator<Item = u64> {
    (0..VARIANTS).map(move |variant| (number + variant) * VARIANTS + variant)
}

#[test]
fn a_kill_at_any_step_loses_nothing() {
    explore_all(Fault::Kill, 1, each_variant);
}

#[test]
fn a_freeze_at_any_step_stalls_nobody() {
    explore_all(Fault::Freeze, 1, each_variant);
}

#[test]
fn a_recoverer_may_be_killed_or_frozen_at_any_step() {
    explore_all(Fault::KillTwice, 6, |number| [number]);
}

#[test]
fn two_processes_may_stop_anywhere() {
    explore_all(Fault::Race, 40, |number| [number]);
}

#[test]
fn a_power_cut_at_any_step_keeps_every_promise() {
    // In the second draw the disk loses nothing, which is much like a kill. One variant of that is enough.
    explore_all(Fault::Cut, 1, |number| {
        (0..5 * VARIANTS).filter(move |seed| seed / VARIANTS != 1 || seed % VARIANTS == number % VARIANTS)
    });
}

#[test]
fn a_rebuild_may_be_cut_short() {
    explore_all(Fault::CutTwice, 48, |number| [2 * VARIANTS + number]);
}

#[test]
fn a_failed_sync_is_reported_and_never_turns_into_success() {
    explore_all(Fault::FailSync, 1, |_| 0..4 * VARIANTS);
}

#[test]
fn a_leader_and_a_member_of_a_shared_sync_may_stop_anywhere_before_a_power_cut() {
    for scenario in scenarios().iter().filter(|scenario| scenario.name.starts_with("share-")) {
        (0..2 * VARIANTS).for_each(|seed| explore(scenario, Fault::RaceAndCut, seed, 4, drop));
    }
}

#[test]
fn random_interleavings_keep_every_promise() {
    let (mut deliveries, mut trials) = (0, [0; 6]);
    for seed in 0..15_000 {
        let random = scenario("random", seed).unwrap();
        explore(&random, Fault::Shuffle, seed, 1, |passed| {
            deliveries += passed.deliveries.len();
            let Reached { opened, appended, late, shut, unfolded, swift, .. } = passed.reached;
            for (trials, count) in trials.iter_mut().zip([opened, appended, late, shut, unfolded, swift]) {
                *trials += u32::from(count != 0);
            }
        });
    }
    println!("trials with a run, an append, a late one, a shutting, an unfolding and a swift take: {trials:?}");
    assert!(trials.iter().all(|&trials| trials >= 100), "few trials reach some step of a run: {trials:?}");
    for written in scenarios() {
        (0..30).for_each(|seed| explore(&written, Fault::Shuffle, seed, 1, drop));
    }
    assert!(deliveries > 10_000);
}

#[test]
fn random_changes_to_the_store_and_its_queues_keep_every_promise() {
    for seed in 0..6000 {
        explore(&scenario("random-queues", seed).unwrap(), Fault::Shuffle, seed, 1, drop);
    }
}

#[test]
fn random_groups_keys_and_results_keep_every_promise() {
    for seed in 0..4000 {
        explore(&scenario("random-ties", seed).unwrap(), Fault::Shuffle, seed, 1, drop);
    }
}

/// Explores every scenario for topics with the seeds that `seeds` gives for its number.
fn explore_topics<I: IntoIterator<Item = u64>>(fault: Fault, stride: u64, seeds: impl Fn(u64) -> I) {
    for (number, scenario) in topic_scenarios().iter().enumerate() {
        seeds(number as u64).into_iter().for_each(|seed| explore(scenario, fault, seed, stride, drop));
    }
}

#[test]
fn topics_survive_a_kill_at_any_step() {
    explore_topics(Fault::Kill, 1, each_variant);
    explore_topics(Fault::KillTwice, 6, |number| [number]);
}

#[test]
fn topics_go_on_past_a_freeze_at_any_step() {
    explore_topics(Fault::Freeze, 1, each_variant);
    explore_topics(Fault::Race, 80, |number| [number]);
}

#[test]
fn topics_survive_a_power_cut_at_any_step() {
    explore_topics(Fault::Cut, 1, |_| (0..VARIANTS).chain(2 * VARIANTS..5 * VARIANTS));
    explore_topics(Fault::CutTwice, 12, |number| [2 * VARIANTS + number]);
    explore_topics(Fault::FailSync, 1, |_| 0..4 * VARIANTS);
}

#[test]
fn random_work_on_a_topic_keeps_every_promise() {
    let mut trials = [0; 5];
    for seed in 0..8000 {
        explore(&scenario("random-topics", seed).unwrap(), Fault::Shuffle, seed, 1, |passed| {
            let Met { void, full, missed, borrowed, lost } = passed.met;
            for (trials, count) in trials.iter_mut().zip([void, full, missed, borrowed, lost]) {
                *trials += u32::from(count != 0);
            }
        });
    }
    println!("trials with a void record, a full topic, a miss, a borrowed record and a lost one: {trials:?}");
    assert!(trials.iter().all(|&trials| trials >= 20), "few trials reach some step: {trials:?}");
    // A power cut undoes a deletion, which came just after a segment was given up.
    explore(&scenario("random-topics", 8892).unwrap(), Fault::Shuffle, 8892, 1, drop);
    explore_topics(Fault::Shuffle, 1, |_| 0..100);
}

/// Races that a short search misses, and what a power cut may do to what is not persistent.
#[test]
fn rare_interleavings_keep_every_promise() {
    for (name, seed) in [("random", 337_406), ("random", 443_215), ("push-timed", 4208), ("push-timed", 203_338)] {
        explore(&scenario(name, seed).unwrap(), Fault::Shuffle, seed, 1, drop);
    }
    explore(&named("wake-room"), Fault::Race, 11, 1, drop);
    // A helper moves a pusher's word on and stops, and then the pusher's own position is lapped.
    explore(&named("push-helped"), Fault::Race, 23, 1, drop);
    // A rebuild gives the old record of a message that is being forwarded to one that lacks its own.
    explore(&scenario("random-ties", 113).unwrap(), Fault::Cut, 113, 1, drop);
    // The disk keeps the key of a push that was given up, and the end of the next message in its slot.
    explore(&scenario("random-ties", 21_423).unwrap(), Fault::Shuffle, 21_423, 1, drop);
    let timers = named("timers");
    for steps in (55..70).flat_map(|first| (125..155).map(move |second| [first, second])) {
        Trial { steps, ..Trial::new(&timers, Fault::Race, 59) }
            .run(false)
            .unwrap_or_else(|failure| panic!("{failure}"));
    }
}

#[test]
fn counters_at_their_limits_change_nothing() {
    for scenario in scenarios() {
        let run = |age: u64| {
            let trial = Trial { steps: [u64::MAX, 0], ..Trial::new(&scenario, Fault::Freeze, 6 * age * VARIANTS + 3) };
            let passed = trial.run(false).unwrap_or_else(|failure| panic!("{failure}"));
            // Where a ring begins decides which messages are in runs.
            Passed { reached: Reached::default(), ..passed }
        };
        // These draws differ only in their age.
        (1..AGES).for_each(|age| assert_eq!(run(age), run(0), "{}", scenario.name));
    }
}

#[test]
fn a_sleeper_outlives_a_producer_killed_between_listing_and_waking() {
    let mut rescues = 0;
    explore(&named("wake"), Fault::Kill, 0, 1, |passed| rescues += passed.rescues);
    assert!(rescues > 0, "no kill fell between the listing and the wake-up");
}

#[test]
fn the_scenarios_for_runs_come_to_the_steps_that_they_are_for() {
    let reaches = |name: &str, count: fn(Reached) -> u32| {
        // These draws have no lease, and between them have every age, on a disk and in memory.
        for draw in [0, 1, 3, 4, 7] {
            let mut total = 0;
            explore(&named(name), Fault::Freeze, draw * VARIANTS, 1, |passed| total += count(passed.reached));
            assert!(total > 0, "{name} misses its step in draw {draw}");
        }
    };
    reaches("run-append", |reached| reached.appended);
    reaches("run-late", |reached| reached.late);
    reaches("run-late-kept", |reached| reached.late);
    reaches("run-sleeper", |reached| reached.shut.min(reached.late));
    reaches("run-unfold", |reached| reached.unfolded);
    reaches("swift", |reached| reached.swift);
    reaches("swift-short", |reached| reached.swift);
    reaches("swift-damaged", |reached| reached.swift);
    reaches("swift-listened", |reached| reached.swift);
    // Only a store in memory has short reservations.
    for name in ["lend", "lend-shut", "lend-closed"] {
        let mut lent = 0;
        explore(&named(name), Fault::Freeze, VARIANTS, 1, |passed| lent += passed.reached.lent);
        assert!(lent > 0, "{name} makes no short reservation");
    }
    for name in ["lend-long", "lend-long-closed", "lend-cut"] {
        let mut lent = 0;
        explore(&named(name), Fault::Freeze, VARIANTS, 1, |passed| lent += passed.reached.lent_bare);
        assert!(lent > 0, "{name} makes no quick reservation");
    }
}

#[test]
fn a_listener_hears_a_push_a_take_and_a_finish() {
    let scenario = named("events");
    let trial = Trial { steps: [u64::MAX, 0], ..Trial::new(&scenario, Fault::Freeze, 0) };
    assert_eq!(trial.run(false).map(|passed| passed.heard), Ok(3));
}

#[test]
fn each_rule_has_a_case_that_fails_without_it() {
    let mut unnoticed = Vec::new();
    for &(rule, name, fault) in CASES {
        let scenario = named(name);
        let seeds = match fault {
            Fault::Cut => 40 * VARIANTS,
            Fault::Shuffle => 20_000,
            // The second draw is in memory, where no checksum hides a torn record.
            _ => 2 * VARIANTS,
        };
        let search = |seed| {
            let trial = Trial { without: Some(rule), ..Trial::new(&scenario, fault, seed) };
            trial.explore(1, drop).err()
        };
        let Some(failure) = (0..seeds).find_map(search) else {
            unnoticed.push(rule);
            continue;
        };
        println!("{}: {}", failure.trial, failure.complaint);

        // The command that it prints fails in the same way, and passes with the rule.
        let replay = |arguments: &[&str]| {
            std::process::Command::new(env!("CARGO_BIN_EXE_simulate")).arg("replay").args(arguments).output().unwrap()
        };
        let arguments: Vec<&str> = failure.trial.split(' ').collect();
        assert!(String::from_utf8_lossy(&replay(&arguments).stderr).contains(&failure.complaint), "{failure}");
        assert!(replay(&arguments[..arguments.len() - 1]).status.success(), "with the rule too: {failure}");
    }
    assert_eq!(unnoticed, []);
}

#[test]
fn no_rule_lacks_a_case() {
    let source = include_str!("../../src/engine/rules.rs");
    let lines = source.lines().skip_while(|line| *line != "pub enum Rule {").skip(1).take_while(|line| *line != "}");
    let declared: BTreeSet<String> = lines
        .map(str::trim)
        .filter(|line| !line.starts_with("//"))
        .filter_map(|line| Some(line.strip_suffix(',')?.into()))
        .collect();
    // These make no difference where every store is seen at once and nobody takes turns or sleeps for a round. Loom has their cases.
    let weak = [
        Rule::FenceSoloFinishers,
        Rule::SoloAlwaysHints,
        Rule::PassTurnOn,
        Rule::FenceSteadyWriter,
        Rule::WakeNextLeader,
    ];
    assert_eq!(declared, CASES.iter().map(|case| case.0).chain(weak).map(|rule| format!("{rule:?}")).collect());
}
