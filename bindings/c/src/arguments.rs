//! Checking and reading what C passes in, and filling in what it gets back.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;

use crate::status::{Failure, Result};

/// No struct will grow past this, so a larger `size` was never set.
const LARGEST_STRUCT: usize = 4096;

/// Text from the library. `data` is NULL if there is none. A zero byte follows it, which `len` does not count.
/// Text from other languages may hold zero bytes too.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_text {
    pub data: *const c_char,
    pub len: usize,
}

impl quoit_text {
    pub(crate) const NONE: Self = Self { data: std::ptr::null(), len: 0 };
}

#[inline(always)]
pub(crate) fn required<T>(name: &str, argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| Failure::null(name))
}

/// Fills in an output that the caller may do without.
#[inline(always)]
pub(crate) fn offer<T>(out: Option<&mut MaybeUninit<T>>, value: impl Into<T>) {
    if let Some(out) = out {
        out.write(value.into());
    }
}

/// Refuses the bits of `flags` that are not in `known`.
#[inline]
pub(crate) fn check_flags(name: &str, flags: u32, known: u32) -> Result {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(Failure::misuse(format_args!("{name} has bits that this release does not know: {unknown:#x}"))),
    }
}

/// Refuses to truncate a reservation to more than it has.
#[inline]
pub(crate) fn check_shorter(len: usize, reserved: usize) -> Result {
    if len > reserved {
        return Err(Failure::misuse(format_args!("len is {len}, and the reservation has only {reserved} bytes")));
    }
    Ok(())
}

/// Fills in a descriptor's place, which holds -1 if the call fails.
pub(crate) fn descriptor_place(fd: Option<&mut MaybeUninit<c_int>>) -> Option<&mut c_int> {
    fd.map(|fd| fd.write(-1))
}

#[cold]
pub(crate) fn unknown(name: &str, value: u32) -> Failure {
    Failure::misuse(format_args!("{name} is {value}, which is not one of its constants"))
}

#[cold]
#[inline(never)]
fn bad_array(name: &str, null: bool, count: usize) -> Result {
    match (null, count) {
        (_, 0) => Ok(()),
        (true, _) => Err(Failure::misuse(format_args!("{name} is NULL, with a length of {count}"))),
        (false, _) => Err(Failure::misuse(format_args!("{name} has a length of {}", count as isize))),
    }
}

#[inline(always)]
pub(crate) unsafe fn array<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    if start.is_null() || count > isize::MAX as usize / size_of::<T>() {
        return bad_array(name, start.is_null(), count).map(|()| &[][..]);
    }
    // SAFETY: the caller's pointers, and this one is neither null nor too long.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

#[inline(always)]
pub(crate) unsafe fn room<'a, T>(name: &str, start: *mut T, count: usize) -> Result<&'a mut [MaybeUninit<T>]> {
    if start.is_null() || count > isize::MAX as usize / size_of::<T>() {
        return bad_array(name, start.is_null(), count).map(|()| &mut [][..]);
    }
    // SAFETY: the caller's pointers, and this one is neither null nor too long.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), count) })
}

#[inline(always)]
pub(crate) unsafe fn bytes<'a>(name: &str, start: *const c_void, len: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller's pointers.
    unsafe { array(name, start.cast(), len) }
}

unsafe fn terminated<'a>(start: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller's pointers.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_bytes())
}

fn utf8<'a>(name: &str, text: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(text).map_err(|error| Failure::misuse(format_args!("{name} is not UTF-8: {error}")))
}

pub(crate) unsafe fn optional_text<'a>(name: &str, start: *const c_char) -> Result<Option<&'a str>> {
    // SAFETY: the caller's pointers.
    unsafe { terminated(start) }.map(|text| utf8(name, text)).transpose()
}

pub(crate) unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's pointers.
    required(name, unsafe { optional_text(name, start) }?)
}

/// Text of `len` bytes.
pub(crate) unsafe fn counted_text<'a>(name: &str, start: *const c_char, len: usize) -> Result<&'a str> {
    // SAFETY: the caller's pointers.
    utf8(name, unsafe { bytes(name, start.cast(), len) }?)
}

/// A note often quotes the input that went wrong, so stray bytes in it must not stop the settling.
pub(crate) unsafe fn note<'a>(start: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller's pointers.
    unsafe { terminated(start) }.map(String::from_utf8_lossy)
}

pub(crate) unsafe fn path<'a>(start: *const c_char) -> Result<&'a Path> {
    // SAFETY: the caller's pointers.
    required("path", unsafe { terminated(start) }).map(|path| Path::new(OsStr::from_bytes(path)))
}

/// A struct that may grow.
///
/// # Safety
///
/// It starts with its size as a `usize`, has no padding, and is valid when all zeros.
pub(crate) unsafe trait Growing: Copy {
    const NAME: &str;
    /// Its size in the first release that had it. This never changes.
    const FIRST_SIZE: usize;
}

#[inline]
unsafe fn stated_size<T: Growing>(start: *const T) -> Result<usize> {
    // SAFETY: the caller's pointers, and the size comes first.
    let size = unsafe { start.cast::<usize>().read() };
    if !(T::FIRST_SIZE..=LARGEST_STRUCT).contains(&size) {
        return Err(Failure::misuse(format_args!("{0}.size is {size}; set it to sizeof({0})", T::NAME)));
    }
    Ok(size)
}

/// A struct from a program built with any release's header. Fields that it lacks are zero, and all are if it is null.
#[inline]
pub(crate) unsafe fn read<T: Growing>(start: *const T) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller's pointers are good for the stated size, and zeros are a valid `T`.
    unsafe {
        if !start.is_null() {
            let given = slice::from_raw_parts(start.cast::<u8>(), stated_size(start)?);
            let (known, newer) = given.split_at(given.len().min(size_of::<T>()));
            if newer.iter().any(|&byte| byte != 0) {
                return Err(Failure::misuse(format_args!("{} sets a field that this release does not know", T::NAME)));
            }
            value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        }
        Ok(value.assume_init())
    }
}

/// The same, for one that has no default.
pub(crate) unsafe fn read_required<T: Growing>(name: &str, start: *const T) -> Result<T> {
    // SAFETY: the caller's pointers.
    unsafe { read(required(name, (!start.is_null()).then_some(start))?) }
}

/// Checks a struct that is to be filled in, and returns the function that fills it. Newer fields become zero.
pub(crate) unsafe fn writer<T: Growing>(start: *mut T) -> Result<impl FnOnce(T)> {
    if start.is_null() {
        return Err(Failure::misuse(format_args!("the {} is NULL", T::NAME)));
    }
    // SAFETY: the caller's pointers.
    let size = unsafe { stated_size(start) }?;
    // SAFETY: the caller's pointers are good for the stated size, and no more than that is written.
    Ok(move |value: T| unsafe {
        start.cast::<u8>().write_bytes(0, size);
        start.cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), size.min(size_of::<T>()));
        start.cast::<usize>().write(size);
    })
}
