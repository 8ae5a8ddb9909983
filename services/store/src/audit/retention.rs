//! Prunes what is older than the operator wants to keep, a small batch at a time.

use crate::audit::chain::{self, Checkpoint};
use crate::{Error, Result, RunId, Store, Time};

const RUNS_PER_BATCH: i64 = 500;
const SEALS_PER_BATCH: i64 = 200;
const ENTRIES_PER_BATCH: i64 = 2000;

impl Store {
    /// Looks at the next runs past `after`, and deletes those that ended before `cutoff`. It says
    /// how many, and where to go on if later runs may be old enough too.
    ///
    /// A run goes only together with all that it led to, so a chat keeps its first turn and a
    /// waiting run its callers. A skill's latest success and latest failure stay, as does
    /// every open failure. A triggered run begins a family of its own, since one sync can cause any
    /// number.
    pub async fn prune_runs(&self, cutoff: Time, after: RunId) -> Result<(i64, Option<RunId>)> {
        Ok(sqlx::query_as(
            "WITH RECURSIVE batch AS (
                SELECT id, CASE WHEN kind <> 'record' THEN parent END AS parent, created_at
                FROM run_data WHERE id > $2 ORDER BY id LIMIT $3
            ),
            family AS (
                SELECT id AS root, id FROM batch WHERE created_at < $1
                    AND (parent IS NULL OR (SELECT true FROM run_data WHERE id = batch.parent) IS NULL)
                UNION ALL
                SELECT root, unnest(ARRAY(
                    SELECT id FROM run_data WHERE parent = family.id AND kind <> 'record'))
                FROM family
            ), judged AS (
                SELECT id, bool_and(coalesce((
                    SELECT finished_at < $1 AND CASE state
                        WHEN 'succeeded' THEN finished_at < coalesce(succeeded_at, 'infinity')
                        WHEN 'failed' THEN finished_at < coalesce(failed_at, 'infinity')
                            AND (SELECT true FROM open_failures WHERE run = o.run) IS NULL
                        ELSE state = 'cancelled' END
                    FROM outcomes o LEFT JOIN lane_health USING (lane) WHERE o.run = family.id
                ), false)) OVER (PARTITION BY root) AS is_over
                FROM family
            ), pruned AS (
                -- One that is being retried just now stays.
                DELETE FROM outcomes WHERE run = ANY (ARRAY(SELECT id FROM judged WHERE is_over))
                    AND finished_at < $1 RETURNING run
            ), data AS (DELETE FROM run_data WHERE id = ANY (ARRAY(TABLE pruned))),
            events AS (DELETE FROM run_events WHERE run = ANY (ARRAY(TABLE pruned)))
            SELECT (SELECT count(*) FROM pruned),
                (SELECT max(id) FROM batch WHERE created_at < $1)",
        )
        .bind(cutoff)
        .bind(after)
        .bind(RUNS_PER_BATCH)
        .fetch_one(self.pool())
        .await?)
    }

    /// Replaces the oldest seals whose entries all precede `cutoff` with a signed checkpoint, and
    /// says how many entries went. The newest seal stays, for the next to be chained to.
    ///
    /// It checks what it deletes, so that pruning never hides the evidence of tampering.
    pub async fn prune_audit(&self, cutoff: Time) -> Result<i64> {
        let tampered = |problem: &str| {
            Error::Invalid(format!("{problem}, so the log is kept; see `errand audit verify`"))
        };
        let mut transaction = self.pool().begin().await?;
        sqlx::raw_sql("LOCK audit_checkpoint IN EXCLUSIVE MODE; SET LOCAL errand.pruning = on")
            .execute(&mut *transaction)
            .await?;
        let start = self.chain_start(&mut transaction).await?.map_err(tampered)?;
        let newest = chain::last_seal(&mut transaction).await?.number;
        let (mut last, mut count) = (start.seal(), 0);
        while last.number + 1 < newest.min(start.number + 1 + SEALS_PER_BATCH)
            && count < ENTRIES_PER_BATCH
            && let Some(link) = self.check_seal_after(&mut transaction, &last).await?
        {
            let chain::CheckedSeal { seal, entries, problems } = link;
            if entries.iter().any(|entry| entry.at >= cutoff) {
                break;
            }
            match problems.first() {
                None => (last, count) = (seal, count + entries.len() as i64),
                // The next batch begins with it, and says so.
                Some(_) if count > 0 => break,
                Some(problem) => return Err(tampered(problem)),
            }
        }
        if count == 0 {
            return Ok(0);
        }
        let checkpoint =
            Checkpoint { number: last.number, mac: last.mac, entries: start.entries + count };
        sqlx::query(
            "WITH seals AS (DELETE FROM audit_seals WHERE number <= $1),
            entries AS (DELETE FROM audit WHERE id <= $5 RETURNING connector, at, run),
            feeds AS (DELETE FROM domain_feed WHERE entry <= $5),
            logs AS (
                UPDATE files SET generation = generation + 1, is_stale = true
                WHERE (connector, path) IN (
                    SELECT connector, to_char(at AT TIME ZONE 'UTC', '\"_log/\"YYYY-MM-DD\".md\"')
                    FROM entries WHERE run IS NOT NULL)
            )
            INSERT INTO audit_checkpoint VALUES (true, $1, $2, $3, $4)
            ON CONFLICT (only_row) DO UPDATE SET number = $1, mac = $2, entries = $3,
                signature = $4",
        )
        .bind(checkpoint.number)
        .bind(&checkpoint.mac)
        .bind(checkpoint.entries)
        .bind(self.sign(&checkpoint))
        .bind(last.last_entry)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(count)
    }
}
