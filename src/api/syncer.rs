//! Syncs that the background thread makes, for callers that must not block.
//!
//! A caller publishes, and then joins the next round. A round's sync begins after the last has joined, so it serves all.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};

use super::background::{Chore, Duty, Plan, Turn};
use super::janitor::Housekeeper;
use super::shared::{Shared, lock};
use crate::engine::Fault;
use crate::error::{Error, Result};

/// The words that must reach the disk, or `None` for the whole store.
pub(crate) type Dirty = Option<Range<usize>>;

/// What covers both.
pub(crate) fn cover(one: Dirty, other: Dirty) -> Dirty {
    one.zip(other).map(|(one, other)| one.start.min(other.start)..one.end.max(other.end))
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Synced,
    Failed(Fault),
    Replaced,
}

#[derive(Debug, Default)]
struct Waiting {
    ending: Option<Ending>,
    wakers: Vec<Waker>,
}

/// One sync, and those who wait for it.
#[derive(Debug, Default)]
pub(crate) struct Round(Mutex<Waiting>);

impl Round {
    /// How it has ended. Until it has, `waker` is kept at the caller's `place`.
    pub fn poll(&self, shared: &Shared, place: &mut Option<usize>, waker: &Waker) -> Poll<Result<()>> {
        let path = &shared.arena()?.mem.file().path;
        // Cloning and dropping a waker are the user's code, so they are for outside the lock.
        let mut waker = waker.clone();
        let mut waiting = lock(&self.0);
        match (waiting.ending, *place) {
            (Some(Ending::Synced), _) => return Poll::Ready(Ok(())),
            (Some(Ending::Failed(fault)), _) => return Poll::Ready(Err(shared.error(fault, 0))),
            (Some(Ending::Replaced), _) => return Poll::Ready(Err(Error::Replaced { path: path.clone() })),
            (None, Some(index)) => std::mem::swap(&mut waiting.wakers[index], &mut waker),
            (None, None) => {
                *place = Some(waiting.wakers.len());
                waiting.wakers.push(waker);
            }
        }
        Poll::Pending
    }
}

/// A round, and what it must sync.
type Order = (Arc<Round>, Dirty);

/// The round that has not begun.
#[derive(Clone, Debug)]
struct Next {
    housekeeper: Arc<Housekeeper>,
    round: Arc<Mutex<Option<Order>>>,
}

impl Next {
    /// Makes the sync, and gives those who wait for it.
    fn sync(&self) -> Vec<Waker> {
        let Some((round, dirty)) = lock(&self.round).take() else { return Vec::new() };
        let ending = match self.shared().arena.disk().sync(self.housekeeper.peer.roving_number(), dirty) {
            Ok(()) => self.shared().still_there().map_or(Ending::Replaced, |()| Ending::Synced),
            Err(fault) => Ending::Failed(fault),
        };
        let mut waiting = lock(&round.0);
        waiting.ending = Some(ending);
        std::mem::take(&mut waiting.wakers)
    }
}

impl Chore for Next {
    fn shared(&self) -> &Shared {
        &self.housekeeper.peer.shared
    }

    fn attend(&mut self, turn: &mut Turn) -> Plan {
        turn.wakers.extend(self.sync());
        Plan::default()
    }
}

/// An open store's rounds. They become a chore at the first.
#[derive(Debug)]
pub(crate) struct Syncer {
    duty: OnceLock<Duty>,
    next: Next,
}

impl Syncer {
    pub fn new(housekeeper: &Arc<Housekeeper>) -> Self {
        Self { duty: OnceLock::new(), next: Next { housekeeper: housekeeper.clone(), round: Arc::default() } }
    }

    /// The round that will put `dirty` on the disk. This process opened the store.
    pub fn request(&self, dirty: Dirty) -> Arc<Round> {
        let mut next = lock(&self.next.round);
        if let Some((round, all)) = &mut *next {
            *all = cover(all.take(), dirty);
            return round.clone();
        }
        let round = next.insert((Arc::default(), dirty)).0.clone();
        drop(next);
        match self.duty.get().or_else(|| Duty::new(self.next.clone()).ok().map(|duty| self.duty.get_or_init(|| duty))) {
            Some(duty) => duty.prod(),
            // No thread can be started, and what is published cannot be taken back.
            None => self.next.sync().into_iter().for_each(Waker::wake),
        }
        round
    }
}
