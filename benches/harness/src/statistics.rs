//! Medians and histograms.

use hdrhistogram::Histogram;

/// The middle value, or `None` if there is none.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// Nanoseconds up to 100 s, to three digits.
pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(100_000_000_000, 3).expect("the bounds are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle() {
        assert_eq!([median([]), median([9.0, 1.0, 2.0]), median([4.0, 1.0])], [None, Some(2.0), Some(2.5)]);
    }
}
