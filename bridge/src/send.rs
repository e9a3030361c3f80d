//! `--to`: from the outbox to the stream.
//!
//! A message is held only while the server is answering. At any trouble all are released, so that an outage costs no
//! attempts even if the bridge is killed during it.

use std::collections::{HashMap, VecDeque};
use std::error::Error as _;
use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use async_nats::Subject;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, Context, ErrorCode, stream};
use futures_util::FutureExt;
use tokio::time::{interval, sleep_until};

use crate::link::{Link, SILENCE, TICK};
use crate::options::Options;
use crate::outbox::{Claim, Outbox, Parcel, settled};
use crate::route::Route;
use crate::{Local, count, wire};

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

type Answer = Result<PublishAck, PublishError>;
type Receipt = Pin<Box<dyn Future<Output = Answer> + Send>>;

struct Pending {
    id: String,
    size: usize,
    claim: Claim,
    receipt: Receipt,
}

struct Sender {
    outbox: Outbox,
    link: Link,
    context: Context,
    subject: Subject,
    stream: stream::Config,
    /// Whether the stream remembers the id of a message that it has refused, and so refuses it again for minutes.
    /// Clusters do from 2.10.14 until 2.12.
    burns_ids: bool,
    /// What to send in place of those ids.
    new_ids: HashMap<String, String>,
    /// In the order of their sending.
    pending: VecDeque<Pending>,
    bytes: usize,
    /// The receipts of released messages, which may yet come. On a slow link, sending them again would never end.
    late: HashMap<String, Receipt>,
    /// How many may be pending. It starts at one after trouble, and grows with each receipt, up to `ahead`.
    window: usize,
    ahead: usize,
    /// When the last receipt came, or the wait for one began.
    heard: Instant,
    pause: Duration,
    paused_until: Option<Instant>,
    reminded: Option<Instant>,
    /// The offset after the last record that was stored.
    next_offset: u64,
    sent: usize,
    duplicates: usize,
    dead: usize,
}

pub async fn run(local: &Local, link: Link, mut route: Route<'_>, options: &Options) -> Result<()> {
    let (outbox, mut context) = (Outbox::new(local, options)?, route.context.clone());
    // Once glibc has freed a block so large, it keeps twice that for reuse. Otherwise each large body faults new pages in.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 * BYTES_AHEAD)));
    // The loop notices silence itself.
    context.set_timeout(Duration::from_secs(3600));
    let mut sender = Sender {
        next_offset: if let Outbox::Topic(subscriber, _) = &outbox { subscriber.offset() } else { 0 },
        outbox,
        link,
        context,
        subject: options.subject.as_str().into(),
        stream: stream::Config::default(),
        burns_ids: false,
        new_ids: HashMap::new(),
        pending: VecDeque::new(),
        bytes: 0,
        late: HashMap::new(),
        window: 1,
        ahead: options.ahead.into(),
        heard: Instant::now(),
        pause: FIRST_PAUSE,
        paused_until: None,
        reminded: None,
        sent: 0,
        duplicates: 0,
        dead: 0,
    };
    let carried = sender.carry(&mut route, options.until_empty).await;
    carried.and(sender.let_go())?;
    // After a power cut, unsynced finishes would be sent again.
    local.store().sync()?;
    let (sent, dead) = (count(sender.sent, "message"), count(sender.dead, "dead letter"));
    (sender.link.note)(format!("sent {sent}, of which the stream already had {}; {dead}", sender.duplicates));
    Ok(())
}

