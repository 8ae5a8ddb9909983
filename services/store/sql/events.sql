-- What runs do as they go, for those who watch them.

-- Adds the events of many runs. A run has one `progress`, under the number 0, and keeps only the
-- end of its log.
CREATE OR REPLACE FUNCTION events_add(
    p_runs bigint[], p_times timestamptz[], p_kinds text[], p_data text[]
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    MOST_LOG_BYTES CONSTANT integer := 262144;
    MOST_LOG_EVENTS CONSTANT integer := 2000;
    v_run bigint;
BEGIN
    -- Nothing depends on an event, so it need not wait for the disk.
    SET LOCAL synchronous_commit = off;
    INSERT INTO run_events (run, at, kind, data)
    SELECT * FROM unnest(p_runs, p_times, p_kinds, p_data) e (run, at, kind, data)
    WHERE kind <> 'progress';
    IF 'progress' = ANY (p_kinds) THEN
        INSERT INTO run_events (run, number, at, kind, data) OVERRIDING SYSTEM VALUE
        SELECT DISTINCT ON (run) run, 0, at, kind, data
        FROM unnest(p_runs, p_times, p_kinds, p_data) WITH ORDINALITY e (run, at, kind, data, n)
        WHERE kind = 'progress' ORDER BY run, n DESC
        ON CONFLICT (run, number) DO UPDATE SET at = excluded.at, data = excluded.data;
    END IF;
    FOR v_run IN
        SELECT DISTINCT run FROM unnest(p_runs, p_kinds) e (run, kind) WHERE kind = 'log' ORDER BY 1
    LOOP
        DELETE FROM run_events WHERE run = v_run AND kind = 'log' AND number <= (
            SELECT number FROM (
                SELECT number, row_number() OVER newer AS events,
                    sum(octet_length(data)) OVER newer AS bytes
                FROM run_events WHERE run = v_run AND kind = 'log'
                WINDOW newer AS (ORDER BY number DESC)
            ) kept
            WHERE events > MOST_LOG_EVENTS OR (bytes > MOST_LOG_BYTES AND events > 1) LIMIT 1);
    END LOOP;
    PERFORM pg_notify('errand', 'event');
END $$;
