//! The subprocess runner: a program in a scratch folder, with only its declared environment.

mod history;
mod output;

use std::path::PathBuf;

use async_trait::async_trait;
use errand_connector::expr::{Scope, Variable};
use errand_connector::skill::{self, InputType, Op};
use errand_sandbox::{Launch, Network};
use serde_json::Value;
use tokio::sync::mpsc::Receiver;

use crate::collector::Collector;
use crate::{Context, Done, Job, RunError, Runner, Suspended, sandbox};

pub(crate) struct Subprocess<'a>(pub &'a skill::Subprocess);

#[async_trait]
impl Runner for Subprocess<'_> {
    async fn run(&self, job: &Job<'_>, context: &dyn Context) -> Result<Done, Suspended> {
        let (skill, records) = (&job.definition.skill, &self.0.records);
        let mut scope = job.scope(context).await?;
        let credentials = job.credentials(&scope, context).await?;
        let workspace = sandbox::workspace(&context.scripts().await?, &credentials)?;
        let mut collector = Collector::begin(job, context, &scope).await?;
        collector.extend(&mut scope)?;
        let has_effect = skill.op != Op::Read;
        let (mut is_admitted, mut pages) = (false, 0);
        loop {
            let mut visible = scope.clone().with_credentials(&credentials);
            if skill.credentials.oauth {
                visible.set(
                    Variable::Auth,
                    serde_json::json!({ "token": context.access_token(None).await? }),
                );
            }
            let launch = self.launch(job, &visible)?;
            if !std::mem::replace(&mut is_admitted, true) {
                context.admit(has_effect).await?;
            }
            let mut process = match sandbox::start(launch, &workspace, job, context).await {
                Ok(process) => process,
                Err(stop) => {
                    return Err(context.settle_effect(false).await.err().unwrap_or(stop).into());
                }
            };
            process.feed(format!("{}\n", Value::from(job.inputs.clone())));
            // A credential that the program is about to hand over cannot be redacted before it has.
            let saves_credential = skill.outputs.iter().any(|output| output.is_credential);
            let log = process.take_log().filter(|_| !saves_credential);
            let work = async {
                let read = output::read(job, &mut process, &mut collector, records, &scope).await;
                // A program that failed explains bad output better than a parser can.
                (process.finish(read.is_ok()).await, read)
            };
            let ((exit, read), ()) = tokio::join!(work, forward(log, context));
            let exit = exit?;
            if has_effect && exit.is_orderly() {
                context.settle_effect(true).await?;
            }
            if saves_credential {
                context.log(exit.log());
            }
            sandbox::check(&exit, context.secrets())?;
            match read? {
                None => break,
                Some(cursor) if cursor == *scope.get(Variable::Cursor) || cursor.is_null() => {
                    return Err(RunError::Fail(
                        "paging loop: `more` holds but the cursor has not moved".into(),
                    )
                    .into());
                }
                Some(cursor) => scope.set(Variable::Cursor, cursor),
            }
            pages += 1;
            context.note_pages(pages);
            if records.checkpoint_pages {
                collector.checkpoint(records).await?;
            }
        }
        collector.end_step(None);
        Ok(collector.finish().await?)
    }
}

async fn forward(log: Option<Receiver<String>>, context: &dyn Context) {
    let Some(mut log) = log else { return };
    while let Some(lines) = log.recv().await {
        context.log(&lines);
    }
}

impl Subprocess<'_> {
    fn launch(&self, job: &Job<'_>, scope: &Scope) -> Result<Launch, RunError> {
        let (mut words, variables) = match &self.0.command {
            skill::Command::Arguments(words) => {
                let words = words.iter().map(|word| word.text(&Value::Null, scope));
                (words.collect::<Result<_, _>>()?, Vec::new())
            }
            skill::Command::Shell(script) => {
                let shell = script.shell(scope)?;
                (vec!["/bin/sh".to_owned(), "-c".to_owned(), shell.script], shell.variables)
            }
        };
        let paths =
            job.definition.skill.inputs.iter().filter(|input| input.kind == InputType::Path);
        let mut read: Vec<PathBuf> =
            paths.filter_map(|input| Some(job.inputs.get(&input.name)?.as_str()?.into())).collect();
        if self.0.programs.iter().any(|program| program == "git") {
            read.extend(read.clone().iter().flat_map(|path| history::of(path)));
        }
        Ok(Launch {
            program: words.remove(0),
            arguments: words,
            variables: variables.into_iter().map(|(name, value)| (name, value.into())).collect(),
            read,
            write: Vec::new(),
            network: if self.0.network { Network::Open } else { Network::Off },
        })
    }
}
