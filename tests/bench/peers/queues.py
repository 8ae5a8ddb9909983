"""graphile-worker and pg-boss, each driven by the script of its name."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..checks import expect
from ..postgres import Database
from ..processes import Process, started
from ..rig import HERE, Rig
from ..stopwatch import Queue, Stopwatch, in_table

GRAPHILE = "graphile-worker"
GRAPHILE_JOBS = in_table(
    "graphile_worker._private_jobs", "locked_at IS NULL", "locked_at IS NOT NULL"
)
PG_BOSS = "pg-boss"
PG_BOSS_JOBS = in_table(
    "pgboss.job", "name = 'nothing' AND state < 'active'", "name = 'nothing' AND state = 'active'"
)


def drain_graphile(rig: Rig, jobs: int) -> float:
    with rig.postgres.database() as database:
        return drain(rig, GRAPHILE, GRAPHILE_JOBS, database, jobs)


def drain_pg_boss(rig: Rig, jobs: int) -> float:
    with rig.postgres.database() as database:
        rate = drain(rig, PG_BOSS, PG_BOSS_JOBS, database, jobs)
        completed = "SELECT count(*) FROM pgboss.job WHERE name = 'nothing' AND state = 'completed'"
        expect("jobs that pg-boss completed", database.value(completed), jobs)
    return rate


def drain(rig: Rig, peer: str, queue: Queue, database: Database, jobs: int) -> float:
    fill(rig, peer, database, jobs)
    stopwatch = Stopwatch(database, queue)
    with working(rig, peer, database, jobs) as worker:
        return stopwatch.jobs_per_second(worker)


def fill(rig: Rig, peer: str, database: Database, jobs: int, task: str = "nothing") -> None:
    """Makes the peer's tables, and queues jobs with the payloads {"n": 1} and up."""
    with script(rig, peer, database, "fill", str(jobs), task) as process:
        process.finish()


@contextmanager
def working(
    rig: Rig, peer: str, database: Database, jobs: int, source: str = ""
) -> Iterator[Process]:
    """A worker, which by the end must have done each of the jobs once."""
    with script(rig, peer, database, "work", source) as worker:
        yield worker
        done = json.loads(worker.stop().output)
    expect(f"jobs that {peer} did", sorted(done), list(range(1, jobs + 1)))


def script(rig: Rig, peer: str, database: Database, *words: str) -> AbstractContextManager[Process]:
    env = {
        "DATABASE_URL": database.url,
        "NODE_PATH": str(rig.tools / "node_modules"),
        "NODE_ENV": "production",
        "NO_LOG_SUCCESS": "1",
    }
    node = rig.tools / "node/bin/node"
    return started([node, HERE / f"peers/{peer}.cjs", *words], rig.scratch, env)
