//! What a producer pushes with: its lanes, the full steps of a push, and waiting for room.

mod quick;
mod reserved;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(crate) use self::reserved::Reserved;
use super::encode::{Encoder, note_bytes};
use super::id::Id;
use super::lifetime::ran_out;
use super::message::{DeadReason, Extras};
use super::queue::Queue;
use super::remedy::{Policy, Remedy};
use super::shared::Shared;
use super::syncer::{Dirty, cover};
use super::wait::{Idle, Waiter};
use crate::engine::Fault;
use crate::engine::ops::push::{Batch, Draft, Lane, Room, Usual};
use crate::engine::ops::room::Wait;
use crate::engine::ops::ties::Duplicate;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::slots::Admission;
use crate::error::{Error, Result};
use crate::format::record::{Facts, Identity, Shape};
use crate::format::word::{DEFAULT_LEVEL, Reason, State};
use crate::os::alert::Calm;
use crate::os::clock;

/// Claims that a blocked producer just tries. After these it reads first, so that a long wait writes nothing.
const EAGER_CLAIMS: u32 = 4;

/// The shortest and the longest wait between two searches of a table of keys that is full. Nobody says when a key lapses.
const KEY_NAPS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(200));

/// The most queues in which a producer keeps its place while it pushes to another.
const KEPT_PLACES: usize = 64;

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

/// What a producer keeps for one priority.
#[derive(Debug, Default)]
struct Level {
    lane: Lane,
    /// Until the level's first use, its lane is for no queue.
    is_made: bool,
    /// A body shorter than this is short: it fits a front in memory, and needs no extension.
    short_below: usize,
}

impl Level {
    /// A message that asks for no priority shares the level of the default.
    #[inline(always)]
    const fn index(priority: u8) -> usize {
        if priority == 0 { DEFAULT_LEVEL as usize } else { priority as usize & 15 }
    }

    #[inline(always)]
    fn facts(priority: u8, born: u64) -> Facts {
        Facts { born, priority: Self::index(priority) as u8, ..Facts::default() }
    }
}

/// What a producer and its reservations push with.
#[derive(Debug)]
pub(crate) struct Pusher {
    pub shared: Arc<Shared>,
    pub actor: Actor,
    levels: [Level; 16],
    /// The levels of queues that it has turned away from, the latest last.
    #[allow(clippy::vec_box, reason = "they are large, and change places often")]
    others: Vec<Box<(Queue, [Level; 16])>>,
    /// What a level's field of this name will be.
    short_below: usize,
    /// A body shorter than this is [summed](Usual::Summed).
    summed_below: usize,
    /// A longer one than those, and shorter than this, is [in a slot](Usual::InSlot).
    tail_below: usize,
    /// The lengths of bodies that take a [block](Usual::Block).
    block: Range<usize>,
    max_body: usize,
    /// The extension of a plain message.
    host: Box<[u8]>,
    /// Lasts while the store is calm and the producer has not been stopped.
    calm: Calm,
    pub queue: Queue,
    pub waiter: Waiter,
    remedy: Remedy,
    pub wait: Box<Wait>,
    /// Whether a future or a descriptor waits for it, so that a failed try will be repeated. Relaxed: it guards no data.
    pub is_polled: AtomicBool,
    /// Whether the message at hand is [restored](Admission::restoring).
    pub restores: bool,
    /// Whether the latest message with a de-duplication key was a duplicate.
    pub was_duplicate: bool,
    /// While its syncs are left to others: what it has published that needs one, if anything.
    pub owed: Option<Option<Dirty>>,
    /// Where a reserved body is written if its room is not in one piece.
    pub staging: Vec<u8>,
    pub reserved: Reserved,
}

