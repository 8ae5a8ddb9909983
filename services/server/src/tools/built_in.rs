//! Errand's own tools. No skill can have one of their names, which have no `__`.

use base64::prelude::{BASE64_STANDARD, Engine};
use errand_connector::skill::Op;
use errand_connector::{Object, nearest, text};
use errand_query::{DataTool, Reading};
use serde_json::{Value, json};

use super::identity::Identity;
use super::{Offer, Principal, Tool, Tools, changes, search};
use crate::error::Error;

pub(super) const CALL_TOOL: &str = "call_tool";

#[derive(Clone, Copy)]
pub(super) enum BuiltIn {
    Data(DataTool),
    Changes,
    Search,
}

pub(super) enum Answer {
    Json(Value),
    Reading(Reading),
}

impl Answer {
    pub fn into_json(self) -> Value {
        match self {
            Self::Json(value) => value,
            Self::Reading(Reading::Text(text)) => text.into(),
            Self::Reading(Reading::Media { path, mime, bytes }) => {
                json!({ "path": path, "type": mime, "base64": BASE64_STANDARD.encode(bytes) })
            }
        }
    }
}

impl BuiltIn {
    pub const FOR_DATA: [Self; 4] = [
        Self::Data(DataTool::List),
        Self::Data(DataTool::ReadFile),
        Self::Data(DataTool::Query),
        Self::Changes,
    ];

    /// To an agent with no `data`, the tools for it do not exist.
    pub fn named(name: &str, principal: &Principal) -> Option<Self> {
        let for_data = Self::FOR_DATA.into_iter().find(|tool| tool.name() == name);
        let for_data = for_data.filter(|_| !principal.data().is_empty());
        for_data.or((name == Self::Search.name()).then_some(Self::Search))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Data(tool) => tool.name(),
            Self::Changes => changes::TOOL,
            Self::Search => "search_tools",
        }
    }

    pub fn offer(self) -> Offer {
        let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
        let (description, schema) = match self {
            Self::Data(tool) => (tool.description(true), tool.schema()),
            Self::Changes => (
                "Gives the records that were added, updated or removed in a dataset, such as \
                `shop/orders`, oldest first. `after` is the `next` of an earlier call, or `now`; \
                without it, every record comes first. `wait` is how many seconds to wait for one.",
                schema(
                    json!({ "dataset": text, "after": text, "limit": number, "wait": number }),
                    &["dataset"],
                ),
            ),
            Self::Search => (
                "Finds tools by a few words, such as `create issue`, and gives their schemas. \
                Run one with call_tool.",
                schema(json!({ "query": text, "limit": number, "offset": number }), &[]),
            ),
        };
        Offer { name: self.name().into(), description: description.into(), schema, op: Op::Read }
    }
}

impl Tools {
    pub(super) async fn call_built_in(
        &self,
        principal: &Principal,
        identity: &Identity,
        tool: BuiltIn,
        arguments: &Object,
    ) -> Result<Answer, Error> {
        check(&tool.offer().schema, arguments)?;
        match tool {
            BuiltIn::Data(tool) => {
                self.read_data(principal, tool, arguments).await.map(Answer::Reading)
            }
            BuiltIn::Changes => {
                self.changes_tool(principal, identity, arguments).await.map(Answer::Json)
            }
            BuiltIn::Search => {
                let query = arguments.get("query").map(text::plain).unwrap_or_default();
                let offset = number(arguments, "offset")?.unwrap_or(0);
                let limit = number(arguments, "limit")?.unwrap_or(search::DEFAULT_LIMIT).max(1);
                Ok(Answer::Json(search::search(
                    &self.list(principal).await?,
                    &query,
                    offset,
                    limit,
                )))
            }
        }
    }
}

/// The two tools that stand for all of `skills`.
pub(super) fn in_place_of(skills: &[Tool]) -> [Offer; 2] {
    let mut connectors: Vec<&str> = skills.iter().map(|tool| tool.connector.as_str()).collect();
    connectors.dedup();
    let mut search = BuiltIn::Search.offer();
    let connectors = connectors.join(", ");
    search.description += &format!(" Connectors: {}.", text::excerpt(&connectors, 800));
    let call = Offer {
        name: CALL_TOOL.into(),
        description: "Runs a tool that search_tools found, with the arguments of its schema."
            .into(),
        schema: call_schema(),
        op: skills.iter().map(|tool| tool.definition.skill.op).max().unwrap_or_default(),
    };
    [search, call]
}

/// The skill's tool and its arguments, whether the call names it or goes through `call_tool`.
pub(super) fn skill_call(name: &str, mut arguments: Object) -> Result<(String, Object), Error> {
    if name != CALL_TOOL {
        return Ok((name.to_owned(), arguments));
    }
    check(&call_schema(), &arguments)?;
    let inner = match arguments.shift_remove("arguments").unwrap_or_default() {
        Value::Null => Some(Object::new()),
        Value::Object(inner) => Some(inner),
        // Models often write an object that has no schema as JSON text.
        Value::String(json) => {
            let most = errand_connector::json::MAX_MESSAGE_WEIGHT;
            errand_connector::json::from_slice(json.as_bytes(), most).ok()
        }
        _ => None,
    };
    let inner = inner.ok_or_else(|| Error::bad_request("`arguments` must be a JSON object"))?;
    Ok((text::plain(&arguments["name"]).into_owned(), inner))
}

fn call_schema() -> Value {
    let arguments = json!({ "type": "object", "additionalProperties": true });
    schema(json!({ "name": { "type": "string" }, "arguments": arguments }), &["name"])
}

fn schema(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

/// Refuses an argument that is unknown or missing.
fn check(schema: &Value, arguments: &Object) -> Result<(), Error> {
    let properties = &schema["properties"];
    if let Some(name) = arguments.keys().find(|name| properties.get(name.as_str()).is_none()) {
        let known = properties.as_object().into_iter().flat_map(Object::keys).map(String::as_str);
        let (advice, name) = (nearest(name, known), text::excerpt(name, 60));
        return Err(Error::bad_request(format!("`{name}` is no argument of this tool. {advice}")));
    }
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| arguments.get(*name).is_none_or(Value::is_null)) {
        Some(name) => Err(Error::bad_request(format!("give the argument `{name}`"))),
        None => Ok(()),
    }
}

/// A whole number, which a model may have put in quotes.
pub(super) fn number(arguments: &Object, name: &str) -> Result<Option<usize>, Error> {
    let given = arguments.get(name).map(text::plain).filter(|given| !given.is_empty());
    let number = given.map(|given| given.parse()).transpose();
    number.map_err(|_| Error::bad_request(format!("`{name}` must be a whole number")))
}
