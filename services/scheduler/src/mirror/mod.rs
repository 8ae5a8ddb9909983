//! Keeps `data/`, `_meta.json`, `_log/` and `domains/` equal to the database, at a cost that
//! follows what changed.

mod content;
mod disk;
mod pacing;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use errand_store::{MirrorFile, Signal, Store};

use self::pacing::Pacing;
use crate::duty::{POLL, repeat};
use crate::{Home, seal};

/// Lets a stream of small commits reach the files together.
const SHORTEST_DELAY: Duration = Duration::from_millis(100);
const FILES_PER_TURN: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The files that changed in the database.
    Changed,
    /// Also those that are missing or look different on disk.
    Checked,
    /// Every file, written anew.
    Rebuilt,
}

/// Seals the audit log and mirrors what changed, whenever a run finishes.
pub(crate) async fn run(store: Store, home: Home) {
    // A folder that has just been published may have come without its data.
    let mut published = store.subscribe(Signal::Published);
    published.mark_changed();
    let (mut last_pass, mut pacing) = (Duration::ZERO, Pacing::default());
    repeat("mirror files", Some(store.subscribe(Signal::Finished)), async || {
        // After a long pass it waits longer, so that more commits share the next one.
        tokio::time::sleep((4 * last_pass).clamp(SHORTEST_DELAY, POLL)).await;
        let began = Instant::now();
        seal(&store, &home).await?;
        let is_published = published.borrow_and_update().has_changed();
        let extent = if is_published { Extent::Checked } else { Extent::Changed };
        mirror_paced(&store, &home, None, extent, &mut pacing).await?;
        last_pass = began.elapsed();
        Ok(POLL)
    })
    .await
}

/// Mirrors this home's feeds, and its connectors or one of them, and says how many files it wrote.
/// One file that cannot be written does not hold up the others.
pub async fn mirror(
    store: &Store,
    home: &Home,
    connector: Option<&str>,
    extent: Extent,
) -> anyhow::Result<usize> {
    mirror_paced(store, home, connector, extent, &mut Pacing::default()).await
}

async fn mirror_paced(
    store: &Store,
    home: &Home,
    connector: Option<&str>,
    extent: Extent,
    pacing: &mut Pacing,
) -> anyhow::Result<usize> {
    let _lock = home.lock("mirror").await?;
    let mut pass = MirrorPass { store, home, connector, pacing, written: 0, failure: None };
    if extent != Extent::Rebuilt {
        pass.changed_files().await?;
    }
    if extent != Extent::Changed {
        pass.all_files(extent == Extent::Rebuilt).await?;
    }
    pass.failure.map_or(Ok(pass.written), Err)
}

struct MirrorPass<'a> {
    store: &'a Store,
    home: &'a Home,
    connector: Option<&'a str>,
    pacing: &'a mut Pacing,
    written: usize,
    failure: Option<anyhow::Error>,
}

impl MirrorPass<'_> {
    /// Connectors take turns, so a file that changes meanwhile does not wait for another's backlog.
    async fn changed_files(&mut self) -> anyhow::Result<()> {
        let (store, home) = (self.store, &self.home.identity);
        let (mut after, mut finished) = (BTreeMap::new(), BTreeSet::new());
        loop {
            let files = store.stale_files(home, self.connector, &after, FILES_PER_TURN).await?;
            let (mut counts, mut next) = (BTreeMap::<String, usize>::new(), BTreeMap::new());
            for file in files {
                let count = counts.entry(file.instance.connector.clone()).or_default();
                *count += 1;
                if *count == FILES_PER_TURN {
                    next.insert(file.instance.connector.clone(), file.id);
                }
                self.sync(file, false).await;
            }
            // Files that cannot be written stay stale, so only a connector's first round counts.
            finished.extend(after.into_keys().filter(|owner| !next.contains_key(owner)));
            if next.keys().all(|owner| finished.contains(owner)) {
                return Ok(());
            }
            after = next;
        }
    }

    async fn all_files(&mut self, rebuild: bool) -> anyhow::Result<()> {
        let mut after = 0;
        loop {
            let files = self.store.mirror_files(&self.home.identity, self.connector, after).await?;
            let Some(last) = files.last() else { return Ok(()) };
            after = last.id;
            for file in files {
                self.sync(file, rebuild).await;
            }
        }
    }

    async fn sync(&mut self, mut file: MirrorFile, rebuild: bool) {
        let folder = folder_of(self.home, &file);
        // Writing would bring back a connector that has just been removed.
        if !folder.is_dir() {
            return;
        }
        let synced = sync::sync(self.store, &folder, &mut file, rebuild, self.pacing).await;
        match synced.with_context(|| format!("cannot write {}", folder.join(&file.path).display()))
        {
            Ok(wrote) => self.written += usize::from(wrote),
            Err(error) => self.failure = Some(error),
        }
    }
}

/// Whether the mirror can bring back the file at `path`, which is from the home, with nothing lost.
pub async fn is_rebuildable(store: &Store, home: &Home, path: &str) -> anyhow::Result<bool> {
    let in_connector = path.strip_prefix("connectors/").and_then(|rest| rest.split_once('/'));
    let (connector, within) = in_connector.unzip();
    let within = within.unwrap_or(path);
    if !["data/", "_log/", "domains/"].iter().any(|folder| within.starts_with(folder)) {
        return Ok(false);
    }
    let file = store.mirror_file(&home.identity, connector, within).await?;
    Ok(file.is_some_and(|file| sync::is_untouched(&home.path.join(path), &file)))
}

/// Counts this home's files that are missing, edited or, `with_stale`, behind, and names the first.
pub async fn files_astray(
    store: &Store,
    home: &Home,
    with_stale: bool,
) -> anyhow::Result<Option<(usize, PathBuf)>> {
    let _lock = home.lock("mirror").await?;
    let (mut after, mut astray) = (0, None);
    loop {
        let files = store.mirror_files(&home.identity, None, after).await?;
        let Some(last) = files.last() else { return Ok(astray) };
        after = last.id;
        for file in &files {
            let path = folder_of(home, file).join(&file.path);
            let is_astray =
                if file.is_stale { with_stale } else { !sync::is_untouched(&path, file) };
            if is_astray {
                astray.get_or_insert((0, path)).0 += 1;
            }
        }
    }
}

fn folder_of(home: &Home, file: &MirrorFile) -> PathBuf {
    if file.is_feed() {
        home.path.clone()
    } else {
        home.connectors().join(&file.instance.connector)
    }
}
