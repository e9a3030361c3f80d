//! What the integration tests share: scratch stores, child processes and a watch on system calls.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`.

#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses a part of this")]

pub mod calls;
pub mod child;
mod itself;
mod skip;
mod stores;
mod words;

use std::io::Write;
use std::time::{Duration, Instant};

pub use child::{Child, Role, argument, hear, in_a_fork, linger, say, spawn};
pub use skip::not_tested;
pub use stores::*;
pub use words::*;

/// How long a test waits for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A sleep ends by itself after 250 ms, so only a shorter wait shows a wake-up.
pub const WOKEN: Duration = ms(150);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Waits until `holds`.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    eventually_within(PATIENCE, what, holds);
}

/// The same, for something that takes seconds even when all is well.
#[track_caller]
pub fn eventually_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "waited in vain until {what}");
        std::thread::sleep(ms(1));
    }
}

/// The letter for the state of a thread or process, as in proc_pid_stat(5).
fn state_of(id: impl std::fmt::Display) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Starts a blocking call on a new thread, and waits until that sleeps.
pub fn asleep<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
    let id = std::sync::Arc::new(std::sync::OnceLock::new());
    let theirs = id.clone();
    let thread = std::thread::spawn(move || {
        theirs.get_or_init(|| rustix::thread::gettid().as_raw_nonzero());
        call()
    });
    eventually("the thread sleeps", || id.get().and_then(state_of) == Some('S'));
    thread
}

/// Requires that one of three trials measures less than `bound`. A busy machine can spoil any single one.
#[track_caller]
pub fn assert_within(bound: Duration, mut trial: impl FnMut() -> Duration) {
    let slow: Vec<Duration> = (0..3).map(|_| trial()).take_while(|took| *took >= bound).collect();
    assert!(slow.len() < 3, "the bound is {bound:?}, and the trials took {slow:?}");
}

/// How long `work` takes.
pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Writes a line to standard error, past the test harness's capture.
pub fn announce(line: &str) {
    _ = std::io::stderr().write_all(format!("\n{line}\n").as_bytes());
}

/// Requires an error that matches a pattern, and whose text has each of the given parts.
macro_rules! assert_error {
    ($result:expr, $pattern:pat $(, $part:expr)* $(,)?) => {
        match $result {
            Err(error) => {
                assert!(matches!(error, $pattern), "expected {}, found {error:?}", stringify!($pattern));
                $(assert!(error.to_string().contains(&$part.to_string()), "{:?} is not in: {error}", $part);)*
            }
            Ok(_) => panic!("expected {}, and the call succeeded", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_error;
