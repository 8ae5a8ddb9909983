"""Asks DuckDB one question, and prints the seconds that it took and the rows, as JSON."""

import json
import sys
import time

import duckdb  # type: ignore[import-not-found, unused-ignore]

began = time.perf_counter()
with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
    rows = connection.execute(sys.argv[1]).fetchall()
json.dump({"seconds": time.perf_counter() - began, "rows": rows}, sys.stdout)