impl Sender {
    async fn carry(&mut self, route: &mut Route<'_>, until_empty: bool) -> Result<()> {
        let mut tick = interval(TICK);
        while let Some(stream) = self.link.persist(async || route.stream().await).await? {
            self.stream = stream.cached_info().config.clone();
            self.burns_ids = route.version(&self.stream) < [2, 12, 0];
            let mut healthy = true;
            while healthy {
                while self.has_room()
                    && let Some(parcel) = self.outbox.try_take()?
                {
                    self.publish(parcel).await?;
                }
                let (has_room, idle, resume) = (self.has_room(), self.pending.is_empty(), self.paused_until);
                if self.link.signals > usize::from(!idle) || (until_empty && idle && self.outbox.is_empty()?) {
                    return Ok(());
                }
                tokio::select! {
                    biased;
                    lost = self.link.listen() => healthy = !lost?,
                    _ = tick.tick() => {
                        if let Outbox::Queue(_, queue) = &self.outbox {
                            tick.reset_after(queue.lease().map_or(TICK, |lease| (lease / 4).min(TICK)));
                        }
                        healthy = self.do_chores()?;
                    }
                    // While receipts are due, each is a chance to take more, and producers need not wake the bridge.
                    taken = self.outbox.take(), if has_room && idle => match taken {
                        Err(quoit::Error::Closed { .. }) => {
                            (self.link.note)("the queue is closed, and has drained".into());
                            return Ok(());
                        }
                        parcel => self.publish(parcel?).await?,
                    },
                    Some(answer) = async { Some(self.pending.front_mut()?.receipt.as_mut().await) } => {
                        healthy = self.settle(answer)?;
                        while let Some(answer) = self.pending.front_mut().and_then(|first| poll(&mut first.receipt)) {
                            healthy &= self.settle(answer)?;
                        }
                    }
                    Some(()) = async { sleep_until(resume?.into()).await; Some(()) } => self.paused_until = None,
                }
            }
            self.let_go()?;
        }
        Ok(())
    }

    /// Says whether the server still answers.
    fn do_chores(&self) -> Result<bool> {
        (self.link.check_store)()?;
        for pending in &self.pending {
            if let Claim::Message(delivery) = &pending.claim {
                settled(delivery.progress())?;
            }
        }
        Ok(self.pending.is_empty() || self.heard.elapsed() < SILENCE)
    }

    fn is_topic(&self) -> bool {
        matches!(self.outbox, Outbox::Topic(..))
    }

    fn has_room(&self) -> bool {
        // Each replica checks a record's predecessor for itself, and they can disagree. So there one record goes at a time.
        let window = if self.is_topic() && self.stream.num_replicas > 1 { 1 } else { self.window };
        let open = self.paused_until.is_none() && !self.link.is_stopping();
        open && self.pending.len() < window && self.bytes < BYTES_AHEAD && self.link.is_connected()
    }

    fn let_go(&mut self) -> Result<()> {
        (self.bytes, self.window) = (0, 1);
        if self.late.len() > self.ahead {
            self.late.clear();
        }
        self.pending.drain(..).try_for_each(|Pending { id, claim, receipt, .. }| {
            self.late.insert(id, receipt);
            self.outbox.release(claim)
        })
    }

    /// Why a message with headers of `head` bytes could never be stored.
    fn excess(&self, head: usize, size: usize) -> Option<String> {
        let limit = |setting: i64| usize::try_from(setting).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let limits = [
            ("the server's max_payload", size, self.link.client.max_payload()),
            ("the stream's max_msg_size", size, limit(self.stream.max_message_size.into())),
            ("the stream's max_bytes", size + self.subject.len() + RECORD_OVERHEAD, limit(self.stream.max_bytes) - 1),
            ("JetStream's limit on headers", head, LONGEST_HEADERS),
        ];
        let (name, size, limit) = limits.into_iter().find(|&(_, size, limit)| size > limit)?;
        Some(format!("it needs {size} bytes, and {name} allows {limit}"))
    }

