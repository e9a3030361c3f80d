//! What ought to be true of each message, kept outside the store.
//!
//! Processes say what they are about to do, and the machine reports each change of a state word, which `changes` judges.

use std::ops::Range;

use quoit::format::directory::queue::SOLO;
use quoit::format::gate::QueueId;
use quoit::format::record::Identity;
use quoit::format::steps::Dimension;
use quoit::format::word::{Ending, Move, PROMOTED, Place, State, Verb, Word};

use super::lives::Life;
use super::machine::{Machine, require};
use super::runs::{Arrivals, Reached};
use super::script::{Change, SETTINGS, Spec};
use super::ties::{Keyed, Line};

/// The step of something that has not happened.
pub const NEVER: u64 = u64::MAX;
/// The most processes in a trial.
pub const PROCESSES: usize = 10;

/// Bytes that no other `salt` gives.
pub fn noise(salt: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(salt).fill(&mut bytes);
    bytes
}

/// Whether a body passes the filter.
pub fn is_marked(body: &[u8]) -> bool {
    body.first() == Some(&1)
}

/// A message's place in line, as the steps between which it got that place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub level: u8,
    pub from: u64,
    pub until: u64,
    /// When its listing began. A message that is taken from its holder may return as far forward as this.
    pub began: u64,
}

impl Standing {
    pub(super) fn is_ahead_of(self, other: Self) -> bool {
        let earlier = if self.level == PROMOTED { other.until < self.from } else { self.until < other.from };
        self.level > other.level || (self.level == other.level && earlier)
    }
}

/// What a power cut must leave of a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Promised {
    pub kept: bool,
    /// Whether a persistent duplicate of it has returned.
    pub vouched: bool,
    /// A queue that it must not be back in.
    pub left: Option<u16>,
    /// Whether its outcome must stay, if that is kept.
    pub outcome: bool,
    pub gone: bool,
    pub dead: bool,
    /// The oldest version of its body.
    pub version: usize,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub spec: Spec,
    /// Known once it is published or staged.
    pub id: Option<Identity>,
    /// Each body that it has had, with its extension.
    pub bodies: Vec<Vec<u8>>,
    /// Whether its bytes have been damaged on purpose.
    pub damaged: bool,
    pub state: State,
    pub queue: u16,
    /// By entry, the generation of the queue that it was sent to there.
    pub generations: [u64; SETTINGS.len()],
    /// The steps in which it was on its way into its queue.
    pub entered: Range<u64>,
    /// Whether it has been in a queue since a forced delete of that began.
    pub is_doomed: bool,
    pub standing: Standing,
    /// When its first push began.
    pub born: u64,
    /// Since when takers must be able to find it.
    pub findable: u64,
    /// Whether it was added to a run, and has not left that position.
    pub is_appended: bool,
    /// The process whose solo actor has marked it, and so is bound to take it. Other takers may pass it.
    pub withheld: Option<usize>,
    /// When its latest move began, and the plan.
    pub moved: (u64, Option<Move>),
    /// How often it has been moved to anywhere but its old place.
    pub reshuffles: u32,
    /// The process that last set out to list it or to arm its timer, until its operation returns.
    pub lister: Option<usize>,
    /// When that operation returned.
    pub armed: u64,
    pub due: Option<u64>,
    /// Its last delay: when that was due, and its place in line then.
    pub timer: (u64, Standing),
    /// Whether its delay is over, and its listing is not.
    pub releasing: bool,
    /// Since when it has been delayed in its place, holding up those behind it.
    pub blocks: u64,
    pub expiry: Option<u64>,
    pub deliveries: u32,
    pub failures: u32,
    /// Its latest delivery.
    pub turn: usize,
    pub ending: Option<Ending>,
    pub result: Vec<u8>,
    /// The commit that it is an output of.
    pub commit: Option<usize>,
    pub promised: Promised,
    pub line: Line,
    /// The queue that it has been forwarded from, if it has a group.
    pub left: Option<u16>,
    /// The queue that it was pushed to.
    pub home: QueueId,
    pub keyed: Keyed,
    /// Whether its id has been given for a duplicate.
    pub is_relied_on: bool,
    /// The time of its end.
    pub ended_at: Option<u64>,
    /// The time until which its outcome must be kept.
    pub kept_until: Option<u64>,
    /// Whether its result has found no room, or a power cut may have taken that.
    pub may_lack_result: bool,
}

impl Message {
    /// Whether it has ended, or is bound to.
    pub fn is_over(&self) -> bool {
        self.ending.is_some() || matches!(self.state, State::Committed(plan) if plan.verb == Verb::Finish)
    }

    pub fn body(&self) -> &[u8] {
        &self.bodies[self.bodies.len() - 1]
    }
}

