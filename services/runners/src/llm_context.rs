//! What the llm runner needs from its host, beyond a [`crate::Context`].

use std::sync::Arc;

use async_trait::async_trait;
use errand_connector::models::{Access, Api};
use errand_connector::skill::Usd;
use errand_connector::{Definition, Object, Price, Usage};
use errand_egress::{Request, Response};
use serde_json::Value;

use crate::RunError;
use errand_query::{Filter, Source, Sources};

/// A call of a model, before it is made.
pub struct Estimate<'a> {
    pub model: &'a str,
    pub price: Option<Price>,
    /// Whether someone may bill for it, although it has no `price`.
    pub is_hosted: bool,
    /// An upper bound on the input tokens.
    pub input: i64,
    pub output: i64,
    /// Whether the run can wait in the queue, rather than in its slot.
    pub may_park: bool,
}

impl Estimate<'_> {
    /// The price assumed for a hosted model that has none, so that it cannot exceed a dollar cap.
    pub fn assumed_price(&self) -> Option<Price> {
        (self.is_hosted && self.price.is_none()).then_some(Price::HIGHEST)
    }
}

/// Budget reserved for a model call. It is charged in full until it is settled.
pub struct CallPermit {
    pub id: uuid::Uuid,
    /// The reply's token limit.
    pub output: i64,
    /// All the tokens reserved.
    pub tokens: i64,
    pub usd: Usd,
    /// If a budget reduced `output`: the error for a reply that does not fit.
    pub cut_by: Option<RunError>,
}

pub enum Event<'a> {
    /// The next words of a chat's answer.
    Text(&'a str),
    Tool {
        name: &'a str,
        arguments: &'a Value,
        error: Option<&'a str>,
    },
}

/// The outcome of a run that this one called.
pub enum Called {
    Succeeded(Value),
    Failed(String),
    /// It goes ahead, on its own, if the operator approves it.
    AwaitsApproval(String),
}

#[async_trait]
pub trait LlmContext: Sync {
    /// `None` if the operator has not set this API up.
    async fn access(&self, api: &Api) -> Result<Option<Access>, RunError>;

    async fn price(&self, model: &str) -> Result<Option<Price>, RunError>;

    /// Takes a turn, a request and the tokens from every budget, or stops the run.
    async fn reserve(&self, estimate: &Estimate<'_>) -> Result<CallPermit, RunError>;

    /// With no `charge`, the whole permit is charged as an estimate. Fails if the run has exceeded
    /// its budget.
    async fn settle(
        &self,
        permit: &CallPermit,
        charge: Option<(Usage, Usd)>,
    ) -> Result<(), RunError>;

    /// Sends a request to a URL that the operator set, which may be a private one.
    async fn send_to_model(&self, request: &Request) -> Result<Response, errand_egress::Error>;

    /// This instance's data, and no other's.
    fn data(&self) -> Arc<dyn Source>;

    /// The data of every instance, as far as `filter` allows.
    fn other_data(&self, filter: Filter) -> Arc<dyn Sources>;

    /// What `skill` or `connector/skill` is.
    async fn skill(&self, name: &str) -> Result<Arc<Definition>, RunError>;

    /// Runs that skill as a run of its own, once for `key`, and waits for it.
    async fn call(&self, name: &str, inputs: &Object, key: &str) -> Result<Called, RunError>;

    /// Lets the connector's hooks see a tool's arguments. Gives them back, or why they are blocked.
    async fn screen(
        &self,
        tool: &str,
        arguments: Object,
    ) -> Result<Result<Object, String>, RunError>;

    /// The user that the run works for, whose memory it uses.
    async fn user(&self) -> Result<String, RunError>;

    async fn remember(&self, adapter: &str, note: &str) -> Result<(), RunError>;

    async fn recall(&self, adapter: &str, query: &str) -> Result<Vec<String>, RunError>;

    async fn report(&self, event: Event<'_>);
}
