//! `errand run` of an import skill, whose run comes with a file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use errand_connector::Object;
use errand_connector::skill::Import;
use errand_connector::text::plain;
use errand_scheduler::Inbox;
use errand_store::{ImportFile, RunId, RunOptions, Target, Trigger};

use crate::exit::{self, Status};
use crate::output::Output;
use crate::session::Session;

/// Takes the path out of the input `file`, and leaves the file's name there.
pub fn take_path(inputs: &mut Object) -> anyhow::Result<Option<PathBuf>> {
    let Some(input) = inputs.get_mut(Import::FILE) else { return Ok(None) };
    let given = plain(input).into_owned();
    // A shell leaves the `~` in `file=~/path` alone.
    let in_home = given.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = in_home.unwrap_or(given.into());
    let unusable = |why: &dyn std::fmt::Display| {
        exit::invalid(format_args!("the input `file`: cannot open {}: {why}", path.display()))
    };
    if path.metadata().map_err(|error| unusable(&error))?.is_dir() {
        return Err(unusable(&"it is a folder; name one file"));
    }
    *input = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Some(path))
}

pub async fn enqueue(
    session: &Session,
    target: &Arc<Target>,
    path: &Path,
    inputs: &Object,
    origin: Trigger<'_>,
    key: Option<&str>,
    options: RunOptions,
) -> anyhow::Result<RunId> {
    let name = plain(&inputs[Import::FILE]);
    let body = tokio::fs::File::open(path).await;
    let body = body
        .map_err(|error| exit::invalid(format_args!("cannot open {}: {error}", path.display())))?;
    ImportFile::check_size(&name, body.metadata().await?.len())?;
    let file =
        ImportFile { inputs: inputs.clone(), key, options, ..ImportFile::new(&name, origin) };
    Ok(session.store.add_import_file(std::slice::from_ref(target), &file, body).await?[0])
}

/// With no `file`: what is waiting in the inbox, for those who run no server.
pub async fn from_inbox(session: &Session, target: &Target, output: Output) -> Status {
    let runs = Inbox::new(session.store.clone(), session.home.clone())
        .take_in_for(&target.address)
        .await?;
    if runs.is_empty() {
        let folder = session
            .folder(&target.address.instance.connector)
            .join(target.address.instance.inbox());
        return Err(exit::invalid(format_args!(
            "no new file for {} is waiting in {}; drop one there, or pass --input file=PATH",
            target.address,
            folder.display()
        )));
    }
    let (stop, mut has_failed) = (crate::signals::stop_requested()?, false);
    for id in runs {
        has_failed |=
            super::run::finish(session, id, None, &stop, output).await? != ExitCode::SUCCESS;
    }
    exit::success_if(!has_failed)
}
