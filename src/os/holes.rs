//! Which parts of a file have never been written. Linux reports those as holes, even where they have blocks.

use std::fs::File;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Parts of `bytes`, in order, outside which the file reads as zeros. Where the filesystem cannot tell, that is all of them.
pub fn data(file: &File, bytes: Range<u64>) -> Vec<Range<u64>> {
    let (mut parts, mut next) = (Vec::new(), bytes.start);
    while next < bytes.end {
        let start = match seek(file, SeekFrom::Data(next)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(next).max(next),
        };
        if start >= bytes.end {
            break;
        }
        next = seek(file, SeekFrom::Hole(start)).ok().filter(|&end| end > start).unwrap_or(bytes.end).min(bytes.end);
        parts.push(start..next);
    }
    parts
}