/// One delivery.
#[derive(Clone, Debug)]
pub struct Turn {
    pub message: usize,
    pub holder: usize,
    /// The monotonic time of the last report, or earlier.
    pub reported: u64,
    /// The state that ended it, and whether that was the holder's own settlement.
    pub closed: Option<(State, bool)>,
    /// The state in which its move ended.
    pub landed: Option<State>,
    /// The progress texts that its holder has begun to leave.
    pub texts: Vec<Vec<u8>>,
    /// How many of them there were when a report last succeeded.
    pub shown: usize,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub input: usize,
    pub outputs: Vec<usize>,
    pub durable: bool,
    /// Whether the input goes to another queue.
    pub forwards: bool,
    /// What becomes of the input, once that is decided.
    pub decided: Option<Move>,
    /// Whether the caller was told that it succeeded.
    pub returned: bool,
}

/// What a process is doing.
#[derive(Clone, Debug, Default)]
pub struct Intent {
    /// The step and the monotonic time at which it began.
    pub began: (u64, u64),
    /// When it last claimed a slot.
    pub claimed: u64,
    /// The step at which it last made a new message ready, and the slot, the message and its place.
    pub published: Option<(u64, u32, usize, Place)>,
    /// Messages that it is about to publish or stage, last first.
    pub drafts: Vec<usize>,
    /// It takes, and whether only marked messages.
    pub takes: Option<bool>,
    /// The turn that it acts on.
    pub turn: Option<usize>,
    pub update: Option<Vec<u8>>,
    pub result: Option<Vec<u8>>,
    pub due: Option<u64>,
    pub keeps_place: bool,
    pub commit: Option<usize>,
    /// The message that it removes, promotes or requeues.
    pub target: Option<usize>,
    /// Whether it has changed its target.
    pub hit: bool,
    pub reports: bool,
    pub parts: bool,
    /// The name of the queue that it makes.
    pub creates: Option<&'static str>,
    /// The queue that it changes, and the version of that in which it last saw its change.
    pub edits: Option<(QueueId, Change)>,
    pub version: Option<usize>,
    /// The queue that it deletes, and whether by force.
    pub deletes: Option<(QueueId, bool)>,
    /// Whether it removes what is left of deleted queues.
    pub clears: bool,
    /// The queue that it drops messages of.
    pub drops: Option<QueueId>,
    /// The events that it has numbered.
    pub events: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub topics: super::topics::Book,
    pub messages: Vec<Message>,
    pub turns: Vec<Turn>,
    pub commits: Vec<Commit>,
    /// By slot, the message that is there.
    pub slots: Vec<Option<usize>>,
    pub intents: [Intent; PROCESSES],
    pub killed: [bool; PROCESSES],
    /// By entry, the queue that is there, or was last.
    pub lives: [Option<Life>; SETTINGS.len()],
    /// By process and entry, the generation of the queue that it has opened.
    pub handles: [[Option<u64>; SETTINGS.len()]; PROCESSES],
    /// Each growth that has returned.
    pub sizes: Vec<(Dimension, u64)>,
    /// The latest that the wall clock has been before a step back.
    pub latest_wall: u64,
    /// The last step at which a message stopped holding up its queue.
    pub unblocked: [u64; SETTINGS.len()],
    /// A bit for each actor that has set a mark while a queue's solo word named it, and has not cleared it.
    pub solo_marks: u64,
    /// The last step at which one of those was cleared.
    pub unmarked: u64,
    /// Sleeps that found work only by timing out.
    pub rescues: u32,
    /// Events that listeners have heard.
    pub heard: u32,
    /// For each process that listens, the step at which it had joined.
    pub listeners: [Option<u64>; PROCESSES],
    /// How often a slot has become free or retired, or the store has grown.
    pub vacancies: u64,
    /// For each process, a bit for each group that its operation has touched.
    pub at_work: [u8; PROCESSES],
    /// Whether the power was cut after a sync had failed.
    pub has_lost_writes: bool,
    pub arrivals: Arrivals,
    pub reached: Reached,
}

