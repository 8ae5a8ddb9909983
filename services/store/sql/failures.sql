-- Keeps `open_failures`: the failed runs that nobody has retried, replayed or dismissed.

-- Trigger on `outcomes`. A called run's failure is left to a caller that is still there to hear of
-- it, and a chat shows its own.
CREATE OR REPLACE FUNCTION failure_open()
RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET enable_nestloop = on AS $$
BEGIN
    INSERT INTO open_failures
    SELECT d.id, d.lane, d.kind IN ('operator', 'agent'),
        CASE WHEN s.is_redoable AND d.payload IS NULL AND NOT d.has_effect
            THEN sha256(convert_to(d.inputs, 'UTF8')) END
    FROM run_data d JOIN lanes l ON l.id = d.lane
    JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
    WHERE d.id = NEW.run AND l.skill <> '_chat' AND d.replayed_as IS NULL AND (d.depth = 0
        OR (SELECT state IN ('queued', 'running') FROM runs WHERE id = d.parent) IS NOT TRUE)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- Trigger on `outcomes`.
CREATE OR REPLACE FUNCTION failure_close() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM open_failures WHERE run = OLD.run;
    RETURN NULL;
END $$;

-- Closes the failures whose work one of p_runs has redone: it is a later run of the same skill with
-- the same inputs, began after the failure, and succeeded.
CREATE OR REPLACE FUNCTION failures_close_redone(p_lanes integer[], p_runs bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_nestloop = on SET enable_hashjoin = off
    SET enable_mergejoin = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM open_failures WHERE lane = ANY (p_lanes) AND work IS NOT NULL) THEN
        RETURN;
    END IF;
    WITH successes AS MATERIALIZED (
        SELECT id, lane, started_at, sha256(convert_to(inputs, 'UTF8')) AS work FROM runs
        WHERE id = ANY (p_runs) AND state = 'succeeded' AND payload IS NULL
    ), redone AS (
        DELETE FROM open_failures f USING successes
        WHERE (f.lane, f.work) = (successes.lane, successes.work) AND f.run + 0 < successes.id
            AND (SELECT finished_at FROM outcomes WHERE run = f.run) <= successes.started_at
            AND (SELECT s.is_redoable FROM lanes l
                JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) WHERE l.id = f.lane)
        RETURNING f.run, f.lane, successes.id AS by_run
    )
    INSERT INTO audit (event, actor, connector, instance, skill, run, detail)
    SELECT 'redone', 'run:' || by_run, connector, instance, skill, run,
        json_build_object('by', by_run::text)
    FROM redone JOIN lanes l ON l.id = lane ORDER BY run;
END $$;

CREATE OR REPLACE TRIGGER runs_fail
    AFTER INSERT OR UPDATE OF state ON outcomes FOR EACH ROW
    WHEN (NEW.state = 'failed')
    EXECUTE FUNCTION failure_open();

CREATE OR REPLACE TRIGGER runs_leave_failed
    AFTER DELETE OR UPDATE OF state ON outcomes FOR EACH ROW
    WHEN (OLD.state = 'failed')
    EXECUTE FUNCTION failure_close();
