//! What the subprocess runner runs.

use super::{Reader, Records};
use crate::node::Node;
use crate::template::Template;

#[derive(Debug, Clone)]
pub struct Subprocess {
    pub command: Command,
    pub network: bool,
    pub records: Records,
    /// What a worker must find on its `PATH`.
    pub programs: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum Command {
    /// A program and its arguments. Never empty.
    Arguments(Vec<Template>),
    /// A script for `sh -c`.
    Shell(Template),
}

impl Subprocess {
    pub(super) fn read(root: &Node, reader: &mut Reader) -> Option<Self> {
        let node = root.require("command", "[python3, sync.py]")?;
        let mut words = reader.request(|reader| root.list("command", |word| reader.template(word)));
        let mut programs = root.list("needs", Node::text);
        let command = if node.value.is_array() {
            match words.first().map(Template::literal) {
                Some(Some(script)) if script.contains('/') && !script.starts_with('/') => {}
                Some(Some(program)) if !program.is_empty() => programs.push(program.to_owned()),
                _ => node.error(
                    "invalid-command",
                    "the first item must name a program, with no `${…}` in it",
                ),
            }
            Command::Arguments(words)
        } else {
            Command::Shell(words.pop()?)
        };
        let records = Records::read(root.get("records"), reader, true);
        Some(Self { command, network: root.flag("network"), records, programs })
    }
}
