//! Gathers a trigger's selected changes into batches, one for each instance that hears them.

use std::collections::BTreeMap;

use errand_connector::skill::Batching;
use errand_store::SelectedChange;

/// Of all the batches that are filling, since each turn reads them.
const MOST_WAITING_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Batches(BTreeMap<String, Batch>);

#[derive(Default)]
struct Batch {
    changes: Vec<SelectedChange>,
    /// Of its payload, but for the opening bracket.
    bytes: usize,
}

impl Batches {
    /// Gives the batches that this change has made ready, in order.
    pub fn add(&mut self, change: SelectedChange, limits: Batching) -> Vec<Vec<SelectedChange>> {
        let (mut ready, bytes) = (Vec::new(), change.payload.len() + 1);
        let batch = self.0.entry(change.listener.clone()).or_default();
        if batch.bytes > 0 && batch.bytes + bytes >= limits.bytes {
            ready.push(std::mem::take(batch).changes);
        }
        batch.changes.push(change);
        batch.bytes += bytes;
        if batch.changes.len() >= limits.size || batch.bytes >= limits.bytes {
            ready.push(std::mem::take(batch).changes);
        }
        ready
    }

    pub fn are_too_large_to_keep(&self) -> bool {
        self.0.values().map(|batch| batch.bytes).sum::<usize>() > MOST_WAITING_BYTES
    }

    /// Takes those that are still filling.
    pub fn take(&mut self) -> Vec<Vec<SelectedChange>> {
        let batches = std::mem::take(&mut self.0).into_values();
        batches.map(|batch| batch.changes).filter(|changes| !changes.is_empty()).collect()
    }
}
