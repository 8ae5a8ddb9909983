//! Renders a day's audit entries as a connector's file under `_log/`.

use std::fmt::{self, Write};

use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::Value;
use sqlx::FromRow;

use crate::{MirrorFile, Result, RunId, Store, Time};

/// By position, since a busy day has millions.
#[derive(sqlx::FromRow)]
struct Entry<'r>(Time, &'r str, &'r str, &'r str, RunId, Option<&'r str>, Option<&'r str>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Detail {
    hosts: Value,
    error: Value,
}

impl Store {
    /// Gives `take` the text of each entry past `after`, until it returns false.
    pub async fn render_log(
        &self,
        file: &MirrorFile,
        after: i64,
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        // The limit is there for the planner, as in `pieces`.
        let mut rows = sqlx::query(
            "SELECT at, concat(connector, '@' || nullif(instance, ''), '/' || nullif(skill, '')),
                event, actor, run, detail, writes
            FROM audit WHERE id > $1 AND id <= $2 AND connector = $3 AND run IS NOT NULL
                AND date_bin('1 day', at, 'epoch') = (
                    SELECT to_date($4, '\"_log/\"YYYY-MM-DD\".md\"')::timestamp AT TIME ZONE 'UTC')
            ORDER BY id LIMIT (SELECT NULL::bigint)",
        )
        .bind(after.max(file.first_position - 1))
        .bind(file.last_position)
        .bind(&file.instance.connector)
        .bind(&file.path)
        .fetch(self.pool());
        let mut text = String::new();
        while let Some(row) = rows.try_next().await? {
            text.clear();
            if write_entry(Entry::from_row(&row)?, &mut text).is_err() || !take(text.as_bytes()) {
                break;
            }
        }
        Ok(())
    }
}

fn write_entry(entry: Entry, out: &mut String) -> fmt::Result {
    let Entry(at, subject, event, actor, run, detail, writes) = entry;
    let detail: Detail =
        detail.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let writes = super::entries::parse(writes);
    let mark = match event {
        "succeeded" => "✓ ",
        "failed" | "uncertain" => "✗ ",
        _ => "",
    };
    let time = jiff::tz::Offset::UTC.to_datetime(at.0).time();
    writeln!(out, "\n## {time:.0}  ·  {subject}  ·  {mark}{event}")?;
    writeln!(out, "- run: {run}, by {}", code(actor))?;
    if !writes.is_null() {
        writeln!(
            out,
            "- records: {} added, {} updated, {} removed",
            writes["added"], writes["updated"], writes["removed"]
        )?;
    }
    for (label, value) in
        [("outputs", &writes["files"]), ("hosts", &detail.hosts), ("error", &detail.error)]
    {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let items: Vec<String> = items.iter().filter_map(Value::as_str).map(code).collect();
        if !items.is_empty() {
            writeln!(out, "- {label}: {}", items.join(", "))?;
        }
    }
    Ok(())
}

/// As a code span, so that a name from a provider is never taken for markup.
fn code(text: &str) -> String {
    format!("`{}`", text.replace('`', "'").replace(char::is_control, " "))
}
