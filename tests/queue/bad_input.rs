//! Bad files and arguments get an error that names the cause, and change nothing.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use quoit::format::bits::{pack, unpack};
use quoit::format::preamble::{COMPATIBLE, INCOMPATIBLE, PREAMBLE_WORDS, Preamble, VERSION, VERSION_AT};
use quoit::{Error, Id, Message, Queue, QueueOptions, State, Store, limits};

use crate::support::*;

/// The bytes of a store that holds one message.
fn store_bytes() -> Vec<u8> {
    let (scratch, queue) = fresh(4);
    push_all(&queue, ["kept"]);
    drop(queue);
    fs::read(&scratch.path).unwrap()
}

/// The same, with a word of the header as another release might write it.
fn store_with(at: usize, value: u64) -> Vec<u8> {
    let mut bytes = store_bytes();
    let mut words: [u64; PREAMBLE_WORDS] = pack(&bytes[..8 * PREAMBLE_WORDS]);
    words[at] = value;
    Preamble::seal(&mut words);
    bytes[..8 * PREAMBLE_WORDS].copy_from_slice(&unpack(&words));
    bytes
}

/// Requires that every way of opening a file with `bytes` fails as given, and leaves it as it was.
macro_rules! assert_refused {
    ($bytes:expr, $($expected:tt)+) => {{
        let (scratch, bytes): (_, &[u8]) = (Scratch::memory(), &$bytes[..]);
        fs::write(&scratch.path, bytes).unwrap();
        assert_error!(Store::open(&scratch.path), $($expected)+);
        assert_error!(Queue::open_or_create(&scratch.path), $($expected)+);
        assert_error!(Store::check(&scratch.path, |_, _| {}), $($expected)+);
        assert_error!(small(4).create(&scratch.path), Error::AlreadyExists { .. });
        assert!(fs::read(&scratch.path).unwrap() == bytes, "the file has changed");
    }};
}

#[test]
fn a_missing_file_or_queue_says_what_to_do() {
    let scratch = Scratch::memory();
    assert_error!(
        Store::open(&scratch.path),
        Error::NotFound { .. },
        format!("quoit create {}", scratch.path.display())
    );
    assert_error!(Store::open(scratch.dir.path().join("a b;")), Error::NotFound { .. }, "/a b;'");
    assert!(!Store::open(scratch.dir.path().join("\x1b")).unwrap_err().to_string().contains('\x1b'));
    assert_error!(Store::open_or_create(scratch.path.join("below")), Error::Io { .. }, "No such file or directory");
    assert_eq!(fs::read_dir(&scratch.dir).unwrap().count(), 0);

    let queue = scratch.queue(1);
    queue.store().create_queue("mail").unwrap();
    assert_error!(queue.store().queue("male"), Error::NoSuchQueue { .. }, "\"male\"", "\"default\", \"mail\"");
}

#[test]
fn an_empty_file_is_refused() {
    assert_refused!([], Error::EmptyFile { .. }, "0 bytes");
}

#[test]
fn a_short_file_is_refused_wherever_it_ends() {
    let bytes = store_bytes();
    for len in [1, 8, 255, 256, 4096, bytes.len() / 2, bytes.len() - 4096, bytes.len() - 1] {
        assert_refused!(bytes[..len], Error::Truncated { .. }, format!("has {len} bytes"), "were expected");
    }
}

#[test]
fn a_foreign_file_is_refused() {
    assert_refused!(b"SQLite format 3\0".repeat(500), Error::NotAStore { .. }, "SQLite f", "QUOIT");
    assert_refused!(b"hi\n", Error::NotAStore { .. }, r"hi\n");
    assert_refused!([0; 8192], Error::NotAStore { .. }, r"\x00");
}

#[test]
fn a_directory_or_a_pipe_is_refused_without_waiting() {
    let scratch = Scratch::memory();
    assert_error!(Store::open_or_create(scratch.dir.path()), Error::NotAStore { .. }, "a directory");
    rustix::fs::mkfifoat(rustix::fs::CWD, &scratch.path, rustix::fs::Mode::RWXU).unwrap();
    assert_error!(Store::open_or_create(&scratch.path), Error::NotAStore { .. }, "regular file");
    assert_error!(Store::check(&scratch.path, |_, _| {}), Error::NotAStore { .. }, "regular file");
}

