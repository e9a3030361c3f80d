//! What the ledger knows of each queue: who may change it, what may come in, and what its totals must be.

use quoit::engine::parts::totals::{Figures, Total};
use quoit::format::directory::{Settings, area};
use quoit::format::gate::{Phase, QueueId};
use quoit::format::header;
use quoit::format::word::{Ending, PROMOTED, State};

use super::ledger::{Ledger, NEVER};
use super::machine::{Machine, fail, require};
use super::script::Version;

/// One queue, from the moment at which it wins its name until its entry has another.
#[derive(Clone, Debug)]
pub struct Life {
    pub name: &'static str,
    pub generation: u64,
    /// Its settings, each with the step at which it got them.
    pub versions: Vec<(u64, Version)>,
    /// The oldest of those that a power cut may leave.
    pub kept: usize,
    /// Whether its creation has returned.
    pub is_made: bool,
    /// Whether a forced delete has begun, and so may take its messages.
    pub is_doomed: bool,
    /// Once it is deleted, whether that was by force.
    pub deleted: Option<bool>,
    /// Whether its deletion has returned.
    pub is_gone: bool,
    /// Since when it must refuse what begins to come in.
    closed: u64,
    /// Whether a consumer has been told that nothing more will come.
    is_drained: bool,
    /// When its limit last changed, or a doubt about its totals was raised or settled.
    counted: u64,
    /// Messages that have come in, and that have been finished, have expired, and have been dropped and removed.
    /// `None` once a count may have been lost, or be an earlier queue's.
    pub totals: Option<[u64; 5]>,
}

impl Life {
    /// The queue that an entry has now.
    pub fn new(machine: &Machine, queue: u16, name: &'static str) -> Self {
        let (gate, now) = (machine.gate(queue), machine.now.get());
        Self {
            name,
            generation: gate.generation,
            versions: vec![(now, machine.version(queue))],
            kept: 0,
            is_made: false,
            is_doomed: false,
            deleted: None,
            is_gone: false,
            closed: if gate.closed { now } else { NEVER },
            is_drained: false,
            counted: now,
            totals: (gate.generation == 1).then_some([0; 5]),
        }
    }

    pub fn latest(&self) -> &Version {
        &self.versions[self.versions.len() - 1].1
    }

    /// Each version that it has had since `step`.
    pub fn since(&self, step: u64) -> impl Iterator<Item = &Version> {
        let first = self.versions.iter().rposition(|version| version.0 < step).unwrap_or(0);
        self.versions[first..].iter().map(|version| &version.1)
    }

    /// The same for its settings for deliveries.
    pub fn settings_since(&self, step: u64) -> impl Iterator<Item = Settings> {
        self.since(step).map(|version| version.terms.settings)
    }

    /// Notes that the edit which made the version at `index` has returned.
    pub fn edited(&mut self, index: usize, closes: bool, now: u64) {
        self.kept = self.kept.max(index);
        if closes && self.versions[index..].iter().all(|version| version.1.closed) {
            self.closed = self.closed.min(now);
        }
    }
}

impl Ledger {
    /// The queue that is in an entry, or was last.
    pub fn life(&self, queue: u16) -> &Life {
        self.lives[usize::from(queue)].as_ref().unwrap_or_else(|| fail(format!("entry {queue} has never had a queue")))
    }

    /// Whether any queue keeps results.
    pub fn keeps_results(&self) -> bool {
        self.lives.iter().flatten().any(|life| life.latest().terms.keep_results != 0)
    }

    pub fn life_mut(&mut self, queue: u16) -> &mut Life {
        self.lives[usize::from(queue)].as_mut().unwrap_or_else(|| fail(format!("entry {queue} has never had a queue")))
    }

    /// The queue `id`, unless it has been deleted.
    pub fn living(&self, id: QueueId) -> Option<&Life> {
        let life = self.lives[usize::from(id.number)].as_ref();
        life.filter(|life| life.generation == id.generation && life.deleted.is_none())
    }

