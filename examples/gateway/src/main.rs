//! An order gateway of four processes, any of which may be killed at any time.
//!
//! ```text
//!                                                            ┌─> risk
//! intake ──> queue "orders" ──> engine ──> topic "reports" ──┤
//!            a group for        pinned                       └─> audit
//!            each account       workers
//! ```

mod audit;
mod day;
mod demo;
mod engine;
mod intake;
mod risk;
mod wire;

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::day::Day;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let number = |text: &str| text.parse::<u64>().with_context(|| format!("{text:?} is not a number"));
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo", dir, orders, kills] => demo::run(Path::new(dir), number(orders)?, number(kills)?),
        ["intake", dir, orders] => intake::run(&Day::open(dir)?, number(orders)?),
        ["engine", dir] => engine::run(&Day::open(dir)?),
        ["risk", dir] => risk::run(&Day::open(dir)?),
        ["audit", dir] => audit::run(&Day::open(dir)?),
        _ => bail!("usage: gateway demo DIR ORDERS KILLS | intake DIR ORDERS | engine DIR | risk DIR | audit DIR"),
    }
}
