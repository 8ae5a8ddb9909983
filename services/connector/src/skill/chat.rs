//! The skill that every connector has without writing it: chat with its data.

use jiff::tz::TimeZone;

use super::{Input, InputType, Llm, Runner, Skill};

impl Skill {
    /// No file can have this id, so only chat can start the skill.
    pub const CHAT: &str = "_chat";
    /// The file that it is read from.
    pub const OVERVIEW: &str = "SKILL.md";

    pub(crate) fn chat(overview: &str, zone: &TimeZone) -> Self {
        let input = |name: &str| Input {
            name: name.to_owned(),
            kind: InputType::String,
            required: name == "question",
            default: None,
            description: String::new(),
            choices: Vec::new(),
        };
        Self {
            id: Self::CHAT.to_owned(),
            description: "Answers a question about the connector's data.".to_owned(),
            text: overview.to_owned(),
            runner: Some(Runner::Llm(Llm::chat(overview).into())),
            op: Default::default(),
            declares_op: true,
            triggers: Default::default(),
            timezone: zone.clone(),
            inputs: ["question", "panelist", "model"].map(input).into(),
            outputs: Vec::new(),
            credentials: Default::default(),
            budget: Default::default(),
            queue: Default::default(),
            cursor: None,
            metas: Vec::new(),
            reads_steps: false,
            reads_payload: false,
            uses_jq: false,
            result: None,
            repeat: None,
            named_files: Vec::new(),
        }
    }
}
