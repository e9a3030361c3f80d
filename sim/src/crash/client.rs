//! A simulated process: it calls the protocol as the library does, and checks each answer against the ledger.

use std::cell::RefMut;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use quoit::engine::ops::manage::Removals;
use quoit::engine::ops::pin::Withheld;
use quoit::engine::ops::push::{Batch, Draft, Lane, Usual};
use quoit::engine::ops::take::Taker;
use quoit::engine::ops::ties::{Duplicate, Tying};
use quoit::engine::parts::actor::Actor;
use quoit::engine::parts::conditions::Condition;
use quoit::engine::parts::contents::{Content, Extent};
use quoit::engine::parts::events::{Heard, SAMPLE_BYTES};
use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::solo::Domain;
use quoit::engine::{Fault, Memory};
use quoit::format::directory::Role;
use quoit::format::gate::QueueId;
use quoit::format::header;
use quoit::format::key::key_digest;
use quoit::format::record::{DEDUPED, EXPIRES, FRONT_WORDS, Facts, GROUPED, Identity, PERSISTENT, Shape};
use quoit::format::word::{Ending, Reason, State};

use super::editor::require_cause;
use super::holder::Holding;
use super::ledger::{Intent, Ledger, Message, noise};
use super::machine::{Sim, fail, require};
use super::outcomes::ask;
use super::script::{MAIN, Op, Spec, name};
use super::topics::Handles;

/// A pin, and what was read under it.
struct Pin {
    message: usize,
    id: Identity,
    read: Option<(Extent, Vec<u8>)>,
    /// Which of the seat's actors has it.
    actor: usize,
}

/// What a process keeps while it has an entry in the peer table.
pub struct Seat {
    pub actors: [Actor; 2],
    pub held: VecDeque<Holding>,
    /// By queue, and whether it filters.
    pub takers: BTreeMap<(u16, bool), Taker>,
    lanes: BTreeMap<(u16, u8), Lane>,
    pins: VecDeque<Pin>,
    /// A listener's cursor.
    cursor: Option<u64>,
    topics: Handles,
}

#[derive(Default)]
pub struct Client {
    pub seat: Option<Seat>,
    /// Whether the last operation did what it was asked.
    pub succeeded: bool,
}

/// The ledger. It must be let go before the next step.
pub fn ledger<'a>(sim: &Sim<'a>) -> RefMut<'a, Ledger> {
    sim.mem.machine.ledger.borrow_mut()
}

pub fn intent<'a>(sim: &Sim<'a>) -> RefMut<'a, Intent> {
    RefMut::map(ledger(sim), |ledger| &mut ledger.intents[sim.mem.process])
}

/// The queue that this process has opened in an entry. If it has none yet, it opens the one that is there.
/// With none there either, this is the id of no queue.
pub fn handle(sim: &Sim<'_>, number: u16) -> QueueId {
    let (gate, mut ledger) = (sim.mem.machine.gate(number), ledger(sim));
    let known = &mut ledger.handles[sim.mem.process][usize::from(number)];
    if known.is_none() && gate.is_live() {
        // Finding a queue tells a process of the stages that lie before its area.
        sim.mem.at_once(|| sim.now());
        *known = Some(gate.generation);
    }
    QueueId { number, generation: known.unwrap_or(0) }
}

/// Starts an operation afresh.
pub fn begin(sim: &Sim<'_>) {
    let machine = sim.mem.machine;
    *intent(sim) = Intent { began: (machine.now.get(), machine.monotonic.get()), ..Intent::default() };
    sim.mem.renew_budget();
}

pub fn read(sim: &Sim<'_>, extent: Extent) -> Vec<u8> {
    sim.contents().read(extent, <[u8]>::to_vec)
}

