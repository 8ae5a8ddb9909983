-- Splits the wide table of runs, so that claiming and finishing a plain run updates no row of its
-- own. `run_data` has every run; its state is whichever of `queue`, `approvals`, `claims` and
-- `outcomes` has it too. The view `runs` in `sql/runs.sql` joins them.

DROP VIEW IF EXISTS lasting_outages;
DROP FUNCTION IF EXISTS incident_raise, failure_open, failure_close CASCADE;

ALTER TABLE runs RENAME TO run_data;

-- A queued run, with a copy of what a claim must know to choose it. The claim deletes the row.
CREATE TABLE queue (
    run bigint PRIMARY KEY,
    run_at timestamptz NOT NULL,
    -- The runs of a key stand in the order of their ids, whatever the clock says. One that is
    -- deferred joins them when it is due.
    sort_at timestamptz NOT NULL GENERATED ALWAYS AS (
        CASE WHEN key = '' OR is_deferred THEN run_at ELSE '-infinity' END) STORED,
    lane integer NOT NULL,
    priority integer NOT NULL,
    -- Of its inputs, payload and progress.
    bytes integer NOT NULL,
    is_deferred boolean NOT NULL,
    is_ordered boolean NOT NULL,
    is_suspect boolean NOT NULL,
    is_awaited boolean NOT NULL,
    is_called boolean NOT NULL,
    -- Its `run_at` has changed since it was queued.
    is_moved boolean NOT NULL DEFAULT false,
    key text NOT NULL,
    lock_key text,
    needs text
);

CREATE TABLE approvals (
    run bigint PRIMARY KEY,
    since timestamptz NOT NULL DEFAULT now(),
    lane integer NOT NULL,
    -- Someone is there to decide at once, so it is no incident.
    is_attended boolean NOT NULL
);

-- The runs of one lane and key that a worker took together, and has not finished.
CREATE TABLE claims (
    token uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    worker uuid,
    started_at timestamptz NOT NULL,
    lease_until timestamptz NOT NULL,
    lane integer NOT NULL,
    -- Each of its runs counts against a rate until it has taken a permit.
    is_rated boolean NOT NULL,
    key text NOT NULL,
    runs bigint[] NOT NULL
);
ALTER TABLE claims ALTER runs SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);
CREATE INDEX claims_of_key ON claims (lane, key);

CREATE TABLE outcomes (
    run bigint NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    added bigint NOT NULL DEFAULT 0,
    updated bigint NOT NULL DEFAULT 0,
    removed bigint NOT NULL DEFAULT 0,
    lane integer NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    requests integer NOT NULL DEFAULT 0,
    state text NOT NULL CHECK (state IN ('succeeded', 'failed', 'cancelled', 'uncertain')),
    result text,
    error text,
    files text[]
) WITH (toast_tuple_target = 4000);

-- When a lane, or one key of it, may next have a run to claim. See `sql/turns.sql`.
CREATE TABLE turns (
    due_at timestamptz NOT NULL,
    -- None of the runs without a key that this row stands for is before this one.
    first_at timestamptz,
    first_run bigint,
    lane integer NOT NULL,
    priority integer NOT NULL
);
CREATE INDEX turns_due ON turns (due_at);
CREATE INDEX turns_of_lane ON turns (lane, priority) WITH (deduplicate_items = off);

CREATE TABLE key_turns (
    due_at timestamptz NOT NULL,
    lane integer NOT NULL,
    priority integer NOT NULL,
    key text NOT NULL
);
CREATE INDEX key_turns_due ON key_turns (lane, priority, due_at);
-- The condition keeps the planner from using this for a query that names no key.
CREATE INDEX key_turns_of_key ON key_turns (key, lane) WHERE key IS NOT NULL;

-- Asks the next claim to look at a lane again, and at one of its keys, or with null at all of them.
CREATE TABLE wakes (lane integer NOT NULL, key text DEFAULT '');
CREATE INDEX wakes_of_lane ON wakes (lane) WITH (deduplicate_items = off);

-- The idempotency keys of the runs that debouncing merged into another.
CREATE TABLE merged_runs (
    lane integer,
    idempotency_key text,
    run bigint NOT NULL REFERENCES run_data ON DELETE CASCADE,
    PRIMARY KEY (lane, idempotency_key)
);
CREATE INDEX merged_runs_of_run ON merged_runs (run);

INSERT INTO queue (run, run_at, lane, priority, bytes, is_deferred, is_ordered, is_suspect,
    is_awaited, is_called, key, lock_key, needs)
SELECT id, run_at, lane, priority,
    octet_length(inputs) + coalesce(octet_length(payload), 0) + coalesce(octet_length(progress), 0),
    false, false, suspicion > 0, is_awaited, depth > 0, '', lock_key, needs
