//! What the dashboard knows: the latest survey of each queue, and its history.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::{Error, Id, Snapshot, Standing, Stats, Store, Survey};

use super::lags::{self, Lag};
use crate::json::Record;
use crate::terminal::preview;
use crate::topics::Scope;

/// Refreshes that are remembered: a column each, on a wide terminal.
const HISTORY: usize = 400;
/// Characters that are kept of a body or a reason.
const EXCERPT: usize = 200;
/// Characters that are kept of a group.
const GROUP: usize = 24;
/// Holders whose message is read.
const HOLDERS: usize = 64;
/// Reading a message pins it, which slows its finish by a little. One that is held this long is in no hurry.
const LINGERING: Duration = Duration::from_secs(1);
/// The longest that one refresh goes on reading messages, which may be large. The next reads more.
const READING: Duration = Duration::from_millis(10);

/// A queue between two refreshes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Messages a second that became ready.
    pub entered: f64,
    /// Messages a second that stopped being ready: taken, removed or expired.
    pub left: f64,
    pub ready: f64,
}

impl Sample {
    fn between(before: &Survey, after: &Survey, span: Duration) -> Self {
        let growth = after.stats.ready as f64 - before.stats.ready as f64;
        // A message that goes back to its old place is no arrival.
        let entered = (after.arrivals.saturating_sub(before.arrivals) as f64).max(growth);
        let seconds = span.as_secs_f64();
        Self { entered: entered / seconds, left: (entered - growth) / seconds, ready: after.stats.ready as f64 }
    }
}

#[derive(Debug)]
pub struct Watched {
    pub survey: Survey,
    /// Newest first.
    pub history: VecDeque<Sample>,
}

/// What is shown of a message. The text is escaped.
#[derive(Debug)]
pub struct Excerpt {
    /// The body, after the group if there is one.
    pub body: String,
    pub progress: Option<String>,
    pub reason: String,
    pub failures: u32,
}

impl Excerpt {
    fn of(message: &Snapshot) -> Self {
        let reason = preview(Record::reason(message).unwrap_or_default().trim_end(), EXCERPT);
        let group = message.group().map(|group| format!("({}) ", preview(group, GROUP))).unwrap_or_default();
        Self {
            body: group + &preview(message.body(), EXCERPT),
            progress: None,
            reason,
            failures: message.requeue_count(),
        }
    }
}

#[derive(Debug)]
pub struct Model {
    pub store: Store,
    pub scope: Scope,
    pub lags: Vec<Lag>,
    pub queues: Vec<Watched>,
    pub selected: usize,
    /// Only its figures for the whole store count.
    pub usage: Stats,
    pub interval: Duration,
    /// Of the selected queue's messages in flight, and of its dead letters. Each is read once.
    pub held: HashMap<Id, Excerpt>,
    pub dead: HashMap<Id, Excerpt>,
    /// When each holder's quietest message was first seen. A holder that reports progress is never silent for long.
    first_seen: HashMap<Id, Instant>,
    surveyed: Instant,
}

impl Model {
    pub fn new(store: Store, scope: Scope) -> Self {
        Self {
            store,
            scope,
            lags: Vec::new(),
            queues: Vec::new(),
            selected: 0,
            usage: Stats::default(),
            interval: Duration::ZERO,
            held: HashMap::new(),
            dead: HashMap::new(),
            first_seen: HashMap::new(),
            surveyed: Instant::now(),
        }
    }

    pub fn refresh(&mut self) -> Result<()> {
        if !self.store.is_read_only() {
            self.store.maintain()?;
        }
        let mut surveys = self.store.survey()?;
        let now = Instant::now();
        let span = now - std::mem::replace(&mut self.surveyed, now);
        self.usage = surveys.first().map_or_else(|| self.store.stats(), |survey| Ok(survey.stats))?;
        surveys.retain(|survey| self.scope.has_queue(survey.queue.name()));
        self.lags = lags::after(&self.lags, &self.scope.topics(&self.store)?, span);

        let chosen = self.queues.get(self.selected).map(|watched| watched.survey.queue.name().to_owned());
        let named = |watched: Watched| (watched.survey.queue.name().to_owned(), watched);
        let mut known: HashMap<_, _> = self.queues.drain(..).map(named).collect();
        for mut survey in surveys {
            survey.holdings.sort_by(|a, b| (&a.holder.name, a.holder.pid).cmp(&(&b.holder.name, b.holder.pid)));
            let mut history = VecDeque::new();
            if let Some(before) = known.remove(survey.queue.name()) {
                history = before.history;
                history.push_front(Sample::between(&before.survey, &survey, span));
                history.truncate(HISTORY);
            }
            self.queues.push(Watched { survey, history });
        }
        // Queues come and go, and the selection stays with its own.
        let place = self.queues.iter().position(|watched| Some(watched.survey.queue.name()) == chosen.as_deref());
        self.selected = place.unwrap_or(self.selected);
        self.select(0)
    }

    /// Moves the selection by `step` queues, as far as there are any.
    pub fn select(&mut self, step: isize) -> Result<()> {
        self.selected = self.selected.saturating_add_signed(step).min(self.queues.len().saturating_sub(1));
        self.read_messages()
    }

    fn read_messages(&mut self) -> Result<()> {
        let Some(Watched { survey, .. }) = self.queues.get(self.selected) else { return Ok(()) };
        let now = Instant::now();
        let holdings = || survey.holdings.iter().take(HOLDERS);
        let since = |id: Id| (id, self.first_seen.get(&id).copied().unwrap_or(self.surveyed));
        self.first_seen = holdings().map(|holding| since(holding.quietest)).collect();
        let lingering = holdings()
            .filter(|holding| {
                holding.holder.silent_for.max(self.surveyed - self.first_seen[&holding.quietest]) >= LINGERING
            })
            .map(|holding| holding.quietest)
            .collect();
        for (ids, excerpts) in [(&lingering, &mut self.held), (&survey.newest_dead, &mut self.dead)] {
            excerpts.retain(|id, _| ids.contains(id));
            for &id in ids {
                if !excerpts.contains_key(&id) && now.elapsed() < READING {
                    match survey.queue.get(id) {
                        Err(Error::Deleted { .. }) => return Ok(()),
                        found => excerpts.extend(found?.map(|message| (id, Excerpt::of(&message)))),
                    }
                }
            }
        }
        // These change, and reading them takes no pin.
        for (&id, excerpt) in &mut self.held {
            excerpt.progress = match self.store.standing(id)? {
                Standing::Running(text) => text.map(|text| preview(text, EXCERPT)),
                _ => None,
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_count_what_became_ready_and_what_left() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::options().capacity(64).heap(1024).create(dir.path().join("q")).unwrap();
        let queue = store.create_queue("q").unwrap();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        let survey = || store.survey().unwrap().remove(0);
        let sample = |before: &Survey| Sample::between(before, &survey(), Duration::from_secs(2));

        let before = survey();
        // Several laps of the rings.
        for number in 0..1000 {
            producer.push(quoit::Message::new("a").priority(1 + number % 3)).unwrap();
            if number >= 10 {
                consumer.take().unwrap().finish().unwrap();
            }
        }
        assert_eq!(sample(&before), Sample { entered: 500.0, left: 495.0, ready: 10.0 });

        let (held, before) = (consumer.take().unwrap(), survey());
        held.release().unwrap();
        assert_eq!(sample(&before), Sample { entered: 0.5, left: 0.0, ready: 10.0 });
    }
}
