//! Waiting for a feed to grow. One task looks for all of a process's readers, with one query, so
//! a reader that waits holds no connection and is woken only by its own feed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::{DatasetRef, Result, Signal, Store};

const POLL: Duration = Duration::from_secs(1);

/// Each holds its feed's epoch and last position, as text.
type Senders = HashMap<DatasetRef, watch::Sender<String>>;

/// The task runs while this is not empty, and only the task removes from it.
#[derive(Default)]
pub(crate) struct FeedWatchers(Mutex<Senders>);

pub struct FeedWatch(watch::Receiver<String>);

impl FeedWatch {
    /// Returns once the feed may have changed since this was made, or last returned.
    pub async fn changed(&mut self) {
        self.0.changed().await.ok();
    }
}

impl Store {
    /// Watch before reading, so that nothing falls between the two.
    pub fn watch_feed(&self, of: &DatasetRef) -> FeedWatch {
        let mut watchers = self.feed_watchers();
        if watchers.is_empty() {
            tokio::spawn(self.clone().wake_feed_watchers(self.subscribe(Signal::Changed)));
        }
        FeedWatch(watchers.entry(of.clone()).or_default().subscribe())
    }

    async fn wake_feed_watchers(self, mut changed: watch::Receiver<()>) {
        loop {
            timeout(POLL, changed.changed()).await.ok();
            let watched: Vec<DatasetRef> = {
                let mut watchers = self.feed_watchers();
                watchers.retain(|_, sender| sender.receiver_count() > 0);
                watchers.keys().cloned().collect()
            };
            if watched.is_empty() {
                return;
            }
            // After an error, the next look makes up for this one.
            let heads = self.feed_heads(&watched).await.unwrap_or_default();
            let watchers = self.feed_watchers();
            for (feed, head) in watched.iter().zip(heads) {
                if let Some(sender) = watchers.get(feed).filter(|sender| *sender.borrow() != head) {
                    sender.send_replace(head);
                }
            }
        }
    }

    async fn feed_heads(&self, feeds: &[DatasetRef]) -> Result<Vec<String>> {
        let (connectors, datasets): (Vec<&str>, Vec<&str>) =
            feeds.iter().map(|feed| (feed.connector.as_str(), feed.dataset.as_str())).unzip();
        Ok(sqlx::query_scalar(
            "SELECT concat(epoch, ' ', last_position)
            FROM unnest($1::text[], $2::text[]) WITH ORDINALITY w (connector, dataset, n)
            LEFT JOIN feeds USING (connector, dataset) ORDER BY n",
        )
        .bind(connectors)
        .bind(datasets)
        .fetch_all(self.pool())
        .await?)
    }

    fn feed_watchers(&self) -> MutexGuard<'_, Senders> {
        self.0.feed_watchers.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
