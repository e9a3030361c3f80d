//! What a producer pushes with: its lanes, the quick path, and waiting for room.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::encode::{Encoder, note_bytes};
use super::id::Id;
use super::lifetime::ran_out;
use super::message::{Extras, Message};
use super::queue::Queue;
use super::shared::Shared;
use super::wait::Waiter;
use crate::engine::ops::push::{Batch, Draft, Lane, Room};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::contents::{Content, Fit};
use crate::engine::parts::slots::Admission;
use crate::engine::{Arena, Fault};
use crate::error::{Error, Result};
use crate::format::geometry::FRONT_BYTES;
use crate::format::record::{Facts, Identity, Shape};
use crate::format::word::DEFAULT_LEVEL;
use crate::os::clock;
use crate::os::mapped::Mapped;

/// Claims that a blocked producer just tries. After these it reads first, so that a long wait writes nothing.
const EAGER_CLAIMS: u32 = 4;

/// Bytes of staging that a producer keeps.
pub(crate) const STAGING: usize = 1024;

/// How long a call may wait for room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    Until(Option<Duration>),
}

impl Patience {
    /// What is left of it, counting from the first time that this is asked.
    #[inline]
    pub fn left(self, since: &mut Option<Instant>) -> Self {
        let Self::Until(Some(timeout)) = self else { return self };
        Self::Until(Some(timeout.saturating_sub(since.get_or_insert_with(Instant::now).elapsed())))
    }
}

/// What [`push_plain`] returns in place of a slot.
const DECLINED: u32 = u32::MAX;

/// What a producer keeps for one priority.
#[derive(Debug)]
struct Level {
    lane: Lane,
    priority: u8,
}

/// A producer's levels, by priority. Each is made at its first use.
#[derive(Debug)]
struct Levels {
    made: [Option<Level>; 16],
}

impl Levels {
    /// A message that asks for no priority shares the level of the default.
    #[inline(always)]
    const fn index(priority: u8) -> usize {
        if priority == 0 { DEFAULT_LEVEL as usize } else { priority as usize & 15 }
    }

    #[inline(always)]
    fn lane(&mut self, queue: &Queue, priority: u8) -> &mut Lane {
        let priority = Self::index(priority) as u8;
        let lane = || queue.shared().arena.pushes().lane(queue.number, queue.settings.level(priority));
        let level = &mut self.made[usize::from(priority)];
        &mut level.get_or_insert_with(|| Level { lane: lane(), priority }).lane
    }
}

/// Pushes a transient message with no extras, and returns its birth and slot, which fit in registers. One that is
/// not `BATCHED` is announced.
#[inline(always)]
fn push_plain<const BATCHED: bool>(
    arena: &Arena<Mapped>,
    actor: &mut Actor,
    level: &mut Level,
    content: Content<'_>,
    born: u64,
    (fit, on_disk): (Fit, bool),
) -> (u64, u32) {
    let facts = Facts { born, priority: level.priority, ..Facts::default() };
    let Some(Identity { birth, slot, .. }) =
        arena.pushes().try_push(actor, &mut level.lane, &facts, &content, fit, on_disk)
    else {
        return (0, DECLINED);
    };
    if !BATCHED {
        arena.conditions().announce(level.lane.queue(), 1);
    }
    (birth, slot)
}

/// That, for a body which fits a slot's front and needs no extension.
///
/// A function of its own, so that its callers stay small. `arena` is an argument so that its fields stay in registers.
#[inline(never)]
fn push_small<const BATCHED: bool, const ON_DISK: bool>(
    arena: &Arena<Mapped>,
    actor: &mut Actor,
    level: &mut Level,
    body: &[u8],
    born: u64,
) -> (u64, u32) {
    if body.len() > FRONT_BYTES {
        return (0, DECLINED);
    }
    push_plain::<BATCHED>(arena, actor, level, Content::plain(body), born, (Fit::Front, ON_DISK))
}

