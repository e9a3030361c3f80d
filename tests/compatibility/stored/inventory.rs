//! The files of format 2 have the states that the other tests are about. The public API does not tell all of them apart.

use std::collections::BTreeSet;

use quoit::format::gate::Gate;
use quoit::format::geometry::Geometry;
use quoit::format::key::{Record, Wait, at};
use quoit::format::record::{Head, LABEL, NOTE_IN_SLOT, Remark, Shape, back};
use quoit::format::ring::RingCell;
use quoit::format::word::{DEFAULT_LEVEL, PROMOTED, State, Word};

use super::files::{Place, StoredFile, grown_geometry, word};

/// What each file must have.
const WANTED: &str = "\
    Writing, Ready, Parked, promoted, Behind, Held, Moving, Delayed, delayed in place, dead Attempts, \
    dead Rejected, dead Damaged, retired Finished, retired Dropped, kept Finished, kept Removed, kept Expired, \
    kept Unstored, Staged, staged alone, committed Finish, committed Back, plain, at home, in pieces, \
    update in pieces, short note, long note, progress, depth, later slot, later block, later peer, \
    record Offered, record Known, record Spare, record Idle, record Member, record Over, wait First, \
    wait Given, wait For, wait Passed, queue Open 2, queue Deleted 1, queue Free 1, cell Open, cell Shut, \
    spill";

/// The name of a value's variant.
fn variant(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

/// What is notable about a slot.
fn traits_of(bytes: &[u8], geo: &Geometry, slot: u32) -> Vec<String> {
    let state = Word(word(bytes, geo.front(slot))).state();
    let mut found = vec![match state {
        State::Parked(place) if place.level == PROMOTED => "promoted".into(),
        State::Delayed { in_place: true, .. } => "delayed in place".into(),
        State::Dead { reason, .. } => format!("dead {reason:?}"),
        State::Retired { ending, .. } => format!("retired {ending:?}"),
        State::Kept { ending, .. } => format!("kept {ending:?}"),
        State::Staged(transaction) if transaction.input == slot => "staged alone".into(),
        State::Committed(plan) => format!("committed {:?}", plan.verb),
        state => variant(state),
    }];
    let address = |index: usize| index.checked_sub(1).map_or(geo.front(slot) + LABEL, |index| geo.back(slot) + index);
    let head = Head::decode(std::array::from_fn(|index| word(bytes, address(index))));
    let (first_blocks, note) = (geo.sizes().blocks + geo.sizes().spare_blocks, head.counts().note);
    let remark = Remark::decode(word(bytes, geo.back(slot) + back::DUE));
    let traits = [
        ("plain", head.label.plain_shape().is_some()),
        ("at home", head.label.is_at_home()),
        ("in pieces", head.is_in_pieces()),
        ("update in pieces", head.is_updated() && word(bytes, geo.block(head.block() - 1)) & Shape::IN_PIECES != 0),
        ("short note", note == NOTE_IN_SLOT),
        ("long note", note != NOTE_IN_SLOT && note != 0),
        ("progress", matches!(remark, Some(Remark::Progress { .. }))),
        ("depth", head.depth() != 0),
        ("later slot", slot >= geo.known().former_slots()),
        ("later block", u64::from(head.block()) > first_blocks),
        ("later peer", state.owner().is_some_and(|actor| u64::from(actor / 2) >= geo.sizes().peers)),
    ];
    found.extend(traits.into_iter().filter(|found| found.1 && state.queue().is_some()).map(|found| found.0.into()));
    found
}

#[test]
fn each_file_has_every_lasting_state() {
    for file in StoredFile::SECOND {
        let bytes = file.bytes();
        let (geo, read) = (grown_geometry(&bytes), |at| word(&bytes, at));
        assert_eq!(geo.sizes().is_packed(), file.made_in == Place::Disk);
        assert_eq!((geo.indexes().count(), geo.topic_areas().count()), (2, 3));

        let mut found: BTreeSet<_> =
            (0..geo.known().slot_count()).flat_map(|slot| traits_of(&bytes, &geo, slot)).collect();
        for number in 0..geo.known().keys() {
            let phase = Record::decode(number, read(geo.record(number) + at::STATE)).phase;
            found.insert(format!("record {phase:?}"));
            if phase.is_chained() {
                found.insert(format!("wait {}", variant(Wait::decode(read(geo.record(number) + at::WAIT)))));
            }
        }
        let gates =
            (0..).map(|queue| (queue, Gate::decode(read(geo.queue(queue) + quoit::format::directory::queue::GATE))));
        for (queue, gate) in gates.take_while(|gate| gate.1.generation != 0) {
            found.insert(format!("queue {:?} {}", gate.phase, gate.generation));
            let cells = (0..geo.sizes().ring).map(|position| read(geo.cell(geo.ring(queue, DEFAULT_LEVEL), position)));
            found.extend(cells.map(|cell| format!("cell {:?}", RingCell(cell).kind())));
        }
        found.extend(geo.spill().any(|at| read(at) != 0).then(|| "spill".into()));

        let missing: Vec<_> = WANTED.split(", ").filter(|&name| !found.contains(name)).collect();
        assert_eq!(missing, [""; 0], "{file:?} has {found:?}");
    }
}
