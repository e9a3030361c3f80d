//! The [steps](crate::format::steps): appending areas and stages to the file, and following what others have appended.
//!
//! Nobody writes past the end that the steps give. So anyone may lengthen the file, rivals share the zeros, and one CAS says
//! what those become. The new length is on the disk before that CAS, and a stage's step before its first use. Anyone can
//! finish a step that was begun, so nobody waits.

use super::{Soundness, require};
use crate::engine::machine::Pair;
use crate::engine::rules::Rule;
use crate::engine::{Arena, Machine};
use crate::format::header;
use crate::format::stage::Stage;
use crate::format::steps::{Dimension, STEPS, Step};

/// Why nothing was appended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unadded {
    /// The store cannot have those sizes, for this reason.
    Invalid(String),
    /// The file could not get so many more words, with this error number.
    Space(usize, i32),
    /// A sync failed with this error number.
    Sync(i32),
}

impl<M: Machine> Arena<M> {
    /// The store's sizes now. They cover every index that was read from the file before this call.
    #[inline(always)]
    pub fn now(&self) -> &Stage {
        let known = self.geo.known();
        if M::GROWS && self.regions().step(known).is_usable() { self.regions().follow(known) } else { known }
    }

    /// Whether the store has a slot with this number.
    #[inline(always)]
    pub fn has_slot(&self, slot: u32) -> bool {
        self.geo.try_slot(slot).is_some() || slot < self.now().slot_count()
    }
}

view! {
    /// What has been appended to the file.
    Regions, regions
}

impl<'a, M: Machine> Regions<'a, M> {
    /// The step that ends `stage`.
    #[inline(always)]
    fn step(self, stage: &Stage) -> Step {
        Step(self.arena.mem.load(self.arena.geo.step(stage.number()), Pair::Directory))
    }

    fn replace(self, stage: &Stage, from: Step, to: Step) {
        _ = self.arena.mem.cas(self.arena.geo.step(stage.number()), from.0, to.0, Pair::Directory);
    }

    /// The stage that `step` adds, if the file has it.
    fn added(self, stage: &Stage, step: Step) -> Option<Stage> {
        let geo = &self.arena.geo;
        geo.after(stage, step).ok().filter(|next| self.arena.mem.reaches(geo.words_with(next, next.areas_before())))
    }

