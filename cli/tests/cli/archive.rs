//! `dump` and `load`.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quoit::{Message, Store};
use serde_json::{Value, json};

use crate::inspect::one_of_each;
use crate::rig::{Rig, numbers};

/// A dump's queues and messages.
fn essence(rig: &Rig, store: &str) -> Vec<Value> {
    rig.run(&format!("dump {store}")).json().split_off(1)
}

#[test]
fn everything_arrives_in_a_store_of_another_size() {
    let rig = Rig::with("--capacity 1000 --heap 1MiB --max-attempts 2 --mode 0660 --peers 300");
    rig.run("create q --if-missing -q orders -q idle --fifo --lease 9s --max-attempts unlimited").ok();
    rig.feed("push q -q orders", numbers(300)).ok();
    let held = one_of_each(&rig, "worker");
    held.fail().unwrap();
    let queue = rig.queue();
    let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
    consumer.take().unwrap().fail_with("twice").unwrap();
    consumer.take().unwrap().fail().unwrap();
    let rich = Message::new(&[0xff; 5000]).key("k").trace_id("t").property("f", 1.5).ttl(Duration::from_secs(9999));
    producer.push(rich.clone().priority(10).compress().persistent()).unwrap();
    producer.push(rich.priority(1).transient()).unwrap();
    consumer.take().unwrap().fail_with("a note on a ready message").unwrap();
    for number in 0..50 {
        let id = producer.push(Message::new(&number.to_string()).delay(Duration::from_secs(5000))).unwrap();
        assert!(number % 20 != 0 || queue.promote(id).unwrap());
    }

    let dump = rig.run("dump q").ends(0, "dumped 356 messages from 3 queues").text();
    rig.feed("load new --capacity 400 --slot-size 128", dump).ends(0, "loaded 356 messages");
    assert_eq!(essence(&rig, "new"), essence(&rig, "q"));
    assert_eq!(rig.run("list new --state dead --json").json()[1]["reason"], "reached max_attempts: twice");
    let stats = &rig.run("stats new --json").json()[0];
    assert_eq!([&stats["capacity"], &stats["slot_size"], &stats["heap"]], [400, 128, 1 << 20]);
    assert_eq!(rig.path("new").metadata().unwrap().mode() & 0o777, 0o660);
    assert_eq!(Store::open(rig.path("new")).unwrap().peers(), 300);
    assert_eq!(rig.run("take new -n 3").ok(), "40\n20\n0\n");
    rig.run("check new").ok();
}

#[test]
fn a_message_in_flight_is_ready_at_its_old_place() {
    let rig = Rig::new();
    let _held = one_of_each(&rig, "worker");
    rig.shell("$QUOIT dump q | $QUOIT load new").ok();
    let taken = rig.run("take new --all --json").json();
    let found: Vec<_> = taken.iter().map(|m| json!([m["body"], m["delivery_count"], m["requeue_count"]])).collect();
    assert_eq!(found, [json!(["in-flight", 2, 0]), json!(["ready", 1, 0])]);
}

#[test]
fn a_store_filled_into_its_reserve_fits_its_copy() {
    let rig = Rig::with("--capacity 3 --heap 1KiB");
    rig.shell("$QUOIT push q a b c && $QUOIT push q -p 10 --timeout 0 urgent && $QUOIT dump q | $QUOIT load new").ok();
    assert_eq!(rig.bodies("new"), ["urgent", "a", "b", "c"]);
}

#[test]
fn a_load_that_does_not_fit_says_how_to_go_on() {
    let rig = Rig::new();
    rig.feed("push q", numbers(10)).ok();
    rig.run("create small --capacity 6 --heap 1KiB --max-attempts 3").ok();
    let dump = rig.run("dump q").ok();
    let ran = rig.feed("load small", &dump);
    ran.ends(4, "keeps its own settings").ends(4, "line 9: the queue is full").ends(4, "loaded 6 messages");
    ran.ends(4, "`--skip 6`");
    let first = rig.run("take small --all").ok();
    rig.feed("load small --skip 6", &dump).ends(0, "loaded 4 messages");
    assert_eq!(first + &rig.run("take small --all").ok(), numbers(10));
}

#[test]
fn a_dump_that_is_cut_garbled_or_newer_is_noticed() {
    let rig = Rig::new();
    rig.run("push q a b c").ok();
    let dump = rig.run("dump q").ok();
    let start = dump.split_inclusive('\n').take(4).collect::<String>();
    rig.feed("load cut", &start).ends(1, "cut short after line 4: loaded 2 messages");
    rig.feed("load torn", &dump[..start.len() + 20]).ends(1, "line 5: ").ends(1, "loaded 2 messages");
    rig.feed("load newer", dump.replace("\"version\":1", "\"version\":2")).ends(1, "version 2");
    rig.feed("load newer", "not a dump").ends(1, "line 1: expected a JSON object");
    assert!(!rig.path("newer").exists());
    rig.feed("load saved", format!("\u{feff}{}", dump.replace('\n', "\r\n\r\n"))).ends(0, "loaded 3");
}

