//! `work` as init systems, containers, terminals and wrappers start and stop it. `run` shares all of this code.

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::thread::sleep;
use std::time::Duration;

use quoit::{Message, State};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::jobs::{
    WAITS, counts, finished, hear_hang_ups, is_alive, lines, read, reason, result_of, start, work_off, worker,
};
use crate::rig::{PATIENCE, QUOIT, Ran, Rig, Running, numbers, state, until};
use crate::tmux::Tmux;

/// A store with the message `a`.
fn one_job(flags: &str) -> Rig {
    let rig = Rig::with(&format!("--capacity 10 --heap 1MiB {flags}"));
    rig.run("push q a").ok();
    rig
}

/// Starts a shell script in the background. `$QUOIT` is the binary, and `$JOB` is `job`.
fn wrapped(rig: &Rig, script: &str, job: &str) -> Running {
    Running(
        hear_hang_ups(&mut rig.program("bash"))
            .args(["-c", script])
            .env("QUOIT", QUOIT)
            .env("JOB", job)
            .spawn()
            .unwrap(),
    )
}

fn signal_group(leader: &str, signal: Signal) {
    kill_process_group(Pid::from_raw(leader.parse().unwrap()).unwrap(), signal).unwrap();
}

fn is_stopped(pid: &str) -> bool {
    state(pid) == Some('T')
}

fn go(rig: &Rig) {
    fs::write(rig.path("go"), "").unwrap();
}

#[test]
fn output_is_read_to_its_end() {
    let rig = Rig::new();
    rig.feed("push q", numbers(40)).ok();
    let tee = rig.shell("$QUOIT work q -j 4 --until-empty --print -- bash -c 'exec > >(tee -a log); echo done'");
    assert_eq!(tee.ok(), "done\n".repeat(40));
    let late = "echo early; setsid sh -c 'sleep 0.5; echo late' &";
    assert_eq!(result_of(&rig, Message::new("a"), "", late), finished("early\nlate\n"));
}

#[test]
fn a_process_that_holds_the_output_is_subject_to_the_time_limit() {
    let rig = one_job("");
    work_off(&rig, "--time-limit 1s --retry 0*1s", "sleep 600 & echo $! > pid").ok();
    assert_eq!(reason(&rig), "passed its time limit of 1s, as a process that it started held its output open");
    until(|| !is_alive(read(&rig, "pid").trim()));
}

#[test]
fn a_failed_try_leaves_nothing_beside_the_retry() {
    // `timeout` moves to a process group of its own.
    let first = "trap '' TERM; sleep 600 & echo $! >> pids; timeout 600 sleep 600 & echo $! >> pids; exit 1";
    for first in [first.into(), first.replace("exit 1", "exit 75")] {
        let rig = one_job("");
        let script = format!("[ -e pids ] || {{ {first}; }}; echo >> retried; {WAITS}");
        let _worker = start(&rig, "--retry 0s", &script);
        lines(&rig, "retried", 1);
        until(|| !lines(&rig, "pids", 2).iter().any(|pid| is_alive(pid)));
    }
}

