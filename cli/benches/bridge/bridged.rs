//! The subject: the real command, timed from its start to its exit.

use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quoit::{Queue, Store};
use tempfile::TempDir;

use crate::load::Load;

/// How often the bridge's memory is read.
const GLANCE: Duration = Duration::from_millis(10);

pub struct Run {
    pub time: Duration,
    /// The most anonymous memory that was resident, which leaves out the store's file.
    pub peak_kib: u64,
}

/// A store in memory that can hold the whole load.
pub struct Host {
    queue: Queue,
    load: Load,
    _home: TempDir,
}

fn anonymous_kib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}

impl Host {
    pub fn new(load: Load) -> Result<Self> {
        let home = tempfile::tempdir_in("/dev/shm")?;
        let heap = (load.count * load.size * 5 / 4).max(16 << 20);
        let store = Store::options().capacity(load.count).heap(heap).create(home.path().join("q"))?;
        Ok(Self { queue: store.create_queue(Queue::DEFAULT)?, load, _home: home })
    }

    fn bridge(&self, direction: &str, url: &str) -> Result<Run> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quoit"));
        command.arg("bridge").arg(self.queue.store().path()).args([direction, url, "--subject=jobs", "--until-empty"]);
        let start = Instant::now();
        let child = command.stderr(Stdio::piped()).spawn()?;
        let (pid, (running, ended)) = (child.id(), channel::<()>());
        let watcher = std::thread::spawn(move || {
            let mut peak = 0;
            while ended.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(anonymous_kib(pid).unwrap_or(0));
            }
            peak
        });
        let (output, time) = (child.wait_with_output()?, start.elapsed());
        drop(running);
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Run { time, peak_kib: watcher.join().expect("the watcher does not panic") })
    }

    /// Fills the queue, and then times the bridge.
    pub fn send(&self, url: &str) -> Result<Run> {
        let mut producer = self.queue.producer()?;
        self.load.bodies().try_for_each(|body| producer.try_push(&body[..]).map(drop))?;
        self.bridge("--to", url)
    }

    /// A worker checks and finishes each message, and only then does the bridge acknowledge it.
    pub fn receive(&self, url: &str) -> Result<Run> {
        let (consumer, load) = (self.queue.consumer("worker")?, self.load);
        let worker = std::thread::spawn(move || -> Result<()> {
            for number in 0..load.count {
                let job = consumer.take_timeout(Duration::from_secs(60))?;
                let checked = load.check(number, job.body());
                job.finish()?;
                // Without its worker the bridge would wait for ever.
                if let Err(fault) = checked {
                    while let Ok(job) = consumer.take_timeout(Duration::from_secs(1)) {
                        job.finish()?;
                    }
                    return Err(fault);
                }
            }
            Ok(())
        });
        let run = self.bridge("--from", url)?;
        worker.join().expect("the worker does not panic")?;
        Ok(run)
    }
}
