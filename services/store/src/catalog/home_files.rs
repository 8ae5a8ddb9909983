//! The files of a home that every process needs.

use crate::{Home, Result, Store};

impl Store {
    /// Publishes a file, or with `None` withdraws the one that this home published.
    pub async fn publish_file(&self, home: &Home, name: &str, content: Option<&str>) -> Result<()> {
        sqlx::query(
            "WITH put AS (
                INSERT INTO home_files AS f SELECT $1, $2, $3 WHERE $3::text IS NOT NULL
                ON CONFLICT (name) DO UPDATE SET home = $2, content = $3 WHERE f.content <> $3
                RETURNING 'published' AS event
            ), withdrawn AS (
                DELETE FROM home_files WHERE (name, home) = ($1, $2) AND $3 IS NULL
                RETURNING 'removed'
            )
            INSERT INTO audit (event, actor, detail)
            SELECT event, 'folder', json_build_object('file', $1)
            FROM (TABLE put UNION ALL TABLE withdrawn) done,
                -- It names the row, so that it is called only if something has changed.
                pg_notify('errand', CASE WHEN event IS NOT NULL THEN 'published' END)",
        )
        .bind(name)
        .bind(home.id)
        .bind(content)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    pub async fn home_file(&self, name: &str) -> Result<Option<String>> {
        let content = sqlx::query_scalar("SELECT content FROM home_files WHERE name = $1");
        Ok(content.bind(name).fetch_optional(self.pool()).await?)
    }

    /// The names of those that `home` published.
    pub async fn home_files(&self, home: &Home) -> Result<Vec<String>> {
        let names = sqlx::query_scalar("SELECT name FROM home_files WHERE home = $1");
        Ok(names.bind(home.id).fetch_all(self.pool()).await?)
    }
}
