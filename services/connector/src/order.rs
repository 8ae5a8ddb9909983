//! One ordering for record versions and high-water marks.

use serde_json::Value;

/// Text that sorts bytewise as the value sorts by meaning: numbers and digit strings by size,
/// RFC 3339 times by instant, and anything else as text.
pub fn sortable(value: &Value) -> String {
    let text = crate::text::plain(value);
    if let Some(key) = decimal(&text) {
        return key;
    }
    let instant = text
        .parse::<jiff::Timestamp>()
        .ok()
        .and_then(|time| decimal(&time.as_nanosecond().to_string()));
    instant.unwrap_or_else(|| format!("t{}", text.replace('\0', "")))
}

/// Sign, then the position of the first digit, then the digits.
fn decimal(text: &str) -> Option<String> {
    const BIAS: i64 = 5_000_000_000;
    let (negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    if whole.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_start_matches('0');
    let magnitude =
        i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
    let key = format!("{:010}{}", BIAS + magnitude, significant.trim_end_matches('0'));
    Some(match (significant.is_empty(), negative) {
        (true, _) => "1".into(),
        (false, false) => format!("2{key}"),
        // Reversed digits, closed by a mark above every digit, put -1.25 before -1.2.
        (false, true) => format!(
            "0{}~",
            key.bytes().map(|digit| char::from(b'9' - (digit - b'0'))).collect::<String>()
        ),
    })
}
