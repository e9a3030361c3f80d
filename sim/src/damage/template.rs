//! A recorded life of a small store. Each prefix of it is a valid store whose peers have all been killed.

use std::collections::HashMap;

use quoit::Id;
use quoit::engine::ops::claim::{Claim, Route, Settlement};
use quoit::engine::ops::commit::{Fate, Output};
use quoit::engine::ops::push::{Draft, Lane};
use quoit::engine::ops::ties::Tying;
use quoit::engine::parts::actor::Actor;
use quoit::engine::parts::contents::Content;
use quoit::engine::parts::disk::Site;
use quoit::engine::{Arena, Memory};
use quoit::format::directory::{Role, Settings, Terms};
use quoit::format::extension;
use quoit::format::gate::Intake;
use quoit::format::geometry::Geometry;
use quoit::format::key::key_digest;
use quoit::format::record::{DEDUPED, EXPIRES, Facts, GROUPED, Identity, PERSISTENT};
use quoit::format::ring::{Kind, RingCell};
use quoit::format::sizes::Sizes;
use quoit::format::steps::Dimension;
use quoit::format::word::{Reason, TIME, Tally};

use super::tape::{NOW, Tape};
use crate::model::input::noise;
use crate::model::scratch::{TINY, preamble};

/// The key of every recorded message.
pub const KEY: &str = "k";
/// The only note that is recorded.
pub const NOTE: &str = "it went wrong";
/// The only result that is recorded.
pub const RESULT: &[u8] = b"a result";
/// The groups of [`Story::Keys`].
pub const GROUPS: [&str; 3] = ["g", "h", "i"];
/// Its de-duplication keys.
pub const DEDUP_KEYS: [&str; 5] = ["lapsed", "ended", "removed", "waiting", "dead"];
/// A time in the year 2500. What ends then is still remembered when the store is opened.
const FAR_OFF: u64 = 16_725_225_600_000;
const SIZES: Sizes = Sizes { capacity: 20, ring: 4, queues: 3, slot_size: 256, ..TINY };
/// Rings of two spans, and groups that are all in use from the start.
const SIZES_FOR_RUNS: Sizes = Sizes { ring: 8, window: 32, ..SIZES };
/// The queue and the level of each ring in which [`Story::Runs`] has runs. The last one's is being shut.
pub const RINGS: [(u16, u8); 3] = [(1, 5), (0, 7), (0, 3)];
/// A store that soon needs to grow, and whose directory has room for two more queues than the others'.
const SIZES_TO_GROW: Sizes = Sizes { capacity: 3, blocks: 8, peers: 4, queues: 5, ..SIZES };
/// Words that are enough for any recording.
const TAPE: usize = 16 * 1024;

/// What is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Story {
    /// Messages in every state.
    States,
    /// Runs that are open, being shut, shut and unfolded.
    Runs,
    /// A store that grows, with a queue that has a limit, one that is closed, and two that are deleted.
    Lives,
    /// Groups with messages that takers have passed, keys that are known, and results that are kept.
    Keys,
    /// Topics that have been lapped, with subscribers, and with publishers that stopped in mid-record.
    Topics,
}

pub struct Template {
    pub story: Story,
    /// It knows every stage of the recording.
    pub geo: Geometry,
    /// Words in the file at its end.
    words: usize,
    /// Each write since the store was empty.
    writes: Vec<(usize, u64)>,
    /// How many of them it took to make the store.
    made: usize,
    /// Each body that each message ever had.
    pub bodies: HashMap<Id, Vec<Vec<u8>>>,
    /// The id and the body of a push that found its key known. Damage to that key lets it in, if it was cut short.
    pub duplicate: Option<(Id, Vec<u8>)>,
}

impl Template {
    /// Records a store with checksums, as on a disk, or without, as on tmpfs.
    pub fn record(story: Story, checksums: bool) -> Self {
        let preamble = preamble(match story {
            Story::States | Story::Keys | Story::Topics => SIZES,
            Story::Runs => SIZES_FOR_RUNS,
            Story::Lives => SIZES_TO_GROW,
        });
        let arena = Arena {
            mem: Tape::new(TAPE),
            geo: preamble.geometry.clone(),
            store_id: preamble.store_id,
            on_disk: checksums,
        };
        arena.mem.store_many(0, preamble.encode());
        arena.rebuilds().format(Site { boot: 1, residence: 1, epoch: 1 });
        arena.directory().create(0, "jobs", Settings { max_attempts: 3, ..Settings::default() }).unwrap();
        arena.directory().create(0, "ordered", Settings { fifo: true, ..Settings::default() }).unwrap();
        let made = arena.mem.writes.borrow().len();

        let mut headers = Vec::new();
        extension::append(&mut headers, extension::KEY, &[KEY.as_bytes()]);
        extension::append(&mut headers, extension::INTEGER, &[b"\x01n", &1_i64.to_le_bytes()]);
        let mut script = Script { arena: &arena, headers: &headers, bodies: HashMap::new(), duplicate: None };
        match story {
            Story::States => script.play(),
            Story::Runs => script.play_runs(),
            Story::Lives => script.play_lives(),
            Story::Keys => script.play_keys(),
            Story::Topics => super::topics::record(&arena),
        }
        let words = arena.regions().words();
        let Script { bodies, duplicate, .. } = script;
        Self { story, geo: arena.geo.clone(), words, writes: arena.mem.writes.take(), made, bodies, duplicate }
    }

