//! The smallest entries of a large set, in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Holds every entry offered that is below its horizon. When it fills, the horizon comes down.
///
/// A caller that has used them all scans its source again for entries from the horizon on.
#[derive(Debug)]
pub struct Shortlist<T> {
    heap: BinaryHeap<Reverse<T>>,
    limit: usize,
    horizon: Option<T>,
}

impl<T: Ord + Copy> Shortlist<T> {
    /// An empty set for up to `limit` entries, which grows as they come.
    pub fn new(limit: usize) -> Self {
        Self { heap: BinaryHeap::new(), limit: limit.max(2), horizon: None }
    }

    /// Allocates now all that this will ever need.
    pub fn preallocate(&mut self) {
        self.heap.reserve_exact(self.limit);
    }

    /// Lets it hold up to `limit` entries, if that is more.
    pub fn allow(&mut self, limit: usize) {
        self.limit = self.limit.max(limit);
    }

    /// Forgets all entries, and the horizon.
    pub fn clear(&mut self) {
        self.heap.clear();
        self.horizon = None;
    }

    /// Adds `entry` if it is below the horizon.
    pub fn offer(&mut self, entry: T) {
        if self.heap.len() >= self.limit && self.covers(entry) {
            let mut entries = std::mem::take(&mut self.heap).into_vec();
            let keep = self.limit * 3 / 4;
            let horizon = entries.select_nth_unstable_by_key(keep, |entry| entry.0).1.0;
            entries.retain(|entry| entry.0 < horizon);
            self.horizon = Some(horizon);
            self.heap = entries.into();
        }
        if self.covers(entry) {
            self.heap.push(Reverse(entry));
        }
    }

    fn covers(&self, entry: T) -> bool {
        self.horizon.is_none_or(|horizon| entry < horizon)
    }

    /// The smallest entry.
    pub fn first(&self) -> Option<T> {
        self.heap.peek().map(|entry| entry.0)
    }

    /// Removes the smallest entry, however often it was offered.
    pub fn pop(&mut self) -> Option<T> {
        let first = self.first()?;
        while self.first() == Some(first) {
            self.heap.pop();
        }
        Some(first)
    }

    /// The smallest entry that was left out, if any was.
    pub fn horizon(&self) -> Option<T> {
        self.horizon
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_is_everything_below_the_horizon_in_order() {
        for limit in [2, 7, 64] {
            let mut best = Shortlist::new(limit);
            (0..1000_u32).for_each(|n| best.offer(n * 919 % 1000));
            let horizon = best.horizon().unwrap();
            assert!(std::iter::from_fn(|| best.pop()).eq(0..horizon));
        }
    }
}
