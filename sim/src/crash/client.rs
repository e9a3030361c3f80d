//! A simulated process: it calls the protocol as the library does, and checks each answer against the ledger.

use std::cell::RefMut;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use quoit::format::directory::Role;
use quoit::format::record::{EXPIRES, Facts, HEAD_WORDS, Identity, PERSISTENT, Shape};
use quoit::format::word::{Ending, Reason, State};
use quoit::protocol::bell::Bell;
use quoit::protocol::content::{Content, Extent};
use quoit::protocol::events::Heard;
use quoit::protocol::inflight::Actor;
use quoit::protocol::push::{Batch, Draft};
use quoit::protocol::ring::Tail;
use quoit::protocol::slots::Admission;
use quoit::protocol::take::Taker;
use quoit::protocol::{Fault, Memory};

use super::holder::Holding;
use super::ledger::{Intent, Ledger, noise};
use super::machine::{Sim, fail, require};
use super::script::{Op, SETTINGS, SMALL, Spec};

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
    pub takers: BTreeMap<(u8, bool), Taker>,
    tails: BTreeMap<(u8, u8), Tail>,
    pins: VecDeque<Pin>,
    /// A listener's cursor.
    cursor: Option<u64>,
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

/// Starts an operation afresh.
pub fn begin(sim: &Sim<'_>) {
    let machine = sim.mem.machine;
    *intent(sim) = Intent { began: (machine.now.get(), machine.monotonic.get()), ..Intent::default() };
    sim.mem.renew_budget();
}

pub fn read(sim: &Sim<'_>, extent: Extent) -> Vec<u8> {
    sim.mem.read(extent.at, extent.shape.total(), <[u8]>::to_vec)
}

/// Enters a new message in the ledger, and returns its number, its header and its body.
pub fn draft(sim: &Sim<'_>, spec: Spec) -> (usize, Draft, Vec<u8>) {
    let mut ledger = ledger(sim);
    let number = ledger.draft(sim.mem.machine, sim.mem.process, spec);
    let message = &ledger.messages[number];
    let flags = if spec.persistent { PERSISTENT } else { 0 } | if spec.life != 0 { EXPIRES } else { 0 };
    let facts = Facts { flags, priority: spec.priority, born: sim.mem.machine.wall.get(), ..Facts::default() };
    (number, Draft { facts, due: message.due.unwrap_or(0), expiry: message.expiry.unwrap_or(0) }, message.body().into())
}

