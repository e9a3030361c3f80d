//! Sends the clients' orders, which here are made up.

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Result;
use quoit::Message;
use quoit::typed::Plain;

use crate::day::Day;
use crate::wire::{ACCOUNTS, Order, Side, now};

/// The pause between two orders, so that the latencies are those of a gateway that keeps up.
const PAUSE: Duration = Duration::from_micros(50);

pub fn run(day: &Day, count: u64) -> Result<()> {
    let mut orders = day.orders.producer()?.typed::<Plain<Order>>();
    let (mut cursor, mut saved) = (day.file("intake.cursor")?, Vec::new());
    cursor.read_to_end(&mut saved)?;

    for number in saved.try_into().map_or(0, u64::from_le_bytes)..count {
        let order = make_up(number);
        // The group keeps an account's orders in order, whichever workers take them.
        // The key makes it safe to send an order again after a kill between the push and the write below.
        let headers = Message::default().group(order.account.to_string()).dedup(number.to_string());
        orders.push(headers.carrying(&order))?;
        cursor.write_all_at(&(number + 1).to_le_bytes(), 0)?;
        std::thread::sleep(PAUSE);
    }
    Ok(())
}

/// The accounts take turns, with a few orders in a row each, so that the workers would race for those.
fn make_up(number: u64) -> Order {
    const IN_A_ROW: u64 = 4;
    let turn = number / IN_A_ROW;
    Order {
        sequence: turn / ACCOUNTS as u64 * IN_A_ROW + number % IN_A_ROW,
        sent: now(),
        shares: 100 * (1 + number % 13) as u32,
        account: (turn % ACCOUNTS as u64) as u16,
        side: if number.is_multiple_of(3) { Side::Sell } else { Side::Buy },
    }
}
