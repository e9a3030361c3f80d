//! One caller's side of waiting without blocking.

use std::task::Waker;

use super::relay::Want;
use super::store::Store;
use super::wait::Stopper;
use crate::error::{Error, Result};

/// A caller's place at the relay. It holds nothing of the queue's, so dropping it at any time is harmless.
#[derive(Debug)]
pub(crate) struct Interest {
    pub store: Store,
    pub stopper: Stopper,
    key: u64,
    want: Want,
}

impl Interest {
    /// For the handle that `stopper` belongs to.
    pub fn new(store: &Store, stopper: Stopper, want: Want) -> Result<Self> {
        store.shared().arena()?;
        Ok(Self { store: store.clone(), stopper, key: store.relay().next_key(), want })
    }

    /// Makes a last try. If that finds nothing, `waker` is woken once it is worth trying again.
    pub fn last_try<T>(&self, waker: Waker, call: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        let channel = self.store.relay().channel(&self.want);
        channel.post(self.key, &self.want, &self.stopper, waker)?;
        let tried = match try_once(&self.stopper, call) {
            Ok(None) => self.store.shared().lately_there().map(|()| None),
            tried => tried,
        };
        if !matches!(tried, Ok(None)) {
            channel.withdraw(self.key);
        }
        tried
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.store.relay().channel(&self.want).withdraw(self.key);
    }
}

/// Makes a `try_` call, unless the handle is stopped. A full queue counts as nothing found.
pub(crate) fn try_once<T>(stopper: &Stopper, call: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
    if stopper.is_stopped() {
        return Err(Error::Stopped);
    }
    match call() {
        Err(Error::Full) => Ok(None),
        tried => tried,
    }
}
