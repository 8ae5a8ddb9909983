//! Lets a run call a skill and wait for it. The call is a run, with its own budgets and approval.

use std::sync::Arc;
use std::time::Duration;

use errand_connector::Object;
use errand_connector::skill::Op;
use errand_runners::{Called, Context, OutagePolicy, RunError};
use errand_store::{Address, Decision, NewRun, Run, RunId, RunKind, State, Target, Trigger};
use tokio::time::Instant;

use crate::context::RunContext;
use crate::retry::retry;

pub(crate) const MAX_DEPTH: i32 = 4;
/// How often a caller checks whether the called run is still queued.
const POLL: Duration = Duration::from_secs(1);
/// How long a caller is parked for a held run. A release wakes it sooner.
const HOLD_POLL: Duration = Duration::from_mins(5);
/// After this a step's caller is parked.
const LONGEST_STEP_WAIT: Duration = Duration::from_secs(5);

/// How a caller waits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    /// To the end, and within its own timeout: a model, or the run of a hook.
    Whole,
    /// Briefly, since it can come back to the call.
    Step,
}

/// The called run that this attempt waits for.
#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub id: RunId,
    /// Whether the caller would find it again even if it had to start over.
    pub is_always_found: bool,
}

pub(crate) fn too_deep() -> String {
    format!("skills may call each other only {MAX_DEPTH} deep")
}

/// `skill` is of the caller's instance, and `connector/skill` of another.
pub(crate) fn address_of(name: &str, caller: &Address) -> Result<Address, RunError> {
    match name.contains('/') {
        true => name.parse().map_err(RunError::Fail),
        false => Ok(caller.instance.skill(name)),
    }
}

