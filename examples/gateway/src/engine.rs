//! Executes orders on pinned workers, and publishes a report of each.

use anyhow::Result;
use quoit::Delivery;
use quoit::runtime::{Pinning, Pool};
use quoit::typed::Plain;

use crate::day::Day;
use crate::wire::{Order, Report, Side, now};

const WORKERS: usize = 2;
/// The most shares that are filled of one order.
const LIMIT: u32 = 1000;

pub fn run(day: &Day) -> Result<()> {
    let mut publishers = (0..WORKERS).map(|_| day.reports.publisher()).collect::<Result<Vec<_>, _>>()?;
    // With cores to spare, name them with `Pinning::Cpus`, and add `.idle(Idle::Spin)`.
    let pool = Pool::options(&day.orders).name("engine").threads(WORKERS).pin(Pinning::Auto).start_with(|_worker| {
        let mut reports = publishers.remove(0).typed::<Plain<Report>>();
        move |job: Delivery<'_>| {
            let report = match job.decode::<Plain<Order>>() {
                Ok(order) => execute(&order),
                // No retry would help, and the account's later orders would wait for it.
                Err(error) => return Ok(job.dead_letter(error.to_string())?),
            };
            // In this order, a kill can repeat a report but never lose one. And since the account's next order is not
            // delivered until this one is finished, its reports are in order too.
            reports.publish(&report)?;
            Ok(job.finish()?)
        }
    })?;
    // The workers end once the queue is closed and has drained.
    pool.join()?;
    Ok(())
}

/// This may run twice for one order. A real venue would be given the account and the sequence number, to know it by.
fn execute(order: &Order) -> Report {
    let shares = i64::from(order.shares.min(LIMIT));
    let filled = match order.side {
        Side::Buy => shares,
        Side::Sell => -shares,
    };
    Report { order: *order, executed: now(), filled }
}
