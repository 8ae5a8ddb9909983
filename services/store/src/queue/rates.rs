//! Permits for requests. `sql/rates.sql` explains the method.

use std::time::{Duration, Instant};

use crate::queue::claims::seconds;
use crate::{Claim, Error, Lane, Result, Store};

/// The database takes a permit to be spent within two seconds. This leaves one for the way there.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Admission {
    Granted(Permit),
    Wait(Duration),
    /// The run has made all the requests that its budget allows.
    Spent,
}

#[derive(Debug, Clone)]
pub struct Permit {
    buckets: Vec<String>,
    numbers: Vec<i64>,
    asked_at: Instant,
}

impl Permit {
    /// For a request that counts against no rate.
    pub fn unrated() -> Self {
        Self { buckets: Vec::new(), numbers: Vec::new(), asked_at: Instant::now() }
    }

    /// Whether a request sent now could arrive later than its rates have allowed for.
    pub fn is_stale(&self) -> bool {
        !self.buckets.is_empty() && self.asked_at.elapsed() > FRESH_FOR
    }
}

/// What a provider's `Retry-After` pauses.
#[derive(Debug)]
pub struct PauseKeys {
    /// Fingerprints of the credentials that a request carries.
    pub keys: Vec<String>,
    /// Whether every run of the skill has the same ones.
    pub are_the_lanes: bool,
}

impl Store {
    /// Asks for a permit for one request.
    pub async fn permit(
        &self,
        claim: Claim,
        most_requests: Option<u32>,
        pause: &PauseKeys,
    ) -> Result<Admission> {
        let verdict = sqlx::query_as("SELECT * FROM runs_permit($1, $2, $3, $4, $5)")
            .bind(claim.run)
            .bind(claim.token)
            .bind(most_requests.map(u32::cast_signed))
            .bind(&pause.keys)
            .bind(pause.are_the_lanes);
        admission(Instant::now(), verdict.fetch_one(self.pool()).await?)
    }

    /// Asks for a permit for a dry run's request, which counts against the rates as any other does.
    pub async fn permit_without_run(&self, lane: Lane, pause_keys: &[String]) -> Result<Admission> {
        let verdict = sqlx::query_as(
            "SELECT CASE WHEN retry_at IS NULL THEN 'granted' ELSE 'wait' END,
                extract(epoch FROM retry_at - clock_timestamp())::float8, buckets, numbers
                    FROM rate_take($1, $2, false)",
        );
        admission(Instant::now(), verdict.bind(lane).bind(pause_keys).fetch_one(self.pool()).await?)
    }

    /// Counts an unused permit from now on. `None` if its place has been given to another.
    pub async fn renew_permit(&self, permit: &Permit) -> Result<Option<Permit>> {
        let asked_at = Instant::now();
        for (bucket, number) in permit.buckets.iter().zip(&permit.numbers) {
            let renewed = sqlx::query(
                "UPDATE rate_permits SET (granted_at, spent_at) = (
                    SELECT now, now + interval '2 s' FROM clock_timestamp() now
                )
                WHERE bucket = (SELECT key FROM rate_buckets WHERE key = $1 FOR UPDATE)
                    AND number = $2",
            );
            if renewed.bind(bucket).bind(number).execute(self.pool()).await?.rows_affected() == 0 {
                return Ok(None);
            }
        }
        Ok(Some(Permit { asked_at, ..permit.clone() }))
    }

    /// Says that the provider has seen the request by now.
    pub async fn settle(&self, permit: &Permit) -> Result<()> {
        for (bucket, number) in permit.buckets.iter().zip(&permit.numbers) {
            // If a crash undoes this, the permit keeps its cautious estimate.
            sqlx::query(
                "UPDATE rate_permits SET spent_at = clock_timestamp()
                FROM set_config('synchronous_commit', 'off', true)
                WHERE (bucket, number) = ($1, $2)",
            )
            .bind(bucket)
            .bind(number)
            .execute(self.pool())
            .await?;
        }
        Ok(())
    }

    /// Holds back every request, on any worker, that names one of `keys`.
    pub async fn pause(&self, keys: &[String], duration: Duration) -> Result<()> {
        sqlx::query(
            "INSERT INTO rate_pauses AS p
            SELECT DISTINCT unnest($1::text[]), now() + $2 * interval '1 s'
            ORDER BY 1
            ON CONFLICT (key) DO UPDATE SET until = greatest(p.until, excluded.until)",
        )
        .bind(keys)
        .bind(duration.as_secs_f64())
        .execute(self.pool())
        .await?;
        Ok(())
    }
}

type Verdict = (String, Option<f64>, Option<Vec<String>>, Option<Vec<i64>>);

fn admission(asked_at: Instant, (verdict, wait, buckets, numbers): Verdict) -> Result<Admission> {
    match verdict.as_str() {
        "granted" => Ok(Admission::Granted(Permit {
            buckets: buckets.unwrap_or_default(),
            numbers: numbers.unwrap_or_default(),
            asked_at,
        })),
        "wait" => Ok(Admission::Wait(seconds(wait.unwrap_or_default()))),
        "spent" => Ok(Admission::Spent),
        _ => Err(Error::Fenced),
    }
}
