//! The SQL functions that keep numbers exact. Those named `_…` are called by rewritten queries.

use std::cmp::Ordering;
use std::ffi::c_uint;

use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use errand_connector::text::excerpt;
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, Error, Result};

use crate::fields::cell;
use crate::millionths::{self, PLACES};
use crate::number::{self, MOST_DIGITS};

/// The subtype by which SQLite knows text for JSON.
const JSON: c_uint = b'J' as c_uint;

type Scalar = fn(&Context) -> Result<Value>;
type Subtyped = fn(&Context) -> Result<(Value, Option<c_uint>)>;

const SCALARS: &[(&str, i32, Scalar)] = &[
    ("_add", 2, |call| quickly(call, i128::checked_add, PLACES, |a, b| Some(a + b))),
    ("_subtract", 2, |call| quickly(call, i128::checked_sub, PLACES, |a, b| Some(a - b))),
    ("_multiply", 2, |call| quickly(call, i128::checked_mul, 2 * PLACES, |a, b| Some(a * b))),
    ("_divide", 2, |call| arithmetic(call, number::divide)),
    ("_remainder", 2, |call| arithmetic(call, |a, b| (!b.is_zero()).then(|| a % b))),
    ("_decimal", 1, |call| result(operand(call, 0)?)),
    ("_integer", 1, integer),
    ("_compare", 2, |call| Ok(compare(call, 1).map(|order| order as i64).into())),
    ("_between", 3, between),
    ("_loosely", 1, loosely),
    ("_text", 1, |call| {
        number::spell(call.get_raw(0)).map_or_else(|| call.get(0), |text| Ok(text.into()))
    }),
    ("_float", 1, float),
    ("_sortable", 1, sortable),
    ("_unsorted", 1, unsorted),
    ("_quote_wide", 1, quote_wide),
    ("number", 1, |call| result(number::read(call.get_raw(0)))),
    ("abs", 1, |call| result(operand(call, 0)?.map(|number| number.abs()))),
    ("sign", 1, |call| result(operand(call, 0)?.map(|number| number.signum()))),
    ("round", 1, |call| whole(call, RoundingMode::HalfUp)),
    ("round", 2, round),
    ("floor", 1, |call| whole(call, RoundingMode::Floor)),
    ("ceil", 1, |call| whole(call, RoundingMode::Ceiling)),
    ("ceiling", 1, |call| whole(call, RoundingMode::Ceiling)),
];

const SUBTYPED: &[(&str, Subtyped)] = &[
    ("_from_json", |call| Ok((from_json(call)?.0, None))),
    ("_extracted", from_json),
    ("_to_json", to_json),
];

pub fn register(database: &Connection) -> Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    for &(name, arguments, function) in SCALARS {
        database.create_scalar_function(name, arguments, pure, move |call| function(call))?;
    }
    let subtyped = pure | FunctionFlags::SQLITE_SUBTYPE | FunctionFlags::SQLITE_RESULT_SUBTYPE;
    for &(name, function) in SUBTYPED {
        database.create_scalar_function(name, 1, subtyped, move |call| function(call))?;
    }
    database.create_window_function(
        "sum",
        1,
        pure,
        Summing(|sum, count| (count > 0).then(|| sum.clone())),
    )?;
    database.create_window_function("total", 1, pure, Summing(|sum, _| Some(sum.clone())))?;
    database.create_window_function(
        "avg",
        1,
        pure,
        Summing(|sum, count| number::divide(sum, &count.into())),
    )
}

fn problem(message: String) -> Error {
    Error::UserFunctionError(message.into())
}

/// `None` for NULL.
fn operand(call: &Context, index: usize) -> Result<Option<BigDecimal>> {
    let value = call.get_raw(index);
    if value == ValueRef::Null {
        return Ok(None);
    }
    number::read(value).map(Some).ok_or_else(|| {
        let text = String::from_utf8_lossy(value.as_bytes().unwrap_or(b"Inf"));
        problem(format!(
            "{:?} is not a number. Clean it with replace(), or leave it out with number(x), \
            which is NULL for such text",
            excerpt(&text, 60)
        ))
    })
}

