//! The picture of the page on which a browser's step failed.

use crate::{Claim, Result, RunId, Store};

impl Store {
    /// As a PNG.
    pub async fn screenshot(&self, run: RunId) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT png FROM screenshots WHERE run = $1");
        Ok(query.bind(run).fetch_optional(self.pool()).await?)
    }

    pub async fn has_screenshot(&self, run: RunId) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM screenshots WHERE run = $1)");
        Ok(query.bind(run).fetch_one(self.pool()).await?)
    }

    /// Replaces what an earlier attempt left, or with `None` removes it.
    pub async fn set_screenshot(&self, claim: Claim, png: Option<&[u8]>) -> Result<()> {
        sqlx::query(
            "WITH own AS (SELECT $1::bigint AS id WHERE claim_holds($1, $2)),
            removed AS (DELETE FROM screenshots WHERE run IN (TABLE own) AND $3::bytea IS NULL)
            INSERT INTO screenshots SELECT id, $3 FROM own WHERE $3 IS NOT NULL
            ON CONFLICT (run) DO UPDATE SET png = excluded.png",
        )
        .bind(claim.run)
        .bind(claim.token)
        .bind(png)
        .execute(self.pool())
        .await?;
        Ok(())
    }
}
