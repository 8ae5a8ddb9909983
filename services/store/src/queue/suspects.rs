//! The runs that were on a worker when it died. An ordinary claim passes over them.

use uuid::Uuid;

use crate::{Claim, Result, RunId, Store};

/// The suspects of one version of one lane's skill, which have been through as many deaths.
#[derive(Debug, sqlx::FromRow)]
pub struct Suspects {
    /// Oldest first, and never empty.
    pub runs: Vec<RunId>,
    /// How many of their attempts in a row ended with the death of a worker.
    pub suspicion: i32,
    pub version: String,
    pub no_io: bool,
}

impl Store {
    /// Those that are due.
    pub async fn suspects(&self) -> Result<Vec<Suspects>> {
        Ok(sqlx::query_as(
            "SELECT runs, suspicion, due.version, s.light AS no_io FROM (
                SELECT lane, suspicion, version, array_agg(id ORDER BY id) AS runs FROM run_data
                WHERE id = ANY (ARRAY(SELECT run FROM queue WHERE is_suspect AND run_at <= now()))
                GROUP BY lane, suspicion, version
            ) due
            JOIN lanes l ON l.id = due.lane
            JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)",
        )
        .fetch_all(self.pool())
        .await?)
    }

    /// Counts a death against suspects that are about to start, in case they cause one. A worker
    /// that dies before that says nothing about them.
    pub async fn begin_trial(&self, claims: &[Claim], suspicion: i32) -> Result<()> {
        let (runs, tokens): (Vec<RunId>, Vec<Uuid>) =
            claims.iter().map(|claim| (claim.run, claim.token)).unzip();
        sqlx::query(
            "UPDATE run_data SET suspicion = $3 + 1
            WHERE id = ANY ($1) AND id IN (SELECT run FROM running WHERE claim = ANY ($2))",
        )
        .bind(runs)
        .bind(tokens)
        .bind(suspicion)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Takes that back for suspects whose worker has outlived their attempt. It matters for those
    /// that lost their lease, as when the worker could not reach the database.
    pub async fn end_trial(&self, runs: &[RunId]) -> Result<()> {
        sqlx::query("UPDATE run_data SET suspicion = 1 WHERE id = ANY ($1) AND suspicion > 1")
            .bind(runs)
            .execute(self.pool())
            .await?;
        Ok(())
    }
}
