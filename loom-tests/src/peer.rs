//! One racer's handle on a store. A message is one letter, repeated to fill its body.

use std::time::Duration;

use quoit::engine::ops::claim::{Claim, Route, Settlement};
use quoit::engine::ops::push::{Draft, Lane};
use quoit::engine::ops::take::{Taken, Taker};
use quoit::engine::parts::actor::Actor;
use quoit::engine::parts::conditions::Condition;
use quoit::engine::parts::contents::{Content, Extent};
use quoit::engine::parts::slots::Admission;
use quoit::engine::parts::solo::Domain;
use quoit::engine::{Arena, Fault};
use quoit::format::record::{Facts, Identity};
use quoit::format::word::{DEFAULT_LEVEL, Tally};

use crate::memory::Loom;

/// A handle that pushes and takes.
#[allow(missing_docs, reason = "the engine's own types")]
pub struct Peer {
    /// Boxed, as the taker is.
    pub arena: Box<Arena<Loom>>,
    pub actor: Actor,
    pub lane: Lane,
    /// Boxed, since a thread of loom's has a small stack.
    taker: Option<Box<Taker>>,
    /// What it has taken and not settled, oldest first.
    pub held: Vec<Taken>,
    /// The letter of each message that it has read.
    pub seen: String,
    /// For a racer to record whether its operation took effect.
    pub won: bool,
}

impl Peer {
    pub(crate) fn new(arena: Arena<Loom>, number: u16) -> Self {
        let (actor, lane) = (Actor::new(&arena, 2 * number), arena.pushes().lane(arena.gates().id(0), DEFAULT_LEVEL));
        Self { arena: Box::new(arena), actor, lane, taker: None, held: Vec::new(), seen: String::new(), won: false }
    }

    /// Makes it a producer.
    pub fn enlist(&mut self) {
        self.arena.pushes().enlist(&mut self.actor);
    }

    /// Makes its next push try slot zero by the quick path, which has a mark and no bit. A first push searches otherwise.
    pub fn aim(&mut self) {
        self.arena.pushes().aim(&mut self.lane, 0);
    }

    /// Makes it a consumer, with a new taker.
    pub fn open_taker(&mut self) {
        self.taker = Some(Box::new(self.arena.takes().taker(&mut self.actor, 0)));
    }

    /// Tries to go solo in a domain that it has joined, and says whether it is.
    pub fn go_solo(&mut self, domain: Domain) -> bool {
        self.arena.mem.register();
        if self.arena.solo().offer(&mut self.actor, domain) && domain != Domain::CLAIMS {
            let held = self.arena.states().held_by(&self.actor, 0);
            self.arena.solo().note_takes(&mut self.actor, domain, held);
        }
        self.arena.solo().is_solo(&self.actor, domain)
    }

    /// What a take needs. It must be a consumer.
    pub fn consumer(&mut self) -> (&Arena<Loom>, &mut Actor, &mut Taker) {
        (&self.arena, &mut self.actor, self.taker.as_mut().expect("it is a consumer"))
    }

    /// The header of a message that is due at `due`, or at once if that is zero.
    pub fn draft(due: u64) -> Draft {
        Draft { facts: Facts { priority: DEFAULT_LEVEL, ..Facts::default() }, due, ..Draft::default() }
    }

    /// Pushes `len` copies of `letter`. `None` if the store is full.
    pub fn offer(&mut self, letter: char, len: usize, due: u64) -> Option<Identity> {
        let body = vec![letter as u8; len];
        match self.arena.pushes().push(&mut self.actor, &mut self.lane, &Self::draft(due), &Content::plain(&body), None)
        {
            Err(Fault::Full) => None,
            pushed => Some(pushed.unwrap()),
        }
    }

    /// Pushes a short message if there is room.
    pub fn try_push(&mut self, letter: char) -> bool {
        self.offer(letter, 1, 0).is_some()
    }

    /// The same in steps, which any actor may take.
    pub fn reserve_and_publish(&mut self, letter: char) -> bool {
        self.push_in_steps(letter, Admission::push(DEFAULT_LEVEL), false).is_some()
    }

    /// Those steps, with any admission. The message is `pinned` as if it had a ticket.
    pub fn push_in_steps(&mut self, letter: char, admission: Admission, pinned: bool) -> Option<Identity> {
        let (pushes, body, draft) = (self.arena.pushes(), [letter as u8], Self::draft(0));
        let content = Content::plain(&body);
        let (target, shape) = (self.lane.target(), content.shape().unwrap());
        let room = match pushes.reserve(&mut self.actor, target, self.lane.stretch(), shape, admission) {
            Err(Fault::Full) => return None,
            room => room.unwrap(),
        };
        self.arena.contents().write(room.extent, &content);
        pushes.seal(&room, &draft);
        pushes.publish(&mut self.actor, &mut self.lane, &room, &draft, pinned);
        Some(room.identity)
    }

