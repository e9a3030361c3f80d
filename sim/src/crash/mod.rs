//! A deterministic simulator that kills, freezes and cuts the power to the shipped protocol.
//!
//! A [`Scenario`] gives a few processes a script each. A [`Trial`] runs them as coroutines over
//! sequentially consistent memory, and strikes one with a [`Fault`] at a chosen step. A ledger outside
//! the store judges every change of a state word. Afterwards every message must come out, whole and
//! in order, and every slot and block must be free.
//!
//! `cargo test -p quoit-sim --test crash` is the short run, and
//! `cargo run -p quoit-sim --bin simulate -- soak 600` goes on through more seeds for ten minutes.
//! A failure prints the command that replays it step by step.

// Each group uses only itself and those above it, except that a script, the ledger and a client each hold a part from `topics`.
// The machine and the ledger's files use one another, and so do the client's.
mod disk;
mod script;

mod changes;
mod ledger;
mod lives;
mod machine;
mod runs;
mod ties;

mod ages;
mod client;
mod editor;
mod holder;
mod outcomes;
mod table;

mod world;

mod power;
mod scenarios;
mod topics;

mod random;

mod trial;

mod rules;

pub use ages::AGES;
pub use rules::CASES;
pub use runs::Reached;
pub use scenarios::{Scenario, all as scenarios};
pub use topics::{Met, all as topic_scenarios};
pub use trial::{Failure, Fault, Passed, Trial, VARIANTS};

/// The scenario called `name`. Those called `random`, `random-queues`, `random-ties` and `random-topics` are made up from `seed`.
pub fn scenario(name: &str, seed: u64) -> Option<Scenario> {
    match name {
        random::NAME => Some(random::scenario(seed)),
        random::QUEUES => Some(random::of_queues(seed)),
        random::TIES => Some(random::of_ties(seed)),
        topics::RANDOM => Some(topics::random(seed)),
        _ => scenarios().into_iter().chain(topic_scenarios()).find(|scenario| scenario.name == name),
    }
}
