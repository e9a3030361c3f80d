//! Messages' headers: each slot's label and back. See [`crate::format::record`].

use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::checksum::UNCHECKED;
use crate::format::header;
use crate::format::inside::Slot;
use crate::format::record::{BIRTH, Counts, EXPIRES, Head, Identity, LABEL, Label, Remark, back};
use crate::format::word::{ASIDE, Place, RANK, State, TIME, Word};

/// Positions and order stamps from here on cannot be reached, and would not sort.
pub(super) const POSITION_LIMIT: u64 = 1 << 59;

/// The back of one slot, whose address has been checked once.
#[derive(Clone, Copy, Debug)]
pub struct Back<W>(W);

impl<W: Words> Back<W> {
    /// The birth of the next message in the slot.
    #[inline(always)]
    pub fn next_birth(self) -> u64 {
        BIRTH.get(self.0.load(back::LIFE, Pair::Relaxed).wrapping_add(1))
    }

    /// The birth and the flags of the message in the slot, for its holder.
    #[inline(always)]
    pub fn birth_and_flags(self) -> (u64, u8) {
        let origin = self.0.load(back::ORIGIN, Pair::Relaxed);
        (BIRTH.get(self.0.load(back::LIFE, Pair::Relaxed)), Head { origin, ..Head::default() }.flags())
    }

    /// Records the place in a `Ready` word. Decoding a place ignores the tag above it.
    #[inline(always)]
    pub fn set_place(self, ready: Word) {
        self.0.store(back::PLACE, ready.0, Pair::Relaxed);
    }
}

view! {
    /// The slots' headers, and the counter of order stamps.
    Headers, headers
}

