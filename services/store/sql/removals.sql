-- How a snapshot or a `replace` output removes records.
--
-- A removal that would leave less than half of a large set is held, until a later listing agrees or
-- the operator confirms it.

-- Removes what a complete listing did not contain, unless that is held or the listing is outdated.
CREATE OR REPLACE FUNCTION staged_prune(
    p_collection integer, p_inputs text, p_run bigint, p_pass uuid, p_order write_order,
    p_spared integer[],
    OUT removed bigint, OUT rewritten integer[], OUT is_applied boolean
) LANGUAGE plpgsql SET enable_hashagg = off AS $$
DECLARE
    v collections;
    v_removal held_removals;
    v_unseen text[];
BEGIN
    SELECT 0, false INTO removed, is_applied;
    SELECT * INTO v FROM collections WHERE id = p_collection;
    IF listing_is_outdated(p_order, v.listed_at) THEN
        RETURN;
    END IF;
    SELECT v.connector, v.instance, p_run, p_order.as_of, p_collection,
        v.dataset || coalesce(' (' || nullif(v.partition, '') || ')', ''), 'records', count(file)
    INTO v_removal.connector, v_removal.instance, v_removal.run, v_removal.as_of,
        v_removal.collection, v_removal.subject, v_removal.unit, v_removal.stored
    FROM records WHERE collection = p_collection AND as_of <= p_order.as_of;
    v_removal.listed := 0;
    IF v_removal.stored > 0 THEN
        SELECT count(DISTINCT key COLLATE "C") + count(*) FILTER (WHERE key IS NULL)
        INTO v_removal.listed FROM staged_batches b, unnest(b.keys) key
        WHERE (b.run, b.pass, b.dataset, b.partition) = (p_run, p_pass, v.dataset, v.partition);
        v_unseen := ARRAY(
            SELECT key FROM records
            WHERE collection = p_collection AND file IS NOT NULL AND as_of <= p_order.as_of
            EXCEPT
            SELECT unnest(b.keys) FROM staged_batches b
            WHERE (b.run, b.pass, b.dataset, b.partition)
                = (p_run, p_pass, v.dataset, v.partition));
    END IF;
    -- A listing of one account says nothing of another's records, however few they are.
    IF v.listed_with <> p_inputs AND v_unseen <> '{}' THEN
        v_removal.other_inputs := p_inputs;
        SELECT v_removal.stored - count(*) - cardinality(array_remove(v_unseen, NULL))
        INTO v_removal.listed FROM records WHERE collection = p_collection AND key IS NULL;
    END IF;
    UPDATE collections SET listed_at = p_order.as_of,
        listed_with = CASE WHEN v_removal.other_inputs IS NULL THEN p_inputs ELSE '' END
    WHERE id = p_collection;
    is_applied := NOT removal_hold(v_removal);
    IF is_applied AND v_removal.stored > 0 THEN
        SELECT * INTO removed, rewritten
        FROM records_prune(p_collection, v_unseen, p_order.as_of, p_spared);
    END IF;
END $$;

-- Removes the records that have these keys or none, outside the spared files. Those that another
-- run wrote after the listing began stay, because the listing could not have seen them.
CREATE OR REPLACE FUNCTION records_prune(
    p_collection integer, p_unseen text[], p_began timestamptz, p_spared integer[],
    OUT removed bigint, OUT rewritten integer[]
) LANGUAGE sql AS $$
    WITH keyed AS MATERIALIZED (
        SELECT key, file FROM records
        WHERE collection = p_collection AND key = ANY (p_unseen) AND as_of < p_began
            AND file IS NOT NULL AND file <> ALL (p_spared)
    ), marked AS (
        -- The key stays, so that a delivery that is older than the listing cannot bring it back.
        UPDATE records SET file = NULL, body = NULL, as_of = p_began
        WHERE collection = p_collection AND key = ANY (ARRAY(SELECT key FROM keyed))
    ), forgotten AS (
        DELETE FROM records
        WHERE collection = p_collection AND file IS NULL AND as_of < p_began - interval '30 days'
    ), keyless AS (
        DELETE FROM records
        WHERE collection = p_collection AND key IS NULL AND as_of <= p_began
            AND file <> ALL (p_spared)
        RETURNING file
    )
    SELECT count(*), array_agg(DISTINCT file)
    FROM (SELECT file FROM keyed UNION ALL TABLE keyless) gone;
