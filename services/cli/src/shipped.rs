//! The connectors that are built into the binary.

use std::fs;

use anyhow::Context;
use errand_store::{Instance, InstanceChange};
use include_dir::{Dir, include_dir};

use crate::output::say;
use crate::session::Session;

static CONNECTORS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../connectors");

pub fn names() -> impl Iterator<Item = &'static str> {
    CONNECTORS.dirs().filter_map(|folder| folder.path().to_str())
}

/// Puts the shipped connector `name` in the home, unless there is none or the name is taken.
/// Its schedules start off: asking for one run is not asking for one every hour.
pub async fn add_if_missing(session: &Session, name: &str) -> anyhow::Result<()> {
    let Some(shipped) = CONNECTORS.get_dir(name).filter(|_| !session.folder(name).exists()) else {
        return Ok(());
    };
    if session
        .store
        .connectors()
        .await?
        .iter()
        .any(|found| found.id == name && found.home != session.home.identity.id)
    {
        return Ok(());
    }
    let schedules_off = InstanceChange { schedules_on: Some(false), ..InstanceChange::default() };
    session
        .store
        .configure(
            &Instance { connector: name.into(), name: String::new() },
            &schedules_off,
            &session.actor,
        )
        .await?;
    // Unpacked under a hidden name first, so that a scheduler never sees half of it.
    let staging = session.folder(&format!(".adding-{}", std::process::id()));
    let unpack = || {
        fs::create_dir_all(staging.join(name))?;
        shipped.extract(&staging)?;
        let moved = fs::rename(staging.join(name), session.folder(name));
        fs::remove_dir_all(&staging)?;
        moved.or_else(|error| if session.folder(name).is_dir() { Ok(()) } else { Err(error) })
    };
    unpack().with_context(|| format!("cannot add {}", session.folder(name).display()))?;
    say(format_args!(
        "Added the {name} connector, with its schedules off (`errand resume {name}` turns them on)."
    ));
    Ok(())
}