fn result(number: Option<BigDecimal>) -> Result<Value> {
    match number {
        None => Ok(Value::Null),
        Some(number) if number::fits(&number) => Ok(number::store(&number)),
        Some(_) => Err(problem(format!(
            "a result has more than {MOST_DIGITS} digits before or after the point; use round() \
            along the way"
        ))),
    }
}

fn arithmetic(
    call: &Context,
    apply: fn(&BigDecimal, &BigDecimal) -> Option<BigDecimal>,
) -> Result<Value> {
    result(operand(call, 0)?.zip(operand(call, 1)?).and_then(|(a, b)| apply(&a, &b)))
}

/// Tries `quick` on millionths first, whose result has so many `places`.
fn quickly(
    call: &Context,
    quick: fn(i128, i128) -> Option<i128>,
    places: u32,
    apply: fn(&BigDecimal, &BigDecimal) -> Option<BigDecimal>,
) -> Result<Value> {
    let units = |index| millionths::read(call.get_raw(index));
    let value = || millionths::store(quick(units(0)?, units(1)?)?, places);
    value().map_or_else(|| arithmetic(call, apply), Ok)
}

fn whole(call: &Context, mode: RoundingMode) -> Result<Value> {
    result(operand(call, 0)?.map(|number| number.with_scale_round(0, mode)))
}

fn round(call: &Context) -> Result<Value> {
    arithmetic(call, |number, places| {
        let places = places.to_i64()?.clamp(-MOST_DIGITS, MOST_DIGITS);
        Some(number.with_scale_round(places, RoundingMode::HalfUp))
    })
}

/// As in SQLite, text counts as far as its digits go: `2027-03-01` gives 2027.
fn integer(call: &Context) -> Result<Value> {
    let leading = call.get_raw(0).as_str().ok().and_then(|text| {
        let text = text.trim_start();
        let rest = text.strip_prefix(['-', '+']).unwrap_or(text);
        number::parse(text.strip_suffix(rest.trim_start_matches(|c: char| c.is_ascii_digit()))?)
    });
    whole(call, RoundingMode::Down).or_else(|error| result(Some(leading.ok_or(error)?)))
}

fn compare(call: &Context, other: usize) -> Option<Ordering> {
    number::compare(call.get_raw(0), call.get_raw(other))
}

fn between(call: &Context) -> Result<Value> {
    Ok(match (compare(call, 1), compare(call, 2)) {
        (Some(Ordering::Less), _) | (_, Some(Ordering::Greater)) => false.into(),
        (Some(_), Some(_)) => true.into(),
        _ => Value::Null,
    })
}

/// Text that spells a number becomes that number.
fn loosely(call: &Context) -> Result<Value> {
    match call.get_raw(0) {
        text @ ValueRef::Text(_)
            if let Some(number) =
                millionths::read(text).and_then(|n| millionths::store(n, PLACES)) =>
        {
            Ok(number)
        }
        text @ ValueRef::Text(_) if let Some(number) = number::comparable(text) => {
            result(Some(number))
        }
        _ => call.get(0),
    }
}

/// A wide number as the nearest REAL.
fn float(call: &Context) -> Result<Value> {
    match call.get_raw(0) {
        wide @ ValueRef::Blob(_) if let Some(digits) = number::spell(wide) => {
            Ok(digits.parse::<f64>().ok().into())
        }
        _ => call.get(0),
    }
}

/// Text that sorts as the value should, and from which [`unsorted`] gets the value back.
fn sortable(call: &Context) -> Result<Value> {
    let value = call.get_raw(0);
    if let Some(key) = millionths::sortable(value) {
        return Ok(key.into());
    }
    Ok(match (number::comparable(value), number::spell(value), value.as_str()) {
        (Some(number), Some(digits), _) => {
            format!("{} #{digits}", number::sortable(&number)).into()
        }
        (Some(number), None, Ok(text)) => format!("{} ${text}", number::sortable(&number)).into(),
        (None, _, Ok(text)) => format!("4 ${text}").into(),
        _ => call.get(0)?,
    })
}

