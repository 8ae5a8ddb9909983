//! All that is known of one run, in the order of time.

use errand_connector::skill::Usd;
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{AuditFilter, Json, Result, RunId, Store, Time};

const MOST_OF_A_KIND: i64 = 1000;

#[derive(Debug, Serialize, ToSchema)]
pub struct TimelineEntry {
    pub at: Time,
    /// `audit`, `request`, `tool`, `model` or `log`.
    pub kind: String,
    #[schema(value_type = Object)]
    pub data: Value,
}

impl TimelineEntry {
    /// Joins two parts of a log, and says whether it did.
    fn absorb(&mut self, next: &Self) -> bool {
        let are_logs = self.kind == "log" && next.kind == "log";
        if are_logs && let Some(Value::String(text)) = self.data.get_mut("text") {
            text.extend(["\n", next.data["text"].as_str().unwrap_or_default()]);
        }
        are_logs
    }
}

impl Store {
    /// Oldest first.
    pub async fn timeline(&self, run: RunId) -> Result<Vec<TimelineEntry>> {
        let filter = AuditFilter { run: Some(run), limit: MOST_OF_A_KIND, ..Default::default() };
        let entries = self.audit(&filter).await?.into_iter().rev().map(|entry| TimelineEntry {
            at: entry.at,
            kind: "audit".into(),
            data: json!({
                "event": entry.event,
                "actor": entry.actor,
                "detail": entry.detail(),
                "writes": entry.writes(),
            }),
        });
        let events: Vec<(Time, String, Json)> = sqlx::query_as(
            "(SELECT at, kind, data, number FROM run_events
                WHERE run = $1 AND kind IN ('request', 'tool') ORDER BY number DESC LIMIT $2)
            UNION ALL SELECT at, kind, data, number FROM run_events WHERE run = $1 AND kind = 'log'
            ORDER BY number",
        )
        .bind(run)
        .bind(MOST_OF_A_KIND)
        .fetch_all(self.pool())
        .await?;
        let events =
            events.into_iter().map(|(at, kind, Json(data))| TimelineEntry { at, kind, data });
        let calls: Vec<(Time, String, i64, i64, bool)> = sqlx::query_as(
            "SELECT at, model, tokens, usd, usage IS NULL FROM model_calls WHERE run = $1
            ORDER BY at DESC LIMIT $2",
        )
        .bind(run)
        .bind(MOST_OF_A_KIND)
        .fetch_all(self.pool())
        .await?;
        let calls = calls.into_iter().map(|(at, model, tokens, usd, is_estimate)| TimelineEntry {
            at,
            kind: "model".into(),
            data: json!({
                "model": model,
                "tokens": tokens,
                "usd": Usd(usd),
                "is_estimate": is_estimate,
            }),
        });
        let mut moments: Vec<TimelineEntry> = entries.chain(events).chain(calls).collect();
        moments.sort_by_key(|entry| entry.at);
        moments.dedup_by(|next, first| first.absorb(next));
        Ok(moments)
    }

    /// A run's parent, and its payload.
    pub async fn provenance(&self, run: RunId) -> Result<(Option<RunId>, Option<Value>)> {
        let found: Option<(Option<RunId>, Option<Json>)> =
            sqlx::query_as("SELECT parent, payload FROM runs WHERE id = $1")
                .bind(run)
                .fetch_optional(self.pool())
                .await?;
        let (parent, payload) =
            found.ok_or_else(|| crate::Error::NotFound(format!("there is no run {run}")))?;
        Ok((parent, payload.map(|payload| payload.0)))
    }
}
