//! A dry run: real reads, under the real rates, but no write sent and nothing stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use errand_connector::question::Answer;
use errand_connector::skill::{Browser, Caller, Wanted};
use errand_connector::{Object, Script, text};
use errand_egress::{Client, Pinned, Request, Response};
use errand_runners::browser::Browsing;
use errand_runners::replay::{Data, Io, MemoryContext, RecordMode, Recorder, SentRequest};
use errand_runners::{Job, RunError, Secrets, Sending, SkillAnswer, SkillCall};
use errand_store::{Store, Target};
use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

use crate::context::calls::{MAX_DEPTH, address_of, too_deep};
use crate::context::outbound::{Outbound, Sender};
use crate::retry::retry;

#[derive(Serialize)]
pub struct Report {
    pub requests: Vec<Attempted>,
    /// `None` if it stopped at a write, or failed.
    pub data: Option<Data>,
    pub stopped_at_write: bool,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Attempted {
    #[serde(flatten)]
    pub request: SentRequest,
    /// `None` if it was not sent, or got no reply.
    pub status: Option<u16>,
}

pub struct DryRun<'a> {
    outbound: Outbound<'a>,
    /// For an import.
    file: Option<PathBuf>,
    /// How many dry runs wait for this one, each for the next.
    depth: i32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    actor: String,
    requests: Vec<(Request, Option<u16>)>,
    /// Those of the skills that its steps ran, each with how many of its own came before.
    called: Vec<(usize, Vec<Attempted>)>,
    stopped_at_write: bool,
}

impl<'a> DryRun<'a> {
    pub fn new(
        store: &'a Store,
        client: &'a Client,
        target: &'a Target,
        recorder: Option<&'a Recorder>,
    ) -> Self {
        let outbound = Outbound {
            store,
            client,
            address: &target.address,
            definition: &target.definition,
            config: &target.config,
            recorder,
            sender: Sender::DryRun(target.lane),
            state: Default::default(),
        };
        Self { outbound, file: None, depth: 0, state: Mutex::default() }
    }

    pub fn with_file(self, file: Option<PathBuf>) -> Self {
        Self { file, ..self }
    }

    /// One attempt with checked `inputs`. It used credentials, so it is audited as `actor`'s.
    pub async fn run(&self, inputs: Object, actor: &str) -> errand_store::Result<Report> {
        let Outbound { store, address, definition, config, recorder, .. } = self.outbound;
        let (instance, seed) = (address.instance.to_string(), uuid::Uuid::new_v4().to_string());
        let mut job = Job {
            definition,
            instance,
            inputs,
            config: config.clone(),
            payload: Default::default(),
            started_at: jiff::Timestamp::now(),
            seed,
            progress: None,
        };
        recorder.inspect(|recorder| recorder.note_job(&job));
        self.state().actor = actor.to_owned();
        let limit = definition.run_budget().timeout();
        let attempt = tokio::time::timeout(limit, MemoryContext::new(self).attempt(&mut job)).await;
        let attempt = attempt.unwrap_or_else(|_| {
            Err(RunError::Fail(format!("timed out after {}", text::spoken(limit))))
        });

        let State { requests, called, stopped_at_write, .. } = std::mem::take(&mut *self.state());
        let sent = || requests.iter().filter(|(_, status)| status.is_some());
        let mut hosts: BTreeSet<String> = self.outbound.traffic().hosts.clone();
        hosts.extend(sent().map(|(request, _)| request.authority()));
        let detail = json!({
            "credentials": self.outbound.traffic().credentials,
            "hosts": hosts,
            "spend": { "requests": sent().count() },
        });
        let skill = Some((address.skill.as_str(), definition.version.as_str()));
        store.note("dry-run", actor, &address.instance, skill, &detail).await?;
        let attempted = |(request, status): &(Request, _)| Attempted {
            request: SentRequest::new(request, &self.secrets().in_messages),
            status: *status,
        };
        let error = attempt
            .as_ref()
            .err()
            .filter(|_| !stopped_at_write)
            .map(|error| error.message().to_owned());
        let mut requests: Vec<Attempted> = requests.iter().map(attempted).collect();
        for (at, theirs) in called.into_iter().rev() {
            requests.splice(at..at, theirs);
        }
        Ok(Report { requests, data: attempt.ok(), stopped_at_write, error })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stop_at_write(&self) -> RunError {
        self.state().stopped_at_write = true;
        RunError::Fail("a dry run makes no write".into())
    }
}

/// A dry run starts from no data, so every record counts as added.
fn answer_of(data: Data) -> Value {
    if !data.result.is_null() {
        return data.result;
    }
    let added: usize = data.records.values().map(Vec::len).sum();
    let files: Vec<_> = data.records.keys().chain(data.documents.keys()).collect();
    json!({ "added": added, "updated": 0, "removed": data.removed.len(), "files": files })
}

#[async_trait]
impl Browsing for DryRun<'_> {
    fn client(&self) -> &Client {
        self.outbound.client
    }

