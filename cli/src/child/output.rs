//! Reading what a command writes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Duration;

use rustix::io::{Errno, ioctl_fionbio};

use super::descriptors::Spare;
use super::relay::ERRORS;
use super::remarks::Remarks;

const CHUNK: usize = 64 << 10;
/// The most that an unprivileged process can make a pipe hold.
const LARGEST_PIPE: usize = 1 << 20;

#[derive(Debug)]
pub struct Output {
    /// Its standard output and error, each until its end has been read.
    pub out: Option<OwnedFd>,
    pub err: Option<OwnedFd>,
    buffer: Vec<u8>,
    limit: usize,
    /// The start of its standard output, and the length of all of it.
    kept: Vec<u8>,
    len: u64,
    pub remarks: Remarks,
}

/// What is in `pipe` now. At its end, it is closed.
fn read<'a>(pipe: &mut Option<OwnedFd>, buffer: &'a mut [u8]) -> &'a [u8] {
    match pipe.as_ref().map(|pipe| rustix::io::read(pipe, &mut *buffer)) {
        Some(Ok(len @ 1..)) => return &buffer[..len],
        Some(Err(Errno::AGAIN | Errno::INTR)) => {}
        _ => *pipe = None,
    }
    &[]
}

impl Output {
    /// Takes the pipes of `child`. It keeps `limit` bytes of standard output.
    pub fn of(child: &mut Child, limit: usize) -> io::Result<Self> {
        let (out, err) = (child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from));
        out.iter().chain(&err).try_for_each(|pipe| ioctl_fionbio(pipe, true))?;
        Ok(Self { out, err, buffer: vec![0; CHUNK], limit, kept: Vec::new(), len: 0, remarks: Remarks::default() })
    }

    /// Reads some standard output, and says whether there was any.
    pub fn read_out(&mut self) -> bool {
        let bytes = read(&mut self.out, &mut self.buffer);
        self.len += bytes.len() as u64;
        self.kept.extend_from_slice(&bytes[..bytes.len().min(self.limit - self.kept.len())]);
        !bytes.is_empty()
    }

    /// Passes on some standard error, and says whether there was any.
    pub fn read_err(&mut self) -> bool {
        let bytes = read(&mut self.err, &mut self.buffer);
        if !bytes.is_empty() {
            ERRORS.send(bytes.into());
            self.remarks.hear(bytes);
        }
        !bytes.is_empty()
    }

    /// Reads what is in the pipes now, whether or not there is room to pass it on.
    pub fn catch_up(&mut self) {
        for _ in 0..=LARGEST_PIPE / CHUNK {
            if !(self.read_out() | self.read_err()) {
                break;
            }
        }
    }

    /// Gives its standard output, unless there was too much. If a daemon still holds its standard error,
    /// that goes on being passed on, since a closed pipe would kill the daemon at its next word.
    pub fn finish(self) -> Result<Vec<u8>, String> {
        if let Some((pipe, spare)) = self.err.and_then(|pipe| Some((pipe, Spare::take()?))) {
            _ = std::thread::Builder::new().name("quoit-daemon".into()).spawn(move || {
                _ = pass_on(pipe.into());
                drop(spare);
            });
        }
        if self.len > self.limit as u64 {
            return Err(format!("its output is too large: {} bytes, and the limit is {}", self.len, self.limit));
        }
        Ok(self.kept)
    }
}

fn pass_on(mut pipe: File) -> io::Result<()> {
    ioctl_fionbio(&pipe, false)?;
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = pipe.read(&mut buffer)? {
        ERRORS.send(buffer[..len].into());
        while !ERRORS.has_room(Duration::from_secs(60)) {}
    }
    Ok(())
}
