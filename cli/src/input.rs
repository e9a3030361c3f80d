//! Reading a file or standard input, whole or by lines, in bounded memory.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::terminal::note;

/// The most that is read at once.
const CHUNK: usize = 64 << 10;
/// How many bytes the decoder wants before it gives out any.
const LOOKAHEAD: usize = 3;

/// A file, or standard input.
#[derive(Debug)]
pub struct Input {
    file: Rc<File>,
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
        Ok(Self { file: file.into(), name })
    }

    /// Appends what one read of `from` gives, and grows `buffer` no further than `limit` needs. Returns false at the end.
    fn read_more(&self, from: &mut impl Read, buffer: &mut Vec<u8>, limit: usize) -> Result<bool> {
        let mut chunk = [0; CHUNK];
        let len = from.read(&mut chunk).map_err(|cause| anyhow!("cannot read {}: {cause}", self.name))?;
        let held = buffer.len();
        if held + len > buffer.capacity()
            && buffer.try_reserve_exact(held.min(limit.saturating_sub(held)) + len).is_err()
        {
            bail!("{} is too large for the memory that this process may use: it goes on past {held} bytes", self.name);
        }
        buffer.extend_from_slice(&chunk[..len]);
        Ok(len != 0)
    }

    /// Whether a read would return at once.
    fn has_arrived(&self) -> bool {
        poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    /// All its exact bytes, if they are no more than the limit. That is asked for again when it is passed.
    pub fn read_all(self, limit_now: impl Fn() -> usize) -> Result<Vec<u8>> {
        let (size, mut limit) = (self.file.metadata().map_or(0, |metadata| metadata.len()), limit_now());
        if size > limit as u64 {
            bail!("{} is too large: {size} bytes, and the limit is {limit}", self.name);
        }
        let (mut source, mut bytes) = (Source { file: self.file.clone(), stage: Stage::Running }, Vec::new());
        while self.read_more(&mut source, &mut bytes, limit)? {
            if bytes.len() > limit {
                limit = limit_now();
            }
            if bytes.len() > limit {
                bail!("{} is too large: it goes on past the limit of {limit} bytes", self.name);
            }
        }
        Ok(bytes)
    }

    pub fn lines(self, limit: usize) -> Lines {
        let source = Source { file: self.file.clone(), stage: Stage::Starting(0) };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        Lines { input: self, text, limit, buffer: Vec::new(), start: 0, searched: 0, number: 0, ended: false }
    }
}

/// An input's bytes. A read waits only if nothing has arrived.
#[derive(Debug)]
struct Source {
    file: Rc<File>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// It has given this many bytes of the decoder's lookahead.
    Starting(usize),
    /// A line has ended within the lookahead. One empty read ends that, or the line would wait for the next.
    ShortLine,
    Running,
    /// A terminal says this only once.
    Ended,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = loop {
            if matches!(self.stage, Stage::ShortLine | Stage::Ended) {
                break 0;
            }
            match (&*self.file).read(buffer) {
                // The parent may have left the descriptor non-blocking.
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    _ = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], None);
                }
                read => break read?,
            }
        };
        self.stage = match (self.stage, &buffer[..len]) {
            (Stage::ShortLine, _) => Stage::Running,
            (_, []) => Stage::Ended,
            (Stage::Starting(given), [.., b'\n']) if given + len < LOOKAHEAD => Stage::ShortLine,
            (Stage::Starting(given), _) if given + len < LOOKAHEAD => Stage::Starting(given + len),
            _ => Stage::Running,
        };
        Ok(len)
    }
}

/// The non-empty lines of an input, without a leading byte-order mark or their endings. After one of UTF-16's marks
/// they are turned into UTF-8; all other bytes pass unchanged.
///
/// Only [`Lines::fill`] can wait, so a caller can deal with all the lines that have arrived before it does.
#[derive(Debug)]
pub struct Lines {
    input: Input,
    text: DecodeReaderBytes<Source, Vec<u8>>,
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
        // The decoder gives out in pieces what has arrived together.
        let enough = self.buffer.len() + CHUNK;
        loop {
            self.ended = !self.input.read_more(&mut self.text, &mut self.buffer, self.limit)?;
            if self.ended || self.buffer.len() >= enough || !self.input.has_arrived() {
                return Ok(true);
            }
        }
    }

    /// Calls `each` with the number and bytes of every line that has arrived whole, until one fails.
    pub fn each_buffered(&mut self, mut each: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
            let whole = newline.is_some() || self.ended;
            self.searched = newline.map_or(self.buffer.len(), |at| self.searched + at + 1);
            let mut line = &self.buffer[self.start..self.searched];
            if line.is_empty() || (!whole && line.len() <= self.limit + 1) {
                return Ok(());
            }
            self.number += 1;
            self.start = self.searched;
            line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
            if line.len() > self.limit {
                bail!("it is too large: it goes on past the limit of {} bytes", self.limit);
            }
            if !line.is_empty() {
                each(self.number, line)?;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A batch has one sync.
    #[test]
    fn lines_that_arrive_together_are_one_batch() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"a\nb\nc\n").unwrap();
        let file = File::from(std::os::fd::OwnedFd::from(reader)).into();
        let mut lines = Input { file, name: String::new() }.lines(10);
        assert!(lines.fill().unwrap());
        lines.each_buffered(|_, _| Ok(())).unwrap();
        assert_eq!(lines.number(), 3);
    }
}
