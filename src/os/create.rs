//! Making a file appear whole or not at all.

use std::fs::{File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, FlockOperation, RenameFlags, flock, linkat, renameat_with};
use rustix::io::Errno;

use super::file::{StoreFile, random};
use super::filesystem::write_in_place;
use super::fork;
use super::path::{parent, vacancy};
use super::space::PAGE;
use crate::error::{Error, Result};
use crate::format::bits::unpack;
use crate::format::preamble::Preamble;

/// How long a creator waits for another in the same directory, before it goes ahead anyway.
const PATIENCE: Duration = Duration::from_secs(2);
/// How much of a new file is written as well as allocated.
const WRITTEN: u64 = 1 << 30;

/// A file that has no name yet, or only a temporary one. Dropping it leaves nothing behind.
#[derive(Debug)]
pub struct Unlinked {
    /// The name that it will have. The user's path may be a symbolic link to this.
    name: PathBuf,
    directory: Option<File>,
    temporary: Option<PathBuf>,
}

impl Unlinked {
    /// Starts a file that will be `path`, with exactly `mode`.
    pub fn new(path: &Path, mode: u32) -> Result<(Self, StoreFile)> {
        let name = vacancy(path)?;
        let parent = parent(&name);
        let directory = fork::open(|| OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(parent)).ok();
        let mut unlinked = Self { name: name.clone(), directory, temporary: None };
        unlinked.take_turn(path)?;

        let mut options = OpenOptions::new();
        options.read(true).write(true).mode(0o600);
        // A nameless file leaves no litter when its creator is killed. Naming it later needs /proc.
        let nameless = || fork::open(|| options.clone().custom_flags(libc::O_TMPFILE).open(parent));
        let file = match Path::new("/proc/self/fd").exists().then(nameless) {
            Some(Ok(file)) => file,
            _ => {
                let name = parent.join(format!(".quoit-{:016x}.tmp", random().map_err(Error::io("create", path))?));
                let file = fork::open(|| options.create_new(true).open(&name)).map_err(|cause| {
                    Error::explained("create", path, cause, format!("no file can be made in the directory {parent:?}"))
                })?;
                unlinked.temporary = Some(name);
                file
            }
        };
        file.set_permissions(Permissions::from_mode(mode)).map_err(|cause| {
            Error::explained("set the mode of", path, cause, format!("its filesystem refuses the mode {mode:04o}"))
        })?;
        write_in_place(&file);
        let mut file = StoreFile::new(file, path, unlinked.temporary.as_ref().unwrap_or(&name), true);
        file.is_new = true;
        Ok((unlinked, file))
    }

    /// Lets creators go one at a time, so that a crowd of them does not fill a small filesystem with copies.
    /// Only space depends on this.
    fn take_turn(&self, path: &Path) -> Result<()> {
        let start = Instant::now();
        loop {
            let waits = self.directory.as_ref().is_some_and(|directory| {
                flock(directory, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
            });
            if self.name.symlink_metadata().is_ok() {
                return Err(Error::AlreadyExists { path: path.into() });
            }
            if !waits || start.elapsed() > PATIENCE {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Lets the next creator go, once the file has its room.
    pub fn end_turn(&self) {
        if let Some(directory) = &self.directory {
            // Closing would not unlock it while a child that was forked meanwhile has it open.
            _ = flock(directory, FlockOperation::Unlock);
        }
    }

    /// Syncs `file` and gives it its name, unless that is taken.
    pub fn link(self, file: &StoreFile) -> Result<()> {
        let path = &file.path;
        file.file.sync_all().map_err(Error::io("sync", path))?;
        let linked = match &self.temporary {
            None => linkat(CWD, file.proc_path(), CWD, &self.name, AtFlags::SYMLINK_FOLLOW),
            // Some filesystems have no hard links, and others cannot rename without replacing.
            Some(temporary) => renameat_with(CWD, temporary, CWD, &self.name, RenameFlags::NOREPLACE)
                .or_else(|_| linkat(CWD, temporary, CWD, &self.name, AtFlags::empty())),
        };
        match linked {
            Err(Errno::EXIST) => return Err(Error::AlreadyExists { path: path.clone() }),
            Err(errno @ (Errno::PERM | Errno::OPNOTSUPP)) => {
                let detail = "its filesystem has neither hard links nor a rename that never replaces a file";
                return Err(Error::explained("create", path, errno, detail));
            }
            linked => linked.map_err(Error::io("create", path))?,
        }
        // With no permission to read the directory, only a sync of the whole filesystem reaches it.
        let synced = self.directory.as_ref().map_or_else(|| file.sync_filesystem(), File::sync_all);
        synced.map_err(Error::io("sync the directory of", path))
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary {
            _ = std::fs::remove_file(name);
        }
        self.end_turn();
    }
}

/// Gives an empty file its blocks, with areas for `queues`, and its preamble.
pub fn lay_out(file: &StoreFile, preamble: &Preamble, queues: usize) -> Result<()> {
    let (on_disk, len) = (file.is_on_disk()?, 8 * preamble.geometry.file_words(queues) as u64);
    file.extend(0..len).map_err(|errno| file.allocation_error(errno, len))?;
    let written = if on_disk { write_pages(&file.file, len) } else { Ok(()) };
    written
        .and_then(|()| file.file.write_all_at(&unpack(&preamble.encode()), 0))
        .map_err(Error::io("write", &file.path))
}

/// Writes zeros over the start of a new file on a disk, a page at a time.
///
/// A sync then has no extent to convert, and a store dirties 4 KiB rather than a large folio.
fn write_pages(file: &File, len: u64) -> io::Result<()> {
    (0..len.min(WRITTEN) / PAGE as u64).try_for_each(|page| file.write_all_at(&[0; PAGE], page * PAGE as u64))
}
