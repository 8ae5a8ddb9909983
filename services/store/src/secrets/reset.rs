//! Replaces a lost key. Only what it sealed is deleted.

use crate::secrets::rotation::other_processes;
use crate::secrets::vault::Vault;
use crate::{Database, Error, Key, Result, Store};

const UNCERTAIN: &str = "its progress was sealed with the key that is lost, and it has written; \
    check with the provider, then use `errand runs resolve`";

impl Database {
    /// Makes `key` the database's key, all or nothing. Gives the credentials that are gone.
    pub async fn reset_key(self, key: Key, actor: &str) -> Result<(Store, Vec<String>)> {
        let sealed_root = Vault::new_root(&key);
        let store = self.into_store(Vault::open(key, &sealed_root)?, "");
        let mut transaction = store.pool().begin().await?;
        sqlx::query("LOCK installation, credentials").execute(&mut *transaction).await?;
        if other_processes(&mut transaction).await? > 0 {
            return Err(Error::Invalid(
                "Errand is running on this database, so some process has the key; \
                copy it from there, or stop that process first"
                    .into(),
            ));
        }
        store.sign_chain_anew(&mut transaction).await?;
        sqlx::query(
            "SELECT runs_doubt(ARRAY(
                SELECT id FROM run_data WHERE progress IS NOT NULL AND has_effect), $1, $2)",
        )
        .bind(UNCERTAIN)
        .bind(actor)
        .execute(&mut *transaction)
        .await?;
        let lost = sqlx::query_scalar(
            "WITH root AS (UPDATE installation SET sealed_root = $1),
            cursors AS (UPDATE cursors SET value = 'null', sealed = NULL WHERE sealed IS NOT NULL),
            connections AS (DELETE FROM connections),
            site_logins AS (DELETE FROM site_logins),
            chores AS (DELETE FROM chores),
            saved AS (DELETE FROM saved_progress),
            items AS (DELETE FROM staged_items),
            restarted AS (UPDATE run_data SET progress = NULL WHERE progress IS NOT NULL),
            noted AS (INSERT INTO audit (event, actor) VALUES ('key-reset', $2)),
            lost AS (DELETE FROM credentials RETURNING owner, instance, name)
            SELECT concat_ws('@', owner, nullif(instance, '')) || ' ' || name FROM lost
            WHERE name NOT LIKE 'oauth/%' ORDER BY 1",
        );
        let lost = lost.bind(sealed_root).bind(actor);
        let lost = lost.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok((store, lost))
    }
}
