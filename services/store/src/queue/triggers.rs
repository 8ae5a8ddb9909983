//! Where each record trigger stands in the change log, shared by all schedulers.

use std::collections::HashMap;
use std::time::Duration;

use errand_connector::expr::{Scope, Variable};
use errand_connector::{Definition, Object};
use sqlx::PgConnection;

use crate::batch::Batch;
use crate::queue::enqueue;
use crate::{DatasetRef, NewRun, Result, Run, RunId, RunKind, Store, Target};

#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(transparent)]
pub struct TriggerId(i64);

/// A trigger that has changes to read, or a batch to send.
#[derive(Debug, sqlx::FromRow)]
pub struct DueTrigger {
    pub id: TriggerId,
    revision: i64,
    pub connector: String,
    pub skill: String,
    pub version: String,
    source: String,
    dataset: String,
    /// The last change that it has dealt with, and the last in the log.
    pub position: i64,
    pub head: i64,
    pub has_batch: bool,
    pub is_overdue: bool,
    /// Of the skill's connector. There is always one that is enabled.
    pub enabled_instances: Vec<String>,
    pub disabled_instances: Vec<String>,
}

/// A change that a trigger has selected, and has yet to fire.
#[derive(Debug, sqlx::FromRow)]
pub struct SelectedChange {
    pub position: i64,
    /// Where the record is.
    pub instance: String,
    /// A digest of its identity.
    pub record: String,
    /// The instance of the skill that hears it.
    pub listener: String,
    /// The run that made it.
    pub run: Option<RunId>,
    pub payload: String,
}

/// All that a scheduler has made of a trigger's next changes.
#[derive(Debug, Default)]
pub struct Firing {
    /// The last change that it has dealt with.
    pub position: i64,
    pub runs: Vec<NewRun>,
    /// The changes in batches that are still filling, those from earlier firings included.
    pub batched: Vec<SelectedChange>,
    /// For each record, the queue key and the index of its last run in `runs`.
    pub keys: HashMap<String, (String, usize)>,
}

#[derive(Debug, sqlx::FromRow)]
pub struct TriggerLag {
    pub connector: String,
    pub skill: String,
    /// `CONNECTOR/DATASET`.
    pub source: String,
    pub changes: i64,
}

impl DueTrigger {
    pub fn source(&self) -> DatasetRef {
        DatasetRef { connector: self.source.clone(), dataset: self.dataset.clone() }
    }
}

impl Target {
    /// What a record trigger's expressions see, besides `payload`.
    pub fn event_scope(&self) -> Scope {
        let zone = self.definition.skill.timezone.clone();
        self.scope.clone().at(&jiff::Timestamp::now().to_zoned_datetime(zone))
    }
}

impl NewRun {
    pub fn size(&self) -> usize {
        self.bytes()
    }

    pub fn queue_key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Makes it follow the earlier runs that have this [`Self::queue_key`].
    pub fn join_line(&mut self, key: &str) {
        self.is_ordered = true;
        if self.queue_key() != Some(key) {
            self.key = Some(key.to_owned());
            // It must not replace a debounced run of that key, nor be due before one.
            (self.delay_seconds, self.debounce_seconds) = (self.max_wait_seconds.take(), None);
        }
    }
}

macro_rules! select_due {
    ($rest:literal) => {
        concat!(
            "SELECT t.id, revision, connector, skill, source, dataset, position, head, is_overdue,
                batch_began IS NOT NULL AS has_batch,
                (SELECT version FROM skills s WHERE (s.connector, s.id) = (t.connector, t.skill)),
                ARRAY(SELECT name FROM instances i WHERE i.connector = t.connector AND enabled
                    ORDER BY name) AS enabled_instances,
                ARRAY(SELECT name FROM instances i WHERE i.connector = t.connector AND NOT enabled)
                    AS disabled_instances
            FROM record_triggers_behind t WHERE t.id <> ALL ($1) ",
            $rest,
            " ORDER BY fired_at LIMIT $2"
        )
    };
}

impl Store {
    /// Those that have waited longest, of one dataset or of all.
    pub async fn due_triggers(
        &self,
        of: Option<&DatasetRef>,
        except: &[TriggerId],
        limit: usize,
    ) -> Result<Vec<DueTrigger>> {
        let except: Vec<i64> = except.iter().map(|id| id.0).collect();
        let limit = limit as i64;
        let query = match of {
            Some(of) => sqlx::query_as(select_due!("AND (source, dataset) = ($3, $4)"))
                .bind(except)
                .bind(limit)
                .bind(&of.connector)
                .bind(&of.dataset),
            None => sqlx::query_as(select_due!("")).bind(except).bind(limit),
        };
        Ok(query.fetch_all(self.pool()).await?)
    }

