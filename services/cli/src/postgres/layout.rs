//! Where the files of a cluster are.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use super::files;

/// Only names the socket: nothing listens on TCP.
pub const PORT: u16 = 5432;
/// The password lives in the data directory, so that a copy of that directory is a whole backup.
pub const PASSWORD_FILE: &str = "errand.password";

const SOCKET_FOLDER: &str = "socket";
/// The limit of macOS, which is four bytes below that of Linux.
const LONGEST_SOCKET_PATH: usize = 103;

#[derive(Clone)]
pub struct Layout {
    pub home: PathBuf,
    pub root: PathBuf,
    /// Holds the socket folder: `root`, or a stand-in under `/tmp`.
    socket_parent: PathBuf,
}

impl Layout {
    /// Creates `<home>/postgres` if it is missing.
    pub fn open(home: &Path) -> Result<Self> {
        // Every spelling of a home must lead to the same socket.
        let home =
            home.canonicalize().with_context(|| format!("cannot open {}", home.display()))?;
        let layout = Self::of(home);
        files::ensure_private_folder(&layout.root)?;
        Ok(layout)
    }

    fn of(home: PathBuf) -> Self {
        let root = home.join("postgres");
        let socket_parent = if can_hold_socket(&root) { root.clone() } else { stand_in_for(&root) };
        Self { home, root, socket_parent }
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub fn log(&self) -> PathBuf {
        self.root.join("postgres.log")
    }

    /// Root's download has to be outside the home, where the unprivileged account can run it.
    pub fn download_cache(&self) -> PathBuf {
        if geteuid().is_root() {
            "/var/cache/errand-postgres".into()
        } else {
            self.root.join("download")
        }
    }

    /// Held while joining or leaving, so that whoever leaves can tell whether it is the last.
    pub fn door_lock(&self) -> PathBuf {
        self.root.join("door.lock")
    }

    /// Shared by the users, and held exclusively by a keeper that is stopping Postgres.
    pub fn users_lock(&self) -> PathBuf {
        self.root.join("users.lock")
    }

    /// Held for as long as a keeper lives.
    pub fn keeper_lock(&self) -> PathBuf {
        self.root.join("keeper.lock")
    }

    /// Inherited by every Postgres process, so it is free only when all of them are gone.
    pub fn server_lock(&self) -> PathBuf {
        self.root.join("server.lock")
    }

    pub fn socket_folder(&self) -> PathBuf {
        self.socket_parent.join(SOCKET_FOLDER)
    }

    pub fn socket(&self) -> PathBuf {
        socket_under(&self.socket_parent)
    }

    /// Makes sure that nobody else can reach the socket, or put one of their own in its place.
    pub fn secure_socket_parent(&self) -> Result<()> {
        files::ensure_private_folder(&self.socket_parent)
    }

    /// Leaves nothing behind in `/tmp`. A folder that is not empty stays.
    pub fn remove_socket_folder(&self) {
        let _ = fs::remove_dir(self.socket_folder());
        if self.socket_parent != self.root {
            let _ = fs::remove_dir(&self.socket_parent);
        }
    }
}

fn socket_under(parent: &Path) -> PathBuf {
    parent.join(SOCKET_FOLDER).join(format!(".s.PGSQL.{PORT}"))
}

/// Postgres reads its socket folder as a list, with commas, quotes and spaces as syntax.
fn can_hold_socket(parent: &Path) -> bool {
    let socket = socket_under(parent);
    let bytes = socket.as_os_str().as_bytes();
    bytes.len() <= LONGEST_SOCKET_PATH
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
}

/// Ignores `TMPDIR`, which can differ between the processes of one home.
fn stand_in_for(root: &Path) -> PathBuf {
    let digest = Sha256::digest(root.as_os_str().as_bytes());
    format!("/tmp/errand-{}-{}", geteuid().as_raw(), hex::encode(&digest[..12])).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn socket_of(home: &str) -> PathBuf {
        Layout::of(home.into()).socket()
    }

    #[test]
    fn a_plain_home_holds_its_own_socket() {
        assert_eq!(
            socket_of("/home/a/.errand"),
            Path::new("/home/a/.errand/postgres/socket/.s.PGSQL.5432")
        );
    }

    #[test]
    fn an_awkward_home_gets_a_short_socket_of_its_own() {
        let long = format!("/{}", "x".repeat(80));
        for home in [&long, "/a b", "/a,b", "/a\"b", "/é"] {
            let socket = socket_of(home);
            assert!(socket.starts_with("/tmp"), "{home}");
            assert!(socket.as_os_str().len() <= LONGEST_SOCKET_PATH);
            assert_ne!(socket, socket_of(&format!("{home}2")));
        }
    }
}