#[test]
fn one_queue_can_be_carried_to_another_name() {
    let rig = Rig::with("--capacity 9 --heap 1KiB -q a -q b");
    rig.shell("$QUOIT push q -q a x && $QUOIT push q -q b y && $QUOIT dump q -q b > d").ok();
    rig.run("load q -q c --file d").ok();
    assert_eq!(rig.bodies("q -q c"), ["y"]);
}

#[test]
fn large_stores_show_progress() {
    let rig = Rig::with("--capacity 50000 --slot-size 128 --heap 1KiB");
    rig.feed("push q", numbers(50_000)).ok();
    rig.run("check q").ends(0, "checking: 50%");
    let dump = rig.run("dump q").ends(0, "dumping: 50%").text();
    rig.feed("load new", dump).ends(0, "loading: 50%");
    assert!(rig.run("take new --all").ok() == numbers(50_000));
}

fn ids(lines: &[Value]) -> Vec<String> {
    lines.iter().filter_map(|line| Some(line.get("id")?.as_str()?.into())).collect()
}

#[test]
fn a_busy_store_is_dumped_and_listed_with_each_message_once() {
    let rig = Rig::with("--capacity 3000 --heap 1MiB -q default -q other --max-attempts unlimited");
    let all: HashSet<String> = rig.feed("push q", numbers(2000)).ok().lines().map(String::from).collect();
    let queues = rig.queue().store().queues().unwrap();
    for (command, forwards) in [("list q --json", false), ("dump q", true)] {
        let done = AtomicBool::new(false);
        let stir = || {
            let consumers = [0, 1].map(|at| queues[at].consumer("c").unwrap());
            for turn in (0..).take_while(|_| !done.load(Ordering::Relaxed)) {
                let Some(job) = consumers[turn % 2].try_take().unwrap() else { continue };
                match turn % 3 {
                    0 if forwards => job.forward(&queues[1 - turn % 2]).unwrap(),
                    1 => job.requeue_after(Duration::from_millis(1)).unwrap(),
                    _ => job.requeue().unwrap(),
                }
            }
        };
        let runs = std::thread::scope(|scope| {
            scope.spawn(stir);
            let runs = [(); 3].map(|()| rig.run(command));
            done.store(true, Ordering::Relaxed);
            runs
        });
        for found in runs.map(|ran| ids(&ran.json())) {
            assert_eq!(found.len(), all.len());
            assert!(found.into_iter().collect::<HashSet<_>>() == all);
        }
    }
}

#[test]
fn a_retry_of_a_fifo_queue_is_loaded_at_the_front() {
    let rig = Rig::with("--capacity 9 --heap 64KiB --fifo");
    rig.run("push q debit close").ok();
    rig.queue().consumer("c").unwrap().take().unwrap().retry_after(Duration::from_secs(999), "down").unwrap();
    rig.shell("$QUOIT dump q | $QUOIT load new").ok();
    assert_eq!(rig.run("take new --all").ok(), "debit\nclose\n");
}

#[test]
fn an_id_is_kept_unless_the_store_has_it() {
    let rig = Rig::new();
    let pushed = rig.run("push q a b").ok();
    let (pushed, dump): (Vec<&str>, _) = (pushed.lines().collect(), rig.run("dump q").ok());
    rig.run("take q").ok();
    rig.feed("load q", &dump).ends(0, "1 message got a new id");
    let found = ids(&rig.run("list q --json").json());
    assert_eq!([&found[0], &found[1]], [pushed[1], pushed[0]]);
    assert!(!pushed.contains(&&*found[2]));
    rig.run(&format!("remove q {}", pushed[0])).ok();
    assert_eq!(rig.bodies("q"), ["b", "b"]);
    rig.feed("load new", dump.repeat(2)).ends(0, "2 messages got a new id");
}

