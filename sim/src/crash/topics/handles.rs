//! A process's publisher and subscriber. They call the protocol as the library does, and check each answer.

use quoit::engine::Memory;
use quoit::engine::ops::topic::Halt;
use quoit::engine::ops::topic::admin::{Charter, Refused};
use quoit::engine::ops::topic::publish::Appender;
use quoit::engine::ops::topic::read::{Access, Goal, Reading};
use quoit::engine::parts::conditions::Condition;
use quoit::format::topic::{Bookmark, RecordHeader, Tenancy, TopicLayout, TopicSizes, named};

use super::ledger::{FIRST, Mark};
use super::scan::{book, kept, scan_all};
use super::script::{Act, NAME, SHORT};
use crate::crash::client::until;
use crate::crash::machine::{Sim, require};

/// A subscriber's entry and generation.
type Key = (usize, u64);

#[derive(Default)]
pub struct Handles {
    pub topic: Option<TopicLayout>,
    appender: Option<Appender>,
    /// The room that it has reserved.
    room: Option<Bookmark>,
    reading: Option<Reading>,
    /// The subscriber that it has open.
    pub named: Option<Key>,
}

pub fn key(sim: &Sim<'_>, entry: usize) -> Key {
    (entry, Tenancy(sim.mem.machine.peek(entry + named::TENANCY)).with(None).0)
}

/// Requires that a call has halted for a reason.
fn excuse(sim: &Sim<'_>, topic: &TopicLayout, halt: Halt) {
    let is_explained = match halt {
        Halt::Full => true,
        Halt::Deleted => book(sim.mem.machine).life(topic).is_doomed,
        Halt::Sync => sim.mem.machine.has_failed(),
        Halt::Damaged => false,
    };
    require!(is_explained, "p{} is told {halt:?}", sim.mem.process);
}

/// Runs `make`, and says whether it had no rival, which could have made the thing and not yet synced.
fn alone<T>(sim: &Sim<'_>, make: impl FnOnce(u64) -> T) -> (T, bool) {
    let (begun, returned) = book(sim.mem.machine).makings;
    book(sim.mem.machine).makings.0 += 1;
    let (made, mut book) = (make(begun + 1), book(sim.mem.machine));
    book.makings.1 += 1;
    (made, begun == returned && book.makings.0 == begun + 1)
}

fn change_mark(sim: &Sim<'_>, topic: &TopicLayout, key: Key, change: impl FnOnce(&mut Mark)) {
    change(book(sim.mem.machine).life(topic).marks.get_mut(&key).expect("it was entered as it was opened"));
}

/// Makes it a failure for anyone else to write a body at `mark`, until the process [lets go](let_go).
fn guard(sim: &Sim<'_>, mark: &Bookmark, len: usize, writes: bool) {
    sim.mem.machine.guards.borrow_mut().push((sim.mem.process, writes, mark.body()..mark.body() + len.div_ceil(8)));
}

fn let_go(sim: &Sim<'_>, writes: bool) {
    sim.mem.machine.guards.borrow_mut().retain(|guard| (guard.0, guard.1) != (sim.mem.process, writes));
}

impl Handles {
    /// Drops them, before their peer leaves.
    pub fn close(&mut self, sim: &Sim<'_>) {
        [false, true].into_iter().for_each(|writes| let_go(sim, writes));
        if let Some(appender) = &mut self.appender {
            sim.publishes().resign(appender);
        }
    }

