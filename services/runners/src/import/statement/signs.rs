//! Which way each row's money goes.

use std::collections::HashMap;

use bigdecimal::{BigDecimal, Signed, Zero};
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::excerpt;

use super::balances::oldest_first;
use super::cards::{Flows, Marks};
use super::choices::{Choices, Evidence, Options};
use super::conventions::{Amount, Sign};
use super::entries::Entry;
use super::ledger::{Ledger, Row};
use super::words::Words;

pub(super) const FIELD: &str = "signs";
pub(super) const MARK_FIELD: &str = "mark-";
/// Has one choice, and is there so that an answer says what it was given for.
pub(super) const FORM_FIELD: &str = "written";
/// So few that every mix of their signs can be tried against the balances.
const FEW_ROWS: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    AsWritten,
    Reversed,
    ByMark,
    ByBalance,
    ByDebt,
}

const RULES: &Options<Rule> = &[
    (Rule::AsWritten, "as-written", "As written: a plain amount is money in"),
    (Rule::Reversed, "reversed", "Reversed: a plain amount is money out"),
    (Rule::ByMark, "by-mark", "By the column of marks"),
    (Rule::ByBalance, "by-balance", "By the balance, which spending lowers"),
    (Rule::ByDebt, "by-debt", "By the balance, which spending raises"),
];
const PAIR_RULES: &Options<Rule> = &[
    (Rule::AsWritten, "as-written", "As the two columns say"),
    (Rule::Reversed, "reversed", "The other way round"),
];
const WAYS: &Options<bool> = &[(true, "out", "Money out"), (false, "in", "Money in")];

pub(super) struct Signing<'a> {
    ledger: &'a Ledger,
    words: &'a Words,
    pub rule: Rule,
    tally: Tally,
    marks: Marks,
    /// Whether each mark, or else each description, means money out.
    ways: HashMap<String, bool>,
}

/// How the amounts of the ordinary rows are written.
#[derive(Default)]
struct Tally {
    plain: usize,
    plus: usize,
    minus: usize,
    credit_letters: usize,
    debit_letters: usize,
    /// Positive and negative amounts, in the rows that are marked as in and as out.
    marked: [[usize; 2]; 2],
    unknown_marks: usize,
    blank_marks: usize,
}

impl<'a> Signing<'a> {
    /// `counts` has the rows that may be transactions.
    pub fn new(
        ledger: &'a Ledger,
        words: &'a Words,
        counts: &[bool],
        choices: &mut Choices,
    ) -> Self {
        let mut tally = Tally::default();
        for (row, amount) in amounts(ledger, counts) {
            let is_negative = amount.value.is_negative();
            *match amount.sign {
                Sign::None => &mut tally.plain,
                Sign::Plus => &mut tally.plus,
                Sign::Minus => &mut tally.minus,
                Sign::Letters if is_negative => &mut tally.debit_letters,
                Sign::Letters => &mut tally.credit_letters,
            } += 1;
            let mark = ledger.text(Role::Type, row);
            *match words.goes_out(mark) {
                Some(is_out) => &mut tally.marked[usize::from(is_out)][usize::from(is_negative)],
                None if mark.is_empty() => &mut tally.blank_marks,
                None => &mut tally.unknown_marks,
            } += 1;
        }
        // Kinds of card would not follow the signs so exactly.
        let follows_signs = matches!(
            tally.marked.map(|signs| signs.map(|count| count > 0)),
            [[false, true], [true, false]] | [[true, false], [false, true]]
        );
        let marks = if follows_signs { Marks::Trusted } else { Marks::of(ledger, words) };
        let mut signing =
            Self { ledger, words, rule: Rule::AsWritten, tally, marks, ways: HashMap::new() };
        let has = |role| ledger.columns.with(role).is_some();
        let applies = |option: &&(Rule, &str, &str)| match option.0 {
            Rule::ByMark => has(Role::Type),
            Rule::ByBalance | Rule::ByDebt => has(Role::Balance) || ledger.has_balances(),
            _ => true,
        };
        let rules = if ledger.is_paired { PAIR_RULES } else { RULES };
        let rules = Vec::from_iter(rules.iter().filter(applies).copied());
        signing.rule = signing.choose(&rules, signing.evidence(counts), choices);
        signing
    }

