//! The header's flags. A raised one says "this may be so", and a lowered one says "it is not".

use crate::engine::Machine;
use crate::engine::machine::{Barrier, Pair};
use crate::format::header;

const LOWERED: u64 = 0;
const RAISED: u64 = 1;

/// The value by which `actor` marks a flag or a hint that it is checking. Only one thread is ever that actor.
pub(super) const fn checking(actor: u16) -> u64 {
    1 << 63 | actor as u64
}

/// What a flag stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum Flag {
    /// A spare slot is in use.
    SlotDebt = header::SLOT_DEBT,
    /// A spare block is in use, or the heap is [barred](super::turns).
    HeapDebt = header::HEAP_DEBT,
    /// A message was imported with its id.
    Imports = header::IMPORTS,
}

view! {
    /// The header's flags.
    Flags, flags
}

impl<M: Machine> Flags<'_, M> {
    /// Whether `flag` is raised.
    #[inline(always)]
    pub fn is_raised(self, flag: Flag) -> bool {
        self.arena.mem.load(flag as usize, Pair::Hint) != LOWERED
    }

    /// Whether a push has nothing to heed: no spare slot is in use.
    #[inline(always)]
    pub fn are_calm(self) -> bool {
        !self.is_raised(Flag::SlotDebt)
    }

    /// Raises a flag, after the change that it stands for.
    pub fn raise(self, flag: Flag) {
        let mem = &self.arena.mem;
        mem.barrier(Barrier::Hint);
        if mem.load(flag as usize, Pair::Hint) != RAISED {
            mem.store(flag as usize, RAISED, Pair::Hint);
        }
    }

    /// Lowers a flag if `is_over` holds, without losing a raise that races with it.
    pub fn try_lower(self, flag: Flag, actor: u16, is_over: impl Fn() -> bool) {
        let mem = &self.arena.mem;
        if self.is_raised(flag) && is_over() {
            mem.store(flag as usize, checking(actor), Pair::Hint);
            mem.barrier(Barrier::Hint);
            if is_over() {
                _ = mem.cas(flag as usize, checking(actor), LOWERED, Pair::Hint);
            }
        }
    }

    /// For a rebuild: anything may be so.
    pub fn reset(self) {
        [Flag::SlotDebt, Flag::HeapDebt, Flag::Imports].into_iter().for_each(|flag| self.raise(flag));
    }
}
