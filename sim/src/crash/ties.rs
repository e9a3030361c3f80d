//! What the ledger knows of ordered groups and de-duplication keys.

use quoit::format::gate::QueueId;
use quoit::format::record::Identity;
use quoit::format::word::{Ending, State, Verb};

use super::ledger::{Ledger, Message, NEVER};
use super::machine::{fail, require};

/// Messages that come into a group one after another, though nobody waits for the first to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Convoy {
    /// The outputs of this commit.
    Outputs(usize),
    /// Those that are forwarded from this queue.
    Forwarded(u16),
}

/// A message's place in its group, as the steps between which it got that place.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    from: u64,
    until: u64,
    /// Its convoy, and its rank in that.
    convoy: Option<(Convoy, u64)>,
    /// Whether it has been delivered from there.
    pub has_had_turn: bool,
    /// Whether it came from the dead letters, which no sync follows.
    is_requeued: bool,
    /// Whether a power cut must leave it that place, once its push has returned.
    is_lasting: bool,
}

impl Line {
    /// The place of a message whose push begins at step `from`.
    pub const fn new(from: u64) -> Self {
        Self { from, until: NEVER, convoy: None, has_had_turn: false, is_requeued: false, is_lasting: true }
    }

    /// Makes it that of message `number`, an output of `commit`.
    pub const fn follow_outputs(&mut self, commit: usize, number: usize) {
        self.convoy = Some((Convoy::Outputs(commit), number as u64));
    }

    fn is_ahead_of(self, other: Self) -> bool {
        let leads = self.convoy.zip(other.convoy).is_some_and(|(mine, its)| mine.0 == its.0 && mine.1 < its.1);
        leads || self.until <= other.from
    }
}

/// What a message has to do with its de-duplication key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keyed {
    /// Nothing, so far or any more.
    #[default]
    No,
    /// The key must be known for it, until the window has passed.
    Holder,
    /// A power cut has brought it back beside a later holder, or is that one.
    Twin,
    /// It was left out.
    Duplicate,
}

impl Message {
    fn is_in_group(&self) -> bool {
        let is_dead = match self.state {
            State::Moving(plan) => matches!(plan.verb, Verb::Dead(_)),
            state => matches!(state, State::Dead { .. }),
        };
        self.spec.group != 0 && !is_dead
    }

    /// Whether the two have one de-duplication key of one queue.
    pub fn shares_key(&self, other: &Self) -> bool {
        self.spec.key != 0 && (self.spec.key, self.home) == (other.spec.key, other.home)
    }

    /// Whether a power cut must leave it, unless it has ended.
    pub const fn is_safe(&self) -> bool {
        self.spec.persistent && (self.promised.kept || self.promised.vouched)
    }

    /// Notes that the forward which it has made is on the disk.
    pub fn forward_returned(&mut self, from: u16) {
        if self.spec.group != 0 && self.spec.persistent {
            self.promised.left = Some(from);
            self.line.is_lasting |= !self.line.is_requeued;
        }
    }

    /// Keeps what is still known of its place in its group, now that a rebuild has left it in `state`.
    pub fn adopt_line(&mut self, state: State, now: u64) {
        let stays = self.is_safe() && self.is_in_group() && state.queue() == Some(self.queue);
        let (old, new) = (self.line, Line { until: now, ..Line::new(0) });
        self.line = match stays && !old.is_requeued {
            true if old.is_lasting => Line { from: old.from, until: old.until.min(now), convoy: old.convoy, ..new },
            true => Line { from: old.from, ..new },
            false => new,
        };
        // Commits are numbered afresh.
        self.line.convoy.take_if(|convoy| matches!(convoy.0, Convoy::Outputs(_)));
    }
}

impl Ledger {
    /// The other messages that are in the group of message `number`.
    fn fellows(&self, number: usize) -> impl Iterator<Item = (usize, &Message)> {
        let own = &self.messages[number];
        self.present().filter(move |&(other, message)| {
            other != number
                && message.is_in_group()
                && (message.spec.group, message.queue) == (own.spec.group, own.queue)
        })
    }

    /// Follows a message that `process` has just taken out of the state `old` into and out of its group.
    pub(super) fn follow_group(&mut self, process: usize, number: usize, old: State, now: u64) {
        let message = &mut self.messages[number];
        if message.spec.group == 0 {
            return;
        }
        self.at_work[process] |= 1 << message.spec.group;
        let anew = Line { is_lasting: false, ..Line::new(now) };
        match (old, message.state) {
            (State::Dead { .. }, State::Moving(_)) => message.line = Line { is_requeued: true, ..anew },
            (State::Held { queue, .. }, State::Moving(plan) | State::Committed(plan)) if plan.queue != queue => {
                message.line = Line { convoy: Some((Convoy::Forwarded(queue), now)), ..anew };
                message.left = Some(queue);
            }
            (_, State::Ready(_) | State::Parked(_) | State::Delayed { .. }) => {
                message.line.until = message.line.until.min(now);
            }
            _ => {}
        }
    }

