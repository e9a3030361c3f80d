//! One caller's side of a sync that the background thread makes.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::producer::Producer;
use super::store::Store;
use super::syncer::{Dirty, Round};
use crate::error::Result;

/// A sync that has been asked for. It is a future, and `Unpin`. The sync is made whether or not this is polled or kept,
/// unless the store is closed first.
///
/// A store's syncs end in order, and after one has failed all do. So it is enough to await the latest.
#[derive(Debug)]
pub(crate) struct Syncing {
    store: Store,
    round: Arc<Round>,
    place: Option<usize>,
}

impl Syncing {
    /// Asks that what has been written to `dirty` be put on the disk.
    pub fn begin(store: &Store, dirty: Dirty) -> Self {
        Self { round: store.syncer().request(dirty), store: store.clone(), place: None }
    }
}

impl Future for Syncing {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { store, round, place } = &mut *self;
        round.poll(store.shared(), place, context.waker())
    }
}

/// Awaits `published`, and then its sync if it has one.
pub(crate) async fn synced<T>(published: impl Future<Output = Result<(T, Option<Syncing>)>>) -> Result<T> {
    let (value, syncing) = published.await?;
    if let Some(syncing) = syncing {
        syncing.await?;
    }
    Ok(value)
}

/// A producer that leaves its syncs to others, until this is dropped. A panic must not leave it so.
struct Deferring<'a>(&'a mut Producer);

impl Drop for Deferring<'_> {
    fn drop(&mut self) {
        self.0.pusher.owed = None;
    }
}

impl Producer {
    /// Makes `call`, which pushes or submits, without waiting for the disk. If that has published anything persistent, this
    /// also gives the sync. Until that has ended well, the messages are not accepted.
    #[inline]
    pub(crate) fn unsynced<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> (T, Option<Syncing>) {
        if !self.pusher.shared.arena.on_disk {
            return (call(self), None);
        }
        self.pusher.owed = Some(None);
        let deferring = Deferring(self);
        let called = call(deferring.0);
        let dirty = deferring.0.pusher.owed.take().flatten();
        (called, dirty.map(|dirty| Syncing::begin(deferring.0.queue().store(), dirty)))
    }
}
