//! Standard output. `println!` panics when the reader has gone, so commands write through this.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

/// Relaxed: it is written before there is a second thread.
static CLOSED_AT_START: AtomicBool = AtomicBool::new(false);

/// Rust's start-up puts `/dev/null` in place of a closed standard output, which would swallow taken messages.
#[used]
// SAFETY: the loader calls this with the C ABI, and it needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static NOTICE_CLOSED: extern "C" fn() = {
    extern "C" fn notice() {
        // SAFETY: `F_GETFD` touches no memory, and accepts any number.
        CLOSED_AT_START.store(unsafe { libc::fcntl(libc::STDOUT_FILENO, libc::F_GETFD) } < 0, Ordering::Relaxed);
    }
    notice
};

/// Standard output with no buffer: what a write accepts has reached the kernel.
#[derive(Debug)]
pub struct Unbuffered;

impl Write for Unbuffered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let stdout = io::stdout();
        let mut written = if CLOSED_AT_START.load(Ordering::Relaxed) { Err(Errno::BADF) } else { Err(Errno::INTR) };
        while let Err(errno @ (Errno::INTR | Errno::AGAIN)) = written {
            // The parent may have left the descriptor non-blocking.
            if errno == Errno::AGAIN {
                _ = poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None);
            }
            written = rustix::io::write(&stdout, bytes);
        }
        written.map_err(|errno| {
            let cause = io::Error::from(errno);
            io::Error::new(cause.kind(), format!("cannot write to standard output: {cause}"))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Buffered standard output. Its errors name it.
pub type Output = BufWriter<Unbuffered>;

/// Flush it when done: dropping it hides an error.
pub fn stdout() -> Output {
    BufWriter::with_capacity(64 << 10, Unbuffered)
}

/// Runs `write` and flushes, for output that only informs: a reader that has seen enough, like `head`, is no error.
pub fn show(write: impl FnOnce(&mut Output) -> Result<()>) -> Result<()> {
    let mut out = stdout();
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) => Ok(()),
        shown => shown,
    }
}
