use std::fs;
use std::time::{Duration, Instant};

use quoit::{Message, Outcome, Pinning, State};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::jobs::{WAITS, counts, finished, is_alive, lines, read, reason, result_of, start, work_off, worker};
use crate::rig::{PATIENCE, Ran, Rig, Running, until};

#[test]
fn the_body_goes_in_whole_and_the_output_is_the_result() {
    let rig = Rig::new();
    let long: Vec<u8> = (0..300_000_u32).map(|number| (number % 251) as u8).collect();
    for body in [&long[..], b"", b"a\r\n\0\xff"] {
        assert!(result_of(&rig, Message::new(body), "", "cat") == finished(body));
    }
    assert_eq!(result_of(&rig, Message::new(&long), "", "echo unread"), finished("unread\n"));
    rig.run("push q one two").ok();
    assert_eq!(work_off(&rig, "--print", "tr a-z A-Z; echo; echo log >&2").ends(0, "log\nlog\n").text(), "ONE\nTWO\n");
    rig.run("push q one two").ok();
    assert_eq!(work_off(&rig, "--print", "tr a-z A-Z").ok(), "ONE\nTWO\n");
}

#[test]
fn standard_input_is_a_sealed_memfd() {
    let script = "readlink /proc/$$/fd/0; (echo x >&0) 2>/dev/null || (: > /proc/self/fd/0) 2>/dev/null || cat";
    let result = result_of(&Rig::new(), Message::new("intact"), "", script);
    assert_eq!(result, finished("/memfd:quoit-body (deleted)\nintact"));
}

