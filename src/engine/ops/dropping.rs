//! Dropping a queue's oldest ready message of the lowest level, whether a cursor meets it or it waits for its group.

use std::cmp::Reverse;

use crate::engine::Machine;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::cursors::Cursor;
use crate::engine::parts::parked::Order;
use crate::format::gate::QueueId;
use crate::format::word::{Ending, Place, State};

/// A dropper looks anew for the messages that have been passed once there is one more for so many that it knows of.
/// So a long list is not made again for each, and until then may lack one that should go first.
const SORTED_PER_PASS: u64 = 64;

/// A message that takers have passed, since it waits for its group.
#[derive(Clone, Copy, Debug)]
struct Passed {
    slot: u32,
    place: Place,
}

/// One caller's place among the messages of a queue that it drops from.
#[derive(Debug)]
pub struct Dropper {
    /// The queue, and whether it drops for room in the store rather than at the limit.
    pub aim: (QueueId, bool),
    cursor: Cursor,
    /// The first to be dropped is last.
    passed: Vec<Passed>,
    /// The queue's count of those when it last looked for them.
    seen: u64,
}

view! {
    /// Dropping messages.
    Drops, drops
}

impl<M: Machine> Drops<'_, M> {
    /// A dropper at the start of a queue.
    pub fn open(self, aim: (QueueId, bool)) -> Dropper {
        Dropper {
            aim,
            cursor: self.arena.cursors().open_in(aim.0.number, Order::Dropping),
            passed: Vec::new(),
            seen: 0,
        }
    }

    /// Drops the next message, if there is one. For room, it passes those whose room a ticket would keep.
    pub fn next(self, actor: &mut Actor, dropper: &mut Dropper) -> bool {
        let (queue, for_room) = dropper.aim;
        // Asked after the cursor is made, which so belongs to this queue and no later one.
        self.arena.gates().of(queue).is_ok()
            && (self.drop_passed(actor, dropper)
                || self.arena.management().drop_oldest(actor, &mut dropper.cursor, for_room))
    }

    fn order(self, place: Place) -> (u8, u64) {
        (place.level, self.arena.parked().widen(place).rank)
    }

    /// Drops one that has been passed, if it comes before the cursor's next.
    fn drop_passed(
        self,
        actor: &mut Actor,
        Dropper { aim: (queue, for_room), cursor, passed, seen }: &mut Dropper,
    ) -> bool {
        let (arena, count) = (self.arena, self.arena.totals().behind(queue.number));
        if count != *seen && passed.len() as u64 <= count.wrapping_sub(*seen).saturating_mul(SORTED_PER_PASS) {
            *seen = count;
            passed.clear();
            let behind = |(slot, state): (u32, State)| match state {
                State::Behind(place) if place.queue == queue.number && place.in_ring() => Some(Passed { slot, place }),
                _ => None,
            };
            passed.extend(arena.states().all().filter_map(behind));
            passed.sort_by_cached_key(|found| Reverse(self.order(found.place)));
        }
        let stays = |slot: u32| *for_room && arena.rows().has_ticket(slot);
        while let Some(&Passed { slot, place }) = passed.last() {
            if let Some(next) = arena.pins().pin_next(actor, cursor) {
                let is_ahead = self.order(Place::decode(next.word.0)) < self.order(place);
                let is_skipped = is_ahead && stays(next.slot);
                if is_skipped {
                    arena.cursors().skip(cursor, next);
                }
                arena.slots().unpin(actor, next.slot);
                if is_skipped {
                    continue;
                } else if is_ahead {
                    return false;
                }
            }
            passed.pop();
            let is_there = |state: State| state == State::Behind(place);
            if let Ok(Some(_)) = arena.pins().pin(actor, slot, is_there) {
                let is_dropped = !stays(slot) && arena.management().end(actor, slot, Ending::Dropped, is_there);
                arena.slots().unpin(actor, slot);
                if is_dropped {
                    return true;
                }
            }
        }
        false
    }
}
