//! The quick steps of a take, which end in lending the message's bytes to a delivery.

use super::scratch::Scratch;
use crate::engine::Arena;
use crate::engine::ops::claim::Claim;
use crate::engine::ops::take::{Taker, Tried};
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::{Extent, Fit, Spot};
use crate::format::record::{Label, Shape};
use crate::format::word::Word;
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
    pub body_len: u32,
    pub content: &'a [u8],
}

/// What the first try at a take came to.
pub(crate) enum First<'a> {
    Plain(Plain<'a>),
    Unchecked(Claim),
    Empty,
    Undecided,
}

impl First<'_> {
    #[inline(always)]
    pub fn claim(self) -> Option<Claim> {
        if let Self::Unchecked(claim) = self { Some(claim) } else { None }
    }
}

#[inline(always)]
pub(crate) fn first_step<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &mut Actor,
    taker: &mut Taker,
    held: Word,
    unfailed: bool,
) -> First<'a> {
    match arena.takes().try_head(actor, taker, held, unfailed) {
        Tried::Plain(claim, Extent { spot: Spot::Whole(at), shape }) => {
            First::Plain(Plain { claim, body_len: shape.body, content: content(arena, at, shape) })
        }
        Tried::Seized(claim) => second_step(arena, scratch, actor, taker, claim),
        Tried::Plain(claim, _) | Tried::Unchecked(claim) => First::Unchecked(claim),
        Tried::Empty => First::Empty,
        Tried::Undecided => First::Undecided,
    }
}

#[inline(never)]
fn second_step<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &mut Actor,
    taker: &mut Taker,
    claim: Claim,
) -> First<'a> {
    let Some(plain) = arena.takes().examine(actor, taker, claim) else { return First::Unchecked(claim) };
    // Each fit gets code of its own.
    let lent = match Fit::of(&arena.geo, plain.1.total()) {
        Fit::Front => third_step(arena, scratch, actor, taker, claim, plain, Fit::Front),
        Fit::Tail => third_step(arena, scratch, actor, taker, claim, plain, Fit::Tail),
        Fit::Split => third_step(arena, scratch, actor, taker, claim, plain, Fit::Split),
        Fit::Heap => third_step(arena, scratch, actor, taker, claim, plain, Fit::Heap),
    };
    lent.map_or(First::Unchecked(claim), |content| First::Plain(Plain { claim, body_len: plain.1.body, content }))
}

#[inline(always)]
fn third_step<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &Actor,
    taker: &Taker,
    claim: Claim,
    plain: (Label, Shape),
    fit: Fit,
) -> Option<&'a [u8]> {
    lend(arena, scratch, actor, claim, arena.takes().locate(taker, claim, plain, fit)?)
}

/// A function of its own, so that its callers stay small.
#[inline(never)]
pub(crate) fn try_head<'a>(
    arena: &'a Arena<Mapped>,
    scratch: &'a Scratch,
    actor: &mut Actor,
    taker: &mut Taker,
) -> First<'a> {
    // Reading the clock is a call, which costs least while nothing else is in registers.
    let held = arena.takes().held_now(taker);
    first_step(arena, scratch, actor, taker, held, false)
}
