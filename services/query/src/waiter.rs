//! Lets a query's thread wait for its source, until the query is cancelled.

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::Error;

pub struct Waiter {
    pub runtime: Handle,
    pub cancel: CancellationToken,
}

impl Waiter {
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Error> {
        let done = self.runtime.block_on(self.cancel.run_until_cancelled(future));
        done.ok_or_else(|| Error::Data("the query was cancelled".into()))
    }

    pub fn fetch<T>(&self, future: impl Future<Output = Result<T, String>>) -> Result<T, Error> {
        self.wait(future)?.map_err(Error::Data)
    }

    pub fn each<T>(
        &self,
        mut stream: BoxStream<'_, Result<T, String>>,
    ) -> impl Iterator<Item = Result<T, Error>> {
        std::iter::from_fn(move || match self.wait(stream.next()) {
            Ok(item) => Some(item?.map_err(Error::Data)),
            Err(cancelled) => Some(Err(cancelled)),
        })
    }
}
