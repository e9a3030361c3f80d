//! Making a store's file, and attaching to one: rebuilding it first if it needs that.

use std::path::Path;
use std::time::Duration;

use super::growth::failure;
use super::options::{StoreOptions, check_name};
use super::settings::QueueOptions;
use super::upgrade::{snapshot, upgrade};
use crate::engine::parts::directory::Unmade;
use crate::engine::parts::disk::Site;
use crate::engine::repair::audit::{Depth, Finding};
use crate::engine::repair::rebuild::Rebuilt;
use crate::engine::{Arena, Host};
use crate::error::{Error, Result};
use crate::format::directory::{MAX_NAME, Terms};
use crate::format::geometry::Geometry;
use crate::format::preamble::Preamble;
use crate::os::create::{Unlinked, lay_out};
use crate::os::file::{Format, StoreFile, host_name, random};
use crate::os::locks::Byte;
use crate::os::mapped::Mapped;

/// What opening a store had to put right. See [`Store::recovery`](crate::Store::recovery).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether the store was rebuilt from its slots: after a reboot, a copy, a failed sync, damage or an upgrade.
    pub rebuilt: bool,
    /// Whole messages that the rebuild found.
    pub kept: u64,
    /// Those of them that had been in flight, and went back to their places.
    pub returned: u64,
    /// Records that were not whole. After a reboot they are dropped, as pushes that a power cut interrupted;
    /// otherwise they become dead letters.
    pub damaged: u64,
    /// Dead peers whose messages were given back.
    pub dead_peers: u64,
}

/// Refuses options that are out of range, or that the store cannot keep. In memory every push is transient already.
pub(crate) fn check_options(arena: &Arena<Mapped>, mut options: QueueOptions) -> Result<QueueOptions> {
    options.check()?;
    if options.transient.is_some() && !arena.mem.file().is_on_disk()? && options.transient.take() == Some(false) {
        return Err(Error::NotDurable { path: arena.mem.file().path.clone() });
    }
    Ok(options)
}

/// Refuses what [`declare_queue`] would for its arguments, and changes nothing.
pub(crate) fn check_queue(arena: &Arena<Mapped>, name: &str, options: QueueOptions) -> Result<()> {
    check_name("a queue's name", name)?;
    let (options, directory) = (check_options(arena, options)?, arena.directory());
    let conflict = directory.find(name).and_then(|queue| options.conflict(directory.terms(queue)));
    conflict.map_or(Ok(()), |detail| Err(Error::Conflict { queue: name.into(), detail }))
}

/// Finds or makes a queue, and checks it against the settings that were given. No other thread is `actor` meanwhile.
pub(crate) fn declare_queue(arena: &Arena<Mapped>, actor: u16, name: &str, options: QueueOptions) -> Result<u16> {
    check_name("a queue's name", name)?;
    let (options, directory) = (check_options(arena, options)?, arena.directory());
    let queue = match arena.mem.is_writable() {
        true => directory.create(actor, name, options.over(Terms::default())).map_err(|unmade| match unmade {
            Unmade::TooMany => Error::TooManyQueues { limit: arena.geo.sizes().queues as usize },
            Unmade::File(why) => failure(arena, why),
        })?,
        false => directory.find(name).ok_or_else(|| Error::ReadOnly { path: arena.mem.file().path.clone() })?,
    };
    options
        .conflict(directory.terms(queue))
        .map_or(Ok(queue), |detail| Err(Error::Conflict { queue: name.into(), detail }))
}

/// Makes a whole store at `path`, or nothing.
pub(crate) fn create(path: &Path, options: &StoreOptions) -> Result<()> {
    let (unlinked, arena, _) = build(path, options)?;
    unlinked.link(arena.mem.file())
}

