//! Stores with no path, and opening a store by a descriptor.

use std::os::fd::{AsFd, BorrowedFd};

use super::open::furnish;
use super::options::StoreOptions;
use super::store::Store;
use crate::error::{Error, Result};
use crate::os::file::{StoreFile, path_to};

impl StoreOptions {
    /// Makes a store in memory that has no path. It lasts until the last process has closed it and every descriptor of it.
    ///
    /// Threads share it by cloning the [`Store`], and other processes by its [descriptor](Self::open_fd). It needs `/proc`.
    ///
    /// ```
    /// let store = quoit::Store::options().capacity(1000).create_anonymous()?;
    /// let queue = store.create_queue("jobs")?;
    /// queue.producer()?.push("job")?;
    /// assert_eq!(queue.consumer("worker")?.take()?.body(), b"job");
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn create_anonymous(&self) -> Result<Store> {
        if self.read_only {
            return Err(Error::Invalid("cannot create a store with the option read_only".into()));
        }
        let geometry = self.geometry()?;
        let (arena, _) = furnish(StoreFile::anonymous(self.mode)?, geometry, self)?;
        self.open_fd(&arena.mem.file().file)
    }

    /// Opens the store that `descriptor` refers to, whether or not it has a path. The caller may then close the descriptor.
    ///
    /// A forked child passes the [`Store`] that it has inherited. A program that is started is given a copy of
    /// [that store's descriptor](Store::as_fd), for instance as its standard input. The store's [mode](Self::mode) must let its user in.
    ///
    /// ```
    /// # use quoit::Store;
    /// let store = Store::options().create_anonymous()?;
    /// store.create_queue("jobs")?.producer()?.push("job")?;
    /// assert_eq!(Store::options().open_fd(&store)?.queue("jobs")?.ready()?, 1);
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn open_fd(&self, descriptor: impl AsFd) -> Result<Store> {
        self.open(path_to(descriptor.as_fd(), !self.read_only)?)
    }
}

/// The descriptor to [open it by](StoreOptions::open_fd) in another process. It is closed by `exec`, so pass on a copy.
impl AsFd for Store {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared().arena.mem.file().file.as_fd()
    }
}
