"""How soon a committed change starts the run that it triggers."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from ..checks import expect
from ..errand import Errand, installed
from ..report import Figure, at_most, medians
from ..rig import Rig
from .latency import JOBS, WARM_UP, errand_ms, p50_ms, trickle

IDLE_TRIGGERS = 1000

PUT = """---
runner: store
inputs: [{ name: n, type: integer, required: true }]
outputs: [changed.jsonl]
records: { key: $.n }
---
"""

# The clock is read as the commit ends its run, so the rest of that transaction counts too.
WAITS = """
    SELECT fired.started_at - cause.finished_at
    FROM runs fired JOIN runs cause ON cause.id = fired.parent
    WHERE fired.kind = 'record' ORDER BY fired.id"""


def beside_an_enqueue(rig: Rig) -> Iterator[Figure]:
    jobs, idle = WARM_UP + rig.scaled(JOBS), rig.scaled(IDLE_TRIGGERS)
    contestants = {
        "An enqueue in another process, p50 to the claim": partial(errand_ms, rig, "nothing", jobs),
        "A change, p50 to the claim": partial(change_ms, rig, jobs, 0),
        f"The same beside {idle:,} idle triggers": partial(change_ms, rig, jobs, idle),
    }
    (name, enqueue), *changes = zip(contestants, medians(rig, "ms", contestants))
    yield Figure(name, enqueue, "ms")
    for name, ms in changes:
        yield Figure(name, ms, "ms", (ms / enqueue, "the time"), at_most(3))


def change_ms(rig: Rig, jobs: int, idle: int) -> float:
    with installed(rig) as errand:
        (errand.home / "connectors/bench/skills/put.md").write_text(PUT)
        add_trigger(errand, "bench", "follow", "put")
        for n in range(idle):
            add_trigger(errand, f"idle-{n // 10}", f"follow-{n}", f"bench/quiet-{n}")
        errand.command("connectors")
        with errand.serving() as process, closing(errand.agent()) as agent:

            def change(n: int) -> None:
                status, _ = agent.send("POST", "/v1/bench/put", b'{"n":%d}' % n)
                expect("the record was stored", status, 200)

            errand.database.settle()
            trickle(change, jobs, None)
            behind = "SELECT count(*) FROM record_triggers_behind"
            process.wait_until("every change has fired", lambda: not errand.database.value(behind))
            errand.finish_runs(process)
        errand.check("follow", jobs)
        waits = errand.database.column(WAITS)
    return p50_ms([wait.total_seconds() for wait in waits])


def add_trigger(errand: Errand, connector: str, skill: str, source: str) -> None:
    folder = errand.home / "connectors" / connector / "skills"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{skill}.md").write_text(f"---\nrunner: store\ntrigger: record({source})\n---\n")
