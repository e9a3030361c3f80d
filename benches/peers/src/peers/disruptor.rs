//! The `disruptor` crate, with one producer and polled consumers, between the threads of one process.

use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use disruptor::{
    BusySpin, EventPoller, Polling, Producer, SingleConsumerBarrier, SingleProducer, SingleProducerBarrier,
    build_single_producer,
};
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

use super::Body;

/// An event that fills one cache line.
#[repr(align(64))]
struct Event(Body);

type Writing = SingleProducer<Event, SingleConsumerBarrier>;
type Reading = EventPoller<Event, SingleProducerBarrier>;

/// Each lane's ends, until their threads take them.
static LANES: Mutex<Vec<(Option<Writing>, Option<Reading>)>> = Mutex::new(Vec::new());

pub struct Disruptor;

struct End<T>(T, Wait);

impl Contender for Disruptor {
    fn create(lane: Lane) -> Result<impl Sized> {
        let (poller, builder) =
            build_single_producer(lane.case.capacity, || Event([0; 64]), BusySpin).new_event_poller();
        LANES.lock().expect("no thread panics").push((Some(builder.build()), Some(poller)));
        Ok(())
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        let poller = LANES.lock().expect("no thread panics")[lane.number].1.take();
        Ok(End(poller.context("a lane has one consumer")?, lane.case.wait))
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        let producer = LANES.lock().expect("no thread panics")[lane.number].0.take();
        Ok(End(producer.context("a lane has one producer")?, lane.case.wait))
    }
}

impl Sender for End<Writing> {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let body: &Body = body.try_into()?;
        while self.0.try_publish(|event| event.0 = *body).is_err() {
            self.1.pause();
        }
        Ok(())
    }
}

impl Receiver for End<Reading> {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        loop {
            match self.0.take(1) {
                Ok(mut events) => return Ok(read(&(&mut events).next().context("a poll gives an event")?.0)),
                Err(Polling::NoEvents) => self.1.pause(),
                Err(Polling::Shutdown) => bail!("the producer has gone"),
            }
        }
    }

    /// It handles all that a poll finds, and only then says so to the producer.
    #[inline(always)]
    fn receive_all(&mut self, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        loop {
            match self.0.poll() {
                Ok(mut events) => {
                    if !(&mut events).all(|event| read(&event.0)) {
                        return Ok(());
                    }
                }
                Err(Polling::NoEvents) => self.1.pause(),
                Err(Polling::Shutdown) => bail!("the producer has gone"),
            }
        }
    }
}
