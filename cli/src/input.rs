//! Reading a file or standard input, whole or by lines, in bounded memory.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};

use crate::terminal::note;

/// UTF-8's byte-order mark.
pub const BOM: &[u8] = b"\xef\xbb\xbf";
/// The most that is read at once.
const CHUNK: usize = 64 << 10;

/// Whether `start` has one of UTF-16's byte-order marks.
pub fn is_utf16(start: &[u8]) -> bool {
    start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff")
}

/// A file, or standard input.
#[derive(Debug)]
pub struct Input {
    file: File,
    name: String,
}

impl Input {
    /// No path, or `-`, is standard input.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (file, name) = match path.filter(|&path| path != Path::new("-")) {
            Some(path) => (File::open(path), format!("{path:?}")),
            None => (io::stdin().as_fd().try_clone_to_owned().map(File::from), "standard input".into()),
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        if file.is_terminal() {
            note("reading from the terminal; Ctrl-D ends the input");
        }
        Ok(Self { file, name })
    }

    /// Appends what one read gives, which waits only if nothing has arrived. Returns false at the end.
    fn read_more(&mut self, buffer: &mut Vec<u8>) -> Result<bool> {
        let mut chunk = [0; CHUNK];
        loop {
            match self.file.read(&mut chunk) {
                Ok(len) => {
                    buffer.extend_from_slice(&chunk[..len]);
                    return Ok(len != 0);
                }
                // The parent may have left the descriptor non-blocking.
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    _ = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], None);
                }
                Err(cause) => bail!("cannot read {}: {cause}", self.name),
            }
        }
    }

    /// All its bytes, if they are no more than `limit`.
    pub fn read_all(mut self, limit: usize) -> Result<Vec<u8>> {
        let size = self.file.metadata().map_or(0, |metadata| metadata.len());
        if size > limit as u64 {
            bail!("{} is too large: {size} bytes, and the limit is {limit}", self.name);
        }
        let mut bytes = Vec::with_capacity(size as usize);
        while self.read_more(&mut bytes)? {
            if bytes.len() > limit {
                bail!("{} is too large: it goes on past the limit of {limit} bytes", self.name);
            }
        }
        Ok(bytes)
    }

    pub fn lines(self, limit: usize) -> Lines {
        Lines { input: self, limit, buffer: Vec::new(), start: 0, searched: 0, number: 0, ended: false }
    }
}

/// The non-empty lines of an input, without a leading byte-order mark or their endings.
///
/// Only [`Lines::fill`] can wait, so a caller can deal with all the lines that have arrived before it does.
#[derive(Debug)]
pub struct Lines {
    input: Input,
    /// The most bytes in a line.
    pub limit: usize,
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// From `start` to here there is no newline.
    searched: usize,
    number: u64,
    ended: bool,
}

impl Lines {
    /// The number of the line that was last returned or refused, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Waits for more input. Returns false once all of it has been offered.
    pub fn fill(&mut self) -> Result<bool> {
        if self.ended {
            return Ok(false);
        }
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        self.ended = !self.input.read_more(&mut self.buffer)?;
        Ok(true)
    }

    /// Calls `each` with the number and bytes of every line that has arrived whole, until one fails.
    pub fn each_buffered(&mut self, mut each: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        loop {
            let newline = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n');
            let whole = newline.is_some() || self.ended;
            self.searched = newline.map_or(self.buffer.len(), |at| self.searched + at + 1);
            let mut line = &self.buffer[self.start..self.searched];
            if line.is_empty() || (!whole && line.len() <= self.limit + BOM.len() + 1) {
                return Ok(());
            }
            self.number += 1;
            self.start = self.searched;
            line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            if self.number == 1 {
                line = line.strip_prefix(BOM).unwrap_or(line);
            }
            if line.len() > self.limit {
                bail!("it is too large: it goes on past the limit of {} bytes", self.limit);
            }
            if !line.is_empty() {
                each(self.number, line)?;
            }
        }
    }
}
