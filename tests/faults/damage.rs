//! Damage to a closed store. Bad records are set aside and counted, and the others are delivered whole.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use quoit::format::geometry::Geometry;
use quoit::format::header;
use quoit::format::record::{FRONT_WORDS, Identity, LABEL, back};
use quoit::{DeadReason, Id, Message, State, Store};

use crate::support::*;

/// Flips `bits` in the word `at` of a file.
pub fn flip(path: &Path, at: usize, bits: u64) {
    let (file, mut word) = (File::options().read(true).write(true).open(path).unwrap(), [0; 8]);
    file.read_exact_at(&mut word, 8 * at as u64).unwrap();
    file.write_all_at(&(u64::from_le_bytes(word) ^ bits).to_le_bytes(), 8 * at as u64).unwrap();
}

pub fn slot_of(id: Id) -> u32 {
    Identity::decode(u128::from_be_bytes(id.to_bytes())).slot
}

/// The word of a file at which `bytes` start.
fn find(path: &Path, bytes: &[u8]) -> usize {
    std::fs::read(path).unwrap().windows(bytes.len()).position(|window| window == bytes).unwrap() / 8
}

/// A closed store with three messages, and the slot of the middle one.
fn closed_store(middle: Message<'_>) -> (Scratch, Geometry, u32) {
    let scratch = Scratch::disk();
    let ids = push_all(&scratch.queue(8), ["first".into(), middle, "last".into()]);
    let geometry = geometry(&scratch.path);
    (scratch, geometry, slot_of(ids[1]))
}

