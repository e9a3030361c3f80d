//! What must hold of topics while others are stopped, after a power cut, and at the end.

use quoit::format::topic::{Closure, Newest, TopicArea, TopicLayout, at};

use super::handles::key;
use super::scan::{book, kept, scan, scan_all};
use super::script::{Act, NAME, SHORT, WAITS, WHOLE};
use crate::crash::machine::{fail, require};
use crate::crash::script::Op;
use crate::crash::world::{BYSTANDER, KEEPER, World};

impl World {
    /// Adds an area whose segments, at some ages, are about to outgrow the bits of a lap or of a writer word.
    pub fn add_topic_area(&self, years: u64) {
        let sim = self.observer();
        let layout = TopicLayout::new(TopicArea::new(sim.geo.sizes(), 0, 0..0), 0, WAITS).expect("its sizes are valid");
        require!(sim.regions().add_topic_area(0, sim.now(), layout.words()).is_ok(), "there is no room for a topic");
        let segment = [0, 16 * WAITS.entries - 5, (1 << 32) - 5][years as usize % 3];
        for area in sim.catalog().areas() {
            self.machine.words[area.at + at::NEWEST].set(Newest::new(segment, Closure::Closed, 1).deleted().0);
        }
    }

    fn act(&self, process: usize, act: Act) -> bool {
        self.perform(process, &[Op::Topic(act)])
    }

    /// Has `process` read and commit everything for each subscriber that nobody has open.
    fn catch_up(&self, process: usize) {
        let sim = self.observer();
        let Some(topic) = sim.catalog().find(NAME) else { return };
        for name in ["risk", "log"].into_iter().filter(|name| sim.names().find(&topic.area, name).is_some()) {
            self.perform(process, &[Op::Part]);
            if self.act(process, Act::Subscribe(name)) {
                while self.act(process, Act::Read) {}
                self.act(process, Act::Commit);
            }
            self.perform(process, &[Op::Part]);
        }
    }

    /// Goes round the ring twice, as far as subscribers allow. With `greedy`, it reads for those that are not open.
    pub fn topic_laps(&self, greedy: bool) {
        if greedy {
            self.perform(BYSTANDER, &[Op::Sweep]);
        }
        for len in [WHOLE; 10].into_iter().chain([SHORT]) {
            if self.act(BYSTANDER, Act::Publish(len)) {
                continue;
            } else if greedy {
                self.catch_up(BYSTANDER);
                if self.act(BYSTANDER, Act::Publish(len)) {
                    continue;
                }
            }
            let sim = self.observer();
            let Some(topic) = sim.catalog().find(NAME).filter(|_| !self.machine.has_failed()) else { return };
            let (end, is_stale) = (scan(&sim, &topic), book(&self.machine).lives.values().any(|life| life.is_doomed));
            let lags = sim.names().live(&topic.area).any(|entry| sim.names().committed(entry.at) < end);
            // In a ring this small, two footprints can leave no room for a long record.
            let is_trodden = sim.seats().footprints(topic.area).count() > 1;
            require!((lags && !topic.sizes.drops_oldest) || is_trodden || is_stale, "a publisher is held up");
            return;
        }
    }

    /// Notes what the disk must keep. A rebuild that is under way has promised nothing new.
    pub fn scan_topics(&self) {
        if self.machine.watched.get() {
            scan_all(&self.machine);
        }
    }

    /// Checks the topics of a store that has been rebuilt, and has the ledger go on from there.
    pub fn adopt_topics(&self) {
        let (sim, machine) = (self.observer(), &*self.machine);
        let found: Vec<_> = sim.catalog().topics().collect();
        require!(found.iter().filter(|topic| topic.1 == NAME).count() <= 1, "two topics have one name");
        require!(found.iter().all(|topic| !topic.1.starts_with("recovered")), "a topic has lost its name");
        // The disk may have a void record, and not the count that left it out.
        book(machine).records.iter_mut().for_each(|record| record.is_void &= record.offset.is_some());
        for (id, life) in &book(machine).lives {
            let exists = found.iter().any(|topic| topic.0.id == *id);
            require!(exists || !life.is_made || life.is_doomed, "a topic is lost");
            require!(!exists || !life.is_deleted, "a topic that was deleted is back");
        }
        for (topic, _) in &found {
            let (end, first) = (scan(&sim, topic), kept(&sim, topic));
            let live: Vec<_> = sim.names().live(&topic.area).map(|entry| key(&sim, entry.at)).collect();
            let mut book = book(machine);
            for (offset, number) in book.life(topic).log.split_off(&end) {
                require!(!book.records[number].is_durable, "offset {offset} is lost, though its publish has returned");
                book.records[number].is_void = true;
                book.met.lost += 1;
            }
            let life = book.life(topic);
            require!(first <= life.kept, "the records before offset {first} are lost");
            (life.is_made, life.is_doomed, life.end, life.kept) = (true, false, end, first);
            life.marks.retain(|key, mark| {
                let exists = live.contains(key);
                require!(exists || !mark.is_made || life.doomed.contains(mark.name), "{} is lost", mark.name);
                require!(!exists || !mark.is_deleted, "{} is back, though it was deleted", mark.name);
                mark.on_disk = if *mark.resumes.end() == u64::MAX { end } else { mark.on_disk.max(first).min(end) };
                mark.resumes = 0..=mark.on_disk;
                exists
            });
        }
        book(machine).lives.retain(|id, _| found.iter().any(|topic| topic.0.id == *id));
    }

    /// With the faults over, requires that each subscriber gets all that it is owed, and that the topic goes on.
    pub fn conclude_topics(&mut self) {
        self.run_out();
        self.perform(KEEPER, &[Op::Sweep]);
        self.audit();
        (0..=KEEPER).for_each(|process| _ = self.perform(process, &[Op::Part]));
        self.catch_up(KEEPER);
        let sim = self.observer();
        if let Some(topic) = sim.catalog().find(NAME) {
            for name in ["risk", "log"] {
                let entry = sim.names().find(&topic.area, name);
                require!(entry.is_none_or(|entry| entry.tenancy.peer().is_none()), "{name} stays open");
            }
            // This reaches whatever a rebuild has left in the ring.
            for len in [SHORT, WHOLE] {
                if !self.act(KEEPER, Act::Publish(len)) {
                    self.catch_up(KEEPER);
                    require!(self.act(KEEPER, Act::Publish(len)), "a topic that has been read to its end has no room");
                }
            }
            let end = scan(&sim, &topic);
            book(&self.machine).require_dense(&topic, end);
        }
        self.perform(KEEPER, &[Op::Part]);
        if let Some(area) = sim.catalog().areas().find(|area| !sim.seats().are_empty(area)) {
            fail(format!("area {} has a seat that stays taken", area.number));
        }
        self.audit();
    }
}
