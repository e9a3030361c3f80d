//! Small store files in memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use quoit::format::bits::unpack;
use quoit::format::geometry::Geometry;
use quoit::format::preamble::Preamble;
use quoit::format::sizes::Sizes;
use quoit::{Error, Queue, QueueOptions, Store, StoreOptions};
use tempfile::TempDir;

/// A store of a few kilobytes, whose rings, logs and hints all wrap within a few operations.
pub(crate) const TINY: Sizes = Sizes {
    capacity: 24,
    spare_slots: 4,
    urgent_slots: 1,
    window: 4,
    slot_size: 128,
    group: 4,
    ring: 8,
    hint_every: 2,
    log: 4,
    blocks: 48,
    spare_blocks: 8,
    block_size: 64,
    peers: 8,
    keys: 0,
    topic_pages: 0,
    queues: 4,
    events: 2,
    align: 64,
    packed: false,
};

pub(crate) fn directory() -> TempDir {
    tempfile::Builder::new().prefix("quoit-fuzz-").tempdir_in("/dev/shm").expect("a directory in /dev/shm")
}

/// Without a janitor, nothing happens but what the input says.
pub(crate) fn options() -> StoreOptions {
    Store::options().janitor(false)
}

pub(crate) fn preamble(sizes: Sizes) -> Preamble {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim_end().into();
    Preamble { store_id: 7, geometry: Geometry::new(sizes).unwrap(), host }
}

/// Writes an empty store with sizes that the public options do not offer. Its first opening rebuilds it.
pub(crate) fn write_empty(path: &Path, sizes: Sizes) {
    let preamble = preamble(sizes);
    let mut bytes = unpack(&preamble.encode());
    bytes.resize(8 * preamble.geometry.file_words(0), 0);
    fs::write(path, bytes).unwrap();
}

/// Replaces a file's bytes. It stays the same file, so a store does not take this for a copy.
pub(crate) fn overwrite(path: &Path, bytes: &[u8]) {
    let file = File::options().write(true).open(path).unwrap();
    file.set_len(bytes.len() as u64).and_then(|()| file.write_all_at(bytes, 0)).unwrap();
}

/// Has a queue keep no results, and frees the room of those that it had.
pub(crate) fn forget_results(queue: &Queue) {
    if queue.keep_results().is_some() {
        queue.set(QueueOptions::new().keep_results(None)).and_then(|()| queue.store().maintain()).unwrap();
    }
}

/// Shows that an empty store takes its largest body, and exactly as many messages as it promises. Leaves it empty.
pub(crate) fn require_all_room(queue: &Queue) {
    let (store, mut producer) = (queue.store(), queue.producer().unwrap());
    producer.try_push(vec![1; store.max_body()]).expect("the whole heap is free");
    assert_eq!(queue.remove_all().unwrap(), 1);
    for _ in 0..store.capacity() {
        producer.try_push("").expect("every slot is free");
    }
    assert!(matches!(producer.try_push(""), Err(Error::Full)));
    assert_eq!(queue.remove_all().unwrap(), store.capacity());
}
