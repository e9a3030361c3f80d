//! Looking at one message without taking it.

use std::ops::Deref;
use std::time::Duration;

use super::envelope::Envelope;
use super::filter::Filter;
use super::id::Id;
use super::message::DeadReason;
use super::queue::Queue;
use super::stats::State;
use crate::error::Result;
use crate::format::record::Identity;
use crate::format::word::{PROMOTED, State as Word};
use crate::os::clock;
use crate::os::mapped::Mapped;
use crate::protocol::content::Extent;
use crate::protocol::copy::Copied;
use crate::protocol::inflight::Actor;
use crate::protocol::survey::Stage;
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
    keeps_place: bool,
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

    /// Whether it is delayed until a retry, and meanwhile keeps its place ahead of the rest of a FIFO queue.
    pub fn keeps_place(&self) -> bool {
        self.keeps_place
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

    /// The id that users know a message by, if it has not ended.
    pub(crate) fn public_id(&self, identity: Identity) -> Option<Id> {
        if self.store().is_read_only() {
            return Some(self.get(Id::new(identity)).ok()??.id());
        }
        self.with_id(Id::new(identity), |core, _, slot| pinned_id(core, slot)).ok()?
    }

    /// Copies a pinned message, if it is in this queue and can be shown.
    pub(crate) fn pinned_snapshot(&self, core: &Core<Mapped>, slot: u32) -> Option<Snapshot> {
        self.snapshot(slot, core.copy_message(core.head(slot).identity(slot), true)?).ok()
    }

    /// What to show of a copy of the message in `slot`.
    pub(crate) fn snapshot(&self, slot: u32, copied: Copied) -> Result<Snapshot, Unshown> {
        let (core, Copied { state: word, head, content, note }) = (&self.shared().core, copied);
        let (_, stage) = Stage::of(word).filter(|found| found.0 == self.number).ok_or(Unshown::Gone)?;
        let read = |(shape, bytes): (_, Vec<u8>)| {
            let (extent, held) = (Extent { at: 0, shape }, matches!(word, Word::Held { .. }));
            Some(Envelope::new(slot, head, extent, &bytes, &self.address, held).unpack_with(note.as_deref())?.detach())
        };
        // Damaged bytes are never shown.
        let (envelope, damaged) = match content.and_then(read) {
            Some(envelope) => (envelope, false),
            None if stage == Stage::Dead => (read(Default::default()).ok_or(Unshown::Damaged)?, true),
            None => return Err(Unshown::Damaged),
        };
        if matches!(stage, Stage::Ready | Stage::Delayed)
            && envelope.expires_at().is_some_and(|end| end <= clock::wall())
        {
            return Err(Unshown::Gone);
        }
        let mut snapshot = Snapshot {
            envelope,
            state: State::from_stage(stage),
            holder: None,
            due: None,
            reason: None,
            promoted: false,
            keeps_place: false,
        };
        match word {
            Word::Held { actor, report, .. } => {
                let silent_for = Duration::from_millis(core.silence(report));
                snapshot.holder = core.describe(actor).map(|(name, pid)| Holder { name, pid, silent_for });
            }
            Word::Parked(place) => snapshot.promoted = place.level == PROMOTED,
            Word::Delayed { due, .. } => {
                (snapshot.due, snapshot.keeps_place) = (Some(due), self.is_fifo() && head.place().is_takeable());
            }
            Word::Dead { .. } if damaged => snapshot.reason = Some(DeadReason::Damaged),
            Word::Dead { reason, .. } => snapshot.reason = Some(DeadReason::decode(reason)),
            _ => {}
        }
        Ok(snapshot)
    }

    /// The message with this id, in whatever state, if it is in this queue. It does not scan, except to look
    /// for an [imported](crate::Message::id) id.
    pub fn get(&self, id: Id) -> Result<Option<Snapshot>> {
        if !self.store().is_read_only() {
            return Ok(self.with_id(id, |core, _, slot| self.pinned_snapshot(core, slot))?.flatten());
        }
        let core = self.shared().core()?;
        let copy = |identity: Identity| self.snapshot(identity.slot, core.copy_message(identity, false)?).ok();
        Ok(core.search(id.identity()).and_then(copy))
    }
}

/// Why there is no snapshot of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unshown {
    /// It has ended or expired, or is no longer what the caller wants.
    Gone,
    Damaged,
}
