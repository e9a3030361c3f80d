//! A tiny store, and a race in it.

use std::rc::Rc;

use quoit::engine::Arena;
use quoit::engine::parts::disk::Site;
use quoit::engine::repair::audit::Depth;
use quoit::format::directory::{Role, Settings};
use quoit::format::geometry::Geometry;
use quoit::format::sizes::Sizes;

use crate::explore::Run;
use crate::memory::{Loom, PEERS, World};
use crate::peer::Peer;

/// Three slots that hold their bodies, rings of four cells, and head and tail hints that stay behind.
pub const SMALL: Sizes = Sizes {
    capacity: 3,
    spare_slots: 0,
    urgent_slots: 0,
    window: 4,
    slot_size: 128,
    group: 4,
    ring: 4,
    hint_every: 8,
    log: 2,
    blocks: 2,
    spare_blocks: 0,
    block_size: 64,
    peers: PEERS as u64,
    keys: 0,
    topic_pages: 0,
    queues: 1,
    events: 2,
    align: 64,
    packed: false,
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
    /// An empty store, whose queue has a lease.
    pub fn new(run: &Run, sizes: Sizes) -> Self {
        Self::with_lease(run, sizes, LEASE)
    }

    /// The same with any lease. Only with none may a consumer go solo.
    pub fn with_lease(run: &Run, sizes: Sizes, lease: u64) -> Self {
        let geo = Geometry::new(sizes).unwrap();
        let topic = geo.topic_areas().next().map_or(0..0, |area| area.at..area.at + area.words);
        let store = Self { world: Rc::new(World::new(run, geo.file_words(sizes.queues as usize), topic)), geo };
        let arena = store.arena(0);
        arena.rebuilds().format(Site { boot: 1, residence: 1, epoch: 0 });
        arena.directory().create(0, "q", Settings { lease, ..Settings::default() }).unwrap();
        store
    }

    fn arena(&self, peer: usize) -> Arena<Loom> {
        Arena { mem: Loom { world: self.world.clone(), peer }, geo: self.geo.clone(), store_id: 1, on_disk: false }
    }

    /// Joins `N` peers that are neither producers nor consumers yet.
    pub fn strangers<const N: usize>(&self) -> [Peer; N] {
        std::array::from_fn(|_| {
            let number = self.arena(0).membership().join(Role::Consumer, "", 0).unwrap();
            Peer::new(self.arena(number.into()), number)
        })
    }

    /// Joins `N` peers that are both. None of them goes solo.
    pub fn peers<const N: usize>(&self) -> [Peer; N] {
        let mut peers = self.strangers();
        for peer in &mut peers {
            peer.enlist();
            peer.open_taker();
        }
        peers
    }

    /// Lets a copy race with a write of the same content, which otherwise fails the model.
    pub fn allow_unpinned_copies(&self) {
        self.world.has_copier.set(true);
    }

    /// Moves both clocks on.
    pub fn advance(&self, millis: u64) {
        self.world.now.set(self.world.now.get() + millis);
    }

    /// Runs each racer on a thread of its own, audits the store, and returns the peers.
    pub fn race<const N: usize>(&self, racers: [Racer; N]) -> [Peer; N] {
        let peers =
            self.world.watch(|| racers.map(|racer| loom::thread::spawn(racer.0)).map(|racer| racer.join().unwrap()));
        self.arena(0).audits().run(Depth::Content, |finding| panic!("{finding}"), |_| {});
        peers
    }
}

impl Peer {
    /// Makes it a racer.
    pub fn runs(mut self, script: impl FnOnce(&mut Self) + 'static) -> Racer {
        Racer(Box::new(|| {
            script(&mut self);
            self
        }))
    }
}
