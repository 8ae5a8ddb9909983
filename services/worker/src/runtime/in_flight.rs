//! The runs that this worker is executing, and their slots.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use errand_store::{Claim, Claimed, Renewal};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interrupt {
    Cancelled,
    /// The worker is stopping.
    Released,
    /// The run is another worker's by now, or may be.
    Lost,
}

#[derive(Default)]
pub(crate) struct InFlight {
    in_flight: Mutex<HashMap<Claim, InFlightRun>>,
    pub freed: Notify,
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
}

/// Frees the run's slot, and stops renewing its lease, when dropped.
pub(crate) struct SlotGuard<'h> {
    in_flight: &'h InFlight,
    claim: Claim,
    interrupt: Option<watch::Receiver<Option<Interrupt>>>,
}

/// Takes the slot back when dropped.
pub(crate) struct LentSlot<'h> {
    in_flight: &'h InFlight,
    claim: Claim,
}

impl InFlight {
    pub fn add(&self, runs: &[Claimed], asked_at: Instant) {
        let hold = |run: &Claimed| {
            (
                run.claim,
                InFlightRun {
                    no_io: run.no_io,
                    weight: run.weight(),
                    claimed_at: asked_at,
                    is_lending: false,
                    renewed_at: asked_at,
                    interrupt: Default::default(),
                },
            )
        };
        self.lock().extend(runs.iter().map(hold));
    }

    pub fn slot(&self, claim: Claim) -> SlotGuard<'_> {
        SlotGuard {
            in_flight: self,
            claim,
            interrupt: self.lock().get(&claim).map(|hold| hold.interrupt.subscribe()),
        }
    }

    /// Offers a run's slot to the runs that others wait for, so that a full worker cannot deadlock.
    pub fn lend(&self, claim: Claim) -> LentSlot<'_> {
        self.lock().entry(claim).and_modify(|hold| hold.is_lending = true);
        self.freed.notify_one();
        LentSlot { in_flight: self, claim }
    }

    /// Counts the ordinary and the `no_io` runs. `with_lenders` includes those that lent a slot.
    pub fn counts(&self, with_lenders: bool) -> (usize, usize) {
        let in_flight = self.lock();
        let counted = || in_flight.values().filter(|hold| with_lenders || !hold.is_lending);
        let no_io = counted().filter(|hold| hold.no_io).count();
        (counted().count() - no_io, no_io)
    }

    /// The weight of the `no_io` or of the ordinary runs. One that waits for another is left out,
    /// or the two could deadlock.
    pub fn weight(&self, no_io: bool) -> usize {
        let is_counted = |hold: &&InFlightRun| hold.no_io == no_io && !hold.is_lending;
        self.lock().values().filter(is_counted).map(|hold| hold.weight).sum()
    }

    /// The runs that do not wait for another, each with when it was claimed.
    pub fn working(&self) -> Vec<(Claim, Instant)> {
        let in_flight = self.lock();
        let working = in_flight.iter().filter(|(_, hold)| !hold.is_lending);
        working.map(|(claim, hold)| (*claim, hold.claimed_at)).collect()
    }

    /// The time since the run's claim was asked for.
    pub fn age(&self, claim: Claim) -> Option<Duration> {
        self.lock().get(&claim).map(|hold| hold.claimed_at.elapsed())
    }

    pub fn claims(&self) -> Vec<Claim> {
        self.lock().keys().copied().collect()
    }

    /// Of the claims that were `asked` about, those that are not `kept` are lost.
    pub fn renewed(&self, asked: &[Claim], kept: &[Renewal], asked_at: Instant) {
        let kept: HashMap<_, _> = kept.iter().map(|renewal| (renewal.claim, renewal)).collect();
        let mut in_flight = self.lock();
        for claim in asked {
            let Some(hold) = in_flight.get_mut(claim) else { continue };
            let Some(renewal) = kept.get(claim) else {
                hold.interrupt(Interrupt::Lost);
                continue;
            };
            if renewal.is_renewed {
                hold.renewed_at = asked_at;
            }
            if renewal.is_cancelled {
                hold.interrupt(Interrupt::Cancelled);
            }
        }
    }

    /// Stops the runs whose leases may have lapsed, so that they never overlap their successors.
    pub fn give_up_unrenewed(&self, after: Duration) {
        self.lock()
            .values()
            .filter(|hold| hold.renewed_at.elapsed() >= after)
            .for_each(|hold| hold.interrupt(Interrupt::Lost));
    }

    pub fn interrupt_all(&self, interrupt: Interrupt) {
        self.lock().values().for_each(|hold| hold.interrupt(interrupt));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Claim, InFlightRun>> {
        self.in_flight.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl InFlightRun {
    fn interrupt(&self, interrupt: Interrupt) {
        self.interrupt.send_modify(|first| *first = first.or(Some(interrupt)));
    }
}

impl SlotGuard<'_> {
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
        self.in_flight.lock().entry(self.claim).and_modify(|hold| hold.is_lending = false);
    }
}

impl Drop for SlotGuard<'_> {
    fn drop(&mut self) {
        self.in_flight.lock().remove(&self.claim);
        self.in_flight.freed.notify_one();
    }
}
