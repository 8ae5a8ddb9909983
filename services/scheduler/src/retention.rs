//! Prunes the change log, and old runs and audit entries if the operator has set how long to keep
//! them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use errand_store::{RunId, Store, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};

use crate::duty::repeat;
use crate::{Home, saved_head, seal};

const EVERY: Duration = Duration::from_secs(3600);
const CHANGES_EVERY: Duration = Duration::from_secs(60);
const JUMP_LASTS: Duration = Duration::from_secs(24 * 3600);
/// Between batches, so that a first pass over a long history leaves the database to the runs.
const BATCH_DELAY: Duration = Duration::from_millis(20);

/// How long history is kept.
#[derive(Debug, Clone, Copy, Default)]
pub enum Retention {
    #[default]
    Forever,
    For(Span),
}

impl Retention {
    /// The least is a week, because a run is also what tells a repeated delivery from a new one.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        let today = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        let is_allowed = |span: &Span| {
            let allowed = today.saturating_sub(100.years())..=today.saturating_sub(7.days());
            today.checked_sub(*span).is_ok_and(|then| allowed.contains(&then))
        };
        text.to_lowercase().parse().ok().filter(is_allowed).map(Self::For).ok_or_else(|| {
            format!("`{text}` is not from 7 days to 100 years; write it as 90d, 6mo, 2y or forever")
        })
    }

    /// The start of a day in UTC, so that the files in `_log/` go whole.
    fn cutoff(self, now: Timestamp) -> Option<Time> {
        let Self::For(span) = self else { return None };
        let then = now.to_zoned_datetime(TimeZone::UTC).checked_sub(span).ok()?;
        Some(Time(then.start_of_day().ok()?.timestamp()))
    }
}

/// This host's clock, which whoever controls the database cannot move. A jump forwards counts only
/// once it has lasted, since nothing that is pruned comes back.
#[derive(Default)]
struct CautiousClock(VecDeque<(Instant, Timestamp)>);

impl CautiousClock {
    fn read(&mut self, at: Instant, now: Timestamp) -> Timestamp {
        self.0.retain(|(then, _)| at - *then < JUMP_LASTS);
        self.0.push_back((at, now));
        let by_each = self.0.iter().filter_map(|(then, time)| time.checked_add(at - *then).ok());
        by_each.min().unwrap_or(now)
    }
}

pub(crate) async fn run(store: Store, home: Home, retention: Retention) {
    tokio::join!(prune_changes(store.clone()), prune_history(store, home, retention));
}

async fn prune_changes(store: Store) {
    let mut clock = CautiousClock::default();
    repeat("prune changes", None, async || {
        let now = clock.read(Instant::now(), Timestamp::now());
        while store.prune_changes(now).await? > 0 {
            tokio::time::sleep(BATCH_DELAY).await;
        }
        Ok(CHANGES_EVERY)
    })
    .await
}

async fn prune_history(store: Store, home: Home, retention: Retention) {
    let mut clock = CautiousClock::default();
    repeat("prune", None, async || {
        match retention.cutoff(clock.read(Instant::now(), Timestamp::now())) {
            Some(cutoff) => prune(&store, &home, cutoff).await,
            None => Ok(EVERY),
        }
    })
    .await
}

/// Prunes all that is due, and says when to look again.
async fn prune(store: &Store, home: &Home, cutoff: Time) -> anyhow::Result<Duration> {
    // Sealing reads the runs, for the feeds of domains.
    if !seal(store, home).await? {
        return Ok(BATCH_DELAY);
    }
    let (mut runs, mut next) = (0, Some(RunId(0)));
    while let Some(after) = next {
        let pruned;
        (pruned, next) = store.prune_runs(cutoff, after).await?;
        runs += pruned;
        tokio::time::sleep(BATCH_DELAY).await;
    }
    if runs > 0 {
        tracing::info!(runs, before = %cutoff.0, "pruned old runs");
    }
    match prune_audit(store, home, cutoff).await {
        Ok(0) => {}
        Ok(entries) => tracing::info!(entries, before = %cutoff.0, "pruned the audit log"),
        // Tampering is not transient, so a quick retry would only scan the runs again.
        Err(error) => tracing::error!("cannot prune the audit log: {error:#}"),
    }
    Ok(EVERY)
}

async fn prune_audit(store: &Store, home: &Home, cutoff: Time) -> anyhow::Result<i64> {
    if let Some(head) = saved_head(store, home).context("see `errand audit verify`")? {
        ensure!(
            store.chain_includes(&head).await?,
            "it does not pass through this home's head, so it is kept; see `errand audit verify`"
        );
    }
    let mut entries = 0;
    while let pruned @ 1.. = store.prune_audit(cutoff).await? {
        entries += pruned;
        tokio::time::sleep(BATCH_DELAY).await;
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_forwards_counts_only_after_a_day() {
        let (mut clock, began, start) =
            (CautiousClock::default(), Instant::now(), Timestamp::now());
        let mut hours_at = |hour: u32, ahead: u32| {
            let now = clock.read(began + EVERY * hour, start + EVERY * (hour + ahead));
            now.duration_since(start).as_hours()
        };
        assert_eq!([hours_at(0, 0), hours_at(1, 720), hours_at(23, 720)], [0, 1, 23]);
        assert_eq!([hours_at(24, 720), hours_at(25, 0)], [744, 25]);
    }

    #[test]
    fn a_slip_of_the_unit_is_refused_rather_than_obeyed() {
        for good in ["7d", "90 days", "12w", "6mo", "7Y", "Forever"] {
            Retention::parse(good).unwrap();
        }
        for bad in ["90", "6m", "6d", "0d", "-30d", "101y", "never"] {
            assert!(Retention::parse(bad).is_err(), "{bad}");
        }
    }
}
