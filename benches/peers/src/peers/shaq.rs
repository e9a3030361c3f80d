//! shaq's MPMC queue.

use std::num::NonZeroUsize;
use std::slice::ChunksExact;
use std::time::Duration;

use anyhow::{Result, anyhow};
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};
use shaq::mpmc::{Consumer, Producer, minimum_file_size};

use super::{Body, open};

pub struct Shaq;

struct End<T>(T, Wait);

fn failed(error: impl std::fmt::Debug) -> anyhow::Error {
    anyhow!("shaq: {error:?}")
}

impl Contender for Shaq {
    fn create(lane: Lane) -> Result<impl Sized> {
        // SAFETY: the file is new, only this process initialises it, and a `Body` is plain bytes.
        unsafe { Producer::<Body>::create(&open(lane)?, minimum_file_size::<Body>(lane.case.capacity)) }.map_err(failed)
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        // SAFETY: `create` has initialised the file for the same type.
        Ok(End(unsafe { Consumer::<Body>::join(&open(lane)?) }.map_err(failed)?, lane.case.wait))
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        // SAFETY: as for the receiver.
        Ok(End(unsafe { Producer::<Body>::join(&open(lane)?) }.map_err(failed)?, lane.case.wait))
    }
}

impl Sender for End<Producer<Body>> {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let body: &Body = body.try_into()?;
        while self.0.try_write(*body).is_err() {
            self.1.pause();
        }
        Ok(())
    }

    fn send_batch(&mut self, bodies: ChunksExact<'_, u8>, _: u8) -> Result<()> {
        let Some(count) = NonZeroUsize::new(bodies.len()) else { return Ok(()) };
        let mut batch = loop {
            // SAFETY: every reserved slot is written below, before the batch is dropped.
            match unsafe { self.0.try_reserve_write_batch(count) } {
                Some(batch) => break batch,
                None => self.1.pause(),
            }
        };
        for (index, body) in bodies.enumerate() {
            // SAFETY: `index` is less than `count`, and each slot is written once.
            unsafe { batch.write(index, body.try_into().unwrap_or([0; _])) };
        }
        Ok(())
    }
}

impl Receiver for End<Consumer<Body>> {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        loop {
            let body = match self.1 {
                Wait::Sleep => self.0.read_timeout(Duration::from_secs(1)).ok(),
                _ => self.0.try_read(),
            };
            match &body {
                Some(body) => return Ok(read(body)),
                None => self.1.pause(),
            }
        }
    }

    fn receive_batches(&mut self, batch: usize, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let most = NonZeroUsize::try_from(batch)?;
        loop {
            match self.0.try_reserve_read_batch(most) {
                Some(batch) if !batch.iter().all(|body| read(body)) => return Ok(()),
                Some(_) => {}
                None => self.1.pause(),
            }
        }
    }
}
