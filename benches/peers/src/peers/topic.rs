//! A Quoit topic that holds as many records as the others hold messages, with a named subscriber for each receiver.

use anyhow::Result;
use quoit::Store;
use quoit::topic::{Publisher, Subscriber, Topic, TopicOptions};
use quoit_bench::{Contender, Lane, Receiver, Sender, idle};

/// Bytes that a record takes beyond its body.
const HEADER: usize = 16;

pub struct Topics;

struct End<T>(T);

fn open(lane: Lane) -> Result<Topic> {
    Ok(Store::open(lane.file())?.topic("bench")?)
}

impl Contender for Topics {
    fn create(lane: Lane) -> Result<impl Sized> {
        let options = TopicOptions::new().size(lane.case.capacity * (lane.case.size + HEADER));
        Store::options().capacity(1).heap(0).create(lane.file())?.create_topic_with("bench", options)?;
        Ok(())
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Ok(End(open(lane)?.subscriber(&std::process::id().to_string())?.idle(idle(lane))))
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Ok(End(open(lane)?.publisher()?.idle(idle(lane))))
    }
}

impl Sender for End<Publisher> {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        self.0.publish(body)?;
        Ok(())
    }
}

impl Receiver for End<Subscriber> {
    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        Ok(read(self.0.read()?.body()))
    }
}
