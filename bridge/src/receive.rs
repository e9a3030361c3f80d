//! `--from`: from the shared consumer to the inbox.
//!
//! A delivery is *waiting* until there is room for it, and then *held* until its ticket has an outcome. All that
//! time the bridge tells JetStream that work goes on, so only a host that is lost has its messages delivered again.
//!
//! After a start or an outage, the consumer may count messages as delivered that never got here. It sends those again after its ack wait,
//! and new ones meanwhile. So while that *doubt* lasts, a message that must keep its order waits, and all land sorted.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::jetstream::AckKind;
use async_nats::jetstream::consumer::{Info, PullConsumer};
use futures_util::{FutureExt, StreamExt};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use crate::acks::{Acks, GIVE_BACK};
use crate::count;
use crate::held::Held;
use crate::inbox::{Inbox, Landed};
use crate::link::{Link, SILENCE, TICK};
use crate::options::{Ack, Options};
use crate::pull::{Arrival, Puller};
use crate::route::Route;
use crate::search::Search;

/// How many messages may be ready here, beyond those that this host finishes in about a second.
const RESERVE: usize = 32;
/// The most bytes that one request asks for.
const REQUEST_BYTES: usize = 4 << 20;
/// How long a stopping bridge waits for running jobs and for the server.
const GRACE: Duration = Duration::from_secs(5);
/// How late the server may be in noticing that an ack wait is over.
const LATENESS: Duration = Duration::from_secs(1);

struct Receiver {
    inbox: Inbox,
    link: Link,
    ahead: usize,
    puller: Puller,
    acks: Acks,
    search: Search,
    /// In the stream's order.
    waiting: VecDeque<Arrival>,
    held: Held,
    /// When the last of the messages that are in doubt is due again.
    doubt: Option<Instant>,
    /// Messages finished lately; it decays to about a second's worth.
    pace: usize,
    /// When a message last moved.
    moved: Instant,
    /// Whether the store had no room for the last message.
    cramped: bool,
    received: usize,
    repeats: usize,
}

pub async fn run(inbox: Inbox, link: Link, mut route: Route<'_>, options: &Options) -> Result<()> {
    let (ahead, mut held) = (options.ahead.into(), Held::default());
    if let (Some(queue), Ack::Finished) = (&inbox.queue, inbox.ack) {
        held.inherit(queue, ahead)?;
    }
    let mut receiver = Receiver {
        inbox,
        link,
        ahead,
        puller: Puller::new(route.context.clone()),
        acks: Acks::default(),
        search: Search::new(),
        waiting: VecDeque::new(),
        held,
        doubt: None,
        pace: 0,
        moved: Instant::now(),
        cramped: false,
        received: 0,
        repeats: 0,
    };
    receiver.carry(&mut route, options).await?;
    let Receiver { link, held, acks, received, repeats, .. } = receiver;
    let (received, returned, dead) = (count(received, "message"), held.returned, count(held.dead, "dead letter"));
    (link.note)(format!("received {received}, gave back {returned}, and ignored {repeats} delivered again; {dead}"));
    let unsettled = held.len() + acks.owed();
    if unsettled > 0 {
        link.warn(format!("JetStream will deliver up to {} again", count(unsettled, "message")));
    }
    Ok(())
}

/// The shortest and the longest time for which a consumer waits for word of a message.
fn ack_waits(consumer: &Info) -> (Duration, Duration) {
    let wait = consumer.config.ack_wait;
    consumer.config.backoff.iter().fold((wait, wait), |(least, most), &wait| (least.min(wait), most.max(wait)))
}

