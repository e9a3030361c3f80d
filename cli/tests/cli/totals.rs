//! Totals and usage, in `stats`, the metrics and `top`.

use std::time::Duration;

use quoit::Message;
use serde_json::json;

use crate::rig::{Rig, numbers, until};
use crate::tmux::Tmux;

#[test]
fn every_view_has_the_totals_and_the_usage() {
    let rig = Rig::with("--capacity 99 --heap 100KiB --peers 20 --max-size 9MiB -q default -q idle --transient");
    let queue = rig.queue();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
    rig.feed("push q", numbers(5)).ok();
    (0..4).for_each(|_| consumer.take().unwrap().fail().unwrap());
    rig.shell("$QUOIT take q --all && $QUOIT push q a && $QUOIT remove q --all").ok();
    (0..3).for_each(|_| _ = producer.push(Message::new("brief").ttl(Duration::from_millis(50))).unwrap());
    until(|| queue.stats().unwrap().expired == 3);
    rig.shell("$QUOIT set q --limit 1 --when-full drop-oldest && $QUOIT push q a b").ok();
    producer.push(&[0; 10_240]).unwrap();

    let totals = "pushed finished failed expired dropped removed";
    assert_eq!(rig.figures("q", totals), json!([12, 5, 4, 3, 2, 1]));
    assert_eq!(rig.figures("q -q idle", totals), json!([0, 0, 0, 0, 0, 0]));
    assert_eq!(rig.figures("q", "heap_used peers_used format"), json!([10_240, 4, 2]));

    let text = rig.run("stats q").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    for words in [&format!("{totals} default 12 5 4 3 2 1 idle 0"), "10.00 KiB used", "peers 20, used 4", "format 2"] {
        assert!(text.contains(words), "{words:?} is not in {text}");
    }
    let metrics = rig.run("stats q --prometheus").ok();
    let totals = totals.split(' ').zip([12, 5, 4, 3, 2, 1]);
    let totals = totals.map(|(name, value)| format!("quoit_{name}_total{{queue=\"default\"}} {value}"));
    let usage = ["quoit_heap_used_bytes 10240", "quoit_peers_used 4", "quoit_format 2", "quoit_max_size_bytes 9437184"];
    for sample in totals.chain(usage.map(String::from)) {
        assert!(metrics.lines().any(|line| line == sample), "{sample} is not in {metrics}");
    }

    let tmux = Tmux::new(&rig, 80, 24);
    tmux.enter("quoit top q --interval 100ms");
    tmux.shows("pushed 12 finished 5 failed 4 expired 3 dropped 2 removed 1\nlimit 1, drop-oldest");
    tmux.shows("1 of 99 used (1%), heap 10%, peers 4/20");
    rig.shell("$QUOIT resize q --capacity 200 && $QUOIT delete q -q default --force").ok();
    tmux.until(|screen| screen.contains("0 of 200 used") && screen.contains("> idle") && !screen.contains("default"));
}

#[test]
fn unread_results_are_shown_to_hold_room() {
    let rig = Rig::with("--capacity 2 --heap 1KiB");
    let mut producer = rig.queue().producer().unwrap();
    let _tickets = ["a", "b"].map(|body| producer.submit(body).unwrap());
    rig.run("work q --until-empty -- cat").ok();
    assert_eq!(rig.figures("q", "ready used results"), json!([0, 2, 2]));
    assert!(rig.run("stats q").ok().contains("used 2 (0 messages, 2 unread results"));
    rig.run("push q --timeout 0 c").ends(4, "2 ended, whose tickets");
}

#[test]
fn a_thousand_queues_are_shown_dumped_and_copied() {
    // In memory, since making a queue waits for the disk.
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (rig, names) = (Rig::empty(), (0..1000).map(|number| format!("-q q{number} ")).collect::<String>());
    std::os::unix::fs::symlink(dir.path(), rig.path("m")).unwrap();
    rig.run(&format!("create m/q --capacity 16 --heap 1KiB {names}")).ok();
    rig.run("push m/q -q q999 last").ok();
    rig.run("push m/q x").ends(1, r#""q19" and 980 more"#);
    rig.shell("$QUOIT dump m/q | $QUOIT load m/new && $QUOIT backup m/q m/copy").ends(0, "from 1000 queues");
    for store in ["m/q", "m/new", "m/copy"] {
        let found = rig.figures(store, "queues pushed");
        assert_eq!(
            json!([found[0].as_object().unwrap().len(), found[0]["q999"]["ready"], found[1]]),
            json!([1000, 1, 1])
        );
    }
    assert_eq!(rig.run("stats m/q").ok().matches("\nq999 ").count(), 3);
    assert_eq!(rig.run("stats m/q --prometheus").ok().matches("\nquoit_pushed_total{").count(), 1000);
    let tmux = Tmux::new(&rig, 80, 24);
    tmux.enter("quoit top m/q");
    tmux.shows("queue 1 of 1000");
    tmux.press("End");
    tmux.shows("> q999 1 ");
}
