//! Puts the queue in states that would take too long to reach.

use super::Errand;

impl Errand {
    /// Ends the wait of every queued run, and every lane's pause.
    pub fn make_due(&self) {
        self.sql("UPDATE lanes SET paused_until = now(); UPDATE queue SET run_at = now()");
    }

    /// Copies the run `id` once for each row of `changes`, a query whose columns replace the run's.
    /// A copy is queued, or with a column `state`, ended so an hour ago.
    pub fn copy_run(&self, id: &str, changes: &str) {
        self.sql(&format!(
            "CREATE TEMP TABLE copies AS
            SELECT coalesce(to_jsonb(changed)->>'state', 'queued') AS state,
                jsonb_populate_record(original,
                    jsonb_build_object('id', nextval('runs_id_seq')) || to_jsonb(changed)) AS copy
            FROM run_data original, ({changes}) changed WHERE original.id = {id};
            INSERT INTO run_data SELECT (copy).* FROM copies;
            SELECT queue_add(array_agg((copy).id)) FROM copies WHERE state = 'queued';
            INSERT INTO outcomes (run, lane, state, finished_at)
            SELECT (copy).id, (copy).lane, state, now() - interval '1 hour' FROM copies
            WHERE state <> 'queued';
            DROP TABLE copies"
        ));
    }
}
