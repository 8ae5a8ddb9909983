//! Creates the data directory, whole or not at all.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::account::Account;
use super::connection::ROLE;
use super::layout::{Layout, PASSWORD_FILE};
use super::{files, postmaster};

pub async fn create_cluster(layout: &Layout, bin: &Path, account: Account) -> Result<()> {
    let draft = layout.root.join("data.new");
    let password = layout.root.join("password.new");
    files::remove(&draft)?;
    files::ensure_private_folder(&draft)?;
    write_password(&password).with_context(|| format!("cannot write {}", password.display()))?;

    let (handed_draft, handed_password) = (account.hand(&draft)?, account.hand(&password)?);
    let mut initdb = account.command(&bin.join("initdb"));
    initdb.arg("--pgdata").arg(&handed_draft.path).arg("--pwfile").arg(&handed_password.path);
    initdb.args(["--username", ROLE, "--encoding=UTF8", "--locale=C"]);
    // A sandboxed skill runs as the same user. It may reach the socket, but cannot read the home.
    initdb.args(["--auth-local=password", "--auth-host=reject"]);
    let status = postmaster::spawn_tethered(initdb)?.wait().await?;
    ensure!(status.success(), "initdb failed ({status})");

    // initdb has synced what it wrote.
    fs::rename(&password, draft.join(PASSWORD_FILE))?;
    files::sync(&draft)?;
    fs::rename(&draft, layout.data())?;
    files::sync(&layout.root)?;
    Ok(files::sync(&layout.home)?)
}

fn write_password(path: &Path) -> std::io::Result<()> {
    let mut random = [0; 24];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    fs::write(path, hex::encode(random))?;
    files::set_mode(path, 0o600)?;
    files::sync(path)
}
