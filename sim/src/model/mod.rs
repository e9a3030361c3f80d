//! Sequences of operations, run through the public API and through a simple reference at once.
//!
//! Every result, order, count, listing and size must agree. The store is also closed, killed and copied
//! on the way. At the end it must be sound, and have all its room.

pub(crate) mod input;
pub(crate) mod scratch;

mod letter;
mod reference;

mod session;

mod keyed;
mod manage;
mod push;
mod queues;
mod settle;
mod take;

use std::fs;
use std::path::Path;

use quoit::format::sizes::Sizes;
use quoit::{Consumer, Delivery, Filter, QueueOptions, Resize, State, Store, StoreOptions, WhenFull};

use self::input::Input;
use self::queues::handles;
use self::reference::{Blame, Life, QUEUES, Reference, Route, Terms};
use self::session::{CONSUMERS, Claim, Session};
use self::settle::Job;

/// Owned deliveries keep their consumers' peers, so there must be a limit on them.
const OWNED: usize = 6;
/// Two stores, the producers and one that overtakes, the consumers and one that replaces, and those of owned deliveries.
const PEERS: usize = 2 + (2 * QUEUES.len() + 1) + (CONSUMERS + 1) + OWNED;

/// An input that starts with this byte, or a higher one, uses groups, de-duplication keys, fair shares, kept results and progress texts.
pub const KEYED: u8 = 0xf0;

/// How a session ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// Every handle is dropped.
    Closed,
    /// The file is left as if every process had been killed.
    Killed,
    /// The file is copied while it is in use, and the copy goes on.
    Copied,
}

/// Runs one input.
///
/// # Panics
/// If Quoit and the reference disagree.
pub fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let directory = scratch::directory();
    let path = &directory.path().join("store");
    let is_keyed = input.0.first() >= Some(&KEYED);
    // The smallest table soon has to grow.
    let keys = is_keyed.then(|| input.pick(&[64, 24, 64, 100, 32, 64, 48, 6]));
    let model = &mut Reference::new(create(path, input), is_keyed);
    keys.into_iter().for_each(|keys| open(path, model).resize(Resize::new().keys(keys)).unwrap());
    let mut last = None;
    loop {
        let stores = [open(path, model), open(path, model)];
        if let Some(last) = last {
            reconcile(model, &stores[0], last);
        }
        let session = Session {
            input,
            model,
            queues: stores.each_ref().map(handles),
            stores,
            producers: Default::default(),
            contracts: Vec::new(),
            unsettled: Vec::new(),
            owned: Vec::new(),
            tickets: Vec::new(),
        };
        last = session.run(path);
        require_sound(path, model);
        if last.is_none() {
            break;
        }
    }
    let queues = handles(&open(path, model));
    queues[0].set(QueueOptions::new().limit(None).when_full(WhenFull::Wait)).and_then(|()| queues[0].reopen()).unwrap();
    queues.iter().for_each(|queue| _ = queue.remove_all().unwrap());
    queues.iter().for_each(scratch::forget_results);
    scratch::require_all_room(&queues[0]);
}

/// Makes a store: one with the standard layout, or more often one so small that everything in it wraps.
fn create(path: &Path, input: &mut Input<'_>) -> Sizes {
    let capacity = input.pick(&[12, 24, 5, 1, 40]);
    if input.one_in(16) {
        let options =
            options(&QUEUES.each_ref().map(Terms::new)).capacity(capacity).slot_size(128).heap(8192).peers(PEERS);
        drop(options.create(path).unwrap());
        return Sizes::standard(capacity as u64, 128, 8192, PEERS as u64);
    }
    let [ring, group, log, hint_every] = [(); 4].map(|()| input.pick(&[4, 1, 2, 16]));
    // These follow from the rest, so that they take nothing from the input.
    let slot_size = [128, 256, 192][(ring + group + log + hint_every) as usize % 3];
    let block_size = if ring == 2 { 256 } else { 64 };
    let sizes = Sizes {
        capacity: capacity as u64,
        slot_size,
        block_size,
        ring,
        group,
        log,
        hint_every,
        peers: PEERS as u64,
        ..scratch::TINY
    };
    scratch::write_empty(path, sizes);
    sizes
}

/// Declaring each queue checks that it has its settings.
fn options(terms: &[Terms]) -> StoreOptions {
    QUEUES.iter().zip(terms).fold(scratch::options(), |all, (rules, terms)| all.queue(rules.name, terms.options(rules)))
}

fn open(path: &Path, model: &Reference) -> Store {
    options(&model.terms).open(path).unwrap()
}

fn require_sound(path: &Path, model: &Reference) {
    let check = Store::check(path, |_, _| {}).unwrap();
    let messages = model.records.iter().filter(|record| record.state().is_some()).count();
    assert_eq!((check.problems, check.messages, check.set_aside), (vec![], messages as u64, 0));
}