    /// The position up to which all changes after `position` are from a first or a full sync.
    pub async fn end_of_backfill(&self, of: &DatasetRef, position: i64) -> Result<i64> {
        Ok(sqlx::query_scalar(
            "SELECT greatest($3, (
                SELECT coalesce((
                    SELECT last_position - size FROM change_batches
                    WHERE feed = f.id AND last_position > $3 AND NOT is_backfill
                    ORDER BY last_position LIMIT 1
                ), f.last_position)
                FROM feeds f WHERE (connector, dataset) = ($1, $2) AND pruned_through <= $3
            ))",
        )
        .bind(&of.connector)
        .bind(&of.dataset)
        .bind(position)
        .fetch_one(self.pool())
        .await?)
    }

    /// The inputs with which to retry a run. A triggered one that never started has them selected
    /// again, since that may be why it failed.
    pub(super) async fn inputs_to_retry(&self, run: &Run, target: &Target) -> Result<Object> {
        if let Some(trigger) = &target.definition.skill.triggers.records
            && run.kind == RunKind::Record
            && run.attempts == 0
            && let (_, Some(payload)) = self.provenance(run.id).await?
        {
            return Ok(trigger.inputs(&target.event_scope().with(Variable::Payload, payload))?);
        }
        Ok(run.inputs.0.clone())
    }

    /// Oldest first.
    pub async fn batched_changes(&self, trigger: TriggerId) -> Result<Vec<SelectedChange>> {
        Ok(sqlx::query_as(
            "SELECT position, instance, record, listener, run, payload FROM batched_changes
            WHERE trigger = $1 ORDER BY position",
        )
        .bind(trigger)
        .fetch_all(self.pool())
        .await?)
    }

    /// The queue key of each of these records that has an unfinished run.
    pub async fn keys_in_use(
        &self,
        trigger: TriggerId,
        records: &[String],
    ) -> Result<HashMap<String, String>> {
        let keys: Vec<(String, String)> = sqlx::query_as(
            "SELECT record, key FROM record_keys k WHERE trigger = $1 AND record = ANY ($2)
                AND (SELECT state FROM runs WHERE id = k.run)
                    IN ('awaiting_approval', 'queued', 'running')",
        )
        .bind(trigger)
        .bind(records)
        .fetch_all(self.pool())
        .await?;
        Ok(keys.into_iter().collect())
    }

    pub async fn forget_unused_keys(&self) -> Result<()> {
        // Matching the run too spares a row that a firing has renewed meanwhile.
        sqlx::query(
            "DELETE FROM record_keys WHERE (trigger, record, run) IN (
                SELECT trigger, record, run FROM record_keys k
                WHERE ((SELECT state FROM runs WHERE id = k.run)
                    IN ('awaiting_approval', 'queued', 'running')) IS NOT TRUE
                FOR UPDATE SKIP LOCKED)",
        )
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Moves the trigger on and enqueues its runs, both or neither. False if another scheduler was
    /// first, or the skill or its instances have changed since.
    pub async fn fire_trigger(&self, due: &DueTrigger, firing: &Firing) -> Result<bool> {
        let (old, new): (Vec<&SelectedChange>, Vec<&SelectedChange>) =
            firing.batched.iter().partition(|change| change.position <= due.position);
        let mut transaction = self.pool().begin().await?;
        let moved = sqlx::query(
            "UPDATE record_triggers SET revision = revision + 1, position = $3, fired_at = now(),
                batch_began = CASE WHEN $4 THEN batch_began WHEN $5 THEN now() END
            WHERE (id, revision) = ($1, $2)",
        )
        .bind(due.id)
        .bind(due.revision)
        .bind(firing.position)
        .bind(!old.is_empty())
        .bind(!new.is_empty())
        .execute(&mut *transaction)
        .await?;
        if moved.rows_affected() == 0 {
            transaction.rollback().await?;
            return Ok(false);
        }
        if due.has_batch || !new.is_empty() {
            keep_batched(&mut transaction, due.id, &old, &new).await?;
        }
        if !firing.runs.is_empty() {
            let enqueued = enqueue::insert(&mut transaction, &firing.runs).await?;
            if !firing.keys.is_empty() {
                let ids: Vec<Option<RunId>> = enqueued.iter().map(|run| run.id()).collect();
                keep_keys(&mut transaction, due.id, firing, &ids).await?;
            }
        }
        transaction.commit().await?;
        Ok(true)
    }

    /// How many changes each enabled trigger has yet to read.
    pub async fn trigger_lags(&self) -> Result<Vec<TriggerLag>> {
        Ok(sqlx::query_as(
            "SELECT t.connector, skill, source || '/' || t.dataset AS source,
                greatest(f.last_position - t.position, 0) AS changes
            FROM record_triggers t
            LEFT JOIN feeds f ON (f.connector, f.dataset) = (t.source, t.dataset)
            WHERE t.position IS NOT NULL",
        )
        .fetch_all(self.pool())
        .await?)
    }
}

