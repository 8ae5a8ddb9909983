//! What an import asks when a bank's statement can be read in more than one way.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Invalid, nearest};

const MONEY: [&str; 3] = ["amount", "debit", "credit"];
/// The roles that any number of columns can have.
const SHARED_ROLES: [&str; 3] = ["other", "note", "fee"];

/// The value of each [`QuestionField`], by its name.
pub type Answer = BTreeMap<String, String>;

/// The first rows of a file, with the reading that Errand proposes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ImportQuestion)]
pub struct Question {
    /// The same for every export with these columns. An answer holds for all of them.
    pub layout: String,
    /// Each is empty if the file has none.
    pub headers: Vec<String>,
    pub rows: Vec<QuestionRow>,
    /// How many transactions the whole table has, if it is read as proposed.
    pub count: usize,
    /// Their sum, as a decimal.
    pub total: String,
    pub fields: Vec<QuestionField>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct QuestionRow {
    /// As the file has them.
    pub cells: Vec<String>,
    pub date: String,
    /// A decimal, negative for money that goes out. Null if the row is left out.
    pub amount: Option<String>,
    pub description: String,
}

/// One thing about the reading that a person can change.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct QuestionField {
    /// `column-1` says what the first column holds, and so on.
    pub name: String,
    pub label: String,
    /// The choice that is proposed.
    pub value: String,
    pub choices: Vec<QuestionChoice>,
    /// Why the file does not settle it. Null if it does.
    pub doubt: Option<String>,
    /// The fields that an answer to this one relies on, which are remembered with it.
    #[serde(default)]
    pub relies_on: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct QuestionChoice {
    pub value: String,
    pub label: String,
}

impl Question {
    /// Marks an answer that is only being tried, so the import asks again with what it gives.
    pub const PREVIEW: &str = "preview";

    pub fn doubts(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter_map(|field| field.doubt.as_deref())
    }

    /// What to remember of the proposal with `changes`. The next file must settle the rest itself.
    pub fn answer(&self, changes: &Answer) -> Result<Answer, Invalid> {
        let mut answer = self.corrected(changes)?;
        let is_answered = |field: &&QuestionField| {
            field.doubt.is_some()
                || changes.contains_key(&field.name)
                || answer[&field.name] != field.value
        };
        let answered = self.fields.iter().filter(is_answered);
        let mut kept =
            BTreeSet::from_iter(answered.flat_map(|it| it.relies_on.iter().chain([&it.name])));
        // A role for one column holds only while the amounts stay in theirs.
        if kept.iter().any(|name| name.starts_with("column-")) {
            let has_money = |name: &&String| MONEY.contains(&answer[*name].as_str());
            kept.extend(self.fields.iter().map(|field| &field.name).filter(has_money));
        }
        answer.retain(|name, _| kept.contains(name));
        Ok(answer)
    }

    /// The value of every field.
    fn corrected(&self, changes: &Answer) -> Result<Answer, Invalid> {
        let mut answer: Answer =
            self.fields.iter().map(|field| (field.name.clone(), field.value.clone())).collect();
        for (name, value) in changes {
            let Some(field) = self.fields.iter().find(|field| field.name == *name) else {
                let advice = nearest(name, self.fields.iter().map(|field| field.name.as_str()));
                return Err(Invalid(format!("the question has no field `{name}`. {advice}")));
            };
            let values = Vec::from_iter(field.choices.iter().map(|choice| choice.value.as_str()));
            if !values.contains(&value.as_str()) {
                let values = values.join(", ");
                return Err(Invalid(format!("`{name}` cannot be `{value}`; use one of {values}")));
            }
            // Another column may have been proposed for it.
            if name.starts_with("column-") && !SHARED_ROLES.contains(&value.as_str()) {
                let rivals = answer.iter_mut().filter(|(other, taken)| {
                    other.starts_with("column-") && *taken == value && *other != name
                });
                for (other, taken) in rivals {
                    if changes.get(other) == Some(value) {
                        let problem = format!("`{name}` and `{other}` are both `{value}`");
                        return Err(Invalid(format!("{problem}; choose one")));
                    }
                    *taken = "other".into();
                }
            }
            answer.insert(name.clone(), value.clone());
        }
        let has = |role: &str| answer.values().any(|value| value == role);
        let names_columns = answer.keys().any(|name| name.starts_with("column-"));
        if names_columns && !(has("date") && MONEY.into_iter().any(has)) {
            let problem =
                "one column must be the `date`, and one the `amount`, `debit` or `credit`";
            return Err(Invalid(problem.into()));
        }
        Ok(answer)
    }
}
