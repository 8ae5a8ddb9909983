"""Asking the same question again after a few records have changed, beside DuckDB."""

import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from .. import records
from ..checks import expect
from ..errand import Errand, installed
from ..processes import run
from ..report import Figure, at_most, number, progress
from ..rig import HERE, Rig
from ..source import PAGE
from .sync import sync

RECORDS = 1_000_000
CHANGED = 100
# Of the record that every round changes, and the lookup finds.
KEY = "order-00000007"
QUESTIONS = {
    "sums by status": "SELECT status, count(*), sum(cents) FROM {} GROUP BY status ORDER BY status",
    "the top ten": "SELECT id, cents FROM {} WHERE is_gift ORDER BY cents DESC, id LIMIT 10",
    "a lookup by key": f"SELECT id, cents, title FROM {{}} WHERE id = '{KEY}'",
}


@dataclass(frozen=True)
class Answer:
    rows: list[list[object]]
    seconds: float


def beside_duckdb(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(RECORDS, PAGE)
    dice = random.Random(0)
    with installed(rig) as errand:
        sync(errand, count)
        errand.database.settle()
        first = ask_errand(errand, "SELECT count(*) FROM {}")
        expect("records counted", first.rows, [[count]])
        yield Figure(f"Errand, the first query of {count:,} records", first.seconds, "s")
        for name, sql in QUESTIONS.items():
            yield Figure(f"Errand, {name}, first", ask_errand(errand, sql).seconds * 1000, "ms")
            ours, theirs = [], []
            for _ in range(rig.rounds):
                change(errand, count, dice)
                answer = ask_errand(errand, sql)
                ours.append(answer.seconds * 1000)
                progress(f"    Errand, {name}: {number(ours[-1])} ms")
                if rig.has_peers:
                    other = ask_duckdb(errand, sql)
                    expect(f"the answers to {sql}", answer.rows, other.rows)
                    theirs.append(other.seconds * 1000)
            what = f"Errand, {name}, after {CHANGED} changes"
            if theirs:
                ratio = (median(ours) / median(theirs), "the time")
                yield Figure(what, median(ours), "ms", ratio, at_most(1))
                yield Figure(f"DuckDB, {name}", median(theirs), "ms")
            else:
                yield Figure(what, median(ours), "ms")


def change(errand: Errand, count: int, dice: random.Random) -> None:
    keys = [KEY, *(f"order-{n:08}" for n in dice.sample(range(8, count), CHANGED - 1))]
    orders = b",".join(records.render(k, dice.getrandbits(64), records.RECORD_BYTES) for k in keys)
    given = f"orders=[{orders.decode()}]"
    finished = errand.command("run", "bench/revise", "--input", given, "--json")
    expect("records updated", json.loads(finished.output)["updated"], CHANGED)
    # Otherwise the mirrored file would be written to disk while a query is timed.
    errand.database.settle()


def ask_errand(errand: Errand, sql: str) -> Answer:
    finished = errand.command("query", sql.format("bench.sync"), "--json")
    return Answer([list(row.values()) for row in json.loads(finished.output)], finished.seconds)


def ask_duckdb(errand: Errand, sql: str) -> Answer:
    mirrored = "read_ndjson('connectors/bench/data/records.jsonl')"
    script = str(HERE / "peers/duckdb_query.py")
    finished = run([sys.executable, script, sql.format(mirrored)], errand.home)
    return Answer(**json.loads(finished.output))
