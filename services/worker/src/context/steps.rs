//! Runs a skill for a step. Its run is found again by its key, so the caller may stop at any time.

use std::time::Duration;

use errand_connector::text::digest;
use errand_runners::{Context, OutagePolicy, RunError, SkillAnswer, SkillCall};
use errand_store::{Run, RunId, State, Target};

use super::calls::{Awaited, Patience};
use crate::context::RunContext;
use crate::retry::retry;

/// How long a caller is parked. The end of the run that it waits for wakes it sooner.
const PARKING: Duration = Duration::from_hours(1);

impl RunContext<'_> {
    pub(super) async fn run_step(&self, call: &SkillCall<'_>) -> Result<SkillAnswer, RunError> {
        let target = self.target(call.skill).await.map_err(|error| {
            error.map_message(|why| format!("a step cannot run `{}`: {why}", call.skill))
        })?;
        let (id, address) = (self.step_run(&target, call).await?, &target.address);
        self.ledger().awaited = Some(Awaited { id, is_always_found: true });
        let run = self.wait_for_called(id, Patience::Step).await?;
        if run.state.is_under_way() || run.state == State::AwaitingApproval {
            return Err(self.park_for(&run).await?);
        }
        self.ledger().awaited = None;
        let skill = &target.definition.skill;
        match run.state {
            State::Succeeded => {
                Ok(SkillAnswer { result: run.into_answer_of(skill), may_write: skill.may_write() })
            }
            State::Uncertain => Err(RunError::Fail(format!(
                "a step ran {address}, whose run {id} is uncertain; settle that with `errand runs \
                resolve {id}`, and then retry this run"
            ))),
            state => Err(RunError::Fail(format!(
                "a step ran {address}, whose run {id} ended {}: {}",
                state.name(),
                run.failure()
            ))),
        }
    }

    /// The run that an earlier attempt made for `call`, or else a new one.
    async fn step_run(&self, target: &Target, call: &SkillCall<'_>) -> Result<RunId, RunError> {
        let (store, caller) = (&self.worker.store, self.run);
        let place = format!("step {}", digest(format!("{} {}", call.seed, call.place)));
        let mut key = place.clone();
        while let Some(id) = retry(|| store.run_with_key(target.lane, &key)).await? {
            let run = retry(|| store.run(id)).await?;
            // The caller has been retried since this run let it down.
            let is_past = matches!(run.state, State::Failed | State::Cancelled)
                && run.finished_at.is_some_and(|ended| ended < caller.started_at);
            if !is_past {
                return Ok(id);
            }
            if retry(|| store.has_written(id)).await? {
                return Err(RunError::Fail(format!(
                    "a step ran {}, whose run {id} may have made a write already; retry or \
                    resolve that run, and then retry this one",
                    target.address
                )));
            }
            key = format!("{place} {id}");
        }
        let refused = |why| RunError::Fail(format!("a step cannot run {}: {why}", target.address));
        let new = self.prepare_call(target, &call.inputs).await?.map_err(refused)?;
        let is_awaited = self.policy() == OutagePolicy::Fails;
        let runs = [new.for_step().once_for(Some(&key)).awaited(is_awaited)];
        self.admit(false).await?;
        let made = retry(|| store.enqueue(&runs)).await?[0].id();
        made.ok_or_else(|| refused("its run was not queued".into()))
    }

    /// The error with which the caller gives up its slot until `run` has ended.
    async fn park_for(&self, run: &Run) -> Result<RunError, RunError> {
        let (id, address) = (run.id, &run.address);
        let needs_a_person = run.awaited_approval().is_some();
        if needs_a_person && self.outbound.recorder.is_some() {
            return Err(RunError::Fail(format!(
                "a recording cannot wait for the approval of {address}; give that standing \
                approval with `errand trust`, and record again"
            )));
        }
        retry(|| self.worker.store.park_for(self.run.claim, id, needs_a_person)).await?;
        Ok(match run.waiting_for.clone().filter(|_| run.waits_for_a_new_day()) {
            Some(reason) => {
                let delay = run.run_at.0.duration_since(jiff::Timestamp::now()).unsigned_abs();
                RunError::Wait { reason, delay, is_over_daily_budget: true }
            }
            None => {
                let reason = format!("run {id} of {address}");
                RunError::Wait { reason, delay: PARKING, is_over_daily_budget: false }
            }
        })
    }
}