impl<'a, M: Machine> Headers<'a, M> {
    /// The back of `slot`.
    #[inline(always)]
    pub fn back(self, slot: Slot) -> Back<impl Words + use<'a, M>> {
        Back(self.arena.mem.inside(self.arena.geo.back_of(slot)))
    }

    #[inline(always)]
    fn words(self, slot: u32) -> impl Words + use<'a, M> {
        self.back(self.arena.geo.slot(slot)).0
    }

    /// A slot's header. It is one message's, and whole, only for a holder or under a pin.
    #[inline(always)]
    pub fn get(self, slot: u32) -> Head {
        self.with_label(slot, self.arena.states().front(slot).label())
    }

    /// The same for a holder that goes through the slots in order. It asks for a later one's back.
    #[inline(always)]
    pub fn get_in_stream(self, slot: u32) -> Head {
        self.prefetch(self.back(self.arena.geo.slot(slot)), false);
        self.get(slot)
    }

    /// The same, with a label that has been read already.
    #[inline(always)]
    pub fn with_label(self, slot: u32, label: Label) -> Head {
        let words = self.words(slot);
        let (life, origin) = (words.load(back::LIFE, Pair::Relaxed), words.load(back::ORIGIN, Pair::Relaxed));
        let (born, place) = (words.load(back::BORN, Pair::Relaxed), words.load(back::PLACE, Pair::Relaxed));
        let (counts, content) =
            (words.load(back::COUNTS, Pair::Attachment), words.load(back::CONTENT, Pair::Attachment));
        Head { label, life, origin, born, place, counts, content }
    }

    /// Whether the back bears out all that a plain take would conclude from the label.
    pub fn is_consistent(self, slot: u32, head: &Head) -> bool {
        let trusts_home = head.label.plain_shape().is_some() && head.label.is_at_home();
        head.agrees_with_label() && (!trusts_home || head.block() == self.arena.geo.home_block(slot) + 1)
    }

    /// The id in a slot's header. It is the current message's only for a holder or under a pin.
    pub fn identity(self, slot: u32) -> Identity {
        let [life, origin] = self.arena.mem.load_many(self.arena.geo.back(slot) + back::LIFE);
        Head { life, origin, ..Head::default() }.identity(slot)
    }

    /// The word that holds a slot's birth, for comparing with a block's owner.
    pub(super) fn life(self, slot: u32) -> u64 {
        self.words(slot).load(back::LIFE, Pair::Block)
    }

    /// A slot's counts.
    pub fn counts(self, slot: u32) -> Counts {
        Counts::decode(self.words(slot).load(back::COUNTS, Pair::Relaxed))
    }

    /// The end of a message's time to live, if it has one.
    #[inline(always)]
    pub fn expiry(self, slot: u32, head: &Head) -> Option<u64> {
        head.has(EXPIRES).then(|| self.words(slot).load(back::EXPIRY, Pair::Relaxed))
    }

    /// The due time of a delay that is being made, or zero for an output that has none.
    pub fn due(self, slot: u32) -> u64 {
        Some(self.words(slot).load(back::DUE, Pair::Relaxed)).filter(|&due| due <= TIME.max()).unwrap_or(0)
    }

    /// That word as it is, which may be a [`Remark`].
    #[inline]
    pub fn remark(self, slot: u32) -> u64 {
        self.words(slot).load(back::DUE, Pair::Attachment)
    }

    /// Replaces it, if it is still `from`.
    pub fn replace_remark(self, slot: u32, from: u64, to: u64) -> bool {
        self.words(slot).cas(back::DUE, from, to, Pair::Attachment).is_ok()
    }

    /// When the message in a slot that is `Kept` ended.
    pub fn ended(self, slot: u32) -> Option<u64> {
        if let Remark::Ended(time) = Remark::decode(self.remark(slot))? { Some(time) } else { None }
    }

    /// Stores the birth of a slot that the caller is writing, ahead of the rest of its header.
    #[inline(always)]
    pub fn set_birth(self, back: Back<impl Words>, birth: u64) {
        if self.arena.obeys(Rule::BirthBeforeBlocks) {
            back.0.store(back::LIFE, birth, Pair::Block);
        }
    }

    /// Writes a new header into a slot that the caller is writing. It has no place yet. `expiry` is zero if it has none.
    ///
    /// The disk may get the back at any moment. The checksum covers the origin, so no mix of two headers passes.
    #[inline(always)]
    pub fn write(self, front: impl Words, Back(words): Back<impl Words>, head: &Head, expiry: u64) {
        if head.label.checksum() != UNCHECKED {
            if self.arena.obeys(Rule::SpoilHeaderFirst) {
                words.store(back::ORIGIN, !head.origin, Pair::Relaxed);
            }
            words.store(back::PLACE, 0, Pair::Word);
        }
        words.store(back::COUNTS, head.counts, Pair::Word);
        words.store(back::CONTENT, head.content, Pair::Word);
        words.store(back::LIFE, head.life, Pair::Block);
        words.store(back::BORN, head.born, Pair::Relaxed);
        if expiry != 0 {
            words.store(back::EXPIRY, expiry, Pair::Relaxed);
        }
        words.store(back::ORIGIN, head.origin, Pair::Word);
        front.store(LABEL, head.label.0, Pair::Relaxed);
    }

    /// Replaces the counts and the content word of a slot that the caller is writing or moving.
    pub fn rewrite(self, slot: u32, head: &Head) {
        self.arena.mem.store(self.arena.geo.front(slot) + LABEL, head.label.unplain().0, Pair::Relaxed);
        self.words(slot).store(back::COUNTS, head.counts, Pair::Attachment);
        self.words(slot).store(back::CONTENT, head.content, Pair::Attachment);
    }

    /// Sets the due time of a slot that the caller is writing.
    pub fn set_due(self, slot: u32, due: u64) {
        self.words(slot).store(back::DUE, due.min(TIME.max()), Pair::Relaxed);
    }

    /// Sets that of a slot that the caller is moving.
    pub fn set_due_in_move(self, slot: u32, due: u64) {
        self.set_unless_ended(slot, due.min(TIME.max()));
    }

    /// A message that is removed on its way may have the time of its end in that word, which must stay.
    fn set_unless_ended(self, slot: u32, word: u64) {
        while let old = self.remark(slot)
            && !self.arena.states().get(slot).has_ended()
            && !self.replace_remark(slot, old, word)
        {}
    }

    /// Keeps the place that such a slot leaves for the dead letters, in the word for a due time.
    pub fn keep_last_place(self, slot: u32, place: Place) {
        if place.is_takeable() && self.arena.obeys(Rule::KeepLastPlace) {
            self.set_unless_ended(slot, State::Parked(place).word().0);
        }
    }

    /// That place, if the back is a dead letter's.
    pub fn last_place(self, slot: u32) -> Option<Place> {
        match Word(self.words(slot).load(back::DUE, Pair::Relaxed)).state() {
            State::Parked(place) if place.is_takeable() && self.stamp(slot).is_some() => Some(place),
            _ => None,
        }
    }

    /// Sets the place of a slot that the caller is writing or moving.
    pub fn set_place(self, slot: u32, place: Place) -> Place {
        self.words(slot).store(back::PLACE, place.encode(), Pair::Word);
        place
    }

    /// Gives such a slot a place outside the rings, ranked by the next order stamp. No such place is zero.
    pub fn stamp_place(self, slot: u32, queue: u16, level: u8) -> Place {
        let rank = self.arena.mem.add(header::ORDER, 1, Pair::Relaxed).wrapping_add(1);
        if RANK.get(rank) == 0 {
            self.stamp_place(slot, queue, level)
        } else {
            self.set_place(slot, Place { queue, level, rank })
        }
    }

    /// The last order stamp.
    pub(super) fn last_stamp(self) -> u64 {
        self.arena.mem.load(header::ORDER, Pair::Relaxed)
    }

    /// Renews the queue time of a pinned message whose header was `head`, unless a mover has changed that word.
    pub fn renew(self, slot: u32, head: &Head, now: u64) {
        let mut renewed = *head;
        renewed.set_queued(now);
        _ = self.words(slot).cas(back::CONTENT, head.content, renewed.content, Pair::Attachment);
    }

    /// The order stamp in a slot's header, if its place is one.
    pub(super) fn stamp(self, slot: u32) -> Option<u64> {
        Some(self.words(slot).load(back::PLACE, Pair::Word)).filter(|&place| Place::decode(place).level == ASIDE)
    }

    /// Replaces that `stamp` by `place`. No two stamps are equal, which makes it safe for anyone.
    pub(super) fn replace_stamp(self, slot: u32, stamp: u64, place: Place) {
        _ = self.words(slot).cas(back::PLACE, stamp, place.encode(), Pair::Word);
    }

    /// Asks for the back of a slot some way ahead of the one that has `back`.
    #[inline(always)]
    pub fn prefetch(self, Back(words): Back<impl Words>, write: bool) {
        words.prefetch::<0>(self.arena.geo.ahead().1, write);
    }

    /// Checks the counter of order stamps.
    pub fn audit(self) -> Soundness {
        require(self.last_stamp() < POSITION_LIMIT, "its order stamp is out of range")
    }

    /// For a rebuild: makes `head` the header of `slot`, and `times` its expiry and its due time if they are given.
    pub fn restore(self, slot: u32, head: &Head, times: Option<[u64; 2]>) {
        let (mem, [label, words @ ..]) = (&self.arena.mem, head.encode());
        put(mem, self.arena.geo.front(slot) + LABEL, label);
        for (offset, word) in words.into_iter().chain(times.into_iter().flatten()).enumerate() {
            put(mem, self.arena.geo.back(slot) + offset, word);
        }
    }

    /// For a rebuild: later stamps are above `last`.
    pub fn reset(self, last: u64) {
        put(&self.arena.mem, header::ORDER, last);
    }
}