    /// Checks that a message which is being taken has its group's turn.
    pub(super) fn require_turn(&mut self, number: usize, syncs_hold: bool) {
        let Message { spec, queue, line, .. } = self.messages[number];
        if spec.group == 0 {
            return;
        }
        for (other, fellow) in self.fellows(number) {
            require!(!fellow.line.has_had_turn, "message {number} is taken while message {other} has the turn");
            require!(!fellow.line.is_ahead_of(line), "message {number} overtakes message {other} of its group");
        }
        self.messages[number].line.has_had_turn = true;
        // Those that have had the turn before it must not come back.
        let is_earlier = |earlier: &&mut Message| earlier.spec.group == spec.group && earlier.spec.persistent;
        for earlier in self.messages.iter_mut().filter(is_earlier).filter(|_| syncs_hold) {
            earlier.promised.gone |= earlier.queue == queue && earlier.ending == Some(Ending::Finished);
            if earlier.left == Some(queue) {
                earlier.forward_returned(queue);
            }
        }
    }

    /// Checks that no group has only messages which takers have passed, unless a process is at work on that group.
    ///
    /// A recoverer is at work on them all, so with `anyone_dead` this checks nothing.
    pub fn require_no_stall(&self, anyone_dead: bool) {
        let at_work = self.at_work.iter().fold(0, |all, groups| all | groups);
        let is_behind = |message: &Message| matches!(message.state, State::Behind(_));
        for (number, message) in self.present().filter(|found| !anyone_dead && is_behind(found.1)) {
            let goes_on = at_work & 1 << message.spec.group != 0 || self.fellows(number).any(|it| !is_behind(it.1));
            require!(goes_on, "message {number} waits for a turn that nobody has");
        }
    }

    /// Whether the key of a message must still be known for it at the time `wall`.
    pub fn must_know(&self, message: &Message, wall: u64) -> bool {
        let life = self.living(message.home).filter(|_| message.keyed == Keyed::Holder);
        let window = life.and_then(|life| life.since(0).map(|version| version.terms.dedup_window).min());
        window.is_some_and(|window| message.ended_at.is_none_or(|ended| wall < ended + window))
    }

    /// Checks that a message which has just been accepted is the only one for its key.
    pub(super) fn claim_key(&mut self, number: usize, wall: u64) {
        let own = &self.messages[number];
        if own.spec.key != 0 {
            let rival = self.messages.iter().position(|other| other.shares_key(own) && self.must_know(other, wall));
            require!(rival.is_none(), "message {number} is added, though {rival:?} has its key");
            self.messages[number].keyed = Keyed::Holder;
        }
    }

    /// Whether a message that is staged has a key which another may have.
    pub(super) fn may_be_duplicate(&self, number: usize) -> bool {
        let is_first = |(other, first): (usize, &Message)| {
            other != number && first.shares_key(&self.messages[number]) && first.keyed != Keyed::Duplicate
        };
        self.messages.iter().enumerate().any(is_first)
    }

    /// Checks the id that the push of message `number` is given in place of its own, and returns that message.
    pub fn duplicate(&mut self, number: usize, id: Identity, now: u64) -> usize {
        let Some(first) = self.messages.iter().position(|first| first.id == Some(id)) else {
            fail(format!("message {number} is called a duplicate of {id:?}, which was never added"))
        };
        let (own, its) = (&self.messages[number], &self.messages[first]);
        require!(own.shares_key(its), "message {number} is called a duplicate of message {first}, with another key");
        require!(own.state == State::Free || own.keyed == Keyed::Duplicate, "duplicate {number} is added");
        let is_lost = its.keyed == Keyed::Duplicate || (its.state == State::Free && its.ending.is_none());
        require!(!is_lost || its.is_doomed, "message {number} is called a duplicate of message {first}, which is lost");
        self.messages[number].keyed = Keyed::Duplicate;
        let its = &mut self.messages[first];
        its.is_relied_on = true;
        if matches!(its.state, State::Staged(_)) {
            its.line.until = its.line.until.min(now);
        }
        first
    }

    /// Works out which keys must be known after a rebuild that has `found` these messages.
    pub fn adopt_keys(&mut self, found: &[Option<State>], wall: u64) {
        let adopt = |(number, own): (usize, &Message)| {
            if found[number].is_none() {
                let lasts = own.is_safe() && own.is_over() && !own.is_doomed && !self.has_lost_writes;
                return if lasts || own.keyed != Keyed::Holder { own.keyed } else { Keyed::No };
            }
            let is_twin = |&(other, twin): &(usize, &Message)| {
                other != number && twin.shares_key(own) && found[other].is_some() && self.living(own.home).is_some()
            };
            let mut keyed = if own.keyed == Keyed::Twin || own.spec.key == 0 { own.keyed } else { Keyed::Holder };
            for (other, twin) in self.messages.iter().enumerate().filter(is_twin) {
                let is_excused = |message: &Message| message.is_over() || message.keyed == Keyed::Twin;
                require!(is_excused(own) || is_excused(twin), "messages {number} and {other} have one key");
                keyed = Keyed::Twin;
            }
            keyed
        };
        let adopted: Vec<Keyed> = self.messages.iter().enumerate().map(adopt).collect();
        for ((message, keyed), found) in self.messages.iter_mut().zip(adopted).zip(found) {
            message.keyed = keyed;
            if found.is_none() && message.is_over() && message.ending.is_none() {
                // The rebuild has finished its commit.
                (message.ending, message.ended_at) = (Some(Ending::Finished), Some(wall));
            }
        }
    }

    /// The keys that must be known at the time `wall`, each with its queue and a message that has it.
    pub fn known_keys(&self, wall: u64) -> impl Iterator<Item = (usize, QueueId, u8)> {
        let known = self.messages.iter().enumerate().filter(move |found| self.must_know(found.1, wall));
        known.map(|(number, message)| (number, message.home, message.spec.key))
    }
}
