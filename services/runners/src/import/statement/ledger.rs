//! A table's rows with their dates and money read, and with continued descriptions joined.

use bigdecimal::{BigDecimal, Signed, Zero};
use errand_connector::date::Spelling;
use errand_connector::skill::{ColumnRole as Role, Meaning};
use jiff::civil::Date;

use super::choices::{Choices, Evidence, Options};
use super::columns::{Column, Columns, dated, holds_number, usual_width};
use super::conventions::{Amount, Dates, Numbers, Sign};
use super::fees::{self, Fees};
use super::table::{MONEY, Table};
use super::words::{Label, Words};
use crate::import::number::is_nothing;
use crate::import::role::begins_as_total;
use crate::import::settings::Settings;
use crate::import::table::{Cell, LONGEST_FOOTER, Line};
use crate::import::{Fault, Place};

pub(super) const COUNTING: &Options<bool> =
    &[(true, "count", "Count as transactions"), (false, "leave-out", "Leave out")];
const REVERSALS: &Options<bool> =
    &[(true, "negative", "The negative amounts"), (false, "positive", "The positive amounts")];
const NUMBERS: [Role; 5] = [Role::Amount, Role::Debit, Role::Credit, Role::Fee, Role::Balance];

pub(super) struct Ledger {
    pub columns: Columns,
    /// Each column's key in a record.
    pub keys: Vec<String>,
    pub rows: Vec<Row>,
    /// Where the lines are that are no rows.
    pub asides: Vec<Place>,
    /// The balances before and after all rows, if the file has them once each.
    pub opening: Option<BigDecimal>,
    pub closing: Option<BigDecimal>,
    pub is_standard: bool,
    /// Whether the amounts come from a column for each direction.
    pub is_paired: bool,
    pub fees: Vec<Fees>,
    /// Whether a title or a header speaks of a credit card or of what is owed.
    pub mentions_debt: bool,
}

pub(super) struct Row {
    pub line: Line,
    /// The text of the lines that continue it, each after a space.
    pub more: String,
    /// That of the row above, if it has none.
    pub date: Date,
    pub is_dated: bool,
    pub amount: Option<Amount>,
    /// Negative, but for a reversal.
    pub debit: Option<BigDecimal>,
    pub credit: Option<BigDecimal>,
    /// One for each of the ledger's. Positive, but for a refund.
    pub fees: Vec<Option<BigDecimal>>,
    pub balance: Option<BigDecimal>,
    pub label: Option<Label>,
}

struct Reader<'a> {
    columns: &'a Columns,
    words: &'a Words,
    dates: Dates,
    /// The columns with a role among [`NUMBERS`], in that order.
    numbers: Vec<(&'a Column, Numbers)>,
    /// The most cells that a line may have.
    width: usize,
    is_standard: bool,
}

impl Ledger {
    pub fn new(
        table: Table,
        columns: Columns,
        settings: &Settings,
        words: &Words,
        choices: &mut Choices,
    ) -> Result<Self, Fault> {
        let reader = Reader::new(&table, &columns, settings, words, choices)?;
        let Table { rows: mut lines, mut asides, opening, closing, has_sibling, .. } = table;
        let doubt = "The file has another table, and this one may hold pending payments.".into();
        if has_sibling
            && !choices.choose(("table", "This table's rows"), COUNTING, Evidence::Ask(true, doubt))
        {
            asides.append(&mut lines);
        }
        let mut rows = reader.rows(lines, &mut asides)?;
        let [opening, closing] = [(opening, Meaning::Opening), (closing, Meaning::Closing)]
            .map(|(given, meaning)| given.or_else(|| reader.balance_among(&asides, meaning)));

        let has = |role| columns.with(role).is_some();
        let is_paired = !has(Role::Amount) || (has(Role::Debit) && has(Role::Credit));
        for column in &columns.0 {
            match column.role {
                Role::Debit => orient(&mut rows, column, |row| row.debit.as_mut(), choices),
                Role::Credit => orient(&mut rows, column, |row| row.credit.as_mut(), choices),
                _ => {}
            }
        }
        for row in &mut rows {
            let halves = [&row.debit, &row.credit].into_iter().flatten().cloned();
            let net = halves.reduce(|debit, credit| match () {
                _ if debit.is_zero() => credit,
                _ if credit.is_zero() => debit,
                _ => debit + credit,
            });
            let net = net.map(|value| Amount {
                value,
                sign: if is_paired { Sign::None } else { Sign::Letters },
            });
            row.amount =
                if is_paired { net.or(row.amount.take()) } else { row.amount.take().or(net) };
        }
        let is_standard = reader.is_standard;
        let fees = match reader.numbers.first().filter(|_| !is_standard) {
            Some((_, numbers)) => fees::find(&mut rows, &columns, *numbers, words, choices),
            None => Vec::new(),
        };
        let titles = asides.iter().flat_map(|line| &line.cells).map(|cell| &cell.text);
        let mut texts = titles.chain(columns.0.iter().map(|column| &column.header));
        let mentions_debt = texts.any(|text| words.mentions(Meaning::Owed, text));
        let asides = asides.into_iter().map(|line| line.place).collect();
        let keys = super::transaction::keys(&columns);
        Ok(Self {
            columns,
            keys,
            rows,
            asides,
            opening,
            closing,
            is_standard,
            is_paired,
            fees,
            mentions_debt,
        })
    }

