//! Everything that a model can do, whether Errand's own loop or a CLI asks for it.

mod catalog;
mod memory;
mod overflow;
mod placeholders;
mod policy;
mod replay;
mod requests;

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use errand_connector::expr::Scope;
use errand_connector::skill::{Llm, Op};
use errand_connector::{Object, nearest, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::catalog::{Action, Catalog};
use self::overflow::Overflow;
pub(super) use self::replay::replay;
use self::requests::Requests;
use super::media::Media;
use super::outputs::Drafts;
use crate::mcp::Connection;
use crate::replay::RecordMode;
use crate::{Called, Context, Event, Job, LlmContext, RunError};
use errand_query::{DataTool, Library, Reading};

pub(super) struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ToolResult {
    pub text: String,
    pub is_error: bool,
    /// An image or a PDF that goes with the text.
    pub media: Option<Media>,
}

/// A tool's text, or the model's mistake. The run continues either way.
type ToolOutput = Result<String, String>;

pub(super) struct Toolbox<'a> {
    pub llm: &'a Llm,
    job: &'a Job<'a>,
    context: &'a dyn Context,
    llm_context: &'a dyn LlmContext,
    catalog: Catalog,
    library: Library,
    requests: Option<Requests<'a>>,
    servers: Vec<Connection<'a>>,
    overflow: Overflow,
    findings: Mutex<Findings>,
    /// One call at a time, so that each effect is settled before the next starts.
    turn: tokio::sync::Mutex<()>,
}

/// The combined outcome of the calls so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Findings {
    pub drafts: Drafts,
    pub files: BTreeSet<String>,
    /// Identifies the call in flight, so that a run that parks does not make it twice.
    call_key: Option<String>,
    has_reached_source: bool,
    /// How a call of a provider, a skill or a server last failed or was refused.
    pub source_failure: Option<String>,
    write_failure: Option<String>,
}

impl ToolResult {
    /// For the APIs that have no other way to mark an error.
    pub fn marked(&self) -> String {
        if self.is_error { format!("Error: {}", self.text) } else { self.text.clone() }
    }
}

impl<'a> Toolbox<'a> {
    /// With `may_park`, a long wait stops the attempt rather than holding its slot.
    pub async fn open(
        llm: &'a Llm,
        job: &'a Job<'a>,
        context: &'a dyn Context,
        llm_context: &'a dyn LlmContext,
        scope: &Scope,
        may_park: bool,
    ) -> Result<Self, RunError> {
        let credentials = job.credentials(scope, context).await?;
        let requests = Requests::new(llm, job, context, scope, &credentials, may_park)?;
        let mut catalog = Catalog::built_in(llm, &job.definition.skill, requests.as_ref());
        for (name, _) in &llm.skills {
            catalog.add_skill(name, &job.instance, &*llm_context.skill(name).await?)?;
        }
        let mut servers = Vec::new();
        for server in &llm.servers {
            let connection = Connection::open(server, job, context, scope, &credentials).await?;
            let mut tools = connection.tools().await?;
            tools.retain(|tool| job.definition.skill.op != Op::Read || !tool.says_it_writes);
            catalog.add_server(servers.len(), &server.name, tools);
            servers.push(connection);
        }
        let library = if llm.data.is_empty() {
            Library::new(llm_context.data())
        } else {
            let others = llm_context.other_data(errand_query::granted(llm.data.clone()));
            Library::across(Some(llm_context.data()), others)
        };
        let (overflow, findings, turn) = Default::default();
        Ok(Self {
            llm,
            job,
            context,
            llm_context,
            catalog,
            library,
            requests,
            servers,
            overflow,
            findings,
            turn,
        })
    }

    pub fn tools(&self) -> &[Tool] {
        &self.catalog.tools
    }

    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A model's mistake is returned as a result. An error ends the attempt.
    pub async fn call(&self, name: &str, arguments: Value) -> Result<ToolResult, RunError> {
        let _turn = self.turn.lock().await;
        let key = self
            .findings()
            .call_key
            .get_or_insert_with(|| uuid::Uuid::new_v4().to_string())
            .clone();
        let mut media = None;
        let said = match (self.catalog.action(name), arguments.as_object()) {
            (Some(action), Some(arguments)) => {
                match self.llm_context.screen(name, arguments.clone()).await? {
                    Ok(arguments) => self.act(action, arguments, &key, &mut media).await?,
                    Err(blocked) => Err(blocked),
                }
            }
            (None, _) => Err(format!(
                "there is no such tool. {}",
                nearest(name, self.tools().iter().map(|tool| tool.name.as_str()))
            )),
            (_, None) => Err("the arguments must be one JSON object".into()),
        };
        self.note(self.catalog.action(name), &said);
        let is_error = said.is_err();
        if let (RecordMode::Recording(recorder), false) = (self.context.record_mode(), is_error) {
            recorder.note_call(name, &arguments);
        }
        let text = said.unwrap_or_else(|problem| problem);
        let text = self.context.secrets().sensitive.text(if text.is_empty() {
            "(nothing)"
        } else {
            &text
        });
        self.findings().files.extend(self.library.files_used());
        self.llm_context
            .report(Event::Tool { name, arguments: &arguments, error: is_error.then_some(&text) })
            .await;
        Ok(ToolResult { text: self.overflow.bounded(text), is_error, media })
    }

