//! Ids: they never repeat, and an imported message keeps its own.

use quoit::{DeadReason, Error, Filter, Message, Outcome, State, Value};

use crate::support::*;

#[test]
fn an_id_does_not_repeat_after_an_older_copy_is_written_over_the_store() {
    let scratch = Scratch::disk();
    let backup = scratch.path.with_extension("bak");
    drop(scratch.queue(8));
    std::fs::copy(&scratch.path, &backup).unwrap();
    let old = push_all(&open(&scratch.path), ["old"])[0];
    std::fs::copy(&backup, &scratch.path).unwrap();

    let queue = open(&scratch.path);
    assert_ne!(push_all(&queue, ["new"])[0], old);
    assert!(!queue.remove(old).unwrap());
    assert_eq!(drain(&queue), ["new"]);
}

#[test]
fn an_imported_message_keeps_its_id_and_its_note() {
    let (_source, source) = fresh(64);
    let ids = push_all(&source, vec![""; 64]);
    let (ids, scratch) = ([ids[63], ids[3], ids[7]], Scratch::disk());
    let queue = scratch.queue(4);
    let messages = [
        Message::new("ready").note("failed once"),
        Message::new("delayed").delay(PATIENCE),
        Message::new("dead").dead(DeadReason::Rejected, Some("why")),
    ];
    assert_eq!(push_all(&queue, messages.into_iter().zip(ids).map(|(message, id)| message.id(id))), ids);
    assert_error!(queue.producer().unwrap().submit(Message::new("").id(ids[0])), Error::Invalid(_), "an id");

    let copy = scratch.path.with_extension("copy");
    std::fs::copy(&scratch.path, &copy).unwrap();
    for queue in [queue, open(&copy)] {
        let found = ids.map(|id| queue.get(id).unwrap().unwrap());
        assert_eq!(found.each_ref().map(|found| found.id()), ids);
        assert_eq!(found.each_ref().map(|found| found.note()), [Some("failed once"), None, Some("why")]);
        assert_eq!(queue.ids(State::Delayed, &Filter::new()).unwrap().collect::<Vec<_>>(), [ids[1]]);
        assert_eq!(queue.store().survey().unwrap()[0].newest_dead, [ids[2]]);

        let (ticket, consumer) = (queue.ticket(ids[0]).unwrap().unwrap(), queue.consumer("c").unwrap());
        take(&consumer).update("changed").unwrap();
        let job = take(&consumer);
        assert_eq!(job.id(), ids[0]);
        job.finish_with("done").unwrap();
        assert_eq!(ticket.wait().unwrap(), Outcome::Finished("done".into()));
        assert_eq!(ids.map(|id| queue.remove(id).unwrap()), [false, true, true]);
        drop(ticket);
        assert_all_room_is_back(&queue);
    }
}

#[test]
fn a_boolean_property_keeps_its_type() {
    let (_scratch, queue) = fresh(4);
    push_all(&queue, [Message::new("text").property("on", "false"), Message::new("flag").property("on", true)]);
    let matching = |filter: Filter| queue.peek_many(2, &filter).unwrap();
    assert_eq!(matching(Filter::new().property("on", true))[0].property("on"), Some(Value::Boolean(true)));
    assert_eq!(text(&matching(Filter::new().property_text("on", "true"))[0]), "flag");
    assert!(matching(Filter::new().property("on", false)).is_empty());
}
