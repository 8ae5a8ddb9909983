//! Errand's table of runs as an apalis backend: a channel that the fetcher fills.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use apalis::prelude::{
    Backend, Data, Identity, ParallelizeExt, RandomId, Task, TaskBuilder, TaskId, WorkerBuilder,
    WorkerContext, WorkerError,
};
use apalis_core::backend::BackendConfig;
use apalis_core::backend::finalize::Ephemeral;
use errand_store::{Claimed, Store};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::telemetry::Meters;
use crate::{Worker, attempt};

/// A task costs about as much as a small run that does no I/O, so those share one.
const GROUP_RUNS: usize = 100;
const SMALL_BYTES: usize = 16 << 10;

/// Runs of one lane, at least one.
type Group = Vec<Claimed>;

/// Starts runs. The backend ends when every copy is dropped and the last attempt is over.
#[derive(Clone)]
pub(crate) struct Starter {
    store: Store,
    groups: UnboundedSender<Group>,
}

impl Starter {
    pub fn start(&self, runs: impl IntoIterator<Item = Claimed>) {
        let mut runs = runs.into_iter().peekable();
        while let Some(first) = runs.next() {
            let most = if self.never_blocks(&first) { GROUP_RUNS } else { 1 };
            let mut group = vec![first];
            while group.len() < most
                && let Some(run) = runs.next_if(|run| is_alike(run, &group[0]))
            {
                group.push(run);
            }
            self.groups.send(group).ok();
        }
    }

    fn never_blocks(&self, run: &Claimed) -> bool {
        let definition = || self.store.cached_definition(&run.version);
        is_small(run) && definition().is_some_and(|definition| !definition.skill.uses_jq)
    }
}

/// An outdated run may yet change to another version of its skill.
fn is_small(run: &Claimed) -> bool {
    run.no_io && !run.is_outdated && run.bytes() <= SMALL_BYTES
}

fn is_alike(run: &Claimed, first: &Claimed) -> bool {
    is_small(run) && (run.lane, &run.version) == (first.lane, &first.version)
}

/// Makes an attempt at each run that is started. An attempt that panics loses only its lease.
pub(crate) fn drive(worker: Arc<Worker>) -> (Starter, BoxFuture<'static, Result<(), WorkerError>>) {
    // Boxed, since each of apalis's layers would copy it.
    fn handle(group: Group, worker: Data<Arc<Worker>>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let meters = Meters::of(&group[0].address);
            let attempt = |run| AssertUnwindSafe(attempt::handle(&worker, &meters, run));
            let attempts = group.into_iter().map(|run| attempt(run).catch_unwind());
            FuturesUnordered::from_iter(attempts).count().await;
        })
    }
    let (groups, claims) = unbounded_channel();
    let starter = Starter { store: worker.store.clone(), groups };
    let runtime =
        WorkerBuilder::new("errand").backend(Claims(claims)).parallelize(tokio::spawn).data(worker);
    (starter, Box::pin(runtime.build(handle).run()))
}

struct Claims(UnboundedReceiver<Group>);

impl Backend for Claims {
    type Task = Task<Group>;
    /// The fetcher retries database errors, so none can end the worker.
    type Error = Infallible;

    fn poll_ready(
        &mut self,
        _: &mut Context<'_>,
        _: &WorkerContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        worker: &WorkerContext,
    ) -> Poll<Option<Result<Self::Task, Infallible>>> {
        let task = |group: Group| {
            let id = TaskId::from_string(group[0].claim.run.to_string());
            Ok(TaskBuilder::new(group).task_id(id).build())
        };
        let group = std::task::ready!(self.0.poll_recv(context));
        // An apalis worker does not stop by itself when its stream ends.
        if group.is_none() {
            worker.stop().ok();
        }
        Poll::Ready(group.map(task))
    }

    fn poll_close(
        &mut self,
        _: &mut Context<'_>,
        _: &WorkerContext,
    ) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }
}

impl BackendConfig for Claims {
    type Args = Group;
    type Id = RandomId;
    /// apalis has nothing to acknowledge: an attempt commits its own outcome.
    type Kind = Ephemeral;
    type Config = ();
    type Layer = Identity;

    fn config(&self) -> &() {
        &()
    }

    fn middleware(&mut self, _: &mut WorkerContext) -> Identity {
        Identity::new()
    }
}
