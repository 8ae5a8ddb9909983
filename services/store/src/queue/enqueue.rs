//! Enqueues runs. Every trigger goes through here.

use errand_connector::expr::Variable;
use errand_connector::skill::Caller;
use errand_connector::text::{digest, indexable};
use errand_connector::{Invalid, Object};
use jiff::Timestamp;
use serde_json::Value;
use sqlx::PgConnection;

use crate::batch::Batch;
use crate::catalog::needs_approval;
use crate::{Claimed, Lane, Result, RunId, State, Store, Target, Time, json};

/// In the database a lower priority goes first. A caller's priority moves a run by whole sets of
/// these classes; the first of a set is for runs that resume.
pub(super) const CLASSES: i32 = 4;
const ON_DEMAND: i32 = 1;
pub(super) const WEBHOOK: i32 = 2;
const SCHEDULED: i32 = 3;
/// What a run already waits for goes before anything else.
const CALLED: i32 = -1_000_000;

/// Who or what starts a run.
#[derive(Debug, Clone, Copy)]
pub enum Trigger<'a> {
    /// The operator at a command line on `host`, in `folder`.
    Command {
        actor: &'a str,
        host: &'a str,
        folder: &'a std::path::Path,
    },
    Api {
        actor: &'a str,
    },
    /// An agent, with its own token.
    Agent {
        actor: &'a str,
    },
    Webhook {
        scheme: &'a str,
    },
    /// A file in an inbox.
    Watch,
    After {
        run: RunId,
    },
    /// A change to a record, with the run that made it.
    Record {
        cause: Option<RunId>,
    },
    /// A run that waits for this one, as a tool or as a hook.
    Call {
        caller: &'a Claimed,
        is_hook: bool,
    },
    Schedule {
        tick: Timestamp,
        host: &'a str,
        folder: &'a std::path::Path,
    },
}

/// What started a run. Rules read this; the run's `actor` is only a label for people.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, sqlx::Type, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum RunKind {
    Operator,
    Agent,
    Webhook,
    Watch,
    After,
    Call,
    Step,
    Hook,
    Schedule,
    Incident,
    Record,
}

#[derive(Debug, Clone, sqlx::Type)]
#[sqlx(type_name = "new_run")]
pub struct NewRun {
    pub(super) lane: Lane,
    pub(crate) version: String,
    pub(crate) state: State,
    pub(super) priority: i32,
    actor: String,
    pub(crate) parent: Option<RunId>,
    pub(crate) inputs: String,
    payload: Option<String>,
    pub(crate) idempotency_key: Option<String>,
    pub(super) singleton: Option<String>,
    pub(crate) lock_key: Option<String>,
    pub(crate) needs: Option<String>,
    depth: i32,
    trace: Option<String>,
    is_attended: bool,
    pub(super) kind: RunKind,
    pub(super) is_awaited: bool,
    /// Why it fails at once.
    pub(super) error: Option<String>,
    id: Option<RunId>,
    pub(super) run_at: Option<Time>,
    pub(super) delay_seconds: Option<f64>,
    pub(super) key: Option<String>,
    pub(super) is_ordered: bool,
    pub(super) debounce_seconds: Option<f64>,
    pub(super) max_wait_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enqueued {
    New(RunId),
    /// An earlier run has the same idempotency key.
    Repeat(RunId),
    /// The schedule's previous run has not finished.
    Skipped,
}

impl Target {
    /// Checks the inputs, and decides the run's priority and whether it needs approval.
    pub fn prepare(&self, inputs: &Object, origin: Trigger) -> Result<NewRun, Invalid> {
        let skill = &self.definition.skill;
        if skill.runner.is_none() {
            return Err(Invalid(format!(
                "{} is guidance for agents; to run it, give it a `runner`",
                self.address
            )));
        }
        let (caller, host) = match origin {
            Trigger::Command { host, folder, .. } => (Caller::Operator { folder }, Some(host)),
            // A schedule's inputs come from the operator's folder and settings.
            Trigger::Schedule { host, folder, .. } => (Caller::Operator { folder }, Some(host)),
            _ => (Caller::Other, None),
        };
        let inputs = skill.check_inputs(inputs, caller)?;
        let scope = self.scope.clone().with(Variable::Input, inputs.clone());
        self.new_run(&inputs, origin, host, skill.exclusive_key(&scope)?)
            .under(&skill.queue, &scope)
    }

