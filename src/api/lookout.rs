//! Sleeping until a queue may have a message, without a consumer.

use std::time::Duration;

use super::queue::Queue;
use super::wait::LONGEST_SLEEP;
use crate::engine::parts::conditions::Condition;
use crate::error::Result;

/// A sleep until a queue may have a message, for threads that share one consumer under a lock. It takes no peer.
///
/// Make one, try to take, and [sleep](Lookout::sleep) only if there was nothing. A push wakes just one sleeper, so try
/// again after each sleep, with a consumer that has no filter.
///
/// ```
/// use std::sync::Mutex;
/// use std::time::Duration;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// # queue.producer()?.push("job")?;
/// let consumer = Mutex::new(queue.consumer("shared")?);
/// let job = loop {
///     let lookout = queue.lookout()?;
///     if let Some(job) = consumer.lock().unwrap().try_take()? {
///         break job.into_owned();
///     }
///     lookout.sleep(Duration::MAX)?;
/// };
/// job.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Lookout<'a> {
    queue: &'a Queue,
    /// The futex word before the caller's try.
    seen: u64,
}

impl Queue {
    /// Begins to look out for messages. Any that came earlier is found by a take that follows this call.
    pub fn lookout(&self) -> Result<Lookout<'_>> {
        self.arena()?;
        let (conditions, takers) = (self.shared().writer()?.conditions(), Condition::takers(self.number));
        let seen = conditions.version(takers);
        conditions.subscribe(&[takers]);
        Ok(Lookout { queue: self, seen })
    }
}

impl Lookout<'_> {
    /// Returns once a take is worth another try, or `timeout` has passed. It sleeps for at most 250 ms, since a
    /// producer may die before it wakes anyone.
    pub fn sleep(self, timeout: Duration) -> Result<()> {
        let (shared, takers) = (self.queue.shared(), Condition::takers(self.queue.number));
        let conditions = shared.arena()?.conditions();
        conditions.wait(takers, self.seen, timeout.min(LONGEST_SLEEP));
        if conditions.version(takers) == self.seen { shared.still_there() } else { Ok(()) }
    }
}
