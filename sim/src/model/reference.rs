//! The reference: a list of messages, and the documented effect of each operation on it.

use std::cmp::Reverse;
use std::time::Duration;

use quoit::format::sizes::FRONT_BYTES;
use quoit::format::sizes::Sizes;
use quoit::{DeadReason, Envelope, Id, Outcome, Queue, QueueOptions, State, WhenFull};

use super::letter::{Letter, Sieve};

/// A window or a stay that no run outlasts.
pub const STAY: Duration = Duration::from_secs(300);

/// A queue's name and first settings.
pub struct Rules {
    pub name: &'static str,
    pub fifo: bool,
    pub max_attempts: Option<u32>,
}

pub const QUEUES: [Rules; 3] = [
    Rules { name: "jobs", fifo: false, max_attempts: Some(3) },
    Rules { name: "ordered", fifo: true, max_attempts: None },
    Rules { name: "fragile", fifo: false, max_attempts: Some(1) },
];

/// A queue's settings now, and those of its totals that no record shows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub max_attempts: Option<u32>,
    pub limit: Option<usize>,
    pub drops_oldest: bool,
    pub closed: bool,
    pub fair: bool,
    /// Whether its window for de-duplication keys is zero.
    pub forgets_keys: bool,
    pub keeps_results: bool,
    /// Messages that were forwarded to another queue.
    forwarded: u64,
    failed: u64,
}

impl Terms {
    pub fn new(rules: &Rules) -> Self {
        Self { max_attempts: rules.max_attempts, ..Self::default() }
    }

    pub fn when_full(&self) -> WhenFull {
        if self.drops_oldest { WhenFull::DropOldest } else { WhenFull::Wait }
    }

    pub fn window(&self) -> Duration {
        if self.forgets_keys { Duration::ZERO } else { STAY }
    }

    pub fn stay(&self) -> Option<Duration> {
        self.keeps_results.then_some(STAY)
    }

    /// What declares such a queue.
    pub fn options(&self, rules: &Rules) -> QueueOptions {
        QueueOptions::new()
            .fifo(rules.fifo)
            .max_attempts(self.max_attempts)
            .limit(self.limit)
            .when_full(self.when_full())
            .fair(self.fair)
            .dedup_window(self.window())
            .keep_results(self.stay())
    }

    /// Checks that `found` has these settings.
    pub fn require(&self, found: &Queue) {
        let settings = (found.max_attempts(), found.limit(), found.when_full(), found.is_closed());
        assert_eq!(settings, (self.max_attempts, self.limit, self.when_full(), self.closed));
        assert_eq!(
            (found.is_fair(), found.dedup_window(), found.keep_results()),
            (self.fair, self.window(), self.stay())
        );
    }
}

/// Sorts into delivery order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Promoted(Reverse<u64>),
    Level(Reverse<u8>, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Life {
    Ready,
    Delayed(Duration),
    /// With the consumer of this number, by the take with this stamp.
    InFlight(usize, u64),
    Dead(DeadReason),
    Over(Outcome),
}

/// Whether the outcome of a message that is over is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keeping {
    No,
    /// Its queue began to keep results later, while a ticket or a lost holder still kept the outcome.
    Perhaps,
    Yes,
}

/// Where a holder sends a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Place,
    /// To the back of its level, after a delay that may be zero.
    Back(Duration),
    Queue(usize),
    Dead,
}

/// Whether a delivery counts as a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    None,
    Failure,
    /// A failure to which `max_attempts` does not apply.
    Retry,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub id: Id,
    pub letter: Letter,
    pub queue: usize,
    pub life: Life,
    pub place: Place,
    /// When it was last delayed or made a dead letter.
    pub aside: u64,
    /// Deliveries that have ended.
    pub deliveries: u32,
    pub failures: u32,
    pub note: Option<String>,
    /// Tickets and unsettled deliveries. They keep its room in use after it is over.
    pub users: usize,
    /// The length of each run of blocks that it may own.
    pub runs: Vec<usize>,
    /// Whether it may sit in a slot that is reserved for priority 10.
    pub urgent: bool,
    /// Whether it is in the totals of its queue, which has not been deleted since.
    pub is_counted: bool,
    /// Whether it was removed to make room.
    pub is_dropped: bool,
    pub has_had_ticket: bool,
    /// When it last went to the end of its group.
    pub joined: u64,
    /// The queue that it was pushed to, unless that has been deleted.
    pub origin: Option<usize>,
    pub keeping: Keeping,
    /// The progress text of its latest delivery.
    pub progress: Option<String>,
}

