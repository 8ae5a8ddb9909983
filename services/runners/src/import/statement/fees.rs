//! The columns of fees, also under unknown headers, and whether the amounts include them.

use bigdecimal::{BigDecimal, One, Signed, Zero};
use errand_connector::skill::ColumnRole as Role;

use super::choices::{Choices, Evidence, Options};
use super::columns::{Column, Columns, Kind};
use super::conventions::Numbers;
use super::ledger::{Ledger, Row, orient};
use super::words::Words;
use super::{roles, unassigned};
use crate::import::number::is_currency;

const KNOWN: &Options<bool> =
    &[(false, "extra", "Charged on top of the amount"), (true, "included", "Part of the amount")];
const POSSIBLE: &Options<bool> = &[
    (false, "extra", "Fees, charged on top of the amount"),
    (true, "included", "No fees, or part of the amount"),
];

/// A column that holds fees, or may.
pub(super) struct Fees {
    pub at: usize,
    /// Whether the amounts are net of them, if a column of gross or net amounts shows that.
    is_included: Option<bool>,
    is_likely: bool,
}

pub(super) fn field_name(column: &Column) -> String {
    format!("fees-{}", column.at + 1)
}

/// The rows come with their known fees, and are given the possible ones after those.
pub(super) fn find(
    rows: &mut [Row],
    columns: &Columns,
    numbers: Numbers,
    words: &Words,
    choices: &mut Choices,
) -> Vec<Fees> {
    let known = Vec::from_iter(columns.0.iter().filter(|column| column.role == Role::Fee));
    for (index, column) in known.iter().enumerate() {
        orient(rows, column, |row| row.fees[index].as_mut(), choices);
    }
    let mut all = Vec::from_iter(known.iter().map(|it| Fees {
        at: it.at,
        is_included: None,
        is_likely: true,
    }));
    // A gross or net amount differs from the amount by all the fees, or by one.
    let indexes = Vec::from_iter(0..known.len());
    let groups = Vec::from_iter([&indexes[..]].into_iter().chain(indexes.chunks(1)));
    for column in columns.free().filter(|column| column.is_number()) {
        let value = |row: &Row| numbers.or_other(row.line.cells.get(column.at)?);
        let values = Vec::from_iter(rows.iter().map(value));
        let shown = groups.iter().find_map(|it| Some((it, includes(rows, it, &values)?)));
        if let Some((group, is_included)) = shown {
            group
                .iter()
                .for_each(|at| all[*at].is_included = all[*at].is_included.or(Some(is_included)));
        } else if choices.answered(&roles::field_name(column)).is_none()
            && !unassigned::has_known_header(column, words)
            && !words.is_void(&column.header)
            && !holds_references(column, columns)
            && !is_foreign(rows, column, columns)
            && let Some(is_likely) = likelihood(rows, column, &values)
        {
            let index = all.len();
            rows.iter_mut().zip(values).for_each(|(row, value)| row.fees.push(value));
            if is_likely {
                orient(rows, column, |row| row.fees[index].as_mut(), choices);
            } else {
                let values = rows.iter_mut().filter_map(|row| row.fees[index].as_mut());
                values.for_each(|value| *value = value.abs());
            }
            all.push(Fees { at: column.at, is_included: None, is_likely });
        }
    }
    all
}

/// Whether the amounts include those fees, if `others` are the same amounts without or with them.
fn includes(rows: &[Row], fees: &[usize], others: &[Option<BigDecimal>]) -> Option<bool> {
    let charged = Vec::from_iter(rows.iter().zip(others).filter_map(|(row, other)| {
        let fee: BigDecimal = fees.iter().filter_map(|at| row.fees[*at].as_ref()).sum();
        (!fee.is_zero()).then_some((&row.amount.as_ref()?.value, fee, other))
    }));
    let is_gross = charged.iter().all(|(amount, fee, other)| **other == Some(*amount + fee));
    let is_net = charged.iter().all(|(amount, fee, other)| **other == Some(*amount - fee));
    (is_gross != is_net).then_some(is_gross)
}

