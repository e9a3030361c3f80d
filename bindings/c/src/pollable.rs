//! Descriptors for event loops.

use std::ffi::c_int;
use std::os::fd::AsRawFd;

use quoit::{Error, Pollable};

use crate::status::Result;

/// A handle's descriptor, once C has asked for it. From then on, every call that does not wait goes through it.
#[derive(Default)]
pub(crate) struct Descriptor(Option<Pollable>);

impl Descriptor {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub fn open(&mut self, make: impl FnOnce() -> quoit::Result<Pollable>) -> Result<c_int> {
        Ok(match &self.0 {
            Some(pollable) => pollable.as_raw_fd(),
            None => self.0.insert(make()?).as_raw_fd(),
        })
    }

    /// Makes a `try_` call that gives `None` if there is nothing for it.
    #[inline(always)]
    pub fn attempt<T>(&self, mut call: impl FnMut() -> quoit::Result<Option<T>>) -> quoit::Result<Option<T>> {
        match &self.0 {
            Some(pollable) => pollable.attempt(call),
            None => call(),
        }
    }

    /// Makes a `try_` call that gives [`Error::Full`] if there is no room.
    #[inline(always)]
    pub fn attempt_room<T>(&self, mut call: impl FnMut() -> quoit::Result<T>) -> quoit::Result<T> {
        match &self.0 {
            Some(pollable) => pollable.attempt(|| call().map(Some))?.ok_or(Error::Full),
            None => call(),
        }
    }
}