impl Record {
    pub fn state(&self) -> Option<State> {
        match self.life {
            Life::Ready => Some(State::Ready),
            Life::Delayed(_) => Some(State::Delayed),
            Life::InFlight(..) => Some(State::InFlight),
            Life::Dead(_) => Some(State::Dead),
            Life::Over(_) => None,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match &self.life {
            Life::Over(outcome) => Some(outcome.clone()),
            Life::Dead(reason) => Some(Outcome::Dead(*reason, self.note.clone())),
            _ => None,
        }
    }

    /// Checks that `found` is this message.
    pub fn require(&self, found: &Envelope<'_>) {
        assert_eq!((found.id(), found.destination()), (self.id, QUEUES[self.queue].name), "expected {self:?}");
        self.letter.require(found);
        let deliveries = self.deliveries + u32::from(matches!(self.life, Life::InFlight(..)));
        assert_eq!((found.delivery_count(), found.requeue_count()), (deliveries, self.failures), "{self:?}");
        assert_eq!(found.note(), self.note.as_deref(), "{self:?}");
    }
}

/// Every message that was ever pushed. An index into `records` names one.
pub struct Reference {
    pub sizes: Sizes,
    /// Whether the input uses groups, de-duplication keys, fair shares, kept results and progress texts.
    pub is_keyed: bool,
    pub records: Vec<Record>,
    /// How often the store has grown, and how often its heap has. No run of blocks lies across such a joint.
    pub growths: usize,
    pub joints: usize,
    pub terms: [Terms; QUEUES.len()],
    /// The queue and the run of blocks of a reservation that is open.
    pub reserved: Option<(usize, usize)>,
    clock: u64,
}

impl Reference {
    pub fn new(sizes: Sizes, is_keyed: bool) -> Self {
        let terms = QUEUES.each_ref().map(Terms::new);
        Self { sizes, is_keyed, records: Vec::new(), growths: 0, joints: 0, terms, reserved: None, clock: 0 }
    }

    pub fn stamp(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// The messages of `queue` in `state`, in the order of a listing.
    pub fn listing(&self, queue: usize, state: State, sieve: &Sieve) -> Vec<usize> {
        let wanted =
            |record: &Record| record.queue == queue && record.state() == Some(state) && sieve.passes(&record.letter);
        let mut found: Vec<usize> = (0..self.records.len()).filter(|&index| wanted(&self.records[index])).collect();
        found.sort_by_key(|&index| match &self.records[index] {
            Record { life: Life::Delayed(delay), aside, .. } => (*delay, *aside, None),
            Record { life: Life::Dead(_), aside, .. } => (Duration::ZERO, *aside, None),
            record => (Duration::ZERO, 0, Some(record.place)),
        });
        found
    }

    /// The messages of a group in `queue`, in its order.
    pub fn members(&self, queue: usize, group: &str) -> Vec<usize> {
        let is_member =
            |record: &Record| (record.queue, record.letter.group) == (queue, Some(group)) && record.outcome().is_none();
        let mut found: Vec<usize> = (0..self.records.len()).filter(|&index| is_member(&self.records[index])).collect();
        found.sort_by_key(|&index| self.records[index].joined);
        found
    }

    /// Whether an earlier message of its group has to go first.
    pub fn must_wait(&self, index: usize) -> bool {
        let Record { queue, letter, .. } = &self.records[index];
        letter.group.is_some_and(|group| self.members(*queue, group).iter().skip(1).any(|&member| member == index))
    }

    /// The ready messages that need not wait, in strict order.
    pub fn takeable(&self, queue: usize, sieve: &Sieve) -> Vec<usize> {
        self.listing(queue, State::Ready, sieve).into_iter().filter(|&index| !self.must_wait(index)).collect()
    }

    /// Those of such messages that may come next: the first, or in a fair queue the first of any level.
    pub fn heads(&self, queue: usize, takeable: &[usize]) -> Vec<usize> {
        let level = |index: usize| match self.records[index].place {
            Place::Level(level, _) => Some(level),
            Place::Promoted(_) => None,
        };
        let mut heads = takeable.to_vec();
        heads.dedup_by_key(|index| level(*index));
        if !self.terms[queue].fair || heads.first().is_some_and(|&first| level(first).is_none()) {
            heads.truncate(1);
        }
        heads
    }

    /// The message by which `queue` knows a de-duplication key.
    pub fn known(&self, queue: usize, key: Option<&str>) -> Option<usize> {
        let has_it = |record: &Record| key.is_some() && (record.origin, record.letter.dedup) == (Some(queue), key);
        let latest = self.records.iter().rposition(has_it);
        latest.filter(|&index| self.records[index].state().is_some() || !self.terms[queue].forgets_keys)
    }

    /// How many messages `queue` has, with one that is reserved.
    pub fn held(&self, queue: usize) -> usize {
        let present = self.records.iter().filter(|record| record.queue == queue && record.state().is_some());
        present.count() + usize::from(self.reserved.is_some_and(|reserved| reserved.0 == queue))
    }

    /// By how many `queue` would be over its limit with so many `more`.
    pub fn excess(&self, queue: usize, more: usize) -> usize {
        self.terms[queue].limit.map_or(0, |limit| (self.held(queue) + more).saturating_sub(limit))
    }

    /// The messages that `queue` would drop, in that order.
    pub fn droppable(&self, queue: usize) -> Vec<usize> {
        let rank = |index: usize| match self.records[index].place {
            Place::Level(level, stamp) => Some((level.0, stamp, index)),
            Place::Promoted(_) => None,
        };
        let mut ranks: Vec<_> =
            self.listing(queue, State::Ready, &Sieve::default()).into_iter().filter_map(rank).collect();
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| rank.2).collect()
    }

