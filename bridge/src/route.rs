//! Finding or making the stream and the consumer, and refusing those that could lose messages.

use std::fmt::Display;
use std::time::Duration;

use async_nats::jetstream::consumer::{self, AckPolicy, PriorityPolicy, PullConsumer};
use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind, RequestErrorKind};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{
    Config, ConsumerErrorKind, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType, Stream,
};
use async_nats::jetstream::{self, Context, ContextBuilder, ErrorCode};
use serde_json::{Value as Json, json};

use crate::Note;
use crate::link::{COMMANDS, Link, Trouble};
use crate::options::Options;

/// A request that meets an election is never answered.
const API_TIMEOUT: Duration = Duration::from_secs(3);

pub type Version = [u32; 3];

/// The first with the API that async-nats uses to make a consumer.
const OLDEST: Version = [2, 9, 0];

/// A subject, and the way to its stream.
pub struct Route<'a> {
    pub context: Context,
    options: &'a Options,
    is_topic: bool,
    note: Note,
    /// Warnings are given once.
    warned: Vec<String>,
}

/// What a failed call means. `answer` is the server's own, if it gave one.
fn trouble(action: impl Display, error: impl Display, answer: Option<jetstream::Error>) -> Trouble {
    let Some(answer) = answer else { return Trouble::Outage(format!("cannot {action}: {error}")) };
    let text = format!("cannot {action}: {answer}");
    match answer.error_code() {
        // A cluster lists a stream before its servers have it.
        ErrorCode::CLUSTER_NOT_AVAILABLE | ErrorCode::STREAM_NOT_FOUND => Trouble::Outage(text),
        ErrorCode::CLUSTER_NO_PEERS => Trouble::Doubtful(text),
        _ => Trouble::Refused(text),
    }
}

/// Gives the first of the faults that applies.
fn refuse(what: impl Display, faults: &[(bool, &str)]) -> Result<(), Trouble> {
    faults.iter().find(|fault| fault.0).map_or(Ok(()), |(_, fault)| Err(Trouble::Refused(format!("{what} {fault}"))))
}

/// Whether `pattern` matches every subject that `subject` does.
fn covers(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    let matches =
        |wanted| tokens.next().is_some_and(|token| wanted == token || wanted == ">" || (wanted == "*" && token != ">"));
    pattern.split('.').all(matches) && (pattern.rsplit('.').next() == Some(">") || tokens.next().is_none())
}

impl<'a> Route<'a> {
    pub fn new(link: &Link, options: &'a Options, is_topic: bool) -> Self {
        let prefix = options.access.domain.as_ref().map_or("$JS.API".into(), |domain| format!("$JS.{domain}.API"));
        let builder = ContextBuilder::new().api_prefix(prefix).timeout(API_TIMEOUT).max_ack_inflight(COMMANDS);
        Self { context: builder.build(link.client.clone()), options, is_topic, note: link.note, warned: Vec::new() }
    }

    fn default_name(&self) -> String {
        self.options.subject.replace(['.', '/', '\\'], "_").replace('*', "any").replace('>', "all")
    }

    fn warn_if(&mut self, applies: bool, text: String) {
        if applies && !self.warned.contains(&text) {
            (self.note)(format!("warning: {text}"));
            self.warned.push(text);
        }
    }

    /// The version of the server that has a stream. From 2.11 on the stream says it, which also holds behind a leaf node.
    pub fn version(&self, stream: &Config) -> Version {
        let text = stream.metadata.get("_nats.ver").cloned();
        let text = text.unwrap_or_else(|| self.context.client().server_info().version);
        let mut numbers = text.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        [(); 3].map(|()| numbers.next().unwrap_or(0))
    }

    /// `stream_by_subject` would pick one of several streams, and not say so.
    async fn find_stream(&self) -> Result<Option<Stream>, Trouble> {
        let (subject, action) = (&self.options.subject, "look for the stream");
        let names = match self.context.request("STREAM.NAMES", &json!({ "subject": subject })).await {
            Ok(Response::<Json>::Ok(page)) => page["streams"].as_array().cloned().unwrap_or_default(),
            Ok(Response::Err { error }) => return Err(trouble(action, "", Some(error))),
            Err(error) if error.kind() != RequestErrorKind::NoResponders => return Err(trouble(action, error, None)),
            Err(_) => {
                return Err(Trouble::Doubtful(match &self.options.access.domain {
                    Some(domain) => format!("the server reaches no JetStream with the domain {domain:?}"),
                    None => "the server has no JetStream; start it with --jetstream, or for a leaf node give --domain"
                        .into(),
                }));
            }
        };
        let names: Vec<_> = names.iter().filter_map(Json::as_str).collect();
        let name = match (&names[..], self.options.plan.stream.as_deref()) {
            ([], _) => return Ok(None),
            (_, Some(name)) if names.contains(&name) => name,
            ([name], None) => name,
            _ => {
                let names = names.join(" and ");
                return Err(Trouble::Refused(format!("subject {subject:?} belongs to {names}; name it with --stream")));
            }
        };
        self.context.get_stream(name).await.map(Some).map_err(|error| {
            let answer = if let GetStreamErrorKind::JetStream(answer) = error.kind() { Some(answer) } else { None };
            trouble(format!("read stream {name:?}"), error, answer)
        })
    }

