//! Bytes of the mapping that a delivery lends.

use std::marker::PhantomData;
use std::ptr::NonNull;

/// Like `&'a [u8]`, but it promises the compiler nothing while it is not being read.
///
/// A reference that is passed to a function, even as a field, must stay unchanged until that function returns.
/// A call that settles a delivery lets producers rewrite the bytes before then.
#[derive(Clone, Copy, Debug)]
pub struct Lent<'a>(NonNull<[u8]>, PhantomData<&'a [u8]>);

// SAFETY: it allows only what `&[u8]` does.
unsafe impl Send for Lent<'_> {}
// SAFETY: as above.
unsafe impl Sync for Lent<'_> {}

impl<'a> Lent<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.into(), PhantomData)
    }

    #[inline(always)]
    pub fn get(self) -> &'a [u8] {
        // SAFETY: it was made from such a slice. Whoever borrowed that from the mapping sees to it that it is not
        // read once its message is settled.
        unsafe { self.0.as_ref() }
    }
}
