//! `errand answer`, and the same question wherever a command waits for an import.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use errand_connector::question::{Answer, Question, QuestionField};
use errand_connector::text::excerpt;
use errand_control::questions;
use errand_control::runs::Operator;
use errand_store::{Instance, OpenQuestion, RunId};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::waiting::{WaitOptions, wait_for_run};
use crate::exit::{self, SUCCESS, Status};
use crate::output::{Output, counted, harmless, say};
use crate::session::Session;

const WIDEST_CELL: usize = 28;

#[derive(clap::Args)]
pub struct Args {
    /// The run that asks; with none, the questions are listed
    run: Option<RunId>,
    /// Correct the proposed reading, and import the file; repeat it for more
    #[arg(long, value_name = "FIELD=VALUE", value_parser = super::assignment, requires = "run")]
    set: Vec<(String, String)>,
    /// Import the file as proposed
    #[arg(long, short, requires = "run")]
    yes: bool,
    /// Forget the answers of CONNECTOR or CONNECTOR@INSTANCE, so that its imports ask again
    #[arg(long, value_name = "CONNECTOR", conflicts_with = "run")]
    forget: Option<Instance>,
}

enum Reply {
    Import,
    Correct(Answer),
    Later,
}

pub async fn execute(session: &Session, args: Args, output: Output) -> Status {
    if let Some(instance) = args.forget {
        let layouts = questions::forget(&session.store, &instance, &session.actor).await?;
        let text = format!("Forgot the answers for {} of {instance}.", counted(layouts, "layout"));
        return output.show(&json!({ "layouts": layouts }), text).and(SUCCESS);
    }
    let Some(id) = args.run else { return list(session, output).await };
    let open = questions::question_of(&session.store, id).await?;
    let stop = crate::signals::stop_requested()?;
    if args.yes || !args.set.is_empty() {
        answer(session, id, &args.set.into_iter().collect(), false, &stop).await?;
    } else if output.json || !io::stdin().is_terminal() {
        return output
            .show(&open, format!("{}\n{}", describe(&open), how_to_answer(id)))
            .and(SUCCESS);
    } else if !offer(session, id, &stop).await? {
        return exit::success_if(false);
    }
    super::run::finish(session, id, None, &stop, output).await
}

async fn list(session: &Session, output: Output) -> Status {
    let row = |open: &OpenQuestion| {
        let doubt = open.question.0.doubts().next().unwrap_or("A correction is not confirmed yet.");
        [open.run.to_string(), open.connector.clone(), open.file.clone(), doubt.to_owned()]
    };
    let all = session.store.questions(None).await?;
    output
        .list(&all, ["RUN", "CONNECTOR", "FILE", "QUESTION"], "No import has a question.", row)
        .and(SUCCESS)
}

