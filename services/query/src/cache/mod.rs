//! Keeps each large dataset in a SQLite file, and brings it up to date from the change log.
//!
//! One process at a time changes a dataset's file, in one transaction, under the lock of its
//! folder. Queries read snapshots of it, and need no lock. Whatever goes wrong with a file, it is
//! made again, and whatever goes wrong with that, the query loads the table for itself.

mod file;
mod folder;

use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::limits::Limit;

use self::file::CacheFile;
pub(crate) use self::file::STATE;
use self::folder::Folder;
pub use self::folder::{discard, forget, keep_in};
use crate::catalog::Entry;
use crate::indexes::FEWEST_ROWS;
use crate::storage::Storage;
use crate::usage::Usage;
use crate::waiter::Waiter;
use crate::{ChangeLog, Error, Sources};

/// The cache's entry in the home.
pub const FOLDER: &str = "cache";
pub(crate) const DAMAGED: &str = "the query cache was damaged, and is deleted; ask again";

/// SQLite's own limit.
const MOST_ATTACHED: i32 = 10;

enum Failure {
    /// The cache is not to blame.
    Source(Error),
    Cache(String),
}

/// Attaches the table's file to `database`, whose transaction then keeps a snapshot of it. Gives
/// the file's folder too.
pub(crate) fn attach(
    database: &Connection,
    entry: &Entry,
    usage: &Usage,
    waiter: &Waiter,
) -> Result<Option<(Storage, PathBuf)>, Error> {
    let Some(log) = entry.log() else { return Ok(None) };
    let Some(path) = folder::path_of(&log.name()) else { return Ok(None) };
    let count = "SELECT count(*) FROM pragma_database_list WHERE name NOT IN ('main', 'temp')";
    let attached: i32 = database.query_row(count, [], |row| row.get(0))?;
    let is_small = || {
        let rows = waiter.fetch(entry.member.source.count(&entry.origin));
        rows.map(|rows| rows < FEWEST_ROWS.unsigned_abs())
    };
    if attached == MOST_ATTACHED || !path.exists() && is_small()? {
        return Ok(None);
    }
    let opened = Folder::lock(&path, &waiter.cancel).and_then(|folder| {
        let mut file = refresh(&folder, entry, &*log, waiter)?;
        file.index_for(usage, &folder, waiter).inspect_err(|_| folder.clear())?;
        let storage = snapshot(database, &file.close()?, format!("cached{attached}"));
        folder.trim();
        storage
    });
    match opened {
        Ok(storage) => Ok(Some((storage, path))),
        Err(Failure::Source(error)) => Err(error),
        Err(Failure::Cache(error)) => {
            tracing::warn!(%error, "cannot use {}, so the query is slower", path.display());
            Ok(None)
        }
    }
}

fn refresh(
    folder: &Folder,
    entry: &Entry,
    log: &dyn ChangeLog,
    waiter: &Waiter,
) -> Result<CacheFile, Failure> {
    // Read before the records: a change that is applied twice does no harm.
    let mark = waiter.fetch(log.mark())?;
    if let Some(path) = folder.file() {
        match CacheFile::open(path).and_then(|file| file.update(log, &mark, waiter)) {
            Ok(Some(file)) => return Ok(file),
            Ok(None) => {}
            Err(Failure::Cache(error)) => tracing::info!(%error, "making a query cache again"),
            Err(failure) => return Err(failure),
        }
    }
    folder.clear();
    CacheFile::build(folder, entry, mark, waiter).inspect_err(|_| folder.clear())
}

fn snapshot(database: &Connection, path: &Path, schema: String) -> Result<Storage, Failure> {
    let path = path.to_str().ok_or_else(|| Failure::Cache("its path is not UTF-8".into()))?;
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, MOST_ATTACHED)?;
    let attached = database.execute(&format!("ATTACH ? AS {schema}"), [path]);
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    attached?;
    Ok(file::State::read(database, schema)?.storage)
}

/// Deletes the files that can no longer be brought up to date, as after a purge on another host.
pub async fn sweep(sources: &dyn Sources) -> Result<(), String> {
    let folders = blocking(folder::all).await?;
    if folders.is_empty() {
        return Ok(());
    }
    let schemas = sources.schemas().await?;
    for (path, (instance, dataset)) in folders {
        let locked = blocking(move || {
            let folder = Folder::try_lock(&path).ok()??;
            let file = folder.file().and_then(|path| CacheFile::open(path).ok());
            Some((folder, file.map(|file| file.state.mark)))
        });
        let Some((folder, mark)) = locked.await? else { continue };
        let schema = schemas.iter().find(|schema| schema.name == instance);
        let is_useful = match schema.and_then(|schema| schema.source.log(&dataset)).zip(mark) {
            Some((log, mark)) => log.count_since(&mark).await?.is_some(),
            None => false,
        };
        if !is_useful {
            blocking(move || discard(&folder.path)).await?;
        }
    }
    Ok(())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Source(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Cache(error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Cache(error.to_string())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Cache(error.to_string())
    }
}
