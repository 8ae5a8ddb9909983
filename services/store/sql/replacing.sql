-- How a listing takes the place of what is stored, at a cost that follows the difference.

-- What tells one record with no key from another.
CREATE OR REPLACE FUNCTION body_digest(p_body text) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(p_body, 'UTF8'));
$$;

-- Compares a pass with the records that it replaces: all of those in p_replaced files, and those
-- with no key in p_pruned collections. It removes those that are not listed. One that is listed
-- keeps its position while the listing has the file's order, and from then on takes its new one.
-- If it has no key, it is then taken out of its batch.
--
-- The two sides are paired by sorting, since a join's plan would depend on statistics.
CREATE OR REPLACE FUNCTION staged_replace(
    p_connector text, p_instance text, p_run bigint, p_pass uuid, p_as_of timestamptz,
    p_is_backfill boolean, p_bases bigint[], p_replaced integer[], p_pruned integer[],
    p_spared integer[], OUT removed bigint, OUT rewritten integer[]
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashagg = off SET work_mem = '32MB' AS $$
DECLARE
    v_gone tid[];
    v_done record;
BEGIN
    SELECT 0, '{}' INTO removed, rewritten;
    IF p_replaced <> '{}' THEN
        PERFORM staged_drop_overwritten(p_run, p_pass);
    END IF;
    IF NOT EXISTS (SELECT FROM records WHERE file = ANY (p_replaced))
        AND NOT EXISTS (SELECT FROM records WHERE collection = ANY (p_pruned) AND key IS NULL)
    THEN
        RETURN;
    END IF;
    -- What replaces a file stands, even where its version is the lower one.
    UPDATE records SET version = NULL WHERE ctid = ANY (ARRAY(
        SELECT old.ctid FROM (
            SELECT keys, versions, collection_id(p_connector, p_instance, dataset, partition) AS id
            FROM staged_batches WHERE (run, pass) = (p_run, p_pass) AND p_replaced <> '{}'
                AND early_base IS NULL AND array_remove(versions, NULL) <> '{}'
            OFFSET 0
        ) b, unnest(keys, versions) listed (key, version), LATERAL (
            SELECT ctid, file, version FROM records
            WHERE (collection, key) = (b.id, listed.key) LIMIT 1
        ) old WHERE old.version > listed.version AND old.file = ANY (p_replaced)));
    WITH batches AS MATERIALIZED (
        SELECT number, keys, files AS places, document_file,
            CASE WHEN array_position(keys, NULL) IS NOT NULL THEN bodies END AS bodies,
            CASE WHEN files <> '{}'
                THEN collection_id(p_connector, p_instance, dataset, partition) END AS collection,
            ARRAY(SELECT file_id(p_connector, p_instance, unnest(paths))) AS files
        FROM staged_batches WHERE (run, pass) = (p_run, p_pass) AND early_base IS NULL
    ), entries AS (
        SELECT NULL::tid AS stored, collection, key COLLATE "C",
            CASE WHEN key IS NULL THEN body_digest(body) END AS digest, files[place] AS file,
            p_bases[number + 1] + n AS position, number
        FROM batches, unnest(keys, places, bodies) WITH ORDINALITY c (key, place, body, n)
        WHERE place IS NOT NULL AND CASE WHEN key IS NOT NULL THEN p_replaced <> '{}'
            ELSE files[place] IN (SELECT unnest(p_replaced))
                OR collection IN (SELECT unnest(p_pruned)) END
        UNION ALL
        SELECT ctid, collection, key, CASE WHEN key IS NULL THEN body_digest(body) END, file,
            position, NULL
        FROM records WHERE file = ANY (p_replaced)
        UNION ALL
        SELECT ctid, collection, key, body_digest(body), file, position, NULL FROM records
        WHERE collection = ANY (p_pruned) AND key IS NULL AND as_of <= p_as_of
            AND file NOT IN (SELECT unnest(p_replaced || p_spared))
    ), pairs AS MATERIALIZED (
        SELECT key IS NULL AS is_keyless, max(stored) AS stored, max(number) AS number,
            max(file) FILTER (WHERE stored IS NOT NULL) AS old_file,
            max(position) FILTER (WHERE stored IS NOT NULL) AS old_position,
            max(file) FILTER (WHERE stored IS NULL) AS file,
            max(position) FILTER (WHERE stored IS NULL) AS position
        FROM (
            SELECT *, row_number() OVER (
                PARTITION BY key, digest, collection, stored IS NULL ORDER BY position) AS copy
            FROM entries
        ) numbered WHERE key IS NULL OR copy = 1 GROUP BY key, digest, collection, copy
    ), placed AS (
        SELECT *, bool_and(follows) OVER (PARTITION BY file ORDER BY position) AS stays FROM (
            SELECT *, (old_file = file AND old_position
                    > lag(old_position, 1, 0::bigint) OVER (PARTITION BY file ORDER BY position)
                -- A document is written anew, and must keep its place among the records.
                AND file NOT IN (
                    SELECT files[document_file] FROM batches WHERE document_file IS NOT NULL)
            ) IS TRUE AS follows
            FROM pairs WHERE file IS NOT NULL
        ) listed
    ), moves AS MATERIALIZED (
        -- A record with a key goes to another file as its batch is applied.
        SELECT stored, old_file, file, position FROM placed
        WHERE stored IS NOT NULL AND NOT stays AND (is_keyless OR file = old_file)
    ), moved AS (
        UPDATE records r SET file = moves.file, position = moves.position,
            revision = coalesce(r.revision, r.position)
        FROM moves WHERE r.ctid = moves.stored
    ), unchanged AS (
        UPDATE staged_batches b SET files = ARRAY(
            SELECT CASE WHEN n NOT IN (SELECT unnest(kept.entries)) THEN place END
            FROM unnest(b.files) WITH ORDINALITY c (place, n))
        FROM (
            SELECT number, array_agg(position & 65535) AS entries FROM pairs
            WHERE is_keyless AND stored IS NOT NULL AND file IS NOT NULL GROUP BY number
        ) kept WHERE (b.run, b.pass, b.number) = (p_run, p_pass, kept.number)
    )
    SELECT ARRAY(SELECT stored FROM pairs WHERE file IS NULL),
        ARRAY(SELECT file FROM moves UNION SELECT old_file FROM moves)
    INTO v_gone, rewritten;
    v_done := records_remove(v_gone, NULL, p_run, p_is_backfill);
    removed := v_done.removed;
    rewritten := rewritten || v_done.rewritten;
END $$;

-- Takes out of a pass's batches the records of a file that a later batch empties.
CREATE OR REPLACE FUNCTION staged_drop_overwritten(p_run bigint, p_pass uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    FOR v IN
        SELECT number, array_agg(place) AS places FROM (
            SELECT b.number, p.place::integer, b.files <> '{}' AS has_records,
                max(b.number) FILTER (WHERE p.place = ANY (b.cleared))
                    OVER (PARTITION BY p.path) AS last_cleared
            FROM staged_batches b, unnest(b.paths) WITH ORDINALITY p (path, place)
            WHERE (b.run, b.pass) = (p_run, p_pass)
        ) writes WHERE has_records AND number < last_cleared GROUP BY number
    LOOP
        UPDATE staged_batches b SET (keys, files) = (
            SELECT array_agg(CASE WHEN (place = ANY (v.places)) IS NOT TRUE THEN key END),
                array_agg(CASE WHEN place <> ALL (v.places) THEN place END)
            FROM unnest(b.keys, b.files) c (key, place)
        ) WHERE (run, pass, number) = (p_run, p_pass, v.number);
    END LOOP;
END $$;