/// Shows a run's question, if it has one, and asks it at a terminal. Says whether it was answered.
pub async fn offer(session: &Session, id: RunId, stop: &CancellationToken) -> anyhow::Result<bool> {
    while let Some(open) = session.store.question(id).await? {
        say(describe(&open));
        if !io::stdin().is_terminal() {
            say(how_to_answer(id));
            return Ok(false);
        }
        let asking = tokio::task::spawn_blocking(move || prompt(&open.question.0));
        match stop.run_until_cancelled(asking).await.unwrap_or(Ok(Ok(Reply::Later)))?? {
            Reply::Later => return Ok(false),
            Reply::Import => {
                return answer(session, id, &Answer::new(), false, stop).await.map(|()| true);
            }
            Reply::Correct(changes) => {
                answer(session, id, &changes, true, stop).await?;
                // The correction may have made the file unreadable, which the caller reports.
                if session.store.question(id).await?.is_none() {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// Returns when the runs that waited for the answer have ended.
async fn answer(
    session: &Session,
    id: RunId,
    changes: &Answer,
    is_preview: bool,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let operator = Operator { actor: &session.actor, host: &session.home.host };
    for queued in questions::answer(&session.store, id, changes, is_preview, operator).await? {
        let options = WaitOptions { recorder: None, is_quiet: false };
        let run = wait_for_run(session, queued, options, stop).await?;
        if queued != id {
            say(format_args!("Run {queued} had the same question: {}", super::runs::summary(&run)));
        }
    }
    Ok(())
}

fn how_to_answer(id: RunId) -> String {
    format!(
        "To import it so, run `errand answer {id} --yes`; to correct it, \
        `errand answer {id} --set FIELD=VALUE`."
    )
}

fn describe(OpenQuestion { file, question, .. }: &OpenQuestion) -> String {
    let question = &question.0;
    let field =
        |at: usize| question.fields.iter().find(|it| it.name == format!("column-{}", at + 1));
    let column = |(at, header): (usize, &String)| {
        let role = field(at)?.value.clone();
        let cells = question.rows.iter().take(2).filter_map(|row| row.cells.get(at));
        let cells = cells.map(|cell| excerpt(cell, WIDEST_CELL).into_owned());
        Some(Vec::from_iter(
            [format!("column-{}", at + 1), role, header.clone()].into_iter().chain(cells),
        ))
    };
    let mut text = format!("{file} would be read so:\n\n");
    text += &aligned(question.rows.iter().map(|row| {
        let amount = row.amount.as_deref().unwrap_or("left out");
        vec![row.date.clone(), format!("{amount:>12}"), row.description.clone()]
    }));
    let count = counted(question.count, "transaction");
    writeln!(
        text,
        "  {count} in all, with a total of {}; money out is negative.\n",
        question.total
    )
    .ok();
    text += &aligned(question.headers.iter().enumerate().filter_map(column));
    if let Some(column) = question.fields.iter().find(|field| field.name.starts_with("column-")) {
        let roles = Vec::from_iter(column.choices.iter().map(|choice| choice.value.as_str()));
        writeln!(text, "  A column can be: {}.\n", roles.join(", ")).ok();
    }
    let others = question.fields.iter().filter(|field| !field.name.starts_with("column-"));
    let others = others.filter(|field| field.choices.len() > 1);
    text += &aligned(others.map(|field| {
        let others =
            field.choices.iter().map(|it| it.value.as_str()).filter(|it| *it != field.value);
        vec![
            field.name.clone(),
            field.value.clone(),
            format!("or {}", Vec::from_iter(others).join(", ")),
        ]
    }));
    question.doubts().fold(text, |text, doubt| format!("{text}\n{doubt}"))
}

/// Lines whose cells are in columns.
fn aligned(rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = Vec::from_iter(rows);
    let width =
        |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|it| it.chars().count()).max();
    let line = |row: &Vec<String>| {
        let cell = |(at, cell): (usize, &String)| format!("  {cell:0$}", width(at).unwrap_or(0));
        format!("{}\n", String::from_iter(row.iter().enumerate().map(cell)).trim_end())
    };
    rows.iter().map(line).collect()
}

fn prompt(question: &Question) -> io::Result<Reply> {
    loop {
        let Some(line) = read_line("Import it so? [y]es, [n]o to correct it, or [l]ater:")? else {
            return Ok(Reply::Later);
        };
        let changes = match line.to_lowercase().as_str() {
            "y" | "yes" => return Ok(Reply::Import),
            "l" | "later" => return Ok(Reply::Later),
            "n" | "no" => corrections(question)?,
            _ => continue,
        };
        match question.answer(&changes) {
            Ok(_) => return Ok(Reply::Correct(changes)),
            Err(problem) => say(problem),
        }
    }
}

/// Goes through the fields that are in doubt, and then any others that the person names.
fn corrections(question: &Question) -> io::Result<Answer> {
    let mut changes = Answer::new();
    for field in question.fields.iter().filter(|field| field.doubt.is_some()) {
        changes.extend(choose(field)?);
    }
    let ask = || read_line("Another field to correct, by its name above, or Enter for none:");
    while let Some(name) = ask()?.filter(|name| !name.is_empty()) {
        match question.fields.iter().find(|field| field.name == name) {
            Some(field) => changes.extend(choose(field)?),
            None => say(format_args!("There is no field `{name}`.")),
        }
    }
    Ok(changes)
}

/// `None` if it stays as proposed.
fn choose(field: &QuestionField) -> io::Result<Option<(String, String)>> {
    say(format_args!("{}:", field.label));
    for (number, choice) in (1..).zip(&field.choices) {
        let proposed = if choice.value == field.value { " (proposed)" } else { "" };
        say(format_args!("  {number:2}  {}{proposed}", choice.label));
    }
    while let Some(line) =
        read_line("Its number, or Enter to keep it:")?.filter(|it| !it.is_empty())
    {
        let mut numbered = (1..).zip(&field.choices);
        let found = numbered
            .find(|(number, choice)| line.parse::<usize>() == Ok(*number) || line == choice.value);
        if let Some((_, choice)) = found {
            return Ok(Some((field.name.clone(), choice.value.clone())));
        }
    }
    Ok(None)
}

/// `None` at the end of the input.
fn read_line(prompt: &str) -> io::Result<Option<String>> {
    write!(io::stderr(), "{} ", harmless(prompt))?;
    Ok(io::stdin().lines().next().transpose()?.map(|line| line.trim().to_owned()))
}
