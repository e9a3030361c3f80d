//! Persistent futures, whose syncs the background thread makes.

use std::path::Path;
use std::pin::Pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::{Context, Waker};

use quoit::{Error, Message, Outcome, Queue};

use crate::futures::block_on;
use crate::support::*;

/// Holds each sync of the background thread until the test lets it go.
struct Disk {
    begun: Receiver<()>,
    verdicts: Sender<Option<i32>>,
}

impl Disk {
    fn await_sync(&self) {
        self.begun.recv_timeout(PATIENCE).expect("a sync begins");
    }

    fn end_sync(&self, errno: Option<i32>) {
        self.verdicts.send(errno).unwrap();
    }
}

/// Runs `test` in a process that has had no background thread, and requires that it has ended every sync.
fn with_disk(path: &Path, test: fn(&Queue, &Disk)) {
    let ((tell, begun), (verdicts, told)) = (channel(), channel());
    let judge = move |call| {
        calls::is_sync(call).then(|| tell.send(()))?.unwrap();
        told.recv_timeout(PATIENCE).ok().flatten()
    };
    let disk = Disk { begun, verdicts };
    calls::intercept_offspring(judge, || open(path), |queue| test(&queue, &disk));
    assert!(disk.begun.try_recv().is_err(), "there was another sync");
}

/// A future that has been polled, and waits.
#[track_caller]
fn begun<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert_waits(&mut future);
    future
}

#[track_caller]
fn assert_waits(future: &mut Pin<Box<impl Future>>) {
    assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

fn on_disk(body: child::Body) {
    let scratch = Scratch::disk();
    scratch.queue(16).store().create_topic("ticks").unwrap().publisher().unwrap().publish("first").unwrap();
    spawn(&scratch.path, body).join();
}

#[test]
fn a_poll_publishes_and_those_who_come_during_a_sync_share_the_next() {
    on_disk(|path| {
        with_disk(path, |queue, disk| {
            let [mut one, mut two, mut three] = [(); 3].map(|()| queue.producer().unwrap());
            let mut publisher = queue.store().topic("ticks").unwrap().publisher().unwrap();
            let mut first = begun(one.push_async("a"));
            disk.await_sync();
            let (mut push, submit) = (begun(two.push_async("b")), begun(three.submit_async("c")));
            let mut publish = begun(publisher.publish_async("tick"));
            block_on(queue.producer().unwrap().push_async(Message::new("d").transient())).unwrap();
            assert_waits(&mut first);
            assert_eq!(listed(queue, quoit::State::Ready), ["a", "b", "c", "d"]);

            disk.end_sync(None);
            assert!(queue.get(block_on(first).unwrap()).unwrap().unwrap().is_persistent());
            disk.await_sync();
            assert_waits(&mut push);
            assert_waits(&mut publish);
            disk.end_sync(None);
            block_on(push).unwrap();
            assert_eq!(block_on(publish).unwrap(), 1);
            let ticket = block_on(submit).unwrap();
            drain(queue);
            assert_eq!(ticket.wait().unwrap(), Outcome::Finished(Vec::new()));
        });
    });
}

#[test]
fn a_failed_sync_is_the_error_of_all_who_wait_and_of_later_pushes() {
    on_disk(|path| {
        with_disk(path, |queue, disk| {
            let [mut one, mut two] = [(); 2].map(|()| queue.producer().unwrap());
            let first = begun(one.push_async("a"));
            disk.await_sync();
            let second = begun(two.submit_async("b"));
            disk.end_sync(Some(libc::EIO));
            assert_error!(block_on(first), Error::SyncFailed { .. }, "Input/output error");
            disk.await_sync();
            disk.end_sync(None);
            assert_error!(block_on(second), Error::SyncFailed { .. });
            assert_error!(block_on(one.push_async("c")), Error::SyncFailed { .. });
        });
    });
}

#[test]
fn a_future_that_is_dropped_during_its_sync_has_pushed_and_a_key_makes_its_repeat_safe() {
    on_disk(|path| {
        with_disk(path, |queue, disk| {
            let (mut producer, message) = (queue.producer().unwrap(), Message::new("once").dedup("order-7"));
            // The first key makes the store grow.
            producer.push(Message::new("earlier").dedup("order-6")).unwrap();
            drop(begun(producer.push_async(message.clone())));
            disk.await_sync();
            let again = begun(producer.push_async(message));
            disk.end_sync(None);
            disk.await_sync();
            disk.end_sync(None);
            block_on(again).unwrap();
            assert_eq!(listed(queue, quoit::State::Ready), ["earlier", "once"]);
        });
    });
}

#[test]
fn a_file_that_is_deleted_during_the_sync_fails_the_push() {
    on_disk(|path| {
        with_disk(path, |queue, disk| {
            let mut producer = queue.producer().unwrap();
            let push = begun(producer.push_async("a"));
            disk.await_sync();
            std::fs::remove_file(queue.store().path()).unwrap();
            disk.end_sync(None);
            assert_error!(block_on(push), Error::Replaced { .. });
        });
    });
}

#[test]
fn a_blocking_push_after_a_future_makes_its_own_sync() {
    let scratch = Scratch::disk();
    let mut producer = scratch.queue(4).producer().unwrap();
    block_on(producer.push_async("a")).unwrap();
    let Some(made) = calls::made_by(|| _ = producer.push("b").unwrap()) else { return };
    assert_eq!(made.into_iter().filter(|&call| calls::is_sync(call)).count(), 1);
}

#[test]
fn a_thread_that_is_paused_in_a_sync_holds_up_no_future() {
    let scratch = Scratch::disk();
    let queue = scratch.queue(4);
    let (mut producer, (tell, told)) = (queue.producer().unwrap(), channel());
    let mut pushed = None;
    let watched = std::thread::scope(|scope| {
        let mut push = Some(move || tell.send(block_on(producer.push_async("a"))));
        let pause = |call| {
            scope.spawn(push.take_if(|_| calls::is_sync(call))?);
            pushed = Some(told.recv_timeout(PATIENCE));
            None
        };
        calls::intercept(pause, || queue.store().sync().unwrap())
    });
    if watched.is_some() {
        let pushed = pushed.expect("the thread makes a sync");
        assert!(queue.get(pushed.expect("the future completes").unwrap()).unwrap().unwrap().is_persistent());
    }
}
