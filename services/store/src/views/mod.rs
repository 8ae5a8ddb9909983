//! Keeps a view of each dataset in the schema `errand_data`, for people and their tools.
//!
//! People build on these views, so none is dropped while anything rests on it, and no upgrade drops
//! them. A view is Errand's if it has Errand's comment, and nothing else there is ever changed.

mod readers;

use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::{Connection, PgConnection};

pub use self::readers::{Reader, ReaderLogin};
use crate::schema::execute;
use crate::{Error, Result, Store};

/// What follows it is `CONNECTOR/DATASET`, or [`ALL`].
const COMMENT: &str = "Errand's view of ";
const ALL: &str = "all records";
const ALL_RECORDS: &str = include_str!("all_records.sql");
const DETACHED: &str = r#"CREATE OR REPLACE VIEW errand_data.all_records AS
    SELECT '' AS connector, '' AS dataset, '' AS instance, '' AS partition, '' COLLATE "C" AS key,
        '' COLLATE "C" AS file, 0::bigint AS position, NULL::jsonb AS record, '' AS record_text
    WHERE false"#;
const LONGEST_NAME: usize = 63;
/// Each view takes some of Postgres's locks until the commit.
const MOST_IN_A_COMMIT: usize = 100;

#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct View {
    /// With its schema, as SQL writes it.
    pub view: String,
    /// `CONNECTOR/DATASET`, or `all records`.
    pub shows: String,
    /// Whether another object rests on it.
    #[serde(skip)]
    is_used: bool,
}

impl Store {
    /// Each dataset that has had a record since it was last purged, the oldest first.
    pub async fn datasets_to_view(&self) -> Result<Vec<String>> {
        wanted(&mut *self.pool().acquire().await?).await
    }

    /// Makes the views that are missing, and drops those of purged datasets. It makes nothing
    /// before there is a dataset, unless `is_asked`.
    pub async fn update_views(&self, is_asked: bool) -> Result<Vec<View>> {
        let mut connection = self.pool().acquire().await?;
        loop {
            let (views, datasets) = (own(&mut connection).await?, wanted(&mut connection).await?);
            let is_early = views.is_empty() && datasets.is_empty() && !is_asked;
            if is_early || plan(&views, &datasets).is_empty() {
                return Ok(views);
            }
            let mut transaction = connection.begin().await?;
            lock(&mut transaction).await?;
            let (views, datasets) = (own(&mut transaction).await?, wanted(&mut transaction).await?);
            for step in plan(&views, &datasets).into_iter().take(MOST_IN_A_COMMIT) {
                match step {
                    Step::Begin => begin(&mut transaction).await?,
                    Step::Create(dataset) => create(&mut transaction, dataset).await?,
                    Step::Drop(view) => {
                        execute(&mut transaction, [format!("DROP VIEW {view}")]).await?
                    }
                }
            }
            transaction.commit().await?;
        }
    }
}

enum Step<'a> {
    Begin,
    Create(&'a str),
    Drop(&'a str),
}

fn plan<'a>(views: &'a [View], datasets: &'a [String]) -> Vec<Step<'a>> {
    let is_missing = |shown: &str| !views.iter().any(|view| view.shows == shown);
    let missing = datasets.iter().filter(|dataset| is_missing(dataset));
    let purged = views
        .iter()
        .filter(|view| view.shows != ALL && !view.is_used && !datasets.contains(&view.shows));
    (is_missing(ALL).then_some(Step::Begin).into_iter())
        .chain(missing.map(|dataset| Step::Create(dataset)))
        .chain(purged.map(|view| Step::Drop(&view.view)))
        .collect()
}

/// Lets Errand's tables be dropped or altered, and keeps the views and all that rests on them.
/// [`attach`] must follow in the same transaction.
pub(crate) async fn detach(connection: &mut PgConnection) -> Result<()> {
    redefine(connection, DETACHED).await
}

pub(crate) async fn attach(connection: &mut PgConnection) -> Result<()> {
    redefine(connection, ALL_RECORDS).await
}

async fn redefine(connection: &mut PgConnection, definition: &str) -> Result<()> {
    let views = own(connection).await?;
    let is_there = views.iter().any(|it| it.shows == ALL && it.view == "errand_data.all_records");
    execute(connection, is_there.then(|| definition.to_owned())).await
}

/// Gives up on a view that a long query holds, since later queries would queue behind it.
async fn lock(connection: &mut PgConnection) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('errand views'), 0)")
        .execute(&mut *connection)
        .await?;
    sqlx::raw_sql("SET LOCAL lock_timeout = '1s'").execute(connection).await?;
    Ok(())
}

