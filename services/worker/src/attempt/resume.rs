//! Decides whether an attempt goes on from saved progress, or starts a new pass.

use errand_connector::{Definition, text};
use errand_runners::RunError;
use errand_store::{Claimed, Pass, Store, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::write_order;
use crate::retry::retry;

pub(crate) const LOST_AFTER_WRITE: &str =
    "the run's progress was lost after it had made a write, so it cannot go on";

/// Where an attempt starts.
pub(crate) struct Start {
    pub pass: Pass,
    /// When the run began the work that this attempt is part of, which may be before a retry.
    pub started_at: Time,
    /// The runner's part of `saved`.
    pub progress: Option<Value>,
    pub saved: Option<Vec<u8>>,
}

/// It is stored as a list, in this order.
#[derive(Deserialize)]
struct Saved {
    pass: Pass,
    progress: Value,
    #[serde(default)]
    started_at: Option<Time>,
    #[serde(default)]
    basis: Option<String>,
}

pub(crate) fn encode(run: &Claimed, pass: Pass, started_at: Time, progress: Value) -> Vec<u8> {
    Value::from(vec![json!(pass), progress, json!(started_at), basis(run).into()])
        .to_string()
        .into_bytes()
}

/// Stands for the skill and the settings, which decide what a pass's pages mean.
fn basis(run: &Claimed) -> String {
    text::digest(format!("{} {}", run.version, run.config))
}

pub(super) async fn start(
    store: &Store,
    run: &Claimed,
    definition: &Definition,
) -> Result<Start, RunError> {
    if run.has_progress()
        && let Some(start) = Box::pin(resume(store, run, definition)).await?
    {
        return Ok(start);
    }
    if run.has_effect {
        return Err(RunError::Fail(LOST_AFTER_WRITE.into()));
    }
    let pass = write_order::new_pass(run, &definition.skill);
    Ok(Start { pass, started_at: run.started_at, progress: None, saved: None })
}

async fn resume(
    store: &Store,
    run: &Claimed,
    definition: &Definition,
) -> Result<Option<Start>, RunError> {
    let bytes = retry(|| store.progress(run)).await?;
    let Some(saved) = bytes.as_ref().and_then(|bytes| serde_json::from_slice::<Saved>(bytes).ok())
    else {
        return Ok(None);
    };
    // A run that has written, or whose steps' skills may have, cannot start again, so it goes on
    // under the new settings.
    let is_outdated = saved.basis.is_some_and(|saved| saved != basis(run));
    if is_outdated && saved.pass.is_saved && !run.has_effect && !definition.skill.runs_skills() {
        let notice = "the skill or its settings changed in mid-run, so it started again";
        retry(|| store.add_notice(run.claim, notice)).await?;
        return Ok(None);
    }
    let is_whole = retry(|| store.resume_pass(run.claim, saved.pass)).await?;
    Ok(is_whole.then(|| Start {
        pass: saved.pass,
        started_at: saved.started_at.unwrap_or(run.started_at),
        progress: Some(saved.progress),
        saved: bytes,
    }))
}
