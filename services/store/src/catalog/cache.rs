//! What a process remembers of the catalog, so that a call needs no query before its enqueue.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use errand_connector::{Agent, Definition};

use crate::{Address, Target};

/// A change is announced, so this only bounds how long a missed announcement matters.
const LIFETIME: Duration = Duration::from_secs(1);
const MOST_RECENT: usize = 1024;
/// Of source text, in each of the two generations of definitions.
const GENERATION_BYTES: usize = 4 << 20;
/// Even the shortest skill takes some memory once it is parsed.
const LEAST_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Cache {
    pub definitions: Definitions,
    pub targets: Recent<Address, Arc<Target>>,
    /// By the digest of a token.
    pub agents: Recent<Vec<u8>, Agent>,
    /// The part of the catalog that has a tool's name.
    pub tools: Recent<String, Vec<(Address, String)>>,
}

impl Cache {
    /// Definitions stay, since a version never changes.
    pub fn forget_published(&self) {
        self.targets.forget();
        self.agents.forget();
        self.tools.forget();
    }
}

/// What was read from the database in the last second, and since the last change.
pub(crate) struct Recent<K, V>(Mutex<Readings<K, V>>);

struct Readings<K, V> {
    values: HashMap<K, (Instant, V)>,
    changed_at: Instant,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Readings { values: HashMap::new(), changed_at: Instant::now() }))
    }
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let readings = lock(&self.0);
        let (read_at, value) = readings.values.get(key)?;
        (read_at.elapsed() < LIFETIME).then(|| value.clone())
    }

    /// `read_at` is from before the query, so that a value which a change overtook is not kept.
    pub fn keep(&self, key: K, read_at: Instant, value: V) {
        let mut readings = lock(&self.0);
        if readings.values.len() >= MOST_RECENT {
            readings.values.retain(|_, (read_at, _)| read_at.elapsed() < LIFETIME);
        }
        if read_at > readings.changed_at && readings.values.len() < MOST_RECENT {
            readings.values.insert(key, (read_at, value));
        }
    }

    fn forget(&self) {
        let mut readings = lock(&self.0);
        readings.values.clear();
        readings.changed_at = Instant::now();
    }
}

/// Parsed skills by version. When the young generation is full it replaces the old one, so only
/// those go that were not used meanwhile.
#[derive(Default)]
pub(crate) struct Definitions(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    young: HashMap<String, (Arc<Definition>, usize)>,
    young_bytes: usize,
    old: HashMap<String, (Arc<Definition>, usize)>,
}

impl Definitions {
    pub fn get(&self, version: &str) -> Option<Arc<Definition>> {
        let mut generations = lock(&self.0);
        if let Some((definition, _)) = generations.young.get(version) {
            return Some(definition.clone());
        }
        let (definition, bytes) = generations.old.remove(version)?;
        generations.add(&definition, bytes);
        Some(definition)
    }

    pub fn keep(&self, definition: &Arc<Definition>, source_bytes: usize) {
        lock(&self.0).add(definition, source_bytes.max(LEAST_BYTES));
    }
}

impl Generations {
    fn add(&mut self, definition: &Arc<Definition>, bytes: usize) {
        if self.young_bytes + bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        if self.young.insert(definition.version.clone(), (definition.clone(), bytes)).is_none() {
            self.young_bytes += bytes;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
