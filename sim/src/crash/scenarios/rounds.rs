//! Peers that share syncs.

use quoit::format::sizes::Sizes;

use super::{Scenario, TINY, WIDE};
use crate::crash::script::Op::*;
use crate::crash::script::{LARGE, SMALL};

/// Each of three processes has made a sync since the last of them came, and so relies on the others.
fn acquainted(name: &'static str) -> Scenario {
    (0..3).fold(Scenario::new(name), |scenario, process| scenario.after(process, [Sync]))
}

pub fn all() -> Vec<Scenario> {
    let packed = |name| acquainted(name).sized(Sizes { packed: true, ..WIDE });
    vec![
        packed("share-slots").with([Push(SMALL)]).with([Push(SMALL)]).with([Push(SMALL), Push(SMALL)]),
        acquainted("share-file").with([Push(LARGE)]).with([Push(LARGE)]).with([Sync]),
        // Slot 1 is free, and too far from the others that are.
        acquainted("share-apart")
            .sized(Sizes { packed: true, capacity: 12, window: 8, slot_size: 1024, ..WIDE })
            .after(1, [Push(SMALL.volatile())])
            .after(2, [Batch(vec![SMALL.volatile(); 3])])
            .with([Push(SMALL)])
            .with([Push(SMALL)])
            .with([Push(SMALL)]),
        // With real pages, the newcomer does not write again what a failed sync has dropped.
        acquainted("share-newcomer")
            .sized(Sizes { align: 4096, ..TINY })
            .with([Sync])
            .with([Push(LARGE)])
            .with([Part, Sync]),
    ]
}
