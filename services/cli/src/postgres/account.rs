//! The account that Postgres runs as. Postgres refuses to run as root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::Command;

use super::files;

const UNPRIVILEGED_NAMES: [&str; 2] = ["postgres", "nobody"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    Current,
    Unprivileged { uid: u32, gid: u32 },
}

/// A path that the account can follow, in a child that is spawned while this value lives.
pub struct Handed {
    pub path: PathBuf,
    _descriptor: Option<File>,
}

impl Account {
    pub fn choose() -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Ok(Self::Current);
        }
        ensure!(
            cfg!(target_os = "linux"),
            "the local Postgres cannot serve root on this system: \
             run errand as an ordinary user, or set DATABASE_URL"
        );
        Self::unprivileged(&fs::read_to_string("/etc/passwd").unwrap_or_default()).context(
            "Postgres does not run as root, and there is no account named postgres or nobody: \
             add one with `useradd --system postgres`, or run errand as an ordinary user",
        )
    }

    fn unprivileged(passwd: &str) -> Option<Self> {
        UNPRIVILEGED_NAMES.iter().find_map(|name| {
            let line = passwd.lines().find(|line| line.split(':').next() == Some(name))?;
            let mut ids = line.split(':').skip(2).map(|id| id.parse().ok());
            let (uid, gid) = (ids.next()??, ids.next()??);
            (uid != 0).then_some(Self::Unprivileged { uid, gid })
        })
    }

    /// A command that runs as the account, with nothing from this process's environment.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("TZ", "UTC")]);
        command.current_dir("/").stdin(Stdio::null());
        if let Self::Unprivileged { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Gives the account a file or a folder. It gets there through an inherited descriptor, so
    /// the home and its parents stay closed to it.
    pub fn hand(self, path: &Path) -> Result<Handed> {
        let Self::Unprivileged { uid, gid } = self else {
            return Ok(Handed { path: path.to_owned(), _descriptor: None });
        };
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        if file.metadata()?.uid() != uid {
            files::walk(&path.canonicalize()?, &|entry, _| lchown(entry, Some(uid), Some(gid)))
                .with_context(|| {
                    format!(
                        "cannot give {} to uid {uid}: run errand as an ordinary user",
                        path.display()
                    )
                })?;
        }
        fcntl_setfd(&file, FdFlags::empty())?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
        Ok(Handed { path, _descriptor: Some(file) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_prefers_postgres_to_nobody() {
        let nobody = "root:x:0:0::/:\npostgres2:x:7:7::/:\nnobody:x:99:98::/:\n";
        let both = format!("{nobody}postgres:x:26:27::/:\n");
        assert_eq!(Account::unprivileged(&both), Some(Account::Unprivileged { uid: 26, gid: 27 }));
        assert_eq!(Account::unprivileged(nobody), Some(Account::Unprivileged { uid: 99, gid: 98 }));
        assert_eq!(Account::unprivileged("postgres:x:0:0::/:\n"), None);
    }
}
