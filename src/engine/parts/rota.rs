//! Whose turn it is in a fair queue.
//!
//! A round has 1,023 ticks. The odd ones are level 10's, half of the rest are level 9's, and so on down to one for level 1.
//! The ticks of a level with no work are skipped. So each level gets twice the share of the one below, evenly spread.

use crate::format::word::TOP_LEVEL;

const ROUND: u32 = 1 << TOP_LEVEL;

/// The tick to start from, after so many messages have left the queue. Takers that each take one so still go through them all.
pub const fn start(left: u64) -> u32 {
    // An odd number near the golden section of a round.
    (left.wrapping_mul(633) % ROUND as u64) as u32
}

/// The first tick after `tick` that is for `top` or a level below, and that level. One tick of a round has level zero.
///
/// If it is not for `top`, the next such tick is.
#[inline(always)]
pub const fn next(tick: u32, top: u8) -> (u32, u8) {
    let between = (ROUND >> top) - 1;
    let tick = ((tick | between) + 1) % ROUND;
    (tick, TOP_LEVEL - (tick | ROUND).trailing_zeros() as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_level_with_work_gets_twice_the_share_of_the_one_below() {
        for levels in (2..2048_u64).step_by(2) {
            let (mut tick, mut counts, top) = (start(levels), [0; 11], levels.ilog2() as u8);
            for _ in 0..levels / 2 {
                let (first, level) = next(tick, top);
                let turn = if levels & 1 << level != 0 { (first, level) } else { next(first, top) };
                tick = turn.0;
                counts[usize::from(turn.1)] += 1;
            }
            assert_eq!(counts, std::array::from_fn(|level| (levels & 1 << level) / 2));
        }
    }
}
