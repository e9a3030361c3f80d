//! A process's consumers for one store. Each takes a peer, so one that holds nothing may have to make way for another.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use quoit::{Consumer, Error, Queue, Result};

use crate::gil::Gil;

/// Beyond this share of a store's peers, a new consumer replaces an idle one.
const SHARE: usize = 4;
/// So many are kept however few peers the store has.
const KEPT: usize = 8;

/// Where a line keeps its consumer. Each call and job that uses the consumer has a reference too, and keeps the line.
pub type Place = Gil<RefCell<Option<Rc<Consumer>>>>;

/// The places that have a consumer, the latest last.
#[derive(Default)]
pub struct Consumers(Gil<RefCell<Vec<Weak<Place>>>>);

impl Consumers {
    /// Makes a consumer, and leaves it in `place`.
    #[cold]
    pub fn make(&self, py: Python<'_>, place: &Arc<Place>, queue: &Queue, name: &str) -> Result<Rc<Consumer>> {
        let places = &mut *self.0.get(py).borrow_mut();
        places.retain(|place| place.strong_count() > 0);
        if places.len() >= KEPT.max(queue.store().peers() / SHARE) {
            end_one(py, places);
        }
        let consumer = Rc::new(match queue.consumer(name) {
            Err(Error::TooManyPeers { .. }) if end_one(py, places) => queue.consumer(name),
            made => made,
        }?);
        place.get(py).replace(Some(consumer.clone()));
        places.push(Arc::downgrade(place));
        Ok(consumer)
    }
}

/// Ends the latest idle consumer, if there is one. A program that goes round many queues so keeps most of its own.
fn end_one(py: Python<'_>, places: &mut Vec<Weak<Place>>) -> bool {
    let end = |place: Arc<Place>| place.get(py).borrow_mut().take_if(|its| Rc::strong_count(its) == 1).is_some();
    places.iter().rposition(|place| place.upgrade().is_some_and(end)).map(|index| places.remove(index)).is_some()
}
