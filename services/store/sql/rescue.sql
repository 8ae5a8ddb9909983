-- Takes back the runs of workers that have stopped answering.

-- Ends the attempts whose lease has expired, and returns how many.
CREATE OR REPLACE FUNCTION runs_rescue()
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    -- A run that keeps killing its worker must not do so for ever.
    MOST_CRASHES CONSTANT integer := 10;
    -- By then it has had a worker to itself. A suspect's count rises as it starts; see
    -- `worker/src/runtime/quarantine.rs`.
    MOST_IN_A_ROW CONSTANT integer := 4;
    v_outcomes run_outcome[] := ARRAY(
        SELECT ROW(id, claim, fate.state, fate.event, NULL, fate.error, failures, NULL, NULL,
            CASE WHEN fate.state = 'queued' THEN progress END,
            json_build_object('error', fate.error), NULL, false, 0, 0, 0, 0, NULL)::run_outcome
        FROM (
            SELECT token AS claim, runs FROM claims WHERE lease_until < now() FOR UPDATE SKIP LOCKED
        ) expired,
        -- A run that is locked is committing.
        LATERAL (
            SELECT * FROM run_data WHERE id = ANY (expired.runs) FOR NO KEY UPDATE SKIP LOCKED
        ) lost,
        LATERAL (
            SELECT * FROM (VALUES
                (has_effect, 'uncertain', 'uncertain',
                    'its worker stopped after a write was sent; check with the provider, '
                    'then use `errand runs resolve`'),
                (crashes + 1 >= MOST_CRASHES, 'failed', 'failed',
                    'its worker stopped in mid-run ' || MOST_CRASHES
                    || ' times; see the workers'' logs'),
                (suspicion >= MOST_IN_A_ROW, 'failed', 'failed',
                    'its worker stopped in mid-run ' || MOST_IN_A_ROW || ' times in a row, so it '
                    'may need more memory than a worker has; see the workers'' logs'),
                (true, 'queued', 'abandoned', 'its worker stopped answering')
            ) fates (applies, state, event, error) WHERE applies LIMIT 1
        ) fate);
BEGIN
    RETURN CASE WHEN v_outcomes = '{}' THEN 0 ELSE cardinality(runs_end(v_outcomes)) END;
END $$;
