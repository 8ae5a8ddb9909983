//! Looks headers and words up in the skill's vocabulary.

use std::collections::HashMap;

use errand_connector::skill::{ColumnRole, Meaning, Vocabulary};

use crate::import::header::positions;

pub(super) struct Words {
    headers: Vec<(ColumnRole, Vec<String>)>,
    meanings: HashMap<String, Meaning>,
    /// The labels of balances that are several words long, and so are known by their start too.
    phrases: Vec<(String, Meaning)>,
    /// The lists whose words can be part of a longer text, or have another meaning as well.
    hints: Vec<(Meaning, Vec<String>)>,
}

/// A text that calls its row a balance or a total.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub meaning: Meaning,
    /// No payment would be described so, as one might be by "Balance" or "Opening balance fee".
    pub is_sure: bool,
}

impl Words {
    pub fn new(vocabulary: &Vocabulary) -> Self {
        let (meanings, phrases, hints) = Default::default();
        let mut all = Self { headers: vocabulary.headers.clone(), meanings, phrases, hints };
        for (meaning, words) in &vocabulary.words {
            let form = match meaning {
                Meaning::Repayment => Some(letters as fn(&str) -> String),
                Meaning::Income | Meaning::Owed | Meaning::Card => Some(spaced as _),
                _ => None,
            };
            if let Some(form) = form {
                all.hints.push((*meaning, words.iter().map(|word| form(word)).collect()));
                continue;
            }
            for word in words {
                if is_label(*meaning) && word.contains(' ') {
                    all.phrases.push((letters(word), *meaning));
                }
                all.meanings.insert(letters(word), *meaning);
            }
        }
        all
    }

    /// The columns whose headers name `role`, best first.
    pub fn named(&self, role: ColumnRole, names: &[String]) -> Vec<usize> {
        let headers = self.headers.iter().find(|(known, _)| *known == role);
        headers.map(|(_, headers)| positions(headers, names)).unwrap_or_default()
    }

    pub fn names(&self, role: ColumnRole, header: &str) -> bool {
        !self.named(role, &[header.into()]).is_empty()
    }

    pub fn meaning(&self, text: &str) -> Option<Meaning> {
        self.meanings.get(&letters(text)).copied()
    }

    /// Whether a mark such as `DR` means that money goes out, if it is known.
    pub fn goes_out(&self, mark: &str) -> Option<bool> {
        match self.meaning(mark) {
            Some(Meaning::Out) => Some(true),
            Some(Meaning::In) => Some(false),
            _ => None,
        }
    }

    pub fn label(&self, text: &str) -> Option<Label> {
        let text = letters(text);
        let phrases = self.phrases.iter().filter(|(phrase, _)| text.starts_with(phrase));
        if let Some((phrase, meaning)) = phrases.max_by_key(|(phrase, _)| phrase.len()) {
            return Some(Label { meaning: *meaning, is_sure: *phrase == text });
        }
        let meaning = self.meanings.get(&text).copied().filter(|meaning| is_label(*meaning))?;
        Some(Label { meaning, is_sure: matches!(meaning, Meaning::Opening | Meaning::Closing) })
    }

    pub fn is_void(&self, text: &str) -> bool {
        text.starts_with(char::is_alphabetic) && self.meaning(text) == Some(Meaning::Void)
    }

    /// As "Pending transactions", "Opérations en attente" and "Vorgemerkte Umsätze" do.
    pub fn mentions_void(&self, text: &str) -> bool {
        let words = Vec::from_iter(split(text));
        words.iter().any(|word| self.is_void(word) || self.is_void(word.trim_end_matches('e')))
            || words.windows(2).any(|pair| self.is_void(&pair.concat()))
    }

    /// Whether the text has a word or a phrase of `repayment`, `income`, `owed` or `card`.
    pub fn mentions(&self, meaning: Meaning, text: &str) -> bool {
        let text = if meaning == Meaning::Repayment { letters(text) } else { spaced(text) };
        let lists = self.hints.iter().filter(|(known, _)| *known == meaning);
        lists.flat_map(|(_, words)| words).any(|words| text.contains(words))
    }

    /// Whether it mentions income, or is no more than a word such as "Deposit".
    pub fn is_income(&self, text: &str) -> bool {
        self.mentions(Meaning::Income, text)
            || (split(text).nth(1).is_none() && self.mentions_way(false, text))
    }

    /// Whether the text has a word such as "withdrawal", or else such as "deposit". "Debit" does
    /// not count, since a direct debit may be what repays a card.
    pub fn mentions_way(&self, is_out: bool, text: &str) -> bool {
        split(text).any(|word| {
            word.chars().count() > 4
                && self.goes_out(word) == Some(is_out)
                && !self.mentions(Meaning::Card, word)
        })
    }
}

pub(super) fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
}

fn is_label(meaning: Meaning) -> bool {
    matches!(meaning, Meaning::Opening | Meaning::Closing | Meaning::Balance | Meaning::Total)
}

/// Its words in lower case, each between spaces, so that only whole words are found in it.
fn spaced(text: &str) -> String {
    format!(" {} ", Vec::from_iter(split(text)).join(" ").to_lowercase())
}

/// So that `S A L D O` and `Saldo 31.03.` are both `saldo`. A mark such as `-` stays itself.
pub(super) fn letters(text: &str) -> String {
    let letters = text.chars().filter(|c| c.is_alphabetic()).flat_map(char::to_lowercase);
    Some(String::from_iter(letters)).filter(|all| !all.is_empty()).unwrap_or_else(|| text.into())
}
