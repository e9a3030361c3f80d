//! The limits: the least that moves bytes to another process, and the least that puts them on a disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use memmap2::{MmapOptions, MmapRaw};
use quoit_bench::{Case, Contender, Lane, Receiver, Sender};

use super::open;

const PAGE: usize = 4096;

/// Each side stores its count with `Release` when it is done with a slot, and the other loads it with `Acquire`.
#[repr(C)]
struct Counts {
    written: CachePadded<AtomicUsize>,
    read: CachePadded<AtomicUsize>,
}

/// A page of counts and then the slots, in shared memory, for one producer and one consumer.
pub struct Ring {
    map: MmapRaw,
    case: Case,
    /// This side's count.
    done: usize,
}

impl Ring {
    fn open(lane: Lane) -> Result<Self> {
        let file = open(lane)?;
        file.set_len((PAGE + lane.case.capacity * lane.case.size) as u64)?;
        Ok(Self { map: MmapOptions::new().populate().map_raw(&file)?, case: lane.case, done: 0 })
    }

    fn counts(&self) -> &Counts {
        // SAFETY: the mapping starts with an aligned page that is used only as these atomics.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// This side's next slot, which lies within the mapping.
    fn slot(&self) -> *mut [u8] {
        let offset = PAGE + self.done % self.case.capacity * self.case.size;
        std::ptr::slice_from_raw_parts_mut(self.map.as_mut_ptr().wrapping_add(offset), self.case.size)
    }
}

impl Contender for Ring {
    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl Sender for Ring {
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        while self.done - self.counts().read.load(Ordering::Acquire) == self.case.capacity {
            self.case.wait.pause();
        }
        // SAFETY: the receiver is done with this slot, and stays off it until `written` grows.
        unsafe { &mut *self.slot() }.copy_from_slice(body);
        self.done += 1;
        self.counts().written.store(self.done, Ordering::Release);
        Ok(())
    }
}

impl Receiver for Ring {
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        while self.counts().written.load(Ordering::Acquire) == self.done {
            self.case.wait.pause();
        }
        // SAFETY: the sender has filled this slot, and stays off it until `read` grows.
        let more = read(unsafe { &*self.slot() });
        self.done += 1;
        self.counts().read.store(self.done, Ordering::Release);
        Ok(more)
    }
}

/// A file of fixed length. A send is one `pwrite` and one `fdatasync`.
pub struct Log {
    file: File,
    case: Case,
    /// Only its counts are used, to hand out places. Relaxed: the harness orders writing and reading.
    places: Ring,
}

impl Log {
    fn open(lane: Lane) -> Result<Self> {
        let places = Ring::open(Lane { number: lane.number + 1, case: Case { capacity: 0, ..lane.case } })?;
        Ok(Self { file: open(lane)?, case: lane.case, places })
    }

    fn advance(&self, count: &AtomicUsize) -> u64 {
        (count.fetch_add(1, Ordering::Relaxed) % self.case.capacity * self.case.size) as u64
    }
}

impl Contender for Log {
    fn create(lane: Lane) -> Result<impl Sized> {
        // Writing it a page at a time makes later syncs cheapest: no blocks to allocate, and no large folios.
        let file = open(lane)?;
        for offset in (0..lane.case.capacity * lane.case.size).step_by(PAGE) {
            file.write_all_at(&[0; PAGE], offset as u64)?;
        }
        Ok(file.sync_all()?)
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl Sender for Log {
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let offset = self.advance(&self.places.counts().written);
        self.file.write_all_at(body, offset)?;
        Ok(self.file.sync_data()?)
    }
}

/// It does not wait: the harness reads the log only after writing it.
impl Receiver for Log {
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let (mut body, offset) = (vec![0; self.case.size], self.advance(&self.places.counts().read));
        self.file.read_exact_at(&mut body, offset)?;
        Ok(read(&body))
    }
}
