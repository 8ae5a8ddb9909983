//! One dataset's file in the cache: how it is made, brought up to date and indexed.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use super::Failure;
use super::folder::{EXTENSION, Folder};
use crate::catalog::Entry;
use crate::storage::{Storage, Writer};
use crate::usage::Usage;
use crate::waiter::Waiter;
use crate::{Change, ChangeLog, functions, guard, indexes};

/// The table that holds a file's [`State`].
pub const STATE: &str = "#state";
/// Another release may store values differently, so it makes the file again.
const FORMAT: &str = concat!("1 ", env!("CARGO_PKG_VERSION"));
/// How much is written between two looks at the disk.
const BYTES_UNCHECKED: usize = 16 << 20;
const INDEXING_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct State {
    format: String,
    /// It has every change up to here.
    pub mark: String,
    pub storage: Storage,
}

impl State {
    pub(super) fn read(database: &Connection, schema: String) -> Result<Self, Failure> {
        let sql = format!("SELECT json FROM {schema}.\"{STATE}\"");
        let json: String = database.query_row(&sql, [], |row| row.get(0))?;
        let mut state: Self = serde_json::from_str(&json)?;
        state.storage.schema = schema;
        if state.format != FORMAT {
            return Err(Failure::Cache("another release of Errand made it".into()));
        }
        Ok(state)
    }

    fn commit(&self, database: &Connection) -> Result<(), Failure> {
        let sql = format!("REPLACE INTO \"{STATE}\" (rowid, json) VALUES (1, ?)");
        database.execute(&sql, [serde_json::to_string(self)?])?;
        Ok(database.execute_batch("COMMIT")?)
    }
}

pub(super) struct CacheFile {
    path: PathBuf,
    database: Connection,
    pub state: State,
}

impl CacheFile {
    pub fn open(path: PathBuf) -> Result<Self, Failure> {
        let database = connect(&path)?;
        // A power cut may lose the last update, with its mark, and cannot damage the file.
        database.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0")?;
        Ok(Self { state: State::read(&database, "main".into())?, path, database })
    }

    /// Each file has a new name, since a query may still be reading the one before.
    pub fn build(
        folder: &Folder,
        entry: &Entry,
        mark: String,
        waiter: &Waiter,
    ) -> Result<Self, Failure> {
        folder.check_room()?;
        let draft = folder.path.join(hex::encode(rand::random::<[u8; 8]>()) + ".draft");
        let handle = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let database = connect(&draft)?;
        database.execute_batch(&format!(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
            BEGIN; CREATE TABLE \"{STATE}\" (json)"
        ))?;
        let mut storage = Storage::create(&database)?;
        let (mut writer, mut unchecked) = (Writer::new(&database, &mut storage)?, 0);
        for record in waiter.each(entry.records(None)) {
            let record = record?;
            unchecked += record.body.len();
            writer.add(record)?;
            if unchecked > BYTES_UNCHECKED {
                unchecked = 0;
                folder.check_room()?;
            }
        }
        drop(writer);
        let (index, bodies) = (storage.path("ids"), storage.name("bodies"));
        database.execute_batch(&format!("CREATE UNIQUE INDEX {index} ON \"{bodies}\" (id)"))?;
        indexes::index_keys(&database, &storage)?;
        State { format: FORMAT.into(), mark, storage }.commit(&database)?;
        database.execute_batch("PRAGMA journal_mode = WAL")?;
        database.close().map_err(|(_, error)| error)?;
        handle.sync_all()?;
        // Closing any handle of a file drops the locks that SQLite has on it.
        drop(handle);
        let path = draft.with_extension(EXTENSION);
        fs::rename(&draft, &path)?;
        Self::open(path)
    }

    /// `None` if it cannot be done, or if making the file again is quicker.
    pub fn update(
        mut self,
        log: &dyn ChangeLog,
        mark: &str,
        waiter: &Waiter,
    ) -> Result<Option<Self>, Failure> {
        let Self { database, state, .. } = &mut self;
        if state.mark == mark {
            return Ok(Some(self));
        }
        let (since, storage) = (state.mark.clone(), &mut state.storage);
        let most = (storage.fields.rows / 8).clamp(indexes::FEWEST_ROWS, u32::MAX.into()) as u32;
        if waiter.fetch(log.count_since(&since))?.is_none_or(|count| count >= u64::from(most)) {
            return Ok(None);
        }
        database.execute_batch("BEGIN IMMEDIATE")?;
        let was_full = storage.fields.is_full;
        let mut writer = Writer::new(database, storage)?;
        for (count, change) in (1..).zip(waiter.each(log.changes_since(&since, most))) {
            let Change { id, record } = change?;
            let places = [writer.remove(&id)?, record.map(|new| writer.add(new)).transpose()?];
            // With more fields than columns, a change can give the columns to other fields.
            let fields = &writer.storage.fields;
            let is_unsure = fields.is_full
                && (!was_full || places.iter().flatten().any(|at| fields.is_decisive(at)));
            if is_unsure || most == count {
                return Ok(None);
            }
        }
        drop(writer);
        // The log may have been pruned, or purged, before it was read.
        if waiter.fetch(log.count_since(&since))?.is_none() {
            return Ok(None);
        }
        storage.find_first_rows(database)?;
        indexes::index_keys(database, storage)?;
        state.mark = mark.into();
        state.commit(database)?;
        Ok(Some(self))
    }

    /// Makes the index that would make this query, and its repeats, quick.
    pub fn index_for(
        &mut self,
        usage: &Usage,
        folder: &Folder,
        waiter: &Waiter,
    ) -> Result<(), Failure> {
        let Self { database, state, .. } = self;
        let missing = indexes::missing_scan(&state.storage, usage);
        let Some(index) = missing.filter(|_| folder.check_room().is_ok()) else { return Ok(()) };
        let (cancel, deadline) = (waiter.cancel.clone(), Instant::now() + INDEXING_TIME);
        let is_over = move || cancel.is_cancelled() || Instant::now() > deadline;
        database.execute_batch("BEGIN IMMEDIATE")?;
        database.progress_handler(10_000, Some(is_over))?;
        // A term may fail on a row that the query leaves out.
        let is_made = indexes::make_scan(database, &state.storage, &index).is_ok();
        database.progress_handler(0, None::<fn() -> bool>)?;
        if waiter.cancel.is_cancelled() {
            return Ok(());
        }
        if database.is_autocommit() {
            database.execute_batch("BEGIN IMMEDIATE")?;
        }
        indexes::list_scan(database, &mut state.storage, index, is_made)?;
        state.commit(database)
    }

    pub fn close(self) -> Result<PathBuf, Failure> {
        self.database.close().map_err(|(_, error)| error)?;
        Ok(self.path)
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(path, flags)?;
    database.pragma_update(None, "cache_size", -16384)?;
    // An index may hold a query's expression.
    database.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, guard::LONGEST_PATTERN)?;
    functions::register(&database)?;
    Ok(database)
}
