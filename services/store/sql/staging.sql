-- How a batch is staged.
--
-- A large first sync would otherwise write each record twice, and the second time all at once. So
-- while its collection and files do not exist, its records are written early: straight to
-- `records`, under ids that nothing refers to. The commit makes them visible by creating the
-- collection and the files with those ids. Early batches are the first of their pass, and have one
-- collection. Their rows hold no bodies, and are logged, so that a crash leaves no stray records.

-- Stages a batch, once. Returns false if the claim is lost. p_began is null for a batch that must
-- not be written early.
CREATE OR REPLACE FUNCTION staged_add(
    p_run bigint, p_claim uuid, p_pass uuid, p_number integer, p_dataset text, p_partition text,
    p_paths text[], p_cleared integer[], p_keys text[], p_versions text[], p_files integer[],
    p_bodies text[], p_document_file integer, p_document bytea, p_is_saved boolean,
    p_began timestamptz
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_early record;
BEGIN
    IF NOT staging_lock(p_run, p_claim) THEN
        RETURN false;
    END IF;
    IF EXISTS (SELECT FROM staged_batches WHERE (run, pass, number) = (p_run, p_pass, p_number))
    THEN
        RETURN true;
    END IF;
    IF p_began IS NOT NULL THEN
        v_early := staged_reserve(p_run, p_pass, p_number, p_dataset, p_partition, p_paths,
            p_cleared);
        IF v_early.base IS NOT NULL THEN
            BEGIN
                INSERT INTO records (position, as_of, collection, file, key, version, body)
                SELECT v_early.base + n, p_began, v_early.collection, v_early.own_files[place],
                    p_keys[n], p_versions[n], p_bodies[n]
                -- With a file's records side by side, the mirror reads each page about once.
                FROM (
                    SELECT * FROM unnest(p_files) WITH ORDINALITY batch (place, n) ORDER BY place, n
                ) in_files;
                INSERT INTO saved_batches
                VALUES (p_run, p_pass, p_number, p_dataset, p_partition, p_paths, p_cleared,
                    p_keys, p_versions, p_files, '{}', NULL, NULL, v_early.base,
                    v_early.collection, v_early.paths, v_early.files);
                -- A save and a commit count the batches, so they notice one that a crash lost.
                SET LOCAL synchronous_commit = off;
                RETURN true;
            EXCEPTION WHEN unique_violation THEN
                -- A key has come twice, and the commit must decide between the two.
            END;
        END IF;
    END IF;
    IF p_is_saved THEN
        INSERT INTO saved_batches
        VALUES (p_run, p_pass, p_number, p_dataset, p_partition, p_paths, p_cleared, p_keys,
            p_versions, p_files, p_bodies, p_document_file, p_document);
    ELSE
        INSERT INTO staged_batches
        VALUES (p_run, p_pass, p_number, p_dataset, p_partition, p_paths, p_cleared, p_keys,
            p_versions, p_files, p_bodies, p_document_file, p_document);
    END IF;
    RETURN true;
END $$;

-- The ids under which a batch can be written early. `base` is null if it cannot.
CREATE OR REPLACE FUNCTION staged_reserve(
    p_run bigint, p_pass uuid, p_number integer, p_dataset text, p_partition text, p_paths text[],
    p_cleared integer[], OUT base bigint, OUT collection integer, OUT paths text[],
    OUT files integer[], OUT own_files integer[]
) LANGUAGE plpgsql AS $$
DECLARE
    MOST_FILES CONSTANT integer := 1000;
    v_new text[];
BEGIN
    IF p_number = 0 THEN
        SELECT '{}', '{}' INTO paths, files;
    ELSE
        SELECT early_collection, early_paths, early_files INTO collection, paths, files
        FROM saved_batches
        WHERE (run, pass, number, dataset, partition)
            = (p_run, p_pass, p_number - 1, p_dataset, p_partition);
    END IF;
    IF paths IS NULL OR paths && ARRAY(SELECT p_paths[n] FROM unnest(p_cleared) n) THEN
        RETURN;
    END IF;
    v_new := ARRAY(SELECT path FROM unnest(p_paths) path WHERE path <> ALL (paths));
    IF cardinality(paths || v_new) > MOST_FILES
        OR v_new <> '{}' AND staged_is_taken(p_run, p_dataset, p_partition, v_new)
    THEN
        RETURN;
    END IF;
    base := nextval('batch_numbers') << 16;
    collection := coalesce(collection, nextval('collections_id_seq'));
    paths := paths || v_new;
    files := files || ARRAY(SELECT nextval('files_id_seq')::integer FROM unnest(v_new));
    own_files := ARRAY(SELECT files[array_position(paths, path)] FROM unnest(p_paths) path);
END $$;

-- Whether a run's instance has this collection, or one of these files.
CREATE OR REPLACE FUNCTION staged_is_taken(
    p_run bigint, p_dataset text, p_partition text, p_paths text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v lanes;
BEGIN
    SELECT * INTO v FROM lanes WHERE id = (SELECT lane FROM run_data WHERE id = p_run);
    RETURN EXISTS (
        SELECT FROM collections WHERE (connector, instance, dataset, partition)
            = (v.connector, v.instance, p_dataset, p_partition)
    ) OR EXISTS (
        SELECT FROM unnest(p_paths) wanted, LATERAL (
            SELECT FROM files
            WHERE (connector, path) = (v.connector, instance_path(v.instance, wanted)) LIMIT 1
        ) found);
END $$;

-- Returns a pass's last early batch if their records can still be made visible as they are.
-- Otherwise it turns them into ordinary batches.
CREATE OR REPLACE FUNCTION staged_check_early(p_run bigint, p_pass uuid) RETURNS saved_batches
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v saved_batches;
BEGIN
    SELECT * INTO v FROM saved_batches
    WHERE (run, pass) = (p_run, p_pass) AND early_base IS NOT NULL ORDER BY number DESC LIMIT 1;
    IF NOT FOUND OR NOT staged_is_taken(p_run, v.dataset, v.partition, v.early_paths)
        AND NOT EXISTS (
            SELECT FROM staged_batches b, unnest(b.cleared) n
            WHERE (b.run, b.pass) = (p_run, p_pass) AND b.number > v.number
                AND b.paths[n] = ANY (v.early_paths))
    THEN
        RETURN v;
    END IF;
    FOR v IN
        SELECT * FROM saved_batches WHERE (run, pass) = (p_run, p_pass) AND early_base IS NOT NULL
    LOOP
        WITH taken AS (
            DELETE FROM records WHERE file = ANY (v.early_files)
                AND position BETWEEN v.early_base AND v.early_base + 65535
            RETURNING position, body
        )
        UPDATE saved_batches SET bodies = ARRAY(SELECT body FROM taken ORDER BY position),
            early_base = NULL, early_collection = NULL, early_paths = NULL, early_files = NULL
        WHERE (run, pass, number) = (p_run, p_pass, v.number);
    END LOOP;
    RETURN NULL;
END $$;

-- Trigger on `saved_batches`: an early batch that is dropped takes its records with it.
CREATE OR REPLACE FUNCTION staged_drop_early() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM collections WHERE id = OLD.early_collection) THEN
        DELETE FROM records WHERE file = ANY (OLD.early_files)
            AND position BETWEEN OLD.early_base AND OLD.early_base + 65535;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER drop_early_records
    AFTER DELETE ON saved_batches FOR EACH ROW WHEN (OLD.early_base IS NOT NULL)
    EXECUTE FUNCTION staged_drop_early();
