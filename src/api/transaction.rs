//! Settling a delivery and pushing its outputs as one step.

use super::encode::{Encoder, append_properties, compress, note_bytes};
use super::envelope::Envelope;
use super::id::Id;
use super::message::{Message, set_property};
use super::queue::Queue;
use super::remedy::Remedy;
use super::shared::Shared;
use super::value::Value;
use crate::engine::Fault;
use crate::engine::ops::claim::{Claim, Route, Settlement};
use crate::engine::ops::commit::{Fate, Output};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::attachments::OVERHEAD;
use crate::engine::parts::contents::Content;
use crate::error::{Error, Result};
use crate::format::extension;
use crate::format::word::Tally;

/// Messages to push, and what to do with a delivery, all in one step. See [`Delivery::commit`](crate::Delivery::commit).
///
/// Nothing touches the store before the commit. After a kill or a power cut, either all of it has
/// happened or none. The outputs of a persistent input are persistent too.
///
/// ```
/// use quoit::{Store, Transaction};
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open_or_create(dir.path().join("q"))?;
///
/// let (lines, words) = (store.create_queue("lines")?, store.create_queue("words")?);
/// lines.producer()?.push("two words")?;
///
/// let consumer = lines.consumer("splitter")?;
/// let job = consumer.take()?;
/// let mut transaction = Transaction::new();
/// for word in job.body().split(|&byte| byte == b' ') {
///     transaction.push(&words, word);
/// }
/// job.commit(&transaction)?;
/// assert_eq!((lines.stats()?.ready, words.stats()?.ready), (0, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    outputs: Vec<(Queue, Message<'static>)>,
    result: Option<Vec<u8>>,
    forward: Option<Queue>,
    body: Option<Vec<u8>>,
    properties: Vec<(String, Value)>,
    note: Option<String>,
    /// Whether its outputs may take the whole reserve.
    pub(crate) overdraws: bool,
}

/// New content for a message that keeps its other headers.
#[derive(Debug, Default)]
pub(crate) struct Revision {
    extension: Vec<u8>,
    compressed: Option<Vec<u8>>,
}

impl Revision {
    pub fn new(input: &Envelope<'_>, body: &[u8], properties: &[(String, Value)]) -> Result<Self> {
        let mut revision = Self::default();
        for entry in extension::entries(input.extension()) {
            if Value::name_in(entry).is_none_or(|name| properties.iter().all(|property| property.0 != name)) {
                extension::append(&mut revision.extension, entry.0, &[entry.1]);
            }
        }
        append_properties(&mut revision.extension, properties)?;
        let mut packed = Vec::new();
        if input.is_compressed() && compress(body, &mut packed)? {
            revision.compressed = Some(packed);
        }
        Ok(revision)
    }

    pub fn content<'a>(&'a self, body: &'a [u8]) -> Content<'a> {
        Content {
            body: self.compressed.as_deref().unwrap_or(body),
            extension: &self.extension,
            compressed: self.compressed.is_some(),
        }
    }
}

/// The settlement that sends a message to another queue, where it starts with no failures.
pub(crate) fn forwarding<'a>(shared: &Shared, queue: &Queue) -> Result<Settlement<'a>> {
    Ok(Settlement { renew: true, ..Settlement::new(Route::Queue(queue.id_in(shared)?), Tally::Reset) })
}

impl Transaction {
    /// Why it has found no room, for a message of the queue `input`.
    pub(crate) fn why_full(&self, input: &Queue) -> Result<String> {
        let mut targets = self.outputs.iter().map(|output| &output.0).chain(&self.forward);
        targets.find(|queue| queue.limit().is_some()).unwrap_or(input).why_full()
    }

