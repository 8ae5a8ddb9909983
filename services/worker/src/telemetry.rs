//! The logs, metrics and traces of attempts.

use std::time::Duration;

use errand_egress::Response;
use errand_store::{Address, Claimed, Signal, Store};
use metrics::{Counter, Histogram, counter, histogram};
use tracing::field::Empty;
use tracing::{Instrument, Span};

/// The metrics that every attempt at one lane adds to, which take a while to look up.
pub(crate) struct Meters {
    waits: Histogram,
    durations: Histogram,
    successes: Counter,
}

impl Meters {
    pub fn of(address: &Address) -> Self {
        let labels = [("connector", address.instance.connector.clone())];
        Self {
            waits: histogram!("errand_queue_wait_seconds", &labels),
            durations: histogram!("errand_attempt_duration_seconds", &labels),
            successes: attempts(address, "succeeded"),
        }
    }
}

/// Does an attempt's `work` with the run's id on every line that it logs, and in the run's trace.
pub(crate) async fn observe(meters: &Meters, run: &Claimed, work: impl Future<Output = ()>) {
    let (id, address) = (run.claim.run, &run.address);
    let waited = run.claimed_at.0.duration_since(run.run_at.0).as_secs_f64().max(0.0);
    meters.waits.record(waited);
    let in_logs = tracing::error_span!(target: "log_context", "run", %id, skill = %address);
    let in_trace = errand_store::continue_trace(run.trace.as_deref(), || {
        tracing::info_span!(
            target: "otel", "attempt",
            otel.name = format!("run {address}"),
            otel.kind = "consumer",
            otel.status_code = Empty,
            errand.run.id = %id,
            errand.connector = %address.instance,
            errand.skill = address.skill,
            errand.queue.wait_seconds = waited,
            errand.outcome = Empty,
        )
    });
    work.instrument(in_trace).instrument(in_logs).await;
}

/// For an attempt that has been committed.
pub(crate) fn report(
    meters: &Meters,
    run: &Claimed,
    outcome: &'static str,
    error: Option<String>,
    took: Duration,
) {
    let span = Span::current();
    span.record("errand.outcome", outcome);
    match error {
        // An error can quote a URL or a reply, so its text stays out of the trace.
        Some(error) => {
            span.record("otel.status_code", "error");
            tracing::warn!(?took, error, "{outcome}");
        }
        // There can be thousands a second, and the audit log has them all.
        None if run.no_io => tracing::debug!(?took, "{outcome}"),
        None => tracing::info!(?took, "{outcome}"),
    }
    match outcome {
        "succeeded" => meters.successes.increment(1),
        _ => attempts(&run.address, outcome).increment(1),
    }
    meters.durations.record(took);
}

/// Measures a request to a `provider` or a `model`, up to the start of its reply.
pub(crate) fn time_request<E>(
    run: &Claimed,
    to: &'static str,
    response: &Result<Response, E>,
    took: Duration,
) {
    let status = match response.as_ref().map(|response| response.status.as_u16()) {
        Ok(..300) => "2xx",
        Ok(300..400) => "3xx",
        Ok(429) => "429",
        Ok(400..500) => "4xx",
        Ok(_) => "5xx",
        Err(_) => "none",
    };
    let connector = run.address.instance.connector.clone();
    histogram!(
        "errand_request_duration_seconds",
        "connector" => connector, "to" => to, "status" => status
    )
    .record(took);
}

/// Prometheus sees no increase in a series that begins at 1, and so would miss a daily sync's run.
pub(crate) async fn start_counters_at_zero(store: Store) {
    let mut published = store.subscribe(Signal::Published);
    counter!("errand_rescued_runs_total").increment(0);
    loop {
        for (address, _) in store.catalog().await.unwrap_or_default() {
            for outcome in ["succeeded", "failed"] {
                attempts(&address, outcome).increment(0);
            }
            for name in
                ["errand_requests_total", "errand_throttles_total", "errand_model_tokens_total"]
            {
                counter!(name, "connector" => address.instance.connector.clone()).increment(0);
            }
        }
        if published.changed().await.is_err() {
            return;
        }
    }
}

fn attempts(address: &Address, outcome: &'static str) -> Counter {
    let (connector, skill) = (address.instance.connector.clone(), address.skill.clone());
    counter!(
        "errand_attempts_total",
        "connector" => connector, "skill" => skill, "outcome" => outcome
    )
}
