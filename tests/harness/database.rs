//! One Postgres for all tests, with a database for each.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::{block_on, wait_for};

/// Installed binaries, or else Errand's own download.
pub static BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    block_on(errand::postgres::binaries(
        &Path::new(env!("CARGO_TARGET_TMPDIR")).join("postgres"),
        None,
    ))
    .unwrap()
});

/// An idle worker keeps its home's cluster up. It stops when its input closes, with this process.
static CLUSTER: LazyLock<(Child, PathBuf)> = LazyLock::new(|| {
    let home = tempfile::Builder::new().prefix("errand-tests-").tempdir_in("/tmp").unwrap().keep();
    let holder = Command::new("/bin/sh")
        .args([
            "-c",
            r#""$0" worker --home "$1" & read _; kill $!; wait; rm -rf "$1""#,
            env!("CARGO_BIN_EXE_errand"),
        ])
        .arg(&home)
        .env_clear()
        .envs([("PATH", Path::new("/usr/bin:/bin")), ("ERRAND_POSTGRES_BIN", &BINARIES)])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the tests' Postgres", || {
        try_query(&private_url(&home)?, "SELECT 'up' FROM installation").ok()
    });
    (holder, home)
});

/// The superuser's way into a home's own cluster.
pub fn private_url(home: &Path) -> Option<String> {
    let password = std::fs::read_to_string(home.join("postgres/data/errand.password")).ok()?;
    Some(format!(
        "postgres://errand:{}@localhost/postgres?host={}/postgres/socket",
        password.trim(),
        home.display()
    ))
}

/// The URL of a new database, as an owner who is no superuser.
pub fn create() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let (name, home) = (format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed)), &CLUSTER.1);
    for statement in [
        format!("CREATE ROLE {name} LOGIN PASSWORD 'test'"),
        format!("CREATE DATABASE {name} OWNER {name}"),
    ] {
        try_query(&private_url(home).unwrap(), &statement).unwrap();
    }
    format!("postgres://{name}:test@localhost/{name}?host={}/postgres/socket", home.display())
}

/// The first column of each row, as text.
pub fn try_query(url: &str, sql: &str) -> sqlx::Result<Vec<String>> {
    block_on(async {
        let mut connection = PgConnection::connect(url).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
        connection.close().await?;
        Ok(rows
            .iter()
            .map(|row| row.get_unchecked::<Option<String>, _>(0).unwrap_or_default())
            .collect())
    })
}
