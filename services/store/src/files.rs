//! The files that the mirror keeps, and their content.

use futures::{Stream, TryStreamExt};

use crate::{Error, Home, Instance, Result, Store};

#[derive(Debug, sqlx::FromRow)]
pub struct MirrorFile {
    pub id: i32,
    #[sqlx(flatten)]
    pub instance: Instance,
    /// From the connector's folder.
    pub path: String,
    /// While this stays the same, content is only added at the end.
    pub generation: i64,
    pub first_position: i64,
    pub last_position: i64,
    pub is_stale: bool,
    /// The mirror's own note of what it last wrote.
    pub mirrored: Option<String>,
}

/// A record's JSON, or bytes of a document.
#[derive(Debug, sqlx::FromRow)]
pub struct Piece {
    pub record: Option<String>,
    pub bytes: Option<Vec<u8>>,
}

impl Store {
    /// The next files, by id, of this home's connectors or of one of them: all, or only those
    /// that changed since they were mirrored.
    pub async fn mirror_files(
        &self,
        home: &Home,
        connector: Option<&str>,
        only_stale: bool,
        after: i32,
    ) -> Result<Vec<MirrorFile>> {
        macro_rules! select {
            ($condition:literal) => {
                concat!(
                    "SELECT f.* FROM files f JOIN connectors c ON c.id = f.connector AND c.active AND c.home = $1
                    WHERE ($2::text IS NULL OR c.id = $2) AND f.id > $3", $condition, " ORDER BY f.id LIMIT 256"
                )
            };
        }
        let sql = if only_stale { select!(" AND is_stale") } else { select!("") };
        Ok(sqlx::query_as(sql)
            .bind(home.id)
            .bind(connector)
            .bind(after)
            .fetch_all(self.pool())
            .await?)
    }

    /// What `file` holds past position `after`, in order, from one snapshot.
    pub fn pieces(
        &self,
        file: &MirrorFile,
        after: i64,
    ) -> impl Stream<Item = Result<Piece>> + Unpin + '_ {
        sqlx::query_as(
            "(SELECT position, body AS record, NULL::bytea AS bytes FROM records
                WHERE file = $1 AND position > $2 AND position <= $3 ORDER BY position)
            UNION ALL
            (SELECT position, NULL, content FROM file_parts WHERE file = $1 AND position > $2 AND position <= $3 ORDER BY position)
            ORDER BY position",
        )
        .bind(file.id).bind(after).bind(file.last_position).fetch(self.pool()).map_err(Error::from)
    }

    /// Saves the mirror's note. With `is_done` the file stops being stale, unless it has changed
    /// again since it was read.
    pub async fn note_mirrored(&self, file: &MirrorFile, note: &str, is_done: bool) -> Result<()> {
        sqlx::query("UPDATE files SET mirrored = $2, is_stale = NOT ($3 AND (generation, last_position) = ($4, $5)) WHERE id = $1")
            .bind(file.id).bind(note).bind(is_done).bind(file.generation).bind(file.last_position).execute(self.pool()).await?;
        Ok(())
    }

    pub async fn stale_files(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM files JOIN connectors c ON c.id = connector AND c.active WHERE is_stale")
            .fetch_one(self.pool()).await?)
    }
}
