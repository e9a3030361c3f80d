//! Copying a topic that is in use.

use super::handle::Topic;
use super::options::TopicOptions;
use super::subscriber::Start;
use crate::api::limits;
use crate::api::store::Store;
use crate::engine::ops::topic::read::{Access, Goal};
use crate::error::Result;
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

    /// Makes a topic like it in `store`, with every record that it keeps throughout, and with its subscribers. Nothing is synced.
    pub(crate) fn copy_to(&self, store: &Store) -> Result<()> {
        let end = self.stats()?.next_offset;
        let options = TopicOptions::new().size(self.size_of_copy(end)?).when_full(self.when_full());
        let mut reader = self.reader()?;
        let mut record = reader.try_read()?.filter(|record| record.offset() < end);
        let copy =
            store.create_topic_with(self.name(), options.first_offset(record.map_or(end, |record| record.offset())))?;
        let mut publisher = copy.publisher()?;
        while let Some(found) = record {
            publisher.import(found.offset(), found.timestamp(), found)?;
            record = reader.try_read()?.filter(|record| record.offset() < end);
        }
        drop(publisher);
        // Where publishers wait, each is by now past any record that was overwritten before it could be copied.
        let kept = copy.stats()?;
        for subscriber in self.stats()?.subscribers {
            let offset = subscriber.offset.clamp(kept.first_offset, kept.next_offset);
            copy.subscriber(&subscriber.name)?.seek(Start::Offset(offset))?;
        }
        Ok(())
    }
}
