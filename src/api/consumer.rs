//! Taking.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::browse::passes;
use super::delivery::{Delivery, Settler};
use super::envelope::{Envelope, Home};
use super::filter::Filter;
use super::lending::{First, Plain, as_short, conclude, go_on, go_on_in_batch, lend, lend_seized, try_short};
use super::queue::Queue;
use super::schedule::Schedule;
use super::scratch::Scratch;
use super::shared::Peer;
use super::store::Store;
use super::wait::{Idle, Stopper, Waiter, pause};
use crate::engine::Arena;
use crate::engine::ops::claim::Claim;
use crate::engine::ops::take::{Taken, Taker, Tried};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::cursors::Ring;
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::os::alert::Calm;
use crate::os::mapped::Mapped;

/// The most spins for which a consumer lets a busy producer get ahead.
const LONGEST_PAUSE: u64 = 1024;
/// The most deliveries that a batch makes room for at once.
const BATCH_STEP: usize = 64;
/// Quick looks before a wait begins in earnest.
const POLLS: u32 = 64;

/// A function of its own, so that takes with no filter have fewer registers to save.
#[inline(never)]
fn try_matching(arena: &Arena<Mapped>, actor: &mut Actor, taker: &mut Taker, filter: &Filter) -> Tried {
    arena.takes().try_matching(actor, taker, |extent| passes(arena, filter, extent))
}

/// A queue that a consumer takes from, and its cursors there.
#[derive(Debug)]
struct Source {
    queue: Queue,
    home: Home,
    taker: RefCell<Taker>,
    /// The slot that last showed that the queue had not drained.
    suspect: Cell<u32>,
    /// Whether it has since been found drained.
    is_drained: Cell<bool>,
}

impl Source {
    fn new(queue: &Queue, actor: &mut Actor) -> Self {
        let mut taker = queue.shared().arena.takes().taker(actor, queue.number);
        taker.cursor.preallocate();
        let home = Home { shared: queue.shared().clone(), address: queue.address.clone() };
        Self {
            queue: queue.clone(),
            home,
            taker: RefCell::new(taker),
            suspect: Cell::new(0),
            is_drained: Cell::new(false),
        }
    }
}

/// Takes from one queue, or from several in turn. It is `Send`; give each thread its own.
///
/// Each call has three forms: one that waits, a `try_` form, and a `_timeout` form that gives
/// [`Error::TimedOut`]. A consumer can hold many deliveries at once.
///
/// ```
/// use std::time::Duration;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// queue.producer()?.push("job")?;
/// let consumer = queue.consumer("worker-1")?;
/// consumer.take_timeout(Duration::from_secs(1))?.finish()?;
/// assert!(consumer.try_take()?.is_none());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Consumer {
    settler: Settler,
    first: Source,
    others: Vec<Source>,
    /// The source to try first, counting `first` as zero.
    turn: Cell<usize>,
    /// How far it had come when it last found nothing.
    progress: Cell<u64>,
    filter: Option<Filter>,
    scratch: Scratch,
    /// Whether it has one queue, no filter and no cap.
    simple: bool,
    /// Lasts while it is simple, its store is calm, and it has not been stopped.
    calm: Calm,
    /// The same for one that has several queues or a filter, and no cap.
    choosy: Calm,
    /// The padding keeps another thread's handle off this one's cache lines.
    waiter: CachePadded<Waiter>,
}

impl Queue {
    /// A consumer for this queue. Listings show `name` as the holder; it need not be unique. It takes one of the store's peers.
    pub fn consumer(&self, name: &str) -> Result<Consumer> {
        self.store().consumer(name, &[self])
    }
}

