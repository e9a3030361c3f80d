//! Writing what a file of format 1 holds into a new, zeroed store of the same sizes. Nobody else is attached.
//!
//! Every message keeps its slot and its blocks, so ids stay valid and all that fitted still fits. The result is like a
//! copy of a store whose peers were killed: it can be read as it is, and a rebuild makes it fit for use.

use std::io;

use super::audit::{Finding, Subject};
use crate::engine::Machine;
use crate::engine::parts::attachments::{OVERHEAD, Purpose};
use crate::engine::parts::contents::{Content, Extent, Fit};
use crate::engine::parts::disk::Site;
use crate::format::record::{Blocks, Counts, Head, Identity, Shape};
use crate::format::v1::{Queue, Reader, Record, Source, Stored};
use crate::format::word::{Reason, State};

fn content(stored: &Stored) -> Content<'_> {
    let (body, extension) = stored.bytes.split_at(stored.shape.body as usize);
    Content { body, extension, compressed: stored.shape.compressed }
}

view! {
    /// Transcribing a store of format 1.
    Transcripts, transcripts
}

impl<M: Machine> Transcripts<'_, M> {
    /// Copies `queues` and all messages from `old`, and reports the damage that it meets to `found`.
    pub fn run(
        self,
        old: &Reader<'_, impl Source>,
        queues: &[Queue],
        mut found: impl FnMut(Finding),
    ) -> io::Result<()> {
        let arena = self.arena;
        let (boot, damaged) = old.history()?;
        // The boot tells the rebuild whether a bad record is damage, or a push that a power cut interrupted.
        arena.disk().settle_in(Site { boot, residence: 0, epoch: 0 });
        arena.disk().count_damaged(damaged);
        for queue in queues {
            if queue.name.is_none() {
                found(Finding { subject: Subject::Queue(queue.number), fault: "its name is damaged" });
            }
            arena.directory().restore(queue.number, queue.name.as_deref(), queue.settings);
        }
        if queues.is_empty() && old.is_barred()? {
            return Ok(());
        }
        for peer in arena.peers().numbers() {
            if let Some((role, name, pid)) = old.peer(peer)? {
                arena.peers().restore(peer, role, &name, pid);
            }
        }
        old.each_record(|record| {
            if let Some(fault) = self.fault(&record) {
                found(Finding { subject: Subject::Slot { slot: record.identity.slot, word: record.word }, fault });
            }
            self.write(&record);
        })
    }

    fn fault(self, record: &Record) -> Option<&'static str> {
        match record.state {
            State::Invalid => Some("its state is unknown"),
            state if state.queue().is_some_and(|queue| !self.arena.directory().has(queue)) => {
                Some("its queue does not exist")
            }
            State::Dead { reason: Reason::Damaged, .. } => None,
            _ => record.content.is_none().then_some("it fails its checksum"),
        }
    }

    fn write(self, record: &Record) {
        let (arena, identity, expiry) = (self.arena, record.identity, record.expiry);
        let (slot, update) = (identity.slot, record.content.as_ref().filter(|_| record.is_updated));
        let pushed = record.content.as_ref().filter(|_| !record.is_updated);
        let shape = pushed.map_or_else(Shape::default, |pushed| pushed.shape);
        let fit = Fit::of(&arena.geo, shape.total());
        let blocks = match pushed {
            Some(pushed) if fit == Fit::Heap => self.claim(identity, pushed.block, shape.total()),
            _ => Blocks::default(),
        };

        let mut facts = record.facts;
        let note = record.note.as_ref().map_or(0, |note| note.block);
        facts.counts = Counts { note, ..Counts::decode(facts.counts) }.encode();
        let mut head = Head::new(identity, &facts, shape, blocks);
        head.place = record.place.encode();
        head.set_queued(record.queued);
        if let Some(update) = update {
            head.set_update(update.block);
        }
        if record.is_updated || record.queued != facts.born {
            head.label = head.label.unplain();
        }
        let extent = Extent { spot: arena.contents().spot(slot, arena.geo.front(slot), fit, blocks), shape };
        if let Some(pushed) = pushed {
            arena.contents().write(extent, &content(pushed));
        }
        if record.content.is_none() {
            // No checksum is zero, so damage stays damage.
            head.label = head.label.unplain().summed(0);
        } else if record.is_checked {
            head.label = arena.contents().summed_label(slot, &head, expiry, extent);
        }
        arena.headers().restore(slot, &head, Some([expiry, record.due]));

        // Their checksums cover the header, so they come after it.
        for (stored, purpose) in [(update, Purpose::Update), (record.note.as_ref(), Purpose::Remark)] {
            if let Some(stored) = stored {
                let blocks = self.claim(identity, stored.block, OVERHEAD + stored.bytes.len());
                // It fails only for lengths that no shape can have.
                _ = arena.attachments().write(slot, blocks, &content(stored), purpose);
            }
        }
        arena.states().restore(slot, record.state);
    }

    /// Gives a message the blocks for `bytes` from `first`, which counts from one.
    fn claim(self, identity: Identity, first: u32, bytes: usize) -> Blocks {
        for block in first - 1..first - 1 + self.arena.geo.blocks_for(bytes) as u32 {
            self.arena.heap().restore(block, Some(identity));
        }
        Blocks { first, ..Blocks::default() }
    }
}
