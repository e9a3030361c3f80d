//! The peers' seats in a topic. A seat says that its peer uses the area, and has its *footprint*: the room that it may be writing.
//!
//! A publisher that has been paused may write there at any later time, so new segments go around every footprint.

use std::ops::Range;

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::parts::put;
use crate::engine::rules::Rule;
use crate::format::inside::Inside;
use crate::format::topic::{TopicArea, seat};

view! {
    /// The topics' seats.
    Seats, seats
}

impl<'a, M: Machine> Seats<'a, M> {
    fn peers(self, area: &TopicArea) -> Range<u16> {
        0..self.arena.peers().seen().min(area.seats)
    }

    /// Seats `peer`. Whoever looks at the seats after seeing the topic deleted finds it there, or it finds the topic deleted.
    pub fn take(self, area: &TopicArea, peer: u16) {
        assert!(peer < area.seats, "every peer has a seat");
        self.arena.mem.store(area.seat(peer) + seat::TAKEN, 1, Pair::Seat);
        self.arena.mem.barrier(Barrier::Gate);
    }

    /// Whether `peer` is seated.
    pub fn is_taken(self, area: &TopicArea, peer: u16) -> bool {
        peer < area.seats && self.arena.mem.load(area.seat(peer) + seat::TAKEN, Pair::Seat) != 0
    }

    /// Whether nobody is.
    pub fn are_empty(self, area: &TopicArea) -> bool {
        self.arena.mem.barrier(Barrier::Gate);
        !self.peers(area).any(|peer| self.is_taken(area, peer))
    }

    /// Empties the seat of a peer that is dead or leaving.
    pub fn vacate(self, area: &TopicArea, peer: u16) {
        self.arena.mem.store(area.seat(peer) + seat::TAKEN, 0, Pair::Seat);
    }

    /// Sets the footprint in the seat `at`.
    #[inline(always)]
    pub fn tread(self, at: Inside, positions: Range<u64>) {
        if self.arena.obeys(Rule::FootprintFirst) {
            let words = self.arena.mem.inside(at);
            words.store(seat::END, positions.end, Pair::Seat);
            words.store(seat::START, positions.start | seat::WRITING, Pair::Seat);
        }
    }

    /// Clears it.
    #[inline(always)]
    pub fn lift(self, at: Inside) {
        self.arena.mem.inside(at).store(seat::START, 0, Pair::Seat);
    }

    /// Whether its record has been declared void.
    pub fn is_void(self, at: Inside) -> bool {
        self.arena.mem.inside(at).load(seat::START, Pair::Seat) & seat::VOID != 0
    }

    /// Every footprint that has been there since before this call, and perhaps others.
    pub fn footprints(self, area: TopicArea) -> impl Iterator<Item = Range<u64>> + use<'a, M> {
        self.peers(&area).filter_map(move |peer| {
            let words = self.arena.mem.words(area.seat(peer));
            let start = || words.load(seat::START, Pair::Seat) & !seat::VOID;
            let found = Some(start()).filter(|&found| found != 0)?;
            let end = words.load(seat::END, Pair::Seat);
            (start() == found).then_some(found & !seat::WRITING..end)
        })
    }

    /// Tells whoever is writing a record at `position` that it does not count.
    pub fn void(self, area: &TopicArea, position: u64) {
        let (mem, writing) = (&self.arena.mem, position | seat::WRITING);
        for at in self.peers(area).map(|peer| area.seat(peer) + seat::START) {
            if mem.load(at, Pair::Seat) == writing {
                _ = mem.cas(at, writing, writing | seat::VOID, Pair::Seat);
            }
        }
    }

    /// Whether each seat that shows anything belongs to a peer that will empty it.
    pub fn are_sound(self, area: &TopicArea) -> bool {
        let peers = self.arena.peers();
        let is_blank = |peer| self.arena.mem.load_many::<2>(area.seat(peer)) == [0; 2];
        let is_owned = |peer| peer < peers.seen() && peers.is_taken(peer) && self.is_taken(area, peer);
        (0..area.seats).all(|peer| is_blank(peer) || is_owned(peer) || is_blank(peer))
    }

    /// For a rebuild: all are empty.
    pub fn reset(self, area: &TopicArea) {
        let words = (0..area.seats).flat_map(|peer| [seat::TAKEN, seat::START].map(|word| area.seat(peer) + word));
        words.for_each(|at| put(&self.arena.mem, at, 0));
    }
}
