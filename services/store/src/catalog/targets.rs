//! Finds published skills, and keeps the recent ones parsed.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use errand_connector::expr::Scope;
use errand_connector::skill::{Op, tool_name, tool_name_parts};
use errand_connector::{Definition, Diagnostic, Object, Script, Skill, Source, nearest};
use serde::Serialize;

use super::effective_autonomy;
use crate::{Address, Error, Health, Instance, Json, Result, RunId, Signal, Store, Time};

/// One skill of one instance, as the queue knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(transparent)]
pub struct Lane(pub(crate) i32);

/// A skill that can be run now, with the operator's decisions applied.
pub struct Target {
    pub address: Address,
    pub lane: Lane,
    pub definition: Arc<Definition>,
    pub config: Object,
    pub autonomy: Op,
    /// Whether this version has standing approval.
    pub is_trusted: bool,
    /// Holds `config`, so that a firing of many runs does not copy it for each.
    pub scope: Scope,
    /// The webhook's secret once it is loaded, which spares the next deliveries a query.
    pub hook_secret: OnceLock<String>,
}

#[derive(Debug, Serialize, sqlx::FromRow, utoipa::ToSchema)]
pub struct SkillSummary {
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub address: Address,
    pub version: String,
    pub schedule: Option<String>,
    /// Whether the schedule is in force.
    pub scheduled: bool,
    /// The target of a hold that covers it.
    pub held_by: Option<String>,
    /// Its failed runs that nobody has dealt with.
    pub open_failures: i64,
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub health: Health,
    /// Whether its instance is.
    #[serde(skip)]
    pub is_enabled: bool,
    /// A run of its schedule that has not ended, and so stands in for further ticks.
    #[serde(skip)]
    pub(crate) unfinished_tick: Option<RunId>,
    /// The database's time.
    #[serde(skip)]
    pub(crate) now: Time,
}

#[derive(sqlx::FromRow)]
struct TargetRow {
    lane: Lane,
    version: String,
    enabled: bool,
    is_trusted: bool,
    autonomy: Option<String>,
    config: Json<Object>,
}

impl Store {
    pub async fn target(&self, address: &Address) -> Result<Arc<Target>> {
        if let Some(target) = self.0.cache.targets.get(address) {
            return Ok(target);
        }
        let read_at = Instant::now();
        let target = Box::pin(self.read_target(address, true)).await?;
        self.0.cache.targets.keep(address.clone(), read_at, target.clone());
        Ok(target)
    }

    /// [`Self::target`] without the cache, since a schedule may not be due again for days.
    pub async fn fresh_target(&self, address: &Address) -> Result<Arc<Target>> {
        self.read_target(address, false).await
    }

