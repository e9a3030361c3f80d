//! Putting things back in order by their sequence numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;
use std::time::{Duration, Instant};

/// What comes out of a [`Resequencer`].
///
/// ```
/// use std::time::Duration;
/// use quoit::{Resequencer, Turn};
///
/// let mut order = Resequencer::new(1).gap_timeout(Duration::ZERO);
/// order.push(3, "c").unwrap();
/// assert_eq!(order.pop(), Some(Turn::Gap { first: 1, count: 2 }));
/// assert_eq!(order.pop(), Some(Turn::Item("c")));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Turn<T> {
    /// The next in order.
    Item(T),
    /// Some numbers have been given up.
    Gap {
        /// The first of them.
        first: i64,
        /// How many.
        count: u64,
    },
}

/// An item that a [`Resequencer`] gives back, and why.
///
/// ```
/// use quoit::{Refused, Resequencer};
///
/// assert_eq!(Resequencer::new(5).push(4, "d"), Err(Refused::Late("d")));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused<T> {
    /// Its number has come out already, or was given up.
    #[error("its turn has passed")]
    Late(T),
    /// An item with its number is waiting.
    #[error("an item with its number is waiting")]
    Duplicate(T),
    /// Its number is not the start plus a multiple of the increment.
    #[error("its number is not in the sequence")]
    OutOfStep(T),
    /// The buffer is full: [`Resequencer::pop`] makes room.
    #[error("the resequencer is full")]
    Full(T),
}

/// A bounded buffer that gives items out in the order of their numbers, however they came in.
///
/// It waits for a missing number until the gap time-out passes or the buffer fills. Deliveries in it are
/// still in flight, so a crash loses none; its position is not stored.
///
/// ```
/// use quoit::{Message, Resequencer, Turn, Value};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// for (number, body) in [(2, "b"), (3, "c"), (1, "a")] {
///     queue.producer()?.push(Message::new(body).property("n", number))?;
/// }
///
/// let consumer = queue.consumer("in-order")?;
/// let (mut order, mut text) = (Resequencer::new(1), Vec::new());
/// while let Some(job) = consumer.try_take()? {
///     if let Some(Value::Integer(number)) = job.property("n") {
///         order.push(number, job).map_err(|refused| refused.to_string())?;
///     }
///     while let Some(turn) = order.pop() {
///         if let Turn::Item(job) = turn {
///             text.extend_from_slice(job.body());
///             job.finish()?;
///         }
///     }
/// }
/// assert_eq!(text, b"abc");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Resequencer<T> {
    start: i64,
    increment: NonZero<i64>,
    capacity: usize,
    gap_timeout: Duration,
    /// Places count increments from the start. This is wider than they are, so that it can pass the last.
    next: u128,
    waiting: BTreeMap<u64, (Instant, T)>,
    arrivals: BTreeSet<(Instant, u64)>,
}

impl<T> Resequencer<T> {
    /// Expects `start`, `start + 1` and so on. It holds up to 1,024 items, and waits a second for a missing one.
    pub fn new(start: i64) -> Self {
        Self {
            start,
            increment: const { NonZero::new(1).unwrap() },
            capacity: 1024,
            gap_timeout: Duration::from_secs(1),
            next: 0,
            waiting: BTreeMap::new(),
            arrivals: BTreeSet::new(),
        }
    }

    /// The step from one number to the next. A negative one counts down.
    #[must_use]
    pub fn increment(mut self, increment: NonZero<i64>) -> Self {
        self.increment = increment;
        self
    }

    /// The most items that it holds; at least one.
    #[must_use]
    pub fn capacity(mut self, items: usize) -> Self {
        self.capacity = items.max(1);
        self
    }

    /// How long an item waits for those before it.
    #[must_use]
    pub fn gap_timeout(mut self, timeout: Duration) -> Self {
        self.gap_timeout = timeout;
        self
    }

    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Adds an item. Call [`Resequencer::pop`] until it gives `None` after each, and there is always room.
    pub fn push(&mut self, number: i64, item: T) -> Result<(), Refused<T>> {
        let (distance, increment) = (i128::from(number) - i128::from(self.start), i128::from(self.increment.get()));
        let place = match u64::try_from(distance / increment) {
            _ if distance % increment != 0 => return Err(Refused::OutOfStep(item)),
            Ok(place) if self.waiting.contains_key(&place) => return Err(Refused::Duplicate(item)),
            Ok(place) if u128::from(place) >= self.next => place,
            _ => return Err(Refused::Late(item)),
        };
        if self.len() >= self.capacity {
            return Err(Refused::Full(item));
        }
        let now = Instant::now();
        self.waiting.insert(place, (now, item));
        self.arrivals.insert((now, place));
        Ok(())
    }

    /// How long until [`Resequencer::pop`] has something, if nothing is added: a time-out for the next take.
    /// `None` if it is empty.
    pub fn patience(&self) -> Option<Duration> {
        let (&lowest, _) = self.waiting.first_key_value()?;
        if u128::from(lowest) == self.next || self.len() >= self.capacity {
            return Some(Duration::ZERO);
        }
        Some(self.gap_timeout.saturating_sub(self.arrivals.first()?.0.elapsed()))
    }

    /// The next item if it is there, or a gap if the wait for it is over.
    pub fn pop(&mut self) -> Option<Turn<T>> {
        self.patience().filter(Duration::is_zero)?;
        let lowest = self.waiting.first_entry()?;
        let (place, expected) = (*lowest.key(), self.next as u64);
        if place > expected {
            self.next = place.into();
            // It lies between two numbers that fit, so wrapping gives the true value.
            let first = self.start.wrapping_add(self.increment.get().wrapping_mul(expected as i64));
            return Some(Turn::Gap { first, count: place - expected });
        }
        let (arrived, item) = lowest.remove();
        self.arrivals.remove(&(arrived, place));
        self.next += 1;
        Some(Turn::Item(item))
    }
}
