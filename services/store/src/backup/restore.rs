//! Fills an empty database from a backup, in one transaction: the backup's own migrations, its
//! rows, and then the migrations since. A name from a backup reaches SQL only if the catalog has
//! it.

use std::collections::BTreeSet;
use std::io::Read;

use sqlx::{AssertSqlSafe, Connection, PgConnection, PgTransaction};

use crate::backup::in_doubt;
use crate::backup::snapshot::{self, Layout};
use crate::connect::installation;
use crate::schema::{self, MIGRATIONS, execute};
use crate::secrets::vault::Vault;
use crate::{Error, Key, Result, RunId};

const BLOCK_BYTES: u64 = 256 << 10;
/// What merely starting Errand and logging in put in a database, besides the logins in `audit`.
const UNUSED_TABLES: [&str; 8] = [
    "audit_seals",
    "chores",
    "clock",
    "homes",
    "installation",
    "operator_sessions",
    "presences",
    "workers",
];

/// Dropping it leaves the database as it was.
pub struct Restore<'a> {
    transaction: PgTransaction<'a>,
    /// The backup's, without the tables that are not Errand's.
    layout: Layout,
    /// Statements that bring back the triggers and foreign keys, which are off while rows arrive.
    guards: Vec<String>,
}

impl<'a> Restore<'a> {
    pub async fn begin(connection: &'a mut PgConnection, mut layout: Layout) -> Result<Self> {
        if let Some(number) = layout.migrations.iter().find(|n| !MIGRATIONS.version_exists(**n)) {
            return Err(Error::Invalid(format!(
                "a newer Errand made it (with migration {number}); upgrade Errand first"
            )));
        }
        execute(connection, [snapshot::SESSION.to_owned()]).await?;
        // A process that starts meanwhile waits here, before it migrates.
        schema::lock(connection).await?;
        let mut transaction = connection.begin().await?;
        schema::prepare(&mut transaction).await?;
        refuse_if_used(&mut transaction).await?;
        crate::views::detach(&mut transaction).await?;
        schema::clear(&mut transaction).await?;
        schema::migrate_to(&mut transaction, &layout.migrations).await?;

        let own = snapshot::tables(&mut transaction).await?;
        layout.tables.retain(|table, _| own.contains_key(table));
        for (table, columns) in &own {
            if layout.tables.get(table).map(BTreeSet::from_iter) != Some(columns.iter().collect()) {
                return Err(Error::Invalid(format!("its table {table} is not as Errand makes it")));
            }
        }
        let (off, guards): (Vec<String>, Vec<String>) = sqlx::query_as(
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname,
                    pg_get_constraintdef(oid))
            FROM pg_constraint WHERE contype = 'f' AND conrelid = ANY ($1::regclass[])
            UNION ALL
            SELECT format('ALTER TABLE %s DISABLE TRIGGER USER', t),
                format('ALTER TABLE %s ENABLE TRIGGER USER', t) FROM unnest($1) t",
        )
        .bind(Vec::from_iter(own.keys()))
        .fetch_all(&mut *transaction)
        .await?
        .into_iter()
        .unzip();
        // A migration may have put in rows, which the backup has too.
        let emptied = own.keys().map(|table| format!("TRUNCATE {table}"));
        execute(&mut transaction, off.into_iter().chain(emptied)).await?;
        Ok(Self { transaction, layout, guards })
    }

    /// False for a table that someone else kept in Errand's database.
    pub fn has_table(&self, table: &str) -> bool {
        self.layout.tables.contains_key(table)
    }

    /// Adds whole rows to a table, and counts them.
    pub async fn load(&mut self, table: &str, mut rows: impl Read) -> Result<u64> {
        let columns = self.layout.tables.get(table);
        let columns =
            columns.ok_or_else(|| Error::Invalid(format!("there is no table {table}")))?;
        let statement = format!("COPY {table} ({}) FROM STDIN", columns.join(", "));
        let mut copy = self.transaction.copy_in_raw(&statement).await?;
        loop {
            let mut block = Vec::new();
            match rows.by_ref().take(BLOCK_BYTES).read_to_end(&mut block) {
                Ok(0) => return Ok(copy.finish().await?),
                Ok(_) => copy.send(block).await?,
                Err(error) => return Err(Error::Invalid(format!("it is damaged: {error}"))),
            };
        }
    }

    /// Brings what was loaded up to this release, and makes it safe to start on.
    /// Gives the runs that it made uncertain.
    pub async fn settle(&mut self, actor: &str) -> Result<Vec<RunId>> {
        let connection = &mut *self.transaction;
        execute(connection, std::mem::take(&mut self.guards)).await?;
        let (names, values): (Vec<&String>, Vec<i64>) = self.layout.sequences.iter().unzip();
        sqlx::query(
            "SELECT setval(name::regclass, value)
            FROM unnest($1::text[], $2::bigint[]) saved (name, value)
            JOIN pg_sequences
                ON (schemaname, quote_ident(sequencename)) = (current_schema(), name)",
        )
        .bind(names)
        .bind(values)
        .execute(&mut *connection)
        .await?;
        schema::upgrade(connection).await?;
        crate::views::attach(connection).await?;

        refuse_paths_that_lead_out(connection).await?;
        let uncertain = in_doubt::hold_writes(connection, actor).await?;
        // A browser may have logged out since, and nobody waits for a home request any more.
        sqlx::query(
            "WITH workers AS (DELETE FROM workers), presences AS (DELETE FROM presences),
                chores AS (DELETE FROM chores),
                logins AS (DELETE FROM operator_sessions), homes AS (DELETE FROM homes),
                files AS (UPDATE files SET is_stale = true),
                feeds AS (UPDATE feeds SET epoch = DEFAULT)
            INSERT INTO audit (event, actor) VALUES ('restored', $1)",
        )
        .bind(actor)
        .execute(&mut *connection)
        .await?;
        let analyses = self.layout.tables.keys().map(|table| format!("ANALYZE {table}"));
        execute(connection, analyses).await?;
        Ok(uncertain)
    }

    pub async fn is_opened_by(&mut self, keys: &[Key]) -> Result<bool> {
        let (_, root) = installation(&mut self.transaction).await?.unwrap_or_default();
        Ok(keys.iter().any(|key| Vault::open(key.clone(), &root).is_ok()))
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.transaction.commit().await?)
    }
}