async fn wanted(connection: &mut PgConnection) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar(
        "SELECT connector || '/' || dataset FROM feeds f, LATERAL (
            SELECT FROM collections c WHERE (c.connector, c.dataset) = (f.connector, f.dataset)
            LIMIT 1
        ) stored ORDER BY f.id",
    )
    .fetch_all(connection)
    .await?)
}

async fn own(connection: &mut PgConnection) -> Result<Vec<View>> {
    Ok(sqlx::query_as(
        "SELECT format('errand_data.%I', relname) AS view,
            substr(description, length($1::text) + 1) AS shows, EXISTS (
                SELECT FROM pg_depend WHERE deptype = 'n' AND (refclassid, refobjid) IN (
                        ('pg_class'::regclass, c.oid), ('pg_type'::regclass, c.reltype))
                    AND (classid, objid) NOT IN (
                        SELECT tableoid, oid FROM pg_rewrite WHERE ev_class = c.oid)
            ) AS is_used
        FROM pg_class c
        JOIN pg_description ON (objoid, classoid, objsubid) = (c.oid, 'pg_class'::regclass, 0)
        WHERE relnamespace = to_regnamespace('errand_data') AND relkind = 'v'
            AND starts_with(description, $1) AND pg_has_role(relowner, 'USAGE')
        ORDER BY relname <> 'all_records', relname",
    )
    .bind(COMMENT)
    .fetch_all(connection)
    .await?)
}

/// Makes the schema, and the view on which all others rest.
async fn begin(connection: &mut PgConnection) -> Result<()> {
    let (role, is_ours, may_create): (String, Option<bool>, bool) = sqlx::query_as(
        "SELECT quote_ident(current_user),
            (SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'errand_data'),
            has_database_privilege(current_database(), 'CREATE')",
    )
    .fetch_one(&mut *connection)
    .await?;
    let advice = match is_ours {
        None if !may_create => Some(format!("CREATE SCHEMA errand_data AUTHORIZATION {role}")),
        Some(false) => Some(format!("ALTER SCHEMA errand_data OWNER TO {role}")),
        _ => None,
    };
    if let Some(advice) = advice {
        return Err(Error::Invalid(format!(
            "the views of datasets need a schema errand_data that is Errand's; have the \
            database's administrator run `{advice}`"
        )));
    }
    execute(connection, is_ours.is_none().then(|| "CREATE SCHEMA errand_data".to_owned())).await?;
    if is_taken(connection, "all_records").await? {
        return Err(Error::Invalid(
            "errand_data.all_records is not Errand's, and is in the way of its views; rename it"
                .into(),
        ));
    }
    let comment = format!("COMMENT ON VIEW errand_data.all_records IS $${COMMENT}{ALL}$$");
    execute(connection, [ALL_RECORDS.replace("CREATE OR REPLACE", "CREATE"), comment]).await
}

async fn create(connection: &mut PgConnection, dataset: &str) -> Result<()> {
    let mut name = plain_name(dataset);
    if name.len() > LONGEST_NAME || is_taken(connection, &name).await? {
        let digest = hex::encode(&Sha256::digest(dataset)[..4]);
        name.truncate(LONGEST_NAME - digest.len() - 1);
        name = format!("{name}_{digest}");
    }
    // The barrier keeps other datasets from a role that is granted only this one.
    let statements: Vec<String> = sqlx::query_scalar(
        "SELECT format('CREATE VIEW errand_data.%1$I WITH (security_barrier) AS
            SELECT instance, partition, key, file, position, record, record_text
            FROM errand_data.all_records WHERE connector = %2$L AND dataset = %3$L;
            COMMENT ON VIEW errand_data.%1$I IS %4$L',
            $1::text, split_part($2::text, '/', 1), split_part($2, '/', 2), $3::text || $2)
        UNION ALL
        SELECT format('GRANT SELECT ON errand_data.%I TO %s', $1,
            coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(relacl)
        WHERE oid = to_regclass('errand_data.all_records') AND privilege_type = 'SELECT'
            AND grantee <> relowner
        ORDER BY 1",
    )
    .bind(name)
    .bind(dataset)
    .bind(COMMENT)
    .fetch_all(&mut *connection)
    .await?;
    execute(connection, statements).await
}

/// `bank_csv__transactions` for `bank-csv/transactions`.
fn plain_name(dataset: &str) -> String {
    dataset.replace('/', "__").replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_lowercase()
}

/// A view's name must be free among types too.
async fn is_taken(connection: &mut PgConnection, name: &str) -> Result<bool> {
    Ok(sqlx::query_scalar(
        "SELECT to_regclass(name) IS NOT NULL OR to_regtype(name) IS NOT NULL
        FROM format('errand_data.%I', $1::text) name",
    )
    .bind(name)
    .fetch_one(connection)
    .await?)
}
