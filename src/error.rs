//! Everything that can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a Quoit call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Names and paths are shown quoted, with control characters escaped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
// A whole word for the tag keeps the results of hot calls out of byte-wise copies. It also fixes the tags, so a new variant goes last.
#[repr(usize)]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// The queue is at its limit, there is no free slot, or there is no room in the heap.
    /// [`Queue::why_full`](crate::Queue::why_full) says which, and what holds it.
    #[error("the queue is full")]
    Full,
    /// It could never fit, however long the caller waited.
    #[error("{what} is too large: {size} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge { what: &'static str, size: usize, limit: usize },
    /// The time-out passed first.
    #[error("timed out")]
    TimedOut,
    /// The handle's [`Stopper`](crate::Stopper) was used.
    #[error("stopped")]
    Stopped,
    /// The caller no longer holds the message: its lease ended, or it was moved or removed.
    #[error("the message is no longer held by this consumer")]
    Lost,
    /// The consumer holds as many messages as it may.
    #[error("this consumer already holds {limit} messages, which is its cap")]
    #[non_exhaustive]
    InFlightCap { limit: usize },
    /// The handle was inherited through `fork`.
    #[error("this handle belongs to the parent process; open the store again after a fork")]
    Forked,
    /// The file was deleted, or its path now names another file.
    #[error("{path:?} was deleted or replaced; open it again")]
    #[non_exhaustive]
    Replaced { path: PathBuf },

    /// There is no such file.
    #[error("there is no store at {path:?}{}", detail.as_ref().map_or_else(|| advice(path), |why| format!(": {why}")))]
    #[non_exhaustive]
    NotFound { path: PathBuf, detail: Option<String> },
    /// A store is never created over an existing file.
    #[error("{path:?} already exists, and was left as it is")]
    #[non_exhaustive]
    AlreadyExists { path: PathBuf },
    /// The file has no bytes.
    #[error("{path:?} is not a Quoit store: it is empty (0 bytes), and a store starts with a header")]
    #[non_exhaustive]
    EmptyFile { path: PathBuf },
    /// The file is the start of a store.
    #[error("{path:?} is too short: it has {found} bytes, and at least {expected} were expected")]
    #[non_exhaustive]
    Truncated { path: PathBuf, found: u64, expected: u64 },
    /// The file is something else.
    #[error("{path:?} is not a Quoit store: found {found}, and expected a file that starts with \"\\x89QUOIT\\r\\n\"")]
    #[non_exhaustive]
    NotAStore { path: PathBuf, found: String },
    /// The file is of a format, or has features, that this release does not know.
    #[error("{path:?} needs a newer Quoit: it has {found}, and this release supports {supported}")]
    #[non_exhaustive]
    Unsupported { path: PathBuf, found: String, supported: String },
    /// The file's header contradicts itself.
    #[error("{path:?} is damaged: {detail}")]
    #[non_exhaustive]
    Damaged { path: PathBuf, detail: String },
    /// The filesystem cannot hold the file.
    #[error("there is no space for {path:?}: it needs {needed} bytes, and its filesystem has {available} free")]
    #[non_exhaustive]
    NoSpace { path: PathBuf, needed: u64, available: u64 },
    /// Memory is not shared between the hosts of a network filesystem, and one that is mounted through FUSE may be such.
    #[error(
        "{path:?} is on {} ({kind}), where processes cannot share it safely",
        if *kind == "FUSE" { "what may be a network filesystem" } else { "a network filesystem" }
    )]
    #[non_exhaustive]
    NetworkFilesystem { path: PathBuf, kind: &'static str },
    /// A persistent message was pushed to a store in memory.
    #[error("{path:?} is on tmpfs, where a persistent message would not survive a power cut")]
    #[non_exhaustive]
    NotDurable { path: PathBuf },
    /// A sync failed, now or earlier. What was being synced may still be delivered, but may not be on the disk.
    #[error(
        "a sync to disk failed ({cause}); pushes are refused until every process has closed the store and it is opened again"
    )]
    #[non_exhaustive]
    SyncFailed { cause: io::Error },

    /// The store has no such queue.
    #[error("there is no queue {name:?}; the store has {}", list_names(existing))]
    #[non_exhaustive]
    NoSuchQueue { name: String, existing: Vec<String> },
    /// Every entry of the peer table belongs to a live handle.
    #[error("all {limit} peers of this store are in use: each open store, producer, consumer and listener takes one")]
    #[non_exhaustive]
    TooManyPeers { limit: usize },
    /// The queue directory is full.
    #[error("a store holds at most {limit} queues")]
    #[non_exhaustive]
    TooManyQueues { limit: usize },
    /// The request contradicts how the queue was declared.
    #[error("queue {queue:?} {detail}")]
    #[non_exhaustive]
    Conflict { queue: String, detail: String },
    /// An argument is out of range or malformed.
    #[error("{0}")]
    Invalid(String),
    /// The operating system refused.
    #[error("cannot {action} {path:?}: {cause}{}", detail.as_ref().map(|why| format!("; {why}")).unwrap_or_default())]
    #[non_exhaustive]
    Io { action: &'static str, path: PathBuf, cause: io::Error, detail: Option<String> },
    /// The message would expire before it could be delivered, so it was not pushed.
    #[error("the message would expire before it could be delivered: {detail}")]
    #[non_exhaustive]
    Expired { detail: String },
    /// A body does not decode as the [type](crate::typed) that was asked for. The message or the record is still in the store.
    #[error("{subject} is not of type {expected}: {detail}")]
    #[non_exhaustive]
    WrongType { subject: String, expected: &'static str, detail: String },
    /// The queue is [closed](crate::Queue::close). For a take, it has also drained.
    #[error("queue {queue:?} is closed")]
    #[non_exhaustive]
    Closed { queue: String },
    /// The handle's queue has been deleted. One that has its name now is another.
    #[error("queue {queue:?} has been deleted")]
    #[non_exhaustive]
    Deleted { queue: String },
    /// A queue that has messages is deleted only by force.
    #[error("queue {queue:?} has messages, so it is deleted only by force")]
    #[non_exhaustive]
    NotEmpty { queue: String },
    /// The call would write to a store that was opened [read-only](crate::StoreOptions::read_only).
    #[error("{path:?} was opened for reading only")]
    #[non_exhaustive]
    ReadOnly { path: PathBuf },
    /// The store has no such topic.
    #[error("there is no topic {name:?}; the store has {}", if existing.is_empty() { "no topics".into() } else { list_names(existing) })]
    #[non_exhaustive]
    NoSuchTopic { name: String, existing: Vec<String> },
    /// The topic has been deleted.
    #[error("topic {topic:?} has been deleted")]
    #[non_exhaustive]
    TopicDeleted { topic: String },
    /// The topic does not keep a record with that offset, and will not give it to its next one.
    #[error("topic {topic:?} cannot be read from offset {offset}: it keeps the records from {} on, and the next will be {}", kept.start, kept.end)]
    #[non_exhaustive]
    NoSuchOffset { topic: String, offset: u64, kept: std::ops::Range<u64> },
    /// A named subscriber can be open only once, and cannot be deleted meanwhile.
    #[error("subscriber {subscriber:?} of topic {topic:?} is open in process {pid}")]
    #[non_exhaustive]
    SubscriberInUse { topic: String, subscriber: String, pid: u32 },
}

impl Error {
    /// Wraps an error of the operating system.
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause: cause.into(), detail: None }
    }

    /// The same, where the system's own words would not tell the user what is wrong.
    pub(crate) fn explained(
        action: &'static str,
        path: &Path,
        cause: impl Into<io::Error>,
        detail: impl Into<String>,
    ) -> Self {
        Self::Io { action, path: path.into(), cause: cause.into(), detail: Some(detail.into()) }
    }

    /// A sync has failed with this error number.
    pub(crate) fn sync_failed(errno: i32) -> Self {
        Self::SyncFailed { cause: io::Error::from_raw_os_error(errno) }
    }

    /// Refuses `size` bytes of `what` if that is over `limit`.
    #[inline(always)]
    pub(crate) fn limit(what: &'static str, size: usize, limit: usize) -> Result<()> {
        if size > limit { Err(Self::TooLarge { what, size, limit }) } else { Ok(()) }
    }
}

fn list_names(names: &[String]) -> String {
    const SHOWN: usize = 20;
    match names {
        [] => "no queues".into(),
        _ if names.len() > SHOWN => format!("{} and {} more", list_names(&names[..SHOWN]), names.len() - SHOWN),
        _ => names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", "),
    }
}

/// The command that makes a store at `path`, if that can be shown in a terminal and pasted into a shell.
fn advice(path: &Path) -> String {
    let Some(text) = path.to_str().filter(|text| !text.contains(char::is_control)) else { return String::new() };
    let start = if text.starts_with('-') { "./" } else { "" };
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        return format!("; make one with: quoit create {start}{text}");
    }
    format!("; make one with: quoit create '{start}{}'", text.replace('\'', r"'\''"))
}
