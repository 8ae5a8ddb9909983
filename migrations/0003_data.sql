-- The data store: records, the files that they are mirrored to, and cursors.

CREATE TABLE collections (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text NOT NULL,
    instance text NOT NULL,
    dataset text NOT NULL,
    partition text NOT NULL,
    UNIQUE (connector, instance, dataset, partition)
);

CREATE TABLE files (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text NOT NULL,
    instance text NOT NULL,
    -- From the connector's folder, with the instance's prefix.
    path text COLLATE "C" NOT NULL,
    -- Rises when anything already in the file changes. While it stays, the mirror only appends.
    generation bigint NOT NULL DEFAULT 0,
    first_position bigint NOT NULL DEFAULT 0,
    last_position bigint NOT NULL DEFAULT 0,
    is_stale boolean NOT NULL DEFAULT true,
    -- The mirror's own note of what it last wrote.
    mirrored text,
    UNIQUE (connector, path)
);
CREATE INDEX files_stale ON files (connector, id) WHERE is_stale;

-- Drawn under the instance's write lock, so positions rise in the order of commit.
CREATE SEQUENCE batch_numbers;

CREATE TABLE records (
    position bigint NOT NULL,
    -- When the source said so: a delivery's arrival, or the start of the pass that read it.
    as_of timestamptz NOT NULL,
    collection integer NOT NULL,
    -- A removed record stays, with no file and no body, so that older news cannot bring it back.
    file integer,
    -- Null for a record that has no key, which nothing later replaces.
    key text COLLATE "C",
    version text COLLATE "C",
    body text,
    UNIQUE (collection, key)
);
CREATE INDEX records_in_file ON records (file, position);

-- Whatever is not records: text, markdown and downloads.
CREATE TABLE file_parts (
    file integer NOT NULL,
    position bigint NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (file, position)
);

CREATE TABLE cursors (
    connector text NOT NULL,
    instance text NOT NULL,
    name text NOT NULL,
    value text NOT NULL,
    -- For a cursor that holds a credential. `value` then has it redacted.
    sealed bytea,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (connector, instance, name)
);

-- What a pass over a source has found so far. Staging keeps a worker's memory flat and holds no
-- transaction open. It is unlogged for speed; a commit counts its batches to notice a loss.
CREATE UNLOGGED TABLE staged_batches (
    run bigint NOT NULL,
    pass uuid NOT NULL,
    number integer NOT NULL,
    dataset text NOT NULL,
    partition text NOT NULL,
    -- Every file that the batch names. The columns below point into it.
    paths text[] NOT NULL,
    cleared integer[] NOT NULL,
    -- One element for each record. A null body removes the key.
    keys text[] NOT NULL,
    versions text[] NOT NULL,
    files integer[] NOT NULL,
    bodies text[] NOT NULL,
    document_file integer,
    document bytea,
    PRIMARY KEY (run, pass, number)
);
ALTER TABLE staged_batches ALTER keys SET STORAGE EXTERNAL, ALTER bodies SET STORAGE EXTERNAL,
    ALTER document SET STORAGE EXTERNAL;

-- The records of a step that a later step makes requests from.
CREATE UNLOGGED TABLE staged_items (
    run bigint NOT NULL,
    pass uuid NOT NULL,
    step integer NOT NULL,
    digest bytea NOT NULL,
    number bigint GENERATED ALWAYS AS IDENTITY,
    body text NOT NULL,
    PRIMARY KEY (run, pass, step, digest)
);
CREATE INDEX staged_items_in_order ON staged_items (pass, step, number);

CREATE TYPE tally AS (added bigint, updated bigint, removed bigint, files text[]);

CREATE FUNCTION instance_lock(p_connector text, p_instance text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtext('errand data'), hashtext(p_connector || '@' || p_instance));
$$;