/// `REF7` reads as a sum in the currency REF, but beside amounts with no currency it is none.
fn holds_references(column: &Column, columns: &Columns) -> bool {
    let is_code = |word: &String| {
        word.starts_with(char::is_alphabetic) && word.chars().all(char::is_alphanumeric)
    };
    column.words.iter().all(is_code)
        && !columns.with(Role::Amount).is_some_and(|it| it.words.iter().any(is_code))
}

/// Whether a column beside it gives its values another currency than the account's.
fn is_foreign(rows: &[Row], column: &Column, columns: &Columns) -> bool {
    let neighbours = columns.free().filter(|other| other.at.abs_diff(column.at) == 1);
    let differs = |other: &Column, row: &Row| {
        let (currency, own) = (other.text(&row.line), columns.text(Role::Currency, &row.line));
        is_currency(currency) && !own.is_empty() && currency != own
    };
    let filled = || rows.iter().filter(|row| !column.text(&row.line).is_empty());
    neighbours.into_iter().any(|other| filled().all(|row| differs(other, row)))
}

/// `None` if the values are no fees, and else whether they are as small as fees usually are.
fn likelihood(rows: &[Row], column: &Column, values: &[Option<BigDecimal>]) -> Option<bool> {
    let size = |row: &Row| row.amount.as_ref().map(|it| it.value.abs()).unwrap_or_default();
    let pairs = Vec::from_iter(rows.iter().zip(values).filter_map(|(row, value)| {
        Some((value.as_ref().filter(|it| !it.is_zero())?.abs(), size(row)))
    }));
    let (sum, beside): (BigDecimal, BigDecimal) =
        (pairs.iter().map(|it| &it.0).sum(), pairs.iter().map(|it| &it.1).sum());
    let decimals = rows.iter().map(|row| size(row).fractional_digit_count()).max()?;
    let is_small = &sum * 4 < beside;
    let is_rate =
        pairs.iter().any(|it| it.0.normalized().fractional_digit_count() > decimals.max(2))
            || (pairs.len() == rows.len() && pairs.iter().all(|it| it.0.is_one()));
    let is_close =
        |(value, amount): &&(BigDecimal, BigDecimal)| (value - amount).abs() * 10 <= *amount;
    let are_amounts = pairs.iter().filter(is_close).count() * 2 > pairs.len();
    let fits = match column.kind {
        // Whole numbers on every row, beside amounts with cents, are codes.
        Kind::Digits => is_small && (decimals <= 0 || pairs.len() < rows.len()),
        _ => sum < rows.iter().map(size).sum::<BigDecimal>(),
    };
    (sum.is_positive() && fits && !is_rate && !are_amounts).then_some(is_small)
}

/// Takes the fees that are charged on top from the amounts of the rows that count.
pub(super) fn take(
    ledger: &Ledger,
    counts: &[bool],
    amounts: &mut [Option<BigDecimal>],
    choices: &mut Choices,
) {
    for (index, fees) in ledger.fees.iter().enumerate() {
        let rows = ledger.rows.iter().enumerate().filter(|(at, _)| counts[*at]);
        let charged = Vec::from_iter(rows.filter_map(|(at, row)| {
            Some((at, row.fees[index].as_ref().filter(|fee| !fee.is_zero())?))
        }));
        if !charged.is_empty() && !fees.are_included(&ledger.columns.0[fees.at], choices) {
            for (at, fee) in charged {
                amounts[at] = Some(amounts[at].take().unwrap_or_default() - fee);
            }
        }
    }
}

impl Fees {
    fn are_included(&self, column: &Column, choices: &mut Choices) -> bool {
        let title = column.title();
        let (options, doubt) = match column.role {
            Role::Fee => {
                (KNOWN, format!("The fees in {title} may or may not be part of the amounts."))
            }
            _ => (POSSIBLE, format!("The values in {title} may be fees on top of the amounts.")),
        };
        let open = Evidence::OneOf(vec![!self.is_likely, self.is_likely], doubt);
        let evidence = self.is_included.map_or(open, Evidence::Sure);
        choices.choose(
            (&field_name(column), &format!("The values in {title} are")),
            options,
            evidence,
        )
    }
}
