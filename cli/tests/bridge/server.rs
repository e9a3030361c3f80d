//! A `nats-server` of one's own, and a bare client for it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::TempDir;

/// A free port, below those that the kernel hands out, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    // Relaxed: it guards no data.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || 12_000 + ((std::process::id() % 100 * 200 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// The one that `QUOIT_NATS_SERVER` names, or else the installed one.
pub fn program() -> PathBuf {
    if let Some(program) = std::env::var_os("QUOIT_NATS_SERVER") {
        return program.into();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = directories.map(|directory| directory.join("nats-server")).find(|program| program.is_file());
    found.expect("nats-server is not on the PATH or in /usr/sbin; scripts/install-cli-tools.sh installs it")
}

pub fn version() -> [u32; 3] {
    let text = String::from_utf8(Command::new(program()).arg("--version").output().unwrap().stdout).unwrap();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    [(); 3].map(|()| numbers.next().unwrap())
}

/// Dropping it kills it.
pub struct Server {
    pub port: u16,
    home: TempDir,
    process: Option<Child>,
}

impl Server {
    pub fn new() -> Self {
        Self::with("")
    }

    /// With JetStream, and these lines of configuration.
    pub fn with(settings: &str) -> Self {
        Self::bare(&format!("jetstream {{ store_dir: data }}\n{settings}"))
    }

    pub fn bare(settings: &str) -> Self {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut server = Self { port: free_port(), home, process: None };
        server.configure(settings);
        server.start();
        server
    }

    /// Three servers, which have yet to elect a leader.
    pub fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");
        let cluster = |port| format!("cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: [{routes}] }}");
        ports.map(|port| Self::with(&cluster(port)))
    }

    /// Replaces the configuration, from the next start.
    pub fn configure(&self, settings: &str) {
        let settings = format!("server_name: {}\nlisten: \"127.0.0.1:{}\"\n{settings}\n", self.name(), self.port);
        fs::write(self.home.path().join("conf"), settings).unwrap();
    }

    pub fn start(&mut self) {
        let (log, start) = (self.home.path().join("log"), Instant::now());
        let mut command = Command::new(program());
        command.args(["-c", "conf"]).current_dir(self.home.path()).stderr(File::create(&log).unwrap());
        let process = self.process.insert(command.spawn().unwrap());
        while !fs::read_to_string(&log).unwrap().contains("Server is ready") {
            let starting = process.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(60);
            assert!(starting, "nats-server did not start: {}", fs::read_to_string(&log).unwrap());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().unwrap())
    }

    /// Its connections stay open, and nothing answers.
    pub fn freeze(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub fn name(&self) -> String {
        format!("s{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Sends a request with these header lines, which may include the first, and gives the answer. It is null if none comes.
    pub fn request(&self, subject: &str, headers: &[u8], body: &[u8]) -> Value {
        let ask = || -> io::Result<Value> {
            let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
            socket.set_read_timeout(Some(Duration::from_secs(3)))?;
            let inbox = format!("_INBOX.{}", fastrand::u64(..));
            let (head, line) = if headers.is_empty() {
                (Vec::new(), format!("PUB {subject} {inbox} {}\r\n", body.len()))
            } else {
                let version = if headers.starts_with(b"NATS") { &b""[..] } else { b"NATS/1.0\r\n" };
                let head = [version, headers, b"\r\n"].concat();
                let line = format!("HPUB {subject} {inbox} {} {}\r\n", head.len(), head.len() + body.len());
                (head, line)
            };
            let greeting = format!("CONNECT {{\"verbose\":false,\"headers\":true}}\r\nSUB {inbox} 1\r\n");
            socket.write_all(&[greeting.as_bytes(), line.as_bytes(), &head, body, b"\r\n"].concat())?;
            let mut reader = BufReader::new(socket);
            let line = (&mut reader).lines().map_while(Result::ok).find(|line| line.starts_with("MSG "));
            let size = line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap_or(0);
            Ok(serde_json::from_reader(reader.take(size))?)
        };
        ask().unwrap_or_default()
    }

    /// Calls JetStream's API.
    pub fn api(&self, verb: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.request(&format!("$JS.API.{verb}"), b"", body.as_bytes())
    }

    /// About the stream `jobs`.
    pub fn stream(&self) -> Value {
        self.api("STREAM.INFO.jobs", Value::Null)
    }

    /// About the bridges' consumer.
    pub fn consumer(&self) -> Value {
        self.api("CONSUMER.INFO.jobs.quoit_jobs", Value::Null)
    }

    /// Makes the stream `jobs`, with JetStream's defaults for the other settings.
    pub fn create_stream(&self, mut settings: Value) {
        settings["name"] = "jobs".into();
        let answer = self.api("STREAM.CREATE.jobs", settings);
        assert_eq!(answer["config"]["name"], "jobs", "{answer}");
    }

    /// Makes a consumer of the stream `jobs` that acknowledges each message, unless the settings say otherwise.
    pub fn create_consumer(&self, name: &str, mut settings: Value) {
        settings["durable_name"] = name.into();
        settings.as_object_mut().unwrap().entry("ack_policy").or_insert("explicit".into());
        let request = serde_json::json!({ "stream_name": "jobs", "config": settings });
        let answer = self.api(&format!("CONSUMER.DURABLE.CREATE.jobs.{name}"), request);
        assert_eq!(answer["name"], name, "{answer}");
    }

    /// Takes the bridges' next message and drops it, as a connection does that breaks.
    pub fn lose_a_delivery(&self) {
        let delivered = || self.consumer()["delivered"]["consumer_seq"].as_u64();
        let (before, mut socket) = (delivered(), TcpStream::connect(("127.0.0.1", self.port)).unwrap());
        let pull = "SUB lost 1\r\nPUB $JS.API.CONSUMER.MSG.NEXT.jobs.quoit_jobs lost 1\r\n1\r\n";
        write!(socket, "CONNECT {{\"verbose\":false,\"headers\":true}}\r\n{pull}").unwrap();
        assert!(BufReader::new(socket).lines().any(|line| line.unwrap().contains("MSG jobs ")));
        assert!(delivered() > before);
    }

    /// How many messages the stream `jobs` holds.
    pub fn stored(&self) -> Option<u64> {
        self.stream()["state"]["messages"].as_u64()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}: {}\n{}", self.name(), self.stream()["state"], self.consumer());
        }
        self.kill();
    }
}
