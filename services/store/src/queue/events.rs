//! What a run does as it goes, for those who watch it.

use std::time::Duration;

use futures::{Stream, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{Error, Json, Result, Run, RunId, Signal, State, Store, Time};

const POLL: Duration = Duration::from_secs(1);
/// For how long a worker gathers events before it writes them.
pub const EVENT_DELAY: Duration = Duration::from_millis(250);

pub struct NewEvent {
    pub run: RunId,
    pub at: Time,
    pub kind: &'static str,
    /// JSON.
    pub data: String,
}

/// How far a run has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Progress {
    pub pages: u64,
    pub requests: u64,
    /// Those that it has found to store, whether or not they are committed yet.
    pub records: u64,
    /// Calls of a model.
    pub turns: u64,
}

#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct RunEvent {
    #[serde(skip)]
    pub number: i64,
    pub at: Time,
    /// `text`, `tool`, `request` or `log`.
    pub kind: String,
    pub data: Json,
}

pub enum Update {
    Event(RunEvent),
    /// The run has ended, or will not go on soon.
    Ended(Box<Run>),
}

impl Store {
    /// All of a run's events, as they come, and then its end.
    pub fn watch(&self, run: RunId) -> impl Stream<Item = Result<Update>> + Send + use<> {
        let signals = [Signal::Event, Signal::Finished].map(|signal| self.subscribe(signal));
        let batches =
            stream::try_unfold(Some((self.clone(), signals, 0)), move |watching| async move {
                let Some((store, [mut told, mut finished], after)) = watching else {
                    return Ok(None);
                };
                // Read the run first, so that no event is missed just before its end.
                let (now, events) = (store.run(run).await?, store.events(run, after).await?);
                let after = events.last().map_or(after, |event| event.number);
                let mut updates: Vec<Update> = events.into_iter().map(Update::Event).collect();
                if !now.is_worth_awaiting() {
                    updates.push(Update::Ended(now.into()));
                    return Ok(Some((updates, None)));
                }
                if updates.is_empty() {
                    tokio::select! {
                        _ = told.changed() => {}
                        _ = finished.changed() => {}
                        () = tokio::time::sleep(POLL) => {}
                    }
                }
                Ok::<_, Error>(Some((updates, Some((store, [told, finished], after)))))
            });
        batches.map_ok(|updates| stream::iter(updates.into_iter().map(Ok))).try_flatten()
    }

    pub async fn add_events(&self, events: &[NewEvent]) -> Result<()> {
        let times = events.iter().map(|event| event.at.0.as_microsecond());
        sqlx::query(
            "SELECT events_add($1, ARRAY(
                SELECT timestamptz 'epoch' + unnest($2::bigint[]) * interval '1 microsecond'
            ), $3, $4)",
        )
        .bind(Vec::from_iter(events.iter().map(|event| event.run)))
        .bind(Vec::from_iter(times))
        .bind(Vec::from_iter(events.iter().map(|event| event.kind)))
        .bind(Vec::from_iter(events.iter().map(|event| event.data.as_str())))
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// The requests, logs and tool calls whose number is past `after`.
    pub async fn activity_of(&self, run: RunId, after: i64) -> Result<Vec<RunEvent>> {
        let events = sqlx::query_as(
            "SELECT * FROM run_events
            WHERE run = $1 AND number > $2 AND kind IN ('request', 'log', 'tool') ORDER BY number",
        );
        Ok(events.bind(run).bind(after).fetch_all(self.pool()).await?)
    }

    /// `None` if it has got nowhere yet, or has succeeded: then its own counts say more.
    pub async fn progress_of(&self, run: &Run) -> Result<Option<Progress>> {
        if run.state == State::Succeeded {
            return Ok(None);
        }
        let noted: Option<Json<Progress>> =
            sqlx::query_scalar("SELECT data FROM run_events WHERE run = $1 AND number = 0")
                .bind(run.id)
                .fetch_optional(self.pool())
                .await?;
        let mut progress = noted.map(|noted| noted.0).unwrap_or_default();
        // The run's own counts cover all of its attempts.
        progress.requests = progress.requests.max(run.requests.unsigned_abs().into());
        progress.turns = run.turns.unsigned_abs().into();
        Ok(Some(progress).filter(|progress| *progress != Progress::default()))
    }

    /// The words and tool calls whose number is past `after`.
    pub async fn events(&self, run: RunId, after: i64) -> Result<Vec<RunEvent>> {
        let events = sqlx::query_as(
            "SELECT * FROM run_events WHERE run = $1 AND number > $2 AND kind IN ('text', 'tool')
            ORDER BY number",
        );
        Ok(events.bind(run).bind(after).fetch_all(self.pool()).await?)
    }

    /// A chat's words are in its result by then.
    pub async fn sweep_events(&self) -> Result<()> {
        let old = sqlx::query(
            "DELETE FROM run_events WHERE kind = 'text' AND at < now() - interval '1 hour'",
        );
        old.execute(self.pool()).await?;
        Ok(())
    }
}
