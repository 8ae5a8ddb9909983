//! `errand validate`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use errand_connector::{Diagnostic, Folder, Skill};
use jiff::Timestamp;
use serde_json::json;

use crate::exit::{self, SUCCESS, Status};
use crate::output::Output;
use crate::settings::Settings;

pub fn report(path: &Path, settings: &Settings, output: Output) -> Status {
    let path = find_folder(path, settings)?;
    let folder = Folder::read(&path, &settings.zone());
    let mut text = String::new();
    for diagnostic in &folder.diagnostics {
        writeln!(text, "{}", annotated(diagnostic, &path))?;
    }
    for (definition, ..) in &folder.skills {
        writeln!(text, "{}", outline(&definition.skill))?;
    }
    let errors = folder.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    let verdict = if folder.is_valid() { "valid" } else { "not valid" };
    write!(
        text,
        "{} is {verdict} (skills: {}, errors: {errors}, warnings: {}).",
        folder.id,
        folder.skills.len(),
        folder.diagnostics.len() - errors
    )?;
    output.show(&json!({ "connector": folder.id, "valid": folder.is_valid(), "diagnostics": folder.diagnostics }), text)?;
    if folder.is_valid() { SUCCESS } else { Ok(exit::INVALID.into()) }
}

/// A connector in the home can be named instead of its path.
pub fn find_folder(path: &Path, settings: &Settings) -> anyhow::Result<PathBuf> {
    let found = [path.to_owned(), settings.home.join("connectors").join(path)]
        .into_iter()
        .find(|path| path.is_dir())
        .ok_or_else(|| {
            exit::invalid(format_args!(
                "{} is not a folder; give the connector's folder, the one that holds skills/",
                path.display()
            ))
        })?;
    Ok(if found.file_name().is_some() { found } else { found.canonicalize()? })
}

/// The diagnostic, and under it the line that it is about.
fn annotated(diagnostic: &Diagnostic, folder: &Path) -> String {
    let heading = format!(
        "{}[{}]: {diagnostic}",
        if diagnostic.is_error() { "error" } else { "warning" },
        diagnostic.code
    );
    let quote = diagnostic.line.and_then(|line| {
        let source = errand_connector::read_text(&folder.join(&diagnostic.file)).ok()?;
        Some(format!(
            "\n{line:>5} | {}",
            errand_connector::text::excerpt(source.lines().nth(line.checked_sub(1)?)?, 120)
        ))
    });
    heading + &quote.unwrap_or_default()
}

fn outline(skill: &Skill) -> String {
    let firings =
        std::iter::successors(skill.next_firing(Timestamp::now()), |time| skill.next_firing(*time))
            .take(3);
    let times: Vec<String> = firings.map(|time| super::schedule::in_zone(time, skill)).collect();
    let next =
        if times.is_empty() { String::new() } else { format!("; next at {}", times.join(", ")) };
    format!(
        "ok: {} ({}{next})",
        skill.id,
        skill.runner.as_ref().map_or("guidance", |runner| runner.name())
    )
}