/// Enters a new message in the ledger, and returns its number, its header and its content.
pub fn draft(sim: &Sim<'_>, spec: Spec) -> (usize, Draft, Vec<u8>) {
    handle(sim, spec.queue);
    let (mut ledger, spec) = (ledger(sim), Spec { persistent: spec.persistent && sim.on_disk, ..spec });
    let number = ledger.draft(sim.mem.machine, sim.mem.process, spec);
    let message = &ledger.messages[number];
    let flags = [
        (spec.persistent, PERSISTENT),
        (spec.life != 0, EXPIRES),
        (spec.group != 0, GROUPED),
        (spec.key != 0, DEDUPED),
    ];
    let flags = flags.into_iter().filter(|flag| flag.0).fold(0, |flags, flag| flags | flag.1);
    let digest = |number: u8| (number != 0).then(|| key_digest(&name(number)));
    let tying = Tying { group: digest(spec.group), dedup: digest(spec.key), ..Tying::default() };
    let facts = Facts { flags, priority: spec.priority, born: sim.mem.machine.wall.get(), ..Facts::default() };
    (
        number,
        Draft { facts, due: message.due.unwrap_or(0), expiry: message.expiry.unwrap_or(0), tying },
        message.body().into(),
    )
}

/// Notes that message `number` is a duplicate of the one with `id`, and returns that if the caller's sync must cover it.
pub fn duplicate(sim: &Sim<'_>, number: usize, id: Identity) -> Option<usize> {
    let mut ledger = ledger(sim);
    ledger.intents[sim.mem.process].drafts.retain(|&draft| draft != number);
    let first = ledger.duplicate(number, id, sim.mem.machine.now.get());
    ledger.messages[number].spec.persistent.then_some(first)
}

/// Sleeps on `condition` until `look` finds something, or nobody is left to ring.
pub fn until<T>(sim: &Sim<'_>, condition: Condition, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        let (timed_out, process) = (&sim.mem.machine.timed_out, sim.mem.process);
        if timed_out.get() == Some(process) {
            timed_out.set(None);
            let found = look()?;
            let mut ledger = ledger(sim);
            require!(ledger.killed.contains(&true), "p{process} sleeps through its wake-up");
            ledger.rescues += 1;
            return Some(found);
        }
        if let Some(found) = look().or_else(|| sim.conditions().sleep(&[condition], Duration::MAX, &mut look)) {
            return Some(found);
        }
    }
}

impl Client {
    pub fn run(&mut self, sim: &Sim<'_>, op: &Op) {
        let (machine, process) = (sim.mem.machine, sim.mem.process);
        machine.say(format_args!("p{process} {op:?}"));
        begin(sim);
        match *op {
            Op::Succeeded => require!(self.succeeded, "p{process} is refused"),
            Op::Refused => require!(!self.succeeded, "p{process} is not refused"),
            Op::Solo(queue) => {
                let is_solo = |seat: &Seat| sim.solo().is_solo(&seat.actors[0], Domain::takes(queue));
                require!(self.seat.as_ref().is_some_and(is_solo) != machine.build.leases, "p{process} is not solo");
            }
            Op::Hurried => {
                let ledger = ledger(sim);
                let state = ledger.turns.last().map(|turn| ledger.messages[turn.message].state);
                let is_hurried = matches!(state, Some(State::Held { report: 0, .. }));
                require!(is_hurried != machine.build.leases, "the last take leaves {state:?}");
            }
            Op::Estimate(length) => {
                let found = sim.census().estimate(MAIN);
                require!(found == length, "the estimate is {found}, not {length}");
            }
            Op::Tick(milliseconds) => {
                sim.mem.step();
                machine.tick(milliseconds);
            }
            Op::StepWall(by) => {
                sim.mem.step();
                let (wall, mut ledger) = (machine.wall.get(), ledger(sim));
                ledger.latest_wall = ledger.latest_wall.max(wall);
                machine.wall.set(wall.saturating_add_signed(by));
            }
            Op::Damage(message) => {
                let id = ledger(sim).messages[message].id;
                if let Some(at) = id.filter(|_| sim.on_disk).map(|id| sim.geo.front(id.slot) + FRONT_WORDS) {
                    ledger(sim).messages[message].damaged = true;
                    machine.words[at].set(machine.peek(at) ^ 1 << 20);
                }
            }
            Op::Part => self.part(sim),
            Op::Listen => {
                self.part(sim);
                self.join(sim, Role::Listener).cursor = Some(sim.events().cursor());
                ledger(sim).listeners[process] = Some(machine.now.get());
            }
            Op::Ticket(message) => {
                self.part(sim);
                let (id, seat) = (ledger(sim).messages[message].id, self.join(sim, Role::Store));
                let pinned = id.filter(|&id| pin_id(sim, &mut seat.actors[0], id) == Ok(true));
                seat.pins.extend(pinned.map(|id| Pin { message, id, read: None, actor: 0 }));
            }
            _ => {
                let seat = self.join(sim, Role::Consumer);
                let was_told = machine.has_told(process);
                self.succeeded = seat.run(sim, op);
                let hidden = self.succeeded
                    && machine.has_told(process) != was_told
                    && !matches!(op, Op::Sweep | Op::Timers | Op::Tidy | Op::Delete(_) | Op::ForceDelete(_));
                require!(!hidden, "{op:?} succeeds, though its sync has failed");
            }
        }
        ledger(sim).returned(process, machine.now.get());
    }

