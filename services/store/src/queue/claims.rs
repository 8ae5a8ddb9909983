//! Claims runs, renews their leases, and rescues those of dead workers. See `sql/claim.sql`.

use std::time::Duration;

use sqlx::{FromRow, Row};
use uuid::Uuid;

use crate::{Address, Error, Lane, Result, RunId, RunKind, Store, Time};

/// The right to work on a run. Every write checks the token, so a worker that was given up for
/// dead can change nothing when it wakes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, sqlx::FromRow)]
pub struct Claim {
    #[sqlx(rename = "id")]
    pub run: RunId,
    #[sqlx(rename = "claim")]
    pub(crate) token: Uuid,
}

/// A run as it was claimed. Its JSON is still text, so that a bad value fails only its own run.
#[derive(Debug, Clone)]
pub struct Claimed {
    pub claim: Claim,
    pub address: Address,
    pub lane: Lane,
    pub version: String,
    pub kind: RunKind,
    /// How many runs wait for this one, each for the next.
    pub depth: i32,
    pub inputs: String,
    pub payload: Option<String>,
    /// The settings that the operator gave the instance.
    pub config: String,
    pub created_at: Time,
    /// By the logical clock: when what it carries first arrived, which a replay keeps.
    pub arrived_at: Time,
    /// By the logical clock: this claim.
    pub as_of: Time,
    /// When it became due.
    pub run_at: Time,
    pub started_at: Time,
    /// The database's time at this claim.
    pub claimed_at: Time,
    /// For a run that the operator approved: when it must have started by.
    pub approved_until: Option<Time>,
    pub failures: i32,
    pub has_effect: bool,
    /// Whether someone waits for its answer.
    pub is_awaited: bool,
    /// The provider for which the other runs of its lane are waiting.
    pub outage: Option<String>,
    /// Whether it has done nothing yet, and its skill has changed since it was queued.
    pub is_outdated: bool,
    pub no_io: bool,
    /// Whether no rate or pause stood in the way of a request at this claim.
    pub has_permit: bool,
    /// Whether some skill runs `after` this one.
    pub followed: bool,
    /// The `traceparent` under which it was queued.
    pub trace: Option<String>,
    pub(crate) progress: Option<Vec<u8>>,
}

impl Claimed {
    /// Whether it is a hook, or was called by one.
    pub fn is_in_hook(&self) -> bool {
        self.kind == RunKind::Hook
    }

    pub fn has_progress(&self) -> bool {
        self.progress.is_some()
    }

    /// Of its inputs and payload.
    pub fn bytes(&self) -> usize {
        self.inputs.len() + self.payload.as_ref().map_or(0, String::len)
    }

    /// About how much memory one parsed copy of its inputs, payload and progress takes.
    pub fn weight(&self) -> usize {
        // Progress is sealed, so it is taken to weigh what ordinary records do.
        const PROGRESS_FACTOR: usize = 20;
        let weight = |json: &String| errand_connector::json::weight(json.as_bytes());
        weight(&self.inputs)
            + self.payload.as_ref().map_or(0, weight)
            + self.progress.as_ref().map_or(0, Vec::len) * PROGRESS_FACTOR
    }
}

/// What a worker can take on.
#[derive(Debug, Clone, Copy)]
pub struct Room<'a> {
    pub worker: Uuid,
    pub slots: usize,
    /// How many of the slots are kept from skills under a rate that already have a run going.
    pub reserved: usize,
    pub no_io_slots: usize,
    /// Of inputs, payloads and progress. A claim stops after the run that reaches it.
    pub bytes: usize,
    pub no_io_bytes: usize,
    pub has: &'a [String],
    /// For a worker that is only there to do certain runs. Suspects must be named here.
    pub only: Option<&'a [RunId]>,
}

/// What one call of [`Store::claim`] took, and what it left.
#[derive(Debug)]
pub struct Claims {
    /// In the order in which they should start.
    pub runs: Vec<Claimed>,
    /// How long until a run that is waiting may become ready.
    pub wake_in: Option<Duration>,
    /// Whether runs that are due were left, for want of a slot, a lock or room in a budget.
    pub has_more: bool,
}

