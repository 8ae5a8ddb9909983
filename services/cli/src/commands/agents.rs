//! `errand agents`, `errand tools` and `errand mcp`.

use std::sync::Arc;
use std::time::Duration;

use errand_connector::{Agent, ToolListing};
use errand_control::agents;
use errand_query::{Filter, Sources};
use errand_scheduler::Extent;
use errand_server::{Format, Offer, Principal, Tools, View};
use errand_store::{RunId, Store};
use errand_worker::data::StoredSources;
use futures::StreamExt;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::waiting::{self, WaitOptions};
use crate::exit::{self, SUCCESS, Status};
use crate::output::{Output, say};
use crate::session::Session;

const PUBLISH_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a new token for an agent, and print it this once
    Token { agent: String },
    /// Revoke all of an agent's tokens
    Revoke { agent: String },
}

#[derive(clap::Args)]
pub struct AgentArgs {
    /// Only this agent's skills and data, under its budget [default: every skill]
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Also the tools that list, read and query all stored data
    #[arg(long, conflicts_with = "agent")]
    data: bool,
    /// `search` offers two tools that find and call skills, in place of one for each; or `all`
    #[arg(long, value_name = "HOW")]
    listing: Option<ToolListing>,
}

#[derive(Serialize)]
struct AgentRow {
    id: String,
    description: String,
    skills: Vec<String>,
    data: Vec<String>,
    tools: usize,
    tokens: i64,
    problem: Option<String>,
}

pub async fn agents(session: &Session, command: Option<Command>, output: Output) -> Status {
    let store = &session.store;
    match command {
        None => list(session, output).await,
        Some(Command::Token { agent }) => {
            let token = store.issue_token(&store.agent(&agent).await?, &session.actor).await?;
            output.show(&json!({ "agent": agent, "token": token }), &token).and(SUCCESS)
        }
        Some(Command::Revoke { agent }) => {
            let revoked = agents::revoke_tokens(store, &agent, &session.actor).await?;
            output
                .show(
                    &json!({ "agent": agent, "revoked": revoked }),
                    format_args!("Tokens revoked: {revoked}."),
                )
                .and(SUCCESS)
        }
    }
}

async fn list(session: &Session, output: Output) -> Status {
    let (catalog, mut rows) = (session.store.catalog().await?, Vec::new());
    for (agent, tokens) in session.store.agents().await? {
        let problem = agents::unknown_grant(&agent, &catalog).or(agents::unknown_data(
            &session.store,
            &agent,
        )
        .await?);
        rows.push(AgentRow {
            id: agent.id.clone(),
            description: agent.description.clone(),
            skills: agent.grants.iter().map(|grant| grant.written.clone()).collect(),
            data: agent.data.grants.iter().map(ToString::to_string).collect(),
            tools: offered(session).list(&Principal::Agent(agent.into())).await?.len(),
            tokens,
            problem,
        });
    }
    let row = |row: &AgentRow| {
        [
            row.id.clone(),
            row.tools.to_string(),
            row.tokens.to_string(),
            row.data.join(", "),
            row.problem.clone().unwrap_or(row.skills.join(", ")),
        ]
    };
    let if_none = format!(
        "No agents. Describe one in {}.",
        session.home.path.join(Agent::file("NAME")).display()
    );
    output.list(&rows, ["AGENT", "TOOLS", "TOKENS", "DATA", "SKILLS"], &if_none, row).and(SUCCESS)
}

pub async fn tools(
    session: &Session,
    agent: AgentArgs,
    format: Option<String>,
    output: Output,
) -> Status {
    let tools = offered(session).offers(&agent.principal(session).await?, agent.view()).await?;
    if format.is_none() && !output.json {
        let row =
            |tool: &Offer| [tool.name.clone(), tool.op.name().into(), tool.description.clone()];
        return output
            .table(&tools, ["TOOL", "OP", "DESCRIPTION"], "No tools. See `errand connectors`.", row)
            .and(SUCCESS);
    }
    let format: Format = format.as_deref().unwrap_or("mcp").parse().map_err(exit::invalid)?;
    let exported: Value = tools.iter().map(|tool| tool.export(format)).collect();
    Output { json: true }.show(&exported, "").and(SUCCESS)
}

/// Also publishes the folders and executes the calls' runs, in case no `errand serve` is up.
pub async fn mcp(session: &Session, agent: AgentArgs) -> Status {
    let (principal, stop) = (agent.principal(session).await?, crate::signals::stop_requested()?);
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        say("This speaks MCP on its standard streams, for an agent to start. Ctrl-D ends it.");
    }
    let (run_sender, mut runs) = mpsc::unbounded_channel();
    let serving = Tools::new(session.store.clone(), sources, stop.clone(), Some(run_sender))
        .serve_stdio(principal, agent.view());
    let executing = futures::stream::poll_fn(|context| runs.poll_recv(context))
        .for_each_concurrent(session.settings.concurrency, async |id| {
            if let Err(error) = wait_and_mirror(session, id, &stop).await {
                tracing::error!(run = %id, "{error:#}");
            }
        });
    let publishing = async {
        let mut publisher = session.publisher();
        loop {
            tokio::time::sleep(PUBLISH_EVERY).await;
            publisher
                .pass()
                .await
                .inspect_err(|error| tracing::debug!("cannot publish: {error:#}"))
                .ok();
        }
    };
    tokio::select! {
        _ = futures::future::join(serving, executing) => SUCCESS,
        never = publishing => never,
    }
}

async fn wait_and_mirror(
    session: &Session,
    id: RunId,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let run = waiting::wait_for_run(
        session,
        id,
        WaitOptions { is_quiet: true, ..WaitOptions::default() },
        stop,
    )
    .await?;
    session.mirror(Some(&run.address.instance.connector), Extent::Changed).await.map(drop)
}

fn offered(session: &Session) -> Tools {
    Tools::new(session.store.clone(), sources, CancellationToken::new(), None)
}

fn sources(store: Store, filter: Filter) -> Arc<dyn Sources> {
    Arc::new(StoredSources::new(store, filter))
}

impl AgentArgs {
    fn view(&self) -> View {
        View { listing: self.listing, data: self.data }
    }

    async fn principal(&self, session: &Session) -> anyhow::Result<Principal> {
        Ok(match &self.agent {
            Some(id) => Principal::Agent(session.store.agent(id).await?.into()),
            None => Principal::Operator(session.actor.replacen("cli:", "mcp:", 1)),
        })
    }
}
