//! Carries a Quoit queue or topic to or from NATS JetStream. This is `quoit bridge`.
//!
//! Streams, consumers, publishing and pull requests are async-nats's. Where a module goes below that API, it says why.

// Each module uses only those above it.
mod address;
mod options;
mod wire;

mod link;
mod route;

mod outbox;
mod send;

mod pull;

mod acks;
mod search;

mod inbox;

mod held;
mod receive;

use anyhow::{Context, Result};
use quoit::topic::Topic;
use quoit::{Queue, Store};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::address::Address;
use self::link::{Link, News};
pub use self::options::Options;
use self::route::Route;

/// The local end of a bridge.
#[derive(Clone, Debug)]
pub enum Local {
    /// Each message goes to one receiver.
    Queue(Queue),
    /// The records go in order.
    Topic(Topic),
}

impl Local {
    fn store(&self) -> &Store {
        match self {
            Self::Queue(queue) => queue.store(),
            Self::Topic(topic) => topic.store(),
        }
    }
}

/// Shows a line to the operator. It may quote a server or a message, so a terminal needs it escaped.
pub type Note = fn(String);

/// A bridge that has yet to run.
pub struct Bridge {
    options: Options,
    address: Address,
    news: (UnboundedSender<News>, UnboundedReceiver<News>),
}

impl Bridge {
    /// Checks the options. An error never quotes the URL, which may hold a secret.
    pub fn new(options: Options) -> Result<Self, &'static str> {
        let address = Address::parse(options.to.as_ref().or(options.from.as_ref()).ok_or("expected --to or --from")?)?;
        if options.to.is_some() && options.subject.split('.').any(|token| matches!(token, "*" | ">")) {
            return Err("--to needs a subject without wildcards");
        }
        Ok(Self { options, address, news: unbounded_channel() })
    }

    /// A function that asks the bridge to stop, from any thread. A second call stops it without waiting for work in hand.
    pub fn stopper(&self) -> impl Fn() + Send + use<> {
        let tell = self.news.0.clone();
        move || _ = tell.send(News::Stop)
    }

    /// Carries messages until it is stopped, or has no more to do.
    pub fn run(self, local: Local, note: Note) -> Result<()> {
        let Self { options, address, news } = self;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start the network runtime")?;
        let carried = runtime.block_on(async {
            let inbox = options.from.is_some().then(|| inbox::Inbox::new(&local, options.ack, note)).transpose()?;
            let Some(link) = Link::open(address, &options.access, local.store(), news, note).await? else {
                return Ok(());
            };
            let route = Route::new(&link, &options, matches!(local, Local::Topic(_)));
            match inbox {
                Some(inbox) => receive::run(inbox, link, route, &options).await,
                None => send::run(&local, link, route, &options).await,
            }
        });
        // A name lookup may still be stuck on one of its threads.
        runtime.shutdown_background();
        carried
    }
}

/// `1 message`, `2 messages`.
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
