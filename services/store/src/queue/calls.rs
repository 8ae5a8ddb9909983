//! Runs that other runs call and wait for.

use errand_connector::Object;

use crate::{Address, Json, Result, RunId, RunKind, Store};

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

impl Store {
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