    pub fn text<'r>(&self, role: Role, row: &'r Row) -> &'r str {
        self.columns.text(role, &row.line)
    }

    /// The bank's text, or else the payee.
    pub fn description(&self, row: &Row) -> String {
        let text = [Role::Description, Role::Payee].map(|role| self.text(role, row));
        let text = text.into_iter().find(|text| !text.is_empty()).unwrap_or_default();
        format!("{text}{}", row.more).trim().to_owned()
    }

    /// For the records, once the column that was taken for money out has turned out to be money in.
    pub fn swap_pair(&mut self) {
        for (role, other) in [(Role::Debit, Role::Credit), (Role::Credit, Role::Debit)] {
            if let Some(column) = self.columns.with(role) {
                self.keys[column.at] = other.name().into();
            }
        }
        let halves = self.rows.iter_mut().flat_map(|row| [&mut row.debit, &mut row.credit]);
        halves.flatten().for_each(|value| *value = -&*value);
    }

    /// Whether it states enough of them to check rows by.
    pub fn has_balances(&self) -> bool {
        let stated = self.rows.iter().filter(|row| row.balance.is_some() || row.label.is_some());
        stated.count() > 1 || self.closing.is_some()
    }

    pub fn has_running_balance(&self) -> bool {
        self.rows.iter().any(|row| row.balance.is_some() && row.label.is_none())
    }
}

impl<'a> Reader<'a> {
    fn new(
        table: &Table,
        columns: &'a Columns,
        settings: &Settings,
        words: &'a Words,
        choices: &mut Choices,
    ) -> Result<Self, Fault> {
        let date = columns.with(Role::Date).ok_or_else(|| Fault::new("it has no dates"))?;
        let dates = Dates::of(date, columns, &table.rows, settings.date_order, choices);
        let money = Vec::from_iter(
            NUMBERS.iter().flat_map(|role| columns.0.iter().filter(move |it| it.role == *role)),
        );
        let numbers =
            Numbers::of(&money, columns, &table.rows, settings.decimal_separator, choices);
        let numbers = money.into_iter().zip(numbers).collect();
        // Some exports end each row in a separator.
        let width = usual_width(&Vec::from_iter(dated(table))).max(columns.0.len());
        Ok(Self { columns, words, dates, numbers, width, is_standard: table.standard.is_some() })
    }

    fn rows(&self, lines: Vec<Line>, asides: &mut Vec<Line>) -> Result<Vec<Row>, Fault> {
        let last_dated = lines.iter().rposition(|line| self.date(line).is_some());
        if let Some(line) = lines.last().filter(|_| self.is_cut_short(&lines)) {
            let problem = "the file ends in the middle of this row; export it again";
            return Err(Fault::at(&line.place, problem).quoting(&line.joined()));
        }
        let mut date = lines.iter().find_map(|line| self.date(line)).unwrap_or(Date::ZERO);
        let (mut rows, mut next_line, count) = (Vec::<Row>::new(), None, lines.len());
        for (at, mut line) in lines.into_iter().enumerate() {
            let (own_date, number) = (self.date(&line), line.place.number());
            let follows_row = next_line.take() == Some(number);
            let breaks: usize = line.cells.iter().map(|cell| cell.text.matches('\n').count()).sum();
            let is_footer = last_dated.is_none_or(|last| at > last);
            if own_date.is_none() && !self.is_undated_row(&line, is_footer)? {
                match rows.last_mut().filter(|_| follows_row && self.continues(&line)) {
                    Some(row) => {
                        let texts = line.cells.iter().filter(|cell| !cell.text.is_empty());
                        texts.for_each(|cell| row.more += &format!(" {}", cell.text));
                        next_line = Some(number + breaks + 1);
                    }
                    None => asides.push(line),
                }
                continue;
            }
            self.join_split_text(&mut line)?;
            date = own_date.unwrap_or(date);
            let row = self.row(line, date, own_date.is_some())?;
            if is_footer && at + LONGEST_FOOTER >= count && is_sum(&row, &rows) {
                asides.push(row.line);
            } else {
                rows.push(row);
                next_line = Some(number + breaks + 1);
            }
        }
        Ok(rows)
    }

