//! What a runner can ask of the worker in one attempt: credentials, requests, calls and staging.

mod browsing;
pub(crate) mod calls;
pub mod data;
mod dataset_log;
pub(crate) mod event_writer;
mod import_file;
mod llm;
pub(crate) mod outbound;
pub(crate) mod pacing;
pub(crate) mod peers;
mod saving;
pub(crate) mod sessions;
mod spending;
mod stager;
mod steps;
mod timeline;
pub mod tokens;
pub(crate) mod write_guard;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use errand_connector::question::{Answer, Question};
use errand_connector::skill::Wanted;
use errand_connector::{Changes, Definition, Object, Script};
use errand_egress::{Client, Pinned, Request, Response};
use errand_runners::replay::RecordMode;
use errand_runners::{
    Commit, Context, Done, Job, LlmContext, OutagePolicy, RunError, Secrets, Sending, SkillAnswer,
    SkillCall, Suspended,
};
use errand_store::{Claimed, Pass, Writes};
use serde_json::Value;

use self::outbound::{Outbound, Sender};
use self::saving::Saver;
use self::stager::Stager;
use self::timeline::Timeline;
use crate::Worker;
use crate::attempt::ledger::Ledger;
use crate::attempt::resume::{LOST_AFTER_WRITE, Start};
use crate::retry::retry;

/// More than a skill's first few steps, which may work while a later one never does.
const GOOD_REPLIES: u32 = 10;

pub(crate) struct RunContext<'a> {
    pub worker: &'a Worker,
    pub run: &'a Claimed,
    pub definition: &'a Definition,
    pub outbound: Outbound<'a>,
    pub saver: Saver,
    ledger: Mutex<Ledger>,
    stager: Stager,
    timeline: Timeline,
}

impl<'a> RunContext<'a> {
    pub fn new(
        worker: &'a Worker,
        run: &'a Claimed,
        definition: &'a Definition,
        config: &'a Object,
        start: Start,
    ) -> Self {
        let Worker { store, client, options, .. } = worker;
        let outbound = Outbound {
            store,
            client,
            address: &run.address,
            definition,
            config,
            recorder: options.recorder.as_deref().filter(|_| options.only == Some(run.claim.run)),
            sender: Sender::Run(run, worker),
            state: Default::default(),
        };
        let ledger = Ledger::new(start.pass, run.has_effect).into();
        let saver = Saver::new(start.started_at, start.saved);
        let (stager, timeline) = (Stager::default(), Timeline::begin());
        Self { worker, run, definition, outbound, saver, ledger, stager, timeline }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the skill between its hooks, until all that it found is staged or can go unstaged.
    pub async fn work(&self, job: &Job<'_>) -> Result<Done, Suspended> {
        let ended = tokio::select! {
            biased;
            ended = self.run_between_hooks(job) => ended,
            never = self.keep_noting_progress() => match never {},
        };
        let has_only_records = ended
            .as_ref()
            .is_ok_and(|done| done.commit.cursor.is_none() && done.commit.snapshots.is_empty());
        if !(has_only_records && self.stager.has_all_of(self.pass())) {
            self.stager.settle().await?;
        }
        self.note_redactions().await?;
        ended
    }

    async fn note_redactions(&self) -> Result<(), RunError> {
        for notice in self.secrets().take_notices() {
            self.notice(&notice).await?;
        }
        Ok(())
    }

    pub fn detail(&self) -> String {
        self.ledger().detail(self.definition.skill.runner.as_ref(), &self.outbound.traffic())
    }

    /// A cursor that holds a credential is sealed, and shown redacted.
    pub fn writes(&self, Commit { snapshots, cursor, source, is_resync }: Commit) -> Writes {
        let redacted = cursor.as_ref().and_then(|(_, value)| {
            Some(self.secrets().sensitive.value(value)).filter(|redacted| redacted != value)
        });
        let inputs = (!snapshots.is_empty()).then(|| serde_json::from_str(&self.run.inputs));
        let snapshot_inputs = inputs
            .and_then(Result::ok)
            .and_then(|inputs| self.definition.skill.unpartitioned_inputs(&inputs));
        let unstaged = self.stager.take_unstaged();
        Writes {
            snapshots,
            snapshot_inputs,
            cursor,
            redacted_cursor: redacted,
            source,
            is_resync,
            unstaged,
        }
    }

    /// Records that a write which must not be repeated is about to be sent.
    pub async fn doubt_effect(&self) -> Result<(), RunError> {
        // An attempt that is about to be dropped must not put a write in doubt.
        if self.saver.is_stopping() {
            return std::future::pending().await;
        }
        retry(|| self.worker.store.mark_effect(self.run.claim, true)).await?;
        self.ledger().effect_in_doubt = true;
        Ok(())
    }

    pub fn pass(&self) -> Pass {
        self.ledger().pass
    }
}

#[async_trait]
impl Context for RunContext<'_> {
    fn secrets(&self) -> &Secrets {
        self.outbound.secrets()
    }

