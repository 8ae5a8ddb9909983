-- The audit log. Entries commit with the work that they describe, and are chained afterwards.

CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    event text NOT NULL,
    actor text NOT NULL,
    connector text,
    instance text,
    skill text,
    version text,
    run bigint,
    detail text,
    writes text
);

-- Each seal covers the entries after the previous seal's last_entry, up to its own.
CREATE TABLE audit_seals (
    number bigint PRIMARY KEY,
    last_entry bigint NOT NULL,
    -- For each entry, its id and the start of its digest: enough to say which one was changed.
    entries bytea NOT NULL,
    mac bytea NOT NULL
);

CREATE FUNCTION audit_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the audit log is append-only';
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit
    FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_seals
    FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse_change();

-- Ids are drawn before commit, so a low id can appear after a high one. Every writer holds a
-- shared lock from before it draws an id until it commits. Taking that lock exclusively, for an
-- instant, finds an id below which nothing more can appear.
CREATE FUNCTION audit_announce_writer() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('errand audit'), 0);
    RETURN NULL;
END $$;

CREATE TRIGGER announce_writer BEFORE INSERT ON audit
    FOR EACH STATEMENT EXECUTE FUNCTION audit_announce_writer();

-- Null means that a writer is slow: try again, rather than keep the others waiting.
CREATE FUNCTION audit_horizon() RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('errand audit'), 0);
    RETURN (SELECT coalesce(max(id), 0) FROM audit);
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END $$;
