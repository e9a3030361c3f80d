//! The pool, processors, listeners and the resequencer.

mod support;

mod pool;
