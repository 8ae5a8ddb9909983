//! Asks about rows that have the amount and the day of a stored record, but are written otherwise.
//!
//! They are the same transaction if the period was exported in another format, or if the bank has
//! edited it. They are another if two payments merely cost the same.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use bigdecimal::BigDecimal;
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::excerpt;
use jiff::civil::Date;

use super::choices::{Choices, Evidence};
use super::columns::Kind;
use super::matching::{SAMENESS, Unclaimed, days_around};
use super::stored::Stored;
use super::transaction::Transaction;

const OTHER_FORMAT: &str = "other-format";
/// Of the records with one day and amount, so that thousands of equal rows do not take long.
const MOST_TRIED: usize = 20;

/// So many rows do not have the days and amounts of stored records by chance.
const MANY: usize = 5;

/// The record that a row turns out to be.
pub(super) enum Twin {
    /// With its key. The row replaces it.
    Edited(String),
    /// It stays, so that later exports in its own layout still find it.
    OtherLayout,
}

/// The ways to pair rows with records, the surest first, so that a loose one takes only the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pairing {
    SharedDate,
    SameDay,
    Nearby,
}

struct Finder<'a> {
    /// From the oldest row to the newest.
    period: RangeInclusive<Date>,
    /// How many rows have their record, and how many others have a record's day and amount.
    found: usize,
    alike: usize,
    /// Whether it has most of what is stored for its period. Card statements are cut by the day of
    /// booking, so each has only some of the payments of its first and last days.
    is_whole: bool,
    /// How many rows have each amount.
    amounts: HashMap<&'a BigDecimal, usize>,
    /// How many days after its row the record is, for each amount that occurs once and has one.
    /// Unlike fares, these show how two exports relate.
    shifts: Vec<i32>,
    /// Their range, if the other format dates payments differently.
    shift: Option<RangeInclusive<i32>>,
    /// A person has said that rows of other formats are other transactions.
    are_formats_apart: bool,
    file: &'a str,
}

/// What to ask about a row and a record.
struct Doubt {
    name: String,
    label: String,
    is_likely_same: bool,
}

/// One for each of `rows`, of which those with `keys` have their records. `file` is their digest.
pub(super) fn find(
    rows: &[Transaction],
    keys: &[Option<String>],
    unclaimed: &mut Unclaimed,
    file: &str,
    choices: &mut Choices,
) -> Vec<Option<Twin>> {
    let mut twins = Vec::from_iter(rows.iter().map(|_| None));
    let dates = || rows.iter().map(|row| row.row.date);
    let (Some(first), Some(last)) = (dates().min(), dates().max()) else { return twins };
    if unclaimed.0.values().all(Vec::is_empty) {
        return twins;
    }
    let (mut amounts, mut open) = (HashMap::new(), HashMap::new());
    for (row, key) in rows.iter().zip(keys) {
        let Some(amount) = row.amount() else { continue };
        *amounts.entry(amount).or_default() += 1;
        *open.entry((row.row.date.to_string(), amount.clone())).or_default() +=
            usize::from(key.is_none());
    }
    let (days, mut alike, mut lacking) = (first.to_string()..=last.to_string(), 0, 0);
    for (place, records) in unclaimed.0.iter().filter(|((day, _), _)| days.contains(day)) {
        let paired = records.len().min(open.get(place).copied().unwrap_or_default());
        (alike, lacking) = (alike + paired, lacking + records.len() - paired);
    }
    let found = keys.iter().flatten().count();
    let mut finder = Finder {
        period: first..=last,
        found,
        alike,
        is_whole: found + alike >= lacking * 2,
        amounts,
        shifts: Vec::new(),
        shift: None,
        are_formats_apart: choices.answered(OTHER_FORMAT) == Some("another"),
        file,
    };
    let mut order = Vec::from_iter(0..rows.len());
    order.sort_by_key(|at| rows[*at].row.date);
    for recurs in [false, true] {
        let part = Vec::from_iter(order.iter().filter(|at| finder.recurs(&rows[**at]) == recurs));
        let (open, known): (Vec<usize>, Vec<usize>) =
            part.into_iter().partition(|at| keys[**at].is_none());
        finder.shifts.extend(known.iter().filter(|_| !recurs).map(|_| 0));
        for pairing in [Pairing::SharedDate, Pairing::SameDay, Pairing::Nearby] {
            for at in open.iter().copied() {
                if twins[at].is_none()
                    && let Some((twin, shift)) = finder.take(&rows[at], pairing, unclaimed, choices)
                {
                    twins[at] = Some(twin);
                    finder.shifts.extend((!recurs).then_some(shift));
                }
            }
        }
        let shifts = || finder.shifts.iter().copied();
        let range = shifts().min().zip(shifts().max()).map(|(least, most)| least..=most);
        // A few may be paired by chance.
        finder.shift = range.filter(|_| shifts().filter(|shift| *shift != 0).count() >= MANY);
    }
    twins
}

