//! Opening and using arbitrary files, and stores that an input has damaged.
//!
//! A file is either refused with an error that names the cause, or it opens and works: nothing torn is
//! shown, new messages come back whole, and once it is emptied it is sound and has all its room.

mod harm;
mod tape;
mod template;
mod topics;

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use quoit::format::bits::pack;
use quoit::format::header;
use quoit::{
    DeadReason, Envelope, Error, EventKind, Filter, Id, Listener, Message, Notice, Outcome, Queue, QueueOptions,
    Resize, Standing, State, Store, Transaction, WhenFull,
};

use self::harm::Victim;
use self::template::{DEDUP_KEYS, GROUPS, KEY, NOTE, RESULT, Story, Template};
use crate::model::input::{Input, noise};
use crate::model::scratch::{self, require_all_room};

static CHECKED: LazyLock<Template> = LazyLock::new(|| Template::record(Story::States, true));
static UNCHECKED: LazyLock<Template> = LazyLock::new(|| Template::record(Story::States, false));
static CHECKED_RUNS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Runs, true));
static UNCHECKED_RUNS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Runs, false));
static CHECKED_LIVES: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Lives, true));
static CHECKED_KEYS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Keys, true));
static UNCHECKED_KEYS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Keys, false));
static CHECKED_TOPICS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Topics, true));
static UNCHECKED_TOPICS: LazyLock<Template> = LazyLock::new(|| Template::record(Story::Topics, false));

/// Runs one input.
///
/// # Panics
/// If Quoit breaks a promise.
pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let directory = scratch::directory();
    let path = &directory.path().join("store");
    let choice = input.byte();
    let (template, checksums) = match choice % 8 {
        0..4 if choice & 0x80 != 0 => (&*CHECKED_LIVES, true),
        0..4 => (&*CHECKED, true),
        4 => (&*CHECKED_RUNS, true),
        5 => (&*UNCHECKED, false),
        6 => (&*UNCHECKED_RUNS, false),
        _ if choice >= 0xc0 => (&*UNCHECKED_KEYS, false),
        _ if choice >= 0x80 => (&*CHECKED_KEYS, true),
        _ if choice >= 0x60 => (&*UNCHECKED_TOPICS, false),
        _ if choice >= 0x40 => (&*CHECKED_TOPICS, true),
        _ => {
            fs::write(path, input.0).unwrap();
            return exercise(path, None, true, 0);
        }
    };
    // Only the whole recording has every kind of run, of queue, or of record.
    let mut words = template.image(if template.story != Story::States && !input.one_in(2) {
        0
    } else {
        input.below(template.steps())
    });
    scratch::write_empty(path, *template.geo.sizes());
    // The store is found after a reboot, as a copy, or in its own place, where only damage makes it rebuild.
    let kept = input.pick(&[&[header::BOOT, header::RESIDENCE][..], &[header::BOOT], &[]]);
    if !kept.is_empty() {
        drop(scratch::options().open(path).unwrap());
        let local: [u64; header::WORDS] = pack(&fs::read(path).unwrap());
        kept.iter().for_each(|&at| words[at] = local[at]);
    }

    let (style, harmed) = (input.byte(), !input.is_empty());
    let mut victim = Victim::new(&template.geo, words);
    while !input.is_empty() {
        match template.story {
            Story::Runs if !input.one_in(4) => victim.harm_run(input),
            Story::Keys if !input.one_in(4) => victim.harm_key(input),
            Story::Topics if !input.one_in(8) => victim.harm_topic(input),
            _ => victim.harm(input),
        }
    }
    scratch::overwrite(path, &victim.bytes());
    if !harmed {
        assert_eq!(Store::check(path, |_, _| {}).unwrap().problems, [""; 0], "a kill is not damage");
    }
    exercise(path, (!harmed || (checksums && !victim.forged)).then_some(template), harmed, style);
}

/// Knows what each message must hold.
struct Witness<'a> {
    /// `None` if nothing vouches for the messages that were in the file.
    template: Option<&'a Template>,
    /// Whether the file has been damaged, beyond what kills leave.
    harmed: bool,
    pushed: HashMap<Id, Vec<u8>>,
    /// Only sometimes, because it takes every finish off the fast path.
    listener: Option<Listener>,
}

