//! A step that runs another skill, and the names by which skills refer to each other.

use super::{Reader, Runner, Skill};
use crate::node::Node;
use crate::template::JsonTemplate;
use crate::text;

#[derive(Debug, Clone)]
pub struct Call {
    /// `SKILL`, `CONNECTOR/SKILL` or `CONNECTOR@INSTANCE/SKILL`.
    pub skill: String,
    pub inputs: Option<JsonTemplate>,
    /// The names that `inputs` spells out, unless a template supplies some.
    pub(crate) input_names: Option<Vec<String>>,
    pub(crate) line: usize,
}

impl Call {
    /// All that such a step may have.
    const KEYS: [&str; 6] = ["id", "if", "from", "skill", "inputs", "response"];

    /// `step_keys` are those of any step.
    pub(super) fn read(step: &Node, reader: &mut Reader, step_keys: &[&str]) -> Option<Self> {
        let of_requests = step_keys.iter().filter(|key| !Self::KEYS.contains(key));
        let of_replies = ["more", "download", "format", "checkpoint"]
            .into_iter()
            .filter_map(|key| step.get("response")?.get(key));
        for node in of_requests.filter_map(|key| step.get(key)).chain(of_replies) {
            node.error(
                "invalid-value",
                "a step with `skill` makes no request; remove this, or give it a step of its own",
            );
        }
        let node = step.get("skill")?;
        let inputs = step.field("inputs", |node| super::http::read_fields(node, reader));
        let input_names = match &inputs {
            None => Some(Vec::new()),
            Some(JsonTemplate::Object(fields)) => {
                fields.iter().map(|(name, _)| name.literal().map(str::to_owned)).collect()
            }
            Some(_) => None,
        };
        Some(Self { skill: read_skill_name(&node)?, inputs, input_names, line: node.line() })
    }
}

/// `SKILL`, `CONNECTOR/SKILL` or `CONNECTOR@INSTANCE/SKILL`.
pub(super) fn read_skill_name(node: &Node) -> Option<String> {
    node.parse("invalid-name", |name| {
        let Some((owner, skill)) = name.split_once('/') else { return text::identifier(name) };
        let owner: Result<Vec<_>, _> = owner.splitn(2, '@').map(text::identifier).collect();
        let name =
            owner.and_then(|it| Ok(format!("{}/{}", it.join("@"), text::identifier(skill)?)));
        name.map_err(|problem| format!("{problem}. Name a skill, as in gmail/sync-messages"))
    })
}

/// The id of the skill that `name` means, if that is one of `connector`'s.
pub(crate) fn own_skill<'n>(name: &'n str, connector: &str) -> Option<&'n str> {
    let Some((owner, skill)) = name.split_once('/') else { return Some(name) };
    (owner.split('@').next() == Some(connector)).then_some(skill)
}

impl Skill {
    /// Its steps that run a skill.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let steps = if let Some(Runner::Api(steps)) = &self.runner { &steps[..] } else { &[] };
        steps.iter().filter_map(|step| step.call.as_ref())
    }

    pub fn runs_skills(&self) -> bool {
        self.calls().next().is_some()
    }

    /// A sync that reads no payload is given none, so that any later run still redoes its work.
    pub fn ignores_payload(&self) -> bool {
        let is_read_whole = matches!(self.runner, Some(Runner::Store(_) | Runner::Llm(_)));
        self.is_redoable() && !self.reads_payload && !is_read_whole
    }

    /// Whether a store skill keeps its inputs, rather than the result of the run that it follows.
    pub fn stores_inputs(&self) -> bool {
        let triggers = &self.triggers;
        let has_events = triggers.webhook.is_some()
            || triggers.incidents.is_some()
            || triggers.records.is_some()
            || triggers.after.iter().any(|(name, _)| name.contains('/'));
        !self.inputs.is_empty() && !triggers.after.is_empty() && !has_events
    }
}
