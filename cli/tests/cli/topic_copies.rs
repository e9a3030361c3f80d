//! Topics through `backup`, `dump` and `load`.

use std::io::{BufRead, BufReader, Read};

use serde_json::json;

use crate::rig::{Rig, numbers, state, until};
use crate::topics::{figures, fill, small, topic, with_topic};

/// Makes the stores `loaded` and `copy`, and demands that their topics be like that of `q`.
#[track_caller]
fn assert_copies_alike(rig: &Rig) {
    rig.shell("$QUOIT dump q > dump && $QUOIT load loaded --file dump").ok();
    rig.run("backup q copy").ends(0, "and 1 topic to");
    let state = |store: &str| {
        let found = figures(rig, store);
        let fields = ["first_offset", "next_offset", "when_full", "subscribers"].map(|name| found[name].clone());
        (fields, rig.run(&format!("subscribe {store} -t t --all --json")).text())
    };
    for store in ["loaded", "copy"] {
        assert_eq!(state(store), state("q"));
        rig.run(&format!("check {store}")).ok();
    }
}

#[test]
fn a_copy_keeps_offsets_times_settings_and_subscribers() {
    let rig = with_topic("--topic-size 8KiB");
    rig.shell(r"$QUOIT push q m && $QUOIT publish q -t t a b && printf '\377' | $QUOIT publish q -t t --file -").ok();
    rig.shell("$QUOIT subscribe q -t t --as one && $QUOIT subscribe q -t t --as all --from end -n 0").ok();
    assert_copies_alike(&rig);
    for store in ["loaded", "copy"] {
        assert_eq!((figures(&rig, store)["size"].clone(), rig.bodies(store)), (json!(8192), vec!["m".into()]));
        assert_eq!(rig.run(&format!("subscribe {store} -t t --as one")).ok(), "b\n");
    }
    rig.run("dump q").ends(0, "dumped 1 message and 3 records from 1 queue and 1 topic");
    rig.run("dump q -t t").ends(0, "dumped 0 messages and 3 records from 0 queues and 1 topic");
    rig.run("dump q -q default").ends(0, "dumped 1 message from 1 queue\n");
}

#[test]
fn a_copy_of_a_full_topic_has_all_of_it_and_serves_the_same_programs() {
    let rig = small();
    let count = fill(&rig);
    assert_copies_alike(&rig);
    for store in ["loaded", "copy"] {
        rig.run(&format!("create {store} --if-missing -t t --topic-size 4KiB")).ok();
        assert_eq!(rig.run(&format!("subscribe {store} -t t --as slow --all --buffered")).ok(), numbers(count));
    }
    rig.run("load other --file dump").ends(0, r#"topic "t" is nearly full, so it gets "#);
}

#[test]
fn a_subscriber_that_was_overtaken_is_still_told_so_in_a_copy() {
    let rig = with_topic("--topic-size 4KiB --when-full drop-oldest");
    rig.shell("$QUOIT publish q -t t a && $QUOIT subscribe q -t t --as late").ok();
    rig.feed("publish q -t t", numbers(200)).ok();
    assert_copies_alike(&rig);
    let [own, loaded] =
        ["q", "loaded"].map(|store| rig.run(&format!("subscribe {store} -t t --as late --json")).json());
    assert!(own == loaded && own[0]["missed"] != 0);
}

#[test]
fn a_topic_that_is_overwritten_during_its_dump_loads_with_no_offset_used_twice() {
    let rig = with_topic("--topic-size 512KiB");
    let (topic, body) = (topic(&rig), "x".repeat(30_000));
    let (mut publisher, mut subscriber) = (topic.publisher().unwrap(), topic.subscriber("a").unwrap());
    let mut publish = |count: usize| {
        for _ in 0..count {
            publisher.publish(&body).unwrap();
            subscriber.read().unwrap();
        }
    };
    publish(14);
    // The dump stalls on its pipe, and holds up nobody.
    let mut dump = rig.start("dump q");
    let (mut pipe, mut text) = (BufReader::new(dump.0.stdout.take().unwrap()), String::new());
    while !text.contains(r#"{"record""#) {
        pipe.read_line(&mut text).unwrap();
    }
    until(|| state(dump.0.id()) == Some('S'));
    publish(40);
    pipe.read_to_string(&mut text).unwrap();
    dump.end().ends(0, "overwritten meanwhile");

    rig.feed("load loaded", text).ok();
    let (loaded, kept) = (figures(&rig, "loaded"), topic.stats().unwrap().first_offset);
    assert_eq!([&loaded["next_offset"], &loaded["subscribers"]["a"]["offset"]], [kept + 1; 2]);
    rig.run("check loaded").ok();
}

#[test]
fn a_load_can_be_repeated_and_never_mixes_two_topics() {
    let rig = with_topic("--topic-size 16KiB");
    rig.feed("publish q -t t", numbers(200)).ok();
    let dump = rig.shell("$QUOIT subscribe q -t t --as a > /dev/null && $QUOIT dump q").ok();
    let start: String = dump.split_inclusive('\n').take(13).collect();
    rig.feed("load loaded", &start).ends(1, "cut short after line 13: loaded 0 messages and 10 records");
    rig.feed("load loaded", &dump).ends(0, "skipped 10 records that the store has already").ends(0, "and 190 records");
    assert_eq!(rig.run("subscribe loaded -t t --as a -n 2").ok(), "1\n2\n");
    rig.feed("load loaded", &dump).ends(0, "keeps its offset 3, not the dump's 1");

    let create = "$QUOIT create $store --capacity 16 --heap 1KiB -t t --topic-size 4KiB";
    rig.shell(&format!("for store in other tiny; do {create}; done; $QUOIT publish other -t t own")).ok();
    rig.feed("load other", &dump).ends(1, r#"line 4: topic "t" is past offset 0 and does not have this record"#);
    rig.feed("load tiny", &dump).ends(4, r#"topic "t" is too small"#);
    rig.feed("load other", dump.lines().nth(3).unwrap()).ends(1, "does not follow that topic's own line");
}
