//! Runs suspects apart from other runs, so that one that kills its worker takes no others along.
//!
//! A suspect is a run that was on a worker when it died. Most are innocent, and may take an hour,
//! so each is kept apart only for a time, which grows with the suspicion. See "When a
//! worker dies" in docs/operations.md.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use errand_connector::skill::Op;
use errand_store::{Claim, Claimed, Result, Room, Suspects};
use tokio::time::Instant;

use super::{fetcher, witness};
use crate::Worker;

const BETWEEN_SEARCHES: Duration = Duration::from_secs(1);
/// At this stage one more death can fail a run, so it never shares a worker with another suspect.
const LAST_CHANCE: i32 = 3;

#[derive(Default)]
pub(super) struct Quarantine {
    /// Those that this worker has claimed and not finished.
    trials: Vec<Trial>,
    /// When a search last found no suspect that this worker could claim.
    searched_at: Option<Instant>,
}

/// One suspect, or after a first death, many that do no I/O.
struct Trial {
    claims: HashSet<Claim>,
    /// The runs, until the worker is quiet enough to start them.
    waiting: Vec<Claimed>,
    started_at: Instant,
    suspicion: i32,
    stage: i32,
    writes: bool,
}

impl Trial {
    fn has_lasted(&self, time: Duration) -> bool {
        self.waiting.is_empty() && self.started_at.elapsed() >= time
    }

    fn admits_suspect(&self, lease: Duration) -> bool {
        match self.stage {
            1 if self.writes => self.has_lasted(lease),
            1 => self.has_lasted(lease / 5),
            2 => self.has_lasted(lease * 8),
            _ => false,
        }
    }

    fn admits_others(&self, lease: Duration) -> bool {
        self.has_lasted(lease * (1 << (self.stage - 1)))
    }
}

impl Quarantine {
    pub fn is_empty(&self) -> bool {
        self.trials.is_empty()
    }

    /// Whether the worker may claim runs that are not suspects.
    pub fn admits_others(&self, worker: &Worker) -> bool {
        self.trials.iter().all(|trial| trial.admits_others(worker.options.lease))
    }

    /// Claims the next suspect if its turn has come, and gives the suspects that may start now.
    pub async fn advance(&mut self, worker: &Arc<Worker>, has: &[String]) -> Result<Vec<Claimed>> {
        if !self.trials.is_empty() {
            let in_flight: HashSet<Claim> = worker.in_flight.claims().into_iter().collect();
            self.trials.retain(|trial| !trial.claims.is_disjoint(&in_flight));
        }
        self.claim_next(worker, has).await?;
        let Some((next, earlier)) = self.trials.split_last_mut() else { return Ok(Vec::new()) };
        // A run that has lasted a lease may last an hour, and is not waited for.
        let is_quiet = || {
            worker.in_flight.working().iter().all(|(claim, claimed_at)| {
                claimed_at.elapsed() >= worker.options.lease
                    || earlier.iter().chain([&*next]).any(|trial| trial.claims.contains(claim))
            })
        };
        if next.waiting.is_empty() || !is_quiet() {
            return Ok(Vec::new());
        }
        witness::begin(worker, &next.claims, next.suspicion).await?;
        next.started_at = Instant::now();
        Ok(std::mem::take(&mut next.waiting))
    }

    /// The suspects that were claimed and have not started.
    pub fn into_waiting(self) -> impl Iterator<Item = Claimed> {
        self.trials.into_iter().flat_map(|trial| trial.waiting)
    }

    async fn claim_next(&mut self, worker: &Worker, has: &[String]) -> Result<()> {
        if self.searched_at.is_some_and(|at| at.elapsed() < BETWEEN_SEARCHES) {
            return Ok(());
        }
        // A run that waits for one that it called holds up no suspect: it may depend on that one.
        let working = if self.trials.is_empty() { Vec::new() } else { worker.in_flight.working() };
        let is_working =
            |trial: &&Trial| working.iter().any(|(claim, _)| trial.claims.contains(claim));
        let is_first = !self.trials.iter().any(|trial| is_working(&trial));
        if !self.trials.iter().filter(is_working).all(|t| t.admits_suspect(worker.options.lease)) {
            return Ok(());
        }
        let mut wants_slot = false;
        for (suspects, writes) in in_turn(worker).await? {
            let Suspects { runs, suspicion, stage, no_io, .. } = suspects;
            if stage == LAST_CHANCE && !is_first {
                continue;
            }
            let free = worker.in_flight.free();
            let free = fetcher::room(worker, has, free.slots + free.lent);
            let most = if no_io && stage == 1 { usize::MAX } else { 1 };
            let (slots, no_io_slots) =
                if no_io { (0, free.no_io_slots.min(most)) } else { (free.slots.min(most), 0) };
            if slots + no_io_slots == 0 {
                wants_slot = true;
                continue;
            }
            let newest = is_newest_first(stage).then(|| &runs[runs.len() - 1..]);
            for only in newest.into_iter().chain([&runs[..]]) {
                let room = Room { slots, no_io_slots, reserved: 0, only: Some(only), ..free };
                let waiting = fetcher::take(worker, &room, false).await?.runs;
                if !waiting.is_empty() {
                    let claims = waiting.iter().map(|run| run.claim).collect();
                    let started_at = Instant::now();
                    let trial = Trial { claims, waiting, started_at, suspicion, stage, writes };
                    self.trials.push(trial);
                    return Ok(());
                }
            }
        }
        // With no pause in the search, the next free slot goes to a suspect.
        self.searched_at = (!wants_slot).then(Instant::now);
        Ok(())
    }
}

/// The suspect that started last before a death is the likeliest cause, so each stage goes the
/// other way.
fn is_newest_first(stage: i32) -> bool {
    stage % 2 == 0
}

/// The suspects, each with whether they write. Quick runs go first, and then writes, which a death
/// would leave uncertain.
async fn in_turn(worker: &Worker) -> Result<Vec<(Suspects, bool)>> {
    let mut all = Vec::new();
    for suspects in worker.store.suspects().await? {
        let definition = worker.store.definition(&suspects.version).await;
        all.push((suspects, definition.is_ok_and(|definition| definition.skill.op != Op::Read)));
    }
    all.sort_by_key(|(Suspects { runs, suspicion, stage, no_io, .. }, writes)| {
        let age = if is_newest_first(*stage) { -runs[runs.len() - 1].0 } else { runs[0].0 };
        (!no_io, !writes, -suspicion, age)
    });
    Ok(all)
}
