//! The `queue` block: how a skill's runs are grouped by key, and the limits for each key.

use std::time::Duration;

use super::{Rate, Reader};
use crate::expr::{Scope, Variable};
use crate::node::Node;
use crate::template::Template;
use crate::{Invalid, text};

/// The default `max_wait`, in multiples of `debounce`. With none, steady events would starve a run.
const WAITS: u32 = 10;

#[derive(Debug, Clone, Default)]
pub struct Queue {
    key: Option<Template>,
    /// The most runs of one key at once.
    pub concurrency: Option<u32>,
    /// The most starts of one key's runs.
    pub rate: Option<Rate>,
    /// How long a run waits for another with its key.
    pub debounce: Option<Duration>,
    max_wait: Option<Duration>,
}

impl Queue {
    pub(super) fn read(node: &Node, reader: &mut Reader) -> Self {
        node.allow(&["key", "concurrency", "rate", "debounce", "max_wait"]);
        let queue = Self {
            key: node.field("key", |key| read_key(key, reader)),
            concurrency: node.field("concurrency", |node| node.count(10_000)),
            rate: node.field("rate", |rate| rate.parse("invalid-value", Rate::parse)),
            debounce: node.field("debounce", Node::duration),
            max_wait: node.field("max_wait", Node::duration),
        };
        for name in ["concurrency", "rate"] {
            if let Some(limit) = node.get(name).filter(|_| node.get("key").is_none()) {
                let input = reader.inputs.first().map_or("customer", |input| &input.name);
                let message = format!(
                    "this limit is for each key; add one, as in `key: ${{{input}}}`, or limit the \
                    whole skill with `budget.{name}`"
                );
                limit.error("missing-key", message);
            }
        }
        if let Some(max_wait) = node.get("max_wait") {
            if node.get("debounce").is_none() {
                let message = "this bounds the wait of `debounce`; add that, as in `debounce: 30s`";
                max_wait.error("missing-key", message);
            } else if queue.debounce.is_some_and(|wait| wait > queue.max_wait()) {
                max_wait.error("invalid-value", "make this at least as long as `debounce`");
            }
        }
        queue
    }

    /// The longest that `debounce` puts off a run, however many events follow the first.
    pub fn max_wait(&self) -> Duration {
        self.max_wait.unwrap_or(self.debounce.unwrap_or_default() * WAITS)
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn keeps_order(&self) -> bool {
        self.concurrency == Some(1)
    }

    /// The key of a run with the inputs in `scope`, if the skill's runs have keys.
    pub fn key(&self, scope: &Scope) -> Result<Option<String>, Invalid> {
        if let Some(key) = &self.key {
            return key.name(scope).map(Some);
        }
        Ok(self.debounce.map(|_| {
            let mut inputs = scope.get(Variable::Input).clone();
            inputs.sort_all_objects();
            text::indexable(&inputs.to_string())
        }))
    }
}

fn read_key(node: &Node, reader: &mut Reader) -> Option<Template> {
    let key = node.if_sound(|| reader.template(node))?;
    if !key.is_fixed() || key.literal() == Some("") {
        node.error(
            "invalid-template",
            "a key is made of text, inputs and settings, as in ${customer}; to use a part of an \
            event, make it an input with the trigger's `inputs`",
        );
    }
    // Without the `${…}`, every run would silently get the same key.
    if let Some(name) =
        key.literal().filter(|text| reader.inputs.iter().any(|input| input.name == *text))
    {
        let message = format!("this is one key for all runs; for the input, write ${{{name}}}");
        node.warn("invalid-template", message);
    }
    Some(key)
}
