//! The one commit that ends an attempt or makes a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use errand_connector::Changes;
use serde_json::Value;
use uuid::Uuid;

use crate::batch::Batch;
use crate::data::records::cursor_label;
use crate::data::small_writes::{SmallWrite, SmallWritesRow, body_bytes};
use crate::queue::enqueue;
use crate::queue::followers::with_payloads;
use crate::{Claim, Claimed, Error, Follower, Pass, Result, RunId, State, Store, Time, json};

/// What a pass commits besides its staged batches.
#[derive(Debug, Default)]
pub struct Writes {
    /// The datasets and partitions of which the pass saw every record.
    pub snapshots: Vec<(String, String)>,
    /// A digest of the inputs that chose those listings, and that no partition tells apart.
    pub snapshot_inputs: Option<String>,
    /// A cursor's name and value. Null removes it.
    pub cursor: Option<(String, Value)>,
    /// What to show instead of a cursor that holds a credential.
    pub redacted_cursor: Option<Value>,
    /// What a sync reads. Until one of its runs has succeeded, its changes are backfill.
    pub source: Option<String>,
    /// It reads everything again, so its changes are backfill again.
    pub is_resync: bool,
    /// The pass's only batch, if it is small and was not staged. There is then no cursor to save,
    /// and no snapshot.
    pub unstaged: Option<Changes>,
}

pub enum Transition {
    Succeeded {
        result: Value,
        pass: Pass,
        writes: Box<Writes>,
        followers: Vec<Follower>,
    },
    Failed {
        error: String,
    },
    Uncertain {
        error: String,
    },
    Cancelled,
    /// The attempt failed, and another follows.
    Retry {
        error: String,
        delay: Duration,
        progress: Option<Vec<u8>>,
    },
    /// The run waits in the queue, at no cost in attempts.
    Parked {
        reason: String,
        is_over_daily_budget: bool,
        delay: Duration,
        progress: Option<Vec<u8>>,
    },
    /// The same, because its provider is down.
    Outage {
        error: String,
        reason: String,
        delay: Duration,
        progress: Option<Vec<u8>>,
    },
    /// It was claimed ahead and got no slot, so it goes back as it was.
    Unstarted,
    /// The worker is stopping, and hands the run back.
    Released {
        progress: Option<Vec<u8>>,
    },
}

pub struct Completion {
    pub transition: Transition,
    /// The count to hold against the budget of attempts from now on.
    pub failures: i32,
    /// The requests that the database has not counted, since it was asked for no permit.
    pub uncounted_requests: i32,
    /// For the audit entry, as JSON: the credentials' names, the hosts called and the spend.
    pub detail: String,
}

/// An outcome, ready for a [`crate::Batcher`]. The reply is whether the claim still held.
pub struct CompletionRow {
    outcome: CompletionColumns,
    writes: Option<WritesRow>,
    small_write: Option<Arc<SmallWrite>>,
    followers: Vec<Follower>,
}

#[derive(sqlx::Type)]
#[sqlx(type_name = "run_outcome")]
struct CompletionColumns {
    run: RunId,
    claim: Uuid,
    state: State,
    event: String,
    result: Option<String>,
    error: Option<String>,
    failures: i32,
    delay_seconds: Option<f64>,
    waiting_for: Option<String>,
    progress: Option<Vec<u8>>,
    detail: String,
    /// Filled in by the commit.
    writes: Option<String>,
    is_over_daily_budget: bool,
    requests: i32,
    /// These too are filled in by the commit.
    added: Option<i64>,
    updated: Option<i64>,
    removed: Option<i64>,
    files: Option<Vec<String>>,
}

#[derive(Clone, sqlx::Type)]
#[sqlx(type_name = "run_writes")]
struct WritesRow {
    run: RunId,
    claim: Uuid,
    pass: Uuid,
    batches: i32,
    began: Time,
    is_event: bool,
    snapshots: Vec<SnapshotRow>,
    cursor_name: Option<String>,
    cursor_value: Option<String>,
    cursor_sealed: Option<Vec<u8>>,
    source: Option<String>,
    is_resync: bool,
}

