//! Going through many messages without taking them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::browse::{Orphaned, Snapshot, Unshown, pinned_id, slot_passes};
use super::filter::Filter;
use super::id::Id;
use super::queue::Queue;
use super::stats::State;
use super::store::Store;
use crate::engine::Arena;
use crate::engine::ops::census::{DelayedOrder, Status};
use crate::engine::ops::copy::Copied;
use crate::engine::parts::parked::Entry;
use crate::error::Result;
use crate::format::record::{GROUPED, Identity};
use crate::format::word::{DEFAULT_LEVEL, State as Word};
use crate::os::clock;
use crate::os::mapped::Mapped;

/// How often a listing of a store puts off the same message. The bound ends the chase of one that keeps moving.
const MOST_ROUNDS: u32 = 16;

/// A message that a pass over the slots found. These sort into the order of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    queue: u16,
    status: Status,
    entry: Entry,
    /// Tells it from later messages in its slot.
    birth: u64,
}

impl Found {
    fn new(arena: &Arena<Mapped>, (slot, word, queue, status): (u32, Word, u16, Status), order: DelayedOrder) -> Self {
        let birth = arena.headers().get(slot).identity(slot).birth;
        Self { queue, status, entry: arena.census().sort_key(queue, slot, word, order), birth }
    }

    /// The same for a listing of the store, in which one that has a place counts as ready there.
    fn by_place(arena: &Arena<Mapped>, (slot, word, queue, status): (u32, Word, u16, Status)) -> Self {
        let seen = match (arena.census().kept_place(slot, word), status) {
            (Some(place), _) => (slot, Word::Parked(place), queue, Status::Ready),
            (None, Status::InFlight) => (slot, word, queue, Status::Ready),
            _ => (slot, word, queue, status),
        };
        Self::new(arena, seen, DelayedOrder::Due)
    }

    /// The same message where it is now, unless it has ended.
    fn again(self, arena: &Arena<Mapped>) -> Option<Self> {
        let slot = self.entry.slot;
        let word = arena.census().outlook(slot, arena.states().get(slot));
        let (queue, status) = Status::of(word)?;
        Some(Self::by_place(arena, (slot, word, queue, status))).filter(|now| now.birth == self.birth)
    }

    /// The identity in its slot, unless a later message has that.
    fn identity(self, arena: &Arena<Mapped>) -> Option<Identity> {
        let slot = self.entry.slot;
        Some(arena.headers().get(slot).identity(slot)).filter(|identity| identity.birth == self.birth)
    }
}

fn sorted(found: impl Iterator<Item = Found>) -> std::vec::IntoIter<Found> {
    let mut found: Vec<Found> = found.collect();
    found.shrink_to_fit();
    found.sort_unstable();
    found.into_iter()
}

/// Has the messages of each group take the places that they have among the rest in the group's own order.
fn in_group_order(arena: &Arena<Mapped>, found: std::vec::IntoIter<Found>) -> std::vec::IntoIter<Found> {
    let (mut found, groups): (Vec<Found>, _) = (found.collect(), arena.groups());
    let member = |(index, found): (usize, &Found)| {
        let record = groups.member(found.entry.slot)?;
        let key = Some(arena.records().key(record)).filter(|key| key.queue().number == found.queue)?;
        Some((key, index, groups.stamp(record), *found))
    };
    let mut members: Vec<_> = found.iter().enumerate().filter_map(member).collect();
    members.sort_unstable();
    for group in members.chunk_by_mut(|one, other| one.0 == other.0) {
        let places: Vec<usize> = group.iter().map(|member| member.1).collect();
        group.sort_unstable_by_key(|member| member.2);
        places.into_iter().zip(group).for_each(|(index, member)| found[index] = member.3);
    }
    found.into_iter()
}

/// Where the groups and the FIFO queues ended before a round of a listing was sorted. A message that lies beyond may have
/// come behind one that the sort saw elsewhere, so it is put off to the next round.
#[derive(Debug)]
struct Round {
    number: u32,
    ends: BTreeMap<u16, u64>,
    stamp: u64,
    put_off: Vec<Found>,
}

