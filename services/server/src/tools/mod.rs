//! Skills and stored data as agents' tools, whichever way the call comes in.

mod built_in;
mod changes;
mod data;
mod data_routes;
mod identity;
mod listing;
mod mcp;
mod offer;
mod paging;
pub(crate) mod parameters;
pub(crate) mod routes;
mod run_request;
mod runs;
mod search;
mod transports;

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use errand_connector::{Agent, DataAccess, Object};
use errand_query::{Filter, Sources};
use errand_store::{
    Address, Batcher, Enqueued, NewRun, Run, RunId, RunKind, Store, Target, Trigger,
};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

pub use self::listing::Tool;
pub use self::offer::{Format, Offer, View};
use crate::error::Error;

/// Each read of data can keep a core and a connection busy.
const READS_AT_ONCE: usize = 2;
/// Leaves connections for other work when one commit wakes many readers of a feed.
const FEED_READS_AT_ONCE: usize = 4;

/// Gives the stored data that a filter allows.
type OpenSources = fn(Store, Filter) -> Arc<dyn Sources>;

/// Who calls.
#[derive(Clone)]
pub enum Principal {
    /// May call and read everything, under this name in the audit log. Approvals still apply.
    Operator(String),
    Agent(Box<Agent>),
}

#[derive(Clone)]
pub struct Tools {
    store: Store,
    /// Calls that arrive together share one commit.
    enqueuer: Batcher<NewRun>,
    sources: OpenSources,
    reads: Arc<Semaphore>,
    feed_reads: Arc<Semaphore>,
    stop: CancellationToken,
    /// Receives each awaited run, in a process that may have to execute it itself.
    run_sender: Option<UnboundedSender<RunId>>,
}

impl Principal {
    fn actor(&self) -> String {
        match self {
            Self::Operator(actor) => actor.clone(),
            Self::Agent(agent) => agent.actor(),
        }
    }

    fn data(&self) -> DataAccess {
        match self {
            Self::Operator(_) => DataAccess::all(),
            Self::Agent(agent) => agent.data.clone(),
        }
    }

    fn may_call(&self, address: &Address) -> bool {
        let Self::Agent(agent) = self else { return true };
        agent.may_call(&address.instance.connector, &address.instance.name, &address.skill)
    }

    fn prepare(
        &self,
        target: &Target,
        inputs: &Object,
        key: Option<&str>,
    ) -> Result<NewRun, Error> {
        let actor = &self.actor();
        let Self::Agent(_) = self else {
            return Ok(target.prepare(inputs, Trigger::Api { actor })?.once_for(key));
        };
        // Keys are per agent, so that guessing one cannot fetch another's result.
        let key = key.map(|key| format!("{actor}\n{key}"));
        Ok(target.prepare(inputs, Trigger::Agent { actor })?.once_for(key.as_deref()))
    }
}

fn key_reused(id: RunId) -> Error {
    Error::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        format!("run {id} had this idempotency key and other inputs; use a new key"),
    )
}

impl Tools {
    pub fn new(
        store: Store,
        sources: OpenSources,
        stop: CancellationToken,
        run_sender: Option<UnboundedSender<RunId>>,
    ) -> Self {
        let (enqueuer, reads) = (Batcher::new(store.clone()), Semaphore::new(READS_AT_ONCE).into());
        let feed_reads = Semaphore::new(FEED_READS_AT_ONCE).into();
        Self { store, enqueuer, sources, reads, feed_reads, stop, run_sender }
    }

    /// Queues a run. `key` is an idempotency key.
    async fn call(
        &self,
        principal: &Principal,
        address: &Address,
        inputs: &Object,
        key: Option<&str>,
    ) -> Result<RunId, Error> {
        let target = self.target(principal, address).await?;
        let run = principal.prepare(&target, inputs, key)?;
        self.charge(principal, 1).await?;
        self.submit(run.awaited(true)).await
    }

    async fn target(&self, principal: &Principal, address: &Address) -> Result<Arc<Target>, Error> {
        // Checked before the lookup, so that the answer does not reveal which skills exist.
        if !principal.may_call(address) {
            return Err(Error::new(
                StatusCode::FORBIDDEN,
                format!("{address} is not among this agent's skills"),
            ));
        }
        Ok(self.store.target(address).await?)
    }

    /// Counts all of `calls` against an agent's rate, or none.
    async fn charge(&self, principal: &Principal, calls: u32) -> Result<(), Error> {
        let Principal::Agent(agent) = principal else { return Ok(()) };
        if let Some(rate) = agent.rate.filter(|rate| calls > rate.count) {
            let advice = format!(
                "this agent's `rate` never allows {calls} runs at once; send at most {}",
                rate.count
            );
            return Err(Error::new(StatusCode::TOO_MANY_REQUESTS, advice));
        }
        match self.store.admit_agent(agent, calls).await? {
            Some(wait) => Err(Error::too_soon("this agent's `rate` budget is used up", wait)),
            None => Ok(()),
        }
    }

    async fn submit(&self, run: NewRun) -> Result<RunId, Error> {
        match self.enqueuer.submit(run.clone()).await? {
            Enqueued::Repeat(id)
                if !run.is_debounced() && !run.has_inputs_of(&self.store.run(id).await?) =>
            {
                Err(key_reused(id))
            }
            enqueued => Ok(enqueued.id().expect("only a schedule's run can be skipped")),
        }
    }

    /// The run once it has ended, or as it is after `timeout`. An agent sees only its own runs.
    async fn outcome(
        &self,
        principal: &Principal,
        id: RunId,
        timeout: Duration,
    ) -> Result<Run, Error> {
        let mut watched = self.store.watch_run(id).await?;
        if !self.may_see(principal, &watched.run).await? {
            return Err(Error::new(StatusCode::NOT_FOUND, format!("this agent has no run {id}")));
        }
        if let Some(run_sender) = &self.run_sender
            && watched.run.is_worth_awaiting()
        {
            run_sender.send(id).ok();
        }
        let timeout = if watched.run.is_due_within(timeout) { timeout } else { Duration::ZERO };
        // A server that is stopping answers with the run as it was.
        self.stop.run_until_cancelled(watched.wait(timeout)).await.transpose()?;
        let mut run = watched.run;
        if !principal.may_call(&run.address) {
            (run.result, run.error, run.files) = (None, None, Vec::new());
        }
        Ok(run)
    }

    async fn may_see(&self, principal: &Principal, run: &Run) -> Result<bool, Error> {
        let Principal::Agent(agent) = principal else { return Ok(true) };
        if run.kind == RunKind::Agent && run.actor == agent.actor() {
            return Ok(principal.may_call(&run.address));
        }
        // It may also see the state of a run that one of its own called, but not the result.
        let callers = self.store.callers(run.id).await?;
        Ok(callers
            .iter()
            .any(|caller| caller.agent() == Some(&agent.id) && principal.may_call(&caller.address)))
    }
}
