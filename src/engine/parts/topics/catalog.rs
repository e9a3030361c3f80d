//! Which topics there are: their areas, names and sizes.

use crate::engine::Machine;
use crate::engine::machine::Words;
use crate::engine::machine::{Barrier, Pair};
use crate::engine::parts::put;
use crate::format::bits::{pack, unpack_text};
use crate::format::directory::{NAME_WORDS, name_hash};
use crate::format::inside::Inside;
use crate::format::topic::{Newest, TopicArea, TopicLayout, at};

view! {
    /// The topics' names and sizes.
    Catalog, catalog
}

impl<'a, M: Machine> Catalog<'a, M> {
    /// The areas that the file has, whether or not a topic is in them.
    pub fn areas(self) -> impl Iterator<Item = TopicArea> + use<'a, M> {
        self.arena.now();
        self.arena.geo.topic_areas()
    }

    /// The word that says whether `area` has a topic. Only [segments](super::segments) change it.
    #[inline(always)]
    pub fn newest(self, area: &TopicArea) -> Newest {
        Newest(self.arena.mem.load(area.at + at::NEWEST, Pair::Segment))
    }

    /// The same, for the area that begins `at` this address.
    #[inline(always)]
    pub fn newest_at(self, at: Inside) -> Newest {
        Newest(self.arena.mem.inside(at).load(at::NEWEST, Pair::Segment))
    }

    /// That word, unless `topic` has been deleted.
    pub fn newest_of(self, topic: &TopicLayout) -> Option<Newest> {
        Some(self.newest(&topic.area)).filter(|newest| newest.is_live() && self.id(&topic.area) == topic.id)
    }

    fn id(self, area: &TopicArea) -> u64 {
        self.arena.mem.load(area.at + at::SIZES, Pair::Directory)
    }

    /// What the words of `area` say of a topic, unless they are damaged.
    pub fn layout(self, area: TopicArea) -> Option<TopicLayout> {
        TopicLayout::decode(area, self.arena.mem.load_many(area.at + at::SIZES))
    }

    fn name(self, area: &TopicArea) -> String {
        unpack_text(&self.arena.mem.load_many::<NAME_WORDS>(area.at + at::NAME))
    }

    /// Whether the name in `area` is the one that it was given.
    pub fn has_whole_name(self, area: &TopicArea) -> bool {
        self.arena.mem.load(area.at + at::NAME_HASH, Pair::Relaxed) == name_hash(&self.name(area))
    }

    /// The topics that exist, with their names.
    pub fn topics(self) -> impl Iterator<Item = (TopicLayout, String)> + use<'a, M> {
        self.areas().filter(move |area| self.newest(area).is_live()).filter_map(move |area| {
            let topic = self.layout(area)?;
            // A later topic may have been half described, and so had its sizes but not its name.
            let name = self.newest_of(&topic).map(|_| self.name(&area))?;
            self.arena.mem.read_barrier(Barrier::Overtake);
            self.newest_of(&topic).map(|_| (topic, name))
        })
    }

    /// The topic called `name`.
    pub fn find(self, name: &str) -> Option<TopicLayout> {
        self.topics().find(|found| found.1 == name).map(|found| found.0)
    }

    /// For the editor: describes a new topic, in an area that has none.
    pub fn describe(self, topic: &TopicLayout, name: &str) {
        self.arena.mem.store_many(topic.area.at + at::SIZES, topic.encode());
        self.arena.mem.barrier(Barrier::Overtake);
        self.rename(&topic.area, name);
    }

    /// For the editor or a rebuild: names the topic in `area`.
    pub fn rename(self, area: &TopicArea, name: &str) {
        self.arena.mem.store_many(area.at + at::NAME, pack::<NAME_WORDS>(name.as_bytes()));
        put(&self.arena.mem, area.at + at::NAME_HASH, name_hash(name));
    }
}
