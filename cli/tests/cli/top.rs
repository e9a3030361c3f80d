//! `top`, in tmux.

use std::fs;

use quoit::Message;
use rustix::process::{Pid, Signal, kill_process};

use crate::inspect::{CONTROLS, one_of_each};
use crate::rig::{Rig, numbers, until};
use crate::tmux::Tmux;

/// Starts `top q`, and notes its process id and the terminal's modes. Its status is shown when it ends.
fn start(tmux: &Tmux, flags: &str) {
    let top = format!("sh -c 'echo $$ >pid; exec quoit top q --interval 100ms {flags}'");
    tmux.enter(&format!("clear; stty -g >before; {top}; s=$?; stty -g >after; echo status $s."));
    tmux.shows("QUEUE READY");
}

fn top(rig: &Rig, flags: &str) -> Tmux {
    let tmux = Tmux::new(rig, 80, 24);
    start(&tmux, flags);
    tmux
}

fn pid(rig: &Rig) -> Pid {
    Pid::from_raw(fs::read_to_string(rig.path("pid")).unwrap().trim().parse().unwrap()).unwrap()
}

#[track_caller]
fn assert_restored(rig: &Rig, tmux: &Tmux, status: u8) {
    tmux.shows(&format!("status {status}."));
    assert_eq!(tmux.ask("#{alternate_on} #{cursor_flag}"), "0 1");
    assert_eq!(fs::read(rig.path("before")).unwrap(), fs::read(rig.path("after")).unwrap());
    tmux.enter("clear");
    tmux.until(|screen| !screen.contains("status"));
}

#[test]
fn it_shows_depths_holders_and_dead_letters_as_they_change() {
    let rig = Rig::new();
    let held = one_of_each(&rig, "worker-1");
    rig.run("push q -p 9 a b c").ok();
    let tmux = top(&rig, "");
    for text in ["7 of 1000 used", "> default 4 1 1 1 0 0 ", "p10 0 p5 1 █", "p9 3 █", "dead 0 no good"] {
        tmux.shows(text);
    }
    let holder = format!("worker-1 {} 1 ", std::process::id());
    tmux.until(|screen| screen.lines().any(|line| line.starts_with(&holder) && line.ends_with("s in-flight")));

    held.dead_letter("worse").unwrap();
    let screen = tmux
        .until(|screen| screen.contains("nothing is held") && screen.contains("worse") && screen.contains("no good"));
    assert!(screen.find("worse") < screen.find("no good"), "{screen}");
    rig.run("take q --all").ok();
    tmux.shows("> default 0 1 0 2 0 0 -");
}

#[test]
fn it_shows_groups_keys_and_progress_as_text() {
    let rig = Rig::with("--capacity 1000 --fair");
    rig.run("resize q --keys 100").ok();
    rig.run("push q --group a\x1b[2J job").ok();
    let held = rig.queue().consumer("worker").unwrap().take().unwrap().into_owned();
    let tmux = top(&rig, "");
    for (text, shown) in [("1 of 2", "1 of 2"), ("\x1b[H", r"\x1b[H")] {
        held.progress_with(text).unwrap();
        let screen = tmux.shows(&format!(r"[{shown}] (a\x1b[2J) job"));
        assert!(screen.contains("keys 1/100") && screen.contains("fair, persistent"), "{screen}");
    }
}

#[test]
fn rates_show_traffic_that_leaves_no_backlog() {
    let rig = Rig::new();
    let tmux = top(&rig, "");
    tmux.until(|screen| screen.matches("peak 0").count() == 3 && screen.contains("in/s 0"));
    let (mut producer, consumer) = (rig.queue().producer().unwrap(), rig.queue().consumer("c").unwrap());
    for _ in 0..1000 {
        producer.push("a").unwrap();
        consumer.take().unwrap().finish().unwrap();
    }
    // The depth's peak may be 0 or 1.
    tmux.until(|screen| screen.matches("peak 0").count() <= 1 && screen.contains("in/s 0") && screen.contains('█'));
}

#[test]
fn it_writes_nothing_to_waiting_messages() {
    let rig = Rig::new();
    rig.feed("push q", numbers(500)).ok();
    let before = fs::read(rig.path("q")).unwrap();
    let tmux = top(&rig, "");
    tmux.shows("> default 500 0 0 0 0 0 ");
    // Its own entry in the table of peers is all that changes.
    let changed = |now: Vec<u8>| now.iter().zip(&before).filter(|(now, before)| now != before).count();
    assert!(changed(fs::read(rig.path("q")).unwrap()) < 16);
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    let rig = Rig::new();
    let tmux = Tmux::new(&rig, 80, 24);
    for key in ["q", "C-c"] {
        start(&tmux, "");
        assert_eq!(tmux.ask("#{alternate_on} #{cursor_flag}"), "1 0");
        tmux.press(key);
        assert_restored(&rig, &tmux, 0);
    }
    for signal in [Signal::TERM, Signal::INT] {
        start(&tmux, "");
        kill_process(pid(&rig), signal).unwrap();
        assert_restored(&rig, &tmux, 0);
    }
    start(&tmux, "");
    fs::remove_file(rig.path("q")).unwrap();
    tmux.shows("deleted");
    assert_restored(&rig, &tmux, 1);
}

