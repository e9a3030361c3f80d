//! A queue's settings.

use std::time::Duration;

use super::schedule::{Schedule, millis};
use crate::error::{Error, Result};
use crate::format::directory::{MAX_ATTEMPTS, MAX_LEASE, Settings, Terms, Waits};
use crate::format::gate::{Intake, MAX_LIMIT};

/// What a push does when its queue is at its limit, or the store is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// It waits, or gives [`Error::Full`].
    #[default]
    Wait,
    /// It drops the queue's oldest ready message of the lowest priority, as often as it must. If that cannot make
    /// room, it gives [`Error::Full`] at once. Promoted messages are never dropped.
    DropOldest,
}

/// How a queue behaves. Give these when it is made, or to [`Queue::set`](crate::Queue::set) at any time.
///
/// Declaring a queue again with a setting that differs is a [`Conflict`](Error::Conflict), and a setting that is not
/// given is not compared.
///
/// ```
/// use std::time::Duration;
/// use quoit::{QueueOptions, Store};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open_or_create(dir.path().join("q"))?;
///
/// let queue = store.create_queue_with("orders", QueueOptions::new().fifo(true).lease(Duration::from_secs(30)))?;
/// assert!(queue.is_fifo());
/// assert!(store.create_queue_with("orders", QueueOptions::new().fifo(false)).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct QueueOptions {
    fifo: Option<bool>,
    max_attempts: Option<Option<u32>>,
    lease: Option<Option<Duration>>,
    /// Or why the schedule will not do.
    retry: Option<Result<Waits, &'static str>>,
    pub(crate) transient: Option<bool>,
    limit: Option<Option<usize>>,
    when_full: Option<WhenFull>,
    keep_dead: Option<Option<Duration>>,
    fair: Option<bool>,
    dedup_window: Option<Duration>,
    keep_results: Option<Option<Duration>>,
}

impl QueueOptions {
    /// Ten priorities, no lease, no limit, and a dead letter after ten failures, which stays for ever.
    pub fn new() -> Self {
        Self::default()
    }

    /// Strict write order instead of priorities. This alone cannot be changed later.
    pub fn fifo(mut self, fifo: bool) -> Self {
        self.fifo = Some(fifo);
        self
    }

    /// The number of failures that makes a dead letter, up to 262,143, or `None` for no limit.
    pub fn max_attempts(mut self, limit: impl Into<Option<u32>>) -> Self {
        self.max_attempts = Some(limit.into());
        self
    }

    /// How long a holder may stay silent before it loses the message, up to two years, or `None` for ever.
    pub fn lease(mut self, lease: impl Into<Option<Duration>>) -> Self {
        self.lease = Some(lease.into());
        self
    }

    /// The waits after failures, with up to 16 items, or `None` for waits that grow. The last repeats until `max_attempts`.
    /// A worker's own schedule overrides it.
    pub fn retry(mut self, schedule: impl Into<Option<Schedule>>) -> Self {
        self.retry = Some(schedule.into().map_or(Ok(Waits::default()), |schedule| schedule.to_waits()));
        self
    }

    /// Whether a push that does not say is transient. By default it is persistent on a disk. In memory, `false` is an error.
    pub fn transient(mut self, transient: bool) -> Self {
        self.transient = Some(transient);
        self
    }

    /// The most messages that it holds in all states together, up to 16,777,215, or `None` for as many as the store does.
    /// It may be set below what the queue holds, which then takes nothing in until it has fewer.
    pub fn limit(mut self, messages: impl Into<Option<usize>>) -> Self {
        self.limit = Some(messages.into());
        self
    }

