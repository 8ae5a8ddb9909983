-- The change log, and records that a first sync writes before it commits.

-- Names one version of a record's body. Null means its `position`.
ALTER TABLE records ADD COLUMN revision bigint;
CREATE INDEX records_keyless ON records (collection, coalesce(revision, position))
WHERE key IS NULL;
CREATE INDEX collections_of_dataset ON collections (connector, dataset, id);

-- One dataset of one connector. It outlives a purge, so that its positions never go back.
CREATE TABLE feeds (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text NOT NULL,
    dataset text NOT NULL,
    -- Drawn again by a purge or a restore, which ends the cursors that readers hold.
    epoch uuid NOT NULL DEFAULT gen_random_uuid(),
    last_position bigint NOT NULL,
    pruned_through bigint NOT NULL DEFAULT 0,
    -- What its log has taken in all, including what is pruned.
    bytes bigint NOT NULL DEFAULT 0,
    UNIQUE (connector, dataset)
) WITH (fillfactor = 50);

-- The records of earlier releases count as one change that has been pruned.
INSERT INTO feeds (connector, dataset, last_position, pruned_through)
SELECT DISTINCT connector, dataset, 1, 1 FROM collections;

-- Changes to one collection, with an element in each array for each.
CREATE TABLE change_batches (
    id bigint PRIMARY KEY DEFAULT nextval('batch_numbers'),
    -- The revisions that it made are this plus 1 to 65,535.
    base bigint UNIQUE,
    logged_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    collection integer NOT NULL,
    size integer NOT NULL,
    bytes bigint NOT NULL,
    is_backfill boolean NOT NULL,
    -- These three are set as its transaction ends.
    feed integer,
    last_position bigint,
    bytes_through bigint,
    -- One element stands for all.
    runs bigint[] NOT NULL,
    keys text[] NOT NULL,
    -- A removal has no revision. A null array counts up from `base`.
    revisions bigint[],
    -- The revisions that were superseded. An addition has none.
    previous bigint[]
);
ALTER TABLE change_batches ALTER keys SET STORAGE EXTERNAL, ALTER revisions SET STORAGE EXTERNAL,
    ALTER previous SET STORAGE EXTERNAL;
CREATE INDEX change_batches_in_feed ON change_batches (feed, last_position)
WHERE feed IS NOT NULL;

-- Bodies that were updated or removed, for as long as the change that did so is in the log.
CREATE TABLE old_records (revision bigint PRIMARY KEY, body text NOT NULL);

-- The sources whose first sync is done: `cursor NAME`, or else `skill NAME PARTITION`.
CREATE TABLE synced_sources (
    connector text,
    instance text,
    source text,
    PRIMARY KEY (connector, instance, source)
);
INSERT INTO synced_sources
SELECT connector, instance, 'cursor ' || name FROM cursors WHERE value <> 'null'
UNION
SELECT connector, instance, 'skill ' || skill || ' ' || partition
FROM lanes l JOIN lane_health h ON h.lane = l.id AND h.succeeded_at IS NOT NULL, LATERAL (
    SELECT '' UNION SELECT partition FROM collections c
    WHERE (c.connector, c.instance) = (l.connector, l.instance)
) partitions (partition);

ALTER TABLE held_removals ADD COLUMN is_backfill boolean NOT NULL DEFAULT false;

-- Where a batch's records are, if they were written early. The last two arrays go together, and
-- cover the earlier batches of the pass too.
ALTER TABLE staged_batches ADD COLUMN early_base bigint, ADD COLUMN early_collection integer,
    ADD COLUMN early_paths text[], ADD COLUMN early_files integer[];

CREATE TYPE record_change AS (
    kind text,
    position bigint,
    collection integer,
    instance text,
    partition text,
    key text,
    revision bigint,
    record text,
    previous text,
    run bigint,
    is_backfill boolean,
    logged_at timestamptz
);

ALTER TYPE run_writes ADD ATTRIBUTE source text, ADD ATTRIBUTE is_resync boolean;

-- The few records of each of several runs, for one collection, no two with the same key.
CREATE TYPE small_writes AS (
    connector text,
    instance text,
    dataset text,
    partition text,
    source text,
    is_event boolean,
    paths text[],
    -- An element for each run.
    runs bigint[],
    claims uuid[],
    began timestamptz[],
    -- An element for each record. `writers` index `runs`, and `places` index `paths`.
    writers integer[],
    keys text[],
    versions text[],
    places integer[],
    bodies text[]
);