impl Finder<'_> {
    fn take(
        &self,
        row: &Transaction,
        pairing: Pairing,
        unclaimed: &mut Unclaimed,
        choices: &mut Choices,
    ) -> Option<(Twin, i32)> {
        let (amount, own) = (row.amount()?, row.row.date);
        let shift = |day: Date| (day - own).get_days();
        let mut days = Vec::from_iter(days_around(own));
        // Fares are paired oldest first, since the nearest would leave some over at each end.
        if self.shift.is_none() || pairing != Pairing::Nearby {
            days.retain(|day| (*day == own) == (pairing == Pairing::SameDay));
            days.sort_by_key(|day| shift(*day).abs());
        }
        days.into_iter().find_map(|day| {
            let alike = unclaimed.0.get_mut(&(day.to_string(), amount.clone()))?;
            let mut likeliest = alike.iter().enumerate().rev().take(MOST_TRIED);
            let (at, _) = likeliest.find(|(_, record)| {
                self.doubt(row, record, day, pairing)
                    .is_some_and(|it| it.is_same(row, record, day, choices))
            })?;
            let record = alike.remove(at);
            let is_other = record.is_of_other_layout(row);
            let twin = if is_other { Twin::OtherLayout } else { Twin::Edited(record.key) };
            // Only another format dates all its payments differently.
            Some((twin, if is_other && pairing == Pairing::Nearby { shift(day) } else { 0 }))
        })
    }

    /// `None` if they are not paired in that way, or are certainly two transactions.
    fn doubt(
        &self,
        row: &Transaction,
        record: &Stored,
        day: Date,
        pairing: Pairing,
    ) -> Option<Doubt> {
        if !record.has_currency_of(row) {
            return None;
        } else if !record.is_of_other_layout(row) {
            return match pairing {
                Pairing::SharedDate => None,
                Pairing::SameDay => self.edited(row, record),
                Pairing::Nearby if day == row.row.date => None,
                Pairing::Nearby => self.moved(row, record, day),
            };
        }
        let recurs = self.recurs(row);
        let shift = (day - row.row.date).get_days();
        if let Some(range) = self.shift.as_ref().filter(|_| pairing != Pairing::SharedDate)
            && (pairing == Pairing::SameDay || !range.contains(&shift))
        {
            return None;
        }
        let is_outside = pairing == Pairing::Nearby && !self.period.contains(&day);
        let is_chance = recurs
            && match pairing {
                Pairing::SharedDate if self.overlaps() => false,
                Pairing::Nearby => self.shift.is_none(),
                _ => !self.is_whole && self.shifts.is_empty(),
            };
        let (name, label, is_likely_same) = match pairing {
            Pairing::SharedDate if !record.shares_a_date(day, row) => return None,
            // It may be an earlier or later payment of that amount, so no answer holds for all files.
            _ if is_chance && !self.are_formats_apart => (
                format!("recurring-{}", &self.file[..8]),
                "In this file, a row with a recurring amount, like one of another format, is",
                false,
            ),
            _ if is_outside && !self.are_formats_apart => (
                format!("nearby-{}", &self.file[..8]),
                "In this file, a row like one of another format, just outside its period, is",
                self.found + self.alike > 1,
            ),
            _ => (OTHER_FORMAT.into(), "A row like one of another format is", true),
        };
        Some(Doubt { name, label: label.into(), is_likely_same })
    }

    fn recurs(&self, row: &Transaction) -> bool {
        row.amount().and_then(|amount| self.amounts.get(amount)).is_some_and(|count| *count > 1)
    }

    fn overlaps(&self) -> bool {
        self.is_whole && self.found + self.alike > 1
    }

    fn surrounds(&self, day: Date) -> bool {
        *self.period.start() < day && day < *self.period.end()
    }

    /// For a record of the row's own layout, which this export lacks although it covers its day.
    fn moved(&self, row: &Transaction, record: &Stored, day: Date) -> Option<Doubt> {
        let should_be_here = self.surrounds(day)
            && (!self.recurs(row) || (self.is_whole && !self.shifts.is_empty()));
        // `other-date` is asked about a row with the record's id.
        (should_be_here && record.has_id_of(row).is_none() && record.is(row)).then(|| Doubt {
            name: "changed-date".into(),
            label: "A row that differs from a stored one only in its date is".into(),
            is_likely_same: true,
        })
    }

    /// For a record of the row's own layout and day.
    fn edited(&self, row: &Transaction, record: &Stored) -> Option<Doubt> {
        let columns = Vec::from_iter(record.differences(row).chain(record.other_dates(row)));
        let is_account = columns.iter().any(|column| column.role == Role::Account);
        // `other-text` is asked about a row with the record's id.
        if is_account || !record.has_time_of(row) || record.has_id_of(row) == Some(true) {
            return None;
        }
        // An export that only touches another within a day need not have that one's rows.
        let should_be_here = self.overlaps() || (self.is_whole && self.surrounds(row.row.date));
        let is_named = columns.iter().any(|column| column.role != Role::Other);
        let is_rebooked = self.recurs(row) && columns.iter().any(|it| it.kind == Kind::Date);
        if columns.is_empty() || (is_named && !should_be_here) || (is_rebooked && !self.is_whole) {
            return None;
        }
        let places = Vec::from_iter(columns.iter().map(|column| (column.at + 1).to_string()));
        let titles = Vec::from_iter(columns.iter().map(|column| column.title()));
        let is_id = columns.iter().any(|it| it.role == Role::Id || it.kind == Kind::Digits);
        Some(Doubt {
            name: format!("changed-{}", places.join("-")),
            label: format!(
                "A row that differs from a stored one only in {} is",
                titles.join(" and ")
            ),
            is_likely_same: should_be_here && (self.alike >= MANY || !(is_id || is_rebooked)),
        })
    }
}

impl Doubt {
    fn is_same(
        &self,
        row: &Transaction,
        record: &Stored,
        day: Date,
        choices: &mut Choices,
    ) -> bool {
        let why = format!(
            "`{}` in {} may be stored already, as `{}` on {day} with the same amount.",
            excerpt(&row.ledger.description(row.row), 60),
            row.place(),
            excerpt(&record.text("description").unwrap_or_default(), 60),
        );
        choices.once((&self.name, &self.label), SAMENESS, Evidence::Ask(self.is_likely_same, why))
    }
}
