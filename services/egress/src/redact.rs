//! Takes secrets out of text, in the encodings that an echo of them is likely to have.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::Regex;
use serde_json::Value;

const MARK: &str = "[redacted]";
/// Anything shorter would redact ordinary text.
const SHORTEST: usize = 4;
/// Longer secrets are matched piece by piece.
const PIECE_CHARS: usize = 256;

#[derive(Default)]
pub struct Redactor(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each piece of a secret, with the name of its credential.
    secrets: BTreeMap<String, String>,
    /// Built on first use, since most runs never need it.
    patterns: Option<Arc<[(Regex, String)]>>,
    replaced: BTreeSet<String>,
}

impl Redactor {
    pub fn add(&self, secret: &str) {
        self.add_if("", secret, |_, _| true);
    }

    /// Adds those parts of the credential `name` that `is_secret` accepts. It is given the whole
    /// under `name`, each value of a JSON file under its key, and each line under no name.
    pub fn add_if(&self, name: &str, secret: &str, is_secret: impl Fn(&str, &str) -> bool) {
        let secret = secret.trim();
        let json = serde_json::from_str(secret).unwrap_or_default();
        let parts = parts(name, secret, &json).filter(|(name, part)| is_secret(name, part));
        let mut state = self.state();
        for piece in parts.flat_map(|(_, part)| pieces(part)) {
            if piece.len() >= SHORTEST && state.secrets.insert(piece, name.into()).is_none() {
                state.patterns = None;
            }
        }
    }

    /// The names of the credentials that have been replaced since the last call.
    pub fn take_replaced(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.state().replaced)
    }

    pub fn is_empty(&self) -> bool {
        self.state().secrets.is_empty()
    }

    pub fn finds(&self, text: &str) -> bool {
        self.patterns().iter().any(|(pattern, _)| pattern.is_match(text))
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = Cow::Borrowed(text);
        for (pattern, name) in self.patterns().iter() {
            if let Cow::Owned(redacted) = pattern.replace_all(&text, MARK) {
                text = redacted.into();
                self.state().replaced.insert(name.clone());
            }
        }
        text.into_owned()
    }

    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if self.text(number.as_str()) != number.as_str() => MARK.into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
            }
            other => other.clone(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn patterns(&self) -> Arc<[(Regex, String)]> {
        let State { secrets, patterns, .. } = &mut *self.state();
        let build = || {
            // Longest first, so that a secret that contains another is redacted whole.
            let mut secrets: Vec<_> = secrets.iter().collect();
            secrets.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
            secrets.into_iter().map(|(secret, name)| (pattern(secret), name.clone())).collect()
        };
        patterns.get_or_insert_with(build).clone()
    }
}

/// A file of JSON or of several lines can leak one value or line at a time.
fn parts<'s>(
    name: &'s str,
    secret: &'s str,
    json: &'s Value,
) -> impl Iterator<Item = (&'s str, &'s str)> {
    const SHORTEST_INNER: usize = 16;
    fn leaves<'s>(key: &'s str, value: &'s Value) -> Vec<(&'s str, &'s str)> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| leaves(key, item)).collect(),
            Value::Object(fields) => {
                fields.iter().flat_map(|(key, value)| leaves(key, value)).collect()
            }
            other => other.as_str().map(|text| (key, text)).into_iter().collect(),
        }
    }
    let lines = |(name, text): (&'s str, &'s str)| {
        text.lines().map(move |line| (if line == text { name } else { "" }, line.trim()))
    };
    let inner = leaves(name, json).into_iter().chain([(name, secret)]).flat_map(lines);
    inner.filter(|(_, text)| text.len() >= SHORTEST_INNER).chain([(name, secret)])
}

fn pieces(text: &str) -> Vec<String> {
    let chars: Vec<char> = text.chars().collect();
    let size = chars.len().div_ceil(chars.len().div_ceil(PIECE_CHARS).max(1)).max(1);
    chars.chunks(size).map(String::from_iter).collect()
}

fn pattern(secret: &str) -> Regex {
    let spell = |text: &str| text.chars().map(spellings).collect::<String>();
    let mut forms = vec![spell(secret), hex::encode(secret), hex::encode_upper(secret)];
    // Inside longer base64 a secret can start at any of three offsets. The characters at its
    // edges depend on its neighbours, so only those between are matched.
    for offset in 0..3 {
        let encoded =
            BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], secret.as_bytes()].concat());
        let core = &encoded[(offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6];
        if core.len() > SHORTEST + 1 {
            forms.extend([spell(core), core.replace('+', "-").replace('/', "_")]);
        }
    }
    Regex::new(&forms.join("|")).expect("a piece is short, and every character of it is escaped")
}

