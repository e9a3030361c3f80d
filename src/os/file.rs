//! An open store file: validating it, and telling whether it is still the same file.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{AtFlags, CWD, MemfdFlags, OFlags, Statx, StatxFlags, fcntl_getfl, makedev, memfd_create, statx};
use rustix::io::retry_on_intr;

use super::filesystem::{Medium, medium};
use super::fork;
use super::path::{absence, refusal};
use crate::engine::parts::disk::Site;
use crate::error::{Error, Result};
use crate::format::checksum::{digest, digest_words};
use crate::format::preamble::{KNOWN_FEATURES, PREAMBLE_WORDS, Preamble, Rejection, VERSION};
use crate::format::v1;

/// Where this process's descriptors have names.
const DESCRIPTORS: &str = "/proc/self/fd";

/// The path that opens the file of `descriptor` anew. It gives no right to write that the descriptor lacks.
pub fn path_to(descriptor: BorrowedFd<'_>, writable: bool) -> Result<PathBuf> {
    let path = Path::new(DESCRIPTORS).join(descriptor.as_raw_fd().to_string());
    let flags = fcntl_getfl(descriptor).map_err(Error::io("inspect", &path))?;
    let stat = path.metadata().map_err(|cause| Error::explained("open", &path, cause, "is /proc mounted?"))?;
    if writable && stat.is_file() && flags & OFlags::RWMODE != OFlags::RDWR {
        return Err(Error::ReadOnly { path });
    }
    Ok(path)
}

/// A random number from the kernel.
pub fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(u64::from_le_bytes(bytes))
}

fn boot_id() -> io::Result<Vec<u8>> {
    let mut id = Vec::new();
    fork::open(|| File::open("/proc/sys/kernel/random/boot_id"))?.read_to_end(&mut id)?;
    Ok(id)
}

/// This host's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What a file's preamble says it is.
#[derive(Debug)]
pub enum Format {
    Current(Preamble),
    First(v1::Layout),
}

/// A store's file, and the path by which the user knows it.
#[derive(Debug)]
pub struct StoreFile {
    pub file: File,
    pub path: PathBuf,
    /// The path as of opening, which a change of directory does not affect.
    absolute: PathBuf,
    writable: bool,
    /// Whether it is being made, so that having no name does not mean that it was deleted.
    pub(super) is_new: bool,
    /// Whether it never had a name, and so cannot be deleted or replaced.
    is_anonymous: bool,
    /// Its device and its number there.
    pub inode: (u64, u64),
    /// A copy in memory that is mapped instead, since the file has an earlier format.
    pub(super) image: Option<File>,
}

impl StoreFile {
    /// `name` is what the file is called now. It differs from `path` while the file is being made.
    pub(super) fn new(file: File, path: &Path, name: &Path, writable: bool) -> Self {
        let absolute = std::path::absolute(name).unwrap_or_else(|_| name.into());
        let (inode, links) = file.metadata().map_or(((0, 0), 1), |stat| ((stat.dev(), stat.ino()), stat.nlink()));
        let path = path.into();
        let mut opened =
            Self { file, inode, path, absolute, writable, is_new: false, is_anonymous: false, image: None };
        let own = PathBuf::from(opened.proc_path());
        opened.is_anonymous =
            links == 0 && own.read_link().is_ok_and(|to| to.as_os_str().as_bytes().starts_with(b"/memfd:"));
        // The caller's descriptor may be closed, and its number given to another file.
        if name.parent() == Some(Path::new(DESCRIPTORS)) {
            (opened.path, opened.absolute) = (own.clone(), own);
        }
        // The working directory's own path may be closed to this user, too long, or covered by a mount.
        if name.is_relative() && !opened.absolute.metadata().is_ok_and(|named| opened.is(&named)) {
            opened.absolute = name.into();
        }
        opened
    }

    /// Makes an empty file in memory that has no name. See memfd_create(2).
    pub fn anonymous(mode: u32) -> Result<Self> {
        let make = || {
            let file = fork::open(|| Ok(File::from(memfd_create("quoit", MemfdFlags::CLOEXEC)?)))?;
            file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
        };
        let file = make().map_err(Error::io("create", Path::new("memfd:quoit")))?;
        let path = path_to(file.as_fd(), true)?;
        Ok(Self::new(file, &path, &path, true))
    }

