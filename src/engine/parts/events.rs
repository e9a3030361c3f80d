//! The event ring: a broadcast that overwrites, so a listener never holds anyone up.
//!
//! ```text
//! stamp | digest | kind, queue, slot | time | shape | header: 7 words | extension, then body: 28 words
//! ```
//!
//! An event is numbered and filled before its change, so a push is heard before its take, and stamped
//! after it. A writer that stops can leave a gap or spoil a later lap's entry; the digest exposes
//! that, and the listener counts the event as missed.

use super::conditions::Condition;
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::bits::{pack, unpack};
use crate::format::header;
use crate::format::record::{FRONT_WORDS, Head, Shape};
use crate::format::sizes::FRONT_BYTES;
use crate::format::stage::EVENT_WORDS;

const FIXED_WORDS: usize = 5 + Head::WORDS;
const SAMPLE_WORDS: usize = EVENT_WORDS - FIXED_WORDS;
/// The words of a sample that is a short body, and the bit beside an event's kind which says that it has only those.
const SHORT_WORDS: usize = FRONT_BYTES / 8;
const SHORT: u64 = 1 << 63;
/// The most bytes of extension and body that an event carries.
pub const SAMPLE_BYTES: usize = 8 * SAMPLE_WORDS;

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A message entered a queue.
    Push,
    /// It was delivered.
    Take,
    /// It was finished.
    Finish,
}

/// One event.
#[derive(Clone, Debug)]
pub struct Event {
    /// What happened.
    pub kind: Kind,
    /// In which queue.
    pub queue: u16,
    /// To which slot.
    pub slot: u32,
    /// When, in Unix milliseconds.
    pub time: u64,
    /// The message's header.
    pub head: Head,
    /// The lengths of its whole content.
    pub shape: Shape,
    /// Its extension and then its body, up to [`SAMPLE_BYTES`].
    pub sample: Vec<u8>,
}

/// What a listener finds at its cursor.
#[derive(Clone, Debug)]
pub enum Heard {
    /// The next event.
    Event(Event),
    /// This many events were overwritten or spoiled.
    Missed(u64),
    /// The next event has been numbered but not stamped. Its writer may be dead.
    Unfinished,
    /// The listener has heard everything.
    Nothing,
}

/// An event that is filled but not yet stamped.
#[must_use]
#[derive(Debug)]
pub struct Begun(u64);

const fn stamp(sequence: u64, happened: bool) -> u64 {
    sequence.wrapping_add(1) << 1 | happened as u64
}

/// Adds `words` to a digest.
#[inline(always)]
fn stir(digest: u64, words: &[u64]) -> u64 {
    words.iter().fold(digest, |digest, &word| digest.rotate_left(23).wrapping_add(word))
}

view! {
    /// The listeners' ring.
    Events, events
}

