//! Running the binary in a scratch directory.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use quoit::{Queue, Store};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const QUOIT: &str = env!("CARGO_BIN_EXE_quoit");
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A directory on a disk. Commands run in it, and most call their store `q`.
pub struct Rig(TempDir);

impl Rig {
    pub fn empty() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// With a small store.
    pub fn new() -> Self {
        Self::with("--capacity 1000 --heap 1MiB")
    }

    pub fn with(flags: &str) -> Self {
        let rig = Self::empty();
        rig.run(&format!("create q {flags}")).ok();
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn queue(&self) -> Queue {
        Queue::open(self.path("q")).unwrap()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `words` are split at spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(QUOIT);
        command.args(words.split(' ').filter(|word| !word.is_empty()));
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        self.feed(words, "")
    }

    pub fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.command(words), input.as_ref())
    }

    /// Runs a shell script, in which `$QUOIT` is the binary.
    pub fn shell(&self, script: &str) -> Ran {
        Ran::of(self.program("sh").args(["-c", script]).env("QUOIT", QUOIT), b"")
    }

    /// Runs a script with a tmpfs of `size` at `small`. `None` where namespaces are forbidden, as in Docker.
    pub fn with_tmpfs(&self, size: &str, script: &str) -> Option<Ran> {
        let mount = format!("mkdir -p small && mount -t tmpfs -o size={size} tmpfs small");
        if self.shell(&format!("unshare -Urm sh -c '{mount}'")).status.code() != Some(0) {
            crate::skip::not_tested("this machine forbids private mounts");
            return None;
        }
        Some(self.shell(&format!("unshare -Urm sh -c '{mount} && {script}'")))
    }

    pub fn start(&self, words: &str) -> Running {
        Running(self.command(words).spawn().unwrap())
    }

    /// These fields of `stats --json`, as an array. Their names are split at spaces.
    pub fn figures(&self, words: &str, fields: &str) -> Value {
        let stats = &self.run(&format!("stats {words} --json")).json()[0];
        fields.split(' ').map(|field| stats.get(field).unwrap_or_else(|| panic!("no {field}")).clone()).collect()
    }

    /// Starts a command, and returns once the store `q` has so many more peers.
    pub fn attach(&self, words: &str, peers: usize) -> Running {
        let store = Store::options().read_only(true).open(self.path("q")).unwrap();
        let used = || store.stats().unwrap().peers_used;
        let (before, running) = (used(), self.start(words));
        until(|| used() >= before + peers);
        running
    }

    /// The bodies that `list` shows.
    pub fn bodies(&self, words: &str) -> Vec<String> {
        self.run(&format!("list {words} --json")).json().iter().map(|m| m["body"].as_str().unwrap().into()).collect()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        Self { status: output.status, stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.stdout.clone()).unwrap()
    }

    /// Demands this status, and these words on standard error.
    #[track_caller]
    pub fn ends(&self, status: i32, words: &str) -> &Self {
        assert_eq!(self.status.code(), Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
        self
    }

    /// Demands success, and gives the output.
    #[track_caller]
    pub fn ok(&self) -> String {
        self.ends(0, "").text()
    }

    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A command in the background. Dropping it kills it.
pub struct Running(pub Child);

impl Running {
    /// Gives a function that waits for its next line of output.
    pub fn lines(&mut self) -> impl Fn() -> String + use<> {
        let (stdout, (send, receive)) = (self.0.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|line| send.send(line.unwrap())));
        move || receive.recv_timeout(PATIENCE).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }

    /// Waits for it to end by itself. Its output must fit the pipes.
    pub fn end(&mut self) -> Ran {
        let (status, mut stdout, mut stderr) = (self.wait(), Vec::new(), String::new());
        self.0.stdout.iter_mut().for_each(|pipe| _ = pipe.read_to_end(&mut stdout).unwrap());
        self.0.stderr.iter_mut().for_each(|pipe| _ = pipe.read_to_string(&mut stderr).unwrap());
        Ran { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The letter for a process's state, such as `S` if it sleeps, unless it has gone.
pub fn state(pid: impl std::fmt::Display) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// The numbers below `count`, a line each.
pub fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}
