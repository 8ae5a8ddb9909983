//! What steps and runs give back.

use errand_connector::expr::Scope;
use errand_connector::skill::Records;
use errand_connector::{Object, Page, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::reply::Reply;
use crate::{Job, RunError, Secrets};

const MAX_RESULT_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Results {
    pub by_step: Object,
    /// Whether a later step reads this one's result.
    pub is_read: bool,
    current: Value,
    bytes: usize,
    #[serde(default)]
    weight: usize,
    /// Whether `current` is also the run's result.
    is_for_caller: bool,
    latest: Value,
}

impl Results {
    pub fn add(
        &mut self,
        job: &Job,
        records: &Records,
        reply: &Reply,
        page: &Page,
        scope: &Scope,
        is_part: bool,
    ) -> Result<(), RunError> {
        let skill = &job.definition.skill;
        let is_last =
            skill.record_blocks().next_back().is_some_and(|last| std::ptr::eq(last, records));
        self.is_for_caller =
            records.result.is_some() || (skill.outputs.is_empty() && (is_last || !is_part));
        if !self.is_for_caller && !self.is_read {
            return Ok(());
        }
        if records.result.is_none() {
            self.check_weight(page.records.iter().map(|record| record.weight_to_unpack()).sum())?;
        }
        let mut selected = page.records.iter().map(|record| record.value().into_owned());
        let value = match &records.result {
            Some(result) => result.value(&reply.value, scope)?,
            None if !records.each.is_empty() || reply.is_table() => selected.collect(),
            None => selected.next().unwrap_or_default(),
        };
        self.weigh(&value)?;
        // Lists from several pages are joined. For any other `result`, the last page wins.
        match (&mut self.current, value) {
            (Value::Array(all), Value::Array(more)) => all.extend(more),
            (_, Value::Null) => {}
            (Value::Array(all), one) => all.push(one),
            (current, one) if is_part && !one.is_array() && records.result.is_none() => {
                *current =
                    [current.take(), one].into_iter().filter(|value| !value.is_null()).collect();
            }
            (current, value) => *current = value,
        }
        Ok(())
    }

    pub fn set(&mut self, result: Value) -> Result<(), RunError> {
        self.weigh(&result)?;
        self.latest = result;
        Ok(())
    }

    fn weigh(&mut self, value: &Value) -> Result<(), RunError> {
        let text = json::to_string(value);
        self.bytes += text.len();
        self.weight += json::weight(text.as_bytes());
        if self.bytes > MAX_RESULT_BYTES {
            return Err(RunError::Fail(
                "the result is larger than the limit of 16 MiB; narrow it with `result`, or \
                store it in an output"
                    .into(),
            ));
        }
        self.check_weight(0)
    }

    fn check_weight(&self, more: usize) -> Result<(), RunError> {
        if self.weight + more > json::MAX_WEIGHT {
            return Err(RunError::Fail(format!(
                "the result is too large: {}; narrow it with `result`, or store it in an output",
                json::Error::TooHeavy(json::MAX_WEIGHT)
            )));
        }
        Ok(())
    }

    pub fn end_step(&mut self, id: Option<&str>) {
        let result = std::mem::take(&mut self.current);
        if let Some(id) = id.filter(|_| self.is_read) {
            self.by_step.insert(id.to_owned(), result.clone());
        }
        if std::mem::take(&mut self.is_for_caller) {
            self.latest = result;
        }
        (self.bytes, self.weight) = (0, 0);
    }

    pub fn of_run(self, secrets: &Secrets) -> Value {
        if secrets.in_results.is_empty() {
            self.latest
        } else {
            secrets.in_results.value(&self.latest)
        }
    }
}
