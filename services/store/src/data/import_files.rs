//! Hands a file to import skills. It travels in chunks, so that a worker anywhere can read it.

use std::sync::Arc;

use errand_connector::Object;
use errand_connector::skill::Import;
use errand_connector::template::check_path;
use errand_connector::text::excerpt;
use sha2::{Digest, Sha256};
use sqlx::PgConnection;
use tokio::io::{AsyncRead, AsyncReadExt};
use uuid::Uuid;

use crate::queue::enqueue::insert;
use crate::{Enqueued, Error, NewRun, Result, RunId, RunOptions, Store, Target, Trigger};

const CHUNK_BYTES: u64 = 1 << 20;
/// Leaves room for what is added to tell two files of one name apart.
const LONGEST_NAME: usize = 190;

#[derive(Debug, Clone, Copy, sqlx::Type)]
#[sqlx(transparent)]
pub struct ImportFileId(Uuid);

/// A file on its way to import skills.
pub struct ImportFile<'a> {
    /// Without any folder. The runs get it as the input `file`.
    pub name: &'a str,
    /// Their other inputs.
    pub inputs: Object,
    pub origin: Trigger<'a>,
    /// Of all runs of one skill with this key, only the first is made.
    pub key: Option<&'a str>,
    pub options: RunOptions,
    /// For a file in an inbox: its path from the connector's folder, and its stamp.
    pub found_at: Option<(&'a str, &'a str)>,
}

impl<'a> ImportFile<'a> {
    pub const MAX_BYTES: u64 = 2 << 30;

    pub fn new(name: &'a str, origin: Trigger<'a>) -> Self {
        let options = RunOptions::default();
        Self { name, inputs: Object::new(), origin, key: None, options, found_at: None }
    }

    /// For a file whose size is known, so that one that is too large is refused unread.
    pub fn check_size(name: &str, bytes: u64) -> Result<()> {
        if bytes > Self::MAX_BYTES {
            let problem = format!("{name} is larger than the limit of 2 GiB; split it");
            return Err(Error::Invalid(problem));
        }
        Ok(())
    }

    fn runs(&self, targets: &[Arc<Target>], name: &str) -> Result<Vec<NewRun>> {
        let mut inputs = self.inputs.clone();
        inputs.insert(Import::FILE.into(), name.into());
        let run = |target: &Arc<Target>| {
            Ok(target.prepare(&inputs, self.origin)?.once_for(self.key).with_options(self.options))
        };
        targets.iter().map(run).collect()
    }
}

impl Store {
    /// Stores `body` and queues a run of each of `targets`, which are import skills of one
    /// instance. Returns their ids, in that order, once file and runs are durable.
    pub async fn add_import_file(
        &self,
        targets: &[Arc<Target>],
        file: &ImportFile<'_>,
        body: impl AsyncRead + Unpin,
    ) -> Result<Vec<RunId>> {
        let Some(first) = targets.first() else { return Ok(Vec::new()) };
        if let Some(other) = targets.iter().find(|target| !target.definition.skill.imports()) {
            let problem =
                format!("{} takes no file; only a skill with `runner: import` does", other.address);
            return Err(Error::Invalid(problem));
        }
        check_name(file.name)?;
        // Bad inputs are refused before the body is read.
        file.runs(targets, file.name)?;
        let (id, instance) = (ImportFileId(Uuid::new_v4()), &first.address.instance);
        sqlx::query("INSERT INTO drops (id, connector, instance, name) VALUES ($1, $2, $3, $4)")
            .bind(id)
            .bind(&instance.connector)
            .bind(&instance.name)
            .bind(file.name)
            .execute(self.pool())
            .await?;
        let queued = match self.receive(id, file.name, body).await {
            Ok(digest) => self.queue_import_file(id, &digest, targets, file).await,
            Err(error) => Err(error),
        };
        // What fails here is swept up later.
        sqlx::query("DELETE FROM drops WHERE id = $1 AND digest IS NULL")
            .bind(id)
            .execute(self.pool())
            .await
            .ok();
        queued
    }

