//! Stores on other filesystems, each mounted in a private namespace.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use quoit::{Error, Message, Queue, QueueOptions, Resize, Store};

use crate::support::*;

/// Runs a script in the working directory, and says whether it succeeded.
fn attempt(script: &str) -> bool {
    let ran = Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).output().unwrap();
    if !ran.status.success() {
        announce(&String::from_utf8_lossy(&ran.stderr));
    }
    ran.status.success()
}

#[track_caller]
fn run(script: &str) {
    assert!(attempt(script), "{script}");
}

/// In a child: goes to the directory of `path`, and mounts something there as `m`, or ends the child if it cannot.
fn mount(path: &Path, script: &str) {
    std::env::set_current_dir(path.parent().unwrap()).unwrap();
    if !attempt(&format!("mkdir -p m; {script}")) {
        not_tested(&format!("this machine cannot run: {script}"));
        std::process::exit(0);
    }
}

/// The same for a new image, which takes root.
fn mount_image(path: &Path, size: &str, mkfs: &str) {
    mount(path, &format!("truncate -s {size} image; {mkfs} -q image; mount -o loop image m"));
}

/// Runs `body` with mounts of its own. Its processes end with it, and with them its mounts and loop devices.
fn privately(scratch: Scratch, body: child::Body) {
    let flags = if rustix::process::geteuid().is_root() { "-mpf" } else { "-Urmpf" };
    let Some(role) = Role::new(body).unshared(&[flags, "--kill-child", "--mount-proc"]) else { return };
    let mut child = role.spawn(&scratch.path);
    // A full Btrfs makes each write fault wait for its flusher, for 10 ms or far longer on a busy machine.
    eventually_within(10 * PATIENCE, "the child ends", || child.status().is_some());
    child.join();
}

fn make(path: &str) -> quoit::Result<Queue> {
    small(100).queue(Queue::DEFAULT, QueueOptions::new()).create(path)?.queue(Queue::DEFAULT)
}

fn fill() {
    let mut filler = fs::OpenOptions::new().create(true).append(true).open("m/filler").unwrap();
    for size in [1 << 20, 4096, 4096] {
        _ = rustix::fs::syncfs(&filler);
        while rustix::fs::fallocate(&filler, rustix::fs::FallocateFlags::empty(), len(&filler), size).is_ok() {}
        while filler.write_all(&vec![1; size as usize]).is_ok() {}
    }
}

fn len(file: &fs::File) -> u64 {
    file.metadata().unwrap().len()
}

#[track_caller]
fn use_all_slots(queue: &Queue) {
    push_all(queue, vec!["x".repeat(150); queue.store().capacity()]);
    assert_eq!(drain(queue).len(), queue.store().capacity());
}

/// Writes every slot and the whole heap, with messages that need no sync each.
#[track_caller]
fn use_all(queue: &Queue) {
    use_all_slots(queue);
    push_all(queue, [vec![7; queue.store().max_body()]]);
    assert_eq!(drain(queue).len(), 1);
    queue.store().sync().unwrap();
}

#[test]
fn an_overlay_is_what_its_upper_layer_is() {
    privately(Scratch::disk(), |path| {
        let overlay = "mkdir -p low t/up t/work; mount -t overlay -o lowerdir=low,upperdir=t/up,workdir=t/work o m";
        mount(path, overlay);
        let queue = make("m/disk").unwrap();
        assert!(queue.store().is_durable());
        queue.producer().unwrap().push(Message::new("a").persistent()).unwrap();
        run("cp m/disk low/copy");

        // As in a container, the layer itself is out of sight.
        mount(path, &format!("mount -t tmpfs tmpfs t; {overlay}; umount -l t"));
        for queue in [make("m/memory").unwrap(), open("m/copy".as_ref())] {
            assert!(!queue.store().is_durable());
            assert_error!(queue.producer().unwrap().push(Message::new("a").persistent()), Error::NotDurable { .. });
        }
    });
}

#[test]
fn fuse_is_refused() {
    privately(Scratch::disk(), |path| {
        mount(path, "mkdir real; bindfs real m");
        make("real/q").unwrap();
        assert_error!(make("m/new"), Error::NetworkFilesystem { .. }, "FUSE");
        assert_error!(Store::open("m/q"), Error::NetworkFilesystem { .. }, "FUSE");
        assert_eq!(fs::read_dir("real").unwrap().count(), 1);
    });
}

#[test]
fn ramfs_holds_a_store_whose_queues_are_made_in_a_race() {
    privately(Scratch::memory(), |path| {
        mount(path, "mount -t ramfs ramfs m");
        let store = make("m/q").unwrap().store().clone();
        assert!(!store.is_durable());
        let names = || (0..10).map(|n| n.to_string());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| names().for_each(|name| _ = push_all(&store.create_queue(&name).unwrap(), ["a"])));
            }
        });
        names().for_each(|name| assert_eq!(drain(&store.queue(&name).unwrap()), ["a"; 4]));
        run("cp --sparse=always m/q m/copy");
        assert_all_room_is_back(&open("m/copy".as_ref()));
    });
}

