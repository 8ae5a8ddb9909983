//! A row of a statement as a record.

use std::collections::HashSet;

use bigdecimal::BigDecimal;
use errand_connector::Object;
use errand_connector::skill::ColumnRole as Role;
use serde_json::Value;

use super::Statement;
use super::columns::{Column, Columns};
use super::entries::Entry;
use super::ledger::{Ledger, Row};
use crate::import::Place;

#[derive(Clone, Copy)]
pub(super) struct Transaction<'s> {
    pub ledger: &'s Ledger,
    pub row: &'s Row,
    entry: &'s Entry,
}

impl Statement {
    /// With the rows that are left out, which have no amount.
    pub(super) fn transactions(&self) -> impl Iterator<Item = Transaction<'_>> {
        let rows = self.ledger.rows.iter().zip(&self.entries);
        rows.map(|(row, entry)| Transaction { ledger: &self.ledger, row, entry })
    }
}

impl<'s> Transaction<'s> {
    pub fn amount(&self) -> Option<&'s BigDecimal> {
        self.entry.amount.as_ref()
    }

    /// The balance after it.
    pub fn balance(&self) -> Option<&'s BigDecimal> {
        self.entry.balance.as_ref()
    }

    pub fn place(&self) -> &'s Place {
        &self.row.line.place
    }

    pub fn text(&self, role: Role) -> &'s str {
        self.ledger.text(role, self.row)
    }

    /// The time of day in the date's cell, unless it is midnight.
    pub fn time(&self) -> Option<&'s str> {
        let text = self.text(Role::Date);
        let (before, after) = text.split_once(':')?;
        let day = before.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_time = before.len() - day.len() <= 2 && after.starts_with(char::is_numeric);
        Some(&text[day.len()..]).filter(|time| is_time && time.contains(|c| matches!(c, '1'..='9')))
    }

    /// The date, the amount and the description, and then the other columns in their order.
    pub fn record(&self) -> Value {
        let (ledger, row) = (self.ledger, self.row);
        let mut record = Object::new();
        record.insert("date".into(), row.date.to_string().into());
        record.insert("amount".into(), number(self.amount()));
        record.insert("description".into(), ledger.description(row).into());
        for (column, key) in ledger.columns.0.iter().zip(&ledger.keys) {
            let text = column.text(&row.line);
            let is_optional = column.header.is_empty() || ledger.is_standard;
            let value = match column.role {
                Role::Date | Role::Amount | Role::Description => continue,
                _ if is_optional && text.is_empty() => continue,
                Role::Debit => number(row.debit.as_ref()),
                Role::Credit => number(row.credit.as_ref()),
                Role::Fee => {
                    let index = ledger.fees.iter().position(|fees| fees.at == column.at);
                    number(index.and_then(|index| row.fees[index].as_ref()))
                }
                Role::Balance => number(self.balance().or(row.balance.as_ref())),
                _ => text.into(),
            };
            record.insert(key.clone(), value);
        }
        let has_time = ledger.keys.iter().any(|key| key.eq_ignore_ascii_case("time"));
        record.extend(self.time().filter(|_| !has_time).map(|time| ("time".into(), time.into())));
        record.into()
    }
}

/// Each column's key in a record: its role's name, or else its header.
pub(super) fn keys(columns: &Columns) -> Vec<String> {
    let roles = Role::NAMES.iter().filter(|(_, role)| is_keyed_by_role(*role));
    let mut taken: HashSet<String> = roles.map(|(name, _)| (*name).into()).collect();
    let key = |column: &Column| {
        let is_first = columns.with(column.role).is_some_and(|first| first.at == column.at);
        if is_keyed_by_role(column.role) && is_first {
            return column.role.name().into();
        }
        let own = own_key(column);
        let numbered = (2..).map(|number| format!("{own} {number}"));
        let mut keys = [own.clone()].into_iter().chain(numbered);
        keys.find(|key| taken.insert(key.clone())).unwrap_or_default()
    };
    columns.0.iter().map(key).collect()
}

/// The key of a column that has no role.
pub(super) fn own_key(column: &Column) -> String {
    match column.header.as_str() {
        "" => format!("column {}", column.at + 1),
        header => header.into(),
    }
}

pub(super) fn is_keyed_by_role(role: Role) -> bool {
    !matches!(role, Role::Account | Role::Note | Role::Other)
}

fn number(value: Option<&BigDecimal>) -> Value {
    value.and_then(|it| it.to_plain_string().parse().ok()).map_or(Value::Null, Value::Number)
}
