//! Where a sync left off: how the cursor is found, and under which name it is kept.

use std::time::Duration;

use jiff::{Timestamp, civil};
use serde_json::Value;

use super::{Reader, Runner};
use crate::expr::{Expr, Scope, Variable};
use crate::node::Node;
use crate::template::Template;
use crate::{Invalid, text};

#[derive(Debug, Clone)]
pub struct CursorRule {
    pub select: Expr,
    /// The cursor is the greatest value that `select` finds in any record.
    pub is_high_water: bool,
    lookback: Option<Duration>,
    initial: Option<Template>,
    shared: bool,
}

#[derive(Debug, Clone)]
pub struct CursorName {
    skill_id: String,
    /// The `${meta:…}` name that the request reads, if there is one.
    pub(crate) meta: Option<Template>,
    pub(crate) shared: bool,
    pub(crate) line: usize,
}

impl CursorRule {
    pub(super) fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        if !node.value.is_object() {
            return Some(Self {
                select: reader.expr(node)?,
                is_high_water: false,
                lookback: None,
                initial: None,
                shared: false,
            });
        }
        node.allow(&["value", "max", "lookback", "initial", "shared"]);
        let max = node.get("max");
        Some(Self {
            is_high_water: max.is_some(),
            select: reader.expr(&max.or_else(|| node.require("value", "$.next_cursor"))?)?,
            lookback: node.field("lookback", Node::duration),
            initial: node.field("initial", |node| reader.template(node)),
            shared: node.flag("shared"),
        })
    }

    /// What a pass starts from: the saved cursor less the look-back, or else the initial one.
    pub fn start(&self, saved: &Value, scope: &Scope) -> Result<Value, Invalid> {
        match (saved, self.lookback, &self.initial) {
            (Value::Null, _, Some(initial)) => initial.value(&Value::Null, scope),
            (Value::Null, _, None) | (_, None, _) => Ok(saved.clone()),
            (_, Some(lookback), _) => earlier(saved, lookback).ok_or_else(|| {
                self.select.invalid(format_args!(
                    "gave {saved}, but `lookback` needs a date, an ISO 8601 time or a Unix time"
                ))
            }),
        }
    }
}

/// `time` less `by`, written as `time` was.
fn earlier(time: &Value, by: Duration) -> Option<Value> {
    // Unix times past this are milliseconds: as seconds they would lie after the year 5000.
    const MILLISECONDS_FROM: i64 = 100_000_000_000;
    let written = text::plain(time);
    if let Ok(number) = written.split('.').next()?.parse::<i64>() {
        let by =
            if number >= MILLISECONDS_FROM { by.as_millis() as i64 } else { by.as_secs() as i64 };
        let number = number.saturating_sub(by).max(0);
        return Some(if time.is_string() { number.to_string().into() } else { number.into() });
    }
    if let Ok(instant) = written.parse::<Timestamp>() {
        return Some(instant.checked_sub(by).ok()?.to_string().into());
    }
    let local = written.parse::<civil::DateTime>().ok()?.checked_sub(by).ok()?;
    Some(match written.as_bytes().get(10) {
        None => local.date().to_string().into(),
        Some(b' ') => local.to_string().replace('T', " ").into(),
        Some(_) => local.to_string().into(),
    })
}

impl CursorName {
    pub(super) fn read(root: &Node, runner: &Runner, reader: &Reader) -> Option<Self> {
        let rules: Vec<_> = runner
            .record_blocks()
            .into_iter()
            .filter_map(|records| records.cursor.as_ref())
            .collect();
        let node = ["http", "steps", "records"]
            .iter()
            .find_map(|key| root.get(key))
            .filter(|_| !rules.is_empty())?;
        if reader.metas.len() > 1 {
            node.error("ambiguous-cursor", "a skill that saves a cursor can read only one `${meta:…}` name; use the same one throughout");
        }
        let meta = reader.metas.first().cloned();
        if let Some(name) = meta
            .as_ref()
            .map(Template::shape)
            .filter(|name| ["last_sync", "errors", "cursors"].contains(&name.as_str()))
        {
            node.error(
                "ambiguous-cursor",
                format!("`{name}` is Errand's own key in _meta.json; use `${{meta:cursors/NAME}}`"),
            );
        }
        Some(Self {
            skill_id: reader.skill_id.to_owned(),
            meta,
            shared: rules.iter().any(|rule| rule.shared),
            line: node.line(),
        })
    }

    /// With no `${meta:…}`, each set of inputs has a cursor of its own.
    pub fn resolve(&self, scope: &Scope) -> Result<String, Invalid> {
        if let Some(meta) = &self.meta {
            return meta.name(scope);
        }
        let mut inputs: Vec<_> =
            scope.get(Variable::Input).as_object().into_iter().flatten().collect();
        inputs.sort_by_key(|(name, _)| *name);
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(inputs.iter().map(|(name, value)| (name, text::plain(value))));
        let separator = if inputs.is_empty() { "" } else { "?" };
        Ok(format!("cursors/{}{separator}{}", self.skill_id, text::indexable(&query.finish())))
    }
}
