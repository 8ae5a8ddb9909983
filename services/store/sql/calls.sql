-- What the end of a run means for the run that called it, and for those that it called.
--
-- A caller that is parked names its `awaited_run`. The end of that run and the parking both take
-- the run's advisory lock, so whichever commits last sees the other and wakes the caller.

-- Wakes the callers that are parked for those of p_runs that have ended.
CREATE OR REPLACE FUNCTION callers_wake(p_runs bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_nestloop = on AS $$
DECLARE
    v record;
BEGIN
    FOR v IN SELECT id, parent FROM run_data WHERE id = ANY (p_runs) AND depth > 0 ORDER BY id LOOP
        PERFORM pg_advisory_xact_lock(hashtext('errand call'), hashint8(v.id));
        -- Whoever has the caller's row is starting or ending it.
        PERFORM FROM queue WHERE run = v.parent
            AND (SELECT awaited_run FROM run_data WHERE id = v.parent) = v.id
            AND EXISTS (SELECT FROM outcomes WHERE run = v.id)
        FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        UPDATE queue SET run_at = least(run_at, now()) WHERE run = v.parent;
        UPDATE run_data SET awaited_run = NULL, waiting_for = NULL WHERE id = v.parent;
    END LOOP;
END $$;

-- Trigger on `outcomes`. What a model has asked approval for outlives its caller's failure.
CREATE OR REPLACE FUNCTION calls_end()
RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET enable_nestloop = on AS $$
DECLARE
    v_run bigint;
BEGIN
    PERFORM callers_wake(ARRAY[NEW.run]);
    FOR v_run IN
        SELECT id FROM run_data d
        WHERE parent = NEW.run AND depth > 0 AND (NEW.state = 'cancelled' OR kind = 'step')
            AND NOT cancel_requested AND (SELECT true FROM outcomes WHERE run = d.id) IS NULL
        ORDER BY id
    LOOP
        -- It misses a run that is just moving between two states.
        FOR try IN 1..5 LOOP
            EXIT WHEN run_cancel(v_run, 'run:' || NEW.run);
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER runs_end_calls
    AFTER INSERT ON outcomes FOR EACH ROW
    WHEN (NEW.state <> 'succeeded')
    EXECUTE FUNCTION calls_end();

-- The run whose approval a parked caller waits for, through any callers in between.
CREATE OR REPLACE FUNCTION run_awaited_approval(p_run bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    WHILE EXISTS (SELECT FROM queue WHERE run = p_run) LOOP
        p_run := (SELECT awaited_run FROM run_data WHERE id = p_run);
    END LOOP;
    RETURN (SELECT run FROM approvals WHERE run = p_run);
END $$;

-- Whether a write was sent by the run, or by one that its steps ran. Those leave no mark on their
-- caller, which finds them again however often it starts.
CREATE OR REPLACE FUNCTION run_has_written(p_run bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    WITH RECURSIVE family AS (
        SELECT id, has_effect FROM run_data WHERE id = p_run
        UNION ALL
        SELECT r.id, r.has_effect FROM family JOIN run_data r ON r.parent = family.id
            AND r.kind = 'step'
    )
    SELECT EXISTS (SELECT FROM family WHERE has_effect);
$$;
