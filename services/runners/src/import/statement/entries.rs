//! One reading of a ledger: which rows count, and what each adds to the balance.

use std::cell::LazyCell;
use std::collections::HashMap;

use bigdecimal::{BigDecimal, Zero};
use errand_connector::skill::{ColumnRole as Role, Meaning};
use errand_connector::text::excerpt;

use super::balances::oldest_first;
use super::choices::{Choices, Evidence, Options};
use super::columns::{Column, Kind};
use super::ledger::{COUNTING, Ledger, Row};
use super::signs::{Rule, Signing};
use super::words::Words;
use super::{ends, fees, roles, summaries};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Balances {
    OfRow,
    OfDay,
    BeforeRow,
    /// A row that leaves the balance as it was did not go through.
    Decide,
}

const BALANCES: &Options<Balances> = &[
    (Balances::OfRow, "of-row", "The balance after that row"),
    (Balances::OfDay, "of-day", "The balance at the end of its day"),
    (Balances::BeforeRow, "before-row", "The balance before that row"),
    (Balances::Decide, "deciding", "Unchanged if the row did not go through"),
];

/// What a row comes to.
pub(super) struct Entry {
    /// `None` if it is no transaction.
    pub amount: Option<BigDecimal>,
    /// The balance after it.
    pub balance: Option<BigDecimal>,
}

pub(super) struct Reading {
    pub entries: Vec<Entry>,
    pub rule: Rule,
    pub may_be_a_debt: bool,
}

/// With `is_retry`, the balance column is taken in one of its rarer senses.
pub(super) fn read(
    ledger: &Ledger,
    words: &Words,
    is_retry: bool,
    choices: &mut Choices,
) -> Reading {
    let mut sense = Balances::OfRow;
    if is_retry || choices.answered("balance").is_some() {
        let doubt = "The balances are not those after each row.".into();
        let mut senses = vec![Balances::Decide, Balances::OfDay];
        // One step could fit by chance.
        senses.extend((ledger.rows.len() > 2).then_some(Balances::BeforeRow));
        let evidence = Evidence::OneOf(senses, doubt);
        sense = choices.choose(("balance", "A row's balance is"), BALANCES, evidence);
    }
    let mut counts = counted(ledger, words, sense, choices);
    if sense == Balances::Decide {
        count_by_balance(ledger, &mut counts);
    }
    let mut signing = Signing::new(ledger, words, &counts, choices);
    let mut amounts = signing.amounts(&counts, choices);
    fees::take(ledger, &counts, &mut amounts, choices);

    let entry = |(row, amount): (&Row, Option<BigDecimal>)| {
        let balance = match row.label.map(|label| label.meaning) {
            _ if sense == Balances::BeforeRow && amount.is_some() => {
                row.balance.as_ref().zip(amount.as_ref()).map(|(before, amount)| before + amount)
            }
            _ if amount.is_some() || row.amount.is_none() => row.balance.clone(),
            _ if sense == Balances::Decide => row.balance.clone(),
            Some(Meaning::Total) | None => None,
            Some(_) => row.balance.clone().or_else(|| signing.balance_in(row)),
        };
        Entry { amount, balance }
    };
    let mut entries = Vec::from_iter(ledger.rows.iter().zip(amounts).map(entry));
    if sense == Balances::OfDay {
        for pair in oldest_first(&ledger.rows).windows(2) {
            let [row, next] = [pair[0], pair[1]].map(|at| &ledger.rows[at]);
            entries[pair[0]]
                .balance
                .take_if(|_| (row.date, &row.balance) == (next.date, &next.balance));
        }
    } else if !ledger.is_standard && !ledger.has_running_balance() {
        summaries::leave_out(ledger, &signing, &mut entries, choices);
    }
    if !ledger.is_standard {
        summaries::leave_out_named(ledger, words, &mut entries, choices);
        ends::leave_out(ledger, words, &mut entries, choices);
    }
    let may_be_a_debt = signing.may_be_a_debt(&entries);
    Reading { entries, rule: signing.rule, may_be_a_debt }
}

