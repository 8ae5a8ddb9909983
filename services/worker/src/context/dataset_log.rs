//! The change log of one instance's dataset, as the query cache sees it.

use async_trait::async_trait;
use errand_query::{Change, ChangeLog, Record};
use errand_store::{Instance, Store, TouchedRecord};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub(super) struct DatasetLog {
    pub store: Store,
    pub instance: Instance,
    pub dataset: String,
}

#[async_trait]
impl ChangeLog for DatasetLog {
    fn name(&self) -> [&str; 3] {
        [&self.instance.connector, &self.instance.name, &self.dataset]
    }

    async fn mark(&self) -> Result<String, String> {
        let mark = self.store.dataset_mark(&self.instance, &self.dataset).await.map_err(message)?;
        serde_json::to_string(&mark).map_err(message)
    }

    async fn count_since(&self, mark: &str) -> Result<Option<u64>, String> {
        let Ok(mark) = serde_json::from_str(mark) else { return Ok(None) };
        let count = self.store.count_changes(&self.instance, &self.dataset, &mark).await;
        Ok(count.map_err(message)?.map(i64::unsigned_abs))
    }

    fn changes_since(&self, mark: &str, most: u32) -> BoxStream<'_, Result<Change, String>> {
        let mark = match serde_json::from_str(mark) {
            Ok(mark) => mark,
            Err(error) => return stream::iter([Err(message(error))]).boxed(),
        };
        let records = self.store.records_since(&self.instance, &self.dataset, mark, most.into());
        records.map_ok(change).map_err(message).boxed()
    }
}

fn change(TouchedRecord { id, path, position, key, body }: TouchedRecord) -> Change {
    let record = match (path, position, body) {
        (Some(file), Some(position), Some(body)) => {
            Some(Record { id: id.clone(), file, position, key, body })
        }
        _ => None,
    };
    Change { id, record }
}

fn message(error: impl ToString) -> String {
    error.to_string()
}
