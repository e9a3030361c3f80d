//! `--from`: from the shared consumer to the local queue.
//!
//! A delivery is *waiting* until there is room for it, and then *held* until its ticket has an outcome. All that
//! time the bridge tells JetStream that work goes on, so only a host that is lost has its messages delivered again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::Subject;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures_util::{FutureExt, StreamExt};
use quoit::{Error, Filter, Outcome, Queue, State, Stats, Ticket, WhenFull};
use tokio::time::sleep;

use super::acks::{Acks, Verdict};
use super::jetstream::{Consumer, Route};
use super::landing::{Landed, Landing};
use super::link::{Link, SILENCE, TICK};
use super::pull::{Arrival, Mark, Puller};
use crate::terminal::{count, note, warn};

/// How many messages may be ready here, beyond those that this host finishes in about a second.
const RESERVE: usize = 32;
/// The most bytes that one request asks for.
const REQUEST_BYTES: usize = 4 << 20;
/// How many more bytes of the heap a message may take than it took on the wire.
const SLACK: usize = 4096;
/// How long a stopping bridge waits for running jobs and for the server.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ack {
    /// Once a local worker has finished it, so that a lost host loses nothing
    Finished,
    /// Once it is on this host's disk
    Stored,
}

#[derive(Clone, Copy, Debug)]
pub struct Intake {
    pub ahead: usize,
    pub ack: Ack,
    pub until_empty: bool,
}

struct Held {
    ticket: Ticket,
    size: usize,
    /// `None` once the consumer that delivered it is gone.
    reply: Option<Subject>,
    renewed: Instant,
}

struct Receiver<'a> {
    queue: &'a Queue,
    intake: Intake,
    link: Link,
    consumer: Consumer,
    puller: Puller,
    acks: Acks,
    landing: Landing,
    waiting: VecDeque<Arrival>,
    held: HashMap<Mark, Held>,
    held_bytes: usize,
    /// The highest sequence that has arrived. A higher one is no repeat.
    highest: u64,
    /// What was ready at the start. It counts as taken ahead, since a killed bridge may have left it.
    inherited: Vec<Ticket>,
    /// Messages finished lately; it decays to about a second's worth.
    pace: usize,
    /// When a message last moved.
    moved: Instant,
    /// Whether the store had no room for the last message.
    cramped: bool,
    received: usize,
    repeats: usize,
    returned: usize,
    dead: usize,
}

pub async fn run(queue: &Queue, link: Link, mut route: Route, intake: Intake) -> Result<()> {
    let leftovers = queue.ids(State::Ready, &Filter::new())?;
    let leftovers = leftovers.take(if intake.ack == Ack::Finished { intake.ahead } else { 0 });
    let mut receiver = Receiver {
        queue,
        intake,
        consumer: Consumer::default(),
        puller: Puller::new(&link.client),
        acks: Acks::new(&link.client),
        link,
        landing: Landing::new(queue)?,
        waiting: VecDeque::new(),
        held: HashMap::default(),
        held_bytes: 0,
        highest: 0,
        inherited: leftovers.filter_map(|id| queue.ticket(id).transpose()).collect::<quoit::Result<_>>()?,
        pace: 0,
        moved: Instant::now(),
        cramped: false,
        received: 0,
        repeats: 0,
        returned: 0,
        dead: 0,
    };
    receiver.carry(&mut route).await?;
    let Receiver { received, repeats, returned, dead, .. } = receiver;
    let (received, dead) = (count(received, "message"), count(dead, "dead letter"));
    note(format_args!("received {received}, gave back {returned}, and ignored {repeats} delivered again; {dead}"));
    let unsettled = receiver.held.len() + receiver.acks.owed();
    if unsettled > 0 {
        warn(format_args!("JetStream will deliver up to {} again", count(unsettled, "message")));
    }
    Ok(())
}

