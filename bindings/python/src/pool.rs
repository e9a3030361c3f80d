//! Handles that threads borrow while they are without the GIL.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use quoit::{Error, Result};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Shelf<T> {
    idle: Vec<T>,
    lent: usize,
    /// Threads that wait for a handle. Counting them saves a system call when there are none.
    waiting: usize,
}

/// At most `limit` handles, each made when it is needed. Any number of threads therefore use few peers.
pub struct Pool<T> {
    shelf: Mutex<Shelf<T>>,
    returned: Condvar,
    limit: usize,
}

impl<T> Pool<T> {
    pub fn new(limit: usize) -> Self {
        Self { shelf: Mutex::new(Shelf { idle: Vec::new(), lent: 0, waiting: 0 }), returned: Condvar::new(), limit }
    }

    /// Runs `work` with a handle and what is left of `patience`, or gives `TimedOut` if none came free in time.
    pub fn with<R>(
        &self,
        mut patience: Duration,
        make: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T, Duration) -> Result<R>,
    ) -> Result<R> {
        let mut shelf = lock(&self.shelf);
        if shelf.lent == self.limit {
            let start = Instant::now();
            shelf.waiting += 1;
            let waited = self.returned.wait_timeout_while(shelf, patience, |shelf| shelf.lent == self.limit);
            shelf = waited.unwrap_or_else(PoisonError::into_inner).0;
            shelf.waiting -= 1;
            if shelf.lent == self.limit {
                return Err(Error::TimedOut);
            }
            patience = patience.saturating_sub(start.elapsed());
        }
        shelf.lent += 1;
        let mut loan = Loan { pool: self, handle: shelf.idle.pop() };
        drop(shelf);
        let handle = loan.handle.take().map_or_else(make, Ok)?;
        work(loan.handle.insert(handle), patience)
    }
}

struct Loan<'a, T> {
    pool: &'a Pool<T>,
    handle: Option<T>,
}

impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        let mut shelf = lock(&self.pool.shelf);
        // One handle is kept for the next call. The others' peers go back to the store once nobody waits.
        if shelf.idle.len() <= shelf.waiting {
            shelf.idle.extend(self.handle.take());
        }
        shelf.lent -= 1;
        if shelf.waiting > 0 {
            self.pool.returned.notify_one();
        }
    }
}
