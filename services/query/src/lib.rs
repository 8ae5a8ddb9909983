//! Stored data, as a model or a person reads it: files, and SQL with exact decimals.
//!
//! SQL runs in a private SQLite database that holds only what a [`Source`] handed it.

mod catalog;
mod csv;
mod dialect;
mod engine;
mod functions;
mod guard;
mod library;
mod number;
mod ordering;
mod paths;
mod rewrite;
mod schemas;
mod scope;
mod shape;
mod table;
#[cfg(test)]
mod tests;
mod tools;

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

    /// The paths of the `.json` and `.jsonl` files that were saved whole, not as records.
    async fn documents(&self) -> Result<Vec<String>, String>;

    /// The first files, by path, of those whose path starts with `prefix`.
    async fn files(&self, prefix: &str, most: u32) -> Result<Vec<File>, String>;

    /// Hands a file's bytes to `take`, piece by piece. False if there is no such file.
    async fn content(&self, path: &str, take: &mut Take<'_>) -> Result<bool, String>;
}

pub type Records<'a> = BoxStream<'a, Result<Record, String>>;

/// Returns whether it wants more.
pub type Take<'a> = dyn FnMut(&[u8]) -> bool + Send + 'a;

pub struct Record {
    pub file: String,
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
