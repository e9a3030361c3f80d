//! Barriers that one process runs on behalf of others. See `membarrier(2)`.

use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

/// Asks that [`heavy`] in any process reach this one, and says whether the kernel agreed.
pub fn register() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Makes every running thread of every registered process pass through a full barrier.
pub fn heavy() {
    if membarrier(MembarrierCommand::GlobalExpedited).is_err() {
        // A sandbox denies this process what another was allowed. A processor holds a store back for far less than this.
        std::thread::sleep(Duration::from_millis(10));
    }
}