    /// An answer overrules the file only if it was given for amounts that were written like these.
    fn choose(
        &self,
        rules: &Options<Rule>,
        evidence: Evidence<Rule>,
        choices: &mut Choices,
    ) -> Rule {
        let field = (FIELD, "Signs");
        if self.ledger.is_paired {
            return choices.choose(field, rules, evidence);
        }
        let form = match self.tally.minus {
            0 if self.marks != Marks::Trusted => ((), "marked", "Beside a column of marks"),
            0 => ((), "unsigned", "With no minus"),
            minus if minus < self.tally.plain => ((), "positive", "Mostly positive"),
            _ => ((), "negative", "Negative at least as often as positive"),
        };
        let is_new = choices.answered(FORM_FIELD).is_some_and(|answered| answered != form.1);
        choices.show((FORM_FIELD, "Amounts are written"), &[form], (), None);
        let answered = rules.iter().find(|rule| choices.answered(FIELD) == Some(rule.1));
        let likeliest = evidence.likeliest();
        if !is_new || answered.is_none_or(|rule| rule.0 == likeliest) {
            return choices.choose(field, rules, evidence);
        }
        let doubt = "The amounts are signed unlike those of the file that was asked about before.";
        choices.show(field, rules, likeliest, Some(doubt.into()));
        likeliest
    }

    fn evidence(&self, counts: &[bool]) -> Evidence<Rule> {
        use {Evidence::*, Rule::*};
        let (ledger, tally) = (self.ledger, &self.tally);
        let [[in_positive, in_negative], [out_positive, out_negative]] = tally.marked;
        let positive = tally.plain + tally.plus + tally.credit_letters;
        let written = amounts(ledger, counts).map(|(row, amount)| (row, &amount.value));
        let flows = || Flows::new(ledger, self.words, written);
        if ledger.is_paired {
            let has_minus = ledger.columns.with(Role::Debit).is_some_and(|it| it.has_minus);
            if self.has_named_pair() || (has_minus && !flows().could_be_reversed()) {
                return Sure(AsWritten);
            }
            let doubt = "Two columns have amounts, and nothing says which is money out.";
            return OneOf(vec![AsWritten, Reversed], doubt.into());
        } else if ledger.is_standard && (tally.minus > 0 || out_positive == 0) {
            return Sure(AsWritten);
        }
        if self.marks != Marks::Trusted && (tally.minus == 0 || out_positive > out_negative) {
            let title = ledger.columns.with(Role::Type).map(|it| it.title()).unwrap_or_default();
            let doubt =
                format!("The words in {title} may name kinds of card, not money in and out.");
            return match self.marks {
                Marks::LikelyCards => OneOf(vec![Reversed, ByMark, AsWritten], doubt),
                _ => OneOf(vec![ByMark, Reversed, AsWritten], doubt),
            };
        }
        let is_marked = tally.unknown_marks == 0
            && tally.marked != [[0; 2]; 2]
            && (tally.blank_marks == 0 || (tally.minus == 0 && self.only_way().is_some()));
        if is_marked && (tally.minus == 0 || out_positive > out_negative) {
            return Sure(ByMark);
        } else if tally.plain == 0 && tally.minus == 0 || tally.debit_letters > 0 {
            return Sure(AsWritten);
        } else if tally.minus == 0 && positive > tally.plain {
            // Only what comes in is marked, as on a card's statement.
            return Sure(Reversed);
        } else if tally.minus == 0 {
            let doubt = "The amounts have no signs, so money out looks like money in.".into();
            let marks = ledger.columns.with(Role::Type).filter(|column| column.has_few_words());
            return match () {
                _ if amounts(ledger, counts).all(|(row, _)| row.balance.is_some()) => {
                    OneOf(vec![ByBalance], doubt)
                }
                _ if marks.is_some() => Sure(ByMark),
                _ if ledger.has_balances() && tally.plain <= FEW_ROWS => {
                    OneOf(vec![Reversed, AsWritten, ByBalance], doubt)
                }
                _ => OneOf(vec![Reversed, AsWritten], doubt),
            };
        }
        // A word on amounts of both signs, such as a card's `Credit`, tells nothing about either.
        let agrees =
            out_negative > out_positive || (in_positive > 0 && in_negative + out_positive == 0);
        let flows = flows();
        let is_like_a_card = flows.are_repayments();
        let doubt = "Spending may be written as positive here, as some cards and banks do.".into();
        match () {
            _ if agrees && (!is_like_a_card || out_negative > 0) => Sure(AsWritten),
            _ if is_like_a_card || out_positive > 0 => OneOf(vec![Reversed, AsWritten], doubt),
            _ if tally.plain > 0 && flows.is_mostly_income() => match flows.has_repayment() {
                // A card's refunds can outnumber its repayments.
                true => OneOf(vec![Reversed, AsWritten], doubt),
                false => OneOf(vec![AsWritten, Reversed], doubt),
            },
            // With no debt for it to add to, a written plus is money in.
            _ if tally.plain == 0 && tally.plus > 0 && !ledger.has_balances() => Sure(AsWritten),
            _ if flows.could_be_reversed() => OneOf(vec![AsWritten, Reversed], doubt),
            _ if ledger.has_balances() => Presumably(vec![AsWritten, Reversed], doubt),
            _ => Sure(AsWritten),
        }
    }

