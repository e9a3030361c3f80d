//! Figures and tables for people.

/// `value` to three significant digits.
pub fn digits(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

/// `value` in the largest of `units` that it reaches. Each unit is a thousand of the one before.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    format!("{} {}", digits(value), units[unit])
}

/// Like `12.3 M/s`.
pub fn rate(per_second: f64) -> String {
    scaled(per_second, ["/s", "k/s", "M/s", "G/s"])
}

/// Like `1.23 GB/s`.
pub fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, ["B/s", "kB/s", "MB/s", "GB/s"])
}

/// Like `123 ns`.
pub fn time(nanos: f64) -> String {
    scaled(nanos, ["ns", "us", "ms", "s"])
}

/// Like `64 KiB`, for a power of two.
pub fn size(bytes: usize) -> String {
    let unit = (bytes.max(1).ilog2() / 10).min(2);
    format!("{} {}", bytes >> (10 * unit), ["B", "KiB", "MiB"][unit as usize])
}

/// Lines up `rows`, the first column to the left and the others to the right.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| match column {
        0 => format!("{text:<0$}", width(column)),
        _ => format!("  {text:>0$}", width(column)),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>().trim_end().to_owned() + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_unit() {
        assert_eq!([rate(999_700.0), time(12_340.0), time(121.0)], ["1.00 M/s", "12.3 us", "121 ns"]);
        assert_eq!([8, 1024, 1 << 20].map(size), ["8 B", "1 KiB", "1 MiB"]);
    }
}