    async fn read_target(&self, address: &Address, is_kept: bool) -> Result<Arc<Target>> {
        let row: Option<TargetRow> = sqlx::query_as(
            "SELECT l.id AS lane, s.version, i.enabled, i.autonomy, i.config,
                EXISTS (
                    SELECT FROM standing_approvals WHERE lane = l.id AND version = s.version
                ) AS is_trusted
            FROM lanes l
            JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) AND s.active
            JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
            WHERE (l.connector, l.instance, l.skill) = ($1, $2, $3)",
        )
        .bind(&address.instance.connector)
        .bind(&address.instance.name)
        .bind(&address.skill)
        .fetch_optional(self.pool())
        .await?;
        let Some(TargetRow { lane, version, enabled, is_trusted, autonomy, config: Json(config) }) =
            row
        else {
            return Err(self.explain_missing(address).await?);
        };
        if !enabled {
            return Err(Error::NotFound(format!(
                "{0} is disabled; `errand enable {0}` turns it on",
                address.instance
            )));
        }
        let definition = match self.cached_definition(&version) {
            Some(definition) => definition,
            None if is_kept => self.definition(&version).await?,
            None => self.parse_definition(&version).await?,
        };
        let config = definition.manifest.config_with(&config);
        Ok(Arc::new(Target {
            address: address.clone(),
            scope: Scope::of_config(&config),
            config,
            autonomy: effective_autonomy(autonomy.as_deref(), &definition.manifest),
            is_trusted,
            hook_secret: OnceLock::new(),
            lane,
            definition,
        }))
    }

    /// [`Self::definition`], if that needs no query.
    pub fn cached_definition(&self, version: &str) -> Option<Arc<Definition>> {
        self.0.cache.definitions.get(version)
    }

    pub async fn definition(&self, version: &str) -> Result<Arc<Definition>> {
        if let Some(definition) = self.cached_definition(version) {
            return Ok(definition);
        }
        let source = Box::pin(self.source_of(version)).await?;
        let definition = Arc::new(source.parse(version)?);
        self.0.cache.definitions.keep(&definition, source.manifest.len() + source.text.len());
        Ok(definition)
    }

    pub(crate) async fn parse_definition(&self, version: &str) -> Result<Arc<Definition>> {
        Ok(Arc::new(self.source_of(version).await?.parse(version)?))
    }

    pub async fn source_of(&self, version: &str) -> Result<Source> {
        let (connector, manifest, file, text, timezone) = sqlx::query_as(
            "SELECT connector, manifest, file, source, timezone FROM skill_versions
                WHERE version = $1",
        )
        .bind(version)
        .fetch_one(self.pool())
        .await?;
        Ok(Source { connector, manifest, file, text, timezone })
    }

    pub async fn scripts(&self, version: &str) -> Result<Vec<Script>> {
        let rows = sqlx::query_as(
            "SELECT path, executable, content FROM skill_scripts WHERE version = $1",
        )
        .bind(version)
        .fetch_all(self.pool())
        .await?;
        Ok(rows
            .into_iter()
            .map(|(path, executable, content)| Script { path, executable, content })
            .collect())
    }

    /// The skills of one instance, or of all.
    pub async fn skills(&self, instance: Option<&Instance>) -> Result<Vec<SkillSummary>> {
        Ok(sqlx::query_as(
            "SELECT l.connector, l.instance, l.skill, s.version, s.schedule,
                due.lane IS NOT NULL AS scheduled, i.enabled AS is_enabled, now(),
                h.last_success, h.last_failure, h.failures, h.error, h.changed_at, h.setup,
                CASE WHEN due.lane IS NOT NULL THEN (
                    SELECT min(id + 0) FROM run_data
                    WHERE lane = l.id AND singleton IS NOT NULL AND kind = 'schedule'
                ) END AS unfinished_tick,
                (SELECT min(target) FROM holds_on(l.connector, l.instance, l.skill)) AS held_by,
                (SELECT count(*) FROM open_failures WHERE lane = l.id) AS open_failures
            FROM lanes l
            JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) AND s.active
            JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
            LEFT JOIN schedules due ON due.lane = l.id
            JOIN skill_health h ON h.lane = l.id
            WHERE ($1::text IS NULL OR (l.connector, l.instance) = ($1, $2)) AND s.id <> $3
            ORDER BY 1, 2, 3",
        )
        .bind(instance.map(|instance| &instance.connector))
        .bind(instance.map(|instance| &instance.name))
        .bind(Skill::CHAT)
        .fetch_all(self.pool())
        .await?)
    }

    /// Every skill that can be run now, with its version. The instances of one skill are together.
    pub async fn catalog(&self) -> Result<Vec<(Address, String)>> {
        let rows = sqlx::query_as(
            "SELECT s.connector, s.id, i.name, s.version FROM skills s
            JOIN instances i USING (connector)
            WHERE s.active AND i.enabled ORDER BY 1, 2, 3",
        )
        .fetch_all(self.pool())
        .await?;
        Ok(rows.into_iter().map(catalog_entry).collect())
    }

    /// The part of [`Self::catalog`] that is offered as the tool `name`.
    pub async fn catalog_of_tool(&self, name: &str) -> Result<Vec<(Address, String)>> {
        if let Some(entries) = self.0.cache.tools.get(name) {
            return Ok(entries);
        }
        // Listening is what empties the cache as soon as something changes.
        self.subscribe(Signal::Published);
        let read_at = Instant::now();
        let mut entries = match tool_name_parts(name) {
            Some(parts) => self.catalog_among(parts).await?,
            None => self.catalog().await?,
        };
        entries.retain(|(at, _)| tool_name(&at.instance.connector, &at.skill) == name);
        if !entries.is_empty() {
            self.0.cache.tools.keep(name.to_owned(), read_at, entries.clone());
        }
        Ok(entries)
    }

    async fn catalog_among(&self, skills: Vec<(&str, &str)>) -> Result<Vec<(Address, String)>> {
        let (connectors, ids): (Vec<&str>, Vec<&str>) = skills.into_iter().unzip();
        let rows = sqlx::query_as(
            "SELECT s.connector, s.id, i.name, s.version FROM skills s
            JOIN instances i USING (connector)
            WHERE s.connector = ANY ($1) AND s.id = ANY ($2) AND s.active AND i.enabled
            ORDER BY 1, 2, 3",
        )
        .bind(connectors)
        .bind(ids)
        .fetch_all(self.pool())
        .await?;
        Ok(rows.into_iter().map(catalog_entry).collect())
    }

    async fn explain_missing(&self, address: &Address) -> Result<Error> {
        self.instance(&address.instance).await?;
        let connectors = self.connectors().await?;
        let diagnostics = connectors
            .iter()
            .filter(|found| found.id == address.instance.connector)
            .flat_map(|found| &found.diagnostics.0);
        let errors: Vec<String> =
            diagnostics.filter(|found| found.is_error()).map(Diagnostic::to_string).collect();
        let skills = self.skills(Some(&address.instance)).await?;
        let advice = match errors.as_slice() {
            [] => nearest(&address.skill, skills.iter().map(|skill| skill.address.skill.as_str())),
            errors => format!("Mend the connector's errors:\n  {}", errors.join("\n  ")),
        };
        Ok(Error::NotFound(format!(
            "{} has no working skill `{}`. {advice}",
            address.instance, address.skill
        )))
    }
}

fn catalog_entry(row: (String, String, String, String)) -> (Address, String) {
    let (connector, skill, name, version) = row;
    (Address { instance: Instance { connector, name }, skill }, version)
}
