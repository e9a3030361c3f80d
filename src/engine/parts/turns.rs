//! Turns among the producers that wait for room, and the bar that serves one which is being overtaken.
//!
//! There is a turn for slots, and one for the heap. Its holder sleeps on [`Condition::ROOM`], and says what it lacks.
//! Producers that need as much or more sleep on the turn's futex instead, and one is woken when the turn is passed on.
//! A turn is no lock: anyone may take it over, so a holder that is paused or dead holds nobody up for long.

use super::conditions::Condition;
use super::flags::Flag;
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::format::header;

const ACTOR: u64 = (1 << 12) - 1;
const SEEN: u64 = (1 << 20) - 1;
/// The longest that a bar stands unless it is renewed, in milliseconds.
pub const LONGEST_BAR: u64 = 600;

/// What a turn is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Line {
    /// A slot.
    Slots = header::SLOT_TURN,
    /// Blocks.
    Heap = header::HEAP_TURN,
}

/// What a push lacks. Where there is no room for one amount, there is none for a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lack {
    /// Of which kind.
    pub line: Line,
    /// Bytes; or for a slot, 1 if the priority reserve would do, and otherwise 2.
    pub amount: u32,
}

/// A turn's word, which is never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn(u64);

impl Turn {
    const fn new(actor: u16, amount: u32, seen: u64) -> Self {
        Self((amount as u64) << 32 | (seen & SEEN) << 12 | actor as u64)
    }

    /// Its holder.
    pub const fn actor(self) -> u16 {
        (self.0 & ACTOR) as u16
    }