    fn has_named_pair(&self) -> bool {
        let columns = [Role::Debit, Role::Credit].map(|role| self.ledger.columns.with(role));
        columns.into_iter().flatten().any(|column| self.words.names(column.role, &column.header))
    }

    /// A card's balance can be what is owed, and then it bears out the wrong signs.
    pub fn may_be_a_debt(&self, entries: &[Entry]) -> bool {
        if self.rule == Rule::ByMark && self.tally.unknown_marks == 0 {
            return false;
        }
        let rows = self.ledger.rows.iter().zip(entries);
        let rows = rows.filter_map(|(row, entry)| Some((row, entry.amount.as_ref()?)));
        let flows = Flows::new(self.ledger, self.words, rows);
        flows.is_mostly_income() || flows.are_repayments() || flows.could_be_reversed()
    }

    /// What the row's mark says, unless it may name a kind of card.
    fn trusted_mark(&self, row: &Row) -> Option<bool> {
        let way = self.words.goes_out(self.ledger.text(Role::Type, row));
        way.filter(|_| self.marks == Marks::Trusted)
    }

    /// The direction of the marks, if the file has marks for only one.
    fn only_way(&self) -> Option<bool> {
        let [has_in, has_out] = self.tally.marked.map(|counts| counts != [0; 2]);
        (has_in != has_out).then_some(has_out)
    }

    /// The signed amount of each row that counts.
    pub fn amounts(&mut self, counts: &[bool], choices: &mut Choices) -> Vec<Option<BigDecimal>> {
        let ledger = self.ledger;
        let steps = self.steps(counts);
        let mut sign = |at: usize, row: &Row, amount: &Amount| {
            let value = &amount.value;
            let flips = match self.rule {
                _ if value.is_zero() || amount.sign == Sign::Letters => false,
                Rule::AsWritten => false,
                Rule::Reversed => {
                    let is_in = self.trusted_mark(row) == Some(false);
                    ledger.is_paired
                        || self.tally.minus > 0
                        || !(amount.sign == Sign::Plus || is_in)
                }
                Rule::ByMark => {
                    let is_out = self.mark(row, choices);
                    // An amount that is signed unlike most with its mark is a reversal.
                    let [positive, negative] = self.tally.marked[usize::from(is_out)];
                    is_out == (positive >= negative)
                }
                Rule::ByBalance | Rule::ByDebt => {
                    let is_out = steps[at].unwrap_or_else(|| self.first_step(row, choices));
                    is_out != value.is_negative()
                }
            };
            if flips { -value } else { value.clone() }
        };
        let rows = ledger.rows.iter().enumerate();
        rows.map(|(at, row)| row.amount.as_ref().filter(|_| counts[at]).map(|it| sign(at, row, it)))
            .collect()
    }

