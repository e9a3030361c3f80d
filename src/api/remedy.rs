//! What is tried when there is no room, before anyone waits: growing the store, and dropping a queue's oldest messages.

use super::growth::{Claimant, make_room, more_keys};
use crate::engine::ops::census::Status;
use crate::engine::ops::dropping::Dropper;
use crate::engine::parts::actor::Actor;
use crate::engine::{Arena, Fault};
use crate::format::gate::QueueId;
use crate::os::mapped::Mapped;

/// The most tries that one call gives to growth. Each doubles a size, or finds that room has just appeared.
const GROWTHS: u32 = 64;

/// The settings that say which remedies there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Policy {
    pub drops_oldest: bool,
    max_size: u64,
}

impl Policy {
    pub fn of(arena: &Arena<Mapped>, queue: QueueId) -> Self {
        Self { drops_oldest: arena.gates().get(queue.number).intake.drops_oldest, max_size: arena.regions().max_size() }
    }
}

/// One caller's tries at making room.
#[derive(Debug, Default)]
pub(crate) struct Remedy {
    /// The slot of the delivery that its call settles.
    settles: Option<u32>,
    /// Whether that call has been lent the spare records of the table of keys.
    has_spares: bool,
    growths: u32,
    /// Whether dropping is known to free enough of the heap.
    is_worthwhile: bool,
    /// Its place among the messages of the queue that it last dropped from.
    dropper: Option<Box<Dropper>>,
}

impl Remedy {
    /// For a call that settles the delivery in `slot`. [`Remedy::end`] must follow its last try.
    pub fn for_settling(slot: u32) -> Self {
        Self { settles: Some(slot), ..Self::default() }
    }

    /// Takes back what was lent for that call.
    #[inline]
    pub fn end(&self, arena: &Arena<Mapped>, actor: &mut Actor) {
        if self.has_spares {
            arena.records().recall_spares(actor);
        }
    }

    /// Starts on another call.
    pub fn begin(&mut self) {
        (self.growths, self.is_worthwhile) = (0, false);
    }

    /// Acts on the `fault` of a call that brings a message to each of `targets`, and needs so many slots and bytes of
    /// heap. Says whether to try the call again.
    pub fn apply(
        &mut self,
        arena: &Arena<Mapped>,
        actor: &mut Actor,
        fault: Fault,
        targets: &[QueueId],
        need: (usize, usize),
    ) -> bool {
        if self.has_spares {
            // The last try has passed those that it claimed and gave back.
            arena.records().lend_spares(actor);
        }
        if matches!(fault, Fault::Full | Fault::TooLarge) && self.growths < GROWTHS {
            self.growths += 1;
            // A failed sync is recorded in the store, so the next try meets it.
            match make_room(arena, actor.number(), need) {
                Ok(false) => self.growths = GROWTHS,
                _ => return true,
            }
        }
        let drops = |&id: &QueueId| arena.gates().of(id).is_ok_and(|gate| gate.intake.drops_oldest && !gate.closed);
        match fault {
            Fault::Keys(seen) => self.find_records(arena, actor, seen),
            Fault::Limit(queue) => {
                let mut coming = targets.iter().copied().filter(|id| id.number == queue);
                let Some(id) = coming.next().filter(drops) else { return false };
                let (limit, others) = (arena.gates().get(queue).intake.limit, coming.count() as u32);
                // Room may have just appeared.
                let has_room = || !arena.totals().is_full(queue, limit - others);
                limit == 0 || (others < limit && (has_room() || self.drop_one(arena, actor, (id, false))))
            }
            Fault::Full if need.0 != 0 => targets.iter().copied().filter(drops).any(|id| {
                self.is_worthwhile = self.is_worthwhile || need.1 == 0 || would_free(arena, id.number, need.1);
                self.is_worthwhile && self.drop_one(arena, actor, (id, true))
            }),
            _ => false,
        }
    }

    /// Grows the table of keys, which was full at the size `seen`, or else borrows its spare records. Those are only for a
    /// delivery that holds up others. Any other could use them up, and bring no record nearer to being free.
    fn find_records(&mut self, arena: &Arena<Mapped>, actor: &mut Actor, seen: u32) -> bool {
        let claimant = match self.settles {
            None => Claimant::Push,
            Some(slot) if arena.groups().holds_up_records(slot) => Claimant::Relief,
            Some(_) => Claimant::Settlement,
        };
        if more_keys(arena, actor.number(), seen, claimant) {
            return true;
        }
        let borrows = claimant == Claimant::Relief && !self.has_spares;
        if borrows {
            self.has_spares = true;
            arena.records().lend_spares(actor);
        }
        borrows
    }

    fn drop_one(&mut self, arena: &Arena<Mapped>, actor: &mut Actor, aim: (QueueId, bool)) -> bool {
        self.dropper.take_if(|dropper| dropper.aim != aim);
        let was_open = self.dropper.is_some();
        if arena.drops().next(actor, self.dropper.get_or_insert_with(|| Box::new(arena.drops().open(aim)))) {
            return true;
        }
        // It may have passed messages whose tickets have since gone.
        self.dropper = None;
        was_open && self.drop_one(arena, actor, aim)
    }
}

/// Whether the heap would have room for `bytes` without the ready messages of `queue`.
fn would_free(arena: &Arena<Mapped>, queue: u16, bytes: usize) -> bool {
    let general = arena.now().sizes().blocks as usize;
    let mut lacking = (arena.geo.blocks_for(bytes) + arena.heap().used()).saturating_sub(general);
    let ready = arena.states().all().filter(|found| Status::of(found.1) == Some((queue, Status::Ready)));
    let mut ready = ready.filter(|found| !arena.rows().has_ticket(found.0));
    lacking == 0
        || ready.any(|(slot, _)| {
            let runs = arena.attachments().content_blocks(slot, &arena.headers().get(slot)).unwrap_or_default();
            lacking = lacking.saturating_sub(runs.iter().map(ExactSizeIterator::len).sum());
            lacking == 0
        })
}
