//! The hardware that figures come from.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What a reader needs to know to compare two runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    /// The processor's name for itself.
    pub processor: String,
    /// How many processors the run used.
    pub cpus: usize,
    /// The kernel's release.
    pub kernel: String,
    /// Whether this is a debug build, whose figures mean little.
    pub debug_build: bool,
}

impl Machine {
    /// This machine, using `cpus` processors.
    pub fn this(cpus: usize) -> Self {
        let (info, uname) = (std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default(), rustix::system::uname());
        let model = info.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
        Self {
            processor: model.map_or_else(|| uname.machine().to_string_lossy().into(), Into::into),
            cpus,
            // What follows the version names the build, and sometimes the host.
            kernel: uname.release().to_string_lossy().split(['-', '+']).next().unwrap_or_default().into(),
            debug_build: cfg!(debug_assertions),
        }
    }

    /// Whether files in `dir` are only in memory.
    pub fn is_in_memory(dir: &Path) -> Result<bool> {
        const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
        let found = rustix::fs::statfs(dir).with_context(|| format!("cannot use the directory {dir:?}"))?;
        Ok(TMPFS_AND_RAMFS.contains(&(found.f_type as u32)))
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, cpus, kernel, debug_build } = self;
        let (plural, build) = (if *cpus == 1 { "" } else { "s" }, if *debug_build { ", DEBUG BUILD" } else { "" });
        write!(f, "{processor}, {cpus} CPU{plural}, Linux {kernel}{build}")
    }
}