#[test]
fn it_can_be_suspended_and_ends_with_its_terminal() {
    let rig = Rig::new();
    let tmux = top(&rig, "");
    tmux.press("C-z");
    tmux.shows("Stopped");
    assert_eq!(tmux.ask("#{alternate_on} #{cursor_flag}"), "0 1");
    tmux.enter("fg");
    tmux.shows("QUEUE READY");
    drop(tmux);
    let pid = pid(&rig).as_raw_nonzero().to_string();
    until(|| !crate::jobs::is_alive(&pid));
}

#[test]
fn many_queues_scroll_at_any_size() {
    let names: String = (0..60).map(|number| format!("-q queue{number} ")).collect();
    let rig = Rig::with(&format!("{names} --capacity 16 --heap 1KiB"));
    let tmux = top(&rig, "");
    for (key, selected) in [("Down", 1), ("j", 2), ("PageDown", 12), ("Up", 11), ("Home", 0), ("End", 59)] {
        tmux.press(key);
        tmux.until(|screen| {
            screen.contains(&format!("> queue{selected} ")) && screen.contains(&format!("History of queue{selected} "))
        });
    }
    tmux.resize(20, 3);
    tmux.until(|screen| screen.starts_with("QUEUE READY\n") && screen.contains("> queue59 0\n"));
    tmux.resize(1, 1);
    tmux.resize(160, 50);
    tmux.shows("FAILS ID REASON");
    rig.run("create q --if-missing -q late").ok();
    tmux.shows("queue 60 of 61");
    tmux.press("q");
    tmux.shows("status 0.");

    start(&tmux, "-q queue7");
    assert!(!tmux.shows("> queue7 ").contains("queue8"));
}

#[test]
fn control_characters_are_shown_as_text() {
    let rig = Rig::with("--capacity 16 --heap 1MiB");
    let (tmux, log) = (Tmux::new(&rig, 400, 24), rig.path("log"));
    let text = format!("\x1b]2;x\x07{CONTROLS}");
    let queue = rig.queue().store().create_queue(&text).unwrap();
    (0..2).for_each(|_| _ = queue.producer().unwrap().push(Message::new(&text).key(&text)).unwrap());
    let consumer = queue.consumer(&text).unwrap();
    consumer.take().unwrap().dead_letter(&text).unwrap();
    let _held = consumer.take().unwrap();

    start(&tmux, "");
    tmux.run(&["pipe-pane", &format!("cat >'{}'", log.display())]);
    tmux.press("End");
    // The queue twice, the holder, two bodies and the reason.
    tmux.until(|screen| screen.matches(r"\x1b]2;x\x07").count() == 6);
    tmux.press("C-l");
    tmux.press("q");
    let sent = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
    until(|| sent().contains("\x1b[?1049l"));
    let sent = sent().split("\x1b[?1049l").next().unwrap().to_owned();
    assert!(!sent.contains("\x1b]") && !sent.contains(|c| c != '\x1b' && CONTROLS.contains(c)), "{sent:?}");
}

#[test]
fn it_says_why_it_cannot_start() {
    let rig = Rig::new();
    assert_eq!(rig.run("top q").ends(1, "top needs a terminal").text(), "");
    rig.run("top missing").ends(1, "quoit create");
    rig.run("top q -q none").ends(1, "there is no queue");
    rig.run("top q --interval 0").ends(2, "100ms to 1h");
}

#[test]
fn it_shows_who_lags_most_first() {
    let rig = crate::topics::small();
    rig.shell("$QUOIT publish q -t t a b c && $QUOIT subscribe q -t t --as quick -n 2").ok();
    let _open = crate::topics::topic(&rig).subscriber("slow\x1b[H").unwrap();
    let tmux = top(&rig, "");
    let (slow, quick) = (format!(r"t 3 0 slow\x1b[H 3 0 {}", std::process::id()), "t 3 0 quick 1 0 -");
    let screen = tmux.until(|screen| screen.contains(&slow) && screen.contains(quick));
    assert!(screen.find(&slow) < screen.find(quick) && screen.contains("NEWEST DEAD"), "{screen}");

    tmux.press("q");
    tmux.shows("status 0.");
    tmux.enter("quoit top q -t t --interval 100ms");
    tmux.until(|screen| screen.contains(quick) && !screen.contains("QUEUE"));
    rig.run("delete q -t t --force").ok();
    tmux.shows("the topic is gone");
}
