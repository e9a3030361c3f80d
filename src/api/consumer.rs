//! Taking.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::browse::passes;
use super::delivery::{Delivery, Hand};
use super::envelope::Envelope;
use super::filter::Filter;
use super::queue::Queue;
use super::shared::Seat;
use super::store::Store;
use super::wait::{Idle, Stopper, Waiter};
use crate::error::{Error, Result};
use crate::format::directory::Role;
use crate::protocol::take::{Taken, Taker};

/// A queue that a consumer takes from, and its cursors there.
#[derive(Debug)]
struct Source {
    queue: Queue,
    taker: RefCell<Taker>,
}

impl Source {
    fn new(queue: &Queue) -> Self {
        let mut taker = queue.shared().core.taker(queue.number);
        taker.preallocate();
        Self { queue: queue.clone(), taker: RefCell::new(taker) }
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
    hand: Hand,
    first: Source,
    others: Vec<Source>,
    /// The source to try first, counting `first` as zero.
    turn: Cell<usize>,
    filter: Option<Filter>,
    /// Whether it has one queue, no filter and no cap.
    simple: bool,
    waiter: Waiter,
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
        let core = shared.core()?;
        let numbers = queues.iter().map(|queue| queue.number_in(shared)).collect::<Result<Vec<u8>>>()?;
        // The queues may come from another attachment to the file, with a mapping of its own.
        let mut sources = numbers
            .into_iter()
            .filter(|&number| core.has_queue(number))
            .map(|number| Source::new(&self.queue_at(number)));
        let first = sources.next().ok_or_else(|| Error::Invalid("a consumer needs at least one queue".into()))?;
        let others = sources.collect();
        let (seat, actor) = Seat::join(shared, Role::Consumer, name)?;
        let bells = vec![core.takers(first.queue.number), core.watchers(first.queue.number)];
        let waiter = Waiter { idle: Idle::default(), stopper: Stopper::new(shared, bells), bells: Vec::new(), gap: 1 };
        let hand = Hand {
            shared: shared.clone(),
            actor: RefCell::new(actor),
            cap: None,
            seat: Arc::new(seat),
            store: self.clone(),
        };
        Ok(Consumer { hand, first, others, turn: Cell::new(0), filter: None, simple: true, waiter }.configured())
    }
}

