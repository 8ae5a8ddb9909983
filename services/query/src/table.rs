//! Shows a query a table as a view of its storage, and gives selected values back as they were
//! written.

use std::path::PathBuf;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Statement};
use serde_json::Value as Json;

use crate::catalog::Entry;
use crate::fields::Column;
use crate::shape::{BUILT_IN, quoted};
use crate::storage::{Storage, Writer};
use crate::usage::Usage;
use crate::waiter::Waiter;
use crate::{Error, cache, indexes, number};

/// How many of its files a table remembers.
pub const MOST_FILES: usize = 200;

pub struct Table {
    pub id: String,
    pub storage: Storage,
    columns: Vec<Column>,
    /// With their paths as the caller writes them.
    pub files: Vec<String>,
    /// Its folder in the cache, if it is there.
    pub cache: Option<PathBuf>,
}

impl Table {
    /// From the cache if it can, and otherwise into `database` itself.
    pub fn open(
        database: &Connection,
        entry: &Entry,
        usage: &Usage,
        waiter: &Waiter,
    ) -> Result<Self, Error> {
        let (storage, cache) = match cache::attach(database, entry, usage, waiter)? {
            Some((storage, folder)) => (storage, Some(folder)),
            None => (load(database, entry, waiter)?, None),
        };
        let files = storage.files(database, MOST_FILES).map_err(|error| match &cache {
            Some(folder) => {
                cache::discard(folder);
                Error::Data(cache::DAMAGED.into())
            }
            None => error.into(),
        })?;
        let root = entry.member.root();
        let files = files.into_iter().map(|file| root.clone() + &file).collect();
        Ok(Self { id: entry.id(), columns: storage.fields.columns(), storage, files, cache })
    }

    /// Makes the table known as `name`, with the indexes that suit the query.
    pub fn publish(&self, database: &Connection, name: &str, usage: &Usage) -> Result<(), Error> {
        let storage = &self.storage;
        // The cache makes them in advance.
        if self.cache.is_none() && indexes::is_by_key(storage, &self.columns, usage) {
            indexes::index_keys(database, storage)?;
        }
        let field = |column: &Column| format!("c{} AS {}, ", column.field, quoted(&column.name));
        Ok(database.execute_batch(&format!(
            "CREATE TEMP VIEW {} AS
            SELECT {}_file, _key, (SELECT body FROM {} WHERE number = _body) AS _record FROM {} {}",
            quoted(name),
            self.columns.iter().map(field).collect::<String>(),
            storage.path("bodies"),
            storage.path("rows"),
            indexes::gate(storage, &self.columns, usage),
        ))?)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str()).chain(BUILT_IN)
    }

    /// For a result's column of this declared type, if that shows one of the table's unchanged.
    pub fn presenter<'a>(
        &self,
        database: &'a Connection,
        label: &str,
    ) -> rusqlite::Result<Option<Presenter<'a>>> {
        let Some(column) = label.strip_prefix(&self.storage.label("")) else { return Ok(None) };
        let field = column.parse().ok().and_then(|index: usize| self.storage.fields.all.get(index));
        let Some(field) = field else {
            return Ok(Some(Presenter { is_json: true, ..Presenter::default() }));
        };
        let spellings = database.prepare(&format!(
            "SELECT spelling FROM {} WHERE field = {column} AND digits = ? AND uses > 0 ORDER BY 1",
            self.storage.path("spellings")
        ))?;
        Ok(Some(Presenter {
            spellings: Some(spellings),
            is_boolean: field.booleans > 0 && field.numbers == 0,
            is_json: field.nested > 0 && field.texts == 0,
        }))
    }
}

fn load(database: &Connection, entry: &Entry, waiter: &Waiter) -> Result<Storage, Error> {
    let mut storage = Storage::create(database)?;
    let mut writer = Writer::new(database, &mut storage)?;
    for record in waiter.each(entry.records(None)) {
        writer.add(record?)?;
    }
    drop(writer);
    Ok(storage)
}

/// The inverse of [`crate::fields::cell`], as far as a value's origin tells.
#[derive(Default)]
pub struct Presenter<'a> {
    spellings: Option<Statement<'a>>,
    /// Whether SQLite's integers or texts stand for booleans or JSON.
    is_boolean: bool,
    is_json: bool,
}

impl Presenter<'_> {
    /// For a column that may hold other values too.
    pub fn mixed(self) -> Self {
        Self { is_boolean: false, is_json: false, ..self }
    }

    pub fn show(&mut self, value: ValueRef) -> rusqlite::Result<Json> {
        Ok(match (value, number::spell(value)) {
            (ValueRef::Integer(truth), _) if self.is_boolean => (truth != 0).into(),
            (_, Some(mut digits)) => {
                if let Some(spellings) = &mut self.spellings {
                    let spelling = spellings.query_row([&digits], |row| row.get(0));
                    digits = spelling.optional()?.unwrap_or(digits);
                }
                digits.parse().map_or_else(|_| digits.into(), Json::Number)
            }
            (ValueRef::Text(text), _)
                if self.is_json
                    && let Ok(json) = serde_json::from_slice(text) =>
            {
                json
            }
            (ValueRef::Text(text), _) => String::from_utf8_lossy(text).into(),
            (ValueRef::Blob(bytes), _) => hex::encode(bytes).into(),
            _ => Json::Null,
        })
    }
}
