//! The other queues, each behind the harness's traits.

mod aeron;
mod array_queue;
mod bare;
mod boost;
mod disruptor;
mod iceoryx;
mod shaq;
mod socket;
mod sqlite;
mod topic;

use anyhow::{Result, bail};
use quoit_bench::{Entrant, Job, Quoit, serve};

/// The message of the queues whose element has a fixed type.
type Body = [u8; 64];

const fn across_processes(name: &'static str) -> Entrant {
    Entrant { name, in_process: false }
}

pub const QUOIT: Entrant = Entrant::QUOIT;
pub const ARRAY_QUEUE: Entrant = Entrant { name: "ArrayQueue", in_process: true };
pub const TOPIC: Entrant = across_processes("Quoit topic");
pub const DISRUPTOR: Entrant = Entrant { name: "disruptor", in_process: true };
pub const AERON: Entrant = across_processes("Aeron IPC");
pub const AERON_BY_SUBSCRIBER: Entrant = across_processes("Aeron IPC, subscriber drives");
pub const SHAQ: Entrant = across_processes("shaq");
pub const ICEORYX: Entrant = across_processes("iceoryx2");
pub const BOOST: Entrant = across_processes("Boost");
pub const SOCKET: Entrant = across_processes("Unix socket");
pub const SQLITE: Entrant = across_processes("SQLite");
pub const BARE_COPY: Entrant = across_processes("bare copy");
pub const BARE_SYNC: Entrant = across_processes("pwrite + fdatasync");

/// Does a child's job. It returns only if the job names no contender.
pub fn be_child(job: &Job) -> Result<()> {
    match job.contender.as_str() {
        name if name == QUOIT.name => serve::<Quoit>(job),
        name if name == ARRAY_QUEUE.name => match job.case.size {
            256 => serve::<array_queue::Crossbeam<256>>(job),
            1024 => serve::<array_queue::Crossbeam<1024>>(job),
            _ => serve::<array_queue::Crossbeam<64>>(job),
        },
        name if name == TOPIC.name => serve::<topic::Topics>(job),
        name if name == DISRUPTOR.name => serve::<disruptor::Disruptor>(job),
        name if name == AERON.name => serve::<aeron::Aeron<true>>(job),
        name if name == AERON_BY_SUBSCRIBER.name => serve::<aeron::Aeron<false>>(job),
        name if name == SHAQ.name => serve::<shaq::Shaq>(job),
        name if name == ICEORYX.name => serve::<iceoryx::Iceoryx>(job),
        name if name == BOOST.name => serve::<boost::Boost>(job),
        name if name == SOCKET.name => serve::<socket::Socket>(job),
        name if name == SQLITE.name => serve::<sqlite::Sqlite>(job),
        name if name == BARE_COPY.name => serve::<bare::Ring>(job),
        name if name == BARE_SYNC.name => serve::<bare::Log>(job),
        name => bail!("there is no contender {name:?}"),
    }
}

/// How the shared-memory objects of the run whose parent is `pid` begin. Some peers can only keep theirs in `/dev/shm`.
fn prefix(pid: u32) -> String {
    format!("quoit-peers-{pid}-")
}

/// [`prefix`], for a child.
fn shared_prefix() -> String {
    prefix(std::os::unix::process::parent_id())
}

/// Removes the shared-memory objects that this process's children made.
pub fn remove_shared_objects() -> Result<()> {
    let prefix = prefix(std::process::id());
    for entry in std::fs::read_dir("/dev/shm")?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Opens a lane's file for reading and writing, making it if need be.
fn open(lane: quoit_bench::Lane) -> Result<std::fs::File> {
    Ok(std::fs::File::options().read(true).write(true).create(true).truncate(false).open(lane.file())?)
}
