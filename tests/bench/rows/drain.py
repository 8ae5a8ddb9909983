"""How fast a full queue empties: beside the peers, and under the burdens that a real one has."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from ..checks import expect
from ..errand import Errand, installed
from ..peers import pgbench, queues
from ..postgres import Database
from ..processes import started
from ..report import Figure, at_least, medians, progress
from ..rig import Rig
from ..stopwatch import Queue, Stopwatch

RUNS = 100_000
HISTORY = 1_000_000
THROTTLED = 100_000
WORKERS = 8


def beside_peers(rig: Rig) -> Iterator[Figure]:
    runs = rig.scaled(RUNS, pgbench.JOBS_IN_A_TURN)
    peers = {
        "graphile-worker": partial(queues.drain_graphile, rig, runs),
        "pg-boss": partial(queues.drain_pg_boss, rig, runs),
        "the pgbench limit": partial(pgbench.drain, rig, runs),
    }
    peers = peers if rig.has_peers else {}
    ours, *theirs = medians(rig, "runs/s", {"Errand": partial(drain_clean, rig, runs), **peers})
    yield Figure(f"Errand, {runs:,} runs", ours, "runs/s")
    for name, rate, target in zip(peers, theirs, [at_least(1.5), None, None]):
        yield Figure(name, rate, "jobs/s", (ours / rate, "as fast"), target)


def under_backlog(rig: Rig) -> Iterator[Figure]:
    runs, history, throttled = rig.scaled(RUNS), rig.scaled(HISTORY), rig.scaled(THROTTLED)
    with installed(rig) as veteran:
        progress(f"    making a history of {history:,} runs")
        fill(veteran, "nothing", history)
        veteran.database.settle()
        veteran.come_to_rest()
        veteran.database.settle()
        contestants = {
            "a clean queue": partial(drain_clean, rig, runs),
            f"{history:,} runs in history": partial(drain_and_rest, veteran, runs),
            f"{throttled:,} throttled runs waiting": partial(drain_past, rig, runs, throttled),
        }
        clean, *burdened = medians(rig, "runs/s", contestants)
        check(veteran, history + rig.rounds * runs)
    yield Figure("Errand, with a clean queue", clean, "runs/s")
    for name, rate in zip(list(contestants)[1:], burdened):
        ratio = (rate / clean, "the clean rate")
        yield Figure(f"Errand, with {name}", rate, "runs/s", ratio, at_least(0.8))


def under_an_old_snapshot(rig: Rig) -> Iterator[Figure]:
    runs = rig.scaled(RUNS)
    contestants = {
        "a clean queue": partial(drain_clean, rig, runs),
        "an old snapshot": partial(drain_with_snapshot, rig, runs),
    }
    clean, held = medians(rig, "runs/s", contestants)
    yield Figure("Errand, with a clean queue", clean, "runs/s")
    ratio = (held / clean, "the clean rate")
    yield Figure("Errand, with an old snapshot", held, "runs/s", ratio, at_least(0.8))


def with_many_workers(rig: Rig) -> Iterator[Figure]:
    runs = rig.scaled(RUNS)
    contestants = {
        "one worker process": partial(drain_together, rig, runs, 1),
        f"{WORKERS} worker processes": partial(drain_together, rig, runs, WORKERS),
    }
    one, many = medians(rig, "runs/s", contestants)
    yield Figure("Errand, with one worker process", one, "runs/s")
    ratio = (many / one, "the rate of one")
    yield Figure(f"Errand, with {WORKERS} worker processes", many, "runs/s", ratio, at_least(0.8))


def drain_with_snapshot(rig: Rig, runs: int) -> float:
    with installed(rig) as errand:
        other = Database(errand.database.url)
        with other.connection:
            other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            other.value("SELECT count(*) FROM queue")
            rate = drain(errand, runs)
            expect("runs that the snapshot sees", other.value("SELECT count(*) FROM run_data"), 0)
        check(errand, runs)
    return rate


def drain_together(rig: Rig, runs: int, workers: int) -> float:
    """The runs are held until all the processes have started."""
    with installed(rig) as errand:
        errand.command("hold", "bench")
        fill(errand, "nothing", runs)
        stopwatch = Stopwatch(errand.database, queue_of(errand, "nothing"))
        with errand.serving() as process, ExitStack() as others:
            for _ in range(workers - 1):
                others.enter_context(errand.starting("worker", has_port=False))
            process.wait_until("the workers start", lambda: errand.live_workers() == workers)
            errand.calm_down(process)
            with started(
                errand.command_line("release", "bench"), errand.home, errand.env
            ) as release:
                rate = stopwatch.jobs_per_second(process)
                release.finish()
            process.wait_until("the audit log is sealed", errand.is_sealed)
        check(errand, runs)
    return rate


def drain_clean(rig: Rig, runs: int) -> float:
    with installed(rig) as errand:
        rate = drain(errand, runs)
        check(errand, runs)
    return rate


def drain_and_rest(errand: Errand, runs: int) -> float:
    rate = drain(errand, runs)
    errand.come_to_rest()
    # Otherwise autovacuum would do it during another contestant's turn.
    errand.database.settle()
    return rate


def drain_past(rig: Rig, runs: int, throttled: int) -> float:
    with installed(rig) as errand:
        # This spends the hour's one request.
        errand.command("run", "bench/throttled", "--input", "n=0")
        fill(errand, "throttled", throttled)
        rate = drain(errand, runs)
        check(errand, runs)
        expect("throttled runs that still wait", errand.unfinished(), throttled)
        expect("requests of the throttled skill", errand.source.arrivals.qsize(), 1)
    return rate


def drain(errand: Errand, runs: int, skill: str = "nothing") -> float:
    fill(errand, skill, runs)
    stopwatch = Stopwatch(errand.database, queue_of(errand, skill))
    with errand.starting() as process:
        rate = stopwatch.jobs_per_second(process)
        process.wait_until("the audit log is sealed", errand.is_sealed)
    return rate


def queue_of(errand: Errand, skill: str) -> Queue:
    lane = errand.database.value("SELECT id FROM lanes WHERE skill = %s", skill)
    running = f"FROM claims, unnest(runs) run WHERE lane = {lane}"
    return Queue(f"FROM queue WHERE lane = {lane}", running, "run")


def fill(errand: Errand, skill: str, runs: int) -> None:
    """Through a server with no worker, so that the runs stay in the queue."""
    with errand.serving("server"):
        errand.enqueue([{"skill": f"bench/{skill}", "inputs": {"n": n + 1}} for n in range(runs)])


def check(errand: Errand, runs: int) -> None:
    errand.check("nothing", runs)
    echoed = errand.database.value("SELECT count(*) FROM runs WHERE result = inputs")
    expect("runs whose result is their inputs", echoed, runs)
