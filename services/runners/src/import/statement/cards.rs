//! What in a statement may be a card's: a balance that is owed, or Debit and Credit as its kinds.

use std::collections::HashSet;

use bigdecimal::{BigDecimal, Signed, Zero};
use errand_connector::skill::{ColumnRole as Role, Meaning};

use super::ledger::{Ledger, Row};
use super::words::{Words, letters, split};

/// The rows of one reading, by the way that it has their money go.
pub(super) struct Flows<'a> {
    ledger: &'a Ledger,
    words: &'a Words,
    out: Vec<&'a Row>,
    into: Vec<&'a Row>,
}

/// How far a column of marks can be trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Marks {
    Trusted,
    MayBeCards,
    LikelyCards,
}

impl<'a> Flows<'a> {
    pub fn new<'v>(
        ledger: &'a Ledger,
        words: &'a Words,
        amounts: impl Iterator<Item = (&'a Row, &'v BigDecimal)>,
    ) -> Self {
        let mut flows = Self { ledger, words, out: Vec::new(), into: Vec::new() };
        for (row, amount) in amounts.filter(|(_, amount)| !amount.is_zero()) {
            if amount.is_negative() { &mut flows.out } else { &mut flows.into }.push(row);
        }
        flows
    }

    /// Whether what seems to go out is mostly repayments, which in truth come in.
    pub fn are_repayments(&self) -> bool {
        self.out.iter().filter(|row| self.is_repayment(row)).count() * 2 > self.out.len()
    }

    pub fn has_repayment(&self) -> bool {
        self.out.iter().any(|row| self.is_repayment(row))
    }

    fn is_repayment(&self, row: &Row) -> bool {
        self.words.mentions(Meaning::Repayment, &self.ledger.description(row))
    }

    /// How many rows have a word such as "salary" or "withdrawal" that bears out their way.
    /// None count if a row has one that speaks against its way.
    fn telling_words(&self) -> usize {
        let count = |rows: &[&Row], is_out: bool| {
            let tells = |text: &str| match is_out {
                true => {
                    self.words.mentions_way(true, text) && !self.words.mentions_way(false, text)
                }
                false => self.words.is_income(text),
            };
            let roles = [Role::Type, Role::Description, Role::Payee];
            rows.iter()
                .filter(|row| roles.iter().any(|it| tells(self.ledger.text(*it, row))))
                .count()
        };
        match count(&self.out, false) + count(&self.into, true) {
            0 => count(&self.out, true) + count(&self.into, false),
            _ => 0,
        }
    }

    /// Whether more rows come in than go out, with too few words to bear that out.
    pub fn is_mostly_income(&self) -> bool {
        self.into.len() > self.out.len() && self.telling_words() < 2
    }

    /// Whether it could as well be a card's, with spending as positive. People pay many different
    /// shops and are paid by few, so the side with more different texts is the spending.
    pub fn could_be_reversed(&self) -> bool {
        let ledger = self.ledger;
        let stated = ledger.rows.iter().filter_map(|row| row.balance.as_ref());
        let stated = Vec::from_iter(stated.chain(&ledger.opening).chain(&ledger.closing));
        let may_be_owed = stated.iter().any(|balance| !balance.is_negative());
        if !stated.is_empty() && !may_be_owed {
            return false;
        } else if may_be_owed && ledger.mentions_debt {
            return true;
        }
        let name = |row: &&Row| {
            letters(&format!("{}{}", ledger.text(Role::Payee, row), ledger.description(row)))
        };
        let pays_off = |row: &Row| row.balance.as_ref().is_some_and(Zero::is_zero);
        let spending = self.out.iter().filter(|row| !self.is_repayment(row) && !pays_off(row));
        let out: HashSet<_> = spending.map(name).collect();
        let into: HashSet<_> = self.into.iter().map(name).collect();
        let lead =
            if may_be_owed || ledger.mentions_debt { 2 } else { usize::from(!into.is_empty()) };
        out.len() < into.len() + lead && self.telling_words() == 0
    }
}

impl Marks {
    /// Under a header that does not say so, Debit and Credit need not be the way of the money.
    pub fn of(ledger: &Ledger, words: &Words) -> Self {
        let Some(column) = ledger.columns.with(Role::Type) else { return Self::Trusted };
        let header = || split(&column.header);
        let has_way = |is_out| header().any(|word| words.goes_out(word) == Some(is_out));
        let is_card = |word: &str| words.mentions(Meaning::Card, word);
        // Only what comes in is marked, as in `100.00,CR`.
        let is_suffix = column.header.is_empty() && column.filled < ledger.rows.len();
        match () {
            _ if is_suffix || words.names(Role::Type, &column.header) => Self::Trusted,
            _ if !column.words.iter().any(|word| is_card(word)) => Self::Trusted,
            _ if header().any(|it| is_card(it) && words.goes_out(it).is_none()) => {
                Self::LikelyCards
            }
            _ if has_way(true) && has_way(false) => Self::Trusted,
            _ => Self::MayBeCards,
        }
    }
}
