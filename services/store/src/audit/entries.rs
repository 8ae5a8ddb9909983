//! Reads the audit log.

use serde::Serialize;
use serde_json::Value;

use crate::{Instance, Result, RunId, Store, Time};

/// `detail` and `writes` stay text, so that an entry which someone has mangled can still be shown.
#[derive(Debug, Serialize, sqlx::FromRow, utoipa::ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Time,
    pub event: String,
    pub actor: String,
    pub connector: Option<String>,
    pub instance: Option<String>,
    pub skill: Option<String>,
    pub version: Option<String>,
    pub run: Option<RunId>,
    #[serde(skip)]
    pub(crate) detail: Option<String>,
    #[serde(skip)]
    pub(crate) writes: Option<String>,
}

/// An entry with its texts read.
#[derive(Serialize, utoipa::ToSchema)]
pub struct ShownEntry {
    #[serde(flatten)]
    pub entry: AuditEntry,
    detail: Value,
    writes: Value,
}

impl From<AuditEntry> for ShownEntry {
    fn from(entry: AuditEntry) -> Self {
        Self { detail: entry.detail(), writes: entry.writes(), entry }
    }
}

#[derive(Debug, Default)]
pub struct AuditFilter {
    /// `connector` with all of its instances, or `connector@instance`.
    pub connector: Option<String>,
    pub run: Option<RunId>,
    pub event: Option<String>,
    /// Only older entries than this one.
    pub before: Option<i64>,
    pub limit: i64,
}

impl AuditEntry {
    /// The credentials' names, the hosts called, the spend, and an error's first line.
    pub fn detail(&self) -> Value {
        parse(self.detail.as_deref())
    }

    /// `{added, updated, removed, files}`, or null.
    pub fn writes(&self) -> Value {
        parse(self.writes.as_deref())
    }

    /// `connector@instance/skill`, as far as the entry is about one.
    pub fn subject(&self) -> String {
        let part = |mark, name: &Option<String>| {
            name.as_deref().filter(|name| !name.is_empty()).map(|name| format!("{mark}{name}"))
        };
        [part("", &self.connector), part("@", &self.instance), part("/", &self.skill)]
            .into_iter()
            .flatten()
            .collect()
    }
}

pub(super) fn parse(json: Option<&str>) -> Value {
    json.map_or(Value::Null, |json| serde_json::from_str(json).unwrap_or_else(|_| json.into()))
}

impl Store {
    /// Notes something that happened outside any run.
    pub async fn note(
        &self,
        event: &str,
        actor: &str,
        instance: &Instance,
        skill: Option<(&str, &str)>,
        detail: &Value,
    ) -> Result<()> {
        let (skill, version) = skill.unzip();
        sqlx::query(
            "INSERT INTO audit (event, actor, connector, instance, skill, version, detail)
            VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(event)
        .bind(actor)
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(skill)
        .bind(version)
        .bind(detail.to_string())
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Newest first.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let named = filter.connector.as_deref();
        let (connector, instance) = named.and_then(|named| named.split_once('@')).unzip();
        Ok(sqlx::query_as(
            "SELECT * FROM audit
            WHERE ($1::text IS NULL OR connector = $1) AND ($2::bigint IS NULL OR run = $2)
                AND ($3::text IS NULL OR event = $3) AND ($4::bigint IS NULL OR id < $4)
                AND ($6::text IS NULL OR instance = $6)
            ORDER BY id DESC LIMIT $5",
        )
        .persistent(false)
        .bind(connector.or(named))
        .bind(filter.run)
        .bind(&filter.event)
        .bind(filter.before)
        .bind(filter.limit)
        .bind(instance)
        .fetch_all(self.pool())
        .await?)
    }
}
