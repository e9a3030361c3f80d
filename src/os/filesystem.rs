//! What kind of filesystem a file is on.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{IFlags, StatFs, fstatfs, ioctl_getflags, ioctl_setflags, major};
use rustix::io::Errno;

use super::extents::gaps;

// The numbers are from statfs(2), and from the sources of the filesystems that it does not list.
const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
const HUGETLBFS: u32 = 0x9584_58f6;
const OVERLAY: u32 = 0x794c_7630;
const FUSE: u32 = 0x6573_5546;
const BTRFS: u32 = 0x9123_683e;

/// Where a filesystem keeps its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Memory,
    /// In memory that can only be mapped, and only in huge pages.
    HugePages,
    Disk,
    /// On other hosts, or wherever a program in user space likes. With the filesystem's name.
    Remote(&'static str),
}

/// Where `file` is kept.
pub fn medium(file: &File) -> io::Result<Medium> {
    let stat = fstatfs(file)?;
    Ok(Medium::Remote(match stat.f_type as u32 {
        TMPFS | RAMFS => return Ok(Medium::Memory),
        HUGETLBFS => return Ok(Medium::HugePages),
        OVERLAY if is_over_memory(file, &stat) => return Ok(Medium::Memory),
        // A mount of type `fuseblk`, such as NTFS, has the number of the local disk that it is on.
        FUSE if major(file.metadata()?.dev()) == 0 => "FUSE",
        0x6969 => "NFS",
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => "SMB",
        0x00c3_6400 => "Ceph",
        0x5346_414f | 0x6b41_4653 => "AFS",
        0x0102_1997 => "9P",
        0x7375_7245 => "Coda",
        0x7461_636f => "OCFS2",
        0x0116_1970 => "GFS2",
        0x0bd0_0bd0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x2003_0528 => "OrangeFS",
        0x786f_4256 => "vboxsf",
        _ => return Ok(Medium::Disk),
    }))
}

/// Whether an overlay's upper layer is tmpfs or ramfs.
///
/// An overlay hides that layer's type, and in a container its path leads nowhere. But it passes on the layer's
/// sizes, and requests for a file's extents. Memory has no extents. Of the disk filesystems that report none, ZFS
/// has blocks larger than a page, and those for raw flash count their blocks but not their inodes.
fn is_over_memory(file: &File, stat: &StatFs) -> bool {
    // SAFETY: the call takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    gaps(file, 1).is_err_and(|errno| errno == Errno::OPNOTSUPP)
        && stat.f_bsize == page
        && (stat.f_files != 0 || stat.f_blocks == 0)
}

/// The bytes that are free beside `file`, if its filesystem has a fixed size.
pub fn available(file: &File) -> Option<u64> {
    let stat = fstatfs(file).ok().filter(|stat| stat.f_blocks != 0)?;
    Some(stat.f_bavail.saturating_mul(stat.f_bsize as u64))
}

/// Has Btrfs rewrite an empty file's future blocks in place. By default each write takes new room, which a full
/// disk cannot give.
pub fn write_in_place(file: &File) {
    if fstatfs(file).is_ok_and(|stat| matches!(stat.f_type as u32, BTRFS | OVERLAY)) {
        _ = ioctl_getflags(file).and_then(|flags| ioctl_setflags(file, (flags - IFlags::COMPRESSED) | IFlags::NOCOW));
    }
}
