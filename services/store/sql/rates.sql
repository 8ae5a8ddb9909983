-- Rate limits that hold across the cluster.
--
-- A bucket of N requests a period numbers its permits. Permit n is granted only once permit n - N
-- is a full period old, so no window holds more than N. A permit's age counts from when its reply
-- began, which is after the provider saw the request, so network delays cannot bunch requests up.
-- Until the worker reports that moment, it is taken to be two seconds after the grant.

-- The buckets that a lane draws on. A light run makes no request, so only its own rate applies.
CREATE OR REPLACE VIEW lane_rates AS
SELECT l.id AS lane, rate.*
FROM lanes l
JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
JOIN connectors c ON c.id = l.connector
CROSS JOIN LATERAL (VALUES
    (l.connector || '@' || l.instance || '/' || l.skill, s.rate_count, s.rate_period, false),
    (l.connector || '@' || l.instance, CASE WHEN NOT s.light THEN c.rate_count END, c.rate_period,
        true),
    (l.connector || '@*', CASE WHEN NOT s.light THEN c.total_rate_count END, c.total_rate_period,
        true)
) rate (bucket, count, period, is_shared)
WHERE rate.count IS NOT NULL;

-- Asks for a permit for a run's next request. The verdict is 'granted', 'wait', 'spent' (its budget
-- of requests is used up) or 'fenced' (the claim is lost).
CREATE OR REPLACE FUNCTION runs_permit(
    p_run bigint, p_claim uuid, p_most_requests integer, p_pause_keys text[], p_pauses_lane boolean,
    OUT verdict text, OUT wait_seconds double precision, OUT buckets text[], OUT numbers bigint[]
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_run record;
    v_taken record;
BEGIN
    SELECT lane, requests INTO v_run FROM run_data
    WHERE id = p_run AND claim_holds(p_run, p_claim);
    verdict := CASE WHEN NOT FOUND THEN 'fenced' WHEN v_run.requests >= p_most_requests
        THEN 'spent' END;
    IF verdict IS NOT NULL THEN
        RETURN;
    END IF;
    v_taken := rate_take(v_run.lane, p_pause_keys, p_pauses_lane);
    IF v_taken.retry_at IS NOT NULL THEN
        verdict := 'wait';
        wait_seconds := extract(epoch FROM v_taken.retry_at - clock_timestamp());
        RETURN;
    END IF;
    verdict := 'granted';
    buckets := v_taken.buckets;
    numbers := v_taken.numbers;
    -- Only a budget needs the count to be exact after a crash.
    IF p_most_requests IS NULL AND buckets = '{}' THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    UPDATE run_data SET requests = requests + 1, permitted_claim = p_claim WHERE id = p_run;
END $$;

-- Takes one permit from each of a lane's buckets, or takes none and returns when to ask again.
CREATE OR REPLACE FUNCTION rate_take(
    p_lane integer, p_pause_keys text[], p_pauses_lane boolean,
    OUT retry_at timestamptz, OUT buckets text[], OUT numbers bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    v_rates lane_rates[] := ARRAY(SELECT r FROM lane_rates r WHERE lane = p_lane ORDER BY bucket);
    v_rate lane_rates;
    v_number bigint;
    v_now timestamptz;
BEGIN
    buckets := '{}';
    numbers := '{}';
    SELECT clock_wait_until(max(until)) INTO retry_at FROM rate_pauses
    WHERE key = ANY (p_pause_keys) AND until > now();
    IF retry_at IS NOT NULL THEN
        -- The lane's other runs can wait in the queue instead of finding this out one by one.
        -- They look again each minute, in case the credential has been replaced.
        UPDATE lanes SET paused_until = least(retry_at, now() + interval '1 min')
        WHERE id = p_lane AND p_pauses_lane;
        RETURN;
    END IF;
    FOREACH v_rate IN ARRAY v_rates LOOP
        INSERT INTO rate_buckets (key) VALUES (v_rate.bucket) ON CONFLICT DO NOTHING;
        PERFORM FROM rate_buckets WHERE key = v_rate.bucket FOR UPDATE;
        retry_at := greatest(retry_at, (rate_room(v_rate, 1)).retry_at);
    END LOOP;
    IF retry_at IS NOT NULL THEN
        RETURN;
    END IF;
    FOREACH v_rate IN ARRAY v_rates LOOP
        UPDATE rate_buckets SET granted = granted + 1 WHERE key = v_rate.bucket
        RETURNING granted INTO v_number;
        DELETE FROM rate_permits WHERE bucket = v_rate.bucket AND number = v_number - v_rate.count;
        v_now := clock_timestamp();
        INSERT INTO rate_permits VALUES (v_rate.bucket, v_number, v_now, v_now + interval '2 s');
        buckets := buckets || v_rate.bucket;
        numbers := numbers || v_number;
    END LOOP;
END $$;

-- How many permits, up to p_most, could be granted now, and when to look again for another.
CREATE OR REPLACE FUNCTION rate_room(p_rate lane_rates, p_most integer, OUT room integer,
    OUT retry_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    v_oldest bigint := coalesce((SELECT granted FROM rate_buckets WHERE key = p_rate.bucket),
        0) - p_rate.count + 1;
BEGIN
    -- A permit whose reply is not reported yet may be older than assumed, so look again early.
    SELECT number - v_oldest,
        clock_wait_until(p_rate.period + least(clock_timestamp(),
            CASE WHEN spent_at = granted_at + interval '2 s' THEN granted_at ELSE spent_at END))
    INTO room, retry_at FROM rate_permits
    WHERE bucket = p_rate.bucket AND number >= v_oldest AND number < v_oldest + p_most
        AND spent_at + p_rate.period > clock_timestamp()
    ORDER BY number LIMIT 1;
    room := coalesce(room, least(p_most, p_rate.count));
END $$;

-- Takes p_wanted permits, at most p_count, from an agent's bucket, or returns the seconds to wait.
CREATE OR REPLACE FUNCTION agent_take(p_bucket text, p_count integer, p_period interval,
    p_wanted integer)
RETURNS double precision LANGUAGE plpgsql AS $$
DECLARE
    v_retry_at timestamptz;
    v_number bigint;
BEGIN
    INSERT INTO rate_buckets (key) VALUES (p_bucket) ON CONFLICT DO NOTHING;
    PERFORM FROM rate_buckets WHERE key = p_bucket FOR UPDATE;
    -- Permits age in order, so there is room for all if there is for the last.
    v_retry_at :=
        (rate_room(ROW(NULL, p_bucket, p_count - p_wanted + 1, p_period, false), 1)).retry_at;
    IF v_retry_at IS NULL THEN
        UPDATE rate_buckets SET granted = granted + p_wanted WHERE key = p_bucket
        RETURNING granted INTO v_number;
        DELETE FROM rate_permits WHERE bucket = p_bucket
            AND number BETWEEN v_number - p_count - p_wanted + 1 AND v_number - p_count;
        INSERT INTO rate_permits
        SELECT p_bucket, generate_series(v_number - p_wanted + 1, v_number), now(), now();
    END IF;
    RETURN extract(epoch FROM v_retry_at - clock_timestamp());
END $$;
