//! Choosing messages by key and properties.

use super::value::Value;
use crate::format::concern::Classes;
use crate::format::extension;

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Key(String),
    Property(String, Value),
    PropertyText(String, String),
}

/// Conditions on a message's key and properties, all of which must hold. An empty filter matches everything.
///
/// ```
/// use quoit::{Filter, Message};
/// # let dir = tempfile::tempdir()?;
/// # let queue = quoit::Queue::open_or_create(dir.path().join("q"))?;
///
/// let mut producer = queue.producer()?;
/// producer.push(Message::new("small").property("size", 1))?;
/// producer.push(Message::new("large").property("size", 9))?;
///
/// let consumer = queue.consumer("big-jobs")?.filter(Filter::new().property("size", 9))?;
/// assert_eq!(consumer.take()?.body(), b"large");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Filter {
    tests: Vec<Test>,
    pub(crate) fifo_only: bool,
}

impl Filter {
    /// A filter that matches everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// The key must be `key`.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.tests.push(Test::Key(key.into()));
        self
    }

    /// The property must have this type and value.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.tests.push(Test::Property(name.into(), value.into()));
        self
    }

    /// The property must be this text, or the number or boolean that it spells. For filters that people type.
    pub fn property_text(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.tests.push(Test::PropertyText(name.into(), text.into()));
        self
    }

    /// Demands strict write order: using the filter on a priority queue is a [`Conflict`](crate::Error::Conflict).
    pub fn fifo(mut self) -> Self {
        self.fifo_only = true;
        self
    }

    pub(crate) fn matches_all(&self) -> bool {
        self.tests.is_empty()
    }

    /// A class that each matching message concerns: that of the key, or else of the first property.
    pub(crate) fn class(&self) -> Classes {
        let mut entry = Vec::new();
        match self.tests.iter().find(|test| matches!(test, Test::Key(_))).or(self.tests.first()) {
            Some(Test::Key(key)) => extension::append(&mut entry, extension::KEY, &[key.as_bytes()]),
            Some(Test::Property(name, value)) => value.encode(name, &mut entry),
            Some(Test::PropertyText(name, text)) => Value::from(text.as_str()).encode(name, &mut entry),
            None => {}
        }
        Classes::in_extension(&entry)
    }

    #[inline]
    pub(crate) fn matches(&self, extension: &[u8]) -> bool {
        self.tests.iter().all(|test| match test {
            Test::Key(key) => extension::entries(extension).any(|entry| entry == (extension::KEY, key.as_bytes())),
            test => test.holds_of_property(extension),
        })
    }
}

impl Test {
    #[inline(never)]
    fn holds_of_property(&self, extension: &[u8]) -> bool {
        match self {
            Test::Key(_) => false,
            Test::Property(name, value) => Value::find(extension, name).as_ref() == Some(value),
            Test::PropertyText(name, text) => Value::find(extension, name).is_some_and(|value| match value {
                Value::Integer(number) => text.parse() == Ok(number),
                Value::Float(number) => text.parse() == Ok(number),
                Value::String(found) => found == *text,
                Value::Boolean(truth) => text.parse() == Ok(truth),
            }),
        }
    }
}