impl Pusher {
    /// Makes `actor` a producer for `queue`.
    pub fn new(queue: &Queue, mut actor: Actor, encoder: &Encoder) -> Self {
        let (shared, arena) = (queue.shared(), &queue.shared().arena);
        arena.pushes().enlist(&mut actor);
        actor.write_for(queue.number);
        let lengths = |usual: Usual| {
            let all = arena.pushes().lengths(usual);
            if encoder.host().is_empty() { all.start..all.end.min(encoder.max_body() + 1) } else { 0..0 }
        };
        Self {
            shared: shared.clone(),
            actor,
            levels: Default::default(),
            others: Vec::new(),
            short_below: lengths(Usual::Short).end,
            summed_below: lengths(Usual::Summed).end,
            tail_below: lengths(Usual::InSlot).end,
            block: lengths(Usual::Block),
            max_body: encoder.max_body(),
            host: encoder.host().into(),
            calm: Calm::default(),
            queue: queue.clone(),
            // Letting consumers get well ahead between its looks keeps it off their cache lines.
            waiter: Waiter::stopped_on(shared, Condition::ROOM, &Condition::OF_PRODUCERS, arena.slots().distance()),
            wait: Box::default(),
            is_polled: AtomicBool::new(false),
            restores: false,
            was_duplicate: false,
            owed: None,
            remedy: Remedy::default(),
            reserved: Reserved::default(),
            staging: Vec::with_capacity(STAGING),
        }
    }

    /// Makes it push to `queue`.
    pub fn turn_to(&mut self, queue: &Queue) -> Result<()> {
        let id = queue.id_in(&self.shared)?;
        if id == self.queue.id() {
            return Ok(());
        }
        let mut other = match self.others.iter().position(|other| other.0.id() == id) {
            Some(index) => self.others.remove(index),
            None => {
                // `queue` may come from another attachment to the file. If it still exists, this is the same one.
                let own = self.queue.store().queue_at(id.number);
                queue.arena()?;
                Box::new((own, Default::default()))
            }
        };
        std::mem::swap(&mut self.queue, &mut other.0);
        std::mem::swap(&mut self.levels, &mut other.1);
        self.actor.write_for(id.number);
        if self.others.len() == KEPT_PLACES {
            self.others.remove(0);
        }
        self.others.push(other);
        Ok(())
    }

    /// The index of the level for `priority`, which is made at its first use.
    #[inline(always)]
    fn level(&mut self, priority: u8) -> usize {
        let index = Level::index(priority);
        if !self.levels[index].is_made {
            self.make_level(index as u8);
        }
        index
    }

    #[cold]
    fn make_level(&mut self, priority: u8) {
        let lane =
            self.shared.arena.pushes().lane(self.queue.id(), if self.queue.fifo { DEFAULT_LEVEL } else { priority });
        self.levels[usize::from(priority)] = Level { lane, is_made: true, short_below: self.short_below };
    }

    #[cold]
    #[inline(never)]
    fn renew_calm(&self) -> bool {
        self.calm.renew(|| self.shared.is_calm() && !self.waiter.stopper.is_stopped())
    }

    /// Has the next push of this priority go where a search for the imported `id` begins.
    pub fn aim_at(&mut self, id: Id, priority: u8) -> Result<()> {
        self.shared.arena()?;
        let lane = &mut self.levels[self.level(priority)].lane;
        self.shared.arena.pushes().aim(lane, id.identity().slot);
        Ok(())
    }

    #[inline(always)]
    fn admission(&self, draft: &Draft) -> Admission {
        Admission::push(draft.facts.priority).restoring(self.restores)
    }

    /// Claims room for a message, if there is any now. The caller may go on to [overcome](Self::overcome) a fault.
    #[inline(always)]
    pub fn try_room(&mut self, shape: Shape, draft: &Draft, patience: Patience) -> Result<Result<Room, Fault>> {
        self.shared.arena()?;
        if patience != Patience::None {
            self.waiter.check()?;
        }
        self.shared.lately_there()?;
        _ = self.calm.lasts() || self.renew_calm();
        let admission = self.admission(draft).patient(patience != Patience::None);
        let lane = &mut self.levels[self.level(draft.facts.priority)].lane;
        let pushes = self.shared.arena.pushes();
        pushes.renew(&mut self.actor, lane, false);
        if draft.is_tied() {
            self.shared.arena.ties().prefetch(&mut self.actor, lane.target().queue, &draft.tying);
        }
        Ok(pushes.reserve_for(&mut self.actor, (lane.target(), lane.stretch()), (shape, draft), admission))
    }

