//! Values in place of bytes: producers, consumers, publishers and subscribers of one type.
//!
//! An [`Encoding`] names the type and its form in the store. Each handle has a `typed` method that takes one.
//!
//! | Encoding | Feature | For |
//! |---|---|---|
//! | `Plain<T>` | `bytemuck` | plain data, which is read in place |
//! | `Postcard<T>` | `serde` | any serde type, in a compact binary form |
//! | a [`Codec`] of your own | | any other form, such as JSON |
//!
//! ```
//! use bytemuck::{Pod, Zeroable};
//! use quoit::Message;
//! use quoit::typed::Plain;
//! # let dir = tempfile::tempdir()?;
//! # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
//!
//! #[derive(Clone, Copy, Pod, Zeroable)]
//! #[repr(C)]
//! struct Order {
//!     shares: u32,
//!     cents: u32,
//! }
//!
//! let mut producer = queue.producer()?.typed::<Plain<Order>>();
//! producer.push(&Order { shares: 10, cents: 995 })?;
//! producer.push(Message::default().group("account-7").priority(9).carrying(&Order { shares: 5, cents: 990 }))?;
//!
//! let consumer = queue.consumer("worker")?.typed::<Plain<Order>>();
//! let order = consumer.take()?;
//! assert_eq!((order.shares, order.raw().group()), (5, Some("account-7")));
//! order.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # A body of the wrong type
//!
//! A body that does not decode gives [`Error::WrongType`](crate::Error::WrongType). The message is not lost: a typed consumer
//! [retries](crate::Delivery::retry) it with the error as its note, so after the queue's `max_attempts` it is a dead letter.
//!
//! The store keeps bytes and no type. So **another type whose bytes happen to decode is not noticed**, such as plain data of
//! the same size. Each encoding says what it checks.

// Each module uses only those in the groups above it.
mod encoding;

#[cfg(feature = "serde")]
mod binary;
mod outgoing;
#[cfg(feature = "bytemuck")]
mod plain;
mod view;

mod consumer;
mod producer;
mod topic;

#[cfg(feature = "bytemuck")]
mod reservation;

#[cfg(feature = "serde")]
pub use binary::Postcard;
pub use consumer::Consumer;
pub use encoding::{Codec, Encoding};
pub use outgoing::Outgoing;
#[cfg(feature = "futures")]
pub(crate) use outgoing::{owned_body, with_body};
#[cfg(feature = "bytemuck")]
pub use plain::{ALIGNMENT, Plain};
pub use producer::Producer;
#[cfg(feature = "bytemuck")]
pub use reservation::Reservation;
pub use topic::{Publisher, Subscriber};
#[cfg(feature = "futures")]
pub(crate) use view::sealed;
pub use view::{Delivery, OwnedDelivery, Raw, Record, Typed};

/// Gives a typed handle, which has a field `raw`, the ways to reach that.
macro_rules! handle {
    ($typed:ident, $raw:ty) => {
        impl<E> $typed<E> {
            /// The handle for bytes that it wraps, which has the other calls.
            pub fn raw(&self) -> &$raw {
                &self.raw
            }

            /// The same, for calls that change it.
            pub fn raw_mut(&mut self) -> &mut $raw {
                &mut self.raw
            }

            /// Gives that handle back.
            pub fn into_raw(self) -> $raw {
                self.raw
            }
        }

        impl<E> std::fmt::Debug for $typed<E> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(std::any::type_name::<Self>()).field(&self.raw).finish()
            }
        }
    };
}
use handle;
