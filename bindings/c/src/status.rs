//! Status codes, and the text that goes with them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use quoit::Error;

use crate::fullness::explanation;

/// What a call came to. The numbers never change, and later releases may add more.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum quoit_status {
    /// It worked.
    QUOIT_OK = 0,
    /// With QUOIT_NO_WAIT: there is no message, no record, or no outcome yet.
    QUOIT_EMPTY = 1,
    /// The queue is at its limit, or there is no free slot, no room in the heap or none in the table of keys.
    /// For a topic, a named subscriber has yet to read what a record would overwrite.
    QUOIT_FULL = 2,
    /// The time-out passed first.
    QUOIT_TIMED_OUT = 3,
    /// The handle's stopper was used.
    QUOIT_STOPPED = 4,
    /// The message was taken from its holder: its lease ended, or it was moved or removed.
    QUOIT_LOST = 5,
    /// There is no such message, property or subscriber, or no queue or topic of that number.
    QUOIT_ABSENT = 6,
    /// It could never fit, however long the caller waited.
    QUOIT_TOO_LARGE = 7,
    /// The consumer already holds its `max_in_flight`.
    QUOIT_IN_FLIGHT_CAP = 8,
    /// The call broke a rule of this header, as with a null pointer or a settled delivery. It changed nothing.
    QUOIT_MISUSE = 9,
    /// The producer or publisher has a reservation that must be committed or aborted first. Nothing changed.
    QUOIT_BUSY = 10,
    /// The store refuses a value as out of range or malformed.
    QUOIT_INVALID = 11,
    /// The request contradicts how the queue was declared.
    QUOIT_CONFLICT = 12,
    /// The handle was inherited through fork. Open the store again.
    QUOIT_FORKED = 13,
    /// The file was deleted, or its path now names another file.
    QUOIT_REPLACED = 14,
    /// There is no such file.
    QUOIT_NOT_FOUND = 15,
    /// A store is never created over an existing file.
    QUOIT_ALREADY_EXISTS = 16,
    /// The file is empty, or is something else.
    QUOIT_NOT_A_STORE = 17,
    /// The file is cut short, or its header contradicts itself.
    QUOIT_DAMAGED = 18,
    /// The file needs a newer release.
    QUOIT_UNSUPPORTED = 19,
    /// The filesystem cannot hold the file.
    QUOIT_NO_SPACE = 20,
    /// The file is on a network filesystem.
    QUOIT_NETWORK_FILESYSTEM = 21,
    /// A persistent message was pushed to a store in memory.
    QUOIT_NOT_DURABLE = 22,
    /// A sync to disk failed, now or earlier. It sets errno.
    QUOIT_SYNC_FAILED = 23,
    /// The store has no queue of that name.
    QUOIT_NO_SUCH_QUEUE = 24,
    /// All of the store's peers are in use.
    QUOIT_TOO_MANY_PEERS = 25,
    /// The store has as many queues as it can.
    QUOIT_TOO_MANY_QUEUES = 26,
    /// The operating system refused. It sets errno.
    QUOIT_IO = 27,
    /// A fault in Quoit itself. A handle that serves one thread at a time, and met one, can only be closed.
    QUOIT_INTERNAL = 28,
    /// The message would expire before it could be delivered, and was not pushed.
    QUOIT_EXPIRED = 29,
    /// The queue is closed to pushes. For a take, it has also drained.
    QUOIT_CLOSED = 30,
    /// The handle's queue or topic has been deleted. One that has its name now is another.
    QUOIT_DELETED = 31,
    /// A queue that has messages is deleted only by force.
    QUOIT_NOT_EMPTY = 32,
    /// The store has no topic of that name.
    QUOIT_NO_SUCH_TOPIC = 33,
    /// The topic does not keep a record with that offset, and will not give it to its next one.
    QUOIT_NO_SUCH_OFFSET = 34,
    /// A named subscriber can be open only once, and cannot be deleted meanwhile.
    QUOIT_SUBSCRIBER_IN_USE = 35,
}

use quoit_status::*;

/// A status whose text has been recorded for this thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure(pub quoit_status);

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

thread_local! {
    static LAST: Cell<Last> = const { Cell::new(Last::Whole(c"".as_ptr())) };
    static TEXT: RefCell<Text> = const { RefCell::new(Text(None)) };
}

/// The text of a thread's last failure.
#[derive(Clone, Copy)]
enum Last {
    /// A static string, or the one in `TEXT`.
    Whole(*const c_char),
    /// The start of one that goes on to say what is full.
    Unexplained(&'static CStr),
}

const NO_TEXT: &CStr = c"the cause is not kept while a thread is ending";

struct Text(Option<CString>);

impl Drop for Text {
    /// `atexit` handlers and other destructors may still ask for the last error.
    fn drop(&mut self) {
        LAST.set(Last::Whole(NO_TEXT.as_ptr()));
    }
}

/// Makes `text` that of this thread's last failure.
fn record(text: impl Display) -> *const c_char {
    let text = CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default();
    let kept = TEXT.try_with(|kept| kept.borrow_mut().0.insert(text).as_ptr()).unwrap_or(NO_TEXT.as_ptr());
    LAST.set(Last::Whole(kept));
    kept
}

impl Failure {
    #[cold]
    #[inline(never)]
    pub fn new(status: quoit_status, text: impl Display) -> Self {
        record(text);
        Self(status)
    }

