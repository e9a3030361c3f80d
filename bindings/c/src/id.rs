//! Message ids.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use quoit::Id;

use crate::arguments::{required, room, text};
use crate::status::{Failure, guard, quoit_status};

/// Bytes in an id as text, with its zero byte.
pub const QUOIT_ID_TEXT_SIZE: usize = 33;

/// A message's id. It is never repeated across stores or reboots. Compare ids with memcmp.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_id {
    pub bytes: [u8; 16],
}

impl From<Id> for quoit_id {
    #[inline(always)]
    fn from(id: Id) -> Self {
        Self { bytes: id.to_bytes() }
    }
}

impl From<&quoit_id> for Id {
    fn from(id: &quoit_id) -> Self {
        Self::from_bytes(id.bytes)
    }
}

/// Writes an id as 32 hex digits and a zero byte. `size` is the buffer's, and at least QUOIT_ID_TEXT_SIZE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_id_format(id: Option<&quoit_id>, buffer: *mut c_char, size: usize) -> quoit_status {
    guard(|| {
        let digits = format!("{}\0", Id::from(required("id", id)?));
        if size < QUOIT_ID_TEXT_SIZE {
            return Err(Failure::misuse(format_args!("the buffer has {size} bytes, and needs {QUOIT_ID_TEXT_SIZE}")));
        }
        // SAFETY: the caller's pointers.
        for (place, digit) in unsafe { room("buffer", buffer, size) }?.iter_mut().zip(digits.bytes()) {
            place.write(digit as c_char);
        }
        Ok(())
    })
}

/// Reads an id from its 32 hex digits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quoit_id_parse(digits: *const c_char, id: Option<&mut MaybeUninit<quoit_id>>) -> quoit_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        required("id", id)?.write(unsafe { text("digits", digits) }?.parse::<Id>()?.into());
        Ok(())
    })
}
