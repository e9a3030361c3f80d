//! A tiny store, and the peers that race in it. A message is one letter, repeated to fill its body.

use std::rc::Rc;
use std::time::Duration;

use quoit::format::directory::{Role, Settings};
use quoit::format::geometry::{Geometry, Sizes};
use quoit::format::record::{Facts, Identity};
use quoit::format::word::{DEFAULT_LEVEL, Tally};
use quoit::protocol::audit::Depth;
use quoit::protocol::bell::Bell;
use quoit::protocol::content::{Content, Extent};
use quoit::protocol::inflight::Actor;
use quoit::protocol::push::Draft;
use quoit::protocol::ring::Tail;
use quoit::protocol::settle::{Claim, Route, Settlement};
use quoit::protocol::take::{Taken, Taker};
use quoit::protocol::{Core, Fault, Memory};

use crate::explore::Run;
use crate::memory::{Loom, PEERS, World};

/// Three slots that hold their bodies, rings of four cells, and head and tail hints that stay behind.
pub const SMALL: Sizes = Sizes {
    capacity: 3,
    spare_slots: 0,
    urgent_slots: 0,
    slot_size: 128,
    group: 4,
    ring: 4,
    hint_every: 8,
    log: 2,
    blocks: 2,
    spare_blocks: 0,
    block_size: 64,
    peers: PEERS as u64,
    queues: 1,
    events: 2,
    align: 64,
};

/// The lease of the store's queue, in milliseconds.
pub const LEASE: u64 = 100;

/// A store with one queue, number zero.
pub struct Store {
    world: Rc<World>,
    geo: Geometry,
}

/// A peer, and what it will do in the race.
pub struct Racer(Box<dyn FnOnce() -> Peer>);

impl Store {
    /// An empty store.
    pub fn new(run: &Run, sizes: Sizes) -> Self {
        let geo = Geometry::new(sizes).unwrap();
        let store = Self { world: Rc::new(World::new(run, geo.file_words(sizes.queues as usize))), geo };
        store.core(0).create_queue(0, "q", Settings { lease: LEASE, ..Settings::default() }).unwrap();
        store
    }

    fn core(&self, peer: usize) -> Core<Loom> {
        Core { mem: Loom { world: self.world.clone(), peer }, geo: self.geo.clone(), store_id: 1, on_disk: false }
    }

    /// Joins `N` peers.
    pub fn peers<const N: usize>(&self) -> [Peer; N] {
        std::array::from_fn(|_| {
            let number = self.core(0).join(Role::Consumer, "", 0).unwrap();
            let core = self.core(number.into());
            Peer {
                actor: core.actor(2 * number),
                tail: core.tail(0, DEFAULT_LEVEL),
                taker: core.taker(0),
                core,
                held: Vec::new(),
                seen: String::new(),
                won: false,
            }
        })
    }

    /// Moves both clocks on.
    pub fn advance(&self, millis: u64) {
        self.world.now.set(self.world.now.get() + millis);
    }

    /// Runs each racer on a thread of its own, audits the store, and returns the peers.
    pub fn race<const N: usize>(&self, racers: [Racer; N]) -> [Peer; N] {
        let peers =
            self.world.watch(|| racers.map(|racer| loom::thread::spawn(racer.0)).map(|racer| racer.join().unwrap()));
        self.core(0).audit(Depth::Content, |finding| panic!("{finding}"), |_| {});
        peers
    }
}

/// A handle that pushes and takes.
#[allow(missing_docs, reason = "the protocol's own types")]
pub struct Peer {
    pub core: Core<Loom>,
    pub actor: Actor,
    pub tail: Tail,
    pub taker: Taker,
    /// What it has taken and not settled, oldest first.
    pub held: Vec<Taken>,
    /// The letter of each message that it has read.
    pub seen: String,
    /// For a racer to record whether its operation took effect.
    pub won: bool,
}

impl Peer {
    /// Makes it a racer.
    pub fn runs(mut self, script: impl FnOnce(&mut Self) + 'static) -> Racer {
        Racer(Box::new(|| {
            script(&mut self);
            self
        }))
    }

    /// The header of a message that is due at `due`, or at once if that is zero.
    pub fn draft(due: u64) -> Draft {
        Draft { facts: Facts { priority: DEFAULT_LEVEL, ..Facts::default() }, due, expiry: 0 }
    }

