//! The demo's child processes.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::ledger::{Ledger, PRODUCERS};

/// A process for each seat. Dropping it kills them all.
#[derive(Debug)]
pub struct Crew<'a> {
    store: &'a Path,
    ledger: &'a Ledger,
    children: Vec<Child>,
    pub killed_producers: usize,
    pub killed_workers: usize,
}

impl<'a> Crew<'a> {
    pub fn start(store: &'a Path, ledger: &'a Ledger, seats: usize) -> Result<Self> {
        let mut crew = Self { store, ledger, children: Vec::new(), killed_producers: 0, killed_workers: 0 };
        for seat in 0..seats {
            crew.children.push(crew.spawn(seat)?);
        }
        Ok(crew)
    }

    fn spawn(&self, seat: usize) -> Result<Child> {
        // This path is the running program even if a build has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("quoit").args(["demo", "--seat", &seat.to_string(), "--store"]).arg(self.store);
        // In a group of its own, it leaves Ctrl-C to the parent.
        command.stdin(self.ledger.file.try_clone()?).stdout(Stdio::null()).process_group(0);
        command.spawn().context("cannot start a process")
    }

    /// Kills a process with SIGKILL, wherever it is, and starts another in its seat.
    pub fn replace(&mut self, seat: usize) -> Result<()> {
        self.children[seat].kill()?;
        self.children[seat].wait()?;
        match seat.checked_sub(PRODUCERS) {
            None => self.killed_producers += 1,
            Some(worker) => {
                self.killed_workers += 1;
                self.ledger.pages().workers[worker].hanging.set(0);
            }
        }
        self.children[seat] = self.spawn(seat)?;
        Ok(())
    }

    /// Fails if a process has ended by itself.
    pub fn check(&mut self) -> Result<()> {
        for (seat, child) in self.children.iter_mut().enumerate() {
            if let Some(status) = child.try_wait()? {
                bail!("a {} ended unexpectedly ({status})", if seat < PRODUCERS { "producer" } else { "worker" });
            }
        }
        Ok(())
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| _ = child.kill());
        self.children.iter_mut().for_each(|child| _ = child.wait());
    }
}
