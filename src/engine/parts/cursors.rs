//! A reader's private cursors in one queue: finding the next message in delivery order, in the rings or the parked set.

mod fair;

use std::cmp::Reverse;

use self::fair::Fair;
use super::actor::Actor;
use super::contents::Fit;
use super::parked::{Entry, Order, View};
use super::readers::{Peek, Reader};
use super::rings::RINGS;
use super::states::Front;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::directory::queue::{FAIR, LEVELS, SOLO, VERSION};
use crate::format::gate::QueueId;
use crate::format::inside::Inside;
use crate::format::record::Label;
use crate::format::word::{PROMOTED, Place, State, TOP_LEVEL, Word};

/// The fewest and the most positions between two chances to be found crowding.
const CROWDING_EVERY: (u64, u64) = (256, 1 << 16);

/// The spins for which a taker pauses for each message that it has had in a row: if they were pinned, and if not.
const SPINS_EACH: (u64, u64) = (16, 4);

/// One of a cursor's rings. The first is the highest that is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring(u8);

impl Ring {
    /// The highest that is in use.
    pub const FIRST: Self = Self(0);

    #[inline(always)]
    const fn index(self) -> usize {
        self.0 as usize & 15
    }
}

/// Where one reader is in one queue.
#[derive(Debug)]
pub struct Cursor {
    queue: u16,
    /// That queue's, so that it finds nothing in a later one.
    generation: u64,
    /// The queue's directory entry.
    entry: Inside,
    /// The word of the levels in use as last seen, and how many those are. In a fair queue the first is zero, so that it never matches.
    in_use: u64,
    used: u8,
    /// Those in use come first, from the highest.
    readers: [Reader; 16],
    /// What the queue's solo word says while the reader is solo.
    solo: u64,
    /// While the reader is swift, the sum of the levels word and the parked version. Otherwise a sum that is past.
    swift: u64,
    /// The ring in which it has been found close behind the producers, where each slows the other.
    crowding: Option<Ring>,
    /// A power of two that grows while pausing does no good.
    crowding_every: u64,
    /// Whether it has taken a pinned message since it last paused. Those have several times the lines to pull from under a producer.
    has_met_pinned: bool,
    /// Whether everything that it has passed was a tombstone, so its positions are true head hints.
    shares: bool,
    parked: View,
    fair: Option<Box<Fair>>,
}

impl Cursor {
    /// Whether it has been found close behind the producers since the last [`Cursors::end_crowding`]. Pausing then helps both.
    #[inline(always)]
    pub const fn is_crowding(&self) -> bool {
        self.crowding.is_some()
    }

    /// Notes that it has taken a pinned message.
    #[inline(always)]
    pub const fn meet_pinned(&mut self) {
        self.has_met_pinned = true;
    }

    /// The spins for which it should pause, for each message that it has had in a row.
    pub const fn spins_each(&self) -> u64 {
        if self.has_met_pinned { SPINS_EACH.0 } else { SPINS_EACH.1 }
    }

    /// How many ring positions it has passed, wrapping.
    pub fn progress(&self) -> u64 {
        self.readers[..self.used.into()].iter().fold(0, |sum, reader| sum.wrapping_add(reader.place().rank))
    }

    /// Allocates now all that it will ever need.
    pub fn preallocate(&mut self) {
        self.parked.preallocate();
    }

    /// Lets it use [`Cursors::next_in_run`], or not, until a level comes into use or a message is parked.
    #[inline]
    pub fn set_swift(&mut self, is_swift: bool) {
        self.swift = self.in_use.wrapping_add(self.parked.empty_at()).wrapping_sub(u64::from(!is_swift));
    }

    #[cold]
    #[inline(never)]
    fn sort(&mut self, in_use: u64) {
        let order = self.parked.order();
        let key = |reader: &Reader| {
            Reverse((in_use & RINGS & 1 << reader.place().level != 0, order.urgency(reader.place().level)))
        };
        self.readers.sort_unstable_by_key(key);
        (self.in_use, self.used, self.crowding) = (in_use, (in_use & RINGS).count_ones() as u8, None);
    }

    fn position(&self, level: u8) -> u64 {
        self.readers.iter().map(Reader::place).find(|place| place.level == level).map_or(0, |place| place.rank)
    }
}

/// A message that would be next, if its word is still `word`.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// Its slot.
    pub slot: u32,
    /// That word, not pinned.
    pub word: Word,
    /// The ring that names it, until the cursor's next look. `None` if it is parked.
    pub ring: Option<Ring>,
}

/// What the rings alone say of the next message.
#[derive(Clone, Copy, Debug)]
pub enum Glance {
    /// It is in this slot and this ring, if it still has this word.
    Next(u32, Word, Ring),
    /// There is none.
    Empty,
    /// Something may be parked, so [`Cursors::next`] must decide.
    Parked,
}

