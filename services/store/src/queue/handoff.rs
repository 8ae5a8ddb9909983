//! Hands a new run straight to an idle worker in this process. See `sql/handoff.sql`.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::{FromRow, Row};
use tokio::sync::oneshot;
use tokio::time::Instant;
use uuid::Uuid;

use super::claims::ClaimRow;
use super::enqueue::enqueued;
use crate::batch::Batch;
use crate::{Claimed, Enqueued, NewRun, Result, Room, State, Store};

/// A larger run goes through the queue, which counts its memory.
const MOST_BYTES: usize = 64 << 10;

/// The slot that this process's worker has on offer.
#[derive(Default)]
pub(crate) struct Offered(Mutex<Option<Slot>>);

struct Slot {
    worker: Uuid,
    lease: Duration,
    unreserved: i32,
    has: Vec<String>,
    sender: oneshot::Sender<Handoff>,
}

pub struct Handoff {
    pub run: Claimed,
    /// From before its lease began.
    pub asked_at: Instant,
}

impl Offered {
    fn lock(&self) -> MutexGuard<'_, Option<Slot>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl NewRun {
    /// Whether only its lane decides when it may start.
    fn can_be_handed_off(&self) -> bool {
        self.state == State::Queued
            && [&self.error, &self.key, &self.lock_key, &self.needs].iter().all(|it| it.is_none())
            && (self.run_at, self.delay_seconds, self.debounce_seconds) == (None, None, None)
            && self.bytes() <= MOST_BYTES
    }
}

impl Store {
    /// Offers a slot to the next run that is enqueued alone. The receiver closes without a run if
    /// that one had to be queued, or once the offer is withdrawn. `None` if `room` is short.
    pub fn offer_slot(&self, room: &Room, lease: Duration) -> Option<oneshot::Receiver<Handoff>> {
        if [room.slots, room.no_io_slots, room.bytes, room.no_io_bytes].contains(&0) {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        let (unreserved, has) = (room.slots as i32 - room.reserved as i32, room.has.to_vec());
        *self.0.offered.lock() = Some(Slot { worker: room.worker, lease, unreserved, has, sender });
        Some(receiver)
    }

    /// An enqueue that has taken the slot already may still hand its run over.
    pub fn withdraw_slot(&self) {
        self.0.offered.lock().take();
    }

    /// Makes the run, unless no slot is on offer for it.
    pub(super) async fn hand_off(&self, run: &NewRun) -> Result<Option<Enqueued>> {
        let Some(slot) = self.0.offered.lock().take_if(|_| run.can_be_handed_off()) else {
            return Ok(None);
        };
        let asked_at = Instant::now();
        let row = sqlx::query(
            "SELECT id, is_new, (claimed).*, logical_now() AS as_of
            FROM run_insert_claimed($1, $2, $3 * interval '1 s', $4, $5)",
        )
        .bind(run)
        .bind(slot.worker)
        .bind(slot.lease.as_secs_f64())
        .bind(slot.unreserved)
        .bind(&slot.has)
        .fetch_one(self.pool())
        .await?;
        if row.try_get::<Option<Uuid>, _>("token")?.is_none() {
            self.announce("queued");
        } else if let Some(run) = ClaimRow::from_row(&row)?.into_runs().next() {
            slot.sender.send(Handoff { run, asked_at }).ok();
        }
        enqueued(run, (row.try_get("id")?, row.try_get("is_new")?)).map(Some)
    }
}