    /// For answers that a polling loop gets, since it allocates nothing.
    #[inline(never)]
    pub fn routine(status: quoit_status, text: &'static CStr) -> Self {
        LAST.set(Last::Whole(text.as_ptr()));
        Self(status)
    }

    /// The same, for a text that [`explanation`] completes when it is asked for.
    pub fn unexplained(status: quoit_status, start: &'static CStr) -> Self {
        LAST.set(Last::Unexplained(start));
        Self(status)
    }

    pub fn misuse(text: impl Display) -> Self {
        Self::new(QUOIT_MISUSE, text)
    }

    #[cold]
    #[inline(never)]
    pub fn null(name: &str) -> Self {
        Self::misuse(format_args!("{name} is NULL"))
    }

    #[cold]
    #[inline(never)]
    pub fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::new(QUOIT_INTERNAL, format_args!("a fault in Quoit: {}", text.unwrap_or("a panic")))
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Full => return Self::routine(QUOIT_FULL, c"the queue is full"),
            Error::TimedOut => return Self::routine(QUOIT_TIMED_OUT, c"timed out"),
            Error::Stopped => return Self::routine(QUOIT_STOPPED, c"stopped"),
            Error::Lost => QUOIT_LOST,
            Error::TooLarge { .. } => QUOIT_TOO_LARGE,
            Error::Expired { .. } => QUOIT_EXPIRED,
            Error::Closed { .. } => QUOIT_CLOSED,
            Error::Deleted { .. } | Error::TopicDeleted { .. } => QUOIT_DELETED,
            Error::NotEmpty { .. } => QUOIT_NOT_EMPTY,
            Error::InFlightCap { .. } => QUOIT_IN_FLIGHT_CAP,
            Error::Invalid(_) | Error::ReadOnly { .. } => QUOIT_INVALID,
            Error::Conflict { .. } => QUOIT_CONFLICT,
            Error::Forked => QUOIT_FORKED,
            Error::Replaced { .. } => QUOIT_REPLACED,
            Error::NotFound { .. } => QUOIT_NOT_FOUND,
            Error::AlreadyExists { .. } => QUOIT_ALREADY_EXISTS,
            Error::EmptyFile { .. } | Error::NotAStore { .. } => QUOIT_NOT_A_STORE,
            Error::Truncated { .. } | Error::Damaged { .. } => QUOIT_DAMAGED,
            Error::Unsupported { .. } => QUOIT_UNSUPPORTED,
            Error::NoSpace { .. } => QUOIT_NO_SPACE,
            Error::NetworkFilesystem { .. } => QUOIT_NETWORK_FILESYSTEM,
            Error::NotDurable { .. } => QUOIT_NOT_DURABLE,
            Error::SyncFailed { .. } => QUOIT_SYNC_FAILED,
            Error::NoSuchQueue { .. } => QUOIT_NO_SUCH_QUEUE,
            Error::NoSuchTopic { .. } => QUOIT_NO_SUCH_TOPIC,
            Error::NoSuchOffset { .. } => QUOIT_NO_SUCH_OFFSET,
            Error::SubscriberInUse { .. } => QUOIT_SUBSCRIBER_IN_USE,
            Error::TooManyPeers { .. } => QUOIT_TOO_MANY_PEERS,
            Error::TooManyQueues { .. } => QUOIT_TOO_MANY_QUEUES,
            Error::Io { .. } => QUOIT_IO,
            _ => QUOIT_INTERNAL,
        };
        let failure = Self::new(status, &error);
        if let Error::Io { cause, .. } | Error::SyncFailed { cause, .. } = &error {
            // SAFETY: this is the calling thread's own errno.
            unsafe { *libc::__errno_location() = cause.raw_os_error().unwrap_or(libc::EIO) };
        }
        failure
    }
}

/// Runs the body of a call, so that no panic reaches C.
#[inline(always)]
pub(crate) fn guard(work: impl FnOnce() -> Result) -> quoit_status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => QUOIT_OK,
        Ok(Err(failure)) => failure.0,
        Err(payload) => Failure::panicked(payload).0,
    }
}

/// The cause of this thread's last failed call. It is never NULL, and lasts until the thread's next call.
///
/// After QUOIT_FULL, or a push or a publish that timed out, it says what is full now and what holds the room. The first call for that
/// text reads every slot, so a loop that only tries again should not ask.
#[unsafe(no_mangle)]
pub extern "C" fn quoit_last_error() -> *const c_char {
    match LAST.get() {
        Last::Whole(text) => text,
        Last::Unexplained(start) => match catch_unwind(explanation) {
            Ok(Some(why)) => record(format_args!("{}: {why}", start.to_string_lossy())),
            _ => start.as_ptr(),
        },
    }
}

/// The library's release, such as "1.2.3".
#[unsafe(no_mangle)]
pub extern "C" fn quoit_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
