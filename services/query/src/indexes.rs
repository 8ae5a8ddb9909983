//! The indexes of a table's storage, and which of them a query gets.
//!
//! An index can change the order of a result, and what other queries have made must not. So each
//! is partial, on a condition that is always true, and only a view with that condition can use it.
//!
//! - Key indexes go to a query that compares a key, whether or not the table is cached.
//! - A scan index is only in the cache. It has the columns of one scan, in the order of its groups
//!   and then of the table, so it gives the same answer with no sort and less to read.

use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

use crate::fields::Column;
use crate::storage::Storage;
use crate::usage::Usage;

/// A smaller table is neither indexed nor cached.
pub const FEWEST_ROWS: i64 = 1000;
const MOST_SCANS: usize = 8;
/// For each row, on average.
const WIDEST_SCAN: i64 = 256;

#[derive(Serialize, Deserialize)]
pub struct ScanIndex {
    number: u64,
    groups: Vec<String>,
    columns: Vec<String>,
    /// False if it could not be made, so that it is not tried again.
    is_made: bool,
}

impl ScanIndex {
    fn serves(&self, wanted: &Self) -> bool {
        self.groups == wanted.groups && wanted.columns.iter().all(|c| self.columns.contains(c))
    }

    fn part(&self) -> String {
        format!("scan {}", self.number)
    }
}

pub fn is_by_key(storage: &Storage, columns: &[Column], usage: &Usage) -> bool {
    let (fields, key) = (&storage.fields, storage.fields.key());
    let mut names = columns.iter().filter(|column| Some(column.field) == key).map(|c| &c.name);
    fields.keyed_rows >= FEWEST_ROWS
        && (usage.compares("_key") || names.any(|name| usage.compares(name)))
}

/// What follows the table's name in the view that a query gets.
pub fn gate(storage: &Storage, columns: &[Column], usage: &Usage) -> String {
    if is_by_key(storage, columns, usage) {
        let conditions: Vec<String> = key_columns(storage).map(|key| condition(&key)).collect();
        return format!("WHERE {}", conditions.join(" AND "));
    }
    let made = || storage.scans.iter().filter(|index| index.is_made);
    match scan_for(storage, columns, usage).and_then(|scan| made().find(|i| i.serves(&scan))) {
        Some(index) => {
            let part = index.part();
            format!("INDEXED BY \"{}\" WHERE {}", storage.name(&part), condition(&part))
        }
        None => String::new(),
    }
}

/// Makes those that are missing.
pub fn index_keys(database: &Connection, storage: &Storage) -> Result<()> {
    for key in key_columns(storage).filter(|_| storage.fields.keyed_rows >= FEWEST_ROWS) {
        // The second is for a comparison with a number, which text can equal too.
        for term in [key.clone(), format!("_loosely({key})")] {
            // Only a comparison implies the last part. Without it, scans would go through here too.
            let only = format!("{} AND {term} IS NOT NULL", condition(&key));
            create(database, storage, &term, &term, &only)?;
        }
    }
    Ok(())
}

/// The scan index that a query could use, if the storage has never tried to make it.
pub fn missing_scan(storage: &Storage, usage: &Usage) -> Option<ScanIndex> {
    let wanted = scan_for(storage, &storage.fields.columns(), usage)?;
    let is_tried = |index: &ScanIndex| {
        index.serves(&wanted) && (index.is_made || index.columns == wanted.columns)
    };
    (!storage.scans.iter().any(is_tried)).then_some(wanted)
}

pub fn make_scan(database: &Connection, storage: &Storage, index: &ScanIndex) -> Result<()> {
    let groups: String = index.groups.iter().map(|term| format!("{term}, ")).collect();
    let rest: String = index.columns.iter().map(|column| format!(", {column}")).collect();
    let (part, terms) = (index.part(), format!("{groups}_file, _position, _body{rest}"));
    create(database, storage, &part, &terms, &condition(&part))
}

/// Adds it to the storage's list, in place of the oldest if that is full.
pub fn list_scan(
    database: &Connection,
    storage: &mut Storage,
    index: ScanIndex,
    is_made: bool,
) -> Result<()> {
    storage.scans.push(ScanIndex { is_made, ..index });
    if storage.scans.len() > MOST_SCANS {
        let oldest = storage.scans.remove(0).part();
        database.execute_batch(&format!("DROP INDEX IF EXISTS {}", storage.path(&oldest)))?;
    }
    Ok(())
}

fn scan_for(storage: &Storage, columns: &[Column], usage: &Usage) -> Option<ScanIndex> {
    if !usage.is_scan() || is_by_key(storage, columns, usage) {
        return None;
    }
    let is_used = |column: &&Column| usage.names.contains(&column.name.to_ascii_lowercase());
    let used = || columns.iter().filter(is_used).map(|column| column.field);
    let bytes: i64 = used().map(|field| storage.fields.all[field].bytes).sum();
    let key = usage.names.contains("_key").then(|| "_key".to_owned());
    (bytes <= WIDEST_SCAN * storage.fields.rows).then(|| ScanIndex {
        number: storage.scans.last().map_or(0, |index| index.number + 1),
        groups: usage.groups(columns).unwrap_or_default(),
        columns: used().map(|field| format!("c{field}")).chain(key).collect(),
        is_made: false,
    })
}

fn key_columns(storage: &Storage) -> impl Iterator<Item = String> {
    let field = storage.fields.key().map(|field| format!("c{field}"));
    std::iter::once("_key".to_owned()).chain(field)
}

/// No file has such a path.
fn condition(gate: &str) -> String {
    format!("_file <> '#{gate}'")
}

fn create(
    database: &Connection,
    storage: &Storage,
    part: &str,
    terms: &str,
    only: &str,
) -> Result<()> {
    database.execute_batch(&format!(
        "CREATE INDEX IF NOT EXISTS {} ON \"{}\" ({terms}) WHERE {only}",
        storage.path(part),
        storage.name("rows"),
    ))
}
