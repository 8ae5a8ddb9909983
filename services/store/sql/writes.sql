-- Commits what attempts have written, together with their outcomes or as a checkpoint.
--
-- Each write carries the claim's token, and does nothing if the run has another claim by then. A
-- pass is what an attempt stages between one commit and the next.

-- Commits a batch of attempts. p_outcomes begins with those of the runs in p_small, in their order,
-- and goes on with those of p_writes.
CREATE OR REPLACE FUNCTION runs_finish(
    p_outcomes run_outcome[], p_writes run_writes[], p_small small_writes[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_since bigint;
    v_small small_writes;
    v_outcome run_outcome;
    v_done integer := 0;
    v record;
BEGIN
    IF cardinality(p_writes) + cardinality(p_small) = 0 THEN
        RETURN runs_end(p_outcomes);
    END IF;
    v_since := nextval('batch_numbers');
    FOREACH v_small IN ARRAY p_small LOOP
        FOR v IN SELECT * FROM runs_write_small(v_small) LOOP
            v_outcome := p_outcomes[v_done + v.writer];
            v_outcome.added := v.added;
            v_outcome.updated := v.updated;
            v_outcome.removed := v.removed;
            v_outcome.files := v.files;
            v_outcome.writes := writes_json(v.added, v.updated, v.removed, v.files, NULL);
            p_outcomes[v_done + v.writer] := v_outcome;
        END LOOP;
        v_done := v_done + cardinality(v_small.runs);
    END LOOP;
    FOR n IN 1..cardinality(p_writes) LOOP
        v := runs_write(p_writes[n], true);
        v_outcome := p_outcomes[v_done + n];
        v_outcome.added := v.added;
        v_outcome.updated := v.updated;
        v_outcome.removed := v.removed;
        v_outcome.files := v.files;
        v_outcome.writes := writes_json(v.added, v.updated, v.removed, v.files, v.held);
        p_outcomes[v_done + n] := v_outcome;
    END LOOP;
    PERFORM changes_publish(v_since);
    RETURN runs_end(p_outcomes);
END $$;

-- A pass's counts, for its audit entry. Null if it had nothing to write.
CREATE OR REPLACE FUNCTION writes_json(
    p_added bigint, p_updated bigint, p_removed bigint, p_files text[], p_held bigint
) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT '{"added":' || p_added::text || ',"updated":' || p_updated::text || ',"removed":'
        || p_removed::text || ',"files":' || array_to_json(p_files)::text
        || coalesce(',"held":' || p_held::text, '') || '}';
$$;

-- Whether a pass of this source is part of a first or a full sync. That lasts, through checkpoints
-- and failed runs, until a pass is the last of its run.
CREATE OR REPLACE FUNCTION source_backfills(
    p_connector text, p_instance text, p_source text, p_is_resync boolean, p_is_last boolean
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF p_is_resync THEN
        DELETE FROM synced_sources
        WHERE (connector, instance, source) = (p_connector, p_instance, p_source);
    ELSIF EXISTS (
        SELECT FROM synced_sources
        WHERE (connector, instance, source) = (p_connector, p_instance, p_source)
    ) THEN
        RETURN false;
    END IF;
    INSERT INTO synced_sources SELECT p_connector, p_instance, p_source WHERE p_is_last
    ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- Applies the records that came with their runs' outcomes, all at once. Returns the counts of each
-- run whose claim holds.
CREATE OR REPLACE FUNCTION runs_write_small(p small_writes)
RETURNS TABLE (writer integer, added bigint, updated bigint, removed bigint, files text[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
    SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_resumed bigint[];
    v_lock_keys text[];
    v_held integer[];
    v_collection integer;
    v_files integer[];
    v_base bigint;
    v_is_backfill boolean := false;
    v_now integer[];
    v_batch record;
    v_done record;
BEGIN
    SELECT array_agg(id) FILTER (WHERE has_progress),
        array_agg(lock_key) FILTER (WHERE lock_key IS NOT NULL)
    INTO v_resumed, v_lock_keys FROM (
        SELECT id, lock_key, progress IS NOT NULL AS has_progress FROM run_data
        WHERE id = ANY (p.runs) ORDER BY id FOR NO KEY UPDATE
    ) locked;
    -- As `claim_lock` does, it looks at the claims only once it has the locks.
    v_held := ARRAY(
        SELECT n FROM unnest(p.runs, p.claims) WITH ORDINALITY w (run, claim, n)
        WHERE ((run, claim) IN (
            SELECT unnest(c.runs), token FROM claims c WHERE token = ANY (p.claims))) IS TRUE);
    IF v_held = '{}' THEN
        RETURN;
    END IF;
    IF v_resumed IS NOT NULL OR v_lock_keys IS NOT NULL THEN
        PERFORM progress_outdate(p.runs[n]) FROM unnest(v_held) n;
    END IF;
    PERFORM instance_lock(p.connector, p.instance);
    v_collection := collection_id(p.connector, p.instance, p.dataset, p.partition);
    IF p.source IS NOT NULL THEN
        v_is_backfill :=
            source_backfills(p.connector, p.instance, p.source, false, true) AND NOT p.is_event;
    END IF;
    WHILE v_held <> '{}' LOOP
        -- Only the first of these runs is its source's first.
        v_now := CASE WHEN v_is_backfill THEN v_held[:1] ELSE v_held END;
        v_held := v_held[cardinality(v_now) + 1:];
        SELECT array_agg(CASE WHEN is_written THEN key END) AS keys,
            array_agg(CASE WHEN is_written THEN place END) AS places,
            array_agg(p.runs[n]) AS runs, array_agg(p.began[n]) AS began
        INTO v_batch FROM (
            SELECT *, n IN (SELECT unnest(v_now)) AS is_written
            FROM unnest(p.writers, p.keys, p.places) c (n, key, place) OFFSET 0
        ) entries;
        v_files := ARRAY(
            SELECT CASE WHEN place = ANY (v_batch.places)
                THEN file_id(p.connector, p.instance, path) END
            FROM unnest(p.paths) WITH ORDINALITY f (path, place));
        v_base := nextval('batch_numbers') << 16;
        v_done := records_apply(v_collection, v_batch.keys, p.versions, v_batch.places, p.bodies,
            v_files, v_base, v_batch.runs, v_batch.began, ROW(NULL, true, p.is_event),
            v_is_backfill);
        PERFORM files_mark(v_done.grown, v_done.rewritten, v_base + 65535);
        RETURN QUERY
        SELECT max(n), count(*) FILTER (WHERE kind = 1), count(*) FILTER (WHERE kind = 2),
            count(*) FILTER (WHERE kind = 3),
            (array_remove(array_agg(DISTINCT path), NULL))[:100]
        FROM (
            SELECT p.runs[n], n, 0, instance_path(p.instance, p.paths[place]) COLLATE "C"
            FROM unnest(p.writers, p.places) c (n, place) WHERE n IN (SELECT unnest(v_now))
            UNION ALL SELECT unnest(v_done.added), NULL, 1, NULL
            UNION ALL SELECT unnest(v_done.updated), NULL, 2, NULL
            UNION ALL SELECT unnest(v_done.removed), NULL, 3, NULL
            UNION ALL SELECT run, NULL, 0, (SELECT f.path FROM files f WHERE f.id = file)
            FROM unnest(v_done.left_by, v_done.left_files) l (run, file)
        ) done (run, n, kind, path) GROUP BY run;
        v_is_backfill := false;
    END LOOP;
END $$;

-- A commit outdates its run's own progress, and that of a failed run with the same lock.
CREATE OR REPLACE FUNCTION progress_outdate(p_run bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    SELECT lock_key, progress IS NOT NULL AS has_progress INTO v FROM run_data WHERE id = p_run;
    IF v.has_progress THEN
        DELETE FROM saved_progress WHERE run = p_run;
    END IF;
    IF v.lock_key IS NOT NULL THEN
        DELETE FROM saved_progress WHERE lock_key = v.lock_key;
    END IF;
END $$;

-- Applies a pass and saves its cursor. Its counts are null if the claim is lost, or if it ends a
-- sync that found nothing.
CREATE OR REPLACE FUNCTION runs_write(
    p run_writes, p_is_last boolean,
    OUT added bigint, OUT updated bigint, OUT removed bigint, OUT files text[], OUT held bigint
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_lane lanes;
    v_tally tally;
    v_is_backfill boolean := false;
BEGIN
    IF NOT claim_lock(p.run, p.claim) THEN
        RETURN;
    END IF;
    SELECT * INTO v_lane FROM lanes WHERE id = (SELECT lane FROM run_data WHERE id = p.run);
    PERFORM instance_lock(v_lane.connector, v_lane.instance);
    IF p.source IS NOT NULL THEN
        v_is_backfill := source_backfills(v_lane.connector, v_lane.instance, p.source, p.is_resync,
            p_is_last) AND NOT p.is_event;
    END IF;
    IF p_is_last AND p.batches = 0 AND p.cursor_name IS NULL AND p.snapshots = '{}' THEN
        RETURN;
    END IF;
    PERFORM progress_outdate(p.run);
    IF (SELECT count(*) FROM staged_batches WHERE (run, pass) = (p.run, p.pass)) <> p.batches THEN
        RAISE EXCEPTION 'what the run had staged was lost in a crash of Postgres'
            USING ERRCODE = 'ER001';
    END IF;
    v_tally := staged_apply(v_lane.connector, v_lane.instance, p.run, p.pass, p.snapshots,
        ROW(p.began, p.cursor_name IS NULL, p.is_event), v_is_backfill);
    SELECT v_tally.added, v_tally.updated, v_tally.removed, v_tally.files
    INTO added, updated, removed, files;
    IF v_tally.is_held THEN
        -- The cursor stays, so that the next run makes the same listing again.
        UPDATE run_data d SET (held, notices) = (
            -- A record can be held both in its file and in its collection.
            SELECT count(*) FILTER (WHERE h.unit = 'bytes') + coalesce(greatest(
                    sum(h.stored - h.listed) FILTER (WHERE h.file IS NULL),
                    sum(h.stored - h.listed)
                        FILTER (WHERE h.collection IS NULL AND h.unit <> 'bytes')
                ), 0),
                notices || (array_agg(removal_in_words(h) ORDER BY h.id))[:10]
            FROM held_removals h WHERE h.run = p.run
        ) WHERE id = p.run RETURNING d.held INTO held;
    ELSIF p.cursor_value IS NOT NULL THEN
        INSERT INTO cursors (connector, instance, name, value, sealed)
        VALUES (v_lane.connector, v_lane.instance, p.cursor_name, p.cursor_value, p.cursor_sealed)
        ON CONFLICT (connector, instance, name) DO UPDATE
        SET value = excluded.value, sealed = excluded.sealed, updated_at = now();
    ELSE
        DELETE FROM cursors
        WHERE (connector, instance, name) = (v_lane.connector, v_lane.instance, p.cursor_name);
    END IF;
END $$;

-- `runs_checkpoint`, made safe to send again when its reply was lost.
CREATE OR REPLACE FUNCTION runs_checkpoint_once(p run_writes, p_detail text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF NOT claim_lock(p.run, p.claim) THEN
        RETURN false;
    END IF;
    UPDATE run_data SET checkpointed_pass = p.pass, suspicion = 0
    WHERE id = p.run AND checkpointed_pass IS DISTINCT FROM p.pass;
    RETURN NOT FOUND OR runs_checkpoint(p, p_detail);
END $$;

-- Commits a pass in mid-run. Returns false if the claim is lost.
CREATE OR REPLACE FUNCTION runs_checkpoint(p run_writes, p_detail text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_since bigint := nextval('batch_numbers');
    v record := runs_write(p, false);
BEGIN
    IF v.added IS NULL THEN
        RETURN false;
    END IF;
    UPDATE run_data SET added = added + v.added, updated = updated + v.updated,
        removed = removed + v.removed, progress = NULL,
        files = ARRAY(SELECT unnest(files) UNION SELECT unnest(v.files) ORDER BY 1 LIMIT 100)
    WHERE id = p.run;
    PERFORM changes_publish(v_since);
    INSERT INTO audit (event, actor, connector, instance, skill, version, run, detail, writes)
    SELECT 'checkpoint', r.actor, l.connector, l.instance, l.skill, r.version, r.id, p_detail,
        writes_json(v.added, v.updated, v.removed, v.files, v.held)
    FROM run_data r JOIN lanes l ON l.id = r.lane WHERE r.id = p.run;
    PERFORM pg_notify('errand', 'finished');
    RETURN true;
END $$;
