//! Sinks.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_sink::Sink;

use super::caller::{Call, Caller, Loan};
use crate::api::topic::Publisher;
use crate::api::{Message, Producer};
use crate::error::{Error, Result};
use crate::typed::{self, Encoding, owned_body, with_body};

type Start<H, T> = Box<dyn FnMut(Loan<H>, T) -> Call<()> + Send>;

/// A `Sink` of `T` into the producer or publisher `H`.
///
/// It holds one item, and is ready for the next once that has been pushed. So a full queue holds the sender up, and on a disk
/// each persistent item has a sync of its own. An item that has not been flushed when the sink is dropped may not have been pushed.
///
/// An error is about the item that was sent last, and the sink can go on. Closing it only flushes: the queue stays open.
#[must_use = "a sink pushes nothing until it is polled"]
pub struct Inlet<H, T> {
    caller: Caller<H, ()>,
    start: Start<H, T>,
}

impl<H, T> Inlet<H, T> {
    fn new(handle: H, start: impl FnMut(Loan<H>, T) -> Call<()> + Send + 'static) -> Self {
        Self { caller: Caller::new(handle), start: Box::new(start) }
    }

    /// Gives the handle back. Flush first.
    pub fn into_inner(self) -> H {
        self.caller.into_inner()
    }
}

impl<H, T> Sink<T> for Inlet<H, T> {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(context)
    }

    fn start_send(self: Pin<&mut Self>, item: T) -> Result<()> {
        let Self { caller, start } = self.get_mut();
        if caller.is_busy() {
            return Err(Error::Invalid("a sink was given an item before it was ready".into()));
        }
        caller.start(|handle| start(handle, item));
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().caller.poll(context).map(|sent| sent.unwrap_or(Ok(())))
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(context)
    }
}

impl<H, T> fmt::Debug for Inlet<H, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inlet").field("is_flushed", &!self.caller.is_busy()).finish_non_exhaustive()
    }
}

impl Producer {
    /// A `Sink` of messages. Needs the `futures` feature.
    pub fn into_sink(self) -> Inlet<Self, Message<'static>> {
        Inlet::new(self, |mut this, message| Box::pin(async move { this.push_async(message).await.map(drop) }))
    }
}

impl<E: Encoding + 'static> typed::Producer<E> {
    /// A `Sink` of values. Needs the `futures` feature.
    pub fn into_sink(self) -> Inlet<Self, E::Value> {
        self.into_sink_with(|_| Message::default())
    }

    /// A `Sink` of values, each with the `headers` for it, such as its group. Needs the `futures` feature.
    pub fn into_sink_with(
        self,
        mut headers: impl FnMut(&E::Value) -> Message<'static> + Send + 'static,
    ) -> Inlet<Self, E::Value> {
        Inlet::new(self, move |mut this, value| {
            let message = owned_body::<E>(&value).and_then(|body| with_body(headers(&value), body.into()));
            Box::pin(async move { this.raw_mut().push_async(message?).await.map(drop) })
        })
    }
}

impl Publisher {
    /// A `Sink` of bodies. Needs the `futures` feature.
    pub fn into_sink(self) -> Inlet<Self, Vec<u8>> {
        Inlet::new(self, |mut this, body| Box::pin(async move { this.publish_async(body).await.map(drop) }))
    }
}

impl<E: Encoding + 'static> typed::Publisher<E> {
    /// A `Sink` of values. Needs the `futures` feature.
    pub fn into_sink(self) -> Inlet<Self, E::Value> {
        Inlet::new(self, |mut this, value| {
            let body = owned_body::<E>(&value);
            Box::pin(async move { this.raw_mut().publish_async(body?).await.map(drop) })
        })
    }
}
