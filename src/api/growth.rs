//! Making a store larger while it is in use: when asked to, and by itself when it is full.

use rustix::io::Errno;

use crate::engine::Arena;
use crate::engine::parts::conditions::Condition;
use crate::engine::parts::records::LEAST_WITH_SPARES;
use crate::engine::parts::regions::Unadded;
use crate::engine::parts::slots::Admission;
use crate::error::{Error, Result};
use crate::format::sizes::MAX_INDEX;
use crate::format::stage::Stage;
use crate::format::steps::Dimension;
use crate::os::mapped::Mapped;

/// The records that the table of keys starts with. It then grows fourfold each time.
const FIRST_KEYS: u64 = 1 << 14;
/// With no maximum size, it grows by itself to this, or to four for each message of the capacity.
const MOST_KEYS: u64 = 1 << 20;

/// The sizes that [`Store::resize`](crate::Store::resize) is to give a store. Those that are not given stay.
///
/// ```
/// use quoit::{Resize, Store};
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open_or_create(dir.path().join("q"))?;
/// store.resize(Resize::new().capacity(50_000).max_size(1 << 30))?;
/// assert_eq!(store.capacity(), 50_000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Resize {
    pub(crate) capacity: Option<usize>,
    pub(crate) heap: Option<usize>,
    pub(crate) peers: Option<usize>,
    pub(crate) keys: Option<usize>,
    pub(crate) max_size: Option<Option<u64>>,
}

impl Resize {
    /// No change.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many messages fit.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.capacity = Some(messages);
        self
    }

    /// Bytes in the heap. One that was made with up to 8 GiB can grow to 14 GiB, and a larger one to at least 1.7 times its size.
    pub fn heap(mut self, bytes: usize) -> Self {
        self.heap = Some(bytes);
        self
    }

    /// How many handles can be open at once.
    pub fn peers(mut self, peers: usize) -> Self {
        self.peers = Some(peers);
        self
    }

    /// How many [de-duplication keys](crate::Message::dedup) and [grouped](crate::Message::group) messages fit together.
    /// From 16,384 on, one in 64 of them is kept for forwards and transactions.
    pub fn keys(mut self, keys: usize) -> Self {
        self.keys = Some(keys);
        self
    }

    /// The size in bytes up to which the file grows by itself when it is full, or `None` if it is not to.
    pub fn max_size(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.max_size = Some(bytes.into());
        self
    }

    /// The sizes that were given, in the store's units.
    fn targets(&self, arena: &Arena<Mapped>) -> Vec<(Dimension, u64)> {
        let blocks = self.heap.map(|bytes| arena.geo.blocks_for(bytes));
        let given = [
            (Dimension::Capacity, self.capacity),
            (Dimension::Blocks, blocks),
            (Dimension::Peers, self.peers),
            (Dimension::Keys, self.keys),
        ];
        given.into_iter().filter_map(|(dimension, size)| Some((dimension, size? as u64))).collect()
    }

    /// Refuses a size that is below the store's.
    pub(crate) fn refuse_shrinking(&self, arena: &Arena<Mapped>) -> Result<()> {
        let now = arena.now();
        let Some((dimension, _)) =
            self.targets(arena).into_iter().find(|&(dimension, size)| size < now.size(dimension))
        else {
            return Ok(());
        };
        let (what, has, asked) = match dimension {
            Dimension::Capacity => ("capacity", now.capacity() as usize, self.capacity),
            Dimension::Blocks => ("heap", now.heap_bytes(), self.heap),
            Dimension::Peers => ("number of peers", now.sizes().peers as usize, self.peers),
            Dimension::Keys => ("number of keys", now.keys() as usize, self.keys),
            Dimension::Topics => unreachable!("no size that can be given is for topics"),
        };
        Err(Error::Invalid(format!(
            "a store cannot shrink: its {what} is {has}, and {} was asked for",
            asked.unwrap_or(0)
        )))
    }

    /// Refuses a size that is out of range. Gives the capacity and the words of file that the store would have, and
    /// whether it would grow.
    pub(crate) fn plan(&self, arena: &Arena<Mapped>) -> Result<(u32, usize, bool)> {
        let (regions, targets, fail) = (arena.regions(), self.targets(arena), |why| failure(arena, why));
        if let Some(bytes) = self.heap
            && let Err(Unadded::Invalid(why)) = regions.plan(&[(Dimension::Blocks, arena.geo.blocks_for(bytes) as u64)])
        {
            let block = arena.geo.sizes().block_size;
            return Err(Error::Invalid(format!("the heap cannot grow to {bytes} bytes, in blocks of {block}: {why}")));
        }
        let (last, words) = regions.plan(&targets).map_err(fail)?;
        let (bytes, grows) = (8 * words as u64, last.number() != arena.now().number());
        if let Some(Some(most)) = self.max_size
            && most < bytes
        {
            return Err(Error::Invalid(format!("max_size is {most} bytes, and the store takes {bytes} already")));
        }
        Ok((last.capacity(), words, grows))
    }

    /// Grows the store to those of the sizes that are larger than its own. All of them are checked first.
    pub(crate) fn apply(&self, arena: &Arena<Mapped>, actor: u16) -> Result<()> {
        let (regions, targets, fail) = (arena.regions(), self.targets(arena), |why| failure(arena, why));
        let (capacity, words, grows) = self.plan(arena)?;
        if grows {
            if capacity != arena.now().capacity() {
                arena.slots().scrub_rest();
            }
            // Room for all of it comes first, so that a full filesystem changes no size.
            regions.reserve(words).map_err(fail)?;
            targets
                .into_iter()
                .try_for_each(|(dimension, size)| regions.grow(actor, dimension, size, usize::MAX).map(drop))
                .map_err(fail)?;
        }
        let most = self.max_size.map(|most| most.unwrap_or(0)).filter(|&most| most != regions.max_size());
        if let Some(most) = most {
            regions.set_max_size(most);
            arena.disk().sync(actor, None).map_err(|_| fail(Unadded::Sync(arena.disk().sync_error())))?;
        }
        if grows || most.is_some() {
            arena.conditions().interrupt(Condition::ROOM);
        }
        Ok(())
    }
}

