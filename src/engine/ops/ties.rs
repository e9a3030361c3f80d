//! Tying a new message to its group and its de-duplication key, and untying one that has ended.

use crate::engine::parts::actor::Actor;
use crate::engine::parts::groups::Called;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::gate::QueueId;
use crate::format::key::{Key, Phase, Record, Tie};
use crate::format::record::Identity;
use crate::format::word::Word;

/// What a new message is tied to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tying {
    /// The [digest](crate::format::key::key_digest) of its group.
    pub group: Option<u128>,
    /// That of its de-duplication key.
    pub dedup: Option<u128>,
    /// The id that it is imported with. Such a message is never taken for a duplicate.
    pub import: Option<u128>,
}

/// The id of the message that already has a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate(pub u128);

view! {
    /// Tying and untying messages.
    Ties, ties
}

impl<M: Machine> Ties<'_, M> {
    /// Whether a message for `queue` would be a duplicate now.
    pub fn check(self, queue: QueueId, tying: &Tying) -> Result<(), Duplicate> {
        let key = tying.dedup.filter(|_| tying.import.is_none()).map(|digest| Key::dedup(digest, queue));
        key.and_then(|key| self.arena.dedup().first(key)).map_or(Ok(()), |first| Err(Duplicate(first)))
    }

    /// Asks for the lines of the index that such a message will need.
    pub fn prefetch(self, queue: QueueId, tying: &Tying) {
        let keys =
            [tying.dedup.map(|key| Key::dedup(key, queue)), tying.group.map(|key| Key::group(key, queue.number))];
        keys.into_iter().flatten().for_each(|key| self.arena.index().prefetch(key));
    }

    fn claim(self, actor: &mut Actor, identity: Identity, tie: Tie, key: Key) -> Result<Record, Fault> {
        let (arena, now) = (self.arena, std::cell::OnceCell::new());
        let vacate = |record| arena.dedup().vacate(record, || *now.get_or_init(|| arena.mem.wall_coarse()));
        arena.records().claim(actor, (identity.slot, identity.birth), (tie, key), vacate).map_err(Fault::Keys)
    }

    /// Claims the records of a message that the actor is writing. If that fails, the caller [releases](Self::release) them.
    pub fn bind(self, actor: &mut Actor, identity: Identity, queue: QueueId, tying: &Tying) -> Result<(), Fault> {
        if let Some(digest) = tying.group {
            let record = self.claim(actor, identity, Tie::Group, Key::group(digest, queue.number))?;
            self.arena.records().set(record.in_phase(Phase::Idle));
        }
        if let Some(digest) = tying.dedup {
            let record = self.claim(actor, identity, Tie::Dedup, Key::dedup(digest, queue))?;
            self.arena.dedup().offer(record, tying.import.unwrap_or(identity.encode()), 0);
        }
        Ok(())
    }

    /// Makes a key known for a message that `ended` elsewhere, by way of a slot that the actor is writing and then gives up.
    pub fn remember(
        self,
        actor: &mut Actor,
        identity: Identity,
        key: Key,
        (id, ended): (u128, u64),
    ) -> Result<(), Fault> {
        let record = self.claim(actor, identity, Tie::Dedup, key)?;
        self.arena.dedup().offer(record, id, ended.max(1));
        self.arena.dedup().decide(record.in_phase(Phase::Offered));
        Ok(())
    }

    /// Decides the key of a staged message, unless it is a duplicate that is no `import`. It can be repeated.
    pub fn decide(self, slot: u32, import: bool) -> Result<(), Duplicate> {
        let Some(record) = self.arena.records().of(slot, Tie::Dedup) else { return Ok(()) };
        match self.arena.dedup().decide(record) {
            Some(first) if !import => return Err(Duplicate(first)),
            Some(_) => self.arena.records().set(record.in_phase(Phase::Spare)),
            None => {}
        }
        Ok(())
    }

    /// Puts a message that the actor is about to publish at the end of its group in `queue`, unless it is there.
    pub fn join(self, actor: &Actor, slot: u32, queue: u16) {
        if let Some(record) = self.arena.records().of(slot, Tie::Group) {
            self.arena.groups().join(actor.number(), record, queue);
        }
    }

    /// The record of the message whose slot has this `word`, which is no live message's.
    fn record(self, slot: u32, word: Word, tie: Tie) -> Option<Record> {
        self.arena.records().of(slot, tie).filter(|_| self.arena.states().word(slot) == word)
    }

    /// Starts the window of the key of such a message. It can be repeated, by anyone.
    pub fn release_key(self, slot: u32, word: Word) {
        self.record(slot, word, Tie::Dedup).into_iter().for_each(|record| self.arena.dedup().release(record));
    }

    /// Takes it out of its group.
    pub fn release_group(self, slot: u32, word: Word) -> Called {
        self.record(slot, word, Tie::Group).map_or(Called(None), |record| self.arena.groups().release(record))
    }

    /// Does both.
    pub fn release(self, slot: u32, word: Word) -> Called {
        self.release_key(slot, word);
        self.release_group(slot, word)
    }

    /// Whether the key of a staged push is decided, so that the push stands.
    pub fn is_decided(self, slot: u32) -> bool {
        self.arena.records().of(slot, Tie::Dedup).is_some_and(|record| record.phase == Phase::Known)
    }

    /// Takes a message that the actor is moving out of its group, unless that is in the queue `to`, and puts it in its group there.
    /// If it is `persistent`, the move is first put on the disk.
    pub fn regroup(self, actor: &Actor, slot: u32, to: Option<u16>, persistent: bool) -> Called {
        let (arena, mut called) = (self.arena, Called(None));
        if let Some(member) = arena.groups().member(slot) {
            if to == Some(arena.records().key(member.of).queue().number) {
                return called;
            }
            // A failure is recorded in the store, and the move stands.
            _ = arena.disk().sync_if(persistent, actor.number(), Rule::SyncLeaving);
            called = arena.groups().leave(actor.number(), member);
        }
        to.into_iter().for_each(|queue| self.join(actor, slot, queue));
        called
    }
}
