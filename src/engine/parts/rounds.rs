//! Rounds, in which one peer's sync serves all who are waiting for the disk.
//!
//! Whoever wants a sync while a round is running joins the next, and sleeps. Whoever finds none running, and nobody else
//! [expected](super::gathering), leads the next: it begins that by a CAS, syncs all that its members need, and ends it by another.
//! A member that is not served syncs alone. So a round only ever saves a sync, and anyone may give one up.

use std::ops::Range;
use std::time::Duration;

use super::put;
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::bits::Field;
use crate::format::header;
use crate::format::round::{Fate, MOST_PAGES, Series};

/// The longest that a member waits for one round. It waits for two at most: the one before its own, and its own.
const WAIT: Duration = Duration::from_millis(50);
/// The longest that it waits for those who are expected, before it begins its own.
const GATHER: Duration = Duration::from_micros(200);
/// The most pages that a round for slots covers. Those between its members' may be dirty with anyone's messages.
pub const WIDEST: usize = 64;

/// The words that must reach the disk, or `None` for the whole store.
type Dirty = Option<Range<usize>>;

/// What a peer [remembers](crate::engine::Host::memo) from one sync to the next.
#[derive(Clone, Copy, Debug)]
struct Memo {
    /// How many had enrolled before it last knew that no write had failed.
    enrolled: u64,
    /// Zero if it has had company. Otherwise, the syncs until it next leads a round, for others to find it by.
    lone: u64,
}

impl Memo {
    const ENROLLED: Field = Field::new(0, 48);
    const LONE: Field = Field::new(48, 15);
    const IS_KEPT: u64 = 1 << 63;

    fn decode(word: u64) -> Option<Self> {
        (word & Self::IS_KEPT != 0).then(|| Self { enrolled: Self::ENROLLED.get(word), lone: Self::LONE.get(word) })
    }

    const fn encode(self) -> u64 {
        Self::IS_KEPT | Self::ENROLLED.put(self.enrolled) | Self::LONE.put(self.lone)
    }
}

/// A peer's part in a round.
#[derive(Clone, Copy, Debug)]
enum Part {
    /// It has begun the round that was open in this word. The flag says whether others may have joined that.
    Leader(Series, bool),
    /// Another's sync has done for it.
    Served,
    /// It must sync for itself.
    Alone,
    /// The same, since the members in this word are too far from it.
    Apart(Series),
}

/// The bit of the futex that the members of a round sleep on.
const fn bit(number: u64) -> u32 {
    1 << (number % 32)
}

view! {
    /// The rounds of syncs.
    Rounds, rounds
}

