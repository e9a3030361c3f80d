//! Exit statuses, and how an error becomes one.

use std::fmt;
use std::process::ExitCode;

use clap::error::ContextValue;
use quoit::Error;

use crate::terminal::{self, escape};

/// Why a command did not succeed. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Error = 1,
    Usage = 2,
    /// There was nothing to take, or there is no result yet.
    Empty = 3,
    Full = 4,
    /// The file is not a store, or is damaged.
    Damaged = 5,
    /// The message is a dead letter, or has ended without a result.
    NoResult = 6,
    /// The store never had the message, or has forgotten it.
    Unknown = 7,
}

impl Status {
    /// An error that ends the command with this status.
    pub fn because(self, message: impl fmt::Display) -> anyhow::Error {
        Failure { status: self, message: message.to_string() }.into()
    }

    /// The status of the outermost cause that has one.
    pub fn of(error: &anyhow::Error) -> Self {
        let status = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
            Some(Error::Full) => Some(Self::Full),
            Some(
                Error::EmptyFile { .. }
                | Error::Truncated { .. }
                | Error::NotAStore { .. }
                | Error::Unsupported { .. }
                | Error::Damaged { .. },
            ) => Some(Self::Damaged),
            _ => cause.downcast_ref::<Failure>().map(|failure| failure.status),
        };
        error.chain().find_map(status).unwrap_or(Self::Error)
    }
}

#[derive(Debug)]
struct Failure {
    status: Status,
    message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Shows a command's error, if any, as one line, and gives its exit status.
pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    terminal::note(format_args!("{error:#}"));
    ExitCode::from(Status::of(&error) as u8)
}

/// Shows help, or a mistake in the arguments with those that it quotes escaped.
pub fn report_usage(mut error: clap::Error) -> ExitCode {
    let mut quoted = Vec::new();
    for (kind, value) in error.context() {
        match value {
            ContextValue::String(text) if escape(text) != *text => quoted.push((kind, escape(text))),
            _ => {}
        }
    }
    for (kind, text) in quoted {
        error.insert(kind, ContextValue::String(text));
        // The tips repeat the argument.
        error.remove(clap::error::ContextKind::Suggested);
    }
    _ = error.print();
    if error.use_stderr() { ExitCode::from(Status::Usage as u8) } else { ExitCode::SUCCESS }
}

/// An error with the status of `error`, and another text.
pub fn reword(error: &anyhow::Error, message: impl fmt::Display) -> anyhow::Error {
    Status::of(error).because(message)
}