impl RunContext<'_> {
    pub(crate) async fn target(&self, name: &str) -> Result<Arc<Target>, RunError> {
        let address = address_of(name, &self.run.address)?;
        retry(|| self.worker.store.target(&address)).await
    }

    /// The run that a call of `target` would make, or why there can be none.
    pub(super) async fn prepare_call(
        &self,
        target: &Target,
        inputs: &Object,
    ) -> Result<Result<NewRun, String>, RunError> {
        if self.run.depth >= MAX_DEPTH {
            return Ok(Err(too_deep()));
        }
        let run = match target.prepare(inputs, Trigger::Call { caller: self.run, is_hook: false }) {
            Ok(run) => run,
            Err(invalid) => return Ok(Err(invalid.0)),
        };
        if retry(|| self.worker.store.is_blocked_by_caller(&run)).await? {
            return Ok(Err("it would wait for ever, since its caller holds its cursor, snapshot \
                or `queue.key`; give it one of its own"
                .into()));
        }
        Ok(Ok(run))
    }

    pub(crate) async fn call_skill(
        &self,
        name: &str,
        inputs: &Object,
        key: &str,
    ) -> Result<Called, RunError> {
        let (store, target) = (&self.worker.store, self.target(name).await?);
        let run = match self.prepare_call(&target, inputs).await? {
            Ok(run) => run,
            Err(refusal) => return Ok(Called::Failed(refusal)),
        };
        let (address, writes) = (&target.address, target.definition.skill.op != Op::Read);
        self.admit(writes).await?;
        let Some(run) = self.await_called(run, key, false).await? else {
            self.settle_effect(false).await?;
            return Ok(Called::AwaitsApproval(format!(
                "Not done yet: the same call of {address} already awaits the operator's approval."
            )));
        };
        if run.state == State::Uncertain {
            return Err(RunError::Fail(format!(
                "it called {address}, whose run {} is uncertain",
                run.id
            )));
        }
        // Even a skill that only reads may have called one that writes.
        let may_have_written = run.awaited_approval().is_some()
            || run.held_by.is_some()
            || (writes && run.state == State::Succeeded)
            || retry(|| store.has_written(run.id)).await?;
        self.settle_effect(may_have_written).await?;
        if let Some(id) = run.awaited_approval() {
            self.notice(&format!(
                "run {id} of {address} awaits approval: `errand runs approve {id}`"
            ))
            .await?;
            return Ok(Called::AwaitsApproval(format!(
                "Not done yet: run {id} awaits the operator's approval, and goes ahead on its own \
                once approved. Do not call it again."
            )));
        }
        Ok(match run.state {
            State::Succeeded => Called::Succeeded(run.into_answer_of(&target.definition.skill)),
            _ => Called::Failed(run.failure()),
        })
    }

    /// Queues `run` once for `key`, and waits for it. `None` if the same call awaits approval.
    pub(crate) async fn await_called(
        &self,
        run: NewRun,
        key: &str,
        is_always_found: bool,
    ) -> Result<Option<Run>, RunError> {
        let run = run.once_for(Some(key)).awaited(self.policy() == OutagePolicy::Fails);
        let (store, runs) = (&self.worker.store, [run]);
        let Some(id) = retry(|| store.enqueue(&runs)).await?[0].id() else { return Ok(None) };
        self.ledger().awaited = Some(Awaited { id, is_always_found });
        let run = self.wait_for_called(id, Patience::Whole).await?;
        // A caller that starts over would not find such a hook's run, so it is told instead.
        let can_park = is_always_found || run.kind != RunKind::Hook;
        let is_held = run.held_by.is_some();
        let parks = if is_held { can_park } else { run.waits_for_a_new_day() };
        if parks {
            // Park the caller too, rather than hold a slot for a day.
            self.settle_before_parking(id).await?;
            let delay = run.run_at.0.duration_since(jiff::Timestamp::now()).unsigned_abs();
            let delay = if is_held { HOLD_POLL } else { delay };
            let reason = run.waiting_for.unwrap_or_default();
            return Err(RunError::Wait { reason, delay, is_over_daily_budget: !is_held });
        }
        self.ledger().awaited = None;
        Ok(Some(run))
    }

    /// Gives the run when it has ended or will not soon, and lends it the caller's slot meanwhile.
    pub(super) async fn wait_for_called(
        &self,
        id: RunId,
        patience: Patience,
    ) -> Result<Run, RunError> {
        let (store, is_step) = (&self.worker.store, patience == Patience::Step);
        let needs = retry(|| store.unserved_needs(id)).await?.unwrap_or_default();
        if let Some(need) = needs.iter().find(|need| !crate::has_program(need)) {
            return Err(RunError::Fail(format!(
                "the run {id} that it called needs {}, which no worker has",
                errand_store::need_in_words(need)
            )));
        }
        let (_lent, since) = (self.worker.in_flight.lend(self.run.claim), Instant::now());
        loop {
            // Time that the called run spends queued does not count against the caller's timeout,
            // and for a step none of its time does.
            self.outbound.traffic().waited += POLL;
            let began = Instant::now();
            let run = retry(|| store.await_run(id, POLL)).await?;
            self.outbound.traffic().waited -= if is_step || run.state == State::Queued {
                POLL.saturating_sub(began.elapsed())
            } else {
                POLL
            };
            if !run.is_worth_awaiting() {
                return Ok(run);
            }
            if run.state == State::Queued
                && let Some(provider) = retry(|| store.outage_of(id)).await?
            {
                // The caller waits in the queue too, rather than hold a slot for days.
                if !is_step {
                    self.settle_before_parking(id).await?;
                }
                self.ledger().is_held = true;
                let cause = format!("{provider} is down, so the run {id} that it called waits");
                return Err(RunError::outage_of(provider, cause));
            }
            if is_step && since.elapsed() >= LONGEST_STEP_WAIT {
                return Ok(run);
            }
        }
    }

    async fn settle_before_parking(&self, called: RunId) -> Result<(), RunError> {
        let may_write = self.ledger().effect_in_doubt;
        self.settle_effect(may_write || retry(|| self.worker.store.has_written(called)).await?)
            .await
    }

    /// Cancels the called run when its caller gives up, and records whether it wrote, if known.
    pub(crate) async fn abandon_call(&self) {
        let (store, awaited) = (&self.worker.store, self.ledger().awaited.take());
        let Some(Awaited { id, is_always_found }) = awaited else { return };
        // An error is harmless: the run may have ended meanwhile.
        let actor = format!("run:{}", self.run.claim.run);
        retry(|| store.decide(id, Decision::Cancel, &actor)).await.ok();
        if let (Ok(run), Ok(has_effect), false) =
            (store.run(id).await, store.has_written(id).await, is_always_found)
            && (run.state == State::Cancelled || (has_effect && !self.ledger().effect_in_doubt))
        {
            self.settle_effect(has_effect).await.ok();
        }
    }
}