/// Any command makes Errand's tables, so tables with nothing in them are no reason to refuse.
async fn refuse_if_used(connection: &mut PgConnection) -> Result<()> {
    let tables = snapshot::tables(connection).await?;
    for table in tables.keys().filter(|table| !UNUSED_TABLES.contains(&table.as_str())) {
        let of_use = if table == "audit" { "WHERE event <> 'logged-in'" } else { "" };
        let any = sqlx::query(AssertSqlSafe(format!("SELECT FROM {table} {of_use} LIMIT 1")));
        if any.fetch_optional(&mut *connection).await?.is_some() {
            return Err(Error::Invalid(format!(
                "the database has data (in {table}), and nothing is overwritten; \
                restore into a new home, or set DATABASE_URL to an empty database"
            )));
        }
    }
    if crate::secrets::rotation::other_processes(connection).await? > 0 {
        return Err(Error::Invalid("Errand is running on this database; stop it first".into()));
    }
    Ok(())
}

/// The mirror, the inboxes and the workers write to these paths, trusting that Errand checked them.
async fn refuse_paths_that_lead_out(connection: &mut PgConnection) -> Result<()> {
    let found: Option<String> = sqlx::query_scalar(
        r"SELECT path FROM (
            SELECT path FROM files UNION ALL SELECT path FROM skill_scripts
            UNION ALL SELECT id FROM connectors
            UNION ALL SELECT unnest(ARRAY[name, place, instance]) FROM drops
        ) paths WHERE path ~ '^/|(^|/)\.\.(/|$)' LIMIT 1",
    )
    .fetch_optional(connection)
    .await?;
    found.map_or(Ok(()), |path| Err(Error::Invalid(format!("it names the unsafe path {path}"))))
}
