//! Keeps each account's position.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::day::Day;
use crate::wire::ACCOUNTS;

const FILE: &str = "risk.positions";

/// Both fields are saved in one write, so a kill cannot part them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Position {
    pub orders: u64,
    pub shares: i64,
}

pub fn run(day: &Day) -> Result<()> {
    let file = day.file(FILE)?;
    let mut positions = load(&file)?;
    day.follow("risk", positions.map(|position| position.orders), |report| {
        let account = usize::from(report.order.account);
        let position = &mut positions[account];
        position.orders += 1;
        position.shares += report.filled;
        Ok(file.write_all_at(bytemuck::bytes_of(position), (account * size_of::<Position>()) as u64)?)
    })
}

pub fn positions(day: &Day) -> Result<[Position; ACCOUNTS]> {
    load(&day.file(FILE)?)
}

fn load(file: &File) -> Result<[Position; ACCOUNTS]> {
    let mut positions = [Position::zeroed(); ACCOUNTS];
    file.set_len(size_of_val(&positions) as u64)?;
    file.read_exact_at(bytemuck::cast_slice_mut(&mut positions), 0)?;
    Ok(positions)
}
