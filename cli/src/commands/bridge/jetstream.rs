//! Finding or making the stream and the consumer, through JetStream's JSON API.

use std::collections::HashSet;
use std::time::Duration;

use async_nats::{Client, Request, RequestErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::link::Trouble;
use crate::terminal::{note, warn};
use crate::units;

/// A request that meets an election is never answered.
const API_TIMEOUT: Duration = Duration::from_secs(3);
/// Leaves room, in a file name on the server and in a protocol line, for what goes around a name.
const LONGEST_NAME: usize = 200;

// JetStream's error codes.
const NO_PEERS: u32 = 10005;
const UNAVAILABLE: u32 = 10008;
const NO_CONSUMER: u32 = 10014;
const NO_STREAM: u32 = 10059;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Stream and consumer (settings apply only to one that is missing)")]
pub struct Plan {
    /// The stream's name [default: the stream that has the subject, or else one named after it]
    #[arg(long, value_name = "NAME", value_parser = name)]
    stream: Option<String>,
    /// How many servers keep a copy [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    /// The stream is full with this many messages [default: when the server's storage is]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    max_messages: Option<i64>,
    /// With --from: the durable consumer that the hosts share [default: quoit_SUBJECT]
    #[arg(long, value_name = "NAME", value_parser = name)]
    consumer: Option<String>,
    /// With --from: a lost host's messages go to the others after this long [default: 30s]
    #[arg(long, value_name = "D", value_parser = ack_wait)]
    ack_wait: Option<Duration>,
}

/// Parses `--subject`.
pub fn subject(text: &str) -> Result<String, String> {
    let fits = |token: &str| !token.is_empty() && !token.contains(|c: char| c.is_whitespace() || c.is_control());
    if !text.split('.').all(fits) || text.split('.').rev().skip(1).any(|token| token == ">") {
        return Err("expected words with dots between them and no spaces, like jobs.resize".into());
    }
    if text.len() > LONGEST_NAME { Err(format!("the limit is {LONGEST_NAME} bytes")) } else { Ok(text.into()) }
}

fn name(text: &str) -> Result<String, String> {
    let forbidden = |c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c);
    if text.is_empty() || text.len() > LONGEST_NAME || text.contains(forbidden) {
        return Err(format!("expected 1 to {LONGEST_NAME} bytes, with no spaces and none of . * > / \\"));
    }
    Ok(text.into())
}

fn ack_wait(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    Some(units::duration(text)?).filter(|wait| allowed.contains(wait)).ok_or_else(|| "expected 1s to 24h".into())
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiError {
    pub err_code: u32,
    pub description: String,
}

/// A stream's settings. A limit of zero or less is none.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stream {
    pub name: String,
    pub max_bytes: i64,
    pub max_msg_size: i64,
    max_msgs: i64,
    max_age: i64,
    max_msgs_per_subject: i64,
    discard_new_per_subject: bool,
    discard: String,
    retention: String,
    storage: String,
    num_replicas: u8,
    no_ack: bool,
}

