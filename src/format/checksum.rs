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

/// Both halves of a product, so that every bit of each factor reaches every bit.
#[inline(always)]
pub(super) const fn mix(a: u64, b: u64) -> u64 {
    let product = (a ^ 0x9e37_79b9_7f4a_7c15) as u128 * (b ^ 0xc2b2_ae3d_27d4_eb4f) as u128;
    product as u64 ^ (product >> 64) as u64
}

/// Folds a digest of content and five facts into a checksum that is neither zero nor [`UNCHECKED`], so a zeroed line fails.
#[inline(always)]
pub const fn fold(content: u64, [a, b, c, d, e]: [u64; 5]) -> u32 {
    match mix(mix(a, b) ^ content, mix(c, d) ^ e) as u32 {
        0 | UNCHECKED => 1,
        sum => sum,
    }
}