impl Witness<'_> {
    fn examine(&self, message: &Envelope<'_>) {
        // This reads every header.
        _ = (message.to_message(), message.delay(), message.queue_timestamp(), message.delivery_count());
        if let Some(body) = self.pushed.get(&message.id()) {
            assert_eq!(message.body(), body, "a new message is torn");
        } else if let Some(template) = self.template {
            let duplicate = template.duplicate.as_ref().filter(|(id, _)| self.harmed && *id == message.id());
            let bodies = template.bodies.get(&message.id()).map(Vec::as_slice);
            let bodies =
                bodies.or(duplicate.map(|(_, body)| std::slice::from_ref(body))).expect("a message that nobody pushed");
            assert!(bodies.iter().any(|body| body == message.body()), "torn: {message:?} {:?}", message.body());
            assert_eq!(message.key(), Some(KEY), "torn headers");
            assert!(message.note().is_none_or(|note| note == NOTE), "a torn note: {:?}", message.note());
        }
    }

    fn listen(&mut self) {
        while let Some(notice) = self.listener.as_mut().and_then(|listener| listener.try_recv().unwrap()) {
            match notice {
                Notice::Event(event) if event.body().is_some() && event.has_all_headers() => self.examine(&event),
                _ => {}
            }
        }
    }

    fn browse(&self, queue: &Queue) {
        _ = (queue.stats().unwrap(), queue.estimate().unwrap(), queue.store().survey().unwrap());
        for &state in State::ALL {
            for message in queue.list(state).unwrap() {
                match message.reason() {
                    Some(DeadReason::Damaged) => assert_eq!(message.body(), b""),
                    _ => self.examine(&message),
                }
            }
            for id in queue.ids(state, &Filter::new().property("n", 1)).unwrap() {
                _ = queue.ticket(id).unwrap().map(|ticket| ticket.try_wait().unwrap());
            }
        }
        queue.peek_many(usize::MAX, &Filter::new()).unwrap().iter().for_each(|message| self.examine(message));
    }

    /// Asks for all that the store remembers.
    fn recall(&self, store: &Store) {
        store.memories().unwrap().for_each(|memory| _ = store.standing(memory.id).unwrap());
        for &id in self.template.iter().flat_map(|template| template.bodies.keys()) {
            if let Standing::Ended(Outcome::Finished(result)) = store.standing(id).unwrap() {
                assert!(result.is_empty() || result == RESULT, "a torn result: {result:?}");
            }
        }
    }

    /// Adds to each group, and repeats each key. Whatever is no duplicate must be delivered, so no group may be stalled.
    fn push_tied(&mut self, queue: &Queue) {
        let mut producer = queue.producer().unwrap();
        let messages = GROUPS.map(|group| Message::new("tied").group(group));
        for message in messages.into_iter().chain(DEDUP_KEYS.map(|key| Message::new("tied").dedup(key))).enumerate() {
            let (has_key, message) = (message.0 >= GROUPS.len(), message.1);
            match producer.try_push(message.clone()) {
                Ok(_) if has_key && producer.was_duplicate() => {}
                Ok(id) => {
                    assert!(
                        !has_key || producer.try_push(message).is_ok_and(|again| again == id),
                        "a new key is not known"
                    );
                    self.pushed.insert(id, b"tied".to_vec());
                }
                Err(Error::Full) => {}
                Err(Error::Closed { .. }) if queue.is_closed() => {}
                Err(error) => panic!("a push failed: {error}"),
            }
        }
    }

    fn push(&mut self, queue: &Queue) {
        let mut producer = queue.producer().unwrap();
        for len in [3, 100, 300] {
            let body = noise(len as u64, len);
            match producer.try_push(&body) {
                Ok(id) => _ = self.pushed.insert(id, body),
                Err(Error::Full | Error::TooLarge { .. }) => {}
                Err(Error::Closed { .. }) if queue.is_closed() => {}
                Err(error) => panic!("a push failed: {error}"),
            }
        }
    }

    /// Takes everything. The first few are settled in the ways that `style` picks, and the rest finished.
    fn drain(&mut self, queue: &Queue, style: u8) {
        let consumer = queue.consumer("drain").unwrap();
        for turn in 0_usize.. {
            let job = match consumer.try_take() {
                Ok(Some(job)) => job,
                Ok(None) => break,
                Err(Error::Closed { .. }) if queue.is_closed() => break,
                Err(error) => panic!("a take failed: {error}"),
            };
            assert!(turn < 1 << 16, "the queue never drains");
            self.examine(&job);
            self.listen();
            let (id, body) = (job.id(), job.body().to_vec());
            let settled = match if turn < 8 && style >> turn & 1 != 0 { turn } else { 8 } {
                0 => job.fail_with(NOTE),
                1 => job.update(&body),
                2 => job.requeue(),
                3 => job.release(),
                4 => job.dead_letter(NOTE),
                5 => job.into_owned().forward(queue),
                6 => job.commit(Transaction::new().push(queue, "output")).map(|outputs| {
                    self.pushed.extend(outputs.into_iter().map(|id| (id, b"output".to_vec())));
                    self.pushed.remove(&id);
                }),
                7 => job.release().and_then(|()| queue.promote(id)).map(drop),
                _ => job.finish().map(|()| _ = self.pushed.remove(&id)),
            };
            let is_refused = matches!(settled, Err(Error::Closed { .. })) && queue.is_closed();
            assert!(is_refused || matches!(settled, Ok(()) | Err(Error::Full | Error::TooLarge { .. })), "{settled:?}");
        }
    }
}

