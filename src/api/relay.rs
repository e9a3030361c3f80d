//! Waiting without blocking: threads that sleep on a store's bells, and pass each ring on to wakers.
//!
//! No wake-up is lost. A caller does a sleeper's first steps itself: it reads the futex word, sets the flag and
//! looks for work. In place of the wait, it leaves the word that it saw with a thread, which wakes it once the
//! word differs. A waker is woken once, and nobody sets a flag for it until its caller runs dry again, so a busy
//! caller costs its peers nothing. Only bells that wake everyone are used, so no blocked call loses its turn.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::janitor::Housekeeper;
use super::shared::{Shared, lock};
use super::wait::{LONGEST_SLEEP, Stopper};
use crate::error::{Error, Result};
use crate::format::header;
use crate::format::word::State;
use crate::os::mapped::Mapped;
use crate::os::threads::spawn_background;
use crate::protocol::Core;
use crate::protocol::bell::Bell;
use crate::protocol::memory::{Host, Memory, Pair};
use crate::protocol::take::Taker;

/// The most messages of one queue that a thread passes between two sleeps.
const LONGEST_BROWSE: usize = 1 << 16;

/// What a caller waits for.
#[derive(Clone, Debug)]
pub(crate) enum Want {
    /// A message in any of these queues.
    Message(Arc<[u8]>),
    Room,
    /// The end of the message in this slot.
    Outcome(u32),
}

impl Want {
    fn queues(&self) -> &[u8] {
        if let Self::Message(queues) = self { queues } else { &[] }
    }

    /// Asks for a ring at the next change. Any earlier change is visible afterwards.
    fn raise_flags(&self, core: &Core<Mapped>) {
        let raise = |bell: Bell| _ = core.sleep(&[bell], Duration::ZERO, || Some(()));
        match self {
            Self::Message(queues) => queues.iter().for_each(|&queue| raise(core.watchers(queue))),
            Self::Room => raise(Bell::ROOM),
            Self::Outcome(_) => raise(Bell::OUTCOME),
        }
    }
}

/// A waker that waits for one ring.
#[derive(Debug)]
struct Entry {
    want: Want,
    stopper: Stopper,
    waker: Waker,
    /// The futex word before the caller's last look.
    seen: u64,
    since: Instant,
}

#[derive(Debug, Default)]
struct Board {
    entries: BTreeMap<u64, Entry>,
    thread: Option<JoinHandle<()>>,
    /// Whether the thread waits for an entry, and not on the futex.
    parked: bool,
    closing: bool,
}

impl Board {
    /// Removes the entries that are `due`. Their wakers run the user's code, so they are for outside the lock.
    fn collect(&mut self, wakers: &mut Vec<Waker>, due: impl Fn(&Entry) -> bool) {
        self.entries.retain(|_, entry| {
            let due = due(entry);
            wakers.extend(due.then(|| entry.waker.clone()));
            !due
        });
    }
}

/// One futex, and those who wait on it.
#[derive(Debug)]
pub(crate) struct Line {
    housekeeper: Arc<Housekeeper>,
    /// Any bell of the futex.
    bell: Bell,
    word: usize,
    board: Mutex<Board>,
    posted: Condvar,
}

impl Line {
    fn shared(&self) -> &Shared {
        &self.housekeeper.seat.shared
    }

    /// Leaves `waker` to be woken once, in place of any earlier one under `key`. The caller must then look once more.
    pub fn post(self: &Arc<Self>, key: u64, want: &Want, stopper: &Stopper, waker: Waker) -> Result<()> {
        let core = self.shared().core()?;
        let mut board = lock(&self.board);
        if board.thread.is_none() {
            let theirs = self.clone();
            let thread = spawn_background("quoit-relay", move || theirs.run());
            board.thread = Some(thread.map_err(Error::io("start a thread to wait on", &core.mem.file().path))?);
        }
        // Under the lock, so that the thread never compares it with an older reading.
        let seen = core.mem.load(self.word, Pair::Bell);
        let entry = Entry { want: want.clone(), stopper: stopper.clone(), waker, seen, since: Instant::now() };
        let earlier = board.entries.insert(key, entry);
        let parked = std::mem::take(&mut board.parked);
        drop(board);
        // A waker's destructor is the user's code too.
        drop(earlier);
        if parked {
            self.posted.notify_one();
        }
        want.raise_flags(core);
        Ok(())
    }

    pub fn withdraw(&self, key: u64) {
        if self.shared().core().is_ok() {
            let entry = lock(&self.board).entries.remove(&key);
            drop(entry);
        }
    }

