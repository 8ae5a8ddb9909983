//! The secrets that a run has seen, and the two strictnesses with which they are taken out.

use errand_egress::Redactor;

/// Variables with these endings name something rather than unlock it.
const IDENTIFIERS: [&str; 10] =
    ["ID", "USER", "USERNAME", "LOGIN", "EMAIL", "ACCOUNT", "HOST", "DOMAIN", "REGION", "ENV"];
const SHORTEST_IN_DATA: usize = 8;

#[derive(Default)]
pub struct Secrets {
    /// For errors and logs: every credential.
    pub in_messages: Redactor,
    /// For records and results, which must otherwise stay as they came. It leaves out identifiers
    /// and short values, which real data is full of.
    pub in_data: Redactor,
}

impl Secrets {
    pub fn add(&self, name: &str, value: &str) {
        self.in_messages.add(value);
        let ending = name.rsplit('_').next().unwrap_or(name);
        let is_identifier = IDENTIFIERS.contains(&ending) && !name.contains("SESSION");
        if !is_identifier && value.trim().len() >= SHORTEST_IN_DATA {
            self.in_data.add(value);
        }
    }

    /// The start of something that a provider or a program said, safe to show.
    pub fn excerpt(&self, bytes: &[u8]) -> String {
        // Redacted before it is cut, so that no secret is left half shown.
        let text =
            self.in_messages.text(&String::from_utf8_lossy(&bytes[..bytes.len().min(64 << 10)]));
        let words: Vec<&str> = text
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty())
            .collect();
        errand_connector::text::excerpt(&words.join(" "), 500).into_owned()
    }
}