    async fn create_stream(&self) -> Result<Stream, Trouble> {
        let Options { subject, plan, .. } = self.options;
        let name = plan.stream.clone().unwrap_or_else(|| self.default_name());
        let config = Config {
            name: name.clone(),
            subjects: vec![subject.clone()],
            // As in the topic itself, a record stays until each who subscribes has had it.
            retention: if self.is_topic { RetentionPolicy::Interest } else { RetentionPolicy::WorkQueue },
            discard: DiscardPolicy::New,
            num_replicas: plan.replicas.unwrap_or(1).into(),
            max_messages: plan.max_messages.unwrap_or(-1),
            ..Config::default()
        };
        self.check_stream(&config)?;
        let error = match self.context.create_stream(config).await {
            Ok(stream) => {
                (self.note)(format!("created stream {name:?} for subject {subject:?}"));
                return Ok(stream);
            }
            Err(error) => error,
        };
        let answer = if let CreateStreamErrorKind::JetStream(answer) = error.kind() { Some(answer) } else { None };
        // Another host may have been quicker.
        self.find_stream().await?.ok_or_else(|| trouble(format!("create stream {name:?}"), error, answer))
    }

    fn check_stream(&self, stream: &Config) -> Result<(), Trouble> {
        let before = |version| self.version(stream) < version;
        let (limited, per_subject) =
            (stream.max_messages > 0 || stream.max_bytes > 0, stream.max_messages_per_subject > 0);
        let discards =
            (limited && stream.discard == DiscardPolicy::Old) || (per_subject && !stream.discard_new_per_subject);
        // Each replica then decides for itself whether a message fits, by the acknowledgements that it has seen so far.
        let drifts = stream.num_replicas > 1 && stream.retention != RetentionPolicy::Limits;
        let lossy = [
            (discards, "discards old messages when it is full, so work can be lost; set its discard policy to new"),
            (!stream.max_age.is_zero(), "discards old messages at its max_age, so work can be lost"),
            (stream.storage == StorageType::Memory, "is in memory, so a restart of its servers loses work"),
            (
                stream.persist_mode == Some(PersistenceMode::Async),
                "confirms messages before it writes them (persist_mode)",
            ),
            (stream.no_ack, "has no_ack set, so it never confirms a message"),
            (stream.sealed && self.options.to.is_some(), "is sealed"),
            (
                stream.max_bytes > 0 && before([2, 10, 5]),
                "has max_bytes, at which a server before 2.10.5 can discard old messages",
            ),
            (
                drifts && limited && before([2, 10, 14]),
                "has replicas and a limit, with which a server before 2.10.14 loses messages",
            ),
            (
                drifts && per_subject && before([2, 12, 3]),
                "has replicas and a limit by subject, which needs server 2.12.3",
            ),
        ];
        // A topic may follow any log, for as long as that keeps its records.
        let follows = self.is_topic && self.options.from.is_some() && stream.retention == RetentionPolicy::Limits;
        refuse(format!("stream {:?}", stream.name), if follows { &[] } else { &lossy })
    }

    /// The subject's stream, made if it is missing.
    pub async fn stream(&mut self) -> Result<Stream, Trouble> {
        let server = format!("nats-server {}", self.context.client().server_info().version);
        refuse(server, &[(self.version(&Config::default()) < OLDEST, "is too old: the bridge needs 2.9 or later")])?;
        let stream = match self.find_stream().await? {
            Some(stream) => stream,
            None => self.create_stream().await?,
        };
        let (config, plan) = (&stream.cached_info().config, &self.options.plan);
        self.check_stream(config)?;
        let differs = plan.replicas.is_some_and(|replicas| config.num_replicas != usize::from(replicas))
            || plan.max_messages.is_some_and(|messages| messages != config.max_messages);
        self.warn_if(differs, format!("stream {:?} exists, and keeps its own replicas and limits", config.name));
        // Such a stream drops at once what no consumer wants.
        if self.options.to.is_some()
            && config.retention == RetentionPolicy::Interest
            && !self.is_wanted(&stream).await?
        {
            let fault = (!self.is_topic, "discards messages while it has no consumer for them; start a receiver first");
            refuse(format!("stream {:?}", config.name), &[fault])?;
            self.consumer(&stream).await?;
        }
        Ok(stream)
    }