/// Makes a store that has yet to be linked at `path`. Its arena acts as if it were in memory.
pub(crate) fn build(path: &Path, options: &StoreOptions) -> Result<(Unlinked, Arena<Mapped>, Preamble)> {
    if options.read_only {
        return Err(Error::Invalid(format!("cannot create {path:?} with the option read_only")));
    }
    let geometry = options.geometry()?;
    let (unlinked, file) = Unlinked::new(path, options.mode)?;
    let (arena, preamble) = furnish(file, geometry, options)?;
    Ok((unlinked, arena, preamble))
}

/// Makes an empty file a store.
pub(crate) fn furnish(
    file: StoreFile,
    geometry: Geometry,
    options: &StoreOptions,
) -> Result<(Arena<Mapped>, Preamble)> {
    let (path, geometry) = (&file.path, geometry.packed(file.is_on_disk()?));
    let mut names: Vec<&String> = options.queues.iter().map(|queue| &queue.0).collect();
    names.sort();
    names.dedup();
    let areas = names.len().min(geometry.sizes().queues as usize);
    let host = Some(host_name()).filter(|host| host.len() <= MAX_NAME).unwrap_or_default();
    let preamble = Preamble { store_id: random().map_err(Error::io("create", path))?, geometry, host };
    lay_out(&file, &preamble, areas)?;

    let site = file.site()?;
    // Linking syncs everything once, so the steps before it need not.
    let arena = Arena { on_disk: false, ..Mapped::attach(file, &preamble, true)? };
    arena.rebuilds().format(site);
    for (name, options) in &options.queues {
        declare_queue(&arena, 0, name, *options)?;
    }
    options.sizes.apply(&arena, 0)?;
    Ok((arena, preamble))
}

/// Maps the store at `path`. The file is not written unless it is a store that this release understands.
pub(crate) fn attach(path: &Path) -> Result<(Arena<Mapped>, Preamble, Recovery)> {
    let mut upgraded = None;
    loop {
        let file = StoreFile::open(path, true)?;
        match file.format() {
            Ok(Format::Current(preamble)) => {
                let site = file.site()?;
                let arena = Mapped::attach(file, &preamble, true)?;
                let Admitted::In(rebuilt) = admit(&arena, site)? else { continue };
                arena.disk().renew_epoch(site);
                let rebuilt = rebuilt.or(upgraded);
                let Rebuilt { kept, returned, damaged } = rebuilt.unwrap_or_default();
                let recovery = Recovery { rebuilt: rebuilt.is_some(), kept, returned, damaged, dead_peers: 0 };
                return Ok((arena, preamble, recovery));
            }
            Ok(Format::First(layout)) => upgraded = upgrade(&file, &layout)?,
            // Another opener has upgraded it, and emptied the file that this one found.
            Err(_) if file.has_successor() => {}
            Err(error) => return Err(error),
        }
    }
}

/// Maps the store at `path` for reading. It takes no lock, so it holds nobody up.
///
/// A file of format 1 is copied into memory, and `found` hears of the damage that this meets.
pub(crate) fn attach_read_only(path: &Path, mut found: impl FnMut(Finding)) -> Result<(Arena<Mapped>, Preamble)> {
    let (file, preamble) = loop {
        let file = StoreFile::open(path, false)?;
        let copied = match file.format() {
            Ok(Format::Current(preamble)) => break (file, preamble),
            Ok(Format::First(layout)) => snapshot(&file, &layout, &mut found).map(|arena| (arena, layout.successor)),
            Err(error) => Err(error),
        };
        if copied.is_ok() || !file.has_successor() {
            return copied;
        }
    };
    file.ensure_readable()?;
    let arena = Mapped::attach(file, &preamble, false)?;
    check_length(&arena)?;
    read_ahead(&arena, u32::MAX);
    Ok((arena, preamble))
}

/// Refuses a file that has been cut off within what was appended to it, or that does not know what that was.
fn check_length(arena: &Arena<Mapped>) -> Result<()> {
    let (file, needed) = (arena.mem.file(), 8 * arena.regions().words() as u64);
    arena.regions().audit().map_err(|fault| Error::Damaged { path: file.path.clone(), detail: fault.into() })?;
    match file.len().map_err(Error::io("inspect", &file.path))? {
        found if found < needed => Err(Error::Truncated { path: file.path.clone(), found, expected: needed }),
        _ => Ok(()),
    }
}

