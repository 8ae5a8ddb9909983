//! Reads numbers as statements and spreadsheets write them, and keeps their digits.

use bigdecimal::BigDecimal;
use errand_connector::text::ascii_form;
use serde_json::Number;

#[rustfmt::skip]
const CURRENCY_WORDS: [&str; 21] = [
    "kr", "kr.", "Kr", "Kr.", "zł", "Kč", "Ft", "Fr.", "lei", "Lei", "лв.", "руб.", "TL", "R", "RM",
    "Rp", "Rp.", "Rs", "Rs.", "円", "元",
];
/// Spellings of "no value". The last three mark a transaction with no date or balance yet.
const NOTHING: [&str; 10] =
    ["", "-", "--", "–", "—", "n/a", "null", "pending", "offen", "vorgemerkt"];
const CURRENCY_SIGNS: &str = "$¢£¤¥€₹₽₩₪₺₴₦₫₱฿￥￡＄";

/// A number with its sign and its currency taken off.
pub(super) struct Figure {
    pub written: Written,
    /// Digits and the marks between them, with `_` for a space or an apostrophe.
    body: String,
    exponent: Option<i16>,
}

/// What stands around a number's digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Positive,
    Negative,
    /// With a mark such as `CR`.
    Credit,
}

impl Figure {
    pub fn of(text: &str) -> Option<Self> {
        let text: String = text.chars().filter_map(ascii_form).collect();
        // A spreadsheet's mark of a number that is kept as text.
        let text = text.strip_prefix('\'').unwrap_or(&text);
        let first = text.find(|c: char| c.is_ascii_digit())?;
        let last = text.rfind(|c: char| c.is_ascii_digit())?;
        let (before, mut after) = (&text[..first], &text[last + 1..]);
        // In `.50` the point belongs to the number, and in `Fr.50` to the currency.
        let bare =
            before.strip_suffix(['.', ',']).filter(|rest| !rest.ends_with(char::is_alphabetic));
        let before = bare.unwrap_or(before);
        // `12,-` is twelve with no cents.
        if let Some(rest) = after.strip_prefix(['.', ',']) {
            after = rest.trim_start_matches('-');
        }
        let body = &text[before.len()..=last];
        let (body, exponent) = match body.split_once(['e', 'E']) {
            Some((body, exponent)) => (body, Some(exponent.parse().ok()?)),
            None => (body, None),
        };
        let body = body.replace([' ', '\''], "_");
        let is_sound = body.chars().all(|c| c.is_ascii_digit() || ".,_".contains(c));
        is_sound.then_some(Self { written: written(before, after)?, body, exponent })
    }

    pub fn is_zero(&self) -> bool {
        !self.body.contains(|c| matches!(c, '1'..='9'))
    }

    /// The number, if it is one where `mark` comes before the decimals.
    pub fn with_mark(&self, mark: char) -> Option<Number> {
        let (whole, decimals) = self.body.split_once(mark).unwrap_or((&self.body, ""));
        let groups: Vec<&str> = whole.split(['.', ',', '_']).collect();
        let is_grouped_well = match &groups[..] {
            [first, middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    // India groups by two, above the thousands.
                    && middle.iter().all(|group| (2..=3).contains(&group.len()))
                    && last.len() == 3
                    && whole.contains('_') != whole.contains(['.', ','])
                    && self.exponent.is_none()
            }
            _ => true,
        };
        if !is_grouped_well || !decimals.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = groups.concat();
        let digits = Some(digits.trim_start_matches('0')).filter(|digits| !digits.is_empty());
        let sign = if self.written == Written::Negative && !self.is_zero() { "-" } else { "" };
        let point = if decimals.is_empty() { "" } else { "." };
        let plain = format!("{sign}{}{point}{decimals}", digits.unwrap_or("0"));
        match self.exponent {
            None => plain.parse().ok(),
            // Written out, `1.23E+15` would have digits that the file has lost.
            Some(power) if !(-30..=decimals.len() as i64).contains(&power.into()) => {
                format!("{plain}e{power}").parse().ok()
            }
            Some(power) => format!("{plain}e{power}")
                .parse::<BigDecimal>()
                .ok()?
                .to_plain_string()
                .parse()
                .ok(),
        }
    }
}

/// Whether it stands for no value, as the dash of an accounting format does.
pub(super) fn is_nothing(text: &str) -> bool {
    let text = text.trim_matches(|c: char| c.is_whitespace() || CURRENCY_SIGNS.contains(c));
    NOTHING.iter().any(|nothing| nothing.eq_ignore_ascii_case(text))
}

/// `None` if what is around the digits is more than one sign and a currency.
fn written(before: &str, after: &str) -> Option<Written> {
    let around = format!("{before} {after}");
    let is_bracketed = before.contains('(') && after.contains(')');
    let signs: &[char] = if is_bracketed { &['-', '+', ' ', '(', ')'] } else { &['-', '+', ' '] };
    let mut found =
        vec![Written::Negative; around.matches('-').count() + usize::from(is_bracketed)];
    found.extend(around.matches('+').map(|_| Written::Positive));
    for word in around.split(signs).filter(|word| !word.is_empty()) {
        match word {
            "DR" | "Dr" | "dr" | "D" | "DB" | "DBT" | "DEB" | "S" => found.push(Written::Negative),
            "CR" | "Cr" | "cr" | "C" | "H" => found.push(Written::Credit),
            _ if is_currency(word) => {}
            _ => return None,
        }
    }
    (found.len() <= 1).then(|| found.pop().unwrap_or(Written::Positive))
}

/// Such as `€`, `US$`, `CHF` or `zł`.
pub(super) fn is_currency(word: &str) -> bool {
    let is_code = |code: &str| code.bytes().all(|byte| byte.is_ascii_uppercase());
    match word.strip_suffix(|c| CURRENCY_SIGNS.contains(c)) {
        Some(country) => country.len() <= 3 && is_code(country),
        None => (word.len() == 3 && is_code(word)) || CURRENCY_WORDS.contains(&word),
    }
}

/// Without the zeros at the end of its decimals.
pub(super) fn shortest(number: &str) -> &str {
    if number.contains('.') && !number.contains(['e', 'E']) {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}
