//! The state of the whole installation, for monitors. No query here reads a finished run.

use errand_connector::Skill;
use errand_connector::skill::Usd;

use crate::{Address, Budgets, Instance, Limit, Result, State, Store, Time};

#[derive(Debug, sqlx::FromRow)]
pub struct Metrics {
    pub workers: i64,
    pub stale_files: i64,
    pub mirror_lag_seconds: f64,
    /// How long the most overdue tick has gone unfired.
    pub schedule_lag_seconds: f64,
}

/// The runs of one connector in one state that is not final.
#[derive(Debug, sqlx::FromRow)]
pub struct Unfinished {
    pub connector: String,
    pub state: State,
    pub runs: i64,
    /// Among those that are not held.
    pub oldest_seconds: f64,
}

/// A skill that is enabled, and has ended a run.
#[derive(Debug, sqlx::FromRow)]
pub struct SkillHealth {
    #[sqlx(flatten)]
    pub address: Address,
    pub last_success: Option<Time>,
    pub failures: i32,
    /// Its version, if its schedule is in force.
    scheduled: Option<String>,
    now: Time,
}

/// What a scope has spent today, against its limits.
pub struct Allowance {
    pub tokens: i64,
    pub usd: Usd,
    pub limit: Limit,
}

impl Store {
    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(sqlx::query_as(
            "SELECT (SELECT count(*) FROM workers WHERE alive_until > now()) AS workers,
                count(*) AS stale_files,
                greatest(extract(epoch FROM now() - min(stale_since)),
                    0)::float8 AS mirror_lag_seconds,
                greatest(extract(epoch FROM now() - (SELECT min(next_at) FROM schedules)),
                    0)::float8 AS schedule_lag_seconds
            FROM files JOIN connectors c ON c.id = connector AND c.active WHERE is_stale",
        )
        .fetch_one(self.pool())
        .await?)
    }

    pub async fn unfinished(&self) -> Result<Vec<Unfinished>> {
        Ok(sqlx::query_as(
            "SELECT connector, state, sum(runs)::bigint AS runs,
                greatest(extract(epoch FROM now() - min(oldest) FILTER (WHERE NOT EXISTS (
                    SELECT FROM holds_on(l.connector, l.instance, l.skill)
                ))), 0)::float8 AS oldest_seconds
            FROM (
                SELECT lane, state, count(*) AS runs,
                    CASE state WHEN 'queued' THEN min(run_at) END AS oldest
                FROM unfinished GROUP BY lane, state
            ) counted JOIN lanes l ON l.id = lane GROUP BY connector, state",
        )
        .fetch_all(self.pool())
        .await?)
    }

    pub async fn skill_healths(&self) -> Result<Vec<SkillHealth>> {
        Ok(sqlx::query_as(
            "SELECT l.connector, l.instance, l.skill, h.succeeded_at AS last_success,
                h.failures, now(),
                CASE WHEN l.id IN (SELECT lane FROM schedules) THEN s.version END AS scheduled
            FROM lane_health h JOIN lanes l ON l.id = h.lane
            JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) AND s.active
                AND s.id <> $1
            JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance) AND i.enabled",
        )
        .bind(Skill::CHAT)
        .fetch_all(self.pool())
        .await?)
    }

    /// For a scheduled skill that has ever succeeded: the time since the first tick after that.
    pub async fn overdue_seconds(&self, skill_health: &SkillHealth) -> Result<Option<f64>> {
        let (Some(version), Some(success)) = (&skill_health.scheduled, skill_health.last_success)
        else {
            return Ok(None);
        };
        let due = self.definition(version).await?.skill.next_firing(success.0);
        Ok(due.map(|due| skill_health.now.0.duration_since(due).as_secs_f64().max(0.0)))
    }

    /// Every enabled instance, with whether [`Self::connection`] would call its login expired.
    pub async fn expired_logins(&self) -> Result<Vec<(Instance, bool)>> {
        let rows: Vec<(String, String, bool)> = sqlx::query_as(
            "SELECT i.connector, i.name, EXISTS (
                SELECT FROM connections n
                WHERE (n.connector, n.instance, n.status) = (i.connector, i.name, 'expired')
                    AND NOT EXISTS (
                    SELECT FROM credentials WHERE (owner, instance) = (i.connector, i.name)
                        AND name <> 'oauth/access' AND updated_at > n.checked_at))
            FROM instances i JOIN connectors c ON c.id = i.connector AND c.active WHERE i.enabled",
        )
        .fetch_all(self.pool())
        .await?;
        Ok(rows
            .into_iter()
            .map(|(connector, name, expired)| (Instance { connector, name }, expired))
            .collect())
    }

    /// Of the installation, and of each connector, skill and agent that has spent anything today.
    pub async fn allowances(&self) -> Result<Vec<Allowance>> {
        let spent: Vec<(String, i64, i64)> = sqlx::query_as(
            "SELECT scope, tokens, usd FROM daily_spend
                WHERE day = (now() AT TIME ZONE 'UTC')::date",
        )
        .fetch_all(self.pool())
        .await?;
        let budgets = self.budgets().await?;
        let mut limits = vec![budgets.of_installation()];
        for (scope, ..) in &spent {
            // What has been removed since has no limits any more.
            if let Some(id) = scope.strip_prefix("agent:") {
                let agent = self.agent(id).await.ok();
                limits.extend(agent.map(|agent| Budgets::of_agent(&agent)).map(|[_, day]| day));
            } else if let Some((instance, skill)) = scope.split_once('/')
                && let Ok(instance) = instance.parse::<Instance>()
                && let Ok(target) = self.target(&instance.skill(skill)).await
            {
                let [_, of_skill, of_connector] =
                    budgets.of_skill(&target.address, &target.definition);
                limits.extend([of_skill, of_connector]);
            }
        }
        let allowance = |limit: Limit| {
            let key = limit.scope.key();
            let row = spent.iter().find(|(scope, ..)| *scope == key);
            let (tokens, usd) = row.map_or((0, 0), |(_, tokens, usd)| (*tokens, *usd));
            Allowance { tokens, usd: Usd(usd), limit }
        };
        Ok(limits.into_iter().map(allowance).collect())
    }
}
