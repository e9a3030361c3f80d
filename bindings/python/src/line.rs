//! A process's way to one queue, which all its threads and `Queue` objects share.
//!
//! It has one consumer, which the GIL guards and which never waits. Its producers are the hub's.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use quoit::{Consumer, Error, Producer, Queue, QueueOptions, Result, StoreOptions};

use crate::consumers::Place;
use crate::gil::{Generation, Gil};
use crate::hub::{Hub, Target};
use crate::pollable::until_readable;
use crate::pool::{Pool, lock};
use crate::settings::{Access, Sizes};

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
    pub sizes: Sizes,
    pub access: Access,
    pub queue: QueueOptions,
}

pub struct Line {
    pub target: Target,
    pub generation: Generation,
    pub durable: bool,
    file: FileId,
    access: Access,
    consumer_name: String,
    consumer: Arc<Place>,
    hub: Arc<Hub>,
    /// One thread at a time listens for room here, and the rest wait behind it.
    room: Pool<quoit::Pollable>,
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
        let Request { path, name, consumer, create, store, sizes, access, queue: options } = request;
        lines.retain(|line| line.strong_count() > 0);
        let (file, opening) = (identify(&path), access.on_opening(sizes.on_opening(store)));
        let create = create && !access.read_only;
        let same_file = |line: &Arc<Self>| file.is_some() && line.file == file && line.queue().store().path() == path;
        let open: Vec<_> =
            lines.iter().filter_map(Weak::upgrade).filter(same_file).filter(|line| line.access == access).collect();
        let store = match open.first().map(|line| line.queue().store()) {
            // The library decides what an opening makes larger.
            Some(store) if sizes.exceed(store) => opening.janitor(false).open(&path).map(|_| store.clone())?,
            Some(store) => store.clone(),
            None if create => opening.queue(&name, options).open_or_create(&path)?,
            None => opening.open(&path)?,
        };
        let queue = match (!create).then(|| store.queue(&name)).transpose()? {
            Some(queue) if options == QueueOptions::new() => queue,
            _ => store.create_queue_with(&name, options)?,
        };
        let is_same = |line: &&Arc<Self>| {
            line.queue().name() == name && line.consumer_name == consumer && line.check_exists().is_ok()
        };
        if let Some(line) = open.iter().find(is_same) {
            return Ok(line.clone());
        }
        let line = Arc::new(Self {
            target: Target::new(queue),
            generation,
            durable: store.is_durable(),
            file: file.or_else(|| identify(&path)),
            access,
            consumer_name: consumer,
            consumer: Arc::default(),
            hub: open.first().map(|line| line.hub.clone()).unwrap_or_default(),
            room: Pool::default(),
        });
        lines.push(Arc::downgrade(&line));
        Ok(line)
    }

    #[inline(always)]
    pub fn queue(&self) -> &Queue {
        &self.target.queue
    }

    /// Fails if the queue has been deleted.
    pub fn check_exists(&self) -> Result<()> {
        self.queue().estimate().map(drop)
    }

    /// Whether a put that does not say waits for the disk.
    #[inline(always)]
    pub fn syncs(&self) -> bool {
        self.durable && !self.queue().is_transient()
    }

    pub fn is_same_store(&self, other: &Self) -> bool {
        self.file == other.file
    }

    /// The consumer. The caller keeps the line for longer than this.
    #[inline(always)]
    pub fn consumer(&self, py: Python<'_>) -> Result<Rc<Consumer>> {
        let kept = self.consumer.get(py).borrow().clone();
        kept.map_or_else(|| self.hub.consumers.make(py, &self.consumer, self.queue(), &self.consumer_name), Ok)
    }

    /// Runs `work`, which must be quick and must not call Python.
    #[inline(always)]
    pub fn write<T>(&self, py: Python<'_>, work: impl FnOnce(&mut Producer) -> Result<T>) -> Result<T> {
        self.hub.write(py, &self.target, work)
    }

    /// Runs `work`, which may sync but must not wait for room, without the GIL.
    pub fn write_slowly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Producer) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| self.hub.write_slowly(&self.target, work))
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// Waits for room with no producer of its own: it makes `attempt`, and if that finds none, gives `TimedOut` once
    /// another is worth making or `patience` has passed. The caller has released the GIL.
    pub fn listen_for_room<T>(&self, patience: Duration, attempt: impl Fn(&mut Producer) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let mut loan = self.room.lend(1, patience)?;
        let pollable = match &mut loan.handle {
            Some(pollable) => pollable,
            none => none.insert(self.hub.write_slowly(&self.target, |producer| producer.pollable())?),
        };
        pollable.attempt(|| self.hub.write_slowly(&self.target, &attempt).map(Some))?.ok_or_else(|| {
            until_readable(pollable, patience.saturating_sub(start.elapsed()));
            Error::TimedOut
        })
    }
}
