//! Stores with no path, and opening a store by a descriptor.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use crate::arguments::{descriptor_place, read, required};
use crate::handle::{open, shared};
use crate::status::{Failure, guard, quoit_status};
use crate::store::{quoit_store, quoit_store_options};

/// Makes a store in memory that has no path. It lasts until the last process has closed it and every descriptor of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_create_anonymous(
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    // SAFETY: the caller's pointers.
    open(store, || Ok(quoit_store(unsafe { read(options) }?.to_options()?.create_anonymous()?)))
}

/// Opens the store that `fd` refers to, whether or not it has a path. The caller may then close `fd`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_store_open_fd(
    fd: c_int,
    options: *const quoit_store_options,
    store: Option<&mut MaybeUninit<*mut quoit_store>>,
) -> quoit_status {
    open(store, || {
        // SAFETY: asking for a descriptor's flags changes nothing.
        if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
            return Err(Failure::misuse(format_args!("fd is {fd}, which is not an open descriptor")));
        }
        // SAFETY: the caller's pointers, and the descriptor is open.
        let (options, fd) = unsafe { (read(options)?, BorrowedFd::borrow_raw(fd)) };
        Ok(quoit_store(options.to_options()?.open_fd(fd)?))
    })
}

/// The descriptor to open a store by in another process. It stays the store's: do not close it. A forked child can use it as it is.
/// `exec` closes it, so give a program a copy.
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
