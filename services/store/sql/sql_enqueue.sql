-- Runs that an application queues from SQL. Inputs and approval are judged in Rust, so `enqueue`
-- only writes a submission, which `queue/submissions.rs` turns into a run once it is committed.

-- The only function that is for others to call, so its arguments never change, and an upgrade
-- replaces it in place. It runs in a transaction that may last for hours: it must not write to the
-- audit log, or keep a lock on anything but its own two tables.
--
-- `inputs` is polymorphic because Postgres does not convert jsonb or text to json by itself, and
-- jsonb would reorder keys.
CREATE OR REPLACE FUNCTION enqueue(
    skill text, inputs anycompatible DEFAULT '{}'::text, run_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL, priority bigint DEFAULT 0, idempotency_key text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, errand, pg_temp SET enable_seqscan = off AS $$
DECLARE
    v_name text[] := regexp_match(skill, '^([^@/]+)(?:@([^/]+))?/([^_].*)$');
    v_due timestamptz := coalesce(run_at, clock_timestamp() + delay);
    v_key text := nullif(idempotency_key, '');
    v_inputs text;
    v_lane integer;
    v_problem text;
    v_id bigint;
BEGIN
    -- Before the cast, which for a type of the caller's own would run its code with our rights.
    IF pg_typeof(inputs) <> ALL ('{json,jsonb,text,varchar}'::regtype[]) THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'errand.enqueue: `inputs` must be json, jsonb or text, not %s; use to_json()',
            pg_typeof(inputs));
    END IF;
    v_inputs := coalesce(inputs::text, '{}');
    v_problem := CASE
        WHEN octet_length(v_inputs) > 25 << 20 THEN '`inputs` is larger than the limit of 25 MiB'
        WHEN json_typeof(v_inputs::json) <> 'object'
            THEN '`inputs` must be a JSON object, such as {"n": 1}'
        WHEN v_name IS NULL THEN 'write `skill` as CONNECTOR/SKILL, such as git/sync-commits'
        WHEN run_at IS NOT NULL AND delay IS NOT NULL THEN 'give `run_at` or `delay`, not both'
        WHEN delay < '0' THEN '`delay` must not be negative'
        WHEN v_due > clock_timestamp() + interval '8784 h'
            THEN '`run_at` or `delay` must be at most 366 days ahead'
        WHEN priority NOT BETWEEN -1000 AND 1000 THEN '`priority` must be from -1000 to 1000'
    END;
    IF v_problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'errand.enqueue: ' || v_problem;
    END IF;
    BEGIN
        SELECT l.id INTO v_lane FROM lanes l
        JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) AND s.active
        JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
        WHERE (l.connector, l.instance, l.skill) = (v_name[1], coalesce(v_name[2], ''), v_name[3]);
        -- Rolling the block back frees its locks on these tables, which would hold up a migration.
        RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
    END;
    IF v_lane IS NULL THEN
        RAISE undefined_object USING MESSAGE = format(
            'errand.enqueue: there is no skill %s; `errand skills` lists them', left(skill, 200));
    END IF;

    v_id := nextval('runs_id_seq');
    -- A digest, since a key of any length must fit in the index.
    v_key := encode(sha256(convert_to(v_key, 'UTF8')), 'base64');
    WHILE v_key IS NOT NULL LOOP
        INSERT INTO submission_keys VALUES (v_id, v_lane, v_key) ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        DECLARE
            v_first bigint := (SELECT run FROM submission_keys WHERE (lane, key) = (v_lane, v_key));
        BEGIN
            -- Its run may just have been pruned.
            IF v_first IS NOT NULL THEN
                RETURN v_first;
            END IF;
        END;
    END LOOP;
    INSERT INTO submissions (id, run_at, delay_seconds, lane, priority, actor, inputs) VALUES (
        v_id, CASE WHEN v_due > clock_timestamp() THEN v_due END,
        CASE WHEN delay > '0' THEN extract(epoch FROM now() + delay - now()) END,
        v_lane, coalesce(priority, 0),
        'sql:' || coalesce(nullif(current_setting('role'), 'none'), session_user), v_inputs);
    PERFORM pg_notify('errand', 'submitted');
    RETURN v_id;
END $$;

-- The first submissions, within p_most and about p_bytes, and the snapshot that they were read in.
--
-- While any old transaction is open, deleted rows stay in the index, so the search does not begin
-- at its start. The caller has dealt with all below p_from that p_seen could see, so it begins
-- there, or at the lowest that has been committed since.
CREATE OR REPLACE FUNCTION submissions_next(
    p_from bigint, p_seen pg_snapshot, p_most integer, p_bytes integer
) RETURNS TABLE (
    id bigint, run_at timestamptz, delay_seconds float8, lane integer, priority integer,
    is_restored boolean, actor text, inputs text, seen pg_snapshot
) LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off AS $$
    SELECT id, run_at, delay_seconds, lane, priority, is_restored, actor, inputs,
        (SELECT pg_current_snapshot())
    FROM (
        SELECT *, sum(octet_length(inputs)) OVER (ORDER BY id) - octet_length(inputs) AS before
        FROM submissions WHERE id >= least(p_from,
            (SELECT min(id + 0) FROM submissions WHERE xact >= pg_snapshot_xmax(p_seen)),
            (SELECT min(id + 0) FROM submissions
                WHERE xact = ANY (ARRAY(SELECT pg_snapshot_xip(p_seen)))))
        ORDER BY id LIMIT p_most
    ) first WHERE before < p_bytes
$$;

-- Deletes those of these submissions that are still there, and returns their ids. Locking in order
-- makes a second process wait for the first, and so keeps the runs in order.
CREATE OR REPLACE FUNCTION submissions_take(p_ids bigint[])
RETURNS SETOF bigint LANGUAGE sql SET enable_seqscan = off AS $$
    DELETE FROM submissions WHERE id = ANY (ARRAY(
        SELECT id FROM submissions WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE
    )) RETURNING id
$$;

-- Trigger on `run_data`: a key can be used again once its run is gone.
CREATE OR REPLACE FUNCTION submission_keys_forget()
RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM submission_keys WHERE run = ANY (ARRAY(SELECT id FROM deleted));
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER run_data_forget_keys
    AFTER DELETE ON run_data REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT
    EXECUTE FUNCTION submission_keys_forget();