    async fn publish(&mut self, Parcel { id, mut headers, body, claim }: Parcel) -> Result<()> {
        let sent_as = |id| self.new_ids.get(id).unwrap_or(id).as_str();
        headers.insert(NATS_MESSAGE_ID, sent_as(&id));
        if let Some(before) = self.pending.back().filter(|_| self.is_topic()) {
            // If the record before is refused or lost, the stream then refuses this one too, and the order holds.
            headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, sent_as(&before.id));
        }
        let head = wire::size(&headers);
        let size = head + body.len();
        if let Some(reason) = self.excess(head, size) {
            return self.reject(claim, &reason);
        }
        let receipt: Receipt = match self.late.remove(&id).and_then(|mut receipt| poll(&mut receipt)) {
            Some(Ok(stored)) if stored.sequence > 0 => Box::pin(std::future::ready(Ok(stored))),
            _ => self
                .context
                .publish_with_headers(self.subject.clone(), headers, body)
                .await
                .context("cannot publish")?
                .into_future(),
        };
        if self.pending.is_empty() {
            self.heard = Instant::now();
        }
        self.bytes += size;
        self.pending.push_back(Pending { id, size, claim, receipt });
        Ok(())
    }

    fn reject(&mut self, claim: Claim, why: &str) -> Result<()> {
        match claim {
            Claim::Message(delivery) => {
                self.link.warn(format!("message {} is a dead letter: too large for NATS: {why}", delivery.id()));
                self.dead += 1;
                settled(delivery.dead_letter(format!("too large for NATS: {why}")))
            }
            // A topic has no dead letters, so the bridge stops here once the records before are stored.
            Claim::Record(offset) if self.pending.is_empty() => bail!("record {offset} is too large for NATS: {why}"),
            claim => {
                self.let_go()?;
                self.outbox.release(claim)
            }
        }
    }

    /// Acts on the answer for the first pending message, and says whether the stream is still there.
    fn settle(&mut self, answer: Answer) -> Result<bool> {
        let Some(Pending { id, size, claim, .. }) = self.pending.pop_front() else { return Ok(true) };
        (self.bytes, self.heard) = (self.bytes - size, Instant::now());
        let error = match answer {
            Ok(receipt) if receipt.sequence > 0 => {
                self.sent += 1;
                self.duplicates += usize::from(receipt.duplicate);
                (self.window, self.pause) = ((self.window + 1).min(self.ahead), FIRST_PAUSE);
                self.new_ids.remove(&id);
                if let Claim::Record(offset) = claim
                    && let missed @ 1.. = offset - std::mem::replace(&mut self.next_offset, offset + 1)
                {
                    self.link
                        .warn(format!("the topic lost {} before they were sent", count(missed as usize, "record")));
                }
                return self.outbox.finish(claim).map(|()| true);
            }
            answer => answer.err(),
        };
        let refusal = error.as_ref().and_then(|error| error.source()?.downcast_ref::<jetstream::Error>());
        let code = refusal.map(jetstream::Error::error_code);
        if !self.is_topic()
            && matches!(
                code,
                Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM | ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM)
            )
        {
            return self.reject(claim, &refusal.map(ToString::to_string).unwrap_or_default()).map(|()| true);
        }
        self.outbox.release(claim)?;
        if self.is_topic() {
            self.let_go()?;
        }
        // The stream knows the id, and has no message for it: 2.10 then calls it a duplicate with no number, and 2.11 a conflict.
        let unstored = error.is_none() || code == Some(ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT);
        if unstored && (self.burns_ids || error.is_none()) {
            self.new_ids.insert(id.clone(), format!("{id}~{:x}", fastrand::u64(..)));
        } else if code != Some(ErrorCode::STREAM_WRONG_LAST_MESSAGE_ID) {
            self.back_off(error.as_ref().filter(|_| !unstored));
        }
        // The stream may be gone, or have new limits.
        let gone = error.is_some_and(|error| error.kind() == PublishErrorKind::StreamNotFound);
        Ok(!gone && code != Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM))
    }

    fn back_off(&mut self, error: Option<&PublishError>) {
        self.window = 1;
        if self.paused_until.is_none() {
            self.paused_until = Some(self.heard + self.pause);
            self.pause = (2 * self.pause).min(LAST_PAUSE);
        }
        if let Some(cause) = error.and_then(|error| error.source())
            && self.reminded.is_none_or(|when| when.elapsed() >= REMINDER)
        {
            self.reminded = Some(self.heard);
            self.link.warn(format!("the stream refuses messages, and they wait here: {cause}"));
        }
    }
}

/// The answer, if it has come.
fn poll(receipt: &mut Receipt) -> Option<Answer> {
    tokio::task::unconstrained(receipt).now_or_never()
}