impl Round {
    fn begin(arena: &Arena<Mapped>, number: u32) -> Self {
        let fifos = arena.directory().queues().filter(|&queue| arena.directory().settings(queue).fifo);
        let ends = fifos.filter_map(|queue| Some((queue, arena.cells().try_end(queue, DEFAULT_LEVEL)?))).collect();
        Self { number, ends, stamp: arena.groups().last_stamp(), put_off: Vec::new() }
    }

    /// Whether a message that has just been `copied` in `queue` got to its place there after the round began.
    fn is_late(&self, arena: &Arena<Mapped>, found: Found, queue: u16, copied: &Copied) -> bool {
        let (groups, place) = (arena.groups(), copied.state.place().unwrap_or(copied.head.place()));
        if queue != found.queue {
            true
        } else if copied.head.has(GROUPED) && !matches!(copied.state, Word::Dead { .. }) {
            let is_there = |&record: &_| arena.records().key(record).queue().number == queue;
            groups.member(found.entry.slot).filter(is_there).is_none_or(|record| groups.stamp(record) > self.stamp)
        } else {
            let is_beyond = |end| place.in_ring() && arena.parked().widen(place).rank >= end;
            self.ends.get(&queue).is_some_and(|&end| place.queue != queue || is_beyond(end))
        }
    }
}

/// The messages that one pass over a store found. See [`Store::messages`] and [`Queue::messages`].
///
/// The pass fixes which messages come, and sorts them; it keeps 32 bytes for each. A message is copied when its turn
/// comes, in the state that it has by then, and is left out if it has ended. So however busy the store is, none comes
/// twice, and each that is there throughout comes once.
#[derive(Debug)]
pub struct Messages {
    store: Store,
    /// Those that messages have been seen in.
    queues: BTreeMap<u16, Queue>,
    /// The only queues that a message may be in by its turn.
    only: Option<Vec<u16>>,
    /// The same for its state.
    state: Option<State>,
    filter: Filter,
    found: std::vec::IntoIter<Found>,
    /// For a listing of the store, until its last round.
    round: Option<Round>,
    damaged: usize,
}

impl Messages {
    fn new(store: &Store, found: impl Iterator<Item = Found>) -> Self {
        let (store, queues, filter) = (store.clone(), BTreeMap::new(), Filter::new());
        Self { store, queues, only: None, state: None, filter, found: sorted(found), round: None, damaged: 0 }
    }

    /// The message whose turn it is. After the last, those that were put off are sorted by where they are now.
    fn next_found(&mut self) -> Option<Found> {
        if self.found.len() == 0 {
            let (arena, last) = (self.store.shared().arena().ok()?, self.round.take()?);
            let goes_on = !last.put_off.is_empty() && last.number < MOST_ROUNDS;
            self.round = goes_on.then(|| Round::begin(arena, last.number + 1));
            self.found = in_group_order(arena, sorted(last.put_off.into_iter().filter_map(|found| found.again(arena))));
        }
        self.found.next()
    }

    /// Leaves out the messages that are not in one of `queues`, which belong to the same store.
    pub fn in_queues(mut self, queues: &[Queue]) -> Result<Self> {
        let mut only = queues.iter().map(|queue| queue.number_in(self.store.shared())).collect::<Result<Vec<_>>>()?;
        only.retain(|number| self.only.as_ref().is_none_or(|before| before.contains(number)));
        self.found = self.found.filter(|found| only.contains(&found.queue)).collect::<Vec<_>>().into_iter();
        Ok(Self { only: Some(only), ..self })
    }

    /// The most messages that can still come.
    pub fn remaining(&self) -> usize {
        self.found.len() + self.round.as_ref().map_or(0, |round| round.put_off.len())
    }

    /// How many messages have been left out so far because their bytes are damaged.
    pub fn damaged(&self) -> usize {
        self.damaged
    }

    /// Only the ids of the messages. Unless the store is read-only, no body is copied.
    pub fn ids(mut self) -> impl Iterator<Item = Id> {
        std::iter::from_fn(move || {
            loop {
                let found = self.next_found()?;
                let pinned = self.pinned(found, |arena, identity| pinned_id(arena, identity.slot));
                if let id @ Some(_) = pinned.unwrap_or_else(|| Some(self.fetch(found).ok()?.id())) {
                    return id;
                }
            }
        })
    }

