//! Logs each order once, on a line of its own.

use std::io::{Read, Seek, SeekFrom, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::day::Day;
use crate::wire::{ACCOUNTS, now};

const FILE: &str = "audit.log";

/// A line of the log, in which the latencies are nanoseconds.
pub struct Entry {
    pub account: usize,
    pub sequence: u64,
    pub filled: i64,
    pub to_engine: Duration,
    pub to_audit: Duration,
}

pub fn run(day: &Day) -> Result<()> {
    let (entries, end) = read(day)?;
    let mut next = [0; ACCOUNTS];
    for entry in entries {
        *next.get_mut(entry.account).context("the log names no account")? = entry.sequence + 1;
    }
    let mut log = day.file(FILE)?;
    log.set_len(end)?;
    log.seek(SeekFrom::Start(end))?;

    day.follow("audit", next, |report| {
        let order = &report.order;
        let [to_engine, to_audit] = [report.executed, now()].map(|time| time.saturating_sub(order.sent));
        let line = format!("{} {} {} {to_engine} {to_audit}\n", order.account, order.sequence, report.filled);
        Ok(log.write_all(line.as_bytes())?)
    })
}

/// The log's entries, and where they end. A kill may have left part of a line after that.
pub fn read(day: &Day) -> Result<(Vec<Entry>, u64)> {
    let mut text = String::new();
    day.file(FILE)?.read_to_string(&mut text)?;
    let end = text.rfind('\n').map_or(0, |last| last + 1);
    Ok((text[..end].lines().map(parse).collect::<Result<_>>()?, end as u64))
}

fn parse(line: &str) -> Result<Entry> {
    let [account, sequence, filled, to_engine, to_audit] = line.split(' ').collect::<Vec<_>>()[..] else {
        bail!("{line:?} is not an entry of the log");
    };
    Ok(Entry {
        account: account.parse()?,
        sequence: sequence.parse()?,
        filled: filled.parse()?,
        to_engine: Duration::from_nanos(to_engine.parse()?),
        to_audit: Duration::from_nanos(to_audit.parse()?),
    })
}
