//! Going solo: an actor that is alone in a domain changes state words with plain stores.
//!
//! A *domain* is the claiming of free slots, or the taking and finishing of one queue's messages. Whoever changes such
//! a word first enters the domain: a producer or a consumer for as long as it lives, and anyone else for one step.
//!
//! ```text
//! the solo actor                        anyone else
//!   read the word; store its mark         store "I am in the domain"; barrier; read the solo word
//!   light barrier                         if it names someone: store "ended" in it; heavy barrier
//!   read the solo word                    read that actor's mark
//!   still mine: store the word            if it is this word, leave the word alone
//!   otherwise: CAS it                     otherwise: CAS it
//! ```
//!
//! So either the solo actor sees that its privilege has ended, or the other sees the mark. Nobody waits: a word that a
//! paused actor has marked is withheld, and the rest go on. Only the entering side makes a system call, once.
//!
//! A solo actor does not look for spare slots in use, nor whether results are kept, and a [noted](Solo::note_takes) one not
//! for listeners. Whoever raises such a flag ends its privilege.

use super::actor::{Actor, SoloNote};
use super::totals::{Counter, Total};
use super::{Soundness, put, require};
use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair, Words};
use crate::engine::rules::Rule;
use crate::format::directory::{peer, queue};
use crate::format::header;
use crate::format::word::{State, Word};

/// A solo word is this, or one more than an actor's number with at most one of the two flags below.
const NOBODY: u64 = 0;
const ACTOR: u64 = (1 << 13) - 1;
/// Someone is ending the privilege, and may not have been through its barrier.
const ENDING: u64 = 1 << 14;
/// The privilege has ended, but the actor may still make the store that it has marked.
const ENDED: u64 = 1 << 15;
/// The bit beside an actor's domains which says that it may have left takes unstamped.
const HURRIED: u64 = 1 << 62;
/// The most chances that an actor lets pass between two tries at going solo.
const LONGEST_WAIT: u32 = 1024;

/// A kind of change to state words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Domain {
    /// The address of its solo word. One so small needs no check.
    at: u16,
    /// Its bit among an actor's domains. Queues may share one, which only keeps an actor from going solo.
    bit: u64,
}

impl Domain {
    /// From `Free` to `Writing`.
    pub const CLAIMS: Self = Self { at: header::SOLO as u16, bit: 1 << 63 };

    /// From `Ready` or `Held` in `queue`, unless the word is pinned.
    #[inline(always)]
    pub const fn takes(queue: u16) -> Self {
        Self { at: queue::entry(queue) + queue::SOLO as u16, bit: 1 << (queue % 32) }
    }

    #[inline(always)]
    const fn word(self) -> usize {
        self.at as usize
    }
}

/// What an actor says that it is about to change. Zero is nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    value: u64,
    /// The slot, where the value has no room for it.
    aim: Option<u32>,
}

impl Mark {
    /// A free slot. A pusher keeps this mark until the slot is published, in place of a bit.
    #[inline(always)]
    pub const fn claiming(slot: u32) -> Self {
        Self { value: slot as u64 + 1, aim: None }
    }

    /// The message in `slot` that has this `Ready` word. The actor is bound to try to take it.
    #[inline(always)]
    pub const fn taking(ready: Word, slot: u32) -> Self {
        Self { value: ready.0, aim: Some(slot) }
    }

    /// A slot whose word is `held`, which is given without its report.
    #[inline(always)]
    pub const fn finishing(held: Word, slot: u32) -> Self {
        Self { value: held.0 | slot as u64, aim: None }
    }

    /// The domain in which `word` is changed, and the mark for that, if a solo actor could be doing so.
    pub const fn guarding(slot: u32, word: Word) -> Option<(Domain, Self)> {
        match word.state() {
            _ if word.is_pinned() => None,
            State::Ready(place) => Some((Domain::takes(place.queue), Self::taking(word, slot))),
            State::Held { queue, .. } => Some((Domain::takes(queue), Self::finishing(word.unreported(), slot))),
            _ => None,
        }
    }
}

/// How a word was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    /// By a plain store, which is no barrier.
    Plain,
    /// By a CAS.
    Locked,
    /// It was not: it was another word, or it is withheld.
    Failed,
}

view! {
    /// The solo words, and the actors' marks and domains.
    Solo, solo
}

impl<'a, M: Machine> Solo<'a, M> {
    fn of(self, actor: u16, offset: usize) -> usize {
        self.arena.geo.peer(actor / 2) + offset + usize::from(actor % 2)
    }