/// The byte at which the store ends, if the file goes on. The next area or stage would lie there, and nothing checks what it holds.
fn excess(arena: &Arena<Mapped>) -> Option<u64> {
    let end = 8 * arena.regions().words() as u64;
    (arena.mem.file().len().ok()? > end).then_some(end)
}

enum Admitted {
    /// With what a rebuild found, if there was one.
    In(Option<Rebuilt>),
    /// The path has been given to another file.
    Superseded,
}

/// Joins those who have the store mapped. The first of them checks it, and rebuilds it if need be.
///
/// Only a rebuild excludes anyone, so an opener that is paused at any other point holds nobody up.
fn admit(arena: &Arena<Mapped>, site: Site) -> Result<Admitted> {
    let (locks, file, path) = (arena.mem.locks(), arena.mem.file(), &arena.mem.file().path);
    let rebuilt = loop {
        locks.share(Byte::Mapped).map_err(Error::io("lock", path))?;
        // A later release may have had the file to itself meanwhile, to change its format or to replace it.
        if file.has_successor() {
            return Ok(Admitted::Superseded);
        }
        file.format()?;
        file.own_blocks()?;
        check_length(arena)?;
        // Others are at work, so the page cache is whole, whatever this process makes of the file's identity.
        if locks.others_hold(Byte::Serving).map_err(Error::io("lock", path))? {
            break None;
        }
        let mut sound = arena.disk().lives_at(site);
        if sound {
            read_ahead(arena, arena.reach().end());
            arena.audits().run(Depth::Structure, |_| sound = false, |_| {});
        }
        let trim = || excess(arena).map_or(Ok(()), |end| file.file.set_len(end).map_err(Error::io("trim", path)));
        if sound {
            if excess(arena).is_some() && locks.try_own(Byte::Mapped) {
                trim()?;
            }
            break None;
        }
        if locks.try_own(Byte::Mapped) {
            // An upgrade may have been cut short between naming this file and syncing the name.
            if arena.on_disk && arena.disk().is_moved_out() {
                file.sync_filesystem().map_err(Error::io("sync the directory of", path))?;
            }
            read_ahead(arena, u32::MAX);
            let rebuilt =
                arena.rebuilds().run(site, |_| {}).map_err(|_| Error::sync_failed(arena.disk().sync_error()))?;
            trim()?;
            break Some(rebuilt);
        }
        // Another opener has come to the same point. Step aside for a random time, so that one of us is alone.
        locks.release(Byte::Mapped);
        std::thread::sleep(Duration::from_micros(random().unwrap_or(0) % 10_000));
    };
    locks.share(Byte::Serving).and_then(|()| locks.share(Byte::Mapped)).map_err(Error::io("lock", path))?;
    Ok(Admitted::In(rebuilt))
}

/// Has the kernel fetch what an audit or a rebuild of the first `slots` will read, rather than fault it in page by page.
fn read_ahead(arena: &Arena<Mapped>, slots: u32) {
    let geo = &arena.geo;
    if arena.on_disk {
        let (last, added) =
            (slots.clamp(1, geo.sizes().capacity as u32) - 1, geo.file_words(0)..arena.regions().words());
        let parts = [0..geo.front(last), geo.back(0)..geo.back(last), geo.owner(0)..geo.block(0)];
        // The records of topics are read only by those who want them.
        let mut from = added.start;
        let topics = arena
            .catalog()
            .areas()
            .map(|area| area.at..area.at + area.words)
            .chain(std::iter::once(added.end..added.end));
        let between = topics.flat_map(|topic| arena.mem.written(std::mem::replace(&mut from, topic.end)..topic.start));
        parts.into_iter().chain(between).for_each(|words| arena.mem.mapping.read_ahead(words));
    }
}
