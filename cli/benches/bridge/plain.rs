//! The peer: async-nats's own JetStream client, with no queue on either side.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream;
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::message::PublishMessage;
use futures_util::StreamExt;

use crate::load::Load;

/// The bridge's default `--ahead`.
const AHEAD: usize = 4096;
/// With a whole window of large messages, the server would drop the client as a slow consumer.
const BYTES_AHEAD: usize = 16 << 20;

fn window(load: Load) -> usize {
    AHEAD.min(BYTES_AHEAD / load.size)
}

fn timed(work: impl Future<Output = Result<()>>) -> Result<Duration> {
    let start = Instant::now();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)?;
    Ok(start.elapsed())
}

/// Publishes with de-duplication ids, pipelined, and awaits every acknowledgement.
pub fn send(url: &str, load: Load) -> Result<Duration> {
    timed(async {
        let context = jetstream::new(async_nats::connect(url).await?);
        let mut pending = VecDeque::<PublishAckFuture>::new();
        for (number, body) in load.bodies().enumerate() {
            if pending.len() == window(load)
                && let Some(oldest) = pending.pop_front()
            {
                oldest.await?;
            }
            let message = PublishMessage::build().payload(body.into()).message_id(format!("{number:032x}"));
            pending.push_back(context.send_publish("jobs", message).await?);
        }
        for receipt in pending {
            receipt.await?;
        }
        Ok(())
    })
}

/// Pulls through a durable consumer, acknowledges each message, and awaits the confirmation of the last.
pub fn receive(url: &str, load: Load) -> Result<Duration> {
    timed(async {
        let context = jetstream::new(async_nats::connect(url).await?);
        let settings = pull::Config {
            durable_name: Some("quoit_jobs".into()),
            filter_subject: "jobs".into(),
            max_ack_pending: -1,
            ..Default::default()
        };
        let consumer = context.create_consumer_on_stream(settings, "jobs").await?;
        let mut messages = consumer.stream().max_messages_per_batch(window(load)).messages().await?;
        for number in 0..load.count {
            let message = messages.next().await.context("the messages ended")??;
            load.check(number, &message.payload)?;
            let acked = if number + 1 < load.count { message.ack().await } else { message.double_ack().await };
            acked.map_err(|error| anyhow!(error))?;
        }
        Ok(())
    })
}
