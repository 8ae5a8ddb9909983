//! Removing a connector or an instance.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::bail;
use errand_store::Instance;

use crate::install::{self, ConnectorPaths, files};
use crate::{Control, invalid};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Returns the folders in which the operator's files are kept.
pub async fn remove(
    control: &Control,
    instance: &Instance,
    with_data: bool,
) -> anyhow::Result<Vec<PathBuf>> {
    let store = &control.store;
    let paths = ConnectorPaths::of(control, &instance.connector);
    install::refuse_lookalike(&control.home.connectors(), &paths.name)?;
    if install::belongs_to_another_home(control, &paths.name).await? {
        return Err(invalid(format_args!(
            "{} belongs to another home; remove it there",
            paths.name
        )));
    }
    let folder = paths.folder().filter(|_| instance.name.is_empty());
    let has_remains = store.remains(&paths.name).await?.names.contains(&instance.name)
        || (instance.name.is_empty() && !paths.all_kept().is_empty());
    if folder.is_none() && !(with_data && has_remains) {
        store.instance(instance).await?;
    }
    if let Some(folder) = folder {
        let lock_all = control.home.lock_all().await?;
        paths.retire(folder)?;
        drop(lock_all);
        control.publisher().pass().await?;
    }
    store.withdraw(instance, &control.actor).await?;
    store.cancel_runs_of(instance, &control.actor).await?;
    if with_data {
        purge(control, instance, &paths).await?;
    }
    Ok(if instance.name.is_empty() { paths.all_kept() } else { Vec::new() })
}

async fn purge(
    control: &Control,
    instance: &Instance,
    paths: &ConnectorPaths,
) -> anyhow::Result<()> {
    // A run that is still stopping could commit after the purge.
    let began = Instant::now();
    while let Some(run) = control.store.cancel_runs_of(instance, &control.actor).await?.first() {
        if began.elapsed() > TIMEOUT {
            bail!("run {run} has not stopped yet, so nothing was purged; run this again");
        }
        tokio::time::sleep(POLL).await;
    }
    // Sealing its last audit entries later would bring back the log and `_meta.json`.
    control.seal().await?;
    let _lock = control.home.lock_all().await?;
    control.store.purge(instance, &control.actor).await?;
    control.update_views().await;
    errand_query::cache::forget(&control.home.path, &instance.connector, &instance.name)?;
    let own = (!instance.name.is_empty()).then(|| format!("@{}", instance.name));
    for folder in paths.all_kept().into_iter().chain(own.as_ref().map(|_| paths.live.clone())) {
        for private in files::PRIVATE.map(|name| folder.join(name)) {
            files::delete_all(&own.as_ref().map_or(private.clone(), |own| private.join(own)))?;
        }
        // It stays if it holds files that the operator wrote.
        std::fs::remove_dir(folder).ok();
    }
    Ok(())
}