/// Whether each row is a transaction, as far as its words say.
fn counted(ledger: &Ledger, words: &Words, sense: Balances, choices: &mut Choices) -> Vec<bool> {
    let statuses = ledger.columns.with(Role::Status).filter(|column| {
        // Under a header such as "State", words that are all unknown may be anything.
        let is_known = |word: &String| words.meaning(word).is_some();
        let is_code = |word: &String| word.chars().count() <= 2;
        let is_said = choices.answered(&roles::field_name(column)) == Some(Role::Status.name());
        let varies = column.words.len() > 1 || column.filled < ledger.rows.len();
        column.has_few_words()
            && sense != Balances::Decide
            && (is_said
                || column.words.iter().any(is_known)
                || (varies && (column.words.len() <= 3 || !column.words.iter().all(is_code))))
    });
    let ends_ahead = sense == Balances::OfRow && ends_ahead_of_balance(ledger);
    let posting = posting_dates(ledger);
    let totals = LazyCell::new(|| totals(ledger));
    let is_total = |row: &Row| {
        totals.get(ledger.text(Role::Type, row)) == row.amount.as_ref().map(|amount| &amount.value)
    };
    let mut decided: HashMap<String, bool> = HashMap::new();
    let mut decide = |kind: &str, word: &str, label: &str, likely: bool, doubt: &str| {
        let name = format!("{kind}{}", excerpt(&word.to_lowercase(), 60));
        *decided.entry(name).or_insert_with_key(|name| {
            let evidence = Evidence::OneOf(vec![likely, !likely], format!("{label} {doubt}."));
            choices.choose((name, label), COUNTING, evidence)
        })
    };
    let mut counts = |row: &Row| {
        let status = ledger.text(Role::Status, row);
        let meaning = words.meaning(status);
        if (row.amount.is_none() && row.fees.iter().all(Option::is_none))
            || meaning == Some(Meaning::Void)
        {
            return false;
        } else if let Some(label) = row.label {
            let text = ledger.description(row).replace(|c: char| c.is_ascii_digit(), "");
            let rows = format!("Rows called `{}`", excerpt(text.trim(), 60));
            let is_sure = label.is_sure || (label.meaning == Meaning::Total && is_total(row));
            return !is_sure
                && decide("row-", text.trim(), &rows, false, "may be balances or totals");
        }
        let is_text = |role| matches!(role, Role::Description | Role::Payee);
        let others = ledger.columns.0.iter().filter(|it| !ledger.is_standard && !is_text(it.role));
        if let Some(word) = others.map(|it| it.text(&row.line)).find(|it| words.is_void(it)) {
            let word = word.trim_end_matches(|c: char| !c.is_alphabetic());
            let rows = format!("Rows marked `{}`", excerpt(word, 60));
            if !decide("status-", word, &rows, false, "may not have gone through") {
                return false;
            }
        }
        let is_unknown =
            statuses.is_some() && !status.is_empty() && meaning != Some(Meaning::Booked);
        let with_status = || format!("Rows with the status `{}`", excerpt(status, 60));
        let is_ahead = ends_ahead && row.balance.is_none() && meaning != Some(Meaning::Booked);
        let is_unposted = posting.filter(|column| column.text(&row.line).is_empty());
        is_unposted.is_none_or(|column| {
            let rows = format!("Rows with nothing in {}", column.title());
            decide("unposted", "", &rows, true, "may be pending")
        }) && (!is_ahead
            || decide("no-balance", "", "Rows with no balance yet", false, "may be pending"))
            && (row.is_dated
                || decide("undated", "", "Rows with no date", true, "may be pending, or totals"))
            && (!is_unknown
                || decide("status-", status, &with_status(), true, "may not have gone through"))
    };
    ledger.rows.iter().map(&mut counts).collect()
}

/// A further column of dates that most rows fill, where nothing else shows what is booked.
fn posting_dates(ledger: &Ledger) -> Option<&Column> {
    let is_mostly_full = |it: &&Column| it.kind == Kind::Date && it.filled * 2 >= ledger.rows.len();
    let is_open = || ledger.columns.with(Role::Status).is_none() && !ledger.has_running_balance();
    ledger.columns.free().find(is_mostly_full).filter(|_| !ledger.is_standard && is_open())
}

/// Whether every row has a balance, but for the newest.
fn ends_ahead_of_balance(ledger: &Ledger) -> bool {
    let rows = oldest_first(&ledger.rows).into_iter().map(|at| &ledger.rows[at]);
    let mut rows = rows.filter(|row| row.amount.is_some() && row.label.is_none()).peekable();
    rows.peek().is_some_and(|row| row.balance.is_some())
        && rows.skip_while(|row| row.balance.is_some()).all(|row| row.balance.is_none())
}

/// The sum of the ordinary rows that have each mark, which is what a row of turnover states.
fn totals(ledger: &Ledger) -> HashMap<&str, BigDecimal> {
    let mut totals: HashMap<&str, BigDecimal> = HashMap::new();
    for row in ledger.rows.iter().filter(|row| row.label.is_none()) {
        if let Some(amount) = &row.amount {
            *totals.entry(ledger.text(Role::Type, row)).or_default() += &amount.value;
        }
    }
    totals
}

/// Counts the rows that change the balance, whatever they are called.
fn count_by_balance(ledger: &Ledger, counts: &mut [bool]) {
    let order = oldest_first(&ledger.rows);
    let mut before = None;
    for at in order.iter().copied() {
        let row = &ledger.rows[at];
        let is_zero = row.amount.as_ref().is_some_and(|amount| amount.value.is_zero());
        match (before, &row.balance) {
            (_, None) => counts[at] = false,
            (Some(before), Some(after)) if !is_zero => {
                counts[at] = row.amount.is_some() && before != after
            }
            _ => {}
        }
        before = row.balance.as_ref().or(before);
    }
    // If the last row only states the balance, so does a first row that is like it.
    let states = |at: usize| {
        let row = &ledger.rows[at];
        row.amount.as_ref().map(|amount| &amount.value) == row.balance.as_ref()
    };
    if let [first, .., last] = order[..]
        && !counts[last]
        && states(last)
        && states(first)
    {
        counts[first] = false;
    }
}
