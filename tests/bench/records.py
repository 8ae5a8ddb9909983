"""The records that are synced and delivered: seeded, keyed, and of an exact size."""

import json
import random
from collections.abc import Iterator
from functools import cache

RECORD_BYTES = 680
# Records are rendered once, in blocks, and a block's number is stamped into its keys when it is
# served. That costs a copy, so the source leaves the cores to those who are measured.
BLOCK = 100
DISTINCT_BLOCKS = 50
STAMP = "######"
WORDS = [
    "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=2 + seed % 8))
    for seed in range(2000)
]


def render(key: str, seed: int, size: int) -> bytes:
    dice = random.Random(seed)

    def words(count: int) -> str:
        return " ".join(dice.choices(WORDS, k=count))

    def with_note(note: str) -> bytes:
        return json.dumps(record | {"note": note}, separators=(",", ":")).encode()

    record = {
        "id": key,
        "updated": dice.randrange(1_700_000_000, 1_800_000_000),
        "date": f"2026-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}",
        "status": dice.choice(["open", "paid", "shipped", "refunded"]),
        "cents": dice.randrange(100_000),
        "currency": "EUR",
        "is_gift": dice.random() < 0.1,
        "title": words(6),
        "customer": {"id": dice.randrange(10**6), "name": words(2), "city": words(1)},
        "tags": dice.choices(WORDS, k=3),
    }
    return with_note(words(size // 3)[: size - len(with_note(""))])


@cache
def templates(separator: bytes) -> list[bytes]:
    return [
        separator.join(
            render(f"order-{STAMP}{n:02}", number * BLOCK + n, RECORD_BYTES) for n in range(BLOCK)
        )
        for number in range(DISTINCT_BLOCKS)
    ]


def blocks(start: int, end: int, separator: bytes) -> Iterator[bytes]:
    """The records from `start` up to `end`, both of them multiples of BLOCK."""
    for number in range(start // BLOCK, end // BLOCK):
        template = templates(separator)[number % DISTINCT_BLOCKS]
        yield template.replace(STAMP.encode(), b"%06d" % number)


def lines(count: int) -> Iterator[bytes]:
    for block in blocks(0, count, b"\n"):
        yield from block.split(b"\n")
