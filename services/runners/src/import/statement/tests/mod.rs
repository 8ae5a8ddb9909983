mod answers;
mod doubts;
mod formats;
mod overlap;
mod reading;

use std::io::Write;

use bigdecimal::BigDecimal;
use serde_json::Value;

use super::*;

/// The shipped connector's settings and vocabulary.
fn shipped() -> (Settings, Words) {
    use errand_connector::{Source, expr::Scope, skill::Runner};
    let text = include_str!("../../../../../../connectors/bank-csv/skills/import.md").into();
    let manifest = include_str!("../../../../../../connectors/bank-csv/manifest.json").into();
    let [connector, file, timezone] = ["bank-csv", "skills/import.md", "UTC"].map(Into::into);
    let definition = Source { connector, manifest, file, text, timezone }.parse("1").unwrap();
    let Some(Runner::Import(import)) = &definition.skill.runner else { unreachable!() };
    let config = ["date_order", "decimal_separator", "encoding", "sheet"];
    let scope =
        Scope::of_config(&config.into_iter().map(|it| (it.into(), "auto".into())).collect());
    (Settings::new(import, &scope, "demo").unwrap(), Words::new(import.statement.as_ref().unwrap()))
}

/// One account, with its answers and its records.
#[derive(Default)]
struct Account {
    answers: BTreeMap<String, Answer>,
    records: Vec<(String, String)>,
    question: Option<Question>,
}

impl Account {
    /// The file's amounts; or `?` and the fields in doubt; or `!` and the refusal.
    fn import(&mut self, content: impl AsRef<[u8]>) -> String {
        let (mut file, (settings, words)) = (tempfile::tempfile().unwrap(), shipped());
        file.write_all(content.as_ref()).unwrap();
        match read(&file, &settings, &words, &self.answers) {
            Err(fault) => format!("! {}", fault.problem),
            Ok(Outcome::Ask(question)) => self.ask(*question),
            Ok(Outcome::Read { statements, .. }) => {
                let rows = Vec::from_iter(statements.iter().flat_map(Statement::transactions));
                let plan = match matching::plan(&statements, self.records.clone(), &self.answers) {
                    Ok(plan) => plan,
                    Err(question) => return self.ask(*question),
                };
                let is_replaced = |key: &String| plan.keys.iter().flatten().any(|it| it == key);
                self.records.retain(|(key, _)| !plan.removals.contains(key) && !is_replaced(key));
                let keyed = rows.iter().zip(plan.keys);
                self.records
                    .extend(keyed.filter_map(|(row, key)| Some((key?, row.record().to_string()))));
                let amounts = rows.iter().filter_map(|row| row.amount());
                Vec::from_iter(amounts.map(|amount| amount.to_plain_string())).join(" ")
            }
        }
    }

    /// As [`Self::import`], but a question gets `changes` and is followed by what they give.
    fn import_answering(&mut self, text: &str, changes: &str) -> String {
        let mut found = self.import(table(text));
        if self.question.is_some() {
            self.answer(changes);
            found += &format!(" > {}", self.import(table(text)));
        }
        found
    }

    fn total(&self) -> String {
        let amount = |(_, body): &(String, String)| -> BigDecimal {
            serde_json::from_str::<Value>(body).unwrap()["amount"].to_string().parse().unwrap()
        };
        self.records.iter().map(amount).sum::<BigDecimal>().to_plain_string()
    }

    fn ask(&mut self, question: Question) -> String {
        let doubted = question.fields.iter().filter(|field| field.doubt.is_some());
        let names = String::from_iter(doubted.map(|field| format!(" {}", field.name)));
        self.question = Some(question);
        format!("?{names}")
    }

    /// With corrections such as `signs=reversed,dates=dmy`.
    fn answer(&mut self, changes: &str) {
        let pairs = changes.split(',').filter_map(|pair| pair.split_once('='));
        let changes = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let question = self.question.take().unwrap();
        let answer = question.answer(&changes).unwrap();
        self.answers.entry(question.layout).or_default().extend(answer);
    }
}

/// In a table, `/` and a space end a line, and `@` and a digit are a day in March 2026.
fn table(text: &str) -> String {
    text.replace(" / ", "\n").replace('@', "2026-03-0")
}

/// A refusal need only begin as expected.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, expected)| {
        let found = Account::default().import(table(text));
        let is_right =
            found == *expected || (expected.starts_with('!') && found.starts_with(expected));
        (!is_right).then(|| format!("{text}\n  gives {found}\n  not   {expected}\n"))
    });
    let wrong = String::from_iter(wrong);
    assert!(wrong.is_empty(), "\n{wrong}");
}

/// Each case is a table, the corrections to its question, and the question and amounts that result.
#[track_caller]
fn check_answered(cases: &[(&str, &str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, changes, expected)| {
        let found = Account::default().import_answering(text, changes);
        (found != *expected).then(|| format!("{text}\n  gives {found}\n  not   {expected}\n"))
    });
    let wrong = String::from_iter(wrong);
    assert!(wrong.is_empty(), "\n{wrong}");
}
