//! A queue's settings: as the flags of `create` and `set`, and as `stats` and `dump` show them.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use quoit::{Queue, QueueOptions, Schedule, WhenFull};
use serde::{Deserialize, Serialize};

use crate::units::{self, OrNone, or_none};

/// The de-duplication window that a queue has unless it is set.
const USUAL_WINDOW_MS: u64 = 300_000;

// To flatten into a command's arguments. A flag that is not given changes nothing, and is not compared.
#[derive(Debug, clap::Args)]
pub struct Flags {
    /// How long a holder may stay silent before it loses a message [at first: none]
    #[arg(long, value_name = "D|none", value_parser = time)]
    lease: Option<OrNone<Duration>>,
    /// The number of failures that makes a dead letter [at first: 10]
    #[arg(long, value_name = "N|unlimited", value_parser = attempts, allow_negative_numbers = true)]
    max_attempts: Option<OrNone<u32>>,
    /// The waits after failures, like 500ms,3*1m; the last repeats. A worker's own schedule overrides it [at first: growing]
    #[arg(long, value_name = "SCHEDULE|growing", value_parser = retry, allow_hyphen_values = true)]
    retry: Option<OrNone<Schedule>>,
    /// A push does not wait for the disk, unless it says so [at first: in memory]
    #[arg(long)]
    transient: bool,
    /// A push waits for the disk, unless it says not to [at first: on a disk]
    #[arg(long, conflicts_with = "transient")]
    persistent: bool,
    /// The most messages in the queue, in all states together [at first: none]
    #[arg(long, value_name = "N|none", value_parser = limit, allow_negative_numbers = true)]
    limit: Option<OrNone<usize>>,
    /// What a push does when the queue is at its limit or the store is full, and a publish when its topic is [at first: wait]
    #[arg(long, value_name = "WHAT")]
    pub when_full: Option<Overflow>,
    /// How long a dead letter stays [at first: forever]
    #[arg(long, value_name = "D|forever", value_parser = time)]
    keep_dead: Option<OrNone<Duration>>,
    /// Each priority that has work gets a share of the takes: twice that of the one below
    #[arg(long)]
    fair: bool,
    /// A priority waits for as long as a higher one has work [at first: this]
    #[arg(long, conflicts_with = "fair")]
    strict: bool,
    /// How long a de-duplication key is remembered after its message has ended [at first: 5m]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    dedup_window: Option<Duration>,
    /// How long `result` can tell how a message ended. Each outcome takes the room of a message [at first: none]
    #[arg(long, value_name = "D|none", value_parser = stay)]
    keep_results: Option<OrNone<Duration>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overflow {
    /// Wait for room
    #[default]
    Wait,
    /// Drop the oldest ready message of the lowest priority, or a topic's oldest records
    DropOldest,
}

impl From<Overflow> for WhenFull {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Wait => Self::Wait,
            Overflow::DropOldest => Self::DropOldest,
        }
    }
}

impl From<WhenFull> for Overflow {
    fn from(when_full: WhenFull) -> Self {
        if when_full == WhenFull::DropOldest { Self::DropOldest } else { Self::Wait }
    }
}

fn time(text: &str) -> Result<OrNone<Duration>, String> {
    or_none(text, units::duration)
}

fn stay(text: &str) -> Result<OrNone<Duration>, String> {
    // Here `forever` and `unlimited` would say the opposite of what they do.
    (text != "none").then(|| units::duration(text)).transpose().map(OrNone)
}

fn attempts(text: &str) -> Result<OrNone<u32>, &'static str> {
    or_none(text, str::parse).map_err(|_| "expected a number, or `unlimited`")
}

fn limit(text: &str) -> Result<OrNone<usize>, &'static str> {
    or_none(text, str::parse).map_err(|_| "expected a number, or `none`")
}

fn retry(text: &str) -> quoit::Result<OrNone<Schedule>> {
    (text != "growing").then(|| text.parse()).transpose().map(OrNone)
}

