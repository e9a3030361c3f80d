//! Tying a new message to its group and its de-duplication key, and untying one that has ended.

use crate::engine::parts::actor::Actor;
use crate::engine::parts::groups::Called;
use crate::engine::parts::records::RecordAt;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::gate::QueueId;
use crate::format::key::{Key, Phase, Tie};
use crate::format::record::{DEDUPED, GROUPED, IMPORTED, Identity};
use crate::format::word::{KEPT_BIRTH, State, Word};

/// What a new message is tied to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tying {
    /// The [digest](crate::format::key::key_digest) of its group.
    pub group: Option<u128>,
    /// That of its de-duplication key.
    pub dedup: Option<u128>,
    /// The id that it is imported with. Such a message is never taken for a duplicate.
    pub import: Option<u128>,
    /// For an import: the queue that is to know its key, or that none is to, if it is not its own.
    pub known_in: Option<Option<QueueId>>,
}

/// The id of the message that already has a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate(pub u128);

impl Tying {
    /// The flags of a message that is tied so.
    #[inline(always)]
    pub const fn flags(&self) -> u8 {
        (if self.group.is_some() { GROUPED } else { 0 }) | if self.dedup.is_some() { DEDUPED } else { 0 }
    }
}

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
    #[inline(always)]
    pub fn prefetch(self, actor: &mut Actor, queue: QueueId, tying: &Tying) {
        if let Some(digest) = tying.dedup {
            self.arena.index().prefetch(Key::dedup(digest, queue));
        }
        if let Some(digest) = tying.group {
            self.arena.index().prefetch_group(actor, Key::group(digest, queue.number));
        }
    }

    #[inline(always)]
    fn claim(self, actor: &mut Actor, identity: Identity, tie: Option<Tie>, key: Key) -> Result<RecordAt, Fault> {
        let (arena, now) = (self.arena, std::cell::OnceCell::new());
        let vacate = |record| arena.dedup().vacate(record, || *now.get_or_init(|| arena.mem.wall_coarse()));
        arena.records().claim(actor, (identity.slot, identity.birth), (tie, key), vacate).map_err(Fault::Keys)
    }

    /// Claims the records of a message that the actor is writing. If that fails, the caller [releases](Self::release) them.
    pub fn bind(self, actor: &mut Actor, identity: Identity, queue: QueueId, tying: &Tying) -> Result<(), Fault> {
        if let Some(digest) = tying.group {
            let record = self.claim(actor, identity, Some(Tie::Group), Key::group(digest, queue.number))?;
            self.arena.records().set(record.in_phase(Phase::Idle));
        }
        if let Some(digest) = tying.dedup {
            let key = Key::dedup(digest, tying.known_in.flatten().unwrap_or(queue));
            let record = self.offer(actor, identity, key, tying.import.unwrap_or(identity.encode()))?;
            if tying.known_in == Some(None) {
                self.arena.records().set(record.in_phase(Phase::Spare));
            }
        }
        Ok(())
    }

    /// The same for just a de-duplication `key`, of the message that users will know by `id`.
    #[inline(always)]
    pub fn offer(self, actor: &mut Actor, identity: Identity, key: Key, id: u128) -> Result<RecordAt, Fault> {
        Ok(self.arena.dedup().offer(self.claim(actor, identity, Some(Tie::Dedup), key)?, id, 0))
    }

    /// Makes a key known for a message that `ended` elsewhere, by way of a slot that the actor is writing and then gives up.
    pub fn remember(
        self,
        actor: &mut Actor,
        identity: Identity,
        key: Key,
        (id, ended): (u128, u64),
    ) -> Result<(), Fault> {
        let record = self.claim(actor, identity, Some(Tie::Dedup), key)?;
        self.arena.dedup().decide(self.arena.dedup().offer(record, id, ended.max(1)));
        Ok(())
    }

    /// Puts a message that the actor is about to publish in its group in `queue`, and decides its key. It fails for a duplicate
    /// that is no import, and can be repeated.
    ///
    /// The group comes first: whoever finds the key known may go on to push the group's next message.
    pub fn enter(self, actor: &Actor, slot: u32, queue: Option<u16>, flags: u8) -> Result<(), Duplicate> {
        let (records, dedup, is_import) = (self.arena.records(), self.arena.dedup(), flags & IMPORTED != 0);
        let [group, key] = [(GROUPED, Tie::Group), (DEDUPED, Tie::Dedup)]
            .map(|(flag, tie)| if flags & flag != 0 { records.of(slot, tie) } else { None });
        let group = group.filter(|group| group.phase == Phase::Idle).zip(queue);
        let join =
            || group.into_iter().for_each(|(group, queue)| self.arena.groups().join(actor.number(), group, queue));
        let Some(key) = key.filter(|key| key.phase == Phase::Offered) else {
            join();
            return Ok(());
        };
        let joins_first = self.arena.obeys(Rule::JoinBeforeKey);
        if group.is_some() && joins_first {
            // Most duplicates so leave no record in the group.
            if let Some(first) = dedup.first(records.key(key)).filter(|_| !is_import) {
                return Err(Duplicate(first));
            }
            join();
        }
        match dedup.decide(key) {
            Some(first) if !is_import => return Err(Duplicate(first)),
            Some(_) => records.set(key.in_phase(Phase::Spare)),
            None => {}
        }
        if !joins_first {
            join();
        }
        Ok(())
    }

    /// Puts a message at the end of its group in `queue`, unless it is there.
    fn join(self, actor: &Actor, slot: u32, queue: u16) {
        if let Some(record) = self.arena.records().of(slot, Tie::Group) {
            self.arena.groups().join(actor.number(), record, queue);
        }
    }

    /// The record of the message whose slot had this `word`, which is no live message's. Its outcome may have been kept or
    /// forgotten since.
    fn record(self, slot: u32, word: Word, tie: Tie) -> Option<RecordAt> {
        let ended = |word: Word| match word.state() {
            State::Retired { birth, .. } | State::Kept { birth, .. } => Some(KEPT_BIRTH.put(birth)),
            _ => None,
        };
        let is_same = |now: Word| now == word || ended(now).is_some_and(|birth| ended(word) == Some(birth));
        self.arena.records().of(slot, tie).filter(|_| is_same(self.arena.states().word(slot)))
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

    /// Does both for a message with these `flags`, for the holder that has just finished it. Its bit keeps later ones out of the slot.
    #[inline(always)]
    pub fn release_finished(self, slot: u32, flags: u8) -> Called {
        if flags & DEDUPED != 0 {
            self.release_finished_key(slot);
        }
        if flags & GROUPED != 0 { self.arena.groups().release_finished(slot) } else { Called(None) }
    }

    #[inline(never)]
    fn release_finished_key(self, slot: u32) {
        if let Some(record) = self.arena.records().of(slot, Tie::Dedup) {
            self.arena.records().prefetch_later(record);
            self.arena.dedup().release(record);
        }
    }

    /// The queue that knows the key of the message in `slot`. It may have been deleted.
    pub fn known_in(self, slot: u32) -> Option<QueueId> {
        let records = self.arena.records();
        records
            .of(slot, Tie::Dedup)
            .filter(|record| record.phase == Phase::Known)
            .map(|record| records.key(record).queue())
    }

    /// Reserves the record that a message which the actor holds will need in `queue`, if it has a group.
    pub fn reserve(self, actor: &mut Actor, slot: u32, queue: u16) -> Result<Option<RecordAt>, Fault> {
        let (arena, member) = (self.arena, self.arena.groups().member(slot));
        let key = member.map(|member| Key::group(arena.records().key(member).digest, queue));
        key.map(|key| self.claim(actor, arena.headers().identity(slot), None, key)).transpose()
    }

    /// Frees such a record, unless it has been used.
    pub fn unreserve(self, reserved: Option<RecordAt>) {
        reserved.into_iter().for_each(|record| _ = self.arena.records().swap(record, record.in_phase(Phase::Free)));
    }

    /// Takes a message that the actor is moving out of its group, unless that is in the queue `to`, and puts it in its group there.
    /// It can be repeated.
    ///
    /// It keeps its old turn until it has joined the new group with the record that is `reserved`, and until that is on the
    /// disk if it is `persistent`. So the next message cannot get there first.
    pub fn regroup(
        self,
        actor: &Actor,
        slot: u32,
        (to, reserved): (Option<u16>, Option<RecordAt>),
        persistent: bool,
    ) -> (Called, Result<(), Fault>) {
        let (arena, records, groups, number) = (self.arena, self.arena.records(), self.arena.groups(), actor.number());
        let leaves = |old: &RecordAt| match old.phase {
            Phase::Member => to != Some(records.key(*old).queue().number),
            phase => phase == Phase::Leaving,
        };
        let leaving = records.of(slot, Tie::Group).filter(leaves).and_then(|old| groups.begin_leaving(number, old));
        // A recoverer has to search for it.
        let search = || records.all().find(|new| (new.phase, new.actor, new.slot) == (Phase::Reserved, number, slot));
        let new =
            leaving.and(to).filter(|_| arena.obeys(Rule::JoinBeforeLeaving)).and_then(|_| reserved.or_else(search));
        new.into_iter().for_each(|new| records.tie(slot, Tie::Group, new.of.number));
        let join = || {
            if let Some(new) = records.of(slot, Tie::Group).filter(|new| new.phase == Phase::Reserved) {
                records.set(new.in_phase(Phase::Idle));
            }
            to.into_iter().for_each(|queue| self.join(actor, slot, queue));
        };
        join();
        let Some(leaving) = leaving else { return (Called(None), Ok(())) };
        // A failure is reported, but the move stands.
        let synced = arena.disk().sync_if(persistent, number, Rule::SyncLeaving);
        let called = if new.is_some() { groups.abandon(leaving) } else { groups.depart(leaving) };
        join();
        (called, synced)
    }
}
