//! Finds the balances and totals that stand among the rows under labels that are not known.

use std::collections::BTreeMap;

use bigdecimal::{BigDecimal, Signed, Zero};
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::excerpt;

use super::choices::{Choices, Evidence, Options};
use super::columns::{Column, Kind};
use super::entries::Entry;
use super::ledger::{COUNTING, Ledger, Row};
use super::signs::Signing;
use super::words::{Words, split};
use crate::import::role::begins_as_total;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ends {
    Balances,
    Total,
    Transactions,
}

const ENDS: &Options<Ends> = &[
    (Ends::Balances, "balances", "The opening and closing balances"),
    (Ends::Total, "total", "A transaction, and the total"),
    (Ends::Transactions, "transactions", "Transactions"),
];

/// What a row with a word such as "Total" looks like, from the least like a summary to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// Money out between two payments of its own day, where no bank sums up.
    Payment,
    /// Money out that sums nothing up.
    Spending,
    Open,
    Summary,
}

/// Rows whose first and last differ by the sum of those between.
struct Span {
    first: usize,
    last: usize,
    /// The rows before the last that sum up the money in and the money out.
    turnovers: Vec<usize>,
}

struct Finder<'a> {
    ledger: &'a Ledger,
    signing: &'a Signing<'a>,
    entries: &'a [Entry],
}

/// For a table with no running balance.
pub(super) fn leave_out(
    ledger: &Ledger,
    signing: &Signing,
    entries: &mut [Entry],
    choices: &mut Choices,
) {
    let finder = Finder { ledger, signing, entries };
    let matters = |at: &usize| entries[*at].amount.is_some() || entries[*at].balance.is_some();
    let down = Vec::from_iter((0..entries.len()).filter(matters));
    let up = Vec::from_iter(down.iter().rev().copied());
    let [top, .., bottom] = down[..] else { return };
    if entries[top].amount.is_none() && entries[bottom].amount.is_none() {
        return;
    }
    let span = finder.span(&down).or_else(|| finder.span(&up));
    // Where they are said to be balances and do not add up, the check must find that out.
    let said = (choices.answered("ends") == Some("balances")).then(|| Span {
        first: top,
        last: bottom,
        turnovers: Vec::new(),
    });
    // Two equal rows are a payment and its total only where a total is expected.
    let may_have_total = down.len() > 2 || choices.answered("ends") == Some("total");
    let total = || finder.total(&down).or_else(|| finder.total(&up)).filter(|_| may_have_total);
    let Some(span) = span.or(said).or_else(total) else {
        return leave_out_unnumbered(ledger, entries, choices);
    };
    let stated = [span.first, span.last].map(|at| (at, finder.stated(at)));
    match choices.choose(("ends", "The first and last rows are"), ENDS, finder.evidence(&span)) {
        Ends::Transactions => {}
        Ends::Total => entries[span.last].amount = None,
        Ends::Balances => {
            let turnovers = span.turnovers.iter().map(|at| (*at, None));
            for (at, balance) in stated.into_iter().chain(turnovers) {
                entries[at] = Entry { amount: None, balance };
            }
        }
    }
}

