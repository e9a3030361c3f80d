//! Futures, for any executor.
//!
//! Each does its work in the poll that completes it, and holds nothing before that. So each is cancel-safe.
//! The exception is a persistent push, which publishes in one poll and completes in a later one.

use std::borrow::Cow;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use super::consumer::Consumer;
use super::delivery::{Delivery, OwnedDelivery};
use super::id::Id;
use super::interest::{Interest, try_once};
use super::message::Message;
use super::producer::{Producer, recycle};
use super::pusher::Patience;
use super::syncing::synced;
use super::ticket::{Outcome, Ticket};
use super::wait::Stopper;
use crate::error::Result;

/// Futures that complete on one thread between two yields. A loop over a deep queue would otherwise keep the thread.
const TURN: u32 = 128;

thread_local! {
    /// Only completions count, so that futures which wait never wake themselves.
    static COMPLETED: Cell<u32> = const { Cell::new(0) };
}

/// A future's yield. The next turn begins only when that future is polled again or dropped, so that the
/// other branches of a `select!` yield with it.
struct Yielded;

impl Drop for Yielded {
    fn drop(&mut self) {
        COMPLETED.set(0);
    }
}

/// A first try that needs no future's state, unless it is time to yield.
#[inline(always)]
fn at_once<T>(call: impl FnOnce() -> Option<T>) -> Option<T> {
    (COMPLETED.get() < TURN).then(call)?.inspect(|_| COMPLETED.set(COMPLETED.get() + 1))
}

/// Repeats a `try_` call of `handle` until it finds something or fails.
pub(super) fn until<H: Send, T>(
    stopper: Stopper,
    mut handle: H,
    interest: impl Fn(&H) -> Result<Interest> + Send,
    mut call: impl FnMut(&mut H) -> Result<Option<T>> + Send,
) -> impl Future<Output = Result<T>> + Send {
    let (mut waiting, mut yielded) = (None, None);
    poll_fn(move |context| {
        if yielded.take().is_none() && COMPLETED.get() >= TURN {
            yielded = Some(Yielded);
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut found = try_once(&stopper, || call(&mut handle))?;
        if found.is_none() {
            let waiting = match &mut waiting {
                Some(waiting) => waiting,
                none => none.insert(interest(&handle)?),
            };
            found = waiting.last_try(context.waker().clone(), || call(&mut handle))?;
        }
        let Some(found) = found else { return Poll::Pending };
        COMPLETED.set(COMPLETED.get() + 1);
        Poll::Ready(Ok(found))
    })
}

impl Consumer {
    /// Takes the next message, waiting for one without blocking the thread. Needs the `async` feature.
    ///
    /// It is cancel-safe: a future that is dropped before it completes has taken nothing. For a time-out, use
    /// the executor's. It borrows the consumer mutably so that it is `Send`; the delivery borrows nothing.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// queue.producer()?.push_async("job").await?;
    /// let job = queue.consumer("worker")?.take_async().await?;
    /// assert_eq!(job.body(), b"job");
    /// job.finish()?;
    /// # Ok(())
    /// # }
    /// ```
    #[inline]
    #[allow(clippy::manual_async_fn, reason = "the signature promises `Send`")]
    pub fn take_async(&mut self) -> impl Future<Output = Result<OwnedDelivery>> + Send {
        let call = |this: &mut &mut Self| Ok(this.try_take()?.map(Delivery::into_owned));
        async move {
            match at_once(|| self.try_take_owned()) {
                Some(taken) => taken,
                None => until(self.stopper(), self, |this| this.interest(), call).await,
            }
        }
    }
}

impl Producer {
    /// Pushes a message, waiting for room without blocking the thread, and gives its id. Needs the `async` feature.
    ///
    /// A [persistent](Message::persistent) message, which on a disk is the default, is published by the first poll that finds
    /// room. The background thread then syncs it, with all others that wait, and the future completes with that sync's result.
    ///
    /// # Cancelling
    ///
    /// For a transient message it is cancel-safe: a future that is dropped before it completes has pushed nothing.
    ///
    /// For a persistent one, that holds only while it waits for room. Dropped later, it has pushed the message, which will be
    /// delivered. The sync is still made unless the store is closed first, but nobody hears its result, so a power cut may lose the
    /// message. The caller cannot tell the two cases apart: to push again safely, give a [de-duplication key](Message::dedup).
    /// A [`Stopper`] ends only the wait for room.
    #[inline]
    pub fn push_async<'m>(&mut self, message: impl Into<Message<'m>>) -> impl Future<Output = Result<Id>> + Send {
        let message = message.into().start_clock();
        async move {
            let Some(id) = at_once(|| self.try_quickly(&message, None, Patience::None)) else {
                return self.with_room(message, |this, message| this.try_push(message)).await;
            };
            recycle(message);
            Ok(id)
        }
    }

    /// Like [`Producer::push_async`], but it gives a ticket for the message's result. A future that is dropped takes that with it.
    pub fn submit_async<'m>(&mut self, message: impl Into<Message<'m>>) -> impl Future<Output = Result<Ticket>> + Send {
        self.with_room(message.into().start_clock(), |this, message| this.try_submit(message))
    }

    fn with_room<T: Send>(
        &mut self,
        message: Message<'_>,
        push: impl Fn(&mut Self, Message<'_>) -> Result<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        let call = move |this: &mut &mut Self| {
            let Message { body, extras, .. } = &message;
            let message = Message { body: Cow::Borrowed(body), extras: extras.clone(), ..message };
            let (pushed, syncing) = this.unsynced(|this| push(this, message));
            Ok(Some((pushed?, syncing)))
        };
        synced(until(self.stopper(), self, |this| this.interest(), call))
    }
}

impl Ticket {
    /// Waits for the outcome without blocking the thread. Needs the `async` feature.
    ///
    /// Awaiting the ticket itself does the same, but this form keeps the ticket if the wait is cancelled.
    pub fn wait_async(&self) -> impl Future<Output = Result<Outcome>> + Send {
        until(self.stopper(), self, |this| this.interest(), |this| this.try_wait())
    }
}

/// Needs the `async` feature.
impl IntoFuture for Ticket {
    type Output = Result<Outcome>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Outcome>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.wait_async().await })
    }
}
