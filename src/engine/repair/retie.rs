//! The part of a rebuild that is about keys. The index, the ties and the chains all follow from the records and the slots.
//!
//! A record is one line, so the disk has it from one moment. It is a message's if it has that message's slot, birth and key.
//! A record that outlives its message is worth keeping only for a de-duplication key that has seen its message end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::engine::parts::actor::Actor;
use crate::engine::parts::records::RecordAt;
use crate::engine::{Fault, Machine};
use crate::format::extension;
use crate::format::key::{Key, Phase, Tie, is_born, key_digest};
use crate::format::record::{DEDUPED, GROUPED, Head, PERSISTENT, TIED};
use crate::format::word::{Place, State, Verb};

/// The records that may be those of the messages in the slots, by slot.
#[derive(Debug, Default)]
pub struct Candidates(BTreeSet<(u32, u32)>);

/// A message in its group. These sort into chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    key: Key,
    /// With none, it goes after the rest.
    stamp: Reverse<Option<Reverse<u64>>>,
    rank: u64,
    number: u32,
}

view! {
    /// Rebuilding the table of keys.
    Reties, reties
}

impl<M: Machine> Reties<'_, M> {
    /// Finds the candidates, before any slot is sifted. The evidence of an end is about to go, so its key's window starts here.
    pub fn survey(self) -> Result<Candidates, Fault> {
        let (arena, mut candidates, mut has_stamped) = (self.arena, Candidates::default(), false);
        for record in arena.records().all().filter(|record| arena.has_slot(record.slot)) {
            let (owner, state) = (arena.records().owner(record), arena.states().get(record.slot));
            if let State::Retired { birth, .. } | State::Kept { birth, .. } = state {
                let is_open =
                    matches!(record.phase, Phase::Known | Phase::Offered) && arena.dedup().ended(record).is_none();
                // A push that is given up leaves its birth to the slot's next message, and the disk may still have its offer.
                if is_open && is_born(owner, birth) && (record.phase == Phase::Known || self.has_key_of(record)) {
                    arena.dedup().restore(record, arena.mem.wall().max(1));
                    arena.records().set(record.in_phase(Phase::Known));
                    has_stamped = true;
                }
            } else if is_born(owner, arena.headers().identity(record.slot).birth) {
                candidates.0.insert((record.slot, record.of.number));
            }
        }
        if has_stamped {
            arena.disk().sync(0, None)?;
        }
        Ok(candidates)
    }

    /// Whether the content in a record's slot is whole, and has that record's de-duplication key.
    fn has_key_of(self, record: RecordAt) -> bool {
        let (arena, head) = (self.arena, self.arena.headers().get(record.slot));
        arena.attachments().verified_content(record.slot, &head).is_some()
            && self.digest(record.slot, &head, Tie::Dedup) == Some(arena.records().key(record).digest)
    }

    /// The digest of a message's group or key, if it has one.
    fn digest(self, slot: u32, head: &Head, tie: Tie) -> Option<u128> {
        let (flag, tag) = [(GROUPED, extension::GROUP), (DEDUPED, extension::DEDUP)][tie as usize];
        let extent = head.has(flag).then(|| self.arena.attachments().content(slot, head))??;
        self.arena
            .contents()
            .read(extent, |content| extension::value(&content[extent.shape.body as usize..], tag).map(key_digest))
    }

    /// The record for such a digest. A message that was being forwarded may have one in each queue.
    fn find(self, candidates: &Candidates, (slot, state): (u32, State), tie: Tie, digest: u128) -> Option<RecordAt> {
        let (arena, records) = (self.arena, self.arena.records());
        let own = candidates.0.range((slot, 0)..=(slot, u32::MAX)).filter_map(|found| records.get(found.1));
        let is_it = |record: &RecordAt| {
            [record.phase.is_group(), record.phase.is_dedup()][tie as usize] && records.key(*record).digest == digest
        };
        let rank = |record: &RecordAt| {
            let is_elsewhere = Some(records.key(*record).queue().number) != state.queue();
            let has_ended = arena.dedup().ended(*record).is_some();
            (is_elsewhere, has_ended, !matches!(record.phase, Phase::Member | Phase::Leaving))
        };
        // An earlier run may have given one of them to another message.
        own.filter(|record| record.slot == slot).filter(is_it).min_by_key(rank)
    }

    /// Whether a message, whose content is whole, has the records that it must. A transient one may lack that of its group:
    /// it may have been on the disk before a forward that was not synced.
    pub fn has_records(self, candidates: &Candidates, (slot, state): (u32, State), head: &Head) -> bool {
        let has = |(flag, tie): (u8, Tie)| {
            let is_there = |digest| {
                (tie == Tie::Group && !head.has(PERSISTENT))
                    || self.find(candidates, (slot, state), tie, digest).is_some()
            };
            !head.has(flag) || self.digest(slot, head, tie).is_some_and(is_there)
        };
        [(GROUPED, Tie::Group), (DEDUPED, Tie::Dedup)].into_iter().all(has)
    }

    /// Makes the index and the chains anew, for the messages that have been kept. It can be repeated.
    pub fn run(self, candidates: &mut Candidates) {
        let (arena, records) = (self.arena, self.arena.records());
        records.reset();
        arena.index().reset();
        let (mut owned, mut lacking) = (BTreeMap::new(), Vec::new());
        for (slot, state) in arena.states().all() {
            let Some(head) = arena.audits().header_of(slot, state).filter(|head| head.has(TIED)) else { continue };
            arena.states().restore_word(slot, state.word().pinned());
            for (tie, digest) in
                [Tie::Group, Tie::Dedup].into_iter().filter_map(|tie| Some((tie, self.digest(slot, &head, tie)?)))
            {
                match self.find(candidates, (slot, state), tie, digest) {
                    Some(record) => {
                        records.tie(slot, tie, record.of.number);
                        owned.insert(record.of.number, state);
                    }
                    None => lacking.extend((tie == Tie::Group).then_some((slot, state, digest))),
                }
            }
        }
        let (mut keys, mut members, mut last) = (Vec::new(), Vec::new(), 0);
        for record in records.all() {
            match (owned.get(&record.of.number), arena.dedup().ended(record)) {
                (Some(&state), _) if record.phase.is_group() => {
                    last = last.max(arena.groups().stamp(record) % STAMP_LIMIT);
                    members.extend(self.member(record, state));
                }
                (Some(&state), _) => {
                    arena.dedup().restore(record, 0);
                    let is_staged = matches!(state, State::Staged(_));
                    if record.phase == Phase::Known || (record.phase == Phase::Offered && !is_staged) {
                        keys.push((Reverse(u64::MAX - u64::from(is_staged)), record.of.number));
                    }
                }
                (None, Some(ended))
                    if record.phase == Phase::Known
                        && arena.has_slot(record.slot)
                        && !arena.dedup().has_lapsed(record, || arena.mem.wall()) =>
                {
                    arena.dedup().restore(record, ended);
                    keys.push((Reverse(ended), record.of.number));
                }
                (None, _) => records.set(record.in_phase(Phase::Free)),
            }
        }
        arena.groups().reset(last);
        self.restore_keys(keys, &owned);
        let mut actor = Actor::new(arena, 0);
        for (slot, state, digest) in lacking {
            let (birth, key) = (arena.headers().identity(slot).birth, Key::group(digest, 0));
            match records.claim(&mut actor, (slot, birth), (Some(Tie::Group), key), |_| false) {
                Ok(record) => {
                    candidates.0.insert((slot, record.of.number));
                    members.extend(self.member(record, state));
                }
                Err(_) => self.drop_message(slot),
            }
        }
        self.restore_groups(members);
    }

    /// For a transient message that lacks a record, where none is free. Its key, if it has one, goes with it.
    fn drop_message(self, slot: u32) {
        let (records, index) = (self.arena.records(), self.arena.index());
        if let Some(record) = records.of(slot, Tie::Dedup).filter(|&record| self.arena.dedup().ended(record).is_none())
        {
            index.remove(record);
            records.set(record.in_phase(Phase::Free));
        }
        self.arena.states().restore(slot, State::Free);
    }

    /// Of two records for one key, that of a live message wins, and then that of the later end.
    fn restore_keys(self, mut keys: Vec<(Reverse<u64>, u32)>, owned: &BTreeMap<u32, State>) {
        let records = self.arena.records();
        keys.sort_unstable();
        for record in keys.into_iter().filter_map(|key| records.get(key.1)) {
            let has_won = self.arena.index().enter(records.key(record), record).is_ok();
            records.set(record.in_phase(match owned.get(&record.of.number) {
                _ if has_won => Phase::Known,
                Some(State::Staged(_)) => Phase::Offered,
                Some(_) => Phase::Spare,
                None => Phase::Free,
            }));
        }
    }

    /// Where a message stands in its group. One that is in none, or whose mover is yet to join one, is made idle.
    fn member(self, record: RecordAt, state: State) -> Option<Member> {
        let (arena, slot, key) = (self.arena, record.slot, self.arena.records().key(record));
        let queue = match state {
            State::Dead { .. } => None,
            State::Moving(plan) if matches!(plan.verb, Verb::Dead(_)) => None,
            _ => state.queue().or(arena.census().bound_for(slot, state)),
        };
        let has_joined = matches!(record.phase, Phase::Member | Phase::Leaving | Phase::Over);
        let stamp = Some(arena.groups().stamp(record))
            .filter(|&stamp| has_joined && queue == Some(key.queue().number) && stamp < STAMP_LIMIT);
        let will_join = stamp.is_none() && matches!(state, State::Staged(_) | State::Moving(_) | State::Committed(_));
        let Some(queue) = queue.filter(|_| !will_join) else {
            arena.records().set(record.in_phase(Phase::Idle));
            return None;
        };
        let place: Place = state.place().unwrap_or(arena.headers().get(slot).place());
        let (key, stamp) = (Key::group(key.digest, queue), Reverse(stamp.map(Reverse)));
        Some(Member { key, stamp, rank: arena.parked().widen(place).rank, number: record.of.number })
    }

    fn restore_groups(self, mut members: Vec<Member>) {
        let (arena, records, groups) = (self.arena, self.arena.records(), self.arena.groups());
        members.sort_unstable();
        for group in members.chunk_by(|one, other| one.key == other.key) {
            let mut before = 0;
            let restore = |member: &Member| {
                let record = records.get(member.number)?;
                // Only damage makes two stamps equal.
                let is_good = member.stamp.0.is_some_and(|stamp| stamp.0 > before);
                groups.restore(record, member.key.queue().number, (!is_good).then(|| groups.draw_stamp()));
                before = groups.stamp(record);
                Some(record)
            };
            let chain: Vec<RecordAt> = group.iter().filter_map(restore).collect();
            groups.restore_chain(&chain);
            if let Some(slot) = records.get(group[0].number).map(|first| first.slot)
                && let State::Behind(place) = arena.states().get(slot)
            {
                arena.parked().set_bit(slot);
                arena.states().restore_word(slot, State::Parked(place).word().pinned());
            }
        }
    }
}

/// Stamps from here on cannot be reached.
const STAMP_LIMIT: u64 = 1 << 62;
