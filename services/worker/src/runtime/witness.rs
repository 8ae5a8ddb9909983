//! Watches suspects while they run, and tells the database what a death would mean.
//!
//! From outside, a worker that ran out of memory looks like one that was killed for no reason of
//! its runs'. Only the worker can see the difference coming.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use errand_store::{Claim, Result};

use crate::Worker;
use crate::retry::retry_transient;

/// More growth than this, with the suspects alone on the worker, counts against them.
const CLIMB_KIB: u64 = 8 << 10;
/// A run can fill a gigabyte in a second.
const WHILE_ALONE: Duration = Duration::from_millis(10);
const AMONG_OTHERS: Duration = Duration::from_millis(200);

/// Call it just before the suspects start. A worker that dies sooner says nothing about them.
pub(super) async fn begin(
    worker: &Arc<Worker>,
    claims: &HashSet<Claim>,
    suspicion: i32,
) -> Result<()> {
    let (worker, claims, listed) = (worker.clone(), claims.clone(), Vec::from_iter(claims.clone()));
    let suspicion = worker.store.charge_trial(&listed, suspicion, false).await?;
    let memory = memory_kib();
    tokio::spawn(async move {
        let store = &worker.store;
        if climbs(&worker, &claims, memory).await {
            retry_transient(|| store.charge_trial(&listed, suspicion, true)).await.ok();
        }
        while is_under_way(&worker, &claims) {
            tokio::time::sleep(AMONG_OTHERS).await;
        }
        if let Err(error) = retry_transient(|| store.end_trial(&listed, suspicion)).await {
            tracing::warn!(%error, "cannot clear a suspect");
        }
    });
    Ok(())
}

/// Waits until memory has climbed from `least` with the suspects alone, or they have ended.
async fn climbs(worker: &Worker, claims: &HashSet<Claim>, mut least: Option<u64>) -> bool {
    while is_under_way(worker, claims) {
        let is_alone = worker.in_flight.working().iter().all(|(claim, _)| claims.contains(claim));
        let now = is_alone.then(memory_kib).flatten();
        if now.zip(least).is_some_and(|(now, least)| now > least + CLIMB_KIB) {
            return true;
        }
        least = now.map(|now| now.min(least.unwrap_or(now)));
        tokio::time::sleep(if now.is_some() { WHILE_ALONE } else { AMONG_OTHERS }).await;
    }
    false
}

fn is_under_way(worker: &Worker, claims: &HashSet<Claim>) -> bool {
    claims.iter().any(|claim| worker.in_flight.has(*claim))
}

/// `None` on any system but Linux.
fn memory_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}
