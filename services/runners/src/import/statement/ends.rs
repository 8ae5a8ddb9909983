//! Asks about an oldest or newest row that may only state the balance, in words that are not known.

use std::collections::{BTreeMap, BTreeSet};

use bigdecimal::{BigDecimal, Signed, Zero};
use errand_connector::date::is_date;
use errand_connector::skill::{ColumnRole as Role, Meaning};
use errand_connector::text::excerpt;

use super::balances::oldest_first;
use super::choices::{Choices, Evidence};
use super::columns::{Column, Kind};
use super::entries::Entry;
use super::ledger::{COUNTING, Ledger, Row};
use super::words::{Words, letters, split};

const FIRST: &str = "first-";
const LAST: &str = "last-";
/// In words. A longer text describes a payment.
const LONGEST_LABEL: usize = 5;
const SHORTEST_REFERENCE: usize = 7;

struct Ends<'a> {
    ledger: &'a Ledger,
    words: &'a Words,
    entries: &'a [Entry],
    /// The rows that count or state a balance, oldest first.
    order: Vec<usize>,
}

pub(super) fn leave_out(
    ledger: &Ledger,
    words: &Words,
    entries: &mut [Entry],
    choices: &mut Choices,
) {
    let mut order = oldest_first(&ledger.rows);
    order.retain(|at| entries[*at].amount.is_some() || entries[*at].balance.is_some());
    let ends = Ends { ledger, words, entries, order };
    let has_balance = ledger.has_running_balance();
    let suspects = if has_balance { ends.starting_from_nothing() } else { ends.bare(choices) };
    for (prefix, at, likely) in suspects {
        let text = text(ledger, at);
        if choices.has_field(&format!("row-{}", text.to_lowercase())) {
            continue;
        }
        let (which, kind) =
            if prefix == FIRST { ("oldest", "opening") } else { ("newest", "closing") };
        let doubt = format!("The {which} row, `{text}`, may only state the {kind} balance.");
        let name = format!("{prefix}{}", text.to_lowercase());
        let label = format!("The {which} row, if it is called `{text}`");
        if !choices.once((&name, &label), COUNTING, Evidence::OneOf(vec![likely, !likely], doubt)) {
            entries[at].amount = None;
        }
    }
}

/// Without its digits, which change from one export to the next.
fn text(ledger: &Ledger, at: usize) -> String {
    let text = ledger.description(&ledger.rows[at]).replace(|c: char| c.is_ascii_digit(), "");
    excerpt(text.trim(), 60).into_owned()
}

