//! The flags.

use std::path::PathBuf;
use std::time::Duration;

/// Leaves room, in a file name on the server and in a protocol line, for what goes around a name.
const LONGEST_NAME: usize = 200;

// The flags of `quoit bridge`, but for those that name its local end.
#[allow(missing_docs, reason = "a doc comment would replace the command's help")]
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("direction").required(true))]
pub struct Options {
    /// Publish the queue's messages to this server
    #[arg(long, value_name = "URL", group = "direction", conflicts_with_all = ["ack", "ack_wait", "consumer"])]
    pub(crate) to: Option<String>,
    /// Fill the queue from this server
    #[arg(long, value_name = "URL", group = "direction")]
    pub(crate) from: Option<String>,
    /// The NATS subject. With --from it may have wildcards
    #[arg(long, value_name = "S", value_parser = subject)]
    pub(crate) subject: String,
    /// Exit when the source has nothing waiting or in flight
    #[arg(long)]
    pub until_empty: bool,
    /// The most messages that await the server, or with --from the local workers
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u16).range(1..=16_384))]
    pub(crate) ahead: u16,
    /// With --from: when JetStream may forget a message
    #[arg(long, value_name = "WHEN", default_value = "finished")]
    pub(crate) ack: Ack,
    /// With --topic and --to: the topic's subscriber that the bridge reads as [default: bridge:SUBJECT]
    #[arg(long = "as", value_name = "SUBSCRIBER", requires = "topic", conflicts_with = "from")]
    pub(crate) subscriber: Option<String>,
    #[command(flatten)]
    pub(crate) plan: Plan,
    #[command(flatten)]
    pub(crate) access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ack {
    /// Once a local worker has finished it, so that a lost host loses nothing
    Finished,
    /// Once it is on this host's disk
    Stored,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Stream and consumer (settings apply only to one that is missing)")]
pub struct Plan {
    /// The stream's name [default: the stream that has the subject, or else one named after it]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub stream: Option<String>,
    /// How many servers keep a copy [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
    pub replicas: Option<u8>,
    /// The stream is full with this many messages [default: when the server's storage is]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    pub max_messages: Option<i64>,
    /// With --from: the durable consumer that the hosts share [default: quoit_SUBJECT]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub consumer: Option<String>,
    /// With --from: a lost host's messages go to the others after this long [default: 30s]
    #[arg(long, value_name = "D", value_parser = ack_wait)]
    pub ack_wait: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Access {
    /// A NATS credentials file, or a file with an NKey seed
    #[arg(long, value_name = "PATH")]
    pub creds: Option<PathBuf>,
    /// Demand TLS, and trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "PATH")]
    pub tls_ca: Option<PathBuf>,
    /// Show the server this client certificate
    #[arg(long, value_name = "PATH", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Use the JetStream of this domain, as through a leaf node [default: the server's own]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub domain: Option<String>,
    /// How long to try for the first connection. Later outages are always waited out
    #[arg(long, value_name = "D|unlimited", default_value = "3s", value_parser = patience)]
    pub connect_timeout: Duration,
}

fn subject(text: &str) -> Result<String, String> {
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
    Some(duration(text)?).filter(|wait| allowed.contains(wait)).ok_or_else(|| "expected 1s to 24h".into())
}

fn patience(text: &str) -> Result<Duration, String> {
    if text == "unlimited" { Ok(Duration::MAX) } else { duration(text) }
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "expected a duration with its unit, like 250ms, 30s, 5m or 2h".into())
}