    /// Notes that a process has written to the gate or a setting of an entry.
    pub fn entry_written(&mut self, machine: &Machine, process: usize, queue: u16) {
        let (gate, intent) = (machine.gate(queue), &mut self.intents[process]);
        let Some(life) = self.lives[usize::from(queue)].as_mut().filter(|life| life.generation == gate.generation)
        else {
            return self.entry_filled(machine, process, queue);
        };
        let (old, new, now) = (*life.latest(), machine.version(queue), machine.now.get());
        if old != new {
            let is_asked = intent.edits.is_some_and(|(id, change)| id == machine.id(queue) && change.to(old) == new);
            require!(is_asked, "p{process} changes queue {queue} in a way that it was not asked to");
            life.versions.push((now, new));
            if old.terms.intake.limit != new.terms.intake.limit {
                life.counted = now;
            }
            if !new.closed {
                (life.closed, life.is_drained) = (NEVER, false);
            }
        }
        if intent.edits.is_some_and(|(id, change)| id.number == queue && change.to(new) == new) {
            intent.version = Some(life.versions.len() - 1);
        }
        let is_over = matches!(gate.phase, Phase::Deleted | Phase::Free);
        require!(is_over || life.deleted.is_none(), "p{process} brings queue {queue} back");
        if is_over && life.deleted.is_none() {
            let asked = intent.deletes.filter(|asked| asked.0 == machine.id(queue));
            require!(asked.is_some(), "p{process} deletes queue {queue} unasked");
            (life.deleted, intent.hit) = (asked.map(|asked| asked.1), true);
            // Its outcomes go with it.
            self.messages.iter_mut().filter(|message| message.queue == queue).for_each(|it| it.kept_until = None);
        }
        if gate.phase == Phase::Free || life.deleted == Some(false) {
            let left = self.present().find(|(_, message)| message.state.queue() == Some(queue));
            require!(left.is_none(), "queue {queue} is gone, and has message {:?}", left.map(|left| left.0));
        }
    }

    fn entry_filled(&mut self, machine: &Machine, process: usize, queue: u16) {
        let old = self.lives[usize::from(queue)].as_ref();
        require!(old.is_none_or(|old| old.deleted.is_some()), "p{process} overwrites queue {queue}");
        if machine.gate(queue).phase == Phase::Decided {
            let Some(name) = self.intents[process].creates else { fail(format!("p{process} makes a queue unasked")) };
            let has_twin = self.lives.iter().flatten().any(|life| life.name == name && life.deleted.is_none());
            require!(!has_twin, "two queues are called {name}");
            self.lives[usize::from(queue)] = Some(Life::new(machine, queue, name));
        }
    }

    /// Notes that a doubt about a queue's totals has been raised or settled.
    pub fn doubt_written(&mut self, machine: &Machine, queue: u16) {
        self.lives[usize::from(queue)].iter_mut().for_each(|life| life.counted = machine.now.get());
    }

    /// Notes that a forced delete of a queue begins.
    pub fn doom(&mut self, id: QueueId) {
        if self.living(id).is_some() {
            self.life_mut(id.number).is_doomed = true;
            for &number in self.slots.iter().flatten() {
                let message = &mut self.messages[number];
                message.is_doomed |= message.state.queue().unwrap_or(message.queue) == id.number;
            }
        }
    }

    /// Notes that a consumer which began to look at `began` has been told that a queue has drained.
    pub fn drained(&mut self, process: usize, id: QueueId, began: u64) {
        if self.living(id).is_some_and(|life| life.since(began).all(|version| version.closed)) {
            let waits = self.findable(process, id.number).next().map(|found| found.0);
            require!(waits.is_none(), "queue {} has drained, but {waits:?} waits", id.number);
            self.life_mut(id.number).is_drained = true;
        }
    }

    /// Checks a message that has just come into `queue` from the state `old`, and counts it.
    pub(super) fn arrive(&mut self, machine: &Machine, process: usize, number: usize, old: State, queue: u16) {
        let (message, entry) = (&mut self.messages[number], usize::from(queue));
        let began = if old.queue().is_some() { self.intents[process].began.0 } else { message.born };
        if let Some(source) = old.queue() {
            message.generations[entry] = self.handles[process][entry].unwrap_or(0);
            self.count_end(source, Ending::Finished);
        } else {
            self.claim_key(number, machine.wall.get());
        }
        let life = self.life_mut(queue);
        life.totals.iter_mut().for_each(|totals| totals[0] += 1);
        let (is_doomed, message) = (life.is_doomed, &mut self.messages[number]);
        (message.is_doomed, message.entered) = (message.is_doomed || is_doomed, began..machine.now.get());

        let (life, generation) = (self.life(queue), self.messages[number].generations[entry]);
        let is_its_own = generation == life.generation && generation == machine.gate(queue).generation;
        require!(is_its_own, "message {number} comes to a later queue than it was sent to");
        let may_linger = life.deleted == Some(true) && machine.gate(queue).phase == Phase::Deleted;
        require!(life.deleted.is_none() || may_linger, "message {number} comes to a queue that is gone");
        require!(began < life.closed, "message {number} comes to a queue that is closed");
        require!(!life.is_drained, "message {number} comes to a queue that has drained");
        self.require_limit(machine, queue, began);
    }