FROM run_data WHERE state = 'queued';
INSERT INTO turns SELECT min(run_at), min(run_at), min(run), lane, priority FROM queue
GROUP BY lane, priority;
INSERT INTO approvals SELECT id, run_at, lane, is_attended FROM run_data
WHERE state = 'awaiting_approval';
INSERT INTO claims (started_at, lease_until, lane, is_rated, key, runs)
SELECT now(), coalesce(max(lease_until), now()), lane, false, '', array_agg(id) FROM run_data
WHERE state = 'running' GROUP BY claim, lane;
INSERT INTO outcomes
SELECT id, started_at, coalesce(finished_at, created_at), added, updated, removed, lane, attempts,
    requests, state, result, error, files
FROM run_data WHERE state IN ('succeeded', 'failed', 'cancelled', 'uncertain');

DROP INDEX runs_singleton, runs_suspects;
UPDATE run_data SET
    singleton = CASE WHEN state IN ('queued', 'awaiting_approval', 'running') THEN singleton END,
    attempts = attempts - (state = 'running')::integer,
    outage_since = CASE WHEN outage_since >= started_at THEN outage_since END
WHERE singleton IS NOT NULL OR state = 'running' OR outage_since IS NOT NULL;

-- What is left of `attempts`, `requests`, `started_at`, `error` and the counts of records is from
-- before the attempt that is under way, or that ended the run.
ALTER TABLE run_data DROP state, DROP finished_at, DROP lease_until, DROP claim, DROP owed_permit,
    DROP result, DROP is_attended,
    ADD key text,
    ADD is_ordered boolean NOT NULL DEFAULT false,
    -- The time that was asked for, or the end of a delay.
    ADD not_before timestamptz,
    ADD has_fixed_time boolean NOT NULL DEFAULT false,
    -- For a debounced run: no later event puts it off past this.
    ADD debounce_until timestamptz,
    -- The claim under which it last took a permit.
    ADD permitted_claim uuid;
ALTER INDEX runs_pkey RESET (fillfactor);
ALTER TABLE run_data RESET (autovacuum_vacuum_scale_factor, autovacuum_vacuum_threshold);
ALTER TABLE lanes DROP claimed_at;

-- A run gives up its singleton when it ends.
CREATE UNIQUE INDEX runs_singleton ON run_data (lane, singleton) WHERE singleton IS NOT NULL;
CREATE INDEX queue_in_order ON queue (lane, priority, key, sort_at, run);
CREATE INDEX queue_suspects ON queue (lane) WHERE is_suspect;
CREATE INDEX queue_awaited ON queue (lane) WHERE is_awaited;
CREATE INDEX queue_called ON queue (lane) WHERE is_called;
ALTER TABLE outcomes ADD PRIMARY KEY (run);
CREATE INDEX outcomes_of_lane ON outcomes (lane, state, run);
CREATE INDEX outcomes_uncertain ON outcomes (lane) WHERE state = 'uncertain';

-- These tables turn over quickly, and reuse their pages only after a vacuum. Cutting off their
-- empty ends would lock the claims out.
DO $$
DECLARE
    v_table text;
BEGIN
    FOREACH v_table IN ARRAY '{queue,claims,turns,key_turns,wakes}'::text[] LOOP
        EXECUTE format('ALTER TABLE %I SET (autovacuum_vacuum_scale_factor = 0,
            autovacuum_vacuum_threshold = 2000, vacuum_truncate = off)', v_table);
    END LOOP;
END $$;

ALTER TABLE skills ADD key_concurrency integer, ADD key_rate_count integer,
    ADD key_rate_period interval;

ALTER TYPE new_run ADD ATTRIBUTE id bigint, ADD ATTRIBUTE run_at timestamptz,
    ADD ATTRIBUTE delay_seconds float8, ADD ATTRIBUTE key text, ADD ATTRIBUTE is_ordered boolean,
    ADD ATTRIBUTE debounce_seconds float8, ADD ATTRIBUTE max_wait_seconds float8;

-- What the attempt adds to the counts in `run_data`.
ALTER TYPE run_outcome ADD ATTRIBUTE requests integer, ADD ATTRIBUTE added bigint,
    ADD ATTRIBUTE updated bigint, ADD ATTRIBUTE removed bigint, ADD ATTRIBUTE files text[];

-- What one worker may take of one lane, in one claim.
CREATE TYPE claim_terms AS (
    worker uuid, lease interval, now timestamptz, has text[], only_runs bigint[],
    lane integer, priority integer, is_rated boolean,
    runs integer, bytes bigint,
    -- The size up to which the slots alone bound a run's memory.
    uncounted_bytes integer
);

CREATE TYPE claimed_run AS (
    id bigint, created_at timestamptz, run_at timestamptz, started_at timestamptz,
    arrived_at timestamptz, approved_until timestamptz, depth integer, failures integer,
    has_effect boolean, is_awaited boolean,
    -- Null if it is the skill's current one.
    version text,
    kind text, inputs text, payload text, progress bytea, trace text
);
