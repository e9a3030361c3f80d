//! Durations and sizes, as people type and read them.

use std::time::Duration;

/// Parses `250ms`, `30s`, `1h 30m` or `0`.
pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "expected a duration with its unit, like 250ms, 30s, 5m or 2h".into())
}

/// Parses `4096`, `64MiB` or `1.5GB`. `K`, `M`, `G` and `T` alone are powers of 1,024, as in `dd`.
pub fn size(text: &str) -> Result<usize, String> {
    let expected = "expected a size, like 4096, 512KiB or 64MiB";
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim_start().to_ascii_lowercase();
    let power = ["k", "m", "g", "t"].iter().position(|prefix| unit.starts_with(prefix)).map_or(0, |index| index + 1);
    let base: f64 = match (power, &unit[power.min(1)..]) {
        (0, "" | "b") | (1.., "" | "i" | "ib") => 1024.0,
        (1.., "b") => 1000.0,
        _ => return Err(expected.into()),
    };
    let bytes = number.parse::<f64>().map_err(|_| expected)? * base.powi(power as i32);
    // Past this, an `f64` is no longer exact.
    if bytes > (1_u64 << 53) as f64 { Err("that size is too large".into()) } else { Ok(bytes.round() as usize) }
}

/// A value, or the word for having none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrNone<T>(pub Option<T>);

/// Parses what may also be `none`, `unlimited` or `forever`.
pub fn or_none<T, E>(text: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<OrNone<T>, E> {
    let is_none = matches!(text, "none" | "unlimited" | "forever" | "for ever");
    (!is_none).then(|| parse(text)).transpose().map(OrNone)
}

/// Parses `--max-size`.
pub fn max_size(text: &str) -> Result<OrNone<u64>, String> {
    // Here the other words would say the opposite of what they do.
    (text != "none").then(|| size(text).map(|bytes| bytes as u64)).transpose().map(OrNone)
}

/// `256 B`, `16.00 MiB`.
pub fn show_size(bytes: usize) -> String {
    indicatif::BinaryBytes(bytes as u64).to_string()
}

/// The two largest units of `span`, like `3m 20s`.
pub fn show_duration(span: Duration) -> String {
    let span = Duration::new(span.as_secs(), span.subsec_millis() * 1_000_000);
    humantime::format_duration(span).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The wall clock, in Unix milliseconds.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("0", 0), ("256B", 256), ("64MiB", 64 << 20), ("1.5 k", 1536), ("2MB", 2_000_000)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MiB", "-1", "1x", "1ib", "1é", "1.2.3", "99999999TiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(duration("5").is_err());
        assert_eq!(show_duration(Duration::from_micros(200_123_456)), "3m 20s");
    }
}
