//! crossbeam's `ArrayQueue`, between the threads of one process.

use std::sync::OnceLock;

use anyhow::Result;
use crossbeam_queue::ArrayQueue;
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

use super::Body;

static LANES: [OnceLock<ArrayQueue<Body>>; 2] = [const { OnceLock::new() }; 2];

pub struct Crossbeam {
    queue: &'static ArrayQueue<Body>,
    wait: Wait,
}

impl Crossbeam {
    fn open(lane: Lane) -> Result<Self> {
        Ok(Self { queue: LANES[lane.number].get_or_init(|| ArrayQueue::new(lane.case.capacity)), wait: lane.case.wait })
    }
}

impl Contender for Crossbeam {
    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl Sender for Crossbeam {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let body: &Body = body.try_into()?;
        while self.queue.push(*body).is_err() {
            self.wait.pause();
        }
        Ok(())
    }
}

impl Receiver for Crossbeam {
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
