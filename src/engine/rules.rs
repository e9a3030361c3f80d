//! The rules that a checker can switch off.

/// A rule of the protocol that a checker can switch off, to show that it notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Set the in-flight bit before touching a word.
    BitBeforeWord,
    /// Set the mark before claiming a slot, or changing a word with a plain store.
    MarkBeforeWord,
    /// An actor that enters a domain ends the privilege of whoever is solo there.
    EndSolo,
    /// Nobody changes a word that an actor which was solo has marked.
    RespectMark,
    /// While a producer sleeps, a pusher that clears its mark looks whether the slot is free again.
    SignalAfterMark,
    /// An actor goes solo only if, once it has said so, nobody else is in the domain.
    SoloChecksAgain,
    /// Nobody goes solo, or is noted as solo, while a flag is raised that it would then not read.
    SoloOnlyWhileCalm,
    /// Whoever raises such a flag ends the privileges.
    FlagEndsSolo,
    /// A queue that has a listener has no open run.
    ListenerShutsRuns,
    /// A listener that arrives changes its word even if its bits are set, so that nobody lowers them on an older look.
    CountListeners,
    /// A recoverer parks a ready message of the dead peer's, since takers may have passed it.
    RecoverWithheld,
    /// A producer that is about to sleep makes the stores of solo consumers visible.
    FenceSoloFinishers,
    /// A solo consumer always stores the free hint, since no barrier lets it trust what it reads there.
    SoloAlwaysHints,
    /// A producer adds to its run only if nobody has begun to shut it.
    AppendOnlyWhileOpen,
    /// A producer parks the message that it added while its run was being shut.
    ParkLateAppend,
    /// Whoever links behind a run shuts it first.
    LinkerShutsRun,
    /// Whoever is about to sleep for a message shuts the queue's runs.
    SleeperShutsRuns,
    /// A producer leaves a run that it has just opened if anyone may be asleep.
    NoRunWithSleepers,
    /// A run is opened only over positions that are all tombstones.
    RunOnlyOverTombstones,
    /// A run that may have live positions gets a cell for each before its own is overwritten.
    UnfoldOverwrittenRun,
    /// A linker that unfolds a run tries each cell until it has one of that lap or a later.
    RetryUnfolding,
    /// A taker watches one position of a run only while nobody else can have taken that message out.
    WatchOnlyWhileSolo,
    /// A pinned message is never added to a run: it can be taken out without ending the privilege of a taker that watches.
    NoPinnedAppend,
    /// A taker that has found a later message of a run reads the earlier positions again.
    RereadRun,
    /// Park a live entry before overwriting its cell.
    ParkOverwritten,
    /// A ready message whose position has been lapped is parked, and not linked again: it may be withheld.
    ParkLapped,
    /// A linker whose word someone else has moved goes on from the word found.
    FollowMovedWord,
    /// Promote and remove finish a link before they act on it.
    FinishLinkFirst,
    /// A recoverer finishes a dead peer's link.
    RecoverLink,
    /// A holder gives back at the position that it took from.
    ReturnToPosition,
    /// A parker bumps the version even if its bit was already set.
    AlwaysBumpVersion,
    /// A taker rereads pending words on every take.
    RereadPending,
    /// A taker reads the version after it has scanned the rings.
    VersionAfterRing,
    /// With a parked rank at or past its cursor, a taker scans on.
    ScanOnPastRank,
    /// Every set raises the bitmap word's counter.
    CountBitmapSets,
    /// A parked bit is not cleared while its slot may be about to be parked.
    KeepPendingBits,
    /// Only a slot that holds an accepted message is pinned.
    PinOnlyMessages,
    /// A change of word keeps the pinned flag.
    KeepPinned,
    /// The id is checked once the slot is pinned.
    CheckIdAfterPin,
    /// Revoking pins the slot, since the holder may still be reading.
    RevokePins,
    /// A retired slot is freed only when no row has its bit.
    ReclaimChecksRows,
    /// Whoever ends a pin looks whether the slot can be freed.
    ReclaimAfterUnpin,
    /// Allocators reclaim the retired slots that they meet.
    ReclaimOnAllocation,
    /// While a producer sleeps, whoever clears a bit looks whether the slot can be freed.
    ReclaimForSleepers,
    /// An actor counts its uses of one slot, and only its latest take can settle.
    CountTurns,
    /// A redone move counts its delivery once.
    CountOnce,
    /// A joiner recovers an entry before it reuses it.
    JoinerRecovers,
    /// A recoverer rolls commits forward before it frees anything that is staged.
    RecoverCommitsFirst,
    /// Only its owner takes an input out of `Committed`.
    CommittedStays,
    /// A recoverer clears a bit only after the repair.
    ClearBitAfterRepair,
    /// A recoverer frees the entry last.
    FreeEntryLast,
    /// A recoverer resets the hints of each slot that it visits.
    RecoverHints,
    /// A hint is lowered through a *checking* value and a rescan.
    CheckBeforeLowering,
    /// A janitor releases the delayed message that it sorted, and not a later one in its slot.
    ReleaseWhatWasSorted,
    /// A janitor releases only what it has seen in two scans.
    ScanTimersTwice,
    /// A janitor finishes the releases of others before it begins a later one.
    HelpReleases,
    /// The birth is stored before any block is claimed.
    BirthBeforeBlocks,
    /// A partly claimed run is given back.
    GiveBackPartialRun,
    /// Replaced content is freed only if nobody else has the slot's bit.
    UpdateChecksReaders,
    /// A result takes the room of its message's body only if nobody can be reading that.
    ResultChecksReaders,
    /// Ordinary pushes leave the transaction reserve whole.
    KeepReserve,
    /// A sleeper looks again after setting its flag.
    LookAgain,
    /// A waker bumps the futex word before it wakes.
    BumpBeforeWake,
    /// Whoever gives up a turn to wait for room, or takes it for a greater amount, wakes one of those behind.
    PassTurnOn,
    /// A take verifies the checksum.
    VerifyOnTake,
    /// A failed sync is recorded, and every later one repeats it.
    RememberFailedSync,
    /// A file's new length is on the disk before a step names it.
    SyncLength,
    /// A step is on the disk before its stage is used.
    SyncStep,
    /// A change of settings, a closing and a deletion are on the disk when they return, and an entry is empty there before it is free.
    SyncEdit,
    /// An entry has one editor at a time.
    OneEditor,
    /// A creator looks for rivals once it shows its name.
    OneEntryForAName,
    /// Whoever restricts a gate shuts the queue's runs, and a producer leaves a run that it has opened at such a gate.
    GateShutsRuns,
    /// A message that comes to a queue which is about to be deleted keeps it.
    ArrivalSavesQueue,
    /// A queue is not empty while a message is on its way in.
    CountArrivals,
    /// A taker whose queue has been deleted finds nothing in a later one.
    TakerChecksGeneration,
    /// A recount corrects the totals only if nobody is between a change and its count.
    RecountWhenStill,
    /// What has been forwarded out of a queue is on the disk before the queue is deleted.
    SyncDepartures,
    /// Whoever has put an entry in the index looks for rivals before it decides that.
    IndexChecksRivals,
    /// A group whose entry is in a later index is counted at its home in the first.
    CountElsewhere,
    /// A taker passes a message whose group's turn is another's.
    HeedTurn,
    /// It first marks that message's record, for whoever will give it the turn.
    MarkPassed,
    /// It then looks once more whether the turn has come.
    RecheckTurn,
    /// A recoverer finishes or undoes a join or a departure, and passes on each turn that was left lying.
    RecoverGroups,
    /// A recoverer that finishes a join moves the group's entry on.
    RecoverEntry,
    /// A recoverer does what follows a message's end.
    RecoverEnding,
    /// A mover that has changed a message's group looks whether the message has ended meanwhile.
    MoverUnties,
    /// A push with a de-duplication key is staged before its key is decided.
    StageBeforeKey,
    /// It also joins its group before that.
    JoinBeforeKey,
    /// A persistent push with a group or a de-duplication key syncs its records too, and a duplicate syncs the first.
    SyncRecords,
    /// The end of a persistent message is synced before its turn goes on, and before its slot can be used again.
    SyncEnding,
    /// A message that is forwarded joins its new group before it hands on its old turn.
    JoinBeforeLeaving,
    /// A duplicate stops being staged before its records are freed.
    UnstageFirst,
    /// A result that will be kept is on the disk before the end of its persistent message.
    SyncResult,
    /// Before a persistent output is left out as a duplicate, the first message is put on the disk.
    SyncFirst,
    /// The slot of a persistent message with a de-duplication key is not freed until its removal is on the disk.
    HoldRemoved,
    /// A persistent message's move out of its group is synced before its turn goes on.
    SyncLeaving,
    /// A rebuild keeps a message only if its records reached the disk.
    RebuildChecksRecords,
    /// The switch to a retry schedule is on the disk before the one that it replaced is overwritten.
    SyncBeforeSchedule,
    /// A recount is void if meanwhile an admission was returned, a message went aside or back, or a limit was set.
    RecountHeedsUpsets,
    /// A recount changes nothing once a rival has settled the doubt.
    RecountOnlyInDoubt,
    /// A queue is on the disk before it is opened.
    SyncQueue,
    /// A persistent push syncs before it returns.
    SyncPush,
    /// A peer relies only on a round that begins after it has joined.
    AwaitLaterRound,
    /// A leader syncs the pages of all its members.
    CoverMembers,
    /// A round that has failed, or was given up, serves nobody.
    ServeOnlyIfSynced,
    /// A leader whose round was given up ends no later one.
    EndOwnRound,
    /// A peer relies on no round if anyone has enrolled since its own last sync.
    DistrustNewcomers,
    /// A member gives up a round that takes too long.
    GiveUpOnLeader,
    /// A member waits only once for others to join its round.
    GatherOnce,
    /// Whoever ends a round wakes a member of the next.
    WakeNextLeader,
    /// A round for slots covers only a few pages.
    ShareOnlyNearby,
    /// Removing or dead-lettering a persistent message syncs.
    SyncRemoval,
    /// New content is synced before the switch to it.
    SyncBeforeUpdate,
    /// The switch is synced before the old content is freed.
    SyncAfterUpdate,
    /// A transaction syncs its staged outputs before it commits.
    SyncStaged,
    /// A transaction syncs its commit before it links.
    SyncCommit,
    /// A transaction syncs its linked outputs before it frees the input.
    SyncLinked,
    /// A rebuild after a failed sync writes every page again.
    RewriteAfterFailedSync,
    /// A rebuild keeps a message only if its checksum holds.
    RebuildChecksSums,
    /// A rebuild keeps a message only if all its blocks name it.
    RebuildChecksBlocks,
    /// A rebuild keeps a message only if its place reached the disk.
    RebuildChecksPlace,
    /// An update counts only under the label that it was made for.
    TieUpdateToLabel,
    /// A dead letter's back keeps the place that it had, for a rebuild that finds an earlier state word.
    KeepLastPlace,
    /// A rebuild stamps a delayed message whose order stamp did not reach the disk.
    RebuildStamps,
    /// On a disk, a new header is spoiled first and made whole last.
    SpoilHeaderFirst,
    /// A rebuild parks what cannot keep its cell.
    RebuildParks,
    /// A rebuild writes the new residence last.
    ResidenceLast,
    /// A rebuild renews the epoch.
    RenewEpoch,
    /// A publisher sets its footprint before it writes a record.
    FootprintFirst,
    /// It then writes only if its segment is still open.
    WriteOnlyWhileOpen,
    /// It looks again once it has stored the header.
    CheckAfterRecord,
    /// Whoever counts a closed segment tells a writer whose record is left out.
    VoidLateRecord,
    /// A new segment goes around every footprint.
    AvoidFootprints,
    /// A segment is given up only once every named subscriber has passed it.
    WaitForSubscribers,
    /// A subscriber that comes or goes back makes publishers look at it again.
    RewindOldest,
    /// A reader looks at the word for the newest segment after each header.
    ReaderChecksNewest,
    /// A reader of a closed segment looks afterwards whether that is still kept.
    CopyChecksOldest,
    /// A reader waits for the count of a closed segment before it takes a record that has a footprint.
    AwaitCount,
    /// A dead publisher's footprint is cleared only after any count that is under way.
    CountBeforeDismissal,
    /// A subscriber that has committed such a record takes the count itself before it resumes.
    ResumeAfterCount,
    /// A reader that is about to sleep makes the stores of a steady writer visible.
    FenceSteadyWriter,
    /// A deleted topic's area is reused only once its seats are empty.
    AreaWaitsForSeats,
    /// A publish syncs before it returns.
    SyncPublish,
    /// A segment is opened only once everything before it is on the disk.
    SyncSegment,
    /// Making or deleting a topic or a subscriber syncs at each step.
    SyncTopic,
    /// After a reboot, a rebuild takes no segment for open that the word for the newest may not have reached.
    RebuildHeedsNewest,
    /// A rebuild gives later segments keys that none has had.
    RebuildRenewsKeys,
    /// After a reboot, a rebuild ends a topic at the first record that fails its checksum.
    RebuildChecksRecordSums,
    /// A rebuild moves a subscriber that is beyond the last record back to that.
    RebuildClampsSubscribers,
}
