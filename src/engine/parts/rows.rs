//! The in-flight bitmap: for each actor, a row with a bit for each slot that it is using.

use super::actor::Actor;
use super::{put, set_bits};
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::engine::rules::Rule;
use crate::format::directory::Role;
use crate::format::inside::Slot;

#[inline(always)]
const fn bit(slot: u32) -> u64 {
    1 << (slot % 64)
}

view! {
    /// The in-flight bitmap.
    Rows, rows
}

impl<'a, M: Machine> Rows<'a, M> {
    /// Begins a use of `slot`. The change of its word that follows publishes the bit.
    #[inline(always)]
    pub fn enter(self, actor: &mut Actor, slot: u32) {
        if !self.enter_first(actor, self.arena.geo.slot(slot)) && self.arena.obeys(Rule::CountTurns) {
            actor.repeat(slot);
        }
    }

    /// The same, but if the actor uses `slot` already, nothing changes and this gives false. Otherwise its turn is zero.
    #[inline(always)]
    pub fn enter_first(self, actor: &Actor, slot: Slot) -> bool {
        let (word, bit) = (self.arena.mem.inside(self.arena.geo.row_word(&actor.row, slot)), bit(slot.number()));
        let before = word.load(0, Pair::Relaxed);
        if before & bit == 0 && self.arena.obeys(Rule::BitBeforeWord) {
            // A release, because it also carries the bits cleared before it.
            word.store(0, before | bit, Pair::Row);
        }
        before & bit == 0
    }

    /// Ends a use of `slot`. It does not look whether that was all that kept the slot from being freed.
    #[inline(always)]
    pub fn leave(self, actor: &mut Actor, slot: u32) {
        if actor.end_use(slot) {
            self.leave_last(actor, self.arena.geo.slot(slot));
        }
    }

    /// The same, where the use is known to be its only one.
    #[inline(always)]
    pub(super) fn leave_last(self, actor: &Actor, slot: Slot) {
        let word = self.arena.mem.inside(self.arena.geo.row_word(&actor.row, slot));
        word.store(0, word.load(0, Pair::Relaxed) & !bit(slot.number()), Pair::Row);
    }

    /// Whether `actor` has the bit of `slot`.
    #[inline]
    pub fn has(self, actor: u16, slot: u32) -> bool {
        self.arena.mem.load(self.arena.geo.row(actor, slot), Pair::Row) & bit(slot) != 0
    }

    /// The actors that have the bit of `slot`, dead ones included.
    ///
    /// A use passes only from an even actor to the odd one after it, which sets its bit first. So
    /// a scan in rising order cannot miss it.
    pub fn users(self, slot: u32) -> impl Iterator<Item = u16> + use<'a, M> {
        let (arena, actors) = (self.arena, self.arena.peers().actors());
        let (first, stride, count) = arena.geo.first_rows(slot);
        let at = move |actor: u16| {
            if actor < count { first + usize::from(actor) * stride } else { arena.geo.row(actor, slot) }
        };
        actors.filter(move |&actor| arena.mem.load(at(actor), Pair::Row) & bit(slot) != 0)
    }

    /// Whether no row has the bit of `slot` but that of `actor`, which has it.
    #[inline(always)]
    pub fn is_only_user(self, actor: &Actor, slot: Slot) -> bool {
        let (arena, bit) = (self.arena, bit(slot.number()));
        match arena.geo.early_rows(slot, arena.peers().actors().len()) {
            Some(rows) => rows.filter(|&row| arena.mem.inside(row).load(0, Pair::Row) & bit != 0).nth(1).is_none(),
            None => self.users(slot.number()).all(|user| user == actor.number()),
        }
    }

    /// Whether nobody uses `slot` but `actor`, once.
    pub fn is_alone(self, actor: &Actor, slot: u32) -> bool {
        actor.uses_once(slot) && self.users(slot).all(|user| user == actor.number())
    }

    /// The same, but for tickets.
    pub fn is_only_reader(self, actor: &Actor, slot: u32) -> bool {
        actor.uses_once(slot) && self.users(slot).all(|user| user == actor.number() || self.holds_tickets(user))
    }

    /// Whether a ticket waits for `slot`.
    pub fn has_ticket(self, slot: u32) -> bool {
        self.users(slot).any(|user| self.holds_tickets(user))
    }

    /// Tickets are the pins of a store's even actor, which never reads a body.
    pub fn holds_tickets(self, actor: u16) -> bool {
        actor.is_multiple_of(2) && self.arena.peers().has_role(actor / 2, Role::Store)
    }

    /// The slots whose bits `actor` has.
    pub fn slots_of(self, actor: u16) -> impl Iterator<Item = u32> + use<'a, M> {
        let arena = self.arena;
        let bits = move |word: u32| {
            set_bits(arena.mem.load(arena.geo.row(actor, 64 * word), Pair::Row)).map(move |bit| 64 * word + bit)
        };
        arena.reach().chunks(64).flat_map(bits).filter(move |&slot| arena.has_slot(slot))
    }

    /// For a rebuild: clears every bit.
    pub fn reset(self) {
        let (arena, slots) = (self.arena, (0..self.arena.now().slot_count()).step_by(64));
        for actor in 0..2 * arena.peers().numbers().end {
            slots.clone().for_each(|slot| put(&arena.mem, arena.geo.row(actor, slot), 0));
        }
    }
}
