//! Ordinary amounts as whole millionths, which is many times quicker than a `BigDecimal`.
//! Each function gives what its namesake in `number` would, or else `None`.

use std::fmt::Write;

use rusqlite::types::{Value, ValueRef};

pub const PLACES: u32 = 6;
const ONE: i128 = 10_i128.pow(PLACES);

/// Less than 10²⁵, so that no sum of them overflows.
pub fn read(value: ValueRef) -> Option<i128> {
    match value {
        ValueRef::Integer(integer) => Some(i128::from(integer) * ONE),
        // No two numbers of 15 digits have the same float.
        ValueRef::Real(real) if real.abs() < 1e9 => {
            let units = (real * 1e6 + 0.5_f64.copysign(real)) as i64;
            (units as f64 / 1e6 == real).then_some(units.into())
        }
        ValueRef::Text(text) => parse(text),
        _ => None,
    }
}

fn parse(text: &[u8]) -> Option<i128> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.len() > 18 || !unsigned.first()?.is_ascii_digit() {
        return None;
    }
    let (mut units, mut places) = (0_i64, None);
    for byte in unsigned {
        match (byte, places) {
            (b'0'..=b'9', _) => {
                units = units * 10 + i64::from(byte - b'0');
                places = places.map(|places: u32| places + 1);
            }
            (b'.', None) => places = Some(0),
            _ => return None,
        }
    }
    let units = i128::from(units) * 10_i128.pow(PLACES.checked_sub(places.unwrap_or(0))?);
    Some(if unsigned.len() < text.len() { -units } else { units })
}

/// `units` / 10^`places`, where `places` is at most 12.
pub fn store(units: i128, places: u32) -> Option<Value> {
    let (mut units, mut places) = (i64::try_from(units).ok()?, places);
    while places > 0 && units % 10 == 0 {
        (units, places) = (units / 10, places - 1);
    }
    if places == 0 {
        return Some(Value::Integer(units));
    }
    // Both are exact as floats, so their quotient is the float nearest to the number.
    (units.unsigned_abs() < 10_u64.pow(15))
        .then(|| Value::Real(units as f64 / 10_i64.pow(places) as f64))
}

/// With the number's own digits after ` #`, or its text after ` $`.
pub fn sortable(value: ValueRef) -> Option<String> {
    let units = i64::try_from(read(value)?).ok()?;
    let all = units.unsigned_abs().to_string();
    let (digits, magnitude) = (all.trim_end_matches('0'), all.len() as i64 - i64::from(PLACES));
    let mut key = String::with_capacity(48);
    if units < 0 {
        write!(key, "1{}", 5000 - magnitude).ok()?;
        key.extend(digits.bytes().map(|digit| char::from(b'9' - digit + b'0')));
        key.push('~');
    } else if units > 0 {
        write!(key, "3{}{digits}", 5000 + magnitude).ok()?;
    } else {
        key.push('2');
    }
    match value {
        ValueRef::Integer(integer) => write!(key, " #{integer}").ok()?,
        ValueRef::Real(real) => write!(key, " #{real}").ok()?,
        text => write!(key, " ${}", text.as_str().ok()?).ok()?,
    }
    Some(key)
}
