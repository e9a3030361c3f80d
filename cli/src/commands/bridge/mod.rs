//! `quoit bridge`.

mod acks;
mod address;
mod jetstream;
mod landing;
mod link;
mod pull;
mod receive;
mod send;
mod wire;

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::ArgGroup;

use self::address::Address;
use self::jetstream::{Plan, Route};
use self::link::{Access, Link};
use self::receive::{Ack, Intake};
use crate::exit::Status;
use crate::signals;
use crate::target::Target;

/// Carry a queue's messages to or from NATS JetStream
///
/// With --to, each message is finished once the server has stored it. With --from, the hosts that name the same
/// subject divide its messages between them. Both wait out an outage, and stop cleanly on SIGTERM or Ctrl-C,
/// or once the queue is closed and they have no more to do for it.
///
/// A URL is like nats://HOST:4222 or tls://USER:PASSWORD@HOST; separate several with commas. If it has no login,
/// NATS_USER and NATS_PASSWORD, or NATS_TOKEN, are read from the environment.
#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("direction").required(true), after_help = "Example:
  quoit bridge outbox.quoit --to nats://127.0.0.1:4222 --subject jobs
  quoit bridge inbox.quoit --from nats://127.0.0.1:4222 --subject jobs")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Publish the queue's messages to this server
    #[arg(long, value_name = "URL", group = "direction", conflicts_with_all = ["ack", "ack_wait", "consumer"])]
    to: Option<String>,
    /// Fill the queue from this server
    #[arg(long, value_name = "URL", group = "direction")]
    from: Option<String>,
    /// The NATS subject. With --from it may have wildcards
    #[arg(long, value_name = "S", value_parser = jetstream::subject)]
    subject: String,
    /// Exit when the source has nothing waiting or in flight
    #[arg(long)]
    until_empty: bool,
    /// The most messages that await the server, or with --from the local workers
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u16).range(1..=16_384))]
    ahead: u16,
    /// With --from: when JetStream may forget a message
    #[arg(long, value_name = "WHEN", default_value = "finished")]
    ack: Ack,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    access: Access,
    // The parser would quote a stray word, and that may be a URL with a password.
    #[arg(hide = true)]
    stray: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    let url = args.to.as_ref().or(args.from.as_ref());
    let misplaced = !args.stray.is_empty() || args.target.store.to_string_lossy().contains("://");
    let Some(url) = url.filter(|_| !misplaced) else {
        return Err(Status::Usage.because("expected one FILE, and the URL after --to or --from"));
    };
    let address = Address::parse(url).map_err(|fault| Status::Usage.because(fault))?;
    let sending = args.to.is_some();
    if sending && args.subject.split('.').any(|token| matches!(token, "*" | ">")) {
        return Err(Status::Usage.because("--to needs a subject without wildcards"));
    }
    let queue = args.target.open()?;
    if args.ack == Ack::Stored && !queue.store().is_durable() {
        bail!("{:?} is on tmpfs, and --ack stored needs a store on a disk", args.target.store);
    }

    let (ahead, until_empty) = (args.ahead.into(), args.until_empty);
    let route = Route::new(args.subject, args.plan);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the network runtime")?;
    let carried = runtime.block_on(async {
        let Some(link) = Link::open(address, args.access, queue.store()).await? else { return Ok(()) };
        if sending {
            send::run(&queue, link, route, ahead, until_empty).await
        } else {
            receive::run(&queue, link, route, Intake { ahead, ack: args.ack, until_empty }).await
        }
    });
    // A name lookup may still be stuck on one of its threads.
    runtime.shutdown_background();
    carried?;
    if until_empty {
        signals::die_if_stopping();
    }
    Ok(())
}
