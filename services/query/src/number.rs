//! Exact numbers as SQLite values.
//!
//! Each number has one form, so SQLite's own `=`, `GROUP BY`, `DISTINCT` and joins are right: an
//! INTEGER if it fits, else a REAL if 15 digits hold it, else a BLOB of its digits, called wide.
//! A REAL stands for its shortest spelling, and no arithmetic is done on it as a float.

use std::cmp::Ordering;

use bigdecimal::num_bigint::Sign;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use rusqlite::types::{Value, ValueRef};

use crate::millionths;

/// On each side of the point.
pub const MOST_DIGITS: i64 = 1000;
const FLOAT_DIGITS: u64 = 15;
const QUOTIENT_DIGITS: i64 = 20;

/// Whether `text` is only digits, with perhaps a sign and a point.
pub fn is_plain(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole.len() + fraction.len() > 0
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
}

pub fn parse(text: &str) -> Option<BigDecimal> {
    let text = text.trim();
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    if text.len() as i64 > 3 * MOST_DIGITS || !is_plain(digits) {
        return None;
    }
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i16>().ok()?);
    Some(BigDecimal::new([whole, fraction].concat().parse().ok()?, scale)).filter(fits)
}

pub fn fits(number: &BigDecimal) -> bool {
    number.fractional_digit_count() <= MOST_DIGITS && magnitude(number) <= MOST_DIGITS
}

/// How many digits stand before the point. Negative for zeros after it.
fn magnitude(number: &BigDecimal) -> i64 {
    number.digits() as i64 - number.fractional_digit_count()
}

/// The number that a value is, or that its text spells.
pub fn read(value: ValueRef) -> Option<BigDecimal> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(integer) => Some(integer.into()),
        ValueRef::Real(real) => parse(&real.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => parse(str::from_utf8(bytes).ok()?),
    }
}

pub fn store(number: &BigDecimal) -> Value {
    let number = number.normalized();
    let is_whole = number.fractional_digit_count() <= 0;
    if is_whole && let Some(integer) = number.to_i64() {
        return Value::Integer(integer);
    }
    let digits = number.to_plain_string();
    match digits.parse::<f64>() {
        Ok(real) if !is_whole && number.digits() <= FLOAT_DIGITS && real.is_normal() => real.into(),
        _ => Value::Blob(digits.into_bytes()),
    }
}

/// A JSON number. One with too many digits stays text, which sums refuse.
pub fn from_json(digits: &str) -> Value {
    if let Ok(integer) = digits.parse() {
        return Value::Integer(integer);
    }
    match digits.parse::<f64>() {
        // Most amounts end here.
        Ok(real)
            if digits.len() as u64 <= FLOAT_DIGITS && real.is_normal() && real.fract() != 0.0 =>
        {
            Value::Real(real)
        }
        _ => parse(digits).map_or_else(|| Value::Text(digits.into()), |number| store(&number)),
    }
}

/// The digits of a value that is a number, and not text.
pub fn spell(value: ValueRef) -> Option<String> {
    match value {
        ValueRef::Integer(integer) => Some(integer.to_string()),
        ValueRef::Real(real) if real.is_finite() => Some(real.to_string()),
        ValueRef::Blob(bytes) => {
            str::from_utf8(bytes).ok().filter(|text| is_plain(text)).map(Into::into)
        }
        _ => None,
    }
}

/// Like [`read`], but takes no text for a number that could be an id, such as `12e4`.
pub fn comparable(value: ValueRef) -> Option<BigDecimal> {
    match value {
        ValueRef::Text(bytes) if !str::from_utf8(bytes).is_ok_and(is_plain) => None,
        value => read(value),
    }
}

/// `None` if either is NULL. Numbers come before text, as in SQLite.
pub fn compare(left: ValueRef, right: ValueRef) -> Option<Ordering> {
    use ValueRef::*;
    Some(match (left, right) {
        (Null, _) | (_, Null) => return None,
        (Integer(left), Integer(right)) => left.cmp(&right),
        (Real(left), Real(right)) => left.partial_cmp(&right)?,
        _ if let Some(left) = millionths::read(left)
            && let Some(right) = millionths::read(right) =>
        {
            left.cmp(&right)
        }
        _ => {
            match (comparable(left).and_then(|left| Some((left, comparable(right)?))), left, right)
            {
                (Some((left, right)), ..) => left.cmp(&right),
                (None, Text(left), Text(right)) => left.cmp(right),
                (None, _, Text(_)) => Ordering::Less,
                (None, ..) => Ordering::Greater,
            }
        }
    })
}

/// Text whose order is that of the numbers. It has no space in it.
pub fn sortable(number: &BigDecimal) -> String {
    let number = number.normalized();
    let digits = number.as_bigint_and_scale().0.magnitude().to_string();
    match number.sign() {
        Sign::Minus => {
            let flipped: String =
                digits.bytes().map(|digit| char::from(b'9' - digit + b'0')).collect();
            format!("1{}{flipped}~", 5000 - magnitude(&number))
        }
        Sign::NoSign => "2".into(),
        Sign::Plus => format!("3{}{digits}", 5000 + magnitude(&number)),
    }
}

/// To 20 places, and more if the quotient is small. `None` for a division by zero.
pub fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> Option<BigDecimal> {
    if divisor.is_zero() {
        return None;
    }
    let places = QUOTIENT_DIGITS + (magnitude(divisor) - magnitude(dividend)).max(0);
    let (divisor, scale) = divisor.as_bigint_and_exponent();
    let (dividend, _) = dividend.with_scale(scale + places + 1).into_bigint_and_exponent();
    Some(
        BigDecimal::new(dividend / divisor, places + 1)
            .with_scale_round(places, RoundingMode::HalfUp),
    )
}
