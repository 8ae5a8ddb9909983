//! The data in the store, as runners and queries see it.

use std::sync::Arc;

use async_trait::async_trait;
use errand_query::{ChangeLog, File, Filter, Record, Records, Schema, Source, Sources, Take};
use errand_store::{Error, FiledRecord, Instance, Store};
use futures::{StreamExt, TryStreamExt};

use super::dataset_log::DatasetLog;

/// Every instance, as far as a filter lets it be read.
pub struct StoredSources {
    store: Store,
    filter: Filter,
}

impl StoredSources {
    pub fn new(store: Store, filter: Filter) -> Self {
        Self { store, filter }
    }
}

#[async_trait]
impl Sources for StoredSources {
    async fn schemas(&self) -> Result<Vec<Schema>, String> {
        let instances = self.store.instances_with_data().await.map_err(message)?;
        let schemas = instances.into_iter().filter_map(|(instance, mut datasets)| {
            let (connector, name) = (&instance.connector, &instance.name);
            let is_whole = (self.filter)(connector, name, None);
            datasets.retain(|dataset| (self.filter)(connector, name, Some(dataset)));
            if !is_whole && datasets.is_empty() {
                return None;
            }
            let (name, only) = (instance.to_string(), (!is_whole).then_some(datasets));
            let source = Arc::new(StoredData { store: self.store.clone(), instance, only });
            Some(Schema { name, source })
        });
        Ok(schemas.collect())
    }
}

pub struct StoredData {
    store: Store,
    instance: Instance,
    /// The datasets that may be read, unless all of the instance may.
    only: Option<Vec<String>>,
}

impl StoredData {
    pub fn new(store: Store, instance: Instance) -> Self {
        Self { store, instance, only: None }
    }
}

#[async_trait]
impl Source for StoredData {
    fn folder(&self) -> String {
        self.instance.data_folder()
    }

    async fn datasets(&self) -> Result<Vec<String>, String> {
        match &self.only {
            Some(datasets) => Ok(datasets.clone()),
            None => self.store.datasets(&self.instance).await.map_err(message),
        }
    }

    async fn count(&self, dataset: &str) -> Result<u64, String> {
        self.store
            .count_records(&self.instance, dataset)
            .await
            .map(i64::unsigned_abs)
            .map_err(message)
    }

    fn records<'a>(&'a self, dataset: &'a str, most: Option<u32>) -> Records<'a> {
        let records = self.store.filed_records(&self.instance, dataset, most.map(i64::from));
        records
            .map_ok(|FiledRecord { id, path: file, position, key, body }| Record {
                id,
                file,
                position,
                key,
                body,
            })
            .map_err(message)
            .boxed()
    }

    fn log(&self, dataset: &str) -> Option<Box<dyn ChangeLog>> {
        let (store, instance) = (self.store.clone(), self.instance.clone());
        Some(Box::new(DatasetLog { store, instance, dataset: dataset.into() }))
    }

    async fn documents(&self) -> Result<Vec<String>, String> {
        if self.only.is_some() {
            return Ok(Vec::new());
        }
        self.store.json_documents(&self.instance).await.map_err(message)
    }

    async fn files(&self, prefix: &str, most: u32) -> Result<Vec<File>, String> {
        let files = self
            .store
            .file_sizes(&self.instance, self.only.as_deref(), prefix, most.into())
            .await
            .map_err(message)?;
        Ok(files
            .into_iter()
            .map(|file| File { bytes: file.bytes().unsigned_abs(), path: file.path })
            .collect())
    }

    async fn content(&self, path: &str, take: &mut Take<'_>) -> Result<bool, String> {
        let Some(file) = self.store.data_file(&self.instance, path).await.map_err(message)? else {
            return Ok(false);
        };
        if let Some(datasets) = &self.only
            && !self.store.holds_only(&file, datasets).await.map_err(message)?
        {
            return Ok(false);
        }
        self.store.render(&file, 0, take).await.map_err(message)?;
        Ok(true)
    }
}

fn message(error: Error) -> String {
    error.to_string()
}