#[derive(Clone, sqlx::Type)]
#[sqlx(type_name = "snapshot")]
struct SnapshotRow {
    dataset: String,
    partition: String,
    inputs: Option<String>,
}

impl Transition {
    /// Its name in the audit log and in metrics.
    pub fn event(&self) -> &'static str {
        match self {
            Self::Succeeded { .. } => "succeeded",
            Self::Failed { .. } => "failed",
            Self::Uncertain { .. } => "uncertain",
            Self::Cancelled => "cancelled",
            Self::Retry { .. } => "retrying",
            Self::Parked { .. } | Self::Outage { .. } => "parked",
            Self::Unstarted | Self::Released { .. } => "released",
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed { error }
            | Self::Uncertain { error }
            | Self::Retry { error, .. }
            | Self::Outage { error, .. } => Some(error),
            _ => None,
        }
    }
}

impl CompletionRow {
    /// Finishes that write take their instance's lock, so a batch must not mix them with others.
    pub fn writes(&self) -> bool {
        self.writes.is_some() || self.small_write.is_some()
    }
}

impl Store {
    pub fn prepare_finish(
        &self,
        run: &Claimed,
        Completion { transition, failures, uncounted_requests, detail }: Completion,
    ) -> CompletionRow {
        let Claim { run: id, token } = run.claim;
        let outcome = CompletionColumns {
            run: id,
            claim: token,
            state: State::Queued,
            event: transition.event().into(),
            result: None,
            error: transition.error().map(|error| error.replace('\0', "\u{fffd}")),
            failures,
            delay_seconds: None,
            waiting_for: None,
            progress: None,
            detail,
            writes: None,
            is_over_daily_budget: false,
            requests: uncounted_requests,
            added: None,
            updated: None,
            removed: None,
            files: None,
        };
        let mut finish =
            CompletionRow { outcome, writes: None, small_write: None, followers: Vec::new() };
        let row = &mut finish.outcome;
        let mut wait = |reason, delay: Duration, progress: Option<Vec<u8>>| {
            row.progress = progress.map(|progress| self.seal_progress(id, &progress));
            (row.waiting_for, row.delay_seconds) = (Some(reason), Some(delay.as_secs_f64()));
        };
        match transition {
            Transition::Retry { delay, progress, .. } => {
                wait("its next attempt".into(), delay, progress)
            }
            Transition::Parked { reason, is_over_daily_budget, delay, progress } => {
                wait(reason, delay, progress);
                row.is_over_daily_budget = is_over_daily_budget;
            }
            Transition::Outage { reason, delay, progress, .. } => wait(reason, delay, progress),
            Transition::Released { progress } => {
                row.progress = progress.map(|progress| self.seal_progress(id, &progress))
            }
            Transition::Unstarted => row.progress = run.progress.clone(),
            Transition::Failed { .. } => row.state = State::Failed,
            Transition::Uncertain { .. } => row.state = State::Uncertain,
            Transition::Cancelled => row.state = State::Cancelled,
            Transition::Succeeded { result, pass, mut writes, followers } => {
                (row.state, row.result) = (State::Succeeded, Some(json::text(&result)));
                if let Some(changes) = writes.unstaged.take() {
                    let (instance, source) = (run.address.instance.clone(), writes.source.take());
                    let write = SmallWrite { claim: run.claim, instance, pass, source, changes };
                    finish.small_write = Some(Arc::new(write));
                } else if pass.batches > 0
                    || writes.cursor.is_some()
                    || writes.source.is_some()
                    || !writes.snapshots.is_empty()
                {
                    finish.writes = Some(self.writes_row(run, pass, &writes));
                }
                finish.followers = followers;
            }
        }
        finish
    }

