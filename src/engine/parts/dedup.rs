//! De-duplication keys. A key is *known* while the [index](super::index) has a decided entry for it.
//!
//! Its record has the first message's id, and from that message's end the time too. Nobody sweeps: whoever next wants the
//! key or the record finds that its window has passed, and clears the entry.

use super::index::Found;
use super::records::RecordAt;
use super::{Soundness, require};
use crate::engine::Machine;
use crate::format::key::{Key, Phase, at};
use crate::format::word::TIME;

view! {
    /// Remembering de-duplication keys.
    Dedup, dedup
}

impl<M: Machine> Dedup<'_, M> {
    /// Completes a record that is being filled, for the message that users will know by `id`. It has `ended` if that is not zero.
    #[inline(always)]
    pub fn offer(self, record: RecordAt, id: u128, ended: u64) -> RecordAt {
        let (records, offered) = (self.arena.records(), record.in_phase(Phase::Offered));
        records.store(record, at::ENDED, record.of.ended(ended));
        records.store(record, at::ID, (id >> 64) as u64);
        records.store(record, at::ID + 1, id as u64);
        records.set(offered);
        offered
    }

    /// The id of a record's message. It is that only if the record is still in this life afterwards.
    pub fn id(self, record: RecordAt) -> u128 {
        let [high, low] = [at::ID, at::ID + 1].map(|offset| self.arena.records().load(record, offset));
        u128::from(high) << 64 | u128::from(low)
    }

    /// When that message ended, if it has.
    #[inline]
    pub fn ended(self, record: RecordAt) -> Option<u64> {
        let word = self.arena.records().load(record, at::ENDED);
        Some(TIME.get(word)).filter(|&time| time != 0 && word == record.of.ended(time))
    }

    /// Whether a key that is known need no longer be at `now`.
    #[inline]
    pub fn has_lapsed(self, record: RecordAt, now: impl FnOnce() -> u64) -> bool {
        let (Phase::Known, Some(ended)) = (record.phase, self.ended(record)) else { return false };
        let (queue, directory) = (self.arena.records().key(record).queue(), self.arena.directory());
        let exists = directory.has(queue.number) && self.arena.gates().of(queue).is_ok();
        let window = if exists { directory.dedup_window(queue.number) } else { 0 };
        window == 0 || now() > ended.saturating_add(window)
    }

    /// Forgets such a key, which leaves its record to anyone. Says whether it was one.
    #[inline]
    pub fn vacate(self, record: RecordAt, now: impl FnOnce() -> u64) -> bool {
        let has_lapsed = self.has_lapsed(record, now);
        if has_lapsed {
            self.arena.index().remove(record);
        }
        has_lapsed
    }

    /// The id that a decided entry stands for, unless its key has lapsed.
    fn answer(self, found: Found, key: Key) -> Option<u128> {
        let records = self.arena.records();
        let record = records.living(found.entry.record())?;
        let id = self.id(record);
        if record.phase == Phase::Offered {
            // A rebuild goes by this, and the caller may sync and rely on it.
            records.swap(record, record.in_phase(Phase::Known));
        }
        if self.vacate(record, || self.arena.mem.wall()) {
            self.arena.index().clear(found, key);
            return None;
        }
        records.living(record.of).map(|_| id)
    }

    /// The id of the message that has `key`, if that is known.
    pub fn first(self, key: Key) -> Option<u128> {
        self.answer(self.arena.index().find(key)?.0, key)
    }

    /// Makes the key of a record that the caller owns known, or gives the id of the message that has it. It can be repeated.
    pub fn decide(self, record: RecordAt) -> Option<u128> {
        if record.phase != Phase::Offered {
            return None;
        }
        let (index, key) = (self.arena.index(), self.arena.records().key(record));
        if !index.has_won(record) {
            while let Err(winner) = index.enter(key, record) {
                if let first @ Some(_) = self.answer(winner, key) {
                    return first;
                }
            }
        }
        self.arena.records().swap(record, record.in_phase(Phase::Known));
        None
    }

    /// The first try at that, for a record that has just been offered with `key`. If it gives false, nothing has changed.
    #[inline(always)]
    pub fn try_decide(self, record: RecordAt, key: Key) -> bool {
        let has_won = self.arena.index().try_enter(key, record);
        if has_won {
            self.arena.records().swap(record, record.in_phase(Phase::Known));
        }
        has_won
    }

    /// Starts the window of a key whose message has ended. Any other record of that message is freed.
    #[inline(always)]
    pub fn release(self, record: RecordAt) {
        let records = self.arena.records();
        let is_known = match record.phase {
            Phase::Offered => self.arena.index().has_won(record),
            phase => phase == Phase::Known,
        };
        if is_known && self.ended(record).is_none() {
            let now = self.arena.mem.wall().max(1);
            records.replace(record, at::ENDED, record.of.ended(0), record.of.ended(now));
        }
        if record.phase != Phase::Known {
            records.swap(record, record.in_phase(if is_known { Phase::Known } else { Phase::Free }));
        }
    }

    /// Checks that a record has the time of its message's end, or can be given it.
    pub fn audit(self, record: RecordAt) -> Soundness {
        let word = self.arena.records().load(record, at::ENDED);
        require(word == record.of.ended(TIME.get(word)), "its word for its message's end is another's")
    }

    /// For a rebuild: a record has no entry, and its message `ended` then, or has not if that is zero.
    pub fn restore(self, record: RecordAt, ended: u64) {
        let records = self.arena.records();
        records.store(record, at::ENDED, record.of.ended(ended));
        records.store(record, at::ENTRY, 0);
    }
}
