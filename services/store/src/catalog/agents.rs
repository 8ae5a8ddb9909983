//! Agents, as their homes published them, and their tokens.

use std::time::{Duration, Instant};

use errand_connector::Agent;
use sha2::{Digest, Sha256};

use crate::{Error, Result, Signal, Store};

/// Lets people, and secret scanners, tell what a token is.
const TOKEN_PREFIX: &str = "errand_agent_";

impl Store {
    pub async fn agent(&self, id: &str) -> Result<Agent> {
        let agent =
            self.home_file(&Agent::file(id)).await?.and_then(|source| Agent::parse(id, &source).0);
        agent.ok_or_else(|| {
            Error::NotFound(format!(
                "there is no agent `{id}`; write or mend {} in Errand's home",
                Agent::file(id)
            ))
        })
    }

    /// Each with the number of its tokens.
    pub async fn agents(&self) -> Result<Vec<(Agent, i64)>> {
        let rows: Vec<(String, String, i64)> = sqlx::query_as(
            "SELECT id, content, (SELECT count(*) FROM agent_tokens WHERE agent = id)
            FROM home_files, split_part(name, '/', 2) id WHERE name ^@ 'agents/' ORDER BY id",
        )
        .fetch_all(self.pool())
        .await?;
        Ok(rows
            .into_iter()
            .filter_map(|(id, source, tokens)| Some((Agent::parse(&id, &source).0?, tokens)))
            .collect())
    }

    /// `None` for a token that is unknown or revoked, or whose agent is gone.
    pub async fn agent_with(&self, token: &str) -> Result<Option<Agent>> {
        if !token.starts_with(TOKEN_PREFIX) {
            return Ok(None);
        }
        let digest = Sha256::digest(token).to_vec();
        if let Some(agent) = self.0.cache.agents.get(&digest) {
            return Ok(Some(agent));
        }
        // Listening is what ends a revoked token at once, rather than within the second.
        self.subscribe(Signal::Published);
        let read_at = Instant::now();
        let found: Option<(String, String)> = sqlx::query_as(
            "SELECT agent, content FROM agent_tokens
            JOIN home_files ON name = 'agents/' || agent || '/agent.yml' WHERE digest = $1",
        )
        .bind(&digest)
        .fetch_optional(self.pool())
        .await?;
        let agent = found.and_then(|(id, source)| Agent::parse(&id, &source).0);
        Ok(agent.inspect(|agent| self.0.cache.agents.keep(digest, read_at, agent.clone())))
    }

    pub async fn issue_token(&self, agent: &Agent, actor: &str) -> Result<String> {
        let token = format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 24]>()));
        sqlx::query(
            "WITH noted AS (
                INSERT INTO audit (event, actor, detail)
                VALUES ('token-issued', $3, json_build_object('agent', $2::text))
            )
            INSERT INTO agent_tokens (digest, agent) VALUES ($1, $2)",
        )
        .bind(&Sha256::digest(&token)[..])
        .bind(&agent.id)
        .bind(actor)
        .execute(self.pool())
        .await?;
        Ok(token)
    }

    /// Revokes all of an agent's tokens, and says how many there were.
    pub async fn revoke_tokens(&self, agent: &str, actor: &str) -> Result<u64> {
        let revoked = sqlx::query(
            "WITH revoked AS (DELETE FROM agent_tokens WHERE agent = $1 RETURNING agent)
            INSERT INTO audit (event, actor, detail)
            SELECT 'token-revoked', $2, json_build_object('agent', agent)
            FROM revoked, pg_notify('errand', 'published')",
        );
        Ok(revoked.bind(agent).bind(actor).execute(self.pool()).await?.rows_affected())
    }

    /// Counts `calls` against the agent's rate, or none of them, and says how long it must wait.
    pub async fn admit_agent(&self, agent: &Agent, calls: u32) -> Result<Option<Duration>> {
        let Some(rate) = agent.rate else { return Ok(None) };
        let wait: Option<f64> =
            sqlx::query_scalar("SELECT agent_take($1, $2, $3 * interval '1 s', $4)")
                .bind(agent.actor())
                .bind(rate.count.cast_signed())
                .bind(rate.period.as_secs_f64())
                .bind(calls.cast_signed())
                .fetch_one(self.pool())
                .await?;
        Ok(wait.map(crate::queue::claims::seconds))
    }
}
