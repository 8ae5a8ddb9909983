//! Claims as many runs as there are free slots and memory for, whenever there may be some.

use std::pin::pin;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use errand_store::{Claims, Handoff, Result, Room, Signal};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::backend::Starter;
use super::in_flight::Free;
use super::quarantine::Quarantine;
use crate::Worker;

/// For the ordinary runs in flight, and again for the `no_io` runs, which must not wait for a long
/// sync. An attempt makes about three copies of what its run carries.
const MAX_WEIGHT: usize = 64 << 20;
/// The database knows only sizes, so a claim allows for small values, which weigh most for theirs.
const WEIGHT_PER_BYTE: usize = 64;
const POLL: Duration = Duration::from_secs(1);
/// This many `no_io` runs in one claim suggest that more are coming.
const FLOOD: usize = 8;
const GATHERING: Duration = Duration::from_millis(20);
const SHORTEST_WAIT: Duration = Duration::from_millis(20);

pub(crate) async fn fetch(worker: Arc<Worker>, starter: Starter, stop: CancellationToken) {
    // A finished run may have freed a cursor or a place under a concurrency limit.
    let [mut queued, mut finished] =
        [Signal::Queued, Signal::Finished].map(|signal| worker.store.subscribe(signal));
    let mut abilities = worker.has.subscribe();
    let (mut is_failing, mut quarantine) = (false, Quarantine::default());
    while !stop.is_cancelled() {
        [&mut queued, &mut finished].into_iter().for_each(|signal| signal.mark_unchanged());
        let has = abilities.borrow_and_update().clone();
        let claimed = claim(&worker, &has, &mut quarantine).await;
        let was_failing = std::mem::replace(&mut is_failing, claimed.is_err());
        let Claims { runs, wake_in, has_more } = claimed.unwrap_or_else(|error| {
            if !was_failing {
                tracing::error!(%error, "cannot claim runs; trying again until it works");
            }
            none()
        });
        let no_io_runs = runs.iter().filter(|run| run.no_io).count();
        let took_some = !runs.is_empty();
        starter.start(runs);
        if took_some && has_more {
            let Free { slots, ahead, no_io_slots, .. } = worker.in_flight.free();
            let room = if no_io_runs > 0 { no_io_slots } else { slots + ahead };
            if room > 0 {
                continue;
            }
        } else if no_io_runs >= FLOOD {
            // A claim and a commit cost much the same for ten runs as for one.
            tokio::time::sleep(GATHERING).await;
        }
        let wait = wake_in.unwrap_or(POLL).clamp(SHORTEST_WAIT, POLL);
        let wait = if took_some && has_more { SHORTEST_WAIT } else { wait };
        let woken = async {
            tokio::select! {
                _ = queued.changed() => {}
                _ = finished.changed(), if has_more && !took_some => {}
                _ = abilities.changed() => {}
                () = worker.in_flight.freed.notified(), if has_more => {}
                () = tokio::time::sleep(wait) => {}
                () = stop.cancelled() => {}
            }
        };
        if has_more || worker.options.only.is_some() || !quarantine.is_empty() {
            woken.await;
        } else {
            take_handoffs(&worker, &has, &starter, woken).await;
        }
    }
    starter.start(quarantine.into_waiting());
}

/// Until `woken`, lets the runs that this process enqueues skip the queue.
async fn take_handoffs(
    worker: &Arc<Worker>,
    has: &[String],
    starter: &Starter,
    woken: impl Future<Output = ()>,
) {
    let (store, lease, mut woken) = (&worker.store, worker.options.lease, pin!(woken));
    while let Some(offer) =
        store.offer_slot(&room(worker, has, worker.in_flight.free().slots), lease)
    {
        let mut taken = Box::pin(start_handoff(worker.clone(), starter.clone(), offer));
        tokio::select! {
            biased;
            () = &mut woken => {
                store.withdraw_slot();
                // An enqueue that has taken the slot may be slow, and must hold up no claim.
                tokio::spawn(taken);
                return;
            }
            () = &mut taken => {}
        }
    }
    woken.await
}

async fn start_handoff(worker: Arc<Worker>, starter: Starter, offer: oneshot::Receiver<Handoff>) {
    if let Ok(Handoff { run, asked_at }) = offer.await {
        // A claim may have filled its slot meanwhile, so it counts as taken ahead.
        worker.in_flight.add(slice::from_ref(&run), asked_at, true);
        starter.start([run]);
    }
}

/// No runs were taken, though some may be due.
fn none() -> Claims {
    Claims { runs: Vec::new(), wake_in: None, has_more: true }
}

/// Starts a suspect, or else fills the free slots, and then those of runs that wait for another.
async fn claim(
    worker: &Arc<Worker>,
    has: &[String],
    quarantine: &mut Quarantine,
) -> Result<Claims> {
    let around = match worker.options.only {
        Some(run) => Some(worker.store.runs_around(run).await?),
        None => None,
    };
    if around.is_none() {
        let suspects = quarantine.advance(worker, has).await?;
        if !suspects.is_empty() {
            return Ok(Claims { runs: suspects, ..none() });
        }
    }
    let free = worker.in_flight.free();
    let claims = if quarantine.admits_others(worker) {
        // Runs that may sleep for a rate are never claimed ahead.
        let room = room(worker, has, free.slots);
        let (slots, reserved) = (room.slots + free.ahead, room.reserved + free.ahead);
        let room = Room { slots, reserved, only: around.as_deref(), ..room };
        take(worker, &room, free.ahead > 0).await?
    } else {
        none()
    };
    if !claims.runs.is_empty() || free.lent == 0 {
        return Ok(claims);
    }
    let mut called = worker.store.called_runs().await?;
    called.retain(|run| around.as_ref().is_none_or(|around| around.contains(run)));
    if called.is_empty() {
        Ok(claims)
    } else {
        let room = room(worker, has, free.slots + free.lent);
        take(worker, &Room { only: Some(&called), ..room }, false).await
    }
}

/// What is free, with so many slots for ordinary runs.
pub(super) fn room<'h>(worker: &Worker, has: &'h [String], slots: usize) -> Room<'h> {
    let free = worker.in_flight.free();
    let bytes = |weight| MAX_WEIGHT.saturating_sub(weight) / WEIGHT_PER_BYTE;
    Room {
        worker: worker.id,
        slots,
        reserved: worker.options.concurrency.div_ceil(4),
        no_io_slots: free.no_io_slots,
        bytes: bytes(free.weight),
        no_io_bytes: bytes(free.no_io_weight),
        has,
        only: None,
    }
}

/// Runs that are taken `ahead` wait for a slot if there is none.
pub(super) async fn take(worker: &Worker, room: &Room<'_>, ahead: bool) -> Result<Claims> {
    let options = &worker.options;
    let asked_at = Instant::now();
    // After this long, the claim's leases have expired and its runs are being rescued.
    let Ok(claimed) =
        tokio::time::timeout(options.lease, worker.store.claim(room, options.lease)).await
    else {
        return Ok(none());
    };
    claimed.inspect(|claims| worker.in_flight.add(&claims.runs, asked_at, ahead))
}
