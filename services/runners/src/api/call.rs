//! A step that runs a skill, and takes its result as it would a reply.

use errand_connector::expr::Scope;
use errand_connector::skill::{Call, Step};
use errand_connector::{Object, text};
use serde_json::Value;

use super::{ApiRun, save};
use crate::collector::{Parent, Portion};
use crate::progress::saving;
use crate::replay::RecordMode;
use crate::reply::Reply;
use crate::{RunError, SkillCall};

impl<'a> ApiRun<'a> {
    pub(super) async fn call(
        &mut self,
        step: &'a Step,
        call: &Call,
        item: &Value,
        parent: Option<&Parent>,
    ) -> Result<(), RunError> {
        let (context, records) = (self.context, &step.response);
        let scope = self.requests.exchange(step, item, parent, &self.progress.position).scope;
        let name = step.id.clone().unwrap_or_else(|| self.progress.step.to_string());
        let asked = SkillCall {
            skill: &call.skill,
            inputs: inputs_of(call, item, &scope)?,
            seed: &self.job.seed,
            place: format!("{name} {item}"),
        };
        // Whatever stops the run from here on, it comes back to the same items and inputs.
        if self.progress.item == 0 {
            save(context, &mut self.collector, &self.progress).await?;
        }
        let saved = save(context, &mut self.collector, &self.progress);
        let answer = saving(context, context.run_skill(&asked), saved).await??;
        if let RecordMode::Recording(recorder) = context.record_mode() {
            recorder.note_skill(&asked, &answer.result)?;
        }
        self.progress.has_written |= answer.may_write;

        let reply = Reply::json(answer.result);
        records.reject_errors(&reply.value, &scope)?;
        let lacks_list = records.misses_its_list(&reply.value);
        let portion = Portion { is_part: !step.from.is_empty(), lacks_list, ..Portion::default() };
        self.is_mid_page = true;
        self.collector.begin_listing(parent)?;
        let page = self.collector.take(records, &reply, &scope, portion).await?;
        if lacks_list && records.stores {
            self.collector.refuse_missing_list(&format!("the result of {}", call.skill))?;
        }
        self.keep_items(&page).await?;
        self.collector.end_listing();
        self.progress.pages += 1;
        self.is_mid_page = false;
        context.note_page();
        Ok(())
    }
}

pub(crate) fn inputs_of(call: &Call, item: &Value, scope: &Scope) -> Result<Object, RunError> {
    match call.inputs.as_ref().map(|inputs| inputs.render(item, scope)).transpose()?.flatten() {
        None => Ok(Object::new()),
        Some(Value::Object(inputs)) => Ok(inputs),
        Some(other) => Err(RunError::Fail(format!(
            "the `inputs` for {} must give names with values\nThey gave {}",
            call.skill,
            text::excerpt(&other.to_string(), 200)
        ))),
    }
}
