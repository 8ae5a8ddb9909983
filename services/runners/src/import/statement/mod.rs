//! Reads a bank's statement into transactions, or asks how to.
//!
//! Every format becomes a [`Table`], whose [`Columns`] make a [`Ledger`] of typed rows. What the
//! rows leave open, such as their signs, is put to the balances. What those do not settle becomes
//! a question, and is never guessed.

mod balances;
mod cards;
mod choices;
mod columns;
mod conventions;
mod ends;
mod entries;
mod fees;
mod formats;
mod ledger;
mod matching;
mod question;
mod roles;
mod run;
mod sample;
mod settle;
mod signs;
mod stored;
mod summaries;
mod table;
#[cfg(test)]
mod tests;
mod transaction;
mod twins;
mod unassigned;
mod words;

use std::collections::BTreeMap;
use std::fs::File;

use errand_connector::question::{Answer, Question};

use self::choices::Choices;
use self::columns::Columns;
use self::entries::Entry;
use self::ledger::Ledger;
pub(super) use self::run::import;
use self::table::Table;
use self::words::Words;
use super::Fault;
use super::left_out::LeftOut;
use super::settings::Settings;

/// One table of a file, and what each of its rows comes to.
struct Statement {
    layout: String,
    ledger: Ledger,
    entries: Vec<Entry>,
}

enum Outcome {
    Read { statements: Vec<Statement>, notices: Vec<String> },
    Ask(Box<Question>),
}

/// `answers` has what people have said before, by layout.
fn read(
    file: &File,
    settings: &Settings,
    words: &Words,
    answers: &BTreeMap<String, Answer>,
) -> Result<Outcome, Fault> {
    let formats::Contents { tables, digest, mut notices } = formats::read(file, settings, words)?;
    let (mut statements, mut left_out, unanswered) = (Vec::new(), Vec::new(), Answer::new());
    for mut table in tables.into_iter().filter(Table::has_figures) {
        let mut columns = Columns::of(&table)?;
        let layout = columns.layout(&table);
        let mut choices = Choices::new(answers.get(&layout).unwrap_or(&unanswered));
        roles::assign(&mut columns, &table, words, &mut choices)?;
        table.leave_out_pending(words, &mut choices);
        let mut ledger = Ledger::new(table, columns, settings, words, &mut choices)?;
        let settled = settle::settle(&ledger, words, choices, &digest);
        if ledger.is_paired && settled.is_reversed {
            ledger.swap_pair();
        }
        left_out.append(&mut ledger.asides);
        let statement = Statement { layout, ledger, entries: settled.entries };
        if settled.choices.needs_answer() {
            return Ok(Outcome::Ask(statement.question(settled.choices).into()));
        }
        notices.extend(settled.notice);
        let uncounted = statement.transactions().filter(|row| row.amount().is_none());
        left_out.extend(uncounted.map(|row| row.place().clone()));
        statements.push(statement);
    }
    left_out.sort_by_key(|place| place.number());
    let mut listed = LeftOut::default();
    left_out.iter().for_each(|place| listed.add(place));
    notices.extend(listed.listed().map(|places| {
        format!(
            "left out as titles, balances, totals, or rows with no amount or not booked: {places}"
        )
    }));
    Ok(Outcome::Read { statements, notices })
}
