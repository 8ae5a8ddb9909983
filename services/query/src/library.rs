//! The data tools of a model. Each gives bounded text, and says how to get the rest.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use errand_connector::nearest;
use errand_connector::text::excerpt;
use serde_json::Value;

use crate::catalog::{Entry, SAMPLE};
use crate::paths::{self, content, files, own_path};
use crate::scope::Member;
use crate::table::MOST_FILES;
use crate::{Engine, Sink, Source, Sources, TableSummary};

/// In bytes, and so at most as many characters.
const PAGE: usize = 20_000;
const LONGEST_CELL: usize = 4000;
const FILES_LISTED: usize = 150;
const FILES_CITED: usize = 24;

/// One run's view of its data.
pub struct Library {
    engine: Engine,
    used: Mutex<BTreeSet<String>>,
}

impl Library {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { engine: Engine::new(source), used: Mutex::default() }
    }

    /// The tables of `others` are in schemas, and their paths start with the connector's name.
    pub fn across(own: Option<Arc<dyn Source>>, others: Arc<dyn Sources>) -> Self {
        Self { engine: Engine::across(own, others), used: Mutex::default() }
    }

    /// The tables whose names, and the files whose paths, start with `prefix`.
    pub async fn overview(&self, prefix: &str) -> Result<String, String> {
        let members = self.engine.scope.members().await?;
        let (tables, files) =
            (self.list_tables(prefix).await?, list_files(&members, prefix).await?);
        let is_own = |member: &Member| member.name.is_empty();
        let is_all = |member: &Member| own_path(member, prefix) == own_path(member, "");
        Ok(match (tables + &files, &members[..]) {
            (text, _) if !text.is_empty() => text,
            (_, [only]) if is_own(only) && is_all(only) => "This connector has no data yet.".into(),
            _ if prefix.is_empty() => "There is no data that you may read yet.".into(),
            _ => format!(
                "No table or file starts with `{}`. An empty prefix lists them all.",
                excerpt(prefix, 200)
            ),
        })
    }

    async fn list_tables(&self, prefix: &str) -> Result<String, String> {
        let (all, mut text) = (self.engine.scope.entries().await?, String::new());
        let mut entries = all.iter().filter(|entry| is_under(entry, prefix));
        while text.len() < PAGE * 2 / 5
            && let Some(entry) = entries.next()
        {
            text += &describe(&entry.summary().await?);
        }
        let rest: Vec<String> = entries.map(Entry::in_sql).collect();
        if !rest.is_empty() {
            text += &format!(
                "{} more tables; give a name as the prefix to see its columns: {}\n",
                rest.len(),
                excerpt(&rest.join(", "), 1500)
            );
        }
        Ok(if text.is_empty() {
            text
        } else {
            format!(
                "Tables (SQLite's SQL, with exact decimals). Each also has _file, _key and \
                _record, the whole record as JSON. Columns are from the first {SAMPLE} \
                rows.\n{text}\n"
            )
        })
    }

    /// A page of a file's text, from byte `offset`.
    pub async fn read(&self, path: &str, offset: u64) -> Result<String, String> {
        let members = self.engine.scope.members().await?;
        let (mut page, mut seen) = (Vec::new(), 0);
        let mut take = |piece: &[u8]| {
            let skipped = offset.saturating_sub(seen).min(piece.len() as u64) as usize;
            page.extend(piece[skipped..].iter().take(PAGE + 1 - page.len()));
            seen += piece.len() as u64;
            page.len() <= PAGE
        };
        let (path, is_found) = content(&members, path, &mut take).await?;
        if !is_found {
            let files = files(&members, "", FILES_LISTED).await?;
            let advice = nearest(&path, files.iter().map(|file| file.path.as_str()));
            return Err(format!("there is no file `{}`. {advice}", excerpt(&path, 200)));
        }
        if offset > seen {
            return Err(format!("{path} has only {seen} bytes; give a smaller offset"));
        }
        self.note([path.clone()]);
        let has_more = page.len() > PAGE;
        // An offset may point into a character.
        let start =
            page.iter().take(3).take_while(|byte| offset > 0 && **byte & 0xc0 == 0x80).count();
        let Some(text) = text_of(&page[start..page.len().min(PAGE)], has_more) else {
            return Ok(format!("{path} is binary, or not UTF-8, so it cannot be shown as text."));
        };
        Ok(match text {
            "" if offset == 0 => format!("{path} is empty."),
            "" => format!("{path} ends here."),
            text if has_more => format!(
                "{text}\n[The file goes on. Read it with offset {}.]",
                offset + (start + text.len()) as u64
            ),
            text => text.into(),
        })
    }

    /// The start of a file, or all of it. Nothing if there is no such file.
    pub async fn bytes(&self, path: &str, most: usize) -> Result<Vec<u8>, String> {
        let (members, mut bytes) = (self.engine.scope.members().await?, Vec::new());
        let mut take = |piece: &[u8]| {
            bytes.extend(piece.iter().take(most - bytes.len()));
            bytes.len() < most
        };
        if let (path, true) = content(&members, path, &mut take).await? {
            self.note([path]);
        }
        Ok(bytes)
    }

    pub async fn query(&self, sql: &str) -> Result<String, String> {
        let (Page { mut text, shown, total, has_cut_cell }, files) =
            self.engine.query(sql, Page::default()).await?;
        text += &match total {
            1 if shown == 1 => "1 row.".into(),
            _ if shown == total => format!("{total} rows."),
            _ => format!(
                "The first {shown} of {total} rows. Aggregate, select fewer columns, or read on \
                with LIMIT and OFFSET."
            ),
        };
        if has_cut_cell {
            text += " Values that end in … were cut; read on with substr().";
        }
        if !files.is_empty() {
            let cited: Vec<&str> = files.iter().take(FILES_CITED).map(String::as_str).collect();
            let more = if files.len() > FILES_CITED {
                " and more; select _file to see which hold these rows"
            } else {
                ""
            };
            text += &format!("\nFrom {}{more}", excerpt(&cited.join(", "), 1500));
        }
        self.note(files);
        Ok(text)
    }

    /// The files that `read` and `query` have touched, by path.
    pub fn files_used(&self) -> Vec<String> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    pub fn tables_used(&self) -> Vec<String> {
        self.engine.tables_used()
    }

    fn note(&self, files: impl IntoIterator<Item = String>) {
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let room = MOST_FILES.saturating_sub(used.len());
        let new: Vec<String> =
            files.into_iter().filter(|file| !used.contains(file)).take(room).collect();
        used.extend(new);
    }
}

