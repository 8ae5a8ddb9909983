//! A skill: what it runs, when, on what, and within which limits.

mod body;
mod browser;
mod budget;
mod call;
mod chat;
mod command;
mod credentials;
mod cursor;
mod dataset;
mod handshake;
mod http;
mod import;
mod incident;
mod inputs;
mod llm;
mod mail;
mod mcp;
mod outputs;
mod paging;
mod poll;
mod queue;
mod reader;
mod record_trigger;
mod records;
mod repeat;
mod runner;
mod schema;
mod spending;
mod triggers;
mod watch;
mod webhook;
mod writes;

use jiff::tz::TimeZone;
use serde_json::Value;

pub use self::body::{Body, FormPart, PartContent};
pub use self::browser::{Action, Browser, BrowserStep, Delivery, Listing};
pub use self::budget::{Budget, Rate};
pub use self::call::Call;
pub(crate) use self::call::own_skill;
pub use self::command::{Command, Subprocess};
pub use self::credentials::{Credentials, Wanted};
pub use self::cursor::{CursorName, CursorRule};
pub use self::dataset::Dataset;
pub use self::handshake::Handshake;
pub use self::http::{ErrorRule, HttpDefaults, Reaction, Step};
pub use self::import::{
    Choices, Column, ColumnRole, ColumnType, DateOrder, FileFormat, Import, Meaning, Setting, Sign,
    Vocabulary,
};
pub use self::incident::Incidents;
pub use self::inputs::{Caller, Input, InputType};
pub use self::llm::{Llm, model_name};
pub use self::mail::{Mail, MailAccount, MailAction};
pub use self::mcp::Mcp;
pub use self::outputs::{Output, OutputKind};
pub use self::paging::Paging;
pub use self::poll::Poll;
pub use self::queue::Queue;
pub(crate) use self::reader::Reader;
pub use self::record_trigger::{Batching, RecordSource, RecordTrigger};
pub use self::records::{Format, Records};
pub use self::repeat::Repeat;
pub use self::runner::Runner;
pub use self::schema::{tool_name, tool_name_parts};
pub use self::spending::{Spending, Usd};
pub use self::triggers::Triggers;
pub use self::watch::Watch;
pub use self::webhook::{Algorithm, Encoding, HmacScheme, Scheme, Webhook};
use crate::document::Document;
use crate::expr::{Expr, Scope};
use crate::node::Node;
use crate::template::Part;
use crate::{Diagnostic, Invalid, Manifest, prevail, text};

#[rustfmt::skip]
const KEYS: &[&str] = &[
    "id", "name", "description", "runner", "trigger", "timezone", "catch_up", "after", "for_each",
    "op", "auth", "inputs", "outputs", "budget", "webhook", "incident", "records",
    "queue",
    "record",
    // The Agent Skills convention.
    "license", "compatibility", "metadata", "allowed-tools",
];

#[derive(Debug, Clone)]
pub struct Skill {
    pub id: String,
    pub description: String,
    /// The markdown below the frontmatter.
    pub text: String,
    /// `None` for guidance: a skill that agents read and nothing runs.
    pub runner: Option<Runner>,
    /// As declared, or else as its steps show.
    pub op: Op,
    pub declares_op: bool,
    pub triggers: Triggers,
    pub timezone: TimeZone,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub credentials: Credentials,
    pub budget: Budget,
    pub queue: Queue,
    pub cursor: Option<CursorName>,
    /// Every `${meta:…}` name that the skill reads.
    pub metas: Vec<crate::template::Template>,
    /// Whether an expression reads an earlier step's result.
    pub reads_steps: bool,
    reads_payload: bool,
    /// Whether an expression is jq, which blocks its task while it is evaluated.
    pub uses_jq: bool,
    /// What the caller gets, made from the results of all the steps.
    pub result: Option<Expr>,
    pub repeat: Option<Repeat>,
    /// Paths in the connector's folder that are published with the skill, if they exist.
    pub(crate) named_files: Vec<String>,
}

/// What a skill may do to the outside world, and what a connector may do without approval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    #[default]
    Read,
    Draft,
    Act,
}

impl Op {
    pub const NAMES: [(&str, Self); 4] = [
        ("read", Self::Read),
        ("draft", Self::Draft),
        ("act", Self::Act),
        ("read-only", Self::Read),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(known, _)| *known == name).map(|(_, op)| *op)
    }
}

