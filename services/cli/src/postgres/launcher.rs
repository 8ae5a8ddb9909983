//! Starts a keeper whenever the cluster has none. Runs in each user.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sqlx::postgres::PgConnectOptions;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout_at};

use super::layout::Layout;
use super::{KEEPER_ARG, connection, installation, lock, log, postmaster};

/// Long enough for recovery after a crash on a slow disk.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct Launcher {
    layout: Layout,
    chosen: Option<PathBuf>,
    /// Looked up at once, because the lookup goes wrong after an upgrade has replaced the file.
    errand: PathBuf,
}

impl Launcher {
    pub fn new(layout: Layout, chosen: Option<&Path>) -> Result<Self> {
        let errand = std::env::current_exe().context("cannot find the errand program")?;
        Ok(Self { layout, chosen: chosen.map(Path::to_owned), errand })
    }

    /// Returns once Postgres accepts connections. The caller holds a lease.
    pub async fn ensure_running(&self) -> Result<PgConnectOptions> {
        self.layout.secure_socket_parent()?;
        let log_path = self.layout.log();
        let log_start = log::open(&log_path)?.metadata()?.len();
        let log_tail =
            || format!("From {}:{}", log_path.display(), log::tail(&log_path, log_start));

        let mut own_keeper: Option<Child> = None;
        let mut deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            if let Some(keeper) = &mut own_keeper {
                if let Some(status) = keeper.try_wait()? {
                    bail!("the local Postgres did not start ({status}). {}", log_tail());
                }
            } else if let Some(keeper_lock) = lock::try_exclusive(&self.layout.keeper_lock())? {
                own_keeper = Some(self.spawn_keeper(keeper_lock).await?);
                // A download does not count against the start.
                deadline = Instant::now() + START_TIMEOUT;
            }
            if let Ok(answer) = timeout_at(deadline, self.probe()).await
                && let Some(options) = answer?
            {
                return Ok(options);
            }
            sleep(lock::POLL).await;
        }
        bail!("the local Postgres was not ready after {START_TIMEOUT:?}. {}", log_tail())
    }

    /// Brings Postgres back whenever it or its keeper dies. Never returns.
    pub async fn keep_running(self) {
        loop {
            sleep(WATCH_INTERVAL).await;
            if !matches!(lock::try_exclusive(&self.layout.keeper_lock()), Ok(Some(_))) {
                continue;
            }
            tracing::warn!("the local Postgres has stopped; starting it again");
            if let Err(error) = self.ensure_running().await {
                tracing::error!("{error:#}");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    async fn probe(&self) -> Result<Option<PgConnectOptions>> {
        // Each early connection would cost a process and a line in the log.
        if !postmaster::claims_ready(&self.layout) {
            return Ok(None);
        }
        let options = connection::options(&self.layout)?;
        Ok(connection::is_accepted(&options).await?.then_some(options))
    }

    async fn spawn_keeper(&self, keeper_lock: File) -> Result<Child> {
        let (cache, data) = (self.layout.download_cache(), self.layout.data());
        let bin = installation::for_cluster(&cache, self.chosen.as_deref(), &data).await?;
        Command::new(&self.errand)
            .arg(KEEPER_ARG)
            .args([&self.layout.home, &bin])
            .env_clear()
            .current_dir("/")
            // As its standard input, the lock passes to the keeper without ever being free.
            .stdin(keeper_lock)
            .stdout(Stdio::null())
            .stderr(log::open(&self.layout.log())?)
            .spawn()
            .with_context(|| format!("cannot run {}", self.errand.display()))
    }
}
