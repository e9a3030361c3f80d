//! Reading every topic with nobody else moving.

use quoit::engine::ops::topic::read::{Access, Goal};
use quoit::format::topic::{Column, TopicLayout};

use super::ledger::Book;
use crate::crash::machine::{Machine, Sim, fail, require};
use crate::crash::world::KEEPER;

/// The ledger of topics. It must be let go before the next step.
pub fn book(machine: &Machine) -> std::cell::RefMut<'_, Book> {
    std::cell::RefMut::map(machine.ledger.borrow_mut(), |ledger| &mut ledger.topics)
}

/// The first offset that has not been given up.
pub fn kept(sim: &Sim<'_>, topic: &TopicLayout) -> u64 {
    sim.mem.at_once(|| {
        let first = sim.segments().get(topic, sim.segments().oldest(topic).segment(), Column::First);
        first.unwrap_or_else(|| fail("the oldest segment has no entry".into()))
    })
}

/// Shows the ledger each record that is kept, and returns the offset after the last.
pub fn scan(sim: &Sim<'_>, topic: &TopicLayout) -> u64 {
    let (machine, first, mut body) = (sim.mem.machine, kept(sim, topic), Vec::new());
    let mut reading = sim.reads().seek(topic, Goal::Offset(0)).unwrap_or_else(|halt| fail(format!("{halt:?}")));
    book(machine).require_gap(topic, first..reading.mark.offset);
    loop {
        body.clear();
        let found = sim.reads().next(topic, &mut reading, Access::Copy(&mut body));
        let (offset, missed) = (reading.mark.offset, std::mem::take(&mut reading.missed));
        book(machine).require_gap(topic, offset - missed..offset);
        let Some(header) = found.unwrap_or_else(|halt| fail(format!("{halt:?}"))) else { return offset };
        book(machine).see(topic, offset, &body);
        reading.pass(header);
    }
}

/// Requires that each topic is whole, up to the last record whose publish has returned.
pub fn scan_all(machine: &Machine) {
    let sim = machine.attach(KEEPER, None);
    for area in sim.catalog().areas().filter(|area| sim.catalog().newest(area).is_live()) {
        let Some(topic) = sim.catalog().layout(area) else { fail("a topic has no sizes".into()) };
        let (end, first, mut book) = (scan(&sim, &topic), kept(&sim, &topic), book(machine));
        let life = book.life(&topic);
        require!(end >= life.end, "a reader stops at offset {end}, though {} has been published", life.end - 1);
        life.kept = first;
    }
}
