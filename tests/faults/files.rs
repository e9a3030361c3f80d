//! Creating, deleting and sharing the file, and filesystems with no room.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use quoit::{Error, Idle, Queue, QueueOptions, Store};

use crate::support::*;

fn names_in(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn creator(path: &Path) {
    say("ready");
    hear();
    let store = small(16).queue("default", QueueOptions::new()).open_or_create(path).unwrap();
    push_all(&store.create_queue("later").unwrap(), [argument::<String>()]);
}

#[test]
fn creators_that_race_and_are_killed_leave_one_whole_store_and_no_litter() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..24 {
        let scratch = if round % 6 == 0 { Scratch::disk() } else { Scratch::memory() };
        let mut creators: Vec<_> = (0..8).map(|n| Role::new(creator).argument(n).spawn(&scratch.path)).collect();
        creators.iter_mut().for_each(|creator| creator.expect("ready"));
        creators.iter_mut().for_each(|creator| creator.tell("go"));
        for mut doomed in creators.drain(..4) {
            std::thread::sleep(Duration::from_micros(random.u64(..400)));
            doomed.kill();
        }
        creators.into_iter().for_each(Child::join);

        assert_eq!(names_in(scratch.dir.path()), ["store"]);
        let store = Store::open(&scratch.path).unwrap();
        assert_eq!(store.queues().unwrap().iter().map(Queue::name).collect::<Vec<_>>(), ["default", "later"]);
        let pushed = drain(&store.queue("later").unwrap());
        assert!((4..8).all(|n| pushed.contains(&n.to_string())), "{pushed:?}");
        assert_all_room_is_back(&store.queue("later").unwrap());
    }
}

#[test]
fn a_creator_killed_at_any_system_call_leaves_a_whole_store_or_nothing() {
    if calls::made_by(|| {}).is_none() {
        return;
    }
    let doomed = Role::new(|path| {
        let (options, mut left) = (small(4).janitor(false).queue("default", QueueOptions::new()), argument::<u32>());
        let count_down = |_| {
            left = left.checked_sub(1).unwrap_or_else(|| {
                _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
                0
            });
            None
        };
        calls::intercept(count_down, || options.create(path).map(drop)).unwrap().unwrap();
    });
    let mut outcomes = [0, 0];
    for allowed in 0.. {
        let scratch = Scratch::memory();
        let survived = doomed.clone().argument(allowed).spawn(&scratch.path).wait().success();
        let names = names_in(scratch.dir.path());
        if !names.is_empty() {
            assert_eq!(names, ["store"]);
            assert_all_room_is_back(&open(&scratch.path));
        }
        outcomes[names.len()] += 1;
        if survived {
            break;
        }
        assert!(allowed < 1000, "the creator never got through");
    }
    assert!(outcomes[0] > 1 && outcomes[1] > 1, "{outcomes:?}");
}

#[test]
fn a_waiter_is_told_within_a_second_that_its_file_was_deleted_or_replaced() {
    let changes: [fn(&Scratch); 3] = [
        |scratch| fs::remove_file(&scratch.path).unwrap(),
        |scratch| {
            fs::remove_file(&scratch.path).unwrap();
            scratch.queue(1);
        },
        |scratch| {
            fs::rename(&scratch.path, scratch.path.with_extension("old")).unwrap();
            scratch.queue(1);
        },
    ];
    for change in changes {
        assert_within(ms(1000), || {
            let (scratch, queue) = fresh(1);
            let consumer = queue.store().create_queue("empty").unwrap().consumer("sleeper").unwrap();
            let mut producer = queue.producer().unwrap();
            let ticket = producer.submit("fills the store").unwrap();
            let waiters = [
                asleep(move || consumer.take_timeout(PATIENCE).map(drop)),
                asleep(move || producer.push_timeout("blocked", PATIENCE).map(drop)),
                asleep(move || ticket.wait_timeout(PATIENCE).map(drop)),
            ];
            change(&scratch);
            timed(|| {
                for waiter in waiters {
                    assert_error!(waiter.join().unwrap(), Error::Replaced { .. }, "open it again");
                }
            })
        });
    }
    let (scratch, queue) = fresh(1);
    fs::remove_file(&scratch.path).unwrap();
    assert_error!(queue.consumer("c").unwrap().idle(Idle::Spin).take_timeout(PATIENCE), Error::Replaced { .. });
}

/// Runs `body` in a private mount namespace. It starts with [`mount_small`].
fn with_own_mounts(body: child::Body) {
    let Some(role) = Role::new(body).unshared(&["-Urm"]) else { return };
    role.spawn(&Scratch::memory().path).join();
}

/// Puts a tmpfs of 4 MiB on the directory of `path`, and returns that.
fn mount_small(path: &Path) -> &Path {
    let dir = path.parent().unwrap();
    let mount = std::process::Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(dir).status();
    assert!(mount.unwrap().success());
    dir
}