    /// How many steps can be cut from the end.
    pub fn steps(&self) -> usize {
        self.writes.len() - self.made
    }

    /// The store's words, `cut` steps before the end.
    pub fn image(&self, cut: usize) -> Vec<u64> {
        let mut words = vec![0; self.words];
        self.writes[..self.writes.len() - cut].iter().for_each(|&(at, value)| words[at] = value);
        words
    }
}

struct Script<'a> {
    arena: &'a Arena<Tape>,
    headers: &'a [u8],
    bodies: HashMap<Id, Vec<Vec<u8>>>,
    duplicate: Option<(Id, Vec<u8>)>,
}

fn draft(priority: u8) -> Draft {
    Draft { facts: Facts { flags: PERSISTENT, priority, born: NOW, ..Facts::default() }, ..Draft::default() }
}

impl<'a> Script<'a> {
    fn content<'b>(&self, body: &'b [u8]) -> Content<'b>
    where
        'a: 'b,
    {
        Content { body, extension: self.headers, compressed: false }
    }

    fn remember(&mut self, identity: Identity, body: &[u8]) {
        self.bodies.entry(Id::from_bytes(identity.encode().to_be_bytes())).or_default().push(body.into());
    }

    fn push(&mut self, actor: &mut Actor, queue: u16, draft: Draft, len: usize) -> Identity {
        self.push_in(
            actor,
            &mut self.arena.pushes().lane(self.arena.gates().id(queue), draft.facts.priority),
            draft,
            len,
        )
    }

    fn push_in(&mut self, actor: &mut Actor, lane: &mut Lane, draft: Draft, len: usize) -> Identity {
        let body = noise(self.bodies.len() as u64, len);
        let identity = self.arena.pushes().push(actor, lane, &draft, &self.content(&body), None).unwrap();
        self.remember(identity, &body);
        identity
    }

    /// Pushes a message that goes first, and takes it.
    fn hold(&mut self, producer: &mut Actor, consumer: &mut Actor, len: usize) -> (Identity, Claim) {
        let identity = self.push(producer, 0, draft(7), len);
        (identity, self.take(consumer))
    }

    fn take(&self, consumer: &mut Actor) -> Claim {
        let mut taker = self.arena.takes().taker(consumer, 0);
        self.arena.takes().take(consumer, &mut taker, false).unwrap().claim
    }

    fn join(&self, role: Role) -> Actor {
        Actor::new(self.arena, 2 * self.arena.membership().join(role, "peer", 1).unwrap())
    }

    /// Pushes messages of these lengths with one lane, which starts behind any run that the ring has.
    fn stream(&mut self, actor: &mut Actor, (queue, level): (u16, u8), lengths: &[usize]) {
        let mut lane = self.arena.pushes().lane(self.arena.gates().id(queue), level);
        lengths.iter().for_each(|&len| _ = self.push_in(actor, &mut lane, draft(level), len));
    }

    fn play_runs(&mut self) {
        let (arena, [lapped, open, shutting]) = (self.arena, RINGS);
        let [producer, consumer] = &mut [Role::Producer, Role::Consumer].map(|role| self.join(role));
        arena.pushes().enlist(producer);

        // A whole run, one that is cut short, and a message that overwrites the first.
        self.stream(producer, lapped, &[0, 30, 300, 8, 150, 70]);
        self.stream(producer, lapped, &[12]);

        self.stream(producer, open, &[5, 200, 20]);
        let claim = self.take(consumer);
        arena.finishes().finish(consumer, claim).unwrap();

        // The recording ends when the last push has begun to shut this run.
        self.stream(producer, shutting, &[9, 90]);
        self.stream(producer, shutting, &[1]);
        let (cell, mut writes) = (arena.geo.ring(shutting.0, shutting.1), arena.mem.writes.borrow_mut());
        let last = writes.iter().position(|&(at, value)| at == cell && RingCell(value).kind() == Kind::Shutting);
        writes.truncate(last.expect("a linker shuts the run") + 1);
    }

    fn play_lives(&mut self) {
        let arena = self.arena;
        let [keeper, producer, consumer] =
            &mut [Role::Store, Role::Producer, Role::Consumer].map(|role| self.join(role));
        arena.pushes().enlist(producer);
        let (editor, queues, id) = (keeper.number(), arena.queues(), |queue| arena.gates().id(queue));
        let grow = |dimension, size| assert_eq!(arena.regions().grow(editor, dimension, size, usize::MAX), Ok(true));

        // Areas and stages take turns in the file, and messages lie in each stage.
        self.stream(producer, (1, 5), &[0, 300, 30]);
        grow(Dimension::Capacity, 12);
        let doomed = arena.directory().create(editor, "doomed", Settings::default()).unwrap();
        grow(Dimension::Blocks, 32);
        grow(Dimension::Peers, 8);
        let freed = arena.directory().create(editor, "freed", Settings::default()).unwrap();
        self.stream(producer, (freed, 5), &[8]);
        self.stream(producer, (doomed, 5), &[250, 9]);

        let limited = |terms| Terms { intake: Intake { limit: 6, ..Intake::default() }, ..terms };
        queues.set(editor, id(0), limited).unwrap().unwrap();
        arena.recounts().run(editor);
        self.stream(producer, (0, 5), &[400, 5, 70]);
        let claim = self.take(consumer);
        arena.claims().settle(consumer, claim, &Settlement::new(Route::Queue(id(1)), Tally::Reset)).unwrap();
        _ = self.hold(producer, consumer, 200);
        queues.set_closed(editor, id(1), true).unwrap().unwrap();

        // One entry is free again, and the other still has its messages.
        assert_eq!(queues.delete(editor, id(freed), true), Ok(Ok(true)));
        queues.clear(keeper);
        assert_eq!(queues.delete(editor, id(doomed), true), Ok(Ok(true)));
    }

    /// Pushes a message with a group, a de-duplication key or both. An empty text is none.
    fn push_tied(&mut self, actor: &mut Actor, queue: u16, [group, key]: [&str; 2], len: usize) -> Identity {
        let (mut draft, mut extension) = (draft(5), self.headers.to_vec());
        let [group, dedup] =
            [(group, GROUPED, extension::GROUP), (key, DEDUPED, extension::DEDUP)].map(|(text, flag, tag)| {
                (!text.is_empty()).then(|| {
                    draft.facts.flags |= flag;
                    extension::append(&mut extension, tag, &[text.as_bytes()]);
                    key_digest(text.as_bytes())
                })
            });
        draft.tying = Tying { group, dedup, ..Tying::default() };
        let (pushes, body) = (self.arena.pushes(), noise(self.bodies.len() as u64, len));
        let (mut lane, content) =
            (pushes.lane(self.arena.gates().id(queue), 5), Content { extension: &extension, ..Content::plain(&body) });
        let identity = pushes.push(actor, &mut lane, &draft, &content, None).unwrap();
        self.remember(identity, &body);
        identity
    }

    fn play_keys(&mut self) {
        let (arena, [g, h, i], [lapsed, ended, removed, waiting, dead]) = (self.arena, GROUPS, DEDUP_KEYS);
        let [keeper, producer, consumer] =
            &mut [Role::Store, Role::Producer, Role::Consumer].map(|role| self.join(role));
        arena.pushes().enlist(producer);
        let (editor, id) = (keeper.number(), |queue| arena.gates().id(queue));
        // The first index is left behind with entries in it.
        let grow = |size| assert_eq!(arena.regions().grow(editor, Dimension::Keys, size, usize::MAX), Ok(true));
        grow(4);
        let keeping = |terms| Terms { fair: true, keep_results: 60_000, ..terms };
        arena.queues().set(editor, id(0), keeping).unwrap().unwrap();
        arena.recounts().run(editor);

        for (key, time) in [(lapsed, NOW), (ended, FAR_OFF)] {
            self.push_tied(producer, 0, [g, key], 200);
            let claim = self.take(consumer);
            arena.mem.now.set(time);
            arena.finishes().finish_with(consumer, claim, Some(RESULT)).unwrap();
            arena.mem.now.set(NOW);
            grow(if key == lapsed { 4 } else { 24 });
        }
        let body = noise(self.bodies.len() as u64, 3);
        let given_up = arena.headers().identity(self.push_tied(producer, 0, ["", ended], 3).slot + 1);
        self.duplicate = Some((Id::from_bytes(given_up.encode().to_be_bytes()), body));

        // A dead letter and a forward each hand the turn on, and a delay keeps it.
        self.push_tied(producer, 1, [h, ""], 7);
        for keys in [[h, dead], [h, ""], [h, ""], [h, ""]] {
            self.push_tied(producer, 0, keys, 20);
        }
        for route in [Route::Dead(Reason::Rejected), Route::Queue(id(1)), Route::Delay(TIME.max())] {
            let claim = self.take(consumer);
            arena.claims().settle(consumer, claim, &Settlement::new(route, Tally::Same)).unwrap();
        }

        // The first stays in flight, with a progress text. The take of another group's passes the rest, and one is removed.
        let members = ["", removed, waiting, ""].map(|key| self.push_tied(producer, 0, [g, key], 9 * key.len()));
        let claim = self.take(consumer);
        arena.claims().report(consumer, &claim, b"half way").unwrap();
        (0..2).for_each(|_| _ = self.push_tied(producer, 0, [i, ""], 250));
        let claim = self.take(consumer);
        arena.pins().pin_id(keeper, members[1]).unwrap().unwrap();
        assert!(arena.management().remove(keeper, members[1].slot, |_| true, &mut false));
        arena.slots().unpin(keeper, members[1].slot);

        // This calls one that has been passed.
        let mut taker = arena.takes().taker(consumer, 0);
        assert!(arena.takes().take(consumer, &mut taker, false).is_none());
        arena.finishes().finish(consumer, claim).unwrap();
    }

    fn play(&mut self) {
        let arena = self.arena;
        let [keeper, producer, consumer] =
            &mut [Role::Store, Role::Producer, Role::Consumer].map(|role| self.join(role));
        arena.pushes().enlist(producer);
        let noted = |route, tally| Settlement { note: Some(NOTE.as_bytes()), ..Settlement::new(route, tally) };

        // More than a ring holds, so that some are parked.
        for len in [0, 30, 300, 8, 150, 70] {
            self.push(producer, 1, draft(5), len);
        }
        // A length, and an LZ4 block: one literal, a match that repeats it, and five more literals.
        let packed = Content { compressed: true, ..self.content(b"\x64\0\0\0\x1fa\x01\0\x4b\x50aaaaa") };
        let identity = arena
            .pushes()
            .push(producer, &mut arena.pushes().lane(arena.gates().id(0), 2), &draft(2), &packed, None)
            .unwrap();
        self.remember(identity, &[b'a'; 100]);
        for time in [NOW + 1, TIME.max()] {
            self.push(producer, 0, Draft { due: time, ..draft(2) }, 9);
            let facts = Facts { flags: EXPIRES, ..draft(2).facts };
            self.push(producer, 0, Draft { facts, expiry: time, ..Draft::default() }, 90);
        }

        let (_, claim) = self.hold(producer, consumer, 160);
        arena.claims().settle(consumer, claim, &noted(Route::Dead(Reason::Rejected), Tally::Same)).unwrap();
        let (_, claim) = self.hold(producer, consumer, 10);
        arena.claims().settle(consumer, claim, &noted(Route::Delay(TIME.max()), Tally::Failure)).unwrap();

        // This one fills its slot, so its note is an attachment, like its update.
        let (identity, claim) = self.hold(producer, consumer, 140);
        let body = noise(100, 80);
        let update = Settlement { update: Some(self.content(&body)), ..noted(Route::Place, Tally::Same) };
        arena.claims().settle(consumer, claim, &update).unwrap();
        self.remember(identity, &body);
        let claim = self.take(consumer);
        arena
            .claims()
            .settle(consumer, claim, &Settlement::new(Route::Queue(arena.gates().id(1)), Tally::Reset))
            .unwrap();

        // A ticket keeps this one retired, with its result.
        let (identity, claim) = self.hold(producer, consumer, 5);
        arena.pins().pin_id(keeper, identity).unwrap().unwrap();
        arena.finishes().finish_with(consumer, claim, Some(RESULT)).unwrap();

        // These stay in flight.
        _ = self.hold(producer, consumer, 250);
        let (_, claim) = self.hold(producer, consumer, 12);
        let (_, input) = self.hold(producer, consumer, 40);
        arena.claims().progress(consumer, &claim).unwrap();

        let bodies = [noise(101, 220), noise(102, 4)];
        let outputs = [0, 1].map(|queue| Output {
            queue: arena.gates().id(queue),
            draft: draft(5),
            content: self.content(&bodies[usize::from(queue)]),
        });
        let mut rooms = Vec::new();
        let committed = arena.commits().attempt(consumer, &input, &Fate::Finish(None), &outputs, &mut rooms);
        arena.claims().conclude(consumer, input, committed).unwrap();
        rooms.iter().zip(&bodies).for_each(|(room, body)| self.remember(room.identity, body));

        let identity = self.push(producer, 0, draft(2), 6);
        arena.pins().pin_id(keeper, identity).unwrap().unwrap();
        assert!(arena.management().promote(keeper, identity.slot));
        arena.slots().unpin(keeper, identity.slot);
    }
}
