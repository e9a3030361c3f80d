//! Small stores in scratch directories, and the checks that end most tests.

use std::path::{Path, PathBuf};

use quoit::{Consumer, Delivery, Envelope, Error, Queue, QueueOptions, State, Store, StoreOptions};
use tempfile::TempDir;

use super::PATIENCE;

/// A directory that is removed on drop, and the path for a store in it.
pub struct Scratch {
    pub path: PathBuf,
    pub dir: TempDir,
}

impl Scratch {
    fn under(parent: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("quoit-test-").tempdir_in(parent).unwrap();
        Self { path: dir.path().join("store"), dir }
    }

    /// On tmpfs.
    pub fn memory() -> Self {
        Self::under("/dev/shm")
    }

    /// On the disk that holds the build directory.
    pub fn disk() -> Self {
        Self::under(env!("CARGO_TARGET_TMPDIR"))
    }

    /// Makes a [`small`] store, and returns its default queue.
    pub fn queue(&self, capacity: usize) -> Queue {
        self.queue_with(small(capacity), QueueOptions::new())
    }

    /// Makes a store, and returns its default queue.
    pub fn queue_with(&self, store: StoreOptions, queue: QueueOptions) -> Queue {
        store.queue(Queue::DEFAULT, queue).create(&self.path).unwrap().queue(Queue::DEFAULT).unwrap()
    }
}

/// Options for a store of about a megabyte, with a heap of 256 KiB.
pub fn small(capacity: usize) -> StoreOptions {
    Store::options().capacity(capacity).heap(256 << 10).peers(64)
}

/// The default queue of a new [`small`] store on tmpfs.
pub fn fresh(capacity: usize) -> (Scratch, Queue) {
    fresh_with(small(capacity), QueueOptions::new())
}

/// The default queue of a new store on tmpfs.
pub fn fresh_with(store: StoreOptions, queue: QueueOptions) -> (Scratch, Queue) {
    let scratch = Scratch::memory();
    let queue = scratch.queue_with(store, queue);
    (scratch, queue)
}

/// The default queue of the store at `path`.
pub fn open(path: &Path) -> Queue {
    Queue::open(path).unwrap()
}

/// Pushes messages for which there must be room.
#[track_caller]
pub fn push_all<'m>(queue: &Queue, messages: impl IntoIterator<Item: Into<quoit::Message<'m>>>) -> Vec<quoit::Id> {
    let mut ids = Vec::new();
    queue.producer().unwrap().try_push_batch(messages, &mut ids).unwrap();
    ids
}

/// Takes a message that must come.
#[track_caller]
pub fn take(consumer: &Consumer) -> Delivery<'_> {
    consumer.take_timeout(PATIENCE).unwrap()
}

pub fn text(message: &Envelope<'_>) -> String {
    String::from_utf8_lossy(message.body()).into_owned()
}

/// Takes and finishes everything that is ready.
pub fn drain_messages(queue: &Queue) -> Vec<Envelope<'static>> {
    let consumer = queue.consumer("drain").unwrap();
    std::iter::from_fn(|| consumer.try_take_untracked().unwrap()).collect()
}

/// The same, as text.
pub fn drain(queue: &Queue) -> Vec<String> {
    drain_messages(queue).iter().map(text).collect()
}

/// The bodies in `state`, in listing order.
pub fn listed(queue: &Queue, state: State) -> Vec<String> {
    queue.list(state).unwrap().map(|message| text(&message)).collect()
}

/// (ready, in flight).
pub fn sizes(queue: &Queue) -> (usize, usize) {
    let stats = queue.stats().unwrap();
    (stats.ready, stats.in_flight)
}

#[track_caller]
pub fn assert_sound(path: &Path) {
    assert_eq!(Store::check(path, |_, _| {}).unwrap().problems, [""; 0]);
}

/// Requires a sound and empty store, in which every slot and the whole heap can be used.
#[track_caller]
pub fn assert_all_room_is_back(queue: &Queue) {
    let store = queue.store();
    store.maintain().unwrap();
    assert_sound(store.path());
    let stats = store.stats().unwrap();
    assert_eq!((stats.ready, stats.delayed, stats.in_flight, stats.dead), (0, 0, 0, 0), "messages are left");

    let mut producer = queue.producer().unwrap();
    for used in 0..store.capacity() {
        // A janitor may be about to free the last slots of a dead peer.
        producer.push_timeout("", PATIENCE).unwrap_or_else(|error| panic!("only {used} slots came back: {error}"));
    }
    assert!(matches!(producer.try_push(""), Err(Error::Full)), "more than the capacity fits");
    assert_eq!(drain(queue).len(), store.capacity());
    producer.push_timeout(vec![0; store.max_body()], PATIENCE).expect("the whole heap is free");
    assert_eq!(drain_messages(queue).len(), 1);
}

/// The body of a child that takes one message, says its text, and holds it until it is killed or hears "finish".
pub fn hold_one(path: &Path) {
    let consumer = open(path).consumer("holder").unwrap();
    let job = take(&consumer);
    super::say(text(&job));
    assert_eq!(super::hear(), "finish");
    super::say(format!("{:?}", job.finish()));
}

/// Starts [`hold_one`], and waits until it holds `body`.
#[track_caller]
pub fn holder_of(path: &Path, body: &str) -> super::Child {
    let mut holder = super::spawn(path, hold_one);
    holder.expect(body);
    holder
}

/// Passes so many short messages through an empty queue, one at a time. A few thousand make a lone pair go solo and open runs.
pub fn stream(producer: &mut quoit::Producer, consumer: &Consumer, count: usize) {
    for _ in 0..count {
        producer.try_push(quoit::Message::new("").transient()).unwrap();
        consumer.try_take().unwrap().unwrap().finish().unwrap();
    }
}