    fn date(&self, line: &Line) -> Option<Date> {
        self.dates.read(self.columns.text(Role::Date, line))
    }

    fn money_cells<'l>(&self, line: &'l Line) -> impl Iterator<Item = &'l Cell> {
        let money = self.numbers.iter().filter(|(column, _)| MONEY.contains(&column.role));
        money.filter_map(|(column, _)| line.cells.get(column.at))
    }

    /// Whether a line with no date may be a transaction, rather than a total or a pending one.
    fn is_undated_row(&self, line: &Line, is_footer: bool) -> Result<bool, Fault> {
        let text = self.columns.text(Role::Date, line);
        let texts = || line.cells.iter().filter(|it| !it.text.is_empty() && !holds_number(it));
        let names = [Role::Description, Role::Payee].map(|role| self.columns.text(role, line));
        let may_be_shop = |it: &Cell| it.text.contains(' ') && names.contains(&it.text.as_str());
        let is_total = texts().any(|cell| {
            (begins_as_total(&cell.text) && (!text.is_empty() || (is_footer && !may_be_shop(cell))))
                || self.words.label(&cell.text).is_some()
        });
        let is_void = self.words.meaning(text) == Some(Meaning::Void);
        if is_total || is_void || !self.money_cells(line).any(holds_number) {
            return Ok(false);
        }
        if Spelling::of(text).is_some() || (!is_footer && text.starts_with(char::is_numeric)) {
            let problem = "its date is not a day of the calendar, written as the other rows' are";
            return Err(Fault::at(&line.place, problem).quoting(text));
        }
        Ok(!is_footer || texts().next().is_some())
    }

    fn continues(&self, line: &Line) -> bool {
        let is_text =
            |column: &Column| column.role != Role::Date && !NUMBERS.contains(&column.role);
        self.columns.0.iter().all(|column| is_text(column) || column.text(line).is_empty())
            && !line.cells.iter().any(|cell| self.words.label(&cell.text).is_some())
            && line.cells.len() > 1
    }

    /// Whether the last line, a row, has fewer cells than every other.
    fn is_cut_short(&self, lines: &[Line]) -> bool {
        let Some((last, others)) = lines.split_last() else { return false };
        let mut others = others.iter().filter(|line| self.date(line).is_some()).peekable();
        last.is_text()
            && self.date(last).is_some()
            && self.numbers.iter().any(|(column, _)| column.at >= last.cells.len())
            && others.peek().is_some()
            && others.all(|line| line.cells.len() > last.cells.len())
    }

    /// Some banks put no quotes around a description that holds the separator.
    fn join_split_text(&self, line: &mut Line) -> Result<(), Fault> {
        let (has, wanted) = (line.cells.len(), self.columns.0.len());
        let extra = has.saturating_sub(self.width).max(line.span().saturating_sub(wanted));
        if extra == 0 || !line.is_text() {
            return Ok(());
        }
        let column = self.columns.with(Role::Description).or(self.columns.with(Role::Payee));
        let pieces = column.map(|column| column.at..=column.at + extra);
        let is_text = |cell: &Cell| !holds_number(cell) && !cell.text.is_empty();
        let Some(pieces) = pieces.filter(|it| line.cells[it.clone()][1..].iter().all(is_text))
        else {
            let problem = format!(
                "it has {has} cells where the table has {wanted} columns, so its amount is not \
                certain; put quotes around a value that holds the separator"
            );
            return Err(Fault::at(&line.place, problem).quoting(&line.joined()));
        };
        let texts = Vec::from_iter(line.cells[pieces.clone()].iter().map(|it| it.text.as_str()));
        let joined = Cell::text(&texts.join(", "));
        line.cells.splice(pieces, [joined]);
        Ok(())
    }

    fn row(&self, line: Line, date: Date, is_dated: bool) -> Result<Row, Fault> {
        let read = |(column, numbers): &(&Column, Numbers)| {
            let cell = line.cells.get(column.at).filter(|cell| !is_nothing(&cell.text));
            let fault = |cell: &Cell| {
                let problem = "does not hold a number, written as the other rows' are";
                Fault::at(&line.place, format!("{} {problem}", column.title())).quoting(&cell.text)
            };
            cell.map(|cell| numbers.read(cell).ok_or_else(|| fault(cell))).transpose()
        };
        let with = |role| self.numbers.iter().filter(move |(column, _)| column.role == role);
        let first = |role| with(role).next().map_or(Ok(None), read);
        let value = |amount: Option<Amount>| amount.map(|amount| amount.value);
        let amount = first(Role::Amount)?;
        let (debit, credit) = (value(first(Role::Debit)?), value(first(Role::Credit)?));
        let fees = with(Role::Fee).map(|it| read(it).map(value)).collect::<Result<_, _>>()?;
        let balance = value(first(Role::Balance).unwrap_or_default());
        let texts =
            [Role::Description, Role::Payee, Role::Type].map(|it| self.columns.text(it, &line));
        let label =
            texts.into_iter().filter(|_| !self.is_standard).find_map(|it| self.words.label(it));
        let more = String::new();
        Ok(Row { line, more, date, is_dated, amount, debit, credit, fees, balance, label })
    }

    /// The number that follows the one label with that meaning.
    fn balance_among(&self, asides: &[Line], meaning: Meaning) -> Option<BigDecimal> {
        let (_, numbers) = self.numbers.first()?;
        let is_label =
            |it: &Cell| self.words.label(&it.text).is_some_and(|it| it.meaning == meaning);
        let mut found = asides.iter().filter_map(|line| {
            let after = &line.cells[line.cells.iter().position(is_label)? + 1..];
            let mut values = after.iter().filter_map(|cell| numbers.or_other(cell));
            values.next().filter(|_| values.next().is_none())
        });
        found.next().filter(|_| found.next().is_none())
    }
}