impl Ledger {
    /// Notes a message that `process` is about to push, after any that it has drafted already.
    pub fn draft(&mut self, machine: &Machine, process: usize, spec: Spec) -> usize {
        let (number, wall) = (self.messages.len(), machine.wall.get());
        let mut body = noise(number as u64, spec.len);
        if let Some(first) = body.first_mut() {
            *first = spec.marked.into();
        }
        body.extend(spec.extension());
        self.at_work[process] |= 1 << spec.group;
        let (entry, mut generations) = (usize::from(spec.queue), [0; SETTINGS.len()]);
        generations[entry] = self.handles[process][entry].unwrap_or(0);
        self.messages.push(Message {
            spec,
            id: None,
            bodies: vec![body],
            damaged: false,
            state: State::Free,
            queue: spec.queue,
            generations,
            entered: 0..0,
            is_doomed: self.lives[entry].as_ref().is_some_and(|life| life.is_doomed),
            standing: Standing::default(),
            born: machine.now.get(),
            findable: NEVER,
            is_appended: false,
            withheld: None,
            moved: (0, None),
            reshuffles: 0,
            lister: None,
            armed: NEVER,
            due: (spec.delay != 0).then_some(wall + spec.delay),
            timer: Default::default(),
            releasing: false,
            blocks: NEVER,
            expiry: (spec.life != 0).then_some(wall + spec.life),
            deliveries: 0,
            failures: 0,
            turn: 0,
            ending: None,
            result: Vec::new(),
            commit: None,
            promised: Promised::default(),
            line: Line::new(machine.now.get()),
            left: None,
            home: QueueId { number: spec.queue, generation: generations[entry] },
            keyed: Keyed::No,
            is_relied_on: false,
            ended_at: None,
            kept_until: None,
            may_lack_result: false,
        });
        self.intents[process].drafts.insert(0, number);
        number
    }

    /// The messages that are in slots.
    pub fn present(&self) -> impl Iterator<Item = (usize, &Message)> {
        self.slots.iter().flatten().map(|&number| (number, &self.messages[number]))
    }

    /// The messages of `queue` that a taker must see, since they have waited from before its operation began.
    pub fn findable(&self, process: usize, queue: u16) -> impl Iterator<Item = (usize, &Message)> {
        let began = self.intents[process].began.0;
        let was_blocked = self.unblocked[usize::from(queue)] > began;
        self.findable_since(process, queue, began).filter(move |(_, message)| {
            !was_blocked && self.blockers(queue).all(|(_, blocker)| message.standing.is_ahead_of(blocker.standing))
        })
    }

    pub(super) fn blockers(&self, queue: u16) -> impl Iterator<Item = (usize, &Message)> {
        self.present().filter(move |(_, message)| message.queue == queue && message.blocks != NEVER)
    }

    pub(super) fn findable_since(
        &self,
        process: usize,
        queue: u16,
        step: u64,
    ) -> impl Iterator<Item = (usize, &Message)> {
        let intent = &self.intents[process];
        self.present().filter(move |(_, message)| {
            message.queue == queue
                && message.findable <= step
                && message.withheld.is_none()
                && (intent.takes != Some(true) || is_marked(message.body()))
        })
    }

    /// Checks the end of an operation: what it has set out to list is listed.
    pub fn returned(&mut self, process: usize, now: u64) {
        self.arrivals.require_counted(process);
        self.at_work[process] = 0;
        self.require_no_stall(self.killed.contains(&true));
        for &number in self.slots.iter().flatten() {
            let message = &mut self.messages[number];
            require!(message.withheld != Some(process), "p{process} returned, and still withholds message {number}");
            if message.lister.take_if(|lister| *lister == process).is_some() {
                // A late append cannot be parked once a solo consumer is bound to take it.
                let is_being_taken = message.is_appended && message.withheld.is_some();
                let hidden = matches!(message.state, State::Ready(_)) && message.findable == NEVER && !is_being_taken;
                require!(!hidden, "p{process} returned before message {number} was listed");
                message.armed = now;
            }
        }
    }

    /// Checks that an operation which has pushed, taken or finished `count` messages has told any listener.
    pub fn require_events(&self, process: usize, count: usize) {
        let intent = &self.intents[process];
        let is_heard = self.listeners.iter().flatten().any(|&joined| joined <= intent.began.0);
        require!(!is_heard || intent.events >= count, "p{process} keeps an event from a listener");
    }

    /// Whether a solo consumer has had a mark at any time since the operation of `process` began.
    pub fn may_withhold_from(&self, process: usize) -> bool {
        self.solo_marks != 0 || self.unmarked > self.intents[process].began.0
    }

    pub fn mark_written(&mut self, machine: &Machine, process: usize, actor: u16, mark: u64) {
        if self.solo_marks & 1 << actor != 0 {
            self.solo_marks ^= 1 << actor;
            self.unmarked = machine.now.get();
        }
        // The higher bits of a solo word say that the privilege is ending, or has ended.
        let is_named =
            |queue: u16| machine.peek(machine.build.geo.queue(queue) + SOLO) & 0x1fff == u64::from(actor) + 1;
        if mark == 0 || !(0..machine.build.geo.sizes().queues as u16).any(is_named) {
            return;
        }
        self.solo_marks |= 1 << actor;
        let row = machine.peek(machine.build.geo.row(actor, 0));
        for (_, number) in self.slots.iter().enumerate().filter(|&(slot, _)| row >> slot & 1 != 0) {
            let Some(message) = number.map(|number| &mut self.messages[number]) else { continue };
            if matches!(message.state, State::Ready(_))
                && message.state == Word(mark).state()
                && is_named(message.queue)
            {
                message.withheld = Some(process);
            }
        }
    }
}