    /// Pushes `len` copies of `letter`. `None` if the store is full.
    pub fn offer(&mut self, letter: char, len: usize, due: u64) -> Option<Identity> {
        let body = vec![letter as u8; len];
        match self.core.push(&mut self.actor, &mut self.tail, &Self::draft(due), &Content::plain(&body)) {
            Err(Fault::Full) => None,
            pushed => Some(pushed.unwrap()),
        }
    }

    /// Pushes a short message if there is room.
    pub fn try_push(&mut self, letter: char) -> bool {
        self.offer(letter, 1, 0).is_some()
    }

    /// Pushes a short message for each of `letters`, and returns the first's id. There must be room.
    pub fn push(&mut self, letters: &str) -> Identity {
        let ids: Vec<_> = letters.chars().map(|letter| self.offer(letter, 1, 0).expect("there is room")).collect();
        ids[0]
    }

    /// Reads a body, which must not be torn, and returns its letter.
    pub fn read(&self, extent: Extent) -> char {
        self.core.mem.read(extent.at, extent.shape.total(), |body| {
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
        let taken = self.core.take(&mut self.actor, &mut self.taker);
        self.hold(taken)
    }

    /// Whether a take would find something. It moves the cursors past tombstones, by loads alone.
    pub fn look(&mut self) -> bool {
        self.core.has_ready(&mut self.taker)
    }

    /// Finishes the oldest message that it holds, and says whether it still had it.
    pub fn finish(&mut self) -> bool {
        self.core.finish(&mut self.actor, self.held.remove(0).claim).is_ok()
    }

    /// Sends on the oldest message that it holds, and says whether it still had it.
    pub fn send(&mut self, route: Route) -> bool {
        self.core.settle(&mut self.actor, self.held.remove(0).claim, &Settlement::new(route, Tally::Same)).is_ok()
    }

    /// Passes the oldest message that it holds to its odd actor, as for an owned delivery.
    pub fn hand_over(&mut self) -> (Actor, Claim) {
        let mut roving = self.core.actor(self.actor.number() + 1);
        let claim = self.core.hand_over(&mut self.actor, &mut roving, self.held[0].claim);
        (roving, claim)
    }

    /// Takes and finishes the next message, if there is one.
    pub fn consume(&mut self) -> bool {
        let took = self.take();
        assert!(!took || self.core.finish(&mut self.actor, self.held.pop().unwrap().claim).is_ok());
        took
    }

    /// Consumes all that it can find, and returns everything that it has read.
    pub fn drain(&mut self) -> &str {
        while self.consume() {}
        &self.seen
    }

    /// Runs `work` under a pin of the message with `id`, if that has not ended.
    pub fn pinning<T>(&mut self, id: Identity, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.core.pin_id(&mut self.actor, id)?;
        let done = work(self);
        self.core.unpin(&mut self.actor, id.slot);
        Some(done)
    }

    /// The letter of the message with `id`, read under a pin.
    pub fn peek(&mut self, id: Identity) -> Option<char> {
        self.pinning(id, |peer| peer.read(peer.core.verify(id.slot, &peer.core.head(id.slot)).expect("it is whole")))
    }

    /// Removes the message with `id`, and says whether it was there.
    pub fn remove(&mut self, id: Identity) -> bool {
        self.pinning(id, |peer| peer.core.remove(id.slot, |_| true, &mut false)) == Some(true)
    }

    /// Promotes the message with `id`, and says whether it was waiting.
    pub fn promote(&mut self, id: Identity) -> bool {
        self.pinning(id, |peer| peer.core.promote(&peer.actor, id.slot)) == Some(true)
    }

    /// Goes to sleep on `bell`, unless `look` succeeds. This must be a racer's last step.
    pub fn sleep(&mut self, bell: Bell, look: impl FnOnce(&mut Self) -> bool) {
        let mem = Loom { world: self.core.mem.world.clone(), peer: self.core.mem.peer };
        let core = Core { mem, geo: self.core.geo.clone(), ..self.core };
        self.won = core.sleep(&[bell], Duration::MAX, || look(self).then_some(())).is_some();
    }

    /// Checks that every slot can be filled. The store must be empty.
    pub fn refill(&mut self) {
        for _ in 0..self.core.geo.capacity() {
            assert!(self.try_push('z'), "space has leaked");
        }
    }
}