/// Gives back, as failures, the messages that were in flight when the last session ended.
fn reconcile(model: &mut Reference, store: &Store, ending: Ending) {
    let held = |index: &usize| matches!(model.records[*index].life, Life::InFlight(..));
    let mut returned: Vec<usize> = (0..model.records.len()).filter(held).collect();
    let recovery = store.recovery();
    assert_eq!((recovery.rebuilt, recovery.damaged), (ending == Ending::Copied, 0));
    assert_eq!(recovery.dead_peers != 0, ending == Ending::Killed);
    if ending == Ending::Copied {
        let kept = model.records.iter().filter(|record| record.state().is_some()).count();
        assert_eq!((recovery.kept, recovery.returned), (kept as u64, returned.len() as u64));
    }
    // Those that become dead letters together may do so in any order.
    let queues = store.queues().unwrap();
    let dead: Vec<_> = queues.iter().flat_map(|queue| queue.ids(State::Dead, &Filter::new()).unwrap()).collect();
    returned.sort_by_key(|&index| dead.iter().position(|&id| id == model.records[index].id));
    returned.into_iter().for_each(|index| model.settle(index, Route::Place, Blame::Failure));
}

impl Session<'_, '_> {
    /// Runs operations until one ends the session, or until the input ends, which gives `None`.
    fn run(mut self, path: &Path) -> Option<Ending> {
        let mut consumers: Vec<Consumer>;
        (consumers, self.contracts) = (0..CONSUMERS).map(|_| self.hire()).unzip();
        loop {
            let mut held = Vec::new();
            while self.step(&consumers, &mut held) {
                self.compare_sizes();
            }
            let last = self.input.is_empty();
            let ending =
                self.input.pick(&[None, None, Some(Ending::Closed), Some(Ending::Killed), Some(Ending::Copied)]);
            if let Some(ending @ (Ending::Killed | Ending::Copied)) = ending {
                let bytes = fs::read(path).unwrap();
                self.model.records.iter_mut().for_each(|record| record.users = 0);
                drop(held);
                drop((consumers, self));
                if ending == Ending::Killed {
                    scratch::overwrite(path, &bytes);
                } else {
                    let copy = path.with_extension("copy");
                    fs::write(&copy, bytes).and_then(|()| fs::rename(copy, path)).unwrap();
                }
                return Some(ending);
            }
            if last {
                self.compare_listings();
                require_sound(path, self.model);
            }
            held.into_iter().for_each(|(job, claim)| self.let_go(job, claim));
            if last || ending.is_some() {
                for (job, claim) in std::mem::take(&mut self.owned) {
                    self.settle(Job::Owned(job), claim);
                }
                self.compare_sizes();
                self.model.records.iter_mut().for_each(|record| record.users = 0);
                return ending;
            }
            let seat = self.input.below(CONSUMERS);
            (consumers[seat], self.contracts[seat]) = self.hire();
        }
    }

    /// Ends a borrow of a consumer, by settling the delivery or by making it an owned one.
    fn let_go(&mut self, job: Delivery<'_>, claim: Claim) {
        if self.owned.len() < OWNED && self.input.one_in(3) {
            self.owned.push((job.into_owned(), claim));
        } else {
            self.settle(Job::Borrowed(job), claim);
        }
    }

    /// Runs one operation. Returns false for one that drops a consumer, which nothing may then borrow.
    fn step<'c>(&mut self, consumers: &'c [Consumer], held: &mut Vec<(Delivery<'c>, Claim)>) -> bool {
        match self.input.below(if self.model.is_keyed { 84 } else { 72 }) {
            0..2 => return false,
            2..12 => self.push(),
            12..15 => self.push_batch(),
            15..17 => self.reserve(),
            17..20 => self.submit(),
            20 => self.import(),
            21 => self.lapse(),
            22 => self.drop_producer(),
            23..28 => held.extend(self.take(consumers)),
            28..36 => self.take(consumers).into_iter().for_each(|(job, claim)| self.let_go(job, claim)),
            36..38 => self.take_batch(consumers, held),
            38 => self.take_untracked(consumers),
            39..45 => self.input.draw(held).into_iter().for_each(|(job, claim)| self.let_go(job, claim)),
            45..49 => {
                let job = self.input.draw(&mut self.owned).map(|(job, claim)| (Job::Owned(job), claim));
                let job = job.or_else(|| held.pop().map(|(job, claim)| (Job::Borrowed(job), claim)));
                if let Some((job, claim)) = job {
                    self.progress(&job, claim);
                    self.settle(job, claim);
                }
            }
            49..55 => self.by_id(),
            55..58 => self.browse(),
            58..60 => self.drop_ticket(),
            60..62 => self.requeue_all(),
            62 => self.remove_many(),
            64 => self.resize(),
            65..70 => self.set(),
            70 => self.delete(),
            71 if self.input.one_in(4) => self.back_up(),
            72..76 => self.set_keyed(),
            76..78 => self.ask_for_ticket(),
            78 => self.back_up(),
            79..84 => {
                let at = self.input.below(held.len() + self.owned.len());
                if let Some((job, claim)) = held.get(at) {
                    self.report(*claim, |text| job.progress_with(text));
                } else if let Some((job, claim)) = self.owned.pop() {
                    self.report(claim, |text| job.progress_with(text));
                    self.owned.push((job, claim));
                }
            }
            _ => self.stores[1].maintain().and_then(|()| self.stores[1].sync()).unwrap(),
        }
        true
    }
}
