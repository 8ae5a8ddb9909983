//! Compares a stored record with a row.
//!
//! It goes by the record itself, and not by a digest. So a record is still found after its columns
//! have got other roles, through an answer, the vocabulary or a new release.

use errand_connector::Object;
use errand_connector::date::Spelling;
use errand_connector::skill::{ColumnRole as Role, DateOrder};
use errand_connector::text::plain;
use jiff::civil::Date;

use super::columns::{Column, Kind};
use super::transaction::{Transaction, is_keyed_by_role, own_key};

pub(super) struct Stored {
    pub key: String,
    pub fields: Object,
}

impl Stored {
    /// Whether an import with no `statement` stored it.
    pub fn is_from_plain_table(&self) -> bool {
        self.key.contains('#')
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.fields.get(key).map(|value| plain(value).into_owned())
    }

    pub fn has(&self, text: &str) -> bool {
        self.fields.values().any(|value| tidy(&plain(value)) == text)
    }

    /// Whether nothing that the bank wrote tells it from a row of the same date and amount.
    pub fn is(&self, row: &Transaction) -> bool {
        let columns = &row.ledger.columns;
        if let Some(has_id) = self.has_id_of(row) {
            // A plain table's import went by the id alone.
            return has_id && (self.is_from_plain_table() || self.has_text_of(row));
        }
        let is_described = columns.with(Role::Description).or(columns.with(Role::Payee)).is_some();
        self.has_time_of(row)
            && (is_described || row.row.more.is_empty() || self.has(&tidy(&row.row.more)))
            && self.differences(row).next().is_none()
    }

    /// True also if either has none. Only the minutes are the same in every time zone and spelling.
    pub fn has_time_of(&self, row: &Transaction) -> bool {
        let minutes =
            |time: &str| time.split(':').nth(1).and_then(|it| it.get(..2)).map(str::to_owned);
        row.time().zip(self.text("time")).is_none_or(|(time, own)| minutes(time) == minutes(&own))
    }

