//! Files of format 1 that kills, a power cut or damage have left.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use quoit::format::bits::unpack;
use quoit::format::header;
use quoit::{DeadReason, Error, Queue, State, Store};

use crate::stored::{describe, expected, stored};
use crate::support::*;
use crate::upgrade::old_store;

fn summary(queue: &Queue) -> String {
    let mut line = String::new();
    for (state, name) in
        [(State::Ready, "ready"), (State::Delayed, "delayed"), (State::InFlight, "held"), (State::Dead, "dead")]
    {
        for message in queue.list(state).unwrap() {
            let (body, note) = (message.body(), message.note().unwrap_or(""));
            assert!(body.iter().all(|&byte| byte == body[0]), "{body:?} is torn");
            let counts = format!("{}/{}", message.delivery_count(), message.requeue_count());
            write!(line, " {name}:{}{}:{counts}:{note}", char::from(body[0]), body.len()).unwrap();
        }
    }
    line
}

/// The first release was single-stepped through a recovery, pushes, takes, every way of settling and a commit. After the
/// file's length, `v1-kills.txt` has a line for each instruction that changed the file: the words that changed, and
/// then what that release itself found in a copy of the file.
#[test]
fn a_file_that_a_kill_left_at_any_instruction_holds_what_its_own_release_found() {
    let text = fs::read_to_string(stored(1, "txt").with_file_name("v1-kills.txt")).unwrap();
    let mut lines = text.lines();
    let mut words = vec![0; lines.next().unwrap().parse::<usize>().unwrap() / 8];
    let scratch = Scratch::memory();
    for (step, line) in lines.enumerate() {
        let (changes, found) = line.split_once('|').unwrap();
        for (at, word) in changes.split_whitespace().map(|change| change.split_once('=').unwrap()) {
            words[usize::from_str_radix(at, 16).unwrap()] = u64::from_str_radix(word, 16).unwrap();
        }
        fs::write(&scratch.path, unpack(&words)).unwrap();
        assert_sound(&scratch.path);
        let queue = Store::options().janitor(false).open(&scratch.path).unwrap().queue("default").unwrap();
        assert_eq!(summary(&queue), found, "at step {step}");
        assert_eq!(listed(&queue, State::Ready), drain(&queue), "at step {step}");
        queue.remove_all().unwrap();
        assert_all_room_is_back(&queue);
    }
}

