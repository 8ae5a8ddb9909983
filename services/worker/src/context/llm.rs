//! What the llm runner can ask of the worker: models, budgets, tools and memory.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use errand_connector::models::{Access, Api};
use errand_connector::skill::Usd;
use errand_connector::{Definition, Object, Phase, Price, Usage, text};
use errand_egress::{Request, Response};
use errand_query::{Filter, Source, Sources};
use errand_runners::{CallPermit, Called, Context, Estimate, Event, LlmContext, RunError};
use errand_store::{Ancestor, Memory};
use serde_json::{Value, json};

use crate::context::RunContext;
use crate::context::data::{StoredData, StoredSources};
use crate::retry::retry;

/// How much of a tool's arguments or error the run's timeline shows.
const SHOWN_CHARS: usize = 500;
/// An overloaded model may begin a reply and break it off, so a second one is the proof.
const GOOD_MODEL_REPLIES: u32 = 2;

#[async_trait]
impl LlmContext for RunContext<'_> {
    /// This worker's variables come first, since a local server's address differs between hosts.
    async fn access(&self, api: &Api) -> Result<Option<Access>, RunError> {
        match Access::from_variables(api, &(self.worker.options.variables)()) {
            Some(own) => Ok(Some(own)),
            None => retry(|| self.worker.store.model(api)).await,
        }
    }

    async fn price(&self, model: &str) -> Result<Option<Price>, RunError> {
        Ok(retry(|| self.worker.store.prices()).await?.of(model))
    }

    async fn reserve(&self, estimate: &Estimate<'_>) -> Result<CallPermit, RunError> {
        self.reserve_tokens(estimate).await
    }

    async fn settle(
        &self,
        grant: &CallPermit,
        charge: Option<(Usage, Usd)>,
    ) -> Result<(), RunError> {
        self.settle_tokens(grant, charge).await
    }

    async fn send_to_model(&self, request: &Request) -> Result<Response, errand_egress::Error> {
        self.outbound.traffic().note_request(request);
        let permit = self.ledger().model_permit.take();
        let (began, response) = (Instant::now(), self.worker.model_client.send(request).await);
        crate::telemetry::time_request(self.run, "model", &response, began.elapsed());
        if let Some(permit) = permit {
            self.outbound.settle(&permit).await;
        }
        if response.as_ref().is_ok_and(|response| response.status.is_success()) {
            self.note_good_reply(&request.authority(), GOOD_MODEL_REPLIES).await;
        }
        response
    }

    fn data(&self) -> Arc<dyn Source> {
        Arc::new(StoredData::new(self.worker.store.clone(), self.run.address.instance.clone()))
    }

    fn other_data(&self, filter: Filter) -> Arc<dyn Sources> {
        Arc::new(StoredSources::new(self.worker.store.clone(), filter))
    }

    async fn skill(&self, name: &str) -> Result<Arc<Definition>, RunError> {
        let target = self.target(name).await;
        let target = target.map_err(|error| {
            error.map_message(|why| format!("`{name}` in `tools` cannot be called: {why}"))
        })?;
        Ok(target.definition.clone())
    }

    async fn call(&self, name: &str, inputs: &Object, key: &str) -> Result<Called, RunError> {
        self.call_skill(name, inputs, key).await
    }

    async fn screen(
        &self,
        tool: &str,
        arguments: Object,
    ) -> Result<Result<Object, String>, RunError> {
        let screened = self
            .consult(Phase::BeforeToolCall, json!({ "arguments": arguments, "tool": tool }))
            .await?;
        Ok(screened.and_then(|replaced| match replaced {
            None => Ok(arguments),
            Some(Value::Object(arguments)) => Ok(arguments),
            Some(_) => {
                Err("a hook replaced the arguments with something that is not an object".into())
            }
        }))
    }

    /// Each agent, and the operator, has separate memories. An input can narrow them to a person.
    async fn user(&self) -> Result<String, RunError> {
        let callers = retry(|| self.worker.store.callers(self.run.claim.run)).await?;
        let agent = callers.iter().find_map(Ancestor::agent).map(|id| format!("agent:{id}"));
        // Ignore the inputs of called runs, because a model wrote them.
        let inputs = callers.iter().find(|caller| caller.depth == 0).map(|first| &first.inputs.0);
        let person = inputs.and_then(|inputs| inputs.get("user_id").or(inputs.get("user")));
        let person = person.map(|person| format!("/{}", text::plain(person)));
        Ok(text::indexable(&format!(
            "{}{}",
            agent.as_deref().unwrap_or("operator"),
            person.unwrap_or_default()
        )))
    }

    async fn remember(&self, adapter: &str, note: &str) -> Result<(), RunError> {
        let memory =
            Memory { instance: &self.run.address.instance, adapter, user: &self.user().await? };
        retry(|| self.worker.store.remember(&memory, note)).await
    }

    async fn recall(&self, adapter: &str, query: &str) -> Result<Vec<String>, RunError> {
        let memory =
            Memory { instance: &self.run.address.instance, adapter, user: &self.user().await? };
        retry(|| self.worker.store.recall(&memory, query)).await
    }

    async fn report(&self, event: Event<'_>) {
        let shown = |text: &str| {
            text::excerpt(&self.secrets().in_messages.text(text), SHOWN_CHARS).into_owned()
        };
        let (kind, data) = match event {
            Event::Text(words) => ("text", json!({ "text": words })),
            Event::Tool { name, arguments, error } => {
                let name = text::excerpt(name, 64);
                *self.ledger().tools.entry(name.to_string()).or_default() += 1;
                let (arguments, error) = (shown(&arguments.to_string()), error.map(shown));
                ("tool", json!({ "name": name, "arguments": arguments, "error": error }))
            }
        };
        self.note(kind, &data);
        // A chat's reader stops at the run's end, so nothing may come after that.
        self.worker.events.flush().await;
    }
}
