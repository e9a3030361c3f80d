//! `--to`: from the local queue to the stream.
//!
//! A message is held only while the server is answering. At any trouble all are released, so that an outage costs no
//! attempts even if the bridge is killed during it.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::Subject;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use quoit::{Consumer, Delivery, Error, Id, OwnedDelivery, Pollable, Queue};
use serde::Deserialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{interval, sleep_until};

use super::jetstream::{ApiError, Route, Stream};
use super::link::{Link, SILENCE, TICK};
use super::wire;
use crate::terminal::{count, note, warn};

/// No more is taken while this many bytes are unacknowledged.
const BYTES_AHEAD: usize = 4 << 20;
/// JetStream's limit on a message's headers.
const LONGEST_HEADERS: usize = 65_535;
/// What a stream's `max_bytes` counts for a message, beside its subject, headers and body.
const RECORD_OVERHEAD: usize = 34;
/// The waits after a refusal, which double from the first to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(500);
/// A full stream is reported at most this often.
const REMINDER: Duration = Duration::from_secs(60);

// JetStream's error codes.
const MESSAGE_TOO_LARGE: u32 = 10054;
const HEADERS_TOO_LARGE: u32 = 10097;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Receipt {
    seq: u64,
    duplicate: bool,
    error: Option<ApiError>,
}

/// The local consumer, in the event loop.
struct Source {
    consumer: Consumer,
    ready: AsyncFd<Pollable>,
}

impl Source {
    fn new(queue: &Queue) -> Result<Self> {
        let consumer = queue.consumer("bridge")?;
        // SAFETY: a `Pollable` owns its descriptor, and never replaces it.
        let ready = unsafe { AsyncFd::register_with_interest(consumer.pollable()?, Interest::READABLE) };
        Ok(Self { ready: ready.map_err(std::io::Error::from)?, consumer })
    }

    fn try_take(&self) -> quoit::Result<Option<OwnedDelivery>> {
        Ok(self.consumer.try_take()?.map(Delivery::into_owned))
    }

    /// `None` if the queue is closed and has drained. It is safe to cancel.
    async fn take(&self) -> Result<Option<OwnedDelivery>> {
        loop {
            let mut ready = self.ready.readable().await?;
            match ready.get_inner().attempt(|| self.try_take()) {
                Ok(None) => ready.clear_ready(),
                taken => return unless_closed(taken),
            }
        }
    }
}

/// A closed queue that has drained has nothing to take.
fn unless_closed(taken: quoit::Result<Option<OwnedDelivery>>) -> Result<Option<OwnedDelivery>> {
    match taken {
        Err(Error::Closed { .. }) => Ok(None),
        other => Ok(other?),
    }
}

/// A message that was removed or taken over meanwhile needs nothing more.
fn settled(result: quoit::Result<()>) -> Result<()> {
    match result {
        Err(Error::Lost) => Ok(()),
        other => Ok(other?),
    }
}

struct Sender<'a> {
    queue: &'a Queue,
    link: Link,
    source: Source,
    subject: Subject,
    /// A receipt comes to this, followed by the message's id.
    inbox: String,
    /// The messages that await a receipt, with their sizes.
    pending: HashMap<Id, (OwnedDelivery, usize)>,
    bytes: usize,
    /// Released messages whose receipts came after all. On a slow link, sending them again would never end.
    stored: HashSet<Id>,
    /// How many may be pending. It starts at one after trouble, and grows with each receipt, up to `ahead`.
    window: usize,
    ahead: usize,
    /// When the last receipt came, or the wait for one began.
    heard: Instant,
    pause: Duration,
    paused_until: Option<Instant>,
    reminded: Option<Instant>,
    sent: usize,
    duplicates: usize,
    dead: usize,
}

