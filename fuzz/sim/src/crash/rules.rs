//! For each rule of the protocol, a search that fails without it.

use quoit::protocol::memory::Rule;

use super::trial::Fault;

/// A rule, and the scenario and fault that show why it is there.
pub const CASES: &[(Rule, &str, Fault)] = &[
    (Rule::BitBeforeWord, "push", Fault::Kill),
    (Rule::ParkOverwritten, "push", Fault::Kill),
    (Rule::FollowMovedWord, "push", Fault::Kill),
    (Rule::FinishListingFirst, "push", Fault::Kill),
    (Rule::RecoverListing, "push", Fault::Kill),
    (Rule::ReturnToPosition, "push", Fault::Kill),
    (Rule::AlwaysBumpVersion, "push", Fault::Kill),
    (Rule::RereadPending, "push", Fault::Kill),
    (Rule::VersionAfterRing, "push", Fault::Kill),
    (Rule::ScanOnPastRank, "push", Fault::Kill),
    (Rule::CountBitmapSets, "push", Fault::Kill),
    (Rule::KeepPinned, "push", Fault::Kill),
    (Rule::CheckIdAfterPin, "push", Fault::Kill),
    (Rule::RevokePins, "push", Fault::Kill),
    (Rule::ReclaimChecksRows, "push", Fault::Kill),
    (Rule::ReclaimOnAllocation, "push", Fault::Kill),
    (Rule::CountTurns, "push", Fault::Kill),
    (Rule::CountOnce, "push", Fault::Kill),
    (Rule::ClearBitAfterRepair, "push", Fault::Kill),
    (Rule::FreeEntryLast, "push", Fault::Kill),
    (Rule::RecoverHints, "push", Fault::Kill),
    (Rule::CheckBeforeLowering, "push", Fault::Kill),
    (Rule::BirthBeforeBlocks, "push", Fault::Kill),
    (Rule::GiveBackPartialRun, "push", Fault::Kill),
    (Rule::UpdateChecksReaders, "push", Fault::Kill),
    (Rule::KeepReserve, "push", Fault::Kill),
    (Rule::LookAgain, "push", Fault::Kill),
    (Rule::BumpBeforeWake, "push", Fault::Kill),
    (Rule::SyncPush, "push", Fault::Kill),
    (Rule::SyncRemoval, "push", Fault::Kill),
    (Rule::SyncBeforeUpdate, "push", Fault::Kill),
    (Rule::SyncAfterUpdate, "push", Fault::Kill),
    (Rule::SyncStaged, "push", Fault::Kill),
    (Rule::SyncCommit, "push", Fault::Kill),
    (Rule::SyncListed, "push", Fault::Kill),
    (Rule::RebuildChecksSums, "push", Fault::Kill),
    (Rule::RebuildChecksBlocks, "push", Fault::Kill),
    (Rule::RebuildParks, "push", Fault::Kill),
    (Rule::ResidenceLast, "push", Fault::Kill),
    (Rule::RenewEpoch, "push", Fault::Kill),
];
