//! Building and checking messages.
//!
//! A body's first word is its tag: a sequence number, the producer and the priority. Every other word follows
//! from the tag. Neither side is inlined, so all contenders run the very same instructions.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// The tag that tells a consumer that the round is over.
const END: u64 = u64::MAX;
/// The low bits of a tag, which name the producer and the priority. Order holds within each such stream.
const STREAM_BITS: u32 = 12;
const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
/// The size that has code of its own, without loops.
const USUAL: usize = 64;

/// The priority of a message where only one is in use.
pub const NORMAL: u8 = 5;
/// The lowest priority.
pub const LOWEST: u8 = 1;

#[inline(always)]
fn hash(tag: u64) -> u64 {
    let product = tag.wrapping_mul(ODD);
    product ^ (product >> 32)
}

#[inline(always)]
fn write_words(tag: u64, body: &mut [u8]) {
    let (words, mut next) = (body.as_chunks_mut::<8>().0, hash(tag));
    words[0] = tag.to_le_bytes();
    for word in &mut words[1..] {
        *word = next.to_le_bytes();
        next = next.wrapping_add(ODD);
    }
}

/// The tag, if every other word is right.
#[inline(always)]
fn read_words(body: &[u8]) -> Option<u64> {
    let (first, rest) = body.as_chunks::<8>().0.split_first()?;
    let tag = u64::from_le_bytes(*first);
    let (mut next, mut wrong) = (hash(tag), 0);
    for word in rest {
        wrong |= u64::from_le_bytes(*word) ^ next;
        next = next.wrapping_add(ODD);
    }
    (wrong == 0).then_some(tag)
}

/// A set of messages, in a form that adds up across processes whatever the order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    digest: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, tag: u64) {
        self.count += 1;
        self.digest = self.digest.wrapping_add(hash(tag));
    }

    pub fn merge(self, other: Self) -> Self {
        Self { count: self.count + other.count, digest: self.digest.wrapping_add(other.digest) }
    }

    /// Fails unless `received` is the same set.
    pub fn expect(self, received: Self) -> Result<()> {
        let (sent, got) = (self.count, received.count);
        ensure!(sent == got, "verification failed: {sent} messages were sent, and {got} received");
        ensure!(self == received, "verification failed: the {got} messages received are not those that were sent");
        Ok(())
    }
}

/// Builds one producer's messages.
#[derive(Debug)]
pub struct Writer {
    producer: u64,
    levels: u64,
    pub sent: Tally,
}

impl Writer {
    pub fn new(producer: usize, levels: u8) -> Self {
        Self { producer: producer as u64, levels: levels.into(), sent: Tally::default() }
    }

    /// The priority of the next message.
    #[inline(always)]
    pub fn priority(&self) -> u8 {
        if self.levels == 1 {
            return NORMAL;
        }
        let random = hash(self.sent.count).wrapping_mul(ODD) >> 32;
        LOWEST + ((random * self.levels) >> 32) as u8
    }

    /// Writes the whole of the next message.
    #[inline(never)]
    pub fn write(&mut self, priority: u8, body: &mut [u8]) {
        let tag = (self.sent.count + 1) << STREAM_BITS | self.producer << 4 | u64::from(priority);
        self.sent.add(tag);
        match <&mut [u8; USUAL]>::try_from(&mut *body) {
            Ok(usual) => write_words(tag, usual),
            Err(_) => write_words(tag, body),
        }
    }

    /// Writes the message that ends a round, and returns a priority at which it overtakes nothing.
    pub fn write_end(&self, body: &mut [u8]) -> u8 {
        write_words(END, body);
        if self.levels == 1 { NORMAL } else { LOWEST }
    }
}

/// Checks one consumer's messages.
#[derive(Debug)]
pub struct Reader {
    size: usize,
    /// The latest tag of each stream.
    latest: Box<[u64; 1 << STREAM_BITS]>,
    fault: Option<&'static str>,
    pub received: Tally,
}

impl Reader {
    pub fn new(size: usize) -> Self {
        Self { size, latest: Box::new([0; _]), fault: None, received: Tally::default() }
    }

    /// Reads the whole of a message, and says whether to go on: not after the round's end, or a fault.
    #[inline(never)]
    pub fn read(&mut self, body: &[u8]) -> bool {
        let tag = match <&[u8; USUAL]>::try_from(body) {
            _ if body.len() != self.size => return self.fail("has the wrong length"),
            Ok(usual) => read_words(usual),
            Err(_) => read_words(body),
        };
        match tag {
            None => self.fail("is corrupt"),
            Some(END) => false,
            Some(tag) => {
                self.received.add(tag);
                let latest = &mut self.latest[tag as usize % (1 << STREAM_BITS)];
                std::mem::replace(latest, tag) < tag || self.fail("is repeated or out of order")
            }
        }
    }

    #[cold]
    fn fail(&mut self, fault: &'static str) -> bool {
        self.fault = Some(fault);
        false
    }

    /// Fails if any message so far was wrong.
    pub fn verdict(&self) -> Result<()> {
        match self.fault {
            Some(fault) => bail!("verification failed: a message {fault}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the checks say of four messages after `harm`.
    fn verify(size: usize, harm: impl FnOnce(&mut Vec<Vec<u8>>)) -> Result<(), String> {
        let (mut writer, mut reader, mut bodies) = (Writer::new(3, 1), Reader::new(size), vec![vec![0; size]; 4]);
        bodies.iter_mut().for_each(|body| writer.write(NORMAL, body));
        harm(&mut bodies);
        bodies.iter().for_each(|body| _ = reader.read(body));
        reader.verdict().and_then(|()| writer.sent.expect(reader.received)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        for size in [8, 64, 200] {
            assert_eq!(verify(size, |_| {}), Ok(()));
            for byte in 0..size {
                assert!(verify(size, |bodies| bodies[3][byte] ^= 0x10).is_err(), "byte {byte} of {size}");
            }
        }
    }

    #[test]
    fn loss_repetition_disorder_and_truncation_are_noticed() {
        assert!(verify(64, |bodies| _ = bodies.remove(1)).unwrap_err().contains("4 messages were sent, and 3"));
        assert!(verify(64, |bodies| bodies[2] = bodies[1].clone()).unwrap_err().contains("repeated"));
        assert!(verify(64, |bodies| bodies.swap(1, 2)).unwrap_err().contains("out of order"));
        assert!(verify(64, |bodies| bodies[0].truncate(56)).unwrap_err().contains("length"));
    }

    #[test]
    fn ten_priorities_are_used_evenly() {
        let (mut writer, mut counts) = (Writer::new(0, 10), [0; 10]);
        for _ in 0..10_000 {
            let priority = writer.priority();
            counts[usize::from(priority - LOWEST)] += 1;
            writer.write(priority, &mut [0; 8]);
        }
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }
}
