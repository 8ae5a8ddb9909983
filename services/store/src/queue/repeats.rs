//! Starting work again: a retry, a replay, or the same start twice. None repeats a write unless
//! the operator has been warned, and none overrules a rejection.

use errand_connector::skill::{Op, Skill};
use errand_connector::text::digest;

use super::decisions::wrong_state;
use super::enqueue::insert;
use crate::{
    Enqueued, Error, LAST_SAVED, NewRun, Result, Run, RunId, RunKind, State, Store, Trigger,
};

/// For how long after a start the same one counts as a duplicate, even if the first has ended.
const DOUBLE_START_SECONDS: f64 = 5.0;

/// How the operator asked for the retry or replay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Among many runs, so without having looked at this one.
    InBulk,
    Single,
    /// After the warning that it repeats a write.
    RepeatWrite,
}

#[must_use]
pub enum Repeat {
    Queued(Vec<RunId>),
    /// Nothing was done. The text says which write it would repeat.
    Warning(String),
}

/// What a run has left behind that tells whether it wrote.
#[derive(sqlx::FromRow)]
struct Evidence {
    replayed_as: Option<RunId>,
    has_effect: bool,
    /// Its only writes are those of the runs that its steps ran, which it finds again.
    wrote_only_by_steps: bool,
    is_rejected: bool,
    is_resolved: bool,
    predates_inferred_op: bool,
    lock_key: Option<String>,
    /// Whether its saved progress is past all of its writes. `None` if it has none.
    covers_writes: Option<bool>,
}

impl Evidence {
    fn may_have_written(&self, run: &Run, skill: &Skill) -> bool {
        let is_ruled_out =
            self.is_resolved && run.state == State::Failed && !skill.may_write_several_times();
        let is_unmarked = self.predates_inferred_op && skill.has_inferred_write();
        (self.has_effect || is_unmarked) && !is_ruled_out
    }
}

impl Store {
    /// Queues a run again under its old id, as the current version of its skill would be queued.
    /// A failed run goes on from its saved progress, unless its skill has changed.
    pub async fn retry(
        &self,
        id: RunId,
        origin: Trigger<'_>,
        intent: Intent,
        actor: &str,
    ) -> Result<Repeat> {
        let (run, evidence) =
            self.repeatable(id, "retried", &[State::Failed, State::Cancelled]).await?;
        if evidence.is_rejected && intent == Intent::InBulk {
            return Err(Error::Invalid(format!(
                "run {id} was rejected; to have it ask for approval again, retry it by itself"
            )));
        }
        let skill = &self.definition(&run.version).await?.skill;
        let new = self.prepare_again(&run, &evidence, origin).await?;
        let is_same = new.version == run.version && new.lock_key == evidence.lock_key;
        let covers_writes =
            evidence.covers_writes.filter(|_| is_same && run.state == State::Failed);
        let has_written = evidence.may_have_written(&run, skill);
        if intent != Intent::RepeatWrite && has_written && covers_writes != Some(true) {
            let how = match covers_writes {
                Some(_) => "it goes on from the last step or item that was saved",
                None if is_same => "it starts from the first step",
                None => "the skill or its settings have changed, so it starts from the first step",
            };
            return Ok(Repeat::Warning(format!(
                "run {id} may have made a write already, and a retry would send it again: {how}"
            )));
        }
        let progress = covers_writes.map(|_| self.seal_progress(id, LAST_SAVED));
        let keeps_effect = has_written && progress.is_some() && !evidence.wrote_only_by_steps;
        let retried: bool = sqlx::query_scalar("SELECT run_retry($1, $2, $3, $4, $5, $6, $7)")
            .bind(id)
            .bind(run.finished_at)
            .bind(new)
            .bind(progress)
            .bind(keeps_effect)
            .bind(intent == Intent::RepeatWrite && covers_writes != Some(true))
            .bind(actor)
            .fetch_one(self.pool())
            .await?;
        if !retried {
            return Err(changed_meanwhile(id));
        }
        Ok(Repeat::Queued(vec![id]))
    }

    /// Queues a webhook's delivery as a new run, which takes the old one's place.
    pub async fn replay(&self, id: RunId, intent: Intent, actor: &str) -> Result<Repeat> {
        use State::{Cancelled, Failed, Succeeded, Uncertain};
        let ended = [Succeeded, Failed, Cancelled, Uncertain];
        let (run, evidence) = self.repeatable(id, "replayed", &ended).await?;
        let payload = self.provenance(id).await?.1.filter(|_| run.kind == RunKind::Webhook);
        let payload = payload
            .ok_or_else(|| Error::Invalid(format!("run {id} is not a webhook's delivery")))?;
        if intent != Intent::RepeatWrite
            && let Some(warning) = self.replay_warning(&run, &evidence).await?
        {
            return Ok(Repeat::Warning(warning));
        }
        let origin = Trigger::Webhook { scheme: &format!("replay of {id}") };
        // An old delivery must not take the place of a newer one that waits.
        let new =
            self.prepare_again(&run, &evidence, origin).await?.undebounced().carrying(&payload);
        let mut transaction = self.pool().begin().await?;
        let replay = ids(insert(&mut transaction, &[new.undebounced()]).await?)[0];
        let replaced: bool = sqlx::query_scalar("SELECT run_replace($1, $2, $3, $4, $5)")
            .bind(id)
            .bind(run.finished_at)
            .bind(replay)
            .bind(intent == Intent::RepeatWrite)
            .bind(actor)
            .fetch_one(&mut *transaction)
            .await?;
        if !replaced {
            return Err(changed_meanwhile(id));
        }
        transaction.commit().await?;
        Ok(Repeat::Queued(vec![replay]))
    }