#[test]
fn growing_on_a_full_filesystem_is_an_error_and_growing_by_itself_stops_there() {
    privately(Scratch::memory(), |path| {
        mount(path, "mount -t tmpfs -o size=6M tmpfs m");
        let queue = make("m/q").unwrap();
        let store = queue.store();
        assert_error!(store.resize(Resize::new().capacity(200).heap(8 << 20)), Error::NoSpace { .. });
        assert_eq!((store.capacity(), store.heap_size()), (100, 256 << 10));

        store.resize(Resize::new().max_size(1 << 30)).unwrap();
        let mut producer = queue.producer().unwrap();
        let count = (0..).take_while(|_| producer.try_push(&[7; 100]).is_ok()).count();
        assert!(count > 5000 && drain(&queue).len() == count, "{count}");
        fill();
        use_all_slots(&queue);
    });
}

#[test]
fn ext3_holds_a_store_also_when_it_is_full() {
    privately(Scratch::memory(), |path| {
        mount_image(path, "16M", "mkfs.ext3 -m 0 -b 4096");
        assert_error!(Queue::open_or_create("m/large"), Error::NoSpace { .. });
        let queue = make("m/q").unwrap();
        assert!(queue.store().is_durable());
        let later = queue.store().create_queue("later").unwrap();
        run("cp --sparse=always m/q m/early; cp --sparse=always m/q m/late");
        let early = open("m/early".as_ref());
        fill();
        assert_error!(Store::open("m/late"), Error::NoSpace { .. });
        assert_error!(queue.store().create_queue("another"), Error::NoSpace { .. });
        [queue, later, early].iter().for_each(use_all);
    });
}

/// A copy that shares its blocks gets its own at open, or the open fails. The same goes for the original.
fn reflink_copies() {
    push_all(&make("m/q").unwrap(), ["kept"]);
    run("for name in early late; do touch m/$name; chattr +C m/$name || :; cp --reflink=always m/q m/$name; done");
    let (early, fresh) = (open("m/early".as_ref()), make("m/fresh").unwrap());
    fill();
    assert_eq!(drain(&early), ["kept"]);
    [&early, &fresh, &early, &fresh].into_iter().for_each(use_all);
    fill();
    assert_error!(Store::open("m/late"), Error::NoSpace { .. });
    assert_error!(Store::open("m/q"), Error::NoSpace { .. });
    run("rm m/filler; sync -f m");
    eventually("there is room again", || Store::open("m/late").is_ok());
    assert_eq!(drain(&open("m/late".as_ref())), ["kept"]);
}

#[test]
fn a_reflink_copy_on_a_full_xfs_is_an_error_at_open() {
    privately(Scratch::memory(), |path| {
        mount_image(path, "300M", "mkfs.xfs -m reflink=1");
        reflink_copies();
    });
}

#[test]
fn a_reflink_copy_on_a_full_btrfs_is_an_error_at_open() {
    privately(Scratch::memory(), |path| {
        mount_image(path, "200M", "mkfs.btrfs");
        reflink_copies();
    });
}

#[test]
fn a_store_needs_no_proc() {
    privately(Scratch::disk(), |path| {
        mount(path, "mount -t tmpfs tmpfs /proc");
        push_all(&make("m/q").unwrap(), [Message::new("a").persistent()]);
        assert_eq!(drain(&open("m/q".as_ref())), ["a"]);
        assert_eq!(fs::read_dir("m").unwrap().count(), 1);

        // With no /proc the file starts under a temporary name, as it does with no `O_TMPFILE`.
        let without = |lacking: &[calls::Call], name: &str| {
            let judge = |call| lacking.contains(&call).then_some(libc::EPERM);
            calls::intercept(judge, || small(8).janitor(false).create(name).map(drop))
        };
        let Some(made) = without(&[libc::SYS_linkat], "m/no-links") else { return };
        made.unwrap();
        without(&[libc::SYS_renameat2], "m/no-rename").unwrap().unwrap();
        assert_error!(without(&[libc::SYS_linkat, libc::SYS_renameat2], "m/neither").unwrap(), _, "hard links");
        assert_eq!(fs::read_dir("m").unwrap().count(), 3);
    });
}

#[test]
fn a_working_directory_that_a_mount_covers_still_leads_to_its_own_store() {
    privately(Scratch::memory(), |path| {
        mount(path, "mount -t tmpfs tmpfs m");
        std::env::set_current_dir("m").unwrap();
        make("q").unwrap();
        run("mount -t tmpfs tmpfs \"$PWD\"; touch \"$PWD/q\"");
        open("q".as_ref()).store().survey().unwrap();
    });
}
