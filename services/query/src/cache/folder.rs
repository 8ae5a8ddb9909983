//! The cache on disk: a folder `CONNECTOR@INSTANCE@DATASET` for each dataset, which is its lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use errand_connector::text::identifier;
use tokio_util::sync::CancellationToken;

use super::Failure;

pub const EXTENSION: &str = "sqlite";
const MOST_BYTES: u64 = 8 << 30;
/// The home's disk may be Postgres's too.
const BYTES_LEFT_FREE: u64 = 1 << 30;
/// For a process that has the lock, and may be frozen.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);

static ROOT: OnceLock<PathBuf> = OnceLock::new();

/// Lets all queries of this process keep a cache in this home. Until then they keep none.
pub fn keep_in(home: &Path) {
    ROOT.get_or_init(|| root(home));
}

fn root(home: &Path) -> PathBuf {
    home.join(super::FOLDER).join("query")
}

/// Deletes what a home has of an instance, or with an empty `instance` of all of a connector.
pub fn forget(home: &Path, connector: &str, instance: &str) -> io::Result<()> {
    let start = match instance {
        "" => format!("{connector}@"),
        name => format!("{connector}@{name}@"),
    };
    let is_its = |path: &PathBuf| name_of(path).starts_with(&start);
    entries(&root(home)).filter(is_its).try_for_each(|path| match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
}

/// A query that is reading from the folder goes on.
pub fn discard(folder: &Path) {
    fs::remove_dir_all(folder).ok();
}

pub fn path_of(name: &[&str; 3]) -> Option<PathBuf> {
    let is_safe = name.iter().all(|part| part.is_empty() || identifier(part).is_ok());
    ROOT.get().filter(|_| is_safe).map(|root| root.join(name.join("@")))
}

/// Each folder, with the name of its instance and its dataset.
pub fn all() -> Vec<(PathBuf, (String, String))> {
    let named = |path: PathBuf| {
        let (instance, dataset) = name_of(&path).rsplit_once('@')?;
        let name = (instance.trim_end_matches('@').to_owned(), dataset.to_owned());
        Some((path, name))
    };
    ROOT.get().into_iter().flat_map(|root| entries(root)).filter_map(named).collect()
}

/// Holds the lock.
pub(super) struct Folder {
    pub path: PathBuf,
    handle: File,
}

impl Folder {
    pub fn lock(path: &Path, cancel: &CancellationToken) -> Result<Self, Failure> {
        let began = Instant::now();
        while began.elapsed() < LONGEST_WAIT && !cancel.is_cancelled() {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            if let Some(folder) = Self::try_lock(path)? {
                // Those that were used last are kept.
                folder.handle.set_modified(SystemTime::now()).ok();
                return Ok(folder);
            }
            std::thread::sleep(POLL);
        }
        Err(Failure::Cache("another process keeps it locked".into()))
    }

    pub fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let handle = File::open(path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.into(), handle })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn file(&self) -> Option<PathBuf> {
        entries(&self.path).find(|path| path.extension().is_some_and(|end| end == EXTENSION))
    }

    pub fn clear(&self) {
        for path in entries(&self.path) {
            fs::remove_file(path).ok();
        }
    }

    pub fn check_room(&self) -> Result<(), Failure> {
        let disk = rustix::fs::fstatvfs(&self.handle).map_err(io::Error::from)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < BYTES_LEFT_FREE {
            return Err(Failure::Cache("its disk has less than 1 GiB free".into()));
        }
        Ok(())
    }

    /// Keeps the cache within its size. This folder goes too, if it is too large by itself.
    pub fn trim(&self) {
        let mut kept = bytes_in(&self.path);
        if kept > MOST_BYTES {
            return discard(&self.path);
        }
        let mut others: Vec<PathBuf> = all().into_iter().map(|(path, _)| path).collect();
        others.retain(|path| *path != self.path);
        others.sort_by_cached_key(|path| fs::metadata(path).and_then(|meta| meta.modified()).ok());
        for path in others.iter().rev() {
            kept += bytes_in(path);
            if kept > MOST_BYTES
                && let Ok(Some(unused)) = Self::try_lock(path)
            {
                discard(&unused.path);
            }
        }
    }
}

fn bytes_in(folder: &Path) -> u64 {
    entries(folder).filter_map(|path| fs::metadata(path).ok()).map(|meta| meta.len()).sum()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