    /// A limit holds for whatever begins to come in while the totals are not in doubt.
    fn require_limit(&self, machine: &Machine, queue: u16, began: u64) {
        let (life, checked) = (self.life(queue), machine.build.geo.details(queue) + area::CHECKED);
        let limit = life.latest().terms.intake.limit as usize;
        if limit == 0 || began <= life.counted || machine.peek(checked) != machine.peek(header::DOUBTS) {
            return;
        }
        let held = self.present().filter(|(_, message)| message.state.queue() == Some(queue));
        // One that was on its way may have been let in under a higher limit.
        let held = held.filter(|(_, message)| !message.entered.contains(&life.counted)).count();
        let may_replace = self.messages.iter().any(|message| message.commit.is_some() && message.spec.queue == queue);
        require!(held <= limit + usize::from(may_replace), "queue {queue} holds {held}, over its limit of {limit}");
    }

    pub(super) fn count_end(&mut self, queue: u16, ending: Ending) {
        let index = match ending {
            Ending::Finished | Ending::Unstored => 1,
            Ending::Expired => 2,
            Ending::Dropped => 3,
            Ending::Removed => 4,
        };
        self.life_mut(queue).totals.iter_mut().for_each(|totals| totals[index] += 1);
    }

    /// Whether `process` may drop a message that was in the state `old`: it is the oldest of the lowest priority.
    pub(super) fn may_drop(&self, process: usize, number: usize, old: State) -> bool {
        let (State::Ready(place) | State::Parked(place)) = old else { return false };
        let (intent, message) = (&self.intents[process], &self.messages[number]);
        if intent.drops != Some(QueueId { number: place.queue, generation: self.life(place.queue).generation }) {
            return false;
        }
        for (other, waiting) in self.findable_since(process, place.queue, intent.began.0) {
            let (its, mine) = (waiting.standing, message.standing);
            let goes_first = its.level < mine.level || (its.level == mine.level && its.until < mine.from);
            require!(!goes_first, "message {number} is dropped before message {other}");
        }
        place.level != PROMOTED
    }

    /// Whether a message that was in the state `old` is a dead letter whose stay is over.
    pub(super) fn has_outstayed(&self, process: usize, old: State, wall: u64) -> bool {
        let State::Dead { queue, since, .. } = old else { return false };
        let mut stays = self.life(queue).since(self.intents[process].began.0).map(|version| version.terms.keep_dead);
        stays.any(|stay| stay != 0 && since + stay <= wall)
    }

    /// Checks the totals of a queue in which nothing is under way, and its count of those that it has let in.
    pub fn require_totals(&self, queue: u16, figures: Figures, admitted: u64) {
        let (life, held) = (self.life(queue), || self.present().filter(|found| found.1.state.queue() == Some(queue)));
        let is_aside = |state| matches!(state, State::Delayed { .. } | State::Dead { .. });
        let due = (held().count() as i64, held().filter(|found| is_aside(found.1.state)).count() as u64);
        let found = (figures.present(), figures.get(Total::Aside));
        require!(found == due, "queue {queue} counts {found:?} messages and messages aside, not {due:?}");
        let let_in = admitted.wrapping_sub(figures.left()) as i64;
        let is_limited = life.latest().terms.intake.limit != 0;
        require!(!is_limited || let_in == due.0, "queue {queue} counts {let_in} against its limit, not {}", due.0);
        let [finished, expired, dropped, removed] =
            [Total::Finished, Total::Expired, Total::Dropped, Total::Removed].map(|total| figures.get(total));
        let found = [figures.entered(), finished, expired, dropped, removed];
        let is_exact = life.totals.is_none_or(|due| due == found) || self.killed.contains(&true);
        require!(is_exact, "queue {queue} has the totals {found:?}, not {:?}", life.totals);
    }
}
