//! Shows a statement's first rows as they would be read, for a person to confirm or correct.

use bigdecimal::BigDecimal;
use errand_connector::question::{Question, QuestionRow};
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::excerpt;

use super::Statement;
use super::choices::Choices;
use super::roles::field_name;
use super::signs;
use super::transaction::Transaction;

const SHOWN_ROWS: usize = 8;
const LONGEST_CELL: usize = 80;
const MOST_FIELDS: usize = 250;

impl Statement {
    pub(super) fn question(&self, choices: Choices) -> Question {
        let columns = &self.ledger.columns.0;
        let short = |text: &str| excerpt(text, LONGEST_CELL).replace(char::is_control, " ");
        let row = |it: Transaction| QuestionRow {
            cells: columns.iter().map(|column| short(column.text(&it.row.line))).collect(),
            date: it.row.date.to_string(),
            amount: it.amount().map(BigDecimal::to_plain_string),
            description: short(&self.ledger.description(it.row)),
        };
        let amounts = || self.entries.iter().filter_map(|entry| entry.amount.as_ref());
        let mut fields = choices.fields;
        fields.iter_mut().for_each(|field| field.relies_on = self.grounds(&field.name));
        if fields.len() > MOST_FIELDS {
            fields.sort_by_key(|field| field.doubt.is_none());
            fields.truncate(MOST_FIELDS);
        }
        Question {
            layout: self.layout.clone(),
            headers: columns.iter().map(|column| short(&column.header)).collect(),
            rows: self.transactions().take(SHOWN_ROWS).map(row).collect(),
            count: amounts().count(),
            total: amounts().sum::<BigDecimal>().to_plain_string(),
            fields,
        }
    }

    /// The fields that give an answer its meaning: "reversed" is said of certain columns.
    fn grounds(&self, name: &str) -> Vec<String> {
        let is_sign = name == signs::FIELD || name.starts_with(signs::MARK_FIELD);
        let roles: &[Role] = match () {
            _ if is_sign => &[Role::Amount, Role::Debit, Role::Credit, Role::Type],
            _ if name.starts_with("status-") => &[Role::Status],
            _ => &[],
        };
        let columns = self.ledger.columns.0.iter().filter(|column| roles.contains(&column.role));
        let form = (name == signs::FIELD).then(|| signs::FORM_FIELD.into());
        columns.map(field_name).chain(form).collect()
    }
}
