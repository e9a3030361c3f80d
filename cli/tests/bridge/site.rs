//! A host: a store `q`, and the bridges and workers that run on it.

use std::fs::{self, File};
use std::ops::{Deref, Range};
use std::process::{Command, Stdio};

use quoit::{Queue, Stats};
use rustix::process::Signal;

use crate::rig::{Ran, Rig, Running, until};
use crate::server::Server;

pub struct Site {
    rig: Rig,
    pub queue: Queue,
}

impl Site {
    pub fn new() -> Self {
        Self::with("--capacity 4000 --heap 4MiB")
    }

    pub fn with(flags: &str) -> Self {
        let rig = Rig::with(flags);
        Self { queue: rig.queue(), rig }
    }

    pub fn stats(&self) -> Stats {
        self.queue.stats().unwrap()
    }

    /// How many messages are ready or in flight.
    pub fn unfinished(&self) -> usize {
        let stats = self.stats();
        stats.ready + stats.in_flight
    }

    /// Pushes a message for each number.
    pub fn push(&self, numbers: Range<usize>) {
        let bodies = numbers.map(|number| format!("{number}\n"));
        self.queue.producer().unwrap().try_push_batch(bodies, &mut Vec::new()).unwrap();
    }

    /// Starts a command, whose standard error goes to the log.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        Running(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    pub fn sender(&self, url: &str, flags: &str) -> Running {
        self.spawn(&mut self.command(&format!("bridge q --to {url} --subject jobs {flags}")))
    }

    pub fn receiver(&self, url: &str, flags: &str) -> Running {
        self.spawn(&mut self.command(&format!("bridge q --from {url} --subject jobs {flags}")))
    }

    /// Sends all that the queue has.
    pub fn send(&self, server: &Server) -> Ran {
        self.run(&format!("bridge q --to {} --subject jobs --until-empty", server.url()))
    }

    /// Stores all that the stream has.
    pub fn fetch(&self, server: &Server) -> Ran {
        self.run(&format!("bridge q --from {} --subject jobs --until-empty --ack stored", server.url()))
    }

    /// Starts workers, which note each number for [`Site::done`].
    pub fn workers(&self) -> Running {
        self.spawn(self.command("work q -j 2 -- sh -c").arg("read number && echo $number >> done"))
    }

    pub fn done(&self) -> Vec<usize> {
        let text = fs::read_to_string(self.path("done")).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.parse().ok()).collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn logs(&self, words: &str) {
        until(|| self.log().contains(words));
    }
}

impl Deref for Site {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let topic = self.queue.store().topic("t").and_then(|topic| topic.stats()).ok();
            eprintln!("{:?}\n{topic:?}\n{}", self.queue.stats(), self.log());
        }
    }
}

/// Asks a bridge to stop, and demands that it does so cleanly.
#[track_caller]
pub fn stop(mut bridge: Running) {
    bridge.signal(Signal::TERM);
    assert_eq!(bridge.wait().code(), Some(0));
}

/// A server whose stream holds the numbers below `count`.
pub fn stocked(count: usize) -> Server {
    let (server, site) = (Server::new(), Site::new());
    site.push(0..count);
    site.send(&server).ok();
    server
}

/// Like [`until`], for a condition that asks a server.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    until(|| {
        condition() || {
            std::thread::sleep(std::time::Duration::from_millis(25));
            false
        }
    });
}