    pub fn run(&mut self, sim: &Sim<'_>, peer: u16, act: Act) -> bool {
        if let Act::Create(name, sizes) = act {
            return self.topic.is_none() && self.create(sim, peer, name, sizes);
        }
        self.topic = self.topic.or_else(|| sim.catalog().find(NAME));
        let Some(topic) = &self.topic.clone() else { return false };
        let was_deleted = book(sim.mem.machine).life(topic).is_deleted;
        let done = match act {
            Act::Create(..) => unreachable!(),
            Act::Delete => Self::delete(sim, topic, peer),
            Act::Publish(len) => self.publish(sim, topic, peer, &[len], false),
            Act::Batch(count) => self.publish(sim, topic, peer, &vec![SHORT; count], false),
            Act::PublishWaiting(len) => self.publish(sim, topic, peer, &[len], true),
            Act::Abandon(len) => self.abandon(sim, topic, peer, len),
            Act::Reserve => self.reserve(sim, topic, peer),
            Act::Seal => {
                let_go(sim, true);
                let header = RecordHeader { len: SHORT, time: 0, summed: sim.on_disk };
                Ok(self.room.take().map(|mark| sim.topic_rings().seal(&mark, header)).is_some())
            }
            Act::Skip(count) => self.skip(sim, topic, peer, count),
            Act::Subscribe(name) => self.subscribe(sim, topic, peer, name),
            Act::Unsubscribe(name) => Self::unsubscribe(sim, topic, peer, name),
            Act::Read => self.read(sim, topic),
            Act::ReadWaiting => {
                let look = || Some(self.read(sim, topic)).filter(|&found| found != Ok(false));
                until(sim, Condition::records(&topic.area), look).unwrap_or(Ok(false))
            }
            Act::Commit => self.commit(sim, topic),
            Act::Seek(offset) => self.seek(sim, topic, offset),
        };
        require!(
            !was_deleted || act == Act::Seal || done != Ok(true),
            "{act:?} succeeds on a topic that has been deleted"
        );
        if act != Act::Read {
            scan_all(sim.mem.machine);
        }
        done.unwrap_or_else(|halt| {
            excuse(sim, topic, halt);
            false
        })
    }

    fn create(&mut self, sim: &Sim<'_>, peer: u16, name: &str, sizes: TopicSizes) -> bool {
        let create = |number: u64| {
            let charter = Charter { name, sizes, first_offset: FIRST, id: number.wrapping_mul(0x9e37_79b9_7f4a_7c15) };
            sim.topic_admin().create(2 * peer, &charter).ok()?.ok()
        };
        let (Some(topic), is_sure) = alone(sim, create) else { return false };
        book(sim.mem.machine).life(&topic).is_made |= is_sure && !sim.mem.machine.has_failed();
        self.topic = Some(topic);
        true
    }

    fn delete(sim: &Sim<'_>, topic: &TopicLayout, peer: u16) -> Result<bool, Halt> {
        book(sim.mem.machine).life(topic).is_doomed = true;
        sim.topic_admin().delete(2 * peer, topic)?;
        book(sim.mem.machine).life(topic).is_deleted = true;
        Ok(true)
    }

    fn appender(&mut self, sim: &Sim<'_>, topic: &TopicLayout, peer: u16) -> Result<&mut Appender, Halt> {
        match &mut self.appender {
            Some(appender) => Ok(appender),
            none => Ok(none.insert(sim.publishes().appender(topic, peer)?)),
        }
    }

    /// Publishes a record without a sync, and returns its number.
    fn add(sim: &Sim<'_>, appender: &mut Appender, len: usize, at: Option<u64>, waits: bool) -> Result<usize, Halt> {
        let (machine, publishes, topic) = (sim.mem.machine, sim.publishes(), &appender.topic().clone());
        let number = book(machine).draft(topic, len);
        let body = book(machine).records[number].body.clone();
        let earliest = book(machine).life(topic).end;
        loop {
            let mut claim = || {
                let is_quick = !sim.on_disk && at.is_none() && publishes.try_claim(appender, len);
                Some(if is_quick { Ok(()) } else { publishes.claim(appender, len, at) })
                    .filter(|&claimed| claimed != Err(Halt::Full))
            };
            let claimed = if waits { until(sim, Condition::topic_room(&topic.area), claim) } else { claim() };
            if let Err(halt) = claimed.unwrap_or(Err(Halt::Full)) {
                let mut book = book(machine);
                require!(book.records[number].offset.is_none(), "record {number} is refused, and has been read");
                book.records[number].is_void = true;
                book.met.full += u32::from(halt == Halt::Full);
                return Err(halt);
            }
            let mark = *appender.mark();
            guard(sim, &mark, len, true);
            sim.topic_rings().write(&mark, &body);
            let_go(sim, true);
            if let Some(offset) = publishes.commit(appender, len, 0)? {
                require!(offset >= earliest, "record {number} goes before one that was published earlier");
                let mut book = book(machine);
                book.place(topic, offset, number);
                let life = book.life(topic);
                life.end = life.end.max(offset + 1);
                return Ok(number);
            }
            // A reservation is then copied out of its room.
            require!(sim.mem.read(mark.body(), len, |found| found == body), "a void record is overwritten too soon");
            publishes.abandon(appender);
            book(machine).met.void += 1;
            sim.mem.renew_budget();
        }
    }