    fn run(&self) {
        let (shared, mut takers, mut wakers) = (self.shared(), BTreeMap::new(), Vec::new());
        let (core, mut checked) = (&shared.core, Instant::now());
        loop {
            // A peer may have died before it rang, and nobody rings for a replaced file.
            let (mut replaced, mut stocked) = (false, BTreeSet::new());
            if checked.elapsed() >= LONGEST_SLEEP {
                replaced = shared.still_there().is_err();
                stocked.extend(lock(&self.board).entries.values().flat_map(|entry| entry.want.queues()));
                stocked.retain(|&queue| self.has_news(takers.entry(queue).or_insert_with(|| core.taker(queue))));
                checked = Instant::now();
            }

            let mut board = lock(&self.board);
            if board.closing {
                return;
            }
            let Some(first) = board.entries.values().next().map(|entry| entry.want.clone()) else {
                board.parked = true;
                drop(self.posted.wait_while(board, |board| board.parked).unwrap_or_else(PoisonError::into_inner));
                continue;
            };
            let (seen, now) = (core.mem.load(self.word, Pair::Bell), Instant::now());
            if let Want::Outcome(_) = first {
                // Tickets come by the thousand and share one bell, so the thread looks for them, and wakes few.
                first.raise_flags(core);
            }
            board.collect(&mut wakers, |entry| {
                replaced
                    || match &entry.want {
                        Want::Message(queues) => {
                            entry.seen != seen || queues.iter().any(|queue| stocked.contains(queue))
                        }
                        // Only the caller knows how much room it needs.
                        Want::Room => entry.seen != seen || now - entry.since >= LONGEST_SLEEP,
                        Want::Outcome(slot) => entry.stopper.is_stopped() || has_ended(core, *slot),
                    }
            });
            if let Want::Message(_) = first {
                // A peer may have died between clearing a flag and ringing.
                board.entries.values().for_each(|entry| entry.want.raise_flags(core));
            }
            let waits = !board.entries.is_empty();
            drop(board);

            for waker in wakers.drain(..) {
                // One executor's panic must not leave every other caller waiting.
                _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
            }
            if waits {
                core.mem.wait(self.word, seen as u32, LONGEST_SLEEP.saturating_sub(checked.elapsed()));
            }
        }
    }

    /// Whether a message is ready that `taker` has not met before. Those that a filter leaves thus count only once.
    fn has_news(&self, taker: &mut Taker) -> bool {
        let mut pass = || {
            let seat = &self.housekeeper.seat;
            seat.roving(|core, actor| core.browse(actor, taker).map(|slot| core.unpin(actor, slot))).ok().flatten()
        };
        std::iter::from_fn(&mut pass).take(LONGEST_BROWSE).count() != 0
    }

    fn close(&self) {
        let mut board = lock(&self.board);
        let Some(thread) = board.thread.take() else { return };
        let parked = std::mem::take(&mut board.parked);
        board.closing = true;
        drop(board);
        if parked {
            self.posted.notify_one();
        } else {
            self.shared().core.interrupt(self.bell);
        }
        // A waker may have dropped the last handle, on this very thread.
        if thread.thread().id() != std::thread::current().id() {
            _ = thread.join();
        }
    }
}

/// Whether a ticket for the message in `slot` has its outcome.
fn has_ended(core: &Core<Mapped>, slot: u32) -> bool {
    let state = core.word(slot).state();
    matches!(state, State::Dead { .. }) || (state.queue().is_none() && state.result_owed_by().is_none())
}

/// An open store's three lines. Each starts its thread at its first wait, and dropping this ends them.
#[derive(Debug)]
pub(crate) struct Relay {
    messages: Arc<Line>,
    room: Arc<Line>,
    outcomes: Arc<Line>,
    /// Relaxed: it guards no data.
    keys: AtomicU64,
}

impl Relay {
    pub fn new(housekeeper: &Arc<Housekeeper>) -> Self {
        let line = |bell: Bell, word: usize| {
            let (board, posted) = Default::default();
            Arc::new(Line { housekeeper: housekeeper.clone(), bell, word, board, posted })
        };
        Self {
            messages: line(housekeeper.seat.shared.core.watchers(0), header::WATCH_BELL),
            room: line(Bell::ROOM, header::ROOM_BELL),
            outcomes: line(Bell::OUTCOME, header::OUTCOME_BELL),
            keys: AtomicU64::new(0),
        }
    }

    /// A key for a new caller's entries.
    pub fn next_key(&self) -> u64 {
        self.keys.fetch_add(1, Ordering::Relaxed)
    }

    pub fn line(&self, want: &Want) -> &Arc<Line> {
        match want {
            Want::Message(_) => &self.messages,
            Want::Room => &self.room,
            Want::Outcome(_) => &self.outcomes,
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        for line in [&self.messages, &self.room, &self.outcomes] {
            match line.shared().core() {
                Ok(_) => line.close(),
                // The thread does not exist in a forked child, and the board may be half changed.
                Err(_) => std::mem::forget(line.clone()),
            }
        }
    }
}