    /// A model that got nothing from its sources can only apologize or invent, and one whose last
    /// write failed has left its output unfinished. Neither may be stored.
    pub fn close(self) -> Result<Findings, RunError> {
        let findings = std::mem::take(&mut *self.findings());
        let problem = match (&findings.source_failure, &findings.write_failure) {
            _ if self.job.definition.skill.outputs.is_empty() => None,
            (Some(why), _) if !findings.has_reached_source => {
                Some(("every call that the model made to its sources", why))
            }
            (_, Some(why)) if findings.drafts.is_empty() => {
                Some(("every write of the model's", why))
            }
            (_, Some(why)) => Some(("the model's last write", why)),
            _ => None,
        };
        match problem {
            Some((what, why)) => Err(RunError::Fail(format!(
                "{what} failed, so nothing is added or replaced\n{why}"
            ))),
            None => Ok(findings),
        }
    }

    async fn act(
        &self,
        action: &Action,
        arguments: Object,
        key: &str,
        media: &mut Option<Media>,
    ) -> Result<ToolOutput, RunError> {
        let given = |name: &str| arguments.get(name).map(text::plain).unwrap_or_default();
        Ok(match action {
            Action::Data(tool) => self.read_data(*tool, &arguments, media).await,
            Action::WriteFile => write_file(&mut self.findings().drafts, self.job, &arguments),
            Action::GiveUp => {
                return Err(RunError::Fail(format!(
                    "the model gave up\n{}",
                    self.context.secrets().excerpt(given("reason").as_bytes())
                )));
            }
            Action::Store => memory::store(self.llm, self.llm_context, &given("note"), key).await?,
            Action::Retrieve => {
                memory::retrieve(self.llm, self.llm_context, &given("query"), key).await?
            }
            Action::Request => match self
                .requests
                .as_ref()
                .map(|requests| (requests, requests.prepare(&arguments)))
            {
                Some((requests, Ok(tool_request))) => requests.send(&tool_request).await?,
                Some((_, Err(refusal))) => Err(refusal),
                None => Err("this skill makes no requests".into()),
            },
            Action::Skill(name) => match self.llm_context.call(name, &arguments, key).await? {
                Called::Succeeded(result) => Ok(text::plain(&result).into_owned()),
                Called::AwaitsApproval(notice) => Ok(notice),
                Called::Failed(error) => Err(error),
            },
            Action::Server { server, tool, is_read_only } => {
                // MCP assumes that a tool with no annotation writes. `op: read` overrides that.
                let skill = &self.job.definition.skill;
                let has_effect = !is_read_only && (skill.op != Op::Read || !skill.declares_op);
                self.context.admit(has_effect).await?;
                let called = self.servers[*server].call(tool, arguments).await?;
                if has_effect {
                    self.context.settle_effect(true).await?;
                }
                let text = called
                    .structured
                    .filter(|_| called.text.is_empty())
                    .map_or(called.text, |value| value.to_string());
                let text = self.context.secrets().in_messages.text(&text);
                if called.is_error { Err(text) } else { Ok(text) }
            }
        })
    }

    async fn read_data(
        &self,
        tool: DataTool,
        arguments: &Object,
        media: &mut Option<Media>,
    ) -> ToolOutput {
        let given = |name: &str| arguments.get(name).map(text::plain).unwrap_or_default();
        if tool == DataTool::ReadFile
            && let Some(said) =
                self.overflow.read(&given("path"), given("offset").parse().unwrap_or(0))
        {
            return said;
        }
        match self.library.call(tool, arguments, Media::MAX_BYTES).await? {
            Reading::Text(text) => Ok(text),
            Reading::Media { path, mime, bytes } => {
                *media = Some(Media::new(&path, mime, &bytes)?);
                Ok(format!("{path} ({mime}) is attached."))
            }
        }
    }

    fn note(&self, action: Option<&Action>, said: &ToolOutput) {
        let failure =
            said.as_ref().err().map(|failure| self.context.secrets().excerpt(failure.as_bytes()));
        let mut findings = self.findings();
        findings.call_key = None;
        match (action, failure) {
            (Some(Action::Request | Action::Skill(_) | Action::Server { .. }), None) => {
                findings.has_reached_source = true
            }
            (Some(Action::Request | Action::Skill(_) | Action::Server { .. }), failure) => {
                findings.source_failure = failure
            }
            (Some(Action::WriteFile), failure) => findings.write_failure = failure,
            _ => {}
        }
    }
}

fn write_file(drafts: &mut Drafts, job: &Job, arguments: &Object) -> ToolOutput {
    let given = |name: &str| arguments.get(name).filter(|value| !value.is_null()).map(text::plain);
    let (path, content) =
        given("path").zip(given("content")).ok_or("give the file's `path` and its `content`")?;
    let path =
        drafts.write(job, &path, &content, given("more").is_some_and(|more| more == "true"))?;
    Ok(format!("{path} is saved when you finish."))
}