    #[cold]
    #[inline(never)]
    fn follow(self, mut stage: &'a Stage) -> &'a Stage {
        while let Some(next) =
            Some(self.step(stage)).filter(|step| step.is_usable()).and_then(|step| self.added(stage, step))
        {
            stage = self.arena.geo.learn(stage, next);
        }
        stage
    }

    /// The latest stage, its step, and how many areas there are as of that.
    fn end(self) -> (&'a Stage, Step, usize) {
        let stage = self.arena.now();
        let step = self.step(stage);
        (stage, step, step.areas().max(stage.areas_before()).min(self.arena.geo.sizes().queues as usize))
    }

    /// How many queues have an area.
    pub fn areas(self) -> u16 {
        self.end().2 as u16
    }

    /// Words that the file must have.
    pub fn words(self) -> usize {
        let (stage, step, areas) = self.end();
        self.arena.geo.words_with(self.arena.geo.after(stage, step).as_ref().unwrap_or(stage), areas)
    }

    fn sync(self, actor: u16, rule: Rule) -> Result<(), Unadded> {
        let disk = self.arena.disk();
        disk.sync_if(true, actor, rule).map_err(|_| Unadded::Sync(disk.sync_error()))
    }

    /// The end, once any step that was begun there is usable.
    fn open_end(self, actor: u16) -> Result<(&'a Stage, Step, usize), Unadded> {
        loop {
            let end @ (stage, step, _) = self.end();
            if step.growth().is_none() {
                return Ok(end);
            } else if self.added(stage, step).is_none() {
                return Err(Unadded::Invalid("the store has grown beyond what this process can map".into()));
            }
            self.sync(actor, Rule::SyncStep)?;
            self.replace(stage, step, step.usable());
        }
    }

    /// Finishes any growth that someone has begun.
    pub fn help(self, actor: u16) -> Result<(), Unadded> {
        self.open_end(actor).map(drop)
    }

    fn allocate(self, from: usize, to: usize) -> Result<(), Unadded> {
        if from < to {
            self.arena.mem.lengthen(from..to).map_err(|errno| Unadded::Space(to - from, errno))
        } else {
            Ok(())
        }
    }

    /// Gets the room for a file of so many `words`, ahead of the steps that will use it.
    pub fn reserve(self, words: usize) -> Result<(), Unadded> {
        self.allocate(self.words(), words)
    }

    fn lengthen(self, actor: u16, from: usize, to: usize) -> Result<(), Unadded> {
        self.allocate(from, to)?;
        self.sync(actor, Rule::SyncLength)
    }

    /// Sees to it that `queue` has an area, and so all before it.
    pub fn make_area(self, actor: u16, queue: u16) -> Result<(), Unadded> {
        let (geo, wanted) = (&self.arena.geo, usize::from(queue) + 1);
        while self.areas() <= queue {
            let (stage, step, areas) = self.open_end(actor)?;
            if areas < wanted {
                self.lengthen(actor, geo.words_with(stage, areas), geo.words_with(stage, wanted))?;
                self.replace(stage, step, Step::open(wanted));
            }
        }
        Ok(())
    }

    /// The step that would raise a size after `stage` and so many `areas`, and the stage that it would add.
    fn proposal(
        self,
        stage: &Stage,
        areas: usize,
        (dimension, size): (Dimension, u64),
    ) -> Result<(Step, Stage), Unadded> {
        // A step has no room for a size that is out of range.
        let step = stage.raised(dimension, size).map(|_| Step::open(areas).sealed(dimension, size));
        step.and_then(|step| Ok((step, self.arena.geo.after(stage, step)?))).map_err(Unadded::Invalid)
    }

    /// The last of the stages that would bring the store up to `sizes`, and the words that the file would then have.
    pub fn plan(self, sizes: &[(Dimension, u64)]) -> Result<(Stage, usize), Unadded> {
        let (geo, (stage, _, areas)) = (&self.arena.geo, self.end());
        let mut stage = stage.clone();
        for &(dimension, size) in sizes {
            if size > stage.size(dimension) {
                stage = self.proposal(&stage, areas, (dimension, size))?.1;
            }
        }
        let words = geo.words_with(&stage, areas);
        Ok((stage, words))
    }

    /// Brings `dimension` up to `size`, unless it is that large, or that would take the file beyond `most` words.
    /// Says whether it is that large now.
    pub fn grow(self, actor: u16, dimension: Dimension, size: u64, most: usize) -> Result<bool, Unadded> {
        self.append(actor, (dimension, size), most, |stage| stage.size(dimension) >= size)
    }

    fn append(
        self,
        actor: u16,
        (dimension, size): (Dimension, u64),
        most: usize,
        is_done: impl Fn(&Stage) -> bool,
    ) -> Result<bool, Unadded> {
        let geo = &self.arena.geo;
        loop {
            let (stage, step, areas) = self.open_end(actor)?;
            if is_done(stage) {
                return Ok(true);
            }
            let (sealed, next) = self.proposal(stage, areas, (dimension, size))?;
            let words = geo.words_with(&next, areas);
            if words > most {
                return Ok(false);
            }
            self.lengthen(actor, geo.words_with(stage, areas), words)?;
            self.replace(stage, step, sealed);
        }
    }

    /// Adds an area of at least so many `words` for a topic, unless someone has added one since the stage `seen`.
    pub fn add_topic_area(self, actor: u16, seen: &Stage, words: usize) -> Result<(), Unadded> {
        let (geo, before) = (&self.arena.geo, seen.size(Dimension::Topics));
        let size = before + (8 * words as u64).div_ceil(geo.sizes().align);
        self.append(actor, (Dimension::Topics, size), usize::MAX, |stage| stage.size(Dimension::Topics) != before)
            .map(drop)
    }

    /// Bytes that the file may grow to by itself, or zero.
    pub fn max_size(self) -> u64 {
        self.arena.mem.load(header::MAX_SIZE, Pair::Relaxed)
    }

    /// Sets that.
    pub fn set_max_size(self, bytes: u64) {
        super::put(&self.arena.mem, header::MAX_SIZE, bytes);
    }

    /// Checks the last step, and that none follows. Nothing can repair it.
    pub fn audit(self) -> Soundness {
        let (stage, step, _) = self.end();
        let is_whole = step.is_whole() && (step.growth().is_none() || self.arena.geo.after(stage, step).is_ok());
        // Later growth would come upon any word that is not zero.
        let is_unused = |later| self.arena.mem.load(self.arena.geo.step(later), Pair::Directory) == 0;
        let is_last = || (stage.number() + 1..STEPS).all(is_unused);
        require(
            is_whole && (is_last() || self.step(stage).is_usable()),
            "its record of what it has grown by is damaged",
        )
    }

    /// For a rebuild or a migration: there are at least so many areas, if the file is long enough.
    pub fn restore_areas(self, count: usize) {
        let (stage, step, areas) = self.end();
        if areas < count && step.growth().is_none() && self.arena.mem.reaches(self.arena.geo.words_with(stage, count)) {
            self.replace(stage, step, Step::open(count));
        }
    }
}
