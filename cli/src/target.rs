//! The store and queue that a command works on.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quoit::{Error, Filter, Queue, State, Store, StoreOptions};

use crate::terminal::{count, note};

// `FILE [-q NAME]`, to flatten into a command's arguments.
#[derive(Debug, clap::Args)]
pub struct Target {
    /// The store
    #[arg(value_name = "FILE")]
    pub store: PathBuf,
    /// The queue
    #[arg(short, long, value_name = "NAME", default_value = Queue::DEFAULT)]
    pub queue: String,
}

impl Target {
    pub fn open(&self) -> Result<Queue> {
        Ok(open_store(&self.store)?.queue(&self.queue)?)
    }
}

// `[--key K] [--match K=V]...`, to flatten into a command's arguments.
#[derive(Debug, clap::Args)]
pub struct Selection {
    /// Only messages with this key
    #[arg(long, value_name = "K")]
    key: Option<String>,
    /// Only messages with this property; repeat it to demand several
    #[arg(long = "match", value_name = "K=V", value_parser = pair)]
    matches: Vec<(String, String)>,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.key.is_none() && self.matches.is_empty()
    }

    pub fn filter(&self) -> Filter {
        let filter = self.key.iter().fold(Filter::new(), Filter::key);
        self.matches.iter().fold(filter, |filter, (name, text)| filter.property_text(name, text))
    }
}

/// Opens an existing store, and says so on standard error if that took a rebuild.
pub fn open_store(path: &Path) -> Result<Store> {
    open_store_with(&Store::options(), path)
}

/// Like [`open_store`], with these options.
pub fn open_store_with(options: &StoreOptions, path: &Path) -> Result<Store> {
    let store = options.open(path)?;
    let recovery = store.recovery();
    if recovery.rebuilt {
        note(format_args!(
            "rebuilt {path:?} after a restart, a copy or damage: {} kept, {} of them back from flight; {} damaged",
            count(recovery.kept as usize, "message"),
            recovery.returned,
            recovery.damaged,
        ));
    }
    Ok(store)
}

/// Opens a store for a command that only looks. If the store cannot be written, it is opened read-only.
pub fn open_to_read(options: StoreOptions, path: &Path) -> Result<Store> {
    let is_unwritable = |error: &Error| match error {
        Error::Io { cause, .. } => {
            matches!(
                cause.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::QuotaExceeded
                    | ErrorKind::ResourceBusy
                    | ErrorKind::TooManyLinks
            )
        }
        error => matches!(error, Error::NoSpace { .. } | Error::TooManyPeers { .. } | Error::SyncFailed { .. }),
    };
    match open_store_with(&options, path) {
        Err(error) if error.downcast_ref().is_some_and(is_unwritable) => Ok(options.read_only(true).open(path)?),
        opened => opened,
    }
}

/// The state with this name.
pub fn state_named(name: &str) -> Option<State> {
    State::ALL.iter().copied().find(|state| state.to_string() == name)
}

/// Parses `--state`, which may be any of `names`.
pub fn state_among(names: &'static [&'static str]) -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(names).try_map(|name| state_named(&name).ok_or("there is no such state"))
}

/// Parses `--state`.
pub fn any_state() -> impl TypedValueParser<Value = State> {
    state_among(&["ready", "delayed", "in-flight", "dead"])
}

/// Parses `K=V`. The value may hold more `=` signs.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|pair| !pair.0.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
