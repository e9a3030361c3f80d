//! The deliveries that a consumer holds on C's behalf.

use std::ffi::c_void;
use std::hash::{BuildHasher, RandomState};

use quoit::Delivery;

use crate::details::Details;
use crate::status::{Failure, Result};

/// A message in flight. It is a plain value, which you may copy and need not free. Settle it once, through the
/// consumer that took it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct quoit_delivery {
    /// Read-only, usually in the store itself, and valid until it is settled. It has no particular alignment.
    pub body: *const c_void,
    pub len: usize,
    /// The library's own.
    pub token: [u64; 2],
}

struct Entry {
    delivery: Option<Delivery<'static>>,
    /// Which of this entry's takes this is. A stale or foreign token has another.
    serial: u64,
    /// The next vacant entry, if this one is vacant.
    next: usize,
    /// With the serial that they were made for.
    details: Option<Box<(u64, Details)>>,
}

/// A table that grows to the most deliveries ever held at once, and then allocates nothing.
pub(crate) struct Held {
    entries: Vec<Entry>,
    /// The first vacant entry, or the table's length.
    vacant: usize,
}

#[cold]
#[inline(never)]
fn not_held() -> Failure {
    Failure::misuse("the consumer does not hold this delivery: it is already settled, or is another consumer's")
}

impl Held {
    pub fn new() -> Self {
        Self { entries: Vec::new(), vacant: 0 }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self) {
        // A random start keeps the tokens of different consumers apart.
        let serial = RandomState::new().hash_one(0);
        self.entries.push(Entry { delivery: None, serial, next: self.entries.len() + 1, details: None });
    }

    /// Keeps what `take` gives. Room is made first, so that the delivery goes from registers straight to its entry.
    #[inline(always)]
    pub fn insert(&mut self, take: impl FnOnce() -> Result<Delivery<'static>>) -> Result<quoit_delivery> {
        while self.vacant >= self.entries.len() {
            self.grow();
        }
        let entry = &mut self.entries[self.vacant];
        let delivery = take()?;
        // The body is in the mapping or on the heap, so it stays put when the delivery moves.
        let (body, len) = (delivery.body().as_ptr().cast(), delivery.body().len());
        // The entry is vacant, so there is nothing to drop.
        std::mem::forget(entry.delivery.replace(delivery));
        let (index, serial) = (std::mem::replace(&mut self.vacant, entry.next), entry.serial.wrapping_add(1));
        entry.serial = serial;
        Ok(quoit_delivery { body, len, token: [index as u64, serial] })
    }

    #[inline(always)]
    fn find<'a>(entries: &'a mut [Entry], delivery: Option<&quoit_delivery>) -> Result<(usize, &'a mut Entry)> {
        let Some(&quoit_delivery { token: [index, serial], .. }) = delivery else {
            return Err(Failure::null("delivery"));
        };
        let entry = entries.get_mut(index as usize).filter(|entry| entry.serial == serial);
        Ok((index as usize, entry.ok_or_else(not_held)?))
    }

    #[inline(always)]
    pub fn remove(&mut self, delivery: Option<&quoit_delivery>) -> Result<Delivery<'static>> {
        let (index, entry) = Self::find(&mut self.entries, delivery)?;
        let Some(delivery) = entry.delivery.take() else { return Err(not_held()) };
        entry.next = std::mem::replace(&mut self.vacant, index);
        Ok(delivery)
    }

    pub fn get(&mut self, delivery: Option<&quoit_delivery>) -> Result<&Delivery<'static>> {
        Self::find(&mut self.entries, delivery)?.1.delivery.as_ref().ok_or_else(not_held)
    }

    /// The headers of a delivery, which are read once so that pointers to them stay good.
    pub fn details(&mut self, delivery: Option<&quoit_delivery>) -> Result<&Details> {
        let (_, Entry { delivery, serial, details, .. }) = Self::find(&mut self.entries, delivery)?;
        let delivery = delivery.as_ref().ok_or_else(not_held)?;
        let kept = details.get_or_insert_with(|| Box::new((!*serial, Details::default())));
        if kept.0 != *serial {
            kept.0 = *serial;
            kept.1.read(delivery);
        }
        Ok(&kept.1)
    }
}
