//! A process's handles to one queue, which all its threads and `Queue` objects share.
//!
//! A call first tries on a handle that the GIL guards, and that never waits. To wait or sync, it releases the GIL
//! and borrows another. One thread at a time waits on the file, and the rest wait behind it.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use quoit::{Consumer, Producer, Queue, QueueOptions, Result, StoreOptions};

use crate::gil::{Generation, Gil};
use crate::pool::{Pool, lock};

/// How many threads can sync or copy large bodies at once.
const WRITERS: usize = 8;
/// A store with few peers gets fewer writers, so that they leave some for takers and for other processes.
const PEERS_FOR_A_WRITER: usize = 32;

/// A file's device and inode.
type FileId = Option<(u64, u64)>;

fn identify(path: &Path) -> FileId {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// What to open, and how to make it if it is missing.
pub struct Request {
    pub path: PathBuf,
    pub name: String,
    pub consumer: String,
    pub create: bool,
    pub store: StoreOptions,
    pub queue: QueueOptions,
}

pub struct Line {
    pub queue: Queue,
    pub generation: Generation,
    /// Whether the store is on a disk, where a put syncs unless it says otherwise.
    pub durable: bool,
    file: FileId,
    consumer_name: String,
    consumer: Gil<OnceCell<Consumer>>,
    producer: Gil<RefCell<Option<Producer>>>,
    waiting_consumer: Pool<Consumer>,
    waiting_producer: Pool<Producer>,
    writers: Pool<Producer>,
}

type Registry = Mutex<Vec<Weak<Line>>>;

/// This process's lines. A child starts afresh, since a thread of its parent may have held the lock.
fn registry(py: Python<'_>) -> (Generation, &'static Registry) {
    static CURRENT: Gil<Cell<Option<(Generation, &Registry)>>> = Gil::new(Cell::new(None));
    let current = CURRENT.get(py).get().filter(|(generation, _)| !generation.is_inherited());
    let current = current.unwrap_or_else(|| (Generation::current(py), Box::leak(Box::default())));
    CURRENT.get(py).set(Some(current));
    current
}

impl Line {
    pub fn open(py: Python<'_>, request: Request) -> Result<Arc<Self>> {
        let (generation, registry) = registry(py);
        py.detach(|| Self::find_or_open(&mut lock(registry), generation, request))
    }

    fn find_or_open(lines: &mut Vec<Weak<Self>>, generation: Generation, request: Request) -> Result<Arc<Self>> {
        let Request { path, name, consumer, create, store, queue: options } = request;
        lines.retain(|line| line.strong_count() > 0);
        let file = identify(&path);
        let same_file = |line: &Arc<Self>| file.is_some() && line.file == file && line.queue.store().path() == path;
        let open: Vec<_> = lines.iter().filter_map(Weak::upgrade).filter(same_file).collect();
        let store = match open.first() {
            Some(line) => line.queue.store().clone(),
            None if create => store.queue(&name, options).open_or_create(&path)?,
            None => store.open(&path)?,
        };
        if !create {
            store.queue(&name)?;
        }
        let queue = store.create_queue_with(&name, options)?;
        if let Some(line) = open.iter().find(|line| line.queue.name() == name && line.consumer_name == consumer) {
            return Ok(line.clone());
        }
        let line = Arc::new(Self {
            queue,
            generation,
            durable: store.is_durable(),
            file: file.or_else(|| identify(&path)),
            consumer_name: consumer,
            consumer: Gil::default(),
            producer: Gil::default(),
            waiting_consumer: Pool::new(1),
            waiting_producer: Pool::new(1),
            writers: Pool::new((store.peers() / PEERS_FOR_A_WRITER).clamp(1, WRITERS)),
        });
        lines.push(Arc::downgrade(&line));
        Ok(line)
    }

    pub fn is_same_store(&self, other: &Self) -> bool {
        self.file == other.file
    }

    /// The consumer for calls that do not wait. It stays where it is until the line is dropped.
    #[inline(always)]
    pub fn consumer<'a>(&'a self, py: Python<'a>) -> Result<&'a Consumer> {
        let cell = self.consumer.get(py);
        cell.get().map_or_else(|| self.first_consumer(cell), Ok)
    }

    #[cold]
    fn first_consumer<'a>(&self, cell: &'a OnceCell<Consumer>) -> Result<&'a Consumer> {
        self.queue.consumer(&self.consumer_name).map(|consumer| cell.get_or_init(|| consumer))
    }

    /// Runs `work`, which must be quick and must not call Python.
    #[inline(always)]
    pub fn write<T>(&self, py: Python<'_>, work: impl FnOnce(&mut Producer) -> Result<T>) -> Result<T> {
        let cell = &mut *self.producer.get(py).borrow_mut();
        match cell {
            Some(producer) => work(producer),
            None => work(self.first_producer(cell)?),
        }
    }

    #[cold]
    fn first_producer<'a>(&self, cell: &'a mut Option<Producer>) -> Result<&'a mut Producer> {
        Ok(cell.insert(self.queue.producer()?))
    }

    /// Runs `work`, which may sync but must not wait for room, without the GIL.
    pub fn write_slowly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Producer) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| self.writers.with(Duration::MAX, || self.queue.producer(), |producer, _| work(producer)))
    }

    /// Runs `work`, which waits for room. The caller has released the GIL.
    pub fn wait_to_write<T>(
        &self,
        patience: Duration,
        work: impl FnOnce(&mut Producer, Duration) -> Result<T>,
    ) -> Result<T> {
        self.waiting_producer.with(patience, || self.queue.producer(), work)
    }

    /// Runs `work`, which waits for a message. The caller has released the GIL.
    pub fn wait_to_take<T>(
        &self,
        patience: Duration,
        work: impl FnOnce(&mut Consumer, Duration) -> Result<T>,
    ) -> Result<T> {
        self.waiting_consumer.with(patience, || self.queue.consumer(&self.consumer_name), work)
    }
}
