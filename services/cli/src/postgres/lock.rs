//! File locks, each held until its file is closed. Waits poll, so that they can be cancelled.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

/// Short, because every command waits for a start and a stop.
pub const POLL: Duration = Duration::from_millis(4);

type Attempt = fn(&File) -> Result<(), TryLockError>;

pub async fn exclusive(path: &Path) -> Result<File> {
    wait(path, File::try_lock).await
}

pub async fn shared(path: &Path) -> Result<File> {
    wait(path, File::try_lock_shared).await
}

pub fn try_exclusive(path: &Path) -> Result<Option<File>> {
    take(path, File::try_lock)
}

/// Whether somebody holds the lock in shared mode.
pub fn is_shared(path: &Path) -> Result<bool> {
    Ok(try_exclusive(path)?.is_none() && take(path, File::try_lock_shared)?.is_some())
}

pub fn open(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

async fn wait(path: &Path, attempt: Attempt) -> Result<File> {
    loop {
        if let Some(file) = take(path, attempt)? {
            return Ok(file);
        }
        tokio::time::sleep(POLL).await;
    }
}

fn take(path: &Path, attempt: Attempt) -> Result<Option<File>> {
    let file = open(path)?;
    match attempt(&file) {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| {
            format!(
                "cannot lock {}: keep the home on a local disk, or set DATABASE_URL",
                path.display()
            )
        }),
    }
}
