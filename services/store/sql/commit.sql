-- How a run leaves its claim: it ends, or goes back to the queue. Its audit entry commits with it.

-- Moves runs to their next state, and returns those whose claim still held. The settings force
-- hash joins of batch-sized inputs whatever the statistics say; a nested loop here is quadratic.
CREATE OR REPLACE FUNCTION runs_end(p_outcomes run_outcome[]) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off
    SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_tokens uuid[];
    v_returning bigint[];
    v record;
BEGIN
    SELECT array_agg(DISTINCT claim), array_agg(run) FILTER (WHERE state = 'queued')
    INTO v_tokens, v_returning FROM unnest(p_outcomes);
    -- Whoever cancels a run holds this lock, so no request to stop comes too late to be seen.
    IF v_returning IS NOT NULL THEN
        PERFORM FROM run_data WHERE id = ANY (v_returning) ORDER BY id FOR NO KEY UPDATE;
    END IF;
    PERFORM FROM claims WHERE token = ANY (v_tokens) ORDER BY token FOR UPDATE;
    WITH members AS MATERIALIZED (
        SELECT m.*, o.* FROM (
            SELECT token, started_at AS claimed_at, unnest(runs) AS member FROM claims
            WHERE token = ANY (v_tokens)
        ) m LEFT JOIN unnest(p_outcomes) o ON (o.run, o.claim) = (m.member, m.token)
    ), rest AS MATERIALIZED (
        SELECT token, array_agg(member) AS runs FROM members WHERE run IS NULL GROUP BY token
    ), shrunk AS (
        UPDATE claims c SET runs = rest.runs FROM rest
        WHERE c.token = ANY (v_tokens) AND c.token = rest.token
    ), emptied AS (
        DELETE FROM claims WHERE token = ANY (v_tokens) AND token NOT IN (SELECT token FROM rest)
    ), ended AS MATERIALIZED (
        SELECT o.run, d.lane, d.depth, d.actor, d.version, o.result, o.error, o.event, o.detail, o.writes,
            CASE WHEN o.state = 'queued' AND d.cancel_requested THEN 'cancelled'
                ELSE o.state END AS state,
            coalesce(d.started_at, o.claimed_at) AS started_at,
            d.attempts + (o.event NOT IN ('parked', 'released'))::integer AS attempts,
            d.requests + o.requests AS requests, d.added + coalesce(o.added, 0) AS added,
            d.updated + coalesce(o.updated, 0) AS updated,
            d.removed + coalesce(o.removed, 0) AS removed,
            CASE WHEN d.files IS NULL OR o.files IS NULL THEN coalesce(d.files, o.files)
                ELSE ARRAY(SELECT DISTINCT unnest(d.files || o.files) ORDER BY 1 LIMIT 100)
            END AS files,
            d.holds_lock OR d.suspicion > 0 OR d.progress IS NOT NULL OR d.singleton IS NOT NULL
                OR d.key IS NOT NULL AS holds_anything
        FROM members o, LATERAL (SELECT * FROM run_data WHERE id = o.run LIMIT 1) d
        WHERE o.run IS NOT NULL
    ), kept AS (
        INSERT INTO outcomes
        SELECT run, started_at, (SELECT clock_timestamp()), added, updated, removed, lane, attempts,
            requests, state, result, error, files
        FROM ended WHERE state <> 'queued' RETURNING 1
    ), by_lane AS MATERIALIZED (
        SELECT lane, bool_or(state = 'succeeded') AS has_succeeded,
            count(*) FILTER (WHERE state IN ('failed', 'uncertain')) AS failures,
            max(error) FILTER (WHERE state IN ('failed', 'uncertain')) AS error
        FROM ended GROUP BY lane
    ), audited AS (
        INSERT INTO audit (event, actor, connector, instance, skill, version, run, detail, writes)
        SELECT CASE WHEN e.state = 'cancelled' THEN e.state ELSE e.event END,
            coalesce(CASE WHEN e.state = 'cancelled' THEN run_canceller(e.run) END, e.actor),
            l.connector, l.instance, l.skill, e.version, e.run, e.detail, e.writes
        FROM ended e JOIN lanes l ON l.id = e.lane AND l.id = ANY (ARRAY(SELECT lane FROM by_lane))
        ORDER BY e.run RETURNING 1
    )
    SELECT coalesce(array_agg(run), '{}') AS ids,
        array_agg(run) FILTER (WHERE state <> 'queued' AND holds_anything) AS holders,
        array_agg(run) FILTER (WHERE state = 'succeeded' AND depth > 0) AS called,
        array_agg(run) FILTER (WHERE state = 'queued') AS returned,
        array_agg(started_at) FILTER (WHERE state = 'queued') AS starts,
        ARRAY(SELECT lane FROM by_lane) AS lanes,
        -- This locks the lanes' health, so the counts make it wait until the rest is inserted.
        (SELECT count(health_note(lane, has_succeeded, failures, error))
            FROM (SELECT * FROM by_lane ORDER BY lane) in_order
            WHERE (SELECT count(*) FROM kept) + (SELECT count(*) FROM audited) > 0)
    INTO v FROM ended;
    IF v.holders IS NOT NULL THEN
        PERFORM runs_let_go(v.holders);
    END IF;
    IF v.called IS NOT NULL THEN
        PERFORM callers_wake(v.called);
    END IF;
    IF v.returned IS NOT NULL THEN
        PERFORM runs_requeue(p_outcomes, v.returned, v.starts);
    END IF;
    PERFORM failures_close_redone(v.lanes, v.ids), pg_notify('errand', 'finished');
    RETURN v.ids;
