//! The ways in which an input damages a store's words.

use quoit::format::bits::unpack;
use quoit::format::directory::{area, queue};
use quoit::format::geometry::Geometry;
use quoit::format::header;
use quoit::format::key::{BUCKET_WORDS, Entry, Next, Record, Tie, Wait, at};
use quoit::format::preamble::{PREAMBLE_WORDS, Preamble};
use quoit::format::record::{FRONT_WORDS, LABEL, back};
use quoit::format::ring::{Kind, RingCell};
use quoit::format::sizes::Sizes;
use quoit::format::word::{State, Word};

use super::template::RINGS;
use crate::model::input::Input;

/// The longest file that is made to fit a header with other sizes, in words.
const LONGEST: usize = 32 * 1024;

/// Every kind of cell.
pub const KINDS: [Kind; 4] = [Kind::Single, Kind::Open, Kind::Shutting, Kind::Shut];

/// A cell of this `kind` that names `slot`, so many `laps` ahead of `old`.
pub fn forge_cell(old: u64, kind: Kind, slot: u32, laps: i64) -> u64 {
    RingCell::new(RingCell(old).ahead_of(0).wrapping_add(laps) as u64, slot).of_kind(kind).0
}

/// A store that is being damaged.
pub struct Victim<'a> {
    geo: &'a Geometry,
    words: Vec<u64>,
    /// Bytes to cut from the end.
    cut: usize,
    /// Whether the input has chosen a word that may be a checksum. A fuzzer can learn the right one from the comparison.
    pub forged: bool,
}

impl<'a> Victim<'a> {
    pub fn new(geo: &'a Geometry, words: Vec<u64>) -> Self {
        Self { geo, words, cut: 0, forged: false }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = unpack(&self.words);
        bytes.truncate(bytes.len().saturating_sub(self.cut));
        bytes
    }

    /// A word, from a region that is chosen first: the small ones matter as much as the large.
    fn target(&self, input: &mut Input<'_>) -> usize {
        let geo = self.geo;
        let slot = |input: &mut Input<'_>| input.below(geo.known().slot_count() as usize) as u32;
        let region = match input.below(11) {
            0 => return geo.front(slot(input)),
            1 => {
                let slot = slot(input);
                return match input.below(back::WORDS + 4) {
                    offset @ ..back::WORDS => geo.back(slot) + offset,
                    _ => input.pick(&[
                        geo.front(slot) + LABEL,
                        geo.front(slot) + LABEL,
                        geo.front(slot) + FRONT_WORDS,
                        geo.tail(slot),
                    ]),
                };
            }
            2 => return geo.block(input.below(geo.known().block_count() as usize) as u32) + input.below(3),
            3 => PREAMBLE_WORDS..header::WORDS,
            // The gates and the steps in use would be lost among the rest.
            4 if geo.known().number() != 0 && !input.one_in(3) => {
                let gate = geo.queue(input.below(geo.sizes().queues as usize) as u16) + queue::GATE;
                let step = geo.step(input.below(geo.known().number() + 2));
                return input.pick(&[gate, step]);
            }
            4 => header::WORDS..geo.free_hint(0),
            5 => geo.free_hint(0)..geo.front(0),
            6 => geo.row(0, 0)..geo.event(0),
            7 => geo.owner(0)..geo.block(0),
            8 => {
                let (queue, level) = (input.below(2) as u16, 1 + input.below(10) as u8);
                return input.pick(&[geo.head_hint(queue, level), geo.tail_hint(queue, level)]);
            }
            9 => {
                let queue = input.below(2) as u16;
                geo.details(queue)..geo.file_words(usize::from(queue) + 1)
            }
            _ => 0..self.words.len(),
        };
        region.start + input.below(region.len())
    }

    fn may_be_checksum(&self, at: usize) -> bool {
        let geo = self.geo;
        // A short note starts with its own.
        let of_slot = |slot| [geo.front(slot) + LABEL, geo.front(slot) + FRONT_WORDS, geo.tail(slot)];
        (0..geo.known().slot_count()).flat_map(of_slot).any(|word| word == at)
            || (0..geo.known().block_count()).any(|block| geo.block(block) + 1 == at)
    }

    /// Does one piece of damage.
    pub fn harm(&mut self, input: &mut Input<'_>) {
        self.harm_word(self.target(input), input);
    }

    fn harm_word(&mut self, at: usize, input: &mut Input<'_>) {
        let old = self.words[at];
        self.words[at] = match input.below(12) {
            0 | 1 => old ^ 1 << input.below(64),
            2 => old.wrapping_add((input.byte() as i8 as u64) << input.below(64)),
            3 => u64::MAX.unbounded_shr(input.below(65) as u32).wrapping_sub(input.below(4) as u64),
            4 => input.byte().into(),
            5 => self.words[self.target(input)],
            6 => {
                self.forged |= self.may_be_checksum(at);
                input.word()
            }
            // A well-formed state, mostly with small numbers in its fields.
            7 => Word(input.word() & 0xf81f_8387_ff00_003f).state().word().0,
            8 => fastrand::Rng::with_seed(input.byte().into()).u64(..),
            9 => return self.words[at & !7..][..8].fill(input.pick(&[0, u64::MAX])),
            10 => {
                let from = self.target(input) & !7;
                return self.words.copy_within(from..from + 8, at & !7);
            }
            _ if input.one_in(4) => return self.cut = 8 * (self.words.len() - at) - input.below(8),
            _ => return self.reseal(input),
        };
    }

