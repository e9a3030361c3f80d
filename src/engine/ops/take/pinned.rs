//! Taking the head of a ring that is pinned, as every message with a group or a de-duplication key is.

use super::{Taker, Takes};
use crate::engine::Machine;
use crate::engine::ops::claim::Claim;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::cursors::Ring;
use crate::engine::rules::Rule;
use crate::format::word::Word;

impl<M: Machine> Takes<'_, M> {
    /// Goes on from a first step that has entered `slot` and not seized it. It mostly takes one CAS, if the message has its turn.
    #[inline(never)]
    pub(super) fn seize_further(
        self,
        actor: &mut Actor,
        taker: &mut Taker,
        (slot, ring): (u32, Ring),
        word: Word,
        held: Word,
    ) -> Option<Claim> {
        let (arena, front) = (self.arena, self.arena.states().front(slot));
        if front.word() == word.pinned() {
            let (groups, is_behind_producers) = (arena.groups(), arena.cursors().ahead(&taker.cursor, ring) != 0);
            let mut has_turn = true;
            if let Some(member) = groups.member(slot) {
                has_turn = groups.has_turn(member) || !arena.obeys(Rule::HeedTurn);
                if is_behind_producers {
                    groups.prefetch_later(member);
                }
            }
            if has_turn && arena.states().seize_pinned(front, word, held) {
                if is_behind_producers {
                    arena.headers().prefetch(arena.headers().back(front.slot), false);
                }
                taker.cursor.meet_pinned();
                // The second step sees to any milestone.
                arena.cursors().step(&mut taker.cursor, ring);
                return Some(Claim::new(slot, 0, word.pinned()));
            }
        }
        self.seize_entered(actor, taker, (slot, Some(ring)), word, held)
    }
}