impl Skill {
    /// Of the frontmatter, for editors.
    pub const JSON_SCHEMA: &str = include_str!("../../schemas/skill.json");

    /// The skill comes back only if no diagnostic is an error.
    pub(crate) fn parse(
        file: &str,
        source: &str,
        manifest: &Manifest,
        zone: &TimeZone,
    ) -> (Option<Self>, Vec<Diagnostic>) {
        if file == Self::OVERVIEW {
            return (Some(Self::chat(source, zone)), Vec::new());
        }
        let (mut document, markdown) = match prevail::frontmatter(file, source) {
            Ok(parts) => parts,
            Err(problem) => return (None, vec![problem]),
        };
        let read = |document: &Document| {
            let skill = Self::read(&document.root(), markdown, manifest, zone)?;
            skill.check_records(&document.root());
            skill.check_repeat(&document.root());
            skill.check_incidents(&document.root());
            skill.check_record_loop(&document.root());
            (!document.has_errors()).then_some(skill)
        };
        let of_syntax = document.diagnostics.borrow().clone();
        let mut skill = read(&document);
        if skill.is_none() && prevail::is_its_skill(&document.value) {
            document.diagnostics.replace(of_syntax);
            skill = prevail::rewrite(&mut document, source)
                .and_then(|named_files| Some(Self { named_files, ..read(&document)? }));
        }
        (skill, document.into_diagnostics())
    }

    fn read(root: &Node, markdown: &str, manifest: &Manifest, zone: &TimeZone) -> Option<Self> {
        root.allow(&KEYS.iter().copied().chain(Runner::keys()).collect::<Vec<_>>());
        let id = read_id(root).unwrap_or_default();
        let imports = text::plain(&root.value["runner"]).trim().eq_ignore_ascii_case("import");
        let mut inputs = inputs::read(root);
        if imports {
            Import::add_file(&mut inputs);
        }
        let mut outputs = root.list("outputs", |node| Output::read(node, &inputs));
        // Records go to the first output, which must not be the one for files.
        outputs.sort_by_key(|output| imports && !output.holds_records());
        let mut reader = Reader::for_skill(root, &id, &inputs, &outputs, manifest);
        let mut runner =
            root.field("runner", |node| Runner::read(node, root, markdown, &mut reader, manifest));
        if root.get("runner").is_none()
            && ["http", "steps", "command", "trigger"].iter().any(|key| root.get(key).is_some())
        {
            root.require("runner", "api");
        }
        let cursor = runner.as_ref().and_then(|runner| CursorName::read(root, runner, &reader));
        let triggers = Triggers::read(root, &mut reader, manifest);
        triggers.check_files(root, imports, &inputs);
        let result = root.field("result", |node| reader.expr(node));
        let repeat = root.field("repeat", |node| Repeat::read(node, &mut reader));
        let queue = root.field("queue", |node| Some(Queue::read(node, &mut reader)));
        let declared_op = root.field("op", |node| node.choice(&Op::NAMES));
        let Reader { credentials, metas, reads_steps, reads_payload, uses_jq, .. } = reader;
        Some(Self {
            description: root
                .field("description", Node::text)
                .unwrap_or_else(|| first_paragraph(markdown)),
            text: markdown.to_owned(),
            op: writes::resolve_op(declared_op, runner.as_mut(), root),
            declares_op: declared_op.is_some(),
            timezone: root
                .field("timezone", |node| node.parse("invalid-timezone", text::time_zone))
                .unwrap_or_else(|| zone.clone()),
            budget: root.field("budget", |node| Some(Budget::read(node))).unwrap_or_default(),
            queue: queue.unwrap_or_default(),
            id,
            runner,
            triggers,
            inputs,
            outputs,
            credentials,
            cursor,
            metas,
            reads_steps,
            reads_payload,
            uses_jq,
            result,
            repeat,
            named_files: Vec::new(),
        })
    }

