//! One attempt at a run, from its claim to its commit.
//!
//! The rarely taken branches are boxed, which keeps the future of an attempt small.

pub(crate) mod failure;
mod followers;
mod hooks;
pub(crate) mod ledger;
mod outage;
pub(crate) mod resume;
mod version;
pub(crate) mod write_order;

use std::time::Duration;

use errand_connector::skill::Op;
use errand_connector::{Definition, text};
use errand_runners::{Context, Done, Job, RunError, Suspended};
use errand_store::{Claimed, Completion, Error, LAST_SAVED, Transition};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use crate::Worker;
use crate::attempt::failure::{RetryState, uncertain};
use crate::attempt::resume::Start;
use crate::context::RunContext;
use crate::retry::{retry, retry_transient};
use crate::runtime::in_flight::{Interrupt, SlotGuard};
use crate::telemetry::{Meters, observe, report};

/// How long an attempt gets to save its progress when its worker stops, and when it times out.
const RELEASE_GRACE: Duration = Duration::from_secs(3);
const TIMEOUT_GRACE: Duration = Duration::from_secs(15);
/// How often a run is tried again because the database lacked the disk or memory for its commit.
const SHORTAGE_RETRIES: i32 = 2;
/// For the audit entry of an attempt that did not begin.
const NO_DETAIL: &str = "{}";

pub(crate) async fn handle(worker: &Worker, meters: &Meters, mut run: Claimed) {
    if run.is_outdated {
        Box::pin(version::refresh(worker, &mut run)).await;
    }
    let work = async {
        let mut slot = worker.in_flight.slot(run.claim);
        let (has_slot, began) = (slot.start().await, Instant::now());
        if !has_slot {
            let unstarted = completion((Transition::Unstarted, run.failures), NO_DETAIL.into());
            return Box::pin(commit(worker, meters, &run, unstarted, &mut slot, began)).await;
        }
        // Boxed, so that a run that waits for its commit keeps little memory.
        let completion = Box::pin(attempt(worker, &run, &mut slot)).await.unwrap_or_else(|error| {
            let retry_state = RetryState {
                failures: run.failures,
                attempts: 1,
                effect_happened: run.has_effect,
                // `failed` would invite a retry, which repeats the write.
                effect_in_doubt: run.has_effect,
                has_checkpointed: false,
            };
            Some(completion(retry_state.after(error, None, false), NO_DETAIL.into()))
        });
        if let Some(completion) = completion {
            commit(worker, meters, &run, completion, &mut slot, began).await;
        }
    };
    observe(meters, &run, std::pin::pin!(work)).await;
}

