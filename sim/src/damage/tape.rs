//! Memory that records every write, so that a store can be cut off at any step.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use quoit::engine::machine::{Barrier, Pair};
use quoit::engine::{Host, Memory};
use quoit::format::bits::unpack;

/// What the clocks say. It is long ago, and changes only if the script says, so a recording is the same every time.
pub const NOW: u64 = 1_000_000;

pub struct Tape {
    words: Vec<Cell<u64>>,
    /// Each change, as an address and the new value.
    pub writes: RefCell<Vec<(usize, u64)>>,
    locked: Cell<u64>,
    pub now: Cell<u64>,
}

impl Tape {
    pub fn new(words: usize) -> Self {
        Self { words: vec![Cell::new(0); words], writes: RefCell::default(), locked: Cell::new(0), now: Cell::new(NOW) }
    }

    fn bytes(&self, at: usize, len: usize) -> Vec<u8> {
        unpack(&self.words[at..][..len.div_ceil(8)].iter().map(Cell::get).collect::<Vec<_>>())
    }
}

impl Memory for Tape {
    fn load(&self, at: usize, _: Pair) -> u64 {
        self.words[at].get()
    }

    fn store(&self, at: usize, value: u64, _: Pair) {
        if self.words[at].replace(value) != value {
            self.writes.borrow_mut().push((at, value));
        }
    }

    fn cas(&self, at: usize, current: u64, new: u64, pair: Pair) -> Result<(), u64> {
        let found = self.load(at, pair);
        (found == current).then(|| self.store(at, new, pair)).ok_or(found)
    }

    fn add(&self, at: usize, amount: u64, pair: Pair) -> u64 {
        let found = self.load(at, pair);
        self.store(at, found.wrapping_add(amount), pair);
        found
    }

    fn barrier(&self, _: Barrier) {}

    fn write(&self, at: usize, skip: usize, bytes: &[u8]) {
        let mut all = self.bytes(at, skip + bytes.len());
        all[skip..][..bytes.len()].copy_from_slice(bytes);
        for (index, word) in all.as_chunks().0.iter().enumerate() {
            self.store(at + index, u64::from_le_bytes(*word), Pair::Relaxed);
        }
    }

    fn read<R>(&self, at: usize, len: usize, view: impl FnOnce(&[u8]) -> R) -> R {
        view(&self.bytes(at, len)[..len])
    }
}

impl Host for Tape {
    fn wall(&self) -> u64 {
        self.now.get()
    }

    fn wall_coarse(&self) -> u64 {
        self.now.get()
    }

    fn monotonic(&self) -> u64 {
        0
    }

    fn wait(&self, _: usize, _: u32, _: u32, _: Duration) {}

    fn wake(&self, _: usize, _: u32, _: u32) -> u32 {
        0
    }

    fn may_go_solo(&self) -> bool {
        true
    }

    const PATIENCE: u32 = 0;

    fn heavy_barrier(&self, _: Barrier) {}

    fn lock_peer(&self, peer: u16) -> bool {
        self.locked.replace(self.locked.get() | 1 << peer) & 1 << peer == 0
    }

    fn unlock_peer(&self, peer: u16) {
        self.locked.set(self.locked.get() & !(1 << peer));
    }

    fn sync(&self, _: u16, _: Option<Range<usize>>) -> Result<(), i32> {
        Ok(())
    }

    fn reaches(&self, words: usize) -> bool {
        words <= self.words.len()
    }

    fn lengthen(&self, words: Range<usize>) -> Result<(), i32> {
        assert!(self.reaches(words.end), "the tape is long enough for the recording");
        Ok(())
    }
}
