//! Keeps `data/`, `_meta.json` and `_log/` equal to the database, at a cost that follows what changed.

mod content;
mod disk;
mod sync;

use anyhow::Context;
use errand_store::Store;

use crate::Home;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// The files that changed in the database.
    Changed,
    /// Also those that are missing or look different on disk.
    Checked,
    /// Every file, written anew.
    Rebuilt,
}

/// Mirrors this home's connectors, or one of them, and says how many files it wrote. One file
/// that cannot be written does not hold up the others.
pub async fn mirror(
    store: &Store,
    home: &Home,
    connector: Option<&str>,
    extent: Extent,
) -> anyhow::Result<usize> {
    let _lock = home.lock("mirror").await?;
    let (mut after, mut written, mut failure) = (0, 0, None);
    loop {
        let files =
            store.mirror_files(&home.identity, connector, extent == Extent::Changed, after).await?;
        let Some(last) = files.last() else { return failure.map_or(Ok(written), Err) };
        after = last.id;
        for file in &files {
            let folder = home.connectors().join(&file.instance.connector);
            // Writing would bring back a connector that has just been removed.
            if !folder.is_dir() {
                continue;
            }
            let synced = sync::sync(store, &folder, file, extent == Extent::Rebuilt).await;
            match synced
                .with_context(|| format!("cannot write {}", folder.join(&file.path).display()))
            {
                Ok(wrote) => written += usize::from(wrote),
                Err(error) => failure = Some(error),
            }
        }
    }
}
