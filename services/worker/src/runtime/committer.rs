//! Commits completions in batches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use errand_store::{
    Batch, Batcher, Claimed, Completion, CompletionRow, Instance, Result, Store, Transition,
};

use super::in_flight::SlotGuard;
use crate::retry::retry_transient;

/// How often records are offered to a database that is short of disk or memory, which they may be
/// the cause of. A run that has made a write cannot be run again, so it waits longer.
const TRIES: u32 = 3;
const TRIES_AFTER_WRITE: u32 = 300;
/// A completion up to this size may wait for its commit without a slot.
const SMALL_BYTES: usize = 16 << 10;

pub(crate) struct Committer {
    store: Store,
    /// One for each instance that is written to, so that a long commit holds up only its own;
    /// and one, under `None`, for completions with no writes.
    batchers: Mutex<HashMap<Option<Instance>, Batcher<Arc<CompletionRow>>>>,
}

impl Committer {
    pub fn new(store: Store) -> Self {
        Self { store, batchers: Mutex::default() }
    }

    /// Says whether the claim still held. Fencing makes it safe to repeat after a lost reply.
    pub async fn commit(
        &self,
        run: &Claimed,
        completion: Completion,
        slot: &mut SlotGuard<'_>,
    ) -> Result<bool> {
        let has_succeeded = matches!(completion.transition, Transition::Succeeded { .. });
        let row = Arc::new(self.store.prepare_finish(run, completion));
        slot.finish(has_succeeded, row.bytes() <= SMALL_BYTES);
        let batcher = {
            let mut batchers = self.batchers.lock().unwrap_or_else(PoisonError::into_inner);
            let key = row.writes().then(|| run.address.instance.clone());
            batchers.entry(key).or_insert_with(|| Batcher::new(self.store.clone())).clone()
        };
        let mut shortages = 0;
        loop {
            // A shortage leaves the inner loop as a reply, so that it is counted.
            let submit = || async {
                match batcher.submit(row.clone()).await {
                    Err(error) if error.is_shortage() && row.writes() => Ok(Err(error)),
                    reply => reply.map(Ok),
                }
            };
            let error = match retry_transient(submit).await? {
                Ok(held) => return Ok(held),
                Err(error) => error,
            };
            shortages += 1;
            let has_effect = Box::pin(self.store.has_effect(run.claim.run)).await.unwrap_or(true);
            if shortages >= if has_effect { TRIES_AFTER_WRITE } else { TRIES } {
                return Err(error);
            }
            tracing::warn!(%error, "cannot commit; trying again");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
