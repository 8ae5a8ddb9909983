//! The private database, and what a query may do in it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, Result};
use tokio_util::sync::CancellationToken;

use crate::{cache, functions};

pub const ONLY_READING: &str =
    "a query is one SELECT statement, and can only read the tables that it is given";
pub const LONGEST_SQL: usize = 100_000;
pub const LONGEST_PATTERN: i32 = 1000;
const LARGEST_ROW: i32 = 128 << 20;
/// For all queries of this process together. SQLite has no limit for one connection.
const MOST_MEMORY: i64 = 512 << 20;

pub fn open() -> Result<Connection> {
    // With no name it is in memory, and spills to a file that is deleted as it is opened.
    let database = Connection::open("")?;
    database.pragma_update(None, "hard_heap_limit", MOST_MEMORY)?;
    database.pragma_update(None, "page_size", 16384)?;
    database.pragma_update(None, "cache_size", -8192)?;
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    // Or a misspelt "column" would be taken for a string.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, LARGEST_ROW)?;
    database.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, LONGEST_PATTERN)?;
    database.set_limit(Limit::SQLITE_LIMIT_VDBE_OP, 1_000_000)?;
    functions::register(&database)?;
    // It is never committed, and so keeps a snapshot of each cached table that it has read.
    database.execute_batch("BEGIN")?;
    Ok(database)
}

/// Watches one query.
#[derive(Clone)]
pub struct Guard {
    pub cancel: CancellationToken,
    watch: Arc<Mutex<Watch>>,
}

struct Watch {
    deadline: Instant,
    tables: BTreeSet<String>,
}

impl Guard {
    pub fn new(time: Duration, cancel: CancellationToken) -> Self {
        let watch = Watch { deadline: Instant::now() + time, tables: BTreeSet::new() };
        Self { cancel, watch: Arc::new(Mutex::new(watch)) }
    }

    pub fn post(&self, database: &mut Connection) -> Result<()> {
        let (timer, judge) = (self.clone(), self.clone());
        let is_over =
            move || timer.cancel.is_cancelled() || Instant::now() > timer.watch().deadline;
        database.progress_handler(100, Some(is_over))?;
        database.authorizer(Some(move |context: AuthContext| {
            if judge.allows(context.action) { Authorization::Allow } else { Authorization::Deny }
        }))
    }

    /// Runs Errand's own work on the database, outside the query's limits.
    pub fn aside<T>(
        &self,
        database: &mut Connection,
        work: impl FnOnce(&mut Connection) -> T,
    ) -> Result<T> {
        database.progress_handler(0, None::<fn() -> bool>)?;
        database.authorizer(None::<fn(AuthContext) -> Authorization>)?;
        let done = self.untimed(|| work(database));
        self.post(database).map(|()| done)
    }

    pub fn untimed<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let done = work();
        self.watch().deadline += began.elapsed();
        done
    }

    pub fn has_read(&self, table: &str) -> bool {
        self.watch().tables.contains(table)
    }

    fn allows(&self, action: AuthAction) -> bool {
        match action {
            AuthAction::Select | AuthAction::Recursive => true,
            AuthAction::Function { function_name } => {
                !matches!(function_name, "load_extension" | "fts3_tokenizer")
            }
            AuthAction::Read { table_name, .. } => {
                let name = table_name.to_lowercase();
                let is_internal = name.starts_with("sqlite_")
                    || name.starts_with("pragma_")
                    || ["dbstat", cache::STATE].contains(&name.as_str());
                self.watch().tables.insert(name);
                !is_internal
            }
            _ => false,
        }
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.watch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