view! {
    /// Reading the rings and the parked sets in delivery order.
    Cursors, cursors
}

impl<'a, M: Machine> Cursors<'a, M> {
    /// A cursor at the front of a queue that exists.
    pub fn open(self, queue: u16) -> Cursor {
        self.open_in(queue, Order::Delivery)
    }

    /// The same, for any order.
    pub fn open_in(self, queue: u16, order: Order) -> Cursor {
        let generation = self.arena.gates().id(queue).generation;
        let (geo, cells, view) = (&self.arena.geo, self.arena.cells(), self.arena.readers());
        let mut readers = [Reader::default(); 16];
        (1..=TOP_LEVEL).for_each(|level| readers[usize::from(level)] = view.open(queue, level));
        for level in cells.levels(queue) {
            view.jump(&mut readers[usize::from(level)], cells.head_hint(queue, level));
        }
        let mut cursor = Cursor {
            queue,
            generation,
            entry: geo.inside(geo.queue(queue)),
            in_use: 0,
            used: 0,
            readers,
            solo: u64::MAX,
            swift: 0,
            crowding: None,
            crowding_every: CROWDING_EVERY.0,
            has_met_pinned: false,
            shares: true,
            parked: View::new(queue, order, self.arena.now().slot_count(), self.arena.parked().version(queue)),
            fair: None,
        };
        cursor.set_swift(false);
        cursor
    }

    /// Notes that `actor`, whose only cursor in the queue this is, has just gone solo.
    pub fn went_solo(self, cursor: &mut Cursor, actor: &Actor) {
        let in_use = self.levels_word(cursor) & RINGS;
        cursor.solo = actor.solo;
        for reader in &mut cursor.readers {
            self.arena.readers().went_solo(reader, in_use & 1 << reader.place().level != 0);
        }
    }

    fn levels_word(self, cursor: &Cursor) -> u64 {
        self.arena.mem.inside(cursor.entry).load(LEVELS, Pair::Cell)
    }

    /// Whether that has lasted.
    #[inline(always)]
    pub fn is_solo(self, cursor: &Cursor) -> bool {
        self.arena.mem.inside(cursor.entry).load(SOLO, Pair::Solo) == cursor.solo
    }

    /// The front and the word of the next message, if the cursor is swift and that is in a run of its first ring.
    #[inline(always)]
    pub fn next_in_run(self, cursor: &Cursor) -> Option<(Front<impl Words + use<'a, M>>, Word)> {
        let (head, entry) =
            (self.arena.readers().run_head(&cursor.readers[0], true)?, self.arena.mem.inside(cursor.entry));
        // Both words only grow.
        let sum = entry.load(LEVELS, Pair::Cell).wrapping_add(entry.load(VERSION, Pair::Parked));
        (sum == cursor.swift).then_some(head)
    }

    /// Asks for the second line of the front that is next in the first ring's run, so that both come together.
    #[inline(always)]
    pub fn expect(self, cursor: &Cursor) {
        self.arena.readers().expect(&cursor.readers[0]);
    }

    /// The first written position at the cursor of the highest level that has one.
    #[inline(always)]
    fn ring_head(self, cursor: &mut Cursor, entry: impl Words) -> Option<(u32, Word, Ring)> {
        let in_use = entry.load(LEVELS, Pair::Cell);
        if in_use != cursor.in_use && self.rearrange(cursor, in_use) {
            return self.fair_head(cursor).map(|(slot, ring)| (slot, cursor.readers[ring.index()].word(), ring));
        }
        for ring in (0..cursor.used).map(Ring) {
            if let Some((slot, word)) = self.head_of(cursor, ring) {
                return Some((slot, word, ring));
            }
        }
        None
    }

    /// Follows a change of the levels word, and says whether the levels get fair shares.
    #[inline(never)]
    fn rearrange(self, cursor: &mut Cursor, in_use: u64) -> bool {
        if cursor.fair.as_ref().is_none_or(|fair| fair.in_use != in_use) {
            cursor.sort(in_use);
            self.set_fair(cursor, in_use & FAIR != 0 && cursor.parked.order() == Order::Delivery);
        }
        cursor.fair.is_some()
    }

    /// The first written position at the cursor of one ring.
    #[inline(always)]
    fn head_of(self, cursor: &mut Cursor, ring: Ring) -> Option<(u32, Word)> {
        match self.arena.readers().peek(&cursor.readers[ring.index()], || self.may_watch(cursor.entry, cursor.solo)) {
            Peek::Names(slot, word) => Some((slot, word)),
            Peek::End => None,
            Peek::Unclear => Some((self.search(cursor, ring)?, cursor.readers[ring.index()].word())),
        }
    }

