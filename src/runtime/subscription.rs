//! Threads that call a handler for each of a listener's notices.

use std::sync::{Arc, Mutex};

use super::failure::Mishap;
use crate::api::{Listener, Notice, Stopper, lock};
use crate::error::{Error, Result};
use crate::os::threads::{Thread, unpin};

/// The most threads of one subscription.
const MAX_THREADS: usize = 1024;

/// The threads of a [`Listener::subscribe`]. Dropping it ends them.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// use quoit::Notice;
///
/// let (tell, told) = std::sync::mpsc::channel();
/// let subscription = queue.listener()?.subscribe(1, move |notice| _ = tell.send(notice))?;
/// let id = queue.producer()?.push("news")?;
/// assert!(matches!(told.recv()?, Notice::Event(event) if event.id() == id));
/// subscription.cancel()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    stopper: Stopper,
    threads: Vec<Thread<Error>>,
}

impl Listener {
    /// Calls `handler` for each notice, on 1 to 1,024 threads. With one, the calls are in order and never
    /// overlap; with more, they run in parallel. A panic in `handler` costs only that call.
    pub fn subscribe(self, threads: usize, handler: impl Fn(Notice) + Send + Sync + 'static) -> Result<Subscription> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!("a subscription has from 1 to {MAX_THREADS} threads, not {threads}")));
        }
        let path = self.store().path().to_owned();
        let mut subscription = Subscription { stopper: self.stopper(), threads: Vec::new() };
        let shared = Arc::new((Mutex::new(self), handler));
        for _ in 0..threads {
            let shared = shared.clone();
            let thread = Thread::spawn("quoit-listener", move || {
                unpin();
                let (listener, handler) = &*shared;
                loop {
                    let heard = lock(listener).recv();
                    let notice = match heard {
                        Ok(notice) => notice,
                        Err(error) => return error,
                    };
                    _ = Mishap::catch_panic(|| handler(notice));
                }
            });
            subscription.threads.push(thread.map_err(Error::io("start a listener for", &path))?);
        }
        Ok(subscription)
    }
}

impl Subscription {
    /// Waits for the calls in progress, and ends the threads. It gives the error if the store had failed them.
    pub fn cancel(mut self) -> Result<()> {
        self.end()
    }

    fn end(&mut self) -> Result<()> {
        let errors = Thread::end_all(std::mem::take(&mut self.threads), || self.stopper.stop())?;
        errors.into_iter().find(|error| !matches!(error, Error::Stopped)).map_or(Ok(()), Err)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        _ = self.end();
    }
}
