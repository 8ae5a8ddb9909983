//! Stored data, as a model or a person reads it: files, and SQL with exact decimals.
//!
//! SQL runs in a private SQLite database that holds only what a [`Source`] handed it.

pub mod cache;
mod catalog;
mod csv;
mod dialect;
mod engine;
mod fields;
mod functions;
mod guard;
mod indexes;
mod library;
mod millionths;
mod number;
mod ordering;
mod paths;
mod rewrite;
mod schemas;
mod scope;
mod shape;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod tools;
mod usage;
mod waiter;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::Value;

pub use self::catalog::{ColumnSummary, TableSummary};
pub use self::csv::Csv;
pub use self::engine::Engine;
pub use self::library::Library;
pub use self::tools::{DataTool, Reading, granted, media_type};

/// Whether a dataset may be read: the connector, the instance (empty for the default one) and the
/// dataset. `None` stands for all of the instance, with the files that were saved whole.
pub type Filter = Arc<dyn Fn(&str, &str, Option<&str>) -> bool + Send + Sync>;

/// The operator's filter.
pub fn everything() -> Filter {
    Arc::new(|_, _, _| true)
}

/// The instances that a caller may read. Each source holds only what the caller may see of it.
#[async_trait]
pub trait Sources: Send + Sync {
    async fn schemas(&self) -> Result<Vec<Schema>, String>;
}

pub struct Schema {
    /// `connector`, or `connector@instance`.
    pub name: String,
    pub source: Arc<dyn Source>,
}

/// The data of one connector instance, and nothing else. Paths are from the connector's folder.
#[async_trait]
pub trait Source: Send + Sync {
    /// `data`, or `data/@instance`.
    fn folder(&self) -> String;

    async fn datasets(&self) -> Result<Vec<String>, String>;

    async fn count(&self, dataset: &str) -> Result<u64, String>;

    /// From one snapshot, in the order of their files.
    fn records<'a>(&'a self, dataset: &'a str, most: Option<u32>) -> Records<'a>;

    /// Without one, the dataset is not cached.
    fn log(&self, _dataset: &str) -> Option<Box<dyn ChangeLog>> {
        None
    }

    /// The paths of the `.json` and `.jsonl` files that were saved whole, not as records.
    async fn documents(&self) -> Result<Vec<String>, String>;

    /// The first files, by path, of those whose path starts with `prefix`.
    async fn files(&self, prefix: &str, most: u32) -> Result<Vec<File>, String>;

    /// Hands a file's bytes to `take`, piece by piece. False if there is no such file.
    async fn content(&self, path: &str, take: &mut Take<'_>) -> Result<bool, String>;
}

/// What has happened to one dataset of one instance. A mark stands for a moment in it.
#[async_trait]
pub trait ChangeLog: Send + Sync {
    /// The connector, the instance and the dataset.
    fn name(&self) -> [&str; 3];

    /// For now. While it stays the same, so do the records and their places.
    async fn mark(&self) -> Result<String, String>;

    /// Roughly how many changes there have been. `None` if the log cannot tell what they were.
    async fn count_since(&self, mark: &str) -> Result<Option<u64>, String>;

    /// Each record that may have changed or moved, as it is in one snapshot. If there are `most`,
    /// some may be missing.
    fn changes_since(&self, mark: &str, most: u32) -> BoxStream<'_, Result<Change, String>>;
}

pub struct Change {
    pub id: String,
    /// `None` if it is gone.
    pub record: Option<Record>,
}

pub type Records<'a> = BoxStream<'a, Result<Record, String>>;

/// Returns whether it wants more.
pub type Take<'a> = dyn FnMut(&[u8]) -> bool + Send + 'a;

#[derive(Default)]
pub struct Record {
    /// Unique in its dataset, if that has a log.
    pub id: String,
    pub file: String,
    /// Its order in the file. Of two with the same, the one that came first is first.
    pub position: i64,
    pub key: Option<String>,
    /// JSON.
    pub body: String,
}

pub struct File {
    pub path: String,
    pub bytes: u64,
}

/// Takes a query's result as it comes, on the query's own thread.
pub trait Sink: Send + 'static {
    /// Called once, before any row. No two names are the same.
    fn columns(&mut self, names: Vec<String>) -> std::io::Result<()>;

    fn row(&mut self, cells: Vec<Value>) -> std::io::Result<()>;
}

#[derive(Debug)]
pub enum Error {
    /// An error that the query's author can fix.
    Query(String),
    /// The data could not be fetched or held.
    Data(String),
    Sink(std::io::Error),
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        match error {
            Error::Query(message) | Error::Data(message) => message,
            Error::Sink(error) => error.to_string(),
        }
    }
}
