//! iceoryx2's publish-subscribe, with no overflow. With one subscriber, that makes it a queue.

use anyhow::Result;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::port::update_connections::UpdateConnections;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

use super::{Body, shared_prefix};

type Ipc = ipc::Service;

pub struct Iceoryx;

struct End<T> {
    port: T,
    wait: Wait,
    _node: Node<Ipc>,
}

fn service(lane: Lane) -> Result<(PortFactory<Ipc, Body, ()>, Node<Ipc>)> {
    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(std::env::current_dir()?.as_os_str().as_encoded_bytes())?);
    config.global.prefix = FileName::new(shared_prefix().as_bytes())?;
    let node = NodeBuilder::new().config(&config).signal_handling_mode(SignalHandlingMode::Disabled).create()?;
    let builder = node.service_builder(&lane.file().as_str().try_into()?).publish_subscribe::<Body>();
    let subscribers = if lane.case.fans_out { lane.case.consumers } else { 1 };
    let builder = builder.max_publishers(1).max_subscribers(subscribers).history_size(0).enable_safe_overflow(false);
    Ok((builder.subscriber_max_buffer_size(lane.case.capacity).open_or_create()?, node))
}

impl Contender for Iceoryx {
    fn create(lane: Lane) -> Result<impl Sized> {
        service(lane)
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        let (service, _node) = service(lane)?;
        Ok(End { port: service.subscriber_builder().create()?, wait: lane.case.wait, _node })
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        let (service, _node) = service(lane)?;
        let when_full = match lane.case.wait {
            // A sample that reached only some subscribers could not be sent again.
            _ if lane.case.fans_out => BackpressureStrategy::RetryUntilDelivered,
            Wait::Sleep => BackpressureStrategy::RetryUntilDelivered,
            _ => BackpressureStrategy::DiscardData,
        };
        Ok(End {
            port: service.publisher_builder().backpressure_strategy(when_full).create()?,
            wait: lane.case.wait,
            _node,
        })
    }
}

impl Sender for End<Publisher<Ipc, Body, ()>> {
    #[inline(always)]
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        let body: &Body = body.try_into()?;
        // It reaches nobody if the subscriber's buffer is full.
        while self.port.loan_uninit()?.write_payload(*body).send()? == 0 {
            self.wait.pause();
        }
        Ok(())
    }
}

impl Receiver for End<Subscriber<Ipc, Body, ()>> {
    /// A publisher does not wait for a subscriber that has yet to connect: once its buffer is full, it skips it.
    fn connect(&mut self) -> Result<()> {
        Ok(self.port.update_connections()?)
    }

    #[inline(always)]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        loop {
            match self.port.receive()? {
                Some(sample) => return Ok(read(sample.payload())),
                None => self.wait.pause(),
            }
        }
    }
}