    /// A transaction that just finishes its input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an output for any queue of the input's store. The body is copied.
    pub fn push<'m>(&mut self, queue: &Queue, message: impl Into<Message<'m>>) -> &mut Self {
        self.outputs.push((queue.clone(), message.into().into_owned()));
        self
    }

    /// Leaves `result` for the input's tickets, if it is finished.
    pub fn set_result(&mut self, result: impl Into<Vec<u8>>) -> &mut Self {
        self.result = Some(result.into());
        self
    }

    /// Forwards the input to `queue` instead of finishing it.
    pub fn forward(&mut self, queue: &Queue) -> &mut Self {
        self.forward = Some(queue.clone());
        self
    }

    /// Replaces the input's body, if it is forwarded.
    pub fn set_body(&mut self, body: impl Into<Vec<u8>>) -> &mut Self {
        self.body = Some(body.into());
        self
    }

    /// Sets a property of the input, if it is forwarded.
    pub fn set_property(&mut self, name: impl Into<String>, value: impl Into<Value>) -> &mut Self {
        set_property(&mut self.properties, name.into(), value.into());
        self
    }

    /// Replaces the input's [note](Envelope::note), if it is forwarded.
    pub fn set_note(&mut self, note: impl Into<String>) -> &mut Self {
        self.note = Some(note.into());
        self
    }

    /// Its result, if all that it does is finish its input.
    pub(crate) fn as_plain_finish(&self) -> Option<&[u8]> {
        (self.outputs.is_empty() && self.forward.is_none()).then(|| self.result.as_deref().unwrap_or_default())
    }

    /// Commits. If this refuses before the protocol has the claim, the claim is left in place.
    /// With `keep`, it is also left if the outputs do not fit.
    pub(crate) fn commit(
        &self,
        shared: &Shared,
        actor: &mut Actor,
        claim: &mut Option<Claim>,
        input: &Envelope<'_>,
        keep: bool,
    ) -> Result<Vec<Id>> {
        shared.lately_there()?;
        let mut encoders: Vec<Encoder> =
            self.outputs.iter().map(|(queue, _)| Encoder::new(shared, queue.rules())).collect();
        let mut outputs = Vec::with_capacity(encoders.len());
        for (encoder, (queue, message)) in encoders.iter_mut().zip(&self.outputs) {
            message.refuse_import("a transaction")?;
            let (draft, content) = encoder.encode(shared, message)?;
            outputs.push(Output { queue: queue.id_in(shared)?, draft, content });
        }
        let body = self.body.as_deref().unwrap_or(input.body());
        let edited = self.forward.is_some() && (self.body.is_some() || !self.properties.is_empty());
        let revision = edited.then(|| Revision::new(input, body, &self.properties)).transpose()?;
        let fate = match &self.forward {
            None => Fate::Finish(self.result.as_deref()),
            Some(queue) => Fate::Settle(Settlement {
                note: self.note.as_deref().map(note_bytes),
                update: revision.as_ref().map(|revision| revision.content(body)),
                ..forwarding(shared, queue)?
            }),
        };
        let (arena, held, mut rooms) = (&shared.arena, claim.ok_or(Error::Lost)?, Vec::new());
        let size =
            outputs.iter().map(|output| output.content.body.len() + output.content.extension.len()).sum::<usize>();
        let size = size.max(self.result.as_ref().map_or(0, Vec::len)).max(if edited { body.len() } else { 0 });
        let input_is_persistent = input.is_persistent();
        let targets: Vec<_> =
            outputs.iter().map(|output| output.queue).chain(self.forward.iter().map(Queue::id)).collect();
        let lengths = outputs.iter().map(|output| output.content.body.len() + output.content.extension.len());
        let attachment = match &fate {
            Fate::Finish(result) => result.filter(|result| !result.is_empty()).map(<[u8]>::len),
            Fate::Settle(settlement) => settlement.update.map(|update| update.body.len() + update.extension.len()),
        };
        let in_heap = lengths.filter(|&len| len > arena.geo.inline_bytes()).chain(attachment.map(|len| len + OVERHEAD));
        let blocks: usize = in_heap.map(|len| arena.geo.blocks_for(len)).sum();
        let (mut remedy, bytes) = (Remedy::for_settling(held.slot()), blocks * arena.geo.sizes().block_size as usize);
        let mut committed = loop {
            match arena.commits().attempt_within(actor, &held, &fate, &outputs, &mut rooms, self.overdraws) {
                Err(fault) if remedy.apply(arena, actor, fault, &targets, (outputs.len(), bytes)) => {}
                committed => break committed,
            }
        };
        remedy.end(arena, actor);
        let too_many = self.outputs.iter().map(|output| &output.0).find(|queue| {
            let count = || targets.iter().filter(|&&target| target == queue.id()).count();
            matches!(committed, Err(Fault::Limit(_))) && queue.limit().is_some_and(|limit| count() > limit)
        });
        if too_many.is_some() {
            committed = Err(Fault::TooLarge);
        }
        if !keep || matches!(committed, Ok(()) | Err(Fault::Lost | Fault::Sync(_))) {
            *claim = None;
            committed = arena.claims().conclude(actor, held, committed);
        }
        match committed {
            Ok(()) => {
                if input_is_persistent || outputs.iter().any(|output| output.draft.is_persistent()) {
                    shared.still_there()?;
                }
                Ok(rooms.iter().map(|room| Id::new(room.identity)).collect())
            }
            Err(_) if too_many.is_some() => Err(Error::Invalid(format!(
                "the transaction has more outputs for queue {:?} than its limit",
                too_many.map_or("", Queue::name)
            ))),
            Err(Fault::TooLarge) if outputs.len() > arena.now().capacity() as usize => Err(Error::Invalid(format!(
                "the transaction has {} outputs, and the store holds {}",
                outputs.len(),
                arena.now().capacity()
            ))),
            Err(fault) => Err(shared.error(fault, size)),
        }
    }
}