#[derive(Debug, Deserialize)]
struct StreamInfo {
    config: Stream,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConsumerSettings {
    /// In nanoseconds.
    pub ack_wait: u64,
    pub max_batch: usize,
    pub max_bytes: usize,
    max_deliver: i64,
    ack_policy: String,
    filter_subject: String,
    deliver_subject: String,
    headers_only: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Consumer {
    pub stream_name: String,
    pub name: String,
    pub created: String,
    pub config: ConsumerSettings,
    pub num_pending: u64,
    pub num_ack_pending: u64,
}

/// Calls the API. The inner error is the server's own answer.
async fn call<T: DeserializeOwned>(client: &Client, verb: &str, body: Option<Json>) -> Answer<T> {
    let payload = body.map(|body| body.to_string()).unwrap_or_default();
    let request = Request::new().payload(payload.into()).timeout(Some(API_TIMEOUT));
    let reply = client.send_request(format!("$JS.API.{verb}"), request).await.map_err(|error| match error.kind() {
        RequestErrorKind::NoResponders if !client.server_info().jetstream => {
            Trouble::Doubtful("the server has no JetStream; start it with `nats-server --jetstream`".into())
        }
        _ => Trouble::Outage("JetStream does not answer".into()),
    })?;
    let garbled = |cause: serde_json::Error| Trouble::Refused(format!("cannot read JetStream's answer: {cause}"));
    let mut answer: Json = serde_json::from_slice(&reply.payload).map_err(garbled)?;
    match answer.get_mut("error") {
        Some(error) => serde_json::from_value(error.take()).map(Err).map_err(garbled),
        None => serde_json::from_value(answer).map(Ok).map_err(garbled),
    }
}

type Answer<T> = Result<Result<T, ApiError>, Trouble>;

impl ApiError {
    fn trouble(self, action: &str) -> Trouble {
        let text = format!("cannot {action}: {}", self.description);
        match self.err_code {
            UNAVAILABLE => Trouble::Outage(text),
            NO_PEERS => Trouble::Doubtful(text),
            _ => Trouble::Refused(text),
        }
    }
}

/// A subject, and the way to its stream.
pub struct Route {
    pub subject: String,
    plan: Plan,
    warned: HashSet<String>,
}

impl Route {
    pub fn new(subject: String, plan: Plan) -> Self {
        Self { subject, plan, warned: HashSet::new() }
    }

    fn default_name(&self) -> String {
        self.subject.replace(['.', '/', '\\'], "_").replace('*', "any").replace('>', "all")
    }

    fn warn_once(&mut self, text: String) {
        if self.warned.insert(text.clone()) {
            warn(text);
        }
    }

    async fn find_stream(&self, client: &Client) -> Result<Option<Stream>, Trouble> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let subject = &self.subject;
        let names = call::<Names>(client, "STREAM.NAMES", Some(json!({ "subject": subject }))).await?;
        let names = names.map_err(|error| error.trouble("look for the stream"))?.streams.unwrap_or_default();
        let name = match (&names[..], &self.plan.stream) {
            ([], _) => return Ok(None),
            (_, Some(name)) if names.contains(name) => name,
            ([name], None) => name,
            _ => {
                let names = names.join(" and ");
                return Err(Trouble::Refused(format!("subject {subject:?} belongs to {names}; name it with --stream")));
            }
        };
        match call::<StreamInfo>(client, &format!("STREAM.INFO.{name}"), None).await? {
            Ok(info) => Ok(Some(info.config)),
            // A cluster lists a stream before its servers have it.
            Err(error) if error.err_code == NO_STREAM => Err(Trouble::Outage(format!("stream {name:?} is not ready"))),
            Err(error) => Err(error.trouble(&format!("read stream {name:?}"))),
        }
    }

    async fn create_stream(&self, client: &Client) -> Result<Stream, Trouble> {
        let name = self.plan.stream.clone().unwrap_or_else(|| self.default_name());
        let settings = json!({
            "name": name,
            "subjects": [self.subject],
            "retention": "workqueue",
            "discard": "new",
            "storage": "file",
            "num_replicas": self.plan.replicas.unwrap_or(1),
            "max_msgs": self.plan.max_messages.unwrap_or(-1),
        });
        match call::<StreamInfo>(client, &format!("STREAM.CREATE.{name}"), Some(settings)).await? {
            Ok(info) => {
                note(format_args!("created stream {name:?}, a work queue for subject {:?}", self.subject));
                Ok(info.config)
            }
            // Another host may have been quicker.
            Err(error) => {
                self.find_stream(client).await?.ok_or_else(|| error.trouble(&format!("create stream {name:?}")))
            }
        }
    }

    /// The subject's stream, made if it is missing.
    pub async fn stream(&mut self, client: &Client) -> Result<Stream, Trouble> {
        let stream = match self.find_stream(client).await? {
            Some(stream) => stream,
            None => self.create_stream(client).await?,
        };
        let (name, plan) = (&stream.name, &self.plan);
        if stream.no_ack {
            return Err(Trouble::Refused(format!("stream {name:?} has no_ack set, so it never confirms a message")));
        }
        let per_subject = stream.max_msgs_per_subject > 0 && !stream.discard_new_per_subject;
        // Older servers admit a message by a smaller size than they count for it, and then drop others to make room.
        let miscounts = stream.discard == "new" && stream.max_bytes > 0 && !client.is_server_compatible(2, 11, 0);
        let differs = plan.replicas.is_some_and(|replicas| replicas != stream.num_replicas)
            || plan.max_messages.is_some_and(|messages| messages != stream.max_msgs);
        for (applies, risk) in [
            (stream.discard != "new" || per_subject, "discards old messages when it is full, so work can be lost"),
            (miscounts, "has max_bytes, at which a server before 2.11 may discard old messages, so work can be lost"),
            (stream.max_age > 0, "discards old messages at its max_age, so work can be lost"),
            (stream.retention == "interest", "discards messages while it has no consumer, so work can be lost"),
            (stream.storage == "memory", "is in memory, so a restart of its servers loses work"),
            (differs, "exists, and keeps its own replicas and limits"),
        ] {
            if applies {
                self.warn_once(format!("stream {name:?} {risk}"));
            }
        }
        Ok(stream)
    }

    /// The shared consumer, made if it is missing.
    pub async fn consumer(&mut self, client: &Client) -> Result<Consumer, Trouble> {
        let stream = self.stream(client).await?.name;
        let name = self.plan.consumer.clone().unwrap_or_else(|| format!("quoit_{}", self.default_name()));
        let info = format!("CONSUMER.INFO.{stream}.{name}");
        let mut found = call::<Consumer>(client, &info, None).await?;
        if found.as_ref().is_err_and(|error| error.err_code == NO_CONSUMER) {
            // Each host bounds what it holds, and its own queue counts the attempts.
            let settings = json!({ "stream_name": stream, "config": {
                "durable_name": name,
                "filter_subject": self.subject,
                "deliver_policy": "all",
                "ack_policy": "explicit",
                "ack_wait": self.plan.ack_wait.unwrap_or(Duration::from_secs(30)).as_nanos() as u64,
                "max_deliver": -1,
                "max_ack_pending": -1,
            }});
            found = call(client, &format!("CONSUMER.DURABLE.CREATE.{stream}.{name}"), Some(settings)).await?;
            if found.is_err() {
                found = call(client, &info, None).await?.or(found);
            }
        }
        let consumer = found.map_err(|error| error.trouble(&format!("set up consumer {name:?} of {stream:?}")))?;
        let settings = &consumer.config;
        let unfit = [
            (!settings.deliver_subject.is_empty(), "is a push consumer"),
            (settings.ack_policy != "explicit", "does not acknowledge each message by itself"),
            (settings.headers_only, "delivers no bodies"),
            (!settings.filter_subject.is_empty() && settings.filter_subject != self.subject, "has another subject"),
        ];
        if let Some((_, fault)) = unfit.iter().find(|check| check.0) {
            return Err(Trouble::Refused(format!("consumer {name:?} {fault}; name another with --consumer")));
        }
        if settings.max_deliver > 0 {
            let limit = settings.max_deliver;
            self.warn_once(format!("consumer {name:?} gives a message up after {limit} deliveries"));
        }
        if self.plan.ack_wait.is_some_and(|wait| wait.as_nanos() != settings.ack_wait.into()) {
            let wait = units::show_duration(Duration::from_nanos(settings.ack_wait));
            self.warn_once(format!("consumer {name:?} exists, and keeps its own ack wait of {wait}"));
        }
        Ok(consumer)
    }
}

impl Consumer {
    /// Whether nothing waits for it, and no host holds anything. False if the server does not say.
    pub async fn is_drained(&self, client: &Client) -> bool {
        let now = call::<Self>(client, &format!("CONSUMER.INFO.{}.{}", self.stream_name, self.name), None).await;
        matches!(now, Ok(Ok(Self { num_pending: 0, num_ack_pending: 0, .. })))
    }
}
