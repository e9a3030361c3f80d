//! The codec for serde's types.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::encoding::Codec;
use crate::runtime::Failure;

/// Any serde type in [Postcard](https://docs.rs/postcard)'s compact binary form. Needs the `serde` feature.
///
/// A body is of the wrong type if it ends early, has bytes left over, or has a value that `T` cannot. The form has no names of
/// fields, so a type with the same shape is not noticed, and serde's `flatten` and `untagged` do not work. For those, or for
/// other languages, put a format such as JSON in a [`Codec`].
#[derive(Debug)]
pub struct Postcard<T>(PhantomData<fn() -> T>);

impl<T: Serialize + DeserializeOwned> Codec for Postcard<T> {
    type Value = T;

    fn encode(value: &T, body: &mut Vec<u8>) -> Result<(), Failure> {
        *body = postcard::to_extend(value, std::mem::take(body))?;
        Ok(())
    }

    fn decode(body: &[u8]) -> Result<T, Failure> {
        match postcard::take_from_bytes(body)? {
            (value, []) => Ok(value),
            (_, rest) => Err(format!("{} of its {} bytes are left over", rest.len(), body.len()).into()),
        }
    }
}
