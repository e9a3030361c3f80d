//! Saying what is full, and what holds the room.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::queue::Queue;
use super::stats::{State, keys_used};
use crate::engine::Arena;
use crate::engine::ops::census::Status;
use crate::engine::parts::records::ordinary;
use crate::error::Result;
use crate::format::word::State as Word;
use crate::os::mapped::Mapped;

/// How many holders of room are named.
const NAMED: usize = 3;

/// What a slot that is not free is used for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Message(u16, Status),
    Kept(u16),
    Outcome,
    Arrival,
}

/// Slots and heap blocks.
#[derive(Clone, Copy, Default)]
struct Room {
    slots: usize,
    blocks: usize,
}

fn uses(arena: &Arena<Mapped>) -> Vec<(Use, Room)> {
    let use_of = |slot: u32, word: Word| match (Status::of(word), word) {
        (Some((queue, status)), _) => Some(Use::Message(queue, status)),
        (_, Word::Retired { .. }) => arena.rows().users(slot).next().map(|_| Use::Outcome),
        (_, Word::Kept { queue, .. }) => Some(Use::Kept(queue)),
        (_, Word::Writing { .. } | Word::Staged(_)) => Some(Use::Arrival),
        _ => None,
    };
    let mut uses = BTreeMap::<Use, Room>::new();
    for used in arena.states().all().filter_map(|(slot, word)| use_of(slot, word)) {
        uses.entry(used).or_default().slots += 1;
    }
    for used in arena.heap().owners().filter_map(|slot| use_of(slot, arena.states().get(slot))) {
        uses.entry(used).or_default().blocks += 1;
    }
    uses.into_iter().collect()
}

/// Names those of `uses` that have the most by `amount`.
fn largest(arena: &Arena<Mapped>, mut uses: Vec<(Use, Room)>, amount: impl Fn(Room) -> usize) -> String {
    uses.retain(|found| amount(found.1) != 0);
    uses.sort_by_key(|found| Reverse(amount(found.1)));
    let describe = |&(used, Room { slots, .. }): &(Use, Room)| match used {
        Use::Message(queue, status) if arena.directory().has(queue) => {
            format!("{slots} {} in queue {:?}", State::from_status(status), arena.directory().name(queue))
        }
        Use::Kept(queue) if arena.directory().has(queue) => {
            format!("{slots} kept results of queue {:?}", arena.directory().name(queue))
        }
        Use::Message(..) | Use::Kept(_) => format!("{slots} in no queue"),
        Use::Outcome => format!("{slots} ended, whose tickets or readers have not let go"),
        Use::Arrival => format!("{slots} reserved or being pushed"),
    };
    let named: Vec<String> = uses.iter().take(NAMED).map(describe).collect();
    if named.is_empty() { String::new() } else { format!(": {}", named.join(", ")) }
}

impl Queue {
    /// Says why a push has found no room: whether that is the queue's limit, the slots, the heap or the table of keys, and what holds the
    /// most of it. This reads every slot, so it is for an error message.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// queue.set(quoit::QueueOptions::new().limit(1))?;
    /// queue.producer()?.push("a")?;
    /// assert_eq!(queue.why_full()?, r#"queue "default" is at its limit of 1: 1 ready in queue "default""#);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn why_full(&self) -> Result<String> {
        let arena = self.arena()?;
        let (now, mut uses, intake) = (arena.now(), uses(arena), arena.gates().get(self.number).intake);
        let (slots, blocks) = uses.iter().fold((0, 0), |sum, found| (sum.0 + found.1.slots, sum.1 + found.1.blocks));
        let (capacity, bytes) = (now.capacity() as usize, blocks * now.sizes().block_size as usize);
        let is_limit = intake.limit != 0 && arena.totals().is_full(self.number, intake.limit);
        let mut why = if is_limit {
            uses.retain(|found| matches!(found.0, Use::Message(queue, _) if queue == self.number));
            format!(
                "queue {:?} is at its limit of {}{}",
                self.name(),
                intake.limit,
                largest(arena, uses, |room| room.slots)
            )
        } else if let (keys @ 1.., true) = (now.keys(), slots < capacity)
            && keys_used(arena) + 1 >= ordinary(keys) as usize
        {
            return Ok(format!(
                "the store's table of {keys} keys is full of de-duplication keys and grouped messages; resize it, or \
                 shorten dedup_window"
            ));
        } else if slots >= capacity
            || slots * now.heap_bytes() >= bytes * capacity && 10 * slots >= 9 * capacity
            || blocks == 0
        {
            format!(
                "{} of the store's {capacity} slots are in use{}",
                slots.min(capacity),
                largest(arena, uses, |room| room.slots)
            )
        } else {
            let (size, holders) = (now.heap_bytes(), largest(arena, uses, |room| room.blocks));
            format!("{} of the {size} bytes of the store's heap are in use{holders}", bytes.min(size))
        };
        if !is_limit && let Some(most) = self.store().max_size() {
            why +=
                &format!("; the file cannot grow within its max_size of {most} bytes and the room on its filesystem");
        }
        if intake.drops_oldest {
            why += "; dropping the queue's ready messages would not make room";
        }
        Ok(why)
    }
}
