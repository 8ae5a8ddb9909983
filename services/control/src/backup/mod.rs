//! A backup is a gzipped tar file, which is written and read in one pass. In order, it has:
//!
//! | Entry | Holds |
//! |---|---|
//! | `errand-backup.json` | A [`Label`] |
//! | `home/…` | The home's files |
//! | `database.json` | The migrations, tables and sequences |
//! | `database/TABLE/N` | Whole rows, in parts because tar needs each size beforehand |
//! | `rows.json` | How many rows each table has, which also marks the end |

mod create;
mod restore;
mod staging;

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

pub use self::create::create;
pub use self::restore::{Destination, restore};
use crate::counted;

/// Rises only when an Errand of today could misread the archive. A migration does not raise it.
const FORMAT: u32 = 1;
const LABEL: &str = "errand-backup.json";
const HOME: &str = "home";
const LAYOUT: &str = "database.json";
const ROWS: &str = "database";
const COUNTS: &str = "rows.json";

/// The entries of the home that a backup holds.
pub const HOME_ENTRIES: [&str; 12] = [
    STATE,
    "key",
    "key.next",
    "token",
    ".env",
    "errand.toml",
    "prices.json",
    "peers.json",
    "tls.pem",
    "agents",
    "domains",
    "connectors",
];
const STATE: &str = "state";
/// The rest of what Errand keeps in the home.
pub const NOT_BACKED_UP: [&str; 3] =
    ["postgres", errand_query::cache::FOLDER, errand_sandbox::BROWSER_FOLDER];

#[derive(Serialize, Deserialize)]
pub struct Label {
    format: u32,
    /// The release that made it.
    pub errand: String,
    pub taken_at: jiff::Timestamp,
}

#[derive(Serialize)]
pub struct Contents {
    #[serde(flatten)]
    pub label: Label,
    pub files: u64,
    pub rows: BTreeMap<String, u64>,
}

impl std::fmt::Display for Contents {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let rows = |table| self.rows.get(table).copied().unwrap_or(0);
        // Older backups have their runs in the table `runs`.
        let runs = counted(rows("run_data") + rows("runs"), "run");
        let records = counted(rows("records"), "record");
        write!(out, "{records}, {runs} and {}", counted(self.files, "file"))
    }
}

/// Whether a link at `path` in the home stays in its own connector's or agent's folder.
/// It may climb only at its start, so that no chain of such links gets any further.
fn stays_inside(path: &Path, target: &Path) -> bool {
    let climbs = target.components().take_while(|part| *part == Component::ParentDir).count();
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    climbs + 3 <= path.components().count() && target.components().skip(climbs).all(descends)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_link_may_not_leave_its_folder() {
        for (path, target, expected) in [
            ("connectors/a/bin/tool", "../lib/tool.js", true),
            ("connectors/a/README.md", "./SKILL.md", true),
            ("connectors/a/bin/tool", "../../b/auth/token", false),
            ("connectors/a/data", "up/../..", false),
            ("connectors/a/data", "/etc", false),
            ("connectors/a", "b", false),
            ("key", "token", false),
        ] {
            assert_eq!(super::stays_inside(path.as_ref(), target.as_ref()), expected, "{target}");
        }
    }
}
