//! Asking by id what has become of a message.

use super::id::Id;
use super::store::Store;
use super::ticket::{Outcome, Ticket};
use crate::engine::ops::kept::Report;
use crate::engine::ops::pin::Withheld;
use crate::error::Result;

/// Where a message is in its life. See [`Store::standing`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It is ready or delayed.
    Waiting,
    /// It is in flight, with its holder's [progress text](crate::Delivery::progress_with) if there is one.
    Running(Option<String>),
    /// It is a dead letter, or it has ended and its queue keeps the outcome.
    Ended(Outcome),
    /// The store never had it, or has forgotten it.
    Unknown,
}

impl Store {
    /// What has become of a message, in whichever queue. Any process can ask, also through a read-only store.
    ///
    /// A message that has ended is known only while its last queue [keeps results](crate::QueueOptions::keep_results).
    /// This does not scan, except to look for an [imported](crate::Message::id) id.
    ///
    /// ```
    /// use std::time::Duration;
    /// use quoit::{Outcome, QueueOptions, Standing};
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    ///
    /// queue.set(QueueOptions::new().keep_results(Duration::from_secs(3600)))?;
    /// let id = queue.producer()?.push("6 * 7")?;
    /// assert_eq!(queue.store().standing(id)?, Standing::Waiting);
    /// queue.consumer("worker")?.take()?.finish_with("42")?;
    /// assert_eq!(queue.store().standing(id)?, Standing::Ended(Outcome::Finished(b"42".to_vec())));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn standing(&self, id: Id) -> Result<Standing> {
        Ok(match self.shared().arena()?.kept().report(id.identity()) {
            Some(Report::Waiting) => Standing::Waiting,
            Some(Report::Running(text)) => {
                Standing::Running(text.map(|text| String::from_utf8_lossy(&text).into_owned()))
            }
            Some(Report::Concluded(conclusion)) => Standing::Ended(Outcome::of(conclusion)),
            None => Standing::Unknown,
        })
    }

    /// A ticket for a message of any queue, to wait for its outcome or to get the one that is kept. `None` if its
    /// [standing](Store::standing) is unknown.
    ///
    /// If another process is paused in the middle of pushing or ending it, this waits a second, and then gives
    /// [`Error::TimedOut`](crate::Error::TimedOut).
    pub fn ticket(&self, id: Id) -> Result<Option<Ticket>> {
        self.shared().patiently(|| {
            if let Some((ticket, _)) = self.pin_for_ticket(id)? {
                return Ok(Ok(Some(ticket)));
            }
            Ok(match self.standing(id)? {
                Standing::Ended(outcome) => Ok(Some(Ticket::settled(self, id, outcome))),
                Standing::Unknown => Ok(None),
                Standing::Waiting | Standing::Running(_) => Err(Withheld),
            })
        })
    }

    /// The ticket for a submission that has found its key known to be that of the message `first`.
    pub(crate) fn ticket_for_duplicate(&self, first: Id) -> Result<Ticket> {
        Ok(self.ticket(first)?.unwrap_or_else(|| Ticket::settled(self, first, Outcome::ResultLost)))
    }
}