    pub fn join(&mut self, sim: &Sim<'_>, role: Role) -> &mut Seat {
        self.seat.get_or_insert_with(|| {
            let Some(peer) = sim.membership().join(role, "sim", 1) else { fail("the peer table is full".into()) };
            if sim.on_disk {
                sim.mem.open_description();
                sim.rounds().enrol(peer);
            }
            Seat {
                actors: [Actor::new(sim, 2 * peer), Actor::new(sim, 2 * peer + 1)],
                held: VecDeque::new(),
                takers: BTreeMap::new(),
                lanes: BTreeMap::new(),
                pins: VecDeque::new(),
                cursor: None,
                topics: Handles::default(),
            }
        })
    }

    fn part(&mut self, sim: &Sim<'_>) {
        if let Some(mut seat) = self.seat.take() {
            seat.topics.close(sim);
            intent(sim).parts = true;
            ledger(sim).at_work[sim.mem.process] = u8::MAX;
            ledger(sim).listeners[sim.mem.process] = None;
            sim.membership().leave(seat.actors[0].number() / 2);
        }
    }

    /// Requires each taker, whatever it remembers, to see the messages that wait.
    pub fn look(&mut self, sim: &Sim<'_>) {
        let takers = self.seat.iter_mut().flat_map(|seat| &mut seat.takers);
        for (&(queue, _), taker) in takers.filter(|found| !found.0.1) {
            begin(sim);
            let is_there = sim.mem.machine.gate(queue).is_of(handle(sim, queue));
            let waits = is_there && ledger(sim).findable(sim.mem.process, queue).next().is_some();
            require!(
                sim.takes().has_ready(&mut taker.cursor) == waits,
                "p{} is wrong on whether a message waits",
                sim.mem.process
            );
        }
    }

    /// Finishes all that it holds, and ends its pins.
    pub fn let_go(&mut self, sim: &Sim<'_>) {
        while let Some(seat) = self.seat.as_ref().filter(|seat| seat.held.len() + seat.pins.len() != 0) {
            self.run(sim, if seat.held.is_empty() { &Op::Unpin } else { &Op::Finish });
        }
    }
}

