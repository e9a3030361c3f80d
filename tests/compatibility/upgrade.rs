//! Replacing a file of format 1: what the new file keeps, who ends up in it, and when it is refused.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use quoit::format::bits::{pack, unpack_text};
use quoit::format::checksum::digest;
use quoit::format::v1::Layout;
use quoit::{Error, State, Store};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::stored::{describe, expected, stored};
use crate::support::*;

/// The bytes that the releases of format 1 lock: shared once it is mapped, shared once it is open, and the first peer's.
const MAPPED: i64 = 0;
const SERVING: i64 = 2;
const FIRST_PEER: i64 = 16;

const NOBODY: u32 = 65534;

/// Puts the stored file of format 1 in `scratch`.
pub fn old_store(scratch: Scratch) -> Scratch {
    fs::write(&scratch.path, fs::read(stored(1, "quoit")).unwrap()).unwrap();
    scratch
}

/// How many names the directory of `path` has.
pub fn names_beside(path: &Path) -> usize {
    fs::read_dir(path.parent().unwrap()).unwrap().count()
}

/// Requires the stored file as it was, and no temporary one.
#[track_caller]
pub fn assert_unchanged(path: &Path) {
    assert!(fs::read(path).unwrap() == fs::read(stored(1, "quoit")).unwrap(), "the old file has changed");
    let is_temporary = |entry: fs::DirEntry| entry.file_name().to_string_lossy().ends_with(".tmp");
    assert!(!fs::read_dir(path.parent().unwrap()).unwrap().flatten().any(is_temporary));
}

/// The bytes of the stored file that hold its incompatible features, its residence, and its directory's last entry.
pub const FEATURES: Range<usize> = 24..32;
pub const RESIDENCE: Range<usize> = 264..272;
pub const LAST_QUEUE: Range<usize> = 1024 + 255 * 256..1024 + 256 * 256;

/// The byte at which the stored file's queue areas start.
pub fn areas_start() -> usize {
    8 * Layout::decode(&fs::read(stored(1, "quoit")).unwrap()).unwrap().file_words(0)
}

/// Requires what stops a program of format 1 at each stage of its open, with no help from any lock.
#[track_caller]
pub fn assert_stops_every_old_opener(old: &File) {
    let (len, mut bytes) = (old.metadata().unwrap().len() as usize, vec![0; LAST_QUEUE.end]);
    old.read_exact_at(&mut bytes, 0).unwrap();
    assert_ne!(bytes[FEATURES], [0; 8], "one that has yet to read the preamble goes on");
    let entry: [u64; 32] = pack(&bytes[LAST_QUEUE]);
    let is_whole = entry[10] != 0 && entry[8] == digest(unpack_text(&entry[24..]).as_bytes()) | 1;
    assert!(is_whole, "one that gives the file its length again goes on");
    // It reads the slots, and the area of each queue that it has seen.
    let has_queue = bytes[1024..1280] != [0; 256];
    assert!(len <= if has_queue { areas_start() } else { 68 << 10 }, "one that has yet to audit the store goes on");
}

fn try_lock(file: &File, kind: libc::c_int, l_start: i64) -> bool {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: this command takes a pointer to a `flock`, and `lock` outlives the call.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw mut lock) == 0 }
}

fn open_raw(path: &Path) -> File {
    File::options().read(true).write(true).open(path).unwrap()
}

#[test]
fn reading_and_checking_change_nothing() {
    for scratch in [Scratch::disk(), Scratch::memory()].map(old_store) {
        let store = Store::options().read_only(true).open(&scratch.path).unwrap();
        let queue = store.queue("default").unwrap();
        let held = queue.list(State::InFlight).unwrap().map(|job| (text(&job), job.holder().unwrap().name.clone()));
        assert_eq!(held.collect::<Vec<_>>(), [("in flight".into(), "holder".into())]);
        // These differ, since nothing is recovered and no timer is served.
        let lasts =
            |line: &&str| !["\"in flight\" (", "\"due\" (", "\"expired\" ("].iter().any(|body| line.contains(body));
        assert_eq!(
            describe(&store).lines().filter(lasts).collect::<Vec<_>>(),
            expected(1).lines().filter(lasts).collect::<Vec<_>>()
        );
        assert_error!(queue.producer(), Error::ReadOnly { .. });

        let check = Store::check(&scratch.path, |_, _| {}).unwrap();
        assert_eq!((check.problems.len(), check.messages, check.set_aside), (0, 21, 1));
        assert_eq!((check.in_use, check.awaits_rebuild), (false, true));
        assert_unchanged(&scratch.path);
        assert_eq!(describe(&Store::open(&scratch.path).unwrap()), expected(1), "a reader is in nobody's way");
    }
}

