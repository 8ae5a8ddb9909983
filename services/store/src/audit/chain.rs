//! Chains committed audit entries in keyed batches, and checks the chain from its checkpoint on.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::postgres::PgRow;
use sqlx::{PgConnection, Row};
use uuid::Uuid;

use crate::{Result, Store, Time, json};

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
    /// The older entries that a signed checkpoint stands for.
    pub pruned: i64,
    /// Empty when the log is intact.
    pub problems: Vec<String>,
}

#[derive(Default, sqlx::FromRow)]
pub(crate) struct Seal {
    pub number: i64,
    pub last_entry: i64,
    entries: Vec<u8>,
    pub mac: Vec<u8>,
}

/// As much of an entry as the chain needs.
pub(crate) struct Digested {
    id: i64,
    pub at: Time,
    digest: [u8; 32],
}

/// A seal with the entries that stand under it now, and how they differ from what it sealed.
pub(crate) struct CheckedSeal {
    pub seal: Seal,
    pub entries: Vec<Digested>,
    pub problems: Vec<String>,
}

/// The last seal that was pruned, and how many entries went up to it. By default, none did.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct Checkpoint {
    pub number: i64,
    pub mac: Vec<u8>,
    pub entries: i64,
}

impl Checkpoint {
    /// What the next seal is chained to. No entry may be left before that one's.
    pub fn seal(&self) -> Seal {
        let (number, mac) = (self.number, self.mac.clone());
        Seal { number, last_entry: i64::MIN, entries: Vec::new(), mac }
    }
}

impl Store {
    /// Seals everything committed so far, and marks the log, feed and `_meta.json` files that it
    /// touches as stale. `None` means that a slow writer was in the way.
    pub async fn seal_audit(&self) -> Result<Option<Head>> {
        let connection = &mut *self.pool().acquire().await?;
        let mut last = last_seal(connection).await?;
        let has_news: bool = sqlx::query_scalar("SELECT coalesce(max(id), 0) > $1 FROM audit")
            .bind(last.last_entry)
            .fetch_one(&mut *connection)
            .await?;
        if has_news {
            let Some(horizon) =
                sqlx::query_scalar("SELECT audit_horizon()").fetch_one(&mut *connection).await?
            else {
                return Ok(None);
            };
            while last.last_entry < horizon {
                let entries =
                    entries_between(connection, last.last_entry, horizon, ENTRIES_PER_SEAL).await?;
                let Some(newest) = entries.last() else { break };
                insert_seal(connection, &last, &self.seal_of(&last, newest.id, &entries)).await?;
                last = last_seal(connection).await?;
            }
        }
        Ok(Some(Head {
            installation: self.installation(),
            seal: last.number,
            last_entry: last.last_entry,
            mac: hex::encode(last.mac),
        }))
    }

    /// Whether the chain still passes through `head`, or did where it has been pruned.
    pub async fn chain_includes(&self, head: &Head) -> Result<bool> {
        let connection = &mut *self.pool().acquire().await?;
        let mac: Option<Vec<u8>> =
            sqlx::query_scalar("SELECT mac FROM audit_seals WHERE number = $1")
                .bind(head.seal)
                .fetch_optional(&mut *connection)
                .await?;
        if let Some(mac) = mac {
            return Ok(hex::encode(mac) == head.mac);
        }
        let Checkpoint { number, mac, .. } =
            self.chain_start(connection).await?.unwrap_or_default();
        Ok(head.seal < number || hex::encode(mac) == head.mac)
    }