    async fn is_wanted(&self, stream: &Stream) -> Result<bool, Trouble> {
        let mut consumers = stream.consumers();
        while let Some(consumer) = futures_util::StreamExt::next(&mut consumers).await {
            let config = consumer.map_err(|error| trouble("list the consumers", error, None))?.config;
            let wants =
                filters(&config, &stream.cached_info().config).iter().any(|one| covers(one, &self.options.subject));
            if wants && config.inactive_threshold.is_zero() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The stream's shared consumer, made if it is missing.
    pub async fn consumer(&mut self, stream: &Stream) -> Result<PullConsumer, Trouble> {
        let Options { subject, plan, .. } = self.options;
        let name = plan.consumer.clone().unwrap_or_else(|| format!("quoit_{}", self.default_name()));
        // Each host bounds what it holds, and its own queue counts the attempts.
        let wanted = consumer::Config {
            durable_name: Some(name.clone()),
            filter_subject: subject.clone(),
            ack_wait: plan.ack_wait.unwrap_or(Duration::from_secs(30)),
            max_deliver: -1,
            max_ack_pending: -1,
            ..Default::default()
        };
        let found = match stream.get_or_create_consumer(&name, wanted.clone()).await {
            // Another host may have been quicker.
            Err(_) => stream.get_or_create_consumer(&name, wanted).await,
            found => found,
        };
        let found = found.map_err(|error| {
            let answer = if let ConsumerErrorKind::JetStream(answer) = error.kind() { Some(answer) } else { None };
            trouble(format!("set up consumer {name:?}"), error, answer)
        })?;
        let (info, stream) = (found.cached_info(), &stream.cached_info().config);
        let (config, filters) = (&info.config, filters(&info.config, stream));
        let strays = format!("takes other subjects than {subject:?}: {}", filters.join(" and "));
        let lapses = !config.inactive_threshold.is_zero() && stream.retention == RetentionPolicy::Interest;
        let faults = [
            (config.deliver_subject.is_some(), "is a push consumer"),
            (config.ack_policy != AckPolicy::Explicit, "does not acknowledge each message by itself"),
            (config.headers_only, "delivers no bodies"),
            (config.max_deliver > 0, "gives a message up after max_deliver deliveries, so work can be lost"),
            (lapses, "is deleted at its inactive_threshold, and its messages with it"),
            (config.priority_policy == PriorityPolicy::PinnedClient, "has priority groups that pin one client"),
            (!filters.iter().all(|filter| covers(subject, filter)), &strays),
        ];
        refuse(format!("name another consumer with --consumer: {name:?}"), &faults)?;
        let (wait, differs) =
            (humantime::Duration::from(config.ack_wait), plan.ack_wait.is_some_and(|wait| wait != config.ack_wait));
        self.warn_if(differs, format!("consumer {name:?} exists, and keeps its own ack wait of {wait}"));
        self.warn_if(info.paused, format!("consumer {name:?} is paused"));
        Ok(PullConsumer::new(Default::default(), info.clone(), self.context.clone()))
    }
}

/// The subjects that a consumer takes.
fn filters<'a>(consumer: &'a consumer::Config, stream: &'a Config) -> &'a [String] {
    match (&consumer.filter_subject, &consumer.filter_subjects) {
        (one, _) if !one.is_empty() => std::slice::from_ref(one),
        (_, several) if !several.is_empty() => several,
        _ => &stream.subjects,
    }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn wildcards_cover_only_what_they_match() {
        for (pattern, subject) in [("a", "a"), ("a.*", "a.b"), ("a.>", "a.b.c"), ("a.>", "a.*"), (">", "a.>")] {
            assert!(covers(pattern, subject), "{pattern} {subject}");
        }
        for (pattern, subject) in [("a", "a.b"), ("a.>", "a"), ("a.*", "a.>"), ("a.*", "a.b.c"), ("a.b", "a.*")] {
            assert!(!covers(pattern, subject), "{pattern} {subject}");
        }
    }
}
