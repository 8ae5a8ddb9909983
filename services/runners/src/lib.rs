//! The ways to execute a skill, one module each, behind [`Runner`].
//!
//! A runner reaches budgets, credentials, the network and the data store only through its
//! [`Context`], so it cannot get round any of them.

mod api;
pub mod browser;
mod collector;
mod context;
mod feed;
mod import;
mod llm;
mod llm_context;
mod mail;
mod mcp;
mod preview;
mod progress;
pub mod replay;
mod reply;
pub mod sandbox;
mod scopes;
mod secrets;
mod separator;
mod store;
mod subprocess;
#[cfg(test)]
mod tests;
mod xml;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use errand_connector::skill::Runner as Spec;
use errand_connector::{Definition, Invalid, Object};
pub use errand_sandbox::search_path;
use serde_json::Value;

pub use crate::api::{Session, headers_of, log_in, login_request, plain_request};
pub use crate::context::{Commit, Context, OutagePolicy, Sending, SkillAnswer, SkillCall};
pub use crate::llm::{is_available, way_to_get};
pub use crate::llm_context::{CallPermit, Called, Estimate, Event, LlmContext};
pub use crate::mail::check_mail;
pub use crate::preview::preview;
pub use crate::secrets::Secrets;

/// One attempt at a run.
#[derive(Clone)]
pub struct Job<'a> {
    pub definition: &'a Definition,
    /// `connector` or `connector@instance`, for messages.
    pub instance: String,
    pub inputs: Object,
    pub config: Object,
    /// The webhook's body, or null.
    pub payload: Arc<Value>,
    /// When the first attempt began.
    pub started_at: jiff::Timestamp,
    /// The same in every attempt of this run, and in no other run.
    pub seed: String,
    /// What the last attempt left in [`Suspended::progress`].
    pub progress: Option<Value>,
}

pub struct Done {
    pub result: Value,
    pub commit: Commit,
}

/// Why an attempt cannot go on. A message's first line quotes no data, so it can be audited.
#[derive(Debug, Clone)]
pub enum RunError {
    Fail(String),
    /// Fails for good, and a person must renew the credentials.
    Expired(String),
    /// May be a bug, so it fails after a few attempts.
    Retry(String),
    Outage(Outage),
    Wait {
        reason: String,
        delay: Duration,
        /// The wait ends with the day, or when the operator changes a budget.
        is_over_daily_budget: bool,
    },
}

/// The provider is down or overloaded, and the same request should work later.
#[derive(Debug, Clone)]
pub struct Outage {
    pub cause: String,
    /// Its host and port. With `None` it is the host that the attempt called last, if any.
    pub provider: Option<String>,
    /// How long the provider asked to be left alone.
    pub retry_after: Option<Duration>,
}

pub struct Suspended {
    pub stop: RunError,
    /// Lets the next attempt go on from here. With `None` it goes on from the last save.
    pub progress: Option<Value>,
    /// Whether this attempt got further than the previous one.
    pub advanced: bool,
}

#[async_trait]
trait Runner: Sync {
    async fn run(&self, job: &Job<'_>, context: &dyn Context) -> Result<Done, Suspended>;
}

pub async fn run(job: &Job<'_>, context: &dyn Context) -> Result<Done, Suspended> {
    if let Some(missing) = job.definition.manifest.missing_setting(&job.config, &job.instance) {
        return Err(RunError::Fail(missing).into());
    }
    let runner: &dyn Runner = match &job.definition.skill.runner {
        Some(Spec::Api(steps)) => &api::Api(steps),
        Some(Spec::Mcp(spec)) => &mcp::Mcp(spec),
        Some(Spec::Mail(spec)) => &mail::Mail(spec),
        Some(Spec::Store(records)) => &store::Store(records),
        Some(Spec::Import(spec)) => &import::Import(spec),
        Some(Spec::Subprocess(spec)) => &subprocess::Subprocess(spec),
        Some(Spec::Browser(spec)) => &browser::Browser(spec),
        Some(Spec::Llm(spec)) => &llm::Llm(spec),
        None => return Err(RunError::Fail("the skill has no `runner`".into()).into()),
    };
    runner.run(job, context).await
}

impl RunError {
    pub fn outage(cause: String) -> Self {
        Self::Outage(Outage { cause, provider: None, retry_after: None })
    }

    /// An outage of `provider`.
    pub fn outage_of(provider: String, cause: String) -> Self {
        Self::Outage(Outage { cause, provider: Some(provider), retry_after: None })
    }

    /// Whether another attempt may follow.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::Outage(_) | Self::Wait { .. })
    }

    pub fn message(&self) -> &str {
        let (Self::Fail(message)
        | Self::Expired(message)
        | Self::Retry(message)
        | Self::Outage(Outage { cause: message, .. })
        | Self::Wait { reason: message, .. }) = self;
        message
    }

    pub fn map_message(mut self, change: impl FnOnce(&str) -> String) -> Self {
        let (Self::Fail(message)
        | Self::Expired(message)
        | Self::Retry(message)
        | Self::Outage(Outage { cause: message, .. })
        | Self::Wait { reason: message, .. }) = &mut self;
        *message = change(message);
        self
    }
}

impl From<Outage> for RunError {
    fn from(outage: Outage) -> Self {
        Self::Outage(outage)
    }
}

impl From<Invalid> for RunError {
    fn from(invalid: Invalid) -> Self {
        Self::Fail(invalid.0)
    }
}

impl From<errand_egress::Error> for RunError {
    fn from(error: errand_egress::Error) -> Self {
        use errand_egress::Error::*;
        match error {
            NotSent(message) | Lost(message) => Self::outage(message),
            Refused(_) | TooLarge(_) => Self::Fail(error.to_string()),
        }
    }
}

impl<S: Into<RunError>> From<S> for Suspended {
    fn from(stop: S) -> Self {
        Self { stop: stop.into(), progress: None, advanced: false }
    }
}
