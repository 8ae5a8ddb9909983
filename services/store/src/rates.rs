//! Permits for requests. `migrations/0004_rates.sql` explains the method.

use std::time::Duration;

use crate::claims::seconds;
use crate::{Claim, Error, Result, Store};

#[derive(Debug)]
pub enum Admission {
    Granted(Permit),
    Wait(Duration),
    /// The run has made all the requests that its budget allows.
    Spent,
}

#[derive(Debug)]
pub struct Permit {
    buckets: Vec<String>,
    numbers: Vec<i64>,
}

impl Store {
    /// Asks leave for one request. `pause_keys` stand for the credentials that it carries.
    pub async fn permit(
        &self,
        claim: Claim,
        most_requests: Option<u32>,
        pause_keys: &[String],
    ) -> Result<Admission> {
        let (verdict, wait, buckets, numbers): (String, Option<f64>, Option<_>, Option<_>) =
            sqlx::query_as("SELECT * FROM runs_permit($1, $2, $3, $4)")
                .bind(claim.run)
                .bind(claim.token)
                .bind(most_requests.map(u32::cast_signed))
                .bind(pause_keys)
                .fetch_one(self.pool())
                .await?;
        match verdict.as_str() {
            "granted" => Ok(Admission::Granted(Permit {
                buckets: buckets.unwrap_or_default(),
                numbers: numbers.unwrap_or_default(),
            })),
            "wait" => Ok(Admission::Wait(seconds(wait.unwrap_or_default()))),
            "spent" => Ok(Admission::Spent),
            _ => Err(Error::Fenced),
        }
    }

    /// Says that the provider has seen the request by now.
    pub async fn settle(&self, permit: &Permit) -> Result<()> {
        for (bucket, number) in permit.buckets.iter().zip(&permit.numbers) {
            // If a crash undoes this, the permit keeps its cautious estimate.
            sqlx::query(
                "UPDATE rate_permits SET spent_at = clock_timestamp() FROM set_config('synchronous_commit', 'off', true)
                WHERE (bucket, number) = ($1, $2)",
            )
            .bind(bucket).bind(number).execute(self.pool()).await?;
        }
        Ok(())
    }

    /// Holds back every request, on any worker, that names one of `keys`.
    pub async fn pause(&self, keys: &[String], duration: Duration) -> Result<()> {
        sqlx::query(
            "INSERT INTO rate_pauses AS p SELECT DISTINCT unnest($1), now() + $2 * interval '1 s' ORDER BY 1
            ON CONFLICT (key) DO UPDATE SET until = greatest(p.until, excluded.until)",
        )
        .bind(keys).bind(duration.as_secs_f64()).execute(self.pool()).await?;
        Ok(())
    }
}
