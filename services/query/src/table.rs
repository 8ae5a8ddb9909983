//! Puts records into SQLite, and gives selected values back as they were written.
//!
//! Rows go into a table named `#0`, `#1` and so on, which gains columns as fields appear. Queries
//! see a view of it. Each column's declared type is a label, by which a result names its origin.

use std::collections::BTreeSet;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension, Statement, params_from_iter};
use serde_json::Value as Json;

use crate::catalog::Entry;
use crate::shape::{BUILT_IN, Shape, quoted};
use crate::{Error, Record, number};

/// How many of its files a table remembers.
pub const MOST_FILES: usize = 200;

/// Numbers such as `1.10`, whose written form differs from how their value prints.
pub const SPELLINGS: &str = "CREATE TABLE \"#spellings\" (label, digits, spelling, PRIMARY KEY \
    (label, digits)) WITHOUT ROWID";

pub struct Table {
    pub id: String,
    /// What goes before the paths of its files.
    pub root: String,
    pub storage: String,
    pub shape: Shape,
    pub files: BTreeSet<String>,
}

/// The stored column that a result's column shows unchanged.
pub struct SourceColumn {
    label: String,
    /// Whether SQLite's integers or texts stand for booleans or JSON.
    is_boolean: bool,
    is_json: bool,
}

impl Table {
    pub fn load(
        database: &mut Connection,
        number: usize,
        entry: &Entry,
        records: impl Iterator<Item = Result<Record, Error>>,
    ) -> Result<Self, Error> {
        let mut table = Self {
            id: entry.id(),
            root: entry.member.root(),
            storage: format!("#{number}"),
            shape: Shape::default(),
            files: BTreeSet::new(),
        };
        let (transaction, storage) = (database.transaction()?, quoted(&table.storage));
        transaction.execute_batch(&format!(
            "CREATE TABLE {storage} (_file, _key, _record '{}')",
            table.label("record")
        ))?;
        {
            let inserting = |fields| {
                transaction.prepare(&format!(
                    "INSERT INTO {storage} VALUES (?, ?, ?{})",
                    ", ?".repeat(fields)
                ))
            };
            let mut respell =
                transaction.prepare("INSERT OR IGNORE INTO \"#spellings\" VALUES (?, ?, ?)")?;
            let mut insert = inserting(0)?;
            for record in records {
                let Record { file, key, body } = record?;
                let known = table.shape.columns.len();
                // A record too deep to parse is still there, in `_record`.
                let fields = serde_json::from_str(&body)
                    .map(|json| table.shape.place(json))
                    .unwrap_or_default();
                let width = table.shape.columns.len();
                for index in known..width {
                    transaction.execute_batch(&format!(
                        "ALTER TABLE {storage} ADD c{index} '{}'",
                        table.label(index)
                    ))?;
                }
                if width > known {
                    insert = inserting(width)?;
                }
                if table.files.len() < MOST_FILES && table.files.last() != Some(&file) {
                    table.files.insert(file.clone());
                }
                let mut row = vec![file.into(), key.into(), body.into()];
                row.resize(BUILT_IN.len() + width, Value::Null);
                for (index, field) in fields {
                    if let Some((digits, spelling)) = odd_spelling(&field) {
                        respell.execute((table.label(index), digits, spelling))?;
                    }
                    row[BUILT_IN.len() + index] = cell(field);
                }
                insert.execute(params_from_iter(row))?;
            }
        }
        transaction.commit()?;
        Ok(table)
    }

    /// Makes the table known as `name`.
    pub fn publish(&self, database: &Connection, name: &str) -> Result<(), Error> {
        let fields = self
            .shape
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| format!("c{index} AS {}", quoted(&column.name)));
        let columns = fields.chain(BUILT_IN.map(String::from)).collect::<Vec<_>>().join(", ");
        Ok(database.execute_batch(&format!(
            "CREATE VIEW {} AS SELECT {columns} FROM {}",
            quoted(name),
            quoted(&self.storage)
        ))?)
    }

    /// With BLOB in a column's type, SQLite converts none of its values.
    fn label(&self, column: impl std::fmt::Display) -> String {
        format!("BLOB {} {column}", self.storage)
    }

    pub fn origin_of(&self, label: &str) -> Option<SourceColumn> {
        let types: &[&str] = match label.strip_prefix(&self.label(""))? {
            "record" => &["json"],
            index => &self.shape.columns.get(index.parse::<usize>().ok()?)?.types,
        };
        let only = |wanted, rival| types.contains(&wanted) && !types.contains(&rival);
        Some(SourceColumn {
            label: label.into(),
            is_boolean: only("boolean", "number"),
            is_json: only("json", "text"),
        })
    }
}

impl SourceColumn {
    /// For a column that may hold other values too.
    pub fn mixed(self) -> Self {
        Self { is_boolean: false, is_json: false, ..self }
    }
}

/// How a number prints and how it was written, if those differ.
fn odd_spelling(field: &Json) -> Option<(String, &str)> {
    let spelling = field.as_number()?.as_str();
    if !(spelling.contains(['e', 'E']) || spelling.contains('.') && spelling.ends_with('0')) {
        return None;
    }
    Some((number::spell((&number::from_json(spelling)).into())?, spelling))
}

pub fn cell(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(digits) => number::from_json(digits.as_str()),
        Json::String(text) => text.into(),
        nested => nested.to_string().into(),
    }
}

/// The inverse of [`cell`], as far as a value's origin tells.
pub struct Presenter<'a> {
    spellings: Statement<'a>,
}

impl<'a> Presenter<'a> {
    pub fn new(database: &'a Connection) -> rusqlite::Result<Self> {
        let sql = "SELECT spelling FROM \"#spellings\" WHERE label = ? AND digits = ?";
        Ok(Self { spellings: database.prepare(sql)? })
    }

    pub fn show(
        &mut self,
        value: ValueRef,
        origin: Option<&SourceColumn>,
    ) -> rusqlite::Result<Json> {
        Ok(match (value, number::spell(value), origin) {
            (ValueRef::Integer(truth), _, Some(SourceColumn { is_boolean: true, .. })) => {
                (truth != 0).into()
            }
            (_, Some(mut digits), origin) => {
                if let Some(SourceColumn { label, .. }) = origin {
                    let spelling = self.spellings.query_row((label, &digits), |row| row.get(0));
                    digits = spelling.optional()?.unwrap_or(digits);
                }
                digits.parse().map_or_else(|_| digits.into(), Json::Number)
            }
            (ValueRef::Text(text), _, Some(SourceColumn { is_json: true, .. }))
                if let Ok(json) = serde_json::from_slice(text) =>
            {
                json
            }
            (ValueRef::Text(text), ..) => String::from_utf8_lossy(text).into(),
            (ValueRef::Blob(bytes), ..) => hex::encode(bytes).into(),
            _ => Json::Null,
        })
    }
}
