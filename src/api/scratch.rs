//! Buffers in which a consumer joins the two halves of a message that fills its slot.

use std::cell::{Cell, UnsafeCell};

use crate::engine::Arena;
use crate::engine::parts::actor::Actor;
use crate::engine::parts::contents::Extent;
use crate::os::mapped::Mapped;

/// The most buffers, and the most bytes in all of them.
const LIMITS: (usize, usize) = (64, 64 << 10);

#[derive(Debug)]
struct Buffer {
    bytes: UnsafeCell<Box<[u8]>>,
    /// The slot that it was last lent for.
    slot: Cell<Option<u32>>,
}

impl Buffer {
    /// Whether its last claim is over, for an actor that has just taken `slot`.
    #[inline(always)]
    fn is_free(&self, arena: &Arena<Mapped>, actor: &Actor, slot: u32) -> bool {
        match self.slot.get() {
            Some(last) if last == slot => actor.uses_once(slot),
            Some(last) => !arena.rows().has(actor.number(), last),
            None => true,
        }
    }
}

/// Buffers that are allocated once, so that such a take allocates nothing.
#[derive(Debug)]
pub(crate) struct Scratch {
    buffers: Box<[Buffer]>,
    size: usize,
    next: Cell<usize>,
}

impl Scratch {
    pub fn new(arena: &Arena<Mapped>) -> Self {
        let size = arena.geo.inline_bytes();
        let buffer = |_| Buffer { bytes: UnsafeCell::new(vec![0; size].into()), slot: Cell::new(None) };
        Self { buffers: (0..LIMITS.0.min(LIMITS.1 / size.max(1))).map(buffer).collect(), size, next: Cell::new(0) }
    }

    #[inline(never)]
    fn search(&self, arena: &Arena<Mapped>, actor: &Actor, slot: u32) -> Option<usize> {
        let mut order = (self.next.get()..self.buffers.len()).chain(0..self.next.get());
        order.find(|&index| self.buffers[index].is_free(arena, actor, slot)).inspect(|&index| self.next.set(index))
    }

    /// Copies the content of a message that `actor` has just taken from `slot`, if a buffer is free and large enough.
    ///
    /// # Safety
    /// Every call is for the same actor, and the slice is not read once that actor's claim is settled or handed over.
    #[inline(always)]
    pub unsafe fn lend(&self, arena: &Arena<Mapped>, actor: &Actor, slot: u32, extent: Extent) -> Option<&[u8]> {
        let len = Some(extent.shape.total()).filter(|&len| len <= self.size)?;
        let mut index = self.next.get();
        if !self.buffers.get(index)?.is_free(arena, actor, slot) {
            index = self.search(arena, actor, slot)?;
        }
        self.buffers[index].slot.set(Some(slot));
        // SAFETY: an actor has a slot's bit for as long as it has a claim there. So the claim that this buffer was last
        // lent for is over, and the caller no longer reads that slice. `Scratch` is not `Sync`.
        let bytes = unsafe { &mut (&mut *self.buffers[index].bytes.get())[..len] };
        arena.contents().gather(extent, bytes);
        Some(bytes)
    }
}
