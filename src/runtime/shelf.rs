//! Commits that have stepped aside for room, kept so that their steps need not run again.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::job::{Staged, Verdict};
use crate::api::{Envelope, Id, lock};

/// After this long, another process has had the message.
const STALE: Duration = Duration::from_secs(600);

#[derive(Debug)]
struct Entry {
    /// The delivery on which the steps ran. Any but the next may have a different message.
    delivery: u32,
    since: Instant,
    verdict: Verdict,
    staged: Staged,
}

#[derive(Debug, Default)]
pub(super) struct Shelf(Mutex<HashMap<Id, Entry>>);

impl Shelf {
    /// Whether it holds fewer than `bytes`.
    pub fn holds_less_than(&self, bytes: usize) -> bool {
        let mut entries = lock(&self.0);
        entries.retain(|_, entry| entry.since.elapsed() < STALE);
        entries.values().map(|entry| entry.staged.size()).sum::<usize>() < bytes
    }

    pub fn put(&self, message: &Envelope<'_>, verdict: Verdict, staged: Staged) {
        let entry = Entry { delivery: message.delivery_count(), since: Instant::now(), verdict, staged };
        lock(&self.0).insert(message.id(), entry);
    }

    /// What the steps came to, if they ran on the delivery before this one.
    pub fn take(&self, message: &Envelope<'_>) -> Option<(Verdict, Staged)> {
        let before = Some(message.delivery_count() - 1).filter(|&before| before != 0)?;
        let entry = lock(&self.0).remove(&message.id()).filter(|entry| entry.delivery == before)?;
        Some((entry.verdict, entry.staged))
    }
}