    /// Sets `mark`, and stores `to` in the first word of `front` if the actor is solo by `solo_word`. If not, returns that word.
    ///
    /// The caller has read what it replaces. Only the actor itself renews its privilege, so if it is solo now, nobody
    /// has changed that since.
    #[inline(always)]
    pub(super) fn store(
        self,
        actor: &Actor,
        solo_word: impl Words,
        mark: Mark,
        front: impl Words,
        to: Word,
    ) -> Result<(), u64> {
        self.mark(actor, mark);
        self.arena.mem.light_barrier(Barrier::Solo);
        let solo = solo_word.load(0, Pair::Solo);
        if solo != actor.solo {
            return Err(solo);
        }
        front.store(0, to.0, Pair::Word);
        Ok(())
    }

    /// Replaces `from` by `to` in the first word of `front`, for an actor that is in `domain`. It may leave `mark` set.
    /// Unless the actor is solo, it first asks whether it `may`.
    ///
    /// It also fails while the solo word has anything else to say, and then only [`Solo::swap_again`] can decide.
    #[inline(always)]
    pub(super) fn swap(
        self,
        actor: &Actor,
        (domain, mark): (Domain, Mark),
        front: impl Words,
        [from, to]: [Word; 2],
        may: impl FnOnce() -> bool,
    ) -> Swap {
        if front.load(0, Pair::Word) != from.0 {
            return Swap::Failed;
        }
        match self.store(actor, self.arena.mem.words(domain.word()), mark, front, to) {
            Ok(()) => Swap::Plain,
            Err(NOBODY) if may() && front.cas(0, from.0, to.0, Pair::Word).is_ok() => Swap::Locked,
            _ => Swap::Failed,
        }
    }

    /// Goes on from a [swap](Solo::swap) that failed. It fails only if the word is another, or is withheld.
    pub(super) fn swap_again(
        self,
        actor: &Actor,
        domain: Domain,
        mark: Mark,
        front: impl Words,
        [from, to]: [Word; 2],
    ) -> bool {
        front.load(0, Pair::Word) == from.0
            && !self.withholds(actor, domain.word(), mark)
            && front.cas(0, from.0, to.0, Pair::Word).is_ok()
    }

    #[inline(always)]
    pub(super) fn mark(self, actor: &Actor, mark: Mark) {
        let words = self.arena.mem.inside(actor.mark);
        if self.arena.obeys(Rule::MarkBeforeWord) {
            // Releases, because each also ends the mark before it.
            if let Some(slot) = mark.aim {
                words.store(peer::AIMS - peer::MARKS, slot.into(), Pair::Solo);
            }
            words.store(0, mark.value, Pair::Solo);
        }
    }

    /// Clears the actor's mark.
    #[inline(always)]
    pub fn unmark(self, actor: &Actor) {
        self.arena.mem.inside(actor.mark).store(0, 0, Pair::Solo);
    }

    /// The slot that `actor` has marked as [claimed](Mark::claiming), if any.
    pub fn claimed_by(self, actor: u16) -> Option<u32> {
        let slot = self.arena.mem.load(self.of(actor, peer::MARKS), Pair::Solo).wrapping_sub(1);
        u32::try_from(slot).ok().filter(|&slot| self.arena.has_slot(slot))
    }

    /// Whether another actor, which was solo, has set `mark`. If none can be about to store, this tidies the solo word.
    /// The caller is in the domain, so nobody goes solo meanwhile.
    #[cold]
    #[inline(never)]
    fn withholds(self, actor: &Actor, solo_word: usize, mark: Mark) -> bool {
        let mem = &self.arena.mem;
        let solo = mem.load(solo_word, Pair::Solo);
        let Some(other) = self.named(solo).filter(|_| solo & (ENDING | ENDED) != 0) else { return false };
        let theirs = if other == actor.number() { 0 } else { mem.load(self.of(other, peer::MARKS), Pair::Solo) };
        if theirs == 0 && (solo & ENDED != 0 || other == actor.number()) {
            _ = mem.cas(solo_word, solo, NOBODY, Pair::Solo);
        }
        let is_aimed_at = |slot: u32| mem.load(self.of(other, peer::AIMS), Pair::Solo) == slot.into();
        theirs == mark.value && mark.aim.is_none_or(is_aimed_at) && self.arena.obeys(Rule::RespectMark)
    }

    /// The actor that a solo word names.
    fn named(self, solo: u64) -> Option<u16> {
        Some(((solo & ACTOR) as u16).wrapping_sub(1))
            .filter(|&actor| u64::from(actor / 2) < self.arena.now().sizes().peers)
    }

