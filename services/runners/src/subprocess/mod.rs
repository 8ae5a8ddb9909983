//! The subprocess runner: a program in a scratch folder, with only its declared environment.

mod output;
mod process;

use async_trait::async_trait;
use errand_connector::expr::Variable;
use errand_connector::skill::{self, Op};

pub use self::process::search_path;
use self::process::{Process, Workspace};
use crate::collector::Collector;
use crate::{Context, Done, Halt, Job, Runner, Stop};

pub(crate) struct Subprocess<'a>(pub &'a skill::Subprocess);

#[async_trait]
impl Runner for Subprocess<'_> {
    async fn run(&self, job: &Job<'_>, context: &dyn Context) -> Result<Done, Halt> {
        let (skill, records) = (&job.definition.skill, &self.0.records);
        let mut scope = job.scope(context).await?;
        let credentials = job.credentials(&scope, context).await?;
        let workspace = Workspace::new(&context.scripts().await?, &credentials)?;
        let mut collector = Collector::begin(job, context, &scope).await?;
        collector.extend(&mut scope)?;
        let has_effect = skill.op != Op::Read;
        let mut is_admitted = false;
        loop {
            let mut visible = scope.clone().with_credentials(&credentials);
            if skill.credentials.oauth {
                visible.set(
                    Variable::Auth,
                    serde_json::json!({ "token": context.access_token(None).await? }),
                );
            }
            let command = workspace.command(&self.0.command, &visible)?;
            if !std::mem::replace(&mut is_admitted, true) {
                context.admit(has_effect).await?;
            }
            let mut process = match Process::start(command, &job.inputs) {
                Ok(process) => process,
                Err(stop) => {
                    return Err(context.settle_effect(false).await.err().unwrap_or(stop).into());
                }
            };
            let read = output::read(&mut process, &mut collector, records, &scope).await;
            // A program that failed explains bad output better than a parser can.
            let exit = process.finish(read.is_ok()).await?;
            if has_effect && exit.is_orderly() {
                context.settle_effect(true).await?;
            }
            exit.check(context.secrets())?;
            match read? {
                None => break,
                Some(cursor) if cursor == *scope.get(Variable::Cursor) || cursor.is_null() => {
                    return Err(Stop::Fail(
                        "paging loop: `more` holds but the cursor has not moved".into(),
                    )
                    .into());
                }
                Some(cursor) => scope.set(Variable::Cursor, cursor),
            }
            if records.checkpoint_pages {
                collector.checkpoint(records).await?;
            }
        }
        collector.end_step(None);
        Ok(collector.finish().await?)
    }
}