#[test]
fn the_new_file_has_the_mode_owner_and_attributes_of_the_old_and_links_lead_to_it() {
    let (scratch, elsewhere) = (old_store(Scratch::disk()), Scratch::memory());
    if chown(&scratch.path, Some(NOBODY), Some(7)).is_err() {
        not_tested("only root can give a file away");
    }
    fs::set_permissions(&scratch.path, fs::Permissions::from_mode(0o640)).unwrap();
    // The owner, user 9, the group, the mask and others: each a tag, permissions and an id.
    let entries = [(1, 6, !0), (2, 4, 9), (4, 0, !0), (16, 4, !0), (32, 0, !0)];
    let acl = [2]
        .into_iter()
        .chain(entries.into_iter().flat_map(|(tag, rights, id): (u32, u32, u32)| [tag | rights << 16, id]));
    let acl: Vec<u8> = acl.flat_map(u32::to_le_bytes).collect();
    let names = ["system.posix_acl_access", "user.team"];
    for (name, value) in names.into_iter().zip([&acl[..], b"billing"]) {
        if setxattr(&scratch.path, name, value, XattrFlags::empty()).is_err() {
            not_tested(&format!("this filesystem has no attribute {name}"));
        }
    }
    let access = || {
        let stat = scratch.path.metadata().unwrap();
        let attribute = |name| {
            let mut value = [0; 64];
            getxattr(&scratch.path, name, &mut value[..]).map(|len| value[..len].to_vec())
        };
        (stat.mode(), stat.uid(), stat.gid(), names.map(attribute))
    };
    let (before, link) = (access(), scratch.path.with_file_name("link"));
    symlink("store", &link).unwrap();
    symlink(&link, &elsewhere.path).unwrap();

    let store = Store::open(&elsewhere.path).unwrap();
    assert_eq!(describe(&store), expected(1));
    assert_eq!(geometry(&scratch.path).known().capacity(), 32);
    assert_eq!((access(), names_beside(&scratch.path)), (before, 2));
    assert!(link.is_symlink() && elsewhere.path.is_symlink());
    let recovery = store.recovery();
    assert_eq!((recovery.rebuilt, recovery.kept, recovery.returned, recovery.damaged), (true, 21, 1, 0));
    drop(store);
    assert!(!Store::open(&scratch.path).unwrap().recovery().rebuilt);
}

#[test]
fn many_openers_at_once_end_up_in_one_file() {
    fn push_one(path: &Path) {
        say("ready");
        hear();
        let reader = Store::options().read_only(true).open(path).unwrap();
        assert_eq!(listed(&reader.queue("orders ✓").unwrap(), State::Ready)[..2], ["forwarded", "output"]);
        push_all(&Store::open(path).unwrap().queue("orders ✓").unwrap(), ["new"]);
    }
    for round in 0..10 {
        let scratch = old_store(if round % 2 == 0 { Scratch::disk() } else { Scratch::memory() });
        // Each takes two of the store's eight peers.
        let mut openers = [(); 4].map(|()| spawn(&scratch.path, push_one));
        openers.iter_mut().for_each(|opener| opener.expect("ready"));
        openers.iter_mut().for_each(|opener| opener.tell("go"));
        openers.into_iter().for_each(Child::join);
        let orders = Store::open(&scratch.path).unwrap().queue("orders ✓").unwrap();
        assert_eq!(drain(&orders), ["forwarded", "output", "new", "new", "new", "new"]);
        assert_eq!(names_beside(&scratch.path), 1);
    }
}

#[test]
fn a_file_that_an_old_program_has_open_is_refused_until_that_ends() {
    let scratch = old_store(Scratch::disk());
    let mut old = spawn(&scratch.path, |path| {
        let file = open_raw(path);
        assert!(try_lock(&file, libc::F_RDLCK, MAPPED) && try_lock(&file, libc::F_RDLCK, SERVING));
        linger("open");
    });
    old.expect("open");
    assert_error!(Store::open(&scratch.path), Error::Io { .. }, "format 1", "older Quoit has it open", "stop");
    assert!(Store::check(&scratch.path, |_, _| {}).unwrap().in_use);
    assert_unchanged(&scratch.path);
    old.kill();
    assert_eq!(describe(&Store::open(&scratch.path).unwrap()), expected(1));
}

