//! Tries each reading that the rows allow against the balances, and keeps the one that adds up.

use errand_connector::question::{QuestionChoice, QuestionField};

use super::balances::{Break, Check, oldest_first};
use super::choices::Choices;
use super::columns::{Column, Kind};
use super::entries::{self, Entry, Reading};
use super::ledger::Ledger;
use super::roles::field_name;
use super::signs::{self, Rule};
use super::words::Words;

const MOST_READINGS: usize = 256;
/// In all readings together, so that a long file gets fewer.
const MOST_ROWS: usize = 2_000_000;

pub(super) struct Settled<'a> {
    pub entries: Vec<Entry>,
    pub is_reversed: bool,
    pub choices: Choices<'a>,
    pub notice: Option<String>,
}

struct Trial<'a> {
    reading: Reading,
    choices: Choices<'a>,
    check: Check,
}

/// `digest` is the file's, for an answer that holds for this file alone.
pub(super) fn settle<'a>(
    ledger: &Ledger,
    words: &Words,
    choices: Choices<'a>,
    digest: &str,
) -> Settled<'a> {
    let proven = |is_retry| {
        fitting(ledger, words, is_retry, &choices).and_then(|trials| agree(trials, ledger))
    };
    let retried = || ledger.has_running_balance().then(|| proven(true)).flatten();
    if let Some(proof) = proven(false).or_else(retried) {
        return Settled::new(proof.reading, proof.choices, None);
    }
    let Trial { reading, mut choices, check } = Trial::new(ledger, words, false, choices);
    for field in choices.fields.iter_mut().filter(|field| choices.presumed.contains(&field.name)) {
        field.doubt = None;
    }
    let notice = check.first_break.as_ref().and_then(|at| {
        let is_useless = check.held == 0 && ledger.has_running_balance();
        accept(&describe(at, ledger), is_useless, digest, &mut choices).then(|| {
            let place = at.row.map(|row| format!(" at {}", ledger.rows[row].line.place));
            format!("the balances do not add up{}, which was accepted", place.unwrap_or_default())
        })
    });
    Settled::new(reading, choices, notice)
}

impl<'a> Settled<'a> {
    fn new(reading: Reading, choices: Choices<'a>, notice: Option<String>) -> Self {
        Self {
            entries: reading.entries,
            is_reversed: reading.rule == Rule::Reversed,
            choices,
            notice,
        }
    }
}

impl<'a> Trial<'a> {
    fn new(ledger: &Ledger, words: &Words, is_retry: bool, mut choices: Choices<'a>) -> Self {
        let reading = entries::read(ledger, words, is_retry, &mut choices);
        let mut check = Check::of(ledger, &reading.entries, reading.rule == Rule::ByDebt);
        // Only where the signs are certain can they show that the balance is a debt.
        let is_sign = |name: &String| name == signs::FIELD || name.starts_with(signs::MARK_FIELD);
        if check.broken > 0 && !ledger.is_standard && !choices.provable.iter().any(is_sign) {
            check = check.or_better(Check::of(ledger, &reading.entries, true));
        }
        Self { reading, choices, check }
    }

    fn has_amounts_of(&self, other: &Self) -> bool {
        let mut pairs = self.reading.entries.iter().zip(&other.reading.entries);
        pairs.all(|(one, other)| one.amount == other.amount)
    }
}

/// The readings that the balances bear out, likeliest first. `None` if there are too many to try.
fn fitting<'a>(
    ledger: &Ledger,
    words: &Words,
    is_retry: bool,
    start: &Choices<'a>,
) -> Option<Vec<Trial<'a>>> {
    let (mut waiting, mut found) = (vec![start.clone()], Vec::new());
    for _ in 0..MOST_READINGS.min(MOST_ROWS / ledger.rows.len().max(1)).max(8) {
        let Some(choices) = waiting.pop() else { return Some(found) };
        let trial = Trial::new(ledger, words, is_retry, choices.clone());
        // This trial took the first value of each fork. Each other value starts a branch.
        let mut taken = choices;
        for (name, values) in &trial.choices.forks {
            for value in &values[1..] {
                let mut branch = taken.clone();
                branch.assumed.insert(name.clone(), (*value).into());
                waiting.push(branch);
            }
            taken.assumed.insert(name.clone(), values[0].into());
        }
        if trial.check.holds() {
            found.push(trial);
        }
    }
    waiting.is_empty().then_some(found)
}

