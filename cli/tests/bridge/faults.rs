//! One sending store and two receiving ones, while everything is killed in turn.
//!
//! `--nocapture` shows how many duplicates there were.

use std::collections::BTreeSet;
use std::fs;

use crate::rig::{Running, until};
use crate::server::{Server, version};
use crate::site::{Site, eventually, stop};
use crate::topics;

/// Messages pushed before each fault.
const ROUND: usize = 150;
/// How many a receiving host may hold, and so the most that one fault there can repeat.
const AHEAD: usize = 20;

struct Fleet {
    url: String,
    flags: &'static str,
    source: Site,
    hosts: [Site; 2],
    pushed: usize,
}

impl Fleet {
    fn new(url: String, flags: &'static str) -> Self {
        Self { url, flags, source: Site::new(), hosts: [Site::new(), Site::new()], pushed: 0 }
    }

    fn sender(&self) -> Running {
        self.source.sender(&self.url, self.flags)
    }

    fn receiver(&self, host: usize) -> Running {
        self.hosts[host].receiver(&self.url, &format!("--ack-wait 2s --ahead {AHEAD} {}", self.flags))
    }

    fn done(&self) -> Vec<usize> {
        self.hosts.each_ref().map(Site::done).concat()
    }

    fn push(&mut self) {
        self.source.push(self.pushed..self.pushed + ROUND);
        self.pushed += ROUND;
    }

    /// Pushes a round, and returns once the workers are at it.
    #[track_caller]
    fn get_busy(&mut self) {
        let first = self.pushed;
        self.push();
        until(|| self.done().iter().any(|&number| number >= first + 10));
    }

    /// Waits until every message is done, and says how many were done again.
    #[track_caller]
    fn settle(&self, server: &Server) -> usize {
        eventually(|| self.done().into_iter().collect::<BTreeSet<_>>() == (0..self.pushed).collect());
        until(|| self.source.unfinished() == 0);
        eventually(|| server.consumer()["num_ack_pending"] == 0);
        assert_eq!(self.source.stats().dead, 0);
        self.done().len() - self.pushed
    }
}

#[test]
fn nothing_is_lost_when_everything_is_killed_and_a_store_is_destroyed() {
    let mut server = Server::new();
    let mut fleet = Fleet::new(server.url(), "--connect-timeout unlimited");
    let mut sender = fleet.sender();
    let [mut bridge, doomed_bridge] = [0, 1].map(|host| fleet.receiver(host));
    let [mut workers, doomed_workers] = fleet.hosts.each_ref().map(Site::workers);
    fleet.get_busy();

    // The sender dies with messages whose receipts it has not seen.
    server.freeze();
    fleet.push();
    until(|| fleet.source.stats().in_flight > 0);
    drop(sender);
    server.thaw();
    sender = fleet.sender();
    assert_eq!(fleet.settle(&server), 0);

    fleet.get_busy();
    drop(workers);
    workers = fleet.hosts[0].workers();

    fleet.get_busy();
    drop(bridge);
    bridge = fleet.receiver(0);

    fleet.get_busy();
    fleet.push();
    server.kill();
    fleet.push();
    server.start();
    fleet.get_busy();

    // A host is lost, with messages that no worker has seen.
    drop((workers, doomed_workers));
    fleet.push();
    until(|| fleet.hosts[1].stats().ready > 0);
    drop(doomed_bridge);
    fs::remove_file(fleet.hosts[1].path("q")).unwrap();
    let _workers = fleet.hosts[0].workers();

    let duplicates = fleet.settle(&server);
    println!("one server: {} messages, none lost, {duplicates} duplicates", fleet.pushed);
    assert!(duplicates < fleet.pushed / 2, "{duplicates} duplicates");
    [sender, bridge].into_iter().for_each(stop);
}

fn leader(servers: &[Server; 3]) -> usize {
    let mut leader = None;
    eventually(|| {
        let name = servers[0].stream()["cluster"]["leader"].clone();
        leader = servers.iter().position(|server| name == server.name());
        leader.is_some()
    });
    leader.unwrap()
}

