//! Files of format 1. Opening one for writing replaces it by one of today's format, and reading one changes nothing.
//!
//! The old file keeps every message while it has its name. The new one is whole and on the disk before it gets that name,
//! and nobody uses it until the name is on the disk too. So a kill or a power cut leaves one or the other.

use std::io;

use rustix::io::Errno;

use crate::engine::Arena;
use crate::engine::parts::disk::Site;
use crate::engine::repair::audit::Finding;
use crate::engine::repair::rebuild::Rebuilt;
use crate::error::{Error, Result};
use crate::format::geometry::Geometry;
use crate::format::preamble::Preamble;
use crate::format::sizes::{MAX_QUEUES, Sizes};
use crate::format::v1::{Layout, Queue, Reader};
use crate::os::bar::Bar;
use crate::os::create::lay_out;
use crate::os::file::StoreFile;
use crate::os::locks::{Byte, Locks};
use crate::os::mapped::Mapped;
use crate::os::replace::{ACTION, Replacement};

/// Replaces `old`, and says what the new file's rebuild found. `None` if another opener has done it meanwhile.
pub(super) fn upgrade(old: &StoreFile, layout: &Layout) -> Result<Option<Rebuilt>> {
    let path = &old.path;
    // This refuses a filesystem on which locks would not keep other hosts out.
    let on_disk = old.is_on_disk()?;
    let locks = Locks::new(old, 0).map_err(Error::io("open", path))?;
    locks.own(Byte::Upgrading).map_err(Error::io("lock", path))?;
    if old.has_successor() {
        return Ok(None);
    }
    shut_out(old, &locks)?;

    let sizes = Sizes { packed: on_disk, queues: MAX_QUEUES, log: Sizes::LOG, ..*layout.successor.geometry.sizes() };
    let preamble = &Preamble { geometry: Geometry::new(sizes).map_err(Error::Invalid)?, ..layout.successor.clone() };
    let reader = Reader { layout, source: old };
    let queues = queues(&reader)?;
    let (mut replacement, file) = Replacement::new(old)?;
    lay_out(&file, preamble, Queue::areas(&queues))?;
    let site = file.site()?;
    let arena = Mapped::attach(file, preamble, true)?;
    arena.transcripts().run(&reader, &queues, |_| {}).map_err(Error::io("read", path))?;
    // It lives nowhere until its name is on the disk. If this process is killed before then, the next opener sees to that.
    let rebuilt = arena.rebuilds().run(Site { residence: 0, ..site }, |_| {});
    let rebuilt =
        rebuilt.map_err(|_| Error::io("sync", path)(io::Error::from_raw_os_error(arena.disk().sync_error())))?;

    arena.mem.locks().own(Byte::Mapped).map_err(Error::io("lock", path))?;
    arena.mem.file().file.sync_all().map_err(Error::io("sync", path))?;
    let bar = Bar { file: old, layout, queues: &queues };
    let renamed = bar.put_up(&locks).map_err(Error::io(ACTION, path)).and_then(|()| replacement.rename());
    // A bar that stays is what a kill would leave.
    renamed.inspect_err(|_| _ = bar.take_down())?;
    replacement.sync_name(arena.mem.file())?;
    // The upgrade is done, whatever becomes of this.
    _ = bar.empty();
    arena.disk().settle_in(site);
    Ok(Some(rebuilt))
}

/// Requires that no program of format 1 has the file open, and has any that comes later fail to open it.
///
/// One that waited for a lock would get SIGBUS from the [`Bar`] afterwards. So it finds a store that is in use, which it
/// will not rebuild, and in which every peer is taken.
fn shut_out(old: &StoreFile, locks: &Locks) -> Result<()> {
    if !locks.try_own(Byte::Mapped) || !locks.try_own(Byte::Peers) {
        let detail = "it has format 1, and a program that uses an older Quoit has it open; \
            stop every such program, and open it again";
        return Err(Error::explained(ACTION, &old.path, Errno::BUSY, detail));
    }
    locks.share(Byte::Serving).and_then(|()| locks.share(Byte::Mapped)).map_err(Error::io("lock", &old.path))
}

/// Maps a copy of `old` in memory, in today's format, for reading. `found` hears of any damage.
pub(super) fn snapshot(old: &StoreFile, layout: &Layout, found: impl FnMut(Finding)) -> Result<Arena<Mapped>> {
    let (reader, preamble) = (Reader { layout, source: old }, &layout.successor);
    let queues = queues(&reader)?;
    let copy = old.with_image(8 * preamble.geometry.file_words(Queue::areas(&queues)) as u64)?;
    let writer = Mapped::attach(copy.try_clone().map_err(Error::io("open", &old.path))?, preamble, true)?;
    writer.transcripts().run(&reader, &queues, found).map_err(Error::io("read", &old.path))?;
    Mapped::attach(copy, preamble, false)
}

/// The queues that the file has or had an area for. It is refused if anything but a bar has cut off that of a whole one.
fn queues(reader: &Reader<'_, StoreFile>) -> Result<Vec<Queue>> {
    let (file, path) = (reader.source, &reader.source.path);
    let mut queues = reader.queues().map_err(Error::io("read", path))?;
    let found = file.len().map_err(Error::io("inspect", path))?;
    // This is asked after the length, since an upgrader may bar the file at any moment.
    let is_barred = reader.is_barred().map_err(Error::io("read", path))?;
    let end =
        |queue: &Queue| 8 * reader.layout.file_words(if is_barred { 0 } else { usize::from(queue.number) + 1 }) as u64;
    let expected = queues.iter().rfind(|queue| is_barred || queue.is_open && queue.name.is_some()).map_or(0, end);
    if found < expected {
        return Err(Error::Truncated { path: path.clone(), found, expected });
    }
    queues.retain(|queue| end(queue) <= found);
    Ok(queues)
}