    /// Notes that a message has found its key known, and gives the first one's id.
    pub fn duplicate(&mut self, Duplicate(first): Duplicate, draft: &Draft, batch: &mut Batch) -> Id {
        self.was_duplicate = true;
        batch.add_duplicate(draft);
        let (arena, first) = (&self.shared.arena, Identity::decode(first));
        // If its producer has died, it should be in its place before whatever this one pushes next.
        if arena.has_slot(first.slot) && matches!(arena.states().get(first.slot), State::Staged(_)) {
            arena.membership().recover_dead();
        }
        Id::new(first)
    }

    /// Goes on from a claim that has failed: it grows the store, drops messages or waits, as the settings say. It first
    /// completes `batch`, whose consumers may be the ones to make room.
    #[inline(never)]
    pub fn overcome(
        &mut self,
        mut fault: Fault,
        shape: Shape,
        draft: &Draft,
        patience: Patience,
        batch: Batch,
    ) -> Result<Room> {
        self.complete(batch)?;
        let (id, admission, mut since) = (self.queue.id(), self.admission(draft), None);
        let bytes = if shape.total() > self.shared.arena.geo.inline_bytes() { shape.total() } else { 0 };
        loop {
            let Self { shared, actor, levels, remedy, .. } = self;
            let (lane, policy) = (&mut levels[Level::index(draft.facts.priority)].lane, Policy::of(&shared.arena, id));
            remedy.begin();
            while remedy.apply(&shared.arena, actor, fault, &[id], (1, bytes)) {
                match shared.arena.pushes().reserve_for(
                    actor,
                    (lane.target(), lane.stretch()),
                    (shape, draft),
                    admission,
                ) {
                    Ok(room) => return Ok(room),
                    Err(again) => fault = again,
                }
            }
            let (Fault::Full | Fault::Limit(_) | Fault::Keys(_), Patience::Until(timeout), false) =
                (fault, patience.left(&mut since), policy.drops_oldest)
            else {
                if fault == Fault::Full && !policy.drops_oldest && self.is_polled.load(Ordering::Relaxed) {
                    self.shared.arena.waits().poll(self.actor.number(), &mut self.wait, shape.total(), admission);
                }
                return Err(self.queue.error(fault, shape.total()));
            };
            match self.wait_for_room(fault, shape, draft, timeout, policy)? {
                Ok(room) => return Ok(room),
                Err(other) => fault = other,
            }
        }
    }

    /// Waits while the cause is `fault` and the `policy` stays. Otherwise it gives the cause that there is now.
    fn wait_for_room(
        &mut self,
        fault: Fault,
        shape: Shape,
        draft: &Draft,
        timeout: Option<Duration>,
        policy: Policy,
    ) -> Result<Result<Room, Fault>> {
        let admission = self.admission(draft);
        let Self { shared, actor, levels, waiter, wait, .. } = self;
        let lane = &mut levels[Level::index(draft.facts.priority)].lane;
        let (arena, number, mut claims, target) = (&shared.arena, actor.number(), 0..EAGER_CLAIMS, lane.target());
        let (waits, lacks_keys) = (arena.waits(), matches!(fault, Fault::Keys(_)));
        let next_search = std::cell::Cell::new(Instant::now());
        // An imported dead letter may have expired long ago, and still waits.
        let expiry = draft.expiry().filter(|&expiry| expiry > clock::wall());
        let mut look = |wait: &mut Wait| {
            waiter.check()?;
            if expiry.is_some_and(|expiry| expiry <= clock::wall()) {
                return Err(Error::Expired { detail: ran_out() });
            }
            let claimed = arena.gates().peek(target.queue).and_then(|_| match claims.next() {
                _ if lacks_keys && Instant::now() < next_search.get() => Err(fault),
                None if !waits.may_fit(number, wait, admission) => Err(Fault::Full),
                _ => {
                    let start = lacks_keys.then(Instant::now);
                    let claimed =
                        arena.pushes().reserve_for(actor, (target, lane.stretch()), (shape, draft), admission);
                    let nap = |start: Instant| Instant::now() + (20 * start.elapsed()).clamp(KEY_NAPS.0, KEY_NAPS.1);
                    start.into_iter().for_each(|start| next_search.set(nap(start)));
                    claimed
                }
            });
            Ok(Some(claimed)
                .filter(|claimed| claimed.as_ref().err() != Some(&fault) || Policy::of(arena, target.queue) != policy))
        };
        waits.begin(number, wait, shape.total(), waiter.idle != Idle::Sleep);
        let room = waiter.in_steps(shared, timeout, |nap| match nap {
            None => look(wait).transpose(),
            Some(limit) if fault == Fault::Full => waits.sleep(number, wait, limit, |wait| look(wait).transpose()),
            Some(limit) if lacks_keys => {
                let seen = arena.conditions().version(Condition::ROOM);
                let nap = next_search.get().saturating_duration_since(Instant::now()).min(limit);
                arena.conditions().wait(Condition::ROOM, seen, nap);
                look(wait).transpose()
            }
            // A queue's limit is no reason for the producers of other queues to wait.
            Some(limit) => waits.sleep_at_limit(limit, || look(wait).transpose()),
        });
        match room {
            Err(Error::TimedOut) if timeout != Some(Duration::ZERO) => waits.time_out(number, wait),
            _ => waits.end(number, wait),
        }
        room
    }

