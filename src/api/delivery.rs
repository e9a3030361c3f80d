//! Messages in flight, and the ways to settle them.

use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::encode::{cut, note_bytes};
use super::envelope::{Envelope, Owned};
use super::growth::make_room;
use super::id::Id;
use super::lifetime::after;
use super::limits;
use super::queue::Queue;
use super::remedy::Remedy;
use super::schedule::Schedule;
use super::shared::{Peer, Shared};
use super::spare::discard;
use super::store::Store;
use super::transaction::{Revision, Transaction, forwarding};
use crate::engine::Fault;
use crate::engine::ops::claim::{Claim, Route, Settlement};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::OVERHEAD;
use crate::error::{Error, Result};
use crate::format::word::{Reason, Tally};
use crate::os::alert::Calm;

/// The longest that a result waits for room. Whoever would make it may be waiting for this very result.
const RESULT_PATIENCE: Duration = Duration::from_secs(10);
/// The first and the longest wait between two of its tries.
const RESULT_NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(20));

/// What a consumer's deliveries need of it.
#[derive(Debug)]
pub(crate) struct Settler {
    pub shared: Arc<Shared>,
    pub actor: RefCell<Actor>,
    /// The most that it may hold. Without a cap, nothing is counted.
    pub cap: Option<usize>,
    /// Lasts while it has no cap, and is in the process that made it.
    pub calm: Calm,
    pub peer: Arc<Peer>,
    pub store: Store,
}

/// A message in flight, borrowed from its consumer. It dereferences to an [`Envelope`], whose body lies in the mapping.
///
/// | To settle it | It goes | A failure? |
/// |---|---|---|
/// | [`finish`](Self::finish), [`finish_with`](Self::finish_with), [`commit`](Self::commit) | away | |
/// | [`retry`](Self::retry), [`retry_after`](Self::retry_after) | after a wait, to the back of its level; in a FIFO queue, to its old place | yes |
/// | [`requeue`](Self::requeue), [`requeue_after`](Self::requeue_after) | to the back of its level | yes |
/// | [`requeue_silent`](Self::requeue_silent), [`postpone`](Self::postpone) | to the back of its level | no |
/// | [`release`](Self::release), [`update`](Self::update) | to its old place | no |
/// | [`fail`](Self::fail), [`fail_with`](Self::fail_with), dropping it, dying | to its old place | yes |
/// | [`forward`](Self::forward) | to another queue | no |
/// | [`dead_letter`](Self::dead_letter) | to the dead letters | |
///
/// Each gives [`Error::Lost`], and changes nothing, if the message has been taken from this holder.
/// The body stays readable even then.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// queue.producer()?.push("flaky")?;
/// let consumer = queue.consumer("worker")?;
///
/// drop(consumer.take()?);
/// let again = consumer.take()?;
/// assert_eq!((again.delivery_count(), again.requeue_count()), (2, 1));
/// again.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a delivery counts as a failure; finish it"]
pub struct Delivery<'a> {
    /// Dropped by `abandon`.
    envelope: ManuallyDrop<Envelope<'a>>,
    settler: &'a Settler,
    /// `None` once it is settled.
    claim: Option<Claim>,
}

/// A [`Delivery`] that is `Send` and `'static`, with a copy of the body. It may outlive its consumer.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// queue.producer()?.push("job")?;
/// let job = queue.consumer("worker")?.take()?.into_owned();
/// std::thread::spawn(move || job.finish()).join().unwrap()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a delivery counts as a failure; finish it"]
pub struct OwnedDelivery {
    envelope: Envelope<'static>,
    peer: Arc<Peer>,
    counted: bool,
    claim: Option<Claim>,
    /// Keeps the janitor running.
    _store: Store,
}

impl<'a> Delivery<'a> {
    /// `envelope` may borrow the content that `claim` protects: it is never read once the claim is settled.
    #[inline(always)]
    pub(crate) fn new(envelope: Envelope<'a>, settler: &'a Settler, claim: Claim) -> Self {
        Self { envelope: ManuallyDrop::new(envelope), settler, claim: Some(claim) }
    }

