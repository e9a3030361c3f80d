//! Checksums: XXH3 over content, folded with the facts that tie the content to one message.

use xxhash_rust::xxh3::xxh3_64;

/// Stands where a checksum would, in a message that was written on tmpfs. No checksum has this value.
pub const UNCHECKED: u32 = 0x4b43_4e55;

/// The digest of some bytes.
#[inline]
pub fn digest(bytes: &[u8]) -> u64 {
    xxh3_64(bytes)
}

/// The digest of some words.
#[inline]
pub fn digest_words<const N: usize>(words: [u64; N]) -> u64 {
    digest(words.map(u64::to_le_bytes).as_flattened())
}

/// Folds `facts` into a checksum that is neither zero nor [`UNCHECKED`], so a zeroed line fails.
#[inline]
pub fn fold<const N: usize>(facts: [u64; N]) -> u32 {
    match digest_words(facts) as u32 {
        0 | UNCHECKED => 1,
        sum => sum,
    }
}
