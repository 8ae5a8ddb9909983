"""Times the draining of any queue in the same way, from outside, by watching its table."""

from dataclasses import dataclass

from .postgres import Database
from .processes import Process

# A queue may take jobs of the same age in any order, so some from all over the table are watched.
WATCHED = 20


@dataclass(frozen=True)
class Queue:
    """Where its jobs are, each as a FROM clause with a WHERE that an index serves."""

    waiting: str
    running: str
    id: str = "id"


def in_table(table: str, is_waiting: str, is_running: str) -> Queue:
    return Queue(f"FROM {table} WHERE {is_waiting}", f"FROM {table} WHERE {is_running}")


class Stopwatch:
    """Runs from the first claim to the last commit, so no worker's start-up counts."""

    def __init__(self, database: Database, queue: Queue) -> None:
        """Make it once the queue is full, and before the worker starts."""
        self.database, self.queue = database, queue
        ids = database.value(f"SELECT array_agg({queue.id}::text ORDER BY ctid) {queue.waiting}")
        self.jobs, self.last = len(ids), ids[-1]
        self.watched = set(ids[:: max(1, len(ids) // WATCHED)])
        database.settle()
        # The statistics say that every job waits, which would make each look a scan of the table.
        database.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")

    def jobs_per_second(self, worker: Process) -> float:
        queue = self.queue

        def is_done(which: str) -> bool:
            found = (
                f"EXISTS (SELECT {jobs} AND {which})" for jobs in (queue.waiting, queue.running)
            )
            return not self.database.value(f"SELECT {' OR '.join(found)}")

        # `IS TRUE` keeps the planner from an index of the waiting jobs, which has them all.
        table, _, is_waiting = queue.waiting.partition(" WHERE ")
        claimed = f"""SELECT count(*) < {len(self.watched)} {table}
            WHERE {queue.id} = ANY ('{{{",".join(self.watched)}}}') AND ({is_waiting}) IS TRUE"""
        began = worker.wait_until("a claim", lambda: self.database.value(claimed), 0.002)
        # Watching one row costs the worker next to nothing; only the end needs a look at all.
        worker.wait_until("the last job", lambda: is_done(f"{queue.id} = '{self.last}'"), 0.01)
        ended = worker.wait_until("the queue is empty", lambda: is_done("true"), 0.002)
        self.database.execute("RESET ALL")
        return float(self.jobs / (ended - began))
