//! Stores, waiting, and tests that run in a process of their own.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use quoit::{Pipeline, Queue, Running, State, Store, StoreOptions};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn store_with(options: StoreOptions) -> (TempDir, Store) {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let store = options.create(dir.path().join("store")).unwrap();
    (dir, store)
}

pub fn store() -> (TempDir, Store) {
    store_with(Store::options().capacity(2048).heap(1 << 20))
}

pub fn queue() -> (TempDir, Queue) {
    let (dir, store) = store();
    (dir, store.create_queue("jobs").unwrap())
}

pub fn push_all<T: ToString>(queue: &Queue, bodies: impl IntoIterator<Item = T>) {
    let mut producer = queue.producer().unwrap();
    for body in bodies {
        producer.push_timeout(body.to_string(), PATIENCE).unwrap();
    }
}

pub fn text(body: &[u8]) -> String {
    String::from_utf8(body.into()).unwrap()
}

pub fn bodies(queue: &Queue, state: State) -> Vec<String> {
    queue.list(state).unwrap().map(|message| text(message.body())).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

const CHILD: &str = "QUOIT_TEST_CHILD";

/// What the parent passed, if this process was started by [`child`].
pub fn as_child() -> Option<String> {
    std::env::var(CHILD).ok()
}

/// A command that runs the current test again, with `argument` for [`as_child`].
pub fn child(argument: &str) -> Command {
    let words = crate::itself::words();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(CHILD, argument).stdout(Stdio::null());
    command
}

/// Runs `pipeline` until its queues are empty. A pipeline that never gets there fails the test.
pub fn run_until_empty(pipeline: Pipeline, store: &Store) {
    ends(&pipeline.until_empty(true).start(store).unwrap()).unwrap();
}

/// Waits for a pipeline to end by itself.
pub fn ends(running: &Running) -> quoit::Result<()> {
    std::thread::scope(|scope| {
        let (tell, told) = std::sync::mpsc::channel();
        scope.spawn(move || tell.send(running.wait()));
        let ended = told.recv_timeout(PATIENCE);
        running.stop();
        ended.expect("the pipeline did not end")
    })
}
