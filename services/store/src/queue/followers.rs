//! The skills that run `after` another, and what they are handed.

use std::collections::HashMap;

use serde_json::Value;
use sqlx::PgConnection;

use super::runs::runs_by_id;
use crate::{Address, NewRun, Result, RunId, Store};

/// A run that is queued by the commit of another's success.
#[derive(Clone)]
pub struct Follower {
    pub run: NewRun,
    /// Its payload is what the other stored, which only that commit can count.
    pub takes_counts: bool,
}

impl Store {
    /// The skills that run `after` this one. Each is of the instance with the same name if its
    /// connector has one, and else of the default instance.
    pub async fn followers(&self, address: &Address) -> Result<Vec<Address>> {
        Ok(sqlx::query_as(
            "SELECT DISTINCT f.connector, i.name AS instance, f.skill FROM followers f, LATERAL (
                SELECT name, enabled FROM instances
                WHERE connector = f.connector AND name IN ($2, '') ORDER BY name DESC LIMIT 1
            ) i
            WHERE (leader_connector, leader_skill) = ($1, $3) AND leader_instance IN ('*', $2)
                AND i.enabled
            ORDER BY 1, 3",
        )
        .bind(&address.instance.connector)
        .bind(&address.instance.name)
        .bind(&address.skill)
        .fetch_all(self.pool())
        .await?)
    }

    /// Each skill that runs `after` one which does not exist, with that one's name.
    pub async fn unled_followers(&self) -> Result<Vec<(String, String)>> {
        Ok(sqlx::query_as(
            "SELECT connector || '/' || skill,
                concat_ws('@', leader_connector, nullif(leader_instance, '*')) || '/' || leader_skill
            FROM followers f
            WHERE EXISTS (SELECT FROM instances WHERE connector = f.connector AND enabled)
                AND NOT EXISTS (
                    SELECT FROM skills s JOIN instances i USING (connector)
                    WHERE (s.connector, s.id) = (leader_connector, leader_skill) AND s.active
                        AND leader_instance IN ('*', i.name))
            ORDER BY 1, 2",
        )
        .fetch_all(self.pool())
        .await?)
    }
}

/// `connection` is in the transaction that has just ended the runs that they follow.
pub(super) async fn with_payloads(
    connection: &mut PgConnection,
    followers: Vec<Follower>,
) -> Result<Vec<NewRun>> {
    let counted = |follower: &Follower| follower.run.parent.filter(|_| follower.takes_counts);
    let ids: Vec<RunId> = followers.iter().filter_map(counted).collect();
    let leaders = if ids.is_empty() { Vec::new() } else { runs_by_id(connection, &ids).await? };
    let counts: HashMap<RunId, Value> =
        leaders.into_iter().map(|run| (run.id, run.into_counts())).collect();
    let filled = |follower: Follower| match counted(&follower).and_then(|id| counts.get(&id)) {
        Some(counts) => follower.run.carrying(counts),
        None => follower.run,
    };
    Ok(followers.into_iter().map(filled).collect())
}