    fn enter(self, actor: &Actor, domain: Domain) {
        let mem = &self.arena.mem;
        mem.store(self.of(actor.number(), peer::DOMAINS), actor.domains | domain.bit, Pair::Solo);
        mem.barrier(Barrier::Domain);
        loop {
            let solo = mem.load(domain.word(), Pair::Solo);
            if solo == actor.solo {
                // What it does now is outside the steps that its privilege is for.
                return self.resign(actor, domain);
            } else if solo == NOBODY || solo & ENDED != 0 || !self.arena.obeys(Rule::EndSolo) {
                return;
            }
            if mem.cas(domain.word(), solo, solo | ENDING, Pair::Solo).is_ok() {
                mem.heavy_barrier(Barrier::Solo);
                _ = mem.cas(domain.word(), solo | ENDING, solo & ACTOR | ENDED, Pair::Solo);
                return;
            }
        }
    }

    /// Puts `actor` in `domain` for as long as it lives. That may take a system call, and spares its later steps any.
    pub fn join(self, actor: &mut Actor, domain: Domain) {
        actor.domains |= domain.bit;
        self.enter(actor, domain);
    }

    /// Tells janitors to look at the takes of `actor` from now on.
    pub fn declare_hurry(self, actor: &mut Actor) {
        if actor.domains & HURRIED == 0 {
            actor.domains |= HURRIED;
            self.arena.mem.store(self.of(actor.number(), peer::DOMAINS), actor.domains, Pair::Solo);
        }
    }

    /// Whether it has told them so.
    pub fn has_hurried(self, actor: u16) -> bool {
        self.arena.mem.load(self.of(actor, peer::DOMAINS), Pair::Solo) & HURRIED != 0
    }

    /// Whether `actor` has joined `domain`.
    #[inline(always)]
    pub fn has_joined(self, actor: &Actor, domain: Domain) -> bool {
        actor.domains & domain.bit != 0
    }

    /// Puts `actor` in `domain` until [`Solo::end_visit`].
    pub(super) fn begin_visit(self, actor: &Actor, domain: Domain) {
        self.enter(actor, domain);
    }

    pub(super) fn end_visit(self, actor: &Actor) {
        self.arena.mem.store(self.of(actor.number(), peer::DOMAINS), actor.domains, Pair::Solo);
    }

    /// Runs `change`, which is a CAS of `word` in `slot`, from outside its domain. `None` if the word is withheld.
    pub(super) fn intrude<T>(self, actor: &Actor, slot: u32, word: Word, change: impl FnOnce() -> T) -> Option<T> {
        let known = |_: &_| word.state().queue().is_some_and(|queue| self.arena.directory().has(queue));
        let Some((domain, mark)) = Mark::guarding(slot, word).filter(known) else { return Some(change()) };
        self.begin_visit(actor, domain);
        let changed = (!self.withholds(actor, domain.word(), mark)).then(change);
        self.end_visit(actor);
        changed
    }

    /// Gives an actor that has joined `domain` a chance to go solo there. It tries less often the more it has tried.
    /// Says whether it has just gone solo.
    pub fn offer(self, actor: &mut Actor, domain: Domain) -> bool {
        let mem = &self.arena.mem;
        if mem.load(domain.word(), Pair::Relaxed) != NOBODY {
            return false;
        }
        let (left, next) = actor.solo_wait;
        actor.solo_wait = left.checked_sub(1).map_or((next, LONGEST_WAIT.min(2 * next)), |left| (left, next));
        let is_in = |other: u16| {
            other != actor.number() && mem.load(self.of(other, peer::DOMAINS), Pair::Solo) & domain.bit != 0
        };
        let is_calm = || domain != Domain::CLAIMS || self.arena.flags().are_calm();
        let is_alone =
            || !self.arena.peers().actors().any(is_in) && (is_calm() || !self.arena.obeys(Rule::SoloOnlyWhileCalm));
        if left == 0
            && mem.may_go_solo()
            && is_alone()
            && mem.cas(domain.word(), NOBODY, actor.solo, Pair::Solo).is_ok()
        {
            mem.barrier(Barrier::Domain);
            if !self.arena.obeys(Rule::SoloChecksAgain) || is_alone() {
                return true;
            }
            self.resign(actor, domain);
        }
        false
    }

    /// Gives up the actor's privilege, unless it has none or someone else has ended it.
    pub fn resign(self, actor: &Actor, domain: Domain) {
        _ = self.arena.mem.cas(domain.word(), actor.solo, NOBODY, Pair::Solo);
    }

