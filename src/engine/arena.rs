//! One attachment to a store. It only says where things are: the parts do the work.

use super::machine::Machine;
use super::rules::Rule;
use crate::format::geometry::Geometry;

/// Why an operation did not happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// There is no free slot, or there are too few free blocks.
    Full,
    /// The queue in this entry holds as many messages as its limit allows.
    Limit(u16),
    /// The table of keys is full, at this size.
    Keys(u32),
    /// The queue in this entry is closed.
    Closed(u16),
    /// The queue that was in this entry has been deleted.
    Deleted(u16),
    /// The content could never fit.
    TooLarge,
    /// The caller no longer holds the message.
    Lost,
    /// This sync, or an earlier one, failed with this error number.
    Sync(i32),
}

/// A store on some machine. It holds nothing that changes: cursors belong to their callers.
#[derive(Debug)]
pub struct Arena<M> {
    /// The shared words and the host. Only parts load and store through it.
    pub mem: M,
    /// Where everything is.
    pub geo: Geometry,
    /// Covered by every checksum.
    pub store_id: u64,
    /// Whether the file is on a disk, so that new messages need checksums.
    pub on_disk: bool,
}

impl<M: Machine> Arena<M> {
    /// Whether `rule` is in force. Only checkers say no.
    #[inline(always)]
    pub fn obeys(&self, rule: Rule) -> bool {
        self.mem.obeys(rule)
    }
}
