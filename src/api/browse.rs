//! Looking at messages without taking them.

use std::collections::HashSet;
use std::ops::Deref;
use std::time::Duration;

use super::envelope::Envelope;
use super::filter::Filter;
use super::id::Id;
use super::message::DeadReason;
use super::queue::Queue;
use super::stats::State;
use crate::error::Result;
use crate::format::word::{PROMOTED, Reason, State as Word};
use crate::os::clock;
use crate::os::mapped::Mapped;
use crate::protocol::content::Extent;
use crate::protocol::inflight::Actor;
use crate::protocol::survey::{DelayedOrder, Stage};
use crate::protocol::{Core, Memory};

/// Who has a message in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The consumer's name.
    pub name: String,
    /// Its process id, in its own PID namespace.
    pub pid: u32,
    /// The time since it took the message, or last reported progress.
    pub silent_for: Duration,
}

/// What makes a message in flight an orphan. See [`Queue::orphans`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Orphaned {
    /// It was queued at least this long ago.
    QueuedFor(Duration),
    /// Its holder has not reported for at least this long.
    SilentFor(Duration),
}

/// A copy of a message, and of its state at one moment. It dereferences to an [`Envelope`].
///
/// ```
/// use quoit::State;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let id = queue.producer()?.push("a")?;
/// let consumer = queue.consumer("worker-1")?;
/// let _job = consumer.take()?;
///
/// let seen = queue.get(id)?.unwrap();
/// assert_eq!((seen.state(), seen.body()), (State::InFlight, &b"a"[..]));
/// assert_eq!(seen.holder().unwrap().name, "worker-1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Snapshot {
    envelope: Envelope<'static>,
    state: State,
    holder: Option<Holder>,
    due: Option<u64>,
    reason: Option<DeadReason>,
    promoted: bool,
}

impl Snapshot {
    /// Its state.
    pub fn state(&self) -> State {
        self.state
    }

    /// Who holds it, if it is in flight.
    pub fn holder(&self) -> Option<&Holder> {
        self.holder.as_ref()
    }

    /// When it is due, in Unix milliseconds, if it is delayed.
    pub fn due_at(&self) -> Option<u64> {
        self.due
    }

    /// Whether it is ready, and has been put ahead of every priority by [`Queue::promote`].
    pub fn is_promoted(&self) -> bool {
        self.promoted
    }

    /// Why it is a dead letter, if it is one. Its holder's own words are in [`Envelope::note`].
    pub fn reason(&self) -> Option<DeadReason> {
        self.reason
    }
}

impl Deref for Snapshot {
    type Target = Envelope<'static>;

    fn deref(&self) -> &Self::Target {
        &self.envelope
    }
}

/// Whether the extension of the content at `extent`, which is pinned or held, passes `filter`.
pub(crate) fn passes(core: &Core<Mapped>, filter: &Filter, extent: Extent) -> bool {
    core.mem.read(extent.at, extent.shape.total(), |content| filter.matches(&content[extent.shape.body as usize..]))
}

/// The same, for a pinned slot.
pub(crate) fn slot_passes(core: &Core<Mapped>, filter: &Filter, slot: u32) -> bool {
    filter.matches_all() || core.locate(slot, &core.head(slot)).is_some_and(|extent| passes(core, filter, extent))
}

/// The id of a pinned message.
pub(crate) fn pinned_id(core: &Core<Mapped>, slot: u32) -> Id {
    let head = core.head(slot);
    let Extent { at, shape } = core.locate(slot, &head).unwrap_or_default();
    core.mem.read(at, shape.total(), |content| Id::of(slot, &head, &content[shape.body as usize..]))
}

impl Queue {
    /// Whether a slot in state `word` holds a message of this queue, in `state` if one is given.
    pub(crate) fn holds(&self, word: Word, state: Option<State>) -> bool {
        Stage::of(word)
            .is_some_and(|(queue, stage)| queue == self.number && state.is_none_or(|state| state.stage() == stage))
    }

    /// Runs `work` under a pin of the message with `id`, if it is in this queue.
    pub(crate) fn with_id<T>(
        &self,
        id: Id,
        work: impl FnOnce(&Core<Mapped>, &mut Actor, u32) -> T,
    ) -> Result<Option<T>> {
        self.store().seat().roving(|core, actor| {
            let identity = core.resolve(actor, id.identity());
            let (word, slot) = (core.pin_id(actor, identity)?, identity.slot);
            let done = self.holds(word.state(), None).then(|| work(core, actor, slot));
            core.unpin(actor, slot);
            done
        })
    }

    /// Runs `work` under a pin of `slot`, if it holds a message of this queue in `state`.
    pub(crate) fn with_slot<T>(
        &self,
        slot: u32,
        state: Option<State>,
        work: impl FnOnce(&Core<Mapped>, &mut Actor) -> T,
    ) -> Result<Option<T>> {
        self.store().seat().roving(|core, actor| {
            core.pin(actor, slot, |word| self.holds(word, state))?;
            let done = work(core, actor);
            core.unpin(actor, slot);
            Some(done)
        })
    }

    /// The slots of this queue's messages in `state`, in order.
    pub(crate) fn slots(&self, state: State, order: DelayedOrder) -> Result<impl Iterator<Item = u32> + use<>> {
        let shared = self.shared().clone();
        let mut listing = shared.core()?.listing(self.number, state.stage(), order);
        Ok(std::iter::from_fn(move || shared.core.next_listed(&mut listing)))
    }

