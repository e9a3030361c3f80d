//! Any path leads to the store, or to an error that names the true cause. So does any state of the process.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use quoit::{Error, Queue, QueueOptions, Store};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;

fn make(path: impl AsRef<Path>) -> quoit::Result<Queue> {
    small(8).queue(Queue::DEFAULT, QueueOptions::new()).open_or_create(path)?.queue(Queue::DEFAULT)
}

#[track_caller]
fn assert_leads_to_a_store(path: impl AsRef<Path>) {
    let queue = make(&path).unwrap();
    push_all(&queue, ["a"]);
    queue.store().survey().expect("it does not count as replaced");
    assert_eq!(drain(&open(path.as_ref())), ["a"]);
}

/// Requires that every way to a store fails with these words.
#[track_caller]
fn assert_refused(path: impl AsRef<Path>, words: &str) {
    assert_error!(Store::open(&path), _, words);
    assert_error!(Store::check(&path, |_, _| {}), _, words);
    assert_error!(small(8).create(&path), Error::Io { .. }, words);
    assert_error!(make(&path), Error::Io { .. }, words);
}

/// Runs `body` in a child, in an empty working directory.
fn elsewhere(role: Role) {
    let scratch = Scratch::memory();
    role.under(&["env", "-C", scratch.dir.path().to_str().unwrap()]).spawn(&scratch.path).join();
}

#[test]
fn a_path_that_leads_nowhere_names_the_part_that_is_to_blame() {
    elsewhere(Role::new(|_| {
        make("store").unwrap();
        symlink("loop", "loop").unwrap();
        symlink("gone/q", "astray").unwrap();
        assert_refused("", "the path is empty");
        assert_refused("gone/deeper/q", "the directory \"gone\" does not exist");
        assert_refused("store/q", "\"store\" is not a directory");
        assert_refused("store/", "\"store\" is not a directory");
        assert_refused("new/", "names a directory");
        assert_refused("new/.", "names a directory");
        assert_refused("loop", "form a loop");
        assert_refused("loop/q", "form a loop");
        assert_refused("astray", "link to \"gone/q\", which does not exist: the directory \"./gone\" does not");
        assert_refused("n".repeat(256), "its longest name has 256");
        assert_refused("n/".repeat(3000) + "q", "it has 6001 bytes");
        assert_refused("a\0b", "NUL");
        assert_eq!(fs::read_dir(".").unwrap().count(), 3, "a refusal leaves nothing behind");

        let _socket = std::os::unix::net::UnixListener::bind("socket").unwrap();
        assert_error!(make("socket"), Error::NotAStore { .. }, "other than a regular file");
        assert_error!(make("."), Error::NotAStore { .. }, "a directory");
        assert_error!(make("/proc/q"), Error::Io { .. }, "no file can be made in the directory \"/proc\"");

        fs::create_dir("doomed").unwrap();
        std::env::set_current_dir("doomed").unwrap();
        fs::remove_dir("../doomed").unwrap();
        assert_refused("q", "the working directory has been deleted");
        assert_leads_to_a_store("../q");
    }));
}

#[test]
fn odd_names_and_links_lead_to_the_store() {
    elsewhere(Role::new(|_| {
        for name in [&b"\xff\xfe"[..], b"a b\n", &[b'n'; 255], b"-q"] {
            let name = OsStr::from_bytes(name);
            let advice = Store::open(name).unwrap_err().to_string();
            assert!(!advice.contains('\u{fffd}') && !advice.contains("create -"), "{advice}");
            assert_leads_to_a_store(name);
        }
        fs::create_dir("links").unwrap();
        symlink("second", "links/first").unwrap();
        symlink("../target", "links/second").unwrap();
        assert_error!(Store::open("links/first"), Error::NotFound { .. }, "symbolic link to \"second\"");
        assert_leads_to_a_store("links/first");
        assert_sound("target".as_ref());
        assert!(Path::new("links/first").is_symlink());
        assert_error!(small(8).create("links/first"), Error::AlreadyExists { .. });

        let consumer = open("links/first".as_ref()).consumer("c").unwrap();
        push_all(&make("other").unwrap(), ["there"]);
        symlink("../other", "links/new").unwrap();
        fs::rename("links/new", "links/second").unwrap();
        assert_error!(consumer.take_timeout(PATIENCE), Error::Replaced { .. });
        assert_eq!(drain(&open("links/first".as_ref())), ["there"]);

        // Its absolute path is longer than any system call accepts.
        for _ in 0..20 {
            fs::create_dir("d".repeat(250)).unwrap();
            std::env::set_current_dir("d".repeat(250)).unwrap();
        }
        assert_leads_to_a_store("q");
    }));
}

#[test]
fn a_missing_permission_is_named() {
    // In a user namespace with no mapping, even root has only an owner's rights.
    let Some(role) = Role::new(|path| {
        let dir = path.parent().unwrap();
        let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        set_mode(dir, 0o600);
        assert_refused(path, &format!("may not enter the directory {dir:?}"));
        set_mode(dir, 0o500);
        assert_error!(make(path), Error::Io { .. }, "Permission denied", format!("in the directory {dir:?}"));
        set_mode(dir, 0o300);
        assert_leads_to_a_store(path);
        set_mode(path, 0o400);
        assert_error!(make(path), Error::Io { .. }, "Permission denied");
        set_mode(dir, 0o700);
    })
    .unshared(&["-U"]) else {
        return;
    };
    role.spawn(&Scratch::memory().path).join();
}

#[test]
fn a_file_size_limit_is_an_error_and_not_a_signal() {
    elsewhere(Role::new(|path| {
        make(path).unwrap();
        setrlimit(Resource::Fsize, Rlimit { current: Some(4096), maximum: None }).unwrap();
        assert_error!(make("new"), Error::Io { .. }, "ulimit -f", 4096);
        assert_error!(open(path).store().create_queue("more"), Error::Io { .. }, "ulimit -f");
        assert_leads_to_a_store(path);
    }));
}

#[test]
fn a_program_with_no_standard_streams_cannot_print_into_its_store() {
    let scratch = Scratch::disk();
    let printer = spawn(&scratch.path, |path| {
        // SAFETY: nothing in this process owns these descriptors.
        (0..3).for_each(|fd| _ = unsafe { libc::close(fd) });
        let done = AtomicBool::new(false);
        let work = |name: &str| {
            for round in 0..20 {
                let queue = make(path.with_extension(format!("{name}{}", round % 2))).unwrap();
                let _producer = queue.producer().unwrap();
                assert!(queue.consumer("c").unwrap().pollable().unwrap().as_fd().as_raw_fd() > 2);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    // SAFETY: the pointer is to eight bytes.
                    (0..3).for_each(|fd| assert_eq!(unsafe { libc::write(fd, b"a line!\n".as_ptr().cast(), 8) }, -1));
                }
            });
            let workers = [scope.spawn(|| work("a")), scope.spawn(|| work("b"))].map(|worker| worker.join());
            done.store(true, Ordering::Relaxed);
            assert!(workers.iter().all(Result::is_ok));
        });
        let _queue = make(path).unwrap();
        assert!((0..3).all(|fd| fs::read_link(format!("/proc/self/fd/{fd}")).is_err()), "they are still closed");
    });
    printer.join();
    fs::read_dir(&scratch.dir).unwrap().for_each(|entry| assert_sound(&entry.unwrap().path()));
}
