//! Starts and stops the Postgres server.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::account::Account;
use super::layout::{Layout, PORT};
use super::{files, lock};

const PID_FILE: &str = "postmaster.pid";
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells a server that a keeper started from one that a person did.
const MARK: &str = "cluster_name=errand";

/// These go on the command line, where they outrank `postgresql.conf`.
const SETTINGS: &[&str] = &[
    MARK,
    "listen_addresses=",
    "unix_socket_permissions=0700",
    "max_connections=200",
    "fsync=on",
    "full_page_writes=on",
    "synchronous_commit=on",
    // No other method flushes the drive's cache on macOS.
    #[cfg(target_os = "macos")]
    "wal_sync_method=fsync_writethrough",
    "logging_collector=off",
    "log_checkpoints=off",
    // A statement's error can quote its values, so it goes to the client alone.
    "log_min_messages=log",
    "log_min_error_statement=panic",
    "log_error_verbosity=terse",
    "log_parameter_max_length=0",
    "log_parameter_max_length_on_error=0",
];

/// The caller holds the server lock, which proves that no earlier keeper's Postgres is left.
pub fn start(layout: &Layout, bin: &Path, account: Account) -> Result<Child> {
    // Postgres would take a reused process id or a zombie in its lock files for a live server.
    if !last_started_by_hand(layout) {
        files::remove(&layout.data().join(PID_FILE))?;
    }
    layout.secure_socket_parent()?;
    files::remove(&layout.socket_folder())?;
    files::ensure_private_folder(&layout.socket_folder())?;
    // Postgres refuses the looser mode that a restored backup can have.
    files::set_mode(&layout.data(), 0o700).context("cannot make the data directory private")?;

    let (data, socket_folder) =
        (account.hand(&layout.data())?, account.hand(&layout.socket_folder())?);
    let mut postgres = account.command(&bin.join("postgres"));
    postgres.arg("-D").arg(&data.path).arg("-k").arg(&socket_folder.path);
    postgres.arg("-p").arg(PORT.to_string());
    postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    spawn_tethered(postgres)
}

/// Asks for a fast shutdown, then for an immediate one. Neither loses a commit.
pub async fn stop(mut postgres: Child) -> Result<()> {
    for signal in [Signal::INT, Signal::QUIT] {
        if let Some(pid) = postgres.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, signal)?;
        }
        if timeout(STOP_TIMEOUT, postgres.wait()).await.is_ok() {
            return Ok(());
        }
    }
    Ok(postgres.kill().await?)
}

/// Waits out the processes of a keeper that has ended, and returns the server lock.
pub async fn wait_until_gone(layout: &Layout) -> Result<File> {
    // Only on Linux does the death of a keeper stop its Postgres.
    if !cfg!(target_os = "linux")
        && lock::try_exclusive(&layout.server_lock())?.is_none()
        && let Some(line) = pid_file_line(layout, 0)
        && let Some(orphan) = line.parse().ok().filter(|id| *id > 1).and_then(Pid::from_raw)
    {
        let _ = kill_process(orphan, Signal::INT);
    }
    lock::exclusive(&layout.server_lock()).await
}

/// What Postgres last said of itself, which can date from before a crash.
pub fn claims_ready(layout: &Layout) -> bool {
    const STATUS_LINE: usize = 7;
    pid_file_line(layout, STATUS_LINE).is_some_and(|status| status == "ready")
}

/// Spawns a child that, on Linux, shuts down when the keeper dies.
pub fn spawn_tethered(mut command: Command) -> Result<Child> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{getpid, getppid, set_parent_process_death_signal};
        let keeper = getpid();
        let tether = move || {
            set_parent_process_death_signal(Some(Signal::INT))?;
            if getppid() == Some(keeper) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
        };
        #[allow(unsafe_code)]
        // SAFETY: The closure makes two system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(tether);
        }
    }
    command
        .spawn()
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))
}

/// Such a server does not hold the server lock, so it may be running still.
fn last_started_by_hand(layout: &Layout) -> bool {
    fs::read_to_string(layout.data().join("postmaster.opts"))
        .is_ok_and(|command_line| command_line.contains("postgres") && !command_line.contains(MARK))
}

fn pid_file_line(layout: &Layout, index: usize) -> Option<String> {
    let bytes = fs::read(layout.data().join(PID_FILE)).ok()?;
    Some(String::from_utf8_lossy(&bytes).lines().nth(index)?.trim().to_owned())
}
