//! The open file descriptions through which a store is synced.
//!
//! Linux reports an I/O error once to each description. So two threads that sync through one at the same time could each
//! take the other's error for their own success, and they take turns instead. Each peer has its own. So has the background
//! thread, which serves every store and must wait for no other thread.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{MmapOptions, MmapRaw};

use super::file::StoreFile;
use super::fork;
use crate::format::sizes::MAX_PEERS;

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// Has the calling thread sync as [`User::Background`] from now on, whichever peer it acts for.
pub fn become_background() {
    IS_BACKGROUND.set(true);
}

/// Who has a description.
#[derive(Clone, Copy, Debug)]
pub enum User {
    Peer(u16),
    /// Its description is opened before any of this attachment's peers enrols, so it hears of every error that they do.
    Background,
}

#[derive(Debug)]
struct Description {
    file: File,
    /// Never touched. `msync` on it is the only way to ask for `fdatasync` of a range.
    window: MmapRaw,
    /// The error that it has reported. Each thread that uses it must hear of that.
    failure: Option<i32>,
}

/// The descriptions of one attachment.
#[derive(Debug)]
pub struct Syncs {
    /// Words from the start of the file to the end of the slots that it was made with.
    slots_end: usize,
    peers: Box<[Mutex<Option<Description>>]>,
    background: Mutex<Option<Description>>,
}

impl Syncs {
    pub fn new(slots_end: usize) -> Self {
        Self { slots_end, peers: (0..MAX_PEERS).map(|_| Mutex::default()).collect(), background: Mutex::default() }
    }

    fn open(&self, file: &StoreFile, user: User) -> (MutexGuard<'_, Option<Description>>, io::Result<()>) {
        let place = match user {
            User::Peer(peer) => &self.peers[usize::from(peer)],
            User::Background => &self.background,
        };
        let mut description = place.lock().unwrap_or_else(PoisonError::into_inner);
        let mut open = || {
            if description.is_none() {
                let file = fork::open(|| file.reopen())?;
                let window = MmapOptions::new().len(8 * self.slots_end).map_raw_read_only(&file)?;
                *description = Some(Description { file, window, failure: None });
            }
            Ok(())
        };
        let opened = open();
        (description, opened)
    }

    pub fn prepare(&self, file: &StoreFile, user: User) -> io::Result<()> {
        self.open(file, user).1
    }

    /// Puts `words`, or the whole file, on the disk for `peer`. A failure is its error number.
    pub fn sync(&self, file: &StoreFile, peer: u16, words: Option<Range<usize>>) -> Result<(), i32> {
        let mut description = self.open(file, if IS_BACKGROUND.get() { User::Background } else { User::Peer(peer) }).0;
        let synced = match (&*description, words) {
            (Some(description), Some(words)) if words.end <= self.slots_end => {
                description.window.flush_range(8 * words.start, 8 * words.len())
            }
            (Some(description), _) => description.file.sync_data(),
            // A recoverer that is out of descriptors. The file's first description has heard of no error yet.
            (None, _) => file.file.sync_data(),
        };
        let mut failure = synced.err().map(|error| error.raw_os_error().unwrap_or(libc::EIO));
        if let Some(description) = &mut *description {
            failure = failure.or(description.failure);
            description.failure = failure;
        }
        failure.map_or(Ok(()), Err)
    }
}
