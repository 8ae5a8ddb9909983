//! Deliveries that come again, under the same id or under another.

use errand_connector::text::digest;

use crate::{Error, Intent, Lane, Repeat, Result, RunId, Store, Target, Trigger};

impl Store {
    /// Queues the run of a delivery again if it has failed, and says whether it did. That repeats
    /// no write, and starts none that the operator has dismissed.
    pub async fn redeliver(&self, target: &Target, first: RunId, scheme: &str) -> Result<bool> {
        // A replay takes the place of the run before it.
        let failed: Option<RunId> = sqlx::query_scalar(
            "WITH RECURSIVE replays AS (
                SELECT id, state, kind, replayed_as FROM runs WHERE id = $1
                UNION ALL
                SELECT r.id, r.state, r.kind, r.replayed_as
                FROM replays JOIN runs r ON r.id = replays.replayed_as
            )
            SELECT id FROM replays
            WHERE replayed_as IS NULL AND (state, kind) = ('failed', 'webhook')
                AND (NOT $2 OR EXISTS (SELECT FROM open_failures WHERE run = id))",
        )
        .bind(first)
        .bind(target.definition.skill.may_write())
        .fetch_optional(self.pool())
        .await?;
        let Some(id) = failed else { return Ok(false) };
        let actor = format!("webhook:{scheme}");
        match self.retry(id, Trigger::Webhook { scheme }, Intent::InBulk, &actor).await {
            Ok(repeat) => Ok(matches!(repeat, Repeat::Queued(_))),
            // Another redelivery was first, or the skill no longer takes these inputs.
            Err(Error::Invalid(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Whether `content` first arrived under another id. Without an id, every arrival is another.
    pub async fn is_resent(&self, lane: Lane, content: &str, id: Option<&str>) -> Result<bool> {
        let id = id.map_or_else(|| uuid::Uuid::new_v4().to_string(), digest);
        Ok(sqlx::query_scalar(
            "INSERT INTO signed_deliveries AS first VALUES ($1, $2, $3)
            ON CONFLICT (lane, content) DO UPDATE SET first_id = first.first_id
            RETURNING first_id <> $3",
        )
        .bind(lane)
        .bind(content)
        .bind(id)
        .fetch_one(self.pool())
        .await?)
    }

    /// Tells whoever is asked to approve the run why it waits.
    pub async fn note_resent(&self, run: RunId) -> Result<()> {
        let notice =
            "an earlier delivery had the same signed content, so this may repeat its write";
        sqlx::query("UPDATE run_data SET notices = notices || $2::text WHERE id = $1")
            .bind(run)
            .bind(notice)
            .execute(self.pool())
            .await?;
        Ok(())
    }
}