fn unsorted(call: &Context) -> Result<Value> {
    let key = call.get_raw(0).as_str().ok();
    match key.and_then(|key| key.split_once(' ')?.1.split_at_checked(1)) {
        Some(("#", digits)) => Ok(number::from_json(digits)),
        Some((_, text)) => Ok(text.to_owned().into()),
        None => call.get(0),
    }
}

/// Takes what `->` gives, which still has all its digits, and gives what `->>` should.
fn from_json(call: &Context) -> Result<(Value, Option<c_uint>)> {
    Ok(match call.get_raw(0).as_str() {
        Ok(json) if json.starts_with(['{', '[']) => (json.to_owned().into(), Some(JSON)),
        Ok(json) => (
            cell(
                serde_json::from_str(json)
                    .map_err(|error| problem(format!("malformed JSON: {error}")))?,
            ),
            None,
        ),
        Err(_) => (Value::Null, None),
    })
}

fn to_json(call: &Context) -> Result<(Value, Option<c_uint>)> {
    Ok(match call.get_raw(0) {
        value @ (ValueRef::Real(_) | ValueRef::Blob(_))
            if let Some(digits) = number::spell(value) =>
        {
            (digits.into(), Some(JSON))
        }
        _ => (call.get(0)?, Some(call.get_subtype(0))),
    })
}

/// `json_each` would round a wide number, so it is given the digits as a string.
fn quote_wide(call: &Context) -> Result<Value> {
    fn quote(json: &mut serde_json::Value) -> bool {
        use serde_json::Value::*;
        match json {
            Array(items) => items.iter_mut().map(quote).filter(|changed| *changed).count() > 0,
            Object(fields) => fields.values_mut().map(quote).filter(|changed| *changed).count() > 0,
            Number(digits) if let Value::Blob(wide) = number::from_json(digits.as_str()) => {
                *json = std::string::String::from_utf8_lossy(&wide).into();
                true
            }
            _ => false,
        }
    }
    let json = call.get_raw(0).as_str().ok().and_then(|text| serde_json::from_str(text).ok());
    let quoted = json.and_then(|mut json| quote(&mut json).then(|| json.to_string()));
    quoted.map_or_else(|| call.get(0), |json| Ok(json.into()))
}

/// An aggregate that follows from a sum and a count.
struct Summing(fn(&BigDecimal, i64) -> Option<BigDecimal>);

/// The sum is `millionths` and `rest` together.
#[derive(Default)]
struct Tally {
    millionths: i128,
    rest: BigDecimal,
    count: i64,
}

impl Tally {
    /// Takes the call's value in, if `step` is 1, or out, if it is -1.
    fn count(&mut self, call: &Context, step: i64) -> Result<()> {
        if let Some(units) = millionths::read(call.get_raw(0)) {
            self.millionths += units * i128::from(step);
        } else if let Some(number) = operand(call, 0)? {
            self.rest += if step < 0 { -number } else { number };
        } else {
            return Ok(());
        }
        self.count += step;
        Ok(())
    }

    fn sum(&self) -> BigDecimal {
        BigDecimal::new(self.millionths.into(), PLACES.into()) + &self.rest
    }
}

impl Aggregate<Tally, Value> for Summing {
    fn init(&self, _: &mut Context<'_>) -> Result<Tally> {
        Ok(Tally::default())
    }

    fn step(&self, call: &mut Context<'_>, tally: &mut Tally) -> Result<()> {
        tally.count(call, 1)
    }

    fn finalize(&self, _: &mut Context<'_>, mut tally: Option<Tally>) -> Result<Value> {
        self.value(tally.as_mut())
    }
}

impl WindowAggregate<Tally, Value> for Summing {
    fn value(&self, tally: Option<&mut Tally>) -> Result<Value> {
        let (sum, count) = tally.map(|tally| (tally.sum(), tally.count)).unwrap_or_default();
        result(self.0(&sum, count))
    }

    fn inverse(&self, call: &mut Context<'_>, tally: &mut Tally) -> Result<()> {
        tally.count(call, -1)
    }
}
