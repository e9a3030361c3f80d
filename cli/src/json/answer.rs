//! What has become of a message, as a JSON object.

use anyhow::{Result, bail};
use quoit::{Id, Outcome, Standing};
use serde::{Deserialize, Serialize};

use super::record::{Cause, bytes_of, in_words, text_or_base64};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Waiting,
    Running,
    Finished,
    Dead,
    Removed,
    Expired,
    ResultLost,
    Unknown,
}

/// What `result --json` prints, and what a dump has of an outcome.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub state: Fate,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

impl Answer {
    pub fn of(id: Id, standing: &Standing) -> Self {
        let bare = |state| Self {
            id: id.to_string(),
            state,
            result: None,
            result_base64: None,
            progress: None,
            reason: None,
            cause: None,
        };
        match standing {
            Standing::Waiting => bare(Fate::Waiting),
            Standing::Running(progress) => Self { progress: progress.clone(), ..bare(Fate::Running) },
            Standing::Ended(Outcome::Finished(bytes)) => {
                let (result, result_base64) = text_or_base64(bytes);
                Self { result, result_base64, ..bare(Fate::Finished) }
            }
            Standing::Ended(Outcome::Dead(cause, note)) => Self {
                reason: Some(in_words(*cause, note.as_deref())),
                cause: Some((*cause).into()),
                ..bare(Fate::Dead)
            },
            Standing::Ended(Outcome::Expired) => bare(Fate::Expired),
            Standing::Ended(Outcome::ResultLost) => bare(Fate::ResultLost),
            Standing::Ended(_) => bare(Fate::Removed),
            _ => bare(Fate::Unknown),
        }
    }

    /// The outcome of a message that has ended.
    pub fn outcome(&self) -> Result<Outcome> {
        Ok(match self.state {
            Fate::Finished => Outcome::Finished(bytes_of("result", &self.result, &self.result_base64)?),
            Fate::Removed => Outcome::Removed,
            Fate::Expired => Outcome::Expired,
            Fate::ResultLost => Outcome::ResultLost,
            _ => bail!("the \"state\" of an outcome is finished, removed, expired or result-lost"),
        })
    }
}