/// `None` if the run is no longer this worker's.
async fn attempt(
    worker: &Worker,
    run: &Claimed,
    slot: &mut SlotGuard<'_>,
) -> Result<Option<Completion>, RunError> {
    if run.approved_until.is_some_and(|until| run.started_at.0 > until.0) {
        return Err(RunError::Fail(
            "its approval expired before it could start; `errand runs retry` asks again".into(),
        ));
    }
    let definition = retry(|| worker.store.definition(&run.version)).await?;
    if definition.skill.has_inferred_write()
        && Box::pin(retry(|| worker.store.predates_inferred_op(run.claim.run))).await?
    {
        let transition =
            uncertain("an earlier release began this run, and took its write for a read");
        return Ok(Some(completion((transition, run.failures), NO_DETAIL.into())));
    }
    if definition.skill.op != Op::Read && Box::pin(hold(worker, run, &definition)).await? {
        return Ok(None);
    }
    let mut start = resume::start(&worker.store, run, &definition).await?;
    let job = job(worker, run, &definition, &mut start)?;
    let budget = definition.run_budget();
    let context = RunContext::new(worker, run, &definition, &job.config, start);
    context.outbound.recorder.inspect(|recorder| recorder.note_job(&job));
    let ended = work(&context, &job, slot, budget.timeout()).await;
    context.close_timeline(matches!(ended, Ok(Ok(_)))).await;
    // A resumed run finds the run that it called by a key in its progress.
    let is_always_found = context.ledger().awaited.is_some_and(|awaited| awaited.is_always_found);
    if !is_always_found
        && !matches!(ended, Err(Interrupt::Lost) | Ok(Err(Suspended { progress: Some(_), .. })))
    {
        Box::pin(context.abandon_call()).await;
    }
    let retry_state = context.ledger().retry_state(run.failures, budget.attempts());
    if let (Some(provider), Ok(ended)) = (&run.outage, &ended)
        && !retry_state.effect_in_doubt
    {
        Box::pin(context.conclude_probe(provider, ended.as_ref().err().map(|ended| &ended.stop)))
            .await;
    }
    let mut transition = match ended {
        Err(Interrupt::Lost) => {
            tracing::warn!("lost the lease; the run goes back to the queue");
            return Ok(None);
        }
        Err(interrupt) => on_interrupt(&context, retry_state, interrupt),
        Ok(Ok(done)) => (succeed(&context, &job, done).await?, run.failures),
        Ok(Err(suspended)) => Box::pin(on_error(&context, retry_state, suspended)).await,
    };
    if matches!(
        transition.0,
        Transition::Failed { .. } | Transition::Uncertain { .. } | Transition::Cancelled
    ) {
        Box::pin(context.abandon_call()).await;
    }
    if let Transition::Failed { error } | Transition::Uncertain { error } = &mut transition.0 {
        if context.is_resumable() {
            Box::pin(retry(|| worker.store.note_writes_covered(run.claim))).await.ok();
        }
        tokio::select! {
            _ = slot.interrupted() => {}
            _ = tokio::time::timeout(budget.timeout(), Box::pin(context.report_error(error))) => {}
        }
    }
    let uncounted_requests = context.outbound.traffic().uncounted_requests;
    Ok(Some(Completion { uncounted_requests, ..completion(transition, context.detail()) }))
}

/// Runs the skill until it ends, times out or is interrupted.
async fn work(
    context: &RunContext<'_>,
    job: &Job<'_>,
    slot: &mut SlotGuard<'_>,
    timeout: Duration,
) -> Result<Result<Done, Suspended>, Interrupt> {
    let mut work = std::pin::pin!(context.work(job));
    let (cut_short, grace) = tokio::select! {
        biased;
        interrupt = slot.interrupted() => match interrupt {
            Interrupt::Released => (Err(interrupt), RELEASE_GRACE),
            _ => return Err(interrupt),
        },
        ended = &mut work => return Ok(ended),
        suspended = overtime(context, timeout) => (Ok(Err(suspended)), TIMEOUT_GRACE),
    };
    let ended = tokio::select! {
        interrupt = slot.interrupted(), if cut_short.is_ok() => return Err(interrupt),
        ended = Box::pin(context.wind_down(work, grace)) => ended,
    };
    ended.map_or(cut_short, Ok)
}

fn on_interrupt(
    context: &RunContext<'_>,
    mut retry_state: RetryState,
    interrupt: Interrupt,
) -> (Transition, i32) {
    retry_state.effect_happened &= !context.is_resumable();
    let mut transition = retry_state.interrupted(interrupt);
    if let Transition::Released { progress } = &mut transition.0 {
        *progress = context.saver.latest();
    }
    transition
}

/// Returns the run to `awaiting_approval` if its write is no longer permitted, and says if it did.
async fn hold(worker: &Worker, run: &Claimed, definition: &Definition) -> Result<bool, RunError> {
    let store = &worker.store;
    if run.approved_until.is_some()
        || run.has_effect
        || retry(|| store.is_permitted(run.claim.run, definition)).await?
    {
        return Ok(false);
    }
    retry(|| store.ask_for_approval(run.claim)).await?;
    Ok(true)
}

async fn succeed(
    context: &RunContext<'_>,
    job: &Job<'_>,
    done: Done,
) -> Result<Transition, RunError> {
    let RunContext { worker, run, .. } = context;
    // A hook starts no `after` runs: they would have hooks of their own, without end.
    let followers = if run.followed && !run.is_in_hook() {
        Box::pin(followers::of(worker, run, &job.inputs, &done.result)).await?
    } else {
        Vec::new()
    };
    let (pass, writes) = (context.pass(), context.writes(done.commit).into());
    Ok(Transition::Succeeded { result: done.result, pass, writes, followers })
}

