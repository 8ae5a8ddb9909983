//! Gives each new dataset its view in Postgres, after the commit that brought it.

use std::time::{Duration, Instant};

use errand_store::{Error, Signal, Store};

use crate::duty::{POLL, repeat};

const EVERY: Duration = Duration::from_secs(60);

pub(crate) async fn run(store: Store) {
    let (mut done, mut has_warned) = (None::<(Vec<String>, Instant)>, false);
    repeat("update the views", Some(store.subscribe(Signal::Changed)), async || {
        let datasets = store.datasets_to_view().await?;
        if done.as_ref().is_none_or(|(known, at)| *known != datasets || at.elapsed() >= EVERY) {
            match store.update_views(false).await {
                // Only an administrator can mend this, and may have no use for the views.
                Err(Error::Invalid(advice)) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{advice}");
                    }
                }
                updated => drop(updated?),
            }
            done = Some((datasets, Instant::now()));
        }
        // Every commit signals.
        tokio::time::sleep(POLL).await;
        Ok(EVERY)
    })
    .await
}
