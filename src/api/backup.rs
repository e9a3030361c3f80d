//! Copying a store that is in use into a new file.
//!
//! The messages are listed and imported, as by `quoit dump` and `quoit load`. The copy has no name until it is whole.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::browse::Snapshot;
use super::encode::{Encoder, Rules};
use super::growth::Resize;
use super::id::Id;
use super::limits;
use super::memory::{Memory, Remembered};
use super::message::{DeadReason, Message};
use super::open::build;
use super::producer::Producer;
use super::pusher::Patience;
use super::queue::Queue;
use super::settings::{QueueOptions, WhenFull};
use super::shared::Shared;
use super::stats::keys_used;
use super::store::Store;
use super::ticket::Outcome;
use crate::engine::Arena;
use crate::engine::ops::push::Batch;
use crate::engine::parts::records::table_for;
use crate::error::{Error, Result};
use crate::format::sizes::MAX_INDEX;

/// What a queue was like when the backup first met it.
#[derive(Clone, Copy)]
struct Original {
    options: QueueOptions,
    closed: bool,
}

impl Original {
    /// `None` if it has been deleted, since its entry may then be another's.
    fn of(queue: &Queue) -> Option<Self> {
        Some(Self { options: queue.options(), closed: queue.is_closed() }).filter(|_| queue.exists())
    }

    /// Its settings while it is filled: none that would refuse or drop a message.
    fn while_filling(self) -> QueueOptions {
        self.options.limit(None).when_full(WhenFull::Wait)
    }
}

/// The message that imports `found` into `copy`. One that is in flight, or keeps its place for a retry, will be ready there.
fn to_import<'a>(found: &'a Snapshot, copy: &Shared) -> Message<'a> {
    let mut message = found.to_message().id(found.id()).queue_timestamp(found.queue_timestamp());
    message = message.counts(found.delivery_count(), found.requeue_count());
    if let Some(key) = found.dedup() {
        message = message.dedup(key).dedup_queue(found.dedup_queue());
    }
    message = message.delay(found.delay().unwrap_or_default());
    message = message.due_at(found.due_at().filter(|_| !found.keeps_place()).unwrap_or(0));
    message = match found.reason() {
        Some(damaged @ DeadReason::Damaged) => message.dead(damaged, Some(&damaged.to_string())),
        Some(reason) => message.dead(reason, found.note()),
        None => found.note().into_iter().fold(message, Message::note),
    };
    message.persistent = Some(found.is_persistent() && copy.arena.on_disk);
    // The copy's own host takes no room.
    message.extras_mut().born_host.take_if(|host| !host.is_empty() && *host == copy.home_host);
    message
}

/// A copy that is being filled. Nobody else can reach it.
struct Filling<'a> {
    source: &'a Store,
    copy: Store,
    originals: BTreeMap<String, Original>,
    /// For the latest message's queue. A store may have no peer for a second.
    producer: Option<Producer>,
    promoted: Vec<(Queue, Id)>,
    count: u64,
}

impl Filling<'_> {
    /// A producer for the queue called `name`, unless that was made and deleted again during the backup.
    fn producer(&mut self, name: &str) -> Result<Option<Producer>> {
        if let Some(producer) = self.producer.take().filter(|producer| producer.queue().name() == name) {
            return Ok(Some(producer));
        }
        if !self.originals.contains_key(name) {
            let Some(original) = self.source.queue(name).ok().as_ref().and_then(Original::of) else { return Ok(None) };
            self.copy.create_queue_with(name, original.while_filling())?;
            self.originals.insert(name.into(), original);
        }
        let queue = self.copy.queue(name)?;
        let mut producer = queue.producer()?;
        // A message that was forwarded to a FIFO queue still has its priority.
        producer.encoder = Encoder::new(queue.shared(), Rules { fifo: None, ..queue.rules() });
        Ok(Some(producer))
    }

    fn add(&mut self, found: &Snapshot) -> Result<()> {
        let Some(mut producer) = self.producer(found.destination())? else { return Ok(()) };
        loop {
            // No batch is completed: nobody waits for it, and the file is synced as it gets its name.
            match producer.add_in_full(to_import(found, self.copy.shared()), Patience::None, &mut Batch::default()) {
                Ok(id) => {
                    self.promoted.extend(found.is_promoted().then(|| (producer.queue().clone(), id)));
                    self.count += 1;
                    break;
                }
                Err(Error::Expired { .. }) => break,
                Err(Error::Full | Error::TooLarge { what: "the body" | "the message", .. })
                    if self.count < self.copy.capacity() as u64 =>
                {
                    self.copy.resize(Resize::new().heap(self.larger_heap(found.body().len())))?;
                }
                Err(error) => return Err(error),
            }
        }
        self.producer = Some(producer);
        Ok(())
    }

    /// Adds what is remembered of a message that has ended, unless it is the outcome of one that was `copied` before that.
    fn remember(&mut self, memory: &Memory, copied: &HashSet<Id>) -> Result<()> {
        let size = match &memory.what {
            Remembered::Outcome(_) if copied.contains(&memory.id) => return Ok(()),
            Remembered::Outcome(Outcome::Finished(result)) => result.len(),
            _ => 0,
        };
        let Some(mut producer) = self.producer(&memory.queue)? else { return Ok(()) };
        // A busy store can have had more in turn than it has room for at once.
        for more in [Resize::new().heap(self.larger_heap(size)), Resize::new().capacity(2 * self.copy.capacity())] {
            match producer.remember(memory) {
                Err(Error::Full | Error::TooLarge { .. }) => self.copy.resize(more)?,
                remembered => return remembered.map(|()| self.producer = Some(producer)),
            }
        }
        producer.remember(memory).map(|()| self.producer = Some(producer))
    }

    fn larger_heap(&self, body: usize) -> usize {
        self.copy.heap_size() + (self.copy.heap_size() / 8).max(body + 2 * limits::HEADERS)
    }

    /// Restores what would have been in the way, gives up the peers, and says how many messages there are.
    fn finish(self) -> Result<u64> {
        // The latest promotion goes first.
        for (queue, id) in self.promoted.iter().rev() {
            queue.promote(*id)?;
        }
        for (name, original) in &self.originals {
            let queue = self.copy.queue(name)?;
            if original.options != original.while_filling() {
                queue.set(original.options)?;
            }
            if original.closed {
                queue.close()?;
            }
        }
        self.copy.shared().arena.regions().set_max_size(self.source.max_size().unwrap_or(0));
        Ok(self.count)
    }
}