#[test]
fn headers_are_in_the_environment_and_no_shell_reads_anything() {
    let rig = Rig::new();
    let text = "$(touch made); `touch made`";
    let message =
        Message::new(text).key(text).priority(8).trace_id("t\0").property("mime-type=", text).property("n", 3);
    let id = rig.queue().producer().unwrap().push(message).unwrap();
    let mut env = rig.command("work q --until-empty --print -- env");
    env.env("QUOIT_CORRELATION_ID", "stale").env("QUOIT_PROP_OLD", "stale").env("QUOIT_MINE", "kept");
    let env = Ran::of(&mut env, b"").ok();
    for line in [
        &format!("QUOIT_ID={id}"),
        "QUOIT_ATTEMPT=1",
        "QUOIT_DESTINATION=default",
        "QUOIT_PRIORITY=8",
        &format!("QUOIT_KEY={text}"),
        "QUOIT_TRACE_ID=t\u{fffd}",
        &format!("QUOIT_PROP_MIME_TYPE_={text}"),
        "QUOIT_PROP_N=3",
        &format!(r#"QUOIT_PROPERTIES={{"mime-type=":"{text}","n":3}}"#),
        "QUOIT_MINE=kept",
    ] {
        assert!(env.lines().any(|found| found == line), "{line}");
    }
    assert!(!env.contains("=stale"));

    rig.run("push q a").ok();
    assert_eq!(Ran::of(rig.command("work q --until-empty --print -- echo").arg(text), b"").ok(), format!("{text}\n"));
    assert!(!rig.path("made").exists());
}

#[test]
fn a_failure_retries_by_the_schedule_and_dies_with_the_end_of_standard_error() {
    let rig = Rig::with("--capacity 10 --heap 1MiB --max-attempts 2");
    rig.run("push q a").ok();
    let start = Instant::now();
    work_off(&rig, "--retry 3*50ms", "echo $QUOIT_ATTEMPT >> tries; seq 30000 >&2; echo disk on fire >&2; exit 3")
        .ends(0, "is a dead letter");
    assert!(start.elapsed() >= Duration::from_millis(150));
    assert_eq!((read(&rig, "tries"), counts(&rig, State::Dead)), ("1\n2\n3\n4\n".into(), vec![(4, 4)]));
    let reason = reason(&rig);
    assert!(reason.ends_with("29999\n30000\ndisk on fire") && reason.len() <= 1024, "{reason}");
}

#[test]
fn a_silent_failure_says_how_it_ended() {
    for (script, expected) in [("exit 9", "exit status 9"), ("echo ow >&2; kill -9 $$", "killed by signal 9: ow")] {
        let rig = Rig::new();
        rig.run("push q a").ok();
        work_off(&rig, "--retry 0*1s", script).ok();
        assert_eq!(reason(&rig), expected);
    }
}

#[test]
fn without_a_schedule_the_waits_grow_until_max_attempts() {
    let rig = Rig::new();
    let mut producer = rig.queue().producer().unwrap();
    for failures in [0, 1, 4, 8, 9] {
        producer.push(Message::new("a").counts(failures, failures)).unwrap();
    }
    let _worker =
        Running(worker(&rig, "", "exit 1").stderr(fs::File::create(rig.path("log")).unwrap()).spawn().unwrap());
    let expected = ["retry 1 in 1s", "retry 2 in 2s", "retry 5 in 16s", "retry 9 in 360s", "is a dead letter"];
    for (line, expected) in lines(&rig, "log", 5).iter().zip(expected) {
        assert!(line.contains(expected), "{line}");
    }
}

#[test]
fn exit_75_backs_off_without_counting_a_failure() {
    let rig = Rig::with("--capacity 10 --heap 1MiB --max-attempts 2");
    let start = Instant::now();
    let script = "[ $QUOIT_DELIVERY_COUNT = 5 ] || exit 75; printf $QUOIT_REQUEUE_COUNT/$QUOIT_ATTEMPT";
    assert_eq!(result_of(&rig, Message::new("a"), "--retry 50ms", script), finished("0/1"));
    assert!(start.elapsed() >= Duration::from_millis(200));
}

#[test]
fn too_much_output_takes_bounded_memory_and_never_passes_for_a_result() {
    let rig = Rig::new();
    let script = "head -c 300000000 /dev/zero; grep VmHWM /proc/$PPID/status > peak";
    let outcome = result_of(&rig, Message::new("a"), "", script);
    assert!(matches!(outcome, Outcome::Dead(_, Some(note)) if note.contains("too large: 300000000 bytes")));
    let peak_kib: u64 = read(&rig, "peak").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(peak_kib < 100_000, "{peak_kib}");

    rig.run("push q unawaited").ok();
    work_off(&rig, "", "head -c 3000000 /dev/zero").ok();
    assert_eq!(rig.bodies("q"), ["a"]);
}

#[test]
fn the_lease_is_renewed_even_while_nobody_reads_standard_error() {
    let rig = Rig::with("--capacity 10 --heap 1MiB --lease 1500ms");
    rig.run("push q a").ok();
    let _worker = start(&rig, "", "echo $$ >> started; head -c 1000000 /dev/zero >&2");
    lines(&rig, "started", 1);
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(counts(&rig, State::InFlight), [(1, 0)]);
}

#[test]
fn a_job_whose_message_is_removed_is_ended() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let mut worker = start(&rig, "--until-empty", WAITS);
    let pid = lines(&rig, "started", 1).remove(0);
    rig.run("remove q --all").ok();
    assert!(worker.wait().success() && !is_alive(&pid));
}

#[test]
fn the_time_limit_ends_the_whole_group_even_if_it_ignores_sigterm() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    work_off(&rig, "--time-limit 1s --retry 0*1s", "trap '' TERM; sleep 600 & echo $! > pid; wait").ok();
    assert_eq!(reason(&rig), "passed its time limit of 1s");
    until(|| !is_alive(read(&rig, "pid").trim()));
}

