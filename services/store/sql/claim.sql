-- How a worker claims runs from the queue.
--
-- A lane is one skill of one instance, and claims take turns among lanes; see `turns.sql`. A
-- `light` run does no I/O outside Postgres, so a worker has a separate and larger pool of slots for
-- those.

-- Claims as many runs as a worker has free slots for, and gives a row for each claim. The last row
-- has none: its `wake_at` says when to poll again, and `has_more` whether runs that are due were
-- left. It stops after the run that reaches p_bytes. That and p_slots have an element for ordinary
-- and one for light runs. It takes a suspect only if p_only names it.
CREATE OR REPLACE FUNCTION runs_claim(
    p_worker uuid, p_lease interval, p_slots integer[], p_reserved integer, p_has text[],
    p_only bigint[], p_bytes bigint[]
) RETURNS SETOF claim_row LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
    SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    UNCOUNTED_BYTES CONSTANT integer[] := ARRAY[65536, 1024];
    -- A claim looks at no more lanes of each pool than this.
    CROWD CONSTANT integer := 100;
    v_now timestamptz;
    v_lanes integer[];
    v_is_crowded boolean;
    v_head record;
    v_pool integer;
    v_terms claim_terms;
    v_turn record;
    v_last claim_row;
    -- For each pool: a priority that may have runs left, which lower ones must not overtake.
    v_unfinished integer[] := ARRAY[NULL, NULL];
BEGIN
    -- A claim that a crash of Postgres undoes is harmless: its token then fences the worker out.
    SET LOCAL synchronous_commit = off;
    -- One claim at a time, so that its counts of running runs stay true until it commits.
    PERFORM pg_advisory_xact_lock(hashtext('errand claim'), 0);
    v_now := clock_timestamp();
    IF EXISTS (SELECT FROM wakes WHERE lane > 0) THEN
        PERFORM turns_wake(v_now);
    END IF;
    v_lanes := ARRAY(SELECT lane FROM turns WHERE due_at <= v_now AND p_only IS NULL LIMIT CROWD);
    v_is_crowded := cardinality(v_lanes) = CROWD;
    IF v_is_crowded THEN
        v_lanes := turns_first(v_now, CROWD);
        v_is_crowded := cardinality(v_lanes) >= CROWD;
    END IF;
    IF v_lanes = '{}' AND p_only IS NULL THEN
        v_last.has_more := false;
        v_last.wake_at := (SELECT * FROM turns_next(v_now));
        RETURN NEXT v_last;
        RETURN;
    END IF;
    FOR v_head IN
        SELECT due.*, s.light, count(*) OVER (
            PARTITION BY priority, s.light ORDER BY due_at DESC, lane DESC
        ) AS rivals
        FROM (
            SELECT lane, priority, min(due_at) AS due_at, count(*) > 1 AS has_copies FROM turns
            WHERE lane = ANY (v_lanes) AND due_at + '0' <= v_now GROUP BY lane, priority
            UNION ALL
            SELECT lane, priority, min(run_at), false FROM queue WHERE run = ANY (p_only)
            GROUP BY lane, priority
        ) due, LATERAL (
            SELECT light FROM lanes l JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
            WHERE l.id = due.lane LIMIT 1
        ) s
        ORDER BY priority, due_at, lane
    LOOP
        v_pool := 1 + v_head.light::integer;
        v_terms := ROW(p_worker, p_lease, v_now, p_has, p_only, v_head.lane, v_head.priority, false,
            CASE WHEN v_head.priority > v_unfinished[v_pool] THEN 0
                ELSE ceil(p_slots[v_pool]::real / v_head.rivals) END,
            p_bytes[v_pool], UNCOUNTED_BYTES[v_pool]);
        -- Rows that pile up while no slot is free would slow every claim.
        CONTINUE WHEN v_terms.runs <= 0 AND NOT v_head.has_copies;
        v_turn := lane_turn(v_terms, p_slots[v_pool] - p_reserved);
        v_last.wake_at := least(v_last.wake_at, v_turn.retry_at);
        IF v_is_crowded AND v_turn.taken = 0 AND v_terms.runs > 0 THEN
            -- It steps aside, or enough lanes that cannot start would hide those that can.
            UPDATE turns SET due_at = v_now + interval '1 s', noted_at = v_now
            WHERE (lane, priority) = (v_head.lane, v_head.priority) AND due_at + '0' <= v_now;
            v_last.wake_at := v_now;
        END IF;
        CONTINUE WHEN v_turn.taken = 0;
        p_slots[v_pool] := p_slots[v_pool] - v_turn.taken;
        p_bytes[v_pool] := p_bytes[v_pool] - v_turn.bytes;
        IF v_turn.is_full THEN
            v_unfinished[v_pool] := v_head.priority;
        END IF;
        RETURN QUERY SELECT * FROM claim_rows(v_terms, v_turn.made, v_turn.outage);
    END LOOP;
    v_now := clock_timestamp();
    SELECT p_only IS NOT NULL OR EXISTS (SELECT FROM turns WHERE due_at <= v_now),
        least(v_last.wake_at, (SELECT * FROM turns_next(v_now)))
    INTO v_last.has_more, v_last.wake_at;
    RETURN NEXT v_last;
