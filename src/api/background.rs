//! The process's one background thread, which does the chores of all open stores.
//!
//! A chore never sleeps. It does what is due, and says what it waits for. The thread starts with the first chore and ends
//! with the last.
//!
//! The thread holds a chore's lock while it attends to that chore, and all their locks while it sleeps on their futexes.
//! It holds none while it calls wakers, which are the user's code. So a store that closes waits only for its own chores,
//! on whichever thread it does so, and nothing of it is in use afterwards.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use super::shared::{Shared, lock};
use crate::engine::parts::conditions::Condition;
use crate::os::clock::monotonic;
use crate::os::fork::{Generation, Global};
use crate::os::futexes::{Alarm, Sleeper, Watched};
use crate::os::syncs;
use crate::os::threads::{self, Thread};

/// The longest sleep, when no chore has a time.
const LONGEST: Duration = Duration::from_secs(3600);

/// Recurring work for one store.
pub(crate) trait Chore: Send {
    fn shared(&self) -> &Shared;

    /// Does what is due. It is called once at the start, and then as its plan says or when it is [prodded](Duty::prod).
    fn attend(&mut self, turn: &mut Turn) -> Plan;

    /// Whether it matters little if a signal is noticed some milliseconds late.
    fn is_patient(&self) -> bool {
        false
    }
}

/// What a chore waits for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    /// That a condition's version is no longer this one.
    pub signal: Option<(Condition, u64)>,
    /// This [monotonic] time.
    pub until: Option<Duration>,
}

/// What the thread lends to a chore.
pub(crate) struct Turn {
    /// They are woken when the chore returns.
    pub wakers: Vec<Waker>,
    /// How many chores there are.
    pub chores: usize,
    started: Duration,
}

impl Turn {
    /// A time at most `period` from now. Chores with one period get the same times, and so share their wake-ups.
    pub fn next_beat(&self, period: Duration) -> Duration {
        let now = monotonic();
        now + period - Duration::from_nanos((now.saturating_sub(self.started).as_nanos() % period.as_nanos()) as u64)
    }
}

struct Planned {
    chore: Box<dyn Chore>,
    plan: Plan,
}

impl Planned {
    fn watched(&self) -> Option<Watched<'_>> {
        let (condition, seen) = self.plan.signal?;
        Some(self.chore.shared().arena.mem.mapping.watch(condition.futex(), seen as u32))
    }

    fn is_due(&self, now: Duration) -> bool {
        self.plan.until.is_some_and(|until| until <= now) || self.watched().is_some_and(|futex| futex.has_changed())
    }
}

/// A chore's place. The flags are relaxed: the alarm, which is rung after each is set, orders them.
struct Entry {
    planned: Mutex<Option<Planned>>,
    is_prodded: AtomicBool,
    is_leaving: AtomicBool,
}

/// What one thread shares with those who give it chores.
#[derive(Default)]
struct Agenda {
    /// Once this is empty, the thread ends.
    entries: Mutex<Vec<Arc<Entry>>>,
    alarm: Alarm,
    /// Whether the thread has wakers to call. Relaxed: it is set under a chore's lock, and read after all those were taken.
    is_waking: AtomicBool,
}

impl Agenda {
    fn run(&self) {
        syncs::become_background();
        let (mut sleeper, mut entries) = (Sleeper::new(), Vec::new());
        let mut turn = Turn { wakers: Vec::new(), chores: 0, started: monotonic() };
        loop {
            let rings = self.alarm.rings();
            entries.clone_from(&lock(&self.entries));
            if entries.is_empty() {
                return;
            }
            turn.chores = entries.len();
            let (now, staying) =
                (monotonic(), || entries.iter().filter(|entry| !entry.is_leaving.load(Ordering::Relaxed)));
            staying().for_each(|entry| self.attend(entry, now, &mut turn));

            let held: Vec<_> = staying().map(|entry| lock(&entry.planned)).collect();
            let all = || held.iter().filter_map(|planned| planned.as_ref());
            let futexes = |patient: bool| -> Vec<_> {
                all().filter(|planned| planned.chore.is_patient() == patient).filter_map(Planned::watched).collect()
            };
            let until = all().filter_map(|planned| planned.plan.until).min().unwrap_or(now + LONGEST);
            sleeper.sleep((&self.alarm, rings), [&futexes(false), &futexes(true)], until);
        }
    }

