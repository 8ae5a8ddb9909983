//! How a user connects to the cluster.

use std::fs;

use anyhow::{Context, Result};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection};

use super::layout::{Layout, PASSWORD_FILE, PORT};

pub const ROLE: &str = "errand";

/// sqlx cannot be told to ignore `PGOPTIONS`, but the later of two values wins.
const PGOPTIONS_OVERRIDES: [(&str, &str); 8] = [
    ("role", "none"),
    ("search_path", "public"),
    ("synchronous_commit", "on"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

/// Sets everything that sqlx would otherwise take from a `PG*` variable.
pub fn options(layout: &Layout) -> Result<PgConnectOptions> {
    let path = layout.data().join(PASSWORD_FILE);
    let password =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let options = PgConnectOptions::new_without_pgpass()
        .host("localhost")
        .socket(layout.socket_folder())
        .port(PORT)
        .ssl_mode(PgSslMode::Disable)
        .username(ROLE)
        .password(password.trim())
        .database("postgres")
        .application_name("errand");
    Ok(if options.get_options().is_some() { options.options(PGOPTIONS_OVERRIDES) } else { options })
}

/// False while Postgres is down, starting or stopping. A refusal that would last is an error.
pub async fn is_accepted(options: &PgConnectOptions) -> Result<bool> {
    const OPERATOR_INTERVENTION: &str = "57";
    match options.connect().await {
        Ok(connection) => Ok(connection.close().await.is_ok()),
        Err(sqlx::Error::Database(error))
            if !error.code().is_some_and(|code| code.starts_with(OPERATOR_INTERVENTION)) =>
        {
            anyhow::bail!("the local Postgres refused the connection: {}", error.message())
        }
        Err(_) => Ok(false),
    }
}
