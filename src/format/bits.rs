//! Bit fields, and counters that are compared modulo their width.

/// A run of bits inside a 64-bit word.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    shift: u32,
    width: u32,
}

impl Field {
    /// The `width` bits that start at bit `shift`.
    pub const fn new(shift: u32, width: u32) -> Self {
        Self { shift, width }
    }

    /// The largest value that fits.
    #[inline(always)]
    pub const fn max(self) -> u64 {
        (1 << self.width) - 1
    }

    /// Reads the field from `word`.
    #[inline(always)]
    pub const fn get(self, word: u64) -> u64 {
        (word >> self.shift) & self.max()
    }

    /// The low bits of `value`, in the field's place.
    #[inline(always)]
    pub const fn put(self, value: u64) -> u64 {
        (value & self.max()) << self.shift
    }

    /// `word` with the field replaced.
    #[inline(always)]
    pub const fn set(self, word: u64, value: u64) -> u64 {
        (word & !self.put(u64::MAX)) | self.put(value)
    }

    /// How far `a` is ahead of `b`, modulo the field's width. Right while they differ by under half its range.
    #[inline(always)]
    pub const fn ahead(self, a: u64, b: u64) -> i64 {
        let spare = 64 - self.width;
        ((a.wrapping_sub(b) << spare) as i64) >> spare
    }

    /// The full counter value nearest to `near` whose low bits are `low`.
    #[inline(always)]
    pub const fn widen(self, low: u64, near: u64) -> u64 {
        near.wrapping_add_signed(self.ahead(low, near))
    }
}

/// Packs up to `8 * N` bytes into words, padded with zeros.
#[inline(always)]
pub fn pack<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (mut padded, mut words) = ([[0; 8]; N], [0; N]);
    let whole = match bytes.as_chunks().0.first_chunk::<N>() {
        Some(whole) => whole,
        None => {
            padded.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    };
    for index in 0..N {
        words[index] = u64::from_le_bytes(whole[index]);
    }
    words
}

/// The bytes of `words`, in file order.
pub fn unpack(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The text that [`pack`] stored: everything before the first zero byte.
pub fn unpack_text(words: &[u64]) -> String {
    let bytes = unpack(words);
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_compare_across_their_limit() {
        let field = Field::new(0, 8);
        assert_eq!(field.ahead(2, 254), 4);
        assert_eq!(field.ahead(254, 2), -4);
        assert_eq!(field.widen(2, 510), 514);
        assert_eq!(field.widen(254, 514), 510);
    }

    #[test]
    fn text_survives_packing() {
        assert_eq!(unpack_text(&pack::<2>("größe".as_bytes())), "größe");
        assert_eq!(unpack_text(&pack::<1>(b"12345678")), "12345678");
    }
}
