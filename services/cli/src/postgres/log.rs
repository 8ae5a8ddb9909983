//! The log that the keeper and Postgres append to.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

const ROTATE_AT_BYTES: u64 = 1 << 20;
const TAIL_LINES: usize = 12;

pub fn open(path: &Path) -> Result<File> {
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Copies and truncates, because Postgres keeps the file open.
pub fn rotate_if_large(path: &Path) {
    if let Ok(log) = open(path)
        && log.metadata().is_ok_and(|metadata| metadata.len() > ROTATE_AT_BYTES)
    {
        // On a full disk the copy fails, and truncating matters all the more.
        let _ = fs::copy(path, path.with_extension("log.old"));
        let _ = log.set_len(0);
    }
}

/// The last lines written after `offset`, indented to go under an error message.
pub fn tail(path: &Path, offset: u64) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(bytes.get(offset as usize..).unwrap_or(&bytes));
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].iter().flat_map(|line| ["\n  ", line]).collect()
}