    /// The columns of the bank's own text in which the row differs from it.
    pub fn differences<'r>(&self, row: &Transaction<'r>) -> impl Iterator<Item = &'r Column> {
        row.ledger.columns.0.iter().filter(|it| identifies(it) && !self.agrees(it, row))
    }

    /// The further dates that both have, and that differ. Two equal fares of one day can be
    /// booked on two, and so be on two statements.
    pub fn other_dates<'r>(&self, row: &Transaction<'r>) -> impl Iterator<Item = &'r Column> {
        row.ledger.columns.free().filter(|column| column.kind == Kind::Date).filter(|column| {
            let own = readings(&self.text(&row.ledger.keys[column.at]).unwrap_or_default());
            let other = readings(column.text(&row.row.line));
            !own.is_empty() && !other.is_empty() && !own.iter().any(|date| other.contains(date))
        })
    }

    /// Whether it came from an export with other columns than the row's.
    pub fn is_of_other_layout(&self, row: &Transaction) -> bool {
        let (ledger, is_plain) = (row.ledger, self.is_from_plain_table());
        let columns = || ledger.columns.0.iter().zip(&ledger.keys);
        let is_foreign = |key: &String| {
            let is_role = Role::NAMES.iter().any(|(name, _)| name == key);
            !(["date", "amount", "description", "time"].contains(&key.as_str())
                || (is_plain && is_role)
                || columns().any(|(column, own)| own == key || own_key(column) == *key))
        };
        let is_missing = |(column, key): (&Column, &String)| {
            // Empty values of the others are not stored.
            let is_kept = match ledger.is_standard {
                true => column.role == Role::Id && !row.text(Role::Id).is_empty(),
                false => !column.header.is_empty(),
            };
            is_kept && !self.fields.contains_key(key) && !self.fields.contains_key(&own_key(column))
        };
        self.fields.keys().any(is_foreign)
            || if is_plain { ledger.is_standard } else { columns().any(is_missing) }
    }

    /// Whether each has the currency of the other, or one has none.
    pub fn has_currency_of(&self, row: &Transaction) -> bool {
        let (own, other) = (self.text("currency").unwrap_or_default(), row.text(Role::Currency));
        own.len() != 3 || other.len() != 3 || own.eq_ignore_ascii_case(other)
    }

    /// Whether a further date of either, such as the day of booking, is the other's date.
    pub fn shares_a_date(&self, date: Date, row: &Transaction) -> bool {
        let spells = |text: &str, date: Date| readings(text).contains(&date);
        let further = row.ledger.columns.free().filter(|column| column.kind == Kind::Date);
        let own = self.fields.iter().filter(|(key, _)| *key != "date");
        own.filter_map(|(_, value)| value.as_str()).any(|text| spells(text, row.row.date))
            || further.into_iter().any(|column| spells(column.text(&row.row.line), date))
    }

    /// `None` unless both have an id.
    pub fn has_id_of(&self, row: &Transaction) -> Option<bool> {
        let (id, own) = (tidy(row.text(Role::Id)), tidy(&self.text("id")?));
        let account = row.ledger.columns.with(Role::Account);
        (!id.is_empty() && !own.is_empty())
            .then(|| id == own && account.is_none_or(|it| self.agrees(it, row)))
    }

    pub fn has_text_of(&self, row: &Transaction) -> bool {
        let texts = [Role::Description, Role::Payee].map(|role| row.ledger.columns.with(role));
        texts.into_iter().flatten().all(|column| self.agrees(column, row))
    }

    fn agrees(&self, column: &Column, row: &Transaction) -> bool {
        let (ledger, text) = (row.ledger, tidy(column.text(&row.row.line)));
        let key = &ledger.keys[column.at];
        if !is_keyed_by_role(column.role) {
            return self.text(key).is_none_or(|own| tidy(&own) == text);
        }
        // The column may have had no role when the record was stored.
        let header = own_key(column);
        let is_taken =
            ledger.keys.contains(&header) || Role::NAMES.iter().any(|(it, _)| *it == header);
        if let Some(own) = self.text(&header).filter(|_| !is_taken) {
            return tidy(&own) == text;
        }
        // Or the role may have been another column's.
        let is_description = column.role == Role::Description
            || (column.role == Role::Payee && ledger.columns.with(Role::Description).is_none());
        let Some(own) = self.text(if is_description { "description" } else { key }) else {
            return true;
        };
        let (own, whole) = (tidy(&own), tidy(&ledger.description(row.row)));
        if is_description && own == whole {
            return true;
        }
        // A plain table's import kept only a description's first line.
        let may_be_cut = !is_description || row.row.more.is_empty() || self.is_from_plain_table();
        let is_in_row = own.is_empty() || row.row.line.cells.iter().any(|it| tidy(&it.text) == own);
        may_be_cut && is_in_row && (text.is_empty() || self.has(&text))
    }
}

/// The dates that a text can mean.
fn readings(text: &str) -> Vec<Date> {
    let Some(spelling) = Spelling::of(text) else { return Vec::new() };
    let orders = DateOrder::NAMES.iter().filter_map(|(_, order)| spelling.in_order(*order));
    spelling.certain().map_or_else(|| orders.collect(), |date| vec![date])
}

/// Whether it holds the bank's own text or id, which is the same in every export.
fn identifies(column: &Column) -> bool {
    match column.role {
        Role::Description
        | Role::Payee
        | Role::Type
        | Role::Id
        | Role::Currency
        | Role::Account => true,
        Role::Other => matches!(column.kind, Kind::Text | Kind::Digits | Kind::Empty),
        _ => false,
    }
}

/// Without what a spreadsheet changes when it saves a file: spacing, and zeros before digits.
pub(super) fn tidy(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.trim_start_matches('0').into()
    } else {
        text
    }
}