    pub async fn verify_audit(&self, head: Option<&Head>) -> Result<Verdict> {
        const MOST_PROBLEMS: usize = 100;
        // One snapshot, so that pruning meanwhile does not look like tampering.
        let mut snapshot = self.pool().begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
        let mut verdict = Verdict::default();
        let start = self.chain_start(&mut snapshot).await?.unwrap_or_else(|problem| {
            verdict.problems.push(problem.into());
            Checkpoint::default()
        });
        verdict.pruned = start.entries;
        let mut previous = start.seal();
        while let Some(link) = self.check_seal_after(&mut snapshot, &previous).await? {
            verdict.problems.extend(link.problems);
            verdict.problems.truncate(MOST_PROBLEMS);
            verdict.entries += link.entries.len() as i64;
            verdict.seals += 1;
            previous = link.seal;
        }
        snapshot.commit().await?;
        if start.number > 0 && verdict.seals == 0 {
            verdict.problems.push("the seals after the checkpoint were removed".into());
        }
        if let Some(head) = head
            && !self.chain_includes(head).await?
        {
            verdict.problems.push(format!(
                "the log once reached entry {} (seal {}), and that seal is gone: its end was \
                removed or replaced",
                head.last_entry, head.seal
            ));
        }
        Ok(verdict)
    }

    /// Where the chain begins, or what is wrong with that.
    pub(crate) async fn chain_start(
        &self,
        connection: &mut PgConnection,
    ) -> Result<Result<Checkpoint, &'static str>> {
        let row: Option<(i64, Vec<u8>, i64, Vec<u8>)> =
            sqlx::query_as("SELECT number, mac, entries, signature FROM audit_checkpoint")
                .fetch_optional(connection)
                .await?;
        let Some((number, mac, entries, signature)) = row else {
            return Ok(Ok(Checkpoint::default()));
        };
        let checkpoint = Checkpoint { number, mac, entries };
        let is_genuine = signature == self.sign(&checkpoint);
        Ok(is_genuine.then_some(checkpoint).ok_or("the checkpoint of pruning is not genuine"))
    }

    /// Signs the checkpoint and the seals with this store's root, after the old one was lost.
    /// Each seal keeps its list of entries, so one that differs from that list is still reported.
    pub(crate) async fn sign_chain_anew(&self, connection: &mut PgConnection) -> Result<()> {
        sqlx::raw_sql("SET LOCAL errand.pruning = on").execute(&mut *connection).await?;
        let start = sqlx::query_as("SELECT number, mac, entries FROM audit_checkpoint");
        let start: Checkpoint = start.fetch_optional(&mut *connection).await?.unwrap_or_default();
        let signed = sqlx::query("UPDATE audit_checkpoint SET signature = $1");
        signed.bind(self.sign(&start)).execute(&mut *connection).await?;
        let mut previous = start.seal();
        while let Some(CheckedSeal { seal, entries, .. }) =
            self.check_seal_after(connection, &previous).await?
        {
            let mac = self.seal_of(&previous, seal.last_entry, &entries).mac;
            let signed = sqlx::query("UPDATE audit_seals SET mac = $2 WHERE number = $1");
            signed.bind(seal.number).bind(&mac).execute(&mut *connection).await?;
            previous = Seal { mac, ..seal };
        }
        Ok(())
    }

    pub(crate) fn sign(&self, Checkpoint { number, mac, entries }: &Checkpoint) -> [u8; 32] {
        let parts = [&number.to_be_bytes(), &mac[..], &entries.to_be_bytes()];
        self.0.vault.root.mac("audit checkpoint", &parts)
    }

    pub(crate) async fn check_seal_after(
        &self,
        connection: &mut PgConnection,
        previous: &Seal,
    ) -> Result<Option<CheckedSeal>> {
        let next = sqlx::query_as::<_, Seal>(
            "SELECT * FROM audit_seals WHERE number > $1 ORDER BY number LIMIT 1",
        );
        let Some(seal) = next.bind(previous.number).fetch_optional(&mut *connection).await? else {
            return Ok(None);
        };
        let entries =
            entries_between(connection, previous.last_entry, seal.last_entry, 2 * ENTRIES_PER_SEAL)
                .await?;
        let expected = self.seal_of(previous, seal.last_entry, &entries);
        let is_sound = (&expected.mac, &expected.entries, expected.number)
            == (&seal.mac, &seal.entries, seal.number);
        let problems = if is_sound { Vec::new() } else { differences(previous, &seal, &expected) };
        Ok(Some(CheckedSeal { seal, entries, problems }))
    }

    fn seal_of(&self, previous: &Seal, last_entry: i64, entries: &[Digested]) -> Seal {
        let digests = Vec::from_iter(entries.iter().map(|entry| entry.digest));
        let marks = entries.iter().flat_map(|entry| {
            entry.id.to_be_bytes().into_iter().chain(entry.digest.into_iter().take(8))
        });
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
}

