//! Finds the stored record that a row already is, so that exports can overlap.

use std::collections::{BTreeMap, HashMap, HashSet};

use bigdecimal::BigDecimal;
use errand_connector::Object;
use errand_connector::question::{Answer, Question};
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::{digest, excerpt};
use jiff::ToSpan;
use jiff::civil::Date;

use super::Statement;
use super::balances::adjoin;
use super::choices::{Choices, Evidence, Options};
use super::conventions::Sign;
use super::stored::{Stored, tidy};
use super::transaction::Transaction;
use super::twins::{self, Twin};

/// How far a bank may move a transaction's date from one export to the next.
const MOST_DAYS_MOVED: i32 = 7;
pub(super) const SAMENESS: &Options<bool> =
    &[(true, "same", "The same transaction"), (false, "another", "Another transaction")];
const REMOVAL: &Options<bool> =
    &[(false, "keep", "Keep it: it went through"), (true, "remove", "Remove it: it was undone")];

/// What to do to the records.
#[derive(Default)]
pub(super) struct Plan {
    /// One for each row. `None` if it is left out, or its record is to stay as it is.
    pub keys: Vec<Option<String>>,
    /// Records that were stored with a wrong sign or fee, or that are no transactions.
    pub removals: Vec<String>,
}

/// The stored records that no row has taken yet, by date and amount.
pub(super) struct Unclaimed(pub HashMap<(String, BigDecimal), Vec<Stored>>);

/// The days on which a row's record may be stored.
pub(super) fn days_around(date: Date) -> impl Iterator<Item = Date> {
    (-MOST_DAYS_MOVED..=MOST_DAYS_MOVED).map(move |days| date.saturating_add(days.days()))
}

/// `stored` has the key and the JSON of each record on the [`days_around`] the rows.
pub(super) fn plan(
    statements: &[Statement],
    stored: Vec<(String, String)>,
    answers: &BTreeMap<String, Answer>,
) -> Result<Plan, Box<Question>> {
    let rows = Vec::from_iter(statements.iter().flat_map(Statement::transactions));
    let mut known: HashSet<String> = stored.iter().map(|(key, _)| key.clone()).collect();
    let mut repeats: HashMap<String, usize> = HashMap::new();
    let mut new_key = |row: &Transaction| {
        let digest = line_digest(row);
        let count = repeats.entry(digest.clone()).or_default();
        *count += 1;
        format!("{digest}-{count}")
    };
    let own = Vec::from_iter(rows.iter().map(&mut new_key));
    // The very same line is the same record, however it was read then.
    let mut keys = Vec::from_iter(own.iter().map(|key| known.take(key)));
    let mut removals = Vec::new();
    let mut unclaimed = Unclaimed::new(stored.into_iter().filter(|(key, _)| known.contains(key)));
    unclaimed.drop_adjoining(&rows);

    for (row, key) in rows.iter().zip(&mut keys).filter(|(_, key)| key.is_none()) {
        *key = row.amount().is_none().then(|| unclaimed.take_misread(row)).flatten();
    }
    for (row, key) in rows.iter().zip(&mut keys).filter(|(_, key)| key.is_none()) {
        let fits =
            |it: &Stored| it.has_id_of(row).is_some() || it.other_dates(row).next().is_none();
        *key = row.amount().and_then(|amount| unclaimed.take(row, amount, fits));
    }
    for (row, _) in rows.iter().zip(&keys).filter(|(_, key)| key.is_none()) {
        removals.extend(row.amount().and_then(|_| unclaimed.take_misread(row)));
    }
    let file = digest(own.concat());
    let (mut start, unanswered) = (0, Answer::new());
    for statement in statements {
        let mut choices = Choices::new(answers.get(&statement.layout).unwrap_or(&unanswered));
        let part = start..start + statement.entries.len();
        start = part.end;
        for at in part.clone() {
            let (row, key) = (&rows[at], &mut keys[at]);
            if row.amount().is_none() {
                removals.extend(key.take().or_else(|| unclaimed.take_undone(row, &mut choices)));
            } else if key.is_none() {
                *key = unclaimed.take_changed(row, &mut choices);
            }
        }
        let found = twins::find(
            &rows[part.clone()],
            &keys[part.clone()],
            &mut unclaimed,
            &file,
            &mut choices,
        );
        for (at, twin) in part.zip(found).filter(|(at, _)| rows[*at].amount().is_some()) {
            match twin {
                Some(Twin::Edited(key)) => keys[at] = Some(key),
                Some(Twin::OtherLayout) => {}
                None => keys[at] = keys[at].take().or_else(|| Some(own[at].clone())),
            }
        }
        if choices.needs_answer() {
            return Err(statement.question(choices).into());
        }
    }
    Ok(Plan { keys, removals })
}

fn line_digest(row: &Transaction) -> String {
    let texts = row.row.line.texts();
    // A row with no date of its own can have the same cells as another day's.
    let date = if row.row.is_dated { String::new() } else { row.row.date.to_string() };
    digest(format!("{}\0{}\0{date}", texts.join("\0"), row.row.more))[..32].into()
}

