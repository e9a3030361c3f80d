//! Replays the fuzzers' corpus, and some seeded random inputs, with no fuzzer.

use std::ops::Range;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use quoit_sim::{damage, model};

/// An input takes milliseconds, so one that takes this long hangs.
const PATIENCE: Duration = Duration::from_secs(60);

fn replay(run: fn(&[u8]), name: &str, input: Vec<u8>) {
    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        run(&input);
        done.send(())
    });
    assert_eq!(finished.recv_timeout(PATIENCE), Ok(()), "{name} panicked or hung");
}

fn replay_corpus(run: fn(&[u8]), target: &str) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/corpus").join(target);
    let paths: Vec<_> = corpus.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{corpus:?} is empty");
    for path in paths {
        replay(run, &path.to_string_lossy(), std::fs::read(&path).unwrap());
    }
}

/// Each input begins with `start`.
fn replay_random(run: fn(&[u8]), start: &[u8], seeds: Range<u64>, longest: usize) {
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let input = start.iter().copied().chain((0..random.usize(..longest)).map(|_| random.u8(..))).collect();
        replay(run, &format!("seed {seed}"), input);
    }
}

#[test]
fn the_model_corpus_agrees_with_the_reference() {
    replay_corpus(model::run, "model");
}

#[test]
fn random_operations_agree_with_the_reference() {
    replay_random(model::run, &[], 0..300, 2000);
}

#[test]
fn random_operations_with_groups_keys_and_results_agree_with_the_reference() {
    for table in 0..8 {
        replay_random(model::run, &[model::KEYED + table], 100 * u64::from(table)..100 * u64::from(table) + 25, 2000);
    }
}

#[test]
fn random_damage_to_the_table_of_keys_is_survived() {
    for checksums in [0x87, 0xc7] {
        replay_random(damage::run, &[checksums], 0..200, 24);
        // The whole recording, in its own place.
        replay_random(damage::run, &[checksums, 0, 0], 0..300, 16);
    }
}

#[test]
fn random_damage_to_topics_is_survived() {
    let seeds = std::env::var("QUOIT_DAMAGE_SEEDS").map_or(300, |count| count.parse().expect("it is a number"));
    for checksums in [0x47, 0x67] {
        replay_random(damage::run, &[checksums], 0..seeds, 24);
        // The whole recording, in its own place.
        replay_random(damage::run, &[checksums, 0, 0], 0..seeds, 16);
    }
}

#[test]
fn the_damage_corpus_is_survived() {
    replay_corpus(damage::run, "damage");
}

#[test]
fn random_damage_is_survived() {
    replay_random(damage::run, &[], 0..1000, 40);
}

#[test]
fn random_damage_to_runs_is_survived() {
    // The whole recording of runs, in its own place, so that no rebuild replaces the cells unless the audit asks for one.
    for checksums in [4, 6] {
        replay_random(damage::run, &[checksums, 0, 0], 0..500, 20);
    }
}

#[test]
fn random_damage_to_a_store_that_has_grown_is_survived() {
    replay_random(damage::run, &[0x80], 0..500, 24);
}
