//! Opens the database: connections, migrations and the key.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool};
use uuid::Uuid;

use crate::secrets::vault::Vault;
use crate::{Error, Key, Result, Shared, Store, keepalive, pooler, schema};

/// Tells this process's connections from those of the other Errand processes.
static APPLICATION_NAME: LazyLock<String> =
    LazyLock::new(|| format!("errand {:08x}", rand::random::<u32>()));

const CONNECTIONS: u32 = 8;
const CONTROL_CONNECTIONS: u32 = 2;
/// The queue's SQL counts on each statement seeing what has committed, whatever the server's default.
const ESSENTIALS: &str =
    "SET search_path = errand; SET default_transaction_isolation = 'read committed'";
/// JIT only slows queries this small. The timeout frees the locks of a process that was paused, and
/// the probes end the sessions of one that has vanished. `keepalive` does that for Errand's side.
const SESSION: &str = "SET jit = off; SET idle_in_transaction_session_timeout = '10s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4";

/// A database that is migrated, but not yet opened with a key.
pub struct Database {
    options: PgConnectOptions,
    /// Its id and its sealed root. A database has none until it is given a key.
    installation: Option<(Uuid, Vec<u8>)>,
}

impl Database {
    pub async fn migrate(options: PgConnectOptions) -> Result<Self> {
        Self::migrate_on(connect(options.clone()).await?, options).await
    }

    /// For a command, which must not take the tables from under an older server: that could no
    /// longer accept deliveries.
    pub async fn migrate_unless_served(options: PgConnectOptions) -> Result<Self> {
        let mut connection = connect(options.clone()).await?;
        if let Some(server) = schema::older_server(&mut connection).await? {
            return Err(Error::Incompatible(format!(
                "an older Errand is serving from this database, as {server}. Restart it with this \
                version, which migrates the database"
            )));
        }
        Self::migrate_on(connection, options).await
    }

    async fn migrate_on(mut connection: PgConnection, options: PgConnectOptions) -> Result<Self> {
        schema::upgrade(&mut connection).await?;
        let installation = installation(&mut connection).await?;
        connection.close().await.ok();
        Ok(Self { options: named(options), installation })
    }

    /// `None` if the database is new, which is the only time when making up a key is right.
    pub fn installation(&self) -> Option<Uuid> {
        self.installation.as_ref().map(|(id, _)| *id)
    }

    pub fn is_opened_by(&self, keys: &[Key]) -> bool {
        self.vault(keys).is_some()
    }

    /// Opens it with the first of `keys` that fits. A new database takes the first one.
    pub async fn open(mut self, keys: &[Key]) -> Result<Store> {
        if let (None, Some(key)) = (&self.installation, keys.first()) {
            let mut connection = connect(self.options.clone()).await?;
            self.installation = Some(install(&mut connection, key).await?);
            connection.close().await.ok();
        }
        let vault = self.vault(keys).ok_or(Error::WrongKey)?;
        let store = self.into_store(vault, "");
        // A database that takes no writes just now can still be read.
        if let Err(error) = store.check_clock().await {
            tracing::debug!(%error, "cannot check the database's clock");
        }
        Ok(store)
    }

    /// For reading what is not sealed. It cannot write, so nothing is sealed with a wrong key.
    pub fn open_without_key(self) -> Store {
        let nothing = Key::from_secret("");
        let vault = Vault { key: nothing.clone(), root: nothing };
        self.into_store(vault, "SET default_transaction_read_only = on")
    }

    fn vault(&self, keys: &[Key]) -> Option<Vault> {
        let (_, sealed_root) = self.installation.as_ref()?;
        keys.iter().find_map(|key| Vault::open(key.clone(), sealed_root).ok())
    }

    /// `settings` are statements for each new connection.
    pub(crate) fn into_store(self, vault: Vault, settings: &'static str) -> Store {
        Store(Arc::new(Shared {
            installation: self.installation().unwrap_or_default(),
            pool: pool(self.options.clone(), CONNECTIONS, settings),
            control: pool(self.options, CONTROL_CONNECTIONS, settings),
            for_claims: Default::default(),
            for_commits: Default::default(),
            vault,
            signals: Default::default(),
            cache: Default::default(),
            waiters: Default::default(),
            feed_watchers: Default::default(),
            offered: Default::default(),
            clock: Default::default(),
        }))
    }
}

impl Store {
    /// Closes the connections, without waiting long for queries that are still under way.
    pub async fn close(&self) {
        drop((self.0.for_claims.take(), self.0.for_commits.take()));
        let both = futures::future::join(self.0.pool.close(), self.0.control.close());
        tokio::time::timeout(Duration::from_secs(1), both).await.ok();
    }
}

/// One connection, for those who must not migrate the database or have no key yet.
pub async fn connect(options: PgConnectOptions) -> Result<PgConnection> {
    let options = named(options);
    let mut connection = options.connect().await?;
    keepalive::watch_connections(options.get_port());
    if options.get_socket().is_none() {
        pooler::require_sessions(&mut connection, &options).await?;
    }
    sqlx::raw_sql(ESSENTIALS).execute(&mut connection).await?;
    Ok(connection)
}

/// PgBouncer refuses a client that sends `extra_float_digits`, and the default loses no digit.
fn named(options: PgConnectOptions) -> PgConnectOptions {
    options.application_name(&APPLICATION_NAME).extra_float_digits(None).disable_statement_logging()
}

fn pool(options: PgConnectOptions, size: u32, settings: &'static str) -> PgPool {
    let port = options.get_port();
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(Duration::from_secs(10))
        .acquire_slow_threshold(Duration::from_secs(10))
        // A busy connection is known to be good; only one that sat idle is worth a round trip.
        .test_before_acquire(false)
        .before_acquire(|connection, meta| {
            Box::pin(async move {
                if crate::writable::was_read_only_within(meta.age) {
                    return Ok(false);
                }
                Ok(meta.idle_for.as_millis() < 500 || connection.ping().await.is_ok())
            })
        })
        .after_connect(move |connection, _| {
            keepalive::watch_connections(port);
            let session = AssertSqlSafe(format!("{ESSENTIALS}; {SESSION}; {settings}"));
            Box::pin(async move { sqlx::raw_sql(session).execute(connection).await.map(drop) })
        })
        .connect_lazy_with(options)
}

pub(crate) async fn installation(connection: &mut PgConnection) -> Result<Option<(Uuid, Vec<u8>)>> {
    Ok(sqlx::query_as("SELECT id, sealed_root FROM installation")
        .fetch_optional(connection)
        .await?)
}

/// Of several processes that start together, the first one's row wins.
async fn install(connection: &mut PgConnection, key: &Key) -> Result<(Uuid, Vec<u8>)> {
    let insert = "INSERT INTO installation (id, sealed_root) VALUES ($1, $2)
        ON CONFLICT (only_row) DO UPDATE SET only_row = true RETURNING id, sealed_root";
    Ok(sqlx::query_as(insert)
        .bind(Uuid::new_v4())
        .bind(Vault::new_root(key))
        .fetch_one(connection)
        .await?)
}