    /// Whether `queue` is closed, and nothing more will come of it for `consumer`.
    pub fn has_drained(&self, queue: usize, consumer: usize) -> bool {
        let is_work = |record: &Record| match record.life {
            Life::Ready | Life::Delayed(_) => true,
            Life::InFlight(holder, _) => holder != consumer,
            Life::Dead(_) | Life::Over(_) => false,
        };
        self.terms[queue].closed && !self.records.iter().any(|record| record.queue == queue && is_work(record))
    }

    /// The messages of `queue` that were pushed, finished, dropped and removed, and its failures.
    pub fn totals(&self, queue: usize) -> [u64; 5] {
        let Terms { forwarded, failed, .. } = self.terms[queue];
        let mut totals = [forwarded, forwarded, 0, 0, failed];
        for record in self.records.iter().filter(|record| record.queue == queue && record.is_counted) {
            totals[0] += 1;
            match record.life {
                Life::Over(Outcome::Removed) => totals[if record.is_dropped { 2 } else { 3 }] += 1,
                Life::Over(_) => totals[1] += 1,
                _ => {}
            }
        }
        totals
    }

    pub fn push(&mut self, id: Id, queue: usize, letter: Letter) -> usize {
        assert!(self.records.iter().all(|record| record.id != id), "{id} was given out twice");
        let (index, delay) = (self.records.len(), letter.delay);
        let joined = self.stamp();
        self.records.push(Record {
            id,
            queue,
            life: Life::Ready,
            place: Place::Level(Reverse(0), 0),
            aside: 0,
            deliveries: 0,
            failures: 0,
            note: None,
            users: 0,
            runs: vec![self.content_blocks(letter.size_bound())],
            urgent: letter.priority == Some(10),
            is_counted: true,
            is_dropped: false,
            has_had_ticket: false,
            joined,
            origin: Some(queue),
            keeping: Keeping::No,
            progress: None,
            letter,
        });
        self.send_back(index, delay);
        index
    }

    /// To the back of its level, after `delay`.
    pub fn send_back(&mut self, index: usize, delay: Duration) {
        let (stamp, record) = (self.stamp(), &mut self.records[index]);
        let level = record.letter.priority.filter(|_| !QUEUES[record.queue].fifo).unwrap_or(5);
        (record.place, record.aside) = (Place::Level(Reverse(level), stamp), stamp);
        record.life = if delay.is_zero() { Life::Ready } else { Life::Delayed(delay) };
    }

    pub fn bury(&mut self, index: usize, reason: DeadReason) {
        let (stamp, record) = (self.stamp(), &mut self.records[index]);
        (record.life, record.aside) = (Life::Dead(reason), stamp);
    }