impl Flags {
    pub fn options(&self) -> QueueOptions {
        let mut options = QueueOptions::new();
        options = self.lease.iter().fold(options, |options, lease| options.lease(lease.0));
        options = self.max_attempts.iter().fold(options, |options, limit| options.max_attempts(limit.0));
        options = self.retry.iter().fold(options, |options, schedule| options.retry(schedule.0.clone()));
        options = self.limit.iter().fold(options, |options, limit| options.limit(limit.0));
        options = self.when_full.map(WhenFull::from).into_iter().fold(options, QueueOptions::when_full);
        options = self.keep_dead.iter().fold(options, |options, stay| options.keep_dead(stay.0));
        options = (self.fair || self.strict).then_some(self.fair).into_iter().fold(options, QueueOptions::fair);
        options = self.dedup_window.into_iter().fold(options, QueueOptions::dedup_window);
        options = self.keep_results.iter().fold(options, |options, stay| options.keep_results(stay.0));
        if self.transient || self.persistent { options.transient(self.transient) } else { options }
    }
}

/// What a queue is like at one moment. Older dumps lack the fields from `retry` on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settings {
    pub fifo: bool,
    pub max_attempts: Option<u32>,
    pub lease_ms: Option<u64>,
    /// `None` is waits that grow.
    pub retry: Option<String>,
    #[serde(default)]
    pub transient: bool,
    pub limit: Option<usize>,
    #[serde(default)]
    pub when_full: Overflow,
    pub keep_dead_ms: Option<u64>,
    #[serde(default)]
    pub closed: bool,
    #[serde(default)]
    pub fair: bool,
    pub dedup_window_ms: Option<u64>,
    pub keep_results_ms: Option<u64>,
}

impl Settings {
    pub fn of(queue: &Queue) -> Self {
        let millis = |span: Duration| span.as_millis() as u64;
        Self {
            fifo: queue.is_fifo(),
            max_attempts: queue.max_attempts(),
            lease_ms: queue.lease().map(millis),
            retry: queue.retry().map(|schedule| schedule.to_string()),
            transient: queue.is_transient(),
            limit: queue.limit(),
            when_full: queue.when_full().into(),
            keep_dead_ms: queue.keep_dead().map(millis),
            closed: queue.is_closed(),
            fair: queue.is_fair(),
            dedup_window_ms: Some(millis(queue.dedup_window())),
            keep_results_ms: queue.keep_results().map(millis),
        }
    }

    /// The options that make such a queue. Unless it is transient, its persistence is left to the filesystem.
    pub fn options(&self) -> Result<QueueOptions> {
        let retry: Option<Schedule> = self.retry.as_deref().map(str::parse).transpose().context("\"retry\"")?;
        let options = QueueOptions::new()
            .fifo(self.fifo)
            .max_attempts(self.max_attempts)
            .lease(self.lease_ms.map(Duration::from_millis))
            .retry(retry)
            .limit(self.limit)
            .when_full(self.when_full.into())
            .keep_dead(self.keep_dead_ms.map(Duration::from_millis))
            .fair(self.fair)
            .keep_results(self.keep_results_ms.map(Duration::from_millis));
        let options =
            self.dedup_window_ms.map(Duration::from_millis).into_iter().fold(options, QueueOptions::dedup_window);
        Ok(if self.transient { options.transient(true) } else { options })
    }

    /// In the words of the flags. Of those that are off or unlimited, only `max-attempts` is named, and so is only an
    /// unusual `dedup-window`.
    pub fn describe(&self) -> String {
        let time = |millis: u64| humantime::format_duration(Duration::from_millis(millis));
        let parts = [
            self.closed.then(|| "closed".into()),
            self.limit.map(|limit| format!("limit {limit}")),
            (self.when_full == Overflow::DropOldest).then(|| "drop-oldest".into()),
            self.fifo.then(|| "fifo".into()),
            self.fair.then(|| "fair".into()),
            Some(if self.transient { "transient" } else { "persistent" }.into()),
            self.lease_ms.map(|lease| format!("lease {}", time(lease))),
            Some(format!("max-attempts {}", self.max_attempts.map_or("unlimited".into(), |limit| limit.to_string()))),
            self.retry.as_ref().map(|schedule| format!("retry {schedule}")),
            self.keep_dead_ms.map(|stay| format!("keep-dead {}", time(stay))),
            self.dedup_window_ms
                .filter(|&window| window != USUAL_WINDOW_MS)
                .map(|window| format!("dedup-window {}", time(window))),
            self.keep_results_ms.map(|stay| format!("keep-results {}", time(stay))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
