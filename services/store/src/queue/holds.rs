//! Holds: the runs of a held connector, instance or skill are accepted, and none is claimed.

use std::fmt;
use std::str::FromStr;

use errand_connector::text::identifier;
use serde::Serialize;

use crate::{InstanceFilter, Result, Store, Time};

/// Stands in the table for every instance, or every skill.
const ALL: &str = "*";

/// A connector or an instance, or one skill of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HoldTarget {
    pub instances: InstanceFilter,
    pub skill: Option<String>,
}

#[derive(Debug, Serialize, sqlx::FromRow, utoipa::ToSchema)]
pub struct Hold {
    /// Such as `gmail`, `gmail@work` or `gmail/sync`.
    pub target: String,
    pub actor: String,
    pub since: Time,
    /// The runs that wait for its release.
    pub queued: i64,
}

impl HoldTarget {
    /// Whether holding this holds all of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.instances, &other.instances);
        own.connector == theirs.connector
            && (own.name.is_none() || own.name == theirs.name)
            && (self.skill.is_none() || self.skill == other.skill)
    }

    /// Whether some skill of some instance is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |one: &Option<String>, another: &Option<String>| {
            one.is_none() || another.is_none() || one == another
        };
        self.instances.connector == other.instances.connector
            && meet(&self.instances.name, &other.instances.name)
            && meet(&self.skill, &other.skill)
    }
}

impl FromStr for HoldTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('/') {
            Some((instances, skill)) => {
                Self { instances: instances.parse()?, skill: Some(identifier(skill)?) }
            }
            None => Self { instances: text.parse()?, skill: None },
        })
    }
}

impl fmt::Display for HoldTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.instances)?;
        self.skill.iter().try_for_each(|skill| write!(f, "/{skill}"))
    }
}

impl Store {
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(sqlx::query_as(
            "SELECT target, actor, since, (
                SELECT count(*) FROM queue WHERE lane = ANY (ARRAY(
                    SELECT id FROM lanes l WHERE l.connector = h.connector
                        AND h.instance IN ('*', l.instance) AND h.skill IN ('*', l.skill)))
            ) AS queued
            FROM holds h ORDER BY target",
        )
        .fetch_all(self.pool())
        .await?)
    }

    /// Once this returns, no run of `target` is claimed. Those that are running go on.
    pub async fn hold(&self, target: &HoldTarget, actor: &str) -> Result<()> {
        sqlx::query(
            "WITH held AS (
                INSERT INTO holds SELECT $1, $2, $3, $4, $5
                FROM pg_advisory_xact_lock(hashtext('errand claim'), 0)
                ON CONFLICT DO NOTHING RETURNING *
            )
            INSERT INTO audit (event, actor, connector, instance, skill, detail)
            SELECT 'held', actor, connector, nullif(instance, '*'), nullif(skill, '*'),
                json_build_object('target', target)
            FROM held, pg_notify('errand', 'finished')",
        )
        .bind(&target.instances.connector)
        .bind(target.instances.name.as_deref().unwrap_or(ALL))
        .bind(target.skill.as_deref().unwrap_or(ALL))
        .bind(target.to_string())
        .bind(actor)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Lifts the hold with this target, and wakes the runs that were parked for one of its runs.
    /// Whoever waited for a held run has been told and has left, so it may now outlast an outage.
    pub async fn release(&self, target: &str, actor: &str) -> Result<()> {
        sqlx::query("SELECT hold_restart_outages($1)").bind(target).execute(self.pool()).await?;
        sqlx::query(
            "WITH lifted AS (DELETE FROM holds WHERE target = $1 RETURNING *), callers AS (
                SELECT (SELECT parent FROM run_data WHERE id = run) FROM queue
                WHERE is_called AND run_hold(run) IS NOT NULL
            ), woken AS (
                UPDATE queue SET is_awaited = false,
                    run_at = CASE WHEN run IN (TABLE callers) THEN now() ELSE run_at END
                WHERE run = ANY (ARRAY(
                    TABLE callers
                    UNION SELECT run FROM queue WHERE is_awaited AND run_hold(run) IS NOT NULL))
                RETURNING run
            ), left_alone AS (
                UPDATE run_data SET is_awaited = false WHERE id = ANY (ARRAY(TABLE woken))
            )
            INSERT INTO audit (event, actor, connector, instance, skill, detail)
            SELECT 'hold-released', $2, connector, nullif(instance, '*'), nullif(skill, '*'),
                json_build_object('target', target)
            FROM lifted, lanes_wake(connector)",
        )
        .bind(target)
        .bind(actor)
        .execute(self.pool())
        .await?;
        Ok(())
    }
}
