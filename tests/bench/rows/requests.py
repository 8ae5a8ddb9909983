"""How fast a queue empties whose jobs each make one request and store one record."""

from collections.abc import Iterator
from functools import partial

from .. import items
from ..checks import expect
from ..errand import installed
from ..peers import queues
from ..report import Figure, at_least, medians
from ..rig import Rig
from ..stopwatch import Stopwatch
from .drain import drain

RUNS = 20_000


def beside_graphile(rig: Rig) -> Iterator[Figure]:
    runs = rig.scaled(RUNS)
    peers = {queues.GRAPHILE: partial(graphile_rate, rig, runs)} if rig.has_peers else {}
    ours, *theirs = medians(rig, "runs/s", {"Errand": partial(errand_rate, rig, runs), **peers})
    yield Figure(f"Errand, {runs:,} runs with a request and a record", ours, "runs/s")
    for rate in theirs:
        yield Figure(queues.GRAPHILE, rate, "jobs/s", (ours / rate, "as fast"), at_least(1.5))


def errand_rate(rig: Rig, runs: int) -> float:
    with items.serving(rig, runs) as port, installed(rig, port) as errand:
        rate = drain(errand, runs, "keep")
        errand.check("keep", runs)
        errand.command("mirror")
        mirrored = errand.home / "connectors/bench/data/items.jsonl"
        check(mirrored.read_text().splitlines(), runs)
    return rate


def graphile_rate(rig: Rig, jobs: int) -> float:
    with items.serving(rig, jobs) as port, rig.postgres.database() as database:
        database.execute("CREATE TABLE items (key text PRIMARY KEY, body text NOT NULL)")
        queues.fill(rig, queues.GRAPHILE, database, jobs, "keep")
        stopwatch = Stopwatch(database, queues.GRAPHILE_JOBS)
        url = f"http://127.0.0.1:{port}"
        with queues.working(rig, queues.GRAPHILE, database, jobs, url) as worker:
            rate = stopwatch.jobs_per_second(worker)
        check(database.column("SELECT body FROM items"), jobs)
    return rate


def check(stored: list[str], count: int) -> None:
    expect("the stored records", sorted(stored), sorted(map(items.item, range(1, count + 1))))
