//! A world in memory, which answers a runner with the fuzzer's input and checks what it writes.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use errand_connector::models::{Access, Api};
use errand_connector::skill::{Usd, Wanted};
use errand_connector::template::check_path;
use errand_connector::{Change, Changes, Definition, Invalid, Object, Price, Script, Usage};
use errand_egress::{Error, Pinned, Request, Response, requested_backoff};
use errand_query::{File, Record, Records, Source, Take};
use errand_runners::replay::RecordMode;
use errand_runners::{CallPermit, Called, Commit, Context, Estimate, Event, Job, LlmContext};
use errand_runners::{RunError, Secrets, Sending, SkillAnswer, SkillCall};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub const NOW: Timestamp = Timestamp::constant(1_806_760_000, 0);

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

pub fn define(skill: &str) -> Result<Definition, Invalid> {
    let manifest = r#"{ "config": { "url": "https://a.test", "repos": ["a/b"] },
        "http": { "base_url": "https://a.test" }, "mcp_servers": { "fs": { "command": "fs" } } }"#;
    let [connector, manifest, file, text, timezone] =
        ["demo", manifest, "skills/a.md", skill, "UTC"].map(Into::into);
    errand_connector::Source { connector, manifest, file, text, timezone }.parse("1")
}

pub fn job(definition: &Definition) -> Job<'_> {
    Job {
        definition,
        instance: "demo".into(),
        inputs: Object::new(),
        config: definition.manifest.config.clone(),
        payload: Default::default(),
        started_at: NOW,
        seed: String::new(),
        progress: None,
    }
}

#[derive(Default)]
pub struct World<'a> {
    input: &'a [u8],
    asked: AtomicUsize,
    secrets: Secrets,
}

impl<'a> World<'a> {
    pub fn offering(input: &'a [u8]) -> Self {
        Self { input, ..Self::default() }
    }

    pub fn run(&self, job: &Job) {
        if let Err(suspended) = RUNTIME.block_on(errand_runners::run(job, self)) {
            assert!(!suspended.stop.message().is_empty());
        }
    }

    /// The next part of the input. A header `status` gives its status.
    fn reply(&self) -> Result<Response, Error> {
        let number = self.asked.fetch_add(1, Ordering::Relaxed);
        let reply = self.input.split(|byte| *byte == b'\x0c').nth(number);
        let (headers, body) = crate::message(reply.ok_or(Error::Refused("no more".into()))?);
        let status = headers.get("status").and_then(|status| status.as_bytes().try_into().ok());
        let response = Response::whole(status.unwrap_or_default(), headers, body.to_vec().into());
        requested_backoff(&response, NOW);
        Ok(response)
    }
}

fn absent<T>() -> Result<T, RunError> {
    Err(RunError::Fail("this world has none".into()))
}

#[async_trait]
impl Context for World<'_> {
    async fn stage(&self, changes: Changes) -> Result<(), RunError> {
        let mut paths: Vec<_> = changes.document.iter().map(|document| &document.path).collect();
        for change in &changes.records {
            assert!(change.key().is_none_or(|key| key.len() <= 512 && !key.contains('\0')));
            if let Change::Put { path, body, .. } = change {
                assert!(!body.contains('\n') && serde_json::from_str::<Value>(body).is_ok());
                paths.push(path);
            }
        }
        assert!(paths.iter().all(|path| path.starts_with("data/") && check_path(path).is_ok()));
        Ok(())
    }

    async fn import_file(&self) -> Result<std::fs::File, RunError> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(self.input).unwrap();
        Ok(file)
    }

    async fn send(&self, _: &Request, _: Sending) -> Result<Response, RunError> {
        Ok(self.reply()?)
    }
    async fn cursor(&self, _: &str) -> Result<Option<Value>, RunError> {
        Ok(None)
    }
    fn llm_context(&self) -> Option<&dyn LlmContext> {
        Some(self)
    }
    fn secrets(&self) -> &Secrets {
        &self.secrets
    }
    fn record_mode(&self) -> RecordMode<'_> {
        RecordMode::Off
    }
    async fn notice(&self, _: &str) -> Result<(), RunError> {
        Ok(())
    }
    async fn credentials(&self, _: &[Wanted]) -> Result<BTreeMap<String, Vec<u8>>, RunError> {
        Ok(BTreeMap::new())
    }
    async fn admit(&self, _: bool) -> Result<(), RunError> {
        Ok(())
    }
    async fn settle_effect(&self, _: bool) -> Result<(), RunError> {
        Ok(())
    }
    async fn pause(&self, _: Duration) -> Result<(), RunError> {
        Ok(())
    }
    async fn checkpoint(&self, _: Commit) -> Result<(), RunError> {
        Ok(())
    }
    async fn discard(&self) -> Result<(), RunError> {
        Ok(())
    }
    async fn save_credential(&self, _: &str, _: &[u8]) -> Result<(), RunError> {
        absent()
    }
    async fn access_token(&self, _: Option<&str>) -> Result<String, RunError> {
        absent()
    }
    async fn scripts(&self) -> Result<Vec<Script>, RunError> {
        absent()
    }
    async fn run_skill(&self, _: &SkillCall<'_>) -> Result<SkillAnswer, RunError> {
        absent()
    }
    async fn peer(&self, _: &url::Url) -> Result<Pinned, RunError> {
        absent()
    }
    async fn keep_items(&self, _: usize, _: &[String]) -> Result<(), RunError> {
        absent()
    }
    async fn items(&self, _: &[usize], _: i64, _: usize) -> Result<Vec<(i64, String)>, RunError> {
        absent()
    }
}

