//! A step of a pipeline file, at work.

use std::collections::BTreeMap;
use std::io::Read;

use quoit::{Failure, Job, Message, Value, Verdict};

use super::file::{Output, decoded};
use crate::child::{Program, Run};

#[derive(Debug)]
pub struct Step {
    /// Properties that a message must have, or the step passes it over.
    pub matches: Vec<(String, Value)>,
    pub program: Option<Program>,
    pub output: Output,
    /// The verdicts for exit statuses other than 0.
    pub exits: BTreeMap<i32, Verdict>,
    pub then: Verdict,
    /// Whether its processor answers an error with a retry.
    pub retries_errors: bool,
}

impl Step {
    pub fn apply(&self, job: &mut Job<'_>) -> Result<Verdict, Failure> {
        // By their text, since a property that came from a command or from `push --prop` may be either type.
        let has = |(name, wanted): &(String, Value)| {
            job.property(name).is_some_and(|found| found.to_string() == wanted.to_string())
        };
        if !self.matches.iter().all(has) {
            return Ok(Verdict::Next);
        }
        let Some(program) = &self.program else { return Ok(self.then.clone()) };
        match program.run(job) {
            Run::Succeeded(Ok(output)) => self.keep(output, job).map(|()| self.then.clone()),
            Run::Succeeded(Err(_)) if !self.wants_output(job) => Ok(self.then.clone()),
            // A retry would do the work again, and end the same way.
            Run::Succeeded(Err(reason)) if self.retries_errors => Ok(Verdict::DeadLetter(reason)),
            Run::Succeeded(Err(reason)) => Err(reason.into()),
            Run::Failed { code, reason } => match code.and_then(|code| self.exits.get(&code)) {
                Some(Verdict::DeadLetter(_)) => Ok(Verdict::DeadLetter(reason)),
                Some(verdict) => Ok(verdict.clone()),
                None => program.after_failure(job, code, reason),
            },
            Run::Overruled(verdict) => Ok(verdict),
        }
    }

    fn wants_output(&self, job: &Job<'_>) -> bool {
        match self.output {
            Output::Discard => false,
            Output::Result => job.is_awaited(),
            _ => true,
        }
    }

    fn keep(&self, output: Vec<u8>, job: &mut Job<'_>) -> Result<(), Failure> {
        match &self.output {
            Output::Discard => {}
            Output::Body => job.set_body(output),
            Output::Result => job.set_result(output),
            Output::Property(name) => {
                let text =
                    String::from_utf8(output).map_err(|_| format!("the output for property {name:?} is not UTF-8"))?;
                job.set_property(name, text.trim_end_matches(['\r', '\n']));
            }
            Output::Push(to) => job.push(to, offspring(job, output))?,
            Output::Lines(to) => {
                let mut text = Vec::new();
                decoded(&output[..]).read_to_end(&mut text)?;
                let lines = text.split(|&byte| byte == b'\n');
                for line in lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty()) {
                    job.push(to, offspring(job, line.into()))?;
                }
            }
        }
        Ok(())
    }
}

/// A new message with the key, group, ids and properties of `job`. With its de-duplication key, all would be taken for one.
fn offspring(job: &Job<'_>, body: Vec<u8>) -> Message<'static> {
    let mut message =
        job.properties().fold(Message::from(body), |message, (name, value)| message.property(name, value));
    message = job.key().into_iter().fold(message, Message::key);
    message = job.group().into_iter().fold(message, Message::group);
    message = job.correlation_id().into_iter().fold(message, Message::correlation_id);
    job.trace_id().into_iter().fold(message, Message::trace_id)
}
