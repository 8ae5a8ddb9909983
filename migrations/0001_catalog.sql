-- What is published, what the operator decided, and the sealed credentials.
--
-- Throughout the schema, JSON that users or providers wrote is kept as text: jsonb would reorder
-- its keys and refuse \u0000. The default instance is ''.

CREATE TABLE installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id uuid NOT NULL,
    -- The root of the audit and webhook keys, sealed with ERRAND_KEY so that it survives rotation.
    sealed_root bytea NOT NULL
);

CREATE TABLE connectors (
    id text PRIMARY KEY,
    -- Only this home publishes and mirrors the connector.
    home uuid NOT NULL,
    home_path text NOT NULL,
    -- False once the folder is gone. Its data and its accepted runs remain.
    active boolean NOT NULL DEFAULT true,
    manifest text NOT NULL DEFAULT '{}',
    diagnostics text NOT NULL DEFAULT '[]',
    concurrency integer,
    rate_count integer,
    rate_period interval
);

CREATE TABLE instances (
    connector text NOT NULL,
    name text NOT NULL,
    enabled boolean NOT NULL DEFAULT true,
    schedules_on boolean NOT NULL DEFAULT true,
    -- Null takes what the manifest asks for.
    autonomy text CHECK (autonomy IN ('read', 'draft', 'act')),
    config text NOT NULL DEFAULT '{}',
    PRIMARY KEY (connector, name)
);

-- Source text rather than a parsed form, so that the stored format is the documented one.
CREATE TABLE skill_versions (
    version text PRIMARY KEY,
    connector text NOT NULL,
    manifest text NOT NULL,
    file text NOT NULL,
    source text NOT NULL,
    timezone text NOT NULL
);

CREATE TABLE skill_scripts (
    version text NOT NULL REFERENCES skill_versions,
    path text NOT NULL,
    executable boolean NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (version, path)
);

-- The current version of each skill, with the parts of it that queries need.
CREATE TABLE skills (
    connector text NOT NULL REFERENCES connectors,
    id text NOT NULL,
    version text NOT NULL REFERENCES skill_versions,
    file text NOT NULL,
    active boolean NOT NULL DEFAULT true,
    -- Its runs call nothing outside, so a worker takes many at once.
    light boolean NOT NULL,
    -- What a worker must have, such as 'program:git'.
    needs text[] NOT NULL,
    follows text[] NOT NULL,
    schedule text,
    concurrency integer,
    rate_count integer,
    rate_period interval,
    -- It takes a path, so only its own home can fire its schedule.
    is_local boolean NOT NULL,
    published_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (connector, id)
);

-- One skill of one instance. The queue takes turns among lanes.
CREATE TABLE lanes (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text NOT NULL,
    instance text NOT NULL,
    skill text NOT NULL,
    claimed_at timestamptz NOT NULL DEFAULT '-infinity',
    paused_until timestamptz NOT NULL DEFAULT '-infinity',
    UNIQUE (connector, instance, skill),
    FOREIGN KEY (connector, skill) REFERENCES skills
) WITH (fillfactor = 50);

CREATE TABLE schedules (
    lane integer PRIMARY KEY REFERENCES lanes,
    schedule text NOT NULL,
    -- Ticks after this are still owed.
    fired_through timestamptz NOT NULL DEFAULT now(),
    next_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX schedules_due ON schedules (next_at);

CREATE TABLE credentials (
    -- A connector, or '@name' for a login that connectors share.
    owner text NOT NULL,
    instance text NOT NULL,
    -- A variable, or a path under auth/.
    name text NOT NULL,
    sealed bytea NOT NULL,
    -- A keyed digest of what was last taken in, so that a stale file never undoes a newer value.
    intake bytea,
    is_taken_in boolean NOT NULL DEFAULT false,
    -- Whoever holds this lease is the only one refreshing the credential.
    leased_until timestamptz NOT NULL DEFAULT '-infinity',
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner, instance, name)
);

-- Brings lanes and schedules in line with a connector's skills and instances.
CREATE FUNCTION lanes_sync(p_connector text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO lanes (connector, instance, skill)
    SELECT p_connector, i.name, s.id FROM skills s JOIN instances i USING (connector)
    WHERE s.connector = p_connector
    EXCEPT SELECT connector, instance, skill FROM lanes WHERE connector = p_connector
    ON CONFLICT DO NOTHING;

    WITH wanted AS (
        SELECT l.id, CASE WHEN s.active AND i.enabled AND i.schedules_on THEN s.schedule END AS schedule
        FROM lanes l
        JOIN skills s ON (s.connector, s.id) = (l.connector, l.skill)
        LEFT JOIN instances i ON (i.connector, i.name) = (l.connector, l.instance)
        WHERE l.connector = p_connector
    ), dropped AS (
        DELETE FROM schedules WHERE lane IN (SELECT id FROM wanted WHERE schedule IS NULL)
    )
    INSERT INTO schedules (lane, schedule) SELECT id, schedule FROM wanted WHERE schedule IS NOT NULL
    ON CONFLICT (lane) DO UPDATE SET schedule = excluded.schedule, fired_through = now(), next_at = now()
    WHERE schedules.schedule <> excluded.schedule;

    SELECT pg_notify('errand', 'published');
$$;

-- What the latest check, login or refresh found out about an instance's credentials.
CREATE TABLE connections (
    connector text NOT NULL,
    instance text NOT NULL,
    status text NOT NULL CHECK (status IN ('connected', 'not-configured', 'expired', 'error')),
    message text NOT NULL,
    checked_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (connector, instance)
);
