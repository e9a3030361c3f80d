//! How a value becomes a body, and a body a value.

use std::any::type_name;

use crate::error::{Error, Result};
use crate::runtime::Failure;

/// A buffer beyond this is given back at its next use, so that one large value does not swell a handle for good.
const KEPT_BUFFER: usize = 256 << 10;

/// A way to write values of one type as bytes, and to read them back. Every codec is an [`Encoding`].
///
/// ```
/// use quoit::runtime::Failure;
/// use quoit::typed::Codec;
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// struct Decimal;
///
/// impl Codec for Decimal {
///     type Value = u64;
///
///     fn encode(value: &u64, body: &mut Vec<u8>) -> Result<(), Failure> {
///         Ok(body.extend(value.to_string().bytes()))
///     }
///
///     fn decode(body: &[u8]) -> Result<u64, Failure> {
///         Ok(str::from_utf8(body)?.parse()?)
///     }
/// }
///
/// queue.producer()?.push("42")?;
/// assert_eq!(*queue.consumer("worker")?.typed::<Decimal>().take()?, 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Codec {
    /// The type of the values.
    type Value;

    /// Writes `value` to `body`, which is empty. An error makes the push give [`Error::Invalid`].
    fn encode(value: &Self::Value, body: &mut Vec<u8>) -> Result<(), Failure>;

    /// Reads a whole body, which may have any bytes. An error makes the take give [`Error::WrongType`].
    fn decode(body: &[u8]) -> Result<Self::Value, Failure>;
}

/// A type of value, and its form in the store: `Plain`, or any [`Codec`]. To add one, implement `Codec`.
pub trait Encoding: sealed::Sealed {
    /// The type of the values.
    type Value;

    /// What has to be kept beside a body to see it as a value.
    #[doc(hidden)]
    type Kept;

    /// The body for `value`, in itself or in `buffer`.
    #[doc(hidden)]
    fn body<'a>(value: &'a Self::Value, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]>;

    #[doc(hidden)]
    fn check(body: &[u8]) -> Result<Self::Kept, Failure>;

    /// The value, given the body for which `check` gave `kept`, at the same address.
    #[doc(hidden)]
    fn view<'a>(kept: &'a Self::Kept, body: &'a [u8]) -> &'a Self::Value;

    #[doc(hidden)]
    fn into_value(kept: Self::Kept, body: &[u8]) -> Self::Value;
}

pub(super) mod sealed {
    pub trait Sealed {}
}

impl<C: Codec> sealed::Sealed for C {}

impl<C: Codec> Encoding for C {
    type Value = <C as Codec>::Value;
    type Kept = <C as Codec>::Value;

    fn body<'a>(value: &'a Self::Value, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        buffer.shrink_to(KEPT_BUFFER);
        match C::encode(value, buffer) {
            Ok(()) => Ok(buffer),
            Err(why) => Err(Error::Invalid(format!("cannot encode a {}: {}", type_name::<Self::Value>(), shown(&why)))),
        }
    }

    fn check(body: &[u8]) -> Result<Self::Kept, Failure> {
        C::decode(body)
    }

    #[inline]
    fn view<'a>(kept: &'a Self::Kept, _: &'a [u8]) -> &'a Self::Value {
        kept
    }

    fn into_value(kept: Self::Kept, _: &[u8]) -> Self::Value {
        kept
    }
}

/// A codec's error, which may quote a body of any length, as a short line with no control characters.
#[cold]
pub(super) fn shown(why: &Failure) -> String {
    const LONGEST: usize = 500;
    let mut line = String::new();
    for c in why.to_string().chars() {
        if line.len() >= LONGEST {
            return line + "...";
        } else if c.is_control() {
            line.extend(c.escape_debug());
        } else {
            line.push(c);
        }
    }
    line
}
