//! A pipeline file, as it is written.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use toml::Spanned;

const MAX_BYTES: usize = 1 << 20;

pub type Text = Spanned<String>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub store: Option<PathBuf>,
    pub control: Option<Text>,
    pub queues: Vec<Text>,
    pub aliases: BTreeMap<Text, Text>,
    pub processor: BTreeMap<Text, Processor>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a processor's settings")]
pub struct Processor {
    pub queue: Option<String>,
    pub threads: Option<NonZero<usize>>,
    pub pin: Option<Text>,
    pub retry: Option<Text>,
    pub retries: Option<Spanned<u32>>,
    pub fall_through: Option<Text>,
    pub on_error: Option<Text>,
    pub on_exhausted: Option<Text>,
    pub step: Vec<Spanned<Step>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a step's settings")]
pub struct Step {
    #[serde(rename = "match")]
    pub matches: BTreeMap<String, Spanned<toml::Value>>,
    pub run: Option<Spanned<Vec<String>>>,
    pub time_limit: Option<Text>,
    pub output: Option<Spanned<Output>>,
    pub exit: BTreeMap<Text, Text>,
    pub then: Option<Text>,
}

/// What becomes of a command's standard output.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    #[default]
    Discard,
    Body,
    Result,
    Property(String),
    /// A new message for this name.
    Push(String),
    /// A new message for this name from each line that is not empty.
    Lines(String),
}

/// The text of a file, for saying where its mistakes are.
#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    text: String,
    /// Where each line ends.
    newlines: Vec<usize>,
}

/// `bytes` without a byte-order mark, and as UTF-8 if that mark says UTF-16.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| decoded(file).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path:?}"))?;
        ensure!(bytes.len() <= MAX_BYTES, "{path:?} is too large for a pipeline file: the limit is 1 MiB");
        match str::from_utf8(&bytes) {
            // TOML would keep the carriage returns in a script of several lines.
            Ok(text) => Ok(Self::new(path, text.replace("\r\n", "\n"))),
            Err(error) => {
                let source = Self::new(path, String::from_utf8_lossy(&bytes).into());
                Err(source.mistake(error.valid_up_to()..bytes.len(), "this is not UTF-8 text"))
            }
        }
    }

    fn new(path: &Path, text: String) -> Self {
        Self { path: path.into(), newlines: text.match_indices('\n').map(|found| found.0).collect(), text }
    }

    pub fn parse(&self) -> Result<File> {
        toml::from_str(&self.text)
            .map_err(|error| self.mistake(error.span().unwrap_or_default(), error.message().trim()))
    }

    /// Where a path that the file gives leads.
    pub fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    pub fn line(&self, span: &Range<usize>) -> usize {
        1 + self.newlines.partition_point(|&at| at < span.start)
    }

    pub fn mistake(&self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        anyhow!("{:?}, line {}: {cause}", self.path, self.line(&span))
    }

    /// What `read` makes of a value, with the value's line on any error.
    pub fn at<'a, T, U, E: Display>(
        &self,
        value: &'a Spanned<T>,
        read: impl FnOnce(&'a T) -> Result<U, E>,
    ) -> Result<U> {
        read(value.get_ref()).map_err(|cause| self.mistake(value.span(), cause))
    }
}
