//! Keeps a stream of batches on one connection. The pool would send each to the next in turn, and
//! every connection has to compile and plan the queue's functions for itself.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{PgPool, Postgres};
use tokio::task::AbortHandle;

use crate::Result;
use crate::batch::FLOOD;

/// After this long without use, the connection goes back to the pool.
const KEPT_FOR: Duration = Duration::from_secs(2);

/// A connection, and the timer that gives it back.
type Kept = Option<(PoolConnection<Postgres>, AbortHandle)>;

#[derive(Default, Clone)]
pub(crate) struct WarmConnection(Arc<Mutex<Kept>>);

impl WarmConnection {
    /// The one that is kept, or else any.
    pub async fn acquire(&self, pool: &PgPool) -> Result<PoolConnection<Postgres>> {
        match self.take() {
            Some(connection) => Ok(connection),
            None => Ok(pool.acquire().await?),
        }
    }

    /// For a connection whose statement has succeeded with a batch of so many `runs`.
    pub fn keep(&self, connection: PoolConnection<Postgres>, runs: usize) {
        let mut kept = self.lock();
        if runs >= FLOOD && kept.is_none() {
            let own = self.clone();
            let timer = tokio::spawn(async move {
                tokio::time::sleep(KEPT_FOR).await;
                own.take();
            });
            *kept = Some((connection, timer.abort_handle()));
        }
    }

    pub fn take(&self) -> Option<PoolConnection<Postgres>> {
        let (connection, timer) = self.lock().take()?;
        timer.abort();
        Some(connection)
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