    /// Gives a ring that has runs a well-formed cell or hint that is wrong, or its queue any total. An audit is likelier to pass those.
    pub fn harm_run(&mut self, input: &mut Input<'_>) {
        let (geo, (queue, level)) = (self.geo, input.pick(&RINGS));
        let (position, hints) = (input.below(32) as u64, [geo.head_hint(queue, level), geo.tail_hint(queue, level)]);
        let at = match input.below(6) {
            0..3 => geo.cell(geo.ring(queue, level), geo.span_start(position)),
            3 => geo.cell(geo.ring(queue, level), position),
            4 => return self.words[input.pick(&hints)] = position,
            _ => return self.words[geo.details(queue) + area::TOTALS + input.below(9)] = input.word(),
        };
        let (old, near) = (self.words[at], input.below(geo.known().slot_count() as usize + 2) as u32);
        let slot = input.pick(&[RingCell(old).slot(), near, !near]);
        self.words[at] = forge_cell(old, input.pick(&KINDS), slot, input.pick(&[0, 0, 0, 1, -1, 2, 1 << 37]));
    }

    /// Damages the table of keys, or a word that leads to it. Half of the new words are well-formed, which an audit is likelier to pass.
    pub fn harm_key(&mut self, input: &mut Input<'_>) {
        let (geo, words) = (self.geo, &self.words);
        // The records and slots in use are the first ones.
        let [number, other, slot] = [(); 3].map(|()| input.below(18) as u32);
        let [own, other] = [number, other].map(|number| Record::decode(number, words[geo.record(number) + at::STATE]));
        let field = |offset| geo.record(number) + offset;
        let index = geo.indexes().flat_map(|(buckets, start)| start..start + buckets.len() * BUCKET_WORDS);
        let (at, forged) = match input.below(12) {
            0 | 1 => (field(at::STATE), own.encode() & (u64::MAX >> 4) | (input.below(12) as u64) << 60),
            2 => (field(at::STATE), input.pick(&[Record { slot, ..own }, own.reborn()]).encode()),
            3 => {
                (field(at::NEXT), input.pick(&[Next::Open, Next::Closed, Next::Record(other.of.number)]).encode(own.of))
            }
            4 => {
                (field(at::WAIT), input.pick(&[Wait::Unplaced, Wait::First, Wait::Given, Wait::For(other.of)]).encode())
            }
            5 | 6 => {
                let offset = input.below(at::WORDS);
                (field(offset), words[geo.record(other.of.number) + offset])
            }
            7 => (geo.tie(slot), input.pick(&[Tie::Group, Tie::Dedup]).set(words[geo.tie(slot)], number)),
            8 => {
                let used: Vec<usize> = index.filter(|&at| words[at] != 0).chain([header::GROUP_STAMP]).collect();
                let at = input.pick(&used);
                (at, input.pick(&[0, words[at] ^ 1 << 63, Entry(words[at]).naming(own.of).0]))
            }
            9 => (input.pick(&index.collect::<Vec<_>>()), input.pick(&[0, 1, u64::MAX])),
            10 => (input.pick(&[header::GROUP_STAMP, header::RECORD_CURSOR]), input.pick(&[0, 3, u64::MAX])),
            _ => {
                let word = Word(words[geo.front(slot)]);
                let behind = word.state().place().map_or(word.unpinned(), |place| State::Behind(place).word().pinned());
                (geo.front(slot), input.pick(&[behind, word.unpinned(), Word::FREE]).0)
            }
        };
        if input.one_in(2) { self.harm_word(at, input) } else { self.words[at] = forged }
    }

    /// Damages a word of a topic.
    pub fn harm_topic(&mut self, input: &mut Input<'_>) {
        if let Some((at, forged)) = super::topics::forge(self.geo, &self.words, input) {
            if input.one_in(2) { self.harm_word(at, input) } else { self.words[at] = forged }
        }
    }

    /// Changes one of the sizes in the header, and makes its checksum hold again.
    fn reseal(&mut self, input: &mut Input<'_>) {
        let preamble: &mut [u64; PREAMBLE_WORDS] = self.words.first_chunk_mut().unwrap();
        let size = &mut preamble[8 + input.below(Sizes::WORDS)];
        *size = match input.below(3) {
            0 => input.byte().into(),
            1 => 1 << input.below(64),
            _ => input.word(),
        };
        Preamble::seal(preamble);
        if let Ok(Preamble { geometry, .. }) = Preamble::decode(&unpack(preamble)) {
            let needed = geometry.file_words(2);
            if (self.words.len()..LONGEST).contains(&needed) {
                self.words.resize(needed, 0);
            }
        }
    }
}