    /// The amount of a row that is a balance. Only a mark can change its sign.
    pub fn balance_in(&self, row: &Row) -> Option<BigDecimal> {
        let value = &row.amount.as_ref()?.value;
        let mark = self.ledger.text(Role::Type, row);
        let is_out = self.ways.get(&mark.to_lowercase()).copied().or(self.words.goes_out(mark));
        Some(if self.rule == Rule::ByMark && is_out == Some(true) {
            -value.abs()
        } else {
            value.clone()
        })
    }

    fn mark(&mut self, row: &Row, choices: &mut Choices) -> bool {
        let mark = self.ledger.text(Role::Type, row);
        let known = self.words.goes_out(mark);
        let blank = self.only_way().filter(|_| mark.is_empty() && self.tally.unknown_marks == 0);
        let title = self.ledger.columns.with(Role::Type).map(|it| it.title()).unwrap_or_default();
        let doubt =
            || format!("The amounts have no signs, and `{mark}` in {title} is no known mark.");
        self.way(mark, known.or(blank.map(|is_out| !is_out)), doubt, choices)
    }

    /// Whether each row's money goes out, where the balance before and after it shows that.
    fn steps(&mut self, counts: &[bool]) -> Vec<Option<bool>> {
        let ledger = self.ledger;
        let mut steps = vec![None; ledger.rows.len()];
        if !matches!(self.rule, Rule::ByBalance | Rule::ByDebt) {
            return steps;
        }
        let (mut before, mut marks) = (ledger.opening.as_ref(), HashMap::new());
        for at in oldest_first(&ledger.rows) {
            let row = &ledger.rows[at];
            if counts[at]
                && let Some((before, after)) = before.zip(row.balance.as_ref())
            {
                steps[at] = Some((after < before) == (self.rule == Rule::ByBalance));
                let way =
                    marks.entry(ledger.text(Role::Type, row).to_lowercase()).or_insert(steps[at]);
                way.take_if(|way| Some(*way) != steps[at]);
            }
            if counts[at] || row.label.is_some() || row.amount.is_none() {
                let stated = row.amount.as_ref().filter(|_| !counts[at]).map(|it| &it.value);
                before = row.balance.as_ref().or(stated);
            }
        }
        // Two words that each go one way are marks, and say which way the first row goes.
        let ways = Vec::from_iter(marks.values().copied());
        if ways.contains(&Some(true)) && ways.contains(&Some(false)) && !ways.contains(&None) {
            self.ways.extend(marks.into_iter().filter_map(|(mark, way)| Some((mark, way?))));
        }
        steps
    }

    /// For a row with no balance before it.
    fn first_step(&mut self, row: &Row, choices: &mut Choices) -> bool {
        let mark = self.ledger.text(Role::Type, row);
        let opens = row.amount.as_ref().map(|amount| &amount.value) == row.balance.as_ref();
        let known = self.ways.get(&mark.to_lowercase()).copied().or(self.trusted_mark(row));
        if let Some(is_out) = known.or(opens.then_some(self.rule == Rule::ByDebt)) {
            return is_out;
        }
        let text = self.ledger.description(row);
        let doubt = || format!("No earlier balance shows which way the money of `{text}` goes.");
        self.way(&text, None, doubt, choices)
    }

    fn way(
        &mut self,
        word: &str,
        known: Option<bool>,
        doubt: impl FnOnce() -> String,
        choices: &mut Choices,
    ) -> bool {
        *self.ways.entry(word.to_lowercase()).or_insert_with_key(|key| {
            let (name, word) = (excerpt(key, 60), excerpt(word, 60));
            let label = if word.is_empty() { "No mark".into() } else { format!("`{word}`") };
            let open = || Evidence::OneOf(vec![true, false], doubt());
            let evidence = known.map_or_else(open, Evidence::Sure);
            choices.choose(
                (&format!("{MARK_FIELD}{name}"), &format!("{label} means")),
                WAYS,
                evidence,
            )
        })
    }
}

/// The rows that count and are not zero.
fn amounts<'l>(ledger: &'l Ledger, counts: &[bool]) -> impl Iterator<Item = (&'l Row, &'l Amount)> {
    let rows = ledger.rows.iter().zip(counts).filter(|(_, counts)| **counts);
    rows.filter_map(|(row, _)| Some((row, row.amount.as_ref().filter(|it| !it.value.is_zero())?)))
}
