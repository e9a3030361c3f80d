//! Opening descriptors clear of standard input, output and error.
//!
//! In a program that has closed one of those, the kernel gives its number to the next file. Whatever the program
//! then prints would land in the store.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, fcntl_getfl};
use rustix::io::fcntl_dupfd_cloexec;

/// The lowest number that is not a standard stream's.
const FIRST: i32 = 3;

/// Occupies the number of a closed stream. Reading or writing it gives `EBADF`, just as before.
struct Plug(Option<OwnedFd>);

impl Plug {
    /// One on the lowest free number, if that is a stream's.
    fn new() -> Option<Self> {
        let fd = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        (fd.as_raw_fd() < FIRST).then_some(Self(Some(fd)))
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        // If another thread has put a stream there with `dup2`, the number is no longer this one's to close.
        let taken_over = |fd: &mut OwnedFd| !fcntl_getfl(fd).is_ok_and(|flags| flags.contains(OFlags::PATH));
        std::mem::forget(self.0.take_if(taken_over));
    }
}

/// Calls `open` while the numbers of closed streams are occupied. Callers take turns, or one would free a number
/// that another had found occupied.
pub(super) fn clear_of_streams(open: impl FnOnce() -> io::Result<File>) -> io::Result<File> {
    let _plugs: Vec<Plug> = std::iter::from_fn(Plug::new).collect();
    let file = open()?;
    // Another thread may have closed a stream just now.
    Ok(if file.as_raw_fd() < FIRST { fcntl_dupfd_cloexec(&file, FIRST)?.into() } else { file })
}
