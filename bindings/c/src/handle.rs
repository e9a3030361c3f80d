//! Opaque handles. Each starts with a tag, so that one which is closed, in use or of the wrong kind is refused.

use std::alloc::{Layout, dealloc};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};

use crate::arguments::required;
use crate::status::quoit_status::{self, *};
use crate::status::{Failure, Result, guard};

/// Added to a tag while a call has the handle to itself.
const IN_CALL: u32 = 1;
/// Added to a tag once a call has panicked.
const BROKEN: u32 = 2;
const CLOSED: u32 = 3;

/// The shells of the handles that were closed last. They are not freed yet, so a late call still finds the tag.
/// Each swap pairs with the next on that entry. There is no lock, which a fork could leave held.
static RETIRED: [AtomicPtr<Head>; 256] = [const { AtomicPtr::new(null_mut()) }; 256];
/// Relaxed: it guards no data.
static CLOSINGS: AtomicUsize = AtomicUsize::new(0);

pub(crate) trait Handle: Sized {
    const NAME: &str;
    /// Its first byte in memory is zero, to leave room for the state.
    const TAG: u32;
}

pub(crate) const fn tag([a, b, c]: [u8; 3]) -> u32 {
    u32::from_le_bytes([0, a, b, c])
}

#[repr(C)]
struct Head {
    /// The release that ends a call pairs with the acquire that starts the next. These are plain loads and stores,
    /// which cost next to nothing. They catch a call made while another waits, but not two that start together.
    tag: AtomicU32,
    layout: Layout,
}

/// What a handle points to. The alignment keeps two threads' handles off each other's cache lines.
#[repr(C, align(128))]
struct Shell<T> {
    head: Head,
    value: ManuallyDrop<T>,
}

/// Makes a handle in `out`, which is null if `make` fails.
pub(crate) fn open<T: Handle>(out: Option<&mut MaybeUninit<*mut T>>, make: impl FnOnce() -> Result<T>) -> quoit_status {
    guard(|| {
        let out = required(&format!("the place for the {}", T::NAME), out)?.write(null_mut());
        let head = Head { tag: AtomicU32::new(T::TAG), layout: Layout::new::<Shell<T>>() };
        *out = Box::into_raw(Box::new(Shell { head, value: ManuallyDrop::new(make()?) })).cast();
        Ok(())
    })
}

#[cold]
#[inline(never)]
fn refusal(name: &str, state: u32) -> Failure {
    match state {
        IN_CALL => Failure::misuse(format_args!("another call is using the {name}, which serves one thread at a time")),
        BROKEN => Failure::new(QUOIT_INTERNAL, format_args!("the {name} met a fault in Quoit earlier; close it")),
        CLOSED => Failure::misuse(format_args!("the {name} is closed")),
        _ => Failure::misuse(format_args!("the {name} is not a quoit_{name}")),
    }
}

#[inline(always)]
unsafe fn tag_of<'a, T: Handle>(handle: *const T) -> Result<&'a AtomicU32> {
    // SAFETY: the caller's pointers, and every kind of shell starts with a head.
    match unsafe { handle.cast::<Head>().as_ref() } {
        Some(head) => Ok(&head.tag),
        None => Err(Failure::null(T::NAME)),
    }
}

#[inline(always)]
unsafe fn checked<'a, T: Handle>(handle: *const T) -> Result<&'a AtomicU32> {
    // SAFETY: the caller's pointers.
    let tag = unsafe { tag_of(handle) }?;
    match tag.load(Ordering::Acquire) {
        found if found == T::TAG => Ok(tag),
        found => Err(refusal(T::NAME, found.wrapping_sub(T::TAG))),
    }
}

/// The value of a handle that threads share.
pub(crate) unsafe fn shared<'a, T: Handle + Sync>(handle: *const T) -> Result<&'a T> {
    // SAFETY: the caller's pointers, and the tag shows that this is an open `T`.
    unsafe { checked(handle).map(|_| &*(*handle.cast::<Shell<T>>()).value) }
}

