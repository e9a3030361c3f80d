//! Putting a new file in the place of an old one, with the same owner and permissions, whole or not at all.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::PathBuf;

use rustix::fs::{
    AtFlags, CWD, StatxAttributes, StatxFlags, XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr, statx,
};
use rustix::io::Errno;

use super::file::StoreFile;
use super::filesystem::write_in_place;
use super::fork;
use super::path::{destination, parent};
use crate::error::{Error, Result};

/// What errors say could not be done.
pub const ACTION: &str = "upgrade";

const MOUNTED: &str = "it has format 1, and is a mount point, which a new file cannot replace; \
    open it once where it is mounted from, or mount its directory instead";

const ACL: &[u8] = b"system.posix_acl_access";
/// The most bytes in an extended attribute, and in a file's list of them.
const XATTR_BYTES: usize = 64 << 10;

/// A new file beside an old one. Dropping it before it is renamed removes it.
#[derive(Debug)]
pub struct Replacement<'a> {
    old: &'a StoreFile,
    /// The old file's own name. The user's path may be a symbolic link to this.
    name: PathBuf,
    temporary: Option<PathBuf>,
}

impl<'a> Replacement<'a> {
    /// Starts an empty file. The caller keeps others from replacing `old` meanwhile.
    pub fn new(old: &'a StoreFile) -> Result<(Self, StoreFile)> {
        let (path, name) = (&old.path, destination(&old.path));
        // The name is the same each time, so this removes what an attempt that was killed has left.
        let temporary = parent(&name).join(format!(".quoit-upgrade-{}.tmp", old.inode.1));
        let mut replacement = Self { old, name, temporary: None };
        replacement.check_name()?;
        _ = std::fs::remove_file(&temporary);
        let mut options = OpenOptions::new();
        let file = fork::open(|| options.read(true).write(true).create_new(true).mode(0o600).open(&temporary));
        let file = file.map_err(|cause| {
            let directory = parent(&replacement.name);
            let detail = format!("it has format 1, and the new file cannot be made in the directory {directory:?}");
            Error::explained(ACTION, path, cause, detail)
        })?;
        replacement.temporary = Some(temporary.clone());
        write_in_place(&file);
        copy_access(&old.file, &file).map_err(|cause| {
            let detail = "it has format 1, and this user cannot give the new file the same owner, group and \
                permissions; open it once as its owner or as root";
            Error::explained(ACTION, path, cause, detail)
        })?;
        Ok((replacement, StoreFile::new(file, path, &temporary, true)))
    }

    /// Requires that a rename would take the old file's only name.
    fn check_name(&self) -> Result<()> {
        let path = &self.old.path;
        let stat = statx(CWD, &self.name, AtFlags::empty(), StatxFlags::empty());
        if stat.is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
            return Err(Error::explained(ACTION, path, Errno::BUSY, MOUNTED));
        }
        match self.name.symlink_metadata() {
            Ok(named) if self.old.is(&named) && named.nlink() == 1 => Ok(()),
            Ok(named) if self.old.is(&named) => {
                let detail = format!(
                    "it has format 1, and {} hard links, of which only one could lead to the new file; remove the others",
                    named.nlink()
                );
                Err(Error::explained(ACTION, path, Errno::MLINK, detail))
            }
            _ => Err(Error::Replaced { path: path.clone() }),
        }
    }

    /// Gives the new file, which the caller has synced, the old one's name.
    pub fn rename(&mut self) -> Result<()> {
        let path = &self.old.path;
        self.check_name()?;
        if let Some(temporary) = &self.temporary {
            std::fs::rename(temporary, &self.name).map_err(|cause| {
                Error::explained(ACTION, path, cause, "it has format 1, and the new file cannot take its name")
            })?;
        }
        self.temporary = None;
        Ok(())
    }

    /// Puts the name of the new `file` on the disk.
    pub fn sync_name(&self, file: &StoreFile) -> Result<()> {
        let synced = match fork::open(|| File::open(parent(&self.name))) {
            Ok(directory) => directory.sync_all(),
            Err(_) => file.sync_filesystem(),
        };
        synced.map_err(Error::io("sync the directory of", &self.old.path))
    }
}

impl Drop for Replacement<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary {
            _ = std::fs::remove_file(name);
        }
    }
}

/// Gives `new` the owner, group, access control list and mode of `old`, and such other attributes as this user may set.
fn copy_access(old: &File, new: &File) -> io::Result<()> {
    let (wanted, found) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (found.uid(), found.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    // It may have inherited one from its directory.
    _ = fremovexattr(new, ACL);
    let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let len = flistxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..len].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let copied = fgetxattr(old, name, &mut value[..])
            .and_then(|len| fsetxattr(new, name, &value[..len], XattrFlags::empty()));
        // Without its list, the mode would give the file's group what the list gave to others.
        if name == ACL {
            copied?;
        }
    }
    new.set_permissions(wanted.permissions())
}
