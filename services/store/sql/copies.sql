-- What a copy of one instance's dataset, such as the query cache, needs to stay up to date.
--
-- The change log has every record that was added, updated or removed. A record that only moves is
-- not there, but it takes a position beyond all that the instance's files have had.

-- Unique among the records of all collections.
CREATE OR REPLACE FUNCTION record_id(p_collection integer, p_key text, p_revision bigint)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT p_collection::text || coalesce(':' || p_key, '#' || p_revision::text);
$$;

-- The records that the log has after p_position, or that are beyond p_horizon in their files, as
-- they are now. One that is gone has only its id. If there are p_most, some may be missing.
CREATE OR REPLACE FUNCTION records_since(
    p_connector text, p_instance text, p_dataset text, p_position bigint, p_horizon bigint,
    p_most bigint
) RETURNS TABLE (id text, path text, "position" bigint, key text, body text)
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
    WITH own AS MATERIALIZED (
        SELECT id FROM collections
        WHERE (connector, instance, dataset) = (p_connector, p_instance, p_dataset)
    ), touched AS (
        SELECT b.collection, e.key COLLATE "C", CASE WHEN e.key IS NOT NULL THEN NULL
            WHEN b.revisions IS NULL THEN b.base + e.n
            ELSE coalesce(e.revision, e.previous) END AS revision
        FROM change_batches b,
            unnest(b.keys, b.revisions, b.previous) WITH ORDINALITY e (key, revision, previous, n)
        WHERE b.feed = (SELECT id FROM feeds WHERE (connector, dataset) = (p_connector, p_dataset))
            AND b.last_position > p_position AND b.collection IN (TABLE own)
        UNION (
            SELECT r.collection, r.key,
                CASE WHEN r.key IS NULL THEN coalesce(r.revision, r.position) END
            FROM files f, LATERAL (
                SELECT collection, key, revision, position FROM records
                WHERE file = f.id AND position > p_horizon OFFSET 0
            ) r
            WHERE (f.connector, f.instance) = (p_connector, p_instance)
                AND f.last_position > p_horizon AND r.collection IN (TABLE own)
            LIMIT p_most)
        LIMIT p_most
    )
    SELECT record_id(t.collection, t.key, t.revision), (SELECT path FROM files WHERE id = r.file),
        r.position, t.key, r.body
    FROM touched t LEFT JOIN LATERAL (
        SELECT file, position, body FROM records WHERE collection = t.collection AND key = t.key
        UNION ALL
        -- Only one index has this order. With `=` and no statistics, Postgres picks the other.
        SELECT file, position, body FROM (
            SELECT file, position, body, coalesce(revision, position) AS revision FROM records
            WHERE collection = t.collection AND key IS NULL
                AND coalesce(revision, position) >= t.revision
            ORDER BY 4 LIMIT 1
        ) keyless WHERE revision = t.revision
        LIMIT 1
    ) r ON true;
$$;
