//! A cursor in a fair queue, where the levels take [turns](crate::engine::parts::rota).
//!
//! A turn is used only by a message that is there. So a level does not lose it to what other takers have had.

use super::{Candidate, Cursor, Cursors, Ring};
use crate::engine::Machine;
use crate::engine::parts::parked::{Entry, Order, View};
use crate::engine::parts::rings::RINGS;
use crate::engine::parts::rota;
use crate::format::word::{PROMOTED, Place, State};

/// What only a cursor in a fair queue needs.
#[derive(Debug)]
pub(super) struct Fair {
    /// The word of the levels in use, as last seen.
    pub in_use: u64,
    /// The tick of the last turn that was used.
    tick: u32,
    /// The turn that was last offered: its tick, its ring, and the position there. It has been used once that is passed.
    offered: (u32, Ring, u64),
    /// The ring of each level.
    rings: [Ring; 16],
    /// The parked messages of each level, with the promoted ones last.
    parked: Vec<View>,
}

impl Fair {
    /// Passes the best parked message of a level.
    pub fn pass_parked(&mut self, level: u8) {
        self.parked[usize::from(level) - 1].pop();
        if level != PROMOTED {
            self.tick = self.offered.0;
        }
    }
}

impl<M: Machine> Cursors<'_, M> {
    /// Makes a cursor that has just been sorted fair, or strict.
    #[cold]
    pub(super) fn set_fair(self, cursor: &mut Cursor, is_fair: bool) {
        let (queue, old) = (cursor.queue, cursor.fair.take());
        let (slots, version) = (self.arena.now().slot_count(), self.arena.parked().version(queue));
        if old.is_some() != is_fair {
            cursor.parked = View::new(queue, cursor.parked.order(), slots, version);
        }
        if is_fair {
            let begin = || {
                let views = (1..=PROMOTED).map(|level| View::new(queue, Order::Level(level), slots, version));
                (rota::start(self.arena.totals().figures(queue).left()), views.collect())
            };
            let ((tick, parked), mut rings) = (old.map_or_else(begin, |old| (old.tick, old.parked)), [Ring::FIRST; 16]);
            for ring in (0..cursor.used).map(Ring) {
                rings[usize::from(cursor.readers[ring.index()].place().level)] = ring;
            }
            let (in_use, offered) = (std::mem::take(&mut cursor.in_use), (tick, Ring::FIRST, 0));
            cursor.fair = Some(Box::new(Fair { in_use, tick, offered, rings, parked }));
        }
    }

    /// What `look` finds in the first ring, by the rota, in which it finds anything, and that ring.
    ///
    /// The highest such ring has every other turn. So beyond the looks of a strict taker, this takes at most one.
    #[inline(always)]
    fn in_turn<T>(self, cursor: &mut Cursor, look: impl Fn(&mut Cursor, Ring) -> Option<T>) -> Option<(T, Ring)> {
        let fair = cursor.fair.as_mut()?;
        let (offered, ring, position) = fair.offered;
        if cursor.readers[ring.index()].place().rank != position {
            fair.tick = offered;
        }
        fair.offered.0 = fair.tick;
        let mut ring = Ring::FIRST;
        let mut found = loop {
            if ring.0 >= cursor.used {
                return None;
            } else if let Some(found) = look(cursor, ring) {
                break found;
            }
            ring.0 += 1;
        };
        let (top, fair) = (cursor.readers[ring.index()].place().level, cursor.fair.as_ref()?);
        let (mut tick, level) = rota::next(fair.tick, top);
        if level != top {
            let lower = fair.rings[usize::from(level) & 15];
            if fair.in_use & RINGS & 1 << level != 0
                && let Some(its) = look(cursor, lower)
            {
                (ring, found) = (lower, its);
            } else {
                tick = rota::next(tick, top).0;
            }
        }
        cursor.fair.as_mut()?.offered = (tick, ring, cursor.readers[ring.index()].place().rank);
        Some((found, ring))
    }

    /// The slot of a ring's first message.
    #[inline(always)]
    fn first_in(self, cursor: &mut Cursor, ring: Ring) -> Option<u32> {
        let (slot, word) = self.head_of(cursor, ring)?;
        if self.arena.states().word(slot).unpinned() == word {
            return Some(slot);
        }
        self.first_after(cursor, ring)
    }

    /// The same, once the head has been found to be a tombstone.
    #[cold]
    #[inline(never)]
    fn first_after(self, cursor: &mut Cursor, ring: Ring) -> Option<u32> {
        loop {
            if self.step(cursor, ring) {
                self.pass_milestone(cursor, ring);
            }
            self.skip_tombstones(cursor, ring);
            let (slot, word) = self.head_of(cursor, ring)?;
            if self.arena.states().word(slot).unpinned() == word {
                return Some(slot);
            }
        }
    }

    /// The slot and the ring of the next message, by the rings alone.
    #[inline(never)]
    pub(super) fn fair_head(self, cursor: &mut Cursor) -> Option<(u32, Ring)> {
        self.in_turn(
            cursor,
            #[inline(always)]
            |cursor, ring| self.first_in(cursor, ring),
        )
    }

    /// The best message of `level` that is parked as of `version`, and its place.
    fn first_parked(self, cursor: &mut Cursor, level: u8, version: u64) -> Option<(Entry, Place)> {
        let (parked, view) = (self.arena.parked(), &mut cursor.fair.as_mut()?.parked[usize::from(level) - 1]);
        loop {
            let entry = parked.best(view, version)?;
            let place = view.place(entry);
            if self.arena.states().word(entry.slot).unpinned() == State::Parked(place).word() {
                return Some((entry, place));
            }
            view.pop();
            parked.clear_bit(entry.slot);
        }
    }

    /// The next message of one level, in its ring or parked. See [`Cursors::next`].
    fn next_of(self, cursor: &mut Cursor, ring: Ring) -> Option<Candidate> {
        let mut scanned_for = None;
        loop {
            let (slot, reader) = (self.first_in(cursor, ring), cursor.readers[ring.index()]);
            let head = slot.map(|slot| Candidate { slot, word: reader.word(), ring: Some(ring) });
            let version = self.arena.parked().version(cursor.queue);
            let Some((entry, place)) = self.first_parked(cursor, reader.place().level, version) else { return head };
            if place.rank < reader.place().rank || (head.is_none() && scanned_for == Some(entry)) {
                return Some(Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: None });
            } else if head.is_some() {
                return head;
            }
            scanned_for = Some(entry);
        }
    }

    /// The next message, when some may be parked as of `version`.
    pub(super) fn next_in_turn(self, cursor: &mut Cursor, version: u64) -> Option<Candidate> {
        if let Some((entry, place)) = self.first_parked(cursor, PROMOTED, version) {
            return Some(Candidate { slot: entry.slot, word: State::Parked(place).word(), ring: None });
        }
        let used = (0..cursor.used).map(|ring| cursor.readers[usize::from(ring)].place().level);
        let levels = used.fold(1 << PROMOTED, |levels, level| levels | 1_u16 << level);
        let is_empty = (1..=PROMOTED).filter(|level| levels & 1 << level != 0).all(|level| {
            self.first_parked(cursor, level, version);
            cursor.fair.as_ref().is_some_and(|fair| fair.parked[usize::from(level) - 1].empty_at() == version)
        });
        // A level may have come into use since the cursor looked.
        let is_whole = cursor.fair.as_ref().is_some_and(|fair| fair.in_use == self.levels_word(cursor));
        cursor.parked.set_empty(version, is_empty && is_whole);
        self.in_turn(cursor, |cursor, ring| self.next_of(cursor, ring)).map(|found| found.0)
    }
}
