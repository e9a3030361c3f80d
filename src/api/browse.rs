//! Looking at one message without taking it.

use std::ops::{Deref, Range};
use std::time::Duration;

use super::envelope::Envelope;
use super::filter::Filter;
use super::id::Id;
use super::message::DeadReason;
use super::queue::Queue;
use super::stats::State;
use crate::engine::Arena;
use crate::engine::Memory;
use crate::engine::ops::census::Status;
use crate::engine::ops::copy::Copied;
use crate::engine::ops::pin::Withheld;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Extent;
use crate::engine::parts::contents::Spot;
use crate::error::Result;
use crate::format::record::{IMPORTED, Identity};
use crate::format::word::{PROMOTED, State as Word};
use crate::os::clock;
use crate::os::mapped::Mapped;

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
    progress: Option<String>,
    dedup_queue: Option<String>,
    waits_for_group: bool,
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

    /// Its holder's latest [progress text](crate::Delivery::progress_with), if it is in flight.
    pub fn progress(&self) -> Option<&str> {
        self.progress.as_deref()
    }

    /// Whether an earlier message of its [group](crate::Message::group) has to go first.
    pub fn waits_for_group(&self) -> bool {
        self.waits_for_group
    }

    /// The name of the queue that knows its [de-duplication key](crate::Message::dedup), if any does. After a forward, that
    /// is still the one that it was pushed to.
    pub fn dedup_queue(&self) -> Option<&str> {
        self.dedup_queue.as_deref()
    }

    /// When it is due, in Unix milliseconds, if it is delayed.
    pub fn due_at(&self) -> Option<u64> {
        self.due
    }

    /// Whether [`Queue::promote`] has put it ahead of every priority. One that is in flight would go back there.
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

/// Whether the extension of the content at `extent` passes `filter`. One that is short and in one piece is copied, so it may be
/// changing. Any other is pinned or held.
#[inline(always)]
pub(crate) fn passes(arena: &Arena<Mapped>, filter: &Filter, extent: Extent) -> bool {
    let (body, len) = (extent.shape.body as usize, extent.shape.extension as usize);
    match extent.spot {
        Spot::Whole(at) if body % 8 + len <= 32 => {
            passes_in_copy::<32>(arena, filter, at + body / 8, body % 8..body % 8 + len)
        }
        Spot::Whole(at) if len < 256 => passes_in_copy::<264>(arena, filter, at + body / 8, body % 8..body % 8 + len),
        _ => passes_in_place(arena, filter, extent),
    }
}

#[inline(always)]
fn passes_in_copy<const N: usize>(arena: &Arena<Mapped>, filter: &Filter, at: usize, bytes: Range<usize>) -> bool {
    let mut copy = [0; N];
    arena.mem.snapshot(at, &mut copy[..bytes.end.next_multiple_of(8)]);
    filter.matches(&copy[bytes])
}

#[inline(never)]
fn passes_in_place(arena: &Arena<Mapped>, filter: &Filter, extent: Extent) -> bool {
    arena.contents().read(extent, |content| filter.matches(&content[extent.shape.body as usize..]))
}

/// The same, for a pinned slot.
pub(crate) fn slot_passes(arena: &Arena<Mapped>, filter: &Filter, slot: u32) -> bool {
    filter.matches_all()
        || arena
            .attachments()
            .content(slot, &arena.headers().get(slot))
            .is_some_and(|extent| passes(arena, filter, extent))
}

/// The id of a pinned message.
pub(crate) fn pinned_id(arena: &Arena<Mapped>, slot: u32) -> Id {
    let head = arena.headers().get(slot);
    // Only an import has its id in its content.
    let extent = head.has(IMPORTED).then(|| arena.attachments().content(slot, &head)).flatten().unwrap_or_default();
    arena.contents().read(extent, |content| Id::of(slot, &head, &content[extent.shape.body as usize..]))
}

impl Queue {
    /// Whether a slot in state `word` holds a message of this queue, in `state` if one is given.
    pub(crate) fn holds(&self, word: Word, state: Option<State>) -> bool {
        Status::of(word)
            .is_some_and(|(queue, status)| queue == self.number && state.is_none_or(|state| state.status() == status))
            && self.exists()
    }

    /// Runs `work` under a pin of the message with `id`, if it is in this queue and not withheld.
    fn try_with_id<T>(
        &self,
        id: Id,
        work: impl FnOnce(&Arena<Mapped>, &mut Actor, u32) -> T,
    ) -> Result<Result<Option<T>, Withheld>> {
        self.arena()?;
        self.store().peer().roving(|arena, actor| {
            let identity = arena.pins().resolve(actor, id.identity());
            let Some(word) = arena.pins().pin_id(actor, identity)? else { return Ok(None) };
            let done = self.holds(word.state(), None).then(|| work(arena, actor, identity.slot));
            arena.slots().unpin(actor, identity.slot);
            Ok(done)
        })
    }

