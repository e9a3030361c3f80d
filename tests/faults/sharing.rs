//! Processes that share syncs, and leaders that stop, die or fail.

use std::os::unix::fs::FileExt;
use std::path::Path;

use quoit::format::header;
use quoit::format::round::Series;
use quoit::{Error, Message, Queue};

use crate::support::calls::is_sync;
use crate::support::*;

const WRITERS: usize = 3;

/// A body that fits its slot, and one that needs a sync of the whole file, each with the word for its rounds.
fn kinds() -> [(String, usize); 2] {
    [("x".into(), header::SLOT_ROUNDS), ("x".repeat(2000), header::FILE_ROUNDS)]
}

/// Pushes each line that it hears, and says how many syncs it made for that, or its error.
fn writer(path: &Path) {
    let mut producer = open(path).producer().unwrap();
    say("ready");
    loop {
        let (body, mut syncs) = (hear(), 0);
        let count = |call| {
            syncs += usize::from(is_sync(call));
            None
        };
        match calls::intercept(count, || producer.push(Message::new(&body))).unwrap() {
            Ok(_) => say(syncs),
            Err(error) => say(error),
        }
    }
}

/// Writers that have each made a sync since the last of them came.
fn writers(path: &Path) -> Vec<Child> {
    let mut writers: Vec<Child> = (0..WRITERS).map(|_| spawn(path, writer)).collect();
    writers.iter_mut().for_each(|writer| writer.expect("ready"));
    for writer in &mut writers {
        writer.tell("first");
        writer.expect("1");
    }
    writers
}

fn series(path: &Path, at: usize) -> Series {
    Series(word_at(path, at))
}

/// Has every writer push `body` during a sync of the test's own, which then ends with `errno`. Gives what each says.
fn push_during_a_sync(scratch: &Scratch, queue: &Queue, body: &str, errno: Option<i32>) -> Vec<String> {
    let mut producer = queue.producer().unwrap();
    let mut writers = writers(&scratch.path);
    let hold = |call| {
        if is_sync(call) {
            let before = sizes(queue).0;
            writers.iter_mut().for_each(|writer| writer.tell(body));
            eventually("all have pushed", || sizes(queue).0 == before + WRITERS);
            std::thread::sleep(ms(5));
        }
        errno.filter(|_| is_sync(call))
    };
    let pushed = calls::intercept(hold, || producer.push(body)).unwrap();
    assert_eq!(pushed.is_ok(), errno.is_none());
    writers.iter_mut().map(Child::line).collect()
}

#[test]
fn pushes_that_come_during_a_sync_share_the_next_across_processes() {
    let Some(_) = calls::made_by(|| {}) else { return };
    for (body, _) in kinds() {
        // On a busy machine a writer can come late, or give up on its leader.
        eventually("one sync serves all", || {
            let scratch = Scratch::disk();
            let said = push_during_a_sync(&scratch, &scratch.queue(256), &body, None);
            let syncs: usize = said.iter().map(|line| line.parse::<usize>().expect(line)).sum();
            assert!((1..=WRITERS).contains(&syncs), "{syncs} syncs");
            syncs == 1
        });
    }
}

/// Leads a round with a push of the line that it hears, and gets the signal that it was given in the sync.
fn stricken_leader(path: &Path) {
    let mut producer = open(path).producer().unwrap();
    say("ready");
    // A call that a stop has interrupted is made again.
    let (body, mut signal) = (hear(), Some(argument()));
    let strike = |call| {
        if let Some(signal) = signal.take_if(|_| is_sync(call)) {
            // SAFETY: the call takes no pointer.
            unsafe { libc::raise(signal) };
        }
        None
    };
    calls::intercept(strike, || producer.push(Message::new(&body))).unwrap().unwrap();
}

#[test]
fn a_leader_that_is_stopped_or_killed_in_its_sync_holds_nobody_up() {
    let Some(_) = calls::made_by(|| {}) else { return };
    for ((body, at), signal) in
        [libc::SIGSTOP, libc::SIGKILL].into_iter().flat_map(|signal| kinds().map(|kind| (kind, signal)))
    {
        let scratch = Scratch::disk();
        let queue = scratch.queue(256);
        let mut leader = Role::new(stricken_leader).argument(signal).spawn(&scratch.path);
        leader.expect("ready");
        let mut writers = writers(&scratch.path);
        leader.tell(&body);
        if signal == libc::SIGSTOP {
            leader.wait_until_stopped();
        } else {
            leader.wait();
        }
        assert!(series(&scratch.path, at).is_running());

        writers.iter_mut().for_each(|writer| writer.tell(&body));
        let syncs: usize = writers.iter_mut().map(|writer| writer.line().parse::<usize>().unwrap()).sum();
        assert!(syncs > 0, "nobody has synced");
        assert!(!series(&scratch.path, at).is_running(), "later pushes would wait again");
        if signal == libc::SIGSTOP {
            leader.thaw();
            leader.join();
        }
        drop(writers);
        assert_eq!(drain(&queue).len(), 2 * WRITERS + 1);
        assert_sound(&scratch.path);
    }
}

#[test]
fn a_failed_sync_is_the_error_of_the_processes_that_wait_behind_it() {
    let Some(_) = calls::made_by(|| {}) else { return };
    for (body, _) in kinds() {
        // The failure is made up, so writers that give up on a slow leader can succeed.
        eventually("all hear of it", || {
            let scratch = Scratch::disk();
            let queue = scratch.queue(256);
            let said = push_during_a_sync(&scratch, &queue, &body, Some(libc::EIO));
            assert_error!(queue.store().sync(), Error::SyncFailed { .. });
            said.iter().all(|line| line.contains("Input/output error"))
        });
    }
}

#[test]
fn a_damaged_word_for_rounds_stops_no_sync() {
    let Some(_) = calls::made_by(|| {}) else { return };
    let scratch = Scratch::disk();
    drop(scratch.queue(256));
    for ((body, at), word) in
        [u64::MAX, u64::MAX - 1, 1 << 35 | 63].into_iter().flat_map(|word| kinds().map(|kind| (kind, word)))
    {
        let file = std::fs::File::options().write(true).open(&scratch.path).unwrap();
        for at in [at, at + header::rounds::ARRIVALS, at + header::rounds::PLAN, header::ENROLLED, header::SHARED_SLOT]
        {
            file.write_all_at(&word.to_le_bytes(), 8 * at as u64).unwrap();
        }
        let mut producer = open(&scratch.path).producer().unwrap();
        for _ in 0..2 {
            let made = calls::made_by(|| _ = producer.push(&body).unwrap()).unwrap();
            assert_eq!(made.into_iter().filter(|&call| is_sync(call)).count(), 1);
        }
        let series = series(&scratch.path, at);
        assert!(!series.is_running() && !series.has_members(), "{word:#x} has become {series:x?}");
    }
}
