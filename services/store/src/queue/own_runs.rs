//! Lists the runs of one caller of `/v1`.

use serde::{Serialize, Serializer};

use crate::{Address, Result, RunId, State, Store, Time};

/// How many of a caller's runs a filter looks through for one page.
const MOST_SEARCHED: i64 = 20_000;

pub struct OwnRuns {
    pub actor: String,
    pub skill: Option<Address>,
    pub state: Option<State>,
    pub before: Option<RunId>,
    pub limit: u32,
}

/// Without its inputs and result, which can be large.
#[derive(Serialize, sqlx::FromRow)]
pub struct OwnRun {
    pub id: RunId,
    #[serde(serialize_with = "as_written")]
    #[sqlx(flatten)]
    pub skill: Address,
    state: State,
    /// Its first line.
    error: Option<String>,
    attempts: i32,
    created_at: Time,
    run_at: Time,
    started_at: Option<Time>,
    finished_at: Option<Time>,
}

fn as_written<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

impl Store {
    /// One page, newest first, and the `before` of the next if there may be one.
    pub async fn own_runs(&self, filter: &OwnRuns) -> Result<(Vec<OwnRun>, Option<RunId>)> {
        let OwnRuns { actor, skill, state, before, limit } = filter;
        let (limit, mut runs) = (*limit as usize, Vec::<OwnRun>::new());
        let (mut before, mut searched) = (before.unwrap_or(RunId(i64::MAX)), 0);
        let mut step = limit as i64 + 1;
        while searched < MOST_SEARCHED {
            // A range of one actor keeps the planner from walking the primary key instead.
            let ids: Vec<RunId> = sqlx::query_scalar(
                "SELECT id FROM run_data
                WHERE kind IN ('operator', 'agent') AND actor >= $1 AND (actor, id) < ($1, $2)
                ORDER BY actor DESC, id DESC LIMIT $3",
            )
            .bind(actor)
            .bind(before)
            .bind(step)
            .fetch_all(self.pool())
            .await?;
            let found: Vec<OwnRun> = sqlx::query_as(
                "SELECT r.id, connector, instance, skill, state, attempts, created_at,
                    coalesce(run_due_at(state, run_at, not_before, started_at), run_at) AS run_at,
                    left(split_part(error, E'\\n', 1), 300) AS error, started_at, finished_at
                FROM runs r JOIN lanes l ON l.id = r.lane
                WHERE r.id = ANY ($1) AND ($2::text IS NULL OR state = $2)
                    AND ($3::text IS NULL OR (connector, instance, skill) = ($3, $4, $5))
                ORDER BY r.id DESC",
            )
            .persistent(false)
            .bind(&ids)
            .bind(state)
            .bind(skill.as_ref().map(|address| &address.instance.connector))
            .bind(skill.as_ref().map(|address| &address.instance.name))
            .bind(skill.as_ref().map(|address| &address.skill))
            .fetch_all(self.pool())
            .await?;
            runs.extend(found);
            if runs.len() > limit {
                runs.truncate(limit);
                let next = runs.last().map(|run| run.id);
                return Ok((runs, next));
            }
            match ids.last() {
                Some(last) if ids.len() as i64 == step => before = *last,
                _ => return Ok((runs, None)),
            }
            searched += step;
            step = 2000;
        }
        Ok((runs, Some(before)))
    }
}
