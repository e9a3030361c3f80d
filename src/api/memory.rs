//! What a store remembers of messages that have ended, for carrying it to another store.

use super::id::Id;
use super::message::Message;
use super::producer::Producer;
use super::remedy::Remedy;
use super::store::Store;
use super::ticket::Outcome;
use crate::engine::ops::kept::Report;
use crate::engine::ops::push::{Draft, Target};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::OVERHEAD;
use crate::engine::parts::contents::Content;
use crate::engine::parts::records::RecordAt;
use crate::engine::parts::slots::Admission;
use crate::engine::{Arena, Fault};
use crate::error::{Error, Result};
use crate::format::inside::Stretch;
use crate::format::key::Key;
use crate::format::record::{IMPORTED, Identity, Shape};
use crate::format::word::{Ending, State as Word};
use crate::os::clock;
use crate::os::mapped::Mapped;

/// Something that a queue remembers of a message which has ended. See [`Store::memories`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Memory {
    /// The queue's name.
    pub queue: String,
    /// The message's id.
    pub id: Id,
    /// When it ended, in Unix milliseconds.
    pub ended_at: u64,
    /// What is remembered.
    pub what: Remembered,
}

/// What a [`Memory`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remembered {
    /// A digest of its de-duplication key, which is the same in every store.
    Key([u8; 16]),
    /// Its outcome.
    Outcome(Outcome),
}

fn key_memory(arena: &Arena<Mapped>, record: RecordAt) -> Option<Memory> {
    let (dedup, key) = (arena.dedup(), arena.records().key(record));
    let ended_at = dedup.ended(record).filter(|_| record.phase.is_dedup() && !dedup.has_lapsed(record, clock::wall))?;
    let queue = arena.directory().has(key.queue().number).then(|| arena.directory().name(key.queue().number))?;
    let id = Id::new(Identity::decode(dedup.id(record)));
    let is_whole = arena.records().living(record.of).is_some() && arena.gates().of(key.queue()).is_ok();
    is_whole.then(|| Memory { queue, id, ended_at, what: Remembered::Key(key.digest.to_be_bytes()) })
}

fn outcome_memory(arena: &Arena<Mapped>, slot: u32, word: Word) -> Option<Memory> {
    let Word::Kept { queue, .. } = word else { return None };
    let (head, ended_at) = (arena.headers().get(slot), arena.headers().ended(slot)?);
    let in_content = || {
        let (shape, bytes) = arena.attachments().copy_content(slot, &head)?;
        Some(Id::of(slot, &head, &bytes[shape.body as usize..]))
    };
    let id = match head.has(IMPORTED) {
        true => arena.attachments().saved_id(slot, &head).map(Id::new).or_else(in_content)?,
        false => Id::new(head.identity(slot)),
    };
    let Report::Concluded(conclusion) = arena.kept().report_on(head.identity(slot))? else { return None };
    let what = Remembered::Outcome(Outcome::of(conclusion));
    (arena.states().get(slot) == word).then(|| Memory { queue: arena.directory().name(queue), id, ended_at, what })
}

impl Store {
    /// The de-duplication keys and the outcomes that it remembers of messages which have ended. [`Producer::remember`] brings
    /// one into another store.
    ///
    /// Read these after the [messages](Store::messages), so that one which ends meanwhile is not missed.
    pub fn memories(&self) -> Result<impl Iterator<Item = Memory>> {
        let arena = self.shared().arena()?;
        let keys = arena.records().all().filter_map(|record| key_memory(arena, record));
        Ok(keys.chain(arena.states().all().filter_map(|(slot, word)| outcome_memory(arena, slot, word))))
    }
}

/// Makes a key known, by way of a slot that it gives up again.
fn remember_key(
    arena: &Arena<Mapped>,
    actor: &mut Actor,
    target: Target,
    digest: u128,
    memory: &Memory,
) -> Result<(), Fault> {
    let room = arena.pushes().reserve(actor, target, &mut Stretch::default(), Shape::default(), Admission::EXCHANGE)?;
    let (key, past) = (Key::dedup(digest, target.queue), (memory.id.identity().encode(), memory.ended_at));
    let remembered = arena.ties().remember(actor, room.identity, key, past);
    arena.pushes().abort(actor, &room);
    remembered
}

/// Stores an outcome as that of an empty message, which is imported with its id.
fn remember_outcome(
    arena: &Arena<Mapped>,
    actor: &mut Actor,
    (target, stretch): (Target, &mut Stretch),
    (draft, content): (&Draft, &Content<'_>),
    (memory, outcome): (&Memory, (Ending, &[u8])),
) -> Result<(), Fault> {
    let mut room = arena.pushes().reserve(actor, target, stretch, content.shape()?, Admission::push(10))?;
    room.identity.epoch = memory.id.identity().imported_epoch();
    arena.contents().write(room.extent, content);
    arena.pushes().seal(&room, draft);
    arena.kept().import(actor, target.queue.number, &room, outcome, memory.ended_at)
}

impl Producer {
    /// For importing: has its own queue remember something from [`Store::memories`], for what is left of that queue's window
    /// or stay. A key that is known stays as it is. For an outcome, no message of the store may have the id.
    ///
    /// It does not wait for room, nor for the disk.
    pub fn remember(&mut self, memory: &Memory) -> Result<()> {
        let (queue, memory) =
            (self.queue().clone(), &Memory { ended_at: memory.ended_at.min(clock::wall()), ..memory.clone() });
        let (arena, target) = (queue.arena()?, Target { queue: queue.id(), replaces: true });
        let (stay, outcome) = match &memory.what {
            Remembered::Key(_) => (arena.directory().dedup_window(queue.number), None),
            Remembered::Outcome(outcome) => (arena.directory().keep_results(queue.number), Some(stored(outcome)?)),
        };
        if memory.ended_at.saturating_add(stay) <= clock::wall() {
            return Ok(());
        }
        let message = Message::new("").id(memory.id).transient().queue_timestamp(memory.ended_at);
        let (draft, content) = self.encoder.encode(queue.shared(), &message)?;
        let (actor, size) = (&mut self.pusher.actor, outcome.map_or(0, |outcome| OVERHEAD + outcome.1.len()));
        let (mut remedy, mut stretch) = (Remedy::default(), arena.slots().stretch_at(memory.id.identity().slot));
        loop {
            let remembered = match (&memory.what, outcome) {
                (Remembered::Key(digest), _) => {
                    remember_key(arena, actor, target, u128::from_be_bytes(*digest), memory)
                }
                (_, outcome) => {
                    let outcome = (memory, outcome.unwrap_or((Ending::Unstored, &[])));
                    remember_outcome(arena, actor, (target, &mut stretch), (&draft, &content), outcome)
                }
            };
            match remembered {
                Err(fault) if remedy.apply(arena, actor, fault, &[], (1, size)) => {}
                remembered => return remembered.map_err(|fault| queue.error(fault, size)),
            }
        }
    }
}

fn stored(outcome: &Outcome) -> Result<(Ending, &[u8])> {
    Ok(match outcome {
        Outcome::Finished(result) => (Ending::Finished, result),
        Outcome::Removed => (Ending::Removed, &[]),
        Outcome::Expired => (Ending::Expired, &[]),
        Outcome::ResultLost => (Ending::Unstored, &[]),
        Outcome::Dead(..) => {
            return Err(Error::Invalid("a dead letter has not ended, and is imported as a message".into()));
        }
    })
}
