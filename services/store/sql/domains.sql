-- The feeds of domains: what each successful run brought.

-- In `files`, a feed has '@' and its home's id in place of a connector, and a path from that home.
CREATE OR REPLACE FUNCTION feed_path(p_domain text, p_at timestamptz)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'domains/' || p_domain || to_char(p_at AT TIME ZONE 'UTC', '/YYYY-MM".jsonl"');
$$;

-- Trigger on `audit_seals`. Feeds grow as the log is sealed, so that no commit waits for them and
-- their order never changes.
CREATE OR REPLACE FUNCTION feed_extend()
RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_after bigint := coalesce((SELECT last_entry FROM audit_seals WHERE number = NEW.number - 1),
        0);
BEGIN
    -- Spares a read of every entry.
    IF NOT EXISTS (SELECT FROM connectors WHERE domains <> '{}') THEN
        RETURN NULL;
    END IF;
    WITH fed AS (
        INSERT INTO domain_feed
        SELECT a.id, unnest(c.domains), a.at, c.home, a.connector, a.instance, a.skill, a.run,
            r.added, r.updated, r.removed, r.files
        FROM audit a JOIN connectors c ON c.id = a.connector,
            LATERAL (
                SELECT added, updated, removed, coalesce(files, '{}') AS files FROM outcomes
                WHERE run = a.run LIMIT 1
            ) r
        WHERE a.id > v_after AND a.id <= NEW.last_entry AND a.event = 'succeeded'
            AND a.connector = ANY (ARRAY(SELECT id FROM connectors WHERE domains <> '{}'))
            -- A run that wrote only a document is listed too, though it changed no record.
            AND (r.added + r.updated + r.removed > 0
                OR NOT '.jsonl' = ALL (SELECT right(unnest(r.files), 6)))
        ON CONFLICT DO NOTHING RETURNING *
    ), touched AS (
        SELECT '@' || home AS owner, feed_path(domain, at) AS path, min(entry) AS first,
            max(entry) AS last FROM fed GROUP BY 1, 2
    ), known AS (
        UPDATE files f SET last_position = t.last, is_stale = true
        FROM touched t WHERE (f.connector, f.path) = (t.owner, t.path) RETURNING f.connector, f.path
    )
    INSERT INTO files (connector, instance, path, first_position, last_position)
    SELECT owner, '', path, first, last FROM touched WHERE (owner, path) NOT IN (TABLE known);
    RETURN NULL;
END $$;

-- Trigger on `domain_feed`: has the mirror rewrite the feeds that lost rows.
CREATE OR REPLACE FUNCTION feed_rewrite() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE files SET generation = generation + 1, is_stale = true
    WHERE (connector, path) IN (SELECT '@' || home, feed_path(domain, at) FROM gone);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER extend_feeds
    AFTER INSERT ON audit_seals FOR EACH ROW
    EXECUTE FUNCTION feed_extend();

CREATE OR REPLACE TRIGGER rewrite_feeds
    AFTER DELETE ON domain_feed REFERENCING OLD TABLE AS gone FOR EACH STATEMENT
    EXECUTE FUNCTION feed_rewrite();