    /// Ends a delivery that does not finish its message.
    pub fn settle(&mut self, index: usize, route: Route, blame: Blame) {
        let (stamp, record) = (self.stamp(), &mut self.records[index]);
        record.deliveries += 1;
        record.failures += u32::from(blame != Blame::None);
        let terms = &mut self.terms[record.queue];
        terms.failed += u64::from(blame != Blame::None);
        if blame == Blame::Failure && terms.max_attempts.is_some_and(|limit| record.failures >= limit) {
            return self.bury(index, DeadReason::MaxAttempts);
        }
        match route {
            Route::Place => record.life = Life::Ready,
            Route::Back(delay) => self.send_back(index, delay),
            Route::Queue(queue) => {
                if queue != record.queue {
                    (terms.forwarded, record.joined) = (terms.forwarded + 1, stamp);
                }
                (record.queue, record.failures) = (queue, 0);
                self.send_back(index, Duration::ZERO);
            }
            Route::Dead => self.bury(index, DeadReason::Rejected),
        }
    }

    pub fn promote(&mut self, index: usize) -> bool {
        let (stamp, record) = (self.stamp(), &mut self.records[index]);
        let waits = matches!(record.life, Life::Ready | Life::Delayed(_));
        if waits {
            (record.life, record.place) = (Life::Ready, Place::Promoted(Reverse(stamp)));
        }
        waits
    }

    pub fn requeue(&mut self, index: usize) -> bool {
        let (stamp, record) = (self.stamp(), &mut self.records[index]);
        match record.life {
            Life::InFlight(..) => record.deliveries += 1,
            Life::Dead(_) => (record.failures, record.joined) = (0, stamp),
            Life::Delayed(_) => {}
            Life::Ready | Life::Over(_) => return false,
        }
        self.send_back(index, Duration::ZERO);
        true
    }

    /// Ends a message, other than by dropping it.
    pub fn end(&mut self, index: usize, outcome: Outcome) {
        let record = &mut self.records[index];
        record.life = Life::Over(outcome);
        record.keeping = if self.terms[record.queue].keeps_results { Keeping::Yes } else { Keeping::No };
    }

    pub fn remove(&mut self, index: usize) -> bool {
        let present = self.records[index].state().is_some();
        if present {
            self.end(index, Outcome::Removed);
        }
        present
    }

    // Room. The reserves and fragmentation leave a band in which either answer is right.

    pub fn inline(&self) -> usize {
        self.sizes.slot_size as usize - 64
    }

    pub fn content_blocks(&self, bytes: usize) -> usize {
        if bytes <= self.inline() { 0 } else { bytes.div_ceil(self.sizes.block_size as usize) }
    }

    /// Bytes of note that fit in a slot's front, and in its tail.
    pub fn note_rooms(&self) -> [usize; 2] {
        let front = self.inline().min(FRONT_BYTES);
        [front, self.inline() - front].map(|bytes| bytes.saturating_sub(8))
    }

    /// Blocks for an update, a result or a note.
    pub fn attachment_blocks(&self, bytes: usize) -> usize {
        (bytes + 16).div_ceil(self.sizes.block_size as usize)
    }

    fn residents(&self) -> impl Iterator<Item = &Record> {
        self.records
            .iter()
            .filter(|record| record.state().is_some() || record.users != 0 || record.keeping == Keeping::Yes)
    }

    fn possible_residents(&self) -> impl Iterator<Item = &Record> {
        let lingers = |record: &&Record| record.keeping == Keeping::Perhaps && record.users == 0;
        self.residents().chain(self.records.iter().filter(lingers))
    }

    /// Whether `slots` more messages, and each of `runs`, must be given room, however the heap is fragmented.
    pub fn surely_fits(&self, slots: usize, runs: &[usize]) -> bool {
        let used = self.possible_residents().count() + usize::from(self.reserved.is_some());
        let owned = self
            .possible_residents()
            .flat_map(|record| &record.runs)
            .chain(self.reserved.iter().map(|reserved| &reserved.1));
        let mut taken: Vec<usize> = owned.copied().filter(|&run| run != 0).collect();
        (slots == 0 || used + slots <= self.sizes.capacity as usize)
            && runs.iter().all(|&run| {
                let gap = (self.sizes.blocks as usize)
                    .saturating_sub(taken.iter().sum())
                    .div_ceil(taken.len() + self.joints + 1);
                taken.push(run);
                run <= gap
            })
    }

    /// Whether a push must be refused for want of a slot.
    pub fn surely_full(&self, urgent: bool) -> bool {
        let ordinary = self.residents().filter(|record| !record.urgent).count() + usize::from(self.reserved.is_some());
        let Sizes { capacity, urgent_slots, spare_slots, .. } = self.sizes;
        (!urgent && ordinary >= capacity as usize)
            || self.residents().count() >= (capacity + urgent_slots + spare_slots) as usize
    }
}