impl<M: Machine> Events<'_, M> {
    /// Begins an event about a message that the caller can read, if anyone listens.
    /// `update` is an attachment that is about to become its content, or zero.
    #[inline(always)]
    pub fn begin(self, kind: Kind, queue: u16, slot: u32, update: u32) -> Option<Begun> {
        if self.arena.audience().hears(queue) { Some(self.fill(kind, queue, slot, update)) } else { None }
    }

    #[inline(never)]
    fn fill(self, kind: Kind, queue: u16, slot: u32, update: u32) -> Begun {
        let (arena, what) = (self.arena, kind as u64 | u64::from(queue) << 8 | u64::from(slot) << 24);
        let (time, front) = (arena.mem.wall_coarse(), arena.states().front(slot));
        let head = || arena.headers().with_label(slot, front.label());
        match front.label().plain_shape().filter(|shape| update == 0 && shape.extension == 0) {
            Some(shape) if shape.total() <= FRONT_BYTES.min(arena.geo.front_bytes()) => {
                let at = arena.geo.word_at(front.at) + FRONT_WORDS;
                let sample: [u64; SHORT_WORDS] = arena.mem.read_own(at, shape.total(), pack);
                self.write([what, time, shape.encode()], head(), sample)
            }
            _ => self.fill_any([what, time], slot, head(), update),
        }
    }

    #[inline(never)]
    fn fill_any(self, [what, time]: [u64; 2], slot: u32, mut head: Head, update: u32) -> Begun {
        if update != 0 {
            head.set_update(update);
        }
        let extent = self.arena.attachments().content(slot, &head).unwrap_or_default();
        let mut sample = [0; SAMPLE_BYTES];
        self.arena.contents().read(extent, |content| {
            let (body, extension) = content.split_at(extent.shape.body as usize);
            let (first, second) = sample.split_at_mut(extension.len().min(SAMPLE_BYTES));
            first.copy_from_slice(&extension[..first.len()]);
            let len = body.len().min(second.len());
            second[..len].copy_from_slice(&body[..len]);
        });
        self.write([what, time, extent.shape.encode()], head, pack::<SAMPLE_WORDS>(&sample))
    }

    /// Numbers an event and fills its entry, with a sample of `N` words.
    #[inline(always)]
    fn write<const N: usize>(self, facts: [u64; 3], head: Head, sample: [u64; N]) -> Begun {
        let (mem, head) = (&self.arena.mem, head.encode());
        let sequence = mem.add(header::EVENT_TAIL, 1, Pair::Relaxed);
        let at = self.arena.geo.event(sequence);
        let length = u64::from(N == SHORT_WORDS) * SHORT;
        let facts = [facts[0] | length, facts[1], facts[2]];
        mem.store_many(at + 2, facts);
        mem.store_many(at + 5, head);
        mem.store_many(at + FIXED_WORDS, sample);
        mem.store(at + 1, [&facts[..], &head, &sample].into_iter().fold(sequence, stir), Pair::Relaxed);
        Begun(sequence)
    }

    /// Stamps an event. If its change failed after all, listeners pass over it.
    #[inline(always)]
    pub fn end(self, begun: Option<Begun>, happened: bool) {
        if let Some(begun) = begun {
            self.stamp(begun, happened);
        }
    }

    #[inline(never)]
    fn stamp(self, Begun(sequence): Begun, happened: bool) {
        self.arena.mem.store(self.arena.geo.event(sequence), stamp(sequence, happened), Pair::Event);
        self.arena.conditions().signal(Condition::EVENT);
    }

    /// The cursor of a listener that starts now.
    pub fn cursor(self) -> u64 {
        self.arena.mem.load(header::EVENT_TAIL, Pair::Relaxed)
    }

    /// Reads the event at `cursor`, and moves past whatever it reports but [`Heard::Unfinished`].
    pub fn hear(self, cursor: &mut u64) -> Heard {
        loop {
            let (sequence, kept) = (*cursor, self.arena.geo.sizes().events);
            let behind = self.cursor().wrapping_sub(sequence);
            if behind == 0 {
                return Heard::Nothing;
            }
            if behind > kept {
                // Skipping to the very oldest would only lose the race with the writers again.
                let missed = behind - kept / 2;
                *cursor = sequence.wrapping_add(missed);
                return Heard::Missed(missed);
            }
            let found = self.arena.mem.load(self.arena.geo.event(sequence), Pair::Event);
            if found | 1 != stamp(sequence, true) {
                return Heard::Unfinished;
            }
            *cursor = sequence.wrapping_add(1);
            if found == stamp(sequence, true) {
                return self.read(sequence).map_or(Heard::Missed(1), Heard::Event);
            }
        }
    }

    fn read(self, sequence: u64) -> Option<Event> {
        let all: [u64; EVENT_WORDS] = self.arena.mem.load_many(self.arena.geo.event(sequence));
        let words = &all[..if all[2] & SHORT == 0 { EVENT_WORDS } else { FIXED_WORDS + SHORT_WORDS }];
        if words[1] != stir(sequence, &words[2..]) {
            return None;
        }
        let shape = Shape::decode(words[4]);
        let mut sample = unpack(&words[FIXED_WORDS..]);
        sample.truncate(shape.total());
        Some(Event {
            kind: *[Kind::Push, Kind::Take, Kind::Finish].get(words[2] as u8 as usize)?,
            queue: (words[2] >> 8) as u16,
            slot: (words[2] >> 24) as u32,
            time: words[3],
            head: Head::decode(std::array::from_fn(|index| words[5 + index])),
            shape,
            sample,
        })
    }

    /// For a rebuild: no event is stamped.
    pub fn reset(self) {
        let geo = &self.arena.geo;
        (0..geo.sizes().events).for_each(|sequence| super::put(&self.arena.mem, geo.event(sequence), 0));
    }
}
