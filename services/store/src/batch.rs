//! Group commit: whatever arrives while one statement runs goes together in the next.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::{Error, Result, Store};

const MOST_ITEMS: usize = 1000;
const MOST_BYTES: usize = 32 << 20;
/// A batch of this many suggests that more are coming.
pub(crate) const FLOOD: usize = 8;

pub trait Batch: Sized + Send + Sync + 'static {
    type Reply: Send;
    /// How long to let items gather between commits, in a flood.
    const GATHERING: Duration = Duration::ZERO;

    fn bytes(&self) -> usize;

    /// One reply for each item, in order.
    fn commit(
        store: &Store,
        items: &[Self],
    ) -> impl Future<Output = Result<Vec<Self::Reply>>> + Send;
}

type Waiter<T> = oneshot::Sender<Result<<T as Batch>::Reply>>;

pub struct Batcher<T: Batch>(mpsc::UnboundedSender<(T, Waiter<T>)>);

impl<T: Batch> Clone for Batcher<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Batch> Batcher<T> {
    pub fn new(store: Store) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel::<(T, Waiter<T>)>();
        tokio::spawn(async move {
            while let Some((item, waiter)) = receiver.recv().await {
                let (mut bytes, mut items, mut waiters) = (item.bytes(), vec![item], vec![waiter]);
                while items.len() < MOST_ITEMS && bytes < MOST_BYTES {
                    let Ok((item, waiter)) = receiver.try_recv() else { break };
                    bytes += item.bytes();
                    items.push(item);
                    waiters.push(waiter);
                }
                for (waiter, reply) in waiters.into_iter().zip(commit(&store, &items).await) {
                    waiter.send(reply).ok();
                }
                let is_worth_gathering = items.len() >= FLOOD && receiver.len() < MOST_ITEMS / 4;
                if is_worth_gathering && !T::GATHERING.is_zero() {
                    tokio::time::sleep(T::GATHERING).await;
                }
            }
        });
        Self(sender)
    }

    /// Returns once the item is committed.
    pub async fn submit(&self, item: T) -> Result<T::Reply> {
        let (waiter, reply) = oneshot::channel();
        self.0.send((item, waiter)).ok();
        reply.await.unwrap_or_else(|_| Err(sqlx::Error::PoolClosed.into()))
    }
}

async fn commit<T: Batch>(store: &Store, items: &[T]) -> Vec<Result<T::Reply>> {
    match T::commit(store, items).await {
        Ok(replies) => replies.into_iter().map(Ok).collect(),
        Err(error) if (error.is_transient() && !error.is_shortage()) || items.len() == 1 => {
            items.iter().map(|_| Err::<_, Error>(error.clone())).collect()
        }
        // One bad item must not take the others with it.
        Err(_) => {
            let mut replies = Vec::new();
            for item in items.chunks(1) {
                replies.push(T::commit(store, item).await.map(|mut replies| replies.remove(0)));
            }
            replies
        }
    }
}
