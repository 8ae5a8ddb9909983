//! Claims runs, executes them under their budgets, and commits what they did.
//!
//! apalis drives the attempts. The fetcher, the heartbeat and the committer run beside it, because
//! apalis stops polling its backend while it drains, and a lease must outlast that.

mod attempt;
pub mod check;
mod context;
pub mod dry_run;
mod retry;
mod runtime;
mod telemetry;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use errand_runners::replay::Recorder;
use errand_store::{RunId, Store};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::context::pacing;
pub use crate::context::{data, tokens};
pub use crate::runtime::heartbeat::has_program;
use crate::runtime::in_flight::Interrupt;
use crate::runtime::{backend, committer, fetcher, heartbeat, in_flight};

/// How long a stopping worker keeps trying to hand its runs back.
const HANDOVER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Options {
    /// With the process id, it names this worker to people.
    pub machine: String,
    /// Runs that name a path are claimed only on the host that they were made on.
    pub host: String,
    /// How many runs that call something outside are under way at once.
    pub concurrency: usize,
    /// How long a run stays this worker's without a heartbeat.
    pub lease: Duration,
    /// How long runs get to finish after the signal to stop.
    pub drain: Duration,
    /// Do only this run, and those that it depends on or causes.
    pub only: Option<RunId>,
    /// Records the requests and replies of the `only` run.
    pub recorder: Option<Arc<Recorder>>,
    /// Gives this process's variables as they are now, in which models are looked for.
    pub variables: Arc<dyn Fn() -> BTreeMap<String, String> + Send + Sync>,
}

impl Options {
    /// A `needs` value that only this process has, so that no other claims a run that it records.
    pub fn recorder_need(host: &str) -> String {
        format!("recorder:{host}:{}", std::process::id())
    }
}

/// What the parts of one worker share.
struct Worker {
    id: uuid::Uuid,
    store: Store,
    client: errand_egress::Client,
    model_client: errand_egress::Client,
    options: Options,
    /// The host and the programs that runs can count on here. Empty until they are known.
    has: watch::Sender<Vec<String>>,
    in_flight: in_flight::InFlight,
    pacers: pacing::Pacers,
    write_leads: context::write_guard::WriteLeads,
    committer: committer::Committer,
    events: context::event_writer::EventWriter,
}

/// Works until `stop`, then drains.
pub async fn run(
    store: Store,
    client: errand_egress::Client,
    options: Options,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let committer = committer::Committer::new(store.clone());
    let (has, pacers) = Default::default();
    let in_flight = in_flight::InFlight::new(options.concurrency);
    let model_client = client.trusting();
    let worker = Arc::new(Worker {
        events: context::event_writer::EventWriter::new(store.clone()),
        id: uuid::Uuid::new_v4(),
        store,
        client,
        model_client,
        options,
        has,
        in_flight,
        pacers,
        write_leads: Default::default(),
        committer,
    });
    let (starter, attempts) = backend::drive(worker.clone());
    let _heartbeat = AbortOnDropHandle::new(tokio::spawn(heartbeat::keep_leases(worker.clone())));
    let zeros = telemetry::start_counters_at_zero(worker.store.clone());
    let _zeros = worker.options.only.is_none().then(|| AbortOnDropHandle::new(tokio::spawn(zeros)));
    let presence = tokio::spawn(heartbeat::keep_presence(worker.clone(), stop.clone()));
    // When it stops it drops the starter, which is what ends the attempts' runtime.
    tokio::spawn(fetcher::fetch(worker.clone(), starter, stop.clone()));

    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(worker.options.drain).await;
        worker.in_flight.interrupt_all(Interrupt::Released);
        tokio::time::sleep(HANDOVER).await;
    };
    tokio::select! {
        drained = attempts => drained?,
        () = overdue => {
            tracing::warn!("stopping with runs in hand; they resume when their leases run out");
        }
    }
    let last_writes = async { tokio::join!(presence, worker.events.flush()) };
    tokio::time::timeout(HANDOVER, last_writes).await.ok();
    Ok(())
}
