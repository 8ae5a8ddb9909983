//! A skill as it travels from its folder to a worker: source text, versioned by its content.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::skill::Budget;
use crate::{Diagnostic, Invalid, Manifest, Skill, text};

/// Everything needed to read a skill again, anywhere.
#[derive(Debug, Clone)]
pub struct Source {
    pub connector: String,
    pub manifest: String,
    /// The skill file's path in the folder.
    pub file: String,
    pub text: String,
    /// The zone for a skill that names none, so that every process uses the publisher's.
    pub timezone: String,
}

/// A file beside a `SKILL.md`.
#[derive(Debug, Clone)]
pub struct Script {
    pub path: String,
    pub executable: bool,
    pub content: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Definition {
    pub version: String,
    pub manifest: Arc<Manifest>,
    pub skill: Skill,
}

impl Definition {
    /// The limits on one run: for each, the stricter of the skill's and the connector's.
    pub fn run_budget(&self) -> Budget {
        self.skill.budget.within(self.manifest.budget)
    }
}

impl Source {
    pub fn version(&self, scripts: &[Script]) -> String {
        let mut hash = Sha256::new();
        let texts = [&self.connector, &self.manifest, &self.file, &self.text, &self.timezone]
            .map(|text| text.as_bytes());
        let files = scripts.iter().flat_map(|script| {
            [script.path.as_bytes(), if script.executable { b"x" } else { b"-" }, &script.content]
        });
        for part in texts.into_iter().chain(files) {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hex::encode(&hash.finalize()[..10])
    }

    /// Reads a source that was published as `version`.
    pub fn parse(&self, version: &str) -> Result<Definition, Invalid> {
        let first_error = |diagnostics: Vec<Diagnostic>| {
            Invalid(
                diagnostics
                    .iter()
                    .find(|found| found.is_error())
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            )
        };
        let (manifest, diagnostics) = Manifest::parse(&self.connector, &self.manifest);
        let manifest = manifest.ok_or_else(|| first_error(diagnostics))?;
        let zone = text::time_zone(&self.timezone).map_err(Invalid)?;
        let (skill, diagnostics) = Skill::parse(&self.file, &self.text, &manifest, &zone);
        let skill = skill.ok_or_else(|| first_error(diagnostics))?;
        Ok(Definition { version: version.to_owned(), manifest: manifest.into(), skill })
    }
}
