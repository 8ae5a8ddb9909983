-- Hands a new run straight to a worker in the process that makes it, with no turn in the queue.

-- Makes a run that has no key, lock or delay, as `runs_insert` does. If no other run is due and its
-- lane admits it, the worker's claim is made in the same commit; otherwise the run is queued.
CREATE OR REPLACE FUNCTION run_insert_claimed(
    p_run new_run, p_worker uuid, p_lease interval, p_unreserved integer, p_has text[],
    OUT id bigint, OUT is_new boolean, OUT claimed claim_row
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
    SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_terms claim_terms;
    v_gate record;
    v_claim claims;
BEGIN
    SELECT * INTO id, is_new FROM runs_insert(ARRAY[p_run], p_are_queued => false);
    IF NOT is_new THEN
        RETURN;
    END IF;
    v_terms := ROW(p_worker, p_lease, clock_timestamp(), p_has, NULL, p_run.lane, p_run.priority,
        false, 0, 0, 0);
    -- The claim's lock lasts until the commit is on disk, so it is taken only from an idle queue.
    -- It is not waited for, so a slow claim holds up no caller.
    IF (CASE WHEN EXISTS (SELECT FROM turns WHERE due_at <= v_terms.now)
        OR EXISTS (SELECT FROM turns WHERE lane = p_run.lane AND first_at <= v_terms.now)
        OR EXISTS (SELECT FROM outage_lanes WHERE lane = p_run.lane) THEN false
        ELSE pg_try_advisory_xact_lock(hashtext('errand claim'), 0) END)
    THEN
        v_terms.runs := 1;
        v_gate := lane_gate(v_terms, p_unreserved);
        v_terms := v_gate.terms;
        v_terms.runs := CASE WHEN v_gate.outage IS NULL THEN v_terms.runs ELSE 0 END;
    END IF;
    IF v_terms.runs <= 0 THEN
        PERFORM queue_add(ARRAY[id]);
        RETURN;
    END IF;
    v_claim := claim_insert(v_terms, '', ARRAY[id]);
    SELECT * INTO claimed FROM claim_rows(v_terms, ARRAY[v_claim], NULL);
    PERFORM pg_notify('errand', 'event');
END $$;
