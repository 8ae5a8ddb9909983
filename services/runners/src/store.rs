//! The store runner: keeps the payload, or else the inputs, as they are.

use async_trait::async_trait;
use errand_connector::skill::{Format, Records};
use serde_json::Value;

use crate::collector::{Collector, Portion};
use crate::reply::{self, Readers, Reply};
use crate::{Context, Done, Job, RunError, Runner, Suspended};

pub(crate) struct Store<'a>(pub &'a Records);

#[async_trait]
impl Runner for Store<'_> {
    async fn run(&self, job: &Job<'_>, context: &dyn Context) -> Result<Done, Suspended> {
        if job.definition.skill.budget.rate.is_some() {
            context.admit(false).await?;
        }
        let mut scope = job.scope(context).await?;
        let mut collector = Collector::begin(job, context, &scope).await?;
        collector.extend(&mut scope)?;
        let reply = match &*job.payload {
            payload if payload.is_null() || job.definition.skill.stores_inputs() => {
                Reply::json(job.inputs.clone().into())
            }
            Value::String(text) => self.read(job, text).await?,
            payload => Reply::json(payload.clone()),
        };
        self.0.reject_errors(&reply.value, &scope)?;
        collector.take(self.0, &reply, &scope, Portion::default()).await?;
        if self.0.misses_its_list(&reply.value) {
            collector.refuse_missing_list("the payload")?;
        }
        collector.end_step(None);
        Ok(collector.finish().await?)
    }
}

impl Store<'_> {
    /// Reads a payload of text as `format` says. A delivery needs none to be read as JSON Lines.
    async fn read(&self, job: &Job<'_>, text: &str) -> Result<Reply, RunError> {
        let may_be_lines = job.definition.skill.triggers.webhook.is_some()
            && text.trim_start().chars().next().is_none_or(|first| "{[".contains(first));
        let Some(format) = self.0.format.or(may_be_lines.then_some(Format::JsonLines)) else {
            return Ok(Reply::json(text.into()));
        };
        let (share, readers) =
            (reply::share(job), Readers { records: self.0, others: &[], url: None });
        // The text has been decoded already, whatever an XML declaration says.
        let kind = "text/plain; charset=utf-8";
        match Reply::parse_within(share, text.as_bytes(), kind, Some(format), readers).await? {
            Ok(reply) => Ok(reply),
            Err(_) if self.0.format.is_none() => Ok(Reply::json(text.into())),
            Err(problem) => Err(RunError::Fail(format!("cannot read the payload: {problem}"))),
        }
    }
}
