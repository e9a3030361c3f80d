//! The connection: logging in, waiting out trouble, and hearing the request to stop.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::connection::State;
use async_nats::{Client, ClientError, ConnectErrorKind, ConnectOptions, Event, ServerError};
use quoit::Store;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::sleep;

use crate::Note;
use crate::address::Address;
use crate::options::Access;

/// How often the loops do their chores.
pub const TICK: Duration = Duration::from_millis(100);
/// How long the server may owe an answer before the bridge asks whether it is still there.
pub const SILENCE: Duration = Duration::from_secs(2);
/// Three of these without a byte from the server end a connection.
const PING: Duration = Duration::from_secs(10);
/// Far more than the bridge ever has outstanding, so that queueing a command never waits.
pub const COMMANDS: usize = 1 << 20;

/// Reads a file that a flag names. A secret that was given in place of its path is not shown.
fn read(flag: &str, path: &Path) -> Result<String> {
    let name = path.to_string_lossy();
    let pasted = name.contains("---") || (name.len() > 50 && !name.contains(['/', '.']));
    let shown = if pasted { "(a path is expected, not the contents)".into() } else { format!("{path:?}") };
    fs::read_to_string(path).with_context(|| format!("cannot read {flag} {shown}"))
}

impl Access {
    fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new().name("quoit bridge").ping_interval(PING).client_capacity(COMMANDS);
        options = options.reconnect_delay_callback(|attempt| TICK * attempt.saturating_sub(1).min(10) as u32);
        if let Some(path) = &self.creds {
            let text = read("--creds", path)?;
            let lines: Vec<&str> = text.trim_start_matches('\u{feff}').trim().lines().map(str::trim).collect();
            options = match lines[..] {
                [seed] if seed.starts_with("SU") => options.nkey(seed.into()),
                _ => options.credentials(&(lines.join("\n") + "\n")).map_err(|_| {
                    anyhow!("{path:?} is not a NATS credentials file: expected a user JWT and a seed, or a seed alone")
                })?,
            };
        }
        for (flag, path) in [("--tls-ca", &self.tls_ca), ("--tls-cert", &self.tls_cert), ("--tls-key", &self.tls_key)] {
            if let Some(path) = path
                && !read(flag, path)?.contains("-----BEGIN ")
            {
                bail!("{flag} {path:?} is not a PEM file");
            }
        }
        if let Some(path) = &self.tls_ca {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        Ok(options)
    }
}

/// Why the server did not do what was asked.
#[derive(Debug)]
pub enum Trouble {
    /// It will pass by itself, like an election.
    Outage(String),
    /// It may pass, like a shortage of servers. At the start it is more likely a mistake.
    Doubtful(String),
    /// It lasts until someone changes a flag or the server.
    Refused(String),
}

pub enum News {
    Event(Event),
    Stop,
}

/// Gives a check that the store's file is still the one that it is now.
fn watch(path: PathBuf) -> impl Fn() -> Result<()> {
    let identify = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let identity = identify(&path);
    move || {
        ensure!(identify(&path) == identity, "{path:?} was deleted or replaced; start the bridge again");
        Ok(())
    }
}

/// A client that reconnects by itself, and what has happened to it.
pub struct Link {
    pub client: Client,
    /// How many signals have asked the bridge to stop.
    pub signals: usize,
    pub note: Note,
    /// Fails if the store is gone. Nobody else could then finish what the bridge puts there.
    pub check_store: Box<dyn Fn() -> Result<()>>,
    address: Address,
    news: UnboundedReceiver<News>,
    /// Until the first success: when the bridge started, and how long it may try.
    trial: Option<(Instant, Duration)>,
    /// The trouble that was last reported, while it lasts.
    complaint: Option<String>,
}

