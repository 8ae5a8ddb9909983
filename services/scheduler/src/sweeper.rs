//! Clears away what ended runs leave behind, expires approvals, and tallies activity.

use std::time::Duration;

use errand_store::Store;

use crate::duty::repeat;

const EVERY: Duration = Duration::from_secs(60);

pub(crate) async fn run(store: Store) {
    repeat("sweep", None, async || {
        store.check_clock().await?;
        store.clamp_future_times().await?;
        store.sweep_staging().await?;
        store.sweep_events().await?;
        store.sweep_import_files().await?;
        store.sweep_key_rates().await?;
        store.expire_approvals().await?;
        while store.tally_activity().await? {}
        Ok(EVERY)
    })
    .await
}