impl Receiver {
    async fn carry(&mut self, route: &mut Route<'_>, options: &Options) -> Result<()> {
        let (client, context, mut created) = (self.link.client.clone(), route.context.clone(), None);
        let mut deliveries = client.subscribe(format!("{}*", self.puller.inbox)).await?;
        let (mut lost, mut reported) = (0, String::new());
        let mut find = async || {
            let stream = route.stream().await?;
            route.consumer(&stream).await
        };
        while let Some(consumer) = self.link.persist(&mut find).await? {
            let (info, mut resumed) = (consumer.cached_info(), false);
            let (mut healthy, mut chores, mut stopped) = (true, Instant::now(), None);
            while healthy {
                let now = Instant::now();
                while let Some(Some(message)) = unconstrained(deliveries.next()).now_or_never() {
                    self.accept(message, now)?;
                }
                if !std::mem::replace(&mut resumed, true) {
                    self.resume(info, created.replace(info.created) == Some(info.created), lost);
                }
                if let ended @ 1.. = self.held.collect(&self.inbox, &mut self.acks)? {
                    (self.pace, self.moved) = (self.pace + ended, now);
                }
                let is_closed =
                    self.inbox.queue.as_ref().is_some_and(|queue| queue.is_closed()) || self.inbox.is_deleted();
                match (self.link.is_stopping(), is_closed) {
                    (false, false) => {
                        healthy = self.look_for_unreadable((&context, info, &options.subject)).await;
                        self.land(now)?;
                        self.acks.send(&client).await?;
                        self.ask(&consumer, now).await?;
                    }
                    // What it gave back would come here again.
                    _ if self.puller.is_asking() => {}
                    (true, _) => self.withdraw(false)?,
                    (false, true) => self.give_back(|_, _| true),
                }
                self.acks.send(&client).await?;

                let at_rest = self.held.len() == 0 && self.waiting.is_empty() && self.acks.owed() == 0;
                if self.link.is_stopping() && (now > *stopped.get_or_insert(now) + GRACE || self.link.signals > 1) {
                    self.withdraw(true)?;
                    self.acks.send(&client).await?;
                    _ = timeout(5 * TICK, client.flush()).await;
                    return Ok(());
                }
                if (self.link.is_stopping() || is_closed) && at_rest && !self.puller.is_asking() {
                    if let Some(queue) = self.inbox.queue.as_ref().filter(|_| is_closed) {
                        // This fails if it has been deleted instead.
                        queue.estimate()?;
                        (self.link.note)(format!(
                            "queue {:?} is closed; other messages stay in the stream",
                            queue.name()
                        ));
                    }
                    return Ok(());
                }
                let is_chore_time = now >= chores;
                if is_chore_time {
                    (chores, self.pace) = (now + TICK, self.pace * 9 / 10);
                    (self.link.check_store)()?;
                    self.renew(ack_waits(info).0 / 3, now).await?;
                }
                let may_end =
                    options.until_empty && at_rest && (std::mem::take(&mut self.puller.ran_dry) || is_chore_time);
                if may_end
                    && consumer.get_info().await.is_ok_and(|all| all.num_pending == 0 && all.num_ack_pending == 0)
                {
                    return Ok(());
                }
                if let Some(failure) = self.puller.failure(now) {
                    if std::mem::replace(&mut reported, failure.into()) != failure {
                        self.link.warn(format!("a request for messages failed: {failure}; still trying"));
                    }
                    break;
                }
                // Tickets are polled, which spares the workers a wake-up call for each message.
                let idle = self.puller.is_asking() && at_rest && self.held.taken() == 0;
                let nap = if idle { TICK } else { (now.saturating_duration_since(self.moved) / 8).min(TICK / 4) };
                tokio::select! {
                    biased;
                    cut = self.link.listen() => healthy &= !cut?,
                    confirmed = self.acks.confirm() => healthy &= confirmed,
                    message = deliveries.next() => self.accept(message.context("the connection is closed")?, Instant::now())?,
                    () = std::future::ready(()), if self.search.is_going() && !is_closed && stopped.is_none() => {}
                    () = sleep(nap) => {}
                }
            }
            lost = self.puller.reset();
            // A consumer that fails each request at once must not be asked without a break.
            sleep(TICK).await;
        }
        Ok(())
    }

