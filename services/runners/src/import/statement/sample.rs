//! Finds the columns that no header names, from the values in the first rows.

use bigdecimal::{BigDecimal, Zero};
use errand_connector::skill::ColumnRole as Role;

use super::columns::{Column, Columns, Kind, dated};
use super::conventions::Numbers;
use super::table::{MONEY, Table};
use crate::import::table::Line;

const SAMPLE_ROWS: usize = 200;
/// How many columns of numbers are tried against each other.
const MOST_NUMBERS: usize = 12;

/// A column's numbers in the first rows.
type Values = Vec<Option<BigDecimal>>;

pub(super) struct Sample<'t> {
    pub rows: Vec<&'t Line>,
    /// For each column. Empty unless it holds numbers.
    values: Vec<Values>,
}

impl<'t> Sample<'t> {
    pub fn of(columns: &Columns, table: &'t Table) -> Self {
        let rows = Vec::from_iter(dated(table).take(SAMPLE_ROWS));
        let values = |column: &Column| match column.is_number() {
            true => Numbers::roughly(column, &rows),
            false => Vec::new(),
        };
        Self { values: columns.0.iter().map(values).collect(), rows }
    }

    /// Fills in the money's columns that the headers do not name, and says if that is a guess.
    pub fn find_money(&self, columns: &mut Columns, named: &[usize]) -> Option<String> {
        let of_kind = |kind| columns.free().filter(move |it| it.kind == kind).map(|it| it.at);
        let mut free = Vec::from_iter(of_kind(Kind::Money).take(MOST_NUMBERS));
        if free.is_empty() {
            free.extend(of_kind(Kind::Digits).take(MOST_NUMBERS));
        }
        let doubt = Some("The file does not show for certain which column has the amount.".into());
        let [amount, debit, credit] = MONEY.map(|role| columns.with(role).map(|it| it.at));
        match (amount, debit, credit) {
            (_, Some(_), Some(_)) => return None,
            // The header does not line up with the rows.
            (Some(amount), None, None) if columns.0[amount].kind == Kind::Empty => {
                let other = free.iter().find(|at| columns.0[**at].kind == Kind::Money)?;
                columns.assign(*other, Role::Amount);
                return doubt;
            }
            (Some(amount), ..) => {
                let is_rival = |at: &usize| {
                    free.contains(at)
                        && columns.0[*at].filled == columns.0[amount].filled
                        && !self.are_alike(*at, amount)
                };
                let has_rival = columns.with(Role::Fee).is_none() && named.iter().any(is_rival);
                return doubt.filter(|_| has_rival);
            }
            (None, Some(half), None) | (None, None, Some(half)) => {
                let other = free.iter().find(|at| self.alternate(half, **at))?;
                columns.assign(*other, if debit.is_some() { Role::Credit } else { Role::Debit });
                return None;
            }
            (None, None, None) => {}
        }
        let signed = free.iter().copied().find(|at| columns.0[*at].has_minus);
        let is_full = |at: &usize| columns.0[*at].filled >= self.rows.len();
        let pair = self.pairs(&free).next().filter(|_| !signed.as_ref().is_some_and(is_full));
        if let Some([first, second]) = pair {
            let [debit, credit] =
                if signed == Some(second) { [second, first] } else { [first, second] };
            columns.assign(debit, Role::Debit);
            columns.assign(credit, Role::Credit);
            return doubt.filter(|_| free.len() > 2);
        }
        let amount = signed.or(free.first().copied())?;
        columns.assign(amount, Role::Amount);
        doubt.filter(|_| !free.iter().all(|at| self.are_alike(*at, amount)))
    }

    /// Whether a column is always close to the amount but not the same, as one with a fee added is.
    pub fn shadows(&self, at: usize, amount: usize) -> bool {
        let is_close = |(own, other): (&Option<BigDecimal>, &Option<BigDecimal>)| match (own, other)
        {
            (Some(own), Some(other)) => (own.abs() - other.abs()).abs() * 10 <= other.abs(),
            (own, other) => own == other,
        };
        !self.are_alike(at, amount)
            && self.values[at].iter().zip(&self.values[amount]).all(is_close)
    }

    /// Looks for an amount, and perhaps a fee, by which some other column steps from row to row.
    pub fn find_balance(&self, columns: &mut Columns) {
        let role =
            |role| columns.with(role).map(|it| it.at).filter(|at| columns.0[*at].is_number());
        let may_be_money = |column: &&Column| {
            let is_free = matches!(column.role, Role::Other | Role::Fee | Role::Balance);
            column.is_number() && (is_free || MONEY.contains(&column.role))
        };
        let mut all = Vec::from_iter(columns.0.iter().filter(may_be_money).map(|it| it.at));
        all.sort_by_key(|at| {
            (columns.0[*at].role == Role::Other, columns.0[*at].kind != Kind::Money)
        });
        all.truncate(MOST_NUMBERS);
        let present = match (role(Role::Debit), role(Role::Credit), role(Role::Amount)) {
            (Some(debit), Some(credit), _) => vec![debit, credit],
            (debit, credit, amount) => Vec::from_iter(amount.or(debit).or(credit)),
        };
        let sources = [present.clone()].into_iter().chain(all.iter().map(|at| vec![*at]));
        let sources = Vec::from_iter(sources.chain(self.pairs(&all).map(Vec::from)));
        let balances = role(Role::Balance).map_or(all.clone(), |at| vec![at]);
        let total = |source: &[usize]| -> BigDecimal {
            source.iter().flat_map(|at| &self.values[*at]).flatten().map(BigDecimal::abs).sum()
        };
        let (mut best, mut most) = (None, 0);
        // The present roles come first and simple readings before others, so they win a tie.
        for fee in [None].into_iter().chain(all.iter().copied().map(Some)) {
            for (source, balance) in
                sources.iter().flat_map(|it| balances.iter().map(move |at| (it, *at)))
            {
                let is_fee =
                    |at| at != balance && !source.contains(&at) && total(&[at]) < total(source);
                if self.repeats(balance, source) || !fee.is_none_or(is_fee) {
                    continue;
                }
                let (steps, fitting) = self.steps(source, fee, balance);
                let least = if columns.0[balance].kind == Kind::Money { 1 } else { 2 };
                if fitting > most && fitting >= least && fitting * 2 > steps {
                    (best, most) = (Some((source, fee, balance)), fitting);
                }
            }
            if most + 1 >= self.rows.len() {
                break;
            }
        }
        let Some((source, fee, balance)) = best else { return };
        if *source != present {
            MONEY.into_iter().for_each(|role| columns.clear(role));
            let roles = if source.len() == 1 { &MONEY[..1] } else { &MONEY[1..] };
            source.iter().zip(roles).for_each(|(at, role)| columns.assign(*at, *role));
        }
        fee.inspect(|at| columns.assign(*at, Role::Fee));
        columns.assign(balance, Role::Balance);
    }