    fn publish(
        &mut self,
        sim: &Sim<'_>,
        topic: &TopicLayout,
        peer: u16,
        lens: &[usize],
        waits: bool,
    ) -> Result<bool, Halt> {
        let (appender, mut numbers) = (self.appender(sim, topic, peer)?, Vec::new());
        let added = lens
            .iter()
            .try_for_each(|&len| Self::add(sim, appender, len, None, waits).map(|number| numbers.push(number)));
        if sim.on_disk && !numbers.is_empty() {
            sim.publishes().sync(appender)?;
            numbers.iter().for_each(|&number| book(sim.mem.machine).records[number].is_durable = true);
        }
        added.map(|()| true)
    }

    fn skip(&mut self, sim: &Sim<'_>, topic: &TopicLayout, peer: u16, count: u64) -> Result<bool, Halt> {
        let next = book(sim.mem.machine).life(topic).end;
        book(sim.mem.machine).life(topic).gaps.push(next..next + count);
        Self::add(sim, self.appender(sim, topic, peer)?, SHORT, Some(next + count), false).map(|_| true)
    }

    fn reserve(&mut self, sim: &Sim<'_>, topic: &TopicLayout, peer: u16) -> Result<bool, Halt> {
        let mut appender = sim.publishes().appender(topic, peer)?;
        sim.publishes().claim(&mut appender, SHORT, None)?;
        let number = book(sim.mem.machine).draft(topic, SHORT);
        let (mark, body) = (self.room.insert(*appender.mark()), book(sim.mem.machine).records[number].body.clone());
        guard(sim, mark, SHORT, true);
        sim.topic_rings().write(mark, &body);
        Ok(true)
    }

    fn abandon(&mut self, sim: &Sim<'_>, topic: &TopicLayout, peer: u16, len: usize) -> Result<bool, Halt> {
        let appender = self.appender(sim, topic, peer)?;
        sim.publishes().claim(appender, len, None)?;
        guard(sim, appender.mark(), len, true);
        sim.topic_rings().write(appender.mark(), &vec![0xff; len]);
        let_go(sim, true);
        sim.publishes().abandon(appender);
        Ok(true)
    }

    fn subscribe(&mut self, sim: &Sim<'_>, topic: &TopicLayout, peer: u16, name: &'static str) -> Result<bool, Halt> {
        let (machine, admin) = (sim.mem.machine, sim.topic_admin());
        if self.reading.is_some() || self.named.is_some() {
            return Ok(false);
        }
        let (entry, is_sure) = match alone(sim, |_| admin.subscribe(topic, peer, name)) {
            (Ok(Ok(entry)), is_sure) => (entry, is_sure && !machine.has_failed()),
            (Ok(Err(Refused::Halted(halt))), _) => return Err(halt),
            _ => return Ok(false),
        };
        let (key, committed) = (key(sim, entry), machine.peek(entry + named::COMMITTED));
        self.named = Some(key);
        let known = book(machine).life(topic).marks.get(&key).map(|mark| mark.resumes.clone());
        let new = Mark { name, resumes: 0..=u64::MAX, on_disk: 0, is_made: false, is_deleted: false };
        book(machine).life(topic).marks.entry(key).or_insert(new).is_made |= is_sure;

        let reading = admin.resume(topic, entry)?;
        let (offset, resumes) = (reading.mark.offset - reading.missed, known.unwrap_or(0..=u64::MAX));
        require!(resumes.contains(&offset), "{name} resumes at {offset}, and not in {resumes:?}");
        require!(reading.mark.offset >= committed, "{name} resumes at {offset}, having committed up to {committed}");
        self.reading = Some(reading);
        self.require_missed(sim, topic, offset..reading.mark.offset);
        change_mark(sim, topic, key, |mark| (mark.resumes, mark.on_disk) = (offset..=offset, mark.on_disk.max(offset)));
        Ok(true)
    }

    fn unsubscribe(sim: &Sim<'_>, topic: &TopicLayout, peer: u16, name: &'static str) -> Result<bool, Halt> {
        let found = sim.mem.at_once(|| sim.names().find(&topic.area, name)).map(|entry| key(sim, entry.at));
        book(sim.mem.machine).life(topic).doomed.insert(name);
        match sim.topic_admin().unsubscribe(topic, 2 * peer, name) {
            Ok(true) => {
                let mut book = book(sim.mem.machine);
                found
                    .and_then(|key| book.life(topic).marks.get_mut(&key))
                    .into_iter()
                    .for_each(|mark| mark.is_deleted = true);
                Ok(true)
            }
            Err(Refused::Halted(halt)) => Err(halt),
            _ => Ok(false),
        }
    }