fn fill_filesystem(dir: &Path) {
    assert_eq!(fs::write(dir.join("filler"), vec![1; 4 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
}

#[test]
fn creating_on_a_filesystem_that_is_too_small_says_how_many_bytes_it_needs() {
    with_own_mounts(|path| {
        let dir = mount_small(path);
        let roomy = Scratch::memory();
        Queue::open_or_create(&roomy.path).unwrap();
        let needed = roomy.path.metadata().unwrap().len();

        assert_error!(Queue::open_or_create(path), Error::NoSpace { .. }, format!("needs {needed} bytes"), 4 << 20);
        assert_eq!(names_in(dir), [""; 0]);
    });
}

#[test]
fn a_store_goes_on_working_when_its_filesystem_fills_up() {
    with_own_mounts(|path| {
        let dir = mount_small(path);
        let queue = small(100).create(path).unwrap().create_queue("default").unwrap();
        fill_filesystem(dir);
        assert_error!(queue.store().create_queue("another"), Error::NoSpace { .. });
        assert_all_room_is_back(&open(path));

        fs::remove_file(dir.join("filler")).unwrap();
        assert_all_room_is_back(&queue.store().create_queue("another").unwrap());
    });
}

/// Copies a file with a hole for each page of zeros, and says how many bytes those have.
fn copy_sparsely(from: &Path, to: &Path) -> u64 {
    let (bytes, copy) = (fs::read(from).unwrap(), fs::File::create(to).unwrap());
    copy.set_len(bytes.len() as u64).unwrap();
    for (index, page) in bytes.chunks(4096).enumerate().filter(|(_, page)| page.iter().any(|&byte| byte != 0)) {
        copy.write_all_at(page, 4096 * index as u64).unwrap();
    }
    bytes.len() as u64 - 512 * copy.metadata().unwrap().blocks()
}

#[test]
fn a_reader_of_a_sparse_copy_goes_on_when_the_filesystem_fills_up() {
    with_own_mounts(|path| {
        let dir = mount_small(path);
        let (original, queue) = fresh(1000);
        push_all(&queue, ["kept"]);
        assert_ne!(copy_sparsely(&original.path, path), 0);
        let reader = Store::options().read_only(true).open(path).unwrap().queue("default").unwrap();
        fill_filesystem(dir);
        assert_eq!(listed(&reader, quoit::State::Ready), ["kept"]);
        assert_eq!(sizes(&reader), (1, 0));
    });
}

#[test]
fn a_sparse_copy_on_a_full_filesystem_is_an_error_and_not_a_bus_error() {
    with_own_mounts(|path| {
        let dir = mount_small(path);
        let (original, queue) = fresh(100);
        push_all(&queue, ["kept"]);
        let missing = copy_sparsely(&original.path, path);
        fill_filesystem(dir);

        assert_error!(Store::open(path), Error::NoSpace { .. }, format!("needs {missing} bytes"));
        assert_error!(Store::check(path, |_, _| {}), Error::NoSpace { .. });
        fs::remove_file(dir.join("filler")).unwrap();
        assert_eq!(drain(&open(path)), ["kept"]);
    });
}

const GROUP: u32 = 60_000;

/// Makes this child another user of [`GROUP`].
fn become_user(user: u32) -> bool {
    // SAFETY: an empty list of groups needs no pointer, and the other calls take none.
    unsafe {
        libc::umask(0o077);
        libc::setgroups(0, std::ptr::null()) == 0 && libc::setgid(GROUP) == 0 && libc::setuid(user) == 0
    }
}

#[test]
fn mode_0660_under_umask_077_lets_a_second_user_wake_and_recover() {
    let scratch = Scratch::memory();
    if !spawn(&scratch.path, |_| std::process::exit((!become_user(60_001)).into())).wait().success() {
        return not_tested("only root can become two other users");
    }
    fs::set_permissions(&scratch.dir, fs::Permissions::from_mode(0o777)).unwrap();
    let mut owner = spawn(&scratch.path, |path| {
        assert!(become_user(60_001));
        small(4).create(path.with_extension("private")).unwrap();
        let queue = small(4).mode(0o660).create(path).unwrap().create_queue("default").unwrap();
        say("made");
        while hear() == "push" {
            push_all(&queue, ["a"]);
        }
        assert_eq!(take(&queue.consumer("heir").unwrap()).delivery_count(), 2);
    });
    owner.expect("made");
    assert_eq!(scratch.path.metadata().unwrap().mode() & 0o777, 0o660);

    let mut guest = spawn(&scratch.path, |path| {
        assert!(become_user(60_002));
        assert_error!(Store::open(path.with_extension("private")), Error::Io { .. }, "Permission denied");
        let (consumer, mut held) = (open(path).consumer("guest").unwrap(), Vec::new());
        while hear() == "take" {
            say("waiting");
            held.push(take(&consumer));
            say("woken");
        }
    });
    assert_within(WOKEN, || {
        guest.tell("take");
        guest.expect("waiting");
        guest.wait_until_asleep();
        timed(|| {
            owner.tell("push");
            guest.expect("woken");
        })
    });
    guest.kill();
    owner.tell("take");
    owner.join();
}

#[test]
fn attaching_with_prefault_changes_no_byte_at_rest_or_in_traffic() {
    for scratch in [Scratch::memory(), Scratch::disk()] {
        let queue = scratch.queue(64);
        let attach = |prefault| drop(Store::options().prefault(prefault).open(&scratch.path).unwrap());
        push_all(&queue, ["small".into(), "large".repeat(1000)]);
        // Any attachment leaves its name in the peer table.
        attach(false);
        let contents = || fs::read(&scratch.path).unwrap().split_off(8 * geometry(&scratch.path).peer(0));
        let before = contents();
        attach(true);
        assert!(contents() == before);
        drain(&queue);

        let _producer = spawn(&scratch.path, |path| {
            let bodies = (0..).map(|n: usize| n.to_string().repeat(n % 100));
            let mut producer = open(path).producer().unwrap();
            bodies.for_each(|body| _ = producer.push(body).unwrap());
        });
        let consumer = queue.consumer("reader").unwrap();
        for n in 0..2000 {
            if n % 50 == 0 {
                attach(true);
            }
            assert_eq!(text(&consumer.take_untracked_timeout(PATIENCE).unwrap()), n.to_string().repeat(n % 100));
        }
    }
}
