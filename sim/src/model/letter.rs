//! What an input can put in a message.

use std::time::Duration;

use quoit::{Envelope, Filter, Message, Value};

use super::input::{Input, noise};

/// More than the optional headers of any letter take, with a property that a transaction adds.
const HEADER_BOUND: usize = 160;
const HOUR: Duration = Duration::from_secs(3600);
/// A time to live that no run outlasts.
const LIFE: Duration = Duration::from_secs(1000 * 3600);
pub const KEYS: [&str; 3] = ["a", "b", "ключ"];
pub const GROUPS: [&str; 3] = ["g", "h", "a"];
/// One of these is also a group, which is another thing.
pub const DEDUP_KEYS: [&str; 5] = ["1", "2", "3", "4", "g"];

/// A delay that no run outlasts, or none. They are so far apart that the time between two calls cannot reorder them.
pub fn delay(input: &mut Input<'_>) -> Duration {
    input.pick(&[Duration::ZERO, HOUR, 2 * HOUR, Duration::MAX])
}

pub fn value(input: &mut Input<'_>) -> Value {
    input.pick(&[Value::from(1), Value::from(1.0), Value::from("1"), Value::from(-2)])
}

/// A body. Its size is mostly small, and sometimes at the edge of a slot or of the heap.
pub fn body(input: &mut Input<'_>, inline: usize, max_body: usize) -> Vec<u8> {
    let (kind, seed) = (input.below(16), input.byte());
    let len = match kind {
        0..9 => usize::from(seed % 24),
        9 | 10 => inline - 1 + usize::from(seed % 3),
        11..14 => 2 * usize::from(seed),
        14 => max_body / (2 + usize::from(seed % 3)),
        _ => max_body + 1 - usize::from(seed % 3),
    };
    if seed < 192 { noise(seed.into(), len) } else { vec![seed; len] }
}

pub fn note(input: &mut Input<'_>) -> String {
    "né".repeat(input.pick(&[1, 0, 30]))
}

/// A message as its producer wrote it.
#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub body: Vec<u8>,
    pub priority: Option<u8>,
    pub key: Option<&'static str>,
    pub properties: Vec<(&'static str, Value)>,
    pub delay: Duration,
    pub compress: bool,
    /// Whether it has a correlation id, a trace id, a born time and a born host.
    pub traced: bool,
    pub expires: bool,
    pub group: Option<&'static str>,
    pub dedup: Option<&'static str>,
}

impl Letter {
    pub fn read(input: &mut Input<'_>, body: Vec<u8>) -> Self {
        let mut letter = Self { body, ..Self::default() };
        for _ in 0..input.below(4) {
            match input.below(10) {
                0..3 => letter.priority = Some(input.pick(&[9, 1, 10, 5, 2, 3, 4, 6, 7, 8, 10, 9])),
                3 | 4 => letter.key = Some(input.pick(&KEYS)),
                5 | 6 => letter.set_property(input.pick(&["p", "q"]), value(input)),
                7 => letter.delay = delay(input),
                8 => letter.compress = true,
                _ => (letter.traced, letter.expires) = (input.one_in(2), input.one_in(2)),
            }
        }
        letter.expires &= letter.delay < LIFE;
        letter
    }

    /// Mostly gives it a group, and sometimes a de-duplication key.
    pub fn tie(&mut self, input: &mut Input<'_>) {
        self.group = input.pick(&[None, Some(0), Some(0), Some(0), Some(1), Some(2), None]).map(|at| GROUPS[at]);
        self.dedup = input.one_in(3).then(|| input.pick(&DEDUP_KEYS));
    }

    /// Sets a property, which goes last.
    pub fn set_property(&mut self, name: &'static str, value: Value) {
        self.properties.retain(|property| property.0 != name);
        self.properties.push((name, value));
    }

    pub fn message(&self) -> Message<'_> {
        // Zero is out of range, and so leaves the priority unset.
        let mut message = Message::new(&self.body).priority(self.priority.unwrap_or(0).into());
        for (name, value) in &self.properties {
            message = message.property(*name, value.clone());
        }
        if let Some(key) = self.key {
            message = message.key(key);
        }
        message = self.group.into_iter().fold(message, Message::group);
        message = self.dedup.into_iter().fold(message, Message::dedup);
        if self.traced {
            message = message.correlation_id("c").trace_id("t").born_timestamp(1).born_host("far");
        }
        if !self.delay.is_zero() {
            message = message.delay(self.delay);
        }
        if self.expires {
            message = message.ttl(LIFE);
        }
        if self.compress { message.compress() } else { message }
    }

    /// At least as many bytes as it takes in the store.
    pub fn size_bound(&self) -> usize {
        let bare =
            self.key.or(self.group).or(self.dedup).is_none() && self.properties.is_empty() && self.delay.is_zero();
        self.body.len() + if bare && !self.traced && !self.expires { 0 } else { HEADER_BOUND }
    }

    /// Checks that `found` says what this letter does.
    pub fn require(&self, found: &Envelope<'_>) {
        assert!(found.body() == self.body, "the body of {found:?} differs from {self:?}");
        assert_eq!((found.priority(), found.key()), (self.priority.unwrap_or(5), self.key));
        assert_eq!((found.group(), found.dedup()), (self.group, self.dedup));
        assert_eq!(found.properties().collect::<Vec<_>>(), self.properties);
        let traces = (found.correlation_id(), found.trace_id(), found.born_timestamp(), found.born_host());
        assert_eq!(traces == (Some("c"), Some("t"), 1, "far"), self.traced);
        assert_eq!(found.delay().is_some(), !self.delay.is_zero());
        assert_eq!(found.expires_at().is_some(), self.expires);
        assert!(self.compress || !found.is_compressed());
    }
}

/// A filter, in a form that the model can evaluate.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    pub key: Option<&'static str>,
    pub property: Option<Value>,
}

impl Sieve {
    pub fn read(input: &mut Input<'_>) -> Self {
        Self { key: input.one_in(3).then(|| input.pick(&KEYS)), property: input.one_in(5).then(|| value(input)) }
    }

    pub fn filter(&self) -> Filter {
        let filter = self.key.into_iter().fold(Filter::new(), Filter::key);
        self.property.iter().fold(filter, |filter, value| filter.property("p", value.clone()))
    }

    pub fn passes(&self, letter: &Letter) -> bool {
        self.key.is_none_or(|key| letter.key == Some(key))
            && self.property.as_ref().is_none_or(|value| letter.properties.contains(&("p", value.clone())))
    }
}
