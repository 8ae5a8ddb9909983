//! Chains committed audit entries in keyed batches, and checks the chain.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{AuditEntry, Result, Store, json};

const ENTRIES_PER_SEAL: i64 = 2000;
/// An entry's id, then the first eight bytes of its digest.
const MARK_BYTES: usize = 16;

/// The latest seal. A copy outside Postgres shows if the log's end has been cut off.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub installation: Uuid,
    pub seal: i64,
    pub last_entry: i64,
    pub mac: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub entries: i64,
    pub seals: i64,
    /// Empty when the log is intact.
    pub problems: Vec<String>,
}

#[derive(Default, sqlx::FromRow)]
struct Seal {
    number: i64,
    last_entry: i64,
    entries: Vec<u8>,
    mac: Vec<u8>,
}

impl Store {
    /// Seals everything committed so far, and marks the log and `_meta.json` files that it
    /// touches as stale. `None` means that a slow writer was in the way.
    pub async fn seal_audit(&self) -> Result<Option<Head>> {
        let mut last = self.last_seal().await?;
        let has_news: bool = sqlx::query_scalar("SELECT coalesce(max(id), 0) > $1 FROM audit")
            .bind(last.last_entry)
            .fetch_one(self.pool())
            .await?;
        if has_news {
            let Some(horizon) =
                sqlx::query_scalar("SELECT audit_horizon()").fetch_one(self.pool()).await?
            else {
                return Ok(None);
            };
            while last.last_entry < horizon {
                let entries =
                    self.entries_between(last.last_entry, horizon, ENTRIES_PER_SEAL).await?;
                let Some(newest) = entries.last() else { break };
                self.insert_seal(&last, &self.seal_of(&last, newest.id, &entries)).await?;
                last = self.last_seal().await?;
            }
        }
        Ok(Some(Head {
            installation: self.installation(),
            seal: last.number,
            last_entry: last.last_entry,
            mac: hex::encode(last.mac),
        }))
    }

    /// Whether the chain still passes through `head`.
    pub async fn chain_includes(&self, head: &Head) -> Result<bool> {
        let mac: Option<Vec<u8>> =
            sqlx::query_scalar("SELECT mac FROM audit_seals WHERE number = $1")
                .bind(head.seal)
                .fetch_optional(self.pool())
                .await?;
        Ok(hex::encode(mac.unwrap_or_default()) == head.mac)
    }

    pub async fn verify_audit(&self, head: Option<&Head>) -> Result<Verdict> {
        const MOST_PROBLEMS: usize = 100;
        let (mut verdict, mut previous) =
            (Verdict::default(), Seal { last_entry: i64::MIN, ..Seal::default() });
        while let Some(seal) = self.seal_after(previous.number).await? {
            let entries = self
                .entries_between(previous.last_entry, seal.last_entry, 2 * ENTRIES_PER_SEAL)
                .await?;
            let expected = self.seal_of(&previous, seal.last_entry, &entries);
            if (&expected.mac, &expected.entries, expected.number)
                != (&seal.mac, &seal.entries, seal.number)
            {
                verdict.problems.extend(differences(&previous, &seal, &expected));
                verdict.problems.truncate(MOST_PROBLEMS);
            }
            verdict.entries += entries.len() as i64;
            verdict.seals += 1;
            previous = seal;
        }
        if let Some(head) = head
            && !self.chain_includes(head).await?
        {
            verdict.problems.push(format!("the log once reached entry {} (seal {}), and that seal is gone: its end was removed or replaced", head.last_entry, head.seal));
        }
        Ok(verdict)
    }

    fn seal_of(&self, previous: &Seal, last_entry: i64, entries: &[AuditEntry]) -> Seal {
        let digests: Vec<[u8; 32]> = entries.iter().map(digest).collect();
        let marks = entries
            .iter()
            .zip(&digests)
            .flat_map(|(entry, digest)| [&entry.id.to_be_bytes(), &digest[..8]].concat());
        let number = previous.number + 1;
        let mac = self.0.vault.root.mac(
            "audit",
            &[
                &previous.mac,
                &number.to_be_bytes(),
                &last_entry.to_be_bytes(),
                digests.as_flattened(),
            ],
        );
        Seal { number, last_entry, entries: marks.collect(), mac: mac.to_vec() }
    }

