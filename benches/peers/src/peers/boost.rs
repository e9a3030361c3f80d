//! Boost.Interprocess's `message_queue`, through `boost.cpp`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::NonNull;

use anyhow::{Context, Result, bail};
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

use super::shared_prefix;

unsafe extern "C" {
    fn boost_open(name: *const c_char, capacity: usize, size: usize) -> Option<NonNull<c_void>>;
    fn boost_close(queue: NonNull<c_void>);
    fn boost_send(queue: NonNull<c_void>, body: *const u8, size: usize, block: bool) -> c_int;
    fn boost_receive(queue: NonNull<c_void>, body: *mut u8, room: usize, size: &mut usize, block: bool) -> c_int;
}

pub struct Boost {
    queue: NonNull<c_void>,
    wait: Wait,
    buffer: Vec<u8>,
}

impl Boost {
    fn open(lane: Lane) -> Result<Self> {
        let name = CString::new(shared_prefix() + &lane.file())?;
        // SAFETY: `name` ends in a zero byte, and outlives the call.
        let queue = unsafe { boost_open(name.as_ptr(), lane.case.capacity, lane.case.size) };
        Ok(Self {
            queue: queue.context("cannot open Boost's queue")?,
            wait: lane.case.wait,
            buffer: vec![0; lane.case.size],
        })
    }
}

/// Repeats `call`, telling it whether to block, until it is done.
#[inline(always)]
fn insist(wait: Wait, mut call: impl FnMut(bool) -> c_int) -> Result<()> {
    loop {
        match call(wait == Wait::Sleep) {
            1 => return Ok(()),
            0 => wait.pause(),
            _ => bail!("Boost's queue failed"),
        }
    }
}

impl Drop for Boost {
    fn drop(&mut self) {
        // SAFETY: it came from `boost_open`, and is not used again.
        unsafe { boost_close(self.queue) }
    }
}

impl Contender for Boost {
    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl Sender for Boost {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        // SAFETY: the queue is open, and the call reads only `body`.
        insist(self.wait, |block| unsafe { boost_send(self.queue, body.as_ptr(), body.len(), block) })
    }
}

impl Receiver for Boost {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let (room, mut size) = (self.buffer.len(), 0);
        // SAFETY: the queue is open, and the call writes at most `room` bytes to the buffer.
        insist(self.wait, |block| unsafe {
            boost_receive(self.queue, self.buffer.as_mut_ptr(), room, &mut size, block)
        })?;
        Ok(read(&self.buffer[..size]))
    }
}