$$;

-- Sorts the files that a pass replaces: those that are replaced, those whose removal is held, and
-- those that a later pass has replaced already.
CREATE OR REPLACE FUNCTION staged_check_files(
    p_connector text, p_instance text, p_run bigint, p_pass uuid, p_order write_order,
    OUT replaced integer[], OUT held integer[], OUT outdated integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    v_new record;
    v_file files;
    v_removal held_removals;
BEGIN
    SELECT '{}', '{}', '{}' INTO replaced, held, outdated;
    IF NOT EXISTS (
        SELECT FROM staged_batches WHERE (run, pass) = (p_run, p_pass) AND cleared <> '{}'
    ) THEN
        RETURN;
    END IF;
    FOR v_new IN
        SELECT path, sum(record_count) AS record_count, sum(bytes) AS bytes FROM (
            SELECT b.paths[w.file] AS path, b.number, w.record_count, w.bytes,
                max(b.number) FILTER (WHERE w.clears) OVER (PARTITION BY b.paths[w.file]) AS since
            FROM staged_batches b, LATERAL (
                SELECT unnest(b.cleared), true, 0, 0
                UNION ALL SELECT f, false, count(*), 0 FROM unnest(b.files) f GROUP BY f
                UNION ALL SELECT b.document_file, false, 0, octet_length(b.document)
            ) w (file, clears, record_count, bytes)
            WHERE (b.run, b.pass) = (p_run, p_pass) AND w.file IS NOT NULL
        ) writes WHERE number >= since GROUP BY path
    LOOP
        v_removal.file := file_id(p_connector, p_instance, v_new.path);
        SELECT * INTO v_file FROM files WHERE id = v_removal.file;
        IF listing_is_outdated(p_order, v_file.replaced_at) THEN
            outdated := outdated || v_file.id;
            CONTINUE;
        END IF;
        UPDATE files SET replaced_at = p_order.as_of WHERE id = v_file.id;
        SELECT p_connector, p_instance, p_run, p_order.as_of, v_file.path,
            'records', count(*), v_new.record_count
        INTO v_removal.connector, v_removal.instance, v_removal.run, v_removal.as_of,
            v_removal.subject, v_removal.unit, v_removal.stored, v_removal.listed
        FROM records WHERE file = v_file.id;
        -- Only data files are protected: text and images may well shrink.
        IF v_removal.stored + v_removal.listed = 0
            AND v_file.path ~* '\.(json|jsonl|ndjson|csv|tsv)$'
        THEN
            SELECT 'bytes', coalesce(sum(octet_length(content)), 0), v_new.bytes
            INTO v_removal.unit, v_removal.stored, v_removal.listed
            FROM file_parts WHERE file = v_file.id;
        END IF;
        IF removal_hold(v_removal) THEN
            held := held || v_file.id;
        ELSE
            replaced := replaced || v_file.id;
        END IF;
    END LOOP;
END $$;

-- Returns a batch without the rows that must not be written while the old content stays, and saves
-- in `held_rows` what confirming the removal will need. `p_is_unpruned` means that the snapshot of
-- its collection was not applied.
CREATE OR REPLACE FUNCTION staged_withhold(
    p_batch staged_batches, p_collection integer, p_is_unpruned boolean, p_files integer[],
    p_position bigint, p_replaced integer[], p_held integer[], p_outdated integer[]
) RETURNS staged_batches LANGUAGE plpgsql AS $$
DECLARE
    v_kept integer[] := p_held || p_outdated;
    v_document integer := p_files[p_batch.document_file];
BEGIN
    DELETE FROM held_rows WHERE removal = ANY (ARRAY(
        SELECT id FROM held_removals WHERE run = p_batch.run
            AND file = ANY (ARRAY(SELECT p_files[n] FROM unnest(p_batch.cleared) n))));
    p_batch.cleared :=
        ARRAY(SELECT n FROM unnest(p_batch.cleared) n WHERE p_files[n] <> ALL (v_kept));

    -- A record with a key is written at once, since it replaces its old self.
    INSERT INTO held_rows (removal, position, collection, file, key, body)
    SELECT h.id, p_position + c.n, p_collection, p_files[c.file], c.key,
        CASE WHEN c.key IS NULL THEN c.body END
    FROM unnest(p_batch.keys, p_batch.files, p_batch.bodies)
        WITH ORDINALITY AS c (key, file, body, n)
    JOIN held_removals h ON h.run = p_batch.run AND c.file IS NOT NULL AND (
        h.file = p_files[c.file] OR h.collection = p_collection
            AND (c.key IS NOT NULL OR p_files[c.file] <> ALL (p_replaced || v_kept)));
    SELECT coalesce(array_agg(key ORDER BY n), '{}'), coalesce(array_agg(version ORDER BY n), '{}'),
        coalesce(array_agg(file ORDER BY n), '{}'), coalesce(array_agg(body ORDER BY n), '{}')
    INTO p_batch.keys, p_batch.versions, p_batch.files, p_batch.bodies
    FROM unnest(p_batch.keys, p_batch.versions, p_batch.files, p_batch.bodies)
        WITH ORDINALITY AS c (key, version, file, body, n)
    WHERE file IS NULL OR p_files[file] <> ALL (p_outdated) AND (
        key IS NOT NULL OR p_files[file] = ANY (p_replaced)
        OR NOT p_is_unpruned AND p_files[file] <> ALL (p_held));

    IF v_document = ANY (v_kept) THEN
        INSERT INTO held_rows (removal, position, file, content)
        SELECT id, p_position + 65535, file, p_batch.document
        FROM held_removals WHERE run = p_batch.run AND file = v_document;
        p_batch.document := NULL;
    END IF;
    RETURN p_batch;
END $$;

-- Whether a listing that began later has been committed.
CREATE OR REPLACE FUNCTION listing_is_outdated(p_order write_order, p_latest timestamptz)
RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT (p_order.defers_to_newer AND p_order.as_of < p_latest) IS TRUE;
$$;

-- Holds a removal if it is too large, and returns whether it did. A listing is compared with the
-- last held one, so two that agree let the removal happen.
CREATE OR REPLACE FUNCTION removal_hold(p held_removals) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_large bigint := CASE p.unit WHEN 'records' THEN 100 ELSE 16384 END;
    v_expected bigint;
BEGIN
    DELETE FROM held_removals
    WHERE id = coalesce(
        (SELECT id FROM held_removals WHERE collection = p.collection),
        (SELECT id FROM held_removals WHERE file = p.file))
    RETURNING CASE WHEN unit = p.unit THEN listed END INTO v_expected;
    v_expected := least(v_expected, p.stored);
    IF p.other_inputs IS NULL AND (v_expected < v_large OR p.listed * 2 >= v_expected) THEN
        RETURN false;
    END IF;
    INSERT INTO held_removals (connector, instance, run, as_of, collection, file, subject, unit,
        stored, listed, other_inputs)
    VALUES (p.connector, p.instance, p.run, p.as_of, p.collection, p.file, p.subject, p.unit,
        p.stored, p.listed, p.other_inputs);
    RETURN true;
END $$;

-- The notice on a run whose removal is held.
CREATE OR REPLACE FUNCTION removal_in_words(p held_removals) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format(
        CASE WHEN p.other_inputs IS NULL THEN
            '%s has %s %s, but run %s found %s. The rest stay until a later listing agrees, '
        ELSE
            '%s has %s %s, and run %s found %s of them, but other inputs have listed it too. '
            || 'The rest stay until the skill sets `partition`, '
        END || 'or you run `errand removals confirm %4$s`.',
        p.subject, p.stored, p.unit, p.run, p.listed);
$$;

-- Confirms or dismisses a run's held removals. Returns the number of records that it removed, or
-- null if the run has none held.
CREATE OR REPLACE FUNCTION removals_settle(p_run bigint, p_confirm boolean, p_actor text)
RETURNS bigint
LANGUAGE plpgsql SET enable_hashagg = off AS $$
DECLARE
    v held_removals;
    v_done record;
    v_tally tally := ROW(0, 0, 0, '{}', false);
    v_files integer[] := '{}';
BEGIN
    PERFORM instance_lock(connector, instance) FROM held_removals WHERE run = p_run LIMIT 1;
    SELECT * INTO v FROM held_removals WHERE run = p_run LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF p_confirm THEN
        FOR v IN SELECT * FROM held_removals WHERE run = p_run LOOP
            IF v.collection IS NOT NULL THEN
                UPDATE collections SET listed_with = coalesce(v.other_inputs, listed_with)
                WHERE id = v.collection;
                SELECT * INTO v_done FROM records_prune(v.collection, ARRAY(
                    SELECT key FROM records WHERE collection = v.collection
                    EXCEPT SELECT key FROM held_rows WHERE removal = v.id
                ), v.as_of, ARRAY(
                    -- The pass has replaced these, so their records are its own.
                    SELECT id FROM files WHERE connector = v.connector AND replaced_at = v.as_of));
            ELSE
                DELETE FROM file_parts WHERE file = v.file;
                WITH gone AS (
                    DELETE FROM records r WHERE file = v.file AND as_of <= v.as_of AND (
                        key IS NULL OR (collection, key) IN (
                            SELECT collection, key FROM records WHERE file = v.file
                            EXCEPT SELECT collection, key FROM held_rows WHERE removal = v.id))
                    RETURNING 1
                )
                SELECT count(*) AS removed, ARRAY[v.file] AS rewritten INTO v_done FROM gone;
            END IF;
            v_tally.removed := v_tally.removed + v_done.removed;
            v_files := v_files || v_done.rewritten;
        END LOOP;
        WITH waiting AS (
            SELECT w.*, h.as_of FROM held_rows w JOIN held_removals h ON h.id = w.removal
            WHERE h.run = p_run AND w.key IS NULL
        ), written AS (
            INSERT INTO records (position, as_of, collection, file, body)
            SELECT position, as_of, collection, file, body FROM waiting WHERE body IS NOT NULL
        ), saved AS (
            INSERT INTO file_parts
            SELECT file, position, content FROM waiting WHERE content IS NOT NULL
        )
        SELECT count(body), v_files || array_agg(DISTINCT file) INTO v_tally.added, v_files
        FROM waiting;
        UPDATE files SET is_stale = true, generation = generation + 1,
            last_position = (SELECT nextval('batch_numbers') << 16)
        WHERE id = ANY (v_files);
        v_tally.files :=
            ARRAY(SELECT path FROM files WHERE id = ANY (v_files) ORDER BY 1 LIMIT 100);
    END IF;
    DELETE FROM held_removals WHERE run = p_run;
    INSERT INTO audit (event, actor, connector, instance, skill, run, writes)
    VALUES (CASE WHEN p_confirm THEN 'removal-confirmed' ELSE 'removal-dismissed' END, p_actor,
        v.connector, v.instance,
        (SELECT l.skill FROM run_data r JOIN lanes l ON l.id = r.lane WHERE r.id = p_run), p_run,
        CASE WHEN p_confirm THEN json_build_object('added', v_tally.added, 'updated', 0,
            'removed', v_tally.removed, 'files', v_tally.files)::text END);
    PERFORM pg_notify('errand', 'finished');
    RETURN v_tally.removed;
END $$;