/// The same for any other. Each fit gets code of its own.
#[inline(never)]
fn push_larger<const BATCHED: bool>(
    arena: &Arena<Mapped>,
    actor: &mut Actor,
    level: &mut Level,
    body: &[u8],
    extension: &[u8],
    born: u64,
) -> (u64, u32) {
    let (content, on_disk) = (Content { body, extension, compressed: false }, arena.on_disk);
    match Fit::of(&arena.geo, body.len() + extension.len()) {
        Fit::Front => push_plain::<BATCHED>(arena, actor, level, content, born, (Fit::Front, on_disk)),
        Fit::Tail => push_plain::<BATCHED>(arena, actor, level, content, born, (Fit::Tail, on_disk)),
        Fit::Split => push_plain::<BATCHED>(arena, actor, level, content, born, (Fit::Split, on_disk)),
        Fit::Heap => push_plain::<BATCHED>(arena, actor, level, content, born, (Fit::Heap, on_disk)),
    }
}

/// What a producer and its reservations push with.
#[derive(Debug)]
pub(crate) struct Pusher {
    pub shared: Arc<Shared>,
    pub actor: Actor,
    levels: Levels,
    /// A body shorter than this is small, fits a slot's front, and needs no extension.
    small_below: usize,
    pub queue: Queue,
    pub waiter: Waiter,
    /// Where a reserved body is written if its room is not in one piece.
    pub staging: Vec<u8>,
}

impl Pusher {
    /// Makes `actor` a producer for `queue`.
    pub fn new(queue: &Queue, mut actor: Actor, encoder: &Encoder) -> Self {
        let shared = queue.shared();
        shared.arena.pushes().enlist(&mut actor);
        Self {
            shared: shared.clone(),
            actor,
            levels: Levels { made: Default::default() },
            small_below: if encoder.host().is_empty() {
                shared.arena.geo.front_bytes().min(FRONT_BYTES) + 1
            } else {
                0
            },
            queue: queue.clone(),
            // Letting consumers get well ahead between its looks keeps it off their cache lines.
            waiter: Waiter::new(shared, Condition::ROOM, shared.arena.slots().distance()),
            staging: Vec::with_capacity(STAGING),
        }
    }

    /// The common case of a push: a transient body with at most a priority, and room for it. Otherwise nothing changes.
    #[inline(always)]
    pub fn try_plain<const BATCHED: bool>(
        &mut self,
        encoder: &Encoder,
        message: &Message<'_>,
        born: u64,
    ) -> Option<Id> {
        let Self { shared, actor, levels, small_below, queue, .. } = self;
        let (arena, body) = (&shared.arena, &*message.body);
        let refused = message.priority != 0 && queue.settings.fifo;
        let persistent = message.persistent.unwrap_or(arena.on_disk);
        if message.extras.is_some() || persistent || refused || shared.generation.is_inherited() || shared.seems_gone()
        {
            return None;
        }
        let level = levels.made[Levels::index(message.priority)].as_mut()?;
        let born = if BATCHED { born } else { clock::wall_coarse() };
        let (birth, slot) = match (body.len() < *small_below, arena.on_disk) {
            (true, false) => push_small::<BATCHED, false>(arena, actor, level, body, born),
            (true, true) => push_small::<BATCHED, true>(arena, actor, level, body, born),
            _ if body.len() > encoder.max_body() => return None,
            _ => push_larger::<BATCHED>(arena, actor, level, body, encoder.host(), born),
        };
        (slot != DECLINED).then(|| Id::new(Identity { epoch: actor.epoch(), birth, slot }))
    }

    /// Has the next push of this priority go where a search for the imported `id` begins.
    pub fn aim_at(&mut self, id: Id, priority: u8) -> Result<()> {
        let stretch = self.shared.arena()?.slots().stretch_at(id.identity().slot);
        self.levels.lane(&self.queue, priority).stretch = stretch;
        Ok(())
    }

