//! Keeping a handle together with a future that uses it.
//!
//! The future owns the handle, and sends it home when it completes or is dropped. So nothing refers to itself.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use crate::api::lock;
use crate::error::Result;

/// An async call of a handle, which owns a [`Loan`] of that.
pub(super) type Call<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// Where a lent handle comes back to. Only one thread at a time has it, so the lock never waits.
type Home<H> = Arc<Mutex<Option<Box<H>>>>;

const AWAY: &str = "a handle is either lent to a call or at home";

/// A handle that goes home when this is dropped.
pub(super) struct Loan<H> {
    handle: Option<Box<H>>,
    home: Home<H>,
}

impl<H> Deref for Loan<H> {
    type Target = H;

    fn deref(&self) -> &H {
        self.handle.as_ref().expect(AWAY)
    }
}

impl<H> DerefMut for Loan<H> {
    fn deref_mut(&mut self) -> &mut H {
        self.handle.as_mut().expect(AWAY)
    }
}

impl<H> Drop for Loan<H> {
    fn drop(&mut self) {
        *lock(&self.home) = self.handle.take();
    }
}

/// A handle, and at most one call of it that is under way.
pub(super) struct Caller<H, T> {
    call: Option<Call<T>>,
    home: Home<H>,
}

impl<H, T> Caller<H, T> {
    pub fn new(handle: H) -> Self {
        Self { call: None, home: Arc::new(Mutex::new(Some(Box::new(handle)))) }
    }

    pub fn is_busy(&self) -> bool {
        self.call.is_some()
    }

    /// Starts a call. None may be under way.
    pub fn start(&mut self, call: impl FnOnce(Loan<H>) -> Call<T>) {
        let handle = lock(&self.home).take();
        self.call = Some(call(Loan { handle, home: self.home.clone() }));
    }

    /// Drives the call to its end. `None` if there is no call.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(call) = &mut self.call else { return Poll::Ready(None) };
        let outcome = ready!(call.as_mut().poll(context));
        self.call = None;
        Poll::Ready(Some(outcome))
    }

    /// Cancels the call, if there is one, and lends the handle.
    pub fn get_mut(&mut self) -> &mut H {
        self.call = None;
        let home = Arc::get_mut(&mut self.home).expect(AWAY);
        home.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner()).as_mut().expect(AWAY)
    }

    /// Cancels the call, if there is one, and gives the handle back.
    pub fn into_inner(mut self) -> H {
        self.call = None;
        *lock(&self.home).take().expect(AWAY)
    }
}
