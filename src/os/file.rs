//! An open store file: validating it, allocating it, and telling whether it is still the same file.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rustix::fs::{FallocateFlags, fallocate, fstatfs};
use rustix::io::{Errno, retry_on_intr};

use crate::error::{Error, Result};
use crate::format::checksum::{digest, digest_words};
use crate::format::preamble::{KNOWN_FEATURES, PREAMBLE_WORDS, Preamble, Rejection, VERSION};
use crate::protocol::rebuild::Site;

/// A random number from the kernel.
pub fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(u64::from_le_bytes(bytes))
}

/// This host's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A store's file, and the path by which the user knows it.
#[derive(Debug)]
pub struct StoreFile {
    pub file: File,
    pub path: PathBuf,
    /// The path as of opening, which a change of directory does not affect.
    absolute: PathBuf,
    writable: bool,
    /// Its device and its number there.
    pub inode: (u64, u64),
}

impl StoreFile {
    pub(super) fn new(file: File, path: &Path, writable: bool) -> Self {
        let inode = file.metadata().map_or((0, 0), |stat| (stat.dev(), stat.ino()));
        Self {
            file,
            inode,
            path: path.into(),
            absolute: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            writable,
        }
    }

    /// Opens an existing regular file.
    pub fn open(path: &Path, writable: bool) -> Result<Self> {
        let not_a_store = |found: &str| Error::NotAStore { path: path.into(), found: found.into() };
        // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
        let file = match OpenOptions::new()
            .read(true)
            .write(writable)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::NotFound { path: path.into() }),
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => return Err(not_a_store("a directory")),
            opened => opened.map_err(Error::io("open", path))?,
        };
        if !file.metadata().map_err(Error::io("inspect", path))?.is_file() {
            return Err(not_a_store("something other than a regular file"));
        }
        Ok(Self::new(file, path, writable))
    }

    /// The name by which this process can reach the file, even if it has no other.
    pub(super) fn proc_path(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }

    /// Opens another description of the same file.
    pub fn reopen(&self) -> io::Result<File> {
        let open = |path: &Path| OpenOptions::new().read(true).write(self.writable).open(path);
        let file = open(self.proc_path().as_ref()).or_else(|_| open(&self.absolute))?;
        if !self.is(&file.metadata()?) {
            return Err(io::Error::other("the path now names another file"));
        }
        Ok(file)
    }

    fn is(&self, other: &std::fs::Metadata) -> bool {
        self.inode == (other.dev(), other.ino())
    }

    /// Whether the file has been deleted, or its path given to another.
    pub fn is_replaced(&self) -> bool {
        self.file.metadata().is_ok_and(|mine| mine.nlink() == 0)
            || self.absolute.metadata().is_ok_and(|named| !self.is(&named))
    }

    /// The file's length in bytes.
    pub fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Reads the preamble, and checks that the file is as long as it says. Writes nothing.
    pub fn preamble(&self) -> Result<Preamble> {
        let path = self.path.clone();
        let found = self.len().map_err(Error::io("inspect", &path))?;
        let mut bytes = vec![0; found.min(8 * PREAMBLE_WORDS as u64) as usize];
        self.file.read_exact_at(&mut bytes, 0).map_err(Error::io("read", &path))?;
        Err(match Preamble::decode(&bytes) {
            Ok(preamble) => match 8 * preamble.geometry.file_words(0) as u64 {
                expected if found < expected => Error::Truncated { path, found, expected },
                _ => return Ok(preamble),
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
        // The numbers are from statfs(2).
        let kind = match fstatfs(&self.file).map_err(Error::io("inspect", &self.path))?.f_type as u32 {
            0x0102_1994 | 0x8584_58f6 | 0x9584_58f6 => return Ok(false),
            0x6969 => "NFS",
            0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
            0x00c3_6400 => "Ceph",
            0x5346_414f | 0x6b41_4653 => "AFS",
            0x0102_1997 => "9P",
            0x7375_7245 => "Coda",
            0x7461_636f => "OCFS2",
            0x0116_1970 => "GFS2",
            0x0bd0_0bd0 => "Lustre",
            _ => return Ok(true),
        };
        Err(Error::NetworkFilesystem { path: self.path.clone(), kind })
    }

    fn available(&self) -> Option<u64> {
        // A filesystem with no fixed size reports no blocks at all.
        let stat = fstatfs(&self.file).ok().filter(|stat| stat.f_blocks != 0)?;
        Some(stat.f_bavail.saturating_mul(stat.f_bsize as u64))
    }

    /// Gives a range of the file real blocks, lengthening it if need be. Touching a hole on a full
    /// filesystem would raise SIGBUS. Contents are kept.
    pub fn allocate(&self, offset: u64, len: u64) -> Result<(), Errno> {
        retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), offset, len))
    }

    /// Makes the file at least `len` bytes long, with no holes.
    pub fn allocate_whole(&self, len: u64) -> Result<()> {
        let stat = self.file.metadata().map_err(Error::io("inspect", &self.path))?;
        let missing = len.saturating_sub(512 * stat.blocks());
        if missing == 0 && stat.len() >= len {
            return Ok(());
        }
        // A failed allocation keeps what it got, and would fill the filesystem for everyone meanwhile.
        let allocated =
            if self.available().is_some_and(|free| free < missing) { Err(Errno::NOSPC) } else { self.allocate(0, len) };
        allocated.map_err(|errno| self.allocation_error(errno, missing))
    }

    /// Refuses a file with holes that its filesystem has no room to fill: on tmpfs, even reading one fills it.
    pub fn ensure_readable(&self) -> Result<()> {
        let stat = self.file.metadata().map_err(Error::io("inspect", &self.path))?;
        let missing = stat.len().saturating_sub(512 * stat.blocks());
        if !self.is_on_disk()? && self.available().is_some_and(|free| free < missing) {
            return Err(self.allocation_error(Errno::NOSPC, missing));
        }
        Ok(())
    }

    /// The error for a failure to allocate `needed` bytes.
    pub fn allocation_error(&self, errno: Errno, needed: u64) -> Error {
        match errno {
            Errno::NOSPC | Errno::DQUOT => {
                Error::NoSpace { path: self.path.clone(), needed, available: self.available().unwrap_or(0) }
            }
            _ => Error::io("allocate", &self.path)(errno),
        }
    }

    /// This boot and this file, with a fresh epoch.
    pub fn site(&self) -> Result<Site> {
        let site = || {
            // Where the boot id is hidden, every first opener rebuilds.
            let boot = std::fs::read("/proc/sys/kernel/random/boot_id").map(|id| digest(&id)).or_else(|_| random())?;
            let stat = self.file.metadata()?;
            let born = stat.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
            let residence = digest_words([boot, stat.dev(), stat.ino(), born.as_nanos() as u64]) | 1;
            io::Result::Ok(Site { boot, residence, epoch: random()? })
        };
        site().map_err(Error::io("inspect", &self.path))
    }
}
