//! `/healthz`, `/readyz` and `/metrics`.

use std::time::Duration;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use errand_store::{State as RunState, Store};
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use serde_json::{Value, json};

use crate::State;
use crate::error::Error;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
const DURATION_BUCKETS: [f64; 10] = [0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0];

/// Starts collecting this process's metrics. Labels hold only names from connector folders and
/// fixed words, never anything that a caller chose.
pub fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let handle = PrometheusBuilder::new().set_buckets(&DURATION_BUCKETS)?.install_recorder()?;
    describe_counter!("errand_attempts_total", "Attempts that ended, by outcome.");
    describe_histogram!(
        "errand_attempt_duration_seconds",
        "Time from an attempt's claim to its commit."
    );
    describe_counter!("errand_requests_total", "Requests sent to providers.");
    describe_counter!("errand_throttles_total", "Times that a provider asked for a rest.");
    describe_counter!(
        "errand_rescued_runs_total",
        "Runs taken back from workers that stopped answering."
    );
    describe_counter!("errand_scheduled_runs_total", "Runs that schedules made.");
    describe_counter!("errand_webhooks_total", "Webhook deliveries, by outcome.");
    describe_gauge!("errand_database_up", "Whether the database answered this scrape.");
    describe_gauge!("errand_runs", "Unfinished runs in the whole installation, by state.");
    describe_gauge!(
        "errand_queue_oldest_wait_seconds",
        "How long the oldest run that is due has waited."
    );
    describe_gauge!("errand_workers", "Live workers in the whole installation.");
    describe_gauge!("errand_mirror_stale_files", "Files that are behind the database.");
    // Samples pile up until something folds them into their buckets.
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(handle)
}

pub(crate) async fn health() -> Json<Value> {
    Json(json!({ "status": "alive" }))
}

pub(crate) async fn readiness(app: State) -> Result<Json<Value>, Error> {
    let obstacle = if app.options.stop.is_cancelled() {
        "stopping"
    } else if !app.options.published.is_cancelled() {
        "still publishing the connector folders"
    } else if !tokio::time::timeout(DATABASE_TIMEOUT, app.store.ping())
        .await
        .is_ok_and(|answer| answer.is_ok())
    {
        "the database does not answer"
    } else {
        return Ok(Json(json!({ "status": "ready" })));
    };
    Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, obstacle))
}

pub(crate) async fn metrics(app: State) -> impl IntoResponse {
    let measured = tokio::time::timeout(DATABASE_TIMEOUT, measure(&app.store))
        .await
        .is_ok_and(|measured| measured.is_ok());
    gauge!("errand_database_up").set(u8::from(measured));
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        app.options.metrics.render(),
    )
}

async fn measure(store: &Store) -> errand_store::Result<()> {
    let backlog = store.backlog().await?;
    let of = |state| backlog.iter().find(|backlog| backlog.state == state);
    for state in
        [RunState::Queued, RunState::AwaitingApproval, RunState::Running, RunState::Uncertain]
    {
        gauge!("errand_runs", "state" => state.name())
            .set(of(state).map_or(0, |backlog| backlog.runs) as f64);
    }
    gauge!("errand_queue_oldest_wait_seconds")
        .set(of(RunState::Queued).map_or(0.0, |backlog| backlog.oldest_seconds));
    gauge!("errand_workers").set(store.live_workers().await? as f64);
    gauge!("errand_mirror_stale_files").set(store.stale_files().await? as f64);
    Ok(())
}
