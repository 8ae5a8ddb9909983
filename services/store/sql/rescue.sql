-- Takes back the runs of workers that have stopped answering, and fails one that kills its workers.
--
-- A lapsed lease proves little: the worker may be alive, or may have died of something else. So a
-- run's `suspicion` adds up points for the attempts that it has lost in a row:
--    1  for any lapse, which makes it a suspect;
--    5  if the worker had started it as a suspect, in a *trial*, and never showed itself again;
--   15  if that worker's memory was also climbing while the run was alone there.
-- A dead worker cannot report, so it charges the points first, and takes them back if it lives.

-- How far apart a suspect is kept: from 1 up to 3, where one death can fail it. At 4 it is guilty.
CREATE OR REPLACE FUNCTION suspect_stage(p_suspicion integer) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$
    SELECT width_bucket(p_suspicion, ARRAY[1, 6, 31, 46])
$$;

-- Charges suspects whose suspicion was p_before for a death that they may cause. It returns what
-- that was in fact, which is less if an earlier worker has just taken its own charge back.
CREATE OR REPLACE FUNCTION trial_charge(
    p_runs bigint[], p_claims uuid[], p_before integer, p_is_memory_climbing boolean
) RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    -- The lapse adds the last point.
    v_points CONSTANT integer := CASE WHEN p_is_memory_climbing THEN 15 ELSE 5 END - 1;
BEGIN
    WITH charged AS (
        UPDATE run_data SET suspicion = least(suspicion, p_before) + v_points
        WHERE id = ANY (p_runs) AND suspicion > 0
            AND id IN (SELECT run FROM running WHERE claim = ANY (p_claims))
        RETURNING suspicion
    )
    SELECT coalesce(min(suspicion) - v_points, p_before) INTO p_before FROM charged;
    RETURN p_before;
END $$;

-- Takes the charge back, since the worker has outlived the attempts. A lapse keeps its point.
CREATE OR REPLACE FUNCTION trial_end(p_runs bigint[], p_claims uuid[], p_before integer)
RETURNS void LANGUAGE sql SET enable_seqscan = off AS $$
    UPDATE run_data
    SET suspicion = p_before
        + (id NOT IN (SELECT run FROM running WHERE claim = ANY (p_claims)))::integer
    WHERE id = ANY (p_runs) AND suspicion > p_before
$$;

-- Ends the attempts whose lease has expired, and returns how many.
CREATE OR REPLACE FUNCTION runs_rescue()
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_outcomes run_outcome[] := ARRAY(
        SELECT ROW(id, claim, fate.state, fate.event, NULL, fate.error, failures, fate.delay,
            fate.waiting_for, CASE WHEN fate.state = 'queued' THEN progress END,
            json_build_object('error', fate.error), NULL, false, 0, 0, 0, 0, NULL)::run_outcome
        FROM (
            SELECT token AS claim, runs, worker FROM claims WHERE lease_until < now()
            FOR UPDATE SKIP LOCKED
        ) expired,
        -- A run that is locked is committing.
        LATERAL (
            SELECT * FROM run_data WHERE id = ANY (expired.runs) FOR NO KEY UPDATE SKIP LOCKED
        ) lost,
        LATERAL (
            SELECT * FROM (VALUES
                (has_effect, 'uncertain', 'uncertain',
                    'its worker stopped after a write was sent; check with the provider, '
                    'then use `errand runs resolve`', NULL, NULL),
                (suspect_stage(suspicion + 1) = 4, 'queued', 'abandoned',
                    'its worker stopped answering', 'a sign that its last worker is alive',
                    2 * extract(epoch FROM coalesce(
                        (SELECT lease FROM workers w WHERE w.id = expired.worker), '15 s'))),
                (true, 'queued', 'abandoned', 'its worker stopped answering', NULL, NULL)
            ) fates (applies, state, event, error, waiting_for, delay) WHERE applies LIMIT 1
        ) fate);
    v_guilty bigint[] := ARRAY(
        SELECT run FROM queue WHERE is_suspect AND run_at <= now()
            AND (SELECT suspect_stage(suspicion) FROM run_data WHERE id = run) = 4
        FOR UPDATE SKIP LOCKED);
BEGIN
    IF v_guilty <> '{}' THEN
        PERFORM runs_stop(v_guilty, 'failed',
            'its worker stopped in mid-run too many times in a row, so it may need more memory '
            'than a worker has; see the workers'' logs');
    END IF;
    RETURN CASE WHEN v_outcomes = '{}' THEN 0 ELSE cardinality(runs_end(v_outcomes)) END;
END $$;
