//! Retry schedules.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::format::directory::{MAX_ATTEMPTS, Waits};

/// A message's count of failures must be able to pass the last retry.
const MAX_RETRIES: u32 = MAX_ATTEMPTS - 1;

/// Milliseconds in each unit, and its names. All but the first name may end in `s`.
const UNITS: [(u64, &[&str]); 6] = [
    (1, &["ms", "msec", "millisecond"]),
    (1000, &["s", "sec", "second"]),
    (60_000, &["m", "min", "minute"]),
    (3_600_000, &["h", "hr", "hour"]),
    (86_400_000, &["d", "day"]),
    (604_800_000, &["w", "wk", "week"]),
];

/// Seconds to wait after each failure, where no schedule is given. The last repeats. Ten attempts span eleven minutes.
const GROWING: [u64; 10] = [1, 2, 4, 8, 16, 32, 60, 180, 360, 600];

/// How often to retry, and how long to wait before each retry.
///
/// It is written as `[count*]amount[unit]`, comma-separated. The units are `ms`, `s`, `m`, `h`, `d` and `w`, or
/// their longer names, in any case. No unit means milliseconds. There can be up to 262,142 retries.
///
/// ```
/// use std::time::Duration;
///
/// let schedule: quoit::Schedule = "500, 2 * 10 minutes".parse()?;
/// assert_eq!(schedule.retries(), 3);
/// assert_eq!(schedule.delay(0), Some(Duration::from_millis(500)));
/// assert_eq!(schedule.delay(2), Some(Duration::from_secs(600)));
/// assert_eq!(schedule.delay(3), None);
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Counts and delays. There is at least one.
    runs: Vec<(u32, Duration)>,
}

impl Schedule {
    /// The wait after so many retries, in a queue that has these `waits`.
    pub(crate) fn queue_delay(waits: Waits, retried: u32) -> Duration {
        let growing = Duration::from_secs(GROWING[(retried as usize).min(GROWING.len() - 1)]);
        Self::from_waits(waits)
            .and_then(|schedule| schedule.delay(retried.min(schedule.retries() - 1)))
            .unwrap_or(growing)
    }

    /// A queue's schedule, unless its waits are the growing ones.
    pub(crate) fn from_waits(waits: Waits) -> Option<Self> {
        let runs: Vec<_> = waits.runs().map(|(count, wait)| (count, Duration::from_millis(wait))).collect();
        (!runs.is_empty()).then_some(Self { runs })
    }

    /// What a queue stores for it, or why it cannot.
    pub(crate) fn to_waits(&self) -> Result<Waits, &'static str> {
        if self.retries() == 0 {
            return Err("a queue's retry schedule needs a wait; for no retry, set max_attempts to 1");
        }
        let runs = self.runs.iter().map(|&(count, delay)| (count, millis(delay)));
        Waits::new(runs).ok_or("a queue's retry schedule has at most 16 items; write equal waits as count*wait")
    }

    /// How many retries it allows.
    pub fn retries(&self) -> u32 {
        self.runs.iter().map(|run| run.0).sum()
    }

    /// The wait before the next retry of a message that has had `retried` already, or `None` if it is exhausted.
    pub fn delay(&self, mut retried: u32) -> Option<Duration> {
        for &(count, delay) in &self.runs {
            if retried < count {
                return Some(delay);
            }
            retried -= count;
        }
        None
    }

    /// Repeats the last delay until there are `retries`. A schedule that has more stays as it is.
    pub fn at_least(mut self, retries: u32) -> Result<Self> {
        let missing = check_retries(retries.into())?.saturating_sub(self.retries());
        if let Some(last) = self.runs.last_mut() {
            last.0 += missing;
        }
        Ok(self)
    }
}

/// A duration in whole milliseconds, rounded up.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

fn check_retries(retries: u64) -> Result<u32> {
    let fits = u32::try_from(retries).ok().filter(|&retries| retries <= MAX_RETRIES);
    fits.ok_or_else(|| Error::Invalid(format!("{retries} retries are too many: the limit is {MAX_RETRIES}")))
}

fn parse_run(text: &str) -> Result<(u64, Duration), String> {
    let number = |what: &str, digits: &str| match digits.parse::<u64>() {
        Ok(number) => Ok(number),
        Err(_) if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Err(format!("the {what} must be a whole number, zero or more"))
        }
        Err(_) => Err(format!("the {what} is too large")),
    };
    let (count, span) = text.split_once('*').unwrap_or(("1", text));
    let (amount, unit) = span.split_at(span.find(char::is_alphabetic).unwrap_or(span.len()));
    let (count, amount) = (number("count", count.trim())?, number("amount", amount.trim())?);
    let name = if unit.is_empty() { "ms".into() } else { unit.to_ascii_lowercase() };
    let is_named = |names: &[&str]| {
        names.contains(&&*name) || name.strip_suffix('s').is_some_and(|singular| names[1..].contains(&singular))
    };
    let (scale, _) = UNITS
        .iter()
        .find(|unit| is_named(unit.1))
        .ok_or_else(|| format!("{unit:?} is not one of the units ms, s, m, h, d and w"))?;
    Ok((count, Duration::from_millis(amount.checked_mul(*scale).ok_or("the amount is too large")?)))
}

impl fmt::Display for Schedule {
    /// In the form that it is parsed from.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(count, delay)) in self.runs.iter().enumerate() {
            let delay = millis(delay);
            let (scale, names) =
                UNITS.iter().rfind(|unit| delay.is_multiple_of(unit.0) && unit.0 <= delay).unwrap_or(&UNITS[1]);
            let count = if count == 1 { String::new() } else { format!("{count}*") };
            write!(f, "{}{count}{}{}", if index == 0 { "" } else { "," }, delay / scale, names[0])?;
        }
        Ok(())
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mut runs, mut total) = (Vec::new(), 0_u64);
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (count, delay) = parse_run(item).map_err(|cause| {
                Error::Invalid(format!("{item:?} in a retry schedule is not [count*]amount[unit]: {cause}"))
            })?;
            total = check_retries(total.saturating_add(count))?.into();
            runs.push((count as u32, delay));
        }
        if runs.is_empty() {
            return Err(Error::Invalid("the retry schedule is empty; for no retry, write 0*1s".into()));
        }
        Ok(Self { runs })
    }
}
