//! Runs a query on a thread of its own, loading the tables that it turns out to need.

use std::cell::{Cell, LazyCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use errand_connector::nearest;
use errand_connector::text::{excerpt, spoken};
use rusqlite::{Connection, ErrorCode};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio_util::sync::CancellationToken;

use crate::catalog::Entry;
use crate::guard::{self, Guard, LONGEST_SQL, ONLY_READING};
use crate::scope::Scope;
use crate::shape::{BUILT_IN, quoted, unique};
use crate::table::{Presenter, Table};
use crate::usage::Usage;
use crate::waiter::Waiter;
use crate::{Error, Sink, Source, Sources, TableSummary, cache, dialect, rewrite, schemas};

/// Not counting the time to load tables or to hand rows over.
const TIME: Duration = Duration::from_secs(60);
/// Expressions 1,000 deep are walked by recursion. Only what is touched takes memory.
const STACK: usize = 128 << 20;
const NO_TABLE: &str = "no such table: ";

/// Keeps the tables that it has loaded, and runs one query at a time.
pub struct Engine {
    pub(super) scope: Scope,
    loaded: Arc<Mutex<Option<Loaded>>>,
    pub(super) time: Duration,
}

struct Loaded {
    database: Connection,
    tables: Vec<Table>,
    /// Each query makes its own.
    views: Vec<String>,
}

/// One query, on its thread.
struct Run {
    scope: Scope,
    waiter: Waiter,
    guard: Guard,
    time: Duration,
    sql: String,
    has_begun_answer: Cell<bool>,
}

impl Engine {
    pub fn new(source: Arc<dyn Source>) -> Self {
        let scope = Scope { own: Some(source), ..Scope::default() };
        Self { scope, loaded: Arc::default(), time: TIME }
    }

    /// Each of `others` is a schema, and the tables of `own` need none.
    pub fn across(own: Option<Arc<dyn Source>>, others: Arc<dyn Sources>) -> Self {
        Self {
            scope: Scope { own, others: Some(others), ..Scope::default() },
            loaded: Arc::default(),
            time: TIME,
        }
    }

    /// Each table that a query has named, even one that failed, as `CONNECTOR[@INSTANCE]/TABLE`.
    pub fn tables_used(&self) -> Vec<String> {
        let found = self.scope.found.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        found.iter().cloned().collect()
    }

    pub async fn tables(&self) -> Result<Vec<TableSummary>, String> {
        let mut tables = Vec::new();
        for entry in self.scope.entries().await? {
            tables.push(entry.summary().await?);
        }
        Ok(tables)
    }

    /// Gives `sink` back, with the files of the tables that were read. Dropping this stops the
    /// query.
    pub async fn query<S: Sink>(
        &self,
        sql: &str,
        mut sink: S,
    ) -> Result<(S, BTreeSet<String>), Error> {
        if sql.len() > LONGEST_SQL {
            return Err(Error::Query(format!("the query is over {LONGEST_SQL} bytes; shorten it")));
        }
        let mut loaded = self.loaded.clone().lock_owned().await;
        let (cancel, (sender, answer)) = (CancellationToken::new(), oneshot::channel());
        let _on_drop = cancel.clone().drop_guard();
        let run = Run {
            scope: self.scope.clone(),
            waiter: Waiter { runtime: Handle::current(), cancel: cancel.clone() },
            guard: Guard::new(self.time, cancel),
            time: self.time,
            sql: sql.into(),
            has_begun_answer: Cell::new(false),
        };
        let work =
            move || sender.send(run.answer(&mut loaded, &mut sink).map(|files| (sink, files))).ok();
        let thread = std::thread::Builder::new().name("query".into()).stack_size(STACK);
        thread
            .spawn(work)
            .map_err(|error| Error::Data(format!("cannot start the query: {error}")))?;
        answer.await.map_err(|_| Error::Data("the query ended without an answer".into()))?
    }
}

impl Run {
    fn answer(
        &self,
        loaded: &mut Option<Loaded>,
        sink: &mut impl Sink,
    ) -> Result<BTreeSet<String>, Error> {
        // A stream that is dropped early gives its connection back on the runtime.
        let _context = self.waiter.runtime.enter();
        let files = self.execute(loaded, sink);
        if !matches!(&files, Err(Error::Data(problem)) if problem == cache::DAMAGED) {
            return files;
        }
        *loaded = None;
        if self.has_begun_answer.get() { files } else { self.execute(loaded, sink) }
    }

    fn execute(
        &self,
        loaded: &mut Option<Loaded>,
        sink: &mut impl Sink,
    ) -> Result<BTreeSet<String>, Error> {
        // Running out of memory or disk ends the transaction, and with it all that was loaded.
        loaded.take_if(|loaded| loaded.database.is_autocommit());
        let loaded = match loaded {
            Some(loaded) => loaded,
            None => {
                let database = guard::open()?;
                loaded.insert(Loaded { database, tables: Vec::new(), views: Vec::new() })
            }
        };
        let drops: String =
            loaded.views.drain(..).map(|name| format!("DROP VIEW {};", quoted(&name))).collect();
        self.guard.aside(&mut loaded.database, |database| database.execute_batch(&drops))??;
        // SQLite looks first, since it refuses what is too deep to be walked safely.
        let sql = match loaded.database.prepare(&self.sql) {
            Err(error) if message(&error).starts_with(NO_TABLE) => schemas::flatten(&self.sql),
            _ => self.sql.clone(),
        };
        let names = self.check(&sql, loaded)?;
        let exact = rewrite::exact(&sql, &names).map_err(Error::Query)?;
        let explain = |error| self.explain(error, loaded);
        let mut statement = loaded.database.prepare(&exact.sql).map_err(explain)?;

        let (mut headings, mut columns) = (Vec::<String>::new(), Vec::new());
        let lowercase = self.sql.to_lowercase();
        for (index, (name, column)) in names.iter().zip(statement.columns()).enumerate() {
            // Skipped, or `*` would show everything twice.
            if BUILT_IN.contains(&name.as_str()) && !lowercase.contains(name) {
                continue;
            }
            let label = column.decl_type().unwrap_or_default();
            let mut presenters =
                loaded.tables.iter().map(|table| table.presenter(&loaded.database, label));
            let presenter = presenters.find_map(Result::transpose).transpose().map_err(explain)?;
            let presenter: Presenter = presenter.unwrap_or_default();
            columns.push((index, if exact.is_compound { presenter.mixed() } else { presenter }));
            headings.push(unique(name, headings.iter().map(String::as_str)));
        }

        let mut rows = statement.query([]).map_err(explain)?;
        // Most queries that fail do so here, before anything is printed.
        let mut next = rows.next().map_err(explain)?;
        self.has_begun_answer.set(true);
        sink.columns(headings).map_err(Error::Sink)?;
        while let Some(row) = next {
            let cells =
                columns.iter_mut().map(|(index, presenter)| presenter.show(row.get_ref(*index)?));
            let cells = cells.collect::<Result<_, _>>().map_err(explain)?;
            self.guard.untimed(|| sink.row(cells)).map_err(Error::Sink)?;
            next = rows.next().map_err(explain)?;
        }
        Ok(self.tables_read(loaded).flat_map(|table| table.files.iter().cloned()).collect())
    }

    /// Has SQLite judge the query as it was written, and gives the names of its columns.
    fn check(&self, sql: &str, loaded: &mut Loaded) -> Result<Vec<String>, Error> {
        let usage = LazyCell::new(|| dialect::parse(sql).map(|parsed| Usage::of(sql, &parsed)));
        loop {
            let error = match loaded.database.prepare(sql) {
                Ok(statement) if statement.readonly() && statement.column_count() > 0 => {
                    return Ok(statement.column_names().map(String::from).collect());
                }
                Ok(_) => return Err(Error::Query(ONLY_READING.into())),
                Err(error) => error,
            };
            let message = message(&error);
            let Some(name) = message.strip_prefix(NO_TABLE) else {
                return Err(self.explain(error, loaded));
            };
            let usage =
                usage.as_ref().map_err(|error| Error::Query(rewrite::unparsed(error.clone())))?;
            // Only a statement that writes can name a table in a way that its view does not serve.
            if loaded.views.iter().any(|view| view == name) {
                return Err(Error::Query(ONLY_READING.into()));
            }
            let entry = self.waiter.wait(self.scope.find(name))??;
            let Loaded { database, tables, views } = loaded;
            self.guard.aside(database, |database| {
                self.table(&entry, usage, database, tables)?.publish(database, name, usage)
            })??;
            views.push(name.into());
        }
    }

    fn table<'a>(
        &self,
        entry: &Entry,
        usage: &Usage,
        database: &Connection,
        tables: &'a mut Vec<Table>,
    ) -> Result<&'a Table, Error> {
        let known = tables.iter().position(|table| table.id == entry.id());
        let index = known.unwrap_or(tables.len());
        if known.is_none() {
            tables.push(Table::open(database, entry, usage, &self.waiter)?);
        }
        Ok(&tables[index])
    }

    fn tables_read<'a>(&self, loaded: &'a Loaded) -> impl Iterator<Item = &'a Table> {
        loaded.tables.iter().filter(|table| self.guard.has_read(&table.storage.name("rows")))
    }

    fn explain(&self, error: rusqlite::Error, loaded: &Loaded) -> Error {
        let message = message(&error);
        let message = excerpt(&message, 500);
        let is_refused = matches!(error, rusqlite::Error::MultipleStatement)
            || ["not authorized", "SQL is empty", "cannot modify", "access to"]
                .iter()
                .any(|start| message.starts_with(start));
        Error::Query(match (error.sqlite_error_code(), message.strip_prefix("no such column: ")) {
            _ if is_refused => ONLY_READING.into(),
            _ if message.starts_with("Recursion limit") => dialect::TOO_DEEP.into(),
            (Some(ErrorCode::OperationInterrupted), _) => {
                format!(
                    "the query ran for over {}; filter earlier, and join with `=`",
                    spoken(self.time)
                )
            }
            (Some(ErrorCode::OutOfMemory | ErrorCode::TooBig), _) => {
                "the query needs too much memory; select fewer or shorter values".into()
            }
            (Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen), _) => {
                return error.into();
            }
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => {
                loaded
                    .tables
                    .iter()
                    .filter_map(|table| table.cache.as_deref())
                    .for_each(cache::discard);
                return Error::Data(cache::DAMAGED.into());
            }
            (_, Some(name)) => {
                let (name, hint) = match name.split_once(" - should this be") {
                    Some((name, _)) => (name.trim_matches('"'), " (text goes in 'single quotes')"),
                    None => (name, ""),
                };
                let known: BTreeSet<&str> =
                    self.tables_read(loaded).flat_map(|table| table.names()).collect();
                format!(
                    "there is no column `{name}`{hint}. {}",
                    nearest(name.rsplit('.').next().unwrap_or(name), known)
                )
            }
            _ if message.ends_with("syntax error") => {
                format!(
                    "{message}. The dialect is SQLite's; a name that is a word of SQL or has a \
                    `-` or `@` goes in double quotes"
                )
            }
            _ => message.into_owned(),
        })
    }
}

fn message(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        error => error.to_string(),
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Data(format!("the query's temporary database, in TMPDIR: {}", message(&error)))
    }
}