    /// Seals and publishes a filled room, as part of `batch`.
    #[inline(always)]
    pub fn publish(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        self.shared.arena.pushes().seal(room, draft);
        if draft.is_tied()
            && let Some(first) = self.admit(room, draft, None, batch)
        {
            return first;
        }
        self.publish_sealed(room, draft, pinned, batch)
    }

    /// Ties a sealed room to its keys. For a duplicate, which it gives up, it gives the first message's id.
    #[inline(never)]
    fn admit(&mut self, room: &Room, draft: &Draft, dead: Option<Reason>, batch: &mut Batch) -> Option<Id> {
        self.was_duplicate &= draft.tying.dedup.is_none();
        let first = self.shared.arena.pushes().admit(&mut self.actor, self.queue.number, (room, draft), dead).err()?;
        Some(self.duplicate(first, draft, batch))
    }

    #[inline(always)]
    fn publish_sealed(&mut self, room: &Room, draft: &Draft, pinned: bool, batch: &mut Batch) -> Id {
        let pushes = self.shared.arena.pushes();
        batch.concern(self.shared.arena.contents().classes(self.queue.number, room.extent));
        pushes.publish(&mut self.actor, &mut self.levels[Level::index(draft.facts.priority)].lane, room, draft, pinned);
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
        let id = extras.id.unwrap_or(Id::new(room.identity));
        if let Some(note) = &extras.note {
            arena.pushes().annotate(&mut self.actor, &room, note_bytes(note), batch);
        }
        let dead = extras.dead.map(DeadReason::encode);
        if let Some(first) = draft.is_tied().then(|| self.admit(&room, draft, dead, batch)).flatten() {
            return first;
        }
        let arena = &self.shared.arena;
        if let Some(reason) = dead {
            arena.pushes().publish_dead(&mut self.actor, self.queue.number, &room, reason);
            arena.pushes().add(batch, &room, draft);
        } else {
            self.publish_sealed(&room, draft, false, batch);
        }
        id
    }

    #[cold]
    #[inline(never)]
    fn keep_together(&mut self, priority: u8) {
        self.shared.arena.pushes().keep_together(&mut self.actor, &mut self.levels[Level::index(priority)].lane);
    }

    #[inline(always)]
    pub fn complete(&mut self, mut batch: Batch) -> Result<()> {
        if batch.needs_sync() {
            if let Some(owed) = &mut self.owed {
                *owed = owed.take().into_iter().chain(batch.take_sync()).reduce(cover);
            } else if let Some(priority) = batch.single() {
                self.keep_together(priority);
            }
        }
        let (shared, persistent) = (&self.shared, batch.needs_sync());
        shared
            .arena
            .pushes()
            .complete(&self.actor, self.queue.number, batch)
            .map_err(|fault| shared.error(fault, 0))?;
        if persistent { shared.still_there() } else { Ok(()) }
    }
}
