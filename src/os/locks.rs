//! Open-file-description locks on single bytes: who is attached, and which peers are alive.
//!
//! The kernel drops them when the process dies, keeps them while it is paused, and shows them across
//! PID namespaces. They go through a description that is never mapped and that a child never keeps,
//! since either would keep them alive.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::file::StoreFile;
use super::fork::PrivateFd;

/// The byte that stands for the first word of the file.
const WORDS: i64 = 1 << 32;

/// A byte whose lock means something.
#[derive(Clone, Copy, Debug)]
pub enum Byte {
    /// Shared by everyone who has the store mapped, and exclusive during a rebuild.
    Mapped,
    /// Shared by everyone who has finished opening the store.
    Serving,
    /// Exclusive to whoever is replacing a file of format 1. The releases that wrote those do not use it.
    Upgrading,
    /// Exclusive to the peer with this number.
    Peer(u16),
    /// Those of all peers, and all that follow.
    Peers,
    /// Shared by a process that has mapped only so many words, and so stands for all beyond.
    Unmapped(usize),
    /// One of those words.
    Word(usize),
    /// All of them, for unlocking.
    Every,
}

/// One process's locks on one store.
#[derive(Debug)]
pub struct Locks {
    fd: PrivateFd,
    /// A description is not stopped by its own locks, so this keeps its threads apart.
    peers: Box<[AtomicBool]>,
}

impl Locks {
    /// Opens a description of `file` for locks alone.
    pub fn new(file: &StoreFile, peers: u64) -> io::Result<Self> {
        Ok(Self { fd: PrivateFd::new(|| file.reopen())?, peers: (0..peers).map(|_| AtomicBool::new(false)).collect() })
    }

    /// Returns the type of lock that the kernel left in the request.
    fn request(&self, command: libc::c_int, kind: libc::c_int, byte: Byte) -> io::Result<libc::c_int> {
        let (l_start, l_len) = match byte {
            Byte::Mapped => (0, 1),
            Byte::Serving => (2, 1),
            Byte::Upgrading => (4, 1),
            Byte::Peer(peer) => (16 + i64::from(peer), 1),
            Byte::Peers => (16, 0),
            Byte::Unmapped(words) => (WORDS + words as i64, 0),
            Byte::Word(at) => (WORDS + at as i64, 1),
            Byte::Every => (0, 0),
        };
        let mut lock = libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        loop {
            // SAFETY: the three OFD commands take a pointer to a `flock`, and `lock` outlives the call.
            if unsafe { libc::fcntl(self.fd.raw(), command, &raw mut lock) } == 0 {
                return Ok(lock.l_type.into());
            }
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
    }

    /// Takes a shared lock, waiting for an exclusive holder. This also downgrades an exclusive lock, in one step.
    pub fn share(&self, byte: Byte) -> io::Result<()> {
        self.request(libc::F_OFD_SETLKW, libc::F_RDLCK, byte).map(drop)
    }

    /// Takes an exclusive lock, waiting for any holder.
    pub fn own(&self, byte: Byte) -> io::Result<()> {
        self.request(libc::F_OFD_SETLKW, libc::F_WRLCK, byte).map(drop)
    }

    /// Takes an exclusive lock if no other description has any.
    pub fn try_own(&self, byte: Byte) -> bool {
        self.request(libc::F_OFD_SETLK, libc::F_WRLCK, byte).is_ok()
    }

    /// Drops a lock.
    pub fn release(&self, byte: Byte) {
        _ = self.request(libc::F_OFD_SETLK, libc::F_UNLCK, byte);
    }

    /// Whether another description has a lock.
    pub fn others_hold(&self, byte: Byte) -> io::Result<bool> {
        Ok(self.request(libc::F_OFD_GETLK, libc::F_WRLCK, byte)? != libc::F_UNLCK)
    }

    /// Takes a peer's lock if no thread of any process has it.
    pub fn lock_peer(&self, peer: u16) -> bool {
        let mine = &self.peers[usize::from(peer)];
        // Acquire pairs with the releases below, so that a row passes from one thread to the next.
        if mine.swap(true, Ordering::Acquire) {
            return false;
        }
        let locked = self.try_own(Byte::Peer(peer));
        if !locked {
            mine.store(false, Ordering::Release);
        }
        locked
    }

    /// Drops a lock from [`Locks::lock_peer`].
    pub fn unlock_peer(&self, peer: u16) {
        self.release(Byte::Peer(peer));
        self.peers[usize::from(peer)].store(false, Ordering::Release);
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // Closing is not enough: a program that another thread is starting shares the description until its `exec`.
        self.release(Byte::Every);
    }
}
