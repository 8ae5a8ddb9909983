"""What a call costs while many other skills, or many keys, have runs that cannot start."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

from ..checks import expect
from ..errand import Errand, NewRun, installed
from ..processes import Process
from ..report import Figure, at_most, number, progress
from ..rig import Rig
from .calls import WARM_UP, call_ms

WAITING = 10_000
SKILLS_IN_A_CONNECTOR = 100
CALLS = 1_000


def cost_of_a_call(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(WAITING)
    found: dict[str, float] = {}

    def measure(errand: Errand, process: Process, name: str, waiting: int) -> None:
        process.wait_until("only those runs wait", lambda: errand.unfinished() == waiting, 0.5)
        process.wait_until("the audit log is sealed", errand.is_sealed)
        errand.database.settle()
        errand.calm_down(process)
        found[name] = median(cpu_ms(errand, process) for _ in range(rig.rounds))
        progress(f"    {name}: {number(found[name])} ms")
        expect("runs that still wait", errand.unfinished(), waiting)

    def each(run: Callable[[int], NewRun]) -> list[NewRun]:
        return list(map(run, range(count)))

    with installed(rig) as errand, errand.serving() as process:
        measure(errand, process, "nothing waiting", 0)
        # The first run of each spends the hour's one start, and the second is due but must wait.
        errand.enqueue(2 * each(lambda n: {"skill": "bench/keyed", "inputs": {"n": n}}))
        measure(errand, process, f"{count:,} keys waiting for their rates", count)

    with installed(rig) as errand:
        write_skills(errand, count)
        errand.command("connectors")
        with errand.serving() as process:
            measure(errand, process, f"{count:,} idle skills", 0)
            runs = each(lambda n: {"skill": skill_name(n), "inputs": {"n": n}})
            errand.enqueue([run | {"delay": "1d"} for run in runs])
            measure(errand, process, f"{count:,} skills waiting for a time", count)
            errand.enqueue(2 * runs)
            measure(errand, process, f"{count:,} skills waiting for their rates too", 2 * count)

    none = found.pop("nothing waiting")
    yield Figure("Processor time of a call, with nothing waiting", none, "ms")
    for name, ms in found.items():
        target = at_most(1.5) if "waiting" in name else None
        yield Figure(f"With {name}", ms, "ms", (ms / none, "the cost"), target)


def cpu_ms(errand: Errand, process: Process) -> float:
    """Of Errand and Postgres together, for one call."""
    calls = errand.rig.scaled(CALLS, 50)
    with closing(errand.agent()) as agent:

        def call(times: int) -> None:
            for n in range(times):
                call_ms(agent, "POST", "/v1/bench/item", b'{"n":%d}' % n)

        call(WARM_UP)
        before = errand.cpu_seconds(process)
        call(calls)
        return (errand.cpu_seconds(process) - before) / calls * 1000


def skill_name(n: int) -> str:
    return f"service-{n // SKILLS_IN_A_CONNECTOR}/throttled-{n}"


def write_skills(errand: Errand, count: int) -> None:
    connectors = errand.home / "connectors"
    for n in range(count):
        connector, skill = skill_name(n).split("/")
        (connectors / connector / "skills").mkdir(parents=True, exist_ok=True)
        shutil.copy(connectors / "bench/manifest.json", connectors / connector)
        copy = connectors / connector / f"skills/{skill}.md"
        shutil.copy(connectors / "bench/skills/throttled.md", copy)
