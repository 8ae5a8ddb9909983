-- How the keys of one lane take turns, each within its own concurrency, order and rate.
--
-- A lane may have as many keys as runs, so each statement deals with many keys.

-- The run that is next in a key: the oldest that is in line, or else the first to join it. In an
-- ordered key, a later one that holds the lock of that run goes on first, or neither could.
CREATE OR REPLACE FUNCTION key_next(
    p_lane integer, p_priority integer, p_key text, p_now timestamptz
) RETURNS SETOF queue LANGUAGE sql STABLE AS $$
    SELECT chosen.* FROM (
        SELECT * FROM (
            (SELECT * FROM queue WHERE (lane, priority, key) = (p_lane, p_priority, p_key)
                AND sort_at <= '-infinity' ORDER BY sort_at, run LIMIT 1)
            UNION ALL
            (SELECT * FROM queue WHERE (lane, priority, key) = (p_lane, p_priority, p_key)
                AND sort_at > '-infinity' ORDER BY sort_at, run LIMIT 1)
        ) heads ORDER BY sort_at > p_now, run LIMIT 1
    ) head, LATERAL (
        SELECT * FROM queue WHERE head.is_ordered AND head.lock_key IS NOT NULL
            AND run = (SELECT id FROM run_data WHERE holds_lock AND lock_key = head.lock_key)
            AND (lane + 0, priority + 0, key || '') = (p_lane, p_priority, p_key)
        UNION ALL SELECT head.* LIMIT 1
    ) chosen
$$;

-- The first run that is before p_run in its key, and awaits approval.
CREATE OR REPLACE FUNCTION key_unapproved(
    p_lane integer, p_priority integer, p_key text, p_run bigint
) RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT run FROM approvals WHERE run < p_run AND lane = p_lane AND (
        SELECT (priority, key) = (p_priority, p_key) AND run_at <= now() FROM run_data
        WHERE id = run)
    ORDER BY run LIMIT 1
$$;

CREATE OR REPLACE FUNCTION key_bucket(p_lane integer, p_key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'key ' || p_lane::text || ' ' || p_key
$$;

-- A key's next run, how many more its concurrency and its rate allow, up to the terms' number, and
-- when a rate that is spent has room again. It has no row for a key with no queued run.
CREATE OR REPLACE FUNCTION key_state(
    p claim_terms, p_key text, p_skill skills, p_uncounted bigint[]
) RETURNS TABLE (
    run bigint, run_at timestamptz, sort_at timestamptz, is_ordered boolean, places integer,
    permits integer, permit_at timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT run, run_at, sort_at, is_ordered,
        CASE WHEN most IS NULL THEN p.runs
        WHEN is_ordered AND EXISTS (SELECT FROM key_unapproved(p.lane, p.priority, p_key, run))
            THEN 0
        ELSE most - (
            SELECT count(*)::integer FROM claims, unnest(runs) member
            WHERE (lane, key) = (p.lane, p_key) AND member <> ALL (p_uncounted)
        ) END,
        coalesce(rate.room, p.runs), CASE WHEN rate.room = 0 THEN rate.retry_at END
    FROM key_next(p.lane, p.priority, p_key, p.now)
    CROSS JOIN LATERAL (
        SELECT CASE WHEN is_ordered THEN 1 ELSE p_skill.key_concurrency END AS most
    ) concurrency
    LEFT JOIN (
        SELECT * FROM rate_room(ROW(NULL, key_bucket(p.lane, p_key), p_skill.key_rate_count,
            p_skill.key_rate_period, false), p.runs)
        WHERE p_skill.key_rate_count IS NOT NULL
    ) rate ON true
    OFFSET 0
$$;

CREATE OR REPLACE FUNCTION lane_skill(p_lane integer) RETURNS skills LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT s FROM lanes l JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
        WHERE l.id = p_lane);
END $$;

-- Where the terms are for called runs: the runs that wait for one. These do not count against their
-- keys, or a run that calls its own key would wait for ever.
CREATE OR REPLACE FUNCTION keys_uncounted(p claim_terms) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM queue
        WHERE is_called AND lane = p.lane AND priority + 0 = p.priority) THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT parent FROM run_data WHERE depth > 0 AND parent IS NOT NULL AND id = ANY (
        ARRAY(SELECT run FROM queue WHERE is_called UNION ALL SELECT run FROM running)));
