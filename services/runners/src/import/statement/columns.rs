//! What the columns of a table hold, judged by their values.

use std::collections::HashSet;

use errand_connector::date::is_date;
use errand_connector::skill::ColumnRole as Role;
use errand_connector::text::digest;

use super::table::Table;
use crate::import::Fault;
use crate::import::header::folded;
use crate::import::number::{Figure, Written, is_nothing};
use crate::import::table::{Cell, Line};

/// A column with more different words is no column of marks or statuses.
pub(super) const MOST_WORDS: usize = 20;
const MOST_COLUMNS: usize = 200;
const SAMPLE_CELLS: usize = 300;

pub(super) struct Columns(pub Vec<Column>);

pub(super) struct Column {
    pub at: usize,
    /// Empty if it has none.
    pub header: String,
    pub role: Role,
    pub kind: Kind,
    /// How many of the rows have a value in it.
    pub filled: usize,
    pub has_minus: bool,
    /// Its different values in lower case, up to one more than [`MOST_WORDS`].
    pub words: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Empty,
    Date,
    /// Numbers with decimals, signs or a currency.
    Money,
    /// Only digits: an id, or money with no cents.
    Digits,
    /// The row's number in this export.
    Counter,
    Text,
}

impl Columns {
    pub fn of(table: &Table) -> Result<Self, Fault> {
        let mut rows = Vec::from_iter(dated(table));
        if rows.is_empty() {
            rows.extend(&table.rows);
        }
        if let Some(row) = rows.iter().find(|row| row.span() > MOST_COLUMNS) {
            return Err(Fault::at(
                &row.place,
                "it has more than a statement's limit of 200 columns",
            ));
        }
        let named = table.headers.len();
        let width = usual_width(&rows).max(named).min(MOST_COLUMNS);
        let header = |at: usize| table.headers.get(at).cloned().unwrap_or_default();
        let mut columns = Vec::from_iter((0..width).map(|at| Column::of(at, header(at), &rows)));
        // Digits beyond the header may be the end of an amount that holds the separator.
        let is_text = rows.iter().all(|row| row.is_text());
        let is_spill = |column: &mut Column| column.at >= named && column.kind != Kind::Text;
        while named > 0 && is_text && columns.pop_if(is_spill).is_some() {}
        Ok(Self(columns))
    }

    /// Names what the exports of one bank have in common.
    pub fn layout(&self, table: &Table) -> String {
        let headers = Vec::from_iter(table.headers.iter().map(|header| folded(header)));
        let date = self.0.iter().position(|column| column.kind == Kind::Date).unwrap_or_default();
        match table.standard {
            Some(standard) => standard.into(),
            None if headers.is_empty() => {
                let texts = self.0.iter().filter(|column| column.kind == Kind::Text);
                let texts = Vec::from_iter(texts.map(|column| column.at + 1));
                format!("{} columns, date in {}, text in {texts:?}", self.0.len(), date + 1)
            }
            None => digest(headers.join(",").trim_end_matches(','))[..16].into(),
        }
    }

    pub fn with(&self, role: Role) -> Option<&Column> {
        self.0.iter().find(|column| column.role == role)
    }

    /// Those that have no role yet.
    pub fn free(&self) -> impl Iterator<Item = &Column> + Clone {
        self.0.iter().filter(|column| column.role == Role::Other)
    }

    /// Takes the role from any other column, unless several can have it.
    pub fn assign(&mut self, at: usize, role: Role) {
        if !is_shared(role) {
            self.clear(role);
        }
        self.0[at].role = role;
    }

    pub fn clear(&mut self, role: Role) {
        let holders = self.0.iter_mut().filter(|column| column.role == role);
        holders.for_each(|column| column.role = Role::Other);
    }

    /// Empty if no column has that role.
    pub fn text<'l>(&self, role: Role, line: &'l Line) -> &'l str {
        self.with(role).map_or("", |column| column.text(line))
    }
}

