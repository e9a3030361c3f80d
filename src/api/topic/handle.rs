//! A topic of a store: making, finding and deleting it.

use std::sync::Arc;

use super::options::TopicOptions;
use crate::api::growth::failure;
use crate::api::limits;
use crate::api::options::check_name;
use crate::api::settings::WhenFull;
use crate::api::shared::Shared;
use crate::api::store::Store;
use crate::engine::ops::topic::Halt;
use crate::engine::ops::topic::admin::{Charter, Refused};
use crate::error::{Error, Result};
use crate::format::topic::TopicLayout;
use crate::os::file::random;

/// A named topic. Cloning is cheap, and any thread may use it.
///
/// Publish through a [`publisher`](Topic::publisher). Read through a named [`subscriber`](Topic::subscriber), which publishers wait for and
/// which resumes where it left off, or through a [`reader`](Topic::reader), which does neither.
#[derive(Clone, Debug)]
pub struct Topic {
    store: Store,
    pub(super) layout: TopicLayout,
    name: Arc<str>,
}

impl Store {
    /// The topic called `name`, made with the default options if it is missing. Topics and queues have names of their own.
    pub fn create_topic(&self, name: &str) -> Result<Topic> {
        self.create_topic_with(name, TopicOptions::new())
    }

    /// The topic called `name`, made with `options` if it is missing. That makes the file longer, unless a deleted topic has left room.
    pub fn create_topic_with(&self, name: &str, options: TopicOptions) -> Result<Topic> {
        check_name("a topic's name", name)?;
        let (shared, sizes) = (self.shared(), options.sizes()?);
        let layout = match shared.arena()?.catalog().find(name) {
            Some(layout) => layout,
            None => {
                shared.writer()?.membership().recover_dead();
                shared.still_there()?;
                let id = random().map_err(Error::io("make a topic in", self.path()))?;
                let charter = Charter { name, sizes, first_offset: options.first_offset, id };
                let create = || self.peer().roving(|arena, actor| arena.topic_admin().create(actor.number(), &charter));
                shared.patiently(create)?.map_err(|why| failure(&shared.arena, why))?
            }
        };
        if let Some(detail) = options.conflict(&layout.sizes)? {
            return Err(Error::Invalid(format!("topic {name:?} {detail}, which cannot be changed")));
        }
        shared.warm().map(|()| Topic { store: self.clone(), layout, name: name.into() })
    }

    /// The topic called `name`, which must exist.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        let topics = self.topics()?;
        let existing = || topics.iter().map(|topic| topic.name().into()).collect();
        let found = topics.iter().find(|topic| topic.name() == name).cloned();
        found.ok_or_else(|| Error::NoSuchTopic { name: name.into(), existing: existing() })
    }

    /// All topics, in the order of their names.
    pub fn topics(&self) -> Result<Vec<Topic>> {
        let found = self.shared().arena()?.catalog().topics();
        let mut topics: Vec<_> =
            found.map(|(layout, name)| Topic { store: self.clone(), layout, name: name.into() }).collect();
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(topics)
    }
}

impl Topic {
    /// The store that it is in.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Bytes for its records.
    pub fn size(&self) -> usize {
        8 * self.layout.sizes.ring as usize
    }

    /// The most bytes in a record: an eighth of its size.
    pub fn max_record(&self) -> usize {
        self.layout.sizes.max_record()
    }

    /// Whether publishers wait for its named subscribers, or overtake them.
    pub fn when_full(&self) -> WhenFull {
        if self.layout.sizes.drops_oldest { WhenFull::DropOldest } else { WhenFull::Wait }
    }

    /// Deletes the topic, with its records and subscribers. Every handle on it then gives [`Error::TopicDeleted`].
    ///
    /// The file keeps the room. A later topic that is no larger gets it, once this one's publishers and subscribers are closed.
    pub fn delete(&self) -> Result<()> {
        self.shared().still_there()?;
        let deleted =
            self.store.peer().roving(|arena, actor| arena.topic_admin().delete(actor.number(), &self.layout))?;
        deleted.map_err(|halt| self.error(halt))
    }

    /// Deletes a named subscriber, so that publishers no longer wait for it, and says whether there was one.
    /// While it is open, this gives [`Error::SubscriberInUse`].
    pub fn delete_subscriber(&self, name: &str) -> Result<bool> {
        self.shared().writer()?.membership().recover_dead();
        self.shared().still_there()?;
        let deleted = self
            .store
            .peer()
            .roving(|arena, actor| arena.topic_admin().unsubscribe(&self.layout, actor.number(), name))?;
        deleted.map_err(|refused| self.refusal(refused, name))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        self.store.shared()
    }

    #[cold]
    pub(super) fn error(&self, halt: Halt) -> Error {
        match halt {
            Halt::Full => Error::Full,
            Halt::Deleted => Error::TopicDeleted { topic: self.name().into() },
            Halt::Damaged => {
                let detail = format!("the table of topic {:?} has been overwritten", self.name());
                Error::Damaged { path: self.store.path().into(), detail }
            }
            Halt::Sync => Error::sync_failed(self.shared().arena.disk().sync_error()),
        }
    }

    pub(super) fn refusal(&self, refused: Refused, subscriber: &str) -> Error {
        match refused {
            Refused::InUse(peer) => {
                let pid = self.shared().arena.peers().describe(2 * peer).map_or(0, |found| found.1);
                Error::SubscriberInUse { topic: self.name().into(), subscriber: subscriber.into(), pid }
            }
            Refused::TooMany => {
                Error::Invalid(format!("a topic has at most {} named subscribers", limits::SUBSCRIBERS))
            }
            Refused::Halted(halt) => self.error(halt),
        }
    }
}
