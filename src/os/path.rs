//! Where a path leads, and in words why it leads nowhere.

use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::error::Error;

/// The most symbolic links that Linux follows in one path.
const LINKS: usize = 40;

/// The directory that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether the very spelling of `path` rules out a file.
fn spells_directory(path: &Path) -> bool {
    let last = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
    !path.as_os_str().is_empty() && matches!(last, Some(b"" | b"." | b".."))
}

/// Whether another user put this link in a directory like `/tmp`. Linux's `protected_symlinks` has the same rule.
fn is_planted(path: &Path, link: &Metadata) -> bool {
    const STICKY_AND_PUBLIC: u32 = 0o1002;
    let is_public = |dir: Metadata| dir.mode() & STICKY_AND_PUBLIC == STICKY_AND_PUBLIC && dir.uid() != link.uid();
    link.uid() != rustix::process::geteuid().as_raw() && parent(path).metadata().is_ok_and(is_public)
}

/// The name that a new file must have for `path` to lead to it: that of a dangling link's target, or else `path`.
pub fn vacancy(path: &Path) -> Result<PathBuf, Error> {
    let mut name = path.to_owned();
    for _ in 0..=LINKS {
        match name.symlink_metadata() {
            Ok(link) if link.is_symlink() && is_planted(&name, &link) => {
                let detail = format!("{name:?} is another user's symbolic link, in a directory that anyone may write");
                return Err(Error::explained("create", path, Errno::ACCESS, detail));
            }
            Ok(link) if link.is_symlink() => {
                name = parent(&name).join(name.read_link().map_err(Error::io("create", path))?);
            }
            Ok(_) => return Err(Error::AlreadyExists { path: path.into() }),
            Err(error) if error.kind() == io::ErrorKind::NotFound && obstacle(&name).is_none() => return Ok(name),
            Err(error) => return Err(refusal("create", path, error)),
        }
    }
    Err(refusal("create", path, Errno::LOOP.into()))
}

/// The name of the file that `path` leads to, through any symbolic links at its end.
pub fn destination(path: &Path) -> PathBuf {
    let follow = |name: &PathBuf| Some(parent(name).join(name.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(LINKS + 1).last().unwrap_or_default()
}

/// The error for a call on `path` that failed, with the part of the path that is to blame.
pub fn refusal(action: &'static str, path: &Path, cause: io::Error) -> Error {
    Error::Io { action, path: path.into(), cause, detail: obstacle(path) }
}

/// The error for a store that is not there.
pub fn absence(path: &Path) -> Error {
    Error::NotFound { path: path.into(), detail: obstacle(path) }
}

/// What stands between `path` and a file, other than that its last name is unused.
fn obstacle(path: &Path) -> Option<String> {
    if path.as_os_str().is_empty() {
        return Some("the path is empty".into());
    }
    let errno = |path: &Path| Errno::from_io_error(&path.metadata().err()?);
    if errno(path) == Some(Errno::NAMETOOLONG) {
        let longest = path.iter().map(|name| name.len()).max().unwrap_or(0);
        return Some(format!("it has {} bytes, and its longest name has {longest}", path.as_os_str().len()));
    }
    // From the top down, so that the first fault is the one that the kernel met.
    let steps: Vec<&Path> = path.ancestors().filter(|step| !step.as_os_str().is_empty()).collect();
    for (below, &step) in steps.iter().enumerate().rev() {
        let is_directory = below != 0 || spells_directory(path);
        let step = step.components().as_path();
        return Some(match (errno(step), step.read_link()) {
            (None, _) if is_directory && !step.is_dir() => format!("{step:?} is not a directory"),
            (None, _) => continue,
            (Some(Errno::LOOP), _) => format!("the symbolic links at {step:?} form a loop, or too long a chain"),
            (Some(errno), Ok(target)) => {
                let further = (errno != Errno::ACCESS).then(|| obstacle(&parent(step).join(&target))).flatten();
                let fault = if errno == Errno::NOENT { "does not exist" } else { "cannot be reached" };
                let further = further.map(|further| format!(": {further}")).unwrap_or_default();
                format!("{step:?} is a symbolic link to {target:?}, which {fault}{further}")
            }
            (Some(Errno::ACCESS), _) => format!("this user may not enter the directory {:?}", parent(step)),
            (Some(Errno::NOENT), _) if is_deleted(parent(step)) => "the working directory has been deleted".into(),
            (Some(Errno::NOENT), _) if below != 0 => format!("the directory {step:?} does not exist"),
            (Some(Errno::NOENT), _) if is_directory => "a path that ends in \"/\" or \"/.\" names a directory".into(),
            _ => return None,
        });
    }
    None
}

/// Whether `directory` is the working directory, and that has been deleted.
fn is_deleted(directory: &Path) -> bool {
    directory == Path::new(".") && std::env::current_dir().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}
