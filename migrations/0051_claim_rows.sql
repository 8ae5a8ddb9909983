-- What a worker is told of one claim: what its runs have in common, and then the runs.
CREATE TYPE claim_row AS (
    token uuid, claimed_at timestamptz, lane integer, connector text, instance text, skill text,
    config text, version text, light boolean, followed boolean, outage text, has_permit boolean,
    runs claimed_run[],
    -- Only in the last row of `runs_claim`, which has no claim.
    wake_at timestamptz, has_more boolean
);
