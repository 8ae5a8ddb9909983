//! A skill as a tool: its name, and its inputs as a JSON Schema.

use serde_json::{Value, json};

use super::{Input, InputType, Skill};
use crate::{Object, text};

/// Leaves room for the prefixes that agents add, within the 64 that model APIs allow.
const MAX_NAME: usize = 48;
const DIGEST: usize = 6;

/// `owner__name`. One that is too long, or has other characters, ends in a digest instead.
pub fn tool_name(owner: &str, name: &str) -> String {
    let whole = format!("{owner}__{name}");
    let mut safe = whole.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if safe != whole || safe.len() > MAX_NAME {
        safe.truncate(MAX_NAME - DIGEST - 1);
        safe = format!("{safe}_{}", &text::digest(&whole)[..DIGEST]);
    }
    safe
}

/// Each owner and name that could make this [`tool_name`]. `None` if it may have been shortened.
pub fn tool_name_parts(tool: &str) -> Option<Vec<(&str, &str)>> {
    let is_usable = tool.len() < MAX_NAME && text::identifier(tool).is_ok();
    let splits = (0..MAX_NAME).filter(|_| is_usable).filter_map(|at| {
        let (owner, rest) = tool.split_at_checked(at)?;
        Some((owner, rest.strip_prefix("__")?))
    });
    (tool.len() != MAX_NAME).then(|| splits.collect())
}

impl Skill {
    /// It leaves out paths, which only the operator can give.
    pub fn input_schema(&self) -> Value {
        let inputs = || self.inputs.iter().filter(|input| input.kind != InputType::Path);
        let properties: Object =
            inputs().map(|input| (input.name.clone(), input.schema())).collect();
        let required: Vec<&str> = inputs()
            .filter(|input| input.must_be_given())
            .map(|input| input.name.as_str())
            .collect();
        json!({
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        })
    }

    /// Whether someone other than the operator can run it.
    pub fn is_tool(&self) -> bool {
        let needs_path = |input: &Input| {
            input.kind == InputType::Path && (input.required || input.default.is_some())
        };
        self.runner.is_some()
            && self.id != Self::CHAT
            && !self.imports()
            && !self.inputs.iter().any(needs_path)
    }
}

impl Input {
    fn schema(&self) -> Value {
        let fields = [
            ("type", Some(self.kind.name().into())),
            // OpenAI refuses an array without it.
            ("items", (self.kind == InputType::Array).then(|| json!({}))),
            (
                "description",
                (!self.description.is_empty()).then(|| self.description.clone().into()),
            ),
            ("enum", (!self.choices.is_empty()).then(|| self.choices.clone().into())),
            ("default", self.default.clone()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