impl Consumer {
    fn sources(&self) -> impl Iterator<Item = &Source> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }

    fn configured(mut self) -> Self {
        let core = &self.hand.shared.core;
        let takes_anything = self.others.is_empty() && self.filter.is_none();
        self.simple = takes_anything && self.hand.cap.is_none();
        // A push wakes only one taker, so only a consumer that is sure to take the message may be that one.
        let bell = |source: &Source| {
            if takes_anything { core.takers(source.queue.number) } else { core.watchers(source.queue.number) }
        };
        self.waiter.bells = self.sources().map(bell).collect();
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
        self.hand.cap = Some(limit);
        self.configured()
    }

    /// Makes it take only the messages that pass `filter`. The others keep their places.
    pub fn filter(mut self, filter: Filter) -> Result<Self> {
        self.hand.shared.core()?;
        for source in std::iter::once(&mut self.first).chain(&mut self.others) {
            source.queue.accepts(&filter)?;
            // The cursors may have passed what an earlier filter refused.
            *source = Source::new(&source.queue);
        }
        self.filter = Some(filter).filter(|filter| !filter.matches_all());
        Ok(self.configured())
    }

    /// Stops its blocking calls from another thread.
    pub fn stopper(&self) -> Stopper {
        self.waiter.stopper.clone()
    }

    /// Takes the next message if there is one. Unless it is compressed or has a note, this takes no
    /// lock, allocates nothing and makes no system call.
    #[inline]
    pub fn try_take(&self) -> Result<Option<Delivery<'_>>> {
        self.next(false)
    }

    /// Takes the next message, waiting for one.
    #[inline]
    pub fn take(&self) -> Result<Delivery<'_>> {
        self.take_within(None)
    }

    /// Takes the next message, waiting at most `timeout`.
    #[inline]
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
    pub fn take_untracked(&self) -> Result<Envelope<'static>> {
        self.waiter.until(&self.hand.shared, None, || self.try_take_untracked())
    }

    /// Like [`Consumer::try_take_untracked`], but it waits at most `timeout`.
    pub fn take_untracked_timeout(&self, timeout: Duration) -> Result<Envelope<'static>> {
        self.waiter.until(&self.hand.shared, Some(timeout), || self.try_take_untracked())
    }

    #[inline(always)]
    fn take_within(&self, timeout: Option<Duration>) -> Result<Delivery<'_>> {
        self.waiter.check()?;
        loop {
            let (taken, source) = match self.seize(false)? {
                Some(seized) => seized,
                None => self.wait(timeout)?,
            };
            if let Some(delivery) = self.deliver(taken, source) {
                return Ok(delivery);
            }
        }
    }

    #[inline(never)]
    fn wait(&self, timeout: Option<Duration>) -> Result<(Taken, &Source)> {
        self.waiter.until(&self.hand.shared, timeout, || self.seize(false))
    }

    #[inline(always)]
    fn fill<'a>(
        &'a self,
        limit: usize,
        batch: &mut Vec<Delivery<'a>>,
        first: impl FnOnce() -> Result<Option<Delivery<'a>>>,
    ) -> Result<usize> {
        let Some(first) = (if limit == 0 { None } else { first()? }) else { return Ok(0) };
        let limit = if first.requeue_count() == 0 { limit } else { 1 };
        batch.push(first);
        let mut count = 1;
        // Reaching the cap just ends the batch.
        while count < limit
            && let Ok(Some(delivery)) = self.next(true)
        {
            batch.push(delivery);
            count += 1;
        }
        Ok(count)
    }

    #[inline(always)]
    fn next(&self, unfailed: bool) -> Result<Option<Delivery<'_>>> {
        while let Some((taken, source)) = self.seize(unfailed)? {
            if let Some(delivery) = self.deliver(taken, source) {
                return Ok(Some(delivery));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn seize(&self, unfailed: bool) -> Result<Option<(Taken, &Source)>> {
        self.hand.shared.core()?;
        if self.simple {
            Ok(self.seize_any(&self.first, unfailed).map(|taken| (taken, &self.first)))
        } else {
            self.seize_in_turn(unfailed)
        }
    }

    #[inline(always)]
    fn seize_any(&self, source: &Source, unfailed: bool) -> Option<Taken> {
        let (core, actor, taker) =
            (&self.hand.shared.core, &mut *self.hand.actor.borrow_mut(), &mut *source.taker.borrow_mut());
        if unfailed { core.take_unfailed(actor, taker) } else { core.take(actor, taker) }
    }

    #[inline(never)]
    fn seize_in_turn(&self, unfailed: bool) -> Result<Option<(Taken, &Source)>> {
        let Hand { shared, actor, cap, seat, .. } = &self.hand;
        if let Some(limit) = cap.filter(|&limit| seat.held.load(Ordering::Relaxed) >= limit) {
            return Err(Error::InFlightCap { limit });
        }
        let (core, count) = (&shared.core, 1 + self.others.len());
        for (index, source) in self.sources().enumerate().cycle().skip(self.turn.get()).take(count) {
            let taken = match &self.filter {
                None => self.seize_any(source, unfailed),
                Some(filter) => {
                    core.take_matching(&mut actor.borrow_mut(), &mut source.taker.borrow_mut(), unfailed, |extent| {
                        passes(core, filter, extent)
                    })
                }
            };
            if let Some(taken) = taken {
                self.turn.set((index + 1) % count);
                if cap.is_some() {
                    seat.held.fetch_add(1, Ordering::Relaxed);
                }
                return Ok(Some((taken, source)));
            }
        }
        Ok(None)
    }

    /// Wraps what was taken. `None` if it does not decompress, and has been set aside.
    #[inline(always)]
    fn deliver<'a>(&'a self, Taken { claim, head, extent }: Taken, source: &'a Source) -> Option<Delivery<'a>> {
        let shared = &*self.hand.shared;
        // SAFETY: this consumer's bit keeps the slot and its blocks from being reused until the claim is
        // settled, even if the message is revoked, updated or removed. The slice goes only into the
        // delivery, which lends it for no longer than itself, and settling consumes the delivery.
        let content = unsafe { shared.core.mem.borrow(extent.at, extent.shape.total()) };
        let mut envelope = Envelope::new(claim.slot, head, extent, content, &source.queue.address, true);
        if envelope.is_packed() {
            let Some(unpacked) = envelope.unpack(shared) else {
                shared.core.set_aside(&mut self.hand.actor.borrow_mut(), claim);
                self.hand.seat.held.fetch_sub(self.hand.cap.is_some().into(), Ordering::Relaxed);
                return None;
            };
            envelope = unpacked;
        }
        Some(Delivery::new(envelope, &self.hand, claim))
    }
}
