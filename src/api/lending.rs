//! The quick steps of a take, which end in lending the message's bytes to a delivery.

use super::scratch::Scratch;
use crate::engine::Arena;
use crate::engine::ops::claim::Claim;
use crate::engine::ops::take::{Taker, Tried};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Extent, Fit, Spot};
use crate::engine::parts::cursors::Ring;
use crate::format::inside::Inside;
use crate::format::record::{Label, Shape};
use crate::os::mapped::Mapped;

/// The content of a message that the caller has just taken.
#[inline(always)]
fn content(arena: &Arena<Mapped>, at: usize, shape: Shape) -> &[u8] {
    // SAFETY: the consumer's bit keeps the slot and its blocks from being reused until the claim is
    // settled, even if the message is revoked, updated or removed. The slice goes only into the
    // delivery, which lends it for no longer than itself, and settling consumes the delivery.
    unsafe { arena.mem.borrow(at, shape.total()) }
}

/// The same wherever it lies, unless it needs a buffer and `scratch` has none. `actor` is the owner of that.
#[inline(always)]
pub(crate) fn lend<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &Actor,
    claim: Claim,
    extent: Extent,
) -> Option<&'a [u8]> {
    match extent.spot {
        Spot::Whole(at) => Some(content(arena, at, extent.shape)),
        // SAFETY: a consumer takes as one actor, and the slice is treated as one from `content` is.
        _ => unsafe { scratch.lend(arena, actor, claim.slot(), extent) },
    }
}

/// A taken message that needs no checking, and whose counts are zero.
pub(crate) struct Plain<'a> {
    pub claim: Claim,
    /// Its body and its extension.
    pub content: (&'a [u8], &'a [u8]),
}

/// What the first try at a take came to.
pub(crate) enum First<'a> {
    Plain(Plain<'a>),
    Unchecked(Claim),
    Empty,
    Beaten,
    Undecided,
}

impl First<'_> {
    #[inline(always)]
    pub fn claim(self) -> Option<Claim> {
        if let Self::Unchecked(claim) = self { Some(claim) } else { None }
    }
}

#[inline(always)]
fn second_step<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &mut Actor,
    taker: &mut Taker,
    claim: Claim,
    ring: Ring,
) -> First<'a> {
    let Some(plain) = arena.takes().examine(actor, taker, claim, ring) else { return First::Unchecked(claim) };
    // Each fit gets code of its own.
    let lent = match Fit::of(&arena.geo, plain.1.total()) {
        Fit::Front => third_step(arena, scratch, actor, taker, (claim, ring), plain, Fit::Front),
        Fit::Tail => third_step(arena, scratch, actor, taker, (claim, ring), plain, Fit::Tail),
        Fit::Split => third_step(arena, scratch, actor, taker, (claim, ring), plain, Fit::Split),
        Fit::Heap => third_step(arena, scratch, actor, taker, (claim, ring), plain, Fit::Heap),
    };
    lent.map_or(First::Unchecked(claim), |content| {
        arena.takes().report(claim);
        First::Plain(Plain { claim, content: content.split_at(plain.1.body as usize) })
    })
}

#[inline(always)]
fn third_step<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &Actor,
    taker: &mut Taker,
    (claim, ring): (Claim, Ring),
    plain: (Label, Shape),
    fit: Fit,
) -> Option<&'a [u8]> {
    lend(arena, scratch, actor, claim, arena.takes().locate(taker, (claim, ring), plain, fit)?)
}

/// The first step of a take, where it is in a run and finds a short message. Otherwise, what it came to, if it began.
#[inline(always)]
pub(crate) fn try_short<'a>(
    arena: &'a Arena<Mapped>,
    actor: &mut Actor,
    taker: &mut Taker,
    unfailed: bool,
) -> Result<Plain<'a>, Option<Tried>> {
    as_short(arena, arena.takes().try_run(actor, taker, unfailed))
}

/// The short message that a first step has taken, or else what it came to.
#[inline(always)]
pub(crate) fn as_short(arena: &Arena<Mapped>, tried: Option<Tried>) -> Result<Plain<'_>, Option<Tried>> {
    match tried {
        Some(Tried::Short(claim, front, len)) => Ok(short(arena, claim, front, len)),
        tried => Err(tried),
    }
}

#[inline(always)]
fn short(arena: &Arena<Mapped>, claim: Claim, front: Inside, len: u32) -> Plain<'_> {
    // SAFETY: as in `content`, and the body is short.
    Plain { claim, content: (unsafe { arena.mem.borrow_short(front, len) }, &[]) }
}

/// The quick steps of a take that come after [`try_short`] has given `tried`. With `unfailed`, it leaves a message
/// that has failed before.
#[inline(always)]
pub(crate) fn go_on<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    (actor, taker): (&mut Actor, &mut Taker),
    tried: Option<Tried>,
    unfailed: bool,
) -> First<'a> {
    let tried = match tried {
        Some(tried) => tried,
        None => {
            // Reading the clock is a call, which costs least while nothing else is in registers.
            let held = arena.takes().held_now(taker);
            arena.takes().try_head(actor, taker, held, unfailed)
        }
    };
    conclude(arena, scratch, (actor, taker), tried)
}

/// The quick steps that come after the first.
#[inline(always)]
pub(crate) fn conclude<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    (actor, taker): (&mut Actor, &mut Taker),
    tried: Tried,
) -> First<'a> {
    match tried {
        Tried::Short(claim, front, len) => First::Plain(short(arena, claim, front, len)),
        Tried::Seized(claim, ring) => second_step(arena, scratch, actor, taker, claim, ring),
        Tried::Empty => First::Empty,
        Tried::Beaten => First::Beaten,
        Tried::Undecided => First::Undecided,
    }
}

/// That, for a batch. A function of its own, so that the batch's loop stays small.
#[inline(never)]
pub(crate) fn go_on_in_batch<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    seat: (&mut Actor, &mut Taker),
    tried: Option<Tried>,
) -> First<'a> {
    go_on(arena, scratch, seat, tried, true)
}

/// The second step alone, in a function of its own. With `None`, the message must be checked in full.
#[inline(never)]
pub(crate) fn lend_seized<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    (actor, taker): (&mut Actor, &mut Taker),
    (claim, ring): (Claim, Ring),
) -> Option<(&'a [u8], &'a [u8])> {
    match second_step(arena, scratch, actor, taker, claim, ring) {
        First::Plain(plain) => Some(plain.content),
        _ => None,
    }
}