/// The transition for a suspended attempt, and the new count of failures.
async fn on_error(
    context: &RunContext<'_>,
    retry_state: RetryState,
    suspended: Suspended,
) -> (Transition, i32) {
    let error = suspended.stop.map_message(|message| context.secrets().in_messages.text(message));
    if let RunError::Expired(message) = &error {
        let (store, address) = (&context.worker.store, &context.run.address);
        store.note_refused_login(address, first_line(message)).await.ok();
    }
    let (saved, advanced) = context.progress_left(suspended.progress);
    let advanced = advanced || suspended.advanced;
    match error {
        RunError::Outage(outage) => {
            context.after_outage(retry_state, outage, saved, advanced).await
        }
        error => retry_state.after(error, saved, advanced),
    }
}

fn job<'a>(
    worker: &Worker,
    run: &Claimed,
    definition: &'a Definition,
    start: &mut Start,
) -> Result<Job<'a>, RunError> {
    fn decode<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, RunError> {
        serde_json::from_str(json)
            .map_err(|error| RunError::Fail(format!("the run's {what} cannot be read: {error}")))
    }
    Ok(Job {
        definition,
        instance: run.address.instance.to_string(),
        inputs: decode("inputs", &run.inputs)?,
        config: definition.manifest.config_with(&decode("settings", &run.config)?),
        payload: decode("payload", run.payload.as_deref().unwrap_or("null"))?,
        started_at: start.started_at.0,
        seed: worker.store.seed(run.claim.run, run.created_at),
        progress: start.progress.take(),
    })
}

async fn overtime(context: &RunContext<'_>, timeout: Duration) -> Suspended {
    let began = Instant::now();
    let deadline = || began + timeout + context.outbound.traffic().waited;
    while Instant::now() < deadline() {
        tokio::time::sleep_until(deadline()).await;
    }
    // Another attempt would pay for the same turns again, and end the same way.
    let error =
        if context.definition.skill.llm().is_some() { RunError::Fail } else { RunError::Retry };
    error(format!(
        "timed out after {}; if it needs longer, raise `budget.timeout`",
        text::spoken(timeout)
    ))
    .into()
}

fn completion((transition, failures): (Transition, i32), mut detail: String) -> Completion {
    if let Some(error) = transition.error() {
        let mut fields: Value = serde_json::from_str(&detail).unwrap_or_default();
        fields["error"] = first_line(error).into();
        detail = fields.to_string();
    }
    Completion { transition, failures, uncounted_requests: 0, detail }
}

fn first_line(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}

async fn commit(
    worker: &Worker,
    meters: &Meters,
    run: &Claimed,
    mut next: Completion,
    slot: &mut SlotGuard<'_>,
    began: Instant,
) {
    // If the database refuses the completion, the run ends with that error instead.
    for _ in 0..2 {
        let (event, error, detail) = (
            next.transition.event(),
            next.transition.error().map(str::to_owned),
            next.detail.clone(),
        );
        let refusal = match worker.committer.commit(run, next, slot).await {
            Ok(true) => return report(meters, run, event, error, began.elapsed()),
            Ok(false) => {
                return tracing::warn!(
                    "the run is no longer this worker's, so this attempt was not committed again"
                );
            }
            Err(refusal) => refusal,
        };
        tracing::error!(error = %refusal, "cannot commit");
        let error = format!("cannot commit: {refusal}");
        let is_retried = refusal.is_shortage()
            && run.failures < SHORTAGE_RETRIES
            && !Box::pin(has_effect(worker, run)).await;
        let transition = if is_retried {
            Transition::Retry { error, delay: Duration::ZERO, progress: Some(LAST_SAVED.into()) }
        } else if !matches!(refusal, Error::StagingLost) {
            Transition::Failed { error }
        } else if Box::pin(has_effect(worker, run)).await {
            uncertain(&error)
        } else {
            Transition::Retry { error, delay: Duration::ZERO, progress: None }
        };
        next = completion((transition, run.failures + i32::from(is_retried)), detail);
    }
}

async fn has_effect(worker: &Worker, run: &Claimed) -> bool {
    retry_transient(|| worker.store.has_effect(run.claim.run)).await.unwrap_or(true)
}
