-- How staged records reach `records` and `file_parts`, and mark their files for the mirror.
--
-- Runs commit in any order, so each write has a `write_order`:
-- - as_of: when the source said so, by the logical clock.
-- - defers_to_newer: it leaves a newer record alone, unless their versions decide. False for a pass
--   that moves a cursor, since a record that it skipped would never be fetched again.
-- - is_event: it updates `as_of` of an unchanged record too, which costs too much for a listing.

-- Moves a pass's staged batches into the store, in order. The caller holds `instance_lock`.
CREATE OR REPLACE FUNCTION staged_apply(
    p_connector text, p_instance text, p_run bigint, p_pass uuid, p_snapshots snapshot[],
    p_order write_order, p_is_backfill boolean
) RETURNS tally LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    MOST_FILES_LISTED CONSTANT integer := 100;
    v_tally tally := ROW(0, 0, 0, '{}', false);
    v_early saved_batches;
    v_batch record;
    v_done record;
    v_files integer[];
    v_file integer;
    v_bases bigint[];
    v_base bigint;
    v_grown integer[];
    v_rewritten integer[];
BEGIN
    v_early := staged_check_early(p_run, p_pass);
    IF v_early.early_base IS NOT NULL THEN
        INSERT INTO collections (id, connector, instance, dataset, partition)
        OVERRIDING SYSTEM VALUE
        VALUES (v_early.early_collection, p_connector, p_instance, v_early.dataset,
            v_early.partition);
        PERFORM file_id(p_connector, p_instance, path, id)
        FROM unnest(v_early.early_paths, v_early.early_files) early (path, id);
    END IF;
    v_grown := coalesce(v_early.early_files, '{}');
    -- A batch has fewer than 65,535 records; its document takes the last position.
    v_bases := ARRAY(
        SELECT coalesce(early_base, nextval('batch_numbers') << 16) FROM (
            SELECT early_base FROM staged_batches WHERE (run, pass) = (p_run, p_pass)
            ORDER BY number
        ) batches);
    SELECT * INTO v_tally.removed, v_rewritten, v_tally.is_held
    FROM staged_remove(p_connector, p_instance, p_run, p_pass, p_snapshots, p_order, p_is_backfill,
        v_bases, v_early);

    FOR v_batch IN
        SELECT * FROM staged_batches WHERE (run, pass) = (p_run, p_pass) ORDER BY number
    LOOP
        v_base := v_bases[v_batch.number + 1];
        v_files := ARRAY(
            SELECT file_id(p_connector, p_instance, path) FROM unnest(v_batch.paths) path);
        -- Adding an element is done in place, whereas joining two arrays copies both.
        FOREACH v_file IN ARRAY v_batch.cleared LOOP
            DELETE FROM file_parts WHERE file = v_files[v_file];
            IF FOUND THEN
                v_rewritten := v_rewritten || v_files[v_file];
            END IF;
        END LOOP;
        IF v_batch.early_base IS NOT NULL THEN
            v_tally.added := v_tally.added + cardinality(v_batch.files);
            PERFORM changes_log(v_batch.early_collection, v_base, ARRAY[p_run], p_is_backfill,
                v_batch.keys, '{}', '{}', 0);
        ELSIF v_batch.files <> '{}' THEN
            v_done := records_apply(
                collection_id(p_connector, p_instance, v_batch.dataset, v_batch.partition),
                v_batch.keys, v_batch.versions, v_batch.files, v_batch.bodies, v_files, v_base,
                ARRAY[p_run], '{}', p_order, p_is_backfill);
            v_tally.added := v_tally.added + cardinality(v_done.added);
            v_tally.updated := v_tally.updated + cardinality(v_done.updated);
            v_tally.removed := v_tally.removed + cardinality(v_done.removed);
            FOREACH v_file IN ARRAY v_done.grown LOOP
                v_grown := v_grown || v_file;
            END LOOP;
            FOREACH v_file IN ARRAY v_done.rewritten LOOP
                v_rewritten := v_rewritten || v_file;
            END LOOP;
        END IF;
        IF v_batch.document IS NOT NULL THEN
            INSERT INTO file_parts
            VALUES (v_files[v_batch.document_file], v_base + 65535, v_batch.document);
            v_grown := v_grown || v_files[v_batch.document_file];
        END IF;
        v_tally.files := ARRAY(
            SELECT unnest(v_tally.files)
            UNION SELECT instance_path(p_instance, unnest(v_batch.paths))
            ORDER BY 1 LIMIT MOST_FILES_LISTED);
        -- Deleted here, while its pages are still in memory.
        DELETE FROM staged_batches WHERE (run, pass, number) = (p_run, p_pass, v_batch.number);
    END LOOP;

    PERFORM files_mark(v_grown, v_rewritten, v_base + 65535);
    v_tally.files := ARRAY(
        SELECT unnest(v_tally.files) UNION SELECT path FROM files WHERE id = ANY (v_rewritten)
        ORDER BY 1 LIMIT MOST_FILES_LISTED);
    RETURN v_tally;