    /// Opens an existing regular file.
    pub fn open(path: &Path, writable: bool) -> Result<Self> {
        let check = |stat: std::fs::Metadata| {
            let found = if stat.is_dir() { "a directory" } else { "something other than a regular file" };
            if stat.is_file() { Ok(()) } else { Err(Error::NotAStore { path: path.into(), found: found.into() }) }
        };
        // A socket cannot be opened, and a device may act on it.
        path.metadata().map_or(Ok(()), check)?;
        // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = match fork::open(|| OpenOptions::new().read(true).write(writable).custom_flags(flags).open(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(absence(path)),
            opened => opened.map_err(|cause| refusal("open", path, cause))?,
        };
        check(file.metadata().map_err(Error::io("inspect", path))?)?;
        Ok(Self::new(file, path, path, writable))
    }

    /// The name by which this process can reach the file, even if it has no other.
    pub(super) fn proc_path(&self) -> String {
        format!("{DESCRIPTORS}/{}", self.file.as_raw_fd())
    }

    /// Opens another description of the same file. Call it through [`fork::open`] or [`fork::PrivateFd::new`].
    pub(super) fn reopen(&self) -> io::Result<File> {
        let open = |path: &Path| OpenOptions::new().read(true).write(self.writable).open(path);
        let file = open(self.proc_path().as_ref()).or_else(|_| open(&self.absolute))?;
        if !self.is(&file.metadata()?) {
            return Err(io::Error::other("the path now names another file"));
        }
        Ok(file)
    }

    /// Other descriptors for the same descriptions.
    pub fn try_clone(&self) -> io::Result<Self> {
        let clone = |file: &File| fork::open(|| file.try_clone());
        let (file, image) = (clone(&self.file)?, self.image.as_ref().map(clone).transpose()?);
        Ok(Self { file, image, path: self.path.clone(), absolute: self.absolute.clone(), ..*self })
    }

    /// What is to be mapped.
    pub(super) fn contents(&self) -> &File {
        self.image.as_ref().unwrap_or(&self.file)
    }

    /// Whether that is a copy in memory.
    pub fn has_image(&self) -> bool {
        self.image.is_some()
    }

    /// Puts the file's name on the disk, wherever that is, with everything else on its filesystem.
    pub fn sync_filesystem(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.file)?)
    }

    pub(super) fn is(&self, other: &std::fs::Metadata) -> bool {
        self.inode == (other.dev(), other.ino())
    }

    /// Whether the file has been deleted, or its path given to another.
    pub fn is_replaced(&self) -> bool {
        if self.is_new || self.is_anonymous {
            return false;
        }
        // No time is asked for. Linux would then give the next store a new one, and its sync would write the inode too.
        let (mine, named) = (
            statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::NLINK),
            statx(CWD, &self.absolute, AtFlags::empty(), StatxFlags::INO),
        );
        match mine {
            Ok(mine) => {
                let inode = |stat: &Statx| (makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino);
                mine.stx_nlink == 0 || named.is_ok_and(|named| inode(&named) != self.inode)
            }
            // A sandbox may not know that call.
            Err(_) => self.file.metadata().is_ok_and(|mine| mine.nlink() == 0) || self.has_successor(),
        }
    }

    /// Whether its path has been given to another.
    pub fn has_successor(&self) -> bool {
        self.absolute.metadata().is_ok_and(|named| !self.is(&named))
    }

    /// The length in bytes of what is mapped.
    pub fn len(&self) -> io::Result<u64> {
        Ok(self.contents().metadata()?.len())
    }

    /// Reads the preamble, and checks that the file is as long as it says. Writes nothing.
    pub fn format(&self) -> Result<Format> {
        let path = self.path.clone();
        let found = self.len().map_err(Error::io("inspect", &path))?;
        let mut bytes = vec![0; found.min(8 * PREAMBLE_WORDS as u64) as usize];
        self.file.read_exact_at(&mut bytes, 0).map_err(Error::io("read", &path))?;
        let decoded = match Preamble::decode(&bytes) {
            Err(Rejection::Version(v1::VERSION)) => {
                v1::Layout::decode(&bytes).map(|old| (old.least_words, Format::First(old)))
            }
            decoded => decoded.map(|preamble| (preamble.geometry.file_words(0), Format::Current(preamble))),
        };
        Err(match decoded {
            Ok((words, format)) => match 8 * words as u64 {
                expected if found < expected => Error::Truncated { path, found, expected },
                _ => return Ok(format),
            },
            Err(Rejection::Short) if found == 0 => Error::EmptyFile { path },
            Err(Rejection::Short) => Error::Truncated { path, found, expected: 8 * PREAMBLE_WORDS as u64 },
            Err(Rejection::Foreign(start)) => Error::NotAStore { path, found: format!("\"{}\"", start.escape_ascii()) },
            Err(Rejection::Version(version)) => Error::Unsupported {
                path,
                found: format!("format version {version}"),
                supported: format!("version {VERSION}"),
            },
            Err(Rejection::Features(bits)) => Error::Unsupported {
                path,
                found: format!("feature bits {bits:#x}"),
                supported: format!("{KNOWN_FEATURES:#x}"),
            },
            Err(Rejection::Damaged(detail)) => Error::Damaged { path, detail },
        })
    }

    /// Whether the file is on a disk rather than in memory. A network filesystem is refused.
    pub fn is_on_disk(&self) -> Result<bool> {
        match medium(&self.file).map_err(Error::io("inspect", &self.path))? {
            Medium::Disk => Ok(true),
            Medium::Memory => Ok(false),
            Medium::HugePages => {
                let detail = "hugetlbfs cannot hold a store; tmpfs mounted with `huge=always` can";
                Err(Error::explained("use", &self.path, rustix::io::Errno::OPNOTSUPP, detail))
            }
            Medium::Remote(kind) => Err(Error::NetworkFilesystem { path: self.path.clone(), kind }),
        }
    }

    /// This boot and this file, with a fresh epoch.
    pub fn site(&self) -> Result<Site> {
        let site = || {
            // Where the boot id is hidden, every first opener rebuilds.
            let boot = boot_id().map(|id| digest(&id)).or_else(|_| random())?;
            let stat = self.file.metadata()?;
            let born = stat.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
            let residence = digest_words([boot, stat.dev(), stat.ino(), born.as_nanos() as u64]) | 1;
            io::Result::Ok(Site { boot, residence, epoch: random()? })
        };
        site().map_err(Error::io("inspect", &self.path))
    }
}

impl v1::Source for StoreFile {
    fn read(&self, at: usize, out: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(out, 8 * at as u64)
    }
}
