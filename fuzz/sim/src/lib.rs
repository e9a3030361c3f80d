//! The shipped protocol over simulated memory.