/// The start of a field's name, a row, and whether that is likely to be a transaction.
type Suspect = (&'static str, usize, bool);

impl Ends<'_> {
    /// The rows before which an account would have been empty.
    fn starting_from_nothing(&self) -> Vec<Suspect> {
        let rows = &self.ledger.rows;
        let mut accounts: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for at in &self.order {
            let key = [Role::Account, Role::Currency].map(|it| self.ledger.text(it, &rows[*at]));
            accounts.entry(key).or_default().push(*at);
        }
        let amount = |at: &usize| self.entries[*at].amount.clone().unwrap_or_default();
        let reaches = |sum: BigDecimal, at: usize| {
            rows[at].balance.as_ref().is_some_and(|it| !sum.is_zero() && it.abs() == sum.abs())
        };
        let mut found = BTreeSet::new();
        for order in accounts.values() {
            // The rows of a day can be in any order, and only some may have a balance.
            let first_day = order.iter().take_while(|at| rows[**at].date == rows[order[0]].date);
            found.extend(first_day.filter(|at| reaches(amount(at), **at)));
            let stated = order.iter().position(|at| self.entries[*at].balance.is_some());
            if stated.is_some_and(|end| reaches(order[..=end].iter().map(amount).sum(), order[end]))
            {
                found.insert(order[0]);
            }
        }
        let suspects = found.iter().filter(|at| self.may_be_balance(**at, &found));
        suspects.map(|at| (FIRST, *at, rows[*at].balance.is_some() && !self.has_gap(*at))).collect()
    }

    /// The ends that have no more than a date, a text and an amount, and are unlike spending.
    fn bare(&self, choices: &Choices) -> Vec<Suspect> {
        let [first, .., last] = self.order[..] else { return Vec::new() };
        let is_suspect = |(prefix, at, stated): &(&str, usize, &Option<BigDecimal>)| {
            let (text, row) = (text(self.ledger, *at), &self.ledger.rows[*at]);
            if !text.is_empty()
                && choices.answered(&format!("{prefix}{}", text.to_lowercase())).is_some()
            {
                return self.entries[*at].amount.is_some();
            }
            let is_positive = self.entries[*at].amount.as_ref().is_some_and(Signed::is_positive);
            // A bank that writes such rows does so in every export, so one answer settles it.
            !choices.has_answer(prefix, "count")
                && stated.is_none()
                && (is_positive || self.has_gap(*at))
                && self.may_be_balance(*at, &BTreeSet::new())
                && !self.has_details(*at)
                && !self.has_reference(*at)
                && (self.further_texts(*at) < 2 || self.has_gap(*at))
                && split(&text).filter(|word| word.chars().count() > 2).count() <= LONGEST_LABEL
                && !self.words.mentions_way(false, &self.ledger.description(row))
                && !self.words.mentions(Meaning::Repayment, &text)
        };
        let ends = [(FIRST, first, &self.ledger.opening), (LAST, last, &self.ledger.closing)];
        let ends = ends.into_iter().filter(|_| !choices.has_field("ends")).filter(is_suspect);
        ends.map(|(prefix, at, _)| (prefix, at, self.further_texts(at) > 0 || !self.has_gap(at)))
            .collect()
    }

    /// Whether it counts, and reads neither like income nor like a row that is not among `ends`.
    fn may_be_balance(&self, at: usize, ends: &BTreeSet<usize>) -> bool {
        let describe = |at: usize| {
            let row = &self.ledger.rows[at];
            let text = Some(self.ledger.description(row)).filter(|text| !text.is_empty());
            text.unwrap_or_else(|| self.ledger.text(Role::Type, row).into())
        };
        let own = letters(&describe(at));
        let is_alike = |other: &usize| !ends.contains(other) && letters(&describe(*other)) == own;
        self.entries[at].amount.is_some()
            && self.ledger.rows[at].label.is_none()
            && !self.words.is_income(&self.ledger.description(&self.ledger.rows[at]))
            && (own.is_empty()
                || self.words.goes_out(&own).is_some()
                || !self.others(at).any(|other| is_alike(&other)))
    }

    fn others(&self, at: usize) -> impl Iterator<Item = usize> {
        let others = self.order.iter().copied().filter(move |other| *other != at);
        others.filter(|other| self.entries[*other].amount.is_some())
    }

    /// The columns of text or digits in which transactions differ.
    fn details(&self) -> impl Iterator<Item = &Column> {
        self.ledger.columns.0.iter().filter(|column| {
            let is_detail = matches!(
                column.role,
                Role::Description | Role::Payee | Role::Type | Role::Id | Role::Note | Role::Other
            );
            let varies = column.words.len() > 1 || column.filled < self.ledger.rows.len();
            matches!(column.kind, Kind::Text | Kind::Digits) && varies && is_detail
        })
    }

    /// Whether, beside its description, it has a payee, a number, or a word that some others have.
    fn has_details(&self, at: usize) -> bool {
        let rows = &self.ledger.rows;
        let description = self.ledger.description(&rows[at]);
        self.details().any(|column| {
            let own = column.text(&rows[at].line);
            let sharers =
                || self.others(at).filter(|it| column.text(&rows[*it].line) == own).count();
            // A word on most rows, as a status is, may be on a balance too.
            let is_shared = || (1..=self.others(at).count() / 2).contains(&sharers());
            // A balance has a mark too.
            !description.starts_with(own)
                && self.words.goes_out(own).is_none()
                && (column.role == Role::Payee || own.contains(char::is_numeric) || is_shared())
        })
    }

    /// How many texts it has beside its description and its mark.
    fn further_texts(&self, at: usize) -> usize {
        let row = &self.ledger.rows[at];
        let description = self.ledger.description(row);
        let texts = self.details().map(|column| column.text(&row.line));
        texts.filter(|it| !description.starts_with(it) && self.words.goes_out(it).is_none()).count()
    }

    /// Whether its description has a long number, as another row's has.
    fn has_reference(&self, at: usize) -> bool {
        let has = |at: usize| {
            let text = self.ledger.description(&self.ledger.rows[at]);
            let mut numbers = text.split(|c: char| !c.is_ascii_digit());
            numbers.any(|digits| digits.len() >= SHORTEST_REFERENCE && !is_date(digits))
        };
        has(at) && self.others(at).any(has)
    }

    /// Whether it lacks something that all the other rows have.
    fn has_gap(&self, at: usize) -> bool {
        let lacks = |column: &Column, row: &Row| column.text(&row.line).is_empty();
        let rows = &self.ledger.rows;
        self.others(at).nth(1).is_some()
            && self.details().filter(|it| it.role != Role::Note).any(|it| {
                lacks(it, &rows[at]) && !self.others(at).any(|other| lacks(it, &rows[other]))
            })
    }
}
