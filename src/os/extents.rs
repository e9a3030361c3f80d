//! Which parts of a file have blocks of their own. See `Documentation/filesystems/fiemap.rst` in Linux.

use std::fs::File;
use std::ops::Range;

use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

const FIEMAP: Opcode = opcode::read_write::<Query>(b'f', 11);
const SHARED: u32 = 0x2000;
/// Extents that one call asks for.
const BATCH: usize = 64;

/// `struct fiemap`.
#[repr(C)]
#[derive(Default)]
struct Query {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    room: u32,
    reserved: u32,
}

/// `struct fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    padding: [u32; 3],
}

#[repr(C)]
struct Request(Query, [Extent; BATCH]);

/// Bytes that cannot be written without taking room from the filesystem.
#[derive(Debug)]
pub struct Gap {
    pub bytes: Range<u64>,
    /// Whether they have blocks, which a copy or a snapshot has too. Otherwise they are a hole.
    pub shared: bool,
}

/// The gaps in the first `len` bytes of `file`. Filesystems in memory, and a few others, give `EOPNOTSUPP`.
pub fn gaps(file: &File, len: u64) -> Result<Vec<Gap>, Errno> {
    let (mut gaps, mut done) = (Vec::new(), 0);
    while done < len {
        let query = Query { start: done, length: len - done, room: BATCH as u32, ..Query::default() };
        let mut request = Request(query, [Extent::default(); BATCH]);
        // SAFETY: this request takes a `struct fiemap` that is followed by as many extents as it says it has room for.
        unsafe { ioctl(file, Updater::<FIEMAP, Request>::new(&mut request)) }?;
        for extent in request.1.iter().take(request.0.found as usize) {
            let start = extent.logical.clamp(done, len);
            let end = extent.logical.saturating_add(extent.length).clamp(start, len);
            gaps.extend((done < start).then_some(Gap { bytes: done..start, shared: false }));
            gaps.extend((extent.flags & SHARED != 0 && start < end).then_some(Gap { bytes: start..end, shared: true }));
            done = end;
        }
        if done == request.0.start {
            gaps.push(Gap { bytes: done..len, shared: false });
            break;
        }
    }
    Ok(gaps)
}
