//! Runs that other runs call and wait for.

use errand_connector::Object;

use super::enqueue::stored_key;
use crate::{Address, Claim, Json, Lane, NewRun, Result, RunId, RunKind, Store};

/// A run that led to another.
#[derive(Debug, sqlx::FromRow)]
pub struct Ancestor {
    pub id: RunId,
    #[sqlx(flatten)]
    pub address: Address,
    pub version: String,
    pub kind: RunKind,
    pub actor: String,
    pub inputs: Json<Object>,
    pub depth: i32,
    /// As opposed to one that a later run of the chain came `after`.
    pub is_waiting: bool,
}

impl Ancestor {
    /// The agent that started it, if one did.
    pub fn agent(&self) -> Option<&str> {
        let (_, id) = self.actor.split_once(':')?;
        (self.kind == RunKind::Agent).then_some(id)
    }
}

impl NewRun {
    /// For a called run that its caller comes back to, so each call has an approval of its own.
    pub fn for_step(mut self) -> Self {
        self.singleton = None;
        if self.kind == RunKind::Call {
            self.kind = RunKind::Step;
        }
        self
    }
}

impl Store {
    /// The run that was made [`NewRun::once_for`] `key`.
    pub async fn run_with_key(&self, lane: Lane, key: &str) -> Result<Option<RunId>> {
        let run =
            sqlx::query_scalar("SELECT id FROM run_data WHERE lane = $1 AND idempotency_key = $2");
        Ok(run.bind(lane).bind(stored_key(key)).fetch_optional(self.pool()).await?)
    }

    /// Whether a write was sent by the run, or by one that its steps ran.
    pub async fn has_written(&self, run: RunId) -> Result<bool> {
        Ok(sqlx::query_scalar("SELECT run_has_written($1)")
            .bind(run)
            .fetch_one(self.pool())
            .await?)
    }

    /// Whether a run that waits for `new` holds the cursor, snapshot or ordered key that it needs.
    pub async fn is_blocked_by_caller(&self, new: &NewRun) -> Result<bool> {
        let key = new.key.as_ref().filter(|_| new.is_ordered);
        if new.lock_key.is_none() && key.is_none() {
            return Ok(false);
        }
        Ok(sqlx::query_scalar(
            "WITH RECURSIVE chain AS (
                SELECT parent, depth, lock_key, lane, key FROM run_data WHERE id = $1
                UNION ALL SELECT r.parent, r.depth, r.lock_key, r.lane, r.key
                FROM chain JOIN run_data r ON r.id = chain.parent AND chain.depth > 0
            )
            SELECT EXISTS (SELECT FROM chain WHERE lock_key = $2 OR (lane = $3 AND key = $4))",
        )
        .bind(new.parent)
        .bind(&new.lock_key)
        .bind(new.lane)
        .bind(key)
        .fetch_one(self.pool())
        .await?)
    }

    /// Has the end of `awaited` wake a run that is about to be parked. See `sql/calls.sql`.
    /// Whoever waited for its answer does not wait for a person too.
    pub async fn park_for(&self, claim: Claim, awaited: RunId, needs_a_person: bool) -> Result<()> {
        sqlx::query(
            "UPDATE run_data SET awaited_run = $3, is_awaited = is_awaited AND NOT $4
            WHERE id = $1 AND claim_lock($1, $2)",
        )
        .bind(claim.run)
        .bind(claim.token)
        .bind(awaited)
        .bind(needs_a_person)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// The other connectors to which the runs that `run` led to have written, but for
    /// triggered runs, which its caller does not wait for.
    pub async fn connectors_reached(&self, run: RunId) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(
            "WITH RECURSIVE family AS (
                SELECT id FROM run_data WHERE parent = $1 AND kind <> 'record'
                UNION ALL SELECT r.id FROM family JOIN run_data r ON r.parent = family.id
                    AND r.kind <> 'record'
            )
            SELECT connector FROM runs r JOIN lanes l ON l.id = r.lane
            WHERE r.id = ANY (ARRAY(TABLE family)) AND files IS NOT NULL
            EXCEPT SELECT connector FROM run_data r JOIN lanes l ON l.id = r.lane WHERE r.id = $1",
        )
        .bind(run)
        .fetch_all(self.pool())
        .await?)
    }

    /// The run itself, then the one that called it or that it came after, and so on.
    pub async fn callers(&self, run: RunId) -> Result<Vec<Ancestor>> {
        Ok(sqlx::query_as(
            "WITH RECURSIVE chain AS (
                SELECT id, parent, depth, lane, version, kind, actor, inputs, true AS is_waiting
                FROM run_data WHERE id = $1
                UNION ALL
                SELECT r.id, r.parent, r.depth, r.lane, r.version, r.kind, r.actor, r.inputs,
                    chain.is_waiting AND chain.depth > 0
                FROM chain JOIN run_data r ON r.id = chain.parent
                    AND (chain.depth > 0 OR chain.kind = 'after')
            )
            SELECT chain.*, connector, instance, skill
            FROM chain JOIN lanes l ON l.id = lane ORDER BY chain.id DESC",
        )
        .bind(run)
        .fetch_all(self.pool())
        .await?)
    }

    /// The queued runs that some run waits for.
    pub async fn called_runs(&self) -> Result<Vec<RunId>> {
        let runs = sqlx::query_scalar("SELECT run FROM queue WHERE is_called");
        Ok(runs.fetch_all(self.pool()).await?)
    }
}