    fn attend(&self, entry: &Entry, now: Duration, turn: &mut Turn) {
        if let Some(planned) = &mut *lock(&entry.planned)
            && (entry.is_prodded.swap(false, Ordering::Relaxed) || planned.is_due(now))
        {
            // A store that has been scribbled on must not take the others' thread with it.
            planned.plan = catch_unwind(AssertUnwindSafe(|| planned.chore.attend(turn))).unwrap_or_default();
            self.is_waking.store(!turn.wakers.is_empty(), Ordering::Relaxed);
        }
        for waker in turn.wakers.drain(..) {
            // Nor must one executor's panic leave every other caller waiting.
            _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
        self.is_waking.store(false, Ordering::Relaxed);
    }
}

struct Background {
    running: Option<(Arc<Agenda>, Thread<()>)>,
    /// The processors that it was pinned to, or none.
    cpus: Vec<usize>,
}

static BACKGROUND: Global<Background> = Global::new(Background { running: None, cpus: Vec::new() });

/// Runs `work` on this process's own state. A forked child keeps the choice of processors, but has no thread.
fn with_background<T>(work: impl FnOnce(&mut Background) -> T) -> T {
    BACKGROUND.with(|background| {
        std::mem::forget(background.running.take_if(|running| running.1.is_inherited()));
        work(background)
    })
}

/// Keeps the thread on `cpus` from now on, or with none, on those that the process started with.
pub(crate) fn pin(cpus: Vec<usize>) -> io::Result<()> {
    with_background(|background| {
        background.running.iter().try_for_each(|running| running.1.confine(&cpus))?;
        background.cpus = cpus;
        Ok(())
    })
}

/// What [`pin`] was last given.
pub(crate) fn cpus() -> Vec<usize> {
    with_background(|background| background.cpus.clone())
}

/// A chore that the thread has been given. Dropping this waits for a turn that is under way, and drops the chore.
pub(crate) struct Duty {
    entry: Arc<Entry>,
    agenda: Arc<Agenda>,
    generation: Generation,
}

impl std::fmt::Debug for Duty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Duty").finish_non_exhaustive()
    }
}

impl Duty {
    /// Fails if there is no thread yet, and none can be started.
    pub fn new(chore: impl Chore + 'static) -> io::Result<Self> {
        let planned = Mutex::new(Some(Planned { chore: Box::new(chore), plan: Plan::default() }));
        let entry = Arc::new(Entry { planned, is_prodded: true.into(), is_leaving: false.into() });
        let agenda = with_background(|background| {
            if let Some((agenda, _)) = &background.running {
                lock(&agenda.entries).push(entry.clone());
                return io::Result::Ok(agenda.clone());
            }
            let agenda = Arc::new(Agenda { entries: vec![entry.clone()].into(), ..Agenda::default() });
            let theirs = agenda.clone();
            let thread = threads::spawn_background("quoit", move || theirs.run())?;
            // The processors may have left the cpuset since they were chosen.
            _ = thread.confine(&background.cpus).or_else(|_| thread.confine(&[]));
            background.running = Some((agenda.clone(), thread));
            Ok(agenda)
        })?;
        agenda.alarm.ring();
        Ok(Self { entry, agenda, generation: Generation::current() })
    }

    /// Has the chore attended to soon, whatever its plan.
    pub fn prod(&self) {
        self.entry.is_prodded.store(true, Ordering::Relaxed);
        self.agenda.alarm.ring();
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        // In a forked child the chore may be half changed. The parent's agenda, which is never dropped there, keeps it.
        if self.generation.is_inherited() {
            return;
        }
        self.entry.is_leaving.store(true, Ordering::Relaxed);
        self.agenda.alarm.ring();
        let planned = lock(&self.entry.planned).take();
        drop(planned);
        let ended = with_background(|background| {
            let mut entries = lock(&self.agenda.entries);
            entries.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
            background.running.take_if(|_| entries.is_empty())
        });
        self.agenda.alarm.ring();
        // A waker may be the caller, or may wait for the caller. The thread then ends by itself.
        if let Some((_, thread)) = ended.filter(|_| !self.agenda.is_waking.load(Ordering::Relaxed)) {
            _ = thread.join();
        }
    }
}