#[test]
fn children_that_close_their_descriptors_die_with_the_worker() {
    let rig = Rig::new();
    rig.feed("push q", numbers(6)).ok();
    let script = "for fd in $(seq 3 99); do eval \"exec $fd>&-\"; done; sleep 600 & echo $! >> pids; wait";
    let worker = wrapped(&rig, "exec $QUOIT work q -j 6 -- bash -c \"$JOB\"", script);
    let pids = lines(&rig, "pids", 6);
    drop(worker);
    until(|| !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_stalled_reader_does_not_make_a_job_run_twice() {
    let rig = one_job("--lease 1s");
    let script = "echo >> runs; head -c 100000 /dev/zero >&2; head -c 100000 /dev/zero";
    let mut worker = start(&rig, "--until-empty --print", script);
    lines(&rig, "runs", 1);
    sleep(Duration::from_millis(2500));
    let (mut stdout, mut stderr) = (worker.0.stdout.take().unwrap(), worker.0.stderr.take().unwrap());
    let errors = std::thread::spawn(move || stderr.read_to_end(&mut Vec::new()).unwrap());
    assert_eq!((stdout.read_to_end(&mut Vec::new()).unwrap(), errors.join().unwrap()), (100_001, 100_000));
    assert!(worker.wait().success());
    assert_eq!(read(&rig, "runs"), "\n");
}

#[test]
fn signals_are_obeyed_while_nobody_reads() {
    let rig = one_job("");
    let mut worker = start(&rig, "", "head -c 100000 /dev/zero >&2");
    until(|| rig.bodies("q").is_empty());
    worker.signal(Signal::TERM);
    assert!(worker.wait().success());

    rig.run("push q a").ok();
    let mut worker = start(&rig, "", "head -c 100000 /dev/zero >&2; echo >> started; cat /dev/zero >&2");
    lines(&rig, "started", 1);
    worker.signal(Signal::QUIT);
    assert_eq!((worker.wait().code(), counts(&rig, State::Ready)), (Some(1), vec![(1, 0)]));

    let mut worker = start(&rig, "--print", "head -c 100000 /dev/zero");
    worker.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    worker.signal(Signal::QUIT);
    assert_eq!((worker.wait().code(), counts(&rig, State::Ready)), (Some(1), vec![(2, 0)]));
}

#[test]
fn no_job_is_run_for_a_reader_that_has_gone_and_no_result_is_lost() {
    let rig = Rig::new();
    rig.run("push q a b").ok();
    for redirection in [">&-", ">/dev/full"] {
        rig.shell(&format!("$QUOIT work q --print -- touch ran {redirection}")).ends(1, "standard output");
    }
    assert!(!rig.path("ran").exists());

    let lose_reader = || {
        let mut worker = start(&rig, "--print", &format!("{WAITS}; echo precious"));
        lines(&rig, "started", 1);
        drop(worker.0.stdout.take());
        go(&rig);
        assert_eq!((worker.wait().code(), read(&rig, "started").lines().count()), (Some(1), 1));
        rig.shell("rm started go").ok();
    };
    lose_reader();
    assert_eq!(rig.bodies("q --state ready"), ["a", "b"]);
    assert!(counts(&rig, State::Ready).iter().all(|counts| counts.1 == 0));

    let ticket = rig.queue().producer().unwrap().submit(Message::new("awaited").priority(9)).unwrap();
    lose_reader();
    assert_eq!(ticket.wait_timeout(PATIENCE).unwrap(), finished("precious\n"));
}

#[test]
fn closed_and_non_blocking_streams_do_no_harm() {
    let script = "head -c 300000 /dev/zero >&2 && head -c 300000 /dev/zero";
    let rig = one_job("");
    rig.shell(&format!("$QUOIT work q --until-empty --retry '0*1s' -- sh -c '{script}' <&- >&- 2>&-")).ok();
    rig.run("push q a").ok();
    let mut deaf = start(&rig, "--until-empty --retry 0*1s", script);
    drop(deaf.0.stderr.take());
    assert!(deaf.wait().success() && rig.bodies("q").is_empty());

    rig.run("push q a").ok();
    let (mut reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let both = (writer.try_clone().unwrap(), writer);
    let mut worker =
        Running(worker(&rig, "--until-empty --print", script).stdout(both.0).stderr(both.1).spawn().unwrap());
    sleep(Duration::from_millis(300));
    assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 600_001);
    assert!(worker.wait().success());
}

#[test]
fn a_shutdown_that_reaches_the_job_too_is_no_failure() {
    for (trap, lead) in [("", 0), ("", 200), ("trap 'exit 143' TERM", 200), ("trap 'sleep 0.5; exit 1' TERM", 0)] {
        let rig = one_job("--max-attempts 1");
        let mut worker = start(&rig, "", &format!("{trap}\n{WAITS}"));
        signal_group(&lines(&rig, "started", 1)[0], Signal::TERM);
        sleep(Duration::from_millis(lead));
        worker.signal(Signal::TERM);
        assert!(worker.wait().success());
        assert_eq!(counts(&rig, State::Ready), [(1, 0)], "{trap} {lead}");
    }
}

#[test]
fn a_job_that_alone_is_terminated_has_failed() {
    let rig = one_job("");
    work_off(&rig, "--retry 0*1s", "kill $$").ok();
    assert_eq!(reason(&rig), "killed by signal 15");
}

#[test]
fn the_double_signal_of_timeout_is_one_request() {
    let rig = one_job("");
    let mut worker = wrapped(&rig, "exec timeout 600 $QUOIT work q -- sh -c \"$JOB\" 2>log", WAITS);
    lines(&rig, "started", 1);
    worker.signal(Signal::TERM);
    until(|| read(&rig, "log").contains("a second signal"));
    go(&rig);
    assert!(worker.wait().success() && rig.bodies("q").is_empty());
}

#[test]
fn hang_ups_never_end_a_job_and_nohup_is_obeyed() {
    for (wrapper, left) in [("", 1), ("nohup", 0)] {
        let rig = one_job("");
        rig.run("push q b").ok();
        let mut worker = wrapped(&rig, &format!("exec {wrapper} $QUOIT work q --until-empty -- sh -c \"$JOB\""), WAITS);
        lines(&rig, "started", 1);
        for _ in 0..2 {
            worker.signal(Signal::HUP);
            sleep(Duration::from_millis(300));
        }
        go(&rig);
        assert!(worker.wait().success());
        assert_eq!(counts(&rig, State::Ready), vec![(0, 0); left]);
    }
}

#[test]
fn ignored_and_blocked_signals_trouble_neither_worker_nor_job() {
    let rig = Rig::new();
    let mut command = rig.command("work q -- grep -E ^Sig(Blk|Ign) /proc/self/status");
    let deafen = || {
        // SAFETY: these calls install no code, touch only `all`, and are safe between a fork and an exec.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            (1..32).for_each(|signal| _ = libc::signal(signal, libc::SIG_IGN));
        }
        Ok(())
    };
    // SAFETY: see above.
    let mut worker = Running(unsafe { command.pre_exec(deafen) }.spawn().unwrap());
    let masks = rig.run("push q a --result").ok();
    // The C library keeps signals 32 and 33 to itself.
    let masks = masks.lines().map(|line| u64::from_str_radix(line[7..].trim(), 16).unwrap() & !(3 << 31));
    assert_eq!(masks.collect::<Vec<_>>(), [0, 0]);
    worker.signal(Signal::TERM);
    assert!(worker.wait().success() && rig.bodies("q").is_empty());
}

#[test]
fn the_children_of_a_wrapper_are_reaped() {
    let rig = one_job("");
    let mut worker = wrapped(&rig, "sh -c \"$JOB\" & exec $QUOIT work q -- true", WAITS);
    let stray = format!("/proc/{}", lines(&rig, "started", 1)[0]);
    until(|| rig.bodies("q").is_empty());
    go(&rig);
    until(|| !fs::exists(&stray).unwrap());
    worker.signal(Signal::TERM);
    assert!(worker.wait().success());
}

#[test]
fn as_a_container_s_first_process_it_reaps_orphans_and_stops() {
    let rig = Rig::new();
    if !rig.shell("unshare -Urpf --mount-proc true").status.success() {
        return crate::skip::not_tested("PID namespaces are forbidden here");
    }
    rig.run("push q a b c last").ok();
    let job = "[ $(cat) = last ] || { sleep 600 & sleep 600 & wait; }
               while grep -qs ') Z ' /proc/[0-9]*/stat; do sleep 0.02; done; echo $PPID; kill 1";
    let mut command = rig.program("unshare");
    command.args(["-Urpf", "--mount-proc", QUOIT]);
    command.args("work q --print --retry 0*1s --time-limit 1s -- sh -c".split(' ')).arg(job);
    assert_eq!(Ran::of(&mut command, b"").ok(), "1\n");
    assert_eq!(counts(&rig, State::Dead).len(), 3);
}

#[test]
fn too_many_jobs_for_the_limit_on_open_files_are_refused_at_start() {
    let rig = Rig::new();
    rig.feed("push q", numbers(40)).ok();
    let refused = rig.shell("ulimit -n 200; $QUOIT work q -j 40 -- true");
    let most = refused.ends(1, "the limit on open files is 200").stderr.trim().rsplit(' ').next().unwrap().to_owned();
    assert_eq!(counts(&rig, State::Ready), [(0, 0); 40]);

    // Each waits until as many run as may.
    for (limit, jobs) in [("-n 200", &*most), ("-Sn 100", "40")] {
        let job = format!("echo >> running; until [ $(wc -l < running) -ge {jobs} ]; do sleep 0.2; done; ulimit -n");
        let printed =
            rig.shell(&format!("ulimit {limit}; $QUOIT work q -j {jobs} --until-empty --print -- sh -c '{job}'"));
        assert_eq!(printed.ok(), format!("{}\n", &limit[limit.len() - 3..]).repeat(40));
        fs::remove_file(rig.path("running")).unwrap();
        rig.feed("push q", numbers(40)).ok();
    }
}

#[test]
fn on_a_terminal_ctrl_z_suspends_the_jobs_and_ctrl_c_lets_them_finish() {
    let rig = one_job("");
    rig.run("push q b").ok();
    // It forks nothing, as a shell that is stopped in `vfork` does not show as stopped.
    rig.shell("mkfifo gate; echo 'echo $$ $PPID >> started; read word < gate' > job.sh").ok();
    let tmux = Tmux::new(&rig, 120, 24);
    tmux.enter("quoit work q --time-limit 3s -- sh job.sh");
    let pids = lines(&rig, "started", 1).remove(0);
    tmux.press("C-z");
    until(|| pids.split(' ').all(is_stopped));
    sleep(Duration::from_secs(3));
    tmux.enter("fg; echo status $?");
    until(|| !pids.split(' ').any(is_stopped));
    tmux.press("C-c");
    tmux.shows("a second signal");
    assert_eq!(counts(&rig, State::InFlight), [(1, 0)]);
    fs::write(rig.path("gate"), "\n").unwrap();
    tmux.shows("status 0");
    assert_eq!(rig.bodies("q"), ["b"]);
}

#[test]
fn a_job_that_asks_the_terminal_fails_instead_of_hanging() {
    let rig = one_job("--max-attempts 1");
    let tmux = Tmux::new(&rig, 120, 24);
    tmux.enter("stty tostop; quoit work q --until-empty -- sh -c 'read answer < /dev/tty' & wait $!; echo status $?");
    tmux.shows("status 0");
    assert!(reason(&rig).contains("/dev/tty"));
}
