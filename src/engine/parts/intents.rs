//! Intents: an actor's word that it is doing something to a queue which no slot shows.
//!
//! An intent shares its word with the aim of a take, since an actor does one thing at a time.

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::rules::Rule;
use crate::format::directory::peer;

/// No slot has this bit.
const INTENT: u64 = 1 << 63;

/// What an actor is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It alone makes, changes or deletes the queue in this entry.
    Edit(u16),
    /// It may be forwarding a message to this queue.
    Forward(u16),
    /// It serves timers or ends a lease. Otherwise its pins are tickets.
    Sweep,
}

impl Intent {
    const fn encode(self) -> u64 {
        INTENT
            | match self {
                Self::Edit(queue) => 1 << 16 | queue as u64,
                Self::Forward(queue) => 2 << 16 | queue as u64,
                Self::Sweep => 3 << 16,
            }
    }
}

view! {
    /// The actors' intents.
    Intents, intents
}

impl<M: Machine> Intents<'_, M> {
    fn at(self, actor: u16) -> usize {
        self.arena.geo.peer(actor / 2) + peer::AIMS + usize::from(actor % 2)
    }

    /// Declares an intent. Whoever looks for it after a change of their own either sees it, or is seen.
    pub fn begin(self, actor: u16, intent: Intent) {
        self.arena.mem.store(self.at(actor), intent.encode(), Pair::Directory);
        self.arena.mem.barrier(Barrier::Gate);
    }

    /// Ends it.
    pub fn end(self, actor: u16) {
        self.arena.mem.store(self.at(actor), 0, Pair::Directory);
    }

    /// Whether `actor` has one.
    pub fn has_any(self, actor: u16) -> bool {
        self.arena.mem.load(self.at(actor), Pair::Directory) & INTENT != 0
    }

    /// Whether an actor other than `actor` has `intent`.
    pub fn is_anothers(self, actor: u16, intent: Intent) -> bool {
        let has_it = |other| other != actor && self.arena.mem.load(self.at(other), Pair::Directory) == intent.encode();
        self.arena.peers().actors().any(has_it)
    }

    /// Runs `work` as the only editor of an entry, unless it has another.
    pub fn edit<T>(self, actor: u16, queue: u16, work: impl FnOnce() -> T) -> Option<T> {
        self.begin(actor, Intent::Edit(queue));
        let is_alone = !self.is_anothers(actor, Intent::Edit(queue)) || !self.arena.obeys(Rule::OneEditor);
        let done = is_alone.then(work);
        self.end(actor);
        done
    }

    /// For a rebuild: nobody has any.
    pub fn reset(self) {
        let actors = 0..2 * self.arena.peers().numbers().end;
        actors.filter(|&actor| self.has_any(actor)).for_each(|actor| self.end(actor));
    }
}
