-- What applications queue with `errand.enqueue`, until a scheduler has made runs of it.
-- There are no foreign keys, so an application's transaction locks no row of Errand's.
CREATE TABLE submissions (
    -- The id that its run will have.
    id bigint PRIMARY KEY,
    -- The transaction that wrote it.
    xact xid8 NOT NULL DEFAULT pg_current_xact_id(),
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    run_at timestamptz,
    lane integer NOT NULL,
    priority integer NOT NULL,
    -- It comes from a backup, so its run may have been made and done since.
    is_restored boolean NOT NULL DEFAULT false,
    actor text NOT NULL,
    inputs text NOT NULL
);
CREATE INDEX submissions_of_xact ON submissions (xact);

-- A key has one row from its first use until its run is deleted. Were it to move to the run, a
-- transaction with an old snapshot would find it in neither place.
CREATE TABLE submission_keys (
    run bigint PRIMARY KEY,
    lane integer NOT NULL,
    key text NOT NULL,
    UNIQUE (lane, key)
);

CREATE INDEX run_data_of_caller ON run_data (actor, id) WHERE kind IN ('operator', 'agent');

-- With this, the right to execute `enqueue` is all that an application needs. It opens nothing
-- else, unless a role has rights on a table that only the closed schema kept it from using.
DO $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_class c, aclexplode(relacl) acl
        WHERE relnamespace = current_schema()::regnamespace
            AND (grantee = 0 OR NOT has_schema_privilege(grantee, relnamespace, 'USAGE'))
    ) THEN
        EXECUTE format('GRANT USAGE ON SCHEMA %I TO PUBLIC', current_schema());
    END IF;
END $$;
