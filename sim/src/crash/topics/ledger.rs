//! What has been published, read and promised.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use quoit::format::topic::TopicLayout;

use crate::crash::machine::{fail, require};

/// The offset of every topic's first record.
pub const FIRST: u64 = 100;

/// A record that someone has begun to publish.
#[derive(Clone, Debug)]
pub struct Record {
    topic: u64,
    pub body: Vec<u8>,
    /// Known once anyone has seen it, or its publish has returned.
    pub offset: Option<u64>,
    pub is_durable: bool,
    /// Its publish has failed, or a power cut has taken it.
    pub is_void: bool,
}

/// A named subscriber.
#[derive(Clone, Debug)]
pub struct Mark {
    pub name: &'static str,
    /// Where it may resume.
    pub resumes: RangeInclusive<u64>,
    /// The furthest that the disk may have it.
    pub on_disk: u64,
    /// Whether its making has returned.
    pub is_made: bool,
    /// Whether its deletion has.
    pub is_deleted: bool,
}

/// One topic, from when it is first seen.
#[derive(Clone, Debug)]
pub struct Life {
    /// Whether its making has returned, and its deletion has begun, or has returned.
    pub is_made: bool,
    pub is_doomed: bool,
    pub is_deleted: bool,
    /// The one order: by offset, the number of each record that has been seen.
    pub log: BTreeMap<u64, usize>,
    /// The offset after the last record whose publish has returned.
    pub end: u64,
    /// The first offset that was kept, when someone last looked.
    pub kept: u64,
    /// Offsets that an import may have left out.
    pub gaps: Vec<Range<u64>>,
    /// By entry and generation.
    pub marks: BTreeMap<(usize, u64), Mark>,
    /// The subscribers that someone has begun to delete.
    pub doomed: BTreeSet<&'static str>,
}

/// How often a trial came to the rarer steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Met {
    /// Records that were void.
    pub void: u32,
    /// Publishes that found no room.
    pub full: u32,
    /// Reads that had missed records.
    pub missed: u32,
    /// Records that were read in place.
    pub borrowed: u32,
    /// Records that a power cut took, though they had been seen.
    pub lost: u32,
}

/// The ledger of all topics.
#[derive(Clone, Debug, Default)]
pub struct Book {
    /// By id.
    pub lives: BTreeMap<u64, Life>,
    pub records: Vec<Record>,
    /// How many makings of a topic or a subscriber have begun, and how many have returned.
    pub makings: (u64, u64),
    pub met: Met,
}

impl Book {
    pub fn life(&mut self, topic: &TopicLayout) -> &mut Life {
        self.lives.entry(topic.id).or_insert_with(|| Life {
            is_made: false,
            is_doomed: false,
            is_deleted: false,
            log: BTreeMap::new(),
            end: FIRST,
            kept: FIRST,
            gaps: Vec::new(),
            marks: BTreeMap::new(),
            doomed: BTreeSet::new(),
        })
    }

    /// Enters a new record, and returns its number. Its body begins with that.
    pub fn draft(&mut self, topic: &TopicLayout, len: usize) -> usize {
        let number = self.records.len();
        let body = (number as u16).to_le_bytes().into_iter().cycle().zip(0..len).map(|(byte, at)| byte ^ at as u8);
        let (topic, body) = (topic.id, body.collect());
        self.records.push(Record { topic, body, offset: None, is_durable: false, is_void: false });
        number
    }

    /// Requires that `body` is a whole record, and that it has no other place than `offset`.
    pub fn see(&mut self, topic: &TopicLayout, offset: u64, body: &[u8]) {
        let number = body.first_chunk().map_or(usize::MAX, |&[low, high]| u16::from_le_bytes([low, high ^ 1]).into());
        let is_whole = self.records.get(number).is_some_and(|record| record.topic == topic.id && record.body == body);
        require!(is_whole, "offset {offset} is torn: {body:?}");
        self.place(topic, offset, number);
    }

    /// Requires that the record `number` and `offset` belong to nothing but each other.
    pub fn place(&mut self, topic: &TopicLayout, offset: u64, number: usize) {
        let other = *self.life(topic).log.entry(offset).or_insert(number);
        require!(other == number, "records {other} and {number} both have offset {offset}");
        let record = &mut self.records[number];
        require!(!record.is_void, "record {number} does not count, and has offset {offset}");
        if let Some(other) = record.offset.replace(offset).filter(|&other| other != offset) {
            fail(format!("record {number} has the offsets {other} and {offset}"));
        }
    }

    /// Requires that an import has left out each of `offsets`.
    pub fn require_gap(&mut self, topic: &TopicLayout, mut offsets: Range<u64>) {
        let life = self.life(topic);
        let is_gap = |offset: &u64| !life.log.contains_key(offset) && life.gaps.iter().any(|gap| gap.contains(offset));
        if let Some(offset) = offsets.find(|offset| !is_gap(offset)) {
            fail(format!("offset {offset} is missed, though it has not been overwritten"));
        }
    }

    /// Requires that the offsets before `end` are dense: each that nobody saw may be of a publish which never returned.
    pub fn require_dense(&mut self, topic: &TopicLayout, end: u64) {
        let is_open = |record: &&Record| record.topic == topic.id && record.offset.is_none();
        let (open, life) = (self.records.iter().filter(is_open).count(), self.life(topic));
        let is_unknown =
            |offset: &u64| !life.log.contains_key(offset) && !life.gaps.iter().any(|gap| gap.contains(offset));
        require!((FIRST..end).filter(is_unknown).count() <= open, "some offsets before {end} have no record");
    }
}