pub async fn run(queue: &Queue, link: Link, mut route: Route, ahead: usize, until_empty: bool) -> Result<()> {
    let mut sender = Sender {
        queue,
        inbox: link.client.new_inbox() + ".",
        link,
        source: Source::new(queue)?,
        subject: route.subject.as_str().into(),
        pending: HashMap::new(),
        bytes: 0,
        stored: HashSet::new(),
        window: 1,
        ahead,
        heard: Instant::now(),
        pause: FIRST_PAUSE,
        paused_until: None,
        reminded: None,
        sent: 0,
        duplicates: 0,
        dead: 0,
    };
    let carried = sender.carry(&mut route, until_empty).await;
    carried.and(sender.let_go())?;
    // After a power cut, unsynced finishes would be sent again.
    queue.store().sync()?;
    let Sender { sent, duplicates, dead, .. } = sender;
    let (sent, dead) = (count(sent, "message"), count(dead, "dead letter"));
    note(format_args!("sent {sent}, of which the stream already had {duplicates}; {dead}"));
    Ok(())
}

impl Sender<'_> {
    async fn carry(&mut self, route: &mut Route, until_empty: bool) -> Result<()> {
        let mut receipts = self.link.client.subscribe(format!("{}*", self.inbox)).await?;
        let mut tick = interval(TICK);
        while let Some(stream) = self.link.persist(async |client| route.stream(client).await).await? {
            while let Some(Some(late)) = receipts.next().now_or_never() {
                self.settle(&late)?;
            }
            let mut healthy = true;
            while healthy {
                while self.has_room()
                    && let Some(delivery) = unless_closed(self.source.try_take())?
                {
                    self.publish(delivery, &stream).await?;
                }
                let drained = until_empty && self.pending.is_empty() && self.is_empty()?;
                if drained || self.link.signals > usize::from(!self.pending.is_empty()) {
                    return Ok(());
                }
                let (has_room, resume) = (self.has_room(), self.paused_until);
                tokio::select! {
                    biased;
                    lost = self.link.listen() => healthy = !lost?,
                    _ = tick.tick() => {
                        // The lease may have changed.
                        tick.reset_after(self.queue.lease().map_or(TICK, |lease| (lease / 4).min(TICK)));
                        self.link.check_store()?;
                        self.pending.values().try_for_each(|(delivery, _)| settled(delivery.progress()))?;
                        healthy = self.pending.is_empty() || self.heard.elapsed() < SILENCE;
                    }
                    // While receipts are due, each is a chance to take more, and producers need not wake the bridge.
                    taken = self.source.take(), if has_room && self.pending.is_empty() => {
                        let Some(delivery) = taken? else {
                            note(format_args!("queue {:?} is closed, and has drained", self.queue.name()));
                            return Ok(());
                        };
                        self.publish(delivery, &stream).await?;
                    }
                    receipt = receipts.next() => {
                        healthy = self.settle(&receipt.context("the connection is closed")?)?;
                        while let Some(Some(receipt)) = receipts.next().now_or_never() {
                            healthy &= self.settle(&receipt)?;
                        }
                    }
                    () = async { sleep_until(resume.unwrap_or_else(Instant::now).into()).await }, if resume.is_some() => {
                        self.paused_until = None;
                    }
                }
            }
            self.let_go()?;
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        let open = self.paused_until.is_none() && !self.link.is_stopping();
        open && self.pending.len() < self.window && self.bytes < BYTES_AHEAD && self.link.is_connected()
    }

    fn is_empty(&self) -> Result<bool> {
        let stats = self.queue.stats()?;
        Ok(stats.ready + stats.delayed + stats.in_flight == 0)
    }

    fn let_go(&mut self) -> Result<()> {
        (self.bytes, self.window) = (0, 1);
        self.pending.drain().try_for_each(|(_, (delivery, _))| settled(delivery.release()))
    }

    /// Why a message with headers of `head` bytes could never be stored.
    fn excess(&self, head: usize, size: usize, stream: &Stream) -> Option<String> {
        let limit = |setting: i64| usize::try_from(setting).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let limits = [
            ("the server's max_payload", size, self.link.client.max_payload()),
            ("the stream's max_msg_size", size, limit(stream.max_msg_size)),
            ("the stream's max_bytes", size + self.subject.len() + RECORD_OVERHEAD, limit(stream.max_bytes) - 1),
            ("JetStream's limit on headers", head, LONGEST_HEADERS),
        ];
        let (name, size, limit) = limits.into_iter().find(|&(_, size, limit)| size > limit)?;
        Some(format!("too large for NATS: it needs {size} bytes, and {name} allows {limit}"))
    }

    async fn publish(&mut self, delivery: OwnedDelivery, stream: &Stream) -> Result<()> {
        let id = delivery.id();
        if !self.stored.is_empty() && self.stored.remove(&id) {
            self.sent += 1;
            return settled(delivery.finish());
        }
        let reply = format!("{}{id}", self.inbox);
        let (headers, head) = wire::headers(&delivery, &reply[self.inbox.len()..]);
        let size = head + delivery.body().len();
        if let Some(reason) = self.excess(head, size, stream) {
            return self.reject(delivery, &reason);
        }
        let body = Bytes::copy_from_slice(delivery.body());
        if self.pending.is_empty() {
            self.heard = Instant::now();
        }
        self.bytes += size;
        // The same message is here already if its lease ended, or someone requeued it.
        self.bytes -= self.pending.insert(id, (delivery, size)).map_or(0, |(_, size)| size);
        let published = self.link.client.publish_with_reply_and_headers(self.subject.clone(), reply, headers, body);
        published.await.context("cannot publish")
    }

    fn reject(&mut self, delivery: OwnedDelivery, reason: &str) -> Result<()> {
        warn(format_args!("message {} is a dead letter: {reason}", delivery.id()));
        self.dead += 1;
        settled(delivery.dead_letter(reason))
    }

    /// Acts on a receipt, and says whether the stream is still there.
    fn settle(&mut self, reply: &async_nats::Message) -> Result<bool> {
        let id = reply.subject.get(self.inbox.len()..).and_then(|id| id.parse().ok());
        // A status has no body. A plain subscriber to the subject may also answer, with anything.
        let receipt: Receipt = serde_json::from_slice(&reply.payload).unwrap_or_default();
        // A cluster can call a message a duplicate, with no number, before it has stored the first copy.
        let stored = receipt.seq > 0 && receipt.error.is_none();
        let from_stream = stored || receipt.duplicate || receipt.error.is_some();
        let Some(id) = id.filter(|_| from_stream) else { return Ok(reply.status.is_none()) };
        let Some((delivery, size)) = self.pending.remove(&id) else {
            if self.stored.len() >= self.ahead {
                self.stored.clear();
            }
            self.stored.extend(stored.then_some(id));
            return Ok(true);
        };
        (self.bytes, self.heard) = (self.bytes - size, Instant::now());
        if stored {
            self.sent += 1;
            self.duplicates += usize::from(receipt.duplicate);
            (self.window, self.pause) = ((self.window + 1).min(self.ahead), FIRST_PAUSE);
            return settled(delivery.finish()).map(|()| true);
        }
        match receipt.error {
            Some(ApiError { err_code: MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE, description }) => {
                self.reject(delivery, &format!("too large for NATS: {description}"))?;
            }
            refusal => {
                settled(delivery.release())?;
                self.back_off(refusal);
            }
        }
        Ok(true)
    }

    fn back_off(&mut self, refusal: Option<ApiError>) {
        self.window = 1;
        if self.paused_until.is_none() {
            self.paused_until = Some(self.heard + self.pause);
            self.pause = (2 * self.pause).min(LAST_PAUSE);
        }
        if let Some(ApiError { description, .. }) = refusal
            && self.reminded.is_none_or(|when| when.elapsed() >= REMINDER)
        {
            self.reminded = Some(self.heard);
            warn(format_args!("the stream refuses messages ({description}); they wait in the local queue"));
        }
    }
}