impl Link {
    /// Connects. `None` if a signal came first.
    pub async fn open(
        address: Address,
        access: &Access,
        store: &Store,
        (tell, mut news): (UnboundedSender<News>, UnboundedReceiver<News>),
        note: Note,
    ) -> Result<Option<Self>> {
        let check_store = Box::new(watch(store.path().into()));
        let (start, shown, mut complaint) = (Instant::now(), address.shown(), None);
        for attempt in 1_u32.. {
            let tell = tell.clone();
            let options = address.log_in(access.options()?).event_callback(move |event| {
                _ = tell.send(News::Event(event));
                async {}
            });
            let connected = tokio::select! {
                connected = options.connect(&address.servers[..]) => connected,
                () = signalled(&mut news) => break,
            };
            let error = match connected {
                Ok(client) => {
                    let trial = Some((start, access.connect_timeout));
                    return Ok(Some(Self { client, signals: 0, note, check_store, address, news, trial, complaint }));
                }
                Err(error) => error,
            };
            let cause = address.scrub(std::error::Error::source(&error).unwrap_or(&error));
            match error.kind() {
                ConnectErrorKind::AuthorizationViolation => bail!("{shown} refused the login: {cause}"),
                ConnectErrorKind::Authentication => bail!("cannot log in to {shown}: the seed of --creds is not valid"),
                ConnectErrorKind::Tls if !is_cut_off(&error) => bail!("cannot set up TLS with {shown}: {cause}"),
                _ if start.elapsed() >= access.connect_timeout => {
                    bail!("cannot connect to {shown}: {cause}; `--connect-timeout unlimited` waits for it")
                }
                _ if complaint.is_none() => note(format!("warning: cannot connect to {shown}: {cause}; still trying")),
                _ => {}
            }
            complaint = Some(cause);
            check_store()?;
            tokio::select! {
                () = sleep(TICK * attempt.min(10)) => {}
                () = signalled(&mut news) => break,
            }
        }
        Ok(None)
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn is_stopping(&self) -> bool {
        self.signals > 0
    }

    pub fn warn(&self, text: impl Display) {
        (self.note)(format!("warning: {text}"));
    }

    /// Waits for a signal or an event, and says whether the connection was lost. It is safe to cancel.
    pub async fn listen(&mut self) -> Result<bool> {
        let refused = || anyhow!("{} refused the login on reconnecting", self.address.shown());
        let event = match self.news.recv().await {
            Some(News::Event(event)) => event,
            Some(News::Stop) | None => {
                self.signals += 1;
                return Ok(false);
            }
        };
        match event {
            Event::Disconnected => return Ok(true),
            Event::ClientError(ClientError::Other(text)) if text.contains("authorization") => return Err(refused()),
            Event::ClientError(ClientError::Other(text)) if text.starts_with("TLS") => self.complain(&text),
            Event::ServerError(ServerError::Other(text)) if text.starts_with("Permissions Violation") => {
                bail!("{} does not allow this: {}", self.address.shown(), self.address.scrub(text))
            }
            Event::ServerError(error) => self.warn(self.address.scrub(error)),
            _ => {}
        }
        Ok(false)
    }

    /// Reports trouble, unless it is the one that was reported last.
    fn complain(&mut self, trouble: &str) {
        if self.complaint.as_deref() != Some(trouble) {
            self.warn(format!("{}: {}; still trying", self.address.shown(), self.address.scrub(trouble)));
            self.complaint = Some(trouble.into());
        }
    }

    /// Repeats `attempt` until it succeeds. `None` if a signal came first.
    pub async fn persist<T>(&mut self, mut attempt: impl AsyncFnMut() -> Result<T, Trouble>) -> Result<Option<T>> {
        let (client, mut pause) = (self.client.clone(), Duration::ZERO);
        loop {
            let rest = sleep(pause);
            let mut trying = std::pin::pin!(async {
                rest.await;
                match client.connection_state() {
                    State::Connected => attempt().await,
                    _ => Err(Trouble::Outage("the connection is lost".into())),
                }
            });
            let tried = loop {
                if self.is_stopping() {
                    return Ok(None);
                }
                tokio::select! {
                    biased;
                    heard = self.listen() => if heard? {
                        break Err(Trouble::Outage("the connection is lost".into()));
                    },
                    tried = &mut trying => break tried,
                }
            };
            let late = self.trial.is_some_and(|(start, patience)| start.elapsed() >= patience);
            match tried {
                Ok(done) => {
                    self.trial = None;
                    if self.complaint.take().is_some() {
                        (self.note)(format!("connected to {}", self.address.shown()));
                    }
                    return Ok(Some(done));
                }
                Err(Trouble::Refused(text)) if self.trial.is_some() => bail!(self.address.scrub(text)),
                Err(Trouble::Doubtful(text)) if late => bail!(self.address.scrub(text)),
                Err(Trouble::Outage(text) | Trouble::Doubtful(text) | Trouble::Refused(text)) => self.complain(&text),
            }
            (self.check_store)()?;
            pause = (pause + TICK / 2).min(5 * TICK);
        }
    }
}

/// Whether the network, and not a certificate, ended a handshake.
fn is_cut_off(error: &async_nats::ConnectError) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| matches!(cause.kind(), BrokenPipe | ConnectionReset | TimedOut | UnexpectedEof))
}

async fn signalled(news: &mut UnboundedReceiver<News>) {
    while let Some(News::Event(_)) = news.recv().await {}
}