    /// Pushes a short message for each of `letters`, and returns the first's id. There must be room.
    pub fn push(&mut self, letters: &str) -> Identity {
        let ids: Vec<_> = letters.chars().map(|letter| self.offer(letter, 1, 0).expect("there is room")).collect();
        ids[0]
    }

    /// Reads a body, which must not be torn, and returns its letter.
    pub fn read(&self, extent: Extent) -> char {
        self.arena.contents().read(extent, |body| {
            assert!(body.iter().all(|&byte| byte == body[0]) && body[0].is_ascii_alphabetic(), "torn: {body:?}");
            body[0].into()
        })
    }

    /// Reads and holds what was taken, if anything was.
    pub fn hold(&mut self, taken: Option<Taken>) -> bool {
        self.seen.extend(taken.map(|taken| self.read(taken.extent)));
        self.held.extend(taken);
        taken.is_some()
    }

    /// Takes, reads and holds the next message, if there is one.
    pub fn take(&mut self) -> bool {
        let (arena, actor, taker) = self.consumer();
        let taken = arena.takes().take(actor, taker, false);
        self.hold(taken)
    }

    /// Whether a take would find something. It moves the cursors past tombstones, by loads alone.
    pub fn look(&mut self) -> bool {
        let (arena, _, taker) = self.consumer();
        arena.takes().has_ready(&mut taker.cursor)
    }

    /// Finishes the oldest message that it holds, and says whether it still had it.
    pub fn finish(&mut self) -> bool {
        self.arena.finishes().finish(&mut self.actor, self.held.remove(0).claim).is_ok()
    }

    /// Sends on the oldest message that it holds, and says whether it still had it.
    pub fn send(&mut self, route: Route) -> bool {
        self.arena
            .claims()
            .settle(&mut self.actor, self.held.remove(0).claim, &Settlement::new(route, Tally::Same))
            .is_ok()
    }

    /// Passes the oldest message that it holds to its odd actor, as for an owned delivery.
    pub fn hand_over(&mut self) -> (Actor, Claim) {
        let mut roving = Actor::new(&self.arena, self.actor.number() + 1);
        let claim = self.arena.claims().hand_over(&mut self.actor, &mut roving, self.held[0].claim);
        (roving, claim)
    }

    /// Takes and finishes the next message, if there is one.
    pub fn consume(&mut self) -> bool {
        let took = self.take();
        assert!(!took || self.arena.finishes().finish(&mut self.actor, self.held.pop().unwrap().claim).is_ok());
        took
    }

    /// Consumes all that it can find, and returns everything that it has read.
    pub fn drain(&mut self) -> &str {
        while self.consume() {}
        &self.seen
    }

    /// Runs `work` under a pin of the message with `id`, if that has not ended and is not withheld.
    pub fn pinning<T>(&mut self, id: Identity, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.arena.pins().pin_id(&mut self.actor, id).ok()??;
        let done = work(self);
        self.arena.slots().unpin(&mut self.actor, id.slot);
        Some(done)
    }

    /// The letter of the message with `id`, read under a pin.
    pub fn peek(&mut self, id: Identity) -> Option<char> {
        self.pinning(id, |peer| {
            let head = peer.arena.headers().get(id.slot);
            peer.read(peer.arena.attachments().verified_content(id.slot, &head).expect("it is whole"))
        })
    }

    /// Removes the message with `id`, and says whether it was there.
    pub fn remove(&mut self, id: Identity) -> bool {
        self.pinning(id, |peer| peer.arena.management().remove(&peer.actor, id.slot, |_| true, &mut false))
            == Some(true)
    }

    /// Promotes the message with `id`, and says whether it was waiting.
    pub fn promote(&mut self, id: Identity) -> bool {
        self.pinning(id, |peer| peer.arena.management().promote(&peer.actor, id.slot)) == Some(true)
    }

    /// Goes to sleep on `condition`, unless `look` succeeds. This must be a racer's last step.
    pub fn sleep(&mut self, condition: Condition, look: impl FnOnce(&mut Self) -> bool) {
        let mem = Loom { world: self.arena.mem.world.clone(), peer: self.arena.mem.peer };
        let arena = Arena { mem, geo: self.arena.geo.clone(), ..*self.arena };
        self.won = arena.conditions().sleep(&[condition], Duration::MAX, || look(self).then_some(())).is_some();
    }

    /// Checks that every slot can be filled. The store must be empty.
    pub fn refill(&mut self) {
        for _ in 0..self.arena.geo.known().capacity() {
            assert!(self.try_push('z'), "space has leaked");
        }
    }
}
