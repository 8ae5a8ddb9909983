//! Wake-up calls between processes. They only save waiting: everything that listens also polls.

use std::sync::Once;
use std::time::Duration;

use sqlx::postgres::PgListener;
use tokio::sync::{broadcast, watch};

use crate::{DatasetRef, Store};

#[derive(Debug, Clone, Copy)]
pub enum Signal {
    Queued,
    /// An attempt ended, or committed a checkpoint.
    Finished,
    Cancel,
    /// A skill, an instance, an agent or a credential changed.
    Published,
    /// A call of a model gave back what it had reserved and not used.
    Settled,
    /// A run has said something or called a tool, or was handed straight to a worker.
    Event,
    /// A home request was made or answered.
    HomeRequest,
    /// An application has called `errand.enqueue`.
    Submitted,
    /// A feed has new changes, or was purged.
    Changed,
}

/// The payloads that SQL sends, in the order of the variants.
const NAMES: [&str; 9] = [
    "queued",
    "finished",
    "cancel",
    "published",
    "settled",
    "event",
    "chore",
    "submitted",
    "changed",
];

pub(crate) struct Signals {
    senders: [watch::Sender<()>; NAMES.len()],
    datasets: broadcast::Sender<DatasetRef>,
    listening: Once,
}

impl Default for Signals {
    fn default() -> Self {
        Self {
            senders: Default::default(),
            datasets: broadcast::Sender::new(64),
            listening: Once::new(),
        }
    }
}

impl Store {
    /// Subscribe before querying, so that nothing falls between the two.
    pub fn subscribe(&self, signal: Signal) -> watch::Receiver<()> {
        self.0.signals.listening.call_once(|| drop(tokio::spawn(self.clone().relay())));
        self.0.signals.senders[signal as usize].subscribe()
    }

    /// Names each dataset that has changed and has a record trigger. After a gap in them,
    /// [`Signal::Published`] fires or the receiver says that it has lagged.
    pub fn subscribe_to_datasets(&self) -> broadcast::Receiver<DatasetRef> {
        self.0.signals.listening.call_once(|| drop(tokio::spawn(self.clone().relay())));
        self.0.signals.datasets.subscribe()
    }

    async fn relay(self) {
        while !self.0.control.is_closed() {
            if let Err(error) = self.relay_until_disconnected().await {
                tracing::debug!(%error, "lost the database's notifications");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }

    async fn relay_until_disconnected(&self) -> sqlx::Result<()> {
        let mut listener = PgListener::connect_with(&self.0.control).await?;
        listener.eager_reconnect(false);
        listener.listen("errand").await?;
        // Anything may have happened while nobody was listening.
        NAMES.into_iter().for_each(|name| self.announce(name));
        while let Some(notification) = listener.try_recv().await? {
            self.announce(notification.payload());
        }
        Ok(())
    }

    pub(crate) fn announce(&self, name: &str) {
        if let Some((connector, dataset)) =
            name.strip_prefix("dataset ").and_then(|name| name.split_once('/'))
        {
            let changed = DatasetRef { connector: connector.into(), dataset: dataset.into() };
            self.0.signals.datasets.send(changed).ok();
        }
        let Some(index) = NAMES.iter().position(|known| *known == name) else { return };
        if index == Signal::Published as usize {
            self.0.cache.forget_published();
        }
        self.0.signals.senders[index].send_replace(());
    }
}
