-- Record triggers. `scheduler/src/triggers/` fires them.

-- The triggers that have changes to read, or a batch to send. A batch that began in the future is
-- from before the clock was set back.
CREATE OR REPLACE VIEW record_triggers_behind AS
SELECT t.*, head, is_overdue
FROM record_triggers t
LEFT JOIN feeds f ON (f.connector, f.dataset) = (t.source, t.dataset),
LATERAL (
    SELECT coalesce(f.last_position, 0) AS head,
        (now() NOT BETWEEN batch_began - interval '1 min' AND batch_began + batch_wait) IS TRUE
            AS is_overdue
) state
WHERE t.position IS NOT NULL AND (head > t.position OR is_overdue);

-- Brings a connector's triggers in line with its skills and instances. One that is new, or enabled
-- again, starts at the end of the log.
CREATE OR REPLACE FUNCTION record_triggers_sync(p_connector text) RETURNS void LANGUAGE sql AS $$
    DELETE FROM record_triggers t WHERE connector = p_connector AND NOT EXISTS (
        SELECT FROM skills s WHERE (s.connector, s.id) = (t.connector, t.skill) AND s.active
    );

    UPDATE record_triggers t SET revision = revision + 1, position = CASE
        WHEN EXISTS (SELECT FROM instances WHERE connector = p_connector AND enabled)
        THEN coalesce(position,
            (SELECT last_position FROM feeds f
                WHERE (f.connector, f.dataset) = (t.source, t.dataset)),
            0)
        END
    WHERE connector = p_connector;

    DELETE FROM batched_changes USING record_triggers t
    WHERE t.id = trigger AND connector = p_connector AND t.position IS NULL;
$$;

-- Trigger on `feeds`: names the dataset to the schedulers, which then look only at its triggers.
CREATE OR REPLACE FUNCTION record_triggers_wake()
RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_notify('errand', format('dataset %s/%s', NEW.connector, NEW.dataset))
    FROM record_triggers WHERE (source, dataset) = (NEW.connector, NEW.dataset) LIMIT 1;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER feeds_wake_triggers
    AFTER INSERT OR UPDATE OF last_position ON feeds FOR EACH ROW
    EXECUTE FUNCTION record_triggers_wake();
