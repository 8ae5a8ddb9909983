//! What the llm runner asks of which model, and with which tools.

use url::Url;

use super::{Credentials, Reader, Records};
use crate::models::Panelist;
use crate::node::Node;
use crate::{DataAccess, Manifest, McpServer, MemoryAdapter, nearest, text};

const DEFAULT_MAX_OUTPUT: u32 = 16_000;

#[derive(Debug, Clone, Default)]
pub struct Llm {
    /// `None` takes the best that is available.
    pub panelist: Option<Panelist>,
    pub model: Option<String>,
    /// The skill's markdown.
    pub prompt: String,
    /// The URLs that the prompt spells out.
    pub urls: Vec<Url>,
    /// Whether the model may make requests of its own.
    pub makes_requests: bool,
    /// What the skill itself declares, which the model may name in a request.
    pub credentials: Credentials,
    /// `skill` or `connector/skill`, each with its line.
    pub skills: Vec<(String, usize)>,
    pub servers: Vec<McpServer>,
    /// What the model may read besides the data of its own instance.
    pub data: DataAccess,
    pub memory: Option<MemoryAdapter>,
    /// The most tokens of one reply.
    pub max_output: u32,
    pub records: Records,
    pub programs: Vec<String>,
    /// It answers a person's question about the connector's data.
    pub is_chat: bool,
}

impl Llm {
    pub(super) fn read(
        root: &Node,
        markdown: &str,
        reader: &mut Reader,
        manifest: &Manifest,
    ) -> Self {
        let urls = urls_in(markdown);
        let credentials = reader.credentials.without_webhook_secret(root, reader.inputs);
        // Prevail's skills have no `tools`, and tell the model in their text what to request.
        let implies_requests = !urls.is_empty() || !credentials.is_empty();
        let mut llm = Self {
            panelist: root.field("panelist", |node| node.choice(&Panelist::NAMES)),
            model: root.field("model", |node| node.parse("invalid-value", model_name)),
            prompt: markdown.to_owned(),
            makes_requests: implies_requests && root.get("tools").is_none(),
            credentials,
            urls,
            data: DataAccess::read(root),
            memory: root.field("memory", |node| MemoryAdapter::named(node, manifest)),
            max_output: root
                .field("max_output", |node| node.count(1_000_000))
                .unwrap_or(DEFAULT_MAX_OUTPUT),
            records: Records::read(root.get("records"), reader, true),
            ..Self::default()
        };
        root.get("tools")
            .iter()
            .flat_map(Node::items)
            .for_each(|tool| llm.read_tool(&tool, manifest));
        llm.servers.retain(|server| !server.is_disabled);
        llm.servers.iter_mut().for_each(|server| server.inherit(&llm.credentials));
        let is_unused =
            !llm.credentials.is_empty() && !llm.makes_requests && llm.servers.is_empty();
        if let Some(auth) = root.get("auth").filter(|_| is_unused) {
            let problem = "no tool can use these; add `http` to `tools`, or remove them";
            auth.warn("unused-credential", problem);
        }
        for server in &llm.servers {
            reader.credentials.include(&server.credentials);
        }
        if llm.makes_requests {
            reader.credentials.offer(&manifest.http.credentials);
        }
        let cli = llm.panelist.filter(|panelist| panelist.is_cli()).map(Panelist::name);
        let of_servers = llm.servers.iter().filter_map(McpServer::program);
        llm.programs = cli.into_iter().chain(of_servers).map(str::to_owned).collect();
        if markdown.is_empty() {
            root.error(
                "no-prompt",
                "an llm skill's prompt is the text below its frontmatter; write one",
            );
        }
        if let Some(output) = reader.outputs.iter().find(|output| output.is_credential) {
            let message =
                format!("a model never handles credentials, so it cannot write {}", output.source);
            root.get("outputs").unwrap_or_else(|| root.clone()).error("invalid-output", message);
        }
        llm
    }

    pub(super) fn chat(overview: &str) -> Self {
        Self {
            prompt: overview.to_owned(),
            max_output: DEFAULT_MAX_OUTPUT,
            is_chat: true,
            ..Self::default()
        }
    }

    fn read_tool(&mut self, node: &Node, manifest: &Manifest) {
        let Some(name) = node.text() else { return };
        match manifest.mcp_servers.iter().find(|(known, _)| *known == name) {
            Some((_, Some(server))) => self.servers.push(server.clone()),
            Some((_, None)) => node.error(
                "broken-server",
                format!("the MCP server `{name}` has an error in manifest.json; mend that"),
            ),
            None if name == "http" => self.makes_requests = true,
            None if name.splitn(3, ['/', '@']).all(|part| text::identifier(part).is_ok()) => {
                self.skills.push((name, node.line()))
            }
            None => {
                let servers = manifest.mcp_servers.iter().map(|(name, _)| name.as_str());
                let suggestion =
                    nearest(&name, servers.chain(["http", "SKILL", "CONNECTOR/SKILL"]));
                node.error("unknown-tool", format!("`{name}` names no tool. {suggestion}"));
            }
        }
    }
}

/// A model's name can become part of a URL or an argument of a program.
pub fn model_name(name: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:/@[]+".contains(c);
    let name = name.trim();
    if name.len() <= 200 && name.chars().all(allowed) && !name.is_empty() && !name.starts_with('-')
    {
        return Ok(name.to_owned());
    }
    Err(format!(
        "`{}` is not a model's name; write it as its provider does",
        text::excerpt(name, 80)
    ))
}

/// The URLs in prose, without the punctuation around them.
fn urls_in(markdown: &str) -> Vec<Url> {
    let starts = markdown.match_indices("http").map(|(at, _)| &markdown[at..]);
    let written = starts.filter(|rest| rest.starts_with("http://") || rest.starts_with("https://"));
    let url = |rest: &str| {
        let word = rest.split(|c: char| c.is_whitespace() || "`\"'()|“”".contains(c)).next()?;
        let word = word.trim_end_matches(['.', ',', ';', ':', '!', '?', '*', ']']);
        // The `>` of `<https://…>`, as opposed to that of a `<placeholder>`.
        Url::parse(if word.contains('<') { word } else { word.trim_end_matches('>') }).ok()
    };
    written.filter_map(url).collect()
}