/// A claim that still holds.
#[derive(Debug, Clone, Copy, sqlx::FromRow)]
pub struct Renewal {
    #[sqlx(flatten)]
    pub claim: Claim,
    /// False if its lease could not be extended this time.
    pub is_renewed: bool,
    pub is_cancelled: bool,
}

/// What the runs of one claim have in common, and then the runs.
#[derive(sqlx::FromRow)]
pub(super) struct ClaimRow {
    token: Uuid,
    claimed_at: Time,
    as_of: Time,
    lane: Lane,
    #[sqlx(flatten)]
    address: Address,
    config: String,
    version: String,
    light: bool,
    followed: bool,
    outage: Option<String>,
    has_permit: bool,
    runs: Vec<RunRow>,
}

#[derive(sqlx::Type)]
#[sqlx(type_name = "claimed_run")]
struct RunRow {
    id: RunId,
    created_at: Time,
    run_at: Time,
    started_at: Option<Time>,
    arrived_at: Option<Time>,
    approved_until: Option<Time>,
    depth: i32,
    failures: i32,
    has_effect: bool,
    is_awaited: bool,
    /// `None` if it is the skill's current one.
    version: Option<String>,
    kind: RunKind,
    inputs: String,
    payload: Option<String>,
    progress: Option<Vec<u8>>,
    trace: Option<String>,
}

impl ClaimRow {
    pub(super) fn into_runs(mut self) -> impl Iterator<Item = Claimed> {
        self.runs.sort_unstable_by_key(|run| run.id);
        std::mem::take(&mut self.runs).into_iter().map(move |run| Claimed {
            claim: Claim { run: run.id, token: self.token },
            address: self.address.clone(),
            lane: self.lane,
            is_outdated: run.version.is_some()
                && run.progress.is_none()
                && !run.has_effect
                && run.approved_until.is_none(),
            version: run.version.unwrap_or_else(|| self.version.clone()),
            kind: run.kind,
            depth: run.depth,
            inputs: run.inputs,
            payload: run.payload,
            config: self.config.clone(),
            created_at: run.created_at,
            arrived_at: run.arrived_at.unwrap_or(run.created_at),
            as_of: self.as_of,
            run_at: run.run_at,
            started_at: run.started_at.unwrap_or(self.claimed_at),
            claimed_at: self.claimed_at,
            approved_until: run.approved_until,
            failures: run.failures,
            has_effect: run.has_effect,
            is_awaited: run.is_awaited,
            outage: self.outage.clone(),
            no_io: self.light,
            has_permit: self.has_permit,
            followed: self.followed,
            trace: run.trace,
            progress: run.progress,
        })
    }
}

impl Store {
    pub async fn claim(&self, room: &Room<'_>, lease: Duration) -> Result<Claims> {
        let mut connection = self.0.for_claims.acquire(self.pool()).await?;
        let mut rows = sqlx::query(
            "SELECT *, CASE WHEN token IS NOT NULL THEN (SELECT logical_now()) END AS as_of,
                extract(epoch FROM wake_at - clock_timestamp())::float8 AS wake_in
            FROM runs_claim($1, $2 * interval '1 s', $3, $4, $5, $6, $7)",
        )
        .bind(room.worker)
        .bind(lease.as_secs_f64())
        .bind([room.slots as i32, room.no_io_slots as i32])
        .bind(room.reserved as i32)
        .bind(room.has)
        .bind(room.only)
        .bind([room.bytes as i64, room.no_io_bytes as i64])
        .fetch_all(&mut *connection)
        .await?;
        let last = rows.pop().ok_or(sqlx::Error::RowNotFound)?;
        let mut runs = Vec::new();
        for row in rows {
            runs.extend(ClaimRow::from_row(&row)?.into_runs());
        }
        self.0.for_claims.keep(connection, runs.len());
        let wake_in = last.try_get::<Option<f64>, _>("wake_in")?.map(seconds);
        Ok(Claims { runs, wake_in, has_more: last.try_get("has_more")? })
    }