END $$;

-- Applies and logs records of one collection, no two with the same key. p_places index p_files; an
-- entry with neither a place nor a key is skipped. p_runs has each entry's run, or one for all, and
-- p_as_ofs each entry's time, or none. Returns the run of each record that it added, updated or
-- removed; the files that grew, and those that must be rewritten; and each file that a record left,
-- with that record's run.
--
-- Nothing here joins `records`: a join planned while the table was small turns quadratic.
CREATE OR REPLACE FUNCTION records_apply(
    p_collection integer, p_keys text[], p_versions text[], p_places integer[], p_bodies text[],
    p_files integer[], p_base bigint, p_runs bigint[], p_as_ofs timestamptz[], p_order write_order,
    p_is_backfill boolean, OUT added bigint[], OUT updated bigint[], OUT removed bigint[],
    OUT grown integer[], OUT rewritten integer[], OUT left_files integer[], OUT left_by bigint[]
) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_log record;
BEGIN
    WITH incoming AS MATERIALIZED (
        SELECT c.key, coalesce(c.version, old.version) AS version, c.body, c.file, c.run, c.as_of,
            c.position, old.file AS old_file, old.as_of IS NOT NULL AS is_known, change.is_change,
            change.is_change OR c.file <> old.file AS differs,
            CASE WHEN change.is_change THEN c.position ELSE old.revision END AS revision,
            CASE WHEN change.is_change AND old.body IS NOT NULL THEN old.revision END AS previous,
            CASE WHEN change.is_change THEN old.body END AS old_body
        FROM (
            SELECT key, version, body, p_files[place] AS file, p_base + n AS position,
                coalesce(p_runs[n], p_runs[1]) AS run,
                coalesce(p_as_ofs[n], p_order.as_of) AS as_of
            FROM (
                SELECT generate_series(1, cardinality(p_keys)), unnest(p_keys), unnest(p_versions),
                    unnest(p_places), unnest(p_bodies)
            ) batch (n, key, version, place, body)
            WHERE key IS NOT NULL OR place IS NOT NULL
        ) c
        LEFT JOIN LATERAL (
            SELECT r.file, r.version, r.body, r.as_of, coalesce(r.revision, r.position) AS revision
            FROM records r WHERE r.collection = p_collection AND r.key = c.key LIMIT 1
        ) old ON true
        CROSS JOIN LATERAL (SELECT c.body IS DISTINCT FROM old.body AS is_change OFFSET 0) change
        -- A record is as recent as the last replacement of its file, which leaves it untouched.
        WHERE CASE
            -- A removal is stored even if its record has not arrived yet.
            WHEN old.as_of IS NULL THEN true
            WHEN NOT change.is_change AND c.file = old.file
                AND coalesce(c.version, old.version) IS NOT DISTINCT FROM old.version
            THEN p_order.is_event AND c.as_of
                > greatest(old.as_of, (SELECT replaced_at FROM files WHERE id = old.file))
            WHEN c.version <> old.version AND version_kind(c.version) = version_kind(old.version)
            THEN c.version > old.version
            ELSE NOT p_order.defers_to_newer OR c.as_of
                >= greatest(old.as_of, (SELECT replaced_at FROM files WHERE id = old.file)) END
    ), inserted AS (
        INSERT INTO records (position, as_of, collection, file, key, version, body)
        SELECT position, as_of, p_collection, file, key, version, body
        FROM incoming WHERE NOT is_known
    ), replaced AS (
        INSERT INTO records AS r (position, as_of, collection, file, key, version, body, revision)
        SELECT position, as_of, p_collection, file, key, version, body, revision
        FROM incoming WHERE is_known
        ON CONFLICT (collection, key) DO UPDATE SET
            position = CASE WHEN r.file = excluded.file THEN r.position ELSE excluded.position END,
            as_of = greatest(r.as_of, excluded.as_of), file = excluded.file,
            version = excluded.version, body = excluded.body, revision = excluded.revision
    ), superseded AS (
        INSERT INTO old_records SELECT previous, old_body FROM incoming WHERE previous IS NOT NULL
    )
    SELECT array_agg(run) FILTER (WHERE old_file IS NULL) AS added,
        array_agg(run) FILTER (WHERE old_file IS NOT NULL AND file IS NOT NULL) AS updated,
        array_agg(run) FILTER (WHERE file IS NULL) AS removed,
        array_agg(DISTINCT file) FILTER (WHERE file IS NOT NULL) AS grown,
        array_agg(DISTINCT old_file) FILTER (WHERE old_file IS NOT NULL) AS rewritten,
        array_agg(old_file) FILTER (WHERE old_file <> coalesce(file, 0)) AS left_files,
        array_agg(run) FILTER (WHERE old_file <> coalesce(file, 0)) AS left_by,
        array_agg(run) FILTER (WHERE is_change AND cardinality(p_runs) > 1) AS runs,
        array_agg(key) FILTER (WHERE is_change) AS keys,
        array_agg(CASE WHEN file IS NOT NULL THEN revision END) FILTER (WHERE is_change)
            AS revisions,
        array_agg(previous) FILTER (WHERE is_change) AS previous,
        sum(octet_length(old_body)) AS old_bytes
    INTO v_log FROM incoming WHERE differs;
    added := coalesce(v_log.added, '{}');
    updated := coalesce(v_log.updated, '{}');
    removed := coalesce(v_log.removed, '{}');
    grown := coalesce(v_log.grown, '{}');
    rewritten := coalesce(v_log.rewritten, '{}');
    left_files := v_log.left_files;
    left_by := v_log.left_by;
    IF v_log.keys IS NOT NULL THEN
        PERFORM changes_log(p_collection, p_base, coalesce(v_log.runs, p_runs), p_is_backfill,
            v_log.keys, v_log.revisions,
            CASE WHEN v_log.old_bytes IS NULL THEN '{}' ELSE v_log.previous END,
            coalesce(v_log.old_bytes, 0));
    END IF;