fn is_under(entry: &Entry, prefix: &str) -> bool {
    let Entry { member, origin, .. } = entry;
    let by_path = paths::prefix_in(member, prefix)
        .is_some_and(|path| path == own_path(member, "") || origin.starts_with(&path));
    let names = match member.name.as_str() {
        "" => [entry.name().into(), origin.clone(), entry.in_sql()],
        schema => [format!("{schema}.{origin}"), format!("{schema}/{origin}"), entry.in_sql()],
    };
    by_path || names.iter().any(|name| name.starts_with(prefix))
}

async fn list_files(members: &[Member], prefix: &str) -> Result<String, String> {
    let mut text = String::new();
    for (index, file) in files(members, prefix, FILES_LISTED + 1).await?.iter().enumerate() {
        if index == FILES_LISTED || text.len() > PAGE / 4 {
            text += &format!(
                "More files follow, from {}; give a longer prefix to see them.\n",
                file.path
            );
            break;
        }
        text += &format!("{} ({} bytes)\n", file.path, file.bytes);
    }
    Ok(if text.is_empty() { text } else { format!("Files\n{text}") })
}

fn describe(TableSummary { table, rows, columns, error }: &TableSummary) -> String {
    let mut text =
        format!("{table}: {}\n", error.clone().unwrap_or_else(|| format!("{rows} rows")));
    for (index, column) in columns.iter().enumerate() {
        if text.len() > PAGE / 4 {
            let more = columns.len() - index;
            return text
                + &format!(
                    "  and {more} more: SELECT DISTINCT j.key FROM {table}, json_each(_record) j\n"
                );
        }
        text += format!("  {} ({}) {}", column.name, column.r#type, column.example).trim_end();
        text += "\n";
    }
    text
}

/// `None` for binary. A page that is cut ends with a whole line, unless its lines are very long.
fn text_of(page: &[u8], is_cut: bool) -> Option<&str> {
    let text = match str::from_utf8(page) {
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&page[..error.valid_up_to()])
        }
        text => text,
    };
    let text = text.ok().filter(|text| !text.contains('\0'))?;
    Some(text.rfind('\n').filter(|end| is_cut && *end > PAGE / 2).map_or(text, |end| &text[..=end]))
}

/// A result as one JSON array a line, under a line of names.
#[derive(Default)]
struct Page {
    text: String,
    shown: u64,
    total: u64,
    has_cut_cell: bool,
}

impl Sink for Page {
    fn columns(&mut self, names: Vec<String>) -> std::io::Result<()> {
        self.text = format!("{}\n", excerpt(&Value::from(names).to_string(), PAGE / 4));
        Ok(())
    }

    fn row(&mut self, cells: Vec<Value>) -> std::io::Result<()> {
        self.total += 1;
        if self.shown + 1 < self.total {
            return Ok(());
        }
        let whole: Vec<String> = cells.iter().map(Value::to_string).collect();
        let cut: Vec<_> = whole.iter().map(|cell| excerpt(cell, LONGEST_CELL)).collect();
        let line = format!("[{}]\n", cut.join(","));
        if self.text.len() + line.len() <= PAGE - 1000 {
            self.has_cut_cell |= cut.iter().zip(&whole).any(|(cut, whole)| cut != whole);
            self.text += &line;
            self.shown += 1;
        }
        Ok(())
    }
}
