"""Starts programs in a clean environment, and reads what they cost."""

import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .checks import PATIENCE_SECONDS, Failure, wait_until

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_mib: float


class Process:
    def __init__(
        self, command: Command, home: Path, env: Mapping[str, str], user: tuple[int, int] | None
    ) -> None:
        self.name = " ".join(Path(word).name for word in command[:2])
        self.stdout = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.began = time.perf_counter()
        self.child = subprocess.Popen(
            command,
            cwd=home,
            env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(home), **env},
            stdin=subprocess.DEVNULL,
            stdout=self.stdout,
            stderr=self.stderr,
            user=user[0] if user else None,
            group=user[1] if user else None,
            extra_groups=[] if user else None,
            # Ctrl-C then reaches only the harness, which stops things in order.
            start_new_session=True,
        )

    def memory_mib(self, field: str) -> float:
        """`VmRSS` or `VmHWM`; zero once the process has ended."""
        for line in Path(f"/proc/{self.child.pid}/status").read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) / 1024
        return 0

    def cpu_seconds(self) -> float:
        """Of this process and its children, living or dead."""
        ticks = 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                fields = stat.read_text().rpartition(")")[2].split()
                if str(self.child.pid) in (stat.parent.name, fields[1]):
                    ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def wait_until(self, what: str, holds: Callable[[], object], every: float = 0.05) -> float:
        """Gives up at once if the process ends without the condition holding."""

        def holds_while_alive() -> object:
            has_ended = self.child.poll() is not None
            if not (held := holds()) and has_ended:
                raise self.failure(f"ended before {what}")
            return held

        return wait_until(what, holds_while_alive, every)

    def finish(self) -> Finished:
        # The peak that wait4 reports would include the memory of the harness that forked it.
        peak = 0.0
        if self.child.returncode is None:
            with open(os.pidfd_open(self.child.pid)) as ended:
                while not select.select([ended], [], [], 0.02)[0]:
                    peak = max(peak, self.memory_mib("VmHWM"))
                    if time.perf_counter() > self.began + 4 * PATIENCE_SECONDS:
                        raise self.failure("does not end")
        seconds = time.perf_counter() - self.began
        if self.child.wait():
            raise self.failure(f"ended with status {self.child.returncode}")
        self.stdout.seek(0)
        return Finished(self.stdout.read(), seconds, peak)

    def stop(self) -> Finished:
        self.child.send_signal(signal.SIGINT)
        return self.finish()

    def failure(self, what: str) -> Failure:
        self.stdout.seek(0)
        self.stderr.seek(0)
        words = self.stdout.read()[-2000:] + self.stderr.read()[-2000:]
        return Failure(f"{self.name} {what}:\n{words}")


@contextmanager
def started(
    command: Command,
    home: Path,
    env: Mapping[str, str] | None = None,
    user: tuple[int, int] | None = None,
) -> Iterator[Process]:
    process = Process(command, home, env or {}, user)
    with process.stdout, process.stderr:
        try:
            yield process
        finally:
            # Errand and Postgres both take SIGINT as a request to stop soon and cleanly.
            process.child.send_signal(signal.SIGINT)
            try:
                process.child.wait(60)
            except subprocess.TimeoutExpired:
                os.killpg(process.child.pid, signal.SIGKILL)
                process.child.wait()


def run(
    command: Command,
    home: Path,
    env: Mapping[str, str] | None = None,
    user: tuple[int, int] | None = None,
) -> Finished:
    with started(command, home, env, user) as process:
        return process.finish()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
