"""The command line."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from . import report
from .checks import Failure
from .postgres import cluster
from .report import Figure
from .rig import HERE, Rig
from .rows import (
    calls,
    drain,
    idle,
    latency,
    outage,
    prune,
    query,
    requests,
    search,
    sync,
    triggers,
    waiting,
    webhooks,
)

BENCHMARKS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "drain": drain.beside_peers,
    "requests": requests.beside_graphile,
    "latency": latency.beside_graphile,
    "triggers": triggers.beside_an_enqueue,
    "sync": sync.beside_peers,
    "sync-large": sync.at_ten_times,
    "increment": sync.increment,
    "replace": sync.unchanged_replace,
    "rewrites": sync.rewrites,
    "query": query.beside_duckdb,
    "search": search.in_a_long_history,
    "webhooks": webhooks.beside_pgbench,
    "call": calls.overhead,
    "waiting": waiting.cost_of_a_call,
    "backlog": drain.under_backlog,
    "snapshot": drain.under_an_old_snapshot,
    "workers": drain.with_many_workers,
    "prune": prune.beside_a_drain,
    "idle": idle.footprint,
    "outage": outage.recovery,
}
# The outage takes half an hour, so it runs only when it is named.
USUAL = [name for name in BENCHMARKS if name != "outage"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run", description="Runs Errand and its peers side by side."
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(BENCHMARKS)} (default: all but outage)",
    )
    add("--scale", type=float, default=1, help="multiplies every size and duration (default: 1)")
    add("--rounds", type=int, default=3, help="rounds of which the median counts (default: 3)")
    add("--outage", type=float, default=1800, help="seconds that it lasts (default: 1800)")
    add("--no-peers", action="store_true", help="measure only Errand")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting of Errand's")
    add("--dir", type=Path, default="/var/tmp", help="the disk to work on (default: /var/tmp)")
    options = parser.parse_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name}; choose from {', '.join(BENCHMARKS)}")
    if not (0 < options.scale <= 10 and options.rounds > 0):
        parser.error("--scale must be above 0 and at most 10, and --rounds at least 1")
    if not all("=" in setting for setting in options.set):
        parser.error("write a setting as --set NAME=VALUE")
    if not options.dir.is_dir():
        parser.error(f"{options.dir} is not a folder")
    return options


def errand_binary() -> Path:
    if named := os.environ.get("ERRAND_BIN"):
        if not Path(named).is_file():
            raise Failure(f"ERRAND_BIN names {named}, which is not a file")
        return Path(named)
    build = "cargo build --release --locked --bin errand --message-format=json-render-diagnostics"
    built = subprocess.run(build.split(), cwd=HERE.parents[1], stdout=subprocess.PIPE, check=False)
    if built.returncode:
        raise Failure("the release build failed")
    paths = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return Path(next(path for path in paths if path))


def main() -> None:
    options = parse_options()
    binary = errand_binary()
    with ExitStack() as cleanup:
        folder = tempfile.TemporaryDirectory(prefix="errand-bench-", dir=options.dir.resolve())
        scratch = Path(cleanup.enter_context(folder))
        rig = Rig(
            # A copy, so that a build in the meantime does not change what is measured.
            binary=Path(shutil.copy(binary, scratch / "errand")),
            settings=dict(setting.split("=", 1) for setting in options.set),
            tools=Path(os.environ["BENCH_TOOLS"]),
            scratch=scratch,
            postgres=cleanup.enter_context(cluster(scratch)),
            scale=options.scale,
            rounds=options.rounds,
            outage_seconds=options.outage,
            has_peers=not options.no_peers,
            cleanup=cleanup,
        )
        figures: list[tuple[str, Figure]] = []
        try:
            for name in options.names or USUAL:
                report.progress(f"==> {name}")
                figures += [(name, figure) for figure in BENCHMARKS[name](rig)]
        finally:
            if figures:
                print(report.conditions(rig), report.table(figures, rig.scale == 1), sep="\n\n")


# Leave through the `with` blocks, which stop the processes and delete the files.
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    main()
except Failure as failure:
    sys.exit(f"bench: {failure}")
except KeyboardInterrupt:
    sys.exit("bench: interrupted")
