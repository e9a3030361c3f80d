//! A static that starts afresh in the child of a fork, where a lock in the parent's value might never be released.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::fork::Generation;

/// A value for each process. None is ever dropped.
#[derive(Debug)]
pub struct PerProcess<T> {
    /// Null, or leaked. The release of the exchange in `get` pairs with the acquire of its load.
    current: AtomicPtr<(Generation, T)>,
    shares: PhantomData<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), shares: PhantomData }
    }

    /// This process's value.
    pub fn get(&self) -> &T {
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: the pointer is null, or comes from a box that is never freed once it is published.
            if let Some((generation, value)) = unsafe { current.as_ref() }
                && !generation.is_inherited()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Generation::current(), T::default())));
            if self.current.compare_exchange(current, fresh, Ordering::Release, Ordering::Relaxed).is_err() {
                // SAFETY: the box was made above, and has not been published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
