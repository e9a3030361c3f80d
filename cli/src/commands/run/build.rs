//! From a pipeline file to a pipeline, refusing mistakes with their lines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use quoit::{Pinning, Pipeline, Processor, Schedule, Value, Verdict, limits};
use rustix::fs::{Access, access};
use toml::Spanned;

use super::file::{self, File, Output, Source, Text};
use super::step::Step;
use crate::child::{self, Program};

/// Words that stand for verdicts, and so cannot be names.
const VERDICTS: [&str; 4] = ["next", "finish", "retry", "dead"];

struct Builder<'a> {
    source: &'a Source,
    /// Where commands run.
    directory: PathBuf,
    /// The names that messages are sent to, to check once all are declared.
    targets: Vec<Text>,
}

pub fn pipeline(file: File, source: &Source) -> Result<Pipeline> {
    if file.processor.is_empty() {
        return Err(source.mistake(0..0, "there is no processor: add a [processor.NAME] table"));
    }
    let processors: Vec<Text> = file.processor.keys().cloned().collect();
    let declared: Vec<Text> = processors.iter().chain(&file.queues).chain(file.aliases.keys()).cloned().collect();
    if let Some(name) = declared.iter().find(|name| VERDICTS.contains(&name.get_ref().as_str())) {
        return Err(
            source.mistake(name.span(), format_args!("{:?} is a verdict, and cannot be a name", name.get_ref()))
        );
    }

    let directory = std::path::absolute(source.beside(Path::new(".")))?;
    let mut builder = Builder { source, directory, targets: Vec::new() };
    let mut pipeline = file.queues.into_iter().map(Spanned::into_inner).fold(Pipeline::new(), Pipeline::queue);
    for (name, processor) in file.processor {
        pipeline = pipeline.processor(builder.processor(name.into_inner(), processor)?);
    }
    for (name, target) in file.aliases {
        pipeline = pipeline.alias(name.into_inner(), target.into_inner());
    }
    if let Some(control) = file.control {
        source.at(&control, |name| Pipeline::new().queue(name).resolve(name).map(drop))?;
        pipeline = pipeline.control(control.into_inner());
    }
    // Declarations go first, and the later of two that clash: a use is only wrong because of them.
    for name in declared.iter().rev().chain(&builder.targets) {
        source.at(name, |name| pipeline.resolve(name))?;
    }
    for name in &processors {
        source.at(name, |name| pipeline.check(name))?;
    }
    Ok(pipeline)
}

