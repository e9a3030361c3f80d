//! Waiting without blocking: chores that watch a store's conditions, and pass each signal on to wakers.
//!
//! No wake-up is lost. A caller does a sleeper's first steps itself: it reads the futex word, sets the flag and
//! looks for work. In place of the wait, it leaves the word that it saw with the background thread, which wakes it
//! once the word differs. A waker is woken once, and nobody sets a flag for it until its caller runs dry again, so a busy
//! caller costs its peers nothing. Only conditions that wake everyone are used, so no blocked call loses its turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::background::{Chore, Duty, Plan, Turn};
use super::janitor::Housekeeper;
use super::shared::{Shared, lock};
use super::wait::{LONGEST_SLEEP, Stopper};
use crate::engine::Arena;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::cursors::Cursor;
use crate::error::{Error, Result};
use crate::os::clock::monotonic;
use crate::os::mapped::Mapped;

/// The most messages of one queue that the thread passes between two sleeps.
const LONGEST_BROWSE: usize = 1 << 16;

/// What a caller waits for.
#[derive(Clone, Debug)]
pub(crate) enum Want {
    /// A message in any of these queues.
    Message(Arc<[u16]>),
    Room,
    /// The end of the message in this slot.
    Outcome(u32),
    /// A record in a topic.
    Record(Condition),
    /// Room in a topic.
    TopicRoom(Condition),
}

impl Want {
    fn queues(&self) -> &[u16] {
        if let Self::Message(queues) = self { queues } else { &[] }
    }

    /// Asks for a signal at the next change. Any earlier change is visible afterwards.
    fn raise_flags(&self, arena: &Arena<Mapped>) {
        let raise = |condition: Condition| arena.conditions().subscribe(&[condition]);
        match self {
            Self::Message(queues) => queues.iter().for_each(|&queue| raise(Condition::watchers(queue))),
            Self::Room => raise(Condition::ROOM),
            Self::Outcome(_) => raise(Condition::OUTCOME),
            Self::Record(condition) | Self::TopicRoom(condition) => raise(*condition),
        }
    }
}

/// A waker that waits for one signal.
#[derive(Debug)]
struct Posting {
    want: Want,
    stopper: Stopper,
    waker: Waker,
    /// The futex word before the caller's last look.
    seen: u64,
    since: Instant,
}

#[derive(Debug, Default)]
struct Board {
    entries: BTreeMap<u64, Posting>,
    duty: Option<Duty>,
    /// Whether the chore waits for an entry, and not on the futex.
    parked: bool,
}

impl Board {
    /// Removes the entries that are `due`. Their wakers run the user's code, so they are for outside the lock.
    fn collect(&mut self, wakers: &mut Vec<Waker>, due: impl Fn(&Posting) -> bool) {
        self.entries.retain(|_, entry| {
            let due = due(entry);
            wakers.extend(due.then(|| entry.waker.clone()));
            !due
        });
    }
}

/// One futex, and those who wait on it.
#[derive(Debug)]
pub(crate) struct Channel {
    housekeeper: Arc<Housekeeper>,
    /// Any condition of the futex.
    condition: Condition,
    board: Mutex<Board>,
}

impl Channel {
    fn shared(&self) -> &Shared {
        &self.housekeeper.peer.shared
    }

    /// Leaves `waker` to be woken once, in place of any earlier one under `key`. The caller must then look once more.
    pub fn post(self: &Arc<Self>, key: u64, want: &Want, stopper: &Stopper, waker: Waker) -> Result<()> {
        let arena = self.shared().arena()?;
        let mut board = lock(&self.board);
        if board.duty.is_none() {
            let duty = Duty::new(Watch { channel: self.clone(), cursors: BTreeMap::new(), next_check: None });
            board.duty = Some(duty.map_err(Error::io("start a thread to wait on", &arena.mem.file().path))?);
        }
        // Under the lock, so that the thread never compares it with an older reading.
        let seen = arena.conditions().version(self.condition);
        let entry = Posting { want: want.clone(), stopper: stopper.clone(), waker, seen, since: Instant::now() };
        let earlier = board.entries.insert(key, entry);
        if std::mem::take(&mut board.parked) {
            board.duty.iter().for_each(Duty::prod);
        }
        drop(board);
        // A waker's destructor is the user's code too.
        drop(earlier);
        want.raise_flags(arena);
        Ok(())
    }

    pub fn withdraw(&self, key: u64) {
        if self.shared().arena().is_ok() {
            let entry = lock(&self.board).entries.remove(&key);
            drop(entry);
        }
    }