/// Opens a store while `change` has the lock that a later release would take to upgrade it.
fn opened_during(change: impl FnOnce(&Scratch, &fs::File)) -> quoit::Result<Vec<String>> {
    let scratch = Scratch::memory();
    fs::write(&scratch.path, store_bytes()).unwrap();
    let file = fs::File::options().write(true).open(&scratch.path).unwrap();
    let inode = format!(":{} ", file.metadata().unwrap().ino());
    let lock = libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    // SAFETY: this command takes a pointer to a `flock`, and `lock` outlives the call.
    assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) }, 0);
    std::thread::scope(|scope| {
        let opener = scope.spawn(|| Queue::open(&scratch.path).map(|queue| drain(&queue)));
        let is_waiting = |line: &str| line.contains("->") && line.contains(&inode);
        eventually("the opener waits", || fs::read_to_string("/proc/locks").unwrap().lines().any(is_waiting));
        change(&scratch, &file);
        drop(file);
        opener.join().unwrap()
    })
}

#[test]
fn an_opener_that_has_waited_for_a_later_release_sees_what_that_did() {
    let changed =
        opened_during(|_, file| file.write_all_at(&(VERSION + 1).to_le_bytes(), 8 * VERSION_AT as u64).unwrap());
    assert_error!(changed, Error::Unsupported { .. }, format!("version {}", VERSION + 1));

    let replaced = opened_during(|scratch, _| {
        let successor = scratch.path.with_extension("new");
        push_all(&Queue::open_or_create(&successor).unwrap(), ["newer"]);
        fs::rename(successor, &scratch.path).unwrap();
    });
    assert_eq!(replaced.unwrap(), ["newer"]);
}

#[test]
fn a_newer_file_is_refused_unless_its_features_are_compatible() {
    let (found, known) = (format!("version {}", VERSION + 1), format!("version {VERSION}"));
    assert_refused!(store_with(VERSION_AT, VERSION + 1), Error::Unsupported { .. }, found, known);
    assert_refused!(store_with(INCOMPATIBLE, 1 << 40), Error::Unsupported { .. }, "0x10000000000");

    let scratch = Scratch::memory();
    fs::write(&scratch.path, store_with(COMPATIBLE, 1 << 40)).unwrap();
    assert_eq!(drain(&open(&scratch.path)), ["kept"]);
}

#[test]
fn a_damaged_header_is_refused() {
    let mut bytes = store_bytes();
    bytes[64] ^= 1;
    assert_refused!(bytes, Error::Damaged { .. }, "checksum");
}

#[test]
fn impossible_options_are_refused_and_leave_no_file() {
    let scratch = Scratch::memory();
    let with_queue = |name: &str, options| small(4).queue(name, options);
    for (options, cause) in [
        (small(0), "capacity"),
        (small(usize::MAX), "capacity"),
        (small(4).slot_size(0), "slot size"),
        (small(4).slot_size(usize::MAX), "slot size"),
        (small(4).heap(usize::MAX), "heap"),
        (small(4).peers(1), "peers"),
        (small(4).peers(2049), "2048"),
        (small(4).mode(0o400), "mode"),
        (with_queue("", QueueOptions::new()), "name"),
        (with_queue("a\0b", QueueOptions::new()), "name"),
        (with_queue("q", QueueOptions::new().max_attempts(0)), "max_attempts"),
        (with_queue("q", QueueOptions::new().lease(Duration::ZERO)), "lease"),
        (with_queue("q", QueueOptions::new().lease(Duration::MAX)), "lease"),
    ] {
        assert_error!(options.create(&scratch.path), Error::Invalid(_) | Error::TooLarge { .. }, cause);
        assert_eq!(fs::read_dir(&scratch.dir).unwrap().count(), 0);
    }
}

#[test]
fn a_body_one_byte_too_large_is_refused_at_once_even_on_a_full_store() {
    let (_scratch, queue) = fresh(2);
    let (max, mut producer) = (queue.store().max_body(), queue.producer().unwrap());
    push_all(&queue, [vec![], vec![1; max]]);
    let over = vec![0; max + 1];
    assert_error!(producer.push_timeout(&over, PATIENCE), Error::TooLarge { .. }, max + 1, max);
    assert_error!(producer.try_push(&over), Error::TooLarge { .. });
    assert_error!(producer.submit_timeout(&over, PATIENCE), Error::TooLarge { .. });
    assert_error!(producer.reserve_timeout(max + 1, PATIENCE), Error::TooLarge { .. });
    assert_error!(producer.reserve_timeout(usize::MAX, PATIENCE), Error::TooLarge { .. });
    let with_headers = Message::new(&over[1..]).key("k".repeat(limits::KEY));
    assert_error!(producer.push_timeout(with_headers, PATIENCE), Error::TooLarge { .. });
    assert_eq!(drain(&queue), [String::new(), "\x01".repeat(max)]);
}

