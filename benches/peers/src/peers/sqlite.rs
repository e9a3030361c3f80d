//! A work queue in SQLite, in WAL mode: a push inserts, a take marks the oldest free row, and a finish deletes it.
//! Persistent cases use `synchronous=FULL`, and the others never sync.

use std::slice::ChunksExact;
use std::time::Duration;

use anyhow::Result;
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};
use rusqlite::{Connection, OptionalExtension, Row};

/// Few rows are ever taken, and they are the oldest, so an index would cost more than it saves.
const SCHEMA: &str = "CREATE TABLE jobs (id INTEGER PRIMARY KEY, taken INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL)";
const PUSH: &str = "INSERT INTO jobs (body) VALUES (?1)";
const ANY_READY: &str = "SELECT 1 FROM jobs WHERE NOT taken LIMIT 1";
const TAKE: &str = "UPDATE jobs SET taken = 1 WHERE id = (SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1) \
                    RETURNING id, body";
const FINISH: &str = "DELETE FROM jobs WHERE id = ?1";
/// SQLite checkpoints at 1,000 pages, and then writes the log from its start again.
const LOG_BYTES: usize = 5 << 20;

pub struct Sqlite {
    db: Connection,
    wait: Wait,
}

impl Sqlite {
    fn open(lane: Lane) -> Result<Self> {
        let db = Connection::open(lane.file())?;
        match lane.case.wait {
            // SQLite's own handler sleeps for up to 100 ms, which would leave the end of a short sample idle.
            Wait::Sleep => db.busy_handler(Some(|_| {
                std::thread::sleep(Duration::from_millis(1));
                true
            }))?,
            _ => db.busy_handler(Some(|_| {
                std::thread::yield_now();
                true
            }))?,
        }
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.pragma_update(None, "synchronous", if lane.case.persistent { "FULL" } else { "OFF" })?;
        Ok(Self { db, wait: lane.case.wait })
    }
}

impl Contender for Sqlite {
    fn create(lane: Lane) -> Result<impl Sized> {
        let made = Self::open(lane)?;
        made.db.execute_batch(SCHEMA)?;
        if lane.case.persistent {
            // A sync of a file that grows costs more. Give the log the length that it has in a long run.
            made.db.execute(PUSH, [vec![0_u8; LOG_BYTES]])?;
            made.db.execute_batch("DELETE FROM jobs; PRAGMA wal_checkpoint(RESTART)")?;
        }
        Ok(made)
    }

    fn receiver(lane: Lane) -> Result<impl Receiver> {
        Self::open(lane)
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        Self::open(lane)
    }
}

impl Sender for Sqlite {
    fn send(&mut self, body: &[u8], _: u8) -> Result<()> {
        self.db.prepare_cached(PUSH)?.execute([body])?;
        Ok(())
    }

    fn send_batch(&mut self, mut bodies: ChunksExact<'_, u8>, priority: u8) -> Result<()> {
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        bodies.try_for_each(|body| self.send(body, priority))?;
        self.db.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }
}

impl Receiver for Sqlite {
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let job = |row: &Row<'_>| Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?));
        loop {
            if let Some((id, body)) = self.db.prepare_cached(TAKE)?.query_one([], job).optional()? {
                let more = read(&body);
                self.db.prepare_cached(FINISH)?.execute([id])?;
                return Ok(more);
            }
            // Reading leaves the write lock to the producer.
            while !self.db.prepare_cached(ANY_READY)?.exists([])? {
                self.wait.pause();
            }
        }
    }

    fn drain(&mut self, _: u64, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        for body in
            self.db.prepare("SELECT body FROM jobs ORDER BY id")?.query_map([], |row| row.get::<_, Vec<u8>>(0))?
        {
            read(&body?);
        }
        Ok(self.db.execute_batch("DELETE FROM jobs")?)
    }
}
