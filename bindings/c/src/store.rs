//! Stores, and their sizes.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::path::Path;

use quoit::{Stats, Store, StoreOptions};

use crate::arguments::{self, Growing, check_flags, read, writer};
use crate::handle::{Handle, close, open, shared, tag};
use crate::status::{Result, guard, quoit_status};

/// A store's flag: start no housekeeping thread. Call quoit_store_maintain instead.
pub const QUOIT_STORE_NO_JANITOR: u32 = 1;
/// A store's flag: touch every page on opening, so that no later call waits for a first use.
pub const QUOIT_STORE_PREFAULT: u32 = 2;
/// A store's flag: lock the file in memory. RLIMIT_MEMLOCK must allow that.
pub const QUOIT_STORE_MLOCK: u32 = 4;

/// An open store: one file, whose named queues share its slots and heap.
pub struct quoit_store(pub(crate) Store);

impl Handle for quoit_store {
    const NAME: &str = "store";
    const TAG: u32 = tag(*b"sto");
}

/// How to make or open a store. The sizes and the mode matter only if the file is made.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_store_options {
    pub size: usize,
    /// How many messages fit, in all queues and states together. The default is 16,384.
    pub capacity: usize,
    /// Bytes in a slot. A message that needs no more than this less 64 is fastest. The default is 256.
    pub slot_size: usize,
    /// Bytes for the messages that do not fit in a slot. The default is 16 MiB.
    pub heap: usize,
    /// How many stores, producers and consumers can be open on the file at once. The default is 256.
    pub peers: usize,
    /// The file's permissions, whatever the umask. The default is 0600.
    pub mode: u32,
    /// Any of QUOIT_STORE_*.
    pub flags: u32,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_store_options {
    const NAME: &str = "quoit_store_options";
    const FIRST_SIZE: usize = 48;
}

impl quoit_store_options {
    fn to_options(self) -> Result<StoreOptions> {
        let known = QUOIT_STORE_NO_JANITOR | QUOIT_STORE_PREFAULT | QUOIT_STORE_MLOCK;
        check_flags("quoit_store_options.flags", self.flags, known)?;
        let mut options = Store::options()
            .janitor(self.flags & QUOIT_STORE_NO_JANITOR == 0)
            .prefault(self.flags & QUOIT_STORE_PREFAULT != 0)
            .mlock(self.flags & QUOIT_STORE_MLOCK != 0);
        let setters = [StoreOptions::capacity, StoreOptions::slot_size, StoreOptions::heap, StoreOptions::peers];
        for (set, value) in setters.into_iter().zip([self.capacity, self.slot_size, self.heap, self.peers]) {
            if value != 0 {
                options = set(options, value);
            }
        }
        Ok(if self.mode == 0 { options } else { options.mode(self.mode) })
    }
}

/// The sizes of a queue, or of a whole store. They are exact when nothing is moving.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_stats {
    pub size: usize,
    pub ready: usize,
    pub delayed: usize,
    pub in_flight: usize,
    pub dead: usize,
    /// How many messages the store holds, in all its queues together.
    pub capacity: usize,
    /// The ready messages of each priority. Priority 1 is at index 0.
    pub ready_by_priority: [usize; 10],
    /// How long ago the oldest ready message was queued, or zero if none is ready.
    pub oldest_ready_ms: u64,
    /// How many damaged messages the store has ever found.
    pub damaged: u64,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_stats {
    const NAME: &str = "quoit_stats";
    const FIRST_SIZE: usize = 144;
}

impl From<Stats> for quoit_stats {
    fn from(stats: Stats) -> Self {
        let Stats { ready, delayed, in_flight, dead, capacity, ready_by_priority, damaged, .. } = stats;
        let oldest_ready_ms = stats.oldest_ready.map_or(0, |age| age.as_millis() as u64);
        Self { size: 0, ready, delayed, in_flight, dead, capacity, ready_by_priority, oldest_ready_ms, damaged }
    }
}

unsafe fn attach(
    path: *const c_char,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
    how: fn(&StoreOptions, &Path) -> quoit::Result<Store>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(store, || unsafe { Ok(quoit_store(how(&read(options)?.to_options()?, arguments::path(path)?)?)) })
}

/// Opens an existing store.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_open(
    path: *const c_char,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { attach(path, options, store, |options, path| options.open(path)) }
}

/// Makes a new store, with no queues. The file appears whole or not at all, and never replaces another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_create(
    path: *const c_char,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { attach(path, options, store, |options, path| options.create(path)) }
}

/// Opens a store, making it if there is no such file. Any number of processes may do this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_open_or_create(
    path: *const c_char,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { attach(path, options, store, |options, path| options.open_or_create(path)) }
}

/// The sizes of all queues together. It reads every slot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_stats(store: *const quoit_store, stats: *mut quoit_stats) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        writer(stats)?(shared(store)?.0.stats()?.into());
        Ok(())
    })
}

/// Does the janitor's work now: gives back dead peers' messages, ends leases, and serves timers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_maintain(store: *const quoit_store) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { shared(store) }?.0.maintain()?))
}

/// Puts everything on the disk, finishes included. It does nothing on tmpfs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_sync(store: *const quoit_store) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| Ok(unsafe { shared(store) }?.0.sync()?))
}

/// Closes this handle. The file stays open until the handles made from it are closed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_close(store: *mut quoit_store) -> quoit_status {
    // SAFETY: the caller's pointers.
    unsafe { close(store) }
}
