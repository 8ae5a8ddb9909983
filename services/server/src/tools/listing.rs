//! The skills that a caller may call, and the guidance that goes with them.

use std::sync::Arc;

use axum::http::StatusCode;
use errand_connector::skill::tool_name;
use errand_connector::{Definition, Object, Skill, nearest, text};
use errand_store::{Address, Instance, Result};
use serde_json::{Value, json};

use super::{Principal, Tools};
use crate::error::Error;

const DEFAULT_INSTANCE: &str = "default";

/// One skill, with those of its connector's instances that the caller may use.
pub struct Tool {
    pub name: String,
    pub connector: String,
    pub definition: Arc<Definition>,
    /// Never empty. The default one, if it is here, is the first.
    instances: Vec<String>,
}

impl Tool {
    pub(super) fn schema(&self) -> Value {
        let mut schema = self.definition.skill.input_schema();
        if self.instances != [""] {
            let choice = json!({
                "type": "string", "enum": self.choices(),
                "description": "Which account or server. Default: the first.",
            });
            schema["properties"][instance_argument(&self.definition.skill)] = choice;
        }
        schema
    }

    /// Takes the instance out of `arguments`.
    pub(super) fn address(&self, arguments: &mut Object) -> Result<Address, Error> {
        let (skill, choices) = (&self.definition.skill, self.choices());
        let given = arguments.shift_remove(instance_argument(skill)).unwrap_or_default();
        let at = match &*text::plain(&given) {
            "" => 0,
            given => choices.iter().rposition(|choice| *choice == given).ok_or_else(|| {
                Error::bad_request(format!(
                    "{} has no such instance. {}",
                    self.connector,
                    nearest(given, choices.iter().copied())
                ))
            })?,
        };
        Ok(Instance { connector: self.connector.clone(), name: self.instances[at].clone() }
            .skill(&skill.id))
    }

    fn choices(&self) -> Vec<&str> {
        self.instances
            .iter()
            .map(|name| if name.is_empty() { DEFAULT_INSTANCE } else { name })
            .collect()
    }
}

/// The argument that picks the instance: `_instance` if the skill has an input `instance`.
pub(super) fn instance_argument(skill: &Skill) -> &'static str {
    if skill.inputs.iter().any(|input| input.name == "instance") { "_instance" } else { "instance" }
}

impl Tools {
    pub async fn list(&self, principal: &Principal) -> Result<Vec<Tool>> {
        let mut tools = self.skills(|address| principal.may_call(address)).await?;
        tools.retain(|tool| tool.definition.skill.is_tool());
        Ok(tools)
    }

    pub(super) async fn find(&self, principal: &Principal, name: &str) -> Result<Tool, Error> {
        let mut entries = self.store.catalog_of_tool(name).await?;
        entries.retain(|(address, _)| principal.may_call(address));
        let mut found = self.gather(entries).await?;
        found.retain(|tool| tool.definition.skill.is_tool());
        let problem = match found.len() {
            1 => return Ok(found.remove(0)),
            0 => format!(
                "there is no such tool. {}",
                nearest(name, self.list(principal).await?.iter().map(|tool| tool.name.as_str()))
            ),
            _ => "two skills have that name as a tool; the operator must rename one".into(),
        };
        Err(Error::new(StatusCode::NOT_FOUND, problem))
    }

    /// `SKILL.md`, named as its connector, and the skills with no runner, of each connector that
    /// the caller has a skill of.
    pub(super) async fn guidance(&self, principal: &Principal) -> Result<Vec<Tool>> {
        let own = self.skills(|address| principal.may_call(address)).await?;
        let mut guidance = self.store.catalog().await?;
        guidance.retain(|(address, _)| {
            own.iter().any(|tool| tool.connector == address.instance.connector)
        });
        let mut guidance = self.gather(guidance).await?;
        for tool in guidance.iter_mut().filter(|tool| tool.is_overview()) {
            tool.name = tool.connector.clone();
        }
        guidance.retain(|tool| {
            let skill = &tool.definition.skill;
            (tool.is_overview() || skill.runner.is_none()) && !skill.text.trim().is_empty()
        });
        Ok(guidance)
    }

    async fn skills(&self, is_wanted: impl Fn(&Address) -> bool) -> Result<Vec<Tool>> {
        let mut catalog = self.store.catalog().await?;
        catalog.retain(|(address, _)| is_wanted(address));
        self.gather(catalog).await
    }

    async fn gather(&self, catalog: Vec<(Address, String)>) -> Result<Vec<Tool>> {
        let mut tools = Vec::new();
        for lanes in catalog.chunk_by(|(_, one), (_, other)| one == other) {
            let (Address { instance, skill }, version) = &lanes[0];
            tools.push(Tool {
                name: tool_name(&instance.connector, skill),
                connector: instance.connector.clone(),
                definition: self.store.definition(version).await?,
                instances: lanes.iter().map(|(address, _)| address.instance.name.clone()).collect(),
            });
        }
        Ok(tools)
    }
}

impl Tool {
    pub(super) fn is_overview(&self) -> bool {
        self.definition.skill.id == Skill::CHAT
    }
}
