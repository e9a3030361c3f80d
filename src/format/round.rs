//! The words through which peers share syncs. Any values are valid. That of a series of rounds is:
//!
//! ```text
//! | running 1 | streak 5 | number 29 | pages 7 | first page 22 |
//! ```
//!
//! Rounds run one at a time. The pages are those of the next, which is open to new members. The low half is a futex, and
//! changes only when a round begins or ends.

use std::ops::Range;

use super::bits::Field;

const RUNNING: Field = Field::new(0, 1);
/// How many of the latest rounds to have ended have all served their members, saturating.
const STREAK: Field = Field::new(1, 5);
/// The latest round to have begun.
const NUMBER: Field = Field::new(6, 29);
const PAGES: Field = Field::new(35, 7);
const FIRST_PAGE: Field = Field::new(42, 22);

/// The most pages that the word can hold.
pub const MOST_PAGES: usize = PAGES.max() as usize;

/// What has become of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has not begun.
    Open,
    /// Its leader is making its sync.
    Running,
    /// That has succeeded.
    Served,
    /// It has failed, was given up, or is too long ago to tell.
    Lost,
}

/// The state of a series of rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Series(pub u64);

impl Series {
    /// The latest round to have begun.
    pub const fn latest(self) -> u64 {
        NUMBER.get(self.0)
    }

    /// Whether that has yet to end.
    pub const fn is_running(self) -> bool {
        RUNNING.get(self.0) != 0
    }

    /// The pages that the open round must cover.
    pub const fn pages(self) -> Range<usize> {
        let first = FIRST_PAGE.get(self.0) as usize;
        first..first + PAGES.get(self.0) as usize
    }

    /// Whether anyone has joined the open round.
    pub const fn has_members(self) -> bool {
        PAGES.get(self.0) != 0
    }

    /// With a member that needs `pages`, unless the open round would then cover more than `most`.
    pub fn joined(self, pages: &Range<usize>, most: usize) -> Option<Self> {
        let had = if self.has_members() { self.pages() } else { pages.clone() };
        let all = had.start.min(pages.start)..had.end.max(pages.end);
        let fits = (1..=most.min(MOST_PAGES)).contains(&all.len()) && all.start as u64 <= FIRST_PAGE.max();
        fits.then(|| Self(PAGES.set(FIRST_PAGE.set(self.0, all.start as u64), all.len() as u64)))
    }

    /// With the open round running, and a new one open. None was running.
    pub const fn begun(self) -> Self {
        Self(RUNNING.put(1) | STREAK.put(STREAK.get(self.0)) | NUMBER.put(self.latest() + 1))
    }

    /// With the running round over.
    pub fn ended(self, has_served: bool) -> Self {
        let streak = if has_served { STREAK.max().min(STREAK.get(self.0) + 1) } else { 0 };
        Self(STREAK.set(RUNNING.set(self.0, 0), streak))
    }

    /// What has become of the round with this `number`.
    pub fn fate(self, number: u64) -> Fate {
        match NUMBER.ahead(self.latest(), number) {
            -1 => Fate::Open,
            0 if self.is_running() => Fate::Running,
            age if (0..STREAK.get(self.0) as i64).contains(&(age - i64::from(self.is_running()))) => Fate::Served,
            _ => Fate::Lost,
        }
    }
}

/// The bits of a count of arrivals that a plan keeps.
pub const COUNT: Field = Field::new(0, 24);
const FULL_AT: Field = Field::new(24, 24);
const REST: Field = Field::new(48, 8);

/// When the open round should begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The count of arrivals when the last one began.
    pub begun_at: u64,
    /// The count at which it has all whom it expects.
    pub full_at: u64,
    /// How many rounds, from this one on, wait for nobody.
    pub rest: u8,
}

impl Plan {
    /// Reads a plan.
    pub const fn decode(word: u64) -> Self {
        Self { begun_at: COUNT.get(word), full_at: FULL_AT.get(word), rest: REST.get(word) as u8 }
    }

    /// Its word.
    pub const fn encode(self) -> u64 {
        COUNT.put(self.begun_at) | FULL_AT.put(self.full_at) | REST.put(self.rest as u64)
    }

    /// Whether the round should wait, at this count of `arrivals`.
    pub const fn expects_more(self, arrivals: u64) -> bool {
        self.rest == 0 && COUNT.ahead(self.full_at, arrivals) > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_word_held_a_round_is_served_only_by_its_own_success() {
        let mut random = fastrand::Rng::with_seed(1);
        for word in [0, u64::MAX].into_iter().chain((0..10_000).map(|_| random.u64(..))).map(Series) {
            let (number, idle) = (word.latest() + 1, if word.is_running() { word.ended(true) } else { word });
            assert_eq!(
                [word, idle, idle.begun()].map(|word| word.fate(number)),
                [Fate::Open, Fate::Open, Fate::Running]
            );
            for (has_served, fate) in [(true, Fate::Served), (false, Fate::Lost)] {
                let mut later = idle.begun().ended(has_served);
                for _ in 0..STREAK.max() {
                    assert_eq!([later, later.begun()].map(|word| word.fate(number)), [fate; 2]);
                    later = later.begun().ended(true);
                }
                assert_eq!(later.fate(number), Fate::Lost);
            }
        }
    }

    #[test]
    fn a_round_covers_its_members_and_refuses_what_it_cannot_hold() {
        let round = Series(0).joined(&(70..71), 8).and_then(|round| round.joined(&(64..66), 8)).unwrap();
        assert_eq!((round.pages(), round.0 as u32), (64..71, 0));
        assert_eq!(round.joined(&(72..73), 8), None);
        for pages in [3..3, 0..MOST_PAGES + 1, 1 << 22..(1 << 22) + 1] {
            assert_eq!(Series(0).joined(&pages, usize::MAX), None);
        }
    }
}
