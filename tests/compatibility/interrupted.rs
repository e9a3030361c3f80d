//! An upgrade that a kill, an error or a power cut interrupts, at each of its system calls.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use quoit::Store;
use quoit::format::header;

use crate::stored::{describe, expected, stored};
use crate::support::calls::{Call, intercept, is_sync};
use crate::support::*;
use crate::upgrade::{
    FEATURES, LAST_QUEUE, RESIDENCE, areas_start, assert_stops_every_old_opener, names_beside, old_store,
};

fn open_alone(path: &Path) -> quoit::Result<Store> {
    Store::options().janitor(false).open(path)
}

/// Says whether a call is step number `wanted`. A run of reads or of writes is one step, and memory is not managed in any.
fn step(wanted: usize) -> impl FnMut(Call) -> bool {
    let (mut last, mut steps) = (-1, 0);
    move |call| {
        let is_run = call == last && [libc::SYS_pread64, libc::SYS_pwrite64].contains(&call);
        if is_run || [libc::SYS_mprotect, libc::SYS_brk, libc::SYS_futex].contains(&call) {
            return false;
        }
        (last, steps) = (call, steps + 1);
        steps == wanted + 1
    }
}

fn is_old(path: &Path) -> bool {
    fs::read(path).unwrap()[8] == 1
}

#[test]
fn a_kill_at_any_step_leaves_the_old_file_or_the_new_one() {
    assert_kills_leave(&fs::read(stored(1, "quoit")).unwrap(), &expected(1));
}

#[test]
fn a_kill_at_any_step_leaves_a_store_with_no_queue_whole_too() {
    let mut bytes = fs::read(stored(1, "quoit")).unwrap()[..1024].to_vec();
    bytes.resize(areas_start(), 0);
    assert_kills_leave(&bytes, "");
}

/// Upgrades a file of these `bytes`, which hold `messages`, with a kill at each step.
fn assert_kills_leave(bytes: &[u8], messages: &str) {
    fn killed(path: &Path) {
        let mut is_due = step(argument());
        let kill = |call| {
            if is_due(call) {
                _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
            }
            None
        };
        intercept(kill, || drop(open_alone(path).unwrap()));
    }
    if calls::made_by(|| {}).is_none() {
        return;
    }
    let mut left = Vec::new();
    for step in 0.. {
        let scratch = Scratch::disk();
        fs::write(&scratch.path, bytes).unwrap();
        let old = File::open(&scratch.path).unwrap();
        let status = Role::new(killed).argument(step).spawn(&scratch.path).wait();
        assert!(matches!(status.code(), None | Some(0)), "{status}");
        left.push((is_old(&scratch.path), names_beside(&scratch.path)));
        if is_old(&scratch.path) {
            let mut found = fs::read(&scratch.path).unwrap();
            assert!(found.len() == bytes.len() || found[FEATURES] != [0; 8], "step {step} cuts a file with no bar");
            [FEATURES, LAST_QUEUE].into_iter().for_each(|bar| found[bar].fill(0));
            assert!(bytes.starts_with(&found), "step {step} changes more than the bar");
        } else {
            assert_stops_every_old_opener(&old);
        }
        assert_sound(&scratch.path);
        assert_eq!(describe(&open_alone(&scratch.path).unwrap()), messages, "at step {step}");
        assert_eq!(names_beside(&scratch.path), 1, "step {step} leaves litter for good");
        if status.success() {
            break;
        }
    }
    left.dedup();
    assert_eq!(left, [(true, 1), (true, 2), (false, 1)]);
}

#[test]
fn an_error_at_any_step_leaves_the_old_file_or_the_new_one() {
    let mut refusals = 0;
    for number in 0.. {
        let (scratch, mut is_due, mut was_due) = (old_store(Scratch::disk()), step(number), false);
        let fail = |call| {
            // Libraries take a failure of these for a fault of the program's own.
            let can_fail = ![libc::SYS_close, libc::SYS_munmap, libc::SYS_getpid, libc::SYS_prlimit64].contains(&call);
            let is_due = is_due(call);
            was_due |= is_due;
            (is_due && can_fail).then_some(libc::EIO)
        };
        let Some(opened) = intercept(fail, || open_alone(&scratch.path).map(drop)) else { return };
        if is_old(&scratch.path) {
            assert!(opened.is_err(), "at step {number}");
            let (found, mut whole) = (fs::read(&scratch.path).unwrap(), fs::read(stored(1, "quoit")).unwrap());
            // After a bar the old release must rebuild, and may have to do without the areas.
            if found != whole {
                whole[RESIDENCE].fill(0);
            }
            if found != whole {
                whole[areas_start()..].fill(0);
            }
            assert!(found == whole && names_beside(&scratch.path) == 1, "at step {number}");
            refusals += 1;
        }
        assert_eq!(describe(&open_alone(&scratch.path).unwrap()), expected(1), "at step {number}");
        if !was_due {
            break;
        }
    }
    assert!(refusals > 10);
}

/// One file, by its inode.
struct Inode {
    file: File,
    /// Its bytes at its last sync, and then each time that they were seen to differ.
    since_sync: Vec<Vec<u8>>,
}

