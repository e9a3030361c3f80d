//! Telling JetStream what became of its messages, until it has heard.
//!
//! async-nats's `double_ack` costs a subscription for each message, and takes "no responders" for a confirmation.

use std::collections::VecDeque;
use std::pin::Pin;

use anyhow::Result;
use async_nats::jetstream::AckKind;
use async_nats::{Client, Request, Subject};

use crate::link::SILENCE;
use crate::pull::Mark;

pub const GIVE_BACK: AckKind = AckKind::Nak(None);
/// How many settled messages are remembered. A restarted server may deliver them again.
const MEMORY: usize = 16_384;

#[derive(Default)]
pub struct Acks {
    /// The verdicts that the server is not known to have, of which the first `sent` are on their way.
    owed: VecDeque<(Subject, AckKind)>,
    sent: usize,
    /// Gives how many of them the server has.
    question: Option<Pin<Box<dyn Future<Output = Option<usize>>>>>,
    settled: VecDeque<(Mark, AckKind)>,
    /// When the newest of those was stored.
    newest: u64,
}

impl Acks {
    pub fn add(&mut self, mark: Mark, reply: Subject, verdict: AckKind) {
        self.owed.push_back((reply, verdict));
        if !matches!(verdict, AckKind::Nak(_)) {
            if self.settled.len() >= MEMORY {
                self.settled.pop_front();
            }
            self.settled.push_back((mark, verdict));
            self.newest = self.newest.max(mark.stored_at);
        }
    }

    /// The verdict on a message that this bridge settled lately.
    pub fn recall(&self, mark: Mark) -> Option<AckKind> {
        let mut settled = (mark.stored_at <= self.newest).then_some(self.settled.iter().rev())?;
        settled.find(|(other, _)| *other == mark).map(|&(_, verdict)| verdict)
    }

    pub fn owed(&self) -> usize {
        self.owed.len()
    }

    pub async fn send(&mut self, client: &Client) -> Result<()> {
        for (reply, verdict) in self.owed.range(self.sent..) {
            client.publish(reply.clone(), (*verdict).into()).await?;
        }
        self.sent = self.owed.len();
        if let (None, Some((last, _))) = (&self.question, self.owed.back()) {
            // The server reads them in order, so its answer to one more, which changes nothing, confirms all.
            let request = Request::new().payload(AckKind::Progress.into()).timeout(Some(SILENCE));
            let (client, last, sent) = (client.clone(), last.clone(), self.sent);
            self.question = Some(Box::pin(async move { client.send_request(last, request).await.ok().map(|_| sent) }));
        }
        Ok(())
    }

    /// Waits for the server to confirm some, and says whether it did. It is safe to cancel.
    pub async fn confirm(&mut self) -> bool {
        let Some(question) = &mut self.question else { return std::future::pending().await };
        let confirmed = question.await;
        self.question = None;
        confirmed.inspect(|&count| self.sent -= self.owed.drain(..count).len()).is_some()
    }

    /// After an outage, the next [`Acks::send`] repeats what was not confirmed. For a new consumer it is dropped, since the
    /// old subjects could name other messages.
    pub fn rewind(&mut self, same_consumer: bool) {
        (self.sent, self.question) = (0, None);
        self.owed.retain(|_| same_consumer);
    }
}
