//! Copying content into the mapping.
//!
//! No single store lies across two pages. On a full btrfs a fault on one page protects every other again, so such a
//! store would never end.

use super::space::PAGE;

/// The longest copy that makes no call, which would cost more than the copy.
const SHORT: usize = 128;

/// Copies between slices of one length.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    let is_in_one_page = to.as_ptr().addr() % PAGE + from.len() <= PAGE;
    match from.len() {
        32..=64 if is_in_one_page => ends::<32>(to, from),
        65..=SHORT if is_in_one_page => ends::<64>(to, from),
        16..32 if is_in_one_page => ends::<16>(to, from),
        8..16 if is_in_one_page => ends::<8>(to, from),
        ..=64 => bytewise(to, from),
        _ if is_in_one_page => to.copy_from_slice(from),
        _ => by_pages(to, from),
    }
}

/// The same for up to 64 bytes, in memory or within one page.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    match from.len() {
        32..=64 => ends::<32>(to, from),
        16..32 => ends::<16>(to, from),
        8..16 => ends::<8>(to, from),
        _ => bytewise(to, from),
    }
}

/// The same for a target that is not on a disk.
#[inline(always)]
pub fn copy_private(to: &mut [u8], from: &[u8]) {
    match from.len() {
        8..=16 => ends::<8>(to, from),
        17..=32 => ends::<16>(to, from),
        33..=64 => ends::<32>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Covers any length from `N` to `2 * N` with two moves, which may overlap.
#[inline(always)]
fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = from.len() - N;
    exactly::<N>(to, from);
    exactly::<N>(&mut to[last..], &from[last..]);
}

/// Moves the first `N` bytes as numbers. The compiler would join the plain copies of several lengths into one call.
#[inline(always)]
fn exactly<const N: usize>(to: &mut [u8], from: &[u8]) {
    let (to, from) = (to[..N].as_mut_ptr(), from[..N].as_ptr());
    // SAFETY: both have `N` bytes, and any bytes are a number.
    unsafe {
        if N == 8 {
            return to.cast::<u64>().write_unaligned(from.cast::<u64>().read_unaligned());
        }
        for index in 0..N / 16 {
            to.cast::<u128>().add(index).write_unaligned(from.cast::<u128>().add(index).read_unaligned());
        }
    }
}

#[inline(always)]
fn bytewise(to: &mut [u8], from: &[u8]) {
    for (to, &byte) in to.iter_mut().zip(from) {
        // SAFETY: it is a reference. The write is volatile only so that the compiler does not join it to others.
        unsafe { std::ptr::from_mut(to).write_volatile(byte) };
    }
}

/// For a target that has a page's start inside it.
#[inline(never)]
fn by_pages(to: &mut [u8], from: &[u8]) {
    let first = to.as_ptr().addr().wrapping_neg() % PAGE;
    let last = first + (from.len() - first) / PAGE * PAGE;
    for part in [0..first, first..last, last..from.len()] {
        to[part.clone()].copy_from_slice(&from[part]);
    }
}