    #[inline(always)]
    fn may_watch(self, entry: Inside, solo: u64) -> bool {
        self.arena.mem.inside(entry).load(SOLO, Pair::Solo) == solo || !self.arena.obeys(Rule::WatchOnlyWhileSolo)
    }

    #[cold]
    #[inline(never)]
    fn search(self, cursor: &mut Cursor, ring: Ring) -> Option<u32> {
        let (entry, solo, reader) = (cursor.entry, cursor.solo, &mut cursor.readers[ring.index()]);
        let before = reader.place().rank;
        let found = self.arena.readers().search(reader, || self.may_watch(entry, solo));
        self.share_jump(cursor, ring, before);
        found
    }

    /// Catches up with other takers, by reading only.
    #[cold]
    #[inline(never)]
    pub fn skip_tombstones(self, cursor: &mut Cursor, ring: Ring) {
        let before = cursor.readers[ring.index()].place().rank;
        self.arena.readers().skip(&mut cursor.readers[ring.index()]);
        self.share_jump(cursor, ring, before);
    }

    /// Shares a position that has come past a milestone since it was `before`.
    #[inline(always)]
    fn share_jump(self, cursor: &Cursor, ring: Ring, before: u64) {
        let place = cursor.readers[ring.index()].place();
        if place.rank ^ before >= self.arena.geo.sizes().hint_every && cursor.shares {
            self.arena.rings().share_head(place);
        }
    }

    /// Passes a position of a ring, and says whether [`Cursors::pass_milestone`] must follow.
    #[inline(always)]
    pub fn step(self, cursor: &mut Cursor, ring: Ring) -> bool {
        self.arena.geo.is_milestone(cursor.readers[ring.index()].step())
    }

    /// What the last step in `ring` said.
    #[inline(always)]
    pub fn is_at_milestone(self, cursor: &Cursor, ring: Ring) -> bool {
        self.arena.geo.is_milestone(cursor.readers[ring.index()].place().rank)
    }

    /// Shares the position, and sees how far ahead the producers are if that is no longer known.
    #[inline]
    pub fn pass_milestone(self, cursor: &mut Cursor, ring: Ring) {
        let (geo, reader) = (&self.arena.geo, &mut cursor.readers[ring.index()]);
        let (place, every) = (reader.place(), geo.sizes().hint_every);
        if cursor.shares {
            self.arena.rings().share_head(place);
        }
        (reader.run_mask, reader.has_tails) = (Label::mask(place.rank < reader.fresh_from), false);
        // Nobody has paused since it was last found crowding.
        if cursor.crowding.take().is_some() {
            cursor.crowding_every = (2 * cursor.crowding_every).min(CROWDING_EVERY.1);
        }
        if place.rank.saturating_add(2 * every) > reader.known_end && geo.sizes().ring >= every {
            self.look_ahead(reader);
            let is_eager = cursor.has_met_pinned && cursor.crowding_every == CROWDING_EVERY.0;
            if reader.ahead == 0 && (is_eager || place.rank & (cursor.crowding_every - 1) == 0) {
                cursor.crowding = Some(ring);
            }
        }
        if reader.ahead != 0 {
            self.arena.readers().prefetch(reader);
            self.arena.readers().jump(reader, 0);
        }
    }

    fn look_ahead(self, reader: &mut Reader) {
        let Place { queue, level, rank } = reader.place();
        reader.known_end = self.arena.cells().tail_hint(queue, level);
        reader.ahead = if reader.known_end > rank { self.arena.geo.ahead().0 } else { 0 };
    }

    /// Words from the front that is next in `ring` to one that can be fetched early. Zero while the producers are close.
    #[inline(always)]
    pub fn ahead(self, cursor: &Cursor, ring: Ring) -> usize {
        cursor.readers[ring.index()].ahead
    }

    /// Asks for `front`, which is next in `ring`, or for one that comes later. It may be known to be `in_run`.
    #[inline(always)]
    pub fn prefetch_slots(self, cursor: &Cursor, ring: Ring, front: Front<impl Words>, in_run: bool) {
        self.arena.readers().prefetch_slots(&cursor.readers[ring.index()], front, in_run);
    }

    /// Asks for the content of a later message, if that is like the one which has just been taken from `slot`.
    #[inline(always)]
    pub fn prefetch_content(self, cursor: &mut Cursor, ring: Ring, slot: u32, size: (Fit, usize)) {
        self.arena.readers().prefetch_content(&mut cursor.readers[ring.index()], slot, size);
    }

    /// The label of a bare message in `ring`, and the bits of it that count for one that is known to be `in_run`, or not.
    #[inline(always)]
    pub fn bare_label(self, cursor: &Cursor, ring: Ring, in_run: bool) -> (Label, u64) {
        let reader = &cursor.readers[ring.index()];
        (reader.bare, if in_run { reader.run_mask } else { Label::mask(true) })
    }

