//! Replays one trial of the crash simulator, or runs many.

use std::fmt::Debug;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use quoit::engine::rules::Rule;
use quoit_sim::crash::{CASES, Fault, Trial, scenario, scenarios, topic_scenarios};

const USAGE: &str = "\
usage: simulate replay SCENARIO FAULT VICTIM STEP SECOND-STEP SEED [RULE]
           prints each step of one trial, as a failure names it
       simulate soak SECONDS [FIRST-SEED [FAULT [RULE]]]
           runs every scenario under every fault, with one seed after another
       simulate search SCENARIO SEEDS [FAULT [RULE]]
           runs one scenario with so many seeds, under every fault
A RULE is switched off.";

/// Random scenarios for each seed of a soak.
const RANDOM: u64 = 20_000;
/// Shuffles of each written scenario for each seed.
const SHUFFLES: u64 = 200;
/// A soak's second faults strike at one step in so many.
const STRIDE: u64 = 16;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn named<T: Debug>(choices: impl IntoIterator<Item = T>, kind: &str, name: &str) -> Outcome<T> {
    Ok(choices
        .into_iter()
        .find(|choice| format!("{choice:?}") == name)
        .ok_or(format!("there is no {kind} {name:?}"))?)
}

fn number(text: &str) -> Outcome<u64> {
    Ok(text.parse().map_err(|_| format!("{text:?} is not a whole number"))?)
}

fn rule(name: Option<&&str>) -> Outcome<Option<Rule>> {
    name.map(|name| named(CASES.iter().map(|case| case.0), "rule", name)).transpose()
}

/// The fault that is named, or all of them.
fn faults(name: Option<&&str>) -> Outcome<Vec<Fault>> {
    name.map_or(Ok(Fault::ALL.into()), |name| Ok(vec![named(Fault::ALL, "fault", name)?]))
}

fn replay([name, fault, victim, first, second, seed]: [&str; 6], without: Option<Rule>) -> Outcome {
    let (seed, victim) = (number(seed)?, number(victim)? as usize);
    let scenario = scenario(name, seed).ok_or(format!("there is no scenario {name:?}"))?;
    if victim >= scenario.processes() {
        return Err(format!("{name} has no process {victim}").into());
    }
    let trial = Trial::new(&scenario, named(Fault::ALL, "fault", fault)?, seed);
    Trial { victim, steps: [number(first)?, number(second)?], without, ..trial }.run(true)?;
    println!("passed");
    Ok(())
}

fn soak(seconds: u64, first: u64, faults: &[Fault], without: Option<Rule>) -> Outcome {
    let (start, written) = (Instant::now(), [topic_scenarios(), scenarios()].concat());
    let (mut trials, mut failures) = (0_u64, 0);
    let mut explore = |trial: Trial<'_>| {
        if let Err(failure) = (Trial { without, ..trial }).explore(STRIDE, |_| trials += 1) {
            failures += 1;
            println!("{failure}");
        }
    };
    let in_time = || start.elapsed() < Duration::from_secs(seconds);
    for seed in (first..=u64::MAX).take_while(|_| in_time()) {
        let share = |count: u64| (0..count).map(move |index| seed.wrapping_mul(count).wrapping_add(index));
        for &fault in faults {
            for scenario in written.iter().take_while(|_| in_time()) {
                let count = if fault == Fault::Shuffle { SHUFFLES } else { 1 };
                share(count).for_each(|seed| explore(Trial::new(scenario, fault, seed)));
            }
        }
        for seed in share(RANDOM).take_while(|_| faults.contains(&Fault::Shuffle) && in_time()) {
            let (name, seed) =
                (["random", "random-queues", "random-ties", "random-topics"][(seed % 4) as usize], seed / 4);
            explore(Trial::new(&scenario(name, seed).ok_or("there is no random scenario")?, Fault::Shuffle, seed));
        }
    }
    println!("{trials} trials passed, and {failures} failed");
    if failures == 0 { Ok(()) } else { Err("a promise is broken".into()) }
}

fn search(name: &str, seeds: u64, faults: &[Fault], without: Option<Rule>) -> Outcome {
    let mut failures = 0;
    for (&fault, seed) in faults.iter().flat_map(|fault| (0..seeds).map(move |seed| (fault, seed))) {
        let scenario = scenario(name, seed).ok_or(format!("there is no scenario {name:?}"))?;
        if let Err(failure) = (Trial { without, ..Trial::new(&scenario, fault, seed) }).explore(STRIDE, drop) {
            failures += 1;
            println!("{failure}");
        }
    }
    if failures == 0 { Ok(()) } else { Err("a promise is broken".into()) }
}

fn run(arguments: &[&str]) -> Outcome {
    match *arguments {
        ["replay", name, fault, victim, first, second, seed, ref rest @ ..] if rest.len() <= 1 => {
            replay([name, fault, victim, first, second, seed], rule(rest.first())?)
        }
        ["soak", seconds, ref rest @ ..] if rest.len() <= 3 => {
            let first = rest.first().map_or(Ok(0), |seed| number(seed))?;
            soak(number(seconds)?, first, &faults(rest.get(1))?, rule(rest.get(2))?)
        }
        ["search", name, seeds, ref rest @ ..] if rest.len() <= 2 => {
            search(name, number(seeds)?, &faults(rest.first())?, rule(rest.get(1))?)
        }
        _ => Err(USAGE.into()),
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
