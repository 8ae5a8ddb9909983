-- How a run saves its progress in mid-attempt, and how a later attempt goes on from it.

-- Whether the claim holds, asked before a change to the run's staging. The lock lasts until that
-- change commits, so the last statement of a stopped attempt cannot land after the next has begun.
CREATE OR REPLACE FUNCTION staging_lock(p_run bigint, p_claim uuid) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('errand staging'), hashint8(p_run));
    RETURN claim_holds(p_run, p_claim);
END $$;

-- Saves progress that covers a pass's first p_batches. Returns false if the claim is lost.
CREATE OR REPLACE FUNCTION progress_save(
    p_run bigint, p_claim uuid, p_pass uuid, p_batches integer, p_progress bytea
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_advanced boolean;
BEGIN
    IF NOT (staging_lock(p_run, p_claim) AND claim_lock(p_run, p_claim)) THEN
        RETURN false;
    END IF;
    IF (SELECT count(*) FROM staged_batches WHERE (run, pass) = (p_run, p_pass)) <> p_batches THEN
        RAISE EXCEPTION 'what the run had staged was lost in a crash of Postgres'
            USING ERRCODE = 'ER001';
    END IF;
    WITH moved AS (DELETE FROM ONLY staged_batches WHERE (run, pass) = (p_run, p_pass) RETURNING *)
    INSERT INTO saved_batches TABLE moved;
    -- A run that gets further is not what killed its earlier workers.
    v_advanced := FOUND OR EXISTS (
        SELECT FROM saved_batches
        WHERE (run, pass, number) = (p_run, p_pass, p_batches - 1) AND early_base IS NOT NULL
    ) AND NOT EXISTS (SELECT FROM saved_progress WHERE (run, pass) = (p_run, p_pass));
    WITH held AS (
        UPDATE run_data SET progress = p_progress,
            suspicion = CASE WHEN v_advanced THEN 0 ELSE suspicion END
        WHERE id = p_run RETURNING lock_key
    )
    INSERT INTO saved_progress (run, lock_key, pass, saved_at, progress)
    SELECT p_run, lock_key, p_pass, logical_now(), p_progress FROM held
    ON CONFLICT (run) DO UPDATE SET lock_key = excluded.lock_key, pass = excluded.pass,
        saved_at = excluded.saved_at, progress = excluded.progress;
    RETURN FOUND;
END $$;

-- Drops what a pass staged after its progress was saved, and returns whether the rest is all there.
CREATE OR REPLACE FUNCTION progress_resume(
    p_run bigint, p_claim uuid, p_pass uuid, p_batches integer, p_last_item bigint
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF NOT staging_lock(p_run, p_claim) THEN
        RETURN false;
    END IF;
    DELETE FROM staged_batches WHERE (run, pass) = (p_run, p_pass) AND number >= p_batches;
    DELETE FROM staged_items WHERE (run, pass) = (p_run, p_pass) AND number > p_last_item;
    -- A save whose reply never came may be ahead of the progress that is resumed.
    UPDATE saved_progress SET pass = p_pass, progress = r.progress, covers_writes = false
    FROM run_data r WHERE r.id = p_run AND run = p_run;
    RETURN (SELECT count(*) FROM staged_batches WHERE (run, pass) = (p_run, p_pass)) = p_batches;
END $$;

-- Gives a run that is tried again the progress that it last saved, unless that is gone. Records
-- that have been written since are dropped from its batches, unless versions can decide.
CREATE OR REPLACE FUNCTION progress_recall(p_run bigint, p_claim uuid) RETURNS bytea
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v saved_progress;
    v_batch record;
    v_newer text[];
BEGIN
    IF NOT staging_lock(p_run, p_claim) THEN
        RETURN NULL;
    END IF;
    SELECT * INTO v FROM saved_progress WHERE run = p_run;
    PERFORM staged_check_early(p_run, v.pass);
    FOR v_batch IN
        SELECT b.number, b.keys, b.versions, c.id AS collection
        FROM saved_batches b, run_data r JOIN lanes l ON l.id = r.lane, collections c
        WHERE (b.run, b.pass, r.id) = (p_run, v.pass, p_run) AND b.early_base IS NULL
            AND (c.connector, c.instance, c.dataset, c.partition)
                = (l.connector, l.instance, b.dataset, b.partition)
            -- A file that is replaced would lose the record altogether.
            AND NOT EXISTS (
                SELECT FROM saved_batches WHERE (run, pass) = (p_run, v.pass) AND cleared <> '{}')
    LOOP
        v_newer := ARRAY(
            SELECT c.key FROM unnest(v_batch.keys, v_batch.versions) c (key, version), LATERAL (
                SELECT r.as_of, r.version FROM records r
                WHERE r.collection = v_batch.collection AND r.key = c.key LIMIT 1
            ) old WHERE old.as_of > v.saved_at AND (c.version <> old.version) IS NOT TRUE);
        UPDATE saved_batches b SET (keys, versions, files, bodies) = (
            SELECT coalesce(array_agg(key ORDER BY n), '{}'),
                coalesce(array_agg(version ORDER BY n), '{}'),
                coalesce(array_agg(file ORDER BY n), '{}'),
                coalesce(array_agg(body ORDER BY n), '{}')
            FROM unnest(b.keys, b.versions, b.files, b.bodies)
                WITH ORDINALITY c (key, version, file, body, n)
            WHERE (key = ANY (v_newer)) IS NOT TRUE
        ) WHERE (run, pass, number) = (p_run, v.pass, v_batch.number) AND v_newer <> '{}';
    END LOOP;
    UPDATE run_data SET progress = v.progress WHERE id = p_run AND claim_lock(p_run, p_claim);
    RETURN v.progress;
END $$;
