//! The main job, in one process.

use std::time::Duration;

use quoit::{Error, Message, Queue, QueueOptions, Store};

fn queue(dir: &tempfile::TempDir, capacity: usize) -> Queue {
    let options = Store::options().capacity(capacity).heap(1 << 20).queue("q", QueueOptions::new());
    options.open_or_create(dir.path().join("store")).unwrap().queue("q").unwrap()
}

fn drain(queue: &Queue) -> Vec<Vec<u8>> {
    let consumer = queue.consumer("drain").unwrap();
    std::iter::from_fn(|| consumer.try_take_untracked().unwrap()).map(|message| message.body().to_vec()).collect()
}

#[test]
fn a_store_reopens_with_its_messages_in_delivery_order() {
    let dir = tempfile::tempdir().unwrap();
    let large = vec![7; 100_000];
    let mut producer = queue(&dir, 8).producer().unwrap();
    producer.push(Message::new("low").priority(1)).unwrap();
    producer.push(&large).unwrap();
    producer.push("").unwrap();
    producer.push(Message::new("high").priority(10).persistent()).unwrap();
    drop(producer);

    std::fs::copy(dir.path().join("store"), dir.path().join("copy")).unwrap();
    let copy = Store::open(dir.path().join("copy")).unwrap();
    assert_eq!((copy.recovery().rebuilt, copy.recovery().kept), (true, 4));
    let reopened = queue(&dir, 8);
    assert!(!reopened.store().recovery().rebuilt);
    for queue in [reopened, copy.queue("q").unwrap()] {
        assert_eq!(drain(&queue), [b"high".to_vec(), large.clone(), vec![], b"low".to_vec()]);
    }
}

#[test]
fn exactly_the_capacity_fits_lap_after_lap() {
    let dir = tempfile::tempdir().unwrap();
    let queue = queue(&dir, 100);
    let mut producer = queue.producer().unwrap();
    for lap in 0..5 {
        let bodies: Vec<Vec<u8>> = (0..100).map(|n| vec![n; 60 * lap]).collect();
        producer.try_push_batch(&bodies, &mut Vec::new()).unwrap();
        assert!(matches!(producer.try_push("one more"), Err(Error::Full)));
        assert!(matches!(producer.push_timeout("one more", Duration::from_millis(5)), Err(Error::TimedOut)));
        assert_eq!(drain(&queue), bodies);
    }
}

#[test]
fn messages_that_are_given_back_regain_their_places() {
    let dir = tempfile::tempdir().unwrap();
    let queue = queue(&dir, 8);
    queue.producer().unwrap().push_batch(["a", "b", "c", "d"], &mut Vec::new()).unwrap();
    let consumer = queue.consumer("c").unwrap();
    let [a, b, c] = [(); 3].map(|()| consumer.take().unwrap());
    c.release().unwrap();
    a.requeue().unwrap();
    drop(b);
    assert_eq!(drain(&queue), [b"b", b"c", b"d", b"a"]);
}
