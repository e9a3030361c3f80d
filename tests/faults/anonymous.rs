//! Stores with no path, and stores that are opened by a descriptor.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use quoit::{Error, Message, Queue, QueueOptions, Resize, Store, StoreOptions};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::support::*;

fn anonymous(options: StoreOptions) -> Queue {
    options.queue(Queue::DEFAULT, QueueOptions::new()).create_anonymous().unwrap().queue(Queue::DEFAULT).unwrap()
}

#[test]
fn it_is_a_store_in_memory_that_lasts_as_long_as_a_descriptor() {
    let queue = anonymous(small(4).mode(0o640));
    let store = queue.store().clone();
    assert_eq!((store.is_durable(), store.mode().unwrap(), store.recovery().rebuilt), (false, 0o640, false));
    assert_error!(queue.producer().unwrap().push(Message::new("a").persistent()), Error::NotDurable { .. });
    assert_error!(queue.consumer("c").unwrap().take_timeout(ms(1)), Error::TimedOut);
    push_all(&queue, ["kept"]);
    let (scratch, descriptor) = (Scratch::memory(), store.as_fd().try_clone_to_owned().unwrap());
    assert_eq!(store.backup(&scratch.path).unwrap(), 1);
    drop((queue, store));

    assert!(Store::options().read_only(true).open_fd(&descriptor).unwrap().is_read_only());
    let queue = Store::options().open_fd(descriptor).unwrap().queue(Queue::DEFAULT).unwrap();
    assert_eq!(drain(&queue), ["kept"]);
    assert_all_room_is_back(&queue);
}

#[test]
fn a_child_that_inherits_the_descriptor_follows_growth_and_its_kill_is_noticed() {
    spawn("".as_ref(), |_| {
        let queue = anonymous(small(2).max_size(64 << 20));
        let descriptor = queue.store().as_fd().try_clone_to_owned().unwrap();
        fcntl_setfd(&descriptor, FdFlags::empty()).unwrap();
        let holder = Role::new(|_| {
            // SAFETY: the parent has left this descriptor open for the child, in which nothing closes it.
            let inherited = unsafe { std::os::fd::BorrowedFd::borrow_raw(argument()) };
            let queue = Store::options().open_fd(inherited).unwrap().queue(Queue::DEFAULT).unwrap();
            let consumer = queue.consumer("child").unwrap();
            say("open");
            let _held: Vec<_> = (0..300).map(|_| take(&consumer)).collect();
            push_all(&queue, [vec![7; 1 << 20]]);
            linger("holding");
        });
        let mut holder = holder.argument(descriptor.as_raw_fd()).spawn("".as_ref());
        holder.expect("open");
        queue.store().resize(Resize::new().capacity(200)).unwrap();
        push_all(&queue, ["job"; 300]);
        holder.expect("holding");
        holder.freeze();
        queue.store().maintain().unwrap();
        assert_eq!(sizes(&queue), (1, 300));
        holder.kill();
        eventually("the janitor gives them back", || sizes(&queue) == (301, 0));
        assert_eq!(drain_messages(&queue)[300].body(), vec![7; 1 << 20]);
        assert_sound(queue.store().path());
    })
    .join();
}

#[test]
fn a_forked_child_opens_the_store_that_it_has_inherited() {
    spawn("".as_ref(), |_| {
        let queue = anonymous(small(4));
        push_all(&queue, ["job"]);
        in_a_fork(|| {
            assert_error!(queue.producer(), Error::Forked);
            let own = Store::options().open_fd(queue.store()).unwrap().queue(Queue::DEFAULT).unwrap();
            std::mem::forget(take(&own.consumer("child").unwrap()).into_owned());
        });
        let consumer = queue.consumer("parent").unwrap();
        assert_eq!(take(&consumer).delivery_count(), 2);
    })
    .join();
}

#[test]
fn a_named_store_outlasts_the_descriptor_that_opened_it_and_hears_of_its_deletion() {
    let (scratch, queue) = fresh(4);
    let store = Store::options().open_fd(queue.store()).unwrap();
    drop(queue);
    let _reusing_its_number = [(); 4].map(|()| File::open("/dev/null").unwrap());
    store.sync().unwrap();
    std::fs::remove_file(&scratch.path).unwrap();
    assert_error!(store.sync(), Error::Replaced { .. });
}

#[test]
fn a_descriptor_that_will_not_do_is_refused() {
    let (scratch, _queue) = fresh(4);
    assert_error!(Store::options().open_fd(File::open(&scratch.path).unwrap()), Error::ReadOnly { .. });
    assert_error!(Store::options().open_fd(std::io::pipe().unwrap().0), Error::NotAStore { .. });
    assert_error!(Store::options().open_fd(tempfile::tempfile().unwrap()), Error::EmptyFile { .. });
    assert_error!(Store::options().read_only(true).create_anonymous(), Error::Invalid(_), "read_only");
    assert_error!(Store::options().mode(0o400).create_anonymous(), Error::Invalid(_), "mode");
}
