//! Streams.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};

use super::caller::{Call, Caller, Loan};
use super::record::OwnedRecord;
use crate::api::topic::Subscriber;
use crate::api::{Consumer, OwnedDelivery, item};
use crate::error::Result;
use crate::typed::{self, Encoding, Typed};

/// A `Stream` of `Result<T>` from the consumer or subscriber `H`.
///
/// It takes or reads only in the poll that gives the item, so dropping it, or its `next()`, loses nothing.
///
/// It ends when the handle is [stopped](crate::wait::Stopper), or its queues are closed and have drained. It goes on after
/// [`Error::WrongType`](crate::Error::WrongType). Any other error is its last item.
#[must_use = "a stream takes nothing until it is polled"]
pub struct Outlet<H, T> {
    caller: Caller<H, T>,
    next: fn(Loan<H>) -> Call<T>,
    has_ended: bool,
}

impl<H, T> Outlet<H, T> {
    fn new(handle: H, next: fn(Loan<H>) -> Call<T>) -> Self {
        Self { caller: Caller::new(handle), next, has_ended: false }
    }

    /// The handle, as for a subscriber's commit. A stream that was waiting does so again at its next poll.
    pub fn get_mut(&mut self) -> &mut H {
        self.caller.get_mut()
    }

    /// Gives the handle back.
    pub fn into_inner(self) -> H {
        self.caller.into_inner()
    }
}

impl<H, T> Stream for Outlet<H, T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        if !this.has_ended && !this.caller.is_busy() {
            this.caller.start(this.next);
        }
        let (next, goes_on) = ready!(this.caller.poll(context)).map_or((None, false), item);
        this.has_ended = !goes_on;
        Poll::Ready(next)
    }
}

impl<H, T> FusedStream for Outlet<H, T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<H, T> fmt::Debug for Outlet<H, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outlet").field("has_ended", &self.has_ended).finish_non_exhaustive()
    }
}

impl Consumer {
    /// Its deliveries as a `Stream`. Needs the `futures` feature.
    pub fn into_stream(self) -> Outlet<Self, OwnedDelivery> {
        Outlet::new(self, |mut this| Box::pin(async move { this.take_async().await }))
    }
}

impl<E: Encoding + 'static> typed::Consumer<E> {
    /// Its deliveries as a `Stream`. Needs the `futures` feature.
    pub fn into_stream(self) -> Outlet<Self, typed::OwnedDelivery<E>> {
        Outlet::new(self, |mut this| Box::pin(async move { this.take_async().await }))
    }
}

impl Subscriber {
    /// Copies of its records as a `Stream`. Needs the `futures` feature.
    ///
    /// Polling for a record commits those before it. With an adapter that reads ahead, such as `buffered`, make commits
    /// [manual](Subscriber::manual_commit), and commit through [`Outlet::get_mut`].
    pub fn into_stream(self) -> Outlet<Self, OwnedRecord> {
        Outlet::new(self, |mut this| Box::pin(async move { this.read_async().await.map(OwnedRecord::from) }))
    }
}

impl<E: Encoding + 'static> typed::Subscriber<E> {
    /// Its records as a `Stream`, which commits as [`Subscriber::into_stream`] does. Needs the `futures` feature.
    pub fn into_stream(self) -> Outlet<Self, Typed<OwnedRecord, E>> {
        Outlet::new(self, |mut this| Box::pin(async move { Typed::new(this.raw_mut().read_async().await?.into()) }))
    }
}