#[test]
fn nothing_is_lost_when_a_cluster_loses_its_leader() {
    let mut servers = Server::cluster();
    let url = servers.each_ref().map(Server::url).join(",");
    let mut fleet = Fleet::new(url, "--replicas 3 --connect-timeout unlimited");
    let mut sender = fleet.sender();
    fleet.source.logs("created stream");
    let [mut bridge, doomed_bridge] = [0, 1].map(|host| fleet.receiver(host));
    let [mut workers, doomed_workers] = fleet.hosts.each_ref().map(Site::workers);
    fleet.get_busy();
    assert_eq!(servers[0].stream()["config"]["num_replicas"], 3);

    if version() < [2, 10, 14] {
        let limited = format!("bridge q --to {} --subject few --replicas 3 --max-messages 9", fleet.url);
        fleet.source.run(&limited).ends(1, "a server before 2.10.14 loses messages");
    }

    let leader = leader(&servers);
    fleet.get_busy();
    fleet.push();
    servers[leader].kill();
    fleet.get_busy();

    drop((sender, bridge, workers));
    (sender, bridge, workers) = (fleet.sender(), fleet.receiver(0), fleet.hosts[0].workers());
    fleet.get_busy();

    drop((workers, doomed_workers));
    fleet.push();
    until(|| fleet.hosts[1].stats().ready > 0);
    drop(doomed_bridge);
    fs::remove_file(fleet.hosts[1].path("q")).unwrap();
    let _workers = fleet.hosts[0].workers();

    servers[leader].start();
    fleet.get_busy();
    let duplicates = fleet.settle(&servers[(leader + 1) % 3]);
    println!("cluster: {} messages, none lost, {duplicates} duplicates", fleet.pushed);
    assert!(duplicates < fleet.pushed / 2, "{duplicates} duplicates");
    [sender, bridge].into_iter().for_each(stop);
}

/// The ids of refused messages, which some servers remember for two minutes, would outlast the rig's patience.
#[test]
#[ignore = "slow"]
fn all_arrives_in_order_when_a_full_stream_loses_its_leader() {
    const COUNT: usize = 400;
    const GROUPED: usize = 3;
    let (mut servers, here, there) = (Server::cluster(), Site::new(), Site::new());
    let url = servers.each_ref().map(Server::url).join(",");
    let mut producer = here.queue.producer().unwrap();
    for number in 0..COUNT {
        let message = quoit::Message::from(format!("{number}\n")).transient();
        let pushed = match number % GROUPED {
            0 => producer.push(message.group("g")),
            1 => producer.push(message.dedup(number.to_string())),
            _ => producer.push(message),
        };
        pushed.unwrap();
    }
    let flags = "--replicas 3 --max-messages 50 --connect-timeout unlimited";
    let mut sender = here.sender(&url, &format!("{flags} --until-empty"));
    if version() < [2, 10, 14] {
        assert_eq!((sender.wait().code(), here.unfinished()), (Some(1), COUNT));
        return here.logs("a server before 2.10.14 loses messages");
    }
    here.logs("the stream refuses messages");
    let _receiver = there.receiver(&url, &format!("{flags} --ack-wait 2s --ahead {AHEAD}"));
    let worker = || there.spawn(there.command("work q -- sh -c").arg("read number && echo $number >> done"));
    for round in 1..=2 {
        let running = worker();
        until(|| there.done().len() > round * COUNT / 4);
        let leader = leader(&servers);
        stop(running);
        eventually(|| servers[leader].stored() >= Some(50));
        servers[leader].kill();
        let (before, running) = (there.done().len(), worker());
        until(|| there.done().len() > before + 2 * AHEAD);
        stop(running);
        servers[leader].start();
    }
    let _worker = worker();
    assert!(sender.wait().success());
    eventually(|| there.done().into_iter().collect::<BTreeSet<_>>() == (0..COUNT).collect());
    let grouped: Vec<_> = there.done().into_iter().filter(|number| number % GROUPED == 0).collect();
    assert!(grouped.is_sorted(), "{grouped:?}");
    assert_eq!((here.stats().dead, there.stats().dead), (0, 0));
}

#[test]
#[ignore = "slow"]
fn a_topic_keeps_its_order_when_a_cluster_loses_its_leader() {
    let (mut servers, here, there) = (Server::cluster(), Site::new(), Site::new());
    let url = servers.each_ref().map(Server::url).join(",");
    let (source, copy) = (topics::stocked(&here, 0..60), topics::stocked(&there, 0..0));
    let limit = if version() < [2, 10, 14] { "" } else { "--max-messages 20" };
    let flags = format!("-t t --replicas 3 {limit} --connect-timeout unlimited");
    let _sender = here.sender(&url, &flags);
    eventually(|| servers[0].stored() >= Some(20));
    let _receiver = there.receiver(&url, &flags);
    eventually(|| topics::numbers(&copy).len() >= 30);
    topics::publish(&source, 60..100);
    servers[leader(&servers)].kill();
    eventually(|| topics::numbers(&copy).last() == Some(&99));
    let mut seen = BTreeSet::new();
    assert!(topics::numbers(&copy).into_iter().filter(|&number| seen.insert(number)).eq(0..100));
}
