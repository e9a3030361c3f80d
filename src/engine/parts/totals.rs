//! Counting what comes into each queue, and what leaves it.
//!
//! A peer counts its own pushes and finishes with plain stores. All else is a locked addition. A count follows its change,
//! so a kill in between loses it. Every recovery therefore raises a *doubt*, which a [recount](crate::engine::repair::recount) settles.

use super::actor::Actor;
use super::put;
use crate::engine::Machine;
use crate::engine::machine::{Pair, Words};
use crate::format::directory::area;
use crate::format::header;
use crate::format::inside::Inside;
use crate::format::word::{Count, Ending, State, Tally};

/// Something that a queue counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    /// Pushes straight into a ring.
    Pushed,
    /// Finishes, and forwards to other queues.
    Finished,
    /// Messages that came in another way: delayed, committed, forwarded or imported.
    Brought,
    /// Messages that joined a ring after a move or a delay.
    Relinked,
    /// Deliveries that ended in failure.
    Failed,
    /// Ends of a time to live, or of a dead letter's stay.
    Expired,
    /// Messages that were dropped for room.
    Dropped,
    /// Removals.
    Removed,
    /// Messages that are delayed or dead now. It alone also falls.
    Aside,
}

const TOTALS: usize = Total::Aside as usize + 1;

/// A queue's totals since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures([u64; TOTALS]);

impl Figures {
    /// One of them.
    pub const fn get(&self, total: Total) -> u64 {
        self.0[total as usize]
    }

    fn sum(&self, totals: &[Total]) -> u64 {
        totals.iter().fold(0, |sum, &total| sum.wrapping_add(self.get(total)))
    }

    /// Messages that have come in.
    pub fn entered(&self) -> u64 {
        self.sum(&[Total::Pushed, Total::Brought])
    }

    /// Messages that have left.
    pub fn left(&self) -> u64 {
        self.sum(&[Total::Finished, Total::Expired, Total::Dropped, Total::Removed])
    }

    /// Messages that have joined the back of a ring.
    pub fn arrivals(&self) -> u64 {
        self.sum(&[Total::Pushed, Total::Relinked])
    }

    /// Messages that are there. It can be a little out, and even negative, while they move.
    pub fn present(&self) -> i64 {
        self.entered().wrapping_sub(self.left()) as i64
    }
}

/// A word that only one actor writes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter(pub(super) Inside);

const fn is_aside(state: State) -> bool {
    matches!(state, State::Delayed { .. } | State::Dead { .. })
}

view! {
    /// The queues' totals.
    Totals, totals
}