    /// Moves a delivery that a cold call wrote to memory, a field at a time. A plain move would let that
    /// call write the caller's variable directly, and then the hot path could not keep it in registers.
    #[inline(always)]
    pub(crate) fn unshared(self) -> Self {
        let mut this = ManuallyDrop::new(self);
        Self { envelope: ManuallyDrop::new(this.envelope.unshared()), settler: this.settler, claim: this.claim }
    }

    /// The work is done, and the message is gone. This is not synced, so after a power cut it may come back, unless
    /// it is persistent and has a group, a de-duplication key or a result that is kept.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn finish(self) -> Result<()> {
        let mut this = ManuallyDrop::new(self);
        let (settler, copied) = (this.settler, ManuallyDrop::new(this.envelope.take_owned()));
        if copied.is_none()
            && settler.calm.lasts()
            && let Some(claim) = this.claim
        {
            // SAFETY: the settler is not `Sync`, and no call that has borrowed its actor runs the user's code or this.
            let actor = unsafe { &*settler.actor.as_ptr() };
            if settler.shared.arena.finishes().finish_solo(actor, claim.slot()) || finish_quickly(settler, actor, claim)
            {
                return Ok(());
            }
        }
        finish_in_full(settler, this.claim, ManuallyDrop::into_inner(copied))
    }

    /// Copies the body, and frees the delivery from its consumer's thread. The message stays in flight.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn into_owned(self) -> OwnedDelivery {
        let mut this = ManuallyDrop::new(self);
        let Settler { peer, actor, cap, store, .. } = this.settler;
        let envelope = this.envelope.detach();
        let handed = this
            .claim
            .map(|claim| peer.roving(|arena, to| arena.claims().hand_over(&mut actor.borrow_mut(), to, claim)));
        OwnedDelivery {
            envelope,
            peer: peer.clone(),
            counted: cap.is_some(),
            claim: handed.and_then(Result::ok),
            _store: store.clone(),
        }
    }

    /// Copies the message, and finishes it.
    #[inline(always)]
    pub(crate) fn into_untracked(self) -> Result<Envelope<'static>> {
        // With nothing to drop on a panic, neither need be in memory.
        let mut this = ManuallyDrop::new(self);
        let mut envelope = ManuallyDrop::new(this.envelope.detach());
        if let Err(error) = ManuallyDrop::into_inner(this).finish() {
            discard(envelope.take_owned());
            return Err(error);
        }
        Ok(envelope.unshared())
    }

    /// Like [`Delivery::commit`], but a refusal for want of room, or of a bad output, leaves the message held.
    pub(crate) fn try_commit(&mut self, transaction: &Transaction) -> Result<Vec<Id>> {
        let (parts, envelope, claim) = self.parts();
        let committed = parts.commit(claim, transaction, envelope, true);
        if self.claim.is_none() {
            // The delivery outlives its claim, and the slot may be another message's already.
            self.envelope.forget_borrowed();
        }
        committed
    }

    /// Like [`Delivery::dead_letter`], but it counts as a failure.
    pub(crate) fn give_up(self, note: &str) -> Result<()> {
        self.send(&noted(GIVEN_UP, note))
    }

    /// Like [`Delivery::postpone`], but in a FIFO queue it keeps its place.
    pub(crate) fn defer(self, delay: Duration) -> Result<()> {
        self.send(&waiting(delay, Tally::Same))
    }

    /// Whether it has been settled in place, as [`Delivery::try_commit`] can.
    pub(crate) fn is_settled(&self) -> bool {
        self.claim.is_none()
    }

    /// Whether a ticket waits for it, or its queue keeps results. Someone who is reading it at this moment counts too.
    pub(crate) fn is_awaited(&self) -> bool {
        self.claim
            .is_some_and(|claim| self.settler.shared.arena.claims().is_awaited(&self.settler.actor.borrow(), &claim))
    }

    #[inline(always)]
    fn parts(&mut self) -> (Acting<'_>, &Envelope<'a>, &mut Option<Claim>) {
        (Acting::Own(self.settler), &self.envelope, &mut self.claim)
    }

    #[inline(always)]
    fn shared_parts(&self) -> Acting<'_> {
        Acting::Own(self.settler)
    }
}