    /// Copies a pinned message. `None` if it has ended or left this queue, or waits but has expired.
    fn snapshot(&self, core: &Core<Mapped>, slot: u32) -> Option<Snapshot> {
        let word = core.word(slot).state();
        let (_, stage) = Stage::of(word).filter(|found| found.0 == self.number)?;
        let head = core.head(slot);
        let read = |extent: Extent| {
            core.mem.read(extent.at, extent.shape.total(), |content| {
                let envelope =
                    Envelope::new(slot, head, extent, content, &self.address, matches!(word, Word::Held { .. }));
                Some(envelope.unpack(self.shared())?.detach())
            })
        };
        // Damaged bytes are never shown.
        let whole = core.verify(slot, &head).filter(|_| !matches!(word, Word::Dead { reason: Reason::Damaged, .. }));
        let (envelope, damaged) = match whole.and_then(read) {
            Some(envelope) => (envelope, false),
            None if stage == Stage::Dead => (read(Extent::default())?, true),
            None => return None,
        };
        if matches!(stage, Stage::Ready | Stage::Delayed)
            && envelope.expires_at().is_some_and(|end| end <= clock::wall())
        {
            return None;
        }
        let mut snapshot = Snapshot {
            envelope,
            state: State::from_stage(stage),
            holder: None,
            due: None,
            reason: None,
            promoted: false,
        };
        match word {
            Word::Held { actor, report, .. } => {
                let silent_for = Duration::from_millis(core.silence(report));
                snapshot.holder = core.describe(actor).map(|(name, pid)| Holder { name, pid, silent_for });
            }
            Word::Parked(place) => snapshot.promoted = place.level == PROMOTED,
            Word::Delayed { due, .. } => snapshot.due = Some(due),
            Word::Dead { .. } if damaged => snapshot.reason = Some(DeadReason::Damaged),
            Word::Dead { reason, .. } => snapshot.reason = Some(DeadReason::decode(reason)),
            _ => {}
        }
        Some(snapshot)
    }

    /// The message with this id, in whatever state, if it is in this queue. It does not scan.
    pub fn get(&self, id: Id) -> Result<Option<Snapshot>> {
        Ok(self.with_id(id, |core, _, slot| self.snapshot(core, slot))?.flatten())
    }

    /// The message that the next take would get.
    pub fn peek(&self) -> Result<Option<Snapshot>> {
        Ok(self.peek_many(1, &Filter::new())?.pop())
    }

    /// The first `limit` ready messages that pass `filter`, in delivery order.
    pub fn peek_many(&self, limit: usize, filter: &Filter) -> Result<Vec<Snapshot>> {
        self.accepts(filter)?;
        let mut taker = self.shared().core()?.taker(self.number);
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        // The bound ends a search that would otherwise chase a busy queue for ever.
        for _ in 0..self.shared().core.geo.slot_count() {
            if found.len() >= limit {
                break;
            }
            let next = self.store().seat().roving(|core, actor| {
                let slot = core.browse(actor, &mut taker)?;
                let snapshot = slot_passes(core, filter, slot).then(|| self.snapshot(core, slot)).flatten();
                core.unpin(actor, slot);
                Some(snapshot)
            })?;
            let Some(snapshot) = next else { break };
            found.extend(snapshot.filter(|snapshot| seen.insert(snapshot.id())));
        }
        Ok(found)
    }

    /// The messages in `state`: ready and in-flight ones in delivery order, delayed ones by due time,
    /// and dead letters oldest first. It streams, in bounded memory.
    ///
    /// On a busy queue, a message that changes place meanwhile may be missed or seen twice.
    pub fn list(&self, state: State) -> Result<impl Iterator<Item = Snapshot> + use<>> {
        let queue = self.clone();
        let copy = move |slot: u32| queue.with_slot(slot, Some(state), |core, _| queue.snapshot(core, slot)).ok()??;
        Ok(self.slots(state, DelayedOrder::Due)?.filter_map(copy).filter(move |snapshot| snapshot.state == state))
    }

    /// The ids of the messages in `state` that pass `filter`, in the order of [`Queue::list`]. No body is copied.
    pub fn ids(&self, state: State, filter: &Filter) -> Result<impl Iterator<Item = Id> + use<>> {
        self.accepts(filter)?;
        let (queue, filter) = (self.clone(), filter.clone());
        let id = move |slot: u32| {
            let read =
                |core: &Core<Mapped>, _: &mut Actor| slot_passes(core, &filter, slot).then(|| pinned_id(core, slot));
            queue.with_slot(slot, Some(state), read).ok()??
        };
        Ok(self.slots(state, DelayedOrder::Due)?.filter_map(id))
    }

    /// The messages in flight that look abandoned. [`Queue::requeue`] takes one back.
    pub fn orphans(&self, orphaned: Orphaned) -> Result<impl Iterator<Item = Snapshot> + use<>> {
        Ok(self.list(State::InFlight)?.filter(move |message| match orphaned {
            Orphaned::QueuedFor(age) => {
                Duration::from_millis(clock::wall().saturating_sub(message.queue_timestamp())) >= age
            }
            Orphaned::SilentFor(age) => message.holder().is_some_and(|holder| holder.silent_for >= age),
        }))
    }
}
