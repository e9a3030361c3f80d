//! Handles that threads borrow while they are without the GIL.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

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

/// A few handles, each made when it is needed. Any number of threads therefore use few peers.
pub struct Pool<T> {
    shelf: Mutex<Shelf<T>>,
    returned: Condvar,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { shelf: Mutex::new(Shelf { idle: Vec::new(), lent: 0, waiting: 0 }), returned: Condvar::new() }
    }
}

impl<T> Pool<T> {
    /// A loan once fewer than `limit` are out, or `TimedOut` after `patience`.
    pub fn lend(&self, limit: usize, patience: Duration) -> Result<Loan<'_, T>> {
        let mut shelf = lock(&self.shelf);
        if shelf.lent >= limit && !patience.is_zero() {
            shelf.waiting += 1;
            let waited = self.returned.wait_timeout_while(shelf, patience, |shelf| shelf.lent >= limit);
            shelf = waited.unwrap_or_else(PoisonError::into_inner).0;
            shelf.waiting -= 1;
        }
        if shelf.lent >= limit {
            return Err(Error::TimedOut);
        }
        shelf.lent += 1;
        Ok(Loan { pool: self, handle: shelf.idle.pop() })
    }
}

pub struct Loan<'a, T> {
    pool: &'a Pool<T>,
    /// `None` if the borrower has to make it.
    pub handle: Option<T>,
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
