//! The runs that this worker has claimed and not yet committed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use errand_store::{Claim, Claimed, Renewal};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::slots::{MOST_AHEAD, Slots};

/// For runs that do no I/O.
const LIGHT_SLOTS: usize = 3000;
/// How long a run that was claimed ahead waits for a slot, before it goes back to the queue.
const LONGEST_IN_LINE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interrupt {
    Cancelled,
    /// The worker is stopping.
    Released,
    /// The run is another worker's by now, or may be.
    Lost,
}

pub(crate) struct InFlight {
    state: Mutex<State>,
    concurrency: usize,
    /// Another claim may be worth making.
    pub freed: Notify,
}

#[derive(Default)]
struct State {
    runs: HashMap<Claim, InFlightRun>,
    slots: Slots,
    ordinary: Load,
    no_io: Load,
    lenders: usize,
    /// When a provider last asked this worker to pause.
    paused_at: Option<Instant>,
}

/// The weight leaves out the runs that wait for another, or the two could deadlock.
#[derive(Default, Clone, Copy)]
struct Load {
    runs: usize,
    weight: usize,
}

/// What a worker has room for.
#[derive(Clone, Copy)]
pub(crate) struct Free {
    pub slots: usize,
    /// The slots of runs that wait for one that they called.
    pub lent: usize,
    /// How many more runs may wait for a slot.
    pub ahead: usize,
    pub no_io_slots: usize,
    /// What the ordinary and the `no_io` runs in flight weigh.
    pub weight: usize,
    pub no_io_weight: usize,
}

struct InFlightRun {
    no_io: bool,
    weight: usize,
    claimed_at: Instant,
    /// It waits for a run that it called, which may use its slot.
    is_lending: bool,
    /// When the request that last extended the lease was sent.
    renewed_at: Instant,
    interrupt: watch::Sender<Option<Interrupt>>,
    /// For a run that was claimed ahead, until its guard takes it.
    turn: Option<oneshot::Receiver<()>>,
}

/// Frees the run's slot, and stops renewing its lease, when dropped.
pub(crate) struct SlotGuard<'h> {
    in_flight: &'h InFlight,
    claim: Claim,
    interrupt: Option<watch::Receiver<Option<Interrupt>>>,
    turn: Option<oneshot::Receiver<()>>,
    has_slot: bool,
}

/// Takes the slot back when dropped.
pub(crate) struct LentSlot<'h> {
    in_flight: &'h InFlight,
    claim: Claim,
}

impl InFlight {
    pub fn new(concurrency: usize) -> Self {
        Self { state: Mutex::default(), concurrency, freed: Notify::new() }
    }

    /// Runs that were claimed `ahead` wait for a slot if there is none.
    pub fn add(&self, runs: &[Claimed], asked_at: Instant, ahead: bool) {
        let most = if ahead { self.concurrency } else { usize::MAX };
        let mut state = self.lock();
        for run in runs {
            let (no_io, weight) = (run.no_io, run.weight());
            let load = state.load(no_io);
            (load.runs, load.weight) = (load.runs + 1, load.weight + weight);
            let turn = if no_io { None } else { state.slots.take(most) };
            let held = InFlightRun {
                no_io,
                weight,
                claimed_at: asked_at,
                is_lending: false,
                renewed_at: asked_at,
                interrupt: Default::default(),
                turn,
            };
            state.runs.insert(run.claim, held);
        }
    }