impl Store {
    /// A consumer that alternates between `queues`, and sleeps until any of them has work.
    pub fn consumer(&self, name: &str, queues: &[&Queue]) -> Result<Consumer> {
        let shared = self.shared();
        let arena = shared.arena()?;
        let check = || queues.iter().map(|queue| queue.number_in(shared)).collect::<Result<Vec<u16>>>();
        let mut numbers = check()?;
        // An actor has one taker for a queue.
        let mut seen = HashSet::new();
        numbers.retain(|&number| seen.insert(number));
        let (peer, mut actor) = Peer::join(shared, Role::Consumer, name)?;
        // The queues may come from another attachment to the file, with a mapping of its own.
        let mut sources = numbers
            .into_iter()
            .filter(|&number| arena.directory().has(number))
            .map(|number| Source::new(&self.queue_at(number), &mut actor));
        let (first, others) = (sources.next(), sources.collect());
        // So each cursor is in the queue that was asked for, and not in a later one.
        check()?;
        let first = first.ok_or_else(|| Error::Invalid("a consumer needs at least one queue".into()))?;
        let conditions = Condition::of_consumers(first.queue.number).to_vec();
        let waiter =
            Waiter { idle: Idle::default(), stopper: Stopper::new(shared, conditions), conditions: Vec::new(), gap: 1 };
        let settler = Settler {
            shared: shared.clone(),
            actor: RefCell::new(actor),
            cap: None,
            calm: Calm::default(),
            peer: Arc::new(peer),
            store: self.clone(),
        };
        Ok(Consumer {
            settler,
            first,
            others,
            turn: Cell::new(0),
            progress: Cell::new(0),
            filter: None,
            scratch: Scratch::new(arena),
            simple: true,
            calm: Calm::default(),
            choosy: Calm::default(),
            waiter: waiter.into(),
        }
        .configured())
    }
}

