//! Makes the runs of one turn, each linked to the run that caused it. What cannot be fired
//! becomes a failed run.

use std::collections::HashMap;
use std::sync::Arc;

use errand_connector::expr::{Scope, Variable};
use errand_connector::skill::RecordTrigger;
use errand_connector::{Invalid, Object, json};
use errand_store::{
    DueTrigger, Error, Instance, Lineage, NewRun, Result, RunId, SelectedChange, Store, Target,
    Trigger, continue_trace,
};
use serde_json::Value;

/// A few turns run at once, and each parses up to two records at a time.
const MAX_WEIGHT: usize = 64 << 20;

pub(super) struct RunMaker<'a> {
    store: &'a Store,
    due: &'a DueTrigger,
    trigger: &'a RecordTrigger,
    /// By the name of the instance.
    targets: HashMap<String, Arc<Target>>,
    lineages: HashMap<RunId, Lineage>,
}

impl<'a> RunMaker<'a> {
    pub fn new(store: &'a Store, due: &'a DueTrigger, trigger: &'a RecordTrigger) -> Self {
        Self { store, due, trigger, targets: HashMap::new(), lineages: HashMap::new() }
    }

    /// Reads what led to these runs.
    pub async fn look_up(&mut self, mut causes: Vec<RunId>) -> Result<()> {
        causes.retain(|run| !self.lineages.contains_key(run));
        causes.sort();
        causes.dedup();
        if !causes.is_empty() {
            let mut found = self.store.lineages(&causes).await?;
            for run in causes {
                self.lineages.insert(run, found.remove(&run).unwrap_or_default());
            }
        }
        Ok(())
    }

    pub async fn target(&mut self, listener: &str) -> Result<Arc<Target>> {
        if let Some(target) = self.targets.get(listener) {
            return Ok(target.clone());
        }
        let instance = Instance { connector: self.due.connector.clone(), name: listener.into() };
        let address = instance.skill(&self.due.skill);
        let mut target = self.store.target(&address).await?;
        // The cache may not have heard of an edit yet. A still later edit fails the turn's commit.
        if target.definition.version != self.due.version {
            target = self.store.fresh_target(&address).await?;
        }
        self.targets.insert(listener.into(), target.clone());
        Ok(target)
    }

    /// Whether the filter holds for each of these payloads, if one evaluation can tell for all.
    pub fn filter_in_bulk(&self, target: &Target, payloads: &[String]) -> Option<Vec<bool>> {
        if payloads.iter().map(|text| json::weight(text.as_bytes())).sum::<usize>() > MAX_WEIGHT {
            return None;
        }
        let changes: Option<Vec<Value>> = payloads.iter().map(|text| parse(text).ok()).collect();
        self.trigger.passes_each(&changes?, &target.event_scope())
    }

    /// Whether the filter holds for the change, unless that `is_known` already. A change that the
    /// skill itself led to is an error.
    pub fn admits(
        &self,
        target: &Target,
        change: &SelectedChange,
        is_known: bool,
    ) -> Result<bool, Invalid> {
        if !is_known
            && self.trigger.has_filter()
            && !self.trigger.passes(&scope_of(target, &change.payload)?)?
        {
            return Ok(false);
        }
        let lineage = self.lineage(change.run);
        match lineage.and_then(|lineage| lineage.since_trigger_of(&target.address)) {
            None => Ok(true),
            Some(skills) => Err(Invalid(format!(
                "trigger-loop: {0} feeds its own trigger on {1} ({2} → {0}), so this change does \
                not start it; leave out such changes with `record.on`, `fields` or `filter`",
                target.address,
                self.due.source(),
                skills.join(" → ")
            ))),
        }
    }

    /// The run for one change, or for one batch. `None` if its instance has been disabled or
    /// removed while the batch was filling.
    pub async fn of_changes(&mut self, changes: &[SelectedChange]) -> Result<Option<NewRun>> {
        let listener = &changes[0].listener;
        if !self.due.enabled_instances.contains(listener) {
            return Ok(None);
        }
        let target = self.target(listener).await?;
        let causes = changes.iter().filter_map(|change| change.run).collect();
        self.look_up(causes).await?;
        Ok(Some(self.make(&target, changes, None)))
    }

    pub fn refusal(&self, target: &Target, change: &SelectedChange, error: &Invalid) -> NewRun {
        self.make(target, std::slice::from_ref(change), Some(error))
    }

    pub async fn of_lost_changes(&mut self, count: i64) -> Result<NewRun> {
        let due = self.due;
        let Some(listener) = due.enabled_instances.first() else {
            return Err(Error::NotFound(format!("{} is disabled", due.connector)));
        };
        let error = Invalid(format!(
            "changes-lost: {count} changes to {} left the change log before this trigger read \
            them, so they never fire; it goes on with the later ones. Catch up from the records, \
            and keep a scheduler running",
            due.source()
        ));
        let origin = Trigger::Record { cause: None };
        Ok(self.target(listener).await?.refuse(&Object::new(), origin, &error))
    }

    fn make(&self, target: &Target, changes: &[SelectedChange], error: Option<&Invalid>) -> NewRun {
        let payloads: Vec<&str> = changes.iter().map(|change| change.payload.as_str()).collect();
        let payload = match self.trigger.batch {
            Some(_) => format!("[{}]", payloads.join(",")),
            None => payloads.concat(),
        };
        let inputs = match self.trigger.has_inputs() {
            true => scope_of(target, &payload).and_then(|scope| self.trigger.inputs(&scope)),
            false => Ok(Object::new()),
        };
        let cause = self.cause_of(changes);
        let span = continue_trace(self.lineage(cause).and_then(Lineage::trace), || {
            tracing::info_span!(
                target: "otel", "change",
                otel.name = format!("change {}", self.due.source()),
                errand.changes = changes.len() as i64,
            )
        });
        let (_entered, origin) = (span.enter(), Trigger::Record { cause });
        let run = match (inputs, error) {
            (inputs, Some(error)) => target.refuse(&inputs.unwrap_or_default(), origin, error),
            (Err(error), None) => target.refuse(&Object::new(), origin, &error),
            (Ok(inputs), None) => target
                .prepare(&inputs, origin)
                .unwrap_or_else(|error| target.refuse(&inputs, origin, &error)),
        };
        run.carrying_text(payload)
    }

    /// A run has one parent, and both guards against loops follow it. So of a batch's causes, this
    /// is one that an incident led to, or else the latest of those that most triggers led to.
    fn cause_of(&self, changes: &[SelectedChange]) -> Option<RunId> {
        changes.iter().filter_map(|change| change.run).max_by_key(|run| {
            let lineage = self.lineages.get(run);
            lineage.map(|lineage| (lineage.follows_an_incident(), lineage.triggered_runs()))
        })
    }

    fn lineage(&self, run: Option<RunId>) -> Option<&Lineage> {
        self.lineages.get(&run?)
    }
}

pub(super) fn parse(text: &str) -> Result<Value, Invalid> {
    json::from_slice(text.as_bytes(), MAX_WEIGHT).map_err(|error| {
        Invalid(format!(
            "`record.fields`, `filter` and `inputs` cannot read this change: {error}; keep less of \
            each record with `map`, or make smaller batches"
        ))
    })
}

fn scope_of(target: &Target, payload: &str) -> Result<Scope, Invalid> {
    Ok(target.event_scope().with(Variable::Payload, parse(payload)?))
}