#[cold]
#[inline(never)]
fn finish_in_full(settler: &Settler, claim: Option<Claim>, copied: Option<Box<Owned>>) -> Result<()> {
    copied.into_iter().for_each(discard);
    let Some(claim) = claim else { return Err(Error::Lost) };
    settler.calm.renew(|| settler.cap.is_none() && !settler.shared.generation.is_inherited());
    Acting::Own(settler).finish(claim)
}

/// For a consumer that is not solo. If this gives false, nothing has changed.
#[cold]
#[inline(never)]
fn finish_quickly(settler: &Settler, actor: &Actor, claim: Claim) -> bool {
    let finishes = settler.shared.arena.finishes();
    if claim.was_pinned() { finishes.finish_tied(actor, claim) } else { finishes.finish_unwatched(actor, claim) }
}

impl Drop for Delivery<'_> {
    /// One call with its arguments in registers, and one that does not unwind, as the C ABI says. That is
    /// small enough to be inlined into landing pads, so they do not force a delivery into memory.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
        extern "C" fn abandon(settler: &Settler, mut claim: Option<Claim>, _: Option<Box<Owned>>) {
            if claim.is_some() {
                Acting::Own(settler).abandon(&mut claim);
            }
        }
        abandon(self.settler, self.claim, self.envelope.take_owned());
    }
}

impl Drop for OwnedDelivery {
    #[inline]
    fn drop(&mut self) {
        if let (parts, _, claim @ Some(_)) = self.parts() {
            parts.abandon(claim);
        }
    }
}

impl OwnedDelivery {
    /// The work is done, and the message is gone. This is not synced, so after a power cut it may come back, unless
    /// it is persistent and has a group, a de-duplication key or a result that is kept.
    #[inline]
    pub fn finish(mut self) -> Result<()> {
        let Some(claim) = self.claim.take() else { return Err(Error::Lost) };
        if !self.counted && self.peer.roving(|arena, actor| arena.finishes().finish_handed(actor, claim))? {
            return Ok(());
        }
        self.shared_parts().finish(claim)
    }

    fn parts(&mut self) -> (Acting<'_>, &Envelope<'static>, &mut Option<Claim>) {
        (Acting::Roving(&self.peer, self.counted), &self.envelope, &mut self.claim)
    }

    fn shared_parts(&self) -> Acting<'_> {
        Acting::Roving(&self.peer, self.counted)
    }
}

