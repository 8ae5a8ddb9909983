//! Keeps a delayed delivery or import from overwriting data that arrived after it.

use std::collections::BTreeSet;

use errand_connector::expr::Variable;
use errand_connector::skill::Runner;
use errand_connector::{Change, Changes, Skill};
use errand_runners::RunError;
use errand_store::{Claim, Claimed, Pass, RunKind, Store};

use crate::retry::retry;

/// The writes of a delivery or an import are dated by its arrival, and others by their claim.
pub(crate) fn new_pass(run: &Claimed, skill: &Skill) -> Pass {
    if is_dated(run, skill) { Pass::of_event(run.arrived_at) } else { Pass::new(run.as_of) }
}

/// Whether the run's records come from its payload or file, rather than from a fresh read.
fn is_dated(run: &Claimed, skill: &Skill) -> bool {
    let has_no_other_source = match &skill.runner {
        Some(Runner::Store(_) | Runner::Import(_)) => return true,
        Some(Runner::Subprocess(subprocess)) => !subprocess.network,
        Some(Runner::Llm(llm)) => !llm.makes_requests && !skill.may_write(),
        _ => false,
    };
    let mut selectors = skill
        .record_blocks()
        .flat_map(|records| records.each.iter().chain(&records.map).chain(&records.remove));
    matches!(run.kind, RunKind::Webhook | RunKind::Record)
        && (has_no_other_source || selectors.any(|selector| selector.reads(Variable::Payload)))
}

/// The files that a run would replace, but that a later arrival has replaced already.
#[derive(Default)]
pub(crate) struct LaterFiles(BTreeSet<String>);

impl LaterFiles {
    /// Removes the writes to those files from `changes`.
    pub async fn spare(
        &mut self,
        store: &Store,
        claim: Claim,
        pass: Pass,
        changes: &mut Changes,
    ) -> Result<(), RunError> {
        let cleared = &changes.cleared;
        if !cleared.is_empty() {
            for path in retry(|| store.files_written_later(claim.run, pass, cleared)).await? {
                let notice = format!("{path} stays as a later run left it");
                retry(|| store.add_notice(claim, &notice)).await?;
                self.0.insert(path);
            }
        }
        changes.cleared.retain(|path| !self.0.contains(path));
        changes
            .records
            .retain(|change| !matches!(change, Change::Put { path, .. } if self.0.contains(path)));
        changes.document.take_if(|document| self.0.contains(&document.path));
        Ok(())
    }
}
