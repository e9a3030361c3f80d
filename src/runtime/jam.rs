//! Telling a pipeline that waits for room from one for which no room will come.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::api::{Queue, Stats, lock};
use crate::error::Result;

/// A stage counts as stalled for this long after it last said so, unless it commits.
const LATELY: Duration = Duration::from_secs(3);
/// How long a jam lasts before it ends the pipeline.
const PATIENCE: Duration = Duration::from_secs(3);

/// What stands between a commit and its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outlook {
    /// Messages of the pipeline that are on their way out, and may need the reserve.
    Draining,
    /// Messages of other queues in the store, or results that are kept for a time.
    Crowded,
    /// Only dead letters and the messages of stalled stages, for this long now.
    Jammed(Duration),
}

impl Outlook {
    /// Whether waiting any longer is in vain.
    pub fn is_hopeless(self) -> bool {
        matches!(self, Self::Jammed(time) if time >= PATIENCE)
    }
}

#[derive(Debug, Default)]
struct Stalls {
    /// For each queue, when its stage last found no room.
    stages: HashMap<u16, Instant>,
    /// Since when the store has been jammed, and how many messages it held then.
    jammed: Option<(Instant, usize)>,
    is_overdrawn: bool,
}

/// What the stages of one pipeline know of each other's waits.
#[derive(Debug, Default)]
pub(super) struct Jam(Mutex<Stalls>);

fn live(stats: Stats) -> usize {
    stats.ready + stats.delayed + stats.in_flight
}

impl Jam {
    /// Whether the stage of `queue` has stalled lately.
    pub fn is_stalled(&self, queue: &Queue) -> bool {
        lock(&self.0).stages.get(&queue.number).is_some_and(|when| when.elapsed() < LATELY)
    }

    /// Whether a commit has ever taken the whole reserve, so that other stages may not have their shares.
    pub fn is_overdrawn(&self) -> bool {
        lock(&self.0).is_overdrawn
    }

    /// Notes that a commit which had stalled has found room.
    pub fn clear(&self, queue: &Queue, overdrew: bool) {
        let mut stalls = lock(&self.0);
        (stalls.jammed, stalls.is_overdrawn) = (None, stalls.is_overdrawn || overdrew);
        // Its next commit is likely to need the same.
        if !overdrew {
            stalls.stages.remove(&queue.number);
        }
    }

    /// Notes that the stage of `queue` has no room.
    pub fn stall(&self, queue: &Queue) {
        lock(&self.0).stages.insert(queue.number, Instant::now());
    }

    /// The outlook for `outputs` of the stalled stage of `queue`, given all the `queues` of its pipeline.
    pub fn outlook<'a>(
        &self,
        queue: &Queue,
        outputs: usize,
        queues: impl Iterator<Item = &'a Queue>,
    ) -> Result<Outlook> {
        let (mut stalls, mut stuck) = (lock(&self.0), 0);
        for (number, queue) in queues.map(|queue| (queue.number, queue)).collect::<HashMap<_, _>>() {
            let count = live(queue.stats()?);
            if stalls.stages.get(&number).is_some_and(|when| when.elapsed() < LATELY) {
                stuck += count;
            } else if count != 0 {
                stalls.jammed = None;
                return Ok(Outlook::Draining);
            }
        }
        let (all, spare) = (queue.store().stats()?, queue.shared().arena.now().sizes().spare_slots as usize);
        let will_lapse = all.results != 0 && queue.store().queues()?.iter().any(|queue| queue.keep_results().is_some());
        if (live(all) > stuck || will_lapse) && stuck + all.dead + outputs <= queue.store().capacity() + spare {
            stalls.jammed = None;
            return Ok(Outlook::Crowded);
        }
        stalls.jammed.take_if(|jammed| jammed.1 != stuck + all.dead);
        Ok(Outlook::Jammed(stalls.jammed.get_or_insert((Instant::now(), stuck + all.dead)).0.elapsed()))
    }
}
