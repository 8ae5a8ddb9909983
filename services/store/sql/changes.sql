-- The change log: writing, reading and pruning it.
--
-- A change names revisions and holds no body. A revision's body is in `records` until a later
-- change moves it to `old_records`, so a first sync logs only its keys.

-- The positions that record triggers have read to.
CREATE OR REPLACE VIEW change_holds (connector, dataset, position) AS
SELECT source, dataset, position FROM record_triggers WHERE position IS NOT NULL;

-- Logs changes, which `changes_publish` must number before the transaction ends.
CREATE OR REPLACE FUNCTION changes_log(
    p_collection integer, p_base bigint, p_runs bigint[], p_is_backfill boolean, p_keys text[],
    p_revisions bigint[], p_previous bigint[], p_old_bytes bigint
) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    INSERT INTO change_batches (collection, base, runs, is_backfill, keys, revisions, previous,
        size, bytes)
    VALUES (p_collection, nullif(p_base, 0), p_runs, p_is_backfill, p_keys,
        nullif(p_revisions, '{}'), nullif(p_previous, '{}'), cardinality(p_keys),
        200 + p_old_bytes + pg_column_size(p_keys) + pg_column_size(p_runs)
            + 8 * cardinality(p_revisions) + 64 * cardinality(array_remove(p_previous, NULL)));
END $$;

