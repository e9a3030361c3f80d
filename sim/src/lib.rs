//! The shipped protocol over simulated memory.

pub mod crash;
pub mod damage;
pub mod model;
