//! `agents/ID/agent.yml`: what one agent may call and read, and within which budget.

use crate::document::Document;
use crate::node::Node;
use crate::skill::{Rate, Spending};
use crate::{DataAccess, Diagnostic, text};

#[derive(Debug, Clone, Default)]
pub struct Agent {
    pub id: String,
    pub description: String,
    pub grants: Vec<Assignment>,
    pub data: DataAccess,
    pub listing: ToolListing,
    /// The rate limit on its calls.
    pub rate: Option<Rate>,
    pub spending: Spending,
}

/// How an agent is shown its skills.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolListing {
    /// Each as a tool.
    #[default]
    All,
    /// Behind one tool that searches them and one that calls them.
    Search,
}

/// `connector`, narrowed by `@instance`, by `/skill`, or by both.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub written: String,
    pub connector: String,
    instance: Option<String>,
    pub skill: Option<String>,
}

impl Agent {
    /// Its path in the home.
    pub fn file(id: &str) -> String {
        format!("agents/{id}/agent.yml")
    }

    /// The agent comes back only if no diagnostic is an error.
    pub fn parse(id: &str, source: &str) -> (Option<Self>, Vec<Diagnostic>) {
        let document = match Document::yaml(&Self::file(id), source) {
            Ok(document) => document,
            Err(problem) => return (None, vec![problem]),
        };
        let root = document.root();
        let agent = root.if_sound(|| Some(Self::read(id, &root)));
        (agent, document.into_diagnostics())
    }

    fn read(id: &str, root: &Node) -> Self {
        root.allow(&[
            "id",
            "name",
            "description",
            "model",
            "connectors",
            "skills",
            "data",
            "listing",
            "budget",
        ]);
        if let Err(problem) = text::identifier(id) {
            root.error("invalid-name", format!("{problem}; rename the folder"));
        }
        let grants = |key| root.list(key, |node| node.parse("invalid-name", Assignment::parse));
        let budget = root.get("budget");
        budget
            .iter()
            .for_each(|budget| budget.allow(&["rate", "tokens", "daily_tokens", "daily_usd"]));
        Self {
            id: id.to_owned(),
            description: root.field("description", Node::text).unwrap_or_default(),
            grants: [grants("connectors"), grants("skills")].concat(),
            data: DataAccess::read(root),
            listing: root
                .field("listing", |node| node.choice(&ToolListing::NAMES))
                .unwrap_or_default(),
            rate: budget
                .as_ref()
                .and_then(|budget| budget.get("rate")?.parse("invalid-value", Rate::parse)),
            spending: budget.as_ref().map(Spending::read).unwrap_or_default(),
        }
    }

    /// The default instance is the empty one.
    pub fn may_call(&self, connector: &str, instance: &str, skill: &str) -> bool {
        self.grants.iter().any(|grant| {
            grant.connector == connector
                && grant.instance.as_ref().is_none_or(|granted| granted == instance)
                && grant.skill.as_ref().is_none_or(|granted| granted == skill)
        })
    }

    /// The actor that its runs are recorded under.
    pub fn actor(&self) -> String {
        format!("agent:{}", self.id)
    }
}

impl ToolListing {
    const NAMES: [(&str, Self); 2] = [("all", Self::All), ("search", Self::Search)];
}

impl std::str::FromStr for ToolListing {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::NAMES.iter().find(|(known, _)| *known == name);
        found.map(|(_, listing)| *listing).ok_or("write `all` or `search`")
    }
}

impl Assignment {
    fn parse(written: &str) -> Result<Self, String> {
        let (connector, instance, skill) = text::split_grant(written)?;
        Ok(Self {
            written: written.to_owned(),
            connector,
            instance,
            skill: skill.filter(|skill| *skill != "*").map(text::identifier).transpose()?,
        })
    }
}
