//! The names of a pipeline, and the queues that they stand for.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use crate::api::check_name;
use crate::error::{Error, Result};

/// The most names of a loop that an error shows.
const SHOWN: usize = 8;

/// What a name stands for.
#[derive(Debug)]
pub(super) enum Meaning {
    Queue(String),
    Alias(String),
    /// It was declared more than once.
    Ambiguous,
}

#[derive(Debug, Default)]
pub(super) struct Names {
    /// As they were declared.
    order: Vec<String>,
    meanings: HashMap<String, Meaning>,
    /// The queue of each name that leads to one. It is worked out once, so that long chains of aliases cost no more than short ones.
    queues: OnceLock<HashMap<String, String>>,
}

impl Names {
    pub fn declare(&mut self, name: String, meaning: Meaning) {
        self.order.push(name.clone());
        self.meanings.entry(name).and_modify(|earlier| *earlier = Meaning::Ambiguous).or_insert(meaning);
        self.queues.take();
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.order.iter()
    }

    pub fn resolve(&self, name: &str) -> Result<&str> {
        let queue = self.queues.get_or_init(|| self.find_queues()).get(name).ok_or_else(|| self.diagnose(name))?;
        check_name("a queue's name", queue).map(|()| queue.as_str())
    }

    /// Goes backwards, from each queue to the aliases that lead to it.
    fn find_queues(&self) -> HashMap<String, String> {
        let (mut aliases, mut reached) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (name, meaning) in &self.meanings {
            match meaning {
                Meaning::Queue(queue) => reached.push((name, queue)),
                Meaning::Alias(target) => aliases.entry(target).or_default().push(name),
                Meaning::Ambiguous => {}
            }
        }
        let mut queues = HashMap::new();
        while let Some((name, queue)) = reached.pop() {
            reached.extend(aliases.remove(name).into_iter().flatten().map(|alias| (alias, queue)));
            queues.insert(name.clone(), queue.clone());
        }
        queues
    }

    /// Why `name` leads to no queue.
    fn diagnose<'a>(&'a self, mut name: &'a str) -> Error {
        let (mut path, mut seen) = (Vec::new(), HashSet::new());
        while seen.insert(name) {
            path.push(format!("{name:?}"));
            name = match self.meanings.get(name) {
                None => return unknown_name(name, self.iter()),
                Some(Meaning::Alias(target)) => target,
                Some(_) => return Error::Invalid(format!("the name {name:?} is declared twice")),
            };
        }
        if path.len() > SHOWN {
            path.splice(SHOWN - 1..path.len() - 1, ["…".into()]);
        }
        Error::Invalid(format!("the aliases form a loop: {} -> {name:?}", path.join(" -> ")))
    }
}

pub(super) fn unknown_name<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let mut known: Vec<_> = known.collect();
    known.sort();
    Error::Invalid(format!("there is no processor, alias or queue {name:?}; the pipeline has {known:?}"))
}