    /// Whether a message is ready that `cursor` has not met before. Those that a filter leaves thus count only once.
    fn has_news(&self, cursor: &mut Cursor) -> bool {
        let Ok(arena) = self.shared().writer() else { return false };
        // While another thread has the actor, the callers look for themselves.
        let mut is_kept = false;
        let mut pass = || {
            let mut actor = self.housekeeper.peer.try_roving();
            is_kept = actor.is_none();
            let actor = actor.as_deref_mut()?;
            arena.pins().browse(actor, cursor).map(|slot| arena.slots().unpin(actor, slot))
        };
        std::iter::from_fn(&mut pass).take(LONGEST_BROWSE).count() != 0 || is_kept
    }

    fn close(&self) {
        // A turn that is under way needs the board.
        let duty = lock(&self.board).duty.take();
        drop(duty);
    }
}

/// A channel's chore.
struct Watch {
    channel: Arc<Channel>,
    cursors: BTreeMap<u16, Cursor>,
    /// When to look for what nobody signals.
    next_check: Option<Duration>,
}

impl Chore for Watch {
    fn shared(&self) -> &Shared {
        self.channel.shared()
    }

    fn attend(&mut self, turn: &mut Turn) -> Plan {
        let Self { channel, cursors, next_check } = self;
        let (shared, arena) = (channel.shared(), &channel.shared().arena);
        let next_check = next_check.get_or_insert_with(|| turn.next_beat(LONGEST_SLEEP));
        // A peer may have died before it signalled, and nobody signals for a replaced file.
        let (mut replaced, mut stocked) = (false, BTreeSet::new());
        if monotonic() >= *next_check {
            replaced = shared.still_there().is_err();
            stocked.extend(lock(&channel.board).entries.values().flat_map(|entry| entry.want.queues()));
            stocked.retain(|&queue| {
                // Nor for the finish that drains a closed queue.
                arena.gates().get(queue).closed
                    || channel.has_news(cursors.entry(queue).or_insert_with(|| arena.cursors().open(queue)))
            });
            *next_check = turn.next_beat(LONGEST_SLEEP);
        }

        let mut board = lock(&channel.board);
        let (seen, now) = (arena.conditions().version(channel.condition), Instant::now());
        if let Some(first) = board.entries.values().next().map(|entry| entry.want.clone()) {
            if let Want::Outcome(_) = first {
                // Tickets come by the thousand and share one condition, so the thread looks for them, and wakes few.
                first.raise_flags(arena);
            }
            board.collect(&mut turn.wakers, |entry| {
                replaced
                    || match &entry.want {
                        Want::Message(queues) => {
                            entry.seen != seen || queues.iter().any(|queue| stocked.contains(queue))
                        }
                        // Only the caller knows how much room it needs.
                        Want::Room | Want::TopicRoom(_) => entry.seen != seen || now - entry.since >= LONGEST_SLEEP,
                        // Whoever recovers a publisher signals for it.
                        Want::Record(_) => entry.seen != seen,
                        Want::Outcome(slot) => entry.stopper.is_stopped() || arena.pins().is_concluded(*slot),
                    }
            });
            if let Want::Message(_) = first {
                // A peer may have died between clearing a flag and signalling.
                board.entries.values().for_each(|entry| entry.want.raise_flags(arena));
            }
        }
        board.parked = board.entries.is_empty();
        if board.parked {
            Plan::default()
        } else {
            Plan { signal: Some((channel.condition, seen)), until: Some(*next_check) }
        }
    }
}

/// An open store's four channels. Each becomes a chore at its first wait, and dropping this ends them.
#[derive(Debug)]
pub(crate) struct Relay {
    messages: Arc<Channel>,
    room: Arc<Channel>,
    outcomes: Arc<Channel>,
    topics: Arc<Channel>,
    /// Relaxed: it guards no data.
    keys: AtomicU64,
}

impl Relay {
    pub fn new(housekeeper: &Arc<Housekeeper>) -> Self {
        let channel = |condition: Condition| {
            Arc::new(Channel { housekeeper: housekeeper.clone(), condition, board: Mutex::default() })
        };
        Self {
            messages: channel(Condition::watchers(0).with_bits(u32::MAX)),
            room: channel(Condition::ROOM),
            outcomes: channel(Condition::OUTCOME),
            topics: channel(Condition::TOPICS),
            keys: AtomicU64::new(0),
        }
    }

    /// A key for a new caller's entries.
    pub fn next_key(&self) -> u64 {
        self.keys.fetch_add(1, Ordering::Relaxed)
    }

    pub fn channel(&self, want: &Want) -> &Arc<Channel> {
        match want {
            Want::Message(_) => &self.messages,
            Want::Room => &self.room,
            Want::Outcome(_) => &self.outcomes,
            Want::Record(_) | Want::TopicRoom(_) => &self.topics,
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        for channel in [&self.messages, &self.room, &self.outcomes, &self.topics] {
            match channel.shared().arena() {
                Ok(_) => channel.close(),
                // In a forked child the board may be half changed.
                Err(_) => std::mem::forget(channel.clone()),
            }
        }
    }
}