    /// What a push does when it finds no room.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = Some(when_full);
        self
    }

    /// How long a dead letter stays, up to two years, or `None` for ever. It counts from when the message died.
    pub fn keep_dead(mut self, stay: impl Into<Option<Duration>>) -> Self {
        self.keep_dead = Some(stay.into());
        self
    }

    /// Whether each priority that has work gets a share of the takes: twice that of the one below, and so at least one in
    /// 1,024. By default a lower priority waits for as long as a higher one has work.
    pub fn fair(mut self, fair: bool) -> Self {
        self.fair = Some(fair);
        self
    }

    /// How long a [de-duplication key](crate::Message::dedup) is remembered after its message has ended, up to two years.
    /// By default that is five minutes.
    pub fn dedup_window(mut self, window: Duration) -> Self {
        self.dedup_window = Some(window);
        self
    }

    /// How long anyone can [ask](crate::Store::standing) how a message ended, up to two years, or `None` to keep nothing.
    /// Meanwhile each outcome takes the room of one message.
    pub fn keep_results(mut self, stay: impl Into<Option<Duration>>) -> Self {
        self.keep_results = Some(stay.into());
        self
    }

    /// Refuses a setting that is out of range.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(window) = self.dedup_window.filter(|&window| millis(window) > MAX_LEASE) {
            return Err(Error::Invalid(format!("dedup_window is {window:?}, and must be at most two years")));
        }
        if let Some(Some(limit)) = self.max_attempts
            && !(1..=MAX_ATTEMPTS).contains(&limit)
        {
            return Err(Error::Invalid(format!(
                "max_attempts is {limit}, and must be from 1 to {MAX_ATTEMPTS}, or unlimited"
            )));
        }
        for (what, time) in
            [("the lease", self.lease), ("keep_dead", self.keep_dead), ("keep_results", self.keep_results)]
        {
            if let Some(Some(time)) = time
                && !(1..=MAX_LEASE).contains(&millis(time))
            {
                return Err(Error::Invalid(format!("{what} is {time:?}, and must be from 1 ms to two years")));
            }
        }
        if let Some(Some(limit)) = self.limit
            && !(1..=MAX_LIMIT as usize).contains(&limit)
        {
            return Err(Error::Invalid(format!("the limit is {limit}, and must be from 1 to {MAX_LIMIT}, or none")));
        }
        if (self.fifo, self.fair) == (Some(true), Some(true)) {
            return Err(Error::Invalid("a fifo queue has no priorities, so it cannot be fair".into()));
        }
        self.retry.transpose().map(drop).map_err(|why| Error::Invalid(why.into()))
    }

    /// `base`, with the settings that were given. They have been checked.
    pub(crate) fn over(self, base: Terms) -> Terms {
        let time = |given: Option<Option<Duration>>, base: u64| given.map_or(base, |time| time.map_or(0, millis));
        let Terms { settings, intake, .. } = base;
        Terms {
            settings: Settings {
                fifo: self.fifo.unwrap_or(settings.fifo),
                max_attempts: self.max_attempts.map_or(settings.max_attempts, |limit| limit.unwrap_or(0)),
                lease: time(self.lease, settings.lease),
            },
            intake: Intake {
                limit: self.limit.map_or(intake.limit, |limit| limit.unwrap_or(0) as u32),
                drops_oldest: self.when_full.map_or(intake.drops_oldest, |when| when == WhenFull::DropOldest),
                transient: self.transient.unwrap_or(intake.transient),
            },
            keep_dead: time(self.keep_dead, base.keep_dead),
            waits: self.retry.and_then(Result::ok).unwrap_or(base.waits),
            fair: self.fair.unwrap_or(base.fair),
            dedup_window: self.dedup_window.map_or(base.dedup_window, millis),
            keep_results: time(self.keep_results, base.keep_results),
        }
    }

    /// The options that make a queue with `terms`.
    pub(crate) fn of(Terms { settings, intake, keep_dead, waits, fair, dedup_window, keep_results }: Terms) -> Self {
        let time = |millis: u64| Some((millis != 0).then(|| Duration::from_millis(millis)));
        Self {
            fifo: Some(settings.fifo),
            max_attempts: Some(Some(settings.max_attempts).filter(|&limit| limit != 0)),
            lease: time(settings.lease),
            retry: Some(Ok(waits)),
            transient: intake.transient.then_some(true),
            limit: Some(Some(intake.limit as usize).filter(|&limit| limit != 0)),
            when_full: Some(if intake.drops_oldest { WhenFull::DropOldest } else { WhenFull::Wait }),
            keep_dead: time(keep_dead),
            fair: Some(fair),
            dedup_window: Some(Duration::from_millis(dedup_window)),
            keep_results: time(keep_results),
        }
    }

    /// How a queue that has the terms `found` contradicts these options, if it does.
    pub(crate) fn conflict(self, found: Terms) -> Option<String> {
        let or = |value: u64, unit: &str, zero: &str| if value == 0 { zero.into() } else { format!("{value}{unit}") };
        let (wanted, Terms { settings, intake, .. }) = (self.over(found), found);
        let setting = if settings.fifo != wanted.settings.fifo {
            let kind = if settings.fifo { "fifo" } else { "priority" };
            return Some(format!("is a {kind} queue, and cannot be declared the other way"));
        } else if settings.max_attempts != wanted.settings.max_attempts {
            format!("max_attempts {}", or(settings.max_attempts.into(), "", "unlimited"))
        } else if settings.lease != wanted.settings.lease {
            format!("lease {}", or(settings.lease, " ms", "none"))
        } else if intake.limit != wanted.intake.limit {
            format!("limit {}", or(intake.limit.into(), "", "none"))
        } else if intake.drops_oldest != wanted.intake.drops_oldest {
            format!("when_full {}", if intake.drops_oldest { "drop-oldest" } else { "wait" })
        } else if intake.transient != wanted.intake.transient {
            format!("{} pushes", if intake.transient { "transient" } else { "persistent" })
        } else if found.keep_dead != wanted.keep_dead {
            format!("keep_dead {}", or(found.keep_dead, " ms", "for ever"))
        } else if found.fair != wanted.fair {
            format!("{} priorities", if found.fair { "fair" } else { "strict" })
        } else if found.dedup_window != wanted.dedup_window {
            format!("dedup_window {} ms", found.dedup_window)
        } else if found.keep_results != wanted.keep_results {
            format!("keep_results {}", or(found.keep_results, " ms", "none"))
        } else if found.waits != wanted.waits {
            format!(
                "retry {}",
                Schedule::from_waits(found.waits).map_or("growing".into(), |schedule| schedule.to_string())
            )
        } else {
            return None;
        };
        Some(format!("has {setting}, which only `set` changes"))
    }
}