#[track_caller]
fn assert_middle_is_set_aside(path: &Path, slot: u32) {
    let before = std::fs::read(path).unwrap();
    let problems = Store::check(path, |_, _| {}).unwrap().problems;
    assert!(problems.iter().any(|problem| problem.starts_with(&format!("slot {slot} "))), "{problems:?}");
    assert!(std::fs::read(path).unwrap() == before, "a check changed the file");

    let queue = open(path);
    assert_eq!(listed(&queue, State::Ready), ["first", "last"]);
    assert_eq!(drain(&queue), ["first", "last"]);
    let dead: Vec<_> = queue.list(State::Dead).unwrap().map(|letter| (letter.reason(), text(&letter))).collect();
    assert_eq!(dead, [(Some(DeadReason::Damaged), String::new())]);
    assert_eq!((queue.stats().unwrap().damaged, Store::check(path, |_, _| {}).unwrap().set_aside), (1, 1));

    queue.requeue_all(State::Dead).unwrap();
    assert_eq!(drain(&queue), [""; 0], "a damaged message was delivered on a retry");
    assert_eq!(queue.remove_all().unwrap(), 1);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_damaged_length_index_or_state_is_set_aside() {
    let (small, large) = ("middle".to_string(), "middle".repeat(1000));
    type Part = fn(&Geometry, u32) -> usize;
    let (front, back): (Part, Part) = (Geometry::front, Geometry::back);
    for (body, part, offset, bits) in [
        (&small, front, LABEL, 1),
        (&small, front, LABEL, 1 << 32),
        (&small, front, LABEL, 0xf00 << 32),
        (&small, front, LABEL, 1 << 44),
        (&small, back, back::BORN, 0xf_ffff << 44),
        (&large, back, back::BORN, 1 << 49),
        (&small, back, back::LIFE, 0xffff << 48),
        (&large, back, back::LIFE, 1),
        (&small, back, back::CONTENT, 1),
        (&large, back, back::CONTENT, 0xff_0000),
        (&large, back, back::CONTENT, 1 << 24),
        (&large, back, back::CONTENT, 1 << 25),
        (&small, front, 0, u64::MAX),
    ] {
        let (scratch, geometry, slot) = closed_store(body.into());
        flip(&scratch.path, part(&geometry, slot) + offset, bits);
        assert_middle_is_set_aside(&scratch.path, slot);
    }
}

#[test]
fn a_damaged_body_or_key_is_set_aside() {
    let large = format!("{}NEEDLE!!", "-".repeat(4000));
    for message in [Message::new("NEEDLE!!"), Message::new(&large), Message::new("-----").key("NEEDLE!!")] {
        let (scratch, _, slot) = closed_store(message);
        flip(&scratch.path, find(&scratch.path, b"NEEDLE!!"), 1);
        assert_middle_is_set_aside(&scratch.path, slot);
    }
}

#[test]
fn a_damaged_cell_or_hint_loses_nothing() {
    let places: [fn(&Geometry) -> usize; 5] = [
        |geometry| geometry.ring(0, 5),
        |geometry| geometry.ring(0, 5) + 1,
        |geometry| geometry.ring(0, 5) + 3,
        |geometry| geometry.head_hint(0, 5),
        |geometry| geometry.tail_hint(0, 5),
    ];
    for place in places {
        for bits in [2, 0xff_ffff, 1 << 30, u64::MAX] {
            let (scratch, queue) = fresh(8);
            push_all(&queue, ["a", "b", "c"]);
            drop(queue);
            flip(&scratch.path, place(&geometry(&scratch.path)), bits);

            let queue = open(&scratch.path);
            push_all(&queue, ["d"]);
            assert_eq!(drain(&queue), ["a", "b", "c", "d"]);
            assert_all_room_is_back(&queue);
        }
    }
}

#[test]
fn a_flipped_bit_in_the_phase_of_a_queue_loses_nothing() {
    for bit in [1, 2, 4] {
        let (scratch, geometry, _) = closed_store("middle".into());
        flip(&scratch.path, geometry.queue(0) + quoit::format::directory::queue::GATE, bit);
        assert_eq!(drain(&open(&scratch.path)), ["first", "middle", "last"]);
        assert_sound(&scratch.path);
    }
}

#[test]
fn a_compressed_body_that_claims_a_huge_size_is_set_aside_even_with_no_checksum() {
    let (scratch, queue) = fresh(4);
    let id = push_all(&queue, [Message::new(&[0; 1000]).compress(), "next".into()])[0];
    drop(queue);
    flip(&scratch.path, geometry(&scratch.path).front(slot_of(id)) + FRONT_WORDS, 0x0fff_0000);

    let queue = open(&scratch.path);
    assert_eq!(drain(&queue), ["next"]);
    assert_eq!(queue.get(id).unwrap().unwrap().reason(), Some(DeadReason::Damaged));
}

#[test]
fn after_a_reboot_a_push_that_reached_the_disk_in_part_is_dropped() {
    let (scratch, geometry, slot) = closed_store("middle".into());
    flip(&scratch.path, geometry.front(slot) + FRONT_WORDS, 1);
    flip(&scratch.path, header::BOOT, 2);
    flip(&scratch.path, header::RESIDENCE, 2);

    let queue = open(&scratch.path);
    let recovery = queue.store().recovery();
    assert_eq!((recovery.rebuilt, recovery.kept, recovery.damaged), (true, 2, 1));
    assert_eq!(drain(&queue), ["first", "last"]);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_consumer_at_full_speed_still_finds_damage_in_a_run_that_lay_in_the_closed_store() {
    let scratch = Scratch::disk();
    {
        let queue = scratch.queue(8192);
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("first").unwrap());
        stream(&mut producer, &consumer, 2000);
        for number in 0..8000 {
            producer.push(Message::from(format!("message {number}.")).transient()).unwrap();
        }
        assert_eq!(has_open_run(&scratch.path), may_go_solo());
    }
    flip(&scratch.path, find(&scratch.path, b"message 7000."), 1);

    let queue = open(&scratch.path);
    let expected = (0..8000).filter(|&number| number != 7000).map(|number| format!("message {number}."));
    assert!(drain(&queue).into_iter().eq(expected));
    assert_eq!(queue.stats().unwrap().damaged, 1);
}

#[test]
fn a_reader_that_cannot_rebuild_survives_a_word_that_names_no_queue() {
    let (scratch, geometry, slot) = closed_store("middle".into());
    flip(&scratch.path, geometry.front(slot), 512 << 49);
    let store = Store::options().read_only(true).open(&scratch.path).unwrap();
    assert_eq!(store.messages().unwrap().map(|message| text(&message)).collect::<Vec<_>>(), ["first", "last"]);
}