    async fn meter(
        &self,
        request: &Request,
        exchange: BoxFuture<'_, Option<u16>>,
    ) -> Result<(), RunError> {
        let permit = self.outbound.permit(false).await?;
        let status = self.outbound.spend(permit, request, exchange).await?;
        self.state().requests.push((request.clone(), status));
        Ok(())
    }

    fn note_host(&self, _: &str) {}

    async fn begin_effect(&self) -> Result<(), RunError> {
        Err(self.stop_at_write())
    }

    /// Saved even in a dry run, because the site may have ended the earlier session.
    async fn keep_session(&self, session: &[u8]) -> Result<(), RunError> {
        let Outbound { store, address, .. } = self.outbound;
        let instance = &address.instance;
        retry(|| store.set_credential(instance, Browser::SESSION, Some(session), "dry-run"))
            .await
            .map(drop)
    }

    async fn keep_screenshot(&self, _: Option<&[u8]>) -> Result<(), RunError> {
        Ok(())
    }

    async fn import(&self, skill: &str, name: &str, content: &[u8]) -> Result<(), RunError> {
        tracing::warn!("{name} ({} bytes) would go to {skill}", content.len());
        Ok(())
    }
}

#[async_trait]
impl Io for DryRun<'_> {
    fn browsing(&self) -> Option<&dyn Browsing> {
        Some(self)
    }

    fn connecting(&self, authority: &str) -> Option<&Client> {
        Some(self.outbound.connecting(authority))
    }

    fn secrets(&self) -> &Secrets {
        self.outbound.secrets()
    }

    async fn credentials(&self, wanted: &[Wanted]) -> Result<BTreeMap<String, Vec<u8>>, RunError> {
        self.outbound.credentials(wanted).await
    }

    async fn access_token(&self, rejected: Option<&str>) -> Result<String, RunError> {
        self.outbound.access_token(rejected).await
    }

    async fn cursor(&self, name: &str) -> Result<Option<Value>, RunError> {
        self.outbound.cursor(name).await
    }

    async fn scripts(&self) -> Result<Vec<Script>, RunError> {
        retry(|| self.outbound.store.scripts(&self.outbound.definition.version)).await
    }

    async fn import_answers(&self) -> Result<BTreeMap<String, Answer>, RunError> {
        retry(|| self.outbound.store.import_answers(&self.outbound.address.instance)).await
    }

    fn import_file(&self) -> Result<std::fs::File, RunError> {
        let file = std::fs::File::open(self.file.clone().unwrap_or_default());
        file.map_err(|error| RunError::Fail(format!("cannot open the file: {error}")))
    }

    async fn send(&self, request: &Request, sending: Sending) -> Result<Response, RunError> {
        let Outbound { client, definition, .. } = self.outbound;
        // A request that is answered with a credential may use one up, so it counts as a write.
        if sending.is_write || definition.skill.outputs.iter().any(|output| output.is_credential) {
            self.state().requests.push((request.clone(), None));
            return Err(self.stop_at_write());
        }
        let permit = self.outbound.permit(false).await?;
        let response = self.outbound.spend(permit, request, client.send(request)).await?;
        let status = response.as_ref().ok().map(|response| response.status.as_u16());
        self.state().requests.push((request.clone(), status));
        self.outbound.record(request, response?).await
    }

    /// As a dry run of its own.
    async fn run_skill(&self, call: &SkillCall<'_>) -> Result<SkillAnswer, RunError> {
        let Outbound { store, client, address, .. } = self.outbound;
        let failed = |why: String| RunError::Fail(format!("a step ran {}: {why}", call.skill));
        if self.depth >= MAX_DEPTH {
            return Err(failed(too_deep()));
        }
        let address = address_of(call.skill, address)?;
        let target = retry(|| store.target(&address)).await?;
        let skill = &target.definition.skill;
        let inputs = skill.check_inputs(&call.inputs, Caller::Other).map_err(|it| failed(it.0))?;
        self.outbound.admit(false).await?;
        let actor = self.state().actor.clone();
        let child = DryRun { depth: self.depth + 1, ..DryRun::new(store, client, &target, None) };
        let report = child.run(inputs, &actor).await.map_err(|error| failed(error.to_string()))?;
        let at = self.state().requests.len();
        self.state().called.push((at, report.requests));
        match (report.data, report.error) {
            (Some(data), _) => Ok(SkillAnswer { result: answer_of(data), may_write: false }),
            (None, Some(error)) => Err(failed(error)),
            (None, None) => Err(self.stop_at_write()),
        }
    }

    async fn peer(&self, url: &url::Url) -> Result<Pinned, RunError> {
        crate::context::peers::listed(self.outbound.store, url).await
    }

    fn record_mode(&self) -> RecordMode<'_> {
        self.outbound.record_mode()
    }

    async fn admit(&self, once: bool) -> Result<(), RunError> {
        if once { Err(self.stop_at_write()) } else { self.outbound.admit(false).await }
    }

    async fn pause(&self, duration: Duration) -> Result<(), RunError> {
        self.outbound.pause(duration).await
    }
}