    /// Commits what is staged, with a cursor to resume from, and leaves the run going.
    /// Repeating the call commits it once.
    pub async fn checkpoint(
        &self,
        run: &Claimed,
        pass: Pass,
        writes: &Writes,
        detail: &str,
    ) -> Result<()> {
        let held: bool = sqlx::query_scalar("SELECT runs_checkpoint_once($1, $2)")
            .bind(self.writes_row(run, pass, writes))
            .bind(detail)
            .fetch_one(self.pool())
            .await?;
        if held { Ok(()) } else { Err(Error::Fenced) }
    }

    fn writes_row(&self, run: &Claimed, pass: Pass, writes: &Writes) -> WritesRow {
        let cursor = writes.cursor.as_ref().filter(|(_, value)| !value.is_null());
        let seal = |(name, value): &(String, Value)| {
            self.0
                .vault
                .root
                .seal(&cursor_label(&run.address.instance, name), value.to_string().as_bytes())
        };
        WritesRow {
            run: run.claim.run,
            claim: run.claim.token,
            pass: pass.id,
            batches: pass.batches,
            began: pass.began,
            is_event: pass.is_event,
            snapshots: writes
                .snapshots
                .iter()
                .cloned()
                .map(|(dataset, partition)| SnapshotRow {
                    dataset,
                    partition,
                    inputs: writes.snapshot_inputs.clone(),
                })
                .collect(),
            cursor_name: writes.cursor.as_ref().map(|(name, _)| name.clone()),
            cursor_value: cursor
                .map(|(_, value)| writes.redacted_cursor.as_ref().unwrap_or(value).to_string()),
            cursor_sealed: cursor.filter(|_| writes.redacted_cursor.is_some()).map(seal),
            source: writes.source.clone(),
            is_resync: writes.is_resync,
        }
    }
}

impl Batch for Arc<CompletionRow> {
    type Reply = bool;
    const GATHERING: Duration = Duration::from_millis(8);

    fn bytes(&self) -> usize {
        self.outcome.result.as_ref().map_or(0, String::len) * (1 + self.followers.len())
            + self.small_write.as_ref().map_or(0, |write| body_bytes(&write.changes))
    }

    async fn commit(store: &Store, finishes: &[Self]) -> Result<Vec<bool>> {
        // Small writes come first. Those to one collection go together, and keep their order.
        let mut sorted = Vec::from_iter(finishes);
        sorted.sort_by_key(|&finish| {
            let changes = finish.small_write.as_ref().map(|write| &write.changes);
            let target = changes.map(|changes| (&changes.dataset, &changes.partition));
            (target.is_none(), finish.writes.is_none(), target)
        });
        let outcomes = Vec::from_iter(sorted.iter().map(|finish| &finish.outcome));
        let writes = Vec::from_iter(sorted.iter().filter_map(|finish| finish.writes.as_ref()));
        let small =
            Vec::from_iter(sorted.iter().filter_map(|finish| finish.small_write.as_deref()));
        let query = sqlx::query_scalar("SELECT runs_finish($1, $2, $3)")
            .bind(outcomes)
            .bind(writes)
            .bind(SmallWritesRow::groups(&small));
        let held_of = |mut ended: Vec<RunId>| -> Vec<bool> {
            ended.sort_unstable();
            finishes.iter().map(|finish| ended.binary_search(&finish.outcome.run).is_ok()).collect()
        };
        if finishes.iter().all(|finish| finish.followers.is_empty()) {
            let mut connection = store.0.for_commits.acquire(store.pool()).await?;
            let ended = query.fetch_one(&mut *connection).await?;
            store.0.for_commits.keep(connection, finishes.len());
            return Ok(held_of(ended));
        }
        let mut transaction = store.pool().begin().await?;
        let held = held_of(query.fetch_one(&mut *transaction).await?);
        let followers: Vec<Follower> = finishes
            .iter()
            .zip(&held)
            .filter(|(_, held)| **held)
            .flat_map(|(finish, _)| finish.followers.clone())
            .collect();
        let followers = with_payloads(&mut transaction, followers).await?;
        enqueue::insert(&mut transaction, &followers).await?;
        transaction.commit().await?;
        Ok(held)
    }
}
