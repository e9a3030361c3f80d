//! A Unix stream socket. A message is one write, and the receiver reads as many at a time as have come.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::Result;
use quoit_bench::{Contender, Lane, Receiver, Sender, Wait};

/// The send buffer that it asks for. The kernel caps it at `net.core.wmem_max`.
const SEND_BUFFER: libc::c_int = 16 << 20;

pub struct Socket;

struct Listening {
    listener: UnixListener,
    /// Accepted on first use, since senders open later.
    stream: Option<BufReader<Polled>>,
    wait: Wait,
    buffer: Vec<u8>,
}

/// A stream that blocks, or polls, as the case says.
struct Polled(UnixStream, Wait);

impl Polled {
    fn new(stream: UnixStream, wait: Wait) -> Result<Self> {
        stream.set_nonblocking(wait != Wait::Sleep)?;
        Ok(Self(stream, wait))
    }

    fn insist(&self, mut call: impl FnMut(&UnixStream) -> std::io::Result<usize>) -> std::io::Result<usize> {
        loop {
            match call(&self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.1.pause(),
                done => return done,
            }
        }
    }
}

impl Read for Polled {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.insist(|mut stream| stream.read(buffer))
    }
}

impl Contender for Socket {
    fn receiver(lane: Lane) -> Result<impl Receiver> {
        let listener = UnixListener::bind(lane.file())?;
        Ok(Listening { listener, stream: None, wait: lane.case.wait, buffer: vec![0; lane.case.size] })
    }

    fn sender(lane: Lane) -> Result<impl Sender> {
        let (stream, size) = (UnixStream::connect(lane.file())?, SEND_BUFFER);
        let (value, len) = ((&raw const size).cast(), size_of_val(&size) as libc::socklen_t);
        // SAFETY: the descriptor is open, and `value` points to `len` bytes.
        if unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF, value, len) } != 0 {
            return Err(std::io::Error::last_os_error().into());
        }
        Polled::new(stream, lane.case.wait)
    }
}

impl Sender for Polled {
    fn send(&mut self, mut body: &[u8], _: u8) -> Result<()> {
        while !body.is_empty() {
            body = &body[self.insist(|mut stream| stream.write(body))?..];
        }
        Ok(())
    }
}

impl Receiver for Listening {
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> bool) -> Result<bool> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(BufReader::with_capacity(64 << 10, Polled::new(self.listener.accept()?.0, self.wait)?)),
        };
        stream.read_exact(&mut self.buffer)?;
        Ok(read(&self.buffer))
    }
}
