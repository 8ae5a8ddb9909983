//! The tools that one run offers, as the model sees them.

use errand_connector::skill::{Llm, tool_name};
use errand_connector::{Definition, Skill};
use errand_query::DataTool;
use serde_json::{Value, json};

use super::Tool;
use super::requests::Requests;
use crate::RunError;
use crate::mcp::ServerTool;

pub(super) enum Action {
    Data(DataTool),
    WriteFile,
    GiveUp,
    Request,
    Store,
    Retrieve,
    /// As `tools` names it.
    Skill(String),
    Server {
        server: usize,
        tool: String,
        is_read_only: bool,
    },
}

#[derive(Default)]
pub(super) struct Catalog {
    pub tools: Vec<Tool>,
    /// One for each tool.
    actions: Vec<Action>,
}

impl Catalog {
    pub fn built_in(llm: &Llm, skill: &Skill, requests: Option<&Requests>) -> Self {
        let mut catalog = Self::default();
        for tool in DataTool::ALL {
            let description = tool.description(!llm.data.is_empty());
            catalog.add(Action::Data(tool), tool.name().into(), description.into(), tool.schema());
        }
        let mut add =
            |action, name: &str, description: &str, fields: &[(&str, &str)], required: usize| {
                let properties: Value =
                    fields.iter().map(|(name, kind)| (*name, json!({ "type": kind }))).collect();
                let required: Vec<&str> =
                    fields[..required].iter().map(|(name, _)| *name).collect();
                catalog.add(
                    action,
                    name.into(),
                    description.into(),
                    json!({ "type": "object", "properties": properties, "required": required }),
                );
            };
        if !skill.outputs.is_empty() && !llm.records.is_declared {
            let fields = [("path", "string"), ("content", "string"), ("more", "boolean")];
            add(
                Action::WriteFile,
                "write_file",
                "Writes an output. With `more`, adds to what you last wrote there.",
                &fields,
                2,
            );
        }
        if !llm.is_chat {
            add(
                Action::GiveUp,
                "give_up",
                "Fails the run, and saves nothing.",
                &[("reason", "string")],
                1,
            );
        }
        if let Some(requests) = requests {
            let fields = [
                ("url", "string"),
                ("method", "string"),
                ("query", "object"),
                ("headers", "object"),
                ("body", "object"),
                ("form", "object"),
                ("select", "string"),
            ];
            add(Action::Request, "http_request", &requests.description(), &fields, 1);
        }
        if llm.memory.is_some() {
            add(
                Action::Store,
                "memory_store",
                "Keeps a note for later runs.",
                &[("note", "string")],
                1,
            );
            add(
                Action::Retrieve,
                "memory_retrieve",
                "Finds the notes of earlier runs; with no query, the latest.",
                &[("query", "string")],
                0,
            );
        }
        catalog
    }

    pub fn add_skill(
        &mut self,
        name: &str,
        own: &str,
        definition: &Definition,
    ) -> Result<(), RunError> {
        let skill = &definition.skill;
        if !skill.is_tool() {
            return Err(RunError::Fail(format!(
                "`{name}` in `tools` has no `runner`, or needs a path, so a model cannot call it"
            )));
        }
        let owner =
            name.split_once('/').map_or(own.split('@').next().unwrap_or(own), |(owner, _)| owner);
        self.add(
            Action::Skill(name.to_owned()),
            tool_name(owner, &skill.id),
            skill.description.clone(),
            skill.input_schema(),
        );
        Ok(())
    }

    pub fn add_server(&mut self, server: usize, name: &str, tools: Vec<ServerTool>) {
        for tool in tools {
            let offered_as = tool_name(name, &tool.name);
            let action =
                Action::Server { server, tool: tool.name, is_read_only: tool.is_read_only };
            self.add(action, offered_as, tool.description, tool.schema);
        }
    }

    pub fn action(&self, name: &str) -> Option<&Action> {
        self.tools.iter().position(|tool| tool.name == name).map(|at| &self.actions[at])
    }

    fn add(&mut self, action: Action, name: String, description: String, schema: Value) {
        if self.action(&name).is_none() {
            self.tools.push(Tool { name, description, schema });
            self.actions.push(action);
        }
    }
}