    /// The partition of `records` that a run with these inputs writes to.
    pub fn partition(&self, records: &Records, scope: &Scope) -> Result<String, Invalid> {
        if let Some(partition) = &records.partition {
            return partition.name(scope);
        }
        // Records with no key belong to the cursor that fetched them, so its reset removes no
        // others.
        if let Some(cursor) = self.cursor.as_ref().filter(|_| records.key.is_empty()) {
            return cursor.resolve(scope);
        }
        let inputs = scope.get(crate::expr::Variable::Input);
        let values: Vec<Value> = self
            .inputs_in_paths(records)
            .iter()
            .map(|name| text::plain(&inputs[name]).into())
            .collect();
        Ok(crate::extract::key_of(&values))
    }

    fn inputs_in_paths<'s>(&'s self, records: &'s Records) -> Vec<&'s str> {
        let counts =
            |output: &&Output| !output.is_credential && (output.holds_records() || !self.imports());
        let in_outputs = self.outputs.iter().filter(counts).flat_map(Output::inputs);
        let parts = records.append_to.iter().flat_map(|path| &path.parts);
        let in_append_to = parts.filter_map(|part| {
            if let Part::Input { name, .. } = part { Some(name.as_str()) } else { None }
        });
        let mut seen = std::collections::HashSet::new();
        in_outputs.chain(in_append_to).filter(|name| seen.insert(*name)).collect()
    }

    fn check_records(&self, root: &Node) {
        let Some(runner) = &self.runner else { return };
        for records in runner.record_blocks() {
            if records.download.is_some() && !matches!(runner, Runner::Api(_)) {
                root.error("invalid-value", "only the api runner can `download`; remove it");
            }
            if records.unzip.is_some() && !matches!(runner, Runner::Api(_)) {
                root.error("invalid-value", "only the api runner can `unzip`; remove it");
            }
            let mut apart = self.inputs_in_paths(records);
            apart.extend(records.dataset.inputs());
            apart.extend(self.imports().then_some(Import::FILE));
            let shared = self.inputs.iter().find(|input| !apart.contains(&input.name.as_str()));
            if let Some(input) =
                shared.filter(|_| records.snapshot.is_some() && records.partition.is_none())
            {
                let message = format!(
                    "runs that differ in `{0}` share one snapshot, so their removals are held for \
                    confirmation; put <{0}> in the output's path, or set `partition`",
                    input.name
                );
                root.get("inputs")
                    .unwrap_or_else(|| root.clone())
                    .warn("shared-partition", message);
            }
        }
    }

    /// In the order of its steps.
    pub fn record_blocks(&self) -> impl DoubleEndedIterator<Item = &Records> {
        self.runner.iter().flat_map(Runner::record_blocks)
    }

    pub fn llm(&self) -> Option<&Llm> {
        if let Some(Runner::Llm(llm)) = &self.runner { Some(llm) } else { None }
    }

    pub fn replaces_a_file(&self) -> bool {
        self.outputs.iter().any(|output| output.kind == OutputKind::Replace)
    }

    /// The key that two concurrent runs must not share: a cursor, a file that the latest delivery
    /// must end up in, or the partition that a snapshot prunes.
    pub fn exclusive_key(&self, scope: &Scope) -> Result<Option<String>, Invalid> {
        if let Some(cursor) = &self.cursor {
            return Ok(Some(format!("cursor {}", cursor.resolve(scope)?)));
        }
        // Files are imported in the order in which they came.
        if self.imports() {
            return Ok(Some(format!("import {}", self.id)));
        }
        if self.runner.as_ref().is_some_and(Runner::is_no_io) && self.replaces_a_file() {
            return Ok(Some(format!("file {}", self.id)));
        }
        let mut blocks = self.record_blocks();
        let Some(records) = blocks.find(|records| records.snapshot.is_some()) else {
            return Ok(None);
        };
        let dataset = records.dataset.name(scope)?;
        Ok(Some(format!("snapshot {dataset} {}", self.partition(records, scope)?)))
    }
}

fn read_id(root: &Node) -> Option<String> {
    if let Some(node) = root.get("id") {
        return node.identifier();
    }
    let file = root.document.file.trim_start_matches("skills/");
    let stem =
        file.split_once('/').or_else(|| file.rsplit_once('.')).map_or(file, |(stem, _)| stem);
    text::identifier(stem)
        .map_err(|problem| root.error("invalid-name", format!("{problem}, or add an `id`")))
        .ok()
}

fn first_paragraph(markdown: &str) -> String {
    let lines =
        markdown.lines().map(str::trim).skip_while(|line| line.is_empty() || line.starts_with('#'));
    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}
