//! The demo's own count, kept outside the queue in memory that all its processes share.
//!
//! Each process writes only its own counters and marks, so counting needs no locked instruction and shares
//! no cache line. All accesses are relaxed: the final count is read after the writers have been waited for.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};

pub const PRODUCERS: usize = 2;
pub const MOST_WORKERS: usize = 4;

#[derive(Debug)]
#[repr(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// For its one writer.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// Written by the parent.
#[derive(Debug)]
#[repr(C, align(128))]
pub struct Plan {
    pub parent: Counter,
    pub messages: Counter,
    /// Messages with lower numbers may be pushed.
    pub allowed: Counter,
    /// A worker hangs on the first delivery of this message, to be killed with it in hand.
    pub poisoned: Counter,
}

#[derive(Debug)]
#[repr(C, align(128))]
pub struct ProducerPage {
    /// How many of its pushes have returned. Its successor goes on from there.
    pub pushed: Counter,
}

#[derive(Debug)]
#[repr(C, align(128))]
pub struct WorkerPage {
    pub handled: Counter,
    pub bytes: Counter,
    /// Deliveries that were not a message's first.
    pub redelivered: Counter,
    pub corrupt: Counter,
    /// Not zero while it hangs.
    pub hanging: Counter,
}

/// The start of the ledger. Each worker's marks follow, a byte for each message.
#[derive(Debug)]
#[repr(C)]
pub struct Pages {
    pub plan: Plan,
    pub producers: [ProducerPage; PRODUCERS],
    pub workers: [WorkerPage; MOST_WORKERS],
}

/// How often messages were handled.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub never: u64,
    pub repeatedly: u64,
}

#[derive(Debug)]
pub struct Ledger {
    pub file: File,
    map: MmapRaw,
}

impl Ledger {
    /// A ledger with no name, so that nothing is left of it however the demo ends.
    pub fn create(messages: u64, workers: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("quoit-demo-ledger", MemfdFlags::CLOEXEC)?);
        file.set_len(size_of::<Pages>() as u64 + messages * workers as u64)?;
        let ledger = Self::open(file)?;
        ledger.pages().plan.messages.set(messages);
        Ok(ledger)
    }

    pub fn open(file: File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(&file)?;
        if map.len() < size_of::<Pages>() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(Self { file, map }) }
    }

    #[inline]
    pub fn pages(&self) -> &Pages {
        // SAFETY: the mapping is page-aligned, long enough (see `open`) and lives as long as `self`.
        // `Pages` holds only atomics, for which any bytes are valid.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// The marks of each worker in turn.
    #[inline]
    fn marks(&self) -> &[AtomicU8] {
        let start = size_of::<Pages>();
        // SAFETY: this is the rest of the mapping, which is only ever accessed as atomic bytes.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(start).cast(), self.map.len() - start) }
    }

    /// Records that `worker` has handled message `number`, which is below the plan's count.
    #[inline]
    pub fn mark(&self, worker: usize, number: u64) {
        let mark = &self.marks()[worker * self.pages().plan.messages.get() as usize + number as usize];
        mark.store(mark.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// One of the workers' counters, added up.
    pub fn sum(&self, counter: fn(&WorkerPage) -> &Counter) -> u64 {
        self.pages().workers.iter().map(|page| counter(page).get()).sum()
    }

    pub fn tally(&self) -> Tally {
        let (messages, mut tally) = (self.pages().plan.messages.get() as usize, Tally::default());
        for number in 0..messages {
            let times: u32 =
                self.marks()[number..].iter().step_by(messages).map(|mark| u32::from(mark.load(Relaxed))).sum();
            tally.never += u64::from(times == 0);
            tally.repeatedly += u64::from(times > 1);
        }
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_does_not_hide_a_loss() {
        let ledger = Ledger::create(4, 2).unwrap();
        for (worker, number) in [(0, 0), (1, 0), (1, 1), (1, 1), (0, 3)] {
            ledger.mark(worker, number);
        }
        assert_eq!(ledger.tally(), Tally { never: 1, repeatedly: 2 });
    }
}