END $$;

-- Claims that were just made on these terms, with their runs.
CREATE OR REPLACE FUNCTION claim_rows(p claim_terms, p_made claims[], p_outage text)
RETURNS SETOF claim_row LANGUAGE sql STABLE AS $$
    SELECT c.token, c.started_at, c.lane, l.connector, l.instance, l.skill, i.config, s.version,
        s.light, EXISTS (
            SELECT FROM followers WHERE (leader_connector, leader_skill) = (l.connector, l.skill)
        ), p_outage,
        NOT c.is_rated AND NOT s.light AND NOT EXISTS (SELECT FROM rate_pauses WHERE until > p.now),
        ARRAY(
            SELECT ROW(id, created_at, run_at, started_at, delivered_at, approved_until, depth,
                failures, has_effect, is_awaited, nullif(version, s.version), kind, inputs,
                payload, progress, trace)::claimed_run
            FROM run_data WHERE id = ANY (c.runs)
        ), NULL::timestamptz, NULL::boolean
    FROM unnest(p_made) c, lanes l
    JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
    JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
    WHERE l.id = p.lane
$$;

-- Gives one lane its turn at one priority: claims what its budgets allow, and notes when it is next
-- due. p_unreserved is how many slots a rate-limited lane may fill.
CREATE OR REPLACE FUNCTION lane_turn(
    p claim_terms, p_unreserved integer, OUT made claims[], OUT taken integer, OUT bytes bigint,
    OUT is_full boolean, OUT outage text, OUT retry_at timestamptz
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    -- How many runs to look past when their lock is held by another run.
    LOOKAHEAD CONSTANT integer := 1000;
    v_is_named CONSTANT boolean := p.only_runs IS NOT NULL;
    v_turns record;
    v_gate record;
    v_picked record;
    v_part record;
    v_next record;
BEGIN
    -- Read before all else, so that whatever happens later leaves a row that is not replaced.
    IF v_is_named THEN
        SELECT min(sort_at) AS first_at, min(run) AS first_run, count(*) AS runs INTO v_turns
        FROM queue WHERE run = ANY (p.only_runs) AND lane + 0 = p.lane;
        p.runs := least(p.runs, v_turns.runs);
    ELSE
        SELECT min(first_at) AS first_at, min(first_run) AS first_run, min(due_at) AS due_at,
            array_agg(ctid) AS places
        INTO v_turns FROM turns WHERE (lane, priority) = (p.lane, p.priority);
    END IF;
    v_gate := lane_gate(p, p_unreserved);
    p := v_gate.terms;
    SELECT '{}', 0, 0, v_gate.outage, v_gate.retry_at INTO made, taken, bytes, outage, retry_at;

    IF p.runs > 0 AND v_gate.has_keys THEN
        v_part := keys_turn(p, v_turns.first_at IS NOT NULL);
        SELECT v_part.made, v_part.taken, v_part.bytes, least(retry_at, v_part.retry_at)
        INTO made, taken, bytes, retry_at;
        p.bytes := p.bytes - bytes;
    END IF;
    IF p.runs > taken AND v_turns.first_at IS NOT NULL THEN
        -- Starting from the first run steps over claimed ones, which an old snapshot keeps around.
        SELECT array_agg(place) AS places,
            bool_and(lock_key IS NULL AND c.bytes <= p.uncounted_bytes) AS are_plain
        INTO v_picked FROM (
            SELECT * FROM (
                SELECT place, lock_key, c.bytes, is_free FROM claimable(p) c
                WHERE key = ''
                    AND (sort_at, run) >= (v_turns.first_at, v_turns.first_run)
                    AND sort_at <= p.now
                ORDER BY sort_at, run LIMIT p.runs + LOOKAHEAD
            ) ahead WHERE is_free LIMIT p.runs - taken
        ) c;
        v_part := claim_make(p, '', v_picked.places, v_picked.are_plain);
        IF v_part.taken > 0 THEN
            SELECT made || v_part.claim, taken + v_part.taken, bytes + v_part.bytes
            INTO made, taken, bytes;
        END IF;
    END IF;
    is_full := taken = p.runs;
    IF v_is_named THEN
        RETURN;
    END IF;

    SELECT first.*, least(first.sort_at,
        (SELECT min(due_at) FROM key_turns WHERE (lane, priority) = (p.lane, p.priority))) AS due_at
    INTO v_next FROM (SELECT) one LEFT JOIN (
        SELECT sort_at, run FROM queue
        WHERE (lane, priority, key) = (p.lane, p.priority, '')
            AND (sort_at, run) >= (v_turns.first_at, v_turns.first_run)
        ORDER BY sort_at, run LIMIT 1
    ) first ON true;
    IF v_next.due_at <= p.now AND taken = 0 AND v_gate.closed_until IS NULL
        AND cardinality(v_turns.places) = 1 THEN
        RETURN;
    END IF;
    WITH replaced AS (DELETE FROM turns WHERE ctid = ANY (v_turns.places))
    INSERT INTO turns
    SELECT greatest(v_next.due_at, v_gate.closed_until,
            CASE WHEN taken > 0 THEN clock_timestamp() ELSE v_turns.due_at END),
        v_next.sort_at, v_next.run, p.lane, p.priority
    WHERE v_next.due_at IS NOT NULL;
END $$;

-- Narrows the terms to what a lane may start now. `closed_until` is set if no worker need look
-- before then, and `retry_at` if only this one should look again.
CREATE OR REPLACE FUNCTION lane_gate(
    INOUT terms claim_terms, p_unreserved integer, OUT has_keys boolean, OUT outage text,
    OUT closed_until timestamptz, OUT retry_at timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    v record;
    v_limit record;
BEGIN
    SELECT l AS lane, l.paused_until, s.light, s.concurrency, c.concurrency AS shared_concurrency,
        s.rate_count IS NOT NULL
            OR (coalesce(c.rate_count, c.total_rate_count) IS NOT NULL AND NOT s.light) AS is_rated,
        s.key_rate_count IS NOT NULL AS has_key_rate, s.needs <@ terms.has AS is_able,
        i.enabled AND NOT EXISTS (SELECT FROM holds_on(l.connector, l.instance, l.skill)) AS is_on,
        (SELECT provider FROM outage_lanes WHERE lane = l.id) AS outage,
        EXISTS (SELECT FROM key_turns WHERE (lane, priority) = (l.id, terms.priority)) AS has_keys
    INTO v FROM lanes l
    JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
    JOIN connectors c ON c.id = l.connector
    LEFT JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
    WHERE l.id = terms.lane;
    has_keys := v.has_keys;
    outage := v.outage;
    terms.is_rated := v.is_rated;
    closed_until := CASE
        -- It is woken when that changes; the time only covers a run that was queued just then.
        WHEN v.is_on IS NOT TRUE THEN terms.now + (1 + random()) * interval '5 min'
        WHEN v.paused_until > terms.now THEN v.paused_until END;
    IF closed_until IS NOT NULL OR NOT v.is_able THEN
        terms.runs := 0;
    END IF;
    -- Rate-limited runs may sleep in their slots, so they leave some slots to other lanes.
    -- Nor are they claimed ahead, as a key's rate takes the claim for the start.
    IF terms.runs > 0 AND (v.is_rated OR v.has_key_rate) AND NOT v.light THEN
        terms.runs := least(terms.runs, greatest(p_unreserved,
            (NOT EXISTS (SELECT FROM claims WHERE lane = terms.lane))::integer));
    END IF;
    IF terms.runs > 0
        AND (v.is_rated OR coalesce(v.concurrency, v.shared_concurrency) IS NOT NULL) THEN
        v_limit := lane_room(v.lane, v.concurrency, v.shared_concurrency, terms.runs);
        terms.runs := v_limit.room;
        closed_until := v_limit.closed_until;
        retry_at := v_limit.retry_at;
    END IF;
    IF terms.runs > 0 AND outage IS NOT NULL THEN
        v_limit := outage_admit(terms);
        terms := v_limit.terms;
        closed_until := v_limit.closed_until;
    END IF;
    retry_at := least(retry_at, closed_until);
END $$;

-- How many runs of a lane may start now under its concurrency and rate limits, up to p_most, and
-- when a rate next has room. A run that waits for one that it called is not counted, or the two
-- would deadlock.
CREATE OR REPLACE FUNCTION lane_room(
    p_lane lanes, p_concurrency integer, p_shared_concurrency integer, p_most integer,
    OUT room integer, OUT retry_at timestamptz, OUT closed_until timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    v_called integer := (SELECT count(*) FROM queue
        WHERE is_called AND lane = p_lane.id AND run_at <= clock_timestamp());
    v_lenders bigint[] := ARRAY(
        SELECT parent FROM run_data WHERE v_called > 0 AND depth > 0 AND id = ANY (ARRAY(
            SELECT run FROM queue WHERE is_called UNION ALL SELECT run FROM running))
    );
    v_running record;
    v_rate lane_rates;
    v_free record;
    v_owed integer;
BEGIN
    SELECT count(*) AS shared, count(*) FILTER (WHERE lane = p_lane.id) AS own,
        count(*) FILTER (WHERE is_owed) AS shared_owed,
        count(*) FILTER (WHERE is_owed AND lane = p_lane.id) AS own_owed
    INTO v_running FROM (
        SELECT lane, is_rated AND claim IS DISTINCT FROM (
            SELECT permitted_claim FROM run_data WHERE id = run) AS is_owed
        FROM running WHERE run <> ALL (v_lenders) AND lane = ANY (ARRAY(
            SELECT id FROM lanes WHERE (connector, instance) = (p_lane.connector, p_lane.instance)))
        OFFSET 0
    ) counted;
    room := least(p_most, nullif(v_called, 0), p_concurrency - v_running.own,
        p_shared_concurrency - v_running.shared);
    FOR v_rate IN SELECT * FROM lane_rates WHERE lane = p_lane.id LOOP
        v_owed := CASE WHEN v_rate.is_shared THEN v_running.shared_owed ELSE v_running.own_owed END;
        IF v_rate.bucket = p_lane.connector || '@*' THEN
            v_owed := (SELECT count(*) FROM running
                WHERE is_rated AND (SELECT connector FROM lanes WHERE id = lane) = p_lane.connector
                    AND claim IS DISTINCT FROM (
                        SELECT permitted_claim FROM run_data WHERE id = run));
        END IF;
        v_free := rate_room(v_rate, p_most + v_owed);
        IF v_free.room - v_owed < room THEN
            room := v_free.room - v_owed;
            retry_at := greatest(retry_at, coalesce(v_free.retry_at, now() + v_rate.period));
        END IF;
        IF v_free.room = 0 THEN
            closed_until := greatest(closed_until, v_free.retry_at);
        END IF;
    END LOOP;
END $$;

-- The queued runs that the terms cover. One that is not free waits for another's lock.
CREATE OR REPLACE FUNCTION claimable(p claim_terms) RETURNS TABLE (
    place tid, run bigint, key text, run_at timestamptz, sort_at timestamptz, bytes integer,
    lock_key text, is_awaited boolean, is_free boolean
) LANGUAGE sql STABLE AS $$
    SELECT ctid, run, key, run_at, sort_at, bytes, lock_key, is_awaited, lock_key IS NULL
        OR run = coalesce((SELECT id FROM run_data WHERE holds_lock AND lock_key = q.lock_key), run)
    FROM queue q
    WHERE (lane, priority) = (p.lane, p.priority) AND run_at <= p.now
        AND (needs IS NULL OR needs = ANY (p.has))
        AND CASE WHEN p.only_runs IS NULL THEN NOT is_suspect ELSE run = ANY (p.only_runs) END
$$;

-- Moves rows of `queue` into a new claim. Unless they are plain, it takes only those that fit in
-- the terms' bytes, and one for each lock.
CREATE OR REPLACE FUNCTION claim_make(
    p claim_terms, p_key text, p_places tid[], p_are_plain boolean,
    OUT claim claims, OUT taken integer, OUT bytes bigint
) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    v_gone record;
BEGIN
    taken := 0;
    bytes := 0;
    IF NOT p_are_plain THEN
        SELECT array_agg(place), sum(weight) INTO p_places, bytes FROM (
            SELECT place, weight, sum(weight) OVER (ORDER BY n) AS total, lock_key IS NULL
                OR n = min(n) OVER (PARTITION BY lock_key) AS is_first
            FROM unnest(p_places) WITH ORDINALITY listed (place, n), LATERAL (
                SELECT lock_key, greatest(0, q.bytes - p.uncounted_bytes) AS weight FROM queue q
                WHERE ctid = place LIMIT 1
            ) q
        ) weighed WHERE is_first AND (total = 0 OR total - weight < p.bytes);
    END IF;
    IF p_places IS NULL THEN
        RETURN;
    END IF;
    -- To wait for a row could deadlock with whoever cancels many runs.
    WITH gone AS (
        DELETE FROM queue WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM queue WHERE ctid = ANY (p_places) AND run_at <= p.now
            FOR UPDATE SKIP LOCKED))
        RETURNING run, run_at, lock_key IS NOT NULL OR is_moved AS is_noted
    )
    SELECT array_agg(run) AS runs, array_agg(run) FILTER (WHERE is_noted) AS noted,
        array_agg(run_at) FILTER (WHERE is_noted) AS times
    INTO v_gone FROM gone;
    IF v_gone.runs IS NULL THEN
        RETURN;
    END IF;
    IF v_gone.noted IS NOT NULL THEN
        UPDATE run_data SET holds_lock = lock_key IS NOT NULL,
            run_at = v_gone.times[array_position(v_gone.noted, id)]
        WHERE id = ANY (v_gone.noted);
    END IF;
    claim := claim_insert(p, p_key, v_gone.runs);
    taken := cardinality(v_gone.runs);
END $$;

CREATE OR REPLACE FUNCTION claim_insert(p claim_terms, p_key text, p_runs bigint[], OUT claim claims)
LANGUAGE plpgsql AS $$
BEGIN
    claim := ROW(gen_random_uuid(), p.worker, clock_timestamp(), clock_timestamp() + p.lease,
        p.lane, p.is_rated, p_key, p_runs);
    INSERT INTO claims SELECT (claim).*;
END $$;

-- Trigger on `queue`: has the claim copy a changed `run_at` to the run's own row.
CREATE OR REPLACE FUNCTION queue_note_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.is_moved := true;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER queue_moves
    BEFORE UPDATE OF run_at ON queue FOR EACH ROW
    EXECUTE FUNCTION queue_note_move();

-- Extends a worker's leases. A claim that is locked is committing a run, and waits for the next
-- beat. A run that the worker has dropped gets a claim of its own, whose lease then runs out.
CREATE OR REPLACE FUNCTION claims_renew(p_runs bigint[], p_claims uuid[], p_lease interval)
RETURNS TABLE (id bigint, claim uuid, is_renewed boolean, is_cancelled boolean)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_column
DECLARE
    v_claim claims;
    v_dropped bigint[];
    v_renewed uuid[] := '{}';
BEGIN
    FOR v_claim IN SELECT * FROM claims WHERE token = ANY (p_claims) FOR UPDATE SKIP LOCKED LOOP
        v_dropped := ARRAY(SELECT unnest(v_claim.runs) EXCEPT SELECT unnest(p_runs));
        CONTINUE WHEN cardinality(v_dropped) = cardinality(v_claim.runs);
        IF v_dropped <> '{}' THEN
            PERFORM claims_drop(v_dropped);
            INSERT INTO claims SELECT gen_random_uuid(), v_claim.worker, v_claim.started_at,
                v_claim.lease_until, v_claim.lane, false, v_claim.key, v_dropped;
        END IF;
        v_renewed := v_renewed || v_claim.token;
    END LOOP;
    UPDATE claims SET lease_until = clock_timestamp() + p_lease WHERE token = ANY (v_renewed);
    RETURN QUERY
    SELECT run, claim, claim = ANY (v_renewed),
        (SELECT cancel_requested FROM run_data WHERE id = run)
    FROM running WHERE claim = ANY (ARRAY(SELECT DISTINCT unnest(p_claims)));
END $$;