/// Changes a byte of the last `needle` in a file.
fn spoil(path: &Path, needle: &[u8]) {
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(needle.len()).rposition(|window| window == needle).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Says whether the file was last rebuilt in this boot.
fn set_boot(path: &Path, is_this_one: bool) {
    let (scratch, _queue) = fresh(1);
    let (mut bytes, word) = (fs::read(path).unwrap(), 8 * header::BOOT..8 * header::BOOT + 8);
    bytes[word.clone()].copy_from_slice(&fs::read(&scratch.path).unwrap()[word.clone()]);
    bytes[word.start] ^= u8::from(!is_this_one);
    fs::write(path, bytes).unwrap();
}

#[test]
fn damage_stays_damage_and_what_a_power_cut_tore_is_dropped() {
    // A body in a slot, one in the heap, an update and a property.
    for (needle, body) in [("urgent", "urgent"), ("heap heap", "heap heap"), ("updated", "updated"), ("é\n", "headers")]
    {
        for same_boot in [true, false] {
            let scratch = old_store(Scratch::disk());
            spoil(&scratch.path, needle.as_bytes());
            set_boot(&scratch.path, same_boot);
            let problems = Store::check(&scratch.path, |_, _| {}).unwrap().problems;
            assert!(matches!(&problems[..], [problem] if problem.ends_with("fails its checksum")), "{problems:?}");

            let queue = open(&scratch.path);
            assert_eq!(queue.store().recovery().damaged, 1);
            let whole = expected(1);
            let (lost, kept): (Vec<_>, Vec<_>) = whole.lines().partition(|line| line.contains(&format!(" \"{body}")));
            let letter = queue.get(lost[0][..32].parse().unwrap()).unwrap();
            let letter = letter.map(|letter| (letter.reason(), text(&letter)));
            assert_eq!(letter, same_boot.then(|| (Some(DeadReason::Damaged), String::new())));
            let found = describe(queue.store());
            assert_eq!(found.lines().filter(|line| !line.starts_with(&lost[0][..32])).collect::<Vec<_>>(), kept);

            queue.requeue_all(State::Dead).unwrap();
            let empty = drain(&queue).iter().filter(|body| body.is_empty()).count();
            assert_eq!(empty, 1, "a damaged message was delivered on a retry");
        }
    }
}

#[test]
fn a_damaged_note_or_queue_name_costs_no_message() {
    let scratch = old_store(Scratch::disk());
    spoil(&scratch.path, b"no such customer");
    spoil(&scratch.path, b"orders");
    assert_eq!(Store::check(&scratch.path, |_, _| {}).unwrap().problems, ["queue 1: its name is damaged"]);
    let whole = expected(1).replace(" note=\"no such customer\"", "").replace("orders ✓", "recovered-1");
    assert_eq!(describe(&Store::open(&scratch.path).unwrap()), whole);
}

#[test]
fn a_file_that_is_cut_off_or_has_a_damaged_header_is_refused_as_it_is() {
    let (scratch, whole) = (Scratch::memory(), fs::read(stored(1, "quoit")).unwrap());
    for read_only in [false, true] {
        let open = || Store::options().read_only(read_only).open(&scratch.path);
        for len in [100, 5000, whole.len() - 1] {
            fs::write(&scratch.path, &whole[..len]).unwrap();
            assert_error!(open(), Error::Truncated { .. });
            assert!(fs::read(&scratch.path).unwrap() == whole[..len]);
        }
        fs::write(&scratch.path, [&whole[..64], &[33], &whole[65..]].concat()).unwrap();
        assert_error!(open(), Error::Damaged { .. }, "checksum");
    }
}

#[test]
fn any_word_of_a_slot_may_be_garbage() {
    let (scratch, whole) = (Scratch::memory(), fs::read(stored(1, "quoit")).unwrap());
    let (layout, mut random) = (quoit::format::v1::Layout::decode(&whole).unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let (mut bytes, slot) = (whole.clone(), random.u32(..24));
        for _ in 0..random.usize(1..4) {
            bytes[8 * layout.slot(slot) + random.usize(..64)] = random.u8(..);
        }
        fs::write(&scratch.path, bytes).unwrap();
        describe(&Store::options().read_only(true).open(&scratch.path).unwrap());
        let found = describe(&Store::options().janitor(false).open(&scratch.path).unwrap());
        assert_sound(&scratch.path);
        for line in expected(1).lines().filter(|line| !line.contains(&format!("{slot:06x} "))) {
            assert!(found.contains(line), "damage to slot {slot} changed {line}");
        }
    }
}

#[test]
fn no_delay_of_format_one_keeps_a_place_whatever_its_header_says() {
    const PLACE: usize = 5;
    let (scratch, mut bytes) = (Scratch::memory(), fs::read(stored(1, "quoit")).unwrap());
    let layout = quoit::format::v1::Layout::decode(&bytes).unwrap();
    for line in expected(1).lines().filter(|line| line.contains(" due=")) {
        let at = 8 * (layout.slot(u32::from_str_radix(&line[26..32], 16).unwrap()) + PLACE);
        bytes[at..at + 8].copy_from_slice(&(5_u64 << 47).to_le_bytes());
    }
    fs::write(&scratch.path, bytes).unwrap();
    let keeps_place = open(&scratch.path).list(State::Delayed).unwrap().map(|message| message.keeps_place());
    assert_eq!(keeps_place.collect::<Vec<_>>(), [false; 2]);
}
