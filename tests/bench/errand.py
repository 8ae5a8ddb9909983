"""An installation of Errand: a temporary home with the benchmarks' connector, and its database."""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .checks import expect
from .client import Client
from .postgres import Database
from .processes import Command, Finished, Process, free_port, run, started
from .rig import HERE, Rig
from .source import Source, serving

HOOK_SECRET = "a secret for the benchmarks"
RUNS_IN_A_REQUEST = 10_000

# As `POST /v1/_runs` takes it.
NewRun = dict[str, object]


@dataclass(frozen=True)
class Errand:
    rig: Rig
    home: Path
    database: Database
    source: Source
    # Of the provider that the skills call: the source, unless a benchmark has its own.
    provider_port: int
    port: int

    @property
    def env(self) -> dict[str, str]:
        return {
            "ERRAND_HOME": str(self.home),
            "ERRAND_LISTEN": f"127.0.0.1:{self.port}",
            "ERRAND_ALLOW_HOSTS": f"127.0.0.1:{self.provider_port}",
            "DATABASE_URL": self.database.url,
            "HOOK_SECRET": HOOK_SECRET,
        }

    def command_line(self, *words: str) -> Command:
        # As flags, so that Errand refuses a setting that it does not have.
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.rig.settings.items()]
        return [self.rig.binary, *words, *flags]

    def command(self, *words: str) -> Finished:
        return run(self.command_line(*words), self.home, self.env)

    @contextmanager
    def starting(self, role: str = "serve", has_port: bool = True) -> Iterator[Process]:
        env = self.env | ({} if has_port else {"ERRAND_LISTEN": f"127.0.0.1:{free_port()}"})
        with started(self.command_line(role), self.home, env) as process:
            yield process
            process.stop()

    @contextmanager
    def serving(self, role: str = "serve") -> Iterator[Process]:
        with self.starting(role) as process:
            process.wait_until("Errand is ready", self.is_ready)
            yield process

    @contextmanager
    def serving_apart(self) -> Iterator[Process]:
        """Callers reach a server that has no worker. This gives the process that has one."""
        with self.serving("server"), self.starting(has_port=False) as process:
            process.wait_until("the worker starts", lambda: self.live_workers() == 1)
            yield process

    def live_workers(self) -> int:
        return int(self.database.value("SELECT count(*) FROM workers WHERE alive_until > now()"))

    def is_ready(self) -> bool:
        try:
            with closing(Client(self.port)) as client:
                return client.send("GET", "/readyz")[0] == 200
        except ConnectionError:
            return False

    def agent(self) -> Client:
        return Client(self.port, self.command("agents", "token", "caller").output.strip())

    def enqueue(self, runs: Sequence[NewRun]) -> None:
        """Through a server that is running."""
        with closing(Client(self.port, self.command("token").output.strip())) as client:
            for start in range(0, len(runs), RUNS_IN_A_REQUEST):
                body = json.dumps(runs[start : start + RUNS_IN_A_REQUEST]).encode()
                status, reply = client.send("POST", "/v1/_runs", body)
                expect(f"the status of an enqueue, with {reply[:200]!r}", status, 202)

    def unfinished(self) -> int:
        sql = """SELECT (SELECT count(*) FROM queue)
            + (SELECT coalesce(sum(cardinality(runs)), 0) FROM claims)"""
        return int(self.database.value(sql))

    def is_drained(self) -> bool:
        return not self.database.value("SELECT EXISTS (TABLE queue) OR EXISTS (TABLE claims)")

    def is_sealed(self) -> bool:
        sql = "SELECT (SELECT max(last_entry) FROM audit_seals) >= (SELECT max(id) FROM audit)"
        return bool(self.database.value(sql))

    def is_tallied(self) -> bool:
        sql = "SELECT tallied_through >= (SELECT max(id) FROM audit) FROM installation"
        return bool(self.database.value(sql))

    def finish_runs(self, process: Process) -> None:
        process.wait_until("the runs are done", self.is_drained, 0.5)
        process.wait_until("the audit log is sealed", self.is_sealed)

    def cpu_seconds(self, process: Process) -> float:
        """Of that process and Postgres together."""
        return process.cpu_seconds() + self.rig.postgres.process.cpu_seconds()

    def calm_down(self, process: Process) -> None:
        """Waits for a quiet moment, but not for ever: being busy while idle is a result too."""
        for _ in range(self.rig.scaled(60)):
            before = self.cpu_seconds(process)
            time.sleep(2)
            if self.cpu_seconds(process) - before < 0.3:
                return

    def come_to_rest(self) -> None:
        """Does the queued runs and all that follows them: seals, tallies and the log's mirror."""
        with self.serving() as process:
            self.finish_runs(process)
        # The tally is made at the start and then once a minute.
        with self.serving() as process:
            process.wait_until("the runs are tallied", self.is_tallied, 0.5)
            self.calm_down(process)

    def check(self, skill: str, runs: int) -> None:
        """Every run of the skill succeeded at once, with one audit entry, on a sound chain."""
        found = self.database.value(
            """SELECT ARRAY[count(*), count(*) FILTER (WHERE state = 'succeeded' AND attempts = 1),
                    count(*) FILTER (WHERE entries = 1)]
                FROM runs LEFT JOIN (
                    SELECT run, count(*) AS entries FROM audit WHERE event = 'succeeded' GROUP BY 1
                ) audited ON run = id
                WHERE lane IN (SELECT id FROM lanes WHERE skill = %s)""",
            skill,
        )
        expect(f"runs of {skill} that were made, succeeded and audited", found, [runs] * 3)
        self.command("audit", "verify")
        expect("the audit log is sealed to its end", self.is_sealed(), True)


@contextmanager
def installed(rig: Rig, provider_port: int | None = None) -> Iterator[Errand]:
    with rig.folder() as home, rig.postgres.database() as database, serving() as source:
        shutil.copytree(HERE / "home", home, dirs_exist_ok=True)
        provider_port = provider_port or source.server_port
        manifest = {"http": {"base_url": f"http://127.0.0.1:{provider_port}"}}
        (home / "connectors/bench/manifest.json").write_text(json.dumps(manifest))
        errand = Errand(rig, home, database, source, provider_port, free_port())
        # Migrates the database and publishes the connector.
        errand.command("connectors")
        yield errand