    fn resume(&mut self, consumer: &Info, is_the_same: bool, lost: usize) {
        self.acks.rewind(is_the_same);
        if !is_the_same {
            self.waiting.clear();
            self.held.forget_consumer();
            self.search = Search::new();
        }
        // Even if the counts agree, since what has arrived meanwhile is not in the consumer's.
        self.doubt = (consumer.num_ack_pending > 0).then(|| Instant::now() + ack_waits(consumer).1 + LATENESS);
        if lost > 0 && is_the_same && self.missing(consumer) > 0 {
            self.search.extend(consumer, lost);
        }
    }

    /// How many messages the consumer has delivered that are not here. They are lost, or at other hosts.
    fn missing(&mut self, consumer: &Info) -> usize {
        consumer.num_ack_pending.saturating_sub(self.held.replies().count() + self.waiting.len())
    }

    /// Says whether JetStream answers.
    async fn look_for_unreadable(&mut self, place: (&async_nats::jetstream::Context, &Info, &str)) -> bool {
        if self.search.is_going() {
            let here = |mark| self.held.has(mark) || self.waiting.binary_search_by_key(&mark, |one| one.mark).is_ok();
            let Ok(found) = self.search.step(place, here, &mut self.acks).await else { return false };
            found.into_iter().for_each(|arrival| self.enqueue(arrival));
            // What it gives back comes before any new message.
            self.puller.past_repeats.take_if(|_| self.search.is_recalling());
        }
        true
    }

    fn accept(&mut self, message: async_nats::Message, now: Instant) -> Result<()> {
        self.puller.accept(message, now)?.into_iter().for_each(|arrival| self.enqueue(arrival));
        Ok(())
    }

    /// Adds an arrival to those that wait, unless it is here already, or is done.
    fn enqueue(&mut self, arrival: Arrival) {
        if self.held.repeat(&arrival) {
            // Its ticket will settle it.
        } else if let Some(verdict) = self.acks.recall(arrival.mark) {
            self.acks.add(arrival.mark, arrival.reply, verdict);
        } else if self.waiting.back().is_none_or(|last| last.mark < arrival.mark) {
            return self.waiting.push_back(arrival);
        } else if let Err(place) = self.waiting.binary_search_by_key(&arrival.mark, |waiting| waiting.mark) {
            return self.waiting.insert(place, arrival);
        }
        self.repeats += 1;
    }

    /// Half the heap is left for results, notes and local producers.
    fn spare_bytes(&self) -> usize {
        let half = self.inbox.queue.as_ref().map_or(REQUEST_BYTES, |queue| queue.store().heap_size() / 2);
        half.max(1).saturating_sub(self.held.bytes)
    }

    fn is_in_doubt(&self, arrival: &Arrival) -> bool {
        self.doubt.is_some() && self.inbox.keeps_order(arrival)
    }