/// Whether a row holds the sums of the rows above it, of either sign or of both.
fn is_sum(row: &Row, above: &[Row]) -> bool {
    let parts: [fn(&Row) -> Option<&BigDecimal>; 3] = [
        |row| row.amount.as_ref().map(|amount| &amount.value),
        |row| row.debit.as_ref(),
        |row| row.credit.as_ref(),
    ];
    parts.iter().all(|part| {
        let Some(value) = part(row) else { return true };
        let (out, into): (Vec<_>, Vec<_>) =
            above.iter().filter_map(part).partition(|it| it.is_negative());
        let [out, into] = [out, into].map(|values| values.into_iter().sum::<BigDecimal>());
        above.len() > 1 && [&out + &into, out, into].iter().any(|sum| sum.abs() == value.abs())
    })
}

/// Gives most debits, credits or fees their usual sign. The others are reversals.
pub(super) fn orient(
    rows: &mut [Row],
    column: &Column,
    part: impl Fn(&mut Row) -> Option<&mut BigDecimal> + Copy,
    choices: &mut Choices,
) {
    let (mut positive, mut negative, mut sum) = (0, 0, BigDecimal::zero());
    for value in rows.iter_mut().filter_map(part) {
        positive += usize::from(value.is_positive());
        negative += usize::from(value.is_negative());
        sum += &*value;
    }
    let mut is_positive = positive >= negative;
    // Amounts that cancel out give the same total either way.
    if positive == negative && !sum.is_zero() {
        let name = match column.role {
            Role::Debit | Role::Credit => format!("{}-reversals", column.role.name()),
            _ => format!("{}-reversals", fees::field_name(column)),
        };
        let title = column.title();
        let doubt = format!("As many amounts are negative as positive in {title}.");
        let evidence = Evidence::Ask(sum.is_positive(), doubt);
        is_positive =
            choices.choose((&name, &format!("Reversals in {title} are")), REVERSALS, evidence);
    }
    if is_positive == (column.role == Role::Debit) {
        rows.iter_mut().filter_map(part).for_each(|value| *value = -&*value);
    }
}
