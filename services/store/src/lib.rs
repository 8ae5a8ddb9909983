//! All of Errand's SQL. Each module adds the queries of one subject to [`Store`]; those that must
//! be atomic are functions in `sql/`.

mod address;
mod audit;
mod backup;
mod batch;
mod catalog;
mod clock;
mod connect;
mod data;
mod error;
mod functions;
mod json;
mod keepalive;
mod monitoring;
mod pooler;
mod queue;
mod schema;
mod secrets;
mod signals;
mod spend;
mod time;
mod views;
mod warm;
mod words;
mod writable;

use std::sync::Arc;

pub use address::{Address, Addresses, Instance, InstanceFilter, RunId};
pub use audit::*;
pub use backup::*;
pub use batch::{Batch, Batcher};
pub use catalog::*;
pub use connect::{Database, connect};
pub use data::*;
pub use error::{Error, Result};
pub use json::Json;
pub use monitoring::*;
pub use queue::*;
pub use secrets::*;
pub use signals::Signal;
pub use spend::*;
pub use time::Time;
pub use views::{Reader, ReaderLogin, View};
pub use words::Words;

/// A handle on the database. Cheap to clone.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    pool: sqlx::PgPool,
    /// For heartbeats and notifications, which must never queue behind slow commits.
    control: sqlx::PgPool,
    for_claims: warm::WarmConnection,
    for_commits: warm::WarmConnection,
    installation: uuid::Uuid,
    vault: secrets::vault::Vault,
    signals: signals::Signals,
    cache: catalog::cache::Cache,
    feed_watchers: data::feed_watchers::FeedWatchers,
    waiters: queue::waiters::Waiters,
    offered: queue::handoff::Offered,
    clock: std::sync::Mutex<Option<clock::Reading>>,
}

impl Store {
    /// This database's unique id.
    pub fn installation(&self) -> uuid::Uuid {
        self.0.installation
    }

    /// The same in every attempt of one run, and in no other run anywhere.
    pub fn seed(&self, run: RunId, created_at: Time) -> String {
        format!("{} {run} {}", self.installation(), created_at.0.as_microsecond())
    }

    fn pool(&self) -> &sqlx::PgPool {
        &self.0.pool
    }
}