    /// Moves waiting messages to the inbox. It stops in time for the chores, since each may need a sync.
    fn land(&mut self, now: Instant) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let sure = self.waiting.iter().take_while(|arrival| !self.is_in_doubt(arrival)).count();
        let (stay, start) = (self.waiting.len() - sure.min(self.inbox.harmless(self.waiting.iter())?), Instant::now());
        while self.waiting.len() > stay && self.spare_bytes() > 0 && start.elapsed() < TICK {
            let batch = self.waiting.range(..self.waiting.len() - stay);
            let stored = if self.inbox.ack == Ack::Stored { self.inbox.store(batch)? } else { 0 };
            self.waiting.drain(..stored).for_each(|done| self.acks.add(done.mark, done.reply, AckKind::Ack));
            if stored == 0 {
                let Some(arrival) = self.waiting.pop_front() else { break };
                match self.inbox.land(&arrival)? {
                    Landed::Queued(ticket) => self.held.add(arrival, ticket),
                    Landed::Done => self.acks.add(arrival.mark, arrival.reply, AckKind::Ack),
                    Landed::Dead => {
                        self.held.dead += 1;
                        self.acks.add(arrival.mark, arrival.reply, AckKind::Term);
                    }
                    Landed::Full => {
                        self.waiting.push_front(arrival);
                        break;
                    }
                }
            }
            self.received += stored.max(1);
            (self.moved, self.cramped) = (now, false);
        }
        // A store that stays full must not keep from the other hosts what it cannot take.
        if self
            .waiting
            .front()
            .is_some_and(|first| now > first.at.max(self.moved) + SILENCE && !self.is_in_doubt(first))
        {
            if !std::mem::replace(&mut self.cramped, true) && self.held.len() == 0 {
                self.link.warn(format!("{}; messages stay in the stream until there is room", self.inbox.why_full()?));
            }
            // The others would come back in another order.
            self.give_back(|inbox, arrival| !inbox.keeps_order(arrival) && arrival.unreadable.is_none());
        }
        Ok(())
    }

    fn give_back(&mut self, unwanted: impl Fn(&Inbox, &Arrival) -> bool) {
        self.waiting.retain(|arrival| {
            let goes = unwanted(&self.inbox, arrival);
            if goes {
                self.acks.add(arrival.mark, arrival.reply.clone(), GIVE_BACK);
            }
            !goes
        });
    }

    /// Asks for as many messages as this host should have, so that a slow one leaves work to the others.
    async fn ask(&mut self, consumer: &PullConsumer, now: Instant) -> Result<()> {
        self.doubt.take_if(|due| self.puller.past_repeats > Some(*due));
        if self.puller.is_asking() || self.search.is_recalling() {
            return Ok(());
        }
        if let (Some(first), Some(due)) = (self.waiting.front(), self.doubt)
            && self.is_in_doubt(first)
            && let Ok(info) = consumer.get_info().await
        {
            match self.missing(&info) {
                0 => (self.doubt, self.moved) = (None, now),
                // Until they are due, a request would bring only new messages.
                _ if self.puller.past_repeats.is_some() && now <= due => {}
                missing => self.puller.ask(consumer, missing.min(self.ahead), REQUEST_BYTES).await?,
            }
        }
        let bytes = self.spare_bytes().min(REQUEST_BYTES);
        if !self.waiting.is_empty() || bytes == 0 || self.acks.owed() > 2 * self.ahead {
            return Ok(());
        }
        let (wanted, taken) = match (self.inbox.ack, &self.inbox.queue) {
            (Ack::Finished, _) => (self.ahead.min(RESERVE + self.pace), self.held.taken()),
            (Ack::Stored, queue) => (self.ahead, queue.as_ref().map_or(Ok(0), |queue| queue.ready())?),
        };
        // This leaves out those that an idle worker has passed since they wait for their turn, so they keep no other group out.
        let ready = self.inbox.queue.as_ref().map_or(Ok(0), |queue| queue.estimate())?.min(taken);
        let room = wanted.saturating_sub(ready).min(self.ahead.saturating_sub(taken));
        if room > 0 && (4 * room >= wanted || ready == 0) {
            self.puller.ask(consumer, if self.cramped { 1 } else { room }, bytes).await?;
        }
        Ok(())
    }

    /// Tells JetStream that work goes on.
    async fn renew(&mut self, period: Duration, now: Instant) -> Result<()> {
        let waiting = self.waiting.iter_mut().map(|one| (&one.reply, &mut one.renewed));
        for (reply, renewed) in self.held.replies().chain(waiting) {
            if now >= *renewed + period {
                *renewed = now;
                self.link.client.publish(reply.clone(), AckKind::Progress.into()).await?;
            }
        }
        Ok(())
    }

    fn withdraw(&mut self, last: bool) -> Result<()> {
        self.held.withdraw(&self.inbox, &mut self.acks, last)?;
        self.give_back(|_, _| true);
        Ok(())
    }
}