    /// A run that fails with `error` as it is made. It is for a trigger that has no caller to
    /// refuse, whose work would otherwise be dropped unseen.
    pub fn refuse(&self, inputs: &Object, origin: Trigger, error: &Invalid) -> NewRun {
        let folder = match origin {
            Trigger::Schedule { folder, .. } => Some(folder),
            _ => None,
        };
        let inputs = self.definition.skill.unchecked_inputs(inputs, folder);
        self.new_run(&inputs, origin, None, None).refused(&error.0)
    }

    fn new_run(
        &self,
        inputs: &Object,
        origin: Trigger,
        host: Option<&str>,
        exclusive: Option<String>,
    ) -> NewRun {
        let skill = &self.definition.skill;
        let (kind, priority, actor) = match origin {
            Trigger::Command { actor, .. } | Trigger::Api { actor } => {
                (RunKind::Operator, ON_DEMAND, actor.to_owned())
            }
            Trigger::Agent { actor } => (RunKind::Agent, ON_DEMAND, actor.to_owned()),
            Trigger::Webhook { scheme } => (RunKind::Webhook, WEBHOOK, format!("webhook:{scheme}")),
            Trigger::Watch => (RunKind::Watch, WEBHOOK, "watch".into()),
            Trigger::After { run } => (RunKind::After, WEBHOOK, format!("after:{run}")),
            Trigger::Record { cause } => {
                let actor = cause.map_or_else(|| "record".into(), |run| format!("record:{run}"));
                (RunKind::Record, WEBHOOK, actor)
            }
            Trigger::Call { caller, is_hook } if is_hook || caller.is_in_hook() => {
                (RunKind::Hook, CALLED, format!("hook:{}", caller.claim.run))
            }
            Trigger::Call { caller, .. } => {
                (RunKind::Call, CALLED, format!("run:{}", caller.claim.run))
            }
            Trigger::Schedule { tick, .. } => {
                (RunKind::Schedule, SCHEDULED, format!("schedule:{tick}"))
            }
        };
        let mut run = NewRun {
            priority,
            trace: crate::queue::trace::of_new_run(&self.address, &actor),
            kind,
            lock_key: exclusive.map(|key| format!("{} {key}", self.address.instance)),
            needs: host.filter(|_| skill.names_a_path(inputs)).map(|host| format!("host:{host}")),
            ..NewRun::new(self.lane, &self.definition.version, actor, inputs)
        };
        if needs_approval(skill.op, self.autonomy, self.is_trusted) {
            run.state = State::AwaitingApproval;
        }
        match origin {
            Trigger::After { run: parent } => run.parent = Some(parent),
            Trigger::Record { cause } => run.parent = cause,
            Trigger::Call { caller, .. } => {
                (run.parent, run.depth) = (Some(caller.claim.run), caller.depth + 1);
                // A model on a schedule would otherwise ask for the same approval again and again.
                run.singleton = run.needs_approval().then(|| digest(&run.inputs)[..32].to_owned());
            }
            Trigger::Schedule { tick, .. } => {
                let inputs = &digest(&run.inputs)[..32];
                (run.idempotency_key, run.singleton) =
                    (Some(format!("tick {tick} {inputs}")), Some(inputs.to_owned()));
            }
            _ => {}
        }
        run
    }
}

impl NewRun {
    /// An operator's run, with no options.
    pub(super) fn new(lane: Lane, version: &str, actor: String, inputs: &Object) -> Self {
        Self {
            lane,
            version: version.to_owned(),
            state: State::Queued,
            priority: ON_DEMAND,
            actor,
            inputs: json::text(inputs),
            kind: RunKind::Operator,
            error: None,
            parent: None,
            payload: None,
            idempotency_key: None,
            singleton: None,
            lock_key: None,
            needs: None,
            depth: 0,
            trace: None,
            is_attended: false,
            is_awaited: false,
            id: None,
            run_at: None,
            delay_seconds: None,
            key: None,
            is_ordered: false,
            debounce_seconds: None,
            max_wait_seconds: None,
        }
    }

    /// Makes it fail with `error` as it is made.
    pub(super) fn refused(self, error: &str) -> Self {
        Self { state: State::Queued, error: Some(error.replace('\0', "\u{fffd}")), ..self }
    }

    /// Of all runs of one skill with this key, only the first is made.
    pub fn once_for(self, key: Option<&str>) -> Self {
        Self { idempotency_key: key.map(stored_key), ..self }
    }

    /// For an id that was drawn from the runs' sequence, and handed out before the run was made.
    pub fn with_id(self, id: RunId) -> Self {
        Self { id: Some(id), ..self }
    }

