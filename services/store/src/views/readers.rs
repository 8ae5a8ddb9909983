//! The roles of Postgres that may read the views, and nothing else of Errand's.

use serde::Serialize;
use sqlx::{Connection, PgConnection};

use super::{LONGEST_NAME, View, lock};
use crate::schema::execute;
use crate::{Error, Result, Store};

/// So that a dashboard cannot take the connections that Errand needs, or hold up its vacuum.
const MOST_CONNECTIONS: u32 = 20;
const SETTINGS: [&str; 3] = [
    "search_path = errand_data",
    "default_transaction_read_only = on",
    "idle_in_transaction_session_timeout = '5min'",
];

#[derive(Debug, Serialize)]
pub struct Reader {
    pub role: String,
    /// Only for a role that was made just now.
    #[serde(flatten)]
    pub login: Option<ReaderLogin>,
    /// Whether rights from elsewhere let it read Errand's tables.
    pub reads_more: bool,
}

#[derive(Debug, Serialize)]
pub struct ReaderLogin {
    pub password: String,
    /// A name, or the folder of a socket.
    pub host: String,
    pub port: u16,
    pub database: String,
}

#[derive(sqlx::FromRow)]
struct Role {
    /// These three as SQL writes them.
    name: String,
    database: String,
    comment: String,
    database_name: String,
    exists: bool,
    is_made_here: bool,
    may_create_roles: bool,
}

impl Store {
    /// Lets a role read every view, now and later. If there is no such role, it makes one.
    pub async fn add_reader(&self, role: &str, actor: &str) -> Result<Reader> {
        let found = find(&mut *self.pool().acquire().await?, role).await?;
        let Role { name, database, comment, .. } = &found;
        if !found.exists && !found.may_create_roles {
            return Err(Error::Invalid(format!(
                "Errand's role may not make roles. Have the database's administrator run `CREATE \
                ROLE {name} LOGIN PASSWORD '…'`, and then run this again"
            )));
        }
        self.update_views(true).await?;
        let mut transaction = self.pool().begin().await?;
        lock(&mut transaction).await?;
        let password = (!found.exists).then(|| hex::encode(rand::random::<[u8; 24]>()));
        let mut statements = Vec::new();
        if let Some(password) = &password {
            statements.push(format!(
                "CREATE ROLE {name} LOGIN PASSWORD '{password}' CONNECTION LIMIT {MOST_CONNECTIONS};
                COMMENT ON ROLE {name} IS {comment};
                GRANT CONNECT ON DATABASE {database} TO {name}"
            ));
            statements.extend(SETTINGS.map(|setting| format!("ALTER ROLE {name} SET {setting}")));
        }
        let views = names(&super::own(&mut transaction).await?);
        statements.push(format!(
            "GRANT USAGE ON SCHEMA errand_data TO {name}; GRANT SELECT ON {views} TO {name}"
        ));
        execute(&mut transaction, statements).await?;
        let reads_more = sqlx::query_scalar(
            "SELECT has_table_privilege($1::text::name, 'credentials', 'SELECT')",
        )
        .bind(role)
        .fetch_one(&mut *transaction)
        .await?;
        audit(&mut transaction, "reader-added", role, actor).await?;
        transaction.commit().await?;
        let options = self.pool().connect_options();
        let socket = options.get_socket().map(|folder| folder.display().to_string());
        let login = password.map(|password| ReaderLogin {
            password,
            host: socket.unwrap_or_else(|| options.get_host().into()),
            port: options.get_port(),
            database: found.database_name,
        });
        Ok(Reader { role: role.into(), login, reads_more })
    }

    /// Takes the views from a role, and drops it if Errand made it. Says whether it was dropped.
    pub async fn remove_reader(&self, role: &str, actor: &str) -> Result<bool> {
        let mut transaction = self.pool().begin().await?;
        lock(&mut transaction).await?;
        let Role { name, database, exists, is_made_here, .. } =
            find(&mut transaction, role).await?;
        let views = names(&super::own(&mut transaction).await?);
        if !exists || views.is_empty() {
            return Err(Error::NotFound(format!("there is no reader {name}")));
        }
        let revoke = format!(
            "REVOKE SELECT ON {views} FROM {name}; REVOKE USAGE ON SCHEMA errand_data FROM {name}"
        );
        execute(&mut transaction, [revoke]).await?;
        // It stays if someone has given it other rights since.
        let mut attempt = transaction.begin().await?;
        let drop = format!("REVOKE CONNECT ON DATABASE {database} FROM {name}; DROP ROLE {name}");
        let is_dropped = is_made_here && execute(&mut attempt, [drop]).await.is_ok();
        if is_dropped {
            attempt.commit().await?;
        } else {
            attempt.rollback().await?;
        }
        audit(&mut transaction, "reader-removed", role, actor).await?;
        transaction.commit().await?;
        Ok(is_dropped)
    }

    /// The roles that were granted all the views.
    pub async fn readers(&self) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(
            "SELECT DISTINCT coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')
            FROM pg_class, aclexplode(relacl)
            WHERE oid = to_regclass('errand_data.all_records') AND privilege_type = 'SELECT'
                AND grantee <> relowner ORDER BY 1",
        )
        .fetch_all(self.pool())
        .await?)
    }
}

async fn find(connection: &mut PgConnection, role: &str) -> Result<Role> {
    let is_reserved = role.starts_with("pg_") || ["public", "none"].contains(&role);
    if role.is_empty() || role.len() > LONGEST_NAME || is_reserved {
        return Err(Error::Invalid(format!(
            "give the role a name of up to {LONGEST_NAME} bytes that is not one of Postgres's own"
        )));
    }
    let found: Option<Role> = sqlx::query_as(
        "SELECT quote_ident($1::text) AS name, quote_ident(current_database()) AS database,
            quote_literal(mark) AS comment, current_database()::text AS database_name,
            r.oid IS NOT NULL AS exists,
            shobj_description(r.oid, 'pg_authid') IS NOT DISTINCT FROM mark AS is_made_here,
            (SELECT rolsuper OR rolcreaterole FROM pg_roles WHERE rolname = current_user)
                AS may_create_roles
        FROM concat('Errand''s reader of the database ', current_database()) mark
        LEFT JOIN pg_roles r ON rolname = $1 WHERE current_user <> $1",
    )
    .bind(role)
    .fetch_optional(connection)
    .await?;
    found.ok_or_else(|| Error::Invalid(format!("{role} is Errand's own role; choose another name")))
}

fn names(views: &[View]) -> String {
    views.iter().map(|view| view.view.as_str()).collect::<Vec<_>>().join(", ")
}

async fn audit(connection: &mut PgConnection, event: &str, role: &str, actor: &str) -> Result<()> {
    sqlx::query(
        "INSERT INTO audit (event, actor, detail)
        VALUES ($1, $2, json_build_object('role', $3::text)::text)",
    )
    .bind(event)
    .bind(actor)
    .bind(role)
    .execute(connection)
    .await?;
    Ok(())
}
