-- How runs are made, and how they enter the queue.

-- Queues runs that are in no other state, for their `run_at`.
CREATE OR REPLACE FUNCTION queue_add(p_runs bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
    SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO queue (run, run_at, lane, priority, bytes, is_deferred, is_ordered, is_suspect,
        is_awaited, is_called, key, lock_key, needs)
    SELECT id, run_at, lane, priority,
        octet_length(inputs) + coalesce(octet_length(payload), 0)
            + coalesce(octet_length(progress), 0),
        -- An ordered run that is tried again keeps its place, and so holds up its key.
        CASE WHEN started_at IS NULL THEN not_before IS NOT NULL ELSE NOT is_ordered END,
        is_ordered, suspicion > 0, is_awaited, depth > 0, coalesce(key, ''), lock_key, needs
    FROM run_data WHERE id = ANY (p_runs);
END $$;

-- Makes runs, and gives a row for each, in order. One that is not new repeats the idempotency key
-- of the run `id`, or with no id, has a singleton that is in use. Unless p_are_queued, the caller
-- must queue or claim the new ones.
CREATE OR REPLACE FUNCTION runs_insert(p_runs new_run[], p_are_queued boolean = true)
RETURNS TABLE (id bigint, is_new boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    v record;
BEGIN
    -- The event with the later `delivered_at` wins, so that is drawn in the batch's order.
    -- Inserting in the order of the keys keeps two batches with the same keys from deadlocking.
    WITH new AS MATERIALIZED (
        SELECT coalesce(r.id, nextval('runs_id_seq')) AS new_id, logical_now() AS delivered_at, r.*,
            -- With both, it is a delay that began earlier, and the clock may have gone back since.
            coalesce(least(r.run_at, now() + delay_seconds * interval '1 s'),
                now() + debounce_seconds * interval '1 s') AS not_before
        FROM unnest(p_runs) WITH ORDINALITY r
    ), inserted AS (
        INSERT INTO run_data (id, delivered_at, lane, version, priority, actor, parent, inputs,
            payload, idempotency_key, singleton, lock_key, needs, depth, trace, kind, is_awaited,
            error, key, is_ordered, run_at, not_before, has_fixed_time, debounce_until)
        SELECT new_id, delivered_at, lane, version, priority, actor, parent, inputs, payload,
            idempotency_key, singleton, lock_key, needs, depth, trace, kind, is_awaited, error, key,
            is_ordered, greatest(now(), not_before), not_before,
            run_at IS NOT NULL AND delay_seconds IS NULL,
            now() + max_wait_seconds * interval '1 s'
        FROM new ORDER BY lane, idempotency_key COLLATE "C", ordinality
        ON CONFLICT DO NOTHING RETURNING id
    ), made AS (
        SELECT CASE WHEN new_id IN (TABLE inserted) THEN new_id END AS id, lane, state, is_attended,
            error
        FROM new
    ), asked AS (
        INSERT INTO approvals (run, lane, is_attended)
        SELECT id, lane, is_attended FROM made WHERE id IS NOT NULL AND state = 'awaiting_approval'
    )
    SELECT array_agg(id) AS ids, count(*) - count(id) AS repeats,
        array_agg(id) FILTER (WHERE state = 'queued') AS queued,
        array_agg(id) FILTER (WHERE error IS NOT NULL) AS refused
    INTO v FROM made;
    IF p_are_queued THEN
        PERFORM queue_add(v.queued);
    END IF;
    IF v.refused IS NOT NULL THEN
        PERFORM runs_stop(v.refused, 'failed', NULL);
    END IF;
    IF v.repeats = 0 THEN
        RETURN QUERY SELECT unnest(v.ids), true;
        RETURN;
    END IF;
    -- A statement of its own, to see a run that was committed while the insert waited.
    RETURN QUERY
    SELECT coalesce(made, (
        SELECT id FROM run_data
        WHERE (lane, idempotency_key) = (r.lane, r.idempotency_key) AND r.singleton IS NULL
    ), (SELECT id FROM run_data WHERE id = r.id)), made IS NOT NULL
    FROM (SELECT unnest(v.ids) AS made, unnest(p_runs) AS run) pairs, LATERAL (SELECT (run).*) r;
END $$;

-- `runs_insert` for a batch with debounced runs. One that is merged counts as new, under the id of
-- the run that took it in.
CREATE OR REPLACE FUNCTION runs_insert_debounced(p_runs new_run[])
RETURNS TABLE (id bigint, is_new boolean) LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    v new_run;
    v_overtaken boolean[];
    v_place integer := 0;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('errand debounce'), lane)
    FROM (SELECT DISTINCT lane FROM unnest(p_runs) ORDER BY lane) lanes;
    v_overtaken := runs_overtaken(p_runs);
    FOREACH v IN ARRAY p_runs LOOP
        v_place := v_place + 1;
        id := coalesce(
            (SELECT id FROM run_data WHERE (lane, idempotency_key) = (v.lane, v.idempotency_key)
                AND v.singleton IS NULL),
            (SELECT run FROM merged_runs
                WHERE (lane, idempotency_key) = (v.lane, v.idempotency_key)));
        is_new := id IS NULL;
        IF is_new AND v.debounce_seconds IS NOT NULL AND v.state = 'queued' AND v.error IS NULL THEN
            id := run_merge(v, v_overtaken[v_place]);
        END IF;
        IF id IS NULL THEN
            SELECT * INTO id, is_new FROM runs_insert(ARRAY[v]);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- For each of p_runs, whether a later one of them will be merged into the same run. Its inputs then
-- need not be written, and each write of one row makes the next in that transaction slower.
CREATE OR REPLACE FUNCTION runs_overtaken(p_runs new_run[]) RETURNS boolean[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        SELECT coalesce(ordinality < max(ordinality) FILTER (WHERE is_merged)
            OVER (PARTITION BY lane, priority, key, kind, actor), false)
        FROM (
            SELECT ordinality, lane, priority, key, kind, actor,
                debounce_seconds IS NOT NULL AND state = 'queued' AND error IS NULL
                AND (idempotency_key IS NULL
                    OR ordinality = min(ordinality) OVER (PARTITION BY lane, idempotency_key)
                    AND coalesce(
                        (SELECT id FROM run_data
                            WHERE (lane, idempotency_key) = (r.lane, r.idempotency_key)),
                        (SELECT run FROM merged_runs
                            WHERE (lane, idempotency_key) = (r.lane, r.idempotency_key))
                    ) IS NULL) AS is_merged
            FROM unnest(p_runs) WITH ORDINALITY r
        ) judged ORDER BY ordinality);
END $$;

-- Gives a new run's inputs and payload to one that waits with its key, and puts that off. It
-- returns null if there is none; one that has started may have missed the event.
CREATE OR REPLACE FUNCTION run_merge(p new_run, p_is_overtaken boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    SELECT q.run, least(d.debounce_until, now() + p.debounce_seconds * interval '1 s') AS run_at
    INTO v FROM queue q, LATERAL (
        SELECT debounce_until FROM run_data WHERE id = q.run AND debounce_until IS NOT NULL
            AND attempts = 0 AND started_at IS NULL AND approved_until IS NULL AND kind = p.kind
            AND (kind <> 'agent' OR actor = p.actor)
        LIMIT 1
    ) d
    WHERE (q.lane, q.priority, q.key) = (p.lane, p.priority, p.key) AND q.sort_at > '-infinity'
        AND NOT q.is_awaited
    ORDER BY q.sort_at DESC LIMIT 1 FOR UPDATE OF q;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF NOT p_is_overtaken THEN
        UPDATE queue SET run_at = v.run_at, lock_key = p.lock_key, needs = p.needs,
            bytes = octet_length(p.inputs) + coalesce(octet_length(p.payload), 0)
        WHERE run = v.run;
        UPDATE run_data SET version = p.version, inputs = p.inputs, payload = p.payload,
            lock_key = p.lock_key, needs = p.needs, delivered_at = logical_now()
        WHERE id = v.run;
    END IF;
    IF p.id IS NOT NULL THEN
        -- Its id has been handed out already, so it must be found.
        PERFORM runs_stop(ARRAY(SELECT id FROM runs_insert(ARRAY[p])), 'cancelled',
            format('it was merged into run %s by `queue.debounce`', v.run));
    ELSIF p.idempotency_key IS NOT NULL THEN
        INSERT INTO merged_runs VALUES (p.lane, p.idempotency_key, v.run);
    END IF;
    RETURN v.run;
END $$;
