//! The tools that a caller is shown, and the shapes in which model APIs take them.

use axum::extract::Query;
use axum::http::Uri;
use errand_connector::skill::Op;
use errand_connector::{ToolListing, nearest};
use errand_store::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::built_in::{self, BuiltIn};
use super::{Principal, Tool, Tools};
use crate::error::Error;

/// A skill or one of Errand's own tools, as a model sees it.
pub struct Offer {
    pub name: String,
    pub description: String,
    pub schema: Value,
    pub op: Op,
}

/// What a client asks to be shown. It changes nothing of what the caller may do.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct View {
    /// In place of the agent's own.
    pub listing: Option<ToolListing>,
    /// Whether the operator is shown the tools for data. An agent is, if it has `data`.
    #[serde(default)]
    pub data: bool,
}

impl View {
    pub(super) fn of(uri: &Uri) -> Result<Self, Error> {
        Ok(Query::try_from_uri(uri)?.0)
    }
}

impl Tools {
    pub async fn offers(&self, principal: &Principal, view: View) -> Result<Vec<Offer>> {
        let (listing, reads_data) = match principal {
            Principal::Agent(agent) => (agent.listing, !agent.data.is_empty()),
            Principal::Operator(_) => (ToolListing::All, view.data),
        };
        let skills = self.list(principal).await?;
        let mut offers: Vec<Offer> = match view.listing.unwrap_or(listing) {
            ToolListing::All => skills.iter().map(Offer::from).collect(),
            ToolListing::Search => built_in::in_place_of(&skills).into(),
        };
        if reads_data {
            offers.extend(BuiltIn::FOR_DATA.map(BuiltIn::offer));
        }
        Ok(offers)
    }
}

impl From<&Tool> for Offer {
    fn from(tool: &Tool) -> Self {
        let skill = &tool.definition.skill;
        let (name, description) = (tool.name.clone(), skill.description.clone());
        Self { name, description, schema: tool.schema(), op: skill.op }
    }
}

/// The shapes in which model APIs take a tool.
#[derive(Clone, Copy)]
pub enum Format {
    Mcp,
    OpenAi,
    OpenAiResponses,
    Anthropic,
}

impl std::str::FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let formats = [
            ("mcp", Self::Mcp),
            ("openai", Self::OpenAi),
            ("openai-responses", Self::OpenAiResponses),
            ("anthropic", Self::Anthropic),
        ];
        let format = formats.iter().find(|(known, _)| *known == name).map(|(_, format)| *format);
        format.ok_or_else(|| {
            format!("`{name}` is no format. {}", nearest(name, formats.map(|(name, _)| name)))
        })
    }
}

impl Offer {
    pub fn export(&self, format: Format) -> Value {
        let Self { name, description, schema, .. } = self;
        match format {
            Format::Mcp => {
                json!({ "name": name, "description": description, "inputSchema": schema })
            }
            Format::OpenAi => json!({
                "type": "function",
                "function": { "name": name, "description": description, "parameters": schema },
            }),
            Format::OpenAiResponses => json!({
                "type": "function", "name": name, "description": description,
                "parameters": schema, "strict": false,
            }),
            Format::Anthropic => {
                json!({ "name": name, "description": description, "input_schema": schema })
            }
        }
    }
}