    async fn credentials(&self, wanted: &[Wanted]) -> Result<BTreeMap<String, Vec<u8>>, RunError> {
        self.outbound.credentials(wanted).await
    }

    fn outage_policy(&self) -> OutagePolicy {
        self.policy()
    }

    fn llm_context(&self) -> Option<&dyn LlmContext> {
        Some(self)
    }

    fn browsing(&self) -> Option<&dyn errand_runners::browser::Browsing> {
        Some(self)
    }

    fn connecting(&self, authority: &str) -> Option<&Client> {
        Some(self.outbound.connecting(authority))
    }

    async fn notice(&self, text: &str) -> Result<(), RunError> {
        retry(|| self.worker.store.add_notice(self.run.claim, text)).await
    }

    fn log(&self, lines: &str) {
        self.note_log(lines);
    }

    fn note_pages(&self, total: u64) {
        self.timeline.state().progress.pages = total;
    }

    fn note_records(&self, total: u64) {
        self.timeline.state().progress.records = total;
    }

    async fn save_credential(&self, name: &str, value: &[u8]) -> Result<(), RunError> {
        retry(|| self.worker.store.save_credential(self.run, name, value)).await
    }

    async fn access_token(&self, rejected: Option<&str>) -> Result<String, RunError> {
        self.outbound.access_token(rejected).await
    }

    async fn cursor(&self, name: &str) -> Result<Option<Value>, RunError> {
        self.outbound.cursor(name).await
    }

    async fn scripts(&self) -> Result<Vec<Script>, RunError> {
        retry(|| self.worker.store.scripts(&self.run.version)).await
    }

    async fn import_file(&self) -> Result<std::fs::File, RunError> {
        import_file::fetch(&self.worker.store, self.run.claim.run).await
    }

    async fn import_answers(&self) -> Result<BTreeMap<String, Answer>, RunError> {
        retry(|| self.worker.store.import_answers(&self.run.address.instance)).await
    }

    async fn ask(&self, question: &Question) -> Result<Option<String>, RunError> {
        retry(|| self.worker.store.set_question(self.run.claim.run, Some(question))).await?;
        Ok(Some(self.run.claim.run.to_string()))
    }

    async fn stored_records(&self, path: &str) -> Result<Vec<(String, String)>, RunError> {
        retry(|| self.worker.store.keyed_records(&self.run.address.instance, path)).await
    }

    async fn send(
        &self,
        request: &Request,
        Sending { once, may_park, .. }: Sending,
    ) -> Result<Response, RunError> {
        use errand_egress::Error::{NotSent, Refused};
        if once && may_park {
            self.guard_write(Some(request)).await?;
        }
        let permit = self.outbound.permit(may_park).await?;
        if once {
            self.doubt_effect().await?;
        }
        let exchange = async {
            let began = Instant::now();
            (self.worker.client.send(request).await, began.elapsed())
        };
        let (response, took) = self.outbound.spend(permit, request, exchange).await?;
        crate::telemetry::time_request(self.run, "provider", &response, took);
        self.note_request(request, &response, took);
        if once && response.as_ref().is_ok_and(|response| !response.status.is_server_error()) {
            self.note_write_answered();
        }
        if once && matches!(response, Err(NotSent(_) | Refused(_))) {
            self.settle_effect(false).await?;
        }
        if response.as_ref().is_ok_and(|response| response.status.is_success()) {
            self.note_good_reply(&request.authority(), GOOD_REPLIES).await;
        }
        self.outbound.record(request, response?).await
    }