    /// How much that lacks.
    pub const fn amount(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

view! {
    /// The two turns, and the bar.
    Turns, turns
}

impl<M: Machine> Turns<'_, M> {
    /// What a push lacks that finds no blocks for `bytes`.
    pub fn blocks(self, bytes: usize) -> Lack {
        let amount = (bytes as u64).max(self.arena.geo.sizes().block_size).min(u32::MAX.into()) as u32;
        Lack { line: Line::Heap, amount }
    }

    /// What to sleep on while another has the turn. Its one bit rises with the amount.
    pub fn condition(self, lack: Lack) -> Condition {
        Self::futex(lack.line).with_bits(self.bit(lack))
    }

    const fn futex(line: Line) -> Condition {
        match line {
            Line::Slots => Condition::SLOT_TURN,
            Line::Heap => Condition::HEAP_TURN,
        }
    }

    fn bit(self, Lack { line, amount }: Lack) -> u32 {
        let units = if line == Line::Heap { self.arena.geo.blocks_for(amount as usize) as u32 } else { amount };
        1 << if units <= 16 { units.saturating_sub(1) } else { (12 + units.ilog2()).min(31) }
    }

    /// The turn of `line`, if anyone has it.
    #[inline]
    pub fn get(self, line: Line) -> Option<Turn> {
        // The turn's futex orders this for sleepers: it is raised after each change that they must see.
        Some(self.arena.mem.load(line as usize, Pair::Relaxed)).filter(|&word| word != 0).map(Turn)
    }

    /// Whether no room has been freed since the holder last looked.
    pub fn is_current(self, turn: Turn) -> bool {
        let conditions = self.arena.conditions();
        conditions.has_sleepers(Condition::ROOM)
            && turn == Turn::new(turn.actor(), turn.amount(), conditions.version(Condition::ROOM))
    }

    /// Whether a search is known to be in vain.
    #[inline]
    pub fn rules_out(self, lack: Lack) -> bool {
        self.get(lack.line).is_some_and(|turn| turn.amount() <= lack.amount && self.is_current(turn))
    }

    /// Takes the turn from whoever has it, unless it changes hands just then. `seen` is the version of `ROOM` before a
    /// look that followed a subscription and found too little. Without it, the actor is about to look.
    pub fn take(self, actor: u16, lack: Lack, seen: Option<u64>) {
        let old = self.get(lack.line);
        let is_own = old.is_some_and(|old| (old.actor(), old.amount()) == (actor, lack.amount));
        if is_own && seen.is_none() {
            return;
        }
        let seen = seen.unwrap_or_else(|| self.arena.conditions().version(Condition::ROOM).wrapping_sub(1));
        let new = Turn::new(actor, lack.amount, seen);
        if old != Some(new)
            && self.arena.mem.cas(lack.line as usize, old.map_or(0, |old| old.0), new.0, Pair::Relaxed).is_ok()
            && old.is_none_or(|old| old.amount() < lack.amount)
        {
            self.pass_on(lack.line);
        }
    }

    /// Wakes one sleeper that the holder, if there is one, does not stand for.
    pub fn pass_on(self, line: Line) {
        let bits = self.get(line).map_or(u32::MAX, |turn| self.bit(Lack { line, amount: turn.amount() }) - 1);
        if bits != 0 && self.arena.obeys(Rule::PassTurnOn) {
            self.arena.conditions().bump_and_wake(Self::futex(line).with_bits(bits), 1);
        }
    }

    /// Gives up the turn and passes it on, if `actor` has it. Says whether it had.
    #[inline]
    pub fn release(self, actor: u16, line: Line) -> bool {
        let free = |turn: Turn| self.arena.mem.cas(line as usize, turn.0, 0, Pair::Relaxed).is_ok();
        let is_released = self.get(line).filter(|turn| turn.actor() == actor).is_some_and(free);
        if is_released {
            self.pass_on(line);
        }
        is_released
    }

    #[inline]
    fn bar_word(self) -> u64 {
        // A push that misses a new bar overtakes once more.
        self.arena.mem.load(header::HEAP_BAR, Pair::Relaxed)
    }

    /// The actor that keeps other pushes out of the heap now. A time that is too far ahead is another clock's.
    #[inline]
    pub fn barred_by(self) -> Option<u16> {
        let word = self.bar_word();
        let stands = word != 0 && (1..=LONGEST_BAR).contains(&(word >> 12).wrapping_sub(self.arena.mem.monotonic()));
        stands.then_some((word & ACTOR) as u16)
    }

    /// Whether `actor` has set the bar and not lifted it, though it may have lapsed.
    #[inline]
    pub fn has_bar(self, actor: u16) -> bool {
        let word = self.bar_word();
        word != 0 && word & ACTOR == actor.into()
    }

    /// Keeps other pushes out of the heap for `millis`, unless another actor does so. Says whether it does.
    pub fn bar(self, actor: u16, millis: u64) -> bool {
        let (mem, old) = (&self.arena.mem, self.bar_word());
        let new = (mem.monotonic() + millis) << 12 | u64::from(actor);
        let is_set = self.barred_by().is_none_or(|holder| holder == actor)
            && (old == new || mem.cas(header::HEAP_BAR, old, new, Pair::Relaxed).is_ok());
        if is_set {
            // The quick path reads only this.
            self.arena.flags().raise(Flag::HeapDebt);
        }
        is_set
    }

    /// Lifts the bar, if `actor` has set it.
    #[inline]
    pub fn lift(self, actor: u16) {
        let word = self.bar_word();
        if word != 0
            && word & ACTOR == actor.into()
            && self.arena.mem.cas(header::HEAP_BAR, word, 0, Pair::Relaxed).is_ok()
        {
            self.pass_on(Line::Heap);
            // Futures and descriptors hear only this.
            self.arena.conditions().signal(Condition::ROOM);
        }
    }

    /// Ends all that an actor has which is dead or leaving.
    pub fn dismiss(self, actor: u16) {
        self.lift(actor);
        self.release(actor, Line::Heap);
        self.release(actor, Line::Slots);
    }

    /// Checks that each word names a peer, whose end will clear it.
    pub fn audit(self) -> Soundness {
        let peers = self.arena.peers();
        let is_sound = |at: usize| {
            let word = self.arena.mem.load(at, Pair::Relaxed);
            let peer = (word & ACTOR) as u16 / 2;
            word == 0 || (peer < peers.seen() && peers.is_taken(peer)) || self.arena.mem.load(at, Pair::Relaxed) != word
        };
        require(WORDS.into_iter().all(is_sound), "a turn to wait for room belongs to nobody")
    }

    /// For a rebuild: nobody waits.
    pub fn reset(self) {
        WORDS.into_iter().for_each(|at| put(&self.arena.mem, at, 0));
    }
}

const WORDS: [usize; 3] = [header::SLOT_TURN, header::HEAP_TURN, header::HEAP_BAR];
