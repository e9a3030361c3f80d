//! What every later release owes to the files of earlier ones. None of the expected values here may ever change.

#[path = "../support/mod.rs"]
mod support;

mod interrupted;
mod layout;
mod left;
mod making;
mod stored;
mod upgrade;
