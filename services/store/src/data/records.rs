//! Records and cursors, as people look at them.

use futures::{Stream, TryStreamExt};
use serde::Serialize;
use serde_json::Value;

use crate::{Error, Instance, Json, Result, RunId, Store, Time};

#[derive(Debug)]
pub struct RecordFilter {
    pub instance: Instance,
    pub dataset: Option<String>,
    pub key: Option<String>,
    pub limit: Option<i64>,
}

#[derive(Debug, sqlx::FromRow)]
pub struct StoredRecord {
    /// One line of JSON.
    pub body: String,
}

#[derive(Debug, Serialize, sqlx::FromRow, utoipa::ToSchema)]
pub struct Cursor {
    pub name: String,
    #[schema(value_type = Value)]
    pub value: Json,
    pub updated_at: Time,
}

impl Store {
    /// In the order of their files.
    pub fn records<'a>(
        &'a self,
        filter: &'a RecordFilter,
    ) -> impl Stream<Item = Result<StoredRecord>> + Unpin + 'a {
        sqlx::query_as(
            "SELECT r.body FROM collections c JOIN records r ON r.collection = c.id
            JOIN files f ON f.id = r.file
            WHERE (c.connector, c.instance) = ($1, $2) AND ($3::text IS NULL OR dataset = $3)
                AND ($4::text IS NULL OR key = $4)
            ORDER BY f.path, r.position LIMIT $5",
        )
        .persistent(false)
        .bind(&filter.instance.connector)
        .bind(&filter.instance.name)
        .bind(&filter.dataset)
        .bind(&filter.key)
        .bind(filter.limit)
        .fetch(self.pool())
        .map_err(Error::from)
    }

    pub async fn datasets(&self, instance: &Instance) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(
            "SELECT DISTINCT dataset FROM collections WHERE (connector, instance) = ($1, $2)
            ORDER BY 1",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .fetch_all(self.pool())
        .await?)
    }

    /// `None` if none was ever saved, and null if it was reset.
    pub async fn cursor(&self, instance: &Instance, name: &str) -> Result<Option<Value>> {
        let saved: Option<(Json, Option<Vec<u8>>)> = sqlx::query_as(
            "SELECT value, sealed FROM cursors WHERE (connector, instance, name) = ($1, $2, $3)",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(name)
        .fetch_optional(self.pool())
        .await?;
        Ok(match saved {
            Some((_, Some(sealed))) => serde_json::from_slice(
                &self.0.vault.root.open(&cursor_label(instance, name), &sealed)?,
            )
            .ok(),
            saved => saved.map(|(value, _)| value.0),
        })
    }

    /// Makes the next run a full one. A run that is under way would put the cursor back, so that
    /// is refused.
    pub async fn reset_cursor(&self, instance: &Instance, name: &str, actor: &str) -> Result<()> {
        let mut transaction = self.pool().begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext('errand claim'), 0)")
            .execute(&mut *transaction)
            .await?;
        let lock_key = format!("{instance} cursor {name}");
        let holder: Option<RunId> =
            sqlx::query_scalar("SELECT id FROM run_data WHERE holds_lock AND lock_key = $1")
                .bind(&lock_key)
                .fetch_optional(&mut *transaction)
                .await?;
        if let Some(run) = holder {
            return Err(Error::Invalid(format!(
                "run {run} is using the cursor {name}; wait for it, or cancel it"
            )));
        }
        sqlx::query(
            "WITH reset AS (
                UPDATE cursors SET value = 'null', sealed = NULL, updated_at = now()
                WHERE (connector, instance, name) = ($1, $2, $3)
            ), outdated AS (DELETE FROM saved_progress WHERE lock_key = $5)
            INSERT INTO audit (event, actor, connector, instance, detail)
            VALUES ('cursor-reset', $4, $1, $2, json_build_object('cursor', $3))",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(name)
        .bind(actor)
        .bind(&lock_key)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn cursors(&self, instance: &Instance) -> Result<Vec<Cursor>> {
        Ok(sqlx::query_as(
            "SELECT name, value, updated_at FROM cursors WHERE (connector, instance) = ($1, $2)
            ORDER BY name",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .fetch_all(self.pool())
        .await?)
    }
}

pub(crate) fn cursor_label(instance: &Instance, name: &str) -> String {
    format!("cursor {instance} {name}")
}
