"""How soon an idle queue starts a job."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median

from ..checks import expect
from ..errand import installed
from ..peers import queues
from ..report import Figure, at_most, medians
from ..rig import Rig
from ..source import Source, serving

JOBS = 100
WARM_UP = 20
# Long enough for either queue to have finished the last job and gone back to waiting.
PAUSE_SECONDS = 0.025

# Errand stamps `started_at` with the clock as it claims a run. graphile-worker stamps the start of
# the claiming transaction and then deletes the job, so a trigger notes the same moment for it.
NOTE_CLAIMS = """
    CREATE UNLOGGED TABLE waits (id bigint, wait interval);
    CREATE FUNCTION note_claim() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        claimed_at timestamptz := clock_timestamp();
    BEGIN
        INSERT INTO waits VALUES (NEW.id, claimed_at - NEW.created_at);
        RETURN NEW;
    END $$;
    CREATE TRIGGER note_claim BEFORE UPDATE ON graphile_worker._private_jobs
        FOR EACH ROW EXECUTE FUNCTION note_claim()"""


def beside_graphile(rig: Rig) -> Iterator[Figure]:
    jobs = WARM_UP + rig.scaled(JOBS)
    for until, task in [("claim", "nothing"), ("first request", "item")]:
        contestants = {
            f"Errand, p50 to the {until}": partial(errand_ms, rig, task, jobs, is_apart=False),
            f"Errand in two processes, p50 to the {until}": partial(errand_ms, rig, task, jobs),
        }
        if task == "nothing":
            # In one process the claim is part of the enqueue's commit, so there is nothing to time.
            del contestants[f"Errand, p50 to the {until}"]
        names, peer = list(contestants), f"graphile-worker, p50 to the {until}"
        if rig.has_peers:
            contestants[peer] = partial(graphile_ms, rig, task, jobs)
        found = dict(zip(contestants, medians(rig, "ms", contestants)))
        for name in names:
            ratio = (found[name] / found[peer], "the time") if rig.has_peers else None
            yield Figure(name, found[name], "ms", ratio, at_most(1) if ratio else None)
        if rig.has_peers:
            yield Figure(peer, found[peer], "ms")


def errand_ms(rig: Rig, task: str, jobs: int, is_apart: bool = True) -> float:
    with installed(rig) as errand:
        running = errand.serving_apart() if is_apart else errand.serving()
        with running as process, closing(errand.agent()) as agent:

            def enqueue(n: int) -> None:
                inputs = b'{"n":%d}' % n
                status, _ = agent.send("POST", f"/v1/bench/{task}", inputs, Prefer="respond-async")
                expect("the run was accepted", status in (200, 202), True)

            errand.database.settle()
            waits = trickle(enqueue, jobs, errand.source if task == "item" else None)
            errand.finish_runs(process)
        errand.check(task, jobs)
        claims = errand.database.column("SELECT started_at - created_at FROM runs ORDER BY id")
    return p50_ms(waits or [claim.total_seconds() for claim in claims])


def graphile_ms(rig: Rig, task: str, jobs: int) -> float:
    with rig.postgres.database() as database, serving() as source:
        queues.fill(rig, queues.GRAPHILE, database, 0)
        if task == "nothing":
            database.execute(NOTE_CLAIMS)
        with queues.working(rig, queues.GRAPHILE, database, jobs, source.url) as worker:

            def enqueue(n: int) -> None:
                database.execute("SELECT graphile_worker.add_job(%s, %s)", task, f'{{"n":{n}}}')

            listeners = """SELECT count(*) FROM pg_stat_activity
                WHERE datname = current_database() AND query ILIKE 'listen%'"""
            worker.wait_until("graphile-worker listens", lambda: database.value(listeners))
            database.settle()
            waits = trickle(enqueue, jobs, source if task == "item" else None)
            left = "SELECT count(*) FROM graphile_worker._private_jobs"
            worker.wait_until("the jobs are done", lambda: not database.value(left))
        claims = [] if waits else database.column("SELECT wait FROM waits ORDER BY id")
    return p50_ms(waits or [claim.total_seconds() for claim in claims])


def trickle(enqueue: Callable[[int], None], jobs: int, called: Source | None) -> list[float]:
    """Enqueues one job at a time. If the jobs call a source, gives the time until each did."""
    waits = []
    for n in range(1, jobs + 1):
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        enqueue(n)
        if called:
            waits.append(called.arrivals.get(timeout=60) - began)
    return waits


def p50_ms(seconds: list[float]) -> float:
    return median(seconds[WARM_UP:]) * 1000