    /// The same, but it waits while the message is withheld.
    pub(crate) fn with_id<T>(
        &self,
        id: Id,
        mut work: impl FnMut(&Arena<Mapped>, &mut Actor, u32) -> T,
    ) -> Result<Option<T>> {
        self.shared().patiently(|| self.try_with_id(id, &mut work))
    }

    /// Runs `work` under a pin of `slot`, if it holds a message of this queue in `state`.
    pub(crate) fn with_slot<T>(
        &self,
        slot: u32,
        state: Option<State>,
        mut work: impl FnMut(&Arena<Mapped>, &mut Actor) -> T,
    ) -> Result<Option<T>> {
        let mut attempt = |arena: &Arena<Mapped>, actor: &mut Actor| {
            Ok(arena.pins().pin(actor, slot, |word| self.holds(word, state))?.and_then(|_| {
                // Asked again under the pin, which is then on no later queue's message.
                let done = self.exists().then(|| work(arena, actor));
                arena.slots().unpin(actor, slot);
                done
            }))
        };
        self.shared().patiently(|| self.store().peer().roving(&mut attempt))
    }

    /// The id that users know a message by, if it has not ended.
    pub(crate) fn public_id(&self, identity: Identity) -> Option<Id> {
        match self.try_with_id(Id::new(identity), |arena, _, slot| pinned_id(arena, slot)) {
            Ok(Ok(id)) => id,
            _ => Some(self.get(Id::new(identity)).ok()??.id()),
        }
    }

    /// Copies a pinned message, if it is in this queue and can be shown.
    pub(crate) fn pinned_snapshot(&self, arena: &Arena<Mapped>, slot: u32) -> Option<Snapshot> {
        self.snapshot(slot, arena.copies().copy(arena.headers().get(slot).identity(slot), true)?).ok()
    }

    /// What to show of a copy of the message in `slot`.
    pub(crate) fn snapshot(&self, slot: u32, copied: Copied) -> Result<Snapshot, Unshown> {
        let (arena, Copied { state: word, head, content, note, progress, known_in, must_wait }) =
            (&self.shared().arena, copied);
        let (_, status) = Status::of(word).filter(|found| found.0 == self.number).ok_or(Unshown::Gone)?;
        let read = |(shape, bytes): (_, Vec<u8>)| {
            let held = matches!(word, Word::Held { .. });
            Some(Envelope::new(slot, head, shape, &bytes, &self.address, held).unpack_with(note.as_deref())?.detach())
        };
        // Damaged bytes are never shown.
        let (envelope, damaged) = match content.and_then(read) {
            Some(envelope) => (envelope, false),
            None if status == Status::Dead => (read(Default::default()).ok_or(Unshown::Damaged)?, true),
            None => return Err(Unshown::Damaged),
        };
        if matches!(status, Status::Ready | Status::Delayed)
            && envelope.expires_at().is_some_and(|end| end <= clock::wall())
        {
            return Err(Unshown::Gone);
        }
        let mut snapshot = Snapshot {
            envelope,
            state: State::from_status(status),
            holder: None,
            due: None,
            reason: None,
            promoted: match word {
                Word::Held { .. } | Word::Delayed { in_place: true, .. } => head.place().level == PROMOTED,
                word => word.place().is_some_and(|place| place.level == PROMOTED),
            },
            keeps_place: false,
            dedup_queue: known_in
                .filter(|&id| arena.directory().has(id.number) && arena.gates().of(id).is_ok())
                .map(|id| arena.directory().name(id.number)),
            waits_for_group: must_wait,
            progress: progress.map(|text| String::from_utf8_lossy(&text).into_owned()),
        };
        match word {
            Word::Held { actor, report, .. } => {
                let silent_for = Duration::from_millis(arena.census().silence(report));
                snapshot.holder = arena.peers().describe(actor).map(|(name, pid)| Holder { name, pid, silent_for });
            }
            Word::Delayed { due, in_place, .. } => (snapshot.due, snapshot.keeps_place) = (Some(due), in_place),
            Word::Dead { .. } if damaged => snapshot.reason = Some(DeadReason::Damaged),
            Word::Dead { reason, .. } => snapshot.reason = Some(DeadReason::decode(reason)),
            _ => {}
        }
        Ok(snapshot)
    }

    /// The message with this id, in whatever state, if it is in this queue. It does not scan, except to look
    /// for an [imported](crate::Message::id) id.
    pub fn get(&self, id: Id) -> Result<Option<Snapshot>> {
        if !self.store().is_read_only()
            && let Ok(found) = self.try_with_id(id, |arena, _, slot| self.pinned_snapshot(arena, slot))?
        {
            return Ok(found.flatten());
        }
        let arena = self.arena()?;
        let copy = |identity: Identity| self.snapshot(identity.slot, arena.copies().copy(identity, false)?).ok();
        Ok(arena.copies().search(id.identity()).and_then(copy))
    }
}

/// Why there is no snapshot of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unshown {
    /// It has ended or expired, or is no longer what the caller wants.
    Gone,
    Damaged,
}
