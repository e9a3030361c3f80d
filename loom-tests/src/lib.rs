//! Runs Quoit's shipped engine under [loom]. The models are in `tests/models`.
//!
//! A model makes a tiny [`Store`], prepares it, lets two or three [`Peer`]s [race](Store::race), and then
//! checks the outcome. [`explore`] repeats that for the interleavings and stale reads that loom finds
//! within a bound on preemptions. With a [`Flaw`] the engine runs weakened, and the model must fail.
//!
//! `QUOIT_LOOM_DEPTH=n` allows each model `n` more preemptions.

#![forbid(unsafe_code)]

mod explore;
mod memory;
mod peer;
mod store;

pub use explore::{Run, explore};
pub use memory::{Flaw, Loom};
pub use peer::Peer;
pub use quoit::engine::machine::{Barrier, Pair};
pub use quoit::engine::rules::Rule;
pub use store::{LEASE, Racer, SMALL, Store};

/// Makes a module of tests for each model: `holds`, and one for each flaw that must make it fail.
///
/// The number is the model's bound on preemptions.
#[macro_export]
macro_rules! models {
    ($($model:ident($bound:literal) { $($name:ident: $kind:ident::$which:ident),* $(,)? })*) => {$(
        mod $model {
            #[test]
            fn holds() {
                if let Err(failure) = $crate::explore(super::$model, $bound, None) {
                    panic!("{failure}");
                }
            }
            $(
                #[test]
                fn $name() {
                    let flaw = $crate::Flaw::$kind($crate::$kind::$which);
                    $crate::explore(super::$model, $bound, Some(flaw)).expect_err("the flaw went unnoticed");
                }
            )*
        }
    )*};
}
