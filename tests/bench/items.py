"""A provider of single records, for when there are too many requests for Python to answer."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from . import records
from .checks import expect
from .processes import free_port, started
from .rig import HERE, Rig

TEMPLATE = records.render(f"item-{records.STAMP}", 0, records.RECORD_BYTES).decode()


def item(n: int) -> str:
    return TEMPLATE.replace(records.STAMP, f"{n:0{len(records.STAMP)}}")


@contextmanager
def serving(rig: Rig, count: int) -> Iterator[int]:
    """Gives its port. By the end it must have been asked once for each of `count` records."""
    port = free_port()

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    node = rig.tools / "node/bin/node"
    with started([node, HERE / "items.cjs", str(port), TEMPLATE], rig.scratch) as process:
        process.wait_until("the provider listens", listens)
        yield port
        asked = json.loads(process.stop().output)
    expect("records that the provider was asked for", sorted(asked), list(range(1, count + 1)))
