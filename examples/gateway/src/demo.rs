//! Runs a day, kills and restarts the processes in turn, and says how it went. In production this is systemd's job.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::day::Day;
use crate::{audit, risk};

pub fn run(dir: &Path, orders: u64, kills: u64) -> Result<()> {
    let day = Day::create(dir)?;
    let mut processes = [
        Process::start("intake", dir, Some(orders))?,
        Process::start("engine", dir, None)?,
        Process::start("risk", dir, None)?,
        Process::start("audit", dir, None)?,
    ];

    let mut killed = 0;
    for kill in 0..kills {
        let due = orders / (kills + 1) * (kill + 1);
        watch(&mut processes, |_| Ok(day.orders.stats()?.finished >= due))?;
        killed += u64::from(processes[kill as usize % processes.len()].restart()?);
    }
    watch(&mut processes, |[intake, ..]| Ok(intake))?;
    day.orders.close()?;
    watch(&mut processes, |ended| Ok(ended == [true; 4]))?;

    let (entries, _) = audit::read(&day)?;
    ensure!(entries.len() as u64 == orders, "the audit has {} of the {orders} orders", entries.len());
    for (account, position) in risk::positions(&day)?.iter().enumerate() {
        let audited: i64 = entries.iter().filter(|entry| entry.account == account).map(|entry| entry.filled).sum();
        ensure!(position.shares == audited, "risk and audit disagree about account {account}");
    }
    println!("{orders} orders, {killed} kills: each was audited once and in order, and risk agrees");
    print_percentiles("intake to engine", entries.iter().map(|entry| entry.to_engine).collect());
    print_percentiles("intake to audit", entries.iter().map(|entry| entry.to_audit).collect());
    Ok(())
}

/// Waits until `is_done`, which is told which processes have ended. One that fails by itself is an error.
fn watch(processes: &mut [Process; 4], is_done: impl Fn([bool; 4]) -> Result<bool>) -> Result<()> {
    loop {
        let [intake, engine, risk, audit] = processes.each_mut().map(Process::has_ended);
        if is_done([intake?, engine?, risk?, audit?])? {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn print_percentiles(name: &str, mut latencies: Vec<Duration>) {
    latencies.sort_unstable();
    let Some(last) = latencies.len().checked_sub(1) else { return };
    let columns = [("p50", 500), ("p90", 900), ("p99", 990), ("p99.9", 999), ("max", 1000)]
        .map(|(label, per_mille)| format!("{label} {:>7.1?}", latencies[last * per_mille / 1000]));
    println!("{name:16}   {}", columns.join("   "));
}

/// This program in one of its roles. Dropping it kills it.
struct Process {
    role: &'static str,
    command: Command,
    child: Child,
}

impl Process {
    fn start(role: &'static str, dir: &Path, orders: Option<u64>) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(role).arg(dir).args(orders.map(|orders| orders.to_string()));
        Ok(Self { role, child: command.spawn()?, command })
    }

    /// Sends it SIGKILL and starts it again. Says whether that found it running.
    fn restart(&mut self) -> Result<bool> {
        self.child.kill()?;
        let status = self.child.wait()?;
        ensure!(status.success() || status.signal().is_some(), "the {} failed with {status}", self.role);
        self.child = self.command.spawn()?;
        Ok(!status.success())
    }

    fn has_ended(&mut self) -> Result<bool> {
        let Some(status) = self.child.try_wait()? else { return Ok(false) };
        ensure!(status.success(), "the {} failed with {status}", self.role);
        Ok(true)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