impl Finder<'_> {
    fn stated(&self, at: usize) -> Option<BigDecimal> {
        self.entries[at].balance.clone().or_else(|| self.signing.balance_in(&self.ledger.rows[at]))
    }

    fn text(&self, at: usize) -> String {
        self.ledger.description(&self.ledger.rows[at]).to_lowercase()
    }

    fn span(&self, order: &[usize]) -> Option<Span> {
        let [first, ref between @ .., last] = *order else { return None };
        let change = self.stated(last)? - self.stated(first)?;
        let ends = [self.text(first), self.text(last)];
        let amount = |at: &usize| self.entries[*at].amount.as_ref();
        (0..between.len().min(3)).find_map(|count| {
            let (rows, turnovers) = between.split_at(between.len() - count);
            let amounts = || rows.iter().filter_map(amount);
            let is_turnover = |total: &BigDecimal| {
                let parts = amounts().filter(|part| part.is_negative() == total.is_negative());
                parts.sum::<BigDecimal>() == *total || total.is_zero()
            };
            let adds_up = !change.is_zero()
                && amounts().sum::<BigDecimal>() == change
                && turnovers.iter().filter_map(amount).all(is_turnover)
                && !rows.iter().any(|at| ends.contains(&self.text(*at)));
            adds_up.then(|| Span { first, last, turnovers: turnovers.into() })
        })
    }

    /// Rows whose last is the sum of the others, and is described like none of them.
    fn total(&self, order: &[usize]) -> Option<Span> {
        let (&last, rows) = order.split_last()?;
        let amount = |at: &usize| self.entries[*at].amount.as_ref();
        let (sum, text) = (rows.iter().map(amount).sum::<Option<BigDecimal>>()?, self.text(last));
        let is_total = amount(&last) == Some(&sum) && rows.iter().all(|at| self.text(*at) != text);
        is_total.then(|| Span { first: order[0], last, turnovers: Vec::new() })
    }

    /// A total below transactions adds up in just the same way, and by chance so do transactions.
    fn evidence(&self, span: &Span) -> Evidence<Ends> {
        let is_positive = |at: usize| self.stated(at).is_some_and(|value| !value.is_negative());
        let are_positive = is_positive(span.first) && is_positive(span.last);
        let is_sure = self.entries[span.first].amount.is_none() || span.turnovers.len() == 2;
        let doubt = "The last row is the sum of the others, so it may be a balance or a total.";
        match () {
            _ if is_sure => Evidence::Sure(Ends::Balances),
            _ if are_positive => Evidence::Ask(Ends::Balances, doubt.into()),
            _ => Evidence::Ask(Ends::Total, doubt.into()),
        }
    }
}

