//! Giving a store's file blocks of its own. Writing to a mapped page that has none raises SIGBUS on a full filesystem.
//!
//! Others may be using the file, so nothing here changes a byte of it, or shortens it.

use std::fs::File;
use std::io::IoSlice;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, fstat, memfd_create};
use rustix::io::{Errno, ReadWriteFlags, pwritev2, retry_on_intr};
use rustix::process::{Resource, getrlimit};

use super::extents::{Gap, gaps};
use super::file::StoreFile;
use super::filesystem::available;
use super::fork;
use crate::error::{Error, Result};

/// The most that is written at once. More would be cached in large folios, and each store would dirty a whole one.
pub(super) const PAGE: usize = 4096;

fn size_limit() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

impl StoreFile {
    /// Makes the file reach to the end of `bytes`, with blocks for what that adds.
    pub fn extend(&self, bytes: Range<u64>) -> Result<(), Errno> {
        let missing = bytes.end.saturating_sub(fstat(&self.file)?.st_size as u64);
        // On tmpfs, allocating a page a second time fills it, and it then no longer shows as unwritten.
        if missing == 0 {
            return Ok(());
        }
        // Trying would raise SIGXFSZ.
        if size_limit().is_some_and(|limit| limit < bytes.end) {
            return Err(Errno::FBIG);
        }
        self.has_room(missing)?;
        match self.allocate(FallocateFlags::empty(), &bytes) {
            Err(Errno::OPNOTSUPP) => self.append_zeros(bytes.end),
            allocated => allocated,
        }
    }

    /// This file, with `len` bytes of zeroed memory to be mapped in its place. Only the pages that are touched take room.
    pub fn with_image(&self, len: u64) -> Result<Self> {
        // The limit holds for memory too.
        if size_limit().is_some_and(|limit| limit < len) {
            return Err(self.allocation_error(Errno::FBIG, len));
        }
        let copy = || {
            let image = fork::open(|| Ok(File::from(memfd_create("quoit", MemfdFlags::CLOEXEC)?)))?;
            image.set_len(len)?;
            let mut copy = self.try_clone()?;
            copy.image = Some(image);
            std::io::Result::Ok(copy)
        };
        copy().map_err(Error::io("make a copy in memory of", &self.path))
    }

    /// Fills the holes of a sparse copy, and stops sharing blocks with a reflink copy or a snapshot.
    pub fn own_blocks(&self) -> Result<()> {
        let (len, uncounted) = self.len_and_holes()?;
        let (gaps, missing) = match gaps(&self.file, len) {
            Ok(gaps) => {
                let missing = gaps.iter().map(|gap| gap.bytes.end - gap.bytes.start).sum();
                (gaps, missing)
            }
            Err(_) => (Vec::from_iter((uncounted != 0).then_some(Gap { bytes: 0..len, shared: false })), uncounted),
        };
        let close = |gap: &Gap| {
            let how = if gap.shared { FallocateFlags::UNSHARE_RANGE } else { FallocateFlags::empty() };
            match self.allocate(how, &gap.bytes) {
                Err(Errno::OPNOTSUPP) => self.dirty(&gap.bytes),
                allocated => allocated,
            }
        };
        let closed = self.has_room(missing).and_then(|()| gaps.iter().try_for_each(close));
        closed.map_err(|errno| self.allocation_error(errno, missing))
    }

    /// Fills the holes of a file in memory, or refuses it. On tmpfs even reading a hole takes room, which may be gone by then.
    pub fn ensure_readable(&self) -> Result<()> {
        let (len, missing) = self.len_and_holes()?;
        if missing == 0 || self.is_on_disk()? {
            return Ok(());
        }
        let fill =
            || populate(MmapOptions::new().len(len as usize).map_raw_read_only(&self.file), Advice::PopulateRead);
        self.has_room(missing).and_then(|()| fill()).map_err(|errno| self.allocation_error(errno, missing))
    }

    /// The error for a failure to allocate `needed` bytes.
    pub fn allocation_error(&self, errno: Errno, needed: u64) -> Error {
        let detail = match (errno, size_limit()) {
            (Errno::NOSPC, _) => {
                let available = available(&self.file).unwrap_or(0);
                return Error::NoSpace { path: self.path.clone(), needed, available };
            }
            (Errno::FBIG, Some(limit)) => {
                format!("it needs {needed} more bytes, and this process's file-size limit (`ulimit -f`) is {limit}")
            }
            (Errno::NOMEM, _) => format!(
                "it needs {needed} more bytes, and there is no memory for them, or a process that has it open lacks the address \
                 space (`ulimit -v`)"
            ),
            _ => format!("it needs {needed} more bytes"),
        };
        Error::explained("allocate", &self.path, errno, detail)
    }

    /// The file's length, and how much of that its count of blocks does not cover.
    fn len_and_holes(&self) -> Result<(u64, u64)> {
        let stat = self.file.metadata().map_err(Error::io("inspect", &self.path))?;
        Ok((stat.len(), stat.len().saturating_sub(512 * stat.blocks())))
    }

    /// A failed allocation keeps what it got, and would fill the filesystem for everyone meanwhile. So ask first.
    fn has_room(&self, bytes: u64) -> Result<(), Errno> {
        if bytes != 0 && available(&self.file).is_some_and(|free| free < bytes) { Err(Errno::NOSPC) } else { Ok(()) }
    }

    fn allocate(&self, how: FallocateFlags, bytes: &Range<u64>) -> Result<(), Errno> {
        retry_on_intr(|| fallocate(&self.file, how, bytes.start, bytes.end - bytes.start))
    }

    /// Lengthens the file without `fallocate`. Unlike a write at an offset, or `ftruncate`, an append cannot undo the
    /// work of a process that got ahead of this one. At worst the file ends in a few zeros too many.
    fn append_zeros(&self, len: u64) -> Result<(), Errno> {
        while let missing @ 1.. = len.saturating_sub(fstat(&self.file)?.st_size as u64) {
            let zeros = [IoSlice::new(&[0; PAGE][..missing.min(PAGE as u64) as usize])];
            retry_on_intr(|| pwritev2(&self.file, &zeros, 0, ReadWriteFlags::APPEND))?;
        }
        Ok(())
    }

    /// Allocates without `fallocate`, as a write to each page would.
    fn dirty(&self, bytes: &Range<u64>) -> Result<(), Errno> {
        let map = MmapOptions::new().offset(bytes.start).len((bytes.end - bytes.start) as usize).map_raw(&self.file);
        populate(map, Advice::PopulateWrite)
    }
}

/// Has the kernel take the fault of each page, and report one that would have raised SIGBUS.
fn populate(map: std::io::Result<MmapRaw>, how: Advice) -> Result<(), Errno> {
    let populated = map.and_then(|map| map.advise(Advice::Random).and(map.advise(how)));
    populated.map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::FAULT) => Errno::NOSPC,
        errno => errno.unwrap_or(Errno::INVAL),
    })
}
