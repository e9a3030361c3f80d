//! `Stream` and `Sink`.

use std::pin::Pin;

use futures_util::stream::{self, FusedStream};
use futures_util::{FutureExt, Sink, SinkExt, StreamExt, TryStreamExt};
use quoit::typed::{Plain, Postcard};
use quoit::{Error, Message, QueueOptions, State};

use crate::support::*;

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it was never woken")
}

#[tokio::test]
async fn a_sink_feeds_a_stream_through_a_small_queue_until_that_is_closed() {
    let (_scratch, queue) = fresh(2);
    let (sink, mut jobs) = (queue.producer().unwrap().into_sink(), queue.consumer("c").unwrap().into_stream());
    let sent: Vec<String> = (0..300).map(|n| n.to_string()).collect();
    let messages = stream::iter(sent.clone()).map(|body| Ok(Message::from(body)));
    let sender = tokio::spawn(async move { messages.forward(sink).await.and_then(|()| queue.close()) });

    let mut taken = Vec::new();
    while let Some(job) = soon(jobs.try_next()).await.unwrap() {
        taken.push(text(&job));
        job.finish().unwrap();
    }
    assert_eq!(taken, sent);
    assert!(jobs.is_terminated() && jobs.next().await.is_none());
    sender.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_stream_that_waits_holds_nothing_and_gives_its_consumer_back() {
    let (_scratch, queue) = fresh(4);
    let mut jobs = queue.consumer("c").unwrap().into_stream();
    assert!(jobs.next().now_or_never().is_none());
    push_all(&queue, ["a"]);
    assert_eq!(sizes(&queue), (1, 0));
    let job = soon(jobs.next()).await.unwrap().unwrap();
    assert_eq!((text(&job), job.delivery_count()), ("a".into(), 1));
    job.finish().unwrap();

    assert!(jobs.next().now_or_never().is_none());
    push_all(&queue, ["b"]);
    assert_eq!(text(&take(&jobs.into_inner())), "b");
}

#[tokio::test]
async fn a_stream_ends_when_it_is_stopped_and_after_an_error() {
    let (_scratch, queue) = fresh(4);
    let mut jobs = queue.consumer("c").unwrap().into_stream();
    let stopper = jobs.get_mut().stopper();
    let (next, ()) = soon(async { tokio::join!(jobs.next(), async { stopper.stop() }) }).await;
    assert!(next.is_none());

    let jobs = queue.consumer("c").unwrap().into_stream();
    queue.delete().unwrap();
    assert!(matches!(soon(jobs.take(2).collect::<Vec<_>>()).await[..], [Err(Error::Deleted { .. })]));
}

#[tokio::test]
async fn a_sink_waits_for_room_and_goes_on_after_an_error() {
    let (_scratch, queue) = fresh(1);
    let mut sink = queue.producer().unwrap().into_sink();
    assert_error!(sink.send(vec![0; 1 << 20].into()).await, Error::TooLarge { .. });
    sink.send("a".into()).await.unwrap();
    sink.feed("b".into()).await.unwrap();
    assert!(sink.flush().now_or_never().is_none());
    assert_error!(Pin::new(&mut sink).start_send("c".into()), Error::Invalid(_), "before it was ready");

    assert_eq!(drain(&queue), ["a"]);
    soon(sink.close()).await.unwrap();
    assert_eq!(drain(&queue), ["b"]);
    sink.into_inner().push("the queue is still open").unwrap();
}

#[tokio::test]
async fn typed_values_keep_their_headers_and_a_wrong_one_does_not_end_the_stream() {
    let (_scratch, queue) = fresh_with(small(8), QueueOptions::new().max_attempts(1));
    let mut producer = queue.producer().unwrap().typed::<Postcard<u32>>();
    producer.push_async(Message::default().group("first").carrying(&1)).await.unwrap();
    push_all(&queue, ["wrong"]);
    let mut sink = producer.into_sink_with(|n| Message::default().group(format!("g{n}")));
    sink.send(2).await.unwrap();
    sink.into_inner().into_sink().send(3).await.unwrap();
    queue.close().unwrap();

    let seen = queue.consumer("c").unwrap().typed::<Postcard<u32>>().into_stream().map(|job| match job {
        Ok(job) => (format!("{} {:?}", *job, job.raw().group()), job.finish().unwrap()).0,
        Err(error) => matches!(error, Error::WrongType { .. }).to_string(),
    });
    let seen = soon(tokio::spawn(seen.collect::<Vec<_>>())).await.unwrap();
    assert_eq!(seen, ["1 Some(\"first\")", "true", "2 Some(\"g2\")", "3 None"]);
    assert_eq!(listed(&queue, State::Dead), ["wrong"]);
}

#[tokio::test]
async fn a_topic_has_sinks_and_streams_which_can_commit_by_hand() {
    let (_scratch, queue) = fresh(1);
    let topic = queue.store().create_topic("t").unwrap();
    let mut publisher = topic.publisher().unwrap().typed::<Plain<u64>>();
    let mut records = topic.subscriber("s").unwrap().manual_commit().into_stream();
    let (first, offset) = soon(async { tokio::join!(records.try_next(), publisher.publish_async(&10)) }).await;
    let first = first.unwrap().unwrap();
    assert_eq!((first.offset(), first.body(), first.missed()), (offset.unwrap(), &10_u64.to_le_bytes()[..], 0));

    topic.publisher().unwrap().into_sink().send(b"odd".to_vec()).await.unwrap();
    publisher.into_sink().send_all(&mut stream::iter([Ok(11), Ok(12)])).await.unwrap();
    assert_eq!(soon(records.by_ref().take(3).count()).await, 3);
    assert!(records.next().now_or_never().is_none());
    records.get_mut().commit_to(1).unwrap();
    drop(records);

    let mut subscriber = topic.subscriber("s").unwrap().typed::<Plain<u64>>();
    assert_error!(subscriber.read_async().await, Error::WrongType { .. }, "record 1");
    let values = subscriber.into_stream().take(2).map_ok(|value| (value.raw().offset(), *value));
    assert_eq!(soon(values.try_collect::<Vec<_>>()).await.unwrap(), [(2, 11), (3, 12)]);
}
