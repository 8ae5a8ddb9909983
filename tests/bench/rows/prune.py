"""What it costs to delete old runs, beside what it cost to do them."""

from collections.abc import Iterator
from dataclasses import replace

from ..checks import expect
from ..errand import installed
from ..report import Figure
from ..rig import Rig
from .drain import RUNS, fill

AGE = """WITH made AS (UPDATE run_data SET created_at = created_at - interval '30 days')
    UPDATE outcomes SET finished_at = finished_at - interval '30 days'"""


def beside_a_drain(rig: Rig) -> Iterator[Figure]:
    runs = rig.scaled(RUNS)
    with installed(rig) as errand:
        fill(errand, "nothing", runs)
        errand.database.settle()
        before = rig.postgres.process.cpu_seconds()
        with errand.starting() as process:
            errand.finish_runs(process)
            done = errand.cpu_seconds(process) - before

        errand.come_to_rest()
        errand.database.execute(AGE)
        errand.database.settle()
        last = errand.database.value("SELECT max(id) FROM run_data")
        pruner = replace(errand, rig=replace(rig, settings=rig.settings | {"retention": "7d"}))
        before = rig.postgres.process.cpu_seconds()
        with pruner.starting() as process:
            is_left = f"SELECT EXISTS (SELECT FROM run_data WHERE id = {last})"
            process.wait_until("the runs are pruned", lambda: not errand.database.value(is_left))
            pruned = errand.cpu_seconds(process) - before
        expect("runs that are left", errand.database.value("SELECT count(*) FROM run_data"), 0)
    yield Figure("Processor time to do a run", done / runs * 1e6, "µs")
    yield Figure(
        "To prune it, without its audit entry",
        pruned / runs * 1e6,
        "µs",
        (pruned / done, "the cost"),
    )
