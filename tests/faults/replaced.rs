//! A store whose file is deleted or replaced while it is in use.

use std::path::Path;

use quoit::{Error, Message, Transaction};

use crate::support::*;

fn delete(path: &Path) {
    std::fs::remove_file(path).unwrap();
}

fn replace(path: &Path) {
    std::fs::rename(path, path.with_extension("old")).unwrap();
    small(4).create(path).unwrap();
}

#[test]
fn a_persistent_push_never_succeeds_into_a_file_that_has_lost_its_name() {
    for spoil in [delete, replace] {
        let scratch = Scratch::disk();
        let queue = scratch.queue_with(small(16).janitor(false), quoit::QueueOptions::new());
        let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
        producer.push("kept").unwrap();
        spoil(&scratch.path);
        assert_error!(producer.push("a"), Error::Replaced { .. });
        assert_error!(producer.push_batch(["a", "b"], &mut Vec::new()), Error::Replaced { .. });
        assert_error!(producer.submit("a"), Error::Replaced { .. });
        assert_error!(take(&consumer).commit(Transaction::new().push(&queue, "a")), Error::Replaced { .. });
        assert_error!(queue.store().sync(), Error::Replaced { .. });
    }
}

#[test]
fn calls_that_do_not_wait_are_told_within_a_second() {
    for spoil in [delete, replace] {
        assert_within(ms(1000), || {
            let (scratch, queue) = fresh(16);
            let (mut producer, consumer) = (queue.producer().unwrap(), queue.consumer("c").unwrap());
            spoil(&scratch.path);
            let took = timed(|| {
                eventually("a push is refused", || match producer.try_push(Message::new("a")) {
                    Ok(_) => take(&consumer).finish().is_err(),
                    Err(error) => matches!(error, Error::Replaced { .. }),
                });
            });
            assert_error!(consumer.try_take(), Error::Replaced { .. });
            took
        });
    }
}
