//! Every queue of a store at a glance, for monitors.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use super::browse::Holder;
use super::id::Id;
use super::queue::Queue;
use super::stats::Stats;
use super::store::Store;
use crate::engine::Arena;
use crate::engine::ops::census::{DelayedOrder, Status};
use crate::engine::parts::parked::Entry;
use crate::error::Result;
use crate::format::record::IMPORTED;
use crate::format::sizes::MAX_QUEUES;
use crate::format::word::State as Word;
use crate::os::clock;
use crate::os::mapped::Mapped;

/// The most dead letters that a survey names.
const NEWEST_DEAD: usize = 64;

/// What [`Store::survey`] saw of one queue. It is exact when nothing is moving.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
/// let before = queue.store().survey()?.remove(0);
/// let id = queue.producer()?.push("a")?;
/// let consumer = queue.consumer("worker-1")?;
/// let _job = consumer.take()?;
///
/// let after = queue.store().survey()?.remove(0);
/// assert_eq!(after.arrivals - before.arrivals, 1);
/// assert_eq!((&*after.holdings[0].holder.name, after.holdings[0].quietest), ("worker-1", id));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The queue.
    pub queue: Queue,
    /// Its sizes.
    pub stats: Stats,
    /// Grows by one whenever a message joins the back of the queue: pushed, forwarded, requeued or fallen due.
    /// Only the difference between two surveys of one open store has a meaning.
    pub arrivals: u64,
    /// Each consumer that has messages of the queue in flight.
    pub holdings: Vec<Holding>,
    /// Its latest dead letters, newest first. There are at most 64.
    pub newest_dead: Vec<Id>,
}

/// What one consumer has in flight. See [`Survey`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// The consumer, and its silence about `quietest`.
    pub holder: Holder,
    /// How many messages it holds.
    pub messages: usize,
    /// The one that it has been silent about for longest.
    pub quietest: Id,
}

/// How many messages a peer holds, and its longest silence with its message.
#[derive(Clone)]
struct Held {
    messages: usize,
    silence: u64,
    quietest: Id,
}

/// One queue's part of a pass.
#[derive(Clone)]
struct Gathered {
    stats: Stats,
    /// By peer.
    held: BTreeMap<u16, Held>,
    dead: BinaryHeap<Reverse<Entry>>,
}

/// The id in a slot, read without a pin: the message may have ended by now.
fn id_in(arena: &Arena<Mapped>, slot: u32) -> Id {
    Id::new(arena.headers().get(slot).identity(slot))
}

/// The id that users know, for one from [`id_in`]. Only that of an imported message differs.
fn known_as(queue: &Queue, id: Id) -> Id {
    let imported = queue.shared().arena.headers().get(id.identity().slot).has(IMPORTED);
    imported.then(|| queue.public_id(id.identity())).flatten().unwrap_or(id)
}

impl Gathered {
    fn add(&mut self, arena: &Arena<Mapped>, slot: u32, word: Word, status: Status, now: u64) {
        self.stats.add(arena, slot, word, status, now);
        match word {
            Word::Held { actor, report, .. } => {
                let silence = arena.census().silence(report);
                let first = || Held { messages: 0, silence, quietest: id_in(arena, slot) };
                let held = self.held.entry(actor / 2).or_insert_with(first);
                held.messages += 1;
                if silence > held.silence {
                    (held.silence, held.quietest) = (silence, id_in(arena, slot));
                }
            }
            Word::Dead { queue, .. } => {
                self.dead.push(Reverse(arena.census().sort_key(queue, slot, word, DelayedOrder::Due)));
                if self.dead.len() > NEWEST_DEAD {
                    self.dead.pop();
                }
            }
            _ => {}
        }
    }

    fn into_survey(self, arena: &Arena<Mapped>, queue: Queue) -> Survey {
        let holding = |(peer, Held { messages, silence, quietest }): (u16, Held)| {
            let (name, pid) = arena.peers().describe(2 * peer)?;
            let silent_for = Duration::from_millis(silence);
            Some(Holding { holder: Holder { name, pid, silent_for }, messages, quietest: known_as(&queue, quietest) })
        };
        Survey {
            stats: self.stats,
            arrivals: arena.census().arrivals(queue.number),
            holdings: self.held.into_iter().filter_map(holding).collect(),
            newest_dead: self
                .dead
                .into_sorted_vec()
                .iter()
                .map(|entry| known_as(&queue, id_in(arena, entry.0.slot)))
                .collect(),
            queue,
        }
    }
}

impl Store {
    /// Looks at every queue, oldest first, in one pass over the slots that writes nothing.
    ///
    /// It fails with [`Error::Replaced`](crate::Error::Replaced) once the file has been deleted or replaced.
    pub fn survey(&self) -> Result<Vec<Survey>> {
        let (arena, queues, now) = (self.shared().arena()?, self.queues()?, clock::wall());
        self.shared().still_there()?;
        let empty = Gathered { stats: Stats::empty(arena), held: BTreeMap::new(), dead: BinaryHeap::new() };
        let mut gathered: Vec<Option<Gathered>> = vec![None; MAX_QUEUES as usize];
        for queue in &queues {
            gathered[usize::from(queue.number)] = Some(empty.clone());
        }
        let mut all = Stats::default();
        for (slot, word) in arena.states().all() {
            all.add_slot(arena, slot, word);
            if let Some((queue, status)) = Status::of(word)
                && let Some(so_far) = &mut gathered[usize::from(queue)]
            {
                so_far.add(arena, slot, word, status, now);
            }
        }
        let survey = |queue: Queue| {
            let mut found = gathered[usize::from(queue.number)].take()?;
            found.stats = Stats { slots_used: all.slots_used, results: all.results, ..found.stats };
            found.stats.add_totals(arena, queue.number);
            Some(found.into_survey(arena, queue))
        };
        Ok(queues.into_iter().filter_map(survey).collect())
    }
}
