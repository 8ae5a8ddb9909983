//! A restored database does not know what happened after its backup. Whatever could have been sent
//! since is left to a person, and everything else goes on.

use errand_connector::Source;
use sqlx::PgConnection;

use crate::{Result, RunId};

const UNCERTAIN: &str = "it was unfinished in the backup that was restored, and may have written \
    since; check with the provider, then use `errand runs resolve`";
const NOTICE: &str = "it comes from a backup, and may have been approved and sent since; \
    check with the provider first";

/// Gives the runs that it made uncertain.
pub(crate) async fn hold_writes(connection: &mut PgConnection, actor: &str) -> Result<Vec<RunId>> {
    let writers = versions_that_may_write(connection).await?;
    // A run that waits for one of these would call it again.
    let uncertain = sqlx::query_scalar(
        "WITH RECURSIVE doubted AS (
            SELECT id, parent, depth FROM unfinished JOIN run_data ON id = run
            WHERE state IN ('queued', 'running') AND (has_effect OR version = ANY ($1))
            UNION SELECT r.id, r.parent, r.depth FROM doubted d
            JOIN run_data r ON r.id = d.parent AND d.depth > 0
        ), unapproved AS (
            UPDATE run_data SET notices = notices || $3::text
            WHERE id IN (SELECT run FROM approvals)
        ), ticks AS (
            UPDATE schedules SET fired_through = now(), next_at = now()
            FROM lanes l JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
            WHERE l.id = lane AND s.version = ANY ($1)
        )
        SELECT unnest(runs_doubt(ARRAY(SELECT id FROM doubted), $2, $4))",
    )
    .bind(writers)
    .bind(UNCERTAIN)
    .bind(NOTICE)
    .bind(actor)
    .fetch_all(&mut *connection)
    .await?;
    sqlx::raw_sql(
        "UPDATE claims SET lease_until = now() - interval '1 s';
        UPDATE submissions SET is_restored = true;
        UPDATE saved_progress SET covers_writes = false;
        SELECT runs_rescue()",
    )
    .execute(connection)
    .await?;
    Ok(uncertain)
}

/// Among scheduled and unfinished skills. One with tools, or that no longer parses, may write.
async fn versions_that_may_write(connection: &mut PgConnection) -> Result<Vec<String>> {
    let sources: Vec<(String, String, String, String, String, String)> = sqlx::query_as(
        "SELECT version, connector, manifest, file, source, timezone FROM skill_versions
        WHERE version IN (
            SELECT version FROM unfinished JOIN run_data ON id = run
            WHERE state IN ('queued', 'running')
            UNION SELECT version FROM skills WHERE schedule IS NOT NULL)",
    )
    .fetch_all(connection)
    .await?;
    let writers =
        sources.into_iter().filter_map(|(version, connector, manifest, file, text, timezone)| {
            let source = Source { connector, manifest, file, text, timezone };
            let only_reads = source.parse(&version).is_ok_and(|parsed| !parsed.skill.may_write());
            (!only_reads).then_some(version)
        });
    Ok(writers.collect())
}