impl<M: Machine> Totals<'_, M> {
    fn at(self, queue: u16, offset: usize) -> usize {
        self.arena.geo.details(queue) + offset
    }

    /// The actor's own counter for `total`, which is pushes or finishes, if it has one.
    #[inline]
    pub fn counter(self, actor: &Actor, queue: u16, total: Total) -> Option<Counter> {
        let (geo, number) = (&self.arena.geo, actor.number());
        let has_one = number.is_multiple_of(2) && number / 2 < geo.counting_peers();
        has_one.then(|| Counter(geo.inside(geo.counters(queue, number / 2) + usize::from(total == Total::Finished))))
    }

    /// Adds one to such a counter.
    #[inline(always)]
    pub fn tick(self, Counter(at): Counter) {
        // Relaxed: an actor's bit or mark goes after it, and that is what a recount reads first.
        let word = self.arena.mem.inside(at);
        word.store(0, word.load(0, Pair::Relaxed).wrapping_add(1), Pair::Relaxed);
    }

    /// Counts a push or a finish by `actor`.
    #[inline(always)]
    pub fn count(self, actor: &Actor, queue: u16, total: Total) {
        match actor.finishes {
            (its, Some(counter)) if its == queue && total == Total::Finished => self.tick(Counter(counter)),
            _ => self.count_anywhere(actor, queue, total),
        }
    }

    /// Counts a finish by an actor that has no counter of its own.
    #[inline(always)]
    pub fn count_handed(self, queue: u16) {
        self.arena.mem.add(self.at(queue, area::TOTALS + Total::Finished as usize), 1, Pair::Relaxed);
    }

    /// Has `actor` keep its counter of finishes in `queue` at hand, unless it has another's.
    pub fn keep_at_hand(self, actor: &mut Actor, queue: u16) {
        if actor.finishes.1.is_none() {
            actor.finishes = (queue, self.counter(actor, queue, Total::Finished).map(|counter| counter.0));
        }
    }

    #[inline(never)]
    fn count_anywhere(self, actor: &Actor, queue: u16, total: Total) {
        self.counter(actor, queue, total).map_or_else(|| self.add(queue, total, 1), |counter| self.tick(counter));
    }

    /// Adds to any total, for anyone.
    pub fn add(self, queue: u16, total: Total, amount: i64) {
        if amount != 0 && queue < self.arena.regions().areas() {
            self.arena.mem.add(self.at(queue, area::TOTALS + total as usize), amount as u64, Pair::Relaxed);
        }
    }

    /// Counts a change of state that is no plain push, take or ending.
    pub(super) fn changed(self, from: State, to: State) {
        let Some(queue) = to.queue() else { return };
        if from.queue() != Some(queue) {
            from.queue().into_iter().for_each(|source| self.add(source, Total::Finished, 1));
            self.add(queue, Total::Brought, 1);
        }
        if is_aside(to) != is_aside(from) {
            self.add(queue, Total::Aside, if is_aside(to) { 1 } else { -1 });
            // The next change may undo that, and raise no other total.
            self.upset(queue);
        }
        match (from, to) {
            (State::Moving(_) | State::Delayed { .. }, State::Ready(_)) => self.add(queue, Total::Relinked, 1),
            (State::Moving(owed), State::Moving(plan)) if owed.count == Count::Owed => {
                self.add(queue, Total::Failed, matches!(plan.tally, Tally::Failure | Tally::Retry).into());
            }
            _ => {}
        }
    }

    /// Counts the end of a message that was in the state `from`.
    pub(super) fn ended(self, from: State, ending: Ending) {
        let Some(queue) = from.queue() else { return };
        let total = match ending {
            Ending::Finished | Ending::Unstored => Total::Finished,
            Ending::Removed => Total::Removed,
            Ending::Expired => Total::Expired,
            Ending::Dropped => Total::Dropped,
        };
        self.add(queue, Total::Aside, -i64::from(is_aside(from)));
        self.add(queue, total, 1);
    }

    /// The totals of every queue that an area has had.
    fn all_time(self, queue: u16) -> [u64; TOTALS] {
        let (mem, geo) = (&self.arena.mem, &self.arena.geo);
        let mut totals: [u64; TOTALS] = mem.load_many(self.at(queue, area::TOTALS));
        for peer in 0..geo.counting_peers() {
            for (total, own) in totals.iter_mut().zip(mem.load_many::<2>(geo.counters(queue, peer))) {
                *total = total.wrapping_add(own);
            }
        }
        totals
    }

    /// The totals of a queue that exists.
    pub fn figures(self, queue: u16) -> Figures {
        let baselines: [u64; TOTALS] = self.arena.mem.load_many(self.at(queue, area::BASELINES));
        let totals = self.all_time(queue);
        Figures(std::array::from_fn(|index| totals[index].wrapping_sub(baselines[index])))
    }

    /// Starts a new queue's totals from zero. No counter is cleared, since a paused peer may yet store to its own.
    /// So they are in doubt if the area has had another queue.
    pub(super) fn begin(self, queue: u16, is_reused: bool) {
        let baselines = self.all_time(queue);
        self.arena.mem.store_many(self.at(queue, area::BASELINES), baselines);
        self.begin_admitting(queue);
        if is_reused { self.doubt(queue) } else { self.settle(queue, self.doubts()) }
    }

    /// How many messages left the earlier queues of an area. The words for a limit count on from that, so a store that
    /// was meant for one of those is only too low.
    pub fn left_before(self, queue: u16) -> u64 {
        Figures(self.arena.mem.load_many(self.at(queue, area::BASELINES))).left()
    }

    /// Whether a queue that has let so many in has `limit` or more.
    fn is_at(self, queue: u16, admitted: u64, limit: u32) -> bool {
        let (mem, at) = (&self.arena.mem, self.at(queue, area::LEFT));
        let is_full = |left: u64| admitted.wrapping_sub(left) as i64 >= limit.into();
        is_full(mem.load(at, Pair::Relaxed)) && {
            let left = Figures(self.all_time(queue)).left();
            // A late store only lowers it, which costs others this sum.
            put(mem, at, left);
            is_full(left)
        }
    }

    /// Whether `queue` holds `limit` messages, with those that are on their way in.
    pub fn is_full(self, queue: u16, limit: u32) -> bool {
        self.is_at(queue, self.admitted(queue), limit)
    }

    /// How many messages a queue with a limit has let in.
    pub fn admitted(self, queue: u16) -> u64 {
        self.arena.mem.load(self.at(queue, area::ADMITTED), Pair::Relaxed)
    }

    /// Lets one more in, unless it is full.
    pub(super) fn admit(self, queue: u16, limit: u32) -> bool {
        let mut admitted = self.admitted(queue);
        while !self.is_at(queue, admitted, limit) {
            if self.readmit(queue, admitted, admitted.wrapping_add(1)) {
                return true;
            }
            admitted = self.admitted(queue);
        }
        false
    }

    /// Replaces that count, if it is still `from`.
    pub fn readmit(self, queue: u16, from: u64, to: u64) -> bool {
        self.arena.mem.cas(self.at(queue, area::ADMITTED), from, to, Pair::Relaxed).is_ok()
    }

    /// Takes back an admission that was not used.
    pub fn unadmit(self, queue: u16) {
        self.arena.mem.add(self.at(queue, area::ADMITTED), u64::MAX, Pair::Relaxed);
        self.upset(queue);
    }

    /// Spoils any recount of `queue` that is under way.
    pub fn upset(self, queue: u16) {
        if queue < self.arena.regions().areas() {
            // Pairs with `upsets`: a recount that begins after this sees the count that came before it.
            self.arena.mem.add(self.at(queue, area::UPSETS), 1, Pair::Hint);
        }
    }

    /// How often that has happened.
    pub fn upsets(self, queue: u16) -> u64 {
        self.arena.mem.load(self.at(queue, area::UPSETS), Pair::Hint)
    }

    /// Puts that count in step with the totals, for a queue that is getting a limit.
    pub fn begin_admitting(self, queue: u16) {
        let (figures, before) = (self.figures(queue), self.left_before(queue));
        let counts = [figures.entered(), figures.left()].map(|count| count.wrapping_add(before));
        self.arena.mem.store_many(self.at(queue, area::ADMITTED), counts);
    }

    /// Counts a message that a taker has passed, since it waits for its group.
    pub fn count_behind(self, queue: u16) {
        self.arena.mem.add(self.at(queue, area::BEHIND), 1, Pair::Relaxed);
    }

    /// A number that changes with each of those.
    pub fn behind(self, queue: u16) -> u64 {
        self.arena.mem.load(self.at(queue, area::BEHIND), Pair::Relaxed)
    }

    /// How many doubts there have been.
    pub fn doubts(self) -> u64 {
        self.arena.mem.load(header::DOUBTS, Pair::Hint)
    }

    /// Has every queue recounted.
    pub fn doubt_all(self) {
        self.arena.mem.add(header::DOUBTS, 1, Pair::Hint);
    }

    /// Has one recounted, for its editor.
    pub fn doubt(self, queue: u16) {
        self.settle(queue, self.doubts().wrapping_sub(1));
    }

    /// Notes that a queue's totals were right after so many `doubts`, for its editor.
    pub fn settle(self, queue: u16, doubts: u64) {
        self.arena.mem.store(self.at(queue, area::CHECKED), doubts, Pair::Hint);
    }

    /// Whether its totals may be out.
    pub fn is_in_doubt(self, queue: u16) -> bool {
        self.arena.mem.load(self.at(queue, area::CHECKED), Pair::Hint) != self.doubts()
    }

    /// For a rebuild: any total may be out, or be from another moment than the rest.
    pub fn reset(self) {
        self.doubt_all();
        for queue in 0..self.arena.regions().areas() {
            put(&self.arena.mem, self.at(queue, area::LEFT), 0);
            self.doubt(queue);
        }
    }
}