impl<M: Machine> Rounds<'_, M> {
    /// Lets `peer` share syncs. From now on its own syncs report every write that fails.
    pub fn enrol(self, peer: u16) {
        if self.memo(peer).is_none() {
            let enrolled = Memo::ENROLLED.get(self.arena.mem.add(header::ENROLLED, 1, Pair::Round).wrapping_add(1));
            self.arena.mem.set_memo(peer, Memo { enrolled, lone: 1 }.encode());
        }
    }

    fn memo(self, peer: u16) -> Option<Memo> {
        Memo::decode(self.arena.mem.memo(peer))
    }

    /// Whether `peer` met others in its latest sync.
    pub fn has_company(self, peer: u16) -> bool {
        self.memo(peer).is_some_and(|memo| memo.lone == 0)
    }

    fn enrolled(self) -> u64 {
        Memo::ENROLLED.get(self.arena.mem.load(header::ENROLLED, Pair::Round))
    }

    /// Whether any leader hears of every failure that this peer would. A newcomer is not told of one that someone else has
    /// heard of, and that one may have died before it could record it.
    fn trusts_leaders(self, memo: Memo) -> bool {
        memo.enrolled == self.enrolled() || !self.arena.obeys(Rule::DistrustNewcomers)
    }

    fn get(self, at: usize) -> Series {
        Series(self.arena.mem.load(at, Pair::Round))
    }

    fn change(self, at: usize, from: Series, to: Series) -> Result<(), Series> {
        self.arena.mem.cas(at, from.0, to.0, Pair::Round).map_err(Series)
    }

    fn page_words(self) -> usize {
        self.arena.geo.sizes().align as usize / 8
    }

    /// The series that serves `words`, and their pages. A host may have to sync the whole file for any beyond the first slots.
    fn series_for(self, words: &Dirty) -> (usize, Range<usize>) {
        match words.as_ref().filter(|words| words.end <= self.arena.geo.slots_end()) {
            Some(words) => {
                (header::SLOT_ROUNDS, words.start / self.page_words()..words.end.div_ceil(self.page_words()))
            }
            None => (header::FILE_ROUNDS, 0..1),
        }
    }

    /// What the leader of the round that is open in `series` must sync, if it needs its `own` words.
    fn cover(self, at: usize, series: Series, own: Dirty) -> Dirty {
        let (pages, own) = (series.pages(), own.filter(|_| at == header::SLOT_ROUNDS)?);
        if !self.arena.obeys(Rule::CoverMembers) {
            return Some(own);
        }
        let (start, end) = (pages.start * self.page_words(), pages.end * self.page_words());
        Some(start.min(own.start)..end.min(self.arena.geo.slots_end()).max(own.end))
    }

    /// Puts `words` on the disk: by calling `sync` once, for them or for more, or by waiting for a peer that does.
    pub fn share(self, peer: u16, words: Dirty, sync: impl FnOnce(Dirty) -> Result<(), Fault>) -> Result<(), Fault> {
        let Some(mut memo) = self.memo(peer) else { return sync(words) };
        let (at, pages) = self.series_for(&words);
        let part = self.join(at, &pages, &mut memo);
        let enrolled = self.enrolled();
        let synced = match part {
            Part::Served => Ok(()),
            Part::Alone => sync(words),
            Part::Apart(series) => sync(words).inspect(|()| self.scrap(at, series)),
            Part::Leader(series, has_members) => {
                let words = if has_members { self.cover(at, series, words) } else { words };
                let synced = self.arena.gathering().around(at, || sync(words));
                let has_followers = self.end(at, series.latest() + 1, synced.is_ok(), has_members);
                memo.lone = if has_members || has_followers { 0 } else { 1 + 4 * u64::from(M::PATIENCE) };
                synced
            }
        };
        if synced.is_ok() && !matches!(part, Part::Served) {
            memo.enrolled = enrolled;
        }
        self.arena.mem.set_memo(peer, memo.encode());
        synced
    }

    /// Joins the open round, and waits until it is that one's leader or knows its fate.
    fn join(self, at: usize, pages: &Range<usize>, memo: &mut Memo) -> Part {
        let most = if self.arena.obeys(Rule::ShareOnlyNearby) { WIDEST } else { MOST_PAGES };
        if pages.len() > most {
            memo.lone = 1;
            return Part::Alone;
        }
        let mut series = self.get(at);
        // A lone peer mostly writes nothing here, since each sync of the whole file would then have one more page.
        if memo.lone > 1 && !series.is_running() && !series.has_members() {
            memo.lone -= 1;
            return Part::Alone;
        }
        memo.lone = 0;
        self.arena.gathering().arrive(at);
        loop {
            let Some(joined) = series.joined(pages, most) else { return Part::Apart(series) };
            let waits = (series.is_running() || self.arena.gathering().expects_more(at)) && self.trusts_leaders(*memo);
            if series.is_running() && !waits {
                return Part::Alone;
            }
            // Even if it changes nothing, this is what publishes a member's stores to its leader.
            match self.change(at, series, if waits { joined } else { joined.begun() }) {
                Ok(()) if waits => return self.wait(at, joined, *memo),
                Ok(()) => return Part::Leader(joined, series.has_members()),
                Err(found) => series = found,
            }
        }
    }

    /// For a member of the round that is open in `series`.
    fn wait(self, at: usize, mut series: Series, memo: Memo) -> Part {
        let is_later = self.arena.obeys(Rule::AwaitLaterRound) || !series.is_running();
        let (number, mut may_gather) = (series.latest() + u64::from(is_later), true);
        loop {
            match series.fate(number) {
                Fate::Served if self.trusts_leaders(memo) => return Part::Served,
                Fate::Served | Fate::Lost => return Part::Alone,
                Fate::Open if !series.is_running() && may_gather && self.arena.gathering().expects_more(at) => {
                    self.arena.mem.wait_for_change(at, series.0 as u32, bit(number), GATHER);
                    may_gather = !self.arena.obeys(Rule::GatherOnce);
                }
                Fate::Open if !series.is_running() => {
                    if self.change(at, series, series.begun()).is_ok() {
                        return Part::Leader(series, true);
                    }
                }
                Fate::Open | Fate::Running => {
                    let has_changed = self.arena.mem.wait_for_change(at, series.0 as u32, bit(number), WAIT);
                    if !has_changed && self.arena.obeys(Rule::GiveUpOnLeader) {
                        self.end(at, series.latest(), false, true);
                    }
                }
            }
            series = self.get(at);
        }
    }

    /// Ends a round, unless someone else has. Says whether anyone has joined the next.
    fn end(self, at: usize, number: u64, has_synced: bool, has_members: bool) -> bool {
        let (arena, mut series) = (self.arena, self.get(at));
        let has_served = has_synced || !arena.obeys(Rule::ServeOnlyIfSynced);
        loop {
            if series.fate(number) != Fate::Running && (arena.obeys(Rule::EndOwnRound) || !series.is_running()) {
                return true;
            }
            match self.change(at, series, series.ended(has_served)) {
                Ok(()) => break,
                Err(found) => series = found,
            }
        }
        if has_members {
            arena.mem.wake(at, u32::MAX, bit(number));
        }
        if series.has_members() && arena.obeys(Rule::WakeNextLeader) {
            arena.mem.wake(at, 1, bit(number + 1));
        }
        series.has_members()
    }

    /// Gives up both rounds of a `series` that has stood still for a whole sync. Its members may be dead, and would keep
    /// everyone else out.
    fn scrap(self, at: usize, series: Series) {
        if series.has_members() && self.change(at, series, series.ended(false).begun().ended(false)).is_ok() {
            self.arena.mem.wake(at, u32::MAX, u32::MAX);
        }
    }

    /// The slot that is next for a persistent push which shares its sync. It may be in use, or out of range.
    pub fn draw_slot(self) -> u32 {
        self.arena.mem.add(header::SHARED_SLOT, 1, Pair::Relaxed) as u32
    }

    /// Makes those go on from `slot`.
    pub fn move_to(self, slot: u32) {
        self.arena.mem.store(header::SHARED_SLOT, slot.into(), Pair::Relaxed);
    }

    /// For a rebuild: ends every round.
    pub fn reset(self) {
        for at in [header::SLOT_ROUNDS, header::FILE_ROUNDS] {
            put(&self.arena.mem, at, 0);
            self.arena.gathering().reset(at);
        }
        put(&self.arena.mem, header::SHARED_SLOT, 0);
    }
}