/// The actor that holds a delivery.
#[derive(Clone, Copy)]
enum Acting<'a> {
    Own(&'a Settler),
    /// With whether the delivery counts against a cap.
    Roving(&'a Peer, bool),
}

impl<'a> Acting<'a> {
    /// Its peer, and whether the delivery counts against a cap.
    #[inline(always)]
    fn peer(self) -> (&'a Peer, bool) {
        match self {
            Self::Own(settler) => (&*settler.peer, settler.cap.is_some()),
            Self::Roving(peer, counted) => (peer, counted),
        }
    }

    #[inline(always)]
    fn act<T>(self, work: impl FnOnce(&Shared, &mut Actor) -> Result<T>) -> Result<T> {
        match self {
            Self::Own(settler) => {
                settler.shared.arena()?;
                work(&settler.shared, &mut settler.actor.borrow_mut())
            }
            Self::Roving(peer, _) => peer.roving(|_, actor| work(&peer.shared, actor))?,
        }
    }

    /// Runs `work`, which settles the claim by taking it, or refuses and leaves it.
    #[inline(always)]
    fn settle<T>(
        self,
        claim: &mut Option<Claim>,
        work: impl FnOnce(&Shared, &mut Actor, &mut Option<Claim>) -> Result<T>,
    ) -> Result<T> {
        let (peer, counted) = self.peer();
        self.act(|shared, actor| {
            let settled = work(shared, actor, claim);
            if counted && claim.is_none() {
                peer.held.fetch_sub(1, Ordering::Relaxed);
            }
            settled
        })
    }

    #[inline(never)]
    fn finish(self, claim: Claim) -> Result<()> {
        self.settle(&mut Some(claim), |shared, actor, unsettled| {
            *unsettled = None;
            shared.arena.finishes().finish(actor, claim).map_err(|fault| shared.error(fault, 0))
        })
    }

    /// Finishes first, and then waits for room for the result if it must.
    fn finish_with(self, claim: &mut Option<Claim>, result: &[u8]) -> Result<()> {
        let error = |shared: &Shared, fault| match fault {
            Fault::TooLarge => Error::TooLarge { what: "the result", size: result.len(), limit: shared.max_body() },
            fault => shared.error(fault, result.len()),
        };
        let owed = self.settle(claim, |shared, actor, claim| {
            let claim = claim.take().ok_or(Error::Lost)?;
            if shared.arena.regions().max_size() != 0
                && !result.is_empty()
                && shared.arena.claims().is_awaited(actor, &claim)
            {
                // A failed sync is recorded, and the work is done all the same.
                _ = make_room(&shared.arena, actor.number(), (0, OVERHEAD + result.len()));
            }
            shared.arena.finishes().finish_owing(actor, claim, Some(result)).map_err(|fault| error(shared, fault))
        })?;
        let Some(owed) = owed else { return Ok(()) };
        let (since, mut nap) = (Instant::now(), RESULT_NAPS.0);
        loop {
            let patient = since.elapsed() < RESULT_PATIENCE;
            let left = self.act(|shared, actor| {
                shared
                    .arena
                    .finishes()
                    .leave_result(actor, &owed, result, patient)
                    .map_err(|fault| error(shared, fault))
            });
            if !(patient && matches!(left, Err(Error::Full))) {
                return left;
            }
            std::thread::sleep(nap);
            nap = (2 * nap).min(RESULT_NAPS.1);
        }
    }

    /// With `keep`, a refusal for want of room leaves the claim in place.
    fn commit(
        self,
        claim: &mut Option<Claim>,
        transaction: &Transaction,
        input: &Envelope<'_>,
        keep: bool,
    ) -> Result<Vec<Id>> {
        match transaction.as_plain_finish() {
            Some(result) => self.finish_with(claim, result).map(|()| Vec::new()),
            None => self.settle(claim, |shared, actor, claim| transaction.commit(shared, actor, claim, input, keep)),
        }
    }

    fn retry(self, claim: &mut Option<Claim>, note: &str) -> Result<()> {
        let peer = self.peer().0;
        let (arena, held) = (peer.shared.arena()?, claim.ok_or(Error::Lost)?);
        let failures = arena.headers().get(held.slot()).counts().failures;
        let settlement = match peer.retries.get().and_then(Option::as_ref).map(|schedule| schedule.delay(failures)) {
            None => waiting(Schedule::queue_delay(arena.directory().waits(held.queue()), failures), Tally::Failure),
            Some(Some(delay)) => waiting(delay, Tally::Retry),
            Some(None) => GIVEN_UP,
        };
        self.send(claim, &noted(settlement, note))
    }

    /// Settles a delivery that has been dropped.
    fn abandon(self, claim: &mut Option<Claim>) {
        _ = if self.peer().0.retries.get().is_some() { self.retry(claim, "") } else { self.send(claim, &FAILURE) };
    }

    #[inline(never)]
    fn send(self, claim: &mut Option<Claim>, settlement: &Settlement<'_>) -> Result<()> {
        let size = settlement.update.map_or(0, |content| content.body.len() + content.extension.len());
        self.settle(claim, |shared, actor, claim| {
            let (claims, claim) = (shared.arena.claims(), claim.take().ok_or(Error::Lost)?);
            let mut remedy = Remedy::for_settling(claim.slot());
            let target = if let Route::Queue(queue) = settlement.route { Some(queue) } else { None };
            let sent = loop {
                match claims.send(actor, &claim, settlement) {
                    Err(fault) if remedy.apply(&shared.arena, actor, fault, target.as_slice(), (0, size)) => {}
                    sent => break sent,
                }
            };
            remedy.end(&shared.arena, actor);
            claims.conclude(actor, claim, sent).map_err(|fault| shared.error(fault, size))
        })
    }
}

const FAILURE: Settlement<'_> = Settlement::new(Route::Place, Tally::Failure);
const GIVEN_UP: Settlement<'_> = Settlement::new(Route::Dead(Reason::Rejected), Tally::Retry);

/// The back of the level, at once or after `delay`.
fn back_after(delay: Duration, tally: Tally) -> Settlement<'static> {
    Settlement {
        renew: true,
        ..Settlement::new(if delay.is_zero() { Route::Back } else { Route::Delay(after(delay)) }, tally)
    }
}

