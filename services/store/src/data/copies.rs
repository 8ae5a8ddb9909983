//! Tells a copy of one instance's dataset what has changed, and where each record now is.

use futures::{Stream, TryStreamExt};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Error, Instance, Result, Store};

/// A moment in the life of a dataset.
#[derive(Debug, Serialize, Deserialize, sqlx::FromRow)]
pub struct DatasetMark {
    instance: String,
    epoch: Option<Uuid>,
    /// In the feed.
    position: i64,
    /// Of the change at that position, unless it is pruned. It tells two histories apart, once
    /// Postgres itself has been taken back in time.
    logged_at: Option<String>,
    /// No record of the instance has a later position in its file.
    horizon: i64,
    confirmed_removals: i64,
}

/// A record as it is now. One that is gone has no path and no body.
#[derive(Debug, sqlx::FromRow)]
pub struct TouchedRecord {
    pub id: String,
    pub path: Option<String>,
    pub position: Option<i64>,
    pub key: Option<String>,
    pub body: Option<String>,
}

impl Store {
    pub async fn dataset_mark(&self, instance: &Instance, dataset: &str) -> Result<DatasetMark> {
        Ok(sqlx::query_as(
            "SELECT $2::text AS instance, f.epoch, coalesce(f.last_position, 0) AS position, (
                SELECT extract(epoch FROM logged_at)::text FROM change_batches
                WHERE feed = f.id AND last_position = f.last_position LIMIT 1
            ) AS logged_at, (
                SELECT coalesce(max(last_position), 0) FROM files
                WHERE (connector, instance) = ($1, $2) AND path >= 'data/' AND path < 'data0'
                    AND path <> instance_path($2, 'data/_meta.json')
            ) AS horizon, (
                SELECT coalesce(sum(confirmed_removals), 0) FROM collections
                WHERE (connector, instance, dataset) = ($1, $2, $3)
            ) AS confirmed_removals
            FROM (SELECT) one LEFT JOIN feeds f ON (f.connector, f.dataset) = ($1, $3)",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(dataset)
        .fetch_one(self.pool())
        .await?)
    }

    /// How many changes the log has since `mark`. `None` if a copy cannot go on from there.
    pub async fn count_changes(
        &self,
        instance: &Instance,
        dataset: &str,
        mark: &DatasetMark,
    ) -> Result<Option<i64>> {
        let count = sqlx::query_scalar(
            "WITH own AS MATERIALIZED (
                SELECT id, confirmed_removals FROM collections
                WHERE (connector, instance, dataset) = ($1, $2, $3)
            )
            SELECT (
                SELECT coalesce(sum(size), 0) FROM change_batches
                WHERE feed = f.id AND last_position > $5 AND collection IN (SELECT id FROM own))
            FROM feeds f WHERE (connector, dataset, epoch) = ($1, $3, $4)
                AND (SELECT sum(confirmed_removals) FROM own) = $7
                AND (pruned_through = $5 OR EXISTS (
                    SELECT FROM change_batches WHERE feed = f.id AND last_position = $5
                        AND extract(epoch FROM logged_at)::text = $6))",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(dataset)
        .bind(mark.epoch)
        .bind(mark.position)
        .bind(&mark.logged_at)
        .bind(mark.confirmed_removals)
        .fetch_optional(self.pool())
        .await?;
        Ok(count.filter(|_| mark.instance == instance.name))
    }

    /// The records that may have changed or moved since `mark`, from one snapshot.
    pub fn records_since<'a>(
        &'a self,
        instance: &'a Instance,
        dataset: &'a str,
        mark: DatasetMark,
        limit: i64,
    ) -> impl Stream<Item = Result<TouchedRecord>> + Unpin + 'a {
        sqlx::query_as("SELECT * FROM records_since($1, $2, $3, $4, $5, $6)")
            .bind(&instance.connector)
            .bind(&instance.name)
            .bind(dataset)
            .bind(mark.position)
            .bind(mark.horizon)
            .bind(limit)
            .fetch(self.pool())
            .map_err(Error::from)
    }
}
