//! The messages that are in the local queue, and that JetStream still counts as unacknowledged.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use async_nats::Subject;
use async_nats::jetstream::AckKind;
use quoit::{Filter, Outcome, Queue, State, Ticket};

use crate::acks::{Acks, GIVE_BACK};
use crate::inbox::Inbox;
use crate::pull::{Arrival, Mark};

struct Entry {
    mark: Mark,
    /// Set once it has one, until it is removed.
    verdict: Option<AckKind>,
    ticket: Ticket,
    size: usize,
    /// `None` once the consumer that delivered it is gone.
    reply: Option<Subject>,
    renewed: Instant,
}

#[derive(Default)]
pub struct Held {
    /// In the stream's order. Most come at the back and leave at the front.
    entries: VecDeque<Entry>,
    /// What was ready at the start. It counts as taken ahead, since a killed bridge may have left it.
    inherited: Vec<Ticket>,
    pub bytes: usize,
    pub dead: usize,
    pub returned: usize,
}

impl Held {
    pub fn inherit(&mut self, queue: &Queue, most: usize) -> Result<()> {
        let ids = queue.ids(State::Ready, &Filter::new())?.take(most);
        self.inherited = ids.filter_map(|id| queue.ticket(id).transpose()).collect::<quoit::Result<_>>()?;
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many messages count against `--ahead`.
    pub fn taken(&self) -> usize {
        self.entries.len() + self.inherited.len()
    }

    /// Where the entry for `mark` is, or else belongs.
    fn find(&self, mark: Mark) -> Result<usize, usize> {
        match self.entries.back() {
            Some(last) if last.mark >= mark => self.entries.binary_search_by_key(&mark, |entry| entry.mark),
            _ => Err(self.entries.len()),
        }
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.find(mark).is_ok()
    }

    pub fn add(&mut self, Arrival { mark, reply, message, renewed, .. }: Arrival, ticket: Ticket) {
        self.bytes += message.length;
        let (Ok(place) | Err(place)) = self.find(mark);
        let entry = Entry { mark, verdict: None, ticket, size: message.length, reply: Some(reply), renewed };
        self.entries.insert(place, entry);
    }

    /// Notes another delivery of a message, and says whether it is one of these.
    pub fn repeat(&mut self, arrival: &Arrival) -> bool {
        let entry = self.find(arrival.mark).ok().map(|place| &mut self.entries[place]);
        entry.map(|entry| (entry.reply, entry.renewed) = (Some(arrival.reply.clone()), arrival.at)).is_some()
    }

    pub fn forget_consumer(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.reply = None);
    }

    /// For each that the consumer knows: where to report on it, and when that was last done.
    pub fn replies(&mut self) -> impl Iterator<Item = (&Subject, &mut Instant)> {
        self.entries.iter_mut().filter_map(|entry| Some((entry.reply.as_ref()?, &mut entry.renewed)))
    }

    /// Acknowledges the messages that have an outcome, and says how many have ended.
    pub fn collect(&mut self, inbox: &Inbox, acks: &mut Acks) -> Result<usize> {
        let (before, dead) = (self.taken(), self.dead);
        for entry in &mut self.entries {
            entry.verdict = entry.ticket.try_wait()?.map(|outcome| match outcome {
                Outcome::Dead(..) => AckKind::Term,
                // Nobody meant to deal with it, and the stream has the only other copy.
                Outcome::Removed if inbox.is_deleted() => GIVE_BACK,
                _ => AckKind::Ack,
            });
            self.dead += usize::from(matches!(entry.verdict, Some(AckKind::Term)));
        }
        if self.dead > dead {
            // The dead letter is about to be the only copy.
            inbox.store.sync()?;
        }
        self.settle(acks);
        self.inherited.retain(|ticket| matches!(ticket.try_wait(), Ok(None)));
        Ok(before - self.taken())
    }

    /// Takes out of the queue what no worker has begun, for the other hosts.
    ///
    /// A message with a key stays, since the queue would remember the key and drop the message if it came back. In the
    /// `last` round JetStream gets it back all the same, so that the next start need not sit out the ack wait.
    pub fn withdraw(&mut self, inbox: &Inbox, acks: &mut Acks, last: bool) -> Result<()> {
        let Some(queue) = &inbox.queue else { return Ok(()) };
        // Workers take from the other end. A message whose consumer is gone may have no other copy.
        for entry in self.entries.iter_mut().rev().filter(|entry| entry.reply.is_some()) {
            let Some(copy) = queue.get(entry.ticket.id())? else { continue };
            let unbegun = matches!(copy.state(), State::Ready | State::Delayed);
            let goes = if copy.dedup().is_some() { last } else { unbegun && queue.remove(entry.ticket.id())? };
            entry.verdict = goes.then_some(GIVE_BACK);
        }
        self.settle(acks);
        Ok(())
    }

    /// Lets go of those that have a verdict. JetStream delivers again in the order in which it gets messages back.
    fn settle(&mut self, acks: &mut Acks) {
        self.entries.retain_mut(|entry| {
            let Some(verdict) = entry.verdict else { return true };
            self.bytes -= entry.size;
            self.returned += usize::from(matches!(verdict, AckKind::Nak(_)));
            entry.reply.take().into_iter().for_each(|reply| acks.add(entry.mark, reply, verdict));
            false
        });
    }
}