#[test]
fn an_old_program_that_comes_meanwhile_gets_no_peer_and_one_that_comes_later_no_store() {
    let scratch = old_store(Scratch::disk());
    let (old, mut arrivals) = (open_raw(&scratch.path), Vec::new());
    let arrive = |call| {
        if call == libc::SYS_fsync {
            let waits = !try_lock(&old, libc::F_RDLCK, MAPPED);
            let is_first = try_lock(&old, libc::F_WRLCK, SERVING);
            let gets_peer = (0..8).any(|peer| try_lock(&old, libc::F_WRLCK, FIRST_PEER + peer));
            arrivals.push((waits, is_first, gets_peer));
            assert!(try_lock(&old, libc::F_UNLCK, MAPPED));
        }
        None
    };
    if calls::intercept(arrive, || drop(Store::options().janitor(false).open(&scratch.path).unwrap())).is_some() {
        assert_eq!(arrivals, [(false, false, false), (true, false, false)], "before and after the rename");
        assert_stops_every_old_opener(&old);
        assert_eq!(old.metadata().unwrap().len(), 68 << 10, "it ends before its peers");
        let mut directory = vec![0; LAST_QUEUE.end - 1024];
        old.read_exact_at(&mut directory, 1024).unwrap();
        assert!(
            directory.chunks(256).all(|entry| entry[192..].starts_with(b"upgraded")),
            "a queue can be found or made"
        );
    }
}

#[test]
fn the_upgrade_waits_for_an_old_program_that_has_skipped_its_audit() {
    let scratch = old_store(Scratch::disk());
    let (old, whole) = (open_raw(&scratch.path), scratch.path.metadata().unwrap().len());
    let mut upgrader = spawn(&scratch.path, |path| {
        let mut is_first = true;
        let pause = |call| {
            if call == libc::SYS_fsync && std::mem::take(&mut is_first) {
                say("written");
                hear();
            }
            None
        };
        calls::intercept(pause, || drop(Store::options().janitor(false).open(path).unwrap()));
        say("done");
    });
    if upgrader.line() == "done" {
        return;
    }
    assert!(try_lock(&old, libc::F_RDLCK, MAPPED));
    upgrader.tell("go on");
    let inode = format!(":{} ", old.metadata().unwrap().ino());
    let is_awaited = |line: &str| line.contains("->") && line.contains(&inode);
    eventually("the upgrader waits", || fs::read_to_string("/proc/locks").unwrap().lines().any(is_awaited));
    assert_eq!((old.metadata().unwrap().nlink(), old.metadata().unwrap().len()), (1, whole));
    drop(old);
    upgrader.join();
    assert_eq!(describe(&Store::open(&scratch.path).unwrap()), expected(1));
}

#[test]
fn a_file_with_two_names_is_refused() {
    let scratch = old_store(Scratch::disk());
    fs::hard_link(&scratch.path, scratch.path.with_file_name("other")).unwrap();
    assert_error!(Store::open(&scratch.path), Error::Io { .. }, "2 hard links", "remove the others");
    assert_unchanged(&scratch.path);
}

#[test]
fn a_user_who_cannot_write_the_directory_or_keep_the_owner_is_refused() {
    fn refused(path: &Path) {
        // SAFETY: neither call takes a pointer.
        assert_eq!(unsafe { libc::setgid(NOBODY) | libc::setuid(NOBODY) }, 0);
        say(Store::open(path).unwrap_err());
        assert_sound(path);
    }
    if !rustix::process::geteuid().is_root() {
        return not_tested("only root can become another user");
    }
    let scratch = old_store(Scratch::memory());
    fs::set_permissions(&scratch.path, fs::Permissions::from_mode(0o666)).unwrap();
    for (mode, why) in [(0o755, "cannot be made in the directory"), (0o777, "as its owner or as root")] {
        fs::set_permissions(scratch.dir.path(), fs::Permissions::from_mode(mode)).unwrap();
        let mut child = spawn(&scratch.path, refused);
        let error = child.line();
        assert!(error.starts_with("cannot upgrade") && error.contains(why), "{error}");
        child.join();
        assert_unchanged(&scratch.path);
    }
}

#[test]
fn a_mount_point_or_a_full_filesystem_is_refused() {
    fn mounted(path: &Path) {
        let script = "mkdir small; mount -t tmpfs -o size=800k none small; cp store small; \
            touch bound; mount --bind store bound";
        let ran = Command::new("sh").args(["-ec", script]).current_dir(path.parent().unwrap()).status();
        if !ran.unwrap().success() {
            return not_tested("this machine cannot mount");
        }
        let (cramped, bound) = (path.with_file_name("small/store"), path.with_file_name("bound"));
        assert_error!(Store::open(&cramped), Error::NoSpace { .. });
        assert_error!(Store::open(&bound), Error::Io { .. }, "is a mount point");
        for path in [cramped, bound] {
            assert_sound(&path);
            assert_unchanged(&path);
        }
    }
    let flags = if rustix::process::geteuid().is_root() { "-m" } else { "-Urm" };
    let Some(role) = Role::new(mounted).unshared(&[flags]) else { return };
    let scratch = old_store(Scratch::disk());
    role.spawn(&scratch.path).join();
}
