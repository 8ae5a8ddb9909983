-- Tells a claim which lanes and keys to look at, so that those which wait cost it nothing.
--
-- Every queued run is covered by a row of `turns` that is due no later than the run can start, and
-- a run with a key also by a row of `key_turns`. Others only insert into these tables and `wakes`,
-- so no enqueue waits for another. A claim replaces the rows that it has read by one that says when
-- to come back; a lane or key that it has served goes to the back of the line.

-- Trigger on `queue`.
CREATE OR REPLACE FUNCTION turns_add() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH keys AS (
        SELECT lane, priority, key, min(run_at) AS due_at, min(run) AS first_run FROM entries
        GROUP BY lane, priority, key
    ), keyed AS (
        INSERT INTO key_turns SELECT due_at, lane, priority, key FROM keys WHERE key <> ''
    )
    INSERT INTO turns
    SELECT min(due_at), min(due_at) FILTER (WHERE key = ''), min(first_run) FILTER (WHERE key = ''),
        lane, priority
    FROM keys GROUP BY lane, priority;
    IF FOUND THEN
        PERFORM pg_notify('errand', 'queued');
    END IF;
    RETURN NULL;
END $$;

-- When the next turn comes after p_now. As a table, so that Postgres inlines it.
CREATE OR REPLACE FUNCTION turns_next(p_now timestamptz) RETURNS SETOF timestamptz
LANGUAGE sql STABLE AS $$
    SELECT min(due_at) FROM turns WHERE due_at > p_now AND due_at < 'infinity'
$$;

-- The first p_most lanes that are due, of the ordinary ones and of the light ones.
CREATE OR REPLACE FUNCTION turns_first(p_now timestamptz, p_most integer) RETURNS integer[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        WITH due AS MATERIALIZED (
            SELECT lane, priority, min(due_at) AS due_at, lane IN (
                SELECT l.id FROM skills s JOIN lanes l ON (l.connector, l.skill) = (s.connector, s.id)
                WHERE s.light
            ) AS is_light
            FROM turns WHERE due_at <= p_now GROUP BY lane, priority
        )
        (SELECT lane FROM due WHERE is_light ORDER BY priority, due_at, lane LIMIT p_most)
        UNION ALL
        (SELECT lane FROM due WHERE NOT is_light ORDER BY priority, due_at, lane LIMIT p_most));
END $$;

-- Makes the turns due that `wakes` names. The caller holds the claim's lock.
CREATE OR REPLACE FUNCTION turns_wake(p_now timestamptz) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_wakes wakes[];
BEGIN
    WITH woken AS (DELETE FROM wakes w WHERE lane > 0 RETURNING w)
    SELECT array_agg(DISTINCT w) INTO v_wakes FROM woken;
    UPDATE key_turns SET due_at = p_now, noted_at = p_now WHERE ctid = ANY (ARRAY(
        SELECT unnest(CASE WHEN w.key IS NULL
            THEN ARRAY(SELECT ctid FROM key_turns WHERE lane = w.lane AND due_at > p_now)
            ELSE ARRAY(SELECT ctid FROM key_turns
                WHERE key = w.key AND lane + 0 = w.lane AND due_at > p_now) END)
        FROM unnest(v_wakes) w));
    UPDATE turns SET due_at = p_now, noted_at = p_now
    WHERE lane = ANY (ARRAY(SELECT lane FROM unnest(v_wakes))) AND due_at + '0' > p_now;
END $$;

-- Has the next claim look at those of a connector's lanes that have runs queued.
CREATE OR REPLACE FUNCTION lanes_wake(p_connector text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO wakes (lane) SELECT id FROM lanes, pg_notify('errand', 'queued')
    WHERE connector = p_connector AND (SELECT true FROM turns WHERE lane = id LIMIT 1);
$$;

-- Trigger on `skills`.
CREATE OR REPLACE FUNCTION keys_wake() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO wakes SELECT id, NULL FROM lanes WHERE (connector, skill) = (NEW.connector, NEW.id);
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER queue_grows
    AFTER INSERT ON queue REFERENCING NEW TABLE AS entries FOR EACH STATEMENT
    EXECUTE FUNCTION turns_add();

CREATE OR REPLACE TRIGGER queue_changes
    AFTER UPDATE ON queue REFERENCING NEW TABLE AS entries FOR EACH STATEMENT
    EXECUTE FUNCTION turns_add();

CREATE OR REPLACE TRIGGER key_limits_change
    AFTER UPDATE ON skills FOR EACH ROW
    WHEN ((OLD.key_concurrency, OLD.key_rate_count, OLD.key_rate_period)
        IS DISTINCT FROM (NEW.key_concurrency, NEW.key_rate_count, NEW.key_rate_period))
    EXECUTE FUNCTION keys_wake();
