//! A whole push, for the checkers. The API takes the same steps, and waits between them.

use super::{Batch, Draft, Lane, Pushes, Usual};
use crate::engine::ops::ties::Duplicate;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Content;
use crate::engine::parts::slots::Admission;
use crate::engine::rules::Rule;
use crate::engine::{Fault, Machine};
use crate::format::record::{Identity, TIED};

impl<M: Machine> Pushes<'_, M> {
    /// Pushes one message, by the steps that a producer takes. It becomes part of `batch`, or with none is completed.
    /// For a duplicate, it gives the first message's id.
    pub fn push(
        self,
        actor: &mut Actor,
        lane: &mut Lane,
        draft: &Draft,
        content: &Content<'_>,
        batch: Option<&mut Batch>,
    ) -> Result<Identity, Fault> {
        let (shape, batched, mut own) = (content.shape()?, batch.is_some(), Batch::default());
        let batch = batch.unwrap_or(&mut own);
        let is_kind = |&usual: &Usual| shape.extension == 0 && self.lengths(usual).contains(&content.body.len());
        let usual = [Usual::Short, Usual::Summed, Usual::Block].into_iter().find(is_kind);
        let is_short = usual == Some(Usual::Short);
        actor.write_for(lane.queue());
        self.renew(actor, lane, false);
        if draft.due == 0
            && draft.facts.flags == 0
            && let Some(identity) = usual
                .and_then(|usual| self.try_append(actor, lane, &draft.facts, (usual, content.body), batched))
                .or_else(|| is_short.then(|| self.try_link(actor, lane, &draft.facts, content.body, batched))?)
                .or_else(|| self.try_append_in_slot(actor, lane, &draft.facts, content))
                .or_else(|| self.try_push(actor, lane, &draft.facts, content, batched))
        {
            batch.count += u32::from(batched);
            return Ok(identity);
        }
        if draft.due == 0
            && draft.is_tied()
            && draft.facts.flags & !TIED == 0
            && let Some(pushed) =
                self.try_tied(actor, lane, (draft.facts.priority, [draft.tying.group, draft.tying.dedup]), content)
        {
            return Ok(pushed.unwrap_or_else(|Duplicate(first)| Identity::decode(first)));
        }
        let admission = Admission::push(draft.facts.priority);
        let room = self.reserve_for(actor, (lane.target(), lane.stretch()), (shape, draft), admission)?;
        self.arena.contents().write(room.extent, content);
        self.seal(&room, draft);
        if draft.is_tied()
            && let Err(Duplicate(first)) = self.admit(actor, lane.queue(), (&room, draft), None)
        {
            if self.arena.obeys(Rule::SyncRecords) {
                batch.add_duplicate(draft);
            }
            return self.complete(actor, lane.queue(), own).map(|()| Identity::decode(first));
        }
        batch.concern(self.arena.contents().classes(lane.queue(), room.extent));
        self.publish(actor, lane, &room, draft, false);
        self.add(batch, &room, draft);
        if own.single().is_some() {
            self.keep_together(actor, lane);
        }
        self.complete(actor, lane.queue(), own).map(|()| room.identity)
    }
}