impl Store {
    /// Copies the store to a new file while it is in use, and says how many messages the copy has. This works on a
    /// [read-only](crate::StoreOptions::read_only) store too. The file appears whole and synced or not at all, and never
    /// replaces another.
    ///
    /// Each message that is there throughout is in the copy once, with its id, place, state, counts, note and headers.
    /// One that is in flight, or waits for a retry in a FIFO queue, is ready in its place. Those that have expired or are
    /// damaged are left out, and in memory all are transient. Groups keep their order [within each queue](Store::messages), and the de-duplication keys and results that the
    /// store remembers come along. So do the topics, with their subscribers and each record that is kept throughout.
    ///
    /// The copy has the store's sizes, maximum size and mode, and its queues have their settings and are closed or open
    /// alike. It is larger only if its messages need that, since each carries its id. Its totals, and the stays of its dead
    /// letters, count from the backup.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
    /// # let path = dir.path().join("copy");
    /// let id = queue.producer()?.push("a")?;
    /// assert_eq!(queue.store().backup(&path)?, 1);
    /// assert_eq!(quoit::Queue::open(&path)?.peek()?.unwrap().id(), id);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<u64> {
        // It starts as small as the store did, since the size of each queue's rings follows from that.
        let first = *self.shared().arena()?.geo.sizes();
        let options = Self::options().capacity(first.capacity as usize).peers(first.peers as usize);
        let options = options.heap((first.blocks * first.block_size) as usize).slot_size(self.slot_size());
        // A store's owner must be able to use it.
        let (mut options, mut originals) = (options.mode(self.mode()? | 0o600), BTreeMap::new());
        for queue in self.queues()? {
            let Some(original) = Original::of(&queue).filter(|_| !originals.contains_key(queue.name())) else {
                continue;
            };
            options = options.queue(queue.name(), original.while_filling());
            originals.insert(queue.name().to_owned(), original);
        }
        let (unlinked, arena, preamble) = build(path.as_ref(), &options)?;

        let messages = self.messages()?;
        // Messages may lie in the reserves, too.
        let most = (MAX_INDEX - first.spare_slots - first.urgent_slots) as usize;
        let capacity = self.capacity().max(messages.remaining().min(most));
        // So may their records.
        let keys = u64::from(table_for(keys_used(self.shared().arena()?) as u32)).min(MAX_INDEX - 1);
        Resize::new()
            .capacity(capacity)
            .heap(self.heap_size())
            .peers(self.peers())
            .keys(self.keys().max(keys as usize))
            .apply(&arena, 0)?;
        unlinked.end_turn();

        let on_disk = arena.mem.file().is_on_disk()?;
        let shared = Arc::new(Shared::new(Arena { on_disk, ..arena }, preamble.host));
        let copy = Self::unattended(&shared)?;
        let mut filling = Filling { source: self, copy, originals, producer: None, promoted: Vec::new(), count: 0 };
        for found in messages {
            filling.add(&found)?;
        }
        let mut memories = self.memories()?.peekable();
        if memories.peek().is_some() {
            let copied = filling.copy.messages()?.ids().collect();
            memories.try_for_each(|memory| filling.remember(&memory, &copied))?;
        }
        filling.producer = None;
        for topic in self.topics()? {
            match topic.copy_to(&filling.copy) {
                Err(Error::TopicDeleted { .. }) => _ = filling.copy.topic(topic.name()).and_then(|copy| copy.delete()),
                copied => copied?,
            }
        }
        let count = filling.finish()?;
        unlinked.link(shared.arena.mem.file()).map(|()| count)
    }
}