#[test]
fn a_store_with_no_heap_takes_only_what_fits_in_a_slot() {
    let (_scratch, queue) = fresh_with(small(2).heap(0).slot_size(128), QueueOptions::new());
    assert_error!(queue.producer().unwrap().push_timeout(&[0; 65], PATIENCE), Error::TooLarge { .. }, 64);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_persistent_push_to_tmpfs_is_refused() {
    let (_scratch, queue) = fresh(2);
    assert_error!(queue.producer().unwrap().push(Message::new("a").persistent()), Error::NotDurable { .. }, "tmpfs");
    assert_eq!(sizes(&queue), (0, 0));
}

#[test]
fn headers_fit_up_to_their_limits_and_are_refused_past_them() {
    let (_scratch, queue) = fresh(2);
    let mut producer = queue.producer().unwrap();
    type Build = fn(String) -> Message<'static>;
    let builders: [(&str, usize, Build); 5] = [
        ("key", limits::KEY, |text| Message::default().key(text)),
        ("correlation id", limits::KEY, |text| Message::default().correlation_id(text)),
        ("trace id", limits::KEY, |text| Message::default().trace_id(text)),
        ("property's name", limits::PROPERTY_NAME, |text| Message::default().property(text, 1)),
        ("properties", limits::HEADERS - 4, |text| Message::default().property("", text)),
    ];
    for (what, limit, build) in builders {
        assert_error!(producer.push(build("x".repeat(limit + 1))), Error::TooLarge { .. }, what);
        producer.push(build("x".repeat(limit))).unwrap();
        let [job] = &drain_messages(&queue)[..] else { panic!("one message was accepted") };
        let property = job.properties().next().map(|(name, value)| name.len().max(value.to_string().len()));
        assert_eq!(job.key().or(job.correlation_id()).or(job.trace_id()).map(str::len).or(property), Some(limit));
    }
    let huge = vec![0; limits::DECOMPRESSED + 1];
    assert_error!(producer.push(Message::new(&huge).compress()), Error::TooLarge { .. }, limits::DECOMPRESSED);
}

#[test]
fn names_and_the_number_of_queues_have_limits() {
    let (_scratch, queue) = fresh(1);
    let (store, longest, too_long) = (queue.store(), "n".repeat(limits::NAME), "n".repeat(limits::NAME + 1));
    assert_error!(store.create_queue(&too_long), Error::TooLarge { .. }, "queue's name", limits::NAME);
    assert_error!(queue.consumer(&too_long), Error::TooLarge { .. }, "consumer's name", limits::NAME);
    assert_eq!(store.create_queue(&longest).unwrap().name(), longest);
    assert_error!(store.queue(&too_long), Error::NoSuchQueue { .. });
    assert_error!(store.consumer("c", &[]), Error::Invalid(_), "at least one queue");

    (2..1024).for_each(|n| _ = store.create_queue(&n.to_string()).unwrap());
    assert_error!(store.create_queue("one more"), Error::TooManyQueues { .. }, 1024);
    assert_all_room_is_back(&store.queue("1023").unwrap());
}

#[test]
fn a_long_note_is_cut_between_characters() {
    let (_scratch, queue) = fresh(1);
    push_all(&queue, ["a"]);
    take(&queue.consumer("c").unwrap()).dead_letter("€".repeat(limits::NOTE)).unwrap();
    assert_eq!(queue.list(State::Dead).unwrap().next().unwrap().note().unwrap(), "€".repeat(limits::NOTE / 3));
}

#[test]
fn ids_from_elsewhere_name_nothing() {
    for malformed in ["", "abc", &"g".repeat(32), &format!("+{}", "0".repeat(31)), &"0".repeat(33)] {
        assert_error!(malformed.parse::<Id>(), Error::Invalid(_), "32 hex digits");
    }
    let ((_one, queue), (_two, other)) = (fresh(1), fresh(1));
    let finished = push_all(&queue, ["gone"])[0];
    drain(&queue);
    push_all(&queue, ["kept"]);
    for id in [finished, push_all(&other, ["a"])[0], Id::from_bytes([0; 16]), Id::from_bytes([0xff; 16])] {
        assert!(queue.get(id).unwrap().is_none() && queue.ticket(id).unwrap().is_none());
        assert!(!queue.remove(id).unwrap() && !queue.promote(id).unwrap() && !queue.requeue(id).unwrap());
    }
    assert_eq!(drain(&queue), ["kept"]);
}