/// The error for something that could not be appended.
pub(crate) fn failure(arena: &Arena<Mapped>, why: Unadded) -> Error {
    match why {
        Unadded::Invalid(why) => Error::Invalid(why),
        Unadded::Space(words, errno) => {
            arena.mem.file().allocation_error(Errno::from_raw_os_error(errno), 8 * words as u64)
        }
        Unadded::Sync(errno) => Error::sync_failed(errno),
    }
}

/// The largest size of `dimension`, up to `wanted`, that the store may grow to by itself.
pub(crate) fn allowed(arena: &Arena<Mapped>, dimension: Dimension, wanted: u64) -> u64 {
    let (regions, mut low, mut high) = (arena.regions(), arena.now().size(dimension), wanted.min(MAX_INDEX));
    let most = regions.max_size() / 8;
    let fits = |size: u64| most != 0 && regions.plan(&[(dimension, size)]).is_ok_and(|(_, words)| words as u64 <= most);
    if !fits(low + 1) {
        return low;
    }
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// Doubles `dimension` from what it was at the stage `seen`, or adds `least` if that is more, as far as the store may grow by
/// itself and the filesystem has room. Says whether it is larger now.
pub(crate) fn double(
    arena: &Arena<Mapped>,
    actor: u16,
    seen: &Stage,
    (dimension, least): (Dimension, u64),
) -> Result<bool> {
    let (regions, old) = (arena.regions(), seen.size(dimension));
    let mut size = allowed(arena, dimension, old + old.max(least));
    if size > old && dimension == Dimension::Capacity {
        arena.slots().scrub_rest();
    }
    while size > old {
        match regions.grow(actor, dimension, size, (regions.max_size() / 8) as usize) {
            Ok(true) => {
                arena.conditions().interrupt(Condition::ROOM);
                return Ok(true);
            }
            Err(why @ Unadded::Sync(_)) => return Err(failure(arena, why)),
            // Small steps would use up the few that a store has.
            _ if size - old <= old / 8 => break,
            _ => size = old + (size - old) / 2,
        }
    }
    Ok(arena.now().size(dimension) > old)
}

/// Grows a store that may, in which a claim for so many `slots` and `bytes` of heap has just failed. Says whether to try again.
pub(crate) fn make_room(arena: &Arena<Mapped>, actor: u16, (slots, bytes): (usize, usize)) -> Result<bool> {
    if arena.regions().max_size() == 0 {
        return Ok(false);
    }
    let (seen, plain) = (arena.now(), Admission::push(1));
    if bytes != 0 && !arena.heap().has_room_for(bytes, plain) {
        double(arena, actor, seen, (Dimension::Blocks, arena.geo.blocks_for(bytes) as u64))
    } else if slots != 0 && !arena.slots().has_free(slots) {
        double(arena, actor, seen, (Dimension::Capacity, slots as u64))
    } else {
        Ok(true)
    }
}

/// What a call that needs a record does for the table of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimant {
    /// It only adds to it.
    Push,
    /// It settles a delivery.
    Settlement,
    /// It settles one that holds up the records of ended messages.
    Relief,
}

/// Grows the table of keys, which was full at the size `seen`. Says whether it is larger now.
///
/// For a settlement, it may pass the maximum size until each slot can have its records, and for a relief also until it has spare
/// ones. Otherwise a pipeline could be left with no message that can go on. It goes no further, since pushes fill what it gains.
pub(crate) fn more_keys(arena: &Arena<Mapped>, actor: u16, seen: u32, claimant: Claimant) -> bool {
    let (regions, seen, now) = (arena.regions(), u64::from(seen), arena.now());
    let (wanted, spared) = ((4 * seen).clamp(FIRST_KEYS, MAX_INDEX - 1), u64::from(LEAST_WITH_SPARES));
    let assured = match claimant {
        Claimant::Push => 0,
        Claimant::Relief if seen < spared => spared.max(seen + seen / 2),
        _ => (3 * u64::from(now.slot_count())).min(seen + seen / 2),
    };
    let size = match regions.max_size() {
        0 => MOST_KEYS.max(4 * u64::from(now.capacity())),
        _ if seen == 0 => wanted,
        _ => allowed(arena, Dimension::Keys, wanted).max(assured),
    };
    let size = size.min(wanted);
    // A failed sync is recorded in the store, so the next try meets it.
    let may_grow = u64::from(arena.now().keys()) == seen && size > seen + seen / 8;
    let grown = may_grow.then(|| regions.grow(actor, Dimension::Keys, size, usize::MAX));
    matches!(grown, Some(Err(Unadded::Sync(_)))) || u64::from(arena.now().keys()) > seen
}
