"""What Postgres itself allows, with next to no client."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..checks import Failure, expect
from ..postgres import Database
from ..processes import Process, started
from ..rig import Rig
from ..stopwatch import Stopwatch, in_table

CLIENTS = 16
BATCH = 500
DRAINERS = 2
JOBS_IN_A_TURN = BATCH * DRAINERS

QUEUE = """
    CREATE TABLE jobs (
        id bigint PRIMARY KEY, state text NOT NULL, claim uuid, lease_until timestamptz,
        finished_at timestamptz, inputs text NOT NULL, result text
    );
    CREATE INDEX ON jobs (id) WHERE state = 'queued';
    CREATE TABLE audit (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(),
        event text NOT NULL, job bigint NOT NULL
    )"""
CLAIM_AND_COMPLETE = f"""
    WITH claimed AS (
        UPDATE jobs SET state = 'running', claim = (SELECT gen_random_uuid()),
            lease_until = now() + interval '15 s'
        WHERE id = ANY (ARRAY(
            SELECT id FROM jobs WHERE state = 'queued'
            ORDER BY id LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING id, claim
    ) SELECT claim, array_agg(id) AS ids FROM claimed GROUP BY claim \\gset
    WITH done AS (
        UPDATE jobs SET state = 'succeeded', claim = NULL, finished_at = now(), result = inputs
        WHERE id = ANY (CAST(:ids AS bigint[])) AND claim = :claim RETURNING id
    ) INSERT INTO audit (event, job) SELECT 'succeeded', id FROM done;"""


def drain(rig: Rig, jobs: int) -> float:
    with rig.postgres.database() as database:
        database.execute(QUEUE)
        database.execute(
            """INSERT INTO jobs (id, state, inputs)
                SELECT n, 'queued', '{"n":' || n || '}' FROM generate_series(1, %s::integer) n""",
            jobs,
        )
        queue = in_table("jobs", "state = 'queued'", "state = 'running'")
        stopwatch = Stopwatch(database, queue)
        load = f"--client={DRAINERS} --transactions={jobs // JOBS_IN_A_TURN}"
        with pgbench(rig, database, CLAIM_AND_COMPLETE, load) as process:
            rate = stopwatch.jobs_per_second(process)
            process.finish()
        audited = "SELECT count(*) FROM jobs JOIN audit ON job = jobs.id WHERE result = inputs"
        expect("jobs that pgbench completed and audited", database.value(audited), jobs)
    return rate


def commit_rows(rig: Rig, body: bytes, seconds: int) -> float:
    with rig.postgres.database() as database:
        database.execute(
            "CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body text)"
        )
        database.settle()
        insert = "INSERT INTO events (body) VALUES (:body);"
        load, define = f"--client={CLIENTS} --time={seconds}", f"--define=body={body.decode()}"
        with pgbench(rig, database, insert, load, define) as process:
            output = process.finish().output
        found = re.search(r"actually processed: (\d+).*tps = ([\d.]+)", output, re.DOTALL)
        if not found:
            raise Failure(f"pgbench gave no rate:\n{output}")
        rows = database.value("SELECT count(*) FROM events WHERE body = %s", body.decode())
        expect("rows that pgbench committed", rows, int(found[1]))
    return float(found[2])


@contextmanager
def pgbench(rig: Rig, database: Database, script: str, load: str, *more: str) -> Iterator[Process]:
    with rig.folder() as folder:
        (folder / "script.sql").write_text(script)
        words = f"--no-vacuum --protocol=prepared --file=script.sql {load}".split()
        program = rig.postgres.programs / "pgbench"
        with started([program, *words, *more, database.url], folder) as process:
            yield process