/// Asks about rows such as "Solde au 31/03" and "Total deposits", which could as well be payments.
pub(super) fn leave_out_named(
    ledger: &Ledger,
    words: &Words,
    entries: &mut [Entry],
    choices: &mut Choices,
) {
    let counted = Vec::from_iter((0..entries.len()).filter(|at| entries[*at].amount.is_some()));
    let is_summary = |word: &&str| begins_as_total(word) || words.label(word).is_some();
    let mut named = Vec::new();
    for at in &counted {
        let row = &ledger.rows[*at];
        let is_end = [counted.first(), counted.last()].contains(&Some(at));
        // A row between two balances is checked by them.
        if row.label.is_some() || (row.balance.is_some() && !is_end) {
            continue;
        }
        let texts = [Role::Description, Role::Payee, Role::Type].map(|it| ledger.text(it, row));
        named.extend(texts.into_iter().find_map(|text| {
            let word = split(text).take(if is_end { usize::MAX } else { 1 }).find(is_summary)?;
            Some((*at, text, words.label(word).is_some()))
        }));
    }
    if named.is_empty() {
        return;
    }
    let amount = |at: usize| entries[at].amount.clone().unwrap_or_default();
    let is_other = |at: &usize| named.binary_search_by_key(at, |it| it.0).is_err();
    let others = Vec::from_iter(counted.iter().copied().filter(is_other));
    let sums = |rows: &[usize]| {
        let (out, into): (Vec<_>, Vec<_>) =
            rows.iter().map(|at| amount(*at)).partition(Signed::is_negative);
        let [out, into] = [out, into].map(|amounts| amounts.into_iter().sum::<BigDecimal>());
        [out.abs(), (out + &into).abs(), into]
    };
    // A total that includes a shop with such a name is half of all the rows.
    let sums = [sums(&others), sums(&counted).map(|sum| sum.half())].concat();
    let payments = others.iter().filter(|at| amount(**at).is_negative()).count();
    let large = &sums[0] * 3 / BigDecimal::from(payments.max(1) as u64);
    // For each name: its latest row, and how much like a summary its rows are.
    let mut names: BTreeMap<String, (String, usize, Likeness)> = BTreeMap::new();
    let mut suspects = Vec::new();
    for (at, text, is_balance) in named {
        let (own, row) = (amount(at), &ledger.rows[at]);
        if !sums.contains(&own.abs()) && !may_state_balance(row) {
            continue;
        }
        let text = text.replace(|c: char| c.is_ascii_digit(), "");
        let text = excerpt(text.trim(), 60).into_owned();
        let name = format!("row-{}", text.to_lowercase());
        let (_, last, likeness) =
            names.entry(name.clone()).or_insert((text, at, Likeness::Payment));
        let [from, to] = [*last, at].map(|end| others.partition_point(|other| *other < end));
        let between = others[from..to].iter().map(|at| amount(*at)).sum::<BigDecimal>().abs();
        let steps = [&own - amount(*last), amount(*last), own.clone()];
        let adds_up = sums.contains(&own.abs())
            || (!between.is_zero() && steps.iter().any(|step| step.abs() == between));
        let beside = [others[..to].last(), others.get(to)];
        let (is_end, is_large, is_in) =
            (beside.contains(&None), own.abs() > large, !own.is_negative());
        let stands_out = (is_end && is_large) || (is_in && (is_end || is_large));
        let is_on_its_day =
            |at: &Option<&usize>| at.is_some_and(|at| ledger.rows[*at].date == row.date);
        let is_amid_day = row.is_dated && beside.iter().all(is_on_its_day);
        let found = match () {
            _ if is_amid_day && !is_in && !adds_up => Likeness::Payment,
            _ if !is_amid_day && (adds_up || (is_balance && stands_out)) => Likeness::Summary,
            _ if stands_out || is_in || adds_up || !row.is_dated => Likeness::Open,
            _ => Likeness::Spending,
        };
        (*last, *likeness) = (at, found.max(*likeness));
        suspects.push((at, name));
    }
    // A bank that writes such rows does so in every export, so one answer settles the shops.
    let are_shops_known =
        choices.has_answer("row-", "count") && !choices.has_answer("row-", "leave-out");
    names.retain(|name, (text, _, likeness)| {
        let is_settled =
            *likeness == Likeness::Payment || (*likeness == Likeness::Spending && are_shops_known);
        if is_settled && choices.answered(name).is_none() {
            return false;
        }
        let (label, likely) = (format!("Rows called `{text}`"), *likeness != Likeness::Summary);
        let doubt = format!("{label} may be balances or totals.");
        !choices.choose((name, &label), COUNTING, Evidence::OneOf(vec![likely, !likely], doubt))
    });
    for (at, _) in suspects.iter().filter(|(_, name)| names.contains_key(name)) {
        entries[*at].amount = None;
    }
}

fn may_state_balance(row: &Row) -> bool {
    let both = row.amount.as_ref().zip(row.balance.as_ref());
    both.is_none_or(|(amount, balance)| amount.value.abs() == balance.abs())
}

/// A bank numbers its transactions, but not the summaries that it puts before and after them.
fn leave_out_unnumbered(ledger: &Ledger, entries: &mut [Entry], choices: &mut Choices) {
    let name = |column: &Column| format!("without-column-{}", column.at + 1);
    let frames = |column: &&Column| {
        let has = Vec::from_iter(ledger.rows.iter().map(|row| !column.text(&row.line).is_empty()));
        let is_id = matches!(column.kind, Kind::Digits | Kind::Text)
            && (column.words.len() == column.filled || !column.has_few_words())
            && column.words.iter().all(|it| it.contains(char::is_numeric) && !it.contains(' '));
        is_id
            && column.filled * 3 >= has.len()
            && matches!(has[..], [false, true, true, .., false])
            && !has.windows(3).any(|rows| rows == [true, false, true])
    };
    let mut columns = ledger.columns.0.iter();
    let said = columns.clone().find(|column| choices.answered(&name(column)).is_some());
    let Some(column) = said.or_else(|| columns.find(frames)) else { return };
    let label = format!("Rows with nothing in {}", column.title());
    let evidence = Evidence::Ask(false, format!("{label} may be balances or totals."));
    if !choices.choose((&name(column), &label), COUNTING, evidence) {
        let rows = ledger.rows.iter().zip(entries);
        rows.filter(|(row, _)| column.text(&row.line).is_empty())
            .for_each(|(_, it)| it.amount = None);
    }
}
