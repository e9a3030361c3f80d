//! One day's trading: a directory with the store, and with the files in which the processes keep their own state.

use std::cmp::Ordering;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use quoit::queue::QueueOptions;
use quoit::topic::Topic;
use quoit::typed::Plain;
use quoit::{Error, Queue, Store};

use crate::wire::{ACCOUNTS, Report};

const STORE: &str = "gateway.quoit";

pub struct Day {
    pub dir: PathBuf,
    pub orders: Queue,
    pub reports: Topic,
}

impl Day {
    pub fn create(dir: &Path) -> Result<Self> {
        std::fs::create_dir(dir).with_context(|| format!("cannot make the new directory {dir:?}"))?;
        // A kill counts as a failure of the orders in hand, and none may become a dead letter for that.
        let orders = QueueOptions::new().max_attempts(None).dedup_window(Duration::from_secs(60));
        let reports = Store::options().queue("orders", orders).create(dir.join(STORE))?.create_topic("reports")?;
        // From now on the topic keeps each report until both have committed it, even while they are down.
        for name in ["risk", "audit"] {
            reports.subscriber(name)?;
        }
        Self::open(dir)
    }

    pub fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        let dir = dir.into();
        let store = Store::options().prefault(true).open(dir.join(STORE))?;
        Ok(Self { orders: store.queue("orders")?, reports: store.topic("reports")?, dir })
    }

    /// Opens or makes one of its files, and keeps what that has.
    pub fn file(&self, name: &str) -> Result<File> {
        let path = self.dir.join(name);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        file.with_context(|| format!("cannot open {path:?}"))
    }

    /// Gives each report to `record` once, in its account's order, until the day is over.
    ///
    /// A report comes twice if the engine was killed before it finished the order, or this subscriber before it committed the
    /// report. So `record` must store the sequence number with its own work, and `next` says what each account is to go on with.
    pub fn follow(
        &self,
        name: &str,
        mut next: [u64; ACCOUNTS],
        mut record: impl FnMut(&Report) -> Result<()>,
    ) -> Result<()> {
        let mut reports = self.reports.subscriber(name)?.typed::<Plain<Report>>();
        reports.raw_mut().set_timeout(Duration::from_millis(50));
        let mut is_over = false;
        loop {
            // Asking for a report commits the one before.
            let report = match reports.read() {
                Err(Error::TimedOut) if is_over => return Ok(()),
                Err(Error::TimedOut) => {
                    // The engine publishes before it finishes, so one more look then finds all the rest.
                    is_over = self.is_over()?;
                    continue;
                }
                report => report?,
            };
            let (account, sequence) = (report.order.account, report.order.sequence);
            let next = next.get_mut(usize::from(account)).context("a report names no account")?;
            match sequence.cmp(next) {
                Ordering::Less => continue,
                Ordering::Equal => record(&report)?,
                Ordering::Greater => bail!("account {account} has order {sequence} before order {next}"),
            }
            *next += 1;
        }
    }

    /// Whether no more orders can come, and the engine has finished them all.
    fn is_over(&self) -> Result<bool> {
        if !self.orders.is_closed() {
            return Ok(false);
        }
        match self.orders.wait_timeout(Duration::ZERO) {
            Err(Error::TimedOut) => Ok(false),
            drained => Ok(drained.map(|()| true)?),
        }
    }
}
