//! Copying a topic that is in use.

use super::handle::Topic;
use super::options::TopicOptions;
use super::subscriber::Start;
use crate::api::limits;
use crate::api::store::Store;
use crate::engine::ops::topic::read::{Access, Goal};
use crate::error::{Error, Result};
use crate::format::topic::{HEADER_WORDS, TopicSizes, record_words};

impl Topic {
    /// The size that a new topic needs to keep all the records that this one has before the offset `end`, in memory or on a disk.
    /// That is its own size, unless it is nearly full. This reads every record's header.
    pub fn size_of_copy(&self, end: u64) -> Result<usize> {
        let (reads, layout) = (self.shared().arena()?.reads(), &self.layout);
        let mut reading = reads.seek(layout, Goal::Offset(0)).map_err(|halt| self.error(halt))?;
        let (mut words, mut longest) = (0, 0);
        while let Some(header) = reads.next(layout, &mut reading, Access::None).map_err(|halt| self.error(halt))?
            && reading.mark.offset < end
        {
            let each = record_words(header.len, true);
            (words, longest) = (words + each, each.max(longest));
            reading.pass(header);
        }
        // The last segment is opened with room for the longest record, and each leaves a gap before the next.
        let fits = |sizes: TopicSizes| {
            let gaps = HEADER_WORDS * (2 * words / sizes.segment + 2);
            words + gaps + sizes.span_for(longest) * sizes.segment <= sizes.ring
        };
        let most = *limits::TOPIC_SIZE.end();
        let mut sizes =
            std::iter::successors(Some(self.size()), |size| Some(size + size / 64)).take_while(|&size| size < most);
        Ok(sizes.find(|&size| fits(TopicSizes::standard(size as u64, false))).unwrap_or(most))
    }

    /// Gives the subscriber called `name`, which is made if it is missing, the `offset` that it had in another topic.
    ///
    /// An offset that is not kept becomes the nearest that is. But where the oldest records are dropped, an earlier one stays, so that
    /// the subscriber is told what it has missed.
    pub fn import_subscriber(&self, name: &str, offset: u64) -> Result<()> {
        let mut subscriber = self.subscriber(name)?;
        let reached = match subscriber.seek(Start::Offset(offset)) {
            Err(Error::NoSuchOffset { kept, .. }) => {
                subscriber.seek(if offset < kept.start { Start::Oldest } else { Start::End })?
            }
            reached => reached?,
        };
        let names = self.shared().arena()?.names();
        if offset < reached
            && self.layout.sizes.drops_oldest
            && let Some(entry) = names.find(&self.layout.area, name)
        {
            names.commit(entry.at, offset);
        }
        Ok(())
    }

    /// Makes a topic like it in `store`, with every record that it keeps throughout, and with its subscribers. Nothing is synced.
    pub(crate) fn copy_to(&self, store: &Store) -> Result<()> {
        let end = self.stats()?.next_offset;
        let options = TopicOptions::new().size(self.size_of_copy(end)?).when_full(self.when_full());
        let mut reader = self.reader()?;
        let copy = store.create_topic_with(self.name(), options.first_offset(reader.offset()))?;
        let mut publisher = copy.publisher()?;
        // A reader that is overtaken may come out beyond the end. That record keeps the copy from using an offset again.
        while reader.offset() < end
            && let Some(record) = reader.try_read()?
        {
            publisher.import(record.offset(), record.timestamp(), record)?;
        }
        drop(publisher);
        // Where publishers wait, each is by now past any record that was overwritten before it could be copied.
        let subscribers = self.stats()?.subscribers;
        subscribers.iter().try_for_each(|subscriber| copy.import_subscriber(&subscriber.name, subscriber.offset))
    }
}
