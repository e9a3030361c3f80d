//! Verifying a store without changing it.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::open::attach_read_only;
use crate::engine::ops::census::Status;
use crate::engine::repair::audit::{Depth, Finding};
use crate::error::{Error, Result};
use crate::format::word::{Reason, State};
use crate::os::locks::Byte;

/// The most problems that a check spells out.
const SHOWN: usize = 1000;
/// How many more passes a finding must survive on a store that is in use.
const CONFIRMATIONS: usize = 3;

/// What [`Store::check`](crate::Store::check) found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What is wrong, a line each, up to 1,000. Empty for a sound store.
    pub problems: Vec<String>,
    /// How many messages the store holds.
    pub messages: u64,
    /// How many of them are dead letters that were set aside as damaged earlier.
    pub set_aside: u64,
    /// How many topics it has.
    pub topics: u64,
    /// Whether the store was open elsewhere.
    pub in_use: bool,
    /// Whether it has format 1 or has been copied, or the machine restarted, so that the next open rebuilds it.
    pub awaits_rebuild: bool,
}

pub(crate) fn check(path: &Path, mut progress: impl FnMut(u64, u64)) -> Result<Check> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut collect = |finding: Finding| {
        if findings.len() < SHOWN {
            findings.push(finding);
        }
    };
    let (arena, _) = attach_read_only(path, &mut collect)?;
    // Making the copy of a file of format 1 has verified all that an upgrade would keep.
    let is_verified = arena.mem.file().has_image();
    let site = arena.mem.file().site()?;
    let in_use = || arena.mem.locks().others_hold(Byte::Mapped).map_err(Error::io("lock", path));
    let was_in_use = in_use()?;

    let total = u64::from(arena.now().slot_count());
    if !is_verified {
        arena.audits().run(Depth::Content, collect, |slot| {
            if slot % 4096 == 0 {
                progress(slot.into(), total);
            }
        });
    }
    let in_use = was_in_use || in_use()?;
    for _ in 0..CONFIRMATIONS {
        if is_verified || !in_use || findings.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
        let suspected: HashSet<Finding> = findings.drain(..).collect();
        arena.audits().run(Depth::Content, |finding| findings.extend(suspected.get(&finding)), |_| {});
    }
    progress(total, total);

    let count = |wanted: fn(State) -> bool| arena.states().all().filter(|slot| wanted(slot.1)).count() as u64;
    Ok(Check {
        problems: findings.iter().map(Finding::to_string).collect(),
        messages: count(|state| Status::of(state).is_some()),
        set_aside: count(|state| matches!(state, State::Dead { reason: Reason::Damaged, .. })),
        topics: arena.catalog().topics().count() as u64,
        in_use,
        awaits_rebuild: !in_use && !arena.disk().lives_at(site),
    })
}
