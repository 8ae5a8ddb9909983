-- Starts the skills that have `trigger: incident`, which are called listeners here.

-- When a run fails, is uncertain, awaits approval or finds that an outage lasts, queues its
-- listeners in the same transaction.
CREATE OR REPLACE FUNCTION incident_raise(p_run bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET enable_nestloop = on AS $$
DECLARE
    OPS CONSTANT text[] := '{read,draft,act}';
    v_run record;
    v_new bigint;
    v_lane lanes;
    v_instance text;
    v_kinds text[];
    v_listener record;
    v_missed bigint;
BEGIN
    -- Nothing that an incident set off raises another, so there can be no loop.
    IF NOT EXISTS (TABLE incident_triggers) OR EXISTS (
        WITH RECURSIVE causes AS (
            SELECT kind, parent FROM run_data WHERE id = p_run
            UNION ALL SELECT r.kind, r.parent FROM causes JOIN run_data r ON r.id = causes.parent
        )
        SELECT FROM causes WHERE kind = 'incident'
    ) THEN
        RETURN;
    END IF;
    SELECT id, lane, state, depth, started_at, error, trace INTO v_run FROM runs WHERE id = p_run;
    IF v_run.state = 'queued' AND NOT outage_take_report(v_run.lane) THEN
        RETURN;
    END IF;
    SELECT * INTO v_lane FROM lanes WHERE id = v_run.lane;
    v_instance := concat_ws('@', v_lane.connector, nullif(v_lane.instance, ''));
    -- The most specific kind comes first. A called run's failure is left to its caller.
    v_kinds := ARRAY[
        CASE WHEN v_run.state = 'queued' THEN 'outage' END,
        CASE WHEN v_run.state = 'awaiting_approval' THEN 'approval' END,
        CASE WHEN v_run.state = 'uncertain' THEN 'uncertain' END,
        (SELECT 'expired-login' FROM connections
            WHERE (connector, instance) = (v_lane.connector, v_lane.instance)
            AND v_run.state = 'failed' AND status = 'expired' AND checked_at >= v_run.started_at),
        CASE WHEN v_run.state = 'failed' AND v_run.depth = 0 THEN 'failure' END];
    FOR v_listener IN
        SELECT l.id AS lane, t.*, heard.kind,
            array_position(OPS, t.op) <= array_position(OPS, coalesce(i.autonomy, t.autonomy))
                OR EXISTS (
                    SELECT FROM standing_approvals WHERE lane = l.id AND version = t.version
                ) AS may_run
        FROM incident_triggers t
        JOIN skill_versions v USING (version)
        JOIN skills s ON (s.connector, s.version) = (v.connector, t.version) AND s.active
        JOIN instances i ON i.connector = s.connector AND i.enabled
        JOIN lanes l ON (l.connector, l.instance, l.skill) = (s.connector, i.name, s.id),
        LATERAL (SELECT kind FROM unnest(v_kinds) kind WHERE kind = ANY (t.kinds) LIMIT 1) heard
        WHERE l.id <> v_run.lane AND (t.sources = '{}' OR t.sources
            && ARRAY[v_lane.connector, v_instance, v_lane.connector || '/' || v_lane.skill,
                v_instance || '/' || v_lane.skill])
        ORDER BY l.id
    LOOP
        -- Two batches of runs would otherwise take their windows in different orders, and deadlock.
        PERFORM pg_advisory_xact_lock(hashtext('errand incidents'), 0);
        v_missed := incident_admit(v_listener.lane, v_listener.kind, v_lane, v_listener.quiet);
        CONTINUE WHEN v_missed IS NULL;
        INSERT INTO run_data (created_at, lane, version, priority, kind, actor, parent, inputs,
            payload, trace)
        VALUES (clock_timestamp(), v_listener.lane, v_listener.version, 1, 'incident',
            'incident:' || p_run, p_run, v_listener.inputs,
            incident_payload(v_listener.kind, p_run, v_run.error, v_instance, v_lane.skill, v_missed),
            v_run.trace)
        RETURNING id INTO v_new;
        IF v_listener.may_run THEN
            PERFORM queue_add(ARRAY[v_new]);
        ELSE
            PERFORM approvals_add(ARRAY[v_new], false);
        END IF;
    END LOOP;
END $$;

-- Trigger on `outcomes` and `approvals`.
CREATE OR REPLACE FUNCTION incident_of_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM incident_raise(NEW.run);
    RETURN NULL;
END $$;

-- Throttles a listener. Returns how many incidents were suppressed before this one, or null to
-- suppress this one too.
CREATE OR REPLACE FUNCTION incident_admit(p_listener integer, p_kind text, p_lane lanes,
    p_quiet interval)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- Each approval or uncertain run needs a decision, whereas one failure is like the next.
    v_most integer := CASE WHEN p_kind IN ('approval', 'uncertain') THEN 10 ELSE 1 END;
    v_skill text := CASE WHEN p_kind IN ('expired-login', 'outage') THEN '' ELSE p_lane.skill END;
    v_window incident_windows;
    v_reopens boolean;
BEGIN
    INSERT INTO incident_windows AS w
    VALUES (p_listener, p_kind, p_lane.connector, p_lane.instance, v_skill)
    ON CONFLICT (listener, kind, connector, instance, skill) DO UPDATE SET missed = w.missed + 1
    RETURNING * INTO v_window;
    -- An expired login is reported again only if it was replaced, or worked, in between.
    v_reopens := v_window.opened_at < now() - p_quiet
        AND (p_kind <> 'expired-login' OR v_window.told = 0
        OR EXISTS (
            SELECT FROM lane_health WHERE lane = p_lane.id AND succeeded_at > v_window.opened_at
        )
        OR EXISTS (SELECT FROM credentials
            WHERE (owner, instance) = (p_lane.connector, p_lane.instance)
            AND name <> 'oauth/access' AND updated_at > v_window.opened_at));
    UPDATE incident_windows SET missed = 0, told = CASE WHEN v_reopens THEN 1 ELSE told + 1 END,
        opened_at = CASE WHEN v_reopens THEN now() ELSE opened_at END
    WHERE (listener, kind, connector, instance, skill) = (p_listener, p_kind, p_lane.connector,
        p_lane.instance, v_skill)
        AND (v_reopens OR told < v_most);
    RETURN CASE WHEN FOUND THEN greatest(v_window.missed - 1, 0) END;
END $$;

-- The listener's payload. Like the audit log, it has only the first line of the error, since the
-- rest quotes the provider.
CREATE OR REPLACE FUNCTION incident_payload(p_kind text, p_run bigint, p_error text,
    p_instance text, p_skill text, p_missed bigint)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'kind', p_kind, 'connector', p_instance, 'skill', p_skill, 'run', p_run::text,
        'at', to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"'), 'error', error,
        'missed', p_missed, 'text', CASE p_kind
            WHEN 'expired-login' THEN format('%s cannot log in: %s', p_instance, error)
            WHEN 'outage' THEN format('The runs of %s wait out an outage: %s', p_instance, error)
            WHEN 'approval'
                THEN format('%s awaits approval: `errand runs approve %s`', run, p_run)
            WHEN 'uncertain' THEN format('%s is uncertain: %s', run, error)
            ELSE format('%s failed: %s', run, error)
        END || CASE WHEN p_missed > 0 THEN format(' (and %s more since the last notice)', p_missed)
            ELSE '' END
    )::text
    FROM left(split_part(p_error, E'\n', 1), 500) error,
        format('Run %s of %s/%s', p_run, p_instance, p_skill) run
$$;

CREATE OR REPLACE TRIGGER runs_wait_as_incident
    AFTER INSERT ON approvals FOR EACH ROW
    WHEN (NOT NEW.is_attended)
    EXECUTE FUNCTION incident_of_row();

CREATE OR REPLACE TRIGGER runs_end_as_incident
    AFTER INSERT ON outcomes FOR EACH ROW
    WHEN (NEW.state IN ('failed', 'uncertain'))
    EXECUTE FUNCTION incident_of_row();