    /// Notes that `actor` has gone solo in `domain`, where its takes have the word `held`. The steps that rely on this note
    /// record no events, so it is blank for a queue that has a listener.
    pub fn note_takes(self, actor: &mut Actor, domain: Domain, held: Word) -> SoloNote {
        let is_quiet =
            |&queue: &u16| !(self.arena.audience().hears(queue) && self.arena.obeys(Rule::SoloOnlyWhileCalm));
        let queue = held.state().queue().filter(is_quiet);
        actor.note = match queue.and_then(|queue| self.arena.totals().counter(actor, queue, Total::Finished)) {
            Some(Counter(finishes)) => SoloNote { solo_word: self.arena.geo.inside(domain.word()), held, finishes },
            None => SoloNote::blank(self.arena),
        };
        actor.note
    }

    /// Ends the privilege in `domain`, after a flag has been raised that a solo actor does not read.
    pub fn interrupt(self, actor: &Actor, domain: Domain) {
        if self.arena.obeys(Rule::FlagEndsSolo) {
            self.begin_visit(actor, domain);
            self.end_visit(actor);
        }
    }

    /// The same, for a caller that has only the actor's number.
    pub fn interrupt_as(self, number: u16, domain: Domain) {
        let mut actor = Actor::new(self.arena, number);
        actor.domains = self.arena.mem.load(self.of(number, peer::DOMAINS), Pair::Relaxed);
        self.interrupt(&actor, domain);
    }

    /// Whether someone seems to be solo in `domain`.
    pub fn is_granted(self, domain: Domain) -> bool {
        (1..=ACTOR).contains(&self.arena.mem.load(domain.word(), Pair::Relaxed))
    }

    /// Whether `actor` is solo in `domain`.
    #[cfg(feature = "internals")]
    pub fn is_solo(self, actor: &Actor, domain: Domain) -> bool {
        self.arena.mem.load(domain.word(), Pair::Relaxed) == actor.solo
    }

    /// The solo words of the queues that the file has room for.
    fn queue_words(self) -> impl Iterator<Item = usize> + use<'a, M> {
        self.arena.directory().areas().map(|queue| Domain::takes(queue).word())
    }

    /// Makes up for the barrier that a solo consumer leaves out between freeing a slot and looking for sleepers.
    pub(super) fn fence_finishers(self) {
        let mem = &self.arena.mem;
        if self.arena.obeys(Rule::FenceSoloFinishers) && self.queue_words().any(|at| mem.load(at, Pair::Solo) != NOBODY)
        {
            mem.heavy_barrier(Barrier::Sleep);
        }
    }

    /// Ends the privileges of an actor that is dead or leaving, and takes it out of its domains. Its mark stays.
    pub fn dismiss(self, actor: u16) {
        let mem = &self.arena.mem;
        for at in self.queue_words().chain([Domain::CLAIMS.word()]) {
            let mut solo = mem.load(at, Pair::Solo);
            while self.named(solo) == Some(actor) {
                solo = mem.cas(at, solo, NOBODY, Pair::Solo).err().unwrap_or(NOBODY);
            }
        }
        if mem.load(self.of(actor, peer::DOMAINS), Pair::Relaxed) != 0 {
            mem.store(self.of(actor, peer::DOMAINS), 0, Pair::Solo);
        }
    }

    /// Checks that whoever is solo is a peer.
    pub fn audit(self) -> Soundness {
        let is_sound = |at: usize| {
            let (solo, peers) = (self.arena.mem.load(at, Pair::Solo), self.arena.peers());
            let is_known = |actor: u16| actor / 2 < peers.seen() && peers.is_taken(actor / 2);
            solo == NOBODY || ([0, ENDING, ENDED].contains(&(solo & !ACTOR)) && self.named(solo).is_some_and(is_known))
        };
        // An entry with no area counts too: the next queue to be made there gets its word as it is.
        let domains = self.arena.directory().numbers().map(Domain::takes).chain([Domain::CLAIMS]);
        require(domains.map(|domain| domain.word()).all(is_sound), "it is left to a peer that does not exist")
    }

    /// Whether `actor` has a mark.
    pub fn has_mark(self, actor: u16) -> bool {
        self.arena.mem.load(self.of(actor, peer::MARKS), Pair::Solo) != 0
    }

    /// Whether `actor` has a mark, or is in a domain.
    pub fn is_busy(self, actor: u16) -> bool {
        [peer::MARKS, peer::DOMAINS].iter().any(|&offset| self.arena.mem.load(self.of(actor, offset), Pair::Solo) != 0)
    }

    /// For a rebuild: nobody is solo, or in any domain.
    pub fn reset(self) {
        let actors = 0..2 * self.arena.now().sizes().peers as u16;
        let own = actors.flat_map(|actor| [peer::MARKS, peer::DOMAINS].map(|offset| self.of(actor, offset)));
        own.chain(self.arena.directory().numbers().map(|queue| Domain::takes(queue).word()))
            .chain([Domain::CLAIMS.word()])
            .for_each(|at| put(&self.arena.mem, at, 0));
    }
}
