//! What the processes say to each other.

use std::time::UNIX_EPOCH;

use bytemuck::{CheckedBitPattern, NoUninit};

/// Accounts are numbered from 0.
pub const ACCOUNTS: usize = 16;

#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(u16)]
pub enum Side {
    Buy = 1,
    Sell = 2,
}

#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Order {
    /// Counts the account's orders, from 0.
    pub sequence: u64,
    /// When the intake sent it, by [`now`].
    pub sent: u64,
    pub shares: u32,
    pub account: u16,
    pub side: Side,
}

/// What the engine made of an order.
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Report {
    pub order: Order,
    /// When the engine had it, by [`now`].
    pub executed: u64,
    /// The shares that were bought, or less than zero for those that were sold.
    pub filled: i64,
}

/// Unix nanoseconds.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}