#[test]
fn what_a_finished_job_leaves_running_is_neither_awaited_nor_killed() {
    let rig = Rig::new();
    let script = "(for _ in $(seq 3000); do [ -e go ] && break; sleep 0.02; done; echo hi >&2; echo > done) >/dev/null & printf early";
    let log = fs::File::create(rig.path("log")).unwrap();
    let mut worker = Running(worker(&rig, "", script).stderr(log).spawn().unwrap());
    assert_eq!(rig.run("push q a --result").ok().trim(), "early");
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!((lines(&rig, "log", 1), lines(&rig, "done", 1).len()), (vec!["hi".into()], 1));

    let script = "sleep 600 >/dev/null 2>&1 & echo $! > pid";
    worker.signal(Signal::TERM);
    assert!(worker.wait().success());
    assert_eq!(result_of(&rig, Message::new("a"), "", script), finished(""));
    let pid = lines(&rig, "pid", 1).remove(0);
    assert!(is_alive(&pid));
    rig.shell(&format!("kill {pid}")).ok();
}

/// Starts two jobs of three, sends the first signal to the worker's process group, and waits until it is heard.
fn interrupted(rig: &Rig, signal: Signal) -> (Running, Vec<String>) {
    use std::os::unix::process::CommandExt;
    rig.run("push q a b c").ok();
    let log = fs::File::create(rig.path("log")).unwrap();
    let worker = Running(worker(rig, "-j 2", WAITS).process_group(0).stderr(log).spawn().unwrap());
    let pids = lines(rig, "started", 2);
    kill_process_group(Pid::from_child(&worker.0), signal).unwrap();
    until(|| read(rig, "log").contains("a second signal"));
    (worker, pids)
}

#[test]
fn the_first_signal_lets_running_jobs_finish() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let rig = Rig::new();
        let (mut worker, pids) = interrupted(&rig, signal);
        assert!(pids.iter().all(|pid| is_alive(pid)));
        fs::write(rig.path("go"), "").unwrap();
        assert!(worker.wait().success());
        assert_eq!((rig.bodies("q"), counts(&rig, State::Ready)), (vec!["c".into()], vec![(0, 0)]));
    }
}

#[test]
fn the_second_signal_ends_them_and_releases_their_messages() {
    let rig = Rig::new();
    let (mut worker, pids) = interrupted(&rig, Signal::TERM);
    worker.signal(Signal::INT);
    assert_eq!(worker.wait().code(), Some(1));
    assert!(read(&rig, "log").contains("released 2 messages") && !pids.iter().any(|pid| is_alive(pid)));
    assert_eq!(rig.bodies("q"), ["a", "b", "c"]);
    assert_eq!(counts(&rig, State::Ready), [(1, 0), (1, 0), (0, 0)]);
}

#[test]
fn the_child_and_its_children_die_with_the_worker() {
    let rig = Rig::new();
    rig.run("push q a").ok();
    let worker = start(&rig, "", "sleep 600 & echo $! >> pids; echo $$ >> pids; wait");
    let pids = lines(&rig, "pids", 2);
    drop(worker);
    until(|| !pids.iter().any(|pid| is_alive(pid)));
    until(|| counts(&rig, State::Ready) == [(1, 1)]);
}

#[test]
fn a_command_that_cannot_start_releases_the_message_and_exits_1() {
    let rig = Rig::new();
    rig.run("push q a b").ok();
    rig.run("work q -- no-such-program").ends(1, "cannot start \"no-such-program\": No such file");
    rig.run("work q -- ./q").ends(1, "Permission denied");
    assert_eq!(counts(&rig, State::Ready), [(2, 0), (0, 0)]);
}

#[test]
fn headers_too_long_for_the_environment_fail_only_their_message() {
    let rig = Rig::new();
    rig.queue().producer().unwrap().push(Message::new("a").property("p", "\x01".repeat(60_000))).unwrap();
    rig.run("push q b").ok();
    let printed = work_off(&rig, "--retry 0*1s --print", "cat").ok();
    // With pages larger than 4 KiB, they do fit.
    assert!(printed == "a\nb\n" || (printed == "b\n" && reason(&rig).contains("do not fit in the environment")));
}

