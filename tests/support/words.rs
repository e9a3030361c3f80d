//! Reading a store's words from its file, to make sure that a test has reached the state that it is about.

use std::os::unix::fs::FileExt;
use std::path::Path;

use quoit::format::geometry::Geometry;
use quoit::format::preamble::{PREAMBLE_WORDS, Preamble};
use quoit::format::ring::{Kind, RingCell};
use quoit::format::word::DEFAULT_LEVEL;
use rustix::thread::{MembarrierCommand, membarrier};

/// The layout of the store at `path`.
pub fn geometry(path: &Path) -> Geometry {
    let mut start = [0; 8 * PREAMBLE_WORDS];
    std::fs::File::open(path).unwrap().read_exact_at(&mut start, 0).unwrap();
    Preamble::decode(&start).unwrap().geometry
}

pub fn word_at(path: &Path, at: usize) -> u64 {
    let mut word = [0; 8];
    std::fs::File::open(path).unwrap().read_exact_at(&mut word, 8 * at as u64).unwrap();
    u64::from_le_bytes(word)
}

/// Whether this machine allows the system call that going solo and runs need.
pub fn may_go_solo() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// The kinds of the cells that could stand for runs, in the first queue's ring for the default priority.
fn kinds(path: &Path) -> Vec<Kind> {
    let geo = geometry(path);
    let kind_at = |position| RingCell(word_at(path, geo.cell(geo.ring(0, DEFAULT_LEVEL), position))).kind();
    (0..geo.sizes().ring).step_by(geo.span() as usize).map(kind_at).collect()
}

pub fn has_open_run(path: &Path) -> bool {
    kinds(path).contains(&Kind::Open)
}

/// Whether it has had any in its last lap.
pub fn has_had_runs(path: &Path) -> bool {
    kinds(path).iter().any(|&kind| kind != Kind::Single)
}