impl Seat {
    fn run(&mut self, sim: &Sim<'_>, op: &Op) -> bool {
        match *op {
            // It has no handle to use.
            _ if op.queue().is_some_and(|queue| handle(sim, queue).generation == 0) => false,
            Op::Topic(act) => self.topics.run(sim, self.actors[0].number() / 2, act),
            Op::Push(spec) => self.push(sim, &[spec]),
            Op::PushWaiting(spec) => {
                let shape = Shape { body: spec.len as u32, ..Shape::default() };
                let is_at_limit = || matches!(sim.gates().peek(handle(sim, spec.queue)), Err(Fault::Limit(_)));
                let is_full = || is_at_limit() || sim.pushes().is_full_for(shape, Admission::push(spec.priority));
                until(sim, Condition::ROOM, || (!is_full() && self.push(sim, &[spec])).then_some(())).is_some()
            }
            Op::Batch(ref specs) => self.push(sim, specs),
            Op::Abort(spec) | Op::Reserve(spec, _) | Op::Import(spec) | Op::Submit(spec) => {
                self.push_by_hand(sim, spec, op).is_ok()
            }
            Op::Take(queue, how) => self.take(sim, queue, how),
            Op::Browse(queue) => self.browse(sim, queue),
            Op::Pin(message) => self.pin(sim, message).map(|pin| self.pins.push_back(pin)).is_some(),
            Op::Peek(message) => peek(sim, message),
            Op::Ask(message) => ask(sim, message),
            Op::Await => self.pins.front().is_some_and(|pin| {
                until(sim, Condition::outcome_of(pin.id.slot), || sim.pins().is_concluded(pin.id.slot).then_some(()))
                    .is_some()
            }),
            Op::Unpin => self.pins.pop_front().map(|pin| self.unpin(sim, &pin)).is_some(),
            Op::Remove(message) | Op::Promote(message) | Op::Requeue(message) => self.manage(sim, message, op),
            Op::Sweep => sim.sweeps().peers(&mut self.actors[0]).is_some() == sim.mem.machine.build.leases,
            Op::Timers => {
                sim.sweeps().timers(&mut self.actors[0]);
                true
            }
            Op::Hear => self.cursor.as_mut().is_some_and(|cursor| hear(sim, cursor)),
            Op::CreateQueue(name) => self.create_queue(sim, name),
            Op::Open(queue) => self.open(sim, queue),
            Op::Set(queue, change) => self.set(sim, queue, change),
            Op::Drained(queue) => self.has_drained(sim, queue),
            Op::Delete(queue) => self.delete(sim, queue, false),
            Op::ForceDelete(queue) => self.delete(sim, queue, true),
            Op::Tidy => {
                self.tidy(sim);
                true
            }
            Op::Grow(dimension, size) => self.grow(sim, dimension, size),
            Op::Sync => sim.disk().sync(self.actors[0].number(), None).is_ok(),
            _ => self.held.pop_front().is_some_and(|holding| self.settle(sim, holding, op)),
        }
    }

    /// Turns to the queue that an entry has now, and says whether it has one.
    pub fn open(&mut self, sim: &Sim<'_>, queue: u16) -> bool {
        if !sim.mem.machine.gate(queue).is_of(handle(sim, queue)) {
            ledger(sim).handles[sim.mem.process][usize::from(queue)] = None;
            self.takers.retain(|key, _| key.0 != queue);
            self.lanes.retain(|key, _| key.0 != queue);
        }
        handle(sim, queue).generation != 0
    }

