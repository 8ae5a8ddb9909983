//! What the caller of a run gets when it has succeeded.

use errand_connector::Skill;
use serde_json::{Value, json};

use crate::{Result, Run, Store};

impl Run {
    /// Its result, or else what it stored.
    pub fn into_answer(self) -> Value {
        match self.result {
            Some(result) if !result.0.is_null() || self.files.is_empty() => result.0,
            _ => self.into_counts(),
        }
    }

    /// A skill that stores what it finds answers with its counts even if it found nothing.
    pub fn into_answer_of(self, skill: &Skill) -> Value {
        let stores = !skill.outputs.is_empty() || skill.record_blocks().next().is_some();
        if stores && !self.has_result() { self.into_counts() } else { self.into_answer() }
    }

    fn has_result(&self) -> bool {
        self.result.as_ref().is_some_and(|result| !result.0.is_null())
    }

    pub(super) fn into_counts(self) -> Value {
        let Self { added, updated, removed, held, files, .. } = self;
        let mut counts =
            json!({ "added": added, "updated": updated, "removed": removed, "files": files });
        if held > 0 {
            counts["held"] = held.into();
        }
        counts
    }
}

impl Store {
    pub async fn answer(&self, run: Run) -> Result<Value> {
        if run.has_result() {
            return Ok(run.into_answer());
        }
        let definition = self.definition(&run.version).await?;
        Ok(run.into_answer_of(&definition.skill))
    }
}
