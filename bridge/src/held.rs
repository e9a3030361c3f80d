//! The messages that are in the local queue, and that JetStream still counts as unacknowledged.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use async_nats::Subject;
use async_nats::jetstream::AckKind;
use quoit::{Filter, Outcome, Queue, State, Ticket};

use crate::acks::{Acks, GIVE_BACK};
use crate::inbox::Inbox;
use crate::pull::{Arrival, Mark};

struct Entry {
    ticket: Ticket,
    size: usize,
    /// `None` once the consumer that delivered it is gone.
    reply: Option<Subject>,
    renewed: Instant,
}

#[derive(Default)]
pub struct Held {
    entries: BTreeMap<Mark, Entry>,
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

    pub fn has(&self, mark: Mark) -> bool {
        self.entries.contains_key(&mark)
    }

    pub fn add(&mut self, Arrival { mark, reply, message, renewed, .. }: Arrival, ticket: Ticket) {
        self.bytes += message.length;
        self.entries.insert(mark, Entry { ticket, size: message.length, reply: Some(reply), renewed });
    }

    /// Notes another delivery of a message, and says whether it is one of these.
    pub fn repeat(&mut self, arrival: &Arrival) -> bool {
        let entry = self.entries.get_mut(&arrival.mark);
        entry.map(|entry| (entry.reply, entry.renewed) = (Some(arrival.reply.clone()), arrival.at)).is_some()
    }

    pub fn forget_consumer(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.reply = None);
    }

    /// For each that the consumer knows: where to report on it, and when that was last done.
    pub fn replies(&mut self) -> impl Iterator<Item = (&Subject, &mut Instant)> {
        self.entries.values_mut().filter_map(|entry| Some((entry.reply.as_ref()?, &mut entry.renewed)))
    }

    /// Acknowledges the messages that have an outcome, and says how many have ended.
    pub fn collect(&mut self, inbox: &Inbox, acks: &mut Acks) -> Result<usize> {
        let (before, mut ended) = (self.taken(), Vec::new());
        for (&mark, entry) in &self.entries {
            match entry.ticket.try_wait()? {
                Some(Outcome::Dead(..)) => ended.push((mark, AckKind::Term)),
                // Nobody meant to deal with it, and the stream has the only other copy.
                Some(Outcome::Removed) if inbox.is_deleted() => ended.push((mark, GIVE_BACK)),
                Some(_) => ended.push((mark, AckKind::Ack)),
                None => {}
            }
        }
        if ended.iter().any(|(_, verdict)| matches!(verdict, AckKind::Term)) {
            // The dead letter is about to be the only copy.
            inbox.store.sync()?;
        }
        ended.into_iter().for_each(|(mark, verdict)| self.settle(mark, verdict, acks));
        self.inherited.retain(|ticket| matches!(ticket.try_wait(), Ok(None)));
        Ok(before - self.taken())
    }

    /// Takes out of the queue what no worker has begun, for the other hosts.
    ///
    /// A message with a key stays, since the queue would remember the key and drop the message if it came back. In the
    /// `last` round JetStream gets it back all the same, so that the next start need not sit out the ack wait.
    pub fn withdraw(&mut self, inbox: &Inbox, acks: &mut Acks, last: bool) -> Result<()> {
        let (Some(queue), mut withdrawn) = (&inbox.queue, Vec::new()) else { return Ok(()) };
        // Workers take from the other end. A message whose consumer is gone may have no other copy.
        for (&mark, entry) in self.entries.iter().rev().filter(|(_, entry)| entry.reply.is_some()) {
            let Some(copy) = queue.get(entry.ticket.id())? else { continue };
            let unbegun = matches!(copy.state(), State::Ready | State::Delayed);
            let goes = if copy.dedup().is_some() { last } else { unbegun && queue.remove(entry.ticket.id())? };
            withdrawn.extend(goes.then_some(mark));
        }
        // JetStream delivers them again in the order in which it gets them back.
        withdrawn.into_iter().rev().for_each(|mark| self.settle(mark, GIVE_BACK, acks));
        Ok(())
    }

    fn settle(&mut self, mark: Mark, verdict: AckKind, acks: &mut Acks) {
        let Some(Entry { size, reply, .. }) = self.entries.remove(&mark) else { return };
        self.bytes -= size;
        self.dead += usize::from(matches!(verdict, AckKind::Term));
        self.returned += usize::from(matches!(verdict, AckKind::Nak(_)));
        reply.into_iter().for_each(|reply| acks.add(mark, reply, verdict));
    }
}