impl Column {
    fn of(at: usize, header: String, rows: &[&Line]) -> Self {
        let cells = || rows.iter().filter_map(|row| row.cells.get(at));
        let mut seen = HashSet::new();
        let words = cells().filter(|cell| !cell.text.is_empty()).map(|it| it.text.to_lowercase());
        let words = words.filter(|word| seen.insert(word.clone())).take(MOST_WORDS + 1).collect();
        let values = || cells().filter(|cell| !is_nothing(&cell.text));
        let sample = Vec::from_iter(values().take(SAMPLE_CELLS));
        let most = |test: fn(&Cell) -> bool| {
            sample.iter().filter(|cell| test(cell)).count() * 2 > sample.len()
        };
        let counts = |(number, cell): (usize, &Cell)| cell.text.parse() == Ok(number);
        let is_bare = |cell: &&Cell| cell.text.bytes().all(|byte| byte.is_ascii_digit());
        let filled = values().count();
        let kind = match () {
            _ if sample.is_empty() => Kind::Empty,
            _ if most(holds_date) => Kind::Date,
            _ if !most(holds_number) => Kind::Text,
            _ if !sample.iter().filter(|cell| holds_number(cell)).all(is_bare) => Kind::Money,
            _ if filled == rows.len() && (1..).zip(values()).all(counts) => Kind::Counter,
            _ if filled == rows.len() && (1..=filled).rev().zip(values()).all(counts) => {
                Kind::Counter
            }
            _ => Kind::Digits,
        };
        let is_minus =
            |cell: &Cell| Figure::of(&cell.text).is_some_and(|it| it.written == Written::Negative);
        let has_minus = kind == Kind::Money && values().any(is_minus);
        Self { at, header, role: Role::Other, kind, filled, has_minus, words }
    }

    pub fn text<'l>(&self, line: &'l Line) -> &'l str {
        line.cells.get(self.at).map_or("", |cell| &cell.text)
    }

    /// As a message calls it.
    pub fn title(&self) -> String {
        match self.header.as_str() {
            "" => format!("column {}", self.at + 1),
            header => format!("the column `{header}`"),
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(self.kind, Kind::Money | Kind::Digits)
    }

    /// Whether it has a few words that recur, rather than free text.
    pub fn has_few_words(&self) -> bool {
        (1..=MOST_WORDS).contains(&self.words.len())
    }
}

/// Whether any number of columns can have the role.
pub(super) fn is_shared(role: Role) -> bool {
    matches!(role, Role::Fee | Role::Note | Role::Other)
}

/// The rows that have a date.
pub(super) fn dated(table: &Table) -> impl Iterator<Item = &Line> {
    table.rows.iter().filter(|row| row.cells.iter().any(holds_date))
}

/// The median number of cells.
pub(super) fn usual_width(rows: &[&Line]) -> usize {
    let mut widths = Vec::from_iter(rows.iter().map(|row| row.cells.len()));
    widths.sort_unstable();
    // A sheet's row ends at its last value.
    let last = widths.len().saturating_sub(1);
    let at = if rows.iter().all(|row| row.is_text()) { last / 2 } else { last };
    widths.get(at).copied().unwrap_or_default()
}

pub(super) fn holds_number(cell: &Cell) -> bool {
    let is_valid = |it: Figure| it.with_mark('.').is_some() || it.with_mark(',').is_some();
    Figure::of(&cell.text).is_some_and(is_valid)
}

/// `1,010.05` is a number, though it could be a day, a month and a year. `20260304` is a date.
pub(super) fn holds_date(cell: &Cell) -> bool {
    const LONGEST: usize = 60;
    let text = &cell.text;
    let is_compact = || {
        text.bytes().all(|byte| byte.is_ascii_digit())
            && (text.starts_with("19") || text.starts_with("20"))
    };
    text.len() <= LONGEST
        && text.contains(|c: char| c.is_numeric())
        && is_date(text)
        && (is_compact() || !holds_number(cell))
}