    pub fn slot(&self, claim: Claim) -> SlotGuard<'_> {
        let mut guard =
            SlotGuard { in_flight: self, claim, interrupt: None, turn: None, has_slot: false };
        if let Some(held) = self.lock().runs.get_mut(&claim) {
            guard.interrupt = Some(held.interrupt.subscribe());
            guard.turn = held.turn.take();
            guard.has_slot = !held.no_io && guard.turn.is_none();
        }
        guard
    }

    /// Offers a run's slot to the runs that others wait for, so that a full worker cannot deadlock.
    pub fn lend(&self, claim: Claim) -> LentSlot<'_> {
        self.lock().set_lending(claim, true);
        self.freed.notify_one();
        LentSlot { in_flight: self, claim }
    }

    pub fn free(&self) -> Free {
        let mut state = self.lock();
        let (taken, waiting) = (state.slots.taken, state.slots.waiting());
        let slots = self.concurrency.saturating_sub(taken);
        // Commits that fall behind must not let the runs in flight grow without end.
        let ahead = state.slots.ahead().min((2 * MOST_AHEAD).saturating_sub(state.ordinary.runs));
        let no_io_slots = LIGHT_SLOTS - state.no_io.runs.min(LIGHT_SLOTS);
        Free {
            slots,
            lent: self.concurrency.saturating_sub(taken.saturating_sub(state.lenders)) - slots,
            ahead: if waiting > ahead / 2 { 0 } else { ahead - waiting },
            // In thirds, so that one is claimed while the others run and commit.
            no_io_slots: if no_io_slots < LIGHT_SLOTS / 3 { 0 } else { LIGHT_SLOTS / 3 },
            weight: state.ordinary.weight,
            no_io_weight: state.no_io.weight,
        }
    }

    /// The runs that do not wait for another, each with when it was claimed.
    pub fn working(&self) -> Vec<(Claim, Instant)> {
        let state = self.lock();
        let working = state.runs.iter().filter(|(_, held)| !held.is_lending);
        working.map(|(claim, held)| (*claim, held.claimed_at)).collect()
    }

    pub fn has(&self, claim: Claim) -> bool {
        self.lock().runs.contains_key(&claim)
    }

    /// Whether the run was claimed within `time`, and no provider has asked for a pause since.
    pub fn is_fresh(&self, claim: Claim, time: Duration) -> bool {
        let state = self.lock();
        state.runs.get(&claim).is_some_and(|held| {
            held.claimed_at.elapsed() < time && state.paused_at < Some(held.claimed_at)
        })
    }

    pub fn note_pause(&self) {
        self.lock().paused_at = Some(Instant::now());
    }

    pub fn claims(&self) -> Vec<Claim> {
        self.lock().runs.keys().copied().collect()
    }

    /// Of the claims that were `asked` about, those that are not `kept` are lost.
    pub fn renewed(&self, asked: &[Claim], kept: &[Renewal], asked_at: Instant) {
        let kept: HashMap<_, _> = kept.iter().map(|renewal| (renewal.claim, renewal)).collect();
        let mut state = self.lock();
        for claim in asked {
            let Some(held) = state.runs.get_mut(claim) else { continue };
            let Some(renewal) = kept.get(claim) else {
                held.interrupt(Interrupt::Lost);
                continue;
            };
            if renewal.is_renewed {
                held.renewed_at = asked_at;
            }
            if renewal.is_cancelled {
                held.interrupt(Interrupt::Cancelled);
            }
        }
    }

    /// Stops the runs whose leases may have lapsed, so that they never overlap their successors.
    pub fn give_up_unrenewed(&self, after: Duration) {
        let state = self.lock();
        let unrenewed = state.runs.values().filter(|held| held.renewed_at.elapsed() >= after);
        unrenewed.for_each(|held| held.interrupt(Interrupt::Lost));
    }

    pub fn interrupt_all(&self, interrupt: Interrupt) {
        self.lock().runs.values().for_each(|held| held.interrupt(interrupt));
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn load(&mut self, no_io: bool) -> &mut Load {
        if no_io { &mut self.no_io } else { &mut self.ordinary }
    }

    fn set_lending(&mut self, claim: Claim, is_lending: bool) {
        let Some(held) = self.runs.get_mut(&claim) else { return };
        if std::mem::replace(&mut held.is_lending, is_lending) == is_lending {
            return;
        }
        let (no_io, weight) = (held.no_io, held.weight);
        if is_lending {
            self.load(no_io).weight -= weight;
            self.lenders += usize::from(!no_io);
        } else {
            self.load(no_io).weight += weight;
            self.lenders -= usize::from(!no_io);
        }
    }
}

impl InFlightRun {
    fn interrupt(&self, interrupt: Interrupt) {
        self.interrupt.send_modify(|first| *first = first.or(Some(interrupt)));
    }
}

impl SlotGuard<'_> {
    /// Waits for a slot if the run was claimed ahead. False if it should go back to the queue.
    pub async fn start(&mut self) -> bool {
        let Some(turn) = &mut self.turn else { return true };
        if let Ok(granted) = Box::pin(timeout(LONGEST_IN_LINE, turn)).await {
            (self.has_slot, self.turn) = (granted.is_ok(), None);
        }
        self.has_slot
    }

    /// Notes how the attempt went. After a success with a small commit, the slot may pass on now.
    pub fn finish(&mut self, has_succeeded: bool, is_small: bool) {
        if !self.has_slot {
            return;
        }
        let mut state = self.in_flight.lock();
        if !has_succeeded {
            return state.slots.note_trouble();
        }
        state.slots.note_success();
        let ahead = state.slots.ahead();
        if is_small && ahead > 0 {
            self.has_slot = false;
            state.slots.give_up(self.in_flight.concurrency);
            if state.slots.waiting() <= ahead / 2 {
                self.in_flight.freed.notify_one();
            }
        }
    }

    pub async fn interrupted(&mut self) -> Interrupt {
        let Some(interrupt) = &mut self.interrupt else { return Interrupt::Lost };
        interrupt
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|interrupt| *interrupt)
            .unwrap_or(Interrupt::Lost)
    }
}

impl Drop for LentSlot<'_> {
    fn drop(&mut self) {
        self.in_flight.lock().set_lending(self.claim, false);
    }
}

impl Drop for SlotGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.in_flight.lock();
        // A slot may have come just as it stopped waiting.
        if self.has_slot || self.turn.take().is_some_and(|mut turn| turn.try_recv().is_ok()) {
            state.slots.give_up(self.in_flight.concurrency);
        }
        let Some(held) = state.runs.remove(&self.claim) else { return };
        let load = state.load(held.no_io);
        (load.runs, load.weight) = (load.runs - 1, load.weight - held.weight);
        if !held.no_io || load.runs.is_multiple_of(LIGHT_SLOTS / 3) {
            self.in_flight.freed.notify_one();
        }
    }
}