-- Gives their positions to the changes that this transaction has logged since it drew p_since from
-- `batch_numbers`. A feed's row stays locked until the commit, so positions are in the order of
-- commit. Call it once, and last: then a long commit holds up nobody.
CREATE OR REPLACE FUNCTION changes_publish(p_since bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    v record;
    v_feed feeds;
BEGIN
    FOR v IN
        SELECT connector, dataset, max(size) AS size, max(bytes) AS bytes, array_agg(id) AS ids,
            array_agg(size) AS sizes_through, array_agg(bytes) AS bytes_through
        FROM (
            SELECT c.connector, c.dataset, b.id, sum(b.size) OVER feed AS size,
                (sum(b.bytes) OVER feed)::bigint AS bytes
            FROM change_batches b, LATERAL (
                SELECT connector, dataset FROM collections WHERE id = b.collection LIMIT 1
            ) c
            WHERE b.id > p_since AND b.feed IS NULL
            WINDOW feed AS (PARTITION BY c.connector, c.dataset ORDER BY b.id)
        ) logged GROUP BY connector, dataset ORDER BY connector, dataset
    LOOP
        UPDATE feeds SET last_position = last_position + v.size, bytes = bytes + v.bytes
        WHERE (connector, dataset) = (v.connector, v.dataset) RETURNING * INTO v_feed;
        IF NOT FOUND THEN
            INSERT INTO feeds AS f (connector, dataset, last_position, bytes)
            VALUES (v.connector, v.dataset, v.size, v.bytes)
            ON CONFLICT (connector, dataset) DO UPDATE
            SET last_position = f.last_position + v.size, bytes = f.bytes + v.bytes
            RETURNING * INTO v_feed;
        END IF;
        FOR n IN 1..cardinality(v.ids) LOOP
            UPDATE change_batches SET feed = v_feed.id,
                last_position = v_feed.last_position - v.size + v.sizes_through[n],
                bytes_through = v_feed.bytes - v.bytes + v.bytes_through[n]
            WHERE id = v.ids[n];
        END LOOP;
        PERFORM pg_notify('errand', 'changed');
    END LOOP;
END $$;

-- A feed's changes after a position, until there are p_most or they have p_most_bytes.
-- Here and below, a null p_instances is all of them.
CREATE OR REPLACE FUNCTION changes_read(
    p_feed integer, p_after bigint, p_most integer, p_most_bytes bigint, p_with_previous boolean,
    p_instances text[] DEFAULT NULL
) RETURNS SETOF record_change
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    b record;
    v record_change;
BEGIN
    LOOP
        SELECT l.*, c.instance, c.partition, l.last_position - l.size AS began,
            greatest(p_after - (l.last_position - l.size), 0)::integer AS skipped
        INTO b FROM (
            SELECT * FROM change_batches WHERE feed = p_feed AND last_position > p_after
            ORDER BY last_position LIMIT 1
        ) l LEFT JOIN collections c ON c.id = l.collection;
        EXIT WHEN NOT FOUND;
        p_after := b.last_position;
        CONTINUE WHEN p_instances IS NOT NULL AND (b.instance = ANY (p_instances)) IS NOT TRUE;
        FOR v IN
            SELECT CASE WHEN revision IS NULL THEN 'removed' WHEN previous IS NULL THEN 'added'
                    ELSE 'updated' END,
                b.began + b.skipped + n, b.collection, b.instance, b.partition, e.key,
                coalesce(revision, previous),
                CASE WHEN revision IS NOT NULL THEN coalesce(
                    (SELECT body FROM old_records o WHERE o.revision = e.revision),
                    (SELECT body FROM records r
                        WHERE r.collection = b.collection AND r.key = e.key),
                    (SELECT body FROM records r WHERE r.collection = b.collection AND r.key IS NULL
                        AND coalesce(r.revision, r.position) = e.revision)) END,
                CASE WHEN p_with_previous
                    THEN (SELECT body FROM old_records o WHERE o.revision = e.previous) END,
                coalesce(run, b.runs[1]), b.is_backfill, b.logged_at
            FROM (
                SELECT key, previous, run, n, CASE WHEN b.revisions IS NULL
                    THEN b.base + b.skipped + n ELSE revision END AS revision
                FROM unnest(b.keys[b.skipped + 1:b.skipped + p_most],
                    b.revisions[b.skipped + 1:b.skipped + p_most],
                    b.previous[b.skipped + 1:b.skipped + p_most],
                    b.runs[b.skipped + 1:b.skipped + p_most])
                    WITH ORDINALITY u (key, revision, previous, run, n)
            ) e
        LOOP
            RETURN NEXT v;
            p_most := p_most - 1;
            p_most_bytes := p_most_bytes - coalesce(octet_length(v.key), 0)
                - coalesce(octet_length(v.record), 0) - coalesce(octet_length(v.previous), 0);
            IF p_most <= 0 OR p_most_bytes <= 0 THEN
                RETURN;
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- The next of a feed's records, as additions, and a row of nulls after the last. It leaves out
-- those written since the position p_began, which the log has. In each collection, those with no
-- key come first, by revision; a null p_key goes on among them.
CREATE OR REPLACE FUNCTION changes_list(
    p_feed feeds, p_began bigint, p_collection integer, p_revision bigint, p_key text,
    p_most integer, p_most_bytes bigint, p_instances text[] DEFAULT NULL
) RETURNS SETOF record_change LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
DECLARE
    c record;
    r record;
    v_base bigint := -1;
    v_is_later boolean := false;
BEGIN
    FOR c IN
        SELECT id, instance, partition FROM collections
        WHERE (connector, dataset) = (p_feed.connector, p_feed.dataset) AND id >= p_collection
            AND (p_instances IS NULL OR instance = ANY (p_instances))
        ORDER BY id
    LOOP
        IF c.id <> p_collection THEN
            SELECT 0, NULL INTO p_revision, p_key;
        END IF;
        FOR r IN
            (SELECT key, coalesce(revision, position) AS revision, body FROM records
            WHERE collection = c.id AND key IS NULL AND p_key IS NULL
                AND coalesce(revision, position) > p_revision
            ORDER BY 2)
            UNION ALL
            (SELECT key, coalesce(revision, position), body FROM records
            WHERE collection = c.id AND key >= coalesce(p_key, '') AND key IS DISTINCT FROM p_key
                AND body IS NOT NULL
            ORDER BY key)
        LOOP
            IF p_began < p_feed.last_position AND (r.revision & ~65535) <> v_base THEN
                v_base := r.revision & ~65535;
                v_is_later := EXISTS (
                    SELECT FROM change_batches WHERE base = v_base AND last_position > p_began);
            END IF;
            CONTINUE WHEN v_is_later;
            IF p_most <= 0 OR p_most_bytes <= 0 THEN
                RETURN;
            END IF;
            RETURN NEXT ROW('added', 0, c.id, c.instance, c.partition, r.key, r.revision, r.body,
                NULL, NULL, true, NULL)::record_change;
            p_most := p_most - 1;
            p_most_bytes := p_most_bytes - coalesce(octet_length(r.key), 0) - octet_length(r.body);
        END LOOP;
    END LOOP;
    RETURN NEXT NULL::record_change;
END $$;

-- Prunes some of a feed's oldest changes, and returns how many. A change goes once it is older
-- than p_before or p_bytes have been logged after it; if a trigger has yet to read it, the second
-- pair of bounds applies.
CREATE OR REPLACE FUNCTION changes_prune(
    p_feed integer, p_before timestamptz, p_bytes bigint, p_held_before timestamptz,
    p_held_bytes bigint
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    MOST_CHANGES CONSTANT integer := 20000;
    v_feed feeds;
    v_held bigint;
    v_pruned bigint := 0;
    b record;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtext('errand changes'), p_feed) THEN
        RETURN 0;
    END IF;
    SELECT * INTO v_feed FROM feeds WHERE id = p_feed;
    SELECT min(position) INTO v_held FROM change_holds
    WHERE (connector, dataset) = (v_feed.connector, v_feed.dataset);
    FOR b IN
        SELECT id, size, last_position, logged_at, v_feed.bytes - bytes_through AS bytes_after,
            previous
        FROM change_batches WHERE feed = p_feed AND last_position > v_feed.pruned_through
        ORDER BY last_position LIMIT 2000
    LOOP
        EXIT WHEN v_pruned >= MOST_CHANGES OR CASE WHEN b.last_position > v_held
            THEN b.logged_at >= p_held_before AND b.bytes_after < p_held_bytes
            ELSE b.logged_at >= p_before AND b.bytes_after < p_bytes END;
        DELETE FROM old_records WHERE revision = ANY (b.previous);
        DELETE FROM change_batches WHERE id = b.id;
        v_pruned := v_pruned + b.size;
        v_feed.pruned_through := b.last_position;
    END LOOP;
    UPDATE feeds SET pruned_through = v_feed.pruned_through WHERE id = p_feed AND v_pruned > 0;
    RETURN v_pruned;
END $$;
