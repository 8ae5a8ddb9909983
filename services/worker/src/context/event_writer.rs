//! Writes the events of all of a worker's runs in batches, so that no run has a query of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use errand_store::{EVENT_DELAY, NewEvent, Store};
use tokio::sync::{Notify, mpsc, oneshot};

use crate::retry::retry_transient;

/// While the database is away, events past this are dropped.
const MOST_WAITING_BYTES: usize = 16 << 20;

pub(crate) struct EventWriter {
    sender: mpsc::UnboundedSender<Message>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    waiting_bytes: AtomicUsize,
    hurry: Notify,
}

enum Message {
    Event(NewEvent),
    /// Dropped once the events before it are written.
    Flush(oneshot::Sender<()>),
}

impl EventWriter {
    pub fn new(store: Store) -> Self {
        let ((sender, receiver), shared) = (mpsc::unbounded_channel(), Arc::<Shared>::default());
        tokio::spawn(write(store, receiver, shared.clone()));
        Self { sender, shared }
    }

    pub fn add(&self, event: NewEvent) {
        let waiting = &self.shared.waiting_bytes;
        if waiting.load(Ordering::Relaxed) < MOST_WAITING_BYTES {
            waiting.fetch_add(weight(&event), Ordering::Relaxed);
            self.sender.send(Message::Event(event)).ok();
        }
    }

    /// Returns once all that was added is written.
    pub async fn flush(&self) {
        if self.shared.waiting_bytes.load(Ordering::Relaxed) > 0 {
            let (sender, written) = oneshot::channel();
            self.sender.send(Message::Flush(sender)).ok();
            self.shared.hurry.notify_one();
            written.await.ok();
        }
    }
}

fn weight(event: &NewEvent) -> usize {
    size_of::<NewEvent>() + event.data.len()
}

async fn write(store: Store, mut receiver: mpsc::UnboundedReceiver<Message>, shared: Arc<Shared>) {
    while let Some(first) = receiver.recv().await {
        tokio::time::timeout(EVENT_DELAY, shared.hurry.notified()).await.ok();
        let (mut events, mut waiters, mut next) = (Vec::new(), Vec::new(), Some(first));
        while let Some(message) = next {
            match message {
                Message::Event(event) => events.push(event),
                Message::Flush(waiter) => waiters.push(waiter),
            }
            next = receiver.try_recv().ok();
        }
        if !events.is_empty()
            && let Err(error) = retry_transient(|| store.add_events(&events)).await
        {
            tracing::warn!(%error, "cannot add to the runs' timelines");
        }
        shared.waiting_bytes.fetch_sub(events.iter().map(weight).sum(), Ordering::Relaxed);
        drop(waiters);
    }
}
