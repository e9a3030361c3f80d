//! One descriptor for any number of tickets. With one each, a busy server would run out.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

use pyo3::prelude::*;
use quoit::Outcome;

use crate::claim::Claim;
use crate::errors::raise;
use crate::gil::Gil;
use crate::pool::lock;

/// The keys that have been woken. While there are any, one datagram waits in `reader`.
struct Tray {
    keys: Mutex<Vec<u64>>,
    writer: UnixDatagram,
    reader: UnixDatagram,
}

struct Key(u64, Arc<Tray>);

impl Wake for Key {
    fn wake(self: Arc<Self>) {
        let Self(key, tray) = &*self;
        let mut keys = lock(&tray.keys);
        keys.push(*key);
        if keys.len() == 1 {
            _ = tray.writer.send(&[1]);
        }
    }
}

type Wait = Pin<Box<dyn Future<Output = quoit::Result<Outcome>>>>;

/// A descriptor that is readable when some of the claims that it watches are worth another look.
#[pyclass(module = "quoit._quoit", frozen)]
pub struct Outcomes {
    tray: Arc<Tray>,
    waits: Gil<RefCell<HashMap<u64, Wait>>>,
}

#[pymethods]
impl Outcomes {
    #[new]
    fn new() -> PyResult<Self> {
        let (writer, reader) = UnixDatagram::pair()?;
        // A copy is never on descriptors 0 to 2, which a daemon may have closed and may still write to or replace.
        let (writer, reader) = (writer.try_clone()?, reader.try_clone()?);
        reader.set_nonblocking(true)?;
        Ok(Self { tray: Arc::new(Tray { keys: Mutex::default(), writer, reader }), waits: Gil::default() })
    }

    fn fileno(&self) -> RawFd {
        self.tray.reader.as_raw_fd()
    }

    /// Has `woken` give `key` once, at the latest when `claim` is done or closed.
    fn watch(&self, py: Python<'_>, key: u64, claim: &Claim) -> PyResult<()> {
        let waker = Waker::from(Arc::new(Key(key, self.tray.clone())));
        if let Some(ticket) = claim.open(py) {
            let mut wait: Wait = Box::pin(async move { ticket.wait_async().await });
            if let Poll::Ready(outcome) = wait.as_mut().poll(&mut Context::from_waker(&waker)) {
                claim.keep(py, outcome.map_err(raise)?);
            } else {
                self.waits.get(py).borrow_mut().insert(key, wait);
                return Ok(());
            }
        }
        waker.wake();
        Ok(())
    }

    fn forget(&self, py: Python<'_>, key: u64) {
        self.waits.get(py).borrow_mut().remove(&key);
    }

    /// The keys that have been woken since the last call. This quiets the descriptor.
    fn woken(&self) -> Vec<u64> {
        let mut keys = lock(&self.tray.keys);
        _ = self.tray.reader.recv(&mut [0]);
        std::mem::take(&mut keys)
    }
}
