//! Quoit as a contender: a store with default settings, and the blocking push, take and finish.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::slice::ChunksExact;

use anyhow::Result;
use quoit::{Consumer, Id, Idle, Message, Producer, Queue, QueueOptions, Store};

use crate::case::Wait;
use crate::contender::{Contender, Lane, Receiver, Sender};

/// The longest body that a new store keeps out of its heap.
const IN_SLOT: usize = 192;

/// The queue that this harness is for.
#[derive(Debug)]
pub struct Quoit;

/// A process that both pushes and takes maps the store once, as a program would.
fn open(lane: Lane) -> Result<Queue> {
    thread_local!(static OPEN: RefCell<HashMap<usize, Queue>> = RefCell::default());
    OPEN.with_borrow_mut(|open| match open.entry(lane.number) {
        Entry::Occupied(known) => Ok(known.get().clone()),
        Entry::Vacant(new) => {
            // A short warm-up would leave the first use of the heap's pages in the timed round.
            let store = Store::options().prefault(lane.case.size > IN_SLOT).open(lane.file())?;
            Ok(new.insert(store.queue(Queue::DEFAULT)?).clone())
        }
    })
}

/// How Quoit waits in the case of `lane`.
pub fn idle(lane: Lane) -> Idle {
    match lane.case.wait {
        Wait::Sleep => Idle::Sleep,
        Wait::Yield => Idle::Yield,
        Wait::Spin(_) => Idle::Spin,
    }
}

impl Contender for Quoit {
    fn create(lane: Lane) -> Result<impl Sized> {
        let options = Store::options().capacity(lane.case.capacity).queue(Queue::DEFAULT, QueueOptions::new());
        options.create(lane.file())?;
        Ok(())
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Ok(open(lane)?.consumer("bench")?.idle(idle(lane)))
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        let producer = open(lane)?.producer()?.idle(idle(lane));
        Ok(Pusher { producer, persistent: lane.case.persistent, ids: Vec::new() })
    }
}

struct Pusher {
    producer: Producer,
    persistent: bool,
    ids: Vec<Id>,
}

#[inline(always)]
fn message(body: &[u8], priority: u8, persistent: bool) -> Message<'_> {
    let message = Message::new(body).priority(priority.into());
    if persistent { message.persistent() } else { message.transient() }
}

impl Sender for Pusher {
    #[inline(always)]
    fn send(&mut self, body: &[u8], priority: u8) -> Result<()> {
        self.producer.push(message(body, priority, self.persistent))?;
        Ok(())
    }

    #[inline]
    fn send_batch(&mut self, bodies: ChunksExact<'_, u8>, priority: u8) -> Result<()> {
        self.ids.clear();
        Ok(self.producer.push_batch(bodies.map(|body| message(body, priority, self.persistent)), &mut self.ids)?)
    }
}

impl Receiver for Consumer {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let delivery = self.take()?;
        let more = read(delivery.body());
        delivery.finish()?;
        Ok(more)
    }

    fn receive_batches(&mut self, batch: usize, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let (mut deliveries, mut more) = (Vec::with_capacity(batch), true);
        while more {
            self.take_batch(batch, &mut deliveries)?;
            for delivery in deliveries.drain(..) {
                more &= read(delivery.body());
                delivery.finish()?;
            }
        }
        Ok(())
    }
}
