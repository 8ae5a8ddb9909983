-- A run's row in `run_data`, joined to the table that holds its state.

-- Cheap by `id` or `parent`. To find runs by state, read that state's table.
CREATE OR REPLACE VIEW runs AS
SELECT d.id, d.lane, d.version, d.kind, d.actor, d.parent, d.depth, d.inputs, d.payload, d.trace,
    CASE WHEN o.run IS NOT NULL THEN o.state WHEN q.run IS NOT NULL THEN 'queued'
        WHEN a.run IS NOT NULL THEN 'awaiting_approval' ELSE 'running' END AS state,
    d.created_at, coalesce(q.run_at, a.since, d.run_at) AS run_at, d.not_before,
    coalesce(o.started_at, d.started_at, CASE WHEN coalesce(o.run, q.run, a.run) IS NULL
        THEN (SELECT started_at FROM claims WHERE lane = d.lane AND d.id = ANY (runs)) END
    ) AS started_at,
    o.finished_at, o.result, CASE WHEN o.run IS NULL THEN d.error ELSE o.error END AS error,
    CASE WHEN q.run IS NOT NULL THEN d.waiting_for END AS waiting_for,
    coalesce(o.attempts, d.attempts + (coalesce(q.run, a.run) IS NULL)::integer) AS attempts,
    coalesce(o.requests, d.requests) AS requests, coalesce(o.added, d.added) AS added,
    coalesce(o.updated, d.updated) AS updated, coalesce(o.removed, d.removed) AS removed,
    coalesce(o.files, d.files) AS files, d.held, d.notices, d.tokens, d.usd, d.turns,
    d.priority, d.key, d.idempotency_key, d.lock_key, d.holds_lock, d.needs, d.progress,
    d.failures, d.suspicion, d.has_effect, d.cancel_requested, d.approved_until,
    d.is_rejected, d.is_resolved, d.predates_inferred_op, d.replayed_as, d.replay_of,
    d.delivered_at, d.is_over_daily_budget, d.is_awaited, d.outage_since
FROM run_data d
LEFT JOIN outcomes o ON o.run = d.id
LEFT JOIN queue q ON q.run = d.id
LEFT JOIN approvals a ON a.run = d.id;

CREATE OR REPLACE VIEW running AS
SELECT unnest(runs) AS run, lane, key, token AS claim, worker, started_at, lease_until, is_rated
FROM claims;

-- The runs that have not ended, or have ended in doubt. It reads no history.
CREATE OR REPLACE VIEW unfinished AS
SELECT run, lane, 'queued' AS state, run_at FROM queue
UNION ALL SELECT run, lane, 'awaiting_approval', since FROM approvals
UNION ALL SELECT unnest(runs), lane, 'running', started_at FROM claims
UNION ALL SELECT run, lane, 'uncertain', finished_at FROM outcomes WHERE state = 'uncertain';

-- The fence: whether a run still belongs to a claim.
CREATE OR REPLACE FUNCTION claim_holds(p_run bigint, p_claim uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM claims WHERE token = p_claim AND p_run = ANY (runs));
END $$;

-- The same, and the answer stays true until the commit, since a rescue passes over a locked run.
CREATE OR REPLACE FUNCTION claim_lock(p_run bigint, p_claim uuid) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM run_data WHERE id = p_run FOR NO KEY UPDATE;
    RETURN EXISTS (SELECT FROM claims WHERE token = p_claim AND p_run = ANY (runs));
END $$;

-- Takes runs out of their claims, whoever holds those.
CREATE OR REPLACE FUNCTION claims_drop(p_runs bigint[]) RETURNS void LANGUAGE sql AS $$
    UPDATE claims SET runs = ARRAY(SELECT unnest(runs) EXCEPT SELECT unnest(p_runs))
    WHERE runs && p_runs;
    DELETE FROM claims WHERE runs = '{}';
$$;

-- When a run that was queued for later is due, or null if it no longer waits for that.
CREATE OR REPLACE FUNCTION run_due_at(
    p_state text, p_run_at timestamptz, p_not_before timestamptz, p_started_at timestamptz
) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p_not_before IS NULL OR p_started_at IS NOT NULL THEN NULL
        WHEN p_state = 'queued' AND p_run_at > now() THEN p_run_at
        WHEN p_state = 'awaiting_approval' AND p_not_before > now() THEN p_not_before END;
$$;
