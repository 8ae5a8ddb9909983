//! Gives the columns their roles: by a person's answer, else by their headers, else by their
//! values and by which of them add up.

use errand_connector::skill::{ColumnRole as Role, Meaning};

use super::choices::{Choices, Options};
use super::columns::{Column, Columns, Kind, dated, is_shared};
use super::sample::Sample;
use super::table::{MONEY, SERIAL_DATES, Table};
use super::unassigned::Unassigned;
use super::words::{Words, split};
use crate::import::Fault;
use crate::import::number::is_currency;
use crate::import::table::Line;

const ROLES: &Options<Role> = &[
    (Role::Other, "other", "Other"),
    (Role::Date, "date", "Date"),
    (Role::Amount, "amount", "Amount"),
    (Role::Debit, "debit", "Money out"),
    (Role::Credit, "credit", "Money in"),
    (Role::Type, "type", "Mark of in or out"),
    (Role::Fee, "fee", "Fee"),
    (Role::Balance, "balance", "Balance"),
    (Role::Description, "description", "Description"),
    (Role::Payee, "payee", "Payee"),
    (Role::Status, "status", "Status"),
    (Role::Currency, "currency", "Currency"),
    (Role::Id, "id", "The bank's id"),
    (Role::Account, "account", "My account"),
    (Role::Note, "note", "Note that can change"),
];

pub(super) fn assign(
    columns: &mut Columns,
    table: &Table,
    words: &Words,
    choices: &mut Choices,
) -> Result<(), Fault> {
    if table.standard.is_some() {
        for column in &mut columns.0 {
            let role = ROLES.iter().find(|role| role.1 == column.header);
            column.role = role.map_or(Role::Other, |role| role.0);
        }
        return Ok(());
    }
    let rows = Vec::from_iter(dated(table));
    let sample = Sample::of(columns, table);
    by_headers(columns, table, words);
    by_words(columns, words, rows.len());
    let mut doubt = sample.find_money(columns, &words.named(Role::Amount, &table.headers));
    sample.find_balance(columns);
    find_fee(columns, words);
    sample.find_the_rest(columns);

    let answered = |column: &Column| {
        let value = choices.answered(&field_name(column))?;
        ROLES.iter().find(|role| role.1 == value).map(|role| role.0)
    };
    let answers = Vec::from_iter(columns.0.iter().map(answered));
    let is_answered = answers.iter().flatten().any(|role| MONEY.contains(role));
    if is_answered {
        doubt = None;
        for (at, role) in answers.iter().enumerate() {
            role.inspect(|role| columns.assign(at, *role));
        }
    }
    let lacks = |what: &str| {
        let row = sample.rows.first().copied().or(table.rows.first());
        let fault = Fault::new(format!("it is no statement, since no column holds {what}"));
        Err(fault.quoting(&row.map(Line::joined).unwrap_or_default()))
    };
    if columns.with(Role::Date).is_none() {
        return lacks(&format!("dates with a day, a month and a year{SERIAL_DATES}"));
    }
    let Some(money) = MONEY.iter().find_map(|role| columns.with(*role)) else {
        return lacks("amounts");
    };
    let unassigned = Unassigned { columns, rows, sample: &sample, words };
    let own_doubt = |column: &Column| {
        let is_guessed = MONEY.contains(&column.role) && !words.names(column.role, &column.header);
        let gained = || format!("Some rows have their amount in {}.", column.title());
        (is_answered && is_guessed).then(gained).or_else(|| unassigned.doubt(column))
    };
    for column in columns.0.iter().filter(|it| !it.words.is_empty() || it.role != Role::Other) {
        let name = field_name(column);
        let own = || answers[column.at].is_none().then(|| own_doubt(column)).flatten();
        let doubt = doubt.take_if(|_| column.at == money.at).or_else(own);
        choices.provable.extend(doubt.is_some().then(|| name.clone()));
        choices.show((&name, &column.title()), ROLES, column.role, doubt);
    }
    Ok(())
}

/// Under a header that only mentions a fee, such as "Fee Amount".
fn find_fee(columns: &mut Columns, words: &Words) {
    let mentions_fee = |column: &&Column| {
        let parts = Vec::from_iter(split(&column.header).map(String::from));
        column.is_number() && !words.named(Role::Fee, &parts).is_empty()
    };
    let fee = columns.free().find(mentions_fee).map(|column| column.at);
    if let Some(at) = fee.filter(|_| columns.with(Role::Fee).is_none()) {
        columns.assign(at, Role::Fee);
    }
}

pub(super) fn field_name(column: &Column) -> String {
    format!("column-{}", column.at + 1)
}

/// A header counts only if the values bear it out: "Valuta" is a date or a currency.
fn by_headers(columns: &mut Columns, table: &Table, words: &Words) {
    for (_, role) in Role::NAMES {
        let fits = |column: &Column| match role {
            Role::Date => column.kind == Kind::Date,
            Role::Amount | Role::Debit | Role::Credit | Role::Fee | Role::Balance => {
                !matches!(column.kind, Kind::Date | Kind::Text)
            }
            Role::Currency => column.words.iter().all(|word| is_currency(&word.to_uppercase())),
            Role::Id => column.kind != Kind::Counter,
            _ => true,
        };
        let mut named = words.named(role, &table.headers);
        named.retain(|at| columns.0[*at].role == Role::Other && fits(&columns.0[*at]));
        if role == Role::Amount {
            // The others, such as the amount in a foreign currency, have gaps.
            named.sort_by_key(|at| std::cmp::Reverse(columns.0[*at].filled));
        }
        named.truncate(if is_shared(role) { usize::MAX } else { 1 });
        named.into_iter().for_each(|at| columns.assign(at, role));
    }
    // With no amounts beside them, "Charges" are the amounts.
    let has = |role| columns.with(role).is_some();
    let is_full = |it: &Column| columns.with(Role::Fee).is_some_and(|fee| it.filled >= fee.filled);
    let has_amounts = has(Role::Amount)
        || has(Role::Debit)
        || columns.free().any(|it| it.is_number() && is_full(it));
    if !has_amounts {
        columns.clear(Role::Fee);
    }
}

/// Finds marks and statuses under any header.
fn by_words(columns: &mut Columns, words: &Words, rows: usize) {
    let has = |column: &Column, meaning: Meaning| {
        column.words.iter().any(|word| words.meaning(word) == Some(meaning))
    };
    let holds_marks = |column: &&Column| {
        // A lone `C` may as well mean "cleared", and a lone `Credit` be the kind of card.
        let is_for_marks =
            column.role == Role::Type || (column.header.is_empty() && column.filled != rows);
        let is_plain = (is_for_marks && column.words.iter().any(|word| word.len() > 1))
            || (has(column, Meaning::Out) && has(column, Meaning::In));
        is_plain && column.words.iter().all(|word| words.goes_out(word).is_some())
    };
    let marks = columns.with(Role::Type).into_iter().chain(columns.free()).find(holds_marks);
    if let Some(at) = marks.map(|column| column.at) {
        columns.assign(at, Role::Type);
    }
    let holds_statuses = |column: &&Column| {
        column.has_few_words() && has(column, Meaning::Booked) && has(column, Meaning::Void)
    };
    let statuses =
        columns.with(Role::Status).into_iter().chain(columns.free()).find(holds_statuses);
    if let Some(at) = statuses.map(|column| column.at) {
        columns.assign(at, Role::Status);
    }
}
