//! Doubts about columns with no role, whose values suggest that they bear on the total.

use std::collections::BTreeMap;

use errand_connector::skill::{ColumnRole as Role, Meaning};
use errand_connector::text::excerpt;

use super::columns::{Column, Columns, Kind};
use super::sample::Sample;
use super::table::MONEY;
use super::words::{Words, split};
use crate::import::number::{Figure, Written, is_currency};
use crate::import::table::Line;

/// Banks have few statuses, each of a few words.
const MOST_STATUSES: usize = 6;
const LONGEST_STATUS: usize = 4;

pub(super) struct Unassigned<'a> {
    pub columns: &'a Columns,
    /// All that have a date.
    pub rows: Vec<&'a Line>,
    pub sample: &'a Sample<'a>,
    pub words: &'a Words,
}

/// Whether the vocabulary says that it holds something other than fees or statuses.
pub(super) fn has_known_header(column: &Column, words: &Words) -> bool {
    let mut roles = Role::NAMES.iter().filter(|(_, it)| !matches!(it, Role::Fee | Role::Status));
    roles.any(|(_, role)| words.names(*role, &column.header))
}

impl Unassigned<'_> {
    /// For a column that nobody has answered about. Balances that add up overrule it.
    pub fn doubt(&self, column: &Column) -> Option<String> {
        let (columns, words, title) = (self.columns, self.words, column.title());
        if column.role != Role::Other || column.kind == Kind::Date {
            return None;
        } else if self.has_stray_money(column) {
            return Some(format!("Some rows have their amount in {title}."));
        } else if has_known_header(column, words) {
            return None;
        } else if column.kind == Kind::Money {
            let amount = columns.with(Role::Amount).filter(|amount| amount.is_number())?;
            return (columns.with(Role::Fee).is_none()
                && self.sample.shadows(column.at, amount.at))
            .then(|| format!("The whole amount may be in {title}."));
        }
        let varies = column.words.len() > 1 || (1..self.rows.len()).contains(&column.filled);
        if words.is_void(&column.header) && column.has_few_words() && varies {
            return Some(format!("Some rows may not have gone through, to judge by {title}."));
        } else if !self.could_hold_statuses(column) {
            return None;
        }
        let word = excerpt(self.rare_word(column)?, 60);
        Some(format!("If {title} holds statuses, rows with `{word}` may not have gone through."))
    }

    /// Whether it has money in a row that would otherwise be left out for having none.
    fn has_stray_money(&self, column: &Column) -> bool {
        let lacks_amount = |row: &&Line| {
            MONEY.iter().all(|role| !self.columns.text(*role, row).contains(char::is_numeric))
        };
        let has_figure = |row: &&&Line| column.text(row).contains(|c| matches!(c, '1'..='9'));
        let mut figures = self.rows.iter().filter(has_figure).peekable();
        let is_named = MONEY.iter().any(|role| self.words.names(*role, &column.header));
        match column.kind == Kind::Money || is_named {
            true => figures.any(lacks_amount),
            // Other figures are money if they take turns with the amounts.
            false => figures.peek().is_some() && figures.all(lacks_amount),
        }
    }

    fn could_hold_statuses(&self, column: &Column) -> bool {
        let could_be_status = |word: &String| {
            split(word).count() <= LONGEST_STATUS
                && !word.contains(char::is_numeric)
                && (word.chars().count() < 3 || self.words.goes_out(word).is_none())
        };
        let texts = || self.rows.iter().map(|row| column.text(row)).filter(|it| !it.is_empty());
        // As "Member Name" and "Expense Category" do.
        let mentions = |role| split(&column.header).any(|word| self.words.names(role, word));
        let names_another = || {
            [Role::Payee, Role::Type, Role::Note, Role::Other].into_iter().any(mentions)
                && !mentions(Role::Status)
        };
        column.kind == Kind::Text
            && column.words.len() <= MOST_STATUSES
            && column.words.iter().all(could_be_status)
            && !texts().all(is_currency)
            && !names_another()
            && !self.goes_with_a_number(column)
    }

    /// Whether only some rows fill it, and just those that fill a column of numbers, as a payee's
    /// name goes with their account.
    fn goes_with_a_number(&self, column: &Column) -> bool {
        let has_same_gaps = |other: &Column| {
            self.rows.iter().all(|row| other.text(row).is_empty() == column.text(row).is_empty())
        };
        let has_numbers = |it: &&Column| it.words.iter().any(|it| it.contains(char::is_numeric));
        column.filled < self.rows.len()
            && self.columns.free().filter(has_numbers).any(has_same_gaps)
    }

    /// Most rows go through, so a column of statuses has a usual word or none, and a few others.
    fn rare_word<'c>(&self, column: &'c Column) -> Option<&'c str> {
        let mut rows: BTreeMap<String, Vec<&Line>> = BTreeMap::new();
        for row in &self.rows {
            rows.entry(column.text(row).to_lowercase()).or_default().push(row);
        }
        let is_booked = |word: &str| self.words.meaning(word) == Some(Meaning::Booked);
        let (usual, most) = rows
            .iter()
            .max_by_key(|(word, rows)| (is_booked(word), rows.len(), word.is_empty()))?;
        // Where no word recurs, it is free text.
        if most.len() == 1 && self.rows.len() > 2 && !is_booked(usual) {
            return None;
        }
        // A word on money in, beside another on money out, names the kind of payment.
        let is_kind = |own: &[&Line]| {
            !usual.is_empty()
                && !is_booked(usual)
                && most.iter().all(|row| self.is_out(row) == self.is_out(most[0]))
                && own.iter().all(|row| self.is_out(row) != self.is_out(most[0]))
        };
        let is_rare = |word: &&String| {
            *word != usual
                && self.words.meaning(word).is_none()
                && rows.get(*word).is_some_and(|own| !is_kind(own))
        };
        column.words.iter().find(is_rare).map(String::as_str)
    }

    fn is_out(&self, row: &Line) -> bool {
        let figure = |role| Figure::of(self.columns.text(role, row));
        figure(Role::Amount).is_some_and(|it| it.written == Written::Negative)
            || figure(Role::Debit).is_some_and(|it| !it.is_zero())
            || self.words.goes_out(self.columns.text(Role::Type, row)) == Some(true)
    }
}
