"""Paging through a source until its records are in a file: first, at size, and by increments."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

from .. import records
from ..checks import expect
from ..errand import Errand, installed
from ..peers import loaders
from ..processes import Finished
from ..report import Figure, Target, at_least, at_most, medians, number, progress, under
from ..rig import Rig
from ..source import PAGE

RECORDS = 200_000
FEW_RECORDS = 2_000
ADDED = 100
RELISTED = 100_000
# They make a file of 40 MB.
REWRITTEN = 59_000
UPDATES = 50
MEMORY = under(100, "MiB")


def beside_peers(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(RECORDS, PAGE)
    peers: dict[str, Callable[[], float]] = {
        "dlt to plain JSONL": partial(loaders.dlt_seconds, rig, count),
        "one plain COPY": partial(loaders.copy_seconds, rig, count),
    }
    peers = peers if rig.has_peers else {}
    own: dict[str, Callable[[], float]] = {
        "Errand": lambda: first_sync(rig, count).seconds,
        "Errand, twelve files": partial(spread_seconds, rig, count),
    }
    ours, spread, *theirs = medians(rig, "s", {**own, **peers})
    yield Figure(f"Errand, {count:,} records", ours, "s")
    for name, seconds, target in zip(peers, theirs, [at_least(3), None]):
        yield Figure(name, seconds, "s", (seconds / ours, "as fast"), target)
    ratio = (theirs[0] / spread, "as fast as dlt") if theirs else None
    yield Figure("Errand, into twelve files", spread, "s", ratio, at_least(3) if ratio else None)


def at_ten_times(rig: Rig) -> Iterator[Figure]:
    count = rig.scaled(RECORDS, PAGE)
    peaks = []

    def small_seconds() -> float:
        finished = first_sync(rig, count)
        peaks.append(finished.peak_mib)
        return finished.seconds

    [small] = medians(rig, "s", {f"{count:,} records": small_seconds})
    _, large = large_sync(rig)
    yield Figure(f"Errand, {count:,} records", small, "s")
    ratio = (large.seconds / small, "the time")
    yield Figure(f"Errand, {10 * count:,} records", large.seconds, "s", ratio, at_most(11))
    yield Figure(f"Peak memory, {count:,} records", max(peaks), "MiB", target=MEMORY)
    yield Figure(f"Peak memory, {10 * count:,} records", large.peak_mib, "MiB", target=MEMORY)


def increment(rig: Rig) -> Iterator[Figure]:
    large, _ = large_sync(rig)
    with installed(rig) as small:
        sync(small, FEW_RECORDS)
        small.database.settle()
        contestants = {
            f"{ADDED} records added to {errand.source.record_count:,}": partial(add_ms, errand)
            for errand in (small, large)
        }
        to_few, to_many = medians(replace(rig, rounds=3 * rig.rounds), "ms", contestants)
        check(small)
        check(large)
    few, many = contestants
    yield Figure(few, to_few, "ms")
    yield Figure(many, to_many, "ms", (to_many / to_few, "the time"), at_most(2))


def unchanged_replace(rig: Rig) -> Iterator[Figure]:
    with installed(rig) as errand:
        count = errand.source.record_count = rig.scaled(RELISTED, PAGE)
        database, file = errand.database, errand.home / "connectors/bench/data/relisted.jsonl"
        errand.command("run", "bench/relist")
        expect("bytes mirrored", file.stat().st_size, count * (records.RECORD_BYTES + 1))
        database.settle()
        written, start = file.stat().st_mtime_ns, database.value("SELECT pg_current_wal_lsn()")
        finished = errand.command("run", "bench/relist", "--json")
        wal = database.value("SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start)
        run = json.loads(finished.output)
        expect("changes counted", [run["added"], run["updated"], run["removed"]], [0, 0, 0])
        expect("changes logged", database.value("SELECT last_position FROM feeds"), count)
        expect("when the file was written", file.stat().st_mtime_ns, written)
    yield Figure(f"An unchanged replace of {count:,} records", finished.seconds, "s")
    yield Figure("Its WAL", float(wal) / 1e6, "MB")


def rewrites(rig: Rig) -> Iterator[Figure]:
    with installed(rig) as errand:
        sync(errand, rig.scaled(REWRITTEN, PAGE))
        file = errand.home / "connectors/bench/data/records.jsonl"
        with errand.serving() as process:
            stamps = [file.stat().st_mtime]
            for update in range(UPDATES):
                inputs = {"id": "order-00000000", "note": f"update {update}"}
                errand.enqueue([{"skill": "bench/touch", "inputs": inputs}])
                for _ in range(10):
                    time.sleep(0.1)
                    if (stamp := file.stat().st_mtime) != stamps[-1]:
                        stamps.append(stamp)

            def is_current() -> bool:
                with file.open() as lines:
                    return bool(json.loads(next(lines)) == inputs)

            process.wait_until("the last update is mirrored", is_current, 0.5)
        errand.check("touch", UPDATES)
        megabytes = file.stat().st_size / 1e6
    shortest = min(later - earlier for earlier, later in pairwise(stamps[1:]))
    target = Target("at least 15 s", lambda found: found >= 15)
    yield Figure(f"Between rewrites of a file of {megabytes:.0f} MB", shortest, "s", target=target)


def spread_seconds(rig: Rig, count: int) -> float:
    with installed(rig) as errand:
        errand.source.record_count = count
        errand.database.settle()
        seconds = errand.command("run", "bench/spread").seconds
        files = list(errand.home.glob("connectors/bench/data/spread/*.jsonl"))
        expect("files mirrored", len(files), 12)
        mirrored = sorted(line for file in files for line in file.read_bytes().splitlines())
        expect("the files hold the source's records", mirrored == list(records.lines(count)), True)
        errand.check("spread", 1)
    return seconds


def add_ms(errand: Errand) -> float:
    return sync(errand, ADDED).seconds * 1000


def first_sync(rig: Rig, count: int) -> Finished:
    with installed(rig) as errand:
        errand.database.settle()
        finished = sync(errand, count)
        check(errand)
    return finished


@cache
def large_sync(rig: Rig) -> tuple[Errand, Finished]:
    """Done once in a run, since it is slow and two benchmarks need it."""
    count = 10 * rig.scaled(RECORDS, PAGE)
    errand = rig.cleanup.enter_context(installed(rig))
    errand.database.settle()
    finished = sync(errand, count)
    progress(f"    {count:,} records: {number(finished.seconds)} s")
    check(errand)
    # Otherwise autovacuum would do it during a later benchmark.
    errand.database.settle()
    return errand, finished


def sync(errand: Errand, new_records: int) -> Finished:
    errand.source.record_count += new_records
    finished = errand.command("run", "bench/sync", "--json")
    # Looked at before any other command could bring the file up to date.
    size = (errand.home / "connectors/bench/data/records.jsonl").stat().st_size
    expect("bytes mirrored", size, errand.source.record_count * (records.RECORD_BYTES + 1))
    expect("records added", json.loads(finished.output)["added"], new_records)
    return finished


def check(errand: Errand) -> None:
    count = errand.source.record_count
    with (errand.home / "connectors/bench/data/records.jsonl").open("rb") as mirrored:
        for block in records.blocks(0, count, b"\n"):
            expect("the mirrored file", mirrored.read(len(block) + 1), block + b"\n")
    expect("records stored", errand.database.value("SELECT count(*) FROM records"), count)
    errand.check("sync", errand.database.value("SELECT count(*) FROM runs"))
