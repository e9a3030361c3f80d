//! A disk on which each 64-byte line may hold any value that it had since its last completed sync.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

/// Words in a line.
pub const LINE: usize = 8;
/// Words in a page.
const PAGE: usize = 512;
/// The error number of a failed sync.
pub const EIO: i32 = 5;

#[derive(Clone, Copy, Debug)]
struct Write {
    step: u64,
    at: usize,
    value: u64,
    /// Whether a failed sync has marked its line clean, as Linux does, so that later ones pass over it
    /// until its page is written again.
    dropped: bool,
}

#[derive(Clone, Debug)]
pub struct Disk {
    synced: Vec<u64>,
    /// The file's length on the disk, in words, and then each that it has had since.
    lengths: Vec<usize>,
    /// The writes that may not be on the disk, oldest first.
    writes: Vec<Write>,
    /// How many more syncs succeed before one fails.
    pub fails_after: Option<u64>,
    /// Once a sync has failed, the processes that have been told. Each is told once.
    pub told: Option<BTreeSet<usize>>,
}

impl Disk {
    pub fn new(synced: Vec<u64>, length: usize) -> Self {
        Self { synced, lengths: vec![length], writes: Vec::with_capacity(512), fails_after: None, told: None }
    }

    pub fn write(&mut self, now: u64, at: usize, value: u64) {
        self.writes.push(Write { step: now, at, value, dropped: false });
        if self.told.is_some() {
            self.writes.iter_mut().for_each(|write| write.dropped &= write.at / PAGE != at / PAGE);
        }
    }

    pub fn lengthen(&mut self, length: usize) {
        self.lengths.push(length);
    }

    /// Completes a sync that began at step `began`, when the file had this `length`.
    pub fn sync(&mut self, process: usize, began: u64, words: Option<Range<usize>>, length: usize) -> Result<(), i32> {
        let fails = self.fails_after == Some(0);
        self.fails_after = self.fails_after.and_then(|left| left.checked_sub(1));
        if fails {
            self.told = Some(BTreeSet::new());
        } else if words.is_none() {
            self.lengths.retain(|&had| had >= length);
        }
        let covered = words.map_or(0..usize::MAX, |words| words.start / LINE..words.end.div_ceil(LINE));
        self.writes.retain_mut(|write| {
            let is_covered = covered.contains(&(write.at / LINE));
            write.dropped |= fails && is_covered;
            let lands = is_covered && !write.dropped && write.step <= began;
            if lands {
                self.synced[write.at] = write.value;
            }
            !lands
        });
        if self.told.as_mut().is_some_and(|told| told.insert(process)) { Err(EIO) } else { Ok(()) }
    }

    /// What a power cut leaves of the words and of the length.
    ///
    /// Seed 0 loses every unsynced write, and seed 1 none. The others mix, with a bias of their own.
    pub fn cut(&self, seed: u64, rng: &mut Rng) -> (Vec<u64>, usize) {
        let (oldest, newest) = match seed {
            0 => (8, 0),
            1 => (0, 8),
            _ => [(0, 0), (4, 4), (1, 6), (6, 1), (0, 6), (2, 3)][rng.usize(..6)],
        };
        let mut survivors = |written: usize| match rng.u8(..8) {
            draw if draw < oldest => 0,
            draw if draw < oldest + newest => written,
            _ => rng.usize(..=written),
        };
        let (mut words, mut writes) = (self.synced.clone(), self.writes.clone());
        writes.sort_by_key(|write| write.at / LINE);
        for line in writes.chunk_by(|one, next| one.at / LINE == next.at / LINE) {
            line[..survivors(line.len())].iter().for_each(|write| words[write.at] = write.value);
        }
        let length = self.lengths[survivors(self.lengths.len() - 1)];
        words[length..].fill(0);
        (words, length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_any_value_since_the_last_sync_that_covered_it() {
        let mut disk = Disk::new(vec![0; 2 * LINE], 2 * LINE);
        for value in 1..=3 {
            disk.write(value, 0, value);
            disk.write(value, LINE, value);
        }
        disk.sync(0, 2, Some(0..1), 0).unwrap();
        let images = (0..500).map(|seed| disk.cut(seed, &mut Rng::with_seed(seed)).0);
        let found: BTreeSet<_> = images.map(|words| (words[0], words[LINE])).collect();
        assert_eq!(found, (2..=3).flat_map(|first| (0..=3).map(move |second| (first, second))).collect());
    }
}
