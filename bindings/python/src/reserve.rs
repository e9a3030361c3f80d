//! Reserving room for a message.

use std::rc::Rc;
use std::time::Duration;

use pyo3::prelude::*;
use quoit::Producer;

use crate::errors::{raise, unless_pending};
use crate::full::{never_waits, refusal};
use crate::headers::Headers;
use crate::link::Share;
use crate::receipt::Receipt;
use crate::reservation::{Kept, Reservation, Room};
use crate::wait::in_slices;

struct MessageRoom {
    /// It borrows from `producer`, so it must be dropped first.
    room: quoit::Reservation<'static>,
    producer: Kept<Producer>,
    has_dedup: bool,
}

impl Room for MessageRoom {
    fn bytes(&mut self) -> &mut [u8] {
        &mut self.room
    }

    fn truncate(&mut self, len: usize) {
        self.room.truncate(len);
    }

    fn commit(self: Box<Self>, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let Self { room, producer, has_dedup } = *self;
        let id = py.detach(|| room.commit()).map_err(raise)?;
        // SAFETY: the commit has ended the other borrow.
        let is_duplicate = has_dedup && unsafe { producer.borrow() }.was_duplicate();
        Ok(Receipt { id, is_duplicate }.text(py)?.into_any().unbind())
    }
}

pub fn message(
    py: Python<'_>,
    share: &Rc<Share>,
    len: usize,
    headers: &Headers,
    patience: Duration,
) -> PyResult<Reservation> {
    let (queue, letter) = (share.queue(), headers.on(&[], share.syncs()));
    let producer = Kept::new(&share.reserver, || queue.producer())?;
    let room = in_slices(py, patience, |slice| {
        share.check()?;
        // SAFETY: a try that fails ends its borrow, and `MessageRoom` ends that of the one that succeeds.
        let (producer, message) = (unsafe { producer.borrow() }, &letter.message);
        match unless_pending(match slice {
            Duration::ZERO => producer.try_reserve_with(len, message),
            slice => py.detach(move || producer.reserve_with(len, message, Some(slice))),
        })? {
            None if never_waits(queue) => Err(refusal(py, queue)),
            room => Ok(room),
        }
    })?;
    let room = room.ok_or_else(|| refusal(py, queue))?;
    Ok(Reservation::new(py, MessageRoom { room, producer, has_dedup: letter.has_dedup }))
}
