//! The shipped protocol over simulated memory.

pub mod damage;
pub mod model;
