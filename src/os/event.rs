//! A descriptor that is readable or not, at will. See eventfd(2).

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::sync::Arc;
use std::task::Wake;

use super::fork;

/// Neither setting nor clearing it blocks. As a waker, it sets itself.
#[derive(Debug)]
pub struct EventFd(File);

impl EventFd {
    /// One that is readable, and is closed by `exec`.
    pub fn readable() -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        let open = || match unsafe { libc::eventfd(1, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            fd => Ok(unsafe { File::from_raw_fd(fd) }),
        };
        fork::open(open).map(Self)
    }

    /// Makes it readable. The write fails only if the counter is full, and then it is readable already.
    pub fn set(&self) {
        _ = (&self.0).write(&1_u64.to_ne_bytes());
    }

    /// Makes it quiet. The read fails only if it is quiet already.
    pub fn clear(&self) {
        _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Wake for EventFd {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}
