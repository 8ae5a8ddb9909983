-- Record triggers: how far each has read the change log, and what it has yet to fire.

-- One skill's trigger on one dataset, for all instances of both.
CREATE TABLE record_triggers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text NOT NULL,
    skill text NOT NULL,
    source text NOT NULL,
    dataset text NOT NULL,
    -- The last change that it has dealt with. Null while every instance of the skill is disabled.
    position bigint,
    -- Rises with every firing and publication. A scheduler commits only on the value that it read.
    revision bigint NOT NULL DEFAULT 0,
    fired_at timestamptz NOT NULL DEFAULT '-infinity',
    -- Null while it has no batched changes.
    batch_began timestamptz,
    batch_wait interval NOT NULL,
    UNIQUE (connector, skill, source, dataset)
) WITH (fillfactor = 50);
CREATE INDEX record_triggers_of_feed ON record_triggers (source, dataset);

-- The changes in batches that are still filling.
CREATE TABLE batched_changes (
    trigger bigint NOT NULL REFERENCES record_triggers ON DELETE CASCADE,
    position bigint NOT NULL,
    -- Where the record is.
    instance text NOT NULL,
    -- A digest of its identity.
    record text NOT NULL,
    -- The instance of the skill that hears it.
    listener text NOT NULL,
    run bigint,
    payload text NOT NULL,
    PRIMARY KEY (trigger, position)
);

-- The latest run for each record, where the skill has queue keys of its own. While that run is
-- unfinished, the record's next change takes the same key, and so cannot overtake it.
CREATE TABLE record_keys (
    trigger bigint NOT NULL REFERENCES record_triggers ON DELETE CASCADE,
    -- A digest of its identity.
    record text NOT NULL,
    key text NOT NULL,
    run bigint NOT NULL,
    PRIMARY KEY (trigger, record)
);