    fn borrows(&self, topic: &TopicLayout) -> bool {
        self.named.is_some() && !topic.sizes.drops_oldest
    }

    /// Requires that it may have missed these.
    fn require_missed(&self, sim: &Sim<'_>, topic: &TopicLayout, offsets: std::ops::Range<u64>) {
        if !offsets.is_empty() && sim.mem.at_once(|| sim.catalog().newest_of(topic)).is_some() {
            let overwritten = if self.borrows(topic) { 0 } else { kept(sim, topic) };
            book(sim.mem.machine).require_gap(topic, offsets.start.max(overwritten)..offsets.end);
            book(sim.mem.machine).met.missed += 1;
        }
    }

    fn read(&mut self, sim: &Sim<'_>, topic: &TopicLayout) -> Result<bool, Halt> {
        let (machine, reads, borrows, mut body) = (sim.mem.machine, sim.reads(), self.borrows(topic), Vec::new());
        let_go(sim, false);
        let end = book(machine).life(topic).end;
        let reading = match &mut self.reading {
            Some(reading) => reading,
            // It could not resume.
            None if self.named.is_some() => return Ok(false),
            none => none.insert(reads.seek(topic, Goal::Offset(0))?),
        };
        let expected = reading.mark.offset - reading.missed;
        let found =
            match if borrows { reads.try_borrow(topic, reading) } else { reads.try_copy(topic, reading, &mut body) } {
                Some(header) => Some(header),
                None if reads.is_caught_up(topic, reading) => None,
                None => reads.next(topic, reading, if borrows { Access::Borrow } else { Access::Copy(&mut body) })?,
            };
        let (mark, offset) = (reading.mark, reading.mark.offset);
        require!(
            offset == expected + reading.missed,
            "offset {offset} follows {expected} with {} missed",
            reading.missed
        );
        let Some(header @ RecordHeader { len, .. }) = found else {
            require!(offset >= end, "p{} finds nothing at offset {offset}, which has been published", sim.mem.process);
            return Ok(false);
        };
        reading.pass(header);
        reading.missed = 0;
        self.require_missed(sim, topic, expected..offset);
        if borrows {
            guard(sim, &mark, len, false);
            body = sim.mem.read(mark.body(), len, <[u8]>::to_vec);
            book(machine).met.borrowed += 1;
        }
        book(machine).see(topic, offset, &body);
        Ok(true)
    }

    fn commit(&mut self, sim: &Sim<'_>, topic: &TopicLayout) -> Result<bool, Halt> {
        let (Some(key), Some(reading)) = (self.named, &self.reading) else { return Ok(false) };
        let offset = reading.mark.offset - reading.missed;
        let_go(sim, false);
        sim.advances().newest(topic)?;
        if sim.names().committed(key.0) < offset {
            let widen = |mark: &mut Mark| (*mark.resumes.start()..=offset, mark.on_disk.max(offset));
            change_mark(sim, topic, key, |mark| (mark.resumes, mark.on_disk) = widen(mark));
            sim.names().commit(key.0, offset);
            change_mark(sim, topic, key, |mark| mark.resumes = offset..=offset);
            sim.conditions().signal(Condition::topic_room(&topic.area));
        }
        Ok(true)
    }

    fn seek(&mut self, sim: &Sim<'_>, topic: &TopicLayout, goal: u64) -> Result<bool, Halt> {
        let_go(sim, false);
        loop {
            let end = book(sim.mem.machine).life(topic).end;
            let found = sim.reads().seek(topic, Goal::Offset(goal))?;
            let offset = found.mark.offset;
            require!(offset >= goal.min(end), "a search for offset {goal} ends at {offset}");
            if let Some(key) = self.named {
                change_mark(sim, topic, key, |mark| {
                    (mark.resumes, mark.on_disk) = (0..=offset.max(*mark.resumes.end()), mark.on_disk.max(offset));
                });
                let goes_back = offset < sim.mem.machine.peek(key.0 + named::COMMITTED);
                if !sim.topic_admin().settle(topic, key.0, &found) {
                    continue;
                }
                self.reading = Some(found);
                change_mark(sim, topic, key, |mark| mark.resumes = offset..=offset);
                if goes_back {
                    sim.topic_admin().sync_subscriber(key.0)?;
                    change_mark(sim, topic, key, |mark| mark.on_disk = offset);
                }
            }
            self.reading = Some(found);
            return Ok(true);
        }
    }
}