    /// It is no upsert of files, which would use up an id with each seal.
    /// Of two sealers that race, one's seal stands and the other goes on from it.
    async fn insert_seal(&self, previous: &Seal, seal: &Seal) -> Result<()> {
        sqlx::query(
            "WITH sealed AS (INSERT INTO audit_seals VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING number),
            entries AS (SELECT * FROM audit WHERE id > $5 AND id <= $2 AND EXISTS (TABLE sealed)),
            touched AS (
                SELECT connector, '' AS instance, to_char(at AT TIME ZONE 'UTC', '\"_log/\"YYYY-MM-DD\".md\"') AS path,
                    min(id) AS first, max(id) AS last, 0 AS rewrites
                FROM entries WHERE run IS NOT NULL GROUP BY 1, 3
                UNION
                SELECT connector, instance, instance_path(instance, 'data/_meta.json'), 0, 0, 1
                FROM entries WHERE run IS NOT NULL OR event = 'cursor-reset'
            ), known AS (
                UPDATE files f SET last_position = t.last, generation = generation + t.rewrites, is_stale = true
                FROM touched t WHERE (f.connector, f.path) = (t.connector, t.path) RETURNING f.connector, f.path
            )
            INSERT INTO files (connector, instance, path, first_position, last_position)
            SELECT connector, instance, path, first, last FROM touched WHERE (connector, path) NOT IN (TABLE known)",
        )
        .bind(seal.number).bind(seal.last_entry).bind(&seal.entries).bind(&seal.mac).bind(previous.last_entry)
        .execute(self.pool()).await?;
        Ok(())
    }

    async fn entries_between(
        &self,
        after: i64,
        through: i64,
        most: i64,
    ) -> Result<Vec<AuditEntry>> {
        Ok(sqlx::query_as("SELECT * FROM audit WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3")
            .bind(after)
            .bind(through)
            .bind(most)
            .fetch_all(self.pool())
            .await?)
    }

    async fn last_seal(&self) -> Result<Seal> {
        let seal = sqlx::query_as(
            "SELECT number, last_entry, ''::bytea AS entries, mac FROM audit_seals ORDER BY number DESC LIMIT 1",
        );
        Ok(seal.fetch_optional(self.pool()).await?.unwrap_or_default())
    }

    async fn seal_after(&self, number: i64) -> Result<Option<Seal>> {
        Ok(sqlx::query_as("SELECT * FROM audit_seals WHERE number > $1 ORDER BY number LIMIT 1")
            .bind(number)
            .fetch_optional(self.pool())
            .await?)
    }
}

/// This form is stored in every seal, so it can never change.
fn digest(entry: &AuditEntry) -> [u8; 32] {
    let AuditEntry {
        id,
        at,
        event,
        actor,
        connector,
        instance,
        skill,
        version,
        run,
        detail,
        writes,
    } = entry;
    let fields = (
        id,
        at.0.as_microsecond(),
        event,
        actor,
        connector,
        instance,
        skill,
        version,
        run.map(|run| run.0),
        detail,
        writes,
    );
    Sha256::digest(json::text(&fields)).into()
}

/// Names the entries in which a seal and what stands there now differ.
fn differences(previous: &Seal, sealed: &Seal, found: &Seal) -> Vec<String> {
    if sealed.number != found.number {
        return vec![format!(
            "the seals between {} and {} were removed",
            previous.number, sealed.number
        )];
    }
    let marks = |seal: &Seal| -> std::collections::BTreeMap<i64, Vec<u8>> {
        let split = seal.entries.chunks(MARK_BYTES).filter_map(<[u8]>::split_first_chunk);
        split.map(|(id, digest)| (i64::from_be_bytes(*id), digest.to_vec())).collect()
    };
    let (then, now) = (marks(sealed), marks(found));
    let changed = then.iter().filter_map(|(id, digest)| match now.get(id) {
        None => Some(format!("entry {id} was removed")),
        Some(found) => (found != digest).then(|| format!("entry {id} was altered")),
    });
    let inserted =
        now.keys().filter(|id| !then.contains_key(id)).map(|id| format!("entry {id} was inserted"));
    let problems: Vec<String> = changed.chain(inserted).collect();
    if problems.is_empty() {
        vec![format!("seal {} is not genuine: it, or the one before, was rewritten", sealed.number)]
    } else {
        problems
    }
}