    /// The lane for a message. The first one makes `actor` a producer.
    fn lane<'a>(
        lanes: &'a mut BTreeMap<(u16, u8), Lane>,
        sim: &Sim<'_>,
        actor: &mut Actor,
        spec: Spec,
    ) -> &'a mut Lane {
        if !sim.solo().has_joined(actor, Domain::CLAIMS) {
            sim.pushes().enlist(actor);
        }
        let level = sim.mem.machine.settings(spec.queue).level(spec.priority);
        lanes.entry((spec.queue, level)).or_insert_with(|| sim.pushes().lane(handle(sim, spec.queue), level))
    }

    /// Pushes a batch, or one message by itself.
    pub fn push(&mut self, sim: &Sim<'_>, specs: &[Spec]) -> bool {
        let (mut batch, mut pushed, mut firsts) = (Batch::default(), Vec::new(), Vec::new());
        for &spec in specs {
            let (number, draft, body) = draft(sim, spec);
            Self::lane(&mut self.lanes, sim, &mut self.actors[0], spec);
            let (barred, vacancies) = (spec.priority != 10 && owes_all_room(sim), ledger(sim).vacancies);
            let outcome = loop {
                let lane = Self::lane(&mut self.lanes, sim, &mut self.actors[0], spec);
                let (queue, batch) = (lane.target().queue, (specs.len() > 1).then_some(&mut batch));
                match sim.pushes().push(&mut self.actors[0], lane, &draft, &spec.content(&body), batch) {
                    Err(fault) if self.make_room(sim, queue, fault) => {}
                    outcome => break outcome.inspect_err(|&fault| require_cause(sim, queue, fault)),
                }
            };
            let Ok(id) = outcome else {
                intent(sim).drafts.clear();
                break;
            };
            if ledger(sim).messages[number].id != Some(id) {
                firsts.push(duplicate(sim, number, id));
                continue;
            }
            require!(
                !barred || ledger(sim).vacancies != vacancies,
                "message {number} gets a slot that the reserve is owed"
            );
            pushed.push(number);
        }
        ledger(sim).require_events(sim.mem.process, pushed.len());
        let completed = sim.pushes().complete(&self.actors[0], specs[0].queue, batch).is_ok();
        pushed.iter().for_each(|&number| ledger(sim).messages[number].promised.kept |= completed);
        firsts.iter().flatten().for_each(|&first| ledger(sim).messages[first].promised.vouched |= completed);
        completed && pushed.len() + firsts.len() == specs.len()
    }

    fn push_by_hand(&mut self, sim: &Sim<'_>, spec: Spec, op: &Op) -> Result<(), Fault> {
        let spec = if matches!(op, Op::Import(_)) { spec.delay(0) } else { spec };
        let (message, draft, body) = draft(sim, spec);
        let ([actor, keeper], content) = (&mut self.actors, spec.content(&body));
        let lane = Self::lane(&mut self.lanes, sim, actor, spec);
        let spare = if let Op::Reserve(_, spare) = *op { spare } else { 0 };
        let padded = [content.body, &noise(1, spare)].concat();
        let written = Content { body: &padded, ..content };
        let is_short =
            draft.facts.flags == 0 && draft.due == 0 && sim.pushes().lengths(Usual::Short).contains(&padded.len());
        actor.write_for(spec.queue);
        if is_short
            && matches!(op, Op::Abort(_) | Op::Reserve(..))
            && let Some(slot) = sim.pushes().try_reserve_short(actor, lane)
        {
            sim.mem.write(sim.geo.front(slot.number()) + FRONT_WORDS, 0, &padded);
            ledger(sim).reached.lent += 1;
            if matches!(op, Op::Abort(_)) {
                sim.pushes().abort_short(actor, slot);
            } else {
                sim.pushes().publish_short(actor, lane, slot, &draft.facts, spec.len as u32);
                ledger(sim).require_events(sim.mem.process, 1);
                ledger(sim).messages[message].promised.kept = true;
            }
            return Ok(());
        }
        let is_bare = draft.facts.flags == 0 && draft.due == 0 && content.extension.is_empty() && !content.compressed;
        if is_bare
            && !sim.on_disk
            && matches!(op, Op::Abort(_) | Op::Reserve(..))
            && let Some(room) = sim.pushes().try_lend(actor, lane, padded.len() as u32, Admission::push(spec.priority))
        {
            sim.contents().write(room.extent, &written);
            ledger(sim).reached.lent_bare += 1;
            if matches!(op, Op::Abort(_)) {
                sim.pushes().abort(actor, &room);
            } else {
                let room = if spare == 0 { room } else { sim.pushes().shorten(room, spec.len as u32) };
                sim.pushes().publish_lent(actor, lane, &room, &draft.facts);
                ledger(sim).require_events(sim.mem.process, 1);
                ledger(sim).messages[message].promised.kept = true;
            }
            return Ok(());
        }
        sim.pushes().renew(actor, lane, false);
        let hold = |slot| {
            sim.pushes().hold_ticket(keeper, slot);
            true
        };
        if is_short
            && !matches!(op, Op::Abort(_) | Op::Reserve(..) | Op::Import(_))
            && content.extension.is_empty()
            && let Some(id) = sim.pushes().try_awaited(actor, lane, (&draft.facts, &padded), hold)
        {
            self.pins.push_back(Pin { message, id, read: None, actor: 1 });
            ledger(sim).messages[message].promised.kept = true;
            return Ok(());
        }
        let mut room = sim.pushes().reserve_for(
            actor,
            (lane.target(), lane.stretch()),
            (written.shape()?, &draft),
            Admission::push(spec.priority),
        )?;
        sim.contents().write(room.extent, &written);
        if matches!(op, Op::Abort(_)) {
            sim.pushes().abort(actor, &room);
            return Ok(());
        }
        if spare != 0 {
            room = sim.pushes().shorten(room, spec.len as u32);
        }
        sim.pushes().seal(&room, &draft);
        let (mut batch, dead) = (Batch::default(), matches!(op, Op::Import(_)).then_some(Reason::Rejected));
        if dead.is_some() {
            sim.pushes().annotate(actor, &room, &noise(0, if message % 2 == 0 { 70 } else { 20 }), &mut batch);
        }
        if draft.is_tied()
            && let Err(Duplicate(first)) = sim.pushes().admit(actor, spec.queue, (&room, &draft), dead)
        {
            duplicate(sim, message, Identity::decode(first));
            return Ok(());
        }
        if let Some(reason) = dead {
            sim.pushes().publish_dead(actor, spec.queue, &room, reason);
        } else if matches!(op, Op::Reserve(..)) {
            sim.pushes().publish(actor, lane, &room, &draft, false);
            ledger(sim).require_events(sim.mem.process, 1);
        } else {
            sim.pushes().hold_ticket(keeper, room.identity.slot);
            sim.pushes().publish(actor, lane, &room, &draft, true);
            self.pins.push_back(Pin { message, id: room.identity, read: None, actor: 1 });
        }
        sim.pushes().add(&mut batch, &room, &draft);
        sim.pushes().complete(actor, spec.queue, batch)?;
        ledger(sim).messages[message].promised.kept = true;
        Ok(())
    }

    fn browse(&mut self, sim: &Sim<'_>, queue: u16) -> bool {
        let (mut cursor, mut seen) = (sim.cursors().open(queue), Vec::new());
        let is_there = || sim.mem.machine.gate(queue).is_of(handle(sim, queue));
        if !is_there() {
            return false;
        }
        while let Some(slot) = sim.pins().browse(&mut self.actors[1], &mut cursor) {
            let id = sim.headers().get(slot).identity(slot);
            let message = ledger(sim).messages.iter().position(|message| message.id == Some(id));
            let Some(message) = message else { fail(format!("browsing finds {id:?}, which was never pushed")) };
            self.unpin(sim, &read_pinned(sim, message, id));
            seen.push(message);
        }
        let is_there = is_there();
        // It passes those that wait for their group's turn.
        let must_show = |message: &Message| is_there && (message.spec.group == 0 || message.line.has_had_turn);
        for (number, _) in ledger(sim).findable(sim.mem.process, queue).filter(|found| must_show(found.1)) {
            require!(seen.contains(&number), "browsing misses message {number}");
        }
        !seen.is_empty()
    }

    fn pin(&mut self, sim: &Sim<'_>, message: usize) -> Option<Pin> {
        let (id, was) = ledger(sim).messages.get(message).and_then(|found| Some((found.id?, found.state)))?;
        if !pin_id(sim, &mut self.actors[1], id).inspect_err(|_| _ = peek(sim, message)).ok()? {
            let absent = was.queue().is_none() || ledger(sim).messages[message].is_over();
            require!(absent, "message {message} is not found by its id");
            return None;
        }
        Some(read_pinned(sim, message, id))
    }

    fn unpin(&mut self, sim: &Sim<'_>, Pin { message, id, read: before, actor }: &Pin) {
        let unchanged = before.as_ref().is_none_or(|(extent, bytes)| read(sim, *extent) == *bytes);
        require!(
            unchanged && sim.headers().get(id.slot).identity(id.slot) == *id,
            "message {message} changes under a pin"
        );
        match sim.states().get(id.slot) {
            State::Retired { ending: Ending::Finished, result, .. }
            | State::Kept { ending: Ending::Finished, result, .. } => {
                let found = sim.attachments().result(id.slot, result);
                let right = found.unwrap_or_default() == ledger(sim).messages[*message].result;
                require!(right, "a ticket for message {message} gets the wrong result");
            }
            State::Retired { .. } | State::Kept { .. } => {}
            state => require!(state.queue().is_some(), "the slot of message {message} is freed under a pin"),
        }
        sim.slots().unpin(&mut self.actors[*actor], id.slot);
    }

    fn manage(&mut self, sim: &Sim<'_>, message: usize, op: &Op) -> bool {
        let Some(mut pin) = self.pin(sim, message) else { return false };
        let (actor, slot, mut removals) = (&mut self.actors[1], pin.id.slot, Removals::default());
        let keeps_results = ledger(sim).keeps_results();
        intent(sim).target = Some(message);
        let done = match op {
            Op::Remove(_) => sim.management().remove_among(actor, slot, |_| true, &mut removals),
            Op::Promote(_) => sim.management().promote(actor, slot),
            _ => sim.management().requeue(actor, slot, |_| true),
        };
        require!(done == intent(sim).hit, "{op:?} answers {done}, which is not what it did");
        let removed = done && matches!(op, Op::Remove(_));
        // A remover frees the body itself if the outcome is kept, and reads it no more.
        pin.read.take_if(|_| removed && keeps_results);
        self.unpin(sim, &pin);
        let synced = sim.management().complete(&mut self.actors[1], &mut removals).is_ok();
        let message = &mut ledger(sim).messages[message];
        message.promised.gone |= removed && synced && message.spec.persistent;
        done && synced
    }
}

