//! Waiting for what becomes of a message.

use std::sync::OnceLock;
use std::time::Duration;

use super::id::Id;
use super::interest::Interest;
use super::message::DeadReason;
use super::queue::Queue;
use super::relay::Want;
use super::store::Store;
use super::wait::{Idle, Stopper, Waiter, pause};
use crate::engine::ops::pin::Conclusion;
use crate::engine::parts::conditions::Condition;
use crate::error::Result;
use crate::format::word::{Ending, Word};

/// Looks that a ticket takes before its wait begins in earnest.
const EARLY_LOOKS: u32 = 16;

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was finished, with this result. A plain `finish` gives an empty one.
    Finished(Vec<u8>),
    /// It was removed.
    Removed,
    /// Its time to live ran out.
    Expired,
    /// It is a dead letter, for this reason and with this note.
    Dead(DeadReason, Option<String>),
    /// It was finished, but the store had no room for its result. A [duplicate](crate::Producer::submit) also gets this if the
    /// first message's outcome is not kept.
    ResultLost,
}

impl Outcome {
    pub(crate) fn of(conclusion: Conclusion) -> Self {
        match conclusion {
            Conclusion::Ended(Ending::Finished, result) => Self::Finished(result),
            Conclusion::Ended(Ending::Removed | Ending::Dropped, _) => Self::Removed,
            Conclusion::Ended(Ending::Expired, _) => Self::Expired,
            Conclusion::Ended(Ending::Unstored, _) => Self::ResultLost,
            Conclusion::Dead(reason, note) => {
                Self::Dead(DeadReason::decode(reason), note.map(|note| String::from_utf8_lossy(&note).into_owned()))
            }
        }
    }
}

/// A claim on a message's [`Outcome`], from whichever process settles it and whichever queue it ends in.
///
/// The message's slot stays in use until its tickets are dropped, so drop them.
///
/// ```
/// use quoit::Outcome;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let ticket = queue.producer()?.submit("6 * 7")?;
/// queue.consumer("worker")?.take()?.finish_with("42")?;
/// assert_eq!(ticket.wait()?, Outcome::Finished(b"42".to_vec()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Ticket {
    store: Store,
    id: Id,
    slot: u32,
    /// The outcome, if the message had ended before the ticket was made. It then has no pin.
    known: Option<Outcome>,
    /// Made at the first wait, which a ticket that is only polled never has.
    waiter: OnceLock<Waiter>,
}

impl Store {
    /// A ticket for a message that has not ended, and the word that it had.
    pub(crate) fn pin_for_ticket(&self, id: Id) -> Result<Option<(Ticket, Word)>> {
        let pinned = self.shared().patiently(|| {
            self.housekeeper().for_tickets(|arena, keeper| {
                let identity = arena.pins().resolve(keeper, id.identity());
                Ok(arena.pins().pin_id(keeper, identity)?.map(|word| (identity.slot, word)))
            })
        })?;
        Ok(pinned.map(|(slot, word)| (Ticket::new(self.clone(), id, slot), word)))
    }
}

impl Queue {
    /// A ticket for a message that is in this queue now, or `None` if there is no such message. See also [`Store::ticket`].
    pub fn ticket(&self, id: Id) -> Result<Option<Ticket>> {
        self.arena()?;
        // Dropping the ticket for a message of another queue ends its pin.
        let ticket = self.store().pin_for_ticket(id)?;
        Ok(ticket.filter(|(_, word)| self.holds(word.state(), None)).map(|(ticket, _)| ticket))
    }
}

impl Ticket {
    /// Takes over a pin of `slot` that the store's housekeeper has.
    pub(crate) fn new(store: Store, id: Id, slot: u32) -> Self {
        Self { store, id, slot, known: None, waiter: OnceLock::new() }
    }

    /// For a message that has ended.
    pub(crate) fn settled(store: &Store, id: Id, outcome: Outcome) -> Self {
        Self { store: store.clone(), id, slot: 0, known: Some(outcome), waiter: OnceLock::new() }
    }

    fn waiter(&self) -> &Waiter {
        let condition = Condition::outcome_of(self.slot);
        self.waiter
            .get_or_init(|| Waiter::stopped_on(self.store.shared(), condition, &[condition, Condition::OUTCOME], 4))
    }

    /// Sets what it does while it waits for the outcome.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.waiter();
        self.waiter.get_mut().into_iter().for_each(|waiter| waiter.idle = idle);
        self
    }

    /// The message's id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The outcome, if there is one yet.
    pub fn try_wait(&self) -> Result<Option<Outcome>> {
        let arena = self.store.shared().arena()?;
        Ok(self.known.clone().or_else(|| arena.pins().conclusion(self.slot).map(Outcome::of)))
    }

    /// Waits for the outcome.
    pub fn wait(&self) -> Result<Outcome> {
        self.wait_within(None)
    }

    /// Waits for the outcome for at most `timeout`, and then gives [`TimedOut`](crate::Error::TimedOut).
    pub fn wait_timeout(&self, timeout: Duration) -> Result<Outcome> {
        self.wait_within(Some(timeout))
    }

    fn wait_within(&self, timeout: Option<Duration>) -> Result<Outcome> {
        // Making a waiter costs more than a few looks. Without one, nobody can have stopped it.
        for _ in 0..if self.waiter.get().is_none() { EARLY_LOOKS } else { 0 } {
            if let Some(outcome) = self.try_wait()? {
                return Ok(outcome);
            }
            pause(4);
        }
        self.waiter().until(self.store.shared(), timeout, || self.try_wait())
    }

    /// Stops this ticket's waits from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter().stopper.clone()
    }

    pub(crate) fn interest(&self) -> Result<Interest> {
        Interest::new(&self.store, self.stopper(), Want::Outcome(self.slot))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.known.is_none() {
            _ = self.store.housekeeper().for_tickets(|arena, keeper| arena.slots().unpin(keeper, self.slot));
        }
    }
}