/// Runs a call that needs the handle to itself.
#[inline(always)]
pub(crate) unsafe fn exclusive<T: Handle>(handle: *mut T, work: impl FnOnce(&mut T) -> Result) -> quoit_status {
    // SAFETY: the caller's pointers.
    let tag = match unsafe { checked(handle) } {
        Ok(tag) => tag,
        Err(failure) => return failure.0,
    };
    tag.store(T::TAG + IN_CALL, Ordering::Relaxed);
    // SAFETY: the tag showed that this is an open `T`, and the caller gives it to one thread at a time.
    let value = unsafe { &mut *(*handle.cast::<Shell<T>>()).value };
    match catch_unwind(AssertUnwindSafe(|| work(value))) {
        Ok(result) => {
            tag.store(T::TAG, Ordering::Release);
            result.map_or_else(|failure| failure.0, |()| QUOIT_OK)
        }
        Err(payload) => {
            tag.store(T::TAG + BROKEN, Ordering::Release);
            Failure::panicked(payload).0
        }
    }
}

/// Like [`exclusive`], for use inside [`open`].
pub(crate) unsafe fn visit<T: Handle, R>(handle: *mut T, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    let mut made = None;
    // SAFETY: the caller's pointers.
    let status = unsafe { exclusive(handle, |value| work(value).map(|result| made = Some(result))) };
    made.ok_or(Failure(status))
}

pub(crate) unsafe fn close<T: Handle>(handle: *mut T) -> quoit_status {
    // SAFETY: the caller's pointers. The value is dropped only if the tag shows an open `T`, and it then says closed.
    guard(|| unsafe {
        if handle.is_null() {
            return Ok(());
        }
        let tag = tag_of(handle)?;
        if tag.load(Ordering::Acquire) != T::TAG + BROKEN {
            checked(handle)?;
        }
        tag.store(T::TAG + CLOSED, Ordering::Relaxed);
        ManuallyDrop::drop(&mut (*handle.cast::<Shell<T>>()).value);
        let turn = CLOSINGS.fetch_add(1, Ordering::Relaxed) % RETIRED.len();
        let oldest = RETIRED[turn].swap(handle.cast(), Ordering::AcqRel);
        if !oldest.is_null() {
            dealloc(oldest.cast(), (*oldest).layout);
        }
        Ok(())
    })
}

/// Owns a value that other fields of the same handle borrow. Unlike a `Box`, it claims no unique access.
pub(crate) struct Lender<T>(NonNull<T>);

impl<T> Lender<T> {
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)).into())
    }

    /// The loan must end before `self` does, and before any mutable one starts.
    #[inline(always)]
    pub unsafe fn lend<'a>(&self) -> &'a T {
        // SAFETY: as above.
        unsafe { self.0.as_ref() }
    }

    /// The loan must end before `self` does, and be the only one.
    #[inline(always)]
    pub unsafe fn lend_mut<'a>(&mut self) -> &'a mut T {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Lender<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its loans have ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::status::quoit_last_error;

    struct Toy;

    impl Handle for Toy {
        const NAME: &str = "toy";
        const TAG: u32 = tag(*b"toy");
    }

    #[test]
    fn a_panic_becomes_a_status_and_leaves_a_handle_that_can_only_be_closed() {
        let mut toy = MaybeUninit::uninit();
        assert_eq!(open::<Toy>(Some(&mut toy), || panic!("early")), QUOIT_INTERNAL);
        assert_eq!(open(Some(&mut toy), || Ok(Toy)), QUOIT_OK);
        // SAFETY: the handle was just made, and its shell outlasts the close.
        unsafe {
            let toy = toy.assume_init();
            assert_eq!(exclusive(toy, |_| panic!("number {}", std::hint::black_box(7))), QUOIT_INTERNAL);
            assert_eq!(CStr::from_ptr(quoit_last_error()), c"a fault in Quoit: number 7");
            assert_eq!(exclusive(toy, |_| Ok(())), QUOIT_INTERNAL);
            assert_eq!((close(toy), close(toy)), (QUOIT_OK, QUOIT_MISUSE));
        }
    }
}