END $$;

-- Removes and logs these rows of `records`. With p_as_of, a key stays, so that a delivery which is
-- older than that cannot bring its record back. The caller holds `instance_lock`.
CREATE OR REPLACE FUNCTION records_remove(
    p_rows tid[], p_as_of timestamptz, p_run bigint, p_is_backfill boolean,
    OUT removed bigint, OUT rewritten integer[]
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v record;
BEGIN
    SELECT count(*), coalesce(array_agg(DISTINCT file), '{}') INTO removed, rewritten
    FROM records WHERE ctid = ANY (p_rows);
    FOR v IN
        SELECT collection, array_agg(ctid) AS rows, array_agg(key) AS keys,
            array_agg(revision) AS previous, sum(bytes) AS bytes
        FROM (
            SELECT ctid, collection, key, coalesce(revision, position) AS revision,
                octet_length(body) AS bytes,
                (row_number() OVER (PARTITION BY collection ORDER BY position) - 1) / 2000 AS batch
            FROM records WHERE ctid = ANY (p_rows)
        ) gone GROUP BY collection, batch ORDER BY collection, batch
    LOOP
        INSERT INTO old_records
        SELECT coalesce(revision, position), body FROM records WHERE ctid = ANY (v.rows);
        DELETE FROM records WHERE ctid = ANY (v.rows) AND (key IS NULL OR p_as_of IS NULL);
        UPDATE records SET file = NULL, body = NULL, as_of = p_as_of WHERE ctid = ANY (v.rows);
        PERFORM changes_log(v.collection, 0, ARRAY[p_run], p_is_backfill, v.keys, '{NULL}',
            v.previous, v.bytes);
    END LOOP;
END $$;

-- Two versions can be compared only if they are of one kind. Keep it in step with `order::kind`.
CREATE OR REPLACE FUNCTION version_kind(p_version text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN left(p_version, 11) IN ('25000000018', '25000000019') THEN 'time'
        WHEN left(p_version, 1) IN ('0', '1', '2') THEN 'number'
        ELSE left(p_version, 1) END;
$$;

-- Serializes the writes to one instance's data, until the transaction ends.
CREATE OR REPLACE FUNCTION instance_lock(p_connector text, p_instance text)
RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('errand data'),
        hashtext(p_connector || '@' || p_instance));
$$;

-- Finds or creates a collection. The caller holds `instance_lock`.
CREATE OR REPLACE FUNCTION collection_id(p_connector text, p_instance text, p_dataset text,
    p_partition text)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    v_id integer;
BEGIN
    SELECT id INTO v_id FROM collections
    WHERE (connector, instance, dataset, partition) = (p_connector, p_instance, p_dataset,
        p_partition);
    IF NOT FOUND THEN
        INSERT INTO collections (connector, instance, dataset, partition)
        VALUES (p_connector, p_instance, p_dataset, p_partition) RETURNING id INTO v_id;
    END IF;
    RETURN v_id;
END $$;
