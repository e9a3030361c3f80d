//! Child processes. A child is this test binary again, running one function instead of the tests.
//!
//! ```text
//! let mut holder = spawn(&path, |path| {
//!     let consumer = open(path).consumer("holder").unwrap();
//!     let _job = take(&consumer);
//!     linger("holding");
//! });
//! holder.expect("holding");
//! holder.kill();
//! ```

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::str::FromStr;
use std::sync::mpsc::{Receiver, channel};

use super::{PATIENCE, eventually, itself, not_tested, state_of};

/// What a child does, given a path. A closure that captures nothing will do.
pub type Body = fn(&Path);

const BODY: &str = "QUOIT_TEST_BODY";
const PATH: &str = "QUOIT_TEST_PATH";
const ARGUMENT: &str = "QUOIT_TEST_ARGUMENT";

/// Runs before `main`, so a child has one thread and none of the harness's output.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = become_child;

/// Functions are named by their distance from this one, which is the same wherever the binary is loaded.
fn origin() -> usize {
    BEFORE_MAIN as usize
}

extern "C" fn become_child() {
    let Ok(distance) = std::env::var(BODY) else { return };
    let address = origin().wrapping_add(distance.parse().unwrap());
    // SAFETY: `Role::spawn`, in this same binary, worked the distance out from a `Body`.
    let body = unsafe { std::mem::transmute::<usize, Body>(address) };
    _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let path = std::env::var_os(PATH).unwrap();
    std::process::exit(if std::panic::catch_unwind(|| body(path.as_ref())).is_ok() { 0 } else { 101 });
}

/// In a child: what [`Role::argument`] was given.
pub fn argument<T: FromStr>() -> T {
    std::env::var(ARGUMENT).ok().and_then(|text| text.parse().ok()).expect("the child has an argument")
}

/// In a child: sends the parent a line.
pub fn say(line: impl Display) {
    std::io::stdout().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// In a child: waits for a line from the parent, and exits if there will be none.
pub fn hear() -> String {
    std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_else(|| std::process::exit(1))
}

/// In a child: sends the parent a line, and waits to be killed.
pub fn linger(line: impl Display) -> ! {
    say(line);
    loop {
        hear();
    }
}

/// Starts a child.
pub fn spawn(path: &Path, body: Body) -> Child {
    Role::new(body).spawn(path)
}

/// In a child: runs `work` in a fork, and requires that it ends well.
#[track_caller]
pub fn in_a_fork(work: impl FnOnce()) {
    // SAFETY: any other threads are the library's or only call it, and it makes itself safe to use after a fork.
    let (forked, mut status) = (unsafe { libc::fork() }, -1);
    if forked == 0 {
        _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err();
        // SAFETY: the call takes no pointer.
        unsafe { libc::_exit(failed.into()) };
    }
    // SAFETY: the pointer is to one integer.
    unsafe { libc::waitpid(forked, &raw mut status, 0) };
    assert_eq!(status, 0);
}

/// How to start a child.
#[derive(Clone)]
pub struct Role {
    body: Body,
    argument: String,
    /// A command that runs the rest of its arguments.
    wrapper: Vec<OsString>,
}

impl Role {
    pub fn new(body: Body) -> Self {
        Self { body, argument: String::new(), wrapper: Vec::new() }
    }

    /// Gives the child a value, which it reads with [`argument`].
    pub fn argument(self, value: impl Display) -> Self {
        Self { argument: value.to_string(), ..self }
    }

    /// Runs the child under a command, such as `["taskset", "-c", "0"]`.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(OsString::from).collect(), ..self }
    }

    /// Runs the child in new namespaces, given as flags of `unshare`. Where that is forbidden, this says so and gives `None`.
    pub fn unshared(self, flags: &[&str]) -> Option<Self> {
        let probe = Command::new("unshare").args(flags).arg("true").output();
        if !probe.as_ref().is_ok_and(|output| output.status.success()) {
            not_tested(&format!("this machine forbids `unshare {}`: {probe:?}", flags.join(" ")));
            return None;
        }
        Some(self.under(&[&["unshare"], flags].concat()))
    }

    /// Starts the child. It is killed when the result is dropped, or the calling thread ends.
    pub fn spawn(&self, path: &Path) -> Child {
        let words = [self.wrapper.clone(), itself::words()].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env(BODY, (self.body as usize).wrapping_sub(origin()).to_string());
        Child { process: command.env(PATH, path).env(ARGUMENT, &self.argument).spawn().unwrap(), lines: None }
    }
}

/// A child process. Its standard error is the test's own.
pub struct Child {
    process: std::process::Child,
    lines: Option<Receiver<String>>,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The next line that it says.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let lines = self.lines.get_or_insert_with(|| {
            let (sender, receiver) = channel();
            let output = BufReader::new(self.process.stdout.take().unwrap());
            std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
            receiver
        });
        match lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(error) => panic!("the child said nothing ({error}); its status is {:?}", self.status()),
        }
    }

    /// Requires that the next line is `line`.
    #[track_caller]
    pub fn expect(&mut self, line: &str) {
        assert_eq!(self.line(), line);
    }

    /// Sends it a line, for [`hear`].
    pub fn tell(&mut self, line: impl Display) {
        self.process.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: libc::c_int) {
        if self.status().is_none() {
            // SAFETY: `kill` takes no pointer, and the id is still the child's, since it has not been waited for.
            unsafe { libc::kill(self.pid() as libc::pid_t, signal) };
        }
    }

    /// Waits until it has been stopped by a signal.
    #[track_caller]
    pub fn wait_until_stopped(&self) {
        eventually("the child is stopped", || state_of(self.pid()) == Some('T'));
    }

    /// Waits until its first thread sleeps.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        eventually("the child sleeps", || state_of(self.pid()) == Some('S'));
    }

    /// Sends SIGSTOP, and waits for it to take effect.
    pub fn freeze(&mut self) {
        self.signal(libc::SIGSTOP);
        self.wait_until_stopped();
    }

    pub fn thaw(&mut self) {
        self.signal(libc::SIGCONT);
    }

    /// Sends SIGKILL, and waits for the end. Standard input stays open for any process that it has forked.
    pub fn kill(&mut self) -> ExitStatus {
        _ = self.process.kill();
        let input = self.process.stdin.take();
        let status = self.process.wait().unwrap();
        self.process.stdin = input;
        status
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the child ends", || self.status().is_some());
        self.status().unwrap()
    }

    /// Waits for it to end well.
    #[track_caller]
    pub fn join(mut self) {
        let status = self.wait();
        assert!(status.success(), "the child ended with {status}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