#[test]
fn until_empty_waits_for_what_is_delayed_or_held_by_others() {
    let rig = Rig::new();
    rig.run("push q held").ok();
    let held = rig.queue().consumer("other").unwrap().take().unwrap().into_owned();
    rig.run("push q delayed --delay 200ms").ok();
    let mut worker = start(&rig, "--until-empty", "cat >> seen; echo >> seen");
    lines(&rig, "seen", 1);
    std::thread::sleep(Duration::from_millis(200));
    held.release().unwrap();
    assert!(worker.wait().success());
    assert_eq!(read(&rig, "seen"), "delayed\nheld\n");
}

#[test]
fn commands_run_on_their_worker_s_cpu() {
    let (rig, cpu) = (Rig::new(), Pinning::allowed().pop().unwrap());
    let result =
        result_of(&rig, Message::new("a"), &format!("--pin {cpu}"), "grep Cpus_allowed_list /proc/self/status");
    assert_eq!(result, finished(format!("Cpus_allowed_list:\t{cpu}\n")));
    rig.run("work q --pin 1023 -- true").ends(1, "cannot pin to CPU 1023");
}

#[test]
fn mistakes_in_the_arguments_are_refused() {
    let rig = Rig::new();
    rig.run("work q").ends(2, "<CMD>");
    rig.run("work q -j 0 -- true").ends(2, "--jobs");
    rig.run("work q --retry 36invalid -- true").ends(2, "not one of the units");
    rig.run("work q --retry -1s -- true").ends(2, "whole number");
    rig.run("work q --time-limit 0 -- true").ends(2, "more than zero");
    rig.run("work q --pin some -- true").ends(2, "list of CPUs");
    let too_many = "cannot run 100000 jobs at once: each job takes a peer, and too few of the store's 256 peers";
    rig.run("work q -j 100000 -- true").ends(1, too_many);
    rig.run("work q -q other -- true").ends(1, "there is no queue \"other\"");
    rig.run("work missing -- true").ends(1, "quoit create missing");
}

#[test]
fn neither_a_failure_nor_exit_75_reorders_a_fifo_queue() {
    for (flags, status) in [("", 1), ("--retry 50ms", 1), ("--retry 50ms", 75)] {
        let rig = Rig::with("--capacity 10 --heap 1MiB --fifo");
        rig.run("push q debit close").ok();
        let script = format!("echo $(cat) >> order; [ -e tried ] || {{ : > tried; exit {status}; }}");
        work_off(&rig, flags, &script).ok();
        assert_eq!(read(&rig, "order"), "debit\ndebit\nclose\n", "{flags} {status}");
    }
}

#[test]
fn large_jobs_on_a_full_heap_run_once_and_their_results_arrive() {
    let step = "{ run = ['sh', 'job.sh'], output = 'result', then = 'finish' }";
    for words in ["work q --until-empty -- sh job.sh", "run p.toml --until-empty"] {
        let rig = Rig::with("--capacity 100 --heap 16MiB");
        fs::write(rig.path("job.sh"), "echo >> runs; head -c 2097152").unwrap();
        fs::write(rig.path("p.toml"), format!("store = 'q'\nprocessor.default.step = [{step}]")).unwrap();
        let mut producer = rig.queue().producer().unwrap();
        let tickets = [1, 2, 3].map(|byte| (byte, producer.submit(vec![byte; 5 << 20]).unwrap()));
        rig.run(words).ok();
        for (byte, ticket) in tickets {
            assert!(ticket.wait_timeout(PATIENCE).unwrap() == finished(vec![byte; 2 << 20]), "{words}");
        }
        assert_eq!(read(&rig, "runs").len(), 3);
    }
}

#[test]
fn a_result_may_take_the_room_of_its_body() {
    let body = vec![7; 900_000];
    assert!(result_of(&Rig::new(), Message::new(&body), "", "cat") == finished(body));
}