impl Unclaimed {
    fn new(stored: impl DoubleEndedIterator<Item = (String, String)>) -> Self {
        let mut all: HashMap<_, Vec<Stored>> = HashMap::new();
        // Backwards, so that the likeliest match is the cheapest to remove.
        for (key, body) in stored.rev() {
            let fields: Object = serde_json::from_str(&body).unwrap_or_default();
            let record = Stored { key, fields };
            if let Ok(amount) = record.text("amount").unwrap_or_default().parse() {
                all.entry((record.text("date").unwrap_or_default(), amount))
                    .or_default()
                    .push(record);
            }
        }
        Self(all)
    }

    fn take(
        &mut self,
        row: &Transaction,
        amount: &BigDecimal,
        test: impl Fn(&Stored) -> bool,
    ) -> Option<String> {
        let alike = self.0.get_mut(&(row.row.date.to_string(), amount.clone()))?;
        let at = alike.iter().rposition(|record| test(record) && record.is(row))?;
        Some(alike.remove(at).key)
    }

    /// An export can begin or end within a day. If the balances show that the day's records come
    /// just before or after its rows, then they are other payments, however alike.
    fn drop_adjoining(&mut self, rows: &[Transaction]) {
        let counted = || rows.iter().filter(|row| row.amount().is_some());
        let balances: HashSet<_> = counted().filter_map(Transaction::balance).collect();
        let dates = || counted().map(|row| row.row.date);
        for day in dates().min().into_iter().chain(dates().max()) {
            let own = counted().filter(|row| row.row.date == day);
            let own = own.map(|row| Some((row.amount()?.clone(), row.balance()?.clone())));
            let day = day.to_string();
            let records = self.0.iter().filter(|((date, _), _)| *date == day);
            let stored = records.flat_map(|((_, amount), records)| {
                records.iter().map(|it| Some((amount.clone(), it.text("balance")?.parse().ok()?)))
            });
            if let Some(own) = own.collect::<Option<Vec<_>>>()
                && let Some(stored) = stored.collect::<Option<Vec<_>>>()
                && stored.iter().all(|(_, balance)| !balances.contains(balance))
                && adjoin(&stored, &own)
            {
                self.0.retain(|(date, _), _| *date != day);
            }
        }
    }

    /// The record with the row's id and amount, but another text or date, if a person says that it
    /// is the row's. Some banks edit their transactions, and others use an id more than once.
    fn take_changed(&mut self, row: &Transaction, choices: &mut Choices) -> Option<String> {
        let (id, amount) = (Some(row.text(Role::Id)).filter(|id| !id.is_empty())?, row.amount()?);
        days_around(row.row.date).find_map(|date| {
            let alike = self.0.get_mut(&(date.to_string(), amount.clone()))?;
            let at = alike.iter().rposition(|record| record.has_id_of(row) == Some(true))?;
            let is_moved = alike[at].has_text_of(row);
            let what = if is_moved { "date" } else { "text" };
            let doubt = format!(
                "The id `{}` in {} is stored with the same amount, as `{}` on {date}.",
                excerpt(id, 60),
                row.place(),
                excerpt(&alike[at].text("description").unwrap_or_default(), 60),
            );
            let label = format!("A row with a stored id and amount, but another {what}, is");
            let evidence = Evidence::Ask(is_moved, doubt);
            let is_same = choices.once((&format!("other-{what}"), &label), SAMENESS, evidence);
            is_same.then(|| alike.remove(at).key)
        })
    }

    /// The record of a row that counted under another status, if a person says that it was undone.
    /// This export may as well be the older one, from when the row was pending.
    fn take_undone(&mut self, row: &Transaction, choices: &mut Choices) -> Option<String> {
        let status = Some(tidy(row.text(Role::Status))).filter(|status| !status.is_empty())?;
        let written = &row.row.amount.as_ref()?.value;
        let fee: BigDecimal = row.row.fees.iter().flatten().sum();
        let amounts = [written.clone(), -written, written - &fee, -written - &fee];
        let key = amounts.iter().find_map(|it| self.take(row, it, |it| !it.has(&status)))?;
        let status = excerpt(&status, 60);
        let doubt = format!("The row in {} is `{status}`, but is stored as booked.", row.place());
        let name = format!("stored-{}", status.to_lowercase());
        let label = format!("If a stored transaction is `{status}` in an export");
        choices.once((&name, &label), REMOVAL, Evidence::Ask(false, doubt)).then_some(key)
    }

    /// What a plain table's import made of the row, if that took its amount as it is written.
    fn take_misread(&mut self, row: &Transaction) -> Option<String> {
        let written = row.row.amount.as_ref()?;
        let status = tidy(row.text(Role::Status));
        // A row that was pending then may have been booked and stored since.
        let is_as_it_was = |record: &Stored| {
            let balance = record.text("balance").map(|balance| balance.parse().ok());
            (status.is_empty() || record.has(&status))
                && balance.is_none_or(|it| it == row.row.balance)
        };
        let is_misread = |record: &Stored| {
            record.is_from_plain_table() && (row.amount().is_some() || is_as_it_was(record))
        };
        // There, `CR` among plain amounts meant minus.
        let is_lettered = written.sign == Sign::Letters;
        let amounts = [Some(written.value.clone()), is_lettered.then(|| -&written.value)];
        amounts.iter().flatten().find_map(|amount| self.take(row, amount, is_misread))
    }
}
