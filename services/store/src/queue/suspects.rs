//! The runs that were on a worker when it died. An ordinary claim passes over them.
//!
//! `sql/rescue.sql` weighs the evidence.

use uuid::Uuid;

use crate::{Claim, Result, RunId, Store};

/// The suspects of one version of one lane's skill that are under equal suspicion.
#[derive(Debug, sqlx::FromRow)]
pub struct Suspects {
    /// Oldest first, and never empty.
    pub runs: Vec<RunId>,
    pub suspicion: i32,
    /// From 1, after a first death, to 3, when one more can fail them.
    pub stage: i32,
    pub version: String,
    pub no_io: bool,
}

impl Store {
    /// Those that are due, and not about to be failed.
    pub async fn suspects(&self) -> Result<Vec<Suspects>> {
        Ok(sqlx::query_as(
            "SELECT runs, suspicion, stage, due.version, s.light AS no_io FROM (
                SELECT lane, suspicion, greatest(suspect_stage(suspicion), 1) AS stage, version,
                    array_agg(id ORDER BY id) AS runs
                FROM run_data
                WHERE id = ANY (ARRAY(SELECT run FROM queue WHERE is_suspect AND run_at <= now()))
                GROUP BY lane, suspicion, version
            ) due
            JOIN lanes l ON l.id = due.lane
            JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
            WHERE stage < 4",
        )
        .fetch_all(self.pool())
        .await?)
    }

    /// Counts a death against suspects in case they cause one, and gives their suspicion before.
    pub async fn charge_trial(
        &self,
        claims: &[Claim],
        suspicion: i32,
        is_memory_climbing: bool,
    ) -> Result<i32> {
        let (runs, tokens) = apart(claims);
        Ok(sqlx::query_scalar("SELECT trial_charge($1, $2, $3, $4)")
            .bind(runs)
            .bind(tokens)
            .bind(suspicion)
            .bind(is_memory_climbing)
            .fetch_one(self.pool())
            .await?)
    }

    /// Takes that back for suspects whose worker has outlived their attempt. It matters for those
    /// that lost their lease, as when the worker could not reach the database.
    pub async fn end_trial(&self, claims: &[Claim], suspicion: i32) -> Result<()> {
        let (runs, tokens) = apart(claims);
        sqlx::query("SELECT trial_end($1, $2, $3)")
            .bind(runs)
            .bind(tokens)
            .bind(suspicion)
            .execute(self.pool())
            .await?;
        Ok(())
    }
}

fn apart(claims: &[Claim]) -> (Vec<RunId>, Vec<Uuid>) {
    claims.iter().map(|claim| (claim.run, claim.token)).unzip()
}
