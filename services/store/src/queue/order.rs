//! A run's place among the deliveries of its skill, which a retry and a replay keep.

use crate::{Pass, Result, RunId, Store};

impl Store {
    /// Those of `paths` that a later run has written, if `pass` counts from the run's arrival.
    pub async fn files_written_later(
        &self,
        run: RunId,
        pass: Pass,
        paths: &[String],
    ) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(
            "SELECT path FROM unnest($2::text[]) path, (
                SELECT lane, instance, coalesce(replay_of, r.id) AS place
                FROM run_data r JOIN lanes l ON l.id = lane
                WHERE r.id = $1 AND $3 <= coalesce(delivered_at, created_at)
            ) own
            WHERE (
                SELECT true FROM outcomes WHERE lane = own.lane AND state = 'succeeded'
                    AND run > own.place AND instance_path(own.instance, path) = ANY (files)
                    AND (SELECT coalesce(replay_of, id) FROM run_data WHERE id = run) > own.place
                LIMIT 1)",
        )
        .bind(run)
        .bind(paths)
        .bind(pass.began)
        .fetch_all(self.pool())
        .await?)
    }
}