/// The first of the readings that add up, with only the doubts that the others leave.
fn agree<'a>(trials: Vec<Trial<'a>>, ledger: &Ledger) -> Option<Trial<'a>> {
    let mut trials = trials.into_iter();
    let mut first = trials.next()?;
    let rivals = Vec::from_iter(trials.filter(|trial| !trial.has_amounts_of(&first)));
    let unchecked = unchecked_columns(ledger, &first.reading.entries);
    first.choices.provable.retain(|name| !unchecked.contains(name));
    for field in
        first.choices.fields.iter_mut().filter(|it| first.choices.provable.contains(&it.name))
    {
        let mut theirs = rivals.iter().flat_map(|trial| &trial.choices.fields);
        let is_disputed =
            theirs.any(|other| other.name == field.name && other.value != field.value);
        let is_presumed =
            first.choices.presumed.contains(&field.name) && first.reading.rule == Rule::AsWritten;
        let is_mark = field.name.starts_with(signs::MARK_FIELD);
        let is_sign = field.name == signs::FIELD || (is_mark && first.reading.rule == Rule::ByMark);
        if is_sign && first.reading.may_be_a_debt {
            let doubt = "The rows add up, but the signs are the wrong way round if the balance is what is owed.";
            field.doubt = Some(doubt.into());
        } else if is_presumed || !is_disputed {
            field.doubt = None;
        }
    }
    Some(first)
}

/// No balance shows that the oldest row went through, so it proves nothing about the columns in
/// which that row alone has another word than the rest.
fn unchecked_columns(ledger: &Ledger, entries: &[Entry]) -> Vec<String> {
    let mut order = oldest_first(&ledger.rows);
    order.retain(|at| entries[*at].amount.is_some() || entries[*at].balance.is_some());
    let [oldest, next, ref rest @ ..] = order[..] else { return Vec::new() };
    let stands_out = |column: &&Column| {
        let text = |at: usize| column.text(&ledger.rows[at].line);
        column.kind == Kind::Text
            && !rest.is_empty()
            && text(oldest) != text(next)
            && rest.iter().all(|at| text(*at) == text(next))
    };
    let is_unchecked = entries[oldest].amount.is_some() && ledger.opening.is_none();
    ledger.columns.free().filter(|_| is_unchecked).filter(stands_out).map(field_name).collect()
}

fn describe(at: &Break, ledger: &Ledger) -> String {
    let (stated, computed) = (at.stated.to_plain_string(), at.computed.to_plain_string());
    let balance = match at.row {
        Some(row) => format!("The balance in {}", ledger.rows[row].line.place),
        None => "The closing balance".into(),
    };
    format!(
        "{balance} is {stated}, but the rows add up to {computed}; some may be missing or misread."
    )
}

/// Asks whether to go on although the rows do not add up, and says whether a person has said so.
fn accept(doubt: &str, is_useless: bool, digest: &str, choices: &mut Choices) -> bool {
    let choice =
        |value: &str, label: &str| QuestionChoice { value: value.into(), label: label.into() };
    let options = vec![
        choice(&format!("file-{}", &digest[..12]), "Import this file all the same"),
        choice("ignore", "Ignore the balances in exports like this"),
    ];
    let answered = options.iter().find(|it| choices.answered("mismatch") == Some(&it.value));
    let is_accepted = answered.is_some();
    choices.fields.push(QuestionField {
        name: "mismatch".into(),
        label: "The balances do not add up".into(),
        value: answered.unwrap_or(&options[usize::from(is_useless)]).value.clone(),
        doubt: (!is_accepted || choices.is_preview()).then(|| doubt.into()),
        choices: options,
        relies_on: Vec::new(),
    });
    is_accepted
}
