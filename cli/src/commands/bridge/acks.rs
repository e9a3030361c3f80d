//! Telling JetStream what became of its messages, until it has heard.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::Result;
use async_nats::{Client, Message, Subject};
use bytes::Bytes;
use foldhash::HashMap;

use super::link::SILENCE;
use super::pull::Mark;

/// How many settled messages are remembered, at least. A restarted server may deliver them again.
const MEMORY: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// It is a dead letter here, and must not be delivered again.
    Dead,
    /// Another host should have it.
    Returned,
}

impl Verdict {
    fn word(self) -> Bytes {
        Bytes::from_static(match self {
            Self::Done => b"+ACK",
            Self::Dead => b"+TERM",
            Self::Returned => b"-NAK",
        })
    }
}

/// Verdicts that were sent together. The server reads them in order, so only the last asks for a confirmation.
#[derive(Debug)]
struct Batch {
    number: u64,
    sent: Instant,
    verdicts: Vec<(Subject, Verdict)>,
}

#[derive(Debug)]
pub struct Acks {
    /// A confirmation comes to this, followed by the batch's number.
    pub inbox: String,
    number: u64,
    unsent: Vec<(Subject, Verdict)>,
    unconfirmed: VecDeque<Batch>,
    /// Two generations, the newer first.
    settled: [HashMap<Mark, Verdict>; 2],
}

impl Acks {
    pub fn new(client: &Client) -> Self {
        let inbox = client.new_inbox() + ".";
        Self { inbox, number: 0, unsent: Vec::new(), unconfirmed: VecDeque::new(), settled: Default::default() }
    }

    pub fn add(&mut self, mark: Mark, reply: Subject, verdict: Verdict) {
        self.unsent.push((reply, verdict));
        if verdict != Verdict::Returned {
            if self.settled[0].len() >= MEMORY {
                self.settled.swap(0, 1);
                self.settled[0].clear();
            }
            self.settled[0].insert(mark, verdict);
        }
    }

    /// The verdict on a message that this bridge settled lately.
    pub fn recall(&self, mark: Mark) -> Option<Verdict> {
        self.settled.iter().find_map(|generation| generation.get(&mark).copied())
    }

    /// How many verdicts the server is not known to have.
    pub fn owed(&self) -> usize {
        self.unsent.len() + self.unconfirmed.iter().map(|batch| batch.verdicts.len()).sum::<usize>()
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.unconfirmed.front().is_some_and(|batch| now > batch.sent + SILENCE)
    }

    pub async fn send(&mut self, client: &Client) -> Result<()> {
        let verdicts = std::mem::take(&mut self.unsent);
        let Some(((last, verdict), others)) = verdicts.split_last() else { return Ok(()) };
        for (reply, verdict) in others {
            client.publish(reply.clone(), verdict.word()).await?;
        }
        self.number += 1;
        client.publish_with_reply(last.clone(), format!("{}{}", self.inbox, self.number), verdict.word()).await?;
        self.unconfirmed.push_back(Batch { number: self.number, sent: Instant::now(), verdicts });
        Ok(())
    }

    pub fn confirm(&mut self, confirmation: &Message) {
        let number = confirmation.subject.get(self.inbox.len()..).and_then(|number| number.parse().ok());
        self.unconfirmed.retain(|batch| confirmation.status.is_some() || Some(batch.number) != number);
    }

    /// After an outage: the next [`Acks::send`] repeats what was not confirmed.
    pub fn rewind(&mut self) {
        self.unsent.extend(self.unconfirmed.drain(..).flat_map(|batch| batch.verdicts));
    }

    /// For a new consumer, where the old subjects could name other messages.
    pub fn forget(&mut self) {
        self.unsent.clear();
        self.unconfirmed.clear();
    }
}