#[async_trait]
impl LlmContext for World<'_> {
    async fn access(&self, _: &Api) -> Result<Option<Access>, RunError> {
        Ok(Some(Access { key: Some("key".into()), ..Access::default() }))
    }

    async fn reserve(&self, estimate: &Estimate<'_>) -> Result<CallPermit, RunError> {
        let (id, output) = (Default::default(), estimate.output);
        Ok(CallPermit { id, output, tokens: 0, usd: Usd(0), cut_by: None })
    }

    async fn settle(&self, _: &CallPermit, charge: Option<(Usage, Usd)>) -> Result<(), RunError> {
        assert!(charge.is_none_or(|(usage, cost)| usage.tokens() >= 0 && cost >= Usd(0)));
        Ok(())
    }

    async fn price(&self, _: &str) -> Result<Option<Price>, RunError> {
        static PRICE: LazyLock<Option<Price>> =
            LazyLock::new(|| errand_connector::Prices::built_in().of("gpt-5"));
        Ok(*PRICE)
    }

    async fn send_to_model(&self, _: &Request) -> Result<Response, Error> {
        self.reply()
    }
    fn data(&self) -> Arc<dyn Source> {
        Arc::new(Data)
    }
    fn other_data(&self, _: errand_query::Filter) -> Arc<dyn errand_query::Sources> {
        Arc::new(Data)
    }
    async fn screen(&self, _: &str, arguments: Object) -> Result<Result<Object, String>, RunError> {
        Ok(Ok(arguments))
    }
    async fn report(&self, _: Event<'_>) {}
    async fn skill(&self, _: &str) -> Result<Arc<Definition>, RunError> {
        absent()
    }
    async fn call(&self, _: &str, _: &Object, _: &str) -> Result<Called, RunError> {
        absent()
    }
    async fn user(&self) -> Result<String, RunError> {
        absent()
    }
    async fn remember(&self, _: &str, _: &str) -> Result<(), RunError> {
        absent()
    }
    async fn recall(&self, _: &str, _: &str) -> Result<Vec<String>, RunError> {
        absent()
    }
}

/// One dataset, `t`.
pub struct Data;

#[async_trait]
impl errand_query::Sources for Data {
    async fn schemas(&self) -> Result<Vec<errand_query::Schema>, String> {
        Ok(vec![errand_query::Schema { name: "other".into(), source: Arc::new(Data) }])
    }
}

const RECORDS: [&str; 2] =
    [r#"{"id":1,"n":18446744073709551617,"s":"12.50","j":{"l":[0.1]}}"#, r#"{"id":2,"n":-1.5}"#];

#[async_trait]
impl Source for Data {
    fn records<'a>(&'a self, _: &'a str, _: Option<u32>) -> Records<'a> {
        let record = |body: &str| {
            Ok(Record { file: "data/t.jsonl".into(), body: body.into(), ..Record::default() })
        };
        futures::stream::iter(RECORDS.map(record)).boxed()
    }

    fn folder(&self) -> String {
        "data".into()
    }
    async fn datasets(&self) -> Result<Vec<String>, String> {
        Ok(vec!["t".into()])
    }
    async fn count(&self, _: &str) -> Result<u64, String> {
        Ok(RECORDS.len() as u64)
    }
    async fn documents(&self) -> Result<Vec<String>, String> {
        Ok(Vec::new())
    }
    async fn files(&self, _: &str, _: u32) -> Result<Vec<File>, String> {
        Ok(Vec::new())
    }
    async fn content(&self, _: &str, take: &mut Take<'_>) -> Result<bool, String> {
        take(RECORDS[0].as_bytes());
        Ok(true)
    }
}