    /// Gives the digest. Each chunk commits alone, so a slow sender holds no transaction open.
    async fn receive(
        &self,
        id: ImportFileId,
        name: &str,
        mut body: impl AsyncRead + Unpin,
    ) -> Result<String> {
        let (mut digest, mut chunk) = (Sha256::new(), Vec::new());
        for number in 0.. {
            chunk.clear();
            let read = (&mut body).take(CHUNK_BYTES).read_to_end(&mut chunk).await;
            if read.map_err(|error| Error::Invalid(format!("cannot read {name}: {error}")))? == 0 {
                break;
            }
            ImportFile::check_size(name, number * CHUNK_BYTES + chunk.len() as u64)?;
            digest.update(&chunk);
            sqlx::query("INSERT INTO drop_chunks VALUES ($1, $2, $3)")
                .bind(id)
                .bind(number as i32)
                .bind(&chunk)
                .execute(self.pool())
                .await?;
        }
        Ok(hex::encode(digest.finalize()))
    }

    async fn queue_import_file(
        &self,
        id: ImportFileId,
        digest: &str,
        targets: &[Arc<Target>],
        file: &ImportFile<'_>,
    ) -> Result<Vec<RunId>> {
        let mut transaction = self.pool().begin().await?;
        let keeps_it = targets.iter().any(|target| target.definition.skill.keeps_every_file());
        let name = if keeps_it && is_name_taken(&mut transaction, id, digest).await? {
            with_digest(file.name, digest)
        } else {
            file.name.to_owned()
        };
        let queued = insert(&mut transaction, &file.runs(targets, &name)?).await?;
        let is_new = |run: &&Enqueued| matches!(run, Enqueued::New(_));
        let new: Vec<RunId> = queued.iter().filter(is_new).filter_map(|run| run.id()).collect();
        let (place, stamp) = file.found_at.unzip();
        sqlx::query(
            "WITH linked AS (INSERT INTO drop_runs SELECT unnest($2::bigint[]), $1)
            UPDATE drops SET digest = $3, place = $4, stamp = $5, name = $6
            WHERE id = $1 AND cardinality($2) > 0",
        )
        .bind(id)
        .bind(new)
        .bind(digest)
        .bind(place)
        .bind(stamp)
        .bind(name)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(queued.into_iter().filter_map(Enqueued::id).collect())
    }

    /// The file that `run` was queued with, while it is still held.
    pub async fn import_file_of(&self, run: RunId) -> Result<Option<ImportFileId>> {
        Ok(sqlx::query_scalar(
            "SELECT id FROM drop_runs JOIN drops ON id = drop_id WHERE run = $1 AND is_held",
        )
        .bind(run)
        .fetch_optional(self.pool())
        .await?)
    }

    /// Chunks count from 0. `None` is the end.
    pub async fn import_file_chunk(
        &self,
        id: ImportFileId,
        number: i32,
    ) -> Result<Option<Vec<u8>>> {
        Ok(sqlx::query_scalar("SELECT content FROM drop_chunks WHERE (drop_id, number) = ($1, $2)")
            .bind(id)
            .bind(number)
            .fetch_optional(self.pool())
            .await?)
    }
}

/// Whether another file has come under this one's name. The lock lasts until the commit.
async fn is_name_taken(
    connection: &mut PgConnection,
    id: ImportFileId,
    digest: &str,
) -> Result<bool> {
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('errand drops'), 0)")
        .execute(&mut *connection)
        .await?;
    Ok(sqlx::query_scalar(
        "SELECT EXISTS (
            SELECT FROM drops own JOIN drops other USING (connector, instance, name)
            WHERE own.id = $1 AND other.digest <> $2
        )",
    )
    .bind(id)
    .bind(digest)
    .fetch_one(connection)
    .await?)
}

/// `scan.pdf` as `scan-1a2b3c4d.pdf`.
pub fn with_digest(name: &str, digest: &str) -> String {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    format!("{stem}-{}{extension}", &digest[..8])
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = !name.contains(|c: char| c == '/' || c.is_control()) && check_path(name).is_ok();
    if is_plain && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{:?} is not a usable name for a file; use up to {LONGEST_NAME} bytes, with no `/` or `\\`",
        excerpt(name, 80)
    )))
}