#[test]
fn a_message_that_has_expired_since_the_dump_is_skipped_and_counted() {
    let rig = Rig::new();
    rig.shell("$QUOIT push q a && $QUOIT push q --ttl 1h b c && $QUOIT push q d e").ok();
    let mut lines = rig.run("dump q").json();
    lines.iter_mut().filter_map(|line| line.get_mut("expires_at")).for_each(|end| *end = json!(1_700_000_000_000_u64));
    let dump: String = lines.iter().map(|line| format!("{line}\n")).collect();
    rig.feed("load new", &dump).ends(0, "skipped 2 messages that expired").ends(0, "loaded 3 messages");
    assert_eq!(rig.bodies("new"), ["a", "d", "e"]);
    rig.run("create small --capacity 2 --heap 1KiB").ok();
    rig.feed("load small", &dump).ends(4, "`--skip 4`");
}

#[test]
fn a_store_on_a_disk_can_be_carried_into_memory() {
    let rig = Rig::new();
    rig.queue().producer().unwrap().push("a").unwrap();
    let Some(ran) = rig.with_tmpfs("16m", "$QUOIT dump q | $QUOIT load small/q && $QUOIT take small/q") else { return };
    assert_eq!(ran.ends(0, "1 message became transient").text(), "a\n");
}

#[test]
fn a_dump_of_the_first_release_loads() {
    let dump = concat!(
        r#"{"store":{"version":1,"capacity":9,"slot_size":256,"heap":65536,"messages":1}}"#,
        "\n",
        r#"{"queue":{"name":"default","fifo":false,"max_attempts":10,"lease_ms":null}}"#,
        "\n",
        r#"{"id":"2edfca889babdb000000000001000003","body":"a","priority":5,"destination":"default","#,
        r#""born_timestamp":1790000000000,"born_host":"h","queue_timestamp":1790000000000,"delivery_count":1,"#,
        r#""requeue_count":1,"persistent":false,"key":null,"properties":{},"note":"n","state":"ready","#,
        r#""holder":null,"reason":null}"#,
        "\n",
        r#"{"end":{"messages":1}}"#,
    );
    let rig = Rig::empty();
    rig.feed("load q", dump).ends(0, "loaded 1 message");
    let loaded = &rig.run("list q --json").json()[0];
    let found = ["id", "note", "persistent", "born_timestamp"].map(|field| &loaded[field]);
    assert_eq!(json!(found), json!(["2edfca889babdb000000000001000003", "n", false, 1_790_000_000_000_u64]));
}

#[test]
fn a_store_that_cannot_be_written_can_be_looked_at() {
    let rig = Rig::new();
    if !rig.shell("unshare -Urm true").status.success() {
        return crate::skip::not_tested("this machine forbids private mounts");
    }
    let held = one_of_each(&rig, "worker");
    rig.shell("cp q copy && chmod 0444 copy && cp copy before && mkdir ro").ok();
    let dump = essence(&rig, "q");
    // The second has no capabilities, so that even root may only read.
    let mounted = "unshare -Urm sh -c 'mount --bind . ro && mount -o remount,bind,ro ro && cd ro && \"$@\"' -";
    for (wrapper, store) in [(mounted, "q"), (mounted, "copy"), ("unshare -U", "copy")] {
        let run = |words: &str| rig.shell(&format!("{wrapper} $QUOIT {words} {store}"));
        assert_eq!(run("dump").json()[1..], dump);
        assert_eq!(run("list --json").json(), rig.run("list q --json").json());
        assert_eq!(run("stats --json").json()[0]["used"], 4);
        assert!(run("check").ok().starts_with("ok: 4 messages"));
        run("take").ends(1, if wrapper == mounted { "Read-only file system" } else { "Permission denied" });
    }
    rig.shell("cmp copy before && unshare -U $QUOIT dump copy | $QUOIT load new").ok();
    assert_eq!(rig.path("new").metadata().unwrap().mode() & 0o777, 0o644);
    held.finish().unwrap();
}

#[test]
fn the_dump_of_a_full_heap_of_dead_letters_loads_with_no_sizes_given() {
    // The ids of the longer bodies take a further block each.
    for (len, grows) in [(4000, false), (4096, true)] {
        let rig = Rig::with("--capacity 1000 --heap 1MiB");
        let queue = rig.queue();
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("worker").unwrap());
        (0..256).for_each(|_| _ = producer.try_push(Message::from(vec![b'x'; len]).transient()).unwrap());
        (0..256).for_each(|_| consumer.take().unwrap().dead_letter("a reason. ".repeat(30)).unwrap());
        rig.feed("load new", rig.run("dump q").text()).ends(0, "loaded 256 messages");
        let notes = |store: &Store| -> Vec<String> {
            store.messages().unwrap().map(|letter| letter.note().unwrap()[..100].into()).collect()
        };
        let new = Store::open(rig.path("new")).unwrap();
        assert_eq!((notes(&new), new.heap_size() > 1 << 20), (notes(queue.store()), grows));
    }
}
