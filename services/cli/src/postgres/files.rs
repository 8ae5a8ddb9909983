//! File system helpers.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

/// Creates a folder that only this user can enter, or checks that the existing one is this user's.
pub fn ensure_private_folder(path: &Path) -> Result<()> {
    let shown = path.display();
    if let Err(error) = DirBuilder::new().mode(0o700).create(path)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error).with_context(|| format!("cannot create {shown}"));
    }
    // The first call catches somebody else's link, the second a link to somebody else's folder.
    for metadata in [fs::symlink_metadata(path), fs::metadata(path)] {
        let owner = metadata.with_context(|| format!("cannot open {shown}"))?.uid();
        ensure!(
            owner == geteuid().as_raw(),
            "{shown} belongs to another user (uid {owner}): run errand as that user, \
             or set ERRAND_HOME to a home of your own"
        );
    }
    set_mode(path, 0o700).with_context(|| format!("cannot make {shown} private"))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Removes a file or a folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Visits a tree without following links, each folder after its contents.
pub fn walk(path: &Path, visit: &impl Fn(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            walk(&entry?.path(), visit)?;
        }
    }
    visit(path, &metadata)
}