    /// Notes that only the runs which are opened from now on are fresh. Their messages have never lain in a closed store,
    /// nor for long in an open one, so their checksums need no look.
    pub fn expect_fresh(self, cursor: &mut Cursor) {
        for reader in &mut cursor.readers[..cursor.used.into()] {
            let Place { queue, level, .. } = reader.place();
            (reader.fresh_from, reader.run_mask) = (self.arena.cells().end(queue, level), Label::mask(true));
        }
    }

    /// Runs `pause`. If it was crowding and the producers did not get ahead meanwhile, they are not at work, and the
    /// next pause comes later.
    pub fn end_crowding(self, cursor: &mut Cursor, pause: impl FnOnce()) {
        pause();
        cursor.has_met_pinned = false;
        if let Some(ring) = cursor.crowding.take() {
            let reader = &mut cursor.readers[ring.index()];
            self.look_ahead(reader);
            cursor.crowding_every =
                if reader.ahead != 0 { CROWDING_EVERY.0 } else { (2 * cursor.crowding_every).min(CROWDING_EVERY.1) };
        }
    }

    /// The version is read after the rings, so an entry that was passed because it had been parked is
    /// found in the parked set.
    #[inline(always)]
    fn head_and_version(self, cursor: &mut Cursor) -> (Option<(u32, Word, Ring)>, u64) {
        let entry = self.arena.mem.inside(cursor.entry);
        let version = || entry.load(VERSION, Pair::Parked);
        let early = (!self.arena.obeys(Rule::VersionAfterRing)).then(version);
        (self.ring_head(cursor, entry), early.unwrap_or_else(version))
    }

    /// The next message, if that takes only a few loads.
    #[inline(always)]
    pub fn glance(self, cursor: &mut Cursor) -> Glance {
        match self.head_and_version(cursor) {
            (_, version) if cursor.parked.empty_at() != version => Glance::Parked,
            (Some((slot, word, ring)), _) => Glance::Next(slot, word, ring),
            (None, _) => Glance::Empty,
        }
    }

    /// The next message in delivery order. `None` too if that one waits for a retry in its place.
    pub fn next(self, cursor: &mut Cursor) -> Option<Candidate> {
        let (parked, mut scanned_for) = (self.arena.parked(), None::<Entry>);
        loop {
            let (head, version) = self.head_and_version(cursor);
            let head = head.map(|(slot, word, ring)| Candidate { slot, word, ring: Some(ring) });
            if cursor.parked.empty_at() == version {
                return head;
            }
            if cursor.fair.is_some() {
                let next = self.next_in_turn(cursor, version);
                return if self.is_current(cursor, version) { next } else { None };
            }
            let best = parked.best(&mut cursor.parked, version);
            if !self.is_current(cursor, version) {
                return None;
            }
            let Some(entry) = best else { return head };
            let (place, order) = (cursor.parked.place(entry), cursor.parked.order());
            let passed = place.level == PROMOTED || place.rank < cursor.position(place.level);
            let level = head.map_or(0, |head| Place::decode(head.word.0).level);
            if order.urgency(level) > order.urgency(place.level) || (level == place.level && !passed) {
                return head;
            }
            if passed || scanned_for == Some(entry) || !self.arena.obeys(Rule::ScanOnPastRank) {
                let candidate = Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: None };
                return (order == Order::Dropping || !parked.is_waiting_at(entry.slot, place)).then_some(candidate);
            }
            // It was linked after the rings were scanned, and so may earlier messages have been.
            scanned_for = Some(entry);
        }
    }

    /// Whether its queue still exists, so that what it has just found is not a later one's.
    fn is_current(self, cursor: &mut Cursor, version: u64) -> bool {
        let id = QueueId { number: cursor.queue, generation: cursor.generation };
        let exists = self.arena.gates().of(id).is_ok() || !self.arena.obeys(Rule::TakerChecksGeneration);
        if !exists {
            cursor.parked.set_empty(version, false);
        }
        exists
    }

    /// Passes a candidate that has been taken, by anyone.
    pub fn pass(self, cursor: &mut Cursor, candidate: Candidate) {
        match candidate.ring {
            Some(ring) if self.step(cursor, ring) => self.pass_milestone(cursor, ring),
            Some(_) => {}
            None => {
                match &mut cursor.fair {
                    Some(fair) => fair.pass_parked(Place::decode(candidate.word.0).level),
                    None => cursor.parked.pop(),
                }
                self.arena.parked().clear_bit(candidate.slot);
            }
        }
    }

    /// Passes one that stays in the queue.
    pub fn skip(self, cursor: &mut Cursor, candidate: Candidate) {
        cursor.shares &= candidate.ring.is_none();
        self.pass(cursor, candidate);
    }
}