/// Sleeps on `bell` until `look` finds something, or nobody is left to ring.
pub fn until<T>(sim: &Sim<'_>, bell: Bell, mut look: impl FnMut() -> Option<T>) -> Option<T> {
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
        if let Some(found) = look().or_else(|| sim.sleep(&[bell], Duration::MAX, &mut look)) {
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
                if let Some(at) = id.filter(|_| sim.on_disk).map(|id| sim.geo.slot(id.slot) + HEAD_WORDS) {
                    ledger(sim).messages[message].damaged = true;
                    machine.words[at].set(machine.peek(at) ^ 1 << 20);
                }
            }
            Op::Part => self.part(sim),
            Op::Listen => {
                self.part(sim);
                self.join(sim, Role::Listener).cursor = Some(sim.event_cursor());
            }
            Op::Ticket(message) => {
                self.part(sim);
                let (id, seat) = (ledger(sim).messages[message].id, self.join(sim, Role::Store));
                let pinned = id.filter(|&id| sim.pin_id(&mut seat.actors[0], id).is_some());
                seat.pins.extend(pinned.map(|id| Pin { message, id, read: None, actor: 0 }));
            }
            _ => {
                let seat = self.join(sim, Role::Consumer);
                let was_told = machine.has_told(process);
                self.succeeded = seat.run(sim, op);
                let hidden = self.succeeded && machine.has_told(process) != was_told && !matches!(op, Op::Sweep);
                require!(!hidden, "{op:?} succeeds, though its sync has failed");
            }
        }
        ledger(sim).returned(process, machine.now.get());
    }

    pub fn join(&mut self, sim: &Sim<'_>, role: Role) -> &mut Seat {
        self.seat.get_or_insert_with(|| {
            let Some(peer) = sim.join(role, "sim", 1) else { fail("the peer table is full".into()) };
            Seat {
                actors: [sim.actor(2 * peer), sim.actor(2 * peer + 1)],
                held: VecDeque::new(),
                takers: BTreeMap::new(),
                tails: BTreeMap::new(),
                pins: VecDeque::new(),
                cursor: None,
            }
        })
    }

    fn part(&mut self, sim: &Sim<'_>) {
        if let Some(seat) = self.seat.take() {
            intent(sim).parts = true;
            sim.part(seat.actors[0].number() / 2);
        }
    }

    /// Requires each taker, whatever it remembers, to see the messages that wait.
    pub fn look(&mut self, sim: &Sim<'_>) {
        let takers = self.seat.iter_mut().flat_map(|seat| &mut seat.takers);
        for (&(queue, _), taker) in takers.filter(|found| !found.0.1) {
            begin(sim);
            let waits = ledger(sim).findable(sim.mem.process, queue).next().is_some();
            require!(sim.has_ready(taker) == waits, "p{} is wrong on whether a message waits", sim.mem.process);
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
            Op::Push(spec) => self.push(sim, &[spec]),
            Op::PushWaiting(spec) => {
                let shape = Shape { body: spec.len as u32, ..Shape::default() };
                let is_full = || sim.is_full_for(shape, Admission::push(spec.priority));
                until(sim, Bell::ROOM, || (!is_full() && self.push(sim, &[spec])).then_some(())).is_some()
            }
            Op::Batch(ref specs) => self.push(sim, specs),
            Op::Abort(spec) | Op::Import(spec) | Op::Submit(spec) => self.push_by_hand(sim, spec, op).is_ok(),
            Op::Take(queue, how) => self.take(sim, queue, how),
            Op::Browse(queue) => self.browse(sim, queue),
            Op::Pin(message) => self.pin(sim, message).map(|pin| self.pins.push_back(pin)).is_some(),
            Op::Await => self.pins.front().is_some_and(|pin| {
                let is_over = |state: State| {
                    matches!(state, State::Retired { .. } | State::Dead { .. }) && state.result_owed_by().is_none()
                };
                until(sim, Bell::OUTCOME, || is_over(sim.word(pin.id.slot).state()).then_some(())).is_some()
            }),
            Op::Unpin => self.pins.pop_front().map(|pin| self.unpin(sim, &pin)).is_some(),
            Op::Remove(message) | Op::Promote(message) | Op::Requeue(message) => self.manage(sim, message, op),
            Op::Sweep => sim.sweep_peers(&mut self.actors[0]).is_some(),
            Op::Timers => {
                sim.sweep_timers(&mut self.actors[0]);
                true
            }
            Op::Hear => self.cursor.as_mut().is_some_and(|cursor| hear(sim, cursor)),
            Op::CreateQueue(name) => self.create_queue(sim, name),
            Op::Sync => sim.sync(self.actors[0].number(), None).is_ok(),
            _ => self.held.pop_front().is_some_and(|holding| self.settle(sim, holding, op)),
        }
    }

    fn tail<'a>(tails: &'a mut BTreeMap<(u8, u8), Tail>, sim: &Sim<'_>, spec: Spec) -> &'a mut Tail {
        let level = SETTINGS[usize::from(spec.queue)].level(spec.priority);
        tails.entry((spec.queue, level)).or_insert_with(|| sim.tail(spec.queue, level))
    }

    fn push(&mut self, sim: &Sim<'_>, specs: &[Spec]) -> bool {
        let (mut batch, mut pushed) = (Batch::default(), Vec::new());
        for &spec in specs {
            let (number, draft, body) = draft(sim, spec);
            let tail = Self::tail(&mut self.tails, sim, spec);
            let Ok(id) = sim.push_into(&mut self.actors[0], tail, &draft, &Content::plain(&body), &mut batch) else {
                intent(sim).drafts.clear();
                break;
            };
            require!(ledger(sim).messages[number].id == Some(id), "message {number} is stored under another id");
            pushed.push(number);
        }
        let completed = sim.complete(&self.actors[0], specs[0].queue, batch).is_ok();
        pushed.iter().for_each(|&number| ledger(sim).messages[number].promised.kept |= completed);
        completed && pushed.len() == specs.len()
    }

    fn push_by_hand(&mut self, sim: &Sim<'_>, spec: Spec, op: &Op) -> Result<(), Fault> {
        let spec = if matches!(op, Op::Import(_)) { spec.delay(0) } else { spec };
        let (message, draft, body) = draft(sim, spec);
        let ([actor, keeper], content) = (&mut self.actors, Content::plain(&body));
        let room = sim.reserve(actor, content.shape()?, Admission::push(spec.priority))?;
        sim.fill(&room, &content);
        if matches!(op, Op::Abort(_)) {
            sim.abort(actor, &room);
            return Ok(());
        }
        sim.seal(&room, &draft);
        let mut batch = Batch::default();
        if matches!(op, Op::Import(_)) {
            sim.annotate(actor, &room, &noise(0, 20), &mut batch);
            sim.publish_dead(actor, spec.queue, &room, Reason::Rejected);
        } else {
            sim.hold_ticket(keeper, room.identity.slot);
            sim.publish(actor, Self::tail(&mut self.tails, sim, spec), &room, &draft, true);
            self.pins.push_back(Pin { message, id: room.identity, read: None, actor: 1 });
        }
        batch.add(&room, &draft);
        sim.complete(actor, spec.queue, batch)?;
        ledger(sim).messages[message].promised.kept = true;
        Ok(())
    }

    fn browse(&mut self, sim: &Sim<'_>, queue: u8) -> bool {
        let (mut taker, mut seen) = (sim.taker(queue), Vec::new());
        while let Some(slot) = sim.browse(&mut self.actors[1], &mut taker) {
            let id = sim.head(slot).identity(slot);
            let message = ledger(sim).messages.iter().position(|message| message.id == Some(id));
            let Some(message) = message else { fail(format!("browsing finds {id:?}, which was never pushed")) };
            self.unpin(sim, &read_pinned(sim, message, id));
            seen.push(message);
        }
        for (number, _) in ledger(sim).findable(sim.mem.process, queue) {
            require!(seen.contains(&number), "browsing misses message {number}");
        }
        !seen.is_empty()
    }

    fn pin(&mut self, sim: &Sim<'_>, message: usize) -> Option<Pin> {
        let (id, was) = ledger(sim).messages.get(message).and_then(|found| Some((found.id?, found.state)))?;
        if sim.pin_id(&mut self.actors[1], id).is_none() {
            let absent = was.queue().is_none() || ledger(sim).messages[message].is_over();
            require!(absent, "message {message} is not found by its id");
            return None;
        }
        Some(read_pinned(sim, message, id))
    }

    fn unpin(&mut self, sim: &Sim<'_>, Pin { message, id, read: before, actor }: &Pin) {
        let unchanged = before.as_ref().is_none_or(|(extent, bytes)| read(sim, *extent) == *bytes);
        require!(unchanged && sim.head(id.slot).identity(id.slot) == *id, "message {message} changes under a pin");
        match sim.word(id.slot).state() {
            State::Retired { ending: Ending::Finished, result, .. } => {
                let found = sim.attachment(id.slot, sim.head(id.slot), result).map(|extent| read(sim, extent));
                let right = found.unwrap_or_default() == ledger(sim).messages[*message].result;
                require!(right, "a ticket for message {message} gets the wrong result");
            }
            State::Retired { .. } => {}
            state => require!(state.queue().is_some(), "the slot of message {message} is freed under a pin"),
        }
        sim.unpin(&mut self.actors[*actor], id.slot);
    }

    fn manage(&mut self, sim: &Sim<'_>, message: usize, op: &Op) -> bool {
        let Some(pin) = self.pin(sim, message) else { return false };
        let (actor, slot, mut unsynced) = (&self.actors[1], pin.id.slot, false);
        intent(sim).target = Some(message);
        let done = match op {
            Op::Remove(_) => sim.remove(slot, |_| true, &mut unsynced),
            Op::Promote(_) => sim.promote(actor, slot),
            _ => sim.requeue(actor, slot, |_| true),
        };
        require!(done == intent(sim).hit, "{op:?} answers {done}, which is not what it did");
        self.unpin(sim, &pin);
        let removed = done && matches!(op, Op::Remove(_));
        let synced = sim.sync_removals(self.actors[1].number(), unsynced).is_ok();
        let message = &mut ledger(sim).messages[message];
        message.promised.gone |= removed && synced && message.spec.persistent;
        done && synced
    }

    fn create_queue(&mut self, sim: &Sim<'_>, name: &'static str) -> bool {
        let Ok(queue) = sim.create_queue(self.actors[0].number(), name, SETTINGS[2]) else { return false };
        require!(sim.queue_name(queue) == name && sim.settings(queue) == SETTINGS[2], "queue {name} is not whole");
        let clash = ledger(sim).queues.iter().any(|known| (known.0 == name) != (known.1 == queue));
        require!(!clash, "queue {name} shares a number or a name with another");
        ledger(sim).queues.push((name, queue));
        self.push(sim, &[SMALL.to(queue)])
    }
}

fn read_pinned(sim: &Sim<'_>, message: usize, id: Identity) -> Pin {
    let read = sim.verify(id.slot, &sim.head(id.slot)).map(|extent| (extent, read(sim, extent)));
    let whole = read.as_ref().is_some_and(|read| ledger(sim).messages[message].bodies.contains(&read.1));
    require!(whole != ledger(sim).messages[message].damaged, "message {message} is torn under a pin");
    Pin { message, id, read, actor: 1 }
}

/// Reads events up to the first that is not there yet, and says whether there were any.
fn hear(sim: &Sim<'_>, cursor: &mut u64) -> bool {
    let (start, mut accounted) = (*cursor, 0);
    loop {
        accounted += match sim.hear(cursor) {
            Heard::Event(event) => {
                let (id, ledger) = (event.head.identity(event.slot), &mut *ledger(sim));
                let message = ledger.messages.iter().find(|message| message.id == Some(id));
                let whole = message.is_some_and(|message| message.bodies.contains(&event.sample));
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
