//! A run's few records go with its outcome, unstaged, and those of many runs are applied together.

use std::collections::{HashMap, HashSet};

use errand_connector::{Change, Changes};
use uuid::Uuid;

use crate::{Claim, Instance, Pass, RunId, Time};

const MOST_RECORDS: usize = 100;
const MOST_BYTES: usize = 64 << 10;
const GROUP_RECORDS: usize = 2000;

/// Whether a batch that is the only one of its pass can go with the outcome.
pub fn is_small_write(changes: &Changes) -> bool {
    changes.cleared.is_empty()
        && changes.document.is_none()
        && (1..=MOST_RECORDS).contains(&changes.records.len())
        && body_bytes(changes) <= MOST_BYTES
}

pub(crate) fn body_bytes(changes: &Changes) -> usize {
    let bytes = |change: &Change| match change {
        Change::Put { body, .. } => body.len(),
        Change::Remove { .. } => 0,
    };
    changes.records.iter().map(bytes).sum()
}

pub(crate) struct SmallWrite {
    pub claim: Claim,
    pub instance: Instance,
    pub pass: Pass,
    pub source: Option<String>,
    pub changes: Changes,
}

#[derive(Default, sqlx::Type)]
#[sqlx(type_name = "small_writes")]
pub(crate) struct SmallWritesRow {
    connector: String,
    instance: String,
    dataset: String,
    partition: String,
    source: Option<String>,
    is_event: bool,
    paths: Vec<String>,
    runs: Vec<RunId>,
    claims: Vec<Uuid>,
    began: Vec<Time>,
    writers: Vec<i32>,
    keys: Vec<Option<String>>,
    versions: Vec<Option<String>>,
    places: Vec<Option<i32>>,
    bodies: Vec<Option<String>>,
}

impl SmallWrite {
    /// What the writes of a group share.
    fn target(&self) -> (&str, &str, &str, &str, Option<&str>, bool) {
        let (Instance { connector, name }, changes) = (&self.instance, &self.changes);
        let source = self.source.as_deref();
        (connector, name, &changes.dataset, &changes.partition, source, self.pass.is_event)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.changes.records.iter().filter_map(Change::key)
    }
}

impl SmallWritesRow {
    /// Divides writes into groups, in order. A key that comes again begins the next one.
    pub fn groups(mut writes: &[&SmallWrite]) -> Vec<Self> {
        let mut groups = Vec::new();
        while let Some(first) = writes.first() {
            let (mut keys, mut records) = (HashSet::new(), 0);
            let ends = |write: &&SmallWrite| {
                records += write.changes.records.len();
                records > GROUP_RECORDS
                    || write.target() != first.target()
                    || !write.keys().all(|key| keys.insert(key.to_owned()))
            };
            let end = writes.iter().position(ends).unwrap_or(writes.len());
            let (group, rest) = writes.split_at(end.max(1));
            groups.push(Self::of(first, group));
            writes = rest;
        }
        groups
    }

    fn of(first: &SmallWrite, group: &[&SmallWrite]) -> Self {
        let mut row = Self {
            connector: first.instance.connector.clone(),
            instance: first.instance.name.clone(),
            dataset: first.changes.dataset.clone(),
            partition: first.changes.partition.clone(),
            source: first.source.clone(),
            is_event: first.pass.is_event,
            ..Self::default()
        };
        let mut places = HashMap::new();
        for (write, writer) in group.iter().zip(1..) {
            row.runs.push(write.claim.run);
            row.claims.push(write.claim.token);
            row.began.push(write.pass.began);
            for change in &write.changes.records {
                let (place, body) = match change {
                    Change::Put { path, body, .. } => {
                        let place = *places.entry(path).or_insert_with(|| {
                            row.paths.push(path.clone());
                            row.paths.len() as i32
                        });
                        (Some(place), Some(body.clone()))
                    }
                    Change::Remove { .. } => (None, None),
                };
                row.writers.push(writer);
                row.keys.push(change.key().map(str::to_owned));
                row.versions.push(change.version().map(str::to_owned));
                row.places.push(place);
                row.bodies.push(body);
            }
        }
        row
    }
}
