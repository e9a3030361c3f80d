//! The shipped protocol over loom.