    /// Claims room for a message. Before any wait, `batch` is completed, since its consumers may be the ones to make room.
    #[inline(always)]
    pub fn room(&mut self, shape: Shape, draft: &Draft, patience: Patience, batch: &mut Batch) -> Result<Room> {
        let arena = self.shared.arena()?;
        if patience != Patience::None {
            self.waiter.check()?;
        }
        self.shared.lately_there()?;
        let admission = Admission::push(draft.facts.priority).patient(patience != Patience::None);
        let lane = self.levels.lane(&self.queue, draft.facts.priority);
        match arena.pushes().reserve(&mut self.actor, &mut lane.stretch, shape, admission) {
            Ok(room) => Ok(room),
            Err(fault) => self.wait_for_room(fault, shape, draft, patience, std::mem::take(batch)),
        }
    }

    #[inline(never)]
    fn wait_for_room(
        &mut self,
        fault: Fault,
        shape: Shape,
        draft: &Draft,
        patience: Patience,
        batch: Batch,
    ) -> Result<Room> {
        self.complete(batch)?;
        let Self { shared, actor, levels, queue, waiter, .. } = self;
        let stretch = &mut levels.lane(queue, draft.facts.priority).stretch;
        let (Fault::Full, Patience::Until(timeout)) = (fault, patience) else {
            return Err(shared.error(fault, shape.total()));
        };
        let (admission, mut claims) = (Admission::push(draft.facts.priority), 0..EAGER_CLAIMS);
        // An imported dead letter may have expired long ago, and still waits.
        let expiry = draft.expiry().filter(|&expiry| expiry > clock::wall());
        waiter.until(shared, timeout, || {
            if expiry.is_some_and(|expiry| expiry <= clock::wall()) {
                return Err(Error::Expired { detail: ran_out() });
            }
            if claims.next().is_none() && shared.arena.pushes().is_full_for(shape, admission) {
                return Ok(None);
            }
            match shared.arena.pushes().reserve(actor, stretch, shape, admission) {
                Ok(room) => Ok(Some(room)),
                Err(Fault::Full) => Ok(None),
                Err(fault) => Err(shared.error(fault, shape.total())),
            }
        })
    }

    /// Seals and publishes a filled room, as part of `batch`.
    #[inline(always)]
    pub fn publish(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        self.shared.arena.pushes().seal(room, draft);
        self.publish_sealed(room, draft, pinned, batch)
    }

    #[inline(always)]
    fn publish_sealed(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        let pushes = self.shared.arena.pushes();
        pushes.publish(&mut self.actor, self.levels.lane(&self.queue, draft.facts.priority), room, draft, pinned);
        pushes.add(batch, room, draft);
        Id::new(room.identity)
    }

    /// Like [`Pusher::publish`], for a message that brings its id or its note, or is a dead letter.
    #[cold]
    pub fn import(&mut self, mut room: Room, draft: &Draft, extras: &Extras, batch: &mut Batch) -> Id {
        let arena = &self.shared.arena;
        if let Some(id) = extras.id {
            room.identity.epoch = id.identity().imported_epoch();
        }
        arena.pushes().seal(&room, draft);
        if let Some(note) = &extras.note {
            arena.pushes().annotate(&mut self.actor, &room, note_bytes(note), batch);
        }
        if let Some(reason) = extras.dead {
            arena.pushes().publish_dead(&mut self.actor, self.queue.number, &room, reason.encode());
            arena.pushes().add(batch, &room, draft);
        } else {
            self.publish_sealed(&room, draft, false, batch);
        }
        extras.id.unwrap_or(Id::new(room.identity))
    }

    #[inline(always)]
    pub fn complete(&self, batch: Batch) -> Result<()> {
        let (shared, persistent) = (&self.shared, batch.needs_sync());
        shared
            .arena
            .pushes()
            .complete(&self.actor, self.queue.number, batch)
            .map_err(|fault| shared.error(fault, 0))?;
        if persistent { shared.still_there() } else { Ok(()) }
    }
}
