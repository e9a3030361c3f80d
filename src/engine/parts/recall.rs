//! Calling back the lines of the index that a producer has lately used.
//!
//! Whoever ends a group's last message clears its entry, and so takes that line. The group's next push cannot ask for it ahead
//! of time, since it does not know its group until it begins. So each push asks for the lines of some earlier ones, whose
//! messages may have ended by now.

use crate::engine::machine::{Memory, Words};
use crate::format::inside::Inside;

/// How many pushes are remembered.
const KEPT: usize = 512;
/// How many pushes later a line is asked for. A busy consumer is about that far behind.
const LAGS: [usize; 3] = [128, 224, 352];

/// The buckets of an actor's latest pushes to groups.
#[derive(Debug, Default)]
pub(super) struct Recall {
    buckets: Option<Box<[Inside; KEPT]>>,
    count: usize,
}

impl Recall {
    /// Notes the `bucket` of a push, and asks for some earlier ones.
    #[inline(always)]
    pub fn note(&mut self, mem: &impl Memory, bucket: Inside) {
        let buckets = self.buckets.get_or_insert_with(|| filled(bucket));
        for lag in LAGS {
            mem.inside(buckets[self.count.wrapping_sub(lag) % KEPT]).prefetch::<0>(0, true);
        }
        (buckets[self.count % KEPT], self.count) = (bucket, self.count.wrapping_add(1));
    }
}

#[cold]
#[inline(never)]
fn filled(bucket: Inside) -> Box<[Inside; KEPT]> {
    vec![bucket; KEPT].try_into().expect("it has that length")
}
