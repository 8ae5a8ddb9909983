-- Commits what attempts have written, together with their outcomes or as a checkpoint.
--
-- Each write carries the claim's token, and does nothing if the run has another claim by then. A
-- pass is what an attempt stages between one commit and the next.

-- Commits a batch of attempts. p_writes has one element for each outcome, or none at all.
CREATE OR REPLACE FUNCTION runs_finish(p_outcomes run_outcome[], p_writes run_writes[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_outcome run_outcome;
BEGIN
    FOR n IN 1..cardinality(p_writes) LOOP
        v_outcome := p_outcomes[n];
        v_outcome.writes := runs_write(p_writes[n]);
        p_outcomes[n] := v_outcome;
    END LOOP;
    RETURN runs_end(p_outcomes);
END $$;

-- Applies a pass and saves its cursor. Returns its counts as JSON, or null if the claim is lost.
CREATE OR REPLACE FUNCTION runs_write(p run_writes) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_lane lanes;
    v_tally tally;
    v_held bigint;
    v_run record;
BEGIN
    IF NOT claim_lock(p.run, p.claim) THEN
        RETURN NULL;
    END IF;
    SELECT lane, lock_key, progress IS NOT NULL AS has_progress INTO v_run
    FROM run_data WHERE id = p.run;
    SELECT * INTO v_lane FROM lanes WHERE id = v_run.lane;
    -- This commit outdates the run's own progress, and that of a failed run with the same lock.
    IF v_run.has_progress THEN
        DELETE FROM saved_progress WHERE run = p.run;
    END IF;
    IF v_run.lock_key IS NOT NULL THEN
        DELETE FROM saved_progress WHERE lock_key = v_run.lock_key;
    END IF;
    IF (SELECT count(*) FROM staged_batches WHERE (run, pass) = (p.run, p.pass)) <> p.batches THEN
        RAISE EXCEPTION 'what the run had staged was lost in a crash of Postgres'
            USING ERRCODE = 'ER001';
    END IF;
    v_tally := staged_apply(v_lane.connector, v_lane.instance, p.run, p.pass, p.snapshots,
        ROW(p.began, p.cursor_name IS NULL, p.is_event));
    IF v_tally.is_held THEN
        -- The cursor stays, so that the next run makes the same listing again.
        UPDATE run_data SET (held, notices) = (
            -- A record can be held both in its file and in its collection.
            SELECT count(*) FILTER (WHERE h.unit = 'bytes') + coalesce(greatest(
                    sum(h.stored - h.listed) FILTER (WHERE h.file IS NULL),
                    sum(h.stored - h.listed)
                        FILTER (WHERE h.collection IS NULL AND h.unit <> 'bytes')
                ), 0),
                notices || (array_agg(removal_in_words(h) ORDER BY h.id))[:10]
            FROM held_removals h WHERE h.run = p.run
        ) WHERE id = p.run RETURNING held INTO v_held;
    ELSIF p.cursor_value IS NOT NULL THEN
        INSERT INTO cursors (connector, instance, name, value, sealed)
        VALUES (v_lane.connector, v_lane.instance, p.cursor_name, p.cursor_value, p.cursor_sealed)
        ON CONFLICT (connector, instance, name) DO UPDATE
        SET value = excluded.value, sealed = excluded.sealed, updated_at = now();
    ELSE
        DELETE FROM cursors
        WHERE (connector, instance, name) = (v_lane.connector, v_lane.instance, p.cursor_name);
    END IF;
    UPDATE run_data SET added = added + v_tally.added, updated = updated + v_tally.updated,
        removed = removed + v_tally.removed, progress = NULL,
        files = ARRAY(SELECT unnest(files) UNION SELECT unnest(v_tally.files) ORDER BY 1 LIMIT 100)
    WHERE id = p.run;
    RETURN json_strip_nulls(json_build_object('added', v_tally.added, 'updated', v_tally.updated,
        'removed', v_tally.removed, 'files', v_tally.files, 'held', v_held));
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
    v_writes text := runs_write(p);
BEGIN
    INSERT INTO audit (event, actor, connector, instance, skill, version, run, detail, writes)
    SELECT 'checkpoint', r.actor, l.connector, l.instance, l.skill, r.version, r.id,
        p_detail, v_writes
    FROM run_data r JOIN lanes l ON l.id = r.lane WHERE r.id = p.run AND v_writes IS NOT NULL;
    PERFORM pg_notify('errand', 'finished');
    RETURN v_writes IS NOT NULL;
END $$;
