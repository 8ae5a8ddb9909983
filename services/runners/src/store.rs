//! The store runner: keeps the payload, or else the inputs, as they are.

use async_trait::async_trait;
use errand_connector::skill::Records;

use crate::collector::{Collector, Portion};
use crate::reply::Reply;
use crate::{Context, Done, Job, Runner, Suspended};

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
        let reply = Reply::json(if job.payload.is_null() || job.definition.skill.stores_inputs() {
            job.inputs.clone().into()
        } else {
            job.payload.clone()
        });
        self.0.reject_errors(&reply.value, &scope)?;
        collector.take(self.0, &reply, &scope, Portion::default()).await?;
        if self.0.misses_its_list(&reply.value) {
            collector.refuse_missing_list("the payload")?;
        }
        collector.end_step(None);
        Ok(collector.finish().await?)
    }
}