/// The same, but in a FIFO queue its old place.
fn waiting(delay: Duration, tally: Tally) -> Settlement<'static> {
    Settlement::new(Route::Wait((!delay.is_zero()).then(|| after(delay))), tally)
}

/// `settlement` with a new note, unless that is empty.
fn noted<'a>(settlement: Settlement<'a>, note: &'a str) -> Settlement<'a> {
    Settlement { note: Some(note_bytes(note)).filter(|note| !note.is_empty()), ..settlement }
}

/// Both kinds of delivery have the same verbs.
macro_rules! verbs {
    ($delivery:ty, $lifetime:lifetime $(, $generic:lifetime)?) => {
        impl<$($generic)?> $delivery {
            fn send(mut self, settlement: &Settlement<'_>) -> Result<()> {
                let (parts, _, claim) = self.parts();
                parts.send(claim, settlement)
            }

            /// Finishes, and gives `result` to the message's [tickets](crate::Ticket), and to its queue if that
            /// [keeps results](crate::QueueOptions::keep_results).
            ///
            /// If the heap is full, the result takes the room of the message's own body, or else waits for room for up to
            /// ten seconds. The work is never repeated: if the result cannot be stored, the message is finished all the
            /// same, its tickets get [`Outcome::ResultLost`](crate::Outcome::ResultLost), and this gives
            /// [`Error::Full`] or [`Error::TooLarge`].
            pub fn finish_with(mut self, result: impl AsRef<[u8]>) -> Result<()> {
                let (parts, _, claim) = self.parts();
                parts.finish_with(claim, result.as_ref())
            }

            /// Settles the message and pushes the transaction's outputs in one step, and returns their ids.
            ///
            /// It never waits for room. With none, nothing is pushed, the message goes back to its place
            /// with no failure counted, and this gives [`Error::Full`]. A transaction that only finishes its
            /// input is a [`finish_with`](Self::finish_with).
            pub fn commit(mut self, transaction: &Transaction) -> Result<Vec<Id>> {
                let (parts, envelope, claim) = self.parts();
                parts.commit(claim, transaction, envelope, false)
            }

            /// To the back of its level, as a failure, with a new queue time.
            pub fn requeue(self) -> Result<()> {
                self.requeue_after(Duration::ZERO)
            }

            /// To the back of its level once `delay` has passed, as a failure.
            pub fn requeue_after(self, delay: Duration) -> Result<()> {
                self.send(&back_after(delay, Tally::Failure))
            }

            /// The work went wrong, for the reason in `note`, and is to be tried again later. It is a failure.
            ///
            /// The message waits a second after its first failure, and longer after each further one, up to ten minutes:
            /// ten attempts span eleven minutes. It then goes to the back of its level. In a FIFO queue it keeps its
            /// place, and nothing behind it is delivered meanwhile.
            pub fn retry(mut self, note: impl AsRef<str>) -> Result<()> {
                let (parts, _, claim) = self.parts();
                parts.retry(claim, note.as_ref())
            }

            /// Like [`retry`](Self::retry), but it waits for `delay`, and the queue's `max_attempts` does not apply.
            /// For callers that keep a retry schedule of their own.
            pub fn retry_after(self, delay: Duration, note: impl AsRef<str>) -> Result<()> {
                self.send(&noted(waiting(delay, Tally::Retry), note.as_ref()))
            }

            /// To the back of its level, with its failure count and times untouched.
            pub fn requeue_silent(self) -> Result<()> {
                self.send(&Settlement::new(Route::Back, Tally::Same))
            }

            /// To the back of its level once `delay` has passed, not as a failure.
            pub fn postpone(self, delay: Duration) -> Result<()> {
                self.send(&back_after(delay, Tally::Same))
            }

            /// To its old place, not as a failure.
            pub fn release(self) -> Result<()> {
                self.send(&Settlement::new(Route::Place, Tally::Same))
            }

            /// To its old place, as a failure. Dropping it does the same.
            pub fn fail(self) -> Result<()> {
                self.send(&FAILURE)
            }

            /// Like [`fail`](Self::fail), with a [note](Envelope::note) that says why.
            pub fn fail_with(self, note: impl AsRef<str>) -> Result<()> {
                self.send(&Settlement { note: Some(note_bytes(note.as_ref())), ..FAILURE })
            }

            /// To its old place with a new body, and the same id and headers. Not a failure.
            ///
            /// The body needs room in the heap. With none, the message goes back unchanged and this gives [`Error::Full`].
            pub fn update(self, body: impl AsRef<[u8]>) -> Result<()> {
                let revision = Revision::new(&self.envelope, body.as_ref(), &[])?;
                self.send(&Settlement { update: Some(revision.content(body.as_ref())), ..Settlement::new(Route::Place, Tally::Same) })
            }

            /// To the back of another queue of the same store, where it starts with no failures. Nothing is copied.
            pub fn forward(self, queue: &Queue) -> Result<()> {
                let settlement = self.shared_parts().act(|shared, _| forwarding(shared, queue))?;
                self.send(&settlement)
            }

            /// To the dead letters, with `reason` as its [note](Envelope::note). If even the heap's reserve is full, the text is cut short.
            pub fn dead_letter(self, reason: impl AsRef<str>) -> Result<()> {
                let settlement = Settlement::new(Route::Dead(Reason::Rejected), Tally::Same);
                self.send(&Settlement { note: Some(note_bytes(reason.as_ref())), ..settlement })
            }

            /// Says that the work goes on, which renews the lease.
            pub fn progress(&self) -> Result<()> {
                self.shared_parts().act(|shared, actor| {
                    shared.arena.claims().progress(actor, self.claim.as_ref().ok_or(Error::Lost)?).map_err(|fault| shared.error(fault, 0))
                })
            }

            /// Like [`progress`](Self::progress), with a short text for [listings](crate::Snapshot::progress) and
            /// [`Store::standing`]. It lasts until the next one, or until this delivery is settled. An empty one is none.
            ///
            /// The text takes a block of the heap. With none, the lease is renewed all the same, and this gives [`Error::Full`].
            pub fn progress_with(&self, text: impl AsRef<str>) -> Result<()> {
                let text = cut(text.as_ref(), limits::PROGRESS);
                self.shared_parts().act(|shared, actor| {
                    shared.arena.claims().report(actor, self.claim.as_ref().ok_or(Error::Lost)?, text).map_err(|fault| shared.error(fault, text.len()))
                })
            }
        }

        impl<$($generic)?> Deref for $delivery {
            type Target = Envelope<$lifetime>;

            #[inline(always)]
            fn deref(&self) -> &Self::Target {
                &self.envelope
            }
        }

        impl<$($generic)?> fmt::Debug for $delivery {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.envelope.fmt(f)
            }
        }
    };
}

verbs!(Delivery<'a>, 'a, 'a);
verbs!(OwnedDelivery, 'static);
