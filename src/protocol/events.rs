//! The event ring: a broadcast that overwrites, so a listener never holds anyone up.
//!
//! ```text
//! stamp | digest | kind, queue, slot | time | shape | header: 7 words | extension, then body: 28 words
//! ```
//!
//! An event is numbered and filled before its change, so a push is heard before its take, and stamped
//! after it. A writer that stops can leave a gap or spoil a later lap's entry; the digest exposes
//! that, and the listener counts the event as missed.

use super::bell::Bell;
use super::core::Core;
use super::memory::{Barrier, Host, Memory, Pair};
use crate::format::bits::{pack, unpack};
use crate::format::checksum::digest_words;
use crate::format::geometry::EVENT_WORDS;
use crate::format::header;
use crate::format::record::{Head, Shape};

const FIXED_WORDS: usize = 12;
const SAMPLE_WORDS: usize = EVENT_WORDS - FIXED_WORDS;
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
    pub queue: u8,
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
pub(super) struct Begun(u64);

const fn stamp(sequence: u64, happened: bool) -> u64 {
    sequence.wrapping_add(1) << 1 | happened as u64
}

impl<M: Memory + Host> Core<M> {
    #[inline(always)]
    pub(super) fn has_listeners(&self) -> bool {
        self.is_raised(header::LISTENING)
    }

    /// Begins an event about a message that the caller can read, if anyone listens.
    /// `update` is an attachment that is about to become its content, or zero.
    #[inline(always)]
    pub(super) fn begin_event(&self, kind: Kind, queue: u8, slot: u32, update: u32) -> Option<Begun> {
        if self.has_listeners() { Some(self.fill_event(kind, queue, slot, update)) } else { None }
    }

    #[cold]
    fn fill_event(&self, kind: Kind, queue: u8, slot: u32, update: u32) -> Begun {
        let mut head = self.head(slot);
        if update != 0 {
            head.set_update(update);
        }
        let extent = self.locate(slot, &head).unwrap_or_default();
        let mut sample = [0; SAMPLE_BYTES];
        self.mem.read(extent.at, extent.shape.total(), |content| {
            let (body, extension) = content.split_at(extent.shape.body as usize);
            sample.iter_mut().zip(extension.iter().chain(body)).for_each(|(to, from)| *to = *from);
        });
        let sequence = self.mem.add(header::EVENT_TAIL, 1, Pair::Relaxed);
        let mut words = [0; EVENT_WORDS];
        words[0] = sequence;
        words[2] = kind as u64 | u64::from(queue) << 8 | u64::from(slot) << 16;
        words[3] = self.mem.wall_coarse();
        words[4] = extent.shape.encode();
        words[5..FIXED_WORDS].copy_from_slice(&head.0);
        words[FIXED_WORDS..].copy_from_slice(&pack::<SAMPLE_WORDS>(&sample));
        words[1] = digest_words(words);
        let [_, rest @ ..] = words;
        self.mem.store_many(self.geo.event(sequence) + 1, rest);
        Begun(sequence)
    }

    /// Stamps an event. If its change failed after all, listeners pass over it.
    #[inline(always)]
    pub(super) fn end_event(&self, begun: Option<Begun>, happened: bool) {
        if let Some(begun) = begun {
            self.stamp_event(begun, happened);
        }
    }

    #[cold]
    fn stamp_event(&self, Begun(sequence): Begun, happened: bool) {
        self.mem.store(self.geo.event(sequence), stamp(sequence, happened), Pair::Event);
        self.mem.barrier(Barrier::Sleep);
        self.ring(Bell::EVENT);
    }

    /// The cursor of a listener that starts now.
    pub fn event_cursor(&self) -> u64 {
        self.mem.load(header::EVENT_TAIL, Pair::Relaxed)
    }

    /// Reads the event at `cursor`, and moves past whatever it reports but [`Heard::Unfinished`].
    pub fn hear(&self, cursor: &mut u64) -> Heard {
        loop {
            let (sequence, kept) = (*cursor, self.geo.sizes().events);
            let behind = self.event_cursor().wrapping_sub(sequence);
            if behind == 0 {
                return Heard::Nothing;
            }
            if behind > kept {
                // Skipping to the very oldest would only lose the race with the writers again.
                let missed = behind - kept / 2;
                *cursor = sequence.wrapping_add(missed);
                return Heard::Missed(missed);
            }
            let found = self.mem.load(self.geo.event(sequence), Pair::Event);
            if found | 1 != stamp(sequence, true) {
                return Heard::Unfinished;
            }
            *cursor = sequence.wrapping_add(1);
            if found == stamp(sequence, true) {
                return self.read_event(sequence).map_or(Heard::Missed(1), Heard::Event);
            }
        }
    }

    fn read_event(&self, sequence: u64) -> Option<Event> {
        let mut words: [u64; EVENT_WORDS] = self.mem.load_many(self.geo.event(sequence));
        words[0] = sequence;
        if std::mem::take(&mut words[1]) != digest_words(words) {
            return None;
        }
        let shape = Shape::decode(words[4]);
        let mut sample = unpack(&words[FIXED_WORDS..]);
        sample.truncate(shape.total());
        Some(Event {
            kind: *[Kind::Push, Kind::Take, Kind::Finish].get(words[2] as u8 as usize)?,
            queue: (words[2] >> 8) as u8,
            slot: (words[2] >> 16) as u32,
            time: words[3],
            head: Head(std::array::from_fn(|index| words[5 + index])),
            shape,
            sample,
        })
    }
}
