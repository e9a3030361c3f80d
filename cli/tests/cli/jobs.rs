//! Starting workers, and seeing what their jobs did.

use std::fs;
use std::process::Command;

use quoit::{Message, Outcome, State};

use crate::rig::{PATIENCE, Ran, Rig, Running, until};

/// A script that says when it has started, and then waits for the file `go`.
