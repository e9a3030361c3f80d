//! `quoit top`.

mod lags;
mod model;
mod screen;
mod table;
mod view;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use quoit::Store;
use rustix::time::{ClockId, clock_gettime};

use self::model::Model;
use self::screen::{Key, Screen};
use crate::target::open_to_read;
use crate::topics::Scope;
use crate::{signals, units};

/// How often a wait for keys looks for a signal or a new size.
const GLANCE: Duration = Duration::from_millis(100);
/// Refreshes are at least this many times their own cost apart, so they take at most 2% of a CPU.
const THRIFT: u32 = 50;
/// Queues that Page Up and Page Down pass.
const PAGE: isize = 10;

/// Show a live dashboard: depths, rates, holders, dead letters, and subscribers that lag
#[derive(Debug, clap::Args)]
#[command(after_help = "Keys: the arrows, j and k pick a queue; q quits.

Examples:
  quoit top jobs.quoit
  quoit top jobs.quoit -q mail --interval 250ms")]
pub struct Args {
    /// The store
    #[arg(value_name = "FILE")]
    store: PathBuf,
    #[command(flatten)]
    scope: Scope,
    /// The time between refreshes; a very large store stretches it
    #[arg(long, value_name = "D", value_parser = interval, default_value = "1s")]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = GLANCE..=Duration::from_secs(3600);
    Some(units::duration(text)?).filter(|span| allowed.contains(span)).ok_or("expected 100ms to 1h".into())
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub fn run(args: Args) -> Result<()> {
    // Each refresh keeps house instead, within its share of the CPU.
    let store = open_to_read(Store::options().janitor(false), &args.store)?;
    args.scope.check(&store)?;
    signals::on_any(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT], |_| {})?;
    let mut screen = Screen::open()?;
    let mut model = Model::new(store, args.scope);
    let (mut due, mut last_cost) = (Instant::now(), Duration::ZERO);
    while !signals::stopping() {
        let (now, start) = (Instant::now(), cpu_time());
        if now >= due {
            model.refresh()?;
            // The lesser of two, since the first pass also pays for page faults.
            let cost = cpu_time().saturating_sub(start);
            model.interval = args.interval.max(THRIFT * cost.min(last_cost));
            (due, last_cost) = (now + model.interval, cost);
        }
        screen.draw(|frame| view::draw(frame, &model))?;
        for key in wait(&screen, due) {
            match key {
                Key::Quit => return Ok(()),
                Key::Up => model.select(-1)?,
                Key::Down => model.select(1)?,
                Key::PageUp => model.select(-PAGE)?,
                Key::PageDown => model.select(PAGE)?,
                Key::Home => model.select(isize::MIN)?,
                Key::End => model.select(isize::MAX)?,
                Key::Redraw => screen.clear()?,
                Key::Suspend => screen.suspend()?,
            }
        }
    }
    Ok(())
}

/// Waits until there is a reason to draw again, and gives the keys that were pressed.
fn wait(screen: &Screen, due: Instant) -> Vec<Key> {
    loop {
        let keys = screen.keys(due.saturating_duration_since(Instant::now()).min(GLANCE));
        if !keys.is_empty() || Instant::now() >= due || signals::stopping() || screen.is_resized() {
            return keys;
        }
    }
}
