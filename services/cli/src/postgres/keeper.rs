//! The detached process that runs Postgres once, for as long as somebody holds a lease.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::account::Account;
use super::layout::Layout;
use super::{initdb, lock, log, postmaster};

/// The first argument that makes `errand` a keeper. The home and the bin folder follow it.
pub const KEEPER_ARG: &str = "__postgres";

const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(90);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

/// The whole of a keeper process. Call it outside any async runtime.
pub fn keeper_main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("errand: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let args: Vec<PathBuf> = std::env::args_os().skip(2).map(PathBuf::from).collect();
    let [home, bin] = args.as_slice() else { bail!("{KEEPER_ARG} is for errand's own use") };
    // Ctrl-C and a closing terminal must not take the database from the other users.
    rustix::process::setsid().context("cannot detach from the terminal")?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(keep(&Layout::open(home)?, bin));
    // A thread may still be waiting for the users' lock.
    runtime.shutdown_background();
    outcome
}

async fn keep(layout: &Layout, bin: &Path) -> Result<()> {
    log::rotate_if_large(&layout.log());
    // Handling SIGINT also keeps Postgres from starting with it ignored, as in a background job.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let server_lock =
        timeout(PREDECESSOR_TIMEOUT, postmaster::wait_until_gone(layout)).await.context(
            "processes of an earlier Postgres still use this home: end them and try again",
        )??;
    fcntl_setfd(&server_lock, FdFlags::empty())?;

    let account = Account::choose()?;
    if !layout.data().exists() {
        initdb::create_cluster(layout, bin, account).await?;
    }
    let mut postgres = postmaster::start(layout, bin, account)?;

    let users = lock::open(&layout.users_lock())?;
    let unused = tokio::task::spawn_blocking(move || users.lock().map(|()| users));
    // While this is held, a new user waits for the stop to finish.
    let no_users = tokio::select! {
        users = unused => Some(users??),
        status = postgres.wait() => bail!("Postgres ended ({})", status?),
        () = upkeep_while_reachable(layout) => None,
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
    };
    postmaster::stop(postgres).await?;
    if no_users.is_some() {
        layout.remove_socket_folder();
    }
    Ok(())
}

/// Returns if the socket disappears, as when `/tmp` is cleaned. Only a restart makes a new one.
async fn upkeep_while_reachable(layout: &Layout) {
    loop {
        sleep(UPKEEP_INTERVAL).await;
        log::rotate_if_large(&layout.log());
        if postmaster::claims_ready(layout) && !layout.socket().exists() {
            eprintln!("errand: {} is gone; stopping Postgres", layout.socket().display());
            return;
        }
    }
}