impl Builder<'_> {
    fn processor(&mut self, name: String, file: file::Processor) -> Result<Processor> {
        let source = self.source;
        let schedule = file.retry.map(|text| source.at(&text, |text| text.parse::<Schedule>())).transpose()?;
        let schedule = match (schedule, file.retries) {
            (Some(schedule), Some(retries)) => Some(source.at(&retries, |&retries| schedule.at_least(retries))?),
            (None, Some(retries)) => return Err(source.mistake(retries.span(), "`retries` needs a `retry` schedule")),
            (schedule, None) => schedule,
        };
        let mut processor = schedule.clone().into_iter().fold(Processor::new(name), Processor::retry);
        processor = file.queue.into_iter().fold(processor, Processor::queue);
        processor = file.threads.map(Into::into).into_iter().fold(processor, Processor::threads);
        if let Some(text) = file.pin {
            let pinning = source.at(&text, |text| text.parse().and_then(|pin: Pinning| pin.cpus().map(|_| pin)))?;
            processor = processor.pin(pinning);
        }
        processor =
            file.fall_through.map(|word| self.verdict(word)).into_iter().fold(processor, Processor::fall_through);
        let retries_errors = file.on_error.as_ref().is_none_or(|word| word.get_ref() == "retry");
        if let Some(word) = file.on_error {
            // The error's own text is the reason.
            let verdict =
                if word.get_ref() == "dead" { Verdict::DeadLetter(String::new()) } else { self.verdict(word) };
            processor = processor.on_error(verdict);
        }
        if let Some(word) = file.on_exhausted {
            let span = word.span();
            processor = match self.verdict(word) {
                Verdict::Forward(to) => processor.on_exhausted(to),
                Verdict::DeadLetter(_) => processor,
                _ => return Err(source.mistake(span, "`on_exhausted` must be \"dead\" or a name")),
            };
        }
        for step in file.step {
            let step = self.step(step, schedule.as_ref(), retries_errors)?;
            processor = processor.step(move |job| step.apply(job));
        }
        Ok(processor)
    }

    fn verdict(&mut self, word: Text) -> Verdict {
        match word.get_ref().as_str() {
            "next" => Verdict::Next,
            "finish" => Verdict::Finish,
            "retry" => Verdict::Retry,
            "dead" => {
                Verdict::DeadLetter(format!("refused by line {} of the pipeline", self.source.line(&word.span())))
            }
            name => {
                self.targets.push(word.clone());
                Verdict::forward(name)
            }
        }
    }

    fn step(&mut self, step: Spanned<file::Step>, schedule: Option<&Schedule>, retries_errors: bool) -> Result<Step> {
        let (source, span, file) = (self.source, step.span(), step.into_inner());
        if file.run.is_none() && (file.output.is_some() || file.time_limit.is_some() || !file.exit.is_empty()) {
            return Err(source.mistake(span, "this step has `output`, `exit` or `time_limit`, but nothing to `run`"));
        }
        if file.run.is_none() && file.then.is_none() {
            return Err(source.mistake(span, "this step does nothing: it needs `run` or `then`"));
        }
        let time_limit = file.time_limit.map(|text| source.at(&text, |text| child::time_limit(text))).transpose()?;
        let words = file.run.map(|words| source.at(&words, |words| self.command(words))).transpose()?;

        let matches = file.matches.into_iter().map(|(name, value)| Ok((name, source.at(&value, property_value)?)));
        let exits =
            file.exit.into_iter().map(|(code, word)| Ok((source.at(&code, |code| status(code))?, self.verdict(word))));
        let (matches, exits): (_, BTreeMap<_, _>) = (matches.collect::<Result<_>>()?, exits.collect::<Result<_>>()?);
        let output = file.output.map(|output| self.output(output)).transpose()?.unwrap_or_default();
        let program = words.map(|words| Program {
            words,
            directory: Some(self.directory.clone()),
            time_limit,
            schedule: schedule.cloned(),
            answers: exits.keys().copied().collect(),
            gives_result: matches!(output, Output::Result),
        });
        let then = file.then.map_or(Verdict::Next, |word| self.verdict(word));
        Ok(Step { matches, program, output, exits, then, retries_errors })
    }

    fn output(&mut self, output: Spanned<Output>) -> Result<Output> {
        match output.get_ref() {
            Output::Push(to) | Output::Lines(to) => self.targets.push(Spanned::new(output.span(), to.clone())),
            Output::Property(name) if !(1..=limits::PROPERTY_NAME).contains(&name.len()) => {
                let cause = format!("a property's name has from 1 to {} bytes", limits::PROPERTY_NAME);
                return Err(self.source.mistake(output.span(), cause));
            }
            _ => {}
        }
        Ok(output.into_inner())
    }

    /// The words of a command, if its program is there to be run.
    fn command(&self, words: &[String]) -> Result<Vec<OsString>, String> {
        let program = words.first().ok_or("`run` is empty: it needs a program, and then any arguments")?;
        if words.iter().any(|word| word.contains('\0')) {
            return Err("a command cannot hold a zero byte".into());
        }
        let is_program = |place: &Path| {
            let path = self.directory.join(place).join(program);
            path.is_file() && access(&path, Access::EXEC_OK).is_ok()
        };
        let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        match program.contains('/') {
            true if !is_program(Path::new("")) => {
                Err(format!("cannot start {program:?}: it is not an executable file"))
            }
            false if !std::env::split_paths(&search).any(|place| is_program(&place)) => {
                Err(format!("cannot start {program:?}: there is no such program in PATH"))
            }
            _ => Ok(words.iter().map(OsString::from).collect()),
        }
    }
}

fn property_value(value: &toml::Value) -> Result<Value, &'static str> {
    match value {
        toml::Value::String(text) => Ok(text.as_str().into()),
        toml::Value::Integer(number) => Ok((*number).into()),
        toml::Value::Float(number) => Ok((*number).into()),
        toml::Value::Boolean(truth) => Ok(Value::Boolean(*truth)),
        _ => Err("a property is a string or a number, or true or false"),
    }
}

fn status(code: &str) -> Result<i32, String> {
    let status = code.parse().ok().filter(|status| (1..=255).contains(status));
    status.ok_or_else(|| format!("{code:?} is not an exit status from 1 to 255; `then` is the verdict for 0"))
}