/// Shows that an empty queue takes a message, whatever its limit.
fn require_room_under_limit(queue: &Queue) {
    if queue.limit().is_some() && !queue.is_closed() {
        queue.producer().unwrap().try_push("").expect("an empty queue is under its limit");
        queue.remove_all().unwrap();
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(
        error,
        Error::EmptyFile { .. }
            | Error::Truncated { .. }
            | Error::NotAStore { .. }
            | Error::Unsupported { .. }
            | Error::Damaged { .. }
    )
}

fn exercise(path: &Path, template: Option<&Template>, harmed: bool, style: u8) {
    let before = fs::read(path).unwrap();
    let checked = Store::check(path, |_, _| {});
    let store = match scratch::options().open(path) {
        Ok(store) => store,
        Err(error) => {
            assert!(is_refusal(&error) && checked.is_err_and(|error| is_refusal(&error)), "{error}");
            assert!(fs::read(path).unwrap() == before, "a file that was refused has changed");
            return;
        }
    };
    checked.expect("a store that opens can be checked");
    topics::exercise(&store, template.is_some());

    // With the smallest peer table, a listener would leave no room for a consumer.
    let listener = (style % 4 == 1).then(|| store.listener().unwrap().kinds(&[EventKind::Push, EventKind::Take]));
    let mut witness =
        Witness { template, harmed, pushed: HashMap::new(), listener: listener.filter(|_| store.listener().is_ok()) };
    let extra = store.create_queue("extra");
    assert!(matches!(extra, Ok(_) | Err(Error::TooManyQueues { .. })), "{extra:?}");
    let queues = store.queues().unwrap();
    witness.recall(&store);
    for queue in &queues {
        witness.browse(queue);
        // A damaged gate may say to drop messages.
        if queue.when_full() != WhenFull::Wait {
            queue.set(QueueOptions::new().when_full(WhenFull::Wait)).unwrap();
        }
        if store.keys() != 0 && queue.name() != "extra" {
            witness.push_tied(queue);
        }
        witness.push(queue);
        witness.drain(queue, style);
        for state in [State::Delayed, State::Dead] {
            queue.requeue_all(state).unwrap();
        }
        witness.drain(queue, 0);
        assert_eq!(queue.stats().unwrap().ready, 0, "a message is ready, but no taker finds it");
    }
    // A damaged max_attempts can make a dead letter at once, but those have been retried.
    assert!(witness.pushed.is_empty(), "new messages were lost: {:?}", witness.pushed.keys());
    for queue in &queues {
        queue.remove_all().unwrap();
        scratch::forget_results(queue);
    }
    store.maintain().unwrap();
    // A damaged maximum size may let it grow.
    store.resize(Resize::new().max_size(None)).unwrap();
    queues.iter().for_each(require_room_under_limit);
    if let Some(queue) = queues.first() {
        queue.set(QueueOptions::new().limit(None)).and_then(|()| queue.reopen()).unwrap();
        require_all_room(queue);
    }
    drop((witness, extra, queues, store));
    let check = Store::check(path, |_, _| {}).unwrap();
    assert_eq!((check.problems, check.messages), (vec![], 0), "an emptied store is not sound");
}

#[cfg(test)]
mod tests {
    use quoit::format::cell::Cell;
    use quoit::format::directory::queue;
    use quoit::format::gate::{Gate, Phase};
    use quoit::format::key;
    use quoit::format::record::{Counts, Head, LABEL, back};
    use quoit::format::word::{self, Word};

    use quoit::format::ring::{Kind, RingCell};

    use super::harm::{KINDS, forge_cell};
    use super::template::RINGS;
    use super::*;

    /// Changes one word of the whole recording, and uses the store.
    fn survive(template: &Template, at: usize, change: impl FnOnce(u64) -> u64) {
        let (directory, mut words) = (scratch::directory(), template.image(0));
        let path = &directory.path().join("store");
        scratch::write_empty(path, *template.geo.sizes());
        drop(scratch::options().open(path).unwrap());
        let local: [u64; header::WORDS] = pack(&fs::read(path).unwrap());
        [header::BOOT, header::RESIDENCE].into_iter().for_each(|at| words[at] = local[at]);
        words[at] = change(words[at]);
        scratch::overwrite(path, &Victim::new(&template.geo, words).bytes());
        exercise(path, Some(template), true, 0);
    }

    #[test]
    fn a_note_and_a_body_do_not_pass_for_each_other() {
        let (geo, words) = (&CHECKED.geo, CHECKED.image(0));
        for block in 0..geo.known().block_count() {
            let Some(slot) = Cell(words[geo.owner(block)]).slot().checked_sub(1) else { continue };
            survive(&CHECKED, geo.back(slot) + back::COUNTS, |old| {
                Counts { note: block + 1, ..Counts::decode(old) }.encode()
            });
            survive(&CHECKED, geo.back(slot) + back::CONTENT, |content| {
                let mut head = Head { content, ..Head::default() };
                head.set_update(block + 1);
                head.content
            });
        }
    }

    #[test]
    fn a_message_in_any_state_may_fail_its_checksum() {
        (0..CHECKED.geo.known().slot_count())
            .for_each(|slot| survive(&CHECKED, CHECKED.geo.front(slot) + LABEL, |label| label ^ 1));
    }

    #[test]
    fn the_recording_of_lives_ends_with_every_kind_of_queue_in_a_grown_store() {
        let (geo, words) = (&CHECKED_LIVES.geo, CHECKED_LIVES.image(0));
        let gates = [0, 1, 2, 3].map(|number| Gate::decode(words[geo.queue(number) + queue::GATE]));
        assert_eq!(gates.map(|gate| gate.phase), [Phase::Open, Phase::Open, Phase::Deleted, Phase::Free]);
        assert_eq!((gates[0].intake.limit, gates[1].closed, geo.known().number()), (6, true, 3));
    }

    #[test]
    fn the_recording_of_keys_ends_with_passed_messages_known_keys_and_kept_results() {
        let (geo, words) = (&CHECKED_KEYS.geo, CHECKED_KEYS.image(0));
        let states: Vec<_> = (0..geo.known().slot_count()).map(|slot| Word(words[geo.front(slot)]).state()).collect();
        assert_eq!(states.iter().filter(|state| matches!(state, word::State::Behind(_))).count(), 3);
        assert_eq!(states.iter().filter(|state| matches!(state, word::State::Kept { .. })).count(), 4);
        let phases: Vec<_> =
            (0..geo.known().keys()).map(|at| key::Record::decode(at, words[geo.record(at)]).phase).collect();
        for phase in [key::Phase::Known, key::Phase::Idle, key::Phase::Member, key::Phase::Over] {
            assert!(phases.contains(&phase), "{phases:?}");
        }
    }

    #[test]
    fn a_gate_may_have_any_phase() {
        for (number, phase) in (0..5).flat_map(|number| (0..8).map(move |phase| (number, phase))) {
            survive(&CHECKED_LIVES, CHECKED_LIVES.geo.queue(number) + queue::GATE, |old| old & !7 | phase);
        }
    }

    #[test]
    fn the_recording_of_runs_ends_with_every_kind() {
        for template in [&*CHECKED_RUNS, &*UNCHECKED_RUNS] {
            let (geo, words) = (&template.geo, template.image(0));
            let cell = |(queue, level), position| RingCell(words[geo.cell(geo.ring(queue, level), position)]);
            let [lapped, open, shutting] = RINGS;
            let kinds = [cell(lapped, 0), cell(open, 0), cell(shutting, 0), cell(lapped, 4)].map(RingCell::kind);
            assert_eq!(kinds, KINDS);
            assert_eq!([0, 1].map(|position| cell(lapped, position).ahead_of(0)), [2, 1], "a run is unfolded");
        }
    }

    #[test]
    fn the_cell_of_a_span_may_be_of_any_kind_and_name_any_slot() {
        let geo = &CHECKED_RUNS.geo;
        let starts = RINGS.into_iter().flat_map(|(queue, level)| [0, 4].map(|at| geo.cell(geo.ring(queue, level), at)));
        for (at, kind) in starts.flat_map(|at| KINDS.map(|kind: Kind| (at, kind))) {
            for laps in -1..=1 {
                survive(&CHECKED_RUNS, at, |old| forge_cell(old, kind, RingCell(old).slot(), laps));
                for slot in [1, geo.known().slot_count() - 1, geo.known().slot_count(), u32::MAX] {
                    survive(&CHECKED_RUNS, at, |old| forge_cell(old, kind, slot, laps));
                }
            }
        }
    }
}