/// One character as itself, or percent-, JSON- or HTML-escaped.
fn spellings(c: char) -> String {
    if c.is_ascii_alphanumeric() {
        return c.into();
    }
    let percent: String = c.to_string().bytes().map(|byte| format!("%(?:25)?{byte:02x}")).collect();
    let unicode: String =
        c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!(r"\\+u{unit:04x}")).collect();
    let named = match c {
        ' ' => r"|\+",
        '\n' => r"|\\+n",
        '\r' => r"|\\+r",
        '\t' => r"|\\+t",
        '\x08' => r"|\\+b",
        '\x0c' => r"|\\+f",
        '&' | '<' | '>' | '"' | '\'' => "|&(?:amp|lt|gt|quot|apos);",
        _ => "",
    };
    let code = u32::from(c);
    format!(r"(?:(?i-u:{percent}|{unicode}|&#x0*{code:x};|&#0*{code};){named}|\\*\x{{{code:x}}})")
}

/// Whether it is anything but words and numbers, joined as in a name, a date, a mail address or a
/// URL that has no login.
pub fn looks_random(value: &str) -> bool {
    const LONGEST_WORD: usize = 20;
    const MOST_WORDS_JOINED: usize = 3;
    let is_ordinary = |part: &str| {
        let chars: Vec<char> = part.chars().collect();
        let is_same_word = |a: &char, b: &char| {
            a.is_numeric() == b.is_numeric() && !(a.is_lowercase() && b.is_uppercase())
        };
        let words: Vec<&[char]> = chars.chunk_by(is_same_word).collect();
        chars.iter().all(|c| c.is_alphanumeric())
            && words.len() <= MOST_WORDS_JOINED
            && words.iter().all(|word| word.len() <= LONGEST_WORD)
    };
    let has_login = value.contains("://") && value.contains('@');
    let mut parts = value.trim_start_matches('+').split([' ', '-', '_', '.', ',', '/', ':', '@']);
    has_login || !parts.all(is_ordinary)
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

    use super::*;

    #[test]
    fn a_secret_is_found_in_common_encodings() {
        let secret = "k+test/1 é&~~~?";
        let redactor = Redactor::default();
        redactor.add(secret);
        let mut echoes = vec![
            secret.to_owned(),
            "k%2Btest%2F1%20%C3%A9%26~~~%3F".into(),
            "k%2btest/1+%c3%a9%26%7E%7E%7E%3f".into(),
            "k%252Btest%252F1%2520%25C3%25A9%2526~~~%253F".into(),
            r"k\u002Btest\/1 \u00e9\u0026~~~?".into(),
            "k&#43;test&#x2F;1 é&amp;~~~?".into(),
            hex::encode(secret),
        ];
        for user in ["", "a:", "ab:", "abc:"] {
            echoes.extend([
                BASE64_STANDARD.encode(format!("{user}{secret}")),
                BASE64_URL_SAFE.encode(format!("{user}{secret}!")),
            ]);
        }
        for echo in echoes {
            let redacted = redactor.text(&format!("<{echo}>"));
            assert!(
                redacted.contains(MARK) && redacted.len() <= MARK.len() + 14,
                "{echo} became {redacted}"
            );
        }
        assert_eq!(redactor.text("k+test is fine"), "k+test is fine");
    }

    #[test]
    fn a_secret_is_found_however_json_escapes_its_characters() {
        for c in '\0'..=' ' {
            let (secret, redactor) = (format!("ab{c}cd"), Redactor::default());
            redactor.add(&secret);
            assert_eq!(redactor.text(&Value::from(secret).to_string()), r#""[redacted]""#);
        }
    }

    #[test]
    fn values_inside_a_json_credential_are_secrets_too() {
        let redactor = Redactor::default();
        redactor.add(r#"{"kind": "user", "token": "0123456789abcdefgh"}"#);
        let value =
            serde_json::json!({"kind": "user", "echo": ["Bearer 0123456789abcdefgh"], "n": 1});
        assert_eq!(
            redactor.value(&value),
            serde_json::json!({"kind": "user", "echo": ["Bearer [redacted]"], "n": 1})
        );
    }
}
