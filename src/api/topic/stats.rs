//! What a topic holds, and who lags.

use super::handle::Topic;
use crate::engine::ops::topic::read::Goal;
use crate::error::Result;

/// What [`Topic::stats`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicStats {
    /// The offset of the oldest record that is kept.
    pub first_offset: u64,
    /// The offset that the next record will get. For a topic that began at 0, that is how many have been published.
    pub next_offset: u64,
    /// Bytes of its size that the records which are kept take.
    pub used: usize,
    /// Its named subscribers, in the order of their names.
    pub subscribers: Vec<SubscriberStats>,
}

/// How far a named subscriber has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriberStats {
    /// Its name.
    pub name: String,
    /// The offset of the first record that it has not committed.
    pub offset: u64,
    /// How many records have been published from there on.
    pub lag: u64,
    /// The process that has it open, if one has.
    pub pid: Option<u32>,
}

impl Topic {
    /// Its offsets, and those of its subscribers. This reads at most 256 KiB of its records.
    pub fn stats(&self) -> Result<TopicStats> {
        let (arena, layout) = (self.shared().arena()?, &self.layout);
        let describe = |entry| {
            let (name, offset) = (arena.names().name(entry)?, arena.names().committed(entry.at));
            let pid = entry.tenancy.peer().and_then(|peer| arena.peers().describe(2 * peer)).map(|found| found.1);
            Some(SubscriberStats { name, offset, lag: 0, pid })
        };
        let mut subscribers: Vec<_> = arena.names().live(&layout.area).filter_map(describe).collect();
        let seek = |offset| arena.reads().seek(layout, Goal::Offset(offset)).map_err(|halt| self.error(halt));
        let (first, next) = (seek(0)?.mark, seek(u64::MAX)?.mark);
        for subscriber in &mut subscribers {
            let least = if layout.sizes.drops_oldest { 0 } else { first.offset };
            subscriber.lag = next.offset.saturating_sub(subscriber.offset.max(least));
        }
        subscribers.sort_by(|one, other| one.name.cmp(&other.name));
        let used = 8 * next.position.saturating_sub(first.position).min(layout.sizes.ring) as usize;
        Ok(TopicStats { first_offset: first.offset, next_offset: next.offset, used, subscribers })
    }

    /// Says who holds the room, for a message to people after [`Error::Full`](crate::Error::Full): the subscriber that lags most.
    pub fn why_full(&self) -> Result<String> {
        let mut behind = self.stats()?.subscribers;
        behind.retain(|subscriber| subscriber.lag != 0 && !self.layout.sizes.drops_oldest);
        behind.sort_by_key(|subscriber| std::cmp::Reverse(subscriber.lag));
        let Some(SubscriberStats { name, lag, pid, .. }) = behind.first() else {
            return Ok("no subscriber lags now; records that are being written may hold the room".into());
        };
        let records = if *lag == 1 { "record" } else { "records" };
        let state = pid.map_or("is not open".into(), |pid| format!("is open in process {pid}"));
        let others = match behind.len() - 1 {
            0 => String::new(),
            1 => "; 1 more lags".into(),
            more => format!("; {more} more lag"),
        };
        Ok(format!("subscriber {name:?} is {lag} {records} behind, and {state}{others}"))
    }
}