/// What the disk may hold of a store's name, and of every file in its directory.
#[derive(Default)]
struct Disk {
    inodes: BTreeMap<u64, Inode>,
    /// The inodes that the name has had since the directory's last sync.
    named: BTreeSet<u64>,
    /// Files that a power cut could leave under the name, and whether a persistent push had returned by then.
    outcomes: BTreeSet<(Vec<u8>, bool)>,
}

impl Disk {
    fn observe(&mut self, path: &Path) {
        for entry in fs::read_dir(path.parent().unwrap()).unwrap() {
            let file = File::open(entry.unwrap().path()).unwrap();
            self.inodes.entry(file.metadata().unwrap().ino()).or_insert(Inode { file, since_sync: vec![Vec::new()] });
        }
        for inode in self.inodes.values_mut() {
            let mut bytes = vec![0; inode.file.metadata().unwrap().len() as usize];
            inode.file.read_exact_at(&mut bytes, 0).unwrap();
            if inode.since_sync.last() != Some(&bytes) {
                inode.since_sync.push(bytes);
            }
        }
        self.named.insert(path.metadata().unwrap().ino());
    }

    /// Syncs the file or the directory that `synced` leads to, or everything.
    fn sync(&mut self, path: &Path, synced: Option<fs::Metadata>) {
        if synced.as_ref().is_none_or(fs::Metadata::is_dir) {
            self.named = [path.metadata().unwrap().ino()].into();
        }
        for (&number, inode) in &mut self.inodes {
            if synced.as_ref().is_none_or(|synced| synced.ino() == number) {
                inode.since_sync.drain(..inode.since_sync.len() - 1);
            }
        }
    }

    /// Notes nothing written, everything written, and mixes in which each line is from any moment since the last sync.
    fn cut_power(&mut self, has_pushed: bool) {
        let mut random = fastrand::Rng::with_seed(1);
        for versions in self.named.iter().map(|number| &self.inodes[number].since_sync) {
            let newest = &versions[versions.len() - 1];
            let mix = |_| {
                let line = |(index, line): (usize, &[u8])| {
                    let version = &versions[random.usize(..versions.len())];
                    version.get(64 * index..64 * index + line.len()).unwrap_or(&[0; 64]).to_vec()
                };
                newest.chunks(64).enumerate().map(line).collect::<Vec<_>>().concat()
            };
            let mixes = (0..if versions.len() > 1 { 3 } else { 0 }).map(mix);
            self.outcomes.extend(mixes.chain([versions[0].clone(), newest.clone()]).map(|bytes| (bytes, has_pushed)));
        }
    }
}

/// What the first argument of the call in which `thread` waits is a descriptor of.
fn first_descriptor(thread: i32) -> fs::Metadata {
    let mut fd = None;
    eventually("the thread waits", || {
        let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap();
        fd = call.split(' ').nth(1).and_then(|hex| u64::from_str_radix(&hex[2..], 16).ok());
        fd.is_some()
    });
    fs::metadata(format!("/proc/self/fd/{}", fd.unwrap())).unwrap()
}

#[test]
fn a_power_cut_at_any_step_loses_nothing_old_and_no_push_that_has_returned() {
    // In the second round the upgrader does not get to sync the directory, and a later opener pushes.
    for mut is_cut_short in [false, true] {
        let (scratch, mut disk) = (old_store(Scratch::disk()), Disk::default());
        let (path, thread, has_pushed) = (&scratch.path, OnceLock::new(), AtomicBool::new(false));
        disk.observe(path);
        disk.sync(path, None);
        let watch = |call| {
            if call == libc::SYS_pread64 {
                return None;
            }
            disk.observe(path);
            disk.cut_power(has_pushed.load(Ordering::SeqCst));
            match call {
                libc::SYS_syncfs => disk.sync(path, None),
                libc::SYS_msync => disk.sync(path, path.metadata().ok()),
                call if is_sync(call) => {
                    let synced = first_descriptor(*thread.get().unwrap());
                    if synced.is_dir() && std::mem::take(&mut is_cut_short) {
                        return Some(libc::EIO);
                    }
                    disk.sync(path, Some(synced));
                }
                _ => {}
            }
            None
        };
        let work = || {
            thread.get_or_init(|| rustix::thread::gettid().as_raw_nonzero().get());
            let store = open_alone(path).or_else(|_| open_alone(path)).unwrap();
            store.queue("orders ✓").unwrap().producer().unwrap().push(quoit::Message::new("new").persistent()).unwrap();
            has_pushed.store(true, Ordering::SeqCst);
        };
        if intercept(watch, work).is_none() {
            return;
        }

        let (after, mut seen) = (Scratch::memory(), BTreeSet::new());
        for (mut bytes, has_pushed) in disk.outcomes {
            assert!(bytes.len() > 8 * header::WORDS, "the name leads to a file that is not on the disk");
            seen.insert((bytes[8], has_pushed));
            bytes[8 * header::BOOT] ^= 1;
            fs::write(&after.path, bytes).unwrap();
            let found = describe(&open_alone(&after.path).unwrap());
            let new = found.strip_prefix(&expected(1)).unwrap_or_else(|| panic!("it holds:\n{found}"));
            assert!(new.contains("\"new\"") || (new.is_empty() && !has_pushed), "{new:?}");
        }
        assert_eq!(seen, [(1, false), (2, false), (2, true)].into());
    }
}