    pub fn carrying(self, payload: &Value) -> Self {
        Self { payload: Some(json::text(payload)), ..self }
    }

    /// For a payload that is JSON already.
    pub fn carrying_text(self, payload: String) -> Self {
        Self { payload: Some(payload), ..self }
    }

    /// For a hook, whose inputs Errand itself has made.
    pub fn with_unchecked_inputs(self, inputs: &Value) -> Self {
        Self { inputs: inputs.to_string(), ..self }
    }

    /// For a caller who decides on it at once, so that its wait for approval is no incident.
    pub fn attended(self, is_attended: bool) -> Self {
        Self { is_attended, ..self }
    }

    /// For a caller who waits for the answer, so that it fails quickly in an outage. Nobody is
    /// still waiting by the time that someone else approves it.
    pub fn awaited(self, is_awaited: bool) -> Self {
        let is_awaited = is_awaited && (self.is_attended || !self.needs_approval());
        if is_awaited { Self { is_awaited, ..self.undebounced() } } else { self }
    }

    /// Makes it wait for approval, whatever its autonomy.
    pub fn held_for_approval(self) -> Self {
        Self { state: State::AwaitingApproval, ..self }
    }

    /// Only a worker that has `need` may claim it.
    pub fn needing(self, need: &str) -> Self {
        Self { needs: Some(need.to_owned()), ..self }
    }

    /// Whether `run` is this one, rather than another that had the same idempotency key.
    pub fn is_same_as(&self, run: &crate::Run) -> bool {
        self.version == run.version && self.has_inputs_of(run)
    }

    pub fn has_inputs_of(&self, run: &crate::Run) -> bool {
        self.inputs == json::text(&run.inputs)
    }

    pub fn needs_approval(&self) -> bool {
        self.state == State::AwaitingApproval
    }
}

/// An idempotency key as the database has it.
pub(super) fn stored_key(key: &str) -> String {
    format!("key {}", indexable(key))
}

impl Enqueued {
    pub fn id(self) -> Option<RunId> {
        match self {
            Self::New(id) | Self::Repeat(id) => Some(id),
            Self::Skipped => None,
        }
    }
}

impl Batch for NewRun {
    type Reply = Enqueued;

    fn bytes(&self) -> usize {
        self.inputs.len() + self.payload.as_ref().map_or(0, String::len)
    }

    async fn commit(store: &Store, runs: &[Self]) -> Result<Vec<Enqueued>> {
        let enqueue = || async {
            match runs {
                [run] if let Some(enqueued) = store.hand_off(run).await? => Ok(vec![enqueued]),
                _ => store.enqueue(runs).await,
            }
        };
        for _ in 1..crate::functions::TRIES {
            match enqueue().await {
                Err(error) if error.is_from_reinstall() => {}
                enqueued => return enqueued,
            }
        }
        enqueue().await
    }
}

impl Store {
    /// For a run that no schedule made, and which therefore cannot be skipped.
    pub async fn enqueue_one(&self, run: NewRun) -> Result<RunId> {
        Ok(self.enqueue(&[run]).await?[0].id().expect("only a schedule's run can be skipped"))
    }

    /// Returns once the runs are durable.
    pub async fn enqueue(&self, runs: &[NewRun]) -> Result<Vec<Enqueued>> {
        let enqueued = insert(&mut *self.pool().acquire().await?, runs).await?;
        // A worker in this process need not wait for the notification.
        self.announce("queued");
        Ok(enqueued)
    }
}

pub(crate) async fn insert(
    connection: &mut PgConnection,
    runs: &[NewRun],
) -> Result<Vec<Enqueued>> {
    let query = if runs.iter().any(|run| run.debounce_seconds.is_some()) {
        sqlx::query_as("SELECT * FROM runs_insert_debounced($1)")
    } else {
        sqlx::query_as("SELECT * FROM runs_insert($1)")
    };
    let rows: Vec<(Option<RunId>, bool)> = query.bind(runs).fetch_all(connection).await?;
    runs.iter().zip(rows).map(|(run, row)| enqueued(run, row)).collect()
}

/// Reads a row of `runs_insert`.
pub(super) fn enqueued(run: &NewRun, row: (Option<RunId>, bool)) -> Result<Enqueued> {
    match row {
        (Some(id), true) => Ok(Enqueued::New(id)),
        (Some(id), false) => Ok(Enqueued::Repeat(id)),
        (None, _) if run.singleton.is_some() => Ok(Enqueued::Skipped),
        // The run with that key was deleted just then.
        (None, _) => Err(sqlx::Error::RowNotFound.into()),
    }
}
