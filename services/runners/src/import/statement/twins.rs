//! Asks about rows that have the amount and the day of a stored record, but are written otherwise.
//!
//! They are the same transaction if the period was exported in another format, or if the bank has
//! edited it. They are another if two payments merely cost the same.

use std::ops::RangeInclusive;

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
    /// Whether more than one row has a record, or is like one.
    overlaps: bool,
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
    let is_like_one = |row: &Transaction| {
        let alike =
            row.amount().and_then(|it| unclaimed.0.get(&(row.row.date.to_string(), it.clone())));
        alike.is_some_and(|records| !records.is_empty())
    };
    let known = rows.iter().zip(keys).filter(|(row, key)| key.is_some() || is_like_one(row));
    let are_formats_apart = choices.answered(OTHER_FORMAT) == Some("another");
    let finder =
        Finder { period: first..=last, overlaps: known.count() > 1, are_formats_apart, file };
    if unclaimed.0.values().all(Vec::is_empty) {
        return twins;
    }
    for pairing in [Pairing::SharedDate, Pairing::SameDay, Pairing::Nearby] {
        for ((row, key), twin) in rows.iter().zip(keys).zip(&mut twins) {
            if key.is_none() && twin.is_none() {
                *twin = finder.take(row, pairing, unclaimed, choices);
            }
        }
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
    ) -> Option<Twin> {
        let (amount, own) = (row.amount()?, row.row.date);
        let mut days = Vec::from_iter(
            days_around(own).filter(|day| (*day == own) == (pairing == Pairing::SameDay)),
        );
        days.sort_by_key(|day| day.duration_since(own).abs());
        days.into_iter().find_map(|day| {
            let alike = unclaimed.0.get_mut(&(day.to_string(), amount.clone()))?;
            let mut likeliest = alike.iter().enumerate().rev().take(MOST_TRIED);
            let (at, _) = likeliest.find(|(_, record)| {
                self.doubt(row, record, day, pairing)
                    .is_some_and(|it| it.is_same(row, record, day, choices))
            })?;
            let record = alike.remove(at);
            Some(if record.is_of_other_layout(row) {
                Twin::OtherLayout
            } else {
                Twin::Edited(record.key)
            })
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
                Pairing::Nearby => self.moved(row, record, day),
            };
        }
        let doubt = |name: String, label: &str, is_likely_same| Doubt {
            name,
            label: label.into(),
            is_likely_same,
        };
        match pairing {
            Pairing::SharedDate if !record.shares_a_date(day, row) => None,
            // It may be an earlier or later payment of that amount, so no answer holds for all files.
            Pairing::Nearby if !self.period.contains(&day) && !self.are_formats_apart => {
                Some(doubt(
                    format!("nearby-{}", &self.file[..8]),
                    "In this file, a row like one of another format, just outside its period, is",
                    self.overlaps,
                ))
            }
            _ => Some(doubt(OTHER_FORMAT.into(), "A row like one of another format is", true)),
        }
    }

    fn surrounds(&self, day: Date) -> bool {
        *self.period.start() < day && day < *self.period.end()
    }

    /// For a record of the row's own layout, which this export lacks although it covers its day.
    fn moved(&self, row: &Transaction, record: &Stored, day: Date) -> Option<Doubt> {
        // `other-date` is asked about a row with the record's id.
        (self.surrounds(day) && record.has_id_of(row).is_none() && record.is(row)).then(|| Doubt {
            name: "changed-date".into(),
            label: "A row that differs from a stored one only in its date is".into(),
            is_likely_same: true,
        })
    }

    /// For a record of the row's own layout and day.
    fn edited(&self, row: &Transaction, record: &Stored) -> Option<Doubt> {
        let columns = Vec::from_iter(record.differences(row));
        let is_account = columns.iter().any(|column| column.role == Role::Account);
        // `other-text` is asked about a row with the record's id.
        if is_account || !record.has_time_of(row) || record.has_id_of(row) == Some(true) {
            return None;
        }
        // An export that only touches another within a day need not have that one's rows.
        let should_be_here = self.overlaps || self.surrounds(row.row.date);
        let is_named = columns.iter().any(|column| column.role != Role::Other);
        if columns.is_empty() || (is_named && !should_be_here) {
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
            is_likely_same: should_be_here && !is_id,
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