END $$;

-- Whether its key lets a run start now.
CREATE OR REPLACE FUNCTION key_admits(p claim_terms, p_key text, p_run bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_skill CONSTANT skills := lane_skill(p.lane);
    v_uncounted CONSTANT bigint[] := keys_uncounted(p);
BEGIN
    RETURN EXISTS (SELECT FROM key_state(p, p_key, v_skill, v_uncounted)
        WHERE least(places, permits) > 0 AND (run = p_run OR NOT is_ordered));
END $$;

-- Shares the terms among the keys that are due, longest waiting first. p_has_others leaves a share
-- for the lane's runs that have no key.
CREATE OR REPLACE FUNCTION keys_turn(
    p claim_terms, p_has_others boolean,
    OUT made claims[], OUT taken integer, OUT bytes bigint, OUT retry_at timestamptz
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    -- How many more keys than there are slots to read, since some will have to wait.
    LOOKAHEAD CONSTANT integer := 100;
    -- How many to try that are due and yet cannot start, as when all need one cursor.
    MOST_STUCK CONSTANT integer := 24;
    v_most integer := p.runs;
    v_skill CONSTANT skills := lane_skill(p.lane);
    v_uncounted CONSTANT bigint[] := keys_uncounted(p);
    v_keys text[];
    v_size integer := 16;
    v_stuck integer := 0;
    v_part record;
BEGIN
    SELECT '{}', 0, 0 INTO made, taken, bytes;
    IF p.only_runs IS NULL THEN
        v_keys := ARRAY(SELECT key FROM (
            SELECT key, due_at, ctid AS place FROM key_turns
            WHERE (lane, priority) = (p.lane, p.priority) AND due_at <= p.now
            ORDER BY due_at LIMIT v_most + LOOKAHEAD
        ) due GROUP BY key ORDER BY min(due_at), min(place));
    ELSE
        v_keys := ARRAY(SELECT key FROM queue
            WHERE run = ANY (p.only_runs) AND lane + 0 = p.lane AND key <> ''
            GROUP BY key ORDER BY min(run));
    END IF;
    IF p_has_others AND EXISTS (SELECT FROM queue
        WHERE (lane, priority, key) = (p.lane, p.priority, '') AND sort_at <= p.now) THEN
        -- Rounded by chance, so that neither side starves when the slots are few.
        v_most := v_most - floor(v_most / (cardinality(v_keys) + 1.0) + random());
    END IF;
    WHILE v_keys <> '{}' AND taken < v_most AND v_stuck < MOST_STUCK LOOP
        v_size := least(v_size, v_most - taken, cardinality(v_keys));
        p.runs := greatest(1, (v_most - taken) / cardinality(v_keys));
        v_part := keys_claim(p, v_keys[:v_size], v_skill, v_uncounted);
        v_keys := v_keys[v_size + 1:] || v_part.again;
        made := made || v_part.made;
        taken := taken + v_part.taken;
        bytes := bytes + v_part.bytes;
        p.bytes := p.bytes - v_part.bytes;
        v_stuck := v_stuck + v_part.stuck;
        IF v_part.stuck + cardinality(v_part.made) < v_size THEN
            -- Keys have left the line, and there may be more behind those that were read.
            retry_at := p.now;
        END IF;
        v_size := CASE WHEN v_part.stuck = 0 THEN v_size * 16 ELSE v_size END;
    END LOOP;
END $$;

-- Claims up to the terms' number of runs for each key, and sends the keys to the back of the line.
-- Of those that are still due, `again` has the ones that got some, and `stuck` counts the others.
CREATE OR REPLACE FUNCTION keys_claim(
    p claim_terms, p_keys text[], p_skill skills, p_uncounted bigint[],
    OUT made claims[], OUT taken integer, OUT bytes bigint, OUT again text[], OUT stuck integer
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    -- A run's first request comes a little after its claim, and not always equally long after.
    SLACK CONSTANT interval := least('100 ms', p_skill.key_rate_period / 10);
    -- Read before all else, so that whatever happens later leaves a row that is not replaced.
    v_turns CONSTANT tid[] := ARRAY(SELECT ctid FROM key_turns
        WHERE key = ANY (p_keys) AND lane + 0 = p.lane AND priority + 0 = p.priority);
    v_picked record;
    v_whole record;
    v_claim claims;
    v_now timestamptz;
BEGIN
    -- A row that is locked is being changed, which gives its key another turn.
    SELECT array_agg(q.place ORDER BY n, c.run) AS places, array_agg(c.run) AS runs,
        array_agg(k.key) AS keys,
        bool_and(c.lock_key IS NULL AND c.bytes <= p.uncounted_bytes) AS are_plain
    INTO v_picked
    FROM unnest(p_keys) WITH ORDINALITY k (key, n),
        key_state(p, k.key, p_skill, p_uncounted) s,
        LATERAL (SELECT greatest(0, least(p.runs, s.places, s.permits))) allowed (most),
        LATERAL (
            SELECT * FROM (
                SELECT * FROM claimable(p) WHERE s.is_ordered
                    AND (key, sort_at, run) = (k.key, s.sort_at, s.run)
                UNION ALL
                (SELECT * FROM claimable(p) WHERE NOT s.is_ordered AND key = k.key
                    AND sort_at = '-infinity' ORDER BY run LIMIT most)
                UNION ALL
                (SELECT * FROM claimable(p) WHERE NOT s.is_ordered AND key = k.key
                    AND sort_at > '-infinity' AND sort_at <= p.now ORDER BY sort_at, run LIMIT most)
            ) due WHERE is_free ORDER BY run LIMIT most
        ) c,
        LATERAL (SELECT ctid FROM queue WHERE ctid = c.place FOR UPDATE SKIP LOCKED) q (place);
    v_whole := claim_make(p, '', v_picked.places, v_picked.are_plain);
    SELECT '{}', v_whole.taken, coalesce(v_whole.bytes, 0) INTO made, taken, bytes;
    IF taken > 0 THEN
        -- A key's runs are counted by its claims, so each gets one of its own.
        v_claim := v_whole.claim;
        WITH whole AS (DELETE FROM claims WHERE token = v_claim.token), parts AS (
            INSERT INTO claims AS c (worker, started_at, lease_until, lane, is_rated, key, runs)
            SELECT p.worker, v_claim.started_at, v_claim.lease_until, p.lane, p.is_rated, key,
                array_agg(run ORDER BY run)
            FROM (
                SELECT run, max(key) AS key FROM (
                    SELECT unnest(v_picked.runs), unnest(v_picked.keys)
                    UNION ALL SELECT unnest(v_claim.runs), NULL
                ) listed (run, key) GROUP BY run HAVING count(*) = 2
            ) claimed GROUP BY key ORDER BY min(run)
            RETURNING c
        )
        SELECT array_agg(c) INTO made FROM parts;
        PERFORM permits_grant(key_bucket(p.lane, key), p_skill.key_rate_count, cardinality(runs),
            clock_timestamp() + SLACK)
        FROM unnest(made) WHERE p_skill.key_rate_count IS NOT NULL;
    END IF;

    -- The end of one of its runs wakes a key that is full, but a run that begins to wait does not.
    v_now := clock_timestamp();
    WITH replaced AS (DELETE FROM key_turns WHERE ctid = ANY (v_turns)), turned AS (
        INSERT INTO key_turns
        SELECT CASE WHEN places > 0 THEN greatest(v_now, run_at, permit_at)
                WHEN p_uncounted = '{}' THEN 'infinity' ELSE v_now + interval '1 s' END,
            p.lane, p.priority, k.key
        FROM unnest(p_keys) k (key), key_state(p, k.key, p_skill, p_uncounted)
        RETURNING key, due_at
    )
    SELECT array_agg(key) FILTER (WHERE is_served), count(*) FILTER (WHERE NOT is_served)
    INTO again, stuck FROM (
        SELECT key, key IN (SELECT key FROM unnest(made)) AS is_served FROM turned
        WHERE due_at = v_now
    ) due;
END $$;

-- Records that p_taken permits of a bucket of p_count are spent at p_at.
CREATE OR REPLACE FUNCTION permits_grant(
    p_bucket text, p_count integer, p_taken integer, p_at timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_last bigint;
BEGIN
    INSERT INTO rate_buckets AS b (key, granted) VALUES (p_bucket, p_taken)
    ON CONFLICT (key) DO UPDATE SET granted = b.granted + p_taken RETURNING granted INTO v_last;
    DELETE FROM rate_permits WHERE bucket = p_bucket
        AND number > v_last - p_taken - p_count AND number <= v_last - p_count;
    INSERT INTO rate_permits
    SELECT p_bucket, number, p_at, p_at FROM generate_series(v_last - p_taken + 1, v_last) number;
END $$;

-- Drops the buckets of keys that have not started a run for a whole period, as most never will
-- again. One that a claim has just drawn on no longer has the same count.
CREATE OR REPLACE FUNCTION key_rates_sweep() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_idle text[] := ARRAY(
        SELECT b.key FROM rate_buckets b
        WHERE b.key ^@ 'key ' AND (b.key, b.granted) IN (
            SELECT bucket, number FROM rate_permits
            LEFT JOIN lanes l ON l.id::text = split_part(bucket, ' ', 2)
            LEFT JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
            WHERE bucket ^@ 'key ' AND spent_at + coalesce(key_rate_period, '0') < now())
        FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM rate_permits WHERE bucket = ANY (v_idle);
    DELETE FROM rate_buckets WHERE key = ANY (v_idle);
END $$;

-- What a queued run waits for on account of its key, if anything, in words.
CREATE OR REPLACE FUNCTION key_wait(p_run bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v record;
    v_running bigint[];
    v_ahead bigint;
BEGIN
    SELECT q.*, d.debounce_until, s.key_concurrency, s.key_rate_count, s.key_rate_period INTO v
    FROM queue q JOIN run_data d ON d.id = q.run JOIN lanes l ON l.id = q.lane
    JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) WHERE q.run = p_run;
    IF NOT FOUND OR v.run_at > now() THEN
        RETURN CASE WHEN v.debounce_until >= v.run_at
            THEN 'more events with its key (`queue.debounce`)' END;
    END IF;
    v_running := ARRAY(SELECT run FROM running WHERE (lane, key) = (v.lane, v.key));
    IF v.is_ordered THEN
        v_ahead := coalesce(v_running[1], (SELECT key_unapproved(v.lane, v.priority, v.key, p_run)),
            (SELECT run FROM key_next(v.lane, v.priority, v.key, now())));
        IF v_ahead <> p_run THEN
            RETURN format('run %s, which is ahead of it with the same key', v_ahead);
        END IF;
    ELSIF cardinality(v_running) >= v.key_concurrency THEN
        RETURN 'the end of another run with its key (`queue.concurrency`)';
    END IF;
    RETURN CASE WHEN v.key_rate_count IS NOT NULL AND (rate_room(ROW(NULL,
        key_bucket(v.lane, v.key), v.key_rate_count, v.key_rate_period, false), 1)).room = 0
        THEN 'the rate of its key (`queue.rate`)' END;
END $$;
