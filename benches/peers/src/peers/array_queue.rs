//! crossbeam's `ArrayQueue`, between the threads of one process.

use std::any::Any;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use crossbeam_queue::ArrayQueue;
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

static LANES: [OnceLock<Box<dyn Any + Send + Sync>>; 2] = [const { OnceLock::new() }; 2];

/// For bodies of `SIZE` bytes.
pub struct Crossbeam<const SIZE: usize> {
    queue: &'static ArrayQueue<[u8; SIZE]>,
    wait: Wait,
}

impl<const SIZE: usize> Crossbeam<SIZE> {
    fn open(lane: Lane) -> Result<Self> {
        let queue = LANES[lane.number].get_or_init(|| Box::new(ArrayQueue::<[u8; SIZE]>::new(lane.case.capacity)));
        Ok(Self { queue: queue.downcast_ref().context("the lane has another size")?, wait: lane.case.wait })
    }
}

impl<const SIZE: usize> Contender for Crossbeam<SIZE> {
    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl<const SIZE: usize> Sender for Crossbeam<SIZE> {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let body: &[u8; SIZE] = body.try_into()?;
        while self.queue.push(*body).is_err() {
            self.wait.pause();
        }
        Ok(())
    }
}

impl<const SIZE: usize> Receiver for Crossbeam<SIZE> {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        loop {
            match &self.queue.pop() {
                Some(body) => return Ok(read(body)),
                None => self.wait.pause(),
            }
        }
    }
}
