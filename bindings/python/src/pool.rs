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

/// At most `LIMIT` handles, each made when it is first needed. Any number of threads therefore use few peers.
pub struct Pool<T, const LIMIT: usize> {
    shelf: Mutex<Shelf<T>>,
    returned: Condvar,
}

impl<T, const LIMIT: usize> Default for Pool<T, LIMIT> {
    fn default() -> Self {
        Self { shelf: Mutex::new(Shelf { idle: Vec::new(), lent: 0, waiting: 0 }), returned: Condvar::new() }
    }
}

impl<T, const LIMIT: usize> Pool<T, LIMIT> {
    /// Runs `work` with a handle and what is left of `patience`, or gives `TimedOut` if none came free in time.
    pub fn with<R>(
        &self,
        mut patience: Duration,
        make: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T, Duration) -> Result<R>,
    ) -> Result<R> {
        let mut shelf = lock(&self.shelf);
        if shelf.lent == LIMIT {
            let start = Instant::now();
            shelf.waiting += 1;
            let waited = self.returned.wait_timeout_while(shelf, patience, |shelf| shelf.lent == LIMIT);
            shelf = waited.unwrap_or_else(PoisonError::into_inner).0;
            shelf.waiting -= 1;
            if shelf.lent == LIMIT {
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

struct Loan<'a, T, const LIMIT: usize> {
    pool: &'a Pool<T, LIMIT>,
    handle: Option<T>,
}

impl<T, const LIMIT: usize> Drop for Loan<'_, T, LIMIT> {
    fn drop(&mut self) {
        let mut shelf = lock(&self.pool.shelf);
        shelf.idle.extend(self.handle.take());
        shelf.lent -= 1;
        if shelf.waiting > 0 {
            self.pool.returned.notify_one();
        }
    }
}
