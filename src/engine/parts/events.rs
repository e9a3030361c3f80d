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
use super::flags::Flag;
use crate::engine::Machine;
use crate::engine::machine::Pair;
use crate::format::bits::{pack, unpack};
use crate::format::checksum::digest_words;
use crate::format::header;
use crate::format::record::{Head, Shape};
use crate::format::stage::EVENT_WORDS;

const FIXED_WORDS: usize = 5 + Head::WORDS;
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

view! {
    /// The listeners' ring.
    Events, events
}

impl<M: Machine> Events<'_, M> {
    /// Whether anyone may be listening.
    #[inline(always)]
    pub fn are_wanted(self) -> bool {
        self.arena.flags().is_raised(Flag::Listening)
    }

    /// Begins an event about a message that the caller can read, if anyone listens.
    /// `update` is an attachment that is about to become its content, or zero.
    #[inline(always)]
    pub fn begin(self, kind: Kind, queue: u16, slot: u32, update: u32) -> Option<Begun> {
        if self.are_wanted() { Some(self.fill(kind, queue, slot, update)) } else { None }
    }

    #[cold]
    #[inline(never)]
    fn fill(self, kind: Kind, queue: u16, slot: u32, update: u32) -> Begun {
        let mut head = self.arena.headers().get(slot);
        if update != 0 {
            head.set_update(update);
        }
        let extent = self.arena.attachments().content(slot, &head).unwrap_or_default();
        let mut sample = [0; SAMPLE_BYTES];
        self.arena.contents().read(extent, |content| {
            let (body, extension) = content.split_at(extent.shape.body as usize);
            sample.iter_mut().zip(extension.iter().chain(body)).for_each(|(to, from)| *to = *from);
        });
        let sequence = self.arena.mem.add(header::EVENT_TAIL, 1, Pair::Relaxed);
        let mut words = [0; EVENT_WORDS];
        words[0] = sequence;
        words[2] = kind as u64 | u64::from(queue) << 8 | u64::from(slot) << 24;
        words[3] = self.arena.mem.wall_coarse();
        words[4] = extent.shape.encode();
        words[5..FIXED_WORDS].copy_from_slice(&head.encode());
        words[FIXED_WORDS..].copy_from_slice(&pack::<SAMPLE_WORDS>(&sample));
        words[1] = digest_words(words);
        let [_, rest @ ..] = words;
        self.arena.mem.store_many(self.arena.geo.event(sequence) + 1, rest);
        Begun(sequence)
    }

    /// Stamps an event. If its change failed after all, listeners pass over it.
    #[inline(always)]
    pub fn end(self, begun: Option<Begun>, happened: bool) {
        if let Some(begun) = begun {
            self.stamp(begun, happened);
        }
    }

    #[cold]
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
        let mut words: [u64; EVENT_WORDS] = self.arena.mem.load_many(self.arena.geo.event(sequence));
        words[0] = sequence;
        if std::mem::take(&mut words[1]) != digest_words(words) {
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
