//! Gives a new run the key that its skill's `queue` block asks for. See `sql/keys.sql`.

use errand_connector::Invalid;
use errand_connector::expr::Scope;
use errand_connector::skill::Queue;

use crate::{Debounce, NewRun, QueueKey, Result, Store};

impl NewRun {
    /// `scope` has the run's inputs.
    pub(super) fn under(self, queue: &Queue, scope: &Scope) -> Result<Self, Invalid> {
        let Some(key) = queue.key(scope)? else { return Ok(self) };
        let debounce = queue.debounce.map(|wait| Debounce { wait, max_wait: queue.max_wait() });
        let run = self.with_key(QueueKey { key, is_ordered: queue.keeps_order(), debounce });
        // Otherwise one key's backlog from the API would go before another's webhook.
        Ok(if queue.has_key() { run.in_one_class() } else { run })
    }
}

impl Store {
    /// Forgets the keys whose rates have wholly recovered.
    pub async fn sweep_key_rates(&self) -> Result<()> {
        sqlx::query("SELECT key_rates_sweep()").execute(self.pool()).await?;
        Ok(())
    }
}