pub(crate) async fn last_seal(connection: &mut PgConnection) -> Result<Seal> {
    let seal = sqlx::query_as(
        "SELECT number, last_entry, ''::bytea AS entries, mac FROM audit_seals
        ORDER BY number DESC LIMIT 1",
    );
    Ok(seal.fetch_optional(connection).await?.unwrap_or_default())
}

/// It is no upsert of files, which would use up an id with each seal.
/// Of two sealers that race, one's seal stands and the other goes on from it.
async fn insert_seal(connection: &mut PgConnection, previous: &Seal, seal: &Seal) -> Result<()> {
    sqlx::query(
        "WITH sealed AS (
            INSERT INTO audit_seals VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING number
        ),
        entries AS (
            SELECT connector, instance, date_bin('1 day', at, 'epoch') AS day,
                run IS NOT NULL AS is_of_run, min(id) AS first, max(id) AS last
            FROM audit WHERE id > $5 AND id <= $2 AND (run IS NOT NULL OR event = 'cursor-reset')
                AND EXISTS (TABLE sealed)
            GROUP BY 1, 2, 3, 4
        ), touched AS (
            SELECT connector, '' AS instance,
                to_char(day AT TIME ZONE 'UTC', '\"_log/\"YYYY-MM-DD\".md\"') AS path,
                min(first) AS first, max(last) AS last, 0 AS rewrites
            FROM entries WHERE is_of_run GROUP BY 1, 3
            UNION
            SELECT connector, instance, instance_path(instance, 'data/_meta.json'), 0, 0, 1
            FROM entries
        ), known AS (
            UPDATE files f SET last_position = t.last, generation = generation + t.rewrites,
                is_stale = true
            FROM touched t WHERE (f.connector, f.path) = (t.connector, t.path)
            RETURNING f.connector, f.path
        )
        INSERT INTO files (connector, instance, path, first_position, last_position)
        SELECT connector, instance, path, first, last FROM touched
        WHERE (connector, path) NOT IN (TABLE known)",
    )
    .bind(seal.number)
    .bind(seal.last_entry)
    .bind(&seal.entries)
    .bind(&seal.mac)
    .bind(previous.last_entry)
    .execute(connection)
    .await?;
    Ok(())
}

async fn entries_between(
    connection: &mut PgConnection,
    after: i64,
    through: i64,
    most: i64,
) -> Result<Vec<Digested>> {
    Ok(sqlx::query(
        "SELECT id, at, event, actor, connector, instance, skill, version, run, detail, writes
        FROM audit WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3",
    )
    .bind(after)
    .bind(through)
    .bind(most)
    .try_map(|row| digest(&row))
    .fetch_all(connection)
    .await?)
}

/// This form is stored in every seal, so it can never change.
fn digest(row: &PgRow) -> sqlx::Result<Digested> {
    let (id, at): (i64, Time) = (row.try_get(0)?, row.try_get(1)?);
    let text = |column: usize| row.try_get::<Option<&str>, _>(column);
    let run: Option<i64> = row.try_get(8)?;
    let fields = (
        id,
        at.0.as_microsecond(),
        text(2)?,
        text(3)?,
        text(4)?,
        text(5)?,
        text(6)?,
        text(7)?,
        run,
        text(9)?,
        text(10)?,
    );
    Ok(Digested { id, at, digest: Sha256::digest(json::text(&fields)).into() })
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