/// Whether the store is known to be in debt for slots, and has no more vacant than the reserve needs.
fn owes_all_room(sim: &Sim<'_>) -> bool {
    let machine = sim.mem.machine;
    let is_vacant = |&slot: &u32| matches!(machine.word(slot).state(), State::Free | State::Retired { .. });
    let spares = sim.geo.sizes().spare_slots as u32;
    machine.peek(header::SLOT_DEBT) != 0
        && (0..machine.build.geo.known().capacity() + spares).filter(is_vacant).count() as u32 <= spares
}

/// Pins a message, and says whether it was there.
fn pin_id(sim: &Sim<'_>, actor: &mut Actor, id: Identity) -> Result<bool, Withheld> {
    let pinned = sim.pins().pin_id(actor, id);
    require!(pinned.is_ok() || ledger(sim).may_withhold_from(sim.mem.process), "{id:?} is withheld by nobody");
    Ok(pinned?.is_some())
}

/// Copies a message with no pin, and says whether it was there.
fn peek(sim: &Sim<'_>, number: usize) -> bool {
    let known = ledger(sim).messages.get(number).and_then(|found| Some((found.id?, found.state)));
    let Some((id, was)) = known else { return false };
    let copied = sim.copies().copy(id, false);
    let message = &ledger(sim).messages[number];
    let Some(copied) = copied else {
        require!(was.queue().is_none() || message.is_over(), "message {number} is not found for a copy");
        return false;
    };
    let whole = copied.content.is_some_and(|content| message.bodies.contains(&content.1));
    require!(whole != message.damaged, "a copy of message {number} is torn");
    require!(copied.note.is_none_or(|note| note == noise(0, note.len())), "the note of message {number} is torn");
    true
}