END $$;

-- Puts p_runs back in the queue as their outcomes say. p_starts has when each first started.
CREATE OR REPLACE FUNCTION runs_requeue(
    p_outcomes run_outcome[], p_runs bigint[], p_starts timestamptz[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE run_data d SET started_at = back.started_at,
        holds_lock = d.holds_lock AND o.progress IS NOT NULL,
        -- A run that resumes goes first among those of its priority; see `NewRun`.
        priority = CASE WHEN o.progress IS NULL OR d.is_ordered THEN d.priority
            ELSE d.priority & ~3 END,
        run_at = coalesce(clock_timestamp() + o.delay_seconds * interval '1 s',
            least(d.run_at, clock_timestamp())),
        attempts = d.attempts + (o.event NOT IN ('parked', 'released'))::integer,
        requests = d.requests + o.requests,
        suspicion = CASE o.event WHEN 'abandoned' THEN d.suspicion + 1
            WHEN 'released' THEN least(d.suspicion, 1) ELSE 0 END,
        failures = o.failures, error = o.error, waiting_for = o.waiting_for, progress = o.progress,
        is_over_daily_budget = o.is_over_daily_budget
    FROM unnest(p_runs, p_starts) back (run, started_at) JOIN unnest(p_outcomes) o USING (run)
    WHERE d.id = ANY (p_runs) AND d.id = back.run AND o.state = 'queued';
    PERFORM queue_add(p_runs);
    PERFORM callers_wake(ARRAY(SELECT awaited_run FROM run_data WHERE id = ANY (p_runs)));
    INSERT INTO wakes
    SELECT DISTINCT lane, key FROM run_data WHERE id = ANY (p_runs) AND key IS NOT NULL;
    PERFORM incident_raise(id) FROM run_data
    WHERE id = ANY (p_runs) AND outage_since IS NOT NULL AND error IS NOT NULL;
END $$;

-- Frees what runs hold only until they end: a lock, a singleton, progress and a place in a key.
CREATE OR REPLACE FUNCTION runs_let_go(p_runs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE run_data SET holds_lock = false, singleton = NULL, progress = NULL, suspicion = 0
    WHERE id = ANY (p_runs)
        AND (holds_lock OR singleton IS NOT NULL OR progress IS NOT NULL OR suspicion > 0);
    INSERT INTO wakes
    SELECT DISTINCT lane, key FROM run_data WHERE id = ANY (p_runs) AND key IS NOT NULL;
    IF FOUND THEN
        PERFORM pg_notify('errand', 'queued');
    END IF;
END $$;

-- Keeps a lane's health: its last success, and how many runs have failed since.
CREATE OR REPLACE FUNCTION health_note(
    p_lane integer, p_has_succeeded boolean, p_failures bigint, p_error text
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO lane_health AS h (lane, succeeded_at, failed_at, failures, error)
    SELECT p_lane, CASE WHEN p_has_succeeded THEN now() END,
        CASE WHEN p_failures > 0 THEN now() END, p_failures, p_error
    WHERE p_has_succeeded OR p_failures > 0
    ON CONFLICT (lane) DO UPDATE SET
        succeeded_at = coalesce(excluded.succeeded_at, h.succeeded_at),
        failed_at = coalesce(excluded.failed_at, h.failed_at),
        failures = p_failures + CASE WHEN p_has_succeeded THEN 0 ELSE h.failures END,
        error = p_error;
END $$;