    /// How often the balance changes, and how often by the size of a row's amount and fee.
    fn steps(&self, source: &[usize], fee: Option<usize>, balance: usize) -> (usize, usize) {
        let size = |row: usize| -> BigDecimal {
            source.iter().filter_map(|at| self.values[*at][row].as_ref()).map(|it| it.abs()).sum()
        };
        let fits = |row: usize, step: &BigDecimal| match fee
            .and_then(|at| self.values[at][row].as_ref())
        {
            Some(fee) => (size(row) - step).abs() == fee.abs() || size(row) + step == fee.abs(),
            None => size(row) == *step,
        };
        let known = self.values[balance].iter().enumerate();
        let known = Vec::from_iter(known.filter_map(|(row, value)| Some((row, value.as_ref()?))));
        let (mut steps, mut forward, mut backward) = (0, 0, 0);
        for pair in known.windows(2).filter(|pair| pair[0].1 != pair[1].1) {
            let step = (pair[1].1 - pair[0].1).abs();
            steps += 1;
            forward += usize::from(fits(pair[1].0, &step));
            backward += usize::from(fits(pair[0].0, &step));
        }
        (steps, forward.max(backward))
    }

    pub fn find_the_rest(&self, columns: &mut Columns) {
        let dates = columns.free().filter(|column| column.kind == Kind::Date);
        let fullest = dates.min_by_key(|column| std::cmp::Reverse(column.filled)).map(|it| it.at);
        if let Some(at) = fullest.filter(|_| columns.with(Role::Date).is_none()) {
            columns.assign(at, Role::Date);
        }
        let letters = |column: &&Column| -> usize {
            column.words.iter().flat_map(|word| word.chars()).filter(|c| c.is_alphabetic()).count()
        };
        let texts = columns.free().filter(|column| column.kind == Kind::Text);
        let is_described = columns.with(Role::Description).or(columns.with(Role::Payee)).is_some();
        if let Some(at) = texts.max_by_key(letters).map(|it| it.at).filter(|_| !is_described) {
            columns.assign(at, Role::Description);
        }
        // Beside amounts with no signs, two short words are likely to be marks that are not known.
        let is_unsigned = columns.with(Role::Amount).is_some_and(|column| !column.has_minus)
            && columns.with(Role::Debit).and(columns.with(Role::Credit)).is_none();
        let length = |column: &&Column| column.words.iter().map(|word| word.chars().count()).max();
        let has_two = |column: &&Column| {
            let longest = if self.rows.len() > 2 { 12 } else { 2 };
            column.kind == Kind::Text && column.words.len() == 2 && length(column) <= Some(longest)
        };
        let marks = columns.free().filter(has_two).min_by_key(length).map(|column| column.at);
        if let Some(at) = marks.filter(|_| is_unsigned && columns.with(Role::Type).is_none()) {
            columns.assign(at, Role::Type);
        }
    }

    /// Whether a column is one of `source`, or has nothing but copies of its one column's amounts.
    fn repeats(&self, column: usize, source: &[usize]) -> bool {
        let [only] = *source else { return source.contains(&column) };
        let sizes = |at: usize| self.values[at].iter().map(|it| it.as_ref().map(BigDecimal::abs));
        let is_copy = |(own, other): (Option<BigDecimal>, _)| {
            own == other || own.is_none_or(|it| it.is_zero())
        };
        sizes(column).zip(sizes(only)).all(is_copy)
    }

    fn are_alike(&self, one: usize, other: usize) -> bool {
        let sizes = |at: usize| self.values[at].iter().map(|it| it.as_ref().map(BigDecimal::abs));
        sizes(one).eq(sizes(other))
    }

    /// Whether each has money in some rows, and never in the same as the other.
    fn alternate(&self, one: usize, other: usize) -> bool {
        let has = |at: usize| {
            self.values[at].iter().map(|it| it.as_ref().is_some_and(|it| !it.is_zero()))
        };
        has(other).any(|it| it) && !has(one).zip(has(other)).any(|(one, other)| one && other)
    }

    fn pairs(&self, among: &[usize]) -> impl Iterator<Item = [usize; 2]> {
        let all = among.iter().flat_map(|one| among.iter().map(|other| [*one, *other]));
        all.filter(|[one, other]| {
            one < other && self.alternate(*one, *other) && self.alternate(*other, *one)
        })
    }
}