    /// Queues what a person asked for with a button, which may have been pressed twice.
    pub async fn start(&self, skill: &Skill, runs: Vec<NewRun>, intent: Intent) -> Result<Repeat> {
        let mut runs = Vec::from_iter(runs.into_iter().map(NewRun::undebounced));
        if intent == Intent::RepeatWrite || !skill.may_write() {
            return Ok(Repeat::Queued(ids(self.enqueue(&runs).await?)));
        }
        // The unique index on the key settles two starts that arrive together.
        for run in &mut runs {
            run.idempotency_key = Some(format!("start {}", digest(&run.inputs)));
        }
        let mut transaction = self.pool().begin().await?;
        sqlx::query(
            "UPDATE run_data r SET idempotency_key = NULL FROM unnest($1::new_run[]) new
            WHERE (r.lane, r.idempotency_key) = (new.lane, new.idempotency_key) AND (
                SELECT state = 'cancelled' AND NOT r.has_effect OR state <> 'uncertain'
                    AND abs(extract(epoch FROM now() - r.created_at)) > $2::float8
                FROM outcomes WHERE run = r.id)",
        )
        .bind(&runs)
        .bind(DOUBLE_START_SECONDS)
        .execute(&mut *transaction)
        .await?;
        let enqueued = insert(&mut transaction, &runs).await?;
        if let Some(Enqueued::Repeat(id)) =
            enqueued.iter().find(|run| matches!(run, Enqueued::Repeat(_)))
        {
            return Ok(Repeat::Warning(format!(
                "run {id} was started with the same inputs, and another would send its write again"
            )));
        }
        transaction.commit().await?;
        Ok(Repeat::Queued(ids(enqueued)))
    }

    async fn repeatable(
        &self,
        id: RunId,
        event: &str,
        allowed: &[State],
    ) -> Result<(Run, Evidence)> {
        let run = self.run(id).await?;
        let evidence = sqlx::query_as(
            "SELECT replayed_as, run_has_written(id) AS has_effect, is_rejected, is_resolved,
                predates_inferred_op, lock_key,
                run_has_written(id) AND NOT has_effect AS wrote_only_by_steps,
                (SELECT covers_writes FROM saved_progress WHERE run = id)
            FROM run_data WHERE id = $1",
        );
        let evidence: Evidence = evidence.bind(id).fetch_one(self.pool()).await?;
        if let Some(replay) = evidence.replayed_as {
            return Err(Error::Invalid(format!(
                "run {id} was replayed as run {replay}, so only that one can be {event}"
            )));
        }
        if !allowed.contains(&run.state) {
            return Err(wrong_state(&run, event, allowed));
        }
        Ok((run, evidence))
    }

    /// A rejected run needs approval again, whatever has been permitted since.
    async fn prepare_again(
        &self,
        run: &Run,
        evidence: &Evidence,
        origin: Trigger<'_>,
    ) -> Result<NewRun> {
        let target = self.fresh_target(&run.address).await?;
        let mut new = target.prepare(&self.inputs_to_retry(run, &target).await?, origin)?;
        if evidence.is_rejected {
            new.state = State::AwaitingApproval;
        }
        Ok(new)
    }

    /// A new run has new idempotency keys and new followers, so it repeats more than a retry does.
    async fn replay_warning(&self, run: &Run, evidence: &Evidence) -> Result<Option<String>> {
        let (id, skill) = (run.id, &self.definition(&run.version).await?.skill);
        if evidence.may_have_written(run, skill)
            || run.state == State::Uncertain
            || (run.state == State::Succeeded && skill.op != Op::Read)
            || (run.requests > 0 && skill.has_idempotent_write())
        {
            let made = if run.state == State::Succeeded { "has" } else { "may have" };
            return Ok(Some(format!(
                "run {id} {made} made a write already, and a replay would send it again"
            )));
        }
        let followers: Vec<(RunId, String, bool)> = sqlx::query_as(
            "WITH RECURSIVE family AS (
                SELECT id, version, has_effect FROM run_data WHERE id = $1
                UNION ALL
                SELECT r.id, r.version, r.has_effect
                FROM family JOIN run_data r ON r.parent = family.id
                    AND r.kind IN ('after', 'step')
            )
            SELECT * FROM family WHERE id <> $1",
        )
        .bind(id)
        .fetch_all(self.pool())
        .await?;
        for (follower, version, has_effect) in followers {
            if has_effect || self.definition(&version).await?.skill.op != Op::Read {
                return Ok(Some(format!(
                    "run {id} led to the write of run {follower}, and a replay would send it again"
                )));
            }
        }
        Ok(None)
    }
}

fn ids(enqueued: Vec<Enqueued>) -> Vec<RunId> {
    enqueued.into_iter().filter_map(Enqueued::id).collect()
}

fn changed_meanwhile(id: RunId) -> Error {
    Error::Invalid(format!("run {id} has just been retried or replayed"))
}
