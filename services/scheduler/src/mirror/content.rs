//! What each kind of mirrored file holds.

use std::io::Write;

use errand_connector::Object;
use errand_store::{Failures, Instance, MirrorFile, Store};
use futures::TryStreamExt;
use serde_json::{Value, json};

/// Writes what `file` holds past position `after`.
pub(super) async fn write(
    store: &Store,
    file: &MirrorFile,
    after: i64,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    if file.path == format!("{}/_meta.json", file.instance.data_folder()) {
        return Ok(writeln!(out, "{:#}", meta(store, &file.instance).await?)?);
    }
    if file.is_feed() {
        let mut entries = store.feed_entries(file, after);
        while let Some(mut entry) = entries.try_next().await? {
            let folder = format!("connectors/{}/", entry.address.instance.connector);
            entry.files.iter_mut().for_each(|path| path.insert_str(0, &folder));
            writeln!(out, "{}", serde_json::to_string(&entry)?)?;
        }
        return Ok(());
    }
    let mut written = Ok(());
    let take = |bytes: &[u8]| {
        written = out.write_all(bytes);
        written.is_ok()
    };
    if file.is_log() {
        store.render_log(file, after, take).await?;
    } else {
        store.render(file, after, take).await?;
    }
    Ok(written?)
}

async fn meta(store: &Store, instance: &Instance) -> anyhow::Result<Value> {
    let skills = store.skills(Some(instance)).await?;
    let errors = skills.iter().filter_map(|skill| {
        Some((skill.address.skill.clone(), skill.health.error.clone()?.into()))
    });
    let (mut errors, mut failed_runs) = (errors.collect::<Object>(), Object::new());
    for Failures { address, runs, latest, error, .. } in store.open_failures(Some(instance)).await?
    {
        errors.entry(address.skill.clone()).or_insert(error.into());
        failed_runs.insert(address.skill, json!({ "count": runs, "latest": latest }));
    }
    let mut meta = json!({
        "cursors": {},
        "last_sync": skills.iter().filter_map(|skill| skill.health.last_success).max(),
        "errors": errors,
    });
    if !failed_runs.is_empty() {
        meta["failed_runs"] = failed_runs.into();
    }
    let held = store.held_removals(Some(instance)).await?;
    if !held.is_empty() {
        meta["held_removals"] = serde_json::to_value(held)?;
    }
    for cursor in
        store.cursors(instance).await?.into_iter().filter(|cursor| !cursor.value.0.is_null())
    {
        if let Value::Object(root) = &mut meta {
            nest(root, &cursor.name, cursor.value.0);
        }
    }
    Ok(meta)
}

/// Puts `a/b` at `{"a": {"b": …}}`, unless `a` is already a value.
fn nest(object: &mut Object, name: &str, value: Value) {
    if let Some((first, rest)) = name.split_once('/')
        && let Value::Object(inner) = object.entry(first).or_insert_with(|| json!({}))
    {
        return nest(inner, rest, value);
    }
    object.insert(name.to_owned(), value);
}
