-- The rows of `files`, which the mirror writes to disk.

-- Turns `data/x` into `data/@instance/x` for a named instance.
CREATE OR REPLACE FUNCTION instance_path(p_instance text, p_path text)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_instance = '' THEN p_path
        ELSE 'data/@' || p_instance || substr(p_path, 5) END;
$$;

-- Finds a file, or creates it, with p_id if that was reserved. The caller holds `instance_lock`.
CREATE OR REPLACE FUNCTION file_id(
    p_connector text, p_instance text, p_path text, p_id integer DEFAULT NULL
) RETURNS integer LANGUAGE plpgsql AS $$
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
        (
            SELECT path FROM files WHERE connector = p_connector AND path > v_path || '/'
                AND path < v_path || '0' LIMIT 1
        ),
        -- One lookup for each folder: `= ANY`, planned for a small table, reads all of its files.
        (
            SELECT path FROM generate_subscripts(v_names, 1) n, LATERAL (
                SELECT path FROM files
                WHERE (connector, path) = (p_connector, array_to_string(v_names[:n], '/')) LIMIT 1
            ) folder LIMIT 1
        ));
    IF v_clash IS NOT NULL THEN
        RAISE EXCEPTION
            'of % and %, one would have to be both a file and a folder; rename an output',
            v_path, v_clash;
    END IF;
    INSERT INTO files (id, connector, instance, path) OVERRIDING SYSTEM VALUE
    VALUES (coalesce(p_id, nextval('files_id_seq')), p_connector, p_instance, v_path)
    RETURNING id INTO v_id;
    RETURN v_id;
END $$;

-- Marks files for the mirror. None of their content is past p_position.
CREATE OR REPLACE FUNCTION files_mark(p_grown integer[], p_rewritten integer[], p_position bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE files SET is_stale = true, last_position = greatest(last_position, p_position),
        generation = generation + (id IN (SELECT unnest(p_rewritten)))::integer
    WHERE id = ANY (p_grown || p_rewritten);
END $$;

-- Trigger on `files`: records when a file became stale, to measure the mirror's lag.
CREATE OR REPLACE FUNCTION files_note_staleness() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.stale_since := clock_timestamp();
    RETURN NEW;
END $$;

-- Trigger on `files`: records when a file's content changed.
CREATE OR REPLACE FUNCTION file_note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.changed_at := now();
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER files_go_stale
    BEFORE UPDATE OF is_stale ON files FOR EACH ROW
    WHEN (NEW.is_stale AND NOT OLD.is_stale)
    EXECUTE FUNCTION files_note_staleness();

CREATE OR REPLACE TRIGGER note_change
    BEFORE UPDATE OF generation, last_position ON files FOR EACH ROW
    WHEN ((OLD.generation, OLD.last_position) <> (NEW.generation, NEW.last_position))
    EXECUTE FUNCTION file_note_change();
