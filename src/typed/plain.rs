//! Plain data, whose bytes are the body.

use std::marker::PhantomData;

use bytemuck::checked::{self, CheckedCastError};
use bytemuck::{CheckedBitPattern, NoUninit};

use super::encoding::{Encoding, sealed};
use crate::error::Result;
use crate::runtime::Failure;

/// Every body that is lent from the mapping starts at a multiple of this many bytes, in a queue and in a topic.
///
/// A body that the library has copied is only as aligned as the allocator made it.
pub const ALIGNMENT: usize = 16;

/// Plain data, whose bytes are the body. Needs the `bytemuck` feature.
///
/// `T` derives bytemuck's `Pod`, or `NoUninit` and `CheckedBitPattern` if it has enums, `bool`s or `char`s. With `#[repr(C)]`, a C
/// program can push and take the same struct.
///
/// A value is read where its body lies, if that is aligned for `T`. In the mapping it always is for an alignment of up to
/// [`ALIGNMENT`]. Otherwise the value is copied to a `Box`.
///
/// A body is of the wrong type if it has another size, or bits that no `T` has. **Another type of the same size is not noticed**
/// unless you give `T` a tag, which is a field whose type is an enum with one variant:
///
/// ```
/// use bytemuck::{CheckedBitPattern, NoUninit};
/// use quoit::typed::Plain;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
/// #[repr(u32)]
/// enum CancelTag {
///     V1 = 0x4341_4e01,
/// }
///
/// #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
/// #[repr(C)]
/// struct Cancel {
///     tag: CancelTag,
///     order: u32,
/// }
///
/// queue.producer()?.typed::<Plain<u64>>().push(&7)?;
/// let consumer = queue.consumer("worker")?.typed::<Plain<Cancel>>();
/// assert!(matches!(consumer.take(), Err(quoit::Error::WrongType { .. })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Plain<T>(PhantomData<fn() -> T>);

impl<T> sealed::Sealed for Plain<T> {}

impl<T: NoUninit + CheckedBitPattern> Encoding for Plain<T> {
    type Value = T;
    /// A copy, if the body is not aligned. The box keeps a large `T` from making every delivery large.
    type Kept = Option<Box<T>>;

    #[inline(always)]
    fn body<'a>(value: &'a T, _: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        Ok(bytemuck::bytes_of(value))
    }

    #[inline(always)]
    fn check(body: &[u8]) -> Result<Self::Kept, Failure> {
        if checked::try_from_bytes::<T>(body).is_ok() { Ok(None) } else { copy(body).map(Some) }
    }

    #[inline(always)]
    fn view<'a>(kept: &'a Self::Kept, body: &'a [u8]) -> &'a T {
        kept.as_deref().unwrap_or_else(|| checked::from_bytes(body))
    }

    #[inline]
    fn into_value(kept: Self::Kept, body: &[u8]) -> T {
        *Self::view(&kept, body)
    }
}

#[cold]
#[inline(never)]
fn copy<T: CheckedBitPattern>(body: &[u8]) -> Result<Box<T>, Failure> {
    match checked::try_pod_read_unaligned(body) {
        Ok(value) => Ok(Box::new(value)),
        Err(CheckedCastError::InvalidBitPattern) => Err("a field has bits that no value of its type has".into()),
        Err(_) => Err(format!("it has {} bytes, and that type has {}", body.len(), size_of::<T>()).into()),
    }
}