impl Consumer {
    fn sources(&self) -> impl Iterator<Item = &Source> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }

    /// The queues that it takes from. There is at least one.
    pub(crate) fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.sources().map(|source| &source.queue)
    }

    fn configured(mut self) -> Self {
        let takes_anything = self.others.is_empty() && self.filter.is_none();
        self.simple = takes_anything && self.settler.cap.is_none();
        (self.calm, self.choosy, self.settler.calm) = Default::default();
        // A push wakes only one taker, so only a consumer that is sure to take the message may be that one.
        let condition = |source: &Source| {
            if takes_anything {
                Condition::takers(source.queue.number)
            } else {
                Condition::choosers(source.queue.number, self.filter.as_ref().map(Filter::class).unwrap_or_default())
            }
        };
        self.waiter.conditions = self.sources().map(condition).collect();
        self
    }

    /// Sets what it does while it waits for a message.
    #[must_use]
    pub fn idle(mut self, idle: Idle) -> Self {
        self.waiter.idle = idle;
        self
    }

    /// Caps how many messages it holds at once. A take beyond that gives [`Error::InFlightCap`], and changes nothing.
    #[must_use]
    pub fn max_in_flight(mut self, limit: usize) -> Self {
        self.settler.cap = Some(limit);
        self.configured()
    }

    /// Makes it take only the messages that pass `filter`. The others keep their places.
    pub fn filter(mut self, filter: Filter) -> Result<Self> {
        self.settler.shared.arena()?;
        for source in std::iter::once(&mut self.first).chain(&mut self.others) {
            // The cursors may have passed what an earlier filter refused.
            *source = Source::new(&source.queue, self.settler.actor.get_mut());
            source.queue.accepts(&filter)?;
        }
        self.filter = Some(filter).filter(|filter| !filter.matches_all());
        Ok(self.configured())
    }

    /// Makes its deliveries [retry](Delivery::retry) when they are dropped, and by `schedule` if one is given.
    pub(crate) fn retrying(self, schedule: Option<Schedule>) -> Self {
        _ = self.settler.peer.retries.set(schedule);
        self
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter.stopper.clone()
    }

    /// Takes the next message if there is one. Unless it is compressed, has a note or lies in pieces, this takes no
    /// lock, allocates nothing and makes no system call.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_take(&self) -> Result<Option<Delivery<'_>>> {
        match self.try_short() {
            Ok(plain) => Ok(Some(self.wrap(plain))),
            Err(None) if self.choosy.lasts() => Ok(self.try_choosing()?.map(Delivery::unshared)),
            Err(tried) => Ok(self.try_further(tried)?.map(Delivery::unshared)),
        }
    }

    /// Takes the next message, waiting for one.
    #[inline(always)]
    pub fn take(&self) -> Result<Delivery<'_>> {
        self.take_within(None)
    }

    /// Takes the next message, waiting at most `timeout`.
    #[inline(always)]
    pub fn take_timeout(&self, timeout: Duration) -> Result<Delivery<'_>> {
        self.take_within(Some(timeout))
    }

    /// Appends up to `limit` messages to `batch` without waiting, and says how many.
    ///
    /// A message that has failed before comes in a batch of its own, so that one which kills its worker
    /// does not drag others to the dead letters. A short batch therefore does not mean an empty queue.
    pub fn try_take_batch<'a>(&'a self, limit: usize, batch: &mut Vec<Delivery<'a>>) -> Result<usize> {
        self.fill(limit, batch, || self.try_take())
    }

    /// Like [`Consumer::try_take_batch`], but it waits for the first message.
    pub fn take_batch<'a>(&'a self, limit: usize, batch: &mut Vec<Delivery<'a>>) -> Result<usize> {
        self.fill(limit, batch, || self.take().map(Some))
    }

    /// Like [`Consumer::try_take_batch`], but it waits at most `timeout` for the first message.
    pub fn take_batch_timeout<'a>(
        &'a self,
        limit: usize,
        batch: &mut Vec<Delivery<'a>>,
        timeout: Duration,
    ) -> Result<usize> {
        self.fill(limit, batch, || self.take_timeout(timeout).map(Some))
    }

    /// Takes and finishes the next message at once, if there is one, and returns a copy.
    /// It is delivered at most once: if the caller dies, it is gone.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_take_untracked(&self) -> Result<Option<Envelope<'static>>> {
        while let Some(delivery) = self.try_take()? {
            match delivery.into_untracked() {
                Err(Error::Lost) => {}
                finished => return finished.map(Some),
            }
        }
        Ok(None)
    }

    /// Like [`Consumer::try_take_untracked`], but it waits for a message.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn take_untracked(&self) -> Result<Envelope<'static>> {
        let tried = match self.try_short() {
            Ok(plain) => match self.wrap(plain).into_untracked() {
                Ok(envelope) => return Ok(ManuallyDrop::new(envelope).unshared()),
                Err(Error::Lost) => None,
                Err(error) => return Err(error),
            },
            Err(tried) => tried,
        };
        self.take_untracked_further(tried).map(|envelope| ManuallyDrop::new(envelope).unshared())
    }

    #[inline(never)]
    fn take_untracked_further(&self, mut tried: Option<Tried>) -> Result<Envelope<'static>> {
        loop {
            match self.take_after(Err(tried.take()), None)?.into_untracked() {
                Err(Error::Lost) => {}
                finished => return finished,
            }
        }
    }

    /// Like [`Consumer::try_take_untracked`], but it waits at most `timeout`.
    pub fn take_untracked_timeout(&self, timeout: Duration) -> Result<Envelope<'static>> {
        self.waiter.until(&self.settler.shared, Some(timeout), || self.try_take_untracked())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn take_within(&self, timeout: Option<Duration>) -> Result<Delivery<'_>> {
        self.take_after(self.try_short(), timeout)
    }

    /// Goes on from the first step.
    #[inline(always)]
    fn take_after<'a>(
        &'a self,
        first: Result<Plain<'a>, Option<Tried>>,
        timeout: Option<Duration>,
    ) -> Result<Delivery<'a>> {
        match first {
            Ok(plain) => Ok(self.wrap(plain)),
            Err(None) if self.choosy.lasts() => match self.try_choosing()? {
                Some(delivery) => Ok(delivery.unshared()),
                None => self.wait(None, timeout).map(Delivery::unshared),
            },
            Err(Some(Tried::Seized(claim, ring))) => match self.lend_seized(claim, ring) {
                Some(content) => Ok(self.wrap(Plain { claim, content })),
                None => self.wait(Some(claim), timeout).map(Delivery::unshared),
            },
            Err(_) => self.take_further(timeout).map(Delivery::unshared),
        }
    }

    /// Takes the next message if that is quickly done, and the consumer has not been stopped.
    #[cfg(feature = "async")]
    #[inline(never)]
    pub(super) fn try_take_owned(&self) -> Option<Result<super::delivery::OwnedDelivery>> {
        match self.try_short() {
            Ok(plain) => Some(Ok(self.wrap(plain).into_owned())),
            Err(None) => None,
            Err(tried) => self.try_further(tried).map(|found| found.map(Delivery::into_owned)).transpose(),
        }
    }

    /// The source whose turn this is, and the next turn.
    #[inline(always)]
    fn source_at(&self, turn: usize) -> (&Source, usize) {
        let source = self.others.get(turn.wrapping_sub(1)).unwrap_or(&self.first);
        (source, if turn == self.others.len() { 0 } else { turn + 1 })
    }

    /// A take from each queue in turn, or through a filter.
    #[inline(always)]
    fn try_choosing(&self) -> Result<Option<Delivery<'_>>> {
        match if self.filter.is_none() { self.try_next_run() } else { Err(None) } {
            Ok((plain, home)) => Ok(Some(self.wrap_in(plain, home))),
            Err(tried) => self.try_each(tried),
        }
    }

    /// The first step, in the queue whose turn it is.
    #[inline(never)]
    fn try_next_run(&self) -> Result<(Plain<'_>, &Home), Option<Tried>> {
        let (arena, (source, next)) = (&self.settler.shared.arena, self.source_at(self.turn.get()));
        // SAFETY: this call alone uses them.
        let (actor, taker) = unsafe { self.seat_in(source) };
        let plain = as_short(arena, arena.takes().try_run_in_turn(actor, taker, false))?;
        self.turn.set(next);
        Ok((plain, &source.home))
    }

    #[inline(never)]
    fn try_each(&self, mut tried: Option<Tried>) -> Result<Option<Delivery<'_>>> {
        let (arena, mut turn) = (&self.settler.shared.arena, self.turn.get());
        for _ in 0..=self.others.len() {
            let source;
            (source, turn) = self.source_at(turn);
            // SAFETY: this call alone uses them, and a filter is none of the user's code.
            let (actor, taker) = unsafe { self.seat_in(source) };
            let tried = match (tried.take(), &self.filter) {
                (Some(tried), _) => tried,
                (None, None) => arena.takes().try_head(actor, taker, arena.takes().held_now(taker), false),
                (None, Some(filter)) => try_matching(arena, actor, taker, filter),
            };
            match conclude(arena, &self.scratch, (actor, taker), tried) {
                First::Plain(plain) => {
                    self.turn.set(turn);
                    return Ok(Some(self.wrap_in(plain, &source.home)));
                }
                First::Unchecked(claim) => {
                    self.turn.set(turn);
                    return self.decide(Some((claim, source)), false);
                }
                First::Empty => {}
                First::Beaten | First::Undecided => break,
            }
        }
        self.decide(None, false)
    }

    #[inline(never)]
    fn try_further(&self, tried: Option<Tried>) -> Result<Option<Delivery<'_>>> {
        match self.go_on(tried, false) {
            First::Plain(plain) => Ok(Some(self.wrap(plain))),
            First::Empty if self.settler.shared.arena.gates().is_wide_open(self.first.queue.id()) => Ok(None),
            first => self.decide(self.in_first(first.claim()), false),
        }
    }

    #[inline(never)]
    fn take_further(&self, timeout: Option<Duration>) -> Result<Delivery<'_>> {
        match self.go_on(None, true) {
            First::Plain(plain) => Ok(self.wrap(plain)),
            First::Empty => self.take_again(timeout, true),
            First::Beaten => self.take_again(timeout, false),
            first => self.wait(first.claim(), timeout),
        }
    }

    #[inline(never)]
    fn take_again(&self, timeout: Option<Duration>, lingers: bool) -> Result<Delivery<'_>> {
        if lingers {
            self.linger(timeout != Some(Duration::ZERO));
        }
        match self.go_on(None, false) {
            First::Plain(plain) => Ok(self.wrap(plain)),
            first => self.wait(first.claim(), timeout),
        }
    }

    /// Polls for a moment, with the cheapest look that there is.
    ///
    /// After an unbroken run of messages it first keeps off the producer's cache lines for a while, so that
    /// the next run is longer. The pause is short enough to die out below several million messages a second.
    #[inline(never)]
    fn linger(&self, waits: bool) {
        let (arena, taker) = (&self.settler.shared.arena, &mut *self.first.taker.borrow_mut());
        let progress = taker.cursor.progress();
        let run = progress.wrapping_sub(self.progress.replace(progress));
        let spins = if waits && run > 2 { run.saturating_mul(taker.cursor.spins_each()).min(LONGEST_PAUSE) } else { 0 };
        arena.cursors().end_crowding(&mut taker.cursor, || pause(spins as u32));
        arena.takes().resume(taker);
        if !waits {
            return;
        }
        for _ in 0..POLLS {
            if arena.takes().may_have_ready(taker) {
                return;
            }
            pause(1);
        }
    }

    #[cold]
    #[inline(never)]
    fn wait(&self, claim: Option<Claim>, timeout: Option<Duration>) -> Result<Delivery<'_>> {
        if claim.is_none() {
            self.waiter.check()?;
        }
        match self.decide(self.in_first(claim), false)? {
            Some(delivery) => Ok(delivery),
            None => self.waiter.until(&self.settler.shared, timeout, || self.try_take()),
        }
    }

    #[inline(always)]
    fn fill<'a>(
        &'a self,
        limit: usize,
        batch: &mut Vec<Delivery<'a>>,
        first: impl FnOnce() -> Result<Option<Delivery<'a>>>,
    ) -> Result<usize> {
        let Some(first) = (if limit == 0 { None } else { first()? }) else { return Ok(0) };
        let start = batch.len();
        let end = start.saturating_add(if first.requeue_count() == 0 { limit } else { 1 });
        batch.push(first);
        while batch.len() < end {
            match self.take_more(batch, end.min(batch.len() + BATCH_STEP)) {
                Some(First::Empty) => break,
                Some(first) => {
                    // Reaching the cap just ends the batch.
                    let Ok(Some(delivery)) = self.decide(self.in_first(first.claim()), true) else { break };
                    batch.push(delivery);
                }
                None => {}
            }
        }
        Ok(batch.len() - start)
    }

    /// Takes plain messages that have not failed until `batch` is `end` long, or returns the try that gave none.
    #[inline(never)]
    fn take_more<'a>(&'a self, batch: &mut Vec<Delivery<'a>>, end: usize) -> Option<First<'a>> {
        if !self.calm.lasts() {
            return Some(First::Undecided);
        }
        let arena = &self.settler.shared.arena;
        let (actor, taker) = (&mut *self.settler.actor.borrow_mut(), &mut *self.first.taker.borrow_mut());
        batch.reserve(end - batch.len());
        for _ in batch.len()..end {
            let plain = match try_short(arena, actor, taker, true) {
                Ok(plain) => plain,
                Err(tried) => match go_on_in_batch(arena, &self.scratch, (actor, taker), tried) {
                    First::Plain(Plain { claim, content }) => Plain { claim, content },
                    first => return Some(first),
                },
            };
            batch.push(self.wrap(plain));
        }
        None
    }

    /// The actor and a taker, for steps that run none of the user's code.
    ///
    /// # Safety
    /// The caller does not borrow either again while it uses them.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "they are in cells")]
    unsafe fn seat_in<'a>(&'a self, source: &'a Source) -> (&'a mut Actor, &'a mut Taker) {
        // SAFETY: the consumer is not `Sync`, and no call that has borrowed either of them runs the user's code.
        unsafe { (&mut *self.settler.actor.as_ptr(), &mut *source.taker.as_ptr()) }
    }

    #[inline(always)]
    fn in_first(&self, claim: Option<Claim>) -> Option<(Claim, &Source)> {
        claim.map(|claim| (claim, &self.first))
    }

    #[inline(always)]
    fn try_short(&self) -> Result<Plain<'_>, Option<Tried>> {
        if !self.calm.lasts() {
            return Err(None);
        }
        // SAFETY: this call alone uses them.
        let (actor, taker) = unsafe { self.seat_in(&self.first) };
        try_short(&self.settler.shared.arena, actor, taker, false)
    }

    #[inline(always)]
    fn lend_seized(&self, claim: Claim, ring: Ring) -> Option<(&[u8], &[u8])> {
        // SAFETY: this call alone uses them.
        lend_seized(&self.settler.shared.arena, &self.scratch, unsafe { self.seat_in(&self.first) }, (claim, ring))
    }

    /// With `yields`, it finds nothing while it is crowding the producers.
    #[inline(always)]
    fn go_on(&self, tried: Option<Tried>, yields: bool) -> First<'_> {
        // SAFETY: this call alone uses them.
        let (actor, taker) = unsafe { self.seat_in(&self.first) };
        if tried.is_none() && !self.calm.lasts() {
            return First::Undecided;
        } else if tried.is_none() && yields && taker.cursor.is_crowding() {
            return First::Empty;
        }
        go_on(&self.settler.shared.arena, &self.scratch, (actor, taker), tried, false)
    }

    #[inline(always)]
    fn wrap<'a>(&'a self, plain: Plain<'a>) -> Delivery<'a> {
        self.wrap_in(plain, &self.first.home)
    }

    #[inline(always)]
    fn wrap_in<'a>(&'a self, Plain { claim, content }: Plain<'a>, home: &'a Home) -> Delivery<'a> {
        Delivery::new(Envelope::held(claim.slot(), 0, content, home), &self.settler, claim)
    }

    /// Goes on from a first try that did not give a plain message, but may have seized one.
    #[cold]
    #[inline(never)]
    fn decide<'a>(&'a self, seized: Option<(Claim, &'a Source)>, unfailed: bool) -> Result<Option<Delivery<'a>>> {
        let arena = self.settler.shared.arena()?;
        let calm = if self.simple { &self.calm } else { &self.choosy };
        calm.renew(|| self.settler.cap.is_none() && self.settler.shared.is_calm() && !self.waiter.stopper.is_stopped());
        if let Some((claim, source)) = seized {
            let taken = arena.takes().deliverable(&mut self.settler.actor.borrow_mut(), claim);
            if let Some(delivery) = taken.and_then(|taken| self.deliver(&taken, source)) {
                return Ok(Some(delivery));
            }
        }
        while let Some((taken, source)) = self.seize_in_turn(unfailed)? {
            if let Some(delivery) = self.deliver(&taken, source) {
                return Ok(Some(delivery));
            }
        }
        self.settler.shared.lately_there()?;
        // A batch that has begun just ends.
        if unfailed { Ok(None) } else { self.heed_gates().map(|()| None) }
    }

    /// Fails if one of its queues has been deleted, or all are closed and have drained.
    fn heed_gates(&self) -> Result<()> {
        let (arena, peer) = (&self.settler.shared.arena, self.settler.actor.borrow().number() / 2);
        self.queues().try_for_each(|queue| queue.arena().map(drop))?;
        let has_drained = |source: &Source| {
            let mut suspect = source.suspect.get();
            let is_drained = arena.queues().has_drained(source.queue.id(), peer, &mut suspect);
            source.suspect.set(suspect);
            if !source.is_drained.replace(is_drained) && is_drained {
                // No finish wakes the other takers.
                arena.queues().wake_all(source.queue.number);
            }
            is_drained
        };
        if self.queues().all(Queue::is_closed) && self.sources().all(has_drained) {
            return Err(Error::Closed { queue: self.first.queue.name().into() });
        }
        Ok(())
    }

    fn seize_in_turn(&self, unfailed: bool) -> Result<Option<(Taken, &Source)>> {
        let Settler { shared, actor, cap, peer, .. } = &self.settler;
        if let Some(limit) = cap.filter(|&limit| peer.held.load(Ordering::Relaxed) >= limit) {
            return Err(Error::InFlightCap { limit });
        }
        let (arena, count) = (&shared.arena, 1 + self.others.len());
        for (index, source) in self.sources().enumerate().cycle().skip(self.turn.get()).take(count) {
            let (actor, taker) = (&mut *actor.borrow_mut(), &mut *source.taker.borrow_mut());
            let taken = match &self.filter {
                None => arena.takes().take(actor, taker, unfailed),
                Some(filter) => {
                    arena.takes().take_matching(actor, taker, unfailed, |extent| passes(arena, filter, extent))
                }
            };
            if let Some(taken) = taken {
                self.turn.set((index + 1) % count);
                if cap.is_some() {
                    peer.held.fetch_add(1, Ordering::Relaxed);
                }
                return Ok(Some((taken, source)));
            }
        }
        Ok(None)
    }

    /// Wraps what was taken. `None` if it does not decompress, and has been set aside.
    fn deliver<'a>(&'a self, taken: &Taken, source: &'a Source) -> Option<Delivery<'a>> {
        let (Taken { claim, head, extent }, shared) = (*taken, &*self.settler.shared);
        let (arena, slot, address) = (&shared.arena, claim.slot(), &source.queue.address);
        let lent = lend(arena, &self.scratch, &self.settler.actor.borrow(), claim, extent);
        let envelope = match lent {
            Some(content) if !extent.shape.compressed && head.counts().note == 0 => {
                Some(Envelope::held(slot, head.counts, content.split_at(extent.shape.body as usize), &source.home))
            }
            Some(content) => Envelope::new(slot, head, extent.shape, content, address, true).unpack(shared),
            None => arena.contents().read(extent, |content| {
                Some(Envelope::new(slot, head, extent.shape, content, address, true).unpack(shared)?.detach())
            }),
        };
        let Some(envelope) = envelope else {
            shared.arena.claims().set_aside(&mut self.settler.actor.borrow_mut(), claim);
            self.settler.peer.held.fetch_sub(self.settler.cap.is_some().into(), Ordering::Relaxed);
            return None;
        };
        Some(Delivery::new(envelope, &self.settler, claim))
    }
}
