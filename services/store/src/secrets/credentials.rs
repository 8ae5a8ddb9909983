//! Sealed credentials, by instance and name.

use std::collections::BTreeMap;

use errand_connector::skill::Wanted;
use serde::Serialize;

use crate::{Claimed, Error, Instance, Result, Store, Time};

/// What may be shown of a credential.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct CredentialStatus {
    pub name: String,
    /// Whether its value came from a variable or a file, rather than from a command or a run.
    pub is_taken_in: bool,
    pub updated_at: Time,
}

pub(crate) fn label(instance: &Instance, name: &str) -> String {
    format!("credential {}@{} {name}", instance.connector, instance.name)
}

impl Store {
    /// The values of those of `wanted` that are set.
    pub async fn credentials(
        &self,
        instance: &Instance,
        wanted: &[Wanted],
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let names: Vec<&str> = wanted.iter().map(|wanted| wanted.name.as_str()).collect();
        let rows: Vec<(String, Vec<u8>)> = sqlx::query_as(
            "SELECT name, sealed FROM credentials
            WHERE (owner, instance) = ($1, $2) AND name ^@ ANY ($3)",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(names)
        .fetch_all(self.pool())
        .await?;
        let rows =
            rows.into_iter().filter(|(name, _)| wanted.iter().any(|wanted| wanted.covers(name)));
        rows.map(|(name, sealed)| {
            Ok((name.clone(), self.0.vault.key.open(&label(instance, &name), &sealed)?))
        })
        .collect()
    }

    pub async fn credential_statuses(&self, instance: &Instance) -> Result<Vec<CredentialStatus>> {
        Ok(sqlx::query_as(
            "SELECT name, is_taken_in, updated_at FROM credentials
            WHERE (owner, instance) = ($1, $2) ORDER BY name",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .fetch_all(self.pool())
        .await?)
    }

    /// Imports a variable or a file, unless it is unchanged since the last import.
    pub async fn take_in_credential(
        &self,
        instance: &Instance,
        name: &str,
        value: &[u8],
    ) -> Result<()> {
        sqlx::query(
            "WITH taken AS (
                INSERT INTO credentials AS c (owner, instance, name, sealed, intake, is_taken_in)
                VALUES ($1, $2, $3, $4, $5, true)
                ON CONFLICT (owner, instance, name) DO UPDATE
                SET sealed = $4, intake = $5, is_taken_in = true, updated_at = now()
                WHERE c.intake IS DISTINCT FROM $5 RETURNING pg_notify('errand', 'published')
            )
            INSERT INTO audit (event, actor, connector, instance, detail)
            SELECT 'credential-set', 'folder', $1, $2, json_build_object('credentials', ARRAY[$3])
            FROM taken",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(name)
        .bind(self.seal_credential(instance, name, value))
        .bind(self.0.vault.root.mac("intake", &[value.trim_ascii_end()]))
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Sets a credential, or with `None` removes it, and says whether that changed anything.
    pub async fn set_credential(
        &self,
        instance: &Instance,
        name: &str,
        value: Option<&[u8]>,
        actor: &str,
    ) -> Result<bool> {
        let changed = sqlx::query(
            "WITH put AS (
                INSERT INTO credentials (owner, instance, name, sealed) SELECT $1, $2, $3, $4
                WHERE $4::bytea IS NOT NULL
                ON CONFLICT (owner, instance, name) DO UPDATE SET sealed = $4, is_taken_in = false,
                    updated_at = now()
                RETURNING 'credential-set' AS event
            ), removed AS (
                DELETE FROM credentials WHERE (owner, instance, name) = ($1, $2, $3) AND $4 IS NULL
                RETURNING 'credential-removed'
            ), unjudged AS (DELETE FROM connections WHERE (connector, instance) = ($1, $2))
            INSERT INTO audit (event, actor, connector, instance, detail)
            SELECT event, $5, $1, $2, json_build_object('credentials', ARRAY[$3])
            FROM (TABLE put UNION ALL TABLE removed) done, pg_notify('errand', 'published')",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(name)
        .bind(value.map(|value| self.seal_credential(instance, name, value)))
        .bind(actor)
        .execute(self.pool())
        .await?;
        Ok(changed.rows_affected() == 1)
    }

    /// Saves a credential that a run received, at once, so that it survives if the run fails.
    pub async fn save_credential(&self, run: &Claimed, name: &str, value: &[u8]) -> Result<()> {
        let instance = &run.address.instance;
        let saved = sqlx::query(
            "WITH saved AS (
                INSERT INTO credentials (owner, instance, name, sealed) SELECT $1, $2, $3, $4
                WHERE claim_holds($5, $6)
                ON CONFLICT (owner, instance, name) DO UPDATE SET sealed = $4, is_taken_in = false,
                    updated_at = now() RETURNING name
            )
            INSERT INTO audit (event, actor, connector, instance, skill, version, run, detail)
            SELECT 'credential-set', 'run:' || $5, $1, $2, $7, $8, $5,
                json_build_object('credentials', ARRAY[name]) FROM saved",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(name)
        .bind(self.seal_credential(instance, name, value))
        .bind(run.claim.run)
        .bind(run.claim.token)
        .bind(&run.address.skill)
        .bind(&run.version)
        .execute(self.pool())
        .await?;
        if saved.rows_affected() == 1 { Ok(()) } else { Err(Error::Fenced) }
    }

    /// Drops the credentials that came from files which are now gone.
    pub async fn forget_files_except(&self, instance: &Instance, present: &[String]) -> Result<()> {
        sqlx::query(
            "WITH gone AS (
                DELETE FROM credentials
                WHERE (owner, instance) = ($1, $2) AND is_taken_in AND name ^@ 'auth/'
                    AND name <> ALL ($3) RETURNING name
            )
            INSERT INTO audit (event, actor, connector, instance, detail)
            SELECT 'credential-removed', 'folder', $1, $2,
                json_build_object('credentials', ARRAY[name]) FROM gone",
        )
        .bind(&instance.connector)
        .bind(&instance.name)
        .bind(present)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    /// Drops the copies of one variable that several of `takers` have taken in.
    pub async fn forget_shared_variable(
        &self,
        connector: &str,
        takers: &[(&str, &str)],
    ) -> Result<()> {
        let (instances, names): (Vec<&str>, Vec<&str>) = takers.iter().copied().unzip();
        sqlx::query(
            "WITH taken AS (
                SELECT instance, name, count(*) OVER (PARTITION BY intake) AS copies
                FROM credentials JOIN unnest($2::text[], $3::text[]) taker (instance, name)
                    USING (instance, name)
                WHERE owner = $1 AND is_taken_in
            ), gone AS (
                DELETE FROM credentials c USING taken t
                WHERE (c.owner, c.instance, c.name) = ($1, t.instance, t.name) AND copies > 1
                RETURNING c.instance, c.name
            )
            INSERT INTO audit (event, actor, connector, instance, detail)
            SELECT 'credential-removed', 'folder', $1, instance,
                json_build_object('credentials', ARRAY[name])
            FROM gone",
        )
        .bind(connector)
        .bind(instances)
        .bind(names)
        .execute(self.pool())
        .await?;
        Ok(())
    }

    pub(crate) fn seal_credential(&self, instance: &Instance, name: &str, value: &[u8]) -> Vec<u8> {
        self.0.vault.key.seal(&label(instance, name), value)
    }
}