    async fn run_skill(&self, call: &SkillCall<'_>) -> Result<SkillAnswer, RunError> {
        self.run_step(call).await
    }

    async fn peer(&self, url: &url::Url) -> Result<Pinned, RunError> {
        let peer = peers::listed(&self.worker.store, url).await?;
        let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
        self.outbound.traffic().note_host(authority.into());
        Ok(peer)
    }

    fn record_mode(&self) -> RecordMode<'_> {
        self.outbound.record_mode()
    }

    async fn admit(&self, once: bool) -> Result<(), RunError> {
        if once {
            self.guard_write(None).await?;
        }
        self.outbound.admit(true).await?;
        if once { self.doubt_effect().await } else { Ok(()) }
    }

    async fn settle_effect(&self, happened: bool) -> Result<(), RunError> {
        if happened {
            self.saver.note_write();
        }
        let (is_marked, has_effect) = {
            let mut ledger = self.ledger();
            let is_marked = std::mem::take(&mut ledger.effect_in_doubt) || ledger.effect_happened;
            ledger.effect_happened |= happened;
            (is_marked, ledger.effect_happened)
        };
        if is_marked == has_effect {
            return Ok(());
        }
        retry(|| self.worker.store.mark_effect(self.run.claim, has_effect)).await
    }

    async fn pause(&self, duration: Duration) -> Result<(), RunError> {
        self.outbound.pause(duration).await
    }

    async fn stage(&self, changes: Changes) -> Result<(), RunError> {
        self.stager.begin(self.worker.store.clone(), self.run.claim, self.pass(), changes).await?;
        self.ledger().pass.batches += 1;
        Ok(())
    }

    async fn checkpoint(&self, commit: Commit) -> Result<(), RunError> {
        self.stager.settle().await?;
        self.note_redactions().await?;
        let (writes, detail) = (self.writes(commit), self.detail());
        retry(|| self.worker.store.checkpoint(self.run, self.pass(), &writes, &detail)).await?;
        self.outbound.traffic().requests = 0;
        self.saver.forget();
        let mut ledger = self.ledger();
        // A new id, so that progress saved before the checkpoint can never match later batches.
        (ledger.pass, ledger.has_checkpointed) = (ledger.pass.successor(), true);
        Ok(())
    }

    async fn discard(&self) -> Result<(), RunError> {
        let mut ledger = self.ledger();
        if ledger.effect_happened {
            ledger.effect_in_doubt = true;
            return Err(RunError::Fail(LOST_AFTER_WRITE.into()));
        }
        // What the old pass staged is swept up once the run has ended.
        ledger.pass = ledger.pass.successor();
        self.saver.forget();
        Ok(())
    }

    fn note_page(&self) {
        self.saver.note_page();
        self.timeline.state().progress.pages += 1;
    }

    async fn save_is_due(&self) {
        self.until_save_is_due().await;
    }

    async fn save_progress(&self, progress: Value) -> Result<(), RunError> {
        self.save(progress).await
    }

    async fn keep_items(&self, step: usize, items: &[String]) -> Result<(), RunError> {
        if !items.is_empty() {
            let store = &self.worker.store;
            let last =
                retry(|| store.stage_items(self.run.claim, self.pass(), step, items)).await?;
            self.ledger().pass.last_item = Some(last);
        }
        Ok(())
    }

    async fn items(
        &self,
        steps: &[usize],
        after: i64,
        most: usize,
    ) -> Result<Vec<(i64, String)>, RunError> {
        retry(|| self.worker.store.staged_items(self.run.claim, self.pass(), steps, after, most))
            .await
    }
}