impl Receiver<'_> {
    async fn carry(&mut self, route: &mut Route) -> Result<()> {
        let client = self.link.client.clone();
        let mut deliveries = client.subscribe(format!("{}*", self.puller.inbox)).await?;
        let mut confirmations = client.subscribe(format!("{}*", self.acks.inbox)).await?;
        while let Some(consumer) = self.link.persist(async |client| route.consumer(client).await).await? {
            self.resume(consumer);
            let (mut healthy, mut chores, mut stopped) = (true, Instant::now(), None);
            while healthy {
                let now = Instant::now();
                while let Some(Some(message)) = deliveries.next().now_or_never() {
                    self.accept(message, now)?;
                }
                while let Some(Some(confirmation)) = confirmations.next().now_or_never() {
                    self.acks.confirm(&confirmation);
                }
                self.collect(now)?;
                let is_closed = self.queue.is_closed() || self.is_deleted();
                match (self.link.is_stopping(), is_closed) {
                    (false, false) => {
                        self.land(now)?;
                        self.ask().await?;
                    }
                    // What it gave back would come here again.
                    _ if self.puller.is_asking() => {}
                    (true, _) => self.withdraw()?,
                    (false, true) => self.give_back_waiting(),
                }
                self.acks.send(&client).await?;

                let at_rest = self.held.is_empty() && self.waiting.is_empty() && self.acks.owed() == 0;
                if self.link.is_stopping() {
                    let late = now > *stopped.get_or_insert(now) + GRACE || self.link.signals > 1;
                    if late || (at_rest && !self.puller.is_asking()) {
                        return Ok(());
                    }
                }
                if is_closed && at_rest && !self.puller.is_asking() {
                    // This fails if it has been deleted instead.
                    self.queue.estimate()?;
                    note(format_args!("queue {:?} is closed; other messages stay in the stream", self.queue.name()));
                    return Ok(());
                }
                let is_chore_time = now >= chores;
                if is_chore_time {
                    chores = now + TICK;
                    self.pace = self.pace * 9 / 10;
                    self.link.check_store()?;
                    self.renew(now).await?;
                }
                let may_end = self.intake.until_empty && at_rest && (self.puller.take_ran_dry() || is_chore_time);
                if may_end && self.consumer.is_drained(&client).await {
                    return Ok(());
                }
                healthy = !self.puller.is_broken(now) && !self.acks.is_overdue(now);
                // Tickets are polled, which spares the workers a wake-up call for each message.
                let idle = self.puller.is_asking() && at_rest && self.inherited.is_empty();
                let nap = if idle { TICK } else { ((now - self.moved) / 8).min(TICK / 4) };
                tokio::select! {
                    biased;
                    lost = self.link.listen() => healthy &= !lost?,
                    message = deliveries.next() => {
                        self.accept(message.context("the connection is closed")?, Instant::now())?;
                    }
                    Some(confirmation) = confirmations.next() => self.acks.confirm(&confirmation),
                    () = sleep(nap) => {}
                }
            }
            // A consumer that fails each request at once must not be asked without a break.
            sleep(TICK).await;
        }
        Ok(())
    }

    fn resume(&mut self, consumer: Consumer) {
        self.puller.reset();
        self.acks.rewind();
        if consumer.created != self.consumer.created {
            self.acks.forget();
            self.waiting.clear();
            self.held.values_mut().for_each(|held| held.reply = None);
        }
        self.consumer = consumer;
    }

    fn accept(&mut self, message: async_nats::Message, now: Instant) -> Result<()> {
        let Some(arrival) = self.puller.accept(message, now)? else { return Ok(()) };
        if arrival.mark.sequence > self.highest || !self.is_repeat(&arrival) {
            self.highest = self.highest.max(arrival.mark.sequence);
            self.waiting.push_back(arrival);
        }
        Ok(())
    }

    /// Deals with a delivery of a message that is here already, or is done.
    fn is_repeat(&mut self, arrival: &Arrival) -> bool {
        if let Some(held) = self.held.get_mut(&arrival.mark) {
            (held.reply, held.renewed) = (Some(arrival.reply.clone()), arrival.at);
        } else if let Some(verdict) = self.acks.recall(arrival.mark) {
            self.acks.add(arrival.mark, arrival.reply.clone(), verdict);
        } else if self.waiting.back().is_none_or(|last| last.mark.sequence < arrival.mark.sequence)
            || self.waiting.iter().all(|waiting| waiting.mark != arrival.mark)
        {
            return false;
        }
        self.repeats += 1;
        true
    }

    /// Half the heap is left for results, notes and local producers.
    fn spare_bytes(&self) -> usize {
        (self.queue.store().heap_size() / 2).max(1).saturating_sub(self.held_bytes)
    }

    /// Moves waiting messages to the queue. It stops in time for the chores, since each may need a sync.
    fn land(&mut self, now: Instant) -> Result<()> {
        let left_waiting = self.waiting.len() - self.harmless()?;
        while self.waiting.len() > left_waiting && self.spare_bytes() > 0 && now.elapsed() < TICK {
            if self.intake.ack == Ack::Stored {
                let stored = self.landing.store(self.waiting.range(..self.waiting.len() - left_waiting))?;
                self.waiting.drain(..stored).for_each(|done| self.acks.add(done.mark, done.reply, Verdict::Done));
                if stored > 0 {
                    (self.received, self.moved, self.cramped) = (self.received + stored, now, false);
                    continue;
                }
            }
            let Some(arrival) = self.waiting.pop_front() else { break };
            if self.held.contains_key(&arrival.mark) {
                continue;
            }
            match self.landing.submit(&arrival)? {
                Landed::Full => {
                    self.waiting.push_front(arrival);
                    break;
                }
                Landed::Queued(ticket) if self.intake.ack == Ack::Finished => {
                    let Arrival { mark, reply, message, renewed, .. } = arrival;
                    self.held_bytes += message.length;
                    self.held.insert(mark, Held { ticket, size: message.length, reply: Some(reply), renewed });
                }
                Landed::Expired => self.acks.add(arrival.mark, arrival.reply, Verdict::Done),
                landed => {
                    let dead = matches!(landed, Landed::Dead);
                    self.queue.store().sync()?;
                    self.dead += usize::from(dead);
                    self.acks.add(arrival.mark, arrival.reply, if dead { Verdict::Dead } else { Verdict::Done });
                }
            }
            (self.received, self.moved, self.cramped) = (self.received + 1, now, false);
        }
        // A store that stays full must not keep from the other hosts what it cannot take.
        if self.waiting.front().is_some_and(|first| now > first.at.max(self.moved) + SILENCE) {
            if !std::mem::replace(&mut self.cramped, true) && self.held.is_empty() {
                let (what, why) = (if self.is_at_limit()? { "queue" } else { "store" }, self.queue.why_full()?);
                warn(format_args!("the {what} is full, so messages stay in the stream until there is room: {why}"));
            }
            self.give_back_waiting();
        }
        Ok(())
    }

    fn is_at_limit(&self) -> Result<bool> {
        Ok(self.below_limit(&self.queue.stats()?) == 0)
    }

    /// How many more messages the queue's limit allows.
    fn below_limit(&self, stats: &Stats) -> usize {
        let messages = stats.ready + stats.delayed + stats.in_flight + stats.dead;
        self.queue.limit().map_or(usize::MAX, |limit| limit.saturating_sub(messages))
    }

    /// How many of the waiting messages can land without pushing others out. A queue that drops its oldest is never
    /// full, so the stream's whole backlog would run through it, and be lost.
    fn harmless(&self) -> Result<usize> {
        if self.waiting.is_empty() || self.queue.when_full() != WhenFull::DropOldest {
            return Ok(self.waiting.len());
        }
        let stats = self.queue.stats()?;
        let slots = self.below_limit(&stats).min(stats.capacity.saturating_sub(stats.slots_used));
        let mut bytes = self.queue.store().heap_size().saturating_sub(stats.heap_used);
        let fits =
            |arrival: &&Arrival| bytes.checked_sub(arrival.message.length + SLACK).map(|left| bytes = left).is_some();
        // With nothing ready there is nothing to drop.
        Ok(self.waiting.iter().take(slots).take_while(fits).count().max(usize::from(stats.ready == 0)))
    }

    fn is_deleted(&self) -> bool {
        matches!(self.queue.estimate(), Err(Error::Deleted { .. }))
    }

    fn give_back_waiting(&mut self) {
        self.waiting.drain(..).for_each(|unwanted| self.acks.add(unwanted.mark, unwanted.reply, Verdict::Returned));
    }

    /// Acknowledges the messages that have an outcome.
    fn collect(&mut self, now: Instant) -> Result<()> {
        let mut ended = Vec::new();
        for (&mark, held) in &self.held {
            match held.ticket.try_wait()? {
                Some(Outcome::Dead(..)) => ended.push((mark, Verdict::Dead)),
                // Nobody meant to deal with it, and the stream has the only other copy.
                Some(Outcome::Removed) if self.is_deleted() => ended.push((mark, Verdict::Returned)),
                Some(_) => ended.push((mark, Verdict::Done)),
                None => {}
            }
        }
        if ended.iter().any(|(_, verdict)| *verdict == Verdict::Dead) {
            // The dead letter is about to be the only copy.
            self.queue.store().sync()?;
        }
        let before = self.inherited.len();
        self.inherited.retain(|ticket| matches!(ticket.try_wait(), Ok(None)));
        let finished = ended.len() + before - self.inherited.len();
        if finished > 0 {
            (self.pace, self.moved) = (self.pace + finished, now);
        }
        ended.sort_unstable_by_key(|(mark, _)| mark.sequence);
        ended.into_iter().for_each(|(mark, verdict)| self.settle(mark, verdict));
        Ok(())
    }

    fn settle(&mut self, mark: Mark, verdict: Verdict) {
        let Some(Held { size, reply, .. }) = self.held.remove(&mark) else { return };
        self.held_bytes -= size;
        self.dead += usize::from(verdict == Verdict::Dead);
        self.returned += usize::from(verdict == Verdict::Returned);
        if let Some(reply) = reply {
            self.acks.add(mark, reply, verdict);
        }
    }

    /// Asks for as many messages as this host should have, so that a slow one leaves work to the others.
    async fn ask(&mut self) -> Result<()> {
        let Intake { ahead, ack, .. } = self.intake;
        let bytes = self.spare_bytes().min(REQUEST_BYTES);
        if self.puller.is_asking() || !self.waiting.is_empty() || bytes == 0 || self.acks.owed() > 2 * ahead {
            return Ok(());
        }
        // This leaves out those that an idle worker has passed since they wait for their turn, so they keep no other group out.
        let ready = self.queue.estimate()?;
        let (wanted, taken) = match ack {
            Ack::Finished => (ahead.min(RESERVE + self.pace), self.held.len() + self.inherited.len()),
            Ack::Stored => (ahead, self.queue.ready()?),
        };
        let ready = ready.min(taken);
        let room = wanted.saturating_sub(ready).min(ahead.saturating_sub(taken));
        if room > 0 && (4 * room >= wanted || ready == 0) {
            self.puller.ask(&self.link.client, &self.consumer, if self.cramped { 1 } else { room }, bytes).await?;
        }
        Ok(())
    }

    /// Tells JetStream that work goes on.
    async fn renew(&mut self, now: Instant) -> Result<()> {
        let period = Duration::from_nanos(self.consumer.config.ack_wait) / 3;
        let held = self.held.values_mut().filter_map(|held| Some((held.reply.as_ref()?, &mut held.renewed)));
        for (reply, renewed) in held.chain(self.waiting.iter_mut().map(|one| (&one.reply, &mut one.renewed))) {
            if now >= *renewed + period {
                *renewed = now;
                self.link.client.publish(reply.clone(), Bytes::from_static(b"+WPI")).await?;
            }
        }
        Ok(())
    }

    /// Takes out of the queue what no worker has begun, for the other hosts.
    fn withdraw(&mut self) -> Result<()> {
        // A message whose consumer is gone may have no other copy.
        let returnable = self.held.iter().filter(|(_, held)| held.reply.is_some());
        let mut marks: Vec<_> = returnable.map(|(mark, held)| (*mark, held.ticket.id())).collect();
        // Workers take from the other end.
        marks.sort_unstable_by_key(|(mark, _)| std::cmp::Reverse(mark.sequence));
        let (mut withdrawn, mut staying_groups) = (Vec::new(), HashSet::default());
        for (mark, id) in marks {
            let Some(copy) = self.queue.get(id)? else { continue };
            // The queue would remember the key, and drop the message as a duplicate if it came back. And a message must not leave
            // while a later one of its group stays.
            let stays = copy.dedup().is_some() || copy.group().is_some_and(|group| staying_groups.contains(group));
            if stays {
                staying_groups.extend(copy.group().map(String::from));
            } else if matches!(copy.state(), State::Ready | State::Delayed) && self.queue.remove(id)? {
                withdrawn.push(mark);
            }
        }
        // JetStream delivers them again in the order in which it gets them back.
        withdrawn.into_iter().rev().for_each(|mark| self.settle(mark, Verdict::Returned));
        self.give_back_waiting();
        Ok(())
    }
}
