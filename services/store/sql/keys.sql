-- How the keys of one lane take turns, each within its own concurrency, order and rate.

-- Shares the terms among the keys that are due, longest waiting first. p_has_others leaves a share
-- for the lane's runs that have no key.
CREATE OR REPLACE FUNCTION keys_turn(
    p claim_terms, p_has_others boolean,
    OUT made claims[], OUT taken integer, OUT bytes bigint, OUT retry_at timestamptz
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    -- How many more keys than there are slots to look at, since some will have to wait.
    LOOKAHEAD CONSTANT integer := 100;
    v_most CONSTANT integer := p.runs;
    v_skill skills := (SELECT s FROM lanes l
        JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill) WHERE l.id = p.lane);
    v_key record;
    v_places tid[];
    v_part record;
BEGIN
    SELECT '{}', 0, 0 INTO made, taken, bytes;
    FOR v_key IN
        SELECT key, count(*) OVER (ORDER BY min(due_at) DESC, key DESC) AS rivals FROM (
            (
                SELECT key, due_at FROM key_turns
                WHERE (lane, priority) = (p.lane, p.priority) AND due_at <= p.now
                    AND p.only_runs IS NULL
                ORDER BY due_at LIMIT v_most + LOOKAHEAD
            )
            UNION ALL
            SELECT key, run_at FROM queue
            WHERE run = ANY (p.only_runs) AND lane + 0 = p.lane AND key <> ''
        ) due GROUP BY key ORDER BY min(due_at), key
    LOOP
        EXIT WHEN taken = v_most;
        p.runs := ceil((v_most - taken)::real / (v_key.rivals + p_has_others::integer));
        v_places := ARRAY(SELECT ctid FROM key_turns
            WHERE key = v_key.key AND lane + 0 = p.lane AND priority + 0 = p.priority);
        v_part := key_claim(p, v_key.key, v_skill);
        WITH replaced AS (DELETE FROM key_turns WHERE ctid = ANY (v_places))
        INSERT INTO key_turns SELECT v_part.due_at, p.lane, p.priority, v_key.key
        WHERE v_part.due_at IS NOT NULL;
        IF v_part.taken > 0 THEN
            SELECT made || v_part.claim, taken + v_part.taken, bytes + v_part.bytes
            INTO made, taken, bytes;
            p.bytes := p.bytes - v_part.bytes;
        ELSIF (v_part.due_at <= clock_timestamp()) IS NOT TRUE THEN
            -- This key has left the line, and there may be more behind those that were read.
            retry_at := p.now;
        END IF;
    END LOOP;
END $$;

-- Claims what one key may start, and says when it is next due: null if it has no runs left, and
-- 'infinity' if one of its runs must end first.
CREATE OR REPLACE FUNCTION key_claim(
    p claim_terms, p_key text, p_skill skills,
    OUT claim claims, OUT taken integer, OUT bytes bigint, OUT due_at timestamptz
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    -- A run's first request comes a little after its claim, and not always equally long after.
    SLACK CONSTANT interval := least('100 ms', p_skill.key_rate_period / 10);
    v_bucket CONSTANT text := 'key ' || p.lane || ' ' || p_key;
    v_running CONSTANT integer := (SELECT coalesce(sum(cardinality(runs)), 0) FROM claims
        WHERE (lane, key) = (p.lane, p_key));
    v_next record;
    v_limit integer;
    v_rate record;
    v_part record;
BEGIN
    taken := 0;
    v_next := key_next(p, p_key);
    v_limit := CASE WHEN v_next.is_ordered THEN 1 ELSE p_skill.key_concurrency END;
    p.runs := least(p.runs, v_limit - v_running);
    IF p.runs > 0 AND p_skill.key_rate_count IS NOT NULL THEN
        v_rate := rate_room(
            ROW(NULL, v_bucket, p_skill.key_rate_count, p_skill.key_rate_period, false), p.runs);
        p.runs := v_rate.room;
        due_at := v_rate.retry_at;
    END IF;
    IF p.runs > 0 AND v_next.run_at <= p.now THEN
        -- A row that is locked is being changed, which gives the key another turn.
        v_part := claim_make(p, p_key, ARRAY(
            SELECT ctid FROM queue WHERE ctid = ANY (ARRAY(
                SELECT place FROM (
                    (SELECT place, run, is_free FROM claimable(p) WHERE key = p_key
                        AND sort_at = '-infinity' AND (run = v_next.run OR NOT v_next.is_ordered)
                        AND run <= CASE WHEN v_next.is_ordered THEN v_next.run ELSE 1e18::bigint END
                        ORDER BY run LIMIT p.runs)
                    UNION ALL
                    (SELECT place, run, is_free FROM claimable(p) WHERE key = p_key
                        AND sort_at > '-infinity' AND sort_at <= p.now
                        AND (run = v_next.run OR NOT v_next.is_ordered)
                        ORDER BY sort_at, run LIMIT p.runs)
                ) due WHERE is_free ORDER BY run LIMIT p.runs))
            ORDER BY run FOR UPDATE SKIP LOCKED
        ), false);
        claim := v_part.claim;
        taken := v_part.taken;
        bytes := v_part.bytes;
        IF taken > 0 THEN
            v_next := key_next(p, p_key);
        END IF;
    END IF;
    IF taken > 0 AND p_skill.key_rate_count IS NOT NULL THEN
        PERFORM permits_grant(v_bucket, p_skill.key_rate_count, taken, clock_timestamp() + SLACK);
    END IF;
    due_at := CASE WHEN v_next.run IS NULL THEN NULL
        WHEN v_running + taken >= v_limit THEN 'infinity'
        ELSE greatest(clock_timestamp(), v_next.run_at, CASE WHEN taken = p.runs THEN due_at END)
    END;
END $$;

-- The run that is next in a key: the oldest that is in line, or else the first to join it.
CREATE OR REPLACE FUNCTION key_next(
    p claim_terms, p_key text, OUT run bigint, OUT run_at timestamptz, OUT is_ordered boolean
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    SELECT run, run_at, is_ordered INTO run, run_at, is_ordered FROM (
        (SELECT * FROM queue WHERE (lane, priority, key) = (p.lane, p.priority, p_key)
            AND sort_at = '-infinity' ORDER BY run LIMIT 1)
        UNION ALL
        (SELECT * FROM queue WHERE (lane, priority, key) = (p.lane, p.priority, p_key)
            AND sort_at > '-infinity' ORDER BY sort_at, run LIMIT 1)
    ) heads ORDER BY sort_at > p.now, run LIMIT 1;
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
    v_terms claim_terms;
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
        SELECT v.lane, v.priority, now() INTO v_terms.lane, v_terms.priority, v_terms.now;
        v_ahead := coalesce(v_running[1], (key_next(v_terms, v.key)).run);
        IF v_ahead <> p_run THEN
            RETURN format('run %s, which is ahead of it with the same key', v_ahead);
        END IF;
    ELSIF cardinality(v_running) >= v.key_concurrency THEN
        RETURN 'the end of another run with its key (`queue.concurrency`)';
    END IF;
    RETURN CASE WHEN v.key_rate_count IS NOT NULL AND (rate_room(ROW(NULL,
        'key ' || v.lane || ' ' || v.key, v.key_rate_count, v.key_rate_period, false), 1)).room = 0
        THEN 'the rate of its key (`queue.rate`)' END;
END $$;
