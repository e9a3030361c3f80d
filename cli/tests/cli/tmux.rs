//! A real shell in a real terminal.

use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::rig::{PATIENCE, QUOIT, Rig};

pub const INSTALL: &str = "is missing: scripts/install-cli-tools.sh installs it";

/// A tmux server of its own, with one window. Dropping it ends the server.
pub struct Tmux(TempDir);

impl Tmux {
    /// Runs bash in the rig's directory, with `quoit` on its path.
    pub fn new(rig: &Rig, width: u16, height: u16) -> Self {
        // A socket's path must be short.
        let tmux = Self(tempfile::tempdir().unwrap());
        let bin = std::path::Path::new(QUOIT).parent().unwrap().display();
        let path = format!("PATH={bin}:{}", std::env::var("PATH").unwrap());
        let (width, height, dir) = (width.to_string(), height.to_string(), rig.path(""));
        let window = ["new-session", "-d", "-x", &width, "-y", &height, "-c", dir.to_str().unwrap()];
        let shell = ["env", &path, "PS1=ready>", "HISTFILE=", "INPUTRC=/dev/null", "bash", "--norc", "--noprofile"];
        tmux.run(&[&window[..], &shell[..]].concat());
        tmux.shows("ready>");
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket"));
        command.env("LC_ALL", "C.UTF-8").env_remove("TMUX");
        command
    }

    pub fn run(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output().unwrap_or_else(|_| panic!("tmux {INSTALL}"));
        assert!(output.status.success(), "tmux {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    pub fn write(&self, text: &str) {
        self.run(&["send-keys", "-l", text]);
    }

    pub fn enter(&self, line: &str) {
        self.write(line);
        self.press("Enter");
    }

    pub fn resize(&self, width: u16, height: u16) {
        self.run(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    /// Expands one of tmux's formats, like `#{alternate_on}`.
    pub fn ask(&self, format: &str) -> String {
        self.run(&["display-message", "-p", format]).trim_end().into()
    }

    /// Waits for a screen that `wanted` likes, and gives it. Each run of spaces is one space.
    #[track_caller]
    pub fn until(&self, wanted: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
            let squeezed: String = screen.lines().map(squeeze).collect();
            if wanted(&squeezed) {
                return squeezed;
            }
            assert!(start.elapsed() < PATIENCE, "the screen never became what was expected:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.until(|screen| screen.contains(text))
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        _ = self.command().arg("kill-server").output();
    }
}