/// Leaves the trigger with just these changes, of which the `old` ones are stored already.
async fn keep_batched(
    connection: &mut PgConnection,
    trigger: TriggerId,
    old: &[&SelectedChange],
    new: &[&SelectedChange],
) -> Result<()> {
    let query = sqlx::query(
        "WITH sent AS (DELETE FROM batched_changes WHERE trigger = $1 AND position <> ALL ($2))
        INSERT INTO batched_changes (trigger, position, instance, record, listener, run, payload)
        SELECT $1, *
        FROM unnest($3::bigint[], $4::text[], $5::text[], $6::text[], $7::bigint[], $8::text[])",
    )
    .bind(trigger)
    .bind(Vec::from_iter(old.iter().map(|change| change.position)))
    .bind(Vec::from_iter(new.iter().map(|change| change.position)))
    .bind(Vec::from_iter(new.iter().map(|change| change.instance.as_str())))
    .bind(Vec::from_iter(new.iter().map(|change| change.record.as_str())))
    .bind(Vec::from_iter(new.iter().map(|change| change.listener.as_str())))
    .bind(Vec::from_iter(new.iter().map(|change| change.run)))
    .bind(Vec::from_iter(new.iter().map(|change| change.payload.as_str())));
    query.execute(connection).await?;
    Ok(())
}

async fn keep_keys(
    connection: &mut PgConnection,
    trigger: TriggerId,
    firing: &Firing,
    ids: &[Option<RunId>],
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO record_keys (trigger, record, key, run)
        SELECT $1, * FROM unnest($2::text[], $3::text[], $4::bigint[]) new (record, key, run)
        WHERE run IS NOT NULL
        ON CONFLICT (trigger, record) DO UPDATE SET key = excluded.key, run = excluded.run",
    )
    .bind(trigger)
    .bind(Vec::from_iter(firing.keys.keys().map(String::as_str)))
    .bind(Vec::from_iter(firing.keys.values().map(|(key, _)| key.as_str())))
    .bind(Vec::from_iter(firing.keys.values().map(|(_, index)| ids[*index])));
    query.execute(connection).await?;
    Ok(())
}

/// Notes which datasets a new version of a skill follows. One that it followed before keeps its
/// position, and `record_triggers_sync` starts the others.
pub(crate) async fn follow(
    connection: &mut PgConnection,
    connector: &str,
    definition: &Definition,
) -> Result<()> {
    let skill = &definition.skill;
    let (sources, datasets): (Vec<&str>, Vec<&str>) = skill
        .record_sources()
        .map(|source| (source.connector_or(connector), source.dataset.as_str()))
        .unzip();
    let batch = skill.triggers.records.as_ref().and_then(|trigger| trigger.batch);
    let wait = batch.map_or(Duration::ZERO, |batch| batch.wait);
    sqlx::query(
        "WITH named AS (
            SELECT DISTINCT * FROM unnest($3::text[], $4::text[]) named (source, dataset)
        ), dropped AS (
            DELETE FROM record_triggers
            WHERE (connector, skill) = ($1, $2) AND (source, dataset) NOT IN (TABLE named)
        )
        INSERT INTO record_triggers (connector, skill, source, dataset, batch_wait)
        SELECT $1, $2, source, dataset, $5 * interval '1 s' FROM named
        ON CONFLICT (connector, skill, source, dataset)
        DO UPDATE SET batch_wait = excluded.batch_wait",
    )
    .bind(connector)
    .bind(&skill.id)
    .bind(sources)
    .bind(datasets)
    .bind(wait.as_secs_f64())
    .execute(connection)
    .await?;
    Ok(())
}
