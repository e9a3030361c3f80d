//! What a processor's step sees, and what it answers.

use std::collections::HashMap;
use std::ops::Deref;
use std::time::Duration;

use super::names::unknown_name;
use crate::api::{Delivery, Envelope, Message, Queue, Transaction, Value};
use crate::error::{Error, Result};

/// What is to become of a message. Anything but [`Verdict::Next`] ends the chain of steps.
///
/// Only `Finish` and `Forward` commit what the steps have staged. After the others, it vanishes.
///
/// ```
/// use quoit::{Processor, Verdict};
///
/// let sorter = Processor::new("sort").step(|job| {
///     Ok(if job.body().is_empty() { Verdict::DeadLetter("it is empty".into()) } else { Verdict::forward("send") })
/// });
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No outcome yet: on to the next step.
    Next,
    /// The message is done.
    Finish,
    /// To this processor, alias or queue, with its id. Unless it was edited, nothing is copied.
    Forward(String),
    /// Try again by the processor's schedule. It counts as a failure.
    Retry,
    /// Try again after this long. It is not a failure. In a FIFO queue it keeps its place, as it does for a retry.
    Postpone(Duration),
    /// Back to its place. It is not a failure.
    Release,
    /// To the dead letters, for this reason.
    DeadLetter(String),
    /// No message could be processed, for this reason: release this one, and stop the pipeline.
    Abort(String),
}

impl Verdict {
    /// A [`Verdict::Forward`].
    pub fn forward(name: impl Into<String>) -> Self {
        Self::Forward(name.into())
    }
}

/// The queue that each of a pipeline's names stands for.
#[derive(Debug)]
pub(super) struct Directory(pub HashMap<String, Queue>);

impl Directory {
    pub fn find(&self, name: &str) -> Result<&Queue> {
        self.0.get(name).ok_or_else(|| unknown_name(name, self.0.keys()))
    }
}

/// What steps have asked for. None of it has touched the store.
#[derive(Clone, Debug, Default)]
pub(super) struct Staged {
    /// The outputs and the result.
    pub transaction: Transaction,
    pub outputs: usize,
    /// Bytes in the outputs' bodies and the result.
    pub bytes: usize,
    pub body: Option<Vec<u8>>,
    pub properties: Vec<(String, Value)>,
    pub note: Option<String>,
}

impl Staged {
    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        self.bytes + self.body.as_ref().map_or(0, Vec::len) + self.outputs * size_of::<Message<'_>>()
    }
}

/// A message on its way through a processor's steps, with the edits and outputs that they have staged.
///
/// It dereferences to the [`Envelope`] as it arrived; its own methods show the edits too.
///
/// ```
/// use quoit::{Processor, Verdict};
///
/// let shouter = Processor::new("shout").step(|job| {
///     job.set_body(job.body().to_ascii_uppercase());
///     job.set_property("loud", 1);
///     job.push("log", format!("shouted {}", job.id()))?;
///     Ok(Verdict::forward("out"))
/// });
/// ```
#[derive(Debug)]
pub struct Job<'a> {
    pub(super) delivery: &'a Delivery<'a>,
    pub(super) queue: &'a Queue,
    pub(super) directory: &'a Directory,
    pub(super) staged: Staged,
}

impl Job<'_> {
    /// The queue that it was taken from.
    pub fn queue(&self) -> &Queue {
        self.queue
    }

    /// The body, as last set.
    pub fn body(&self) -> &[u8] {
        self.staged.body.as_deref().unwrap_or(self.delivery.body())
    }

    /// Replaces the body, for later steps and for the processor that it is forwarded to.
    pub fn set_body(&mut self, body: impl Into<Vec<u8>>) {
        self.staged.body = Some(body.into());
    }

    /// All properties, as last set.
    pub fn properties(&self) -> impl Iterator<Item = (&str, Value)> {
        let edits = &self.staged.properties;
        let kept = self.delivery.properties().filter(|(name, _)| edits.iter().all(|edit| edit.0 != *name));
        kept.chain(edits.iter().map(|(name, value)| (name.as_str(), value.clone())))
    }

    /// The property called `name`, as last set.
    pub fn property(&self, name: &str) -> Option<Value> {
        self.properties().find_map(|(found, value)| (found == name).then_some(value))
    }

    /// Sets a property, for later steps and for the processor that it is forwarded to.
    pub fn set_property(&mut self, name: impl Into<String>, value: impl Into<Value>) {
        let name = name.into();
        self.staged.properties.retain(|edit| edit.0 != name);
        self.staged.properties.push((name, value.into()));
    }

    /// The text of its last error: in an earlier step, an earlier try, or the processor that sent it here.
    pub fn note(&self) -> Option<&str> {
        self.staged.note.as_deref().or(self.delivery.note())
    }

    /// Stages a new message for a processor, alias or queue of the pipeline.
    pub fn push<'m>(&mut self, to: &str, message: impl Into<Message<'m>>) -> Result<()> {
        let (queue, message) = (self.directory.find(to)?, message.into());
        if self.staged.outputs >= queue.store().capacity() {
            return Err(Error::Invalid(format!(
                "there are more outputs than the {} that the store holds",
                self.staged.outputs
            )));
        }
        self.staged.outputs += 1;
        self.staged.bytes += message.body.len();
        self.staged.transaction.push(queue, message);
        Ok(())
    }

    /// Stages a result. If the message is finished here, its [tickets](crate::Ticket) get that, and so does its queue if it
    /// [keeps results](crate::QueueOptions::keep_results).
    pub fn set_result(&mut self, result: impl Into<Vec<u8>>) {
        let result = result.into();
        self.staged.bytes += result.len();
        self.staged.transaction.set_result(result);
    }

    /// Whether a ticket waits for its result, or its queue keeps results. Someone who is browsing it at this moment counts too.
    pub fn is_awaited(&self) -> bool {
        self.delivery.is_awaited()
    }

    /// Says that the work goes on, which renews the lease.
    pub fn progress(&self) -> Result<()> {
        self.delivery.progress()
    }

    /// Like [`progress`](Self::progress), with a short text for listings. It is not staged, but shows at once. See
    /// [`Delivery::progress_with`].
    pub fn progress_with(&self, text: impl AsRef<str>) -> Result<()> {
        self.delivery.progress_with(text)
    }
}

impl<'a> Deref for Job<'a> {
    type Target = Envelope<'a>;

    fn deref(&self) -> &Self::Target {
        self.delivery
    }
}