CREATE FUNCTION instance_path(p_instance text, p_path text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_instance = '' THEN p_path ELSE 'data/@' || p_instance || substr(p_path, 5) END;
$$;

CREATE FUNCTION collection_id(p_connector text, p_instance text, p_dataset text, p_partition text)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    v_id integer;
BEGIN
    SELECT id INTO v_id FROM collections
    WHERE (connector, instance, dataset, partition) = (p_connector, p_instance, p_dataset, p_partition);
    IF NOT FOUND THEN
        INSERT INTO collections (connector, instance, dataset, partition)
        VALUES (p_connector, p_instance, p_dataset, p_partition) RETURNING id INTO v_id;
    END IF;
    RETURN v_id;
END $$;

CREATE FUNCTION file_id(p_connector text, p_instance text, p_path text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    v_id integer;
    v_path text := instance_path(p_instance, p_path);
    v_names text[] := string_to_array(v_path, '/');
    v_clash text;
BEGIN
    SELECT id INTO v_id FROM files WHERE (connector, path) = (p_connector, v_path);
    IF FOUND THEN
        RETURN v_id;
    END IF;
    v_clash := coalesce(
        (SELECT path FROM files WHERE connector = p_connector AND path > v_path || '/' AND path < v_path || '0' LIMIT 1),
        (SELECT path FROM files WHERE connector = p_connector AND path = ANY (
            ARRAY(SELECT array_to_string(v_names[:n], '/') FROM generate_subscripts(v_names, 1) n)) LIMIT 1));
    IF v_clash IS NOT NULL THEN
        RAISE EXCEPTION 'of % and %, one would have to be both a file and a folder; rename an output', v_path, v_clash;
    END IF;
    INSERT INTO files (connector, instance, path) VALUES (p_connector, p_instance, v_path) RETURNING id INTO v_id;
    RETURN v_id;
END $$;

-- Runs commit in any order, so a write says how new it is. Unless versions settle it, a write yields
-- to a newer one; but not a pass that moves a cursor, since what it skipped would never come again.
-- An event also renews a record that it leaves unchanged, which a listing cannot afford to.
CREATE TYPE news AS (as_of timestamptz, yields boolean, is_event boolean);

-- Applies one batch's records, and says which files grew and which must be written anew.
-- Nothing here joins `records`: a join planned while the table was small turns quadratic.
CREATE FUNCTION records_apply(
    p_collection integer, p_batch staged_batches, p_files integer[], p_position bigint, p_news news,
    OUT added bigint, OUT updated bigint, OUT removed bigint, OUT grown integer[], OUT rewritten integer[]
) LANGUAGE plpgsql AS $$
BEGIN
    WITH incoming AS MATERIALIZED (
        SELECT c.key, coalesce(c.version, old.version) AS version, c.body, p_files[c.file] AS file,
            p_position + c.n AS position, old.file AS old_file, old.as_of IS NOT NULL AS is_known, change.differs
        FROM unnest(p_batch.keys, p_batch.versions, p_batch.files, p_batch.bodies)
            WITH ORDINALITY AS c (key, version, file, body, n)
        LEFT JOIN LATERAL (
            SELECT r.file, r.version, r.body, r.as_of FROM records r WHERE r.collection = p_collection AND r.key = c.key LIMIT 1
        ) old ON true
        CROSS JOIN LATERAL (SELECT (c.body, p_files[c.file]) IS DISTINCT FROM (old.body, old.file) AS differs) change
        WHERE (change.differs OR p_news.is_event) AND CASE
            WHEN c.version <> old.version THEN c.version > old.version
            ELSE (p_news.yields AND p_news.as_of < old.as_of) IS NOT TRUE END
    ), inserted AS (
        INSERT INTO records (position, as_of, collection, file, key, version, body)
        SELECT position, p_news.as_of, p_collection, file, key, version, body FROM incoming WHERE NOT is_known
    ), replaced AS (
        INSERT INTO records AS r (position, as_of, collection, file, key, version, body)
        SELECT position, p_news.as_of, p_collection, file, key, version, body FROM incoming WHERE is_known
        ON CONFLICT (collection, key) DO UPDATE SET
            position = CASE WHEN r.file = excluded.file THEN r.position ELSE excluded.position END,
            as_of = greatest(r.as_of, excluded.as_of), file = excluded.file, version = excluded.version, body = excluded.body
    )
    SELECT count(*) FILTER (WHERE old_file IS NULL),
        count(*) FILTER (WHERE old_file IS NOT NULL AND file IS NOT NULL),
        count(*) FILTER (WHERE file IS NULL),
        array_agg(DISTINCT file) FILTER (WHERE file IS NOT NULL),
        array_agg(DISTINCT old_file) FILTER (WHERE old_file IS NOT NULL)
    INTO added, updated, removed, grown, rewritten FROM incoming WHERE differs;
END $$;

-- Removes what a complete listing did not contain. Records that another run wrote while the
-- listing was being read stay, because the listing cannot speak for them.
CREATE FUNCTION records_prune(
    p_collection integer, p_run bigint, p_pass uuid, p_began timestamptz, OUT removed bigint, OUT rewritten integer[]
) LANGUAGE sql SET enable_hashagg = off AS $$
    WITH unseen AS (
        SELECT key FROM records WHERE collection = p_collection AND as_of < p_began
        EXCEPT
        SELECT unnest(b.keys) FROM staged_batches b JOIN collections c USING (dataset, partition)
        WHERE (b.run, b.pass, c.id) = (p_run, p_pass, p_collection)
    ), keyed AS (
        DELETE FROM records WHERE collection = p_collection AND key = ANY (ARRAY(SELECT key FROM unseen)) RETURNING file
    ), keyless AS (
        DELETE FROM records WHERE collection = p_collection AND key IS NULL AND as_of < p_began RETURNING file
    )
    SELECT count(*), array_agg(DISTINCT file) FROM (TABLE keyed UNION ALL TABLE keyless) gone WHERE file IS NOT NULL;
$$;

CREATE TYPE snapshot AS (dataset text, partition text);

-- Moves a pass's staged batches into the store, in order.
CREATE FUNCTION staged_apply(
    p_connector text, p_instance text, p_run bigint, p_pass uuid, p_snapshots snapshot[], p_news news
) RETURNS tally LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    MOST_FILES_LISTED CONSTANT integer := 100;
    v_tally tally := ROW(0, 0, 0, '{}');
    v_batch staged_batches;
    v_snapshot snapshot;
    v_done record;
    v_files integer[];
    v_position bigint;
    v_removed bigint;
    v_grown integer[] := '{}';
    v_rewritten integer[] := '{}';
BEGIN
    PERFORM instance_lock(p_connector, p_instance);
    FOREACH v_snapshot IN ARRAY p_snapshots LOOP
        v_done := records_prune(collection_id(p_connector, p_instance, v_snapshot.dataset, v_snapshot.partition), p_run, p_pass, p_news.as_of);
        v_tally.removed := v_tally.removed + v_done.removed;
        v_rewritten := v_rewritten || v_done.rewritten;
    END LOOP;

    FOR v_batch IN SELECT * FROM staged_batches WHERE (run, pass) = (p_run, p_pass) ORDER BY number LOOP
        v_files := ARRAY(SELECT file_id(p_connector, p_instance, path) FROM unnest(v_batch.paths) path);
        -- A batch has fewer than 65,535 records; its document takes the last position.
        v_position := nextval('batch_numbers') << 16;
        IF v_batch.cleared <> '{}' THEN
            v_batch.cleared := ARRAY(SELECT v_files[n] FROM unnest(v_batch.cleared) n);
            DELETE FROM file_parts WHERE file = ANY (v_batch.cleared);
            DELETE FROM records WHERE file = ANY (v_batch.cleared);
            GET DIAGNOSTICS v_removed = ROW_COUNT;
            v_tally.removed := v_tally.removed + v_removed;
            v_rewritten := v_rewritten || v_batch.cleared;
        END IF;
        IF v_batch.files <> '{}' THEN
            v_done := records_apply(collection_id(p_connector, p_instance, v_batch.dataset, v_batch.partition), v_batch, v_files, v_position, p_news);
            v_tally := ROW(v_tally.added + v_done.added, v_tally.updated + v_done.updated, v_tally.removed + v_done.removed, v_tally.files);
            v_grown := v_grown || v_done.grown;
            v_rewritten := v_rewritten || v_done.rewritten;
        END IF;
        IF v_batch.document IS NOT NULL THEN
            INSERT INTO file_parts VALUES (v_files[v_batch.document_file], v_position + 65535, v_batch.document);
            v_grown := v_grown || v_files[v_batch.document_file];
        END IF;
        v_tally.files := ARRAY(
            SELECT unnest(v_tally.files) UNION SELECT instance_path(p_instance, unnest(v_batch.paths))
            ORDER BY 1 LIMIT MOST_FILES_LISTED);
    END LOOP;

    UPDATE files SET is_stale = true, last_position = greatest(last_position, v_position + 65535)
    WHERE id = ANY (v_grown);
    UPDATE files SET is_stale = true, generation = generation + 1 WHERE id = ANY (v_rewritten);
    v_tally.files := ARRAY(
        SELECT unnest(v_tally.files) UNION SELECT path FROM files WHERE id = ANY (v_rewritten)
        ORDER BY 1 LIMIT MOST_FILES_LISTED);
    DELETE FROM staged_batches WHERE (run, pass) = (p_run, p_pass);
    RETURN v_tally;
END $$;
