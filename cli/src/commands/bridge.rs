//! `quoit bridge`.

use std::ffi::OsString;

use anyhow::Result;
use quoit_bridge::{Bridge, Local, Options};

use crate::exit::Status;
use crate::target::{Target, open_store};
use crate::{signals, terminal};

/// Carry a queue's messages, or a topic's records, to or from NATS JetStream
///
/// With --to, each message is finished once the server has stored it. With --from, the hosts that name the same
/// subject divide its messages between them. Both wait out an outage, and stop cleanly on SIGTERM or Ctrl-C,
/// or once the queue is closed and they have no more to do for it.
///
/// A URL is like nats://HOST:4222 or tls://USER:PASSWORD@HOST; separate several with commas. If it has no login,
/// NATS_USER and NATS_PASSWORD, or NATS_TOKEN, are read from the environment.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  quoit bridge outbox.quoit --to nats://127.0.0.1:4222 --subject jobs
  quoit bridge inbox.quoit --from nats://127.0.0.1:4222 --subject jobs
  quoit bridge feed.quoit -t ticks --to nats://127.0.0.1:4222 --subject ticks")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Carry this topic, and not a queue
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["queue", "ack"])]
    topic: Option<String>,
    #[command(flatten)]
    options: Options,
    // The parser would quote a stray word, and that may be a URL with a password.
    #[arg(hide = true)]
    stray: Vec<OsString>,
}

pub fn run(Args { target, topic, options, stray }: Args) -> Result<()> {
    if !stray.is_empty() || target.store.to_string_lossy().contains("://") {
        return Err(Status::Usage.because("expected one FILE, and the URL after --to or --from"));
    }
    let until_empty = options.until_empty;
    let bridge = Bridge::new(options).map_err(|fault| Status::Usage.because(fault))?;
    let local = match topic {
        Some(name) => Local::Topic(open_store(&target.store)?.topic(&name)?),
        None => Local::Queue(target.open()?),
    };
    let stop = bridge.stopper();
    signals::on_stop(move |_| stop())?;
    bridge.run(local, terminal::note)?;
    if until_empty {
        signals::die_if_stopping();
    }
    Ok(())
}
