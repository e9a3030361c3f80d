//! Taking over the terminal, reading its keys, and giving it back however the command ends.

use std::io::{self, BufWriter, IsTerminal};
use std::mem::ManuallyDrop;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Size;
use ratatui::{Frame, Terminal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::output::{self, Unbuffered};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Quit,
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Redraw,
    Suspend,
}

/// The keys in what a terminal sent. Crossterm's reader is not used, since it spins for ever on one that has hung up.
fn parse(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while !bytes.is_empty() {
        let len = match bytes {
            [0x1b, b'[' | b'O', rest @ ..] => {
                rest.iter().position(|&byte| byte >= b'@').map_or(bytes.len(), |at| at + 3)
            }
            _ => 1,
        };
        let sequence;
        (sequence, bytes) = bytes.split_at(len);
        keys.push(match sequence {
            b"q" | b"Q" | b"\x03" | b"\x1c" => Key::Quit,
            b"k" | b"\x1b[A" | b"\x1bOA" => Key::Up,
            b"j" | b"\x1b[B" | b"\x1bOB" => Key::Down,
            b"\x1b[5~" => Key::PageUp,
            b"\x1b[6~" => Key::PageDown,
            b"g" | b"\x1b[H" | b"\x1bOH" | b"\x1b[1~" | b"\x1b[7~" => Key::Home,
            b"G" | b"\x1b[F" | b"\x1bOF" | b"\x1b[4~" | b"\x1b[8~" => Key::End,
            b"\x0c" => Key::Redraw,
            b"\x1a" => Key::Suspend,
            _ => continue,
        });
    }
    keys
}

fn enter() -> Result<()> {
    terminal::enable_raw_mode().context("cannot set up the terminal")?;
    Ok(execute!(Unbuffered, terminal::EnterAlternateScreen, terminal::Clear(terminal::ClearType::All))?)
}

fn leave() {
    // Leaving the alternate screen twice would move the cursor back over a panic's message.
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        _ = execute!(Unbuffered, terminal::LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

/// The whole terminal, until this is dropped.
pub struct Screen {
    /// Its own drop panics once the terminal has gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Unbuffered>>>>,
    drawn: Size,
}

impl Screen {
    pub fn open() -> Result<Self> {
        let instead = "`quoit stats` prints the counts once";
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            bail!("top needs a terminal as its standard input and output; {instead}");
        }
        if std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            bail!("top needs a terminal that can move its cursor, and TERM is dumb; {instead}");
        }
        let terminal = Terminal::new(CrosstermBackend::new(output::stdout())).context("cannot set up the terminal")?;
        // A drop would come after the message, which would vanish with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
        }));
        let screen = Self { terminal: ManuallyDrop::new(terminal), drawn: Size::default() };
        enter()?;
        Ok(screen)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame<'_>)) -> Result<()> {
        self.drawn = self.terminal.draw(paint)?.area.as_size();
        Ok(())
    }

    pub fn is_resized(&self) -> bool {
        self.terminal.size().is_ok_and(|size| size != self.drawn)
    }

    /// Makes the next draw start from a blank screen.
    pub fn clear(&mut self) -> Result<()> {
        // `Terminal::clear` asks where the cursor is, and would read the answer with crossterm.
        let area = self.terminal.size()?.into();
        Ok(self.terminal.resize(area)?)
    }

    /// Does what Ctrl-Z does outside raw mode, and returns once the shell has resumed the command.
    pub fn suspend(&mut self) -> Result<()> {
        leave();
        rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
        enter()?;
        self.clear()
    }

    /// Waits up to `patience` for keys. A terminal that has gone gives [`Key::Quit`].
    pub fn keys(&self, patience: Duration) -> Vec<Key> {
        let (stdin, mut bytes) = (io::stdin(), [0; 256]);
        let patience = Timespec::try_from(patience).unwrap_or_default();
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&patience)) != Ok(1) {
            return Vec::new();
        }
        match rustix::io::read(&stdin, &mut bytes) {
            Ok(len @ 1..) => parse(&bytes[..len]),
            Err(Errno::INTR | Errno::AGAIN) => Vec::new(),
            _ => vec![Key::Quit],
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn keys_are_told_from_the_letters_of_other_sequences() {
        assert_eq!(parse(b"j\x1b[A\x1bOQ\x1b[1;5Qx\x1b[6~\x1bq\x1b["), [Key::Down, Key::Up, Key::PageDown, Key::Quit]);
    }

    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        if std::env::var_os("QUOIT_TEST_PANIC").is_some() {
            _ = Screen::open().unwrap().draw(|_| panic!("on purpose"));
        }
        // `script` runs this test again, on a terminal of its own.
        let again = "stty -g; \"$QUOIT_TEST_PANIC\" --nocapture a_panic_gives; stty -g";
        let mut script = Command::new("script");
        script.args(["-qc", again, "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        script.env("QUOIT_TEST_PANIC", std::env::current_exe().unwrap()).env("TERM", "xterm");
        let mut child = script.env("SHELL", "/bin/sh").spawn().unwrap();
        let _open = child.stdin.take();
        let shown = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let at = |text: &str| shown.rfind(text).unwrap_or_else(|| panic!("{text:?} is not in {shown:?}"));
        assert!(at("\x1b[?1049h") < at("\x1b[?1049l\x1b[?25h") && at("\x1b[?1049l") < at("on purpose"), "{shown:?}");
        assert_eq!(shown.lines().next(), shown.lines().last());
    }
}
