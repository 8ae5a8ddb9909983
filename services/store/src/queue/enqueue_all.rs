//! Queues many runs for one request, all or none.

use std::collections::HashSet;

use super::enqueue::insert;
use crate::{Enqueued, NewRun, Result, RunId, Store};

/// A run whose idempotency key was used with other inputs.
pub struct KeyClash {
    pub index: usize,
    /// `None` if that was among the same runs.
    pub earlier: Option<RunId>,
}

impl NewRun {
    pub fn input_bytes(&self) -> usize {
        self.inputs.len()
    }

    /// Then the run that its idempotency key leads to may have taken a later one's inputs.
    pub fn is_debounced(&self) -> bool {
        self.debounce_seconds.is_some()
    }
}

impl Store {
    /// Queues all of `runs` or none, and gives their ids in order.
    pub async fn enqueue_all(&self, runs: &[NewRun]) -> Result<Result<Vec<RunId>, KeyClash>> {
        let mut transaction = self.pool().begin().await?;
        let enqueued = insert(&mut transaction, runs).await?;
        let (mut indexes, mut earlier, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        let mut new = HashSet::new();
        for (index, (run, enqueued)) in runs.iter().zip(&enqueued).enumerate() {
            if let Enqueued::Repeat(id) = *enqueued
                && !run.is_debounced()
            {
                indexes.push(index);
                earlier.push(id);
                inputs.push(run.inputs.as_str());
            } else if let Enqueued::New(id) = *enqueued {
                new.insert(id);
            }
        }
        let clash: Option<i64> = sqlx::query_scalar(
            "SELECT min(n) - 1 FROM unnest($1::bigint[], $2::text[]) WITH ORDINALITY
                repeated (run, given, n)
            WHERE given <> (SELECT inputs FROM run_data WHERE id = run)",
        )
        .bind(&earlier)
        .bind(&inputs)
        .fetch_one(&mut *transaction)
        .await?;
        if let Some(at) = clash.map(|at| at as usize) {
            transaction.rollback().await?;
            let earlier = Some(earlier[at]).filter(|id| !new.contains(id));
            return Ok(Err(KeyClash { index: indexes[at], earlier }));
        }
        transaction.commit().await?;
        Ok(Ok(enqueued.into_iter().filter_map(Enqueued::id).collect()))
    }
}