fn read_pinned(sim: &Sim<'_>, message: usize, id: Identity) -> Pin {
    let read = sim
        .attachments()
        .verified_content(id.slot, &sim.headers().get(id.slot))
        .map(|extent| (extent, read(sim, extent)));
    let whole = read.as_ref().is_some_and(|read| ledger(sim).messages[message].bodies.contains(&read.1));
    require!(whole != ledger(sim).messages[message].damaged, "message {message} is torn under a pin");
    Pin { message, id, read, actor: 1 }
}

/// Reads events up to the first that is not there yet, and says whether there were any.
fn hear(sim: &Sim<'_>, cursor: &mut u64) -> bool {
    let (start, mut accounted) = (*cursor, 0);
    loop {
        accounted += match sim.events().hear(cursor) {
            Heard::Event(event) => {
                let (id, ledger) = (event.head.identity(event.slot), &mut *ledger(sim));
                let message = ledger.messages.iter().find(|message| message.id == Some(id));
                let is_sampled = |spec: Spec, bytes: &[u8]| {
                    let content = spec.content(bytes);
                    content.extension.iter().chain(content.body).take(SAMPLE_BYTES).eq(&event.sample)
                };
                let whole = message.is_some_and(|it| it.bodies.iter().any(|bytes| is_sampled(it.spec, bytes)));
                require!(whole, "a listener hears of something that was never pushed: {event:?}");
                ledger.heard += 1;
                1
            }
            Heard::Missed(count) => count,
            Heard::Unfinished | Heard::Nothing => break,
        };
    }
    require!(accounted <= cursor.wrapping_sub(start), "a listener hears an event twice");
    accounted != 0
}
