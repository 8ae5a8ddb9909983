//! One table's records in SQLite, in the query's own database or in a file of the cache.
//!
//! `rows` has a column for each field, and is in the order of the records' files. `bodies` has the
//! records whole, out of a scan's way. `spellings` has the numbers, such as `1.10`, whose written
//! form differs from how their value prints. A column's declared type is a label, by which a
//! result names its origin.

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Result, Statement, params_from_iter};
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::fields::{Fields, Place};
use crate::indexes::ScanIndex;

#[derive(Serialize, Deserialize)]
pub struct Storage {
    /// The database that it is in, as the connection at hand calls it.
    #[serde(skip)]
    pub schema: String,
    /// Tells its tables and labels from those of any other.
    pub token: String,
    pub fields: Fields,
    last_body: i64,
    pub scans: Vec<ScanIndex>,
}

impl Storage {
    pub fn create(database: &Connection) -> Result<Self> {
        let token = hex::encode(rand::random::<[u8; 8]>());
        let (schema, fields, scans) = ("main".into(), Fields::default(), Vec::new());
        let storage = Self { schema, token, fields, last_body: 0, scans };
        database.execute_batch(&format!(
            "CREATE TABLE {} (_file, _position, _body, _key, PRIMARY KEY (_file, _position, _body))
                WITHOUT ROWID;
            CREATE TABLE {} (number INTEGER PRIMARY KEY, id, file, position, key, body '{}');
            CREATE TABLE {} (field, digits, spelling, uses, PRIMARY KEY (field, digits, spelling))
                WITHOUT ROWID",
            storage.path("rows"),
            storage.path("bodies"),
            storage.label("record"),
            storage.path("spellings"),
        ))?;
        Ok(storage)
    }

    /// Of one of its tables or indexes.
    pub fn name(&self, part: &str) -> String {
        format!("#{part} {}", self.token)
    }

    /// That name with its schema, as SQL.
    pub fn path(&self, part: &str) -> String {
        format!("{}.\"{}\"", self.schema, self.name(part))
    }

    /// With BLOB in a column's type, SQLite converts none of its values.
    pub fn label(&self, column: impl std::fmt::Display) -> String {
        format!("BLOB #{} {column}", self.token)
    }

    /// The paths of its first files.
    pub fn files(&self, database: &Connection, most: usize) -> Result<Vec<String>> {
        let sql = format!("SELECT _file FROM {} WHERE _file > ? ORDER BY 1", self.path("rows"));
        let (mut next, mut files) = (database.prepare(&sql)?, Vec::<String>::new());
        while files.len() < most {
            let after = files.last().map_or("", String::as_str);
            match next.query_row([after], |row| row.get(0)).optional()? {
                Some(file) => files.push(file),
                None => break,
            }
        }
        Ok(files)
    }

    /// Must follow any removal.
    pub fn find_first_rows(&mut self, database: &Connection) -> Result<()> {
        let Some(from) = self.fields.lost_from() else { return Ok(()) };
        let mut statement = database.prepare(&format!(
            "SELECT _file, _position, _body, (SELECT body FROM {} WHERE number = _body) FROM {}
            WHERE (_file, _position) >= (?, ?) ORDER BY 1, 2, 3",
            self.path("bodies"),
            self.path("rows"),
        ))?;
        let mut rows = statement.query((from.file, from.position))?;
        while let Some(row) = rows.next()? {
            let place = Place { file: row.get(0)?, position: row.get(1)?, body: row.get(2)? };
            if !self.fields.find_first(&place, &row.get::<_, String>(3)?) {
                break;
            }
        }
        Ok(())
    }
}

/// Adds and removes rows, in the caller's transaction.
pub struct Writer<'a> {
    database: &'a Connection,
    pub storage: &'a mut Storage,
    add_row: Statement<'a>,
    add_body: Statement<'a>,
    count_spelling: Statement<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(database: &'a Connection, storage: &'a mut Storage) -> Result<Self> {
        let add_body = format!("INSERT INTO {} VALUES (?, ?, ?, ?, ?, ?)", storage.path("bodies"));
        let count_spelling = format!(
            "INSERT INTO {} VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET uses = uses + ?4",
            storage.path("spellings")
        );
        Ok(Self {
            add_row: row_adder(database, storage)?,
            add_body: database.prepare(&add_body)?,
            count_spelling: database.prepare(&count_spelling)?,
            database,
            storage,
        })
    }

    pub fn add(&mut self, Record { id, file, position, key, body }: Record) -> Result<Place> {
        self.storage.last_body += 1;
        let place = Place { file, position, body: self.storage.last_body };
        let known = self.storage.fields.all.len();
        let cells = self.storage.fields.count(&place, key.as_deref(), &body, 1);
        let width = self.storage.fields.all.len();
        for field in known..width {
            let (rows, label) = (self.storage.path("rows"), self.storage.label(field));
            self.database.execute_batch(&format!("ALTER TABLE {rows} ADD c{field} '{label}'"))?;
        }
        if width > known {
            self.add_row = row_adder(self.database, self.storage)?;
        }
        self.add_body.execute((place.body, id, &place.file, position, &key, body))?;
        let mut row: Vec<Value> =
            vec![place.file.clone().into(), position.into(), place.body.into(), key.into()];
        row.resize(FIXED_COLUMNS + width, Value::Null);
        for cell in cells {
            if let Some((digits, spelling)) = cell.spelling {
                self.count_spelling.execute((cell.field as i64, digits, spelling, 1))?;
            }
            row[FIXED_COLUMNS + cell.field] = cell.value;
        }
        self.add_row.execute(params_from_iter(row))?;
        Ok(place)
    }

    /// Gives the place that the record had, if it was there.
    pub fn remove(&mut self, id: &str) -> Result<Option<Place>> {
        let take = format!(
            "DELETE FROM {} WHERE id = ? RETURNING file, position, number, key, body",
            self.storage.path("bodies")
        );
        let taken = self.database.query_row(&take, [id], |row| {
            let place = Place { file: row.get(0)?, position: row.get(1)?, body: row.get(2)? };
            Ok((place, row.get::<_, Option<String>>(3)?, row.get::<_, String>(4)?))
        });
        let Some((place, key, body)) = taken.optional()? else { return Ok(None) };
        let delete = format!(
            "DELETE FROM {} WHERE _file = ? AND _position = ? AND _body = ?",
            self.storage.path("rows")
        );
        self.database.execute(&delete, (&place.file, place.position, place.body))?;
        for cell in self.storage.fields.count(&place, key.as_deref(), &body, -1) {
            if let Some((digits, spelling)) = cell.spelling {
                self.count_spelling.execute((cell.field as i64, digits, spelling, -1))?;
            }
        }
        Ok(Some(place))
    }
}

const FIXED_COLUMNS: usize = 4;

fn row_adder<'a>(database: &'a Connection, storage: &Storage) -> Result<Statement<'a>> {
    let fields = ", ?".repeat(storage.fields.all.len());
    database.prepare(&format!("INSERT INTO {} VALUES (?, ?, ?, ?{fields})", storage.path("rows")))
}
