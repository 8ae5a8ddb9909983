//! Keeps browsers from trying a wrong password until the site locks the account.

use crate::{Claim, Claimed, Result, Store};

impl Store {
    /// Whether `run` may type these credentials; `None` while another run is trying them. Once
    /// they have been refused, it may only if a person has asked for it since.
    ///
    /// A run's priority is of class 1 if it was started on demand or retried, and `run_at` says when. So of
    /// many runs that are retried together, only the first tries.
    pub async fn begin_site_login(
        &self,
        run: &Claimed,
        credentials: &[u8],
    ) -> Result<Option<bool>> {
        let (is_granted, is_refused): (bool, bool) = sqlx::query_as(
            "WITH granted AS (
                INSERT INTO site_logins AS l VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (connector, instance, fingerprint) DO UPDATE SET run = $4, claim = $5
                WHERE (l.run, l.claim) = ($4, $5) OR (
                    NOT claim_holds(l.run, l.claim)
                    AND (l.refused_at IS NULL OR l.refused_at > clock_timestamp() OR EXISTS (
                        SELECT FROM run_data WHERE id = $4 AND priority & 3 = 1
                            AND kind <> 'agent' AND run_at > l.refused_at)))
                RETURNING run
            )
            SELECT EXISTS (TABLE granted), EXISTS (
                SELECT FROM site_logins l
                WHERE (connector, instance, fingerprint) = ($1, $2, $3) AND refused_at IS NOT NULL
                    AND NOT claim_holds(l.run, l.claim))",
        )
        .bind(&run.address.instance.connector)
        .bind(&run.address.instance.name)
        .bind(self.fingerprint(credentials))
        .bind(run.claim.run)
        .bind(run.claim.token)
        .fetch_one(self.pool())
        .await?;
        Ok((is_granted || is_refused).then_some(is_granted))
    }

    pub async fn accept_site_login(&self, claim: Claim) -> Result<()> {
        let query = sqlx::query("DELETE FROM site_logins WHERE (run, claim) = ($1, $2)");
        query.bind(claim.run).bind(claim.token).execute(self.pool()).await?;
        Ok(())
    }

    pub async fn refuse_site_login(&self, claim: Claim) -> Result<()> {
        let query = sqlx::query(
            "UPDATE site_logins SET refused_at = clock_timestamp(), claim = NULL
            WHERE (run, claim) = ($1, $2)",
        );
        query.bind(claim.run).bind(claim.token).execute(self.pool()).await?;
        Ok(())
    }
}
