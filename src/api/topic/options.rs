//! How to make a topic.

use crate::api::limits;
use crate::api::settings::WhenFull;
use crate::error::{Error, Result};
use crate::format::topic::{MAX_OFFSET, TopicSizes};

const DEFAULT_SIZE: usize = 16 << 20;

/// How to make a topic. If it exists already, it must have any policy that is given, and at least any size.
///
/// ```
/// use quoit::WhenFull;
/// use quoit::topic::TopicOptions;
/// # let dir = tempfile::tempdir()?;
/// # let store = quoit::Store::open_or_create(dir.path().join("q"))?;
/// let topic = store.create_topic_with("ticks", TopicOptions::new().size(1 << 20).when_full(WhenFull::DropOldest))?;
/// assert_eq!(topic.max_record(), 128 << 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TopicOptions {
    size: Option<usize>,
    when_full: Option<WhenFull>,
    pub(super) first_offset: u64,
}

impl TopicOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes for its records, from 4 KiB to 8 GiB, rounded up to 1 KiB. The default is 16 MiB.
    ///
    /// A record takes its body, rounded up to 16 bytes, and 16 more. On a disk its body counts as 8 bytes longer.
    pub fn size(mut self, bytes: usize) -> Self {
        self.size = Some(bytes);
        self
    }

    /// Whether publishers wait for the slowest named subscriber, which is the default, or overwrite what it has not read.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.when_full = Some(when_full);
        self
    }

    /// The offset of its first record, for a topic that continues another. The default is 0.
    pub fn first_offset(mut self, offset: u64) -> Self {
        self.first_offset = offset;
        self
    }

    /// The sizes of a new topic.
    pub(super) fn sizes(&self) -> Result<TopicSizes> {
        let size = self.size.unwrap_or(DEFAULT_SIZE);
        Error::limit("a topic", size, *limits::TOPIC_SIZE.end())?;
        if size < *limits::TOPIC_SIZE.start() {
            return Err(Error::Invalid(format!(
                "a topic needs at least {} bytes, not {size}",
                limits::TOPIC_SIZE.start()
            )));
        }
        check_offset(self.first_offset)?;
        Ok(TopicSizes::standard(size as u64, self.when_full == Some(WhenFull::DropOldest)))
    }

    /// How a topic that has `sizes` differs from what was given.
    pub(super) fn conflict(&self, sizes: &TopicSizes) -> Result<Option<String>> {
        let wanted = self.sizes()?;
        // The copy of a full topic is larger, and must serve the same programs.
        Ok(if self.size.is_some() && wanted.ring > sizes.ring {
            Some(format!("has a size of {} bytes, not {}", 8 * sizes.ring, 8 * wanted.ring))
        } else if self.when_full.is_some() && wanted.drops_oldest != sizes.drops_oldest {
            Some(if sizes.drops_oldest { "drops its oldest records when full" } else { "waits when full" }.into())
        } else {
            None
        })
    }
}

/// Refuses an offset that a topic cannot go on from.
pub(super) fn check_offset(offset: u64) -> Result<()> {
    if offset > MAX_OFFSET {
        return Err(Error::Invalid(format!("the offset is {offset}, and must be at most {MAX_OFFSET}")));
    }
    Ok(())
}