    /// Extends the leases of all the runs that a worker has in hand.
    pub async fn renew(&self, claims: &[Claim], lease: Duration) -> Result<Vec<Renewal>> {
        let (runs, tokens): (Vec<RunId>, Vec<Uuid>) =
            claims.iter().map(|claim| (claim.run, claim.token)).unzip();
        let renewals = sqlx::query_as("SELECT * FROM claims_renew($1, $2, $3 * interval '1 s')");
        let renewals = renewals.bind(runs).bind(tokens).bind(lease.as_secs_f64());
        Ok(renewals.fetch_all(&self.0.control).await?)
    }

    /// Requeues the runs whose leases have run out, and says how many there were.
    pub async fn rescue(&self) -> Result<i32> {
        let rescue = "SELECT CASE WHEN clock_is_checked() THEN runs_rescue() ELSE 0 END";
        Ok(sqlx::query_scalar(rescue).fetch_one(self.pool()).await?)
    }

    /// Ends the sessions of Errand's that have written, and have waited for longer than `lease` for
    /// their process to read the answer. Until it does they cannot commit, and keep their locks.
    pub async fn evict_stalled(&self, lease: Duration) -> Result<()> {
        sqlx::query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL)
            WHERE wait_event = 'ClientWrite' AND backend_xid IS NOT NULL
                AND abs(extract(epoch FROM now() - query_start)) > $1::float8
                AND application_name ^@ 'errand ' AND pg_get_userbyid(usesysid) = session_user
                AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())",
        )
        .bind(lease.as_secs_f64())
        .execute(&self.0.control)
        .await?;
        Ok(())
    }

    /// Records durably that a write is about to be sent, or that none was.
    /// The mark also goes on the models that called this one, which must not start over either.
    pub async fn mark_effect(&self, claim: Claim, has_effect: bool) -> Result<()> {
        // Without the lock, the mark could land on a run that the rescuer has just requeued.
        let marked = sqlx::query(
            "WITH RECURSIVE chain AS (
                SELECT id, parent, kind, true AS is_marked FROM run_data
                WHERE id = $1 AND claim_lock($1, $2)
                UNION ALL SELECT r.id, r.parent, r.kind, chain.kind = 'call'
                FROM chain JOIN run_data r ON r.id = chain.parent
                    AND chain.kind IN ('call', 'step') AND $3
            )
            UPDATE run_data SET has_effect = $3
            WHERE id = ANY (ARRAY(SELECT id FROM chain WHERE is_marked))",
        )
        .bind(claim.run)
        .bind(claim.token)
        .bind(has_effect)
        .execute(self.pool())
        .await?;
        if marked.rows_affected() > 0 { Ok(()) } else { Err(Error::Fenced) }
    }

    /// Gives the run the version and the inputs of `new`, and returns them, unless it would then
    /// need another lock than the one that it holds.
    pub async fn change_version(
        &self,
        claim: Claim,
        new: &crate::NewRun,
    ) -> Result<Option<(String, String)>> {
        Ok(sqlx::query_as(
            "UPDATE run_data SET version = $3, inputs = $4
            WHERE id = $1 AND claim_holds($1, $2) AND lock_key IS NOT DISTINCT FROM $5
                AND NOT predates_inferred_op
            RETURNING version, inputs",
        )
        .bind(claim.run)
        .bind(claim.token)
        .bind(&new.version)
        .bind(&new.inputs)
        .bind(&new.lock_key)
        .fetch_optional(self.pool())
        .await?)
    }

    /// Adds something that the operator should know to the run, once.
    pub async fn add_notice(&self, claim: Claim, text: &str) -> Result<()> {
        sqlx::query(
            "UPDATE run_data SET notices = notices || $3::text
            WHERE id = $1 AND claim_holds($1, $2) AND $3 <> ALL (coalesce(notices, '{}'))",
        )
        .bind(claim.run)
        .bind(claim.token)
        .bind(text)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    pub async fn has_effect(&self, run: RunId) -> Result<bool> {
        Ok(sqlx::query_scalar("SELECT has_effect FROM run_data WHERE id = $1")
            .bind(run)
            .fetch_one(self.pool())
            .await?)
    }
}

pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
