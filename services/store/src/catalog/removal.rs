//! Removes connectors and instances, and finds the rows that they leave.

use errand_connector::Object;
use serde_json::Value;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;

use crate::{Decision, Error, Instance, Json, Result, RunId, Store};

/// What the database holds under a connector's name, whether or not it is published.
#[derive(Debug, sqlx::FromRow)]
pub struct Remains {
    /// Every instance that there has been.
    pub names: Vec<String>,
    pub credentials: Vec<String>,
    pub has_data: bool,
}

impl Store {
    pub async fn remains(&self, connector: &str) -> Result<Remains> {
        Ok(sqlx::query_as(
            "SELECT ARRAY(
                SELECT instance FROM lanes WHERE connector = $1
                UNION SELECT name FROM instances WHERE connector = $1
            ) AS names,
                ARRAY(
                    SELECT DISTINCT name FROM credentials WHERE owner = $1 ORDER BY 1
                ) AS credentials,
                EXISTS (SELECT FROM files WHERE connector = $1)
                    OR EXISTS (SELECT FROM memories WHERE connector = $1) AS has_data",
        )
        .bind(connector)
        .fetch_one(self.pool())
        .await?)
    }

    /// Where the connector of this name was fetched from when it was last enabled, unless another
    /// has been published since it was removed.
    pub async fn last_granted_source(&self, connector: &str) -> Result<Option<Value>> {
        let detail: Option<Json<Value>> = sqlx::query_scalar(
            "WITH granted AS (
                SELECT id, detail FROM audit WHERE connector = $1 AND event = 'granted'
                ORDER BY id DESC LIMIT 1
            ), removed AS (
                SELECT min(id) AS id FROM audit
                WHERE connector = $1 AND instance = '' AND event = 'uninstalled'
                    AND id > (SELECT id FROM granted)
            )
            SELECT detail FROM granted WHERE NOT EXISTS (
                SELECT FROM audit
                WHERE connector = $1 AND event = 'published' AND id > (TABLE removed)
            )",
        )
        .bind(connector)
        .fetch_optional(self.pool())
        .await?;
        Ok(detail.map(|mut detail| detail.0["source"].take()))
    }

    /// Each instance with the operator's settings, whether or not the connector is published.
    pub async fn saved_settings(&self, connector: &str) -> Result<Vec<(String, Object)>> {
        let rows: Vec<(String, Json<Object>)> =
            sqlx::query_as("SELECT name, config FROM instances WHERE connector = $1 ORDER BY name")
                .bind(connector)
                .fetch_all(self.pool())
                .await?;
        Ok(rows.into_iter().map(|(name, config)| (name, config.0)).collect())
    }

    /// Drops a named instance, and the holds and standing approvals of it or of the connector.
    pub async fn withdraw(&self, instance: &Instance, actor: &str) -> Result<()> {
        let delete = sqlx::query(
            "WITH named AS (
                DELETE FROM instances WHERE (connector, name) = ($1, $2) AND name <> ''
            ), held AS (DELETE FROM holds WHERE connector = $1 AND $2 IN ('', instance))
            DELETE FROM standing_approvals
            WHERE lane IN (SELECT id FROM lanes WHERE connector = $1 AND $2 IN ('', instance))",
        );
        self.remove(instance, delete, "uninstalled", actor).await
    }

    /// Cancels the unfinished runs, and gives those that a worker has yet to stop.
    pub async fn cancel_runs_of(&self, instance: &Instance, actor: &str) -> Result<Vec<RunId>> {
        let Instance { connector, name } = instance;
        let unfinished = sqlx::query_scalar(
            "SELECT run FROM unfinished
            WHERE lane IN (SELECT id FROM lanes WHERE connector = $1 AND $2 IN ('', instance))
                AND (state IN ('queued', 'awaiting_approval') OR state = 'running'
                    AND NOT (SELECT cancel_requested FROM run_data WHERE id = run))",
        );
        for id in unfinished.bind(connector).bind(name).fetch_all(self.pool()).await? {
            match self.decide(id, Decision::Cancel, actor).await {
                // It has just ended by itself.
                Err(Error::Invalid(_)) => {}
                decided => decided?,
            }
        }
        let running = sqlx::query_scalar(
            "SELECT run FROM running WHERE lease_until > now()
                AND lane IN (SELECT id FROM lanes WHERE connector = $1 AND $2 IN ('', instance))",
        );
        Ok(running.bind(connector).bind(name).fetch_all(self.pool()).await?)
    }

    /// Deletes all but the audit entries, the spend, and any login that connectors share.
    pub async fn purge(&self, instance: &Instance, actor: &str) -> Result<()> {
        self.remove(instance, sqlx::query("SELECT instance_purge($1, $2)"), "purged", actor).await
    }

    async fn remove(
        &self,
        instance: &Instance,
        delete: sqlx::query::Query<'static, Postgres, PgArguments>,
        event: &str,
        actor: &str,
    ) -> Result<()> {
        let Instance { connector, name } = instance;
        let mut transaction = self.pool().begin().await?;
        // Locks out publishing, which also rebuilds the lanes.
        sqlx::query("SELECT FROM connectors WHERE id = $1 FOR NO KEY UPDATE")
            .bind(connector)
            .execute(&mut *transaction)
            .await?;
        delete.bind(connector).bind(name).execute(&mut *transaction).await?;
        sqlx::query(
            "INSERT INTO audit (event, actor, connector, instance) VALUES ($1, $2, $3, $4)",
        )
        .bind(event)
        .bind(actor)
        .bind(connector)
        .bind(name)
        .execute(&mut *transaction)
        .await?;
        self.commit_catalog(transaction, connector).await
    }
}