    /// The queue of a message in state `word`, if such a message is wanted.
    fn wanted_in(&self, word: Word) -> Option<u16> {
        let (queue, status) = Status::of(word)?;
        let wanted = self.only.as_ref().is_none_or(|only| only.contains(&queue))
            && self.state.is_none_or(|state| state.status() == status);
        wanted.then_some(queue)
    }

    /// Runs `work` under a pin of a message that is still there, and wanted. `None` if no pin can be had.
    fn pinned<T>(&self, found: Found, work: impl FnOnce(&Arena<Mapped>, Identity) -> T) -> Option<Option<T>> {
        let slot = found.entry.slot;
        let done = self.store.peer().roving(|arena, actor| {
            let pinned = arena.pins().pin(actor, slot, |word| self.wanted_in(word).is_some()).ok()?;
            Some(pinned.and_then(|_| {
                let identity = found.identity(arena).filter(|_| slot_passes(arena, &self.filter, slot));
                let done = identity.map(|identity| work(arena, identity));
                arena.slots().unpin(actor, slot);
                done
            }))
        });
        done.ok()?
    }

    fn fetch(&mut self, found: Found) -> Result<Snapshot, Unshown> {
        let copied = match self.pinned(found, |arena, identity| arena.copies().copy(identity, true)) {
            Some(pinned) => pinned.flatten(),
            None => {
                self.store.shared().arena().ok().and_then(|arena| arena.copies().copy(found.identity(arena)?, false))
            }
        };
        let copied = copied.ok_or(Unshown::Gone)?;
        let number = self.wanted_in(copied.state).ok_or(Unshown::Gone)?;
        if let Some(round) = &mut self.round
            && round.is_late(&self.store.shared().arena, found, number, &copied)
        {
            round.put_off.push(found);
            return Err(Unshown::Gone);
        }
        if !self.queues.get(&number).is_some_and(Queue::exists) {
            let arena = &self.store.shared().arena;
            match arena.directory().areas().contains(&number).then(|| self.store.queue_at(number)) {
                Some(queue) if queue.exists() => self.queues.insert(number, queue),
                Some(_) if arena.gates().get(number).generation != 0 => return Err(Unshown::Gone),
                _ => return Err(Unshown::Damaged),
            };
        }
        let message = self.queues[&number].snapshot(found.entry.slot, copied)?;
        if self.filter.matches(message.extension()) { Ok(message) } else { Err(Unshown::Gone) }
    }
}

impl Iterator for Messages {
    type Item = Snapshot;

    fn next(&mut self) -> Option<Snapshot> {
        loop {
            let found = self.next_found()?;
            match self.fetch(found) {
                Ok(message) => return Some(message),
                Err(why) => self.damaged += usize::from(why == Unshown::Damaged),
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.remaining()))
    }
}

impl Store {
    /// Every message, in the order in which to push them to another store. One that moves meanwhile, even to
    /// another queue, still comes once.
    ///
    /// The queues come oldest first. In each, the messages that have a place in it come in that order: those that are
    /// ready, in flight, or [waiting for a retry](Snapshot::keeps_place). Then come the delayed ones by due time, and
    /// the dead letters oldest first. The messages of a [group](crate::Message::group) change places so that they come in its order.
    ///
    /// Those that are forwarded before their turn come last, in the order of their new queues. So the messages that show one queue keep
    /// the order of their groups, and that of a FIFO queue. But a message may show the queue that it has since left, and a later one of its group
    /// the queue that both have gone on to.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
    /// store.create_queue("mail")?.producer()?.push("a")?;
    /// store.create_queue("bills")?.producer()?.push("b")?;
    /// let queues: Vec<String> = store.messages()?.map(|message| message.destination().into()).collect();
    /// assert_eq!(queues, ["mail", "bills"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn messages(&self) -> Result<Messages> {
        let arena = self.shared().arena()?;
        let round = Some(Round::begin(arena, 1));
        let messages = Messages::new(self, arena.census().messages().map(|seen| Found::by_place(arena, seen)));
        Ok(Messages { found: in_group_order(arena, messages.found), round, ..messages })
    }
}

