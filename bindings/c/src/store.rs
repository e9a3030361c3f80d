//! Stores, and their sizes.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use quoit::{Resize, Store, StoreOptions};

use crate::arguments::{self, Growing, check_flags, descriptor_place, offer, read, read_required, required, writer};
use crate::handle::{Handle, close, open, shared, tag};
use crate::stats::quoit_stats;
use crate::status::{Failure, Result, guard, quoit_status};

/// A store's flag: start no housekeeping thread. Call quoit_store_maintain instead.
pub const QUOIT_STORE_NO_JANITOR: u32 = 1;
/// A store's flag: touch every page on opening, and each that the file gains, so that no later call waits for a first use.
pub const QUOIT_STORE_PREFAULT: u32 = 2;
/// A store's flag: lock the file in memory, with whatever it gains. RLIMIT_MEMLOCK must allow that.
pub const QUOIT_STORE_MLOCK: u32 = 4;

/// As `max_size`: the file does not grow by itself.
pub const QUOIT_NO_GROWTH: i64 = -2;

/// An open store: one file, whose named queues share its slots and heap.
pub struct quoit_store(pub(crate) Store);

impl Handle for quoit_store {
    const NAME: &str = "store";
    const TAG: u32 = tag(*b"sto");
}

/// How to make or open a store. An existing one grows to any capacity, heap, peers or `max_size` that is not zero and is
/// larger than its own. The slot size and the mode matter only if the file is made.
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
    /// The size in bytes up to which the file grows by itself when its slots, heap or peers run out. The default is
    /// QUOIT_NO_GROWTH.
    pub max_size: i64,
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
        if let Some(Some(bytes)) = max_size(self.max_size)? {
            options = options.max_size(bytes);
        }
        Ok(if self.mode == 0 { options } else { options.mode(self.mode) })
    }
}

/// A `max_size`, if one is given.
fn max_size(bytes: i64) -> Result<Option<Option<u64>>> {
    match bytes {
        0 => Ok(None),
        QUOIT_NO_GROWTH => Ok(Some(None)),
        1.. => Ok(Some(Some(bytes.unsigned_abs()))),
        _ => {
            Err(Failure::misuse(format_args!("max_size is {bytes}, and must be a number of bytes or QUOIT_NO_GROWTH")))
        }
    }
}

/// The sizes that quoit_store_resize is to give a store. Those that are zero stay as they are.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_store_sizes {
    pub size: usize,
    /// How many messages fit.
    pub capacity: usize,
    /// Bytes in the heap.
    pub heap: usize,
    /// How many stores, producers and consumers can be open on the file at once.
    pub peers: usize,
    /// The size in bytes up to which the file grows by itself when it is full, or QUOIT_NO_GROWTH.
    pub max_size: i64,
    /// How many `dedup` keys and grouped messages fit together.
    pub keys: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_store_sizes {
    const NAME: &str = "quoit_store_sizes";
    const FIRST_SIZE: usize = 40;
}

impl quoit_store_sizes {
    fn to_resize(self) -> Result<Resize> {
        let mut resize = Resize::new();
        let setters = [Resize::capacity, Resize::heap, Resize::peers, Resize::keys];
        for (set, value) in setters.into_iter().zip([self.capacity, self.heap, self.peers, self.keys]) {
            if value != 0 {
                resize = set(resize, value);
            }
        }
        Ok(max_size(self.max_size)?.map_or(resize, |bytes| resize.max_size(bytes)))
    }
}

/// A store's sizes now.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_store_info {
    pub size: usize,
    pub capacity: usize,
    pub slot_size: usize,
    pub heap: usize,
    pub peers: usize,
    /// A number of bytes, or QUOIT_NO_GROWTH.
    pub max_size: i64,
    /// Bytes that the store takes in its file.
    pub file_size: u64,
    /// How many `dedup` keys and grouped messages fit together. That is none until the first comes.
    pub keys: usize,
}

// SAFETY: the size comes first, and the rest are unpadded numbers.
unsafe impl Growing for quoit_store_info {
    const NAME: &str = "quoit_store_info";
    const FIRST_SIZE: usize = 56;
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

/// Makes a store in memory that has no path. It lasts until the last process has closed it and every descriptor of it.
/// It needs /proc.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_create_anonymous(
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(store, || Ok(quoit_store(unsafe { read(options) }?.to_options()?.create_anonymous()?)))
}

/// The store's descriptor, for quoit_store_open_fd in another process. A forked child may ask its inherited handle for it.
///
/// It belongs to the store: do not read, write or close it. It is closed by exec, so pass on a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_fd(
    store: *const quoit_store,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> quoit_status {
    let fd = descriptor_place(fd);
    guard(|| {
        // SAFETY: the caller's pointers.
        *required("fd", fd)? = unsafe { shared(store) }?.0.as_fd().as_raw_fd();
        Ok(())
    })
}

/// Opens the store that `fd` refers to, whether or not it has a path. The caller may then close `fd`.
/// One that is not open for both reading and writing gives QUOIT_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_open_fd(
    fd: c_int,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers. `F_GETFD` accepts any number, and the caller keeps an open one so during the call.
    open(store, || unsafe {
        if libc::fcntl(fd, libc::F_GETFD) < 0 {
            return Err(Failure::misuse(format_args!("fd is {fd}, which is not an open descriptor")));
        }
        Ok(quoit_store(read(options)?.to_options()?.open_fd(BorrowedFd::borrow_raw(fd))?))
    })
}

/// A store's sizes, which follow its growth in any process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_describe(store: *const quoit_store, info: *mut quoit_store_info) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (quoit_store(store), write) = unsafe { (shared(store)?, writer(info)?) };
        write(quoit_store_info {
            size: 0,
            capacity: store.capacity(),
            slot_size: store.slot_size(),
            heap: store.heap_size(),
            peers: store.peers(),
            max_size: store.max_size().map_or(QUOIT_NO_GROWTH, |bytes| bytes.try_into().unwrap_or(i64::MAX)),
            file_size: store.file_size(),
            keys: store.keys(),
        });
        Ok(())
    })
}

/// Makes the store larger while it is in use. Every other process follows by itself, and pointers into it stay valid.
///
/// A size that is below the store's gives QUOIT_INVALID, and one that the filesystem has no room for QUOIT_NO_SPACE.
/// Neither changes anything. A store can grow 127 times, and each of its sizes counts separately.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_resize(
    store: *const quoit_store,
    sizes: *const quoit_store_sizes,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe { Ok(shared(store)?.0.resize(read_required("sizes", sizes)?.to_resize()?)?) })
}

/// Makes a new store at `path`, while this one is in use. It has every message that was here throughout, once, with its
/// id, and the topics. It never replaces a file. `count`, which may be NULL, says how many messages it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_backup(
    store: *const quoit_store,
    path: *const c_char,
    count: Option<&mut MaybeUninit<u64>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        offer(count, shared(store)?.0.backup(arguments::path(path)?)?);
        Ok(())
    })
}

/// The sizes and totals of all queues together. It reads every slot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_stats(store: *const quoit_store, stats: *mut quoit_stats) -> quoit_status {
    // SAFETY: the caller's pointers.
    guard(|| unsafe {
        let (write, quoit_store(store)) = (writer(stats)?, shared(store)?);
        write(quoit_stats::new(store.stats()?, store));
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
