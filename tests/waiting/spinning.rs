//! A wait that spins makes no system call.

use std::sync::Mutex;

use quoit::{Error, Idle, Message, Outcome, Pinning, Pool};

use crate::support::*;

/// Longer than the longest sleep, after which any other wait looks at its file.
const LONG: std::time::Duration = ms(300);

#[test]
fn a_ticket_spins_without_a_system_call_and_still_gets_its_outcome() {
    let (_scratch, queue) = fresh(4);
    let mut ticket = queue.producer().unwrap().submit("job").unwrap();
    for (idle, is_quiet) in [(Idle::Sleep, false), (Idle::Spin, true)] {
        ticket = ticket.idle(idle);
        let made = calls::made_by(|| assert!(matches!(ticket.wait_timeout(LONG), Err(Error::TimedOut))));
        assert!(made.as_ref().is_none_or(|made| made.is_empty() == is_quiet), "{idle:?}: {made:?}");
    }
    let waiter = std::thread::spawn(move || ticket.wait_timeout(PATIENCE));
    take(&queue.consumer("c").unwrap()).finish_with("done").unwrap();
    assert_eq!(waiter.join().unwrap().unwrap(), Outcome::Finished(b"done".into()));
}

#[test]
fn a_spinning_worker_makes_no_system_call_and_still_hears_of_a_deleted_file() {
    for (idle, is_quiet) in [(Idle::Sleep, false), (Idle::Spin, true)] {
        let (scratch, queue) = fresh(64);
        let (made, mut producer) = (Mutex::new(Vec::new()), queue.producer().unwrap());
        let note = |call| {
            made.lock().unwrap().push(call);
            None
        };
        let start = || Pool::options(&queue).threads(1).pin(Pinning::Off).idle(idle).start(|_| Ok(())).unwrap();
        calls::intercept_offspring(note, start, |pool| {
            let mut serve = |total| {
                (0..20).for_each(|_| _ = producer.push(Message::new("job").timed()).unwrap());
                eventually("they are handled", || pool.stats()[0].handled == total);
            };
            // The worker has left its gate, and whatever it allocates once is there.
            serve(20);
            made.lock().unwrap().clear();
            std::thread::sleep(LONG);
            serve(40);
            let made = made.lock().unwrap().clone();
            assert_eq!(made.is_empty(), is_quiet, "{idle:?}: {made:?}");

            std::fs::remove_file(&scratch.path).unwrap();
            eventually("the worker ends", || pool.is_finished());
            assert_error!(pool.shutdown(), Error::Replaced { .. });
        });
    }
}