impl Queue {
    fn found(&self, state: Option<State>, order: DelayedOrder) -> Result<impl Iterator<Item = Found>> {
        let arena = self.arena()?;
        let members = arena.census().messages().filter(move |seen| self.holds(seen.1, state));
        Ok(members.map(move |seen| Found::new(arena, seen, order)))
    }

    /// The slots of this queue's messages in `state`, in order.
    pub(crate) fn slots(&self, state: State, order: DelayedOrder) -> Result<impl Iterator<Item = u32> + use<>> {
        Ok(sorted(self.found(Some(state), order)?).map(|found| found.entry.slot))
    }

    /// The messages that pass `filter`: those in `state` if one is given, or else all, by state in the order of
    /// [`State::ALL`]. Within a state the order is that of [`Queue::list`].
    ///
    /// Without a state, a message that changes state meanwhile still comes once. One that is no longer in this queue,
    /// or in the state that was asked for, is left out.
    pub fn messages(&self, state: impl Into<Option<State>>, filter: &Filter) -> Result<Messages> {
        self.accepts(filter)?;
        let (state, only, filter) = (state.into(), Some(vec![self.number]), filter.clone());
        Ok(Messages { only, state, filter, ..Messages::new(self.store(), self.found(state, DelayedOrder::Due)?) })
    }

    /// The messages in `state`: ready and in-flight ones in delivery order, delayed ones by due time,
    /// and dead letters oldest first. None comes twice; see [`Messages`].
    pub fn list(&self, state: State) -> Result<impl Iterator<Item = Snapshot> + use<>> {
        self.messages(state, &Filter::new())
    }

    /// The ids of the messages in `state` that pass `filter`, in the order of [`Queue::list`].
    pub fn ids(&self, state: State, filter: &Filter) -> Result<impl Iterator<Item = Id> + use<>> {
        Ok(self.messages(state, filter)?.ids())
    }

    /// The message that the next take would get.
    pub fn peek(&self) -> Result<Option<Snapshot>> {
        Ok(self.peek_many(1, &Filter::new())?.pop())
    }

    /// The first `limit` ready messages that pass `filter`, in delivery order.
    pub fn peek_many(&self, limit: usize, filter: &Filter) -> Result<Vec<Snapshot>> {
        self.accepts(filter)?;
        if self.store().is_read_only() {
            let queue = self.store().messages()?.in_queues(std::slice::from_ref(self))?;
            let ready = queue.take_while(|message| !message.keeps_place());
            let wanted = |message: &Snapshot| {
                message.state() == State::Ready && !message.waits_for_group() && filter.matches(message.extension())
            };
            return Ok(ready.filter(wanted).take(limit).collect());
        }
        let mut cursor = self.shared().arena()?.cursors().open(self.number);
        self.arena()?;
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        // The bound ends a search that would otherwise chase a busy queue for ever.
        for _ in 0..self.shared().arena.now().slot_count() {
            if found.len() >= limit {
                break;
            }
            let next = self.store().peer().roving(|arena, actor| {
                let slot = arena.pins().browse(actor, &mut cursor)?;
                let snapshot = slot_passes(arena, filter, slot).then(|| self.pinned_snapshot(arena, slot)).flatten();
                arena.slots().unpin(actor, slot);
                Some(snapshot)
            })?;
            let Some(snapshot) = next else { break };
            found.extend(snapshot.filter(|snapshot| seen.insert(snapshot.id())));
        }
        Ok(found)
    }

    /// The messages in flight that look abandoned. [`Queue::requeue`] takes one back.
    pub fn orphans(&self, orphaned: Orphaned) -> Result<impl Iterator<Item = Snapshot> + use<>> {
        Ok(self.list(State::InFlight)?.filter(move |message| match orphaned {
            Orphaned::QueuedFor(age) => {
                Duration::from_millis(clock::wall().saturating_sub(message.queue_timestamp())) >= age
            }
            Orphaned::SilentFor(age) => message.holder().is_some_and(|holder| holder.silent_for >= age),
        }))
    }
}
