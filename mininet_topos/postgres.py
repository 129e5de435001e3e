"""A private PostgreSQL server, for a lab with a standby controller. It listens only on a Unix socket."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from mininet_topos.sandbox import LabError

DEBIAN_ROOT = Path("/usr/lib/postgresql")
START_TIMEOUT_S, STOP_TIMEOUT_S = 60, 30
ROLE = "dcbns"


def find_binary_directory() -> Path:
    """Debian keeps the server's programs off the PATH, in a directory for each version."""
    installed = sorted(DEBIAN_ROOT.glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if not (initdb := shutil.which("initdb") or (installed and installed[-1])):
        raise LabError("a standby controller needs PostgreSQL 14 or later: apt-get install postgresql")
    return Path(initdb).resolve().parent


class PostgresServer:
    """`directory` holds the data, the socket and the log. Only the server's user and root can enter it.

    PostgreSQL refuses to run as root, so root runs it as `postgres`, who must be able to reach `directory`.
    """

    def __init__(self, directory: Path, popen: Callable[..., subprocess.Popen[Any]] = subprocess.Popen) -> None:
        self._directory, self._popen = directory, popen
        self._binary_directory = find_binary_directory()
        self.process: subprocess.Popen[Any] | None = None
        self.url = f"postgresql://{ROLE}@{quote(str(directory), safe='')}/postgres"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the server accepts connections. The first call creates the database."""
        data_directory = self._directory / "data"
        if not data_directory.exists():
            self._directory.mkdir(parents=True, exist_ok=True)
            self._directory.chmod(0o700)
            if os.geteuid() == 0:
                shutil.chown(self._directory, "postgres")
            options = ("--username", ROLE, "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
            if self._start_program("initdb", *options, data_directory).wait():
                raise self._build_error("could not create its database")
        # With `mmap`, a server that is killed leaves no shared memory file behind.
        settings = ("--listen_addresses=", "--dynamic_shared_memory_type=mmap", "--shared_buffers=32MB")
        self.process = self._start_program("postgres", "-D", data_directory, "-k", self._directory, *settings)
        deadline = time.monotonic() + START_TIMEOUT_S
        while self._start_program("pg_isready", "--quiet", "--dbname", self.url).wait():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise self._build_error("did not start")
            time.sleep(0.05)

    def stop(self) -> None:
        """Close every session at once (a fast shutdown)."""
        if process := self.process:
            self.process = None
            process.send_signal(signal.SIGINT)
            process.wait(STOP_TIMEOUT_S)

    def _start_program(self, name: str, *arguments: object) -> subprocess.Popen[Any]:
        argv = [str(self._binary_directory / name), *map(str, arguments)]
        if os.geteuid() == 0:
            group_id = pwd.getpwnam("postgres").pw_gid
            argv = ["setpriv", "--reuid=postgres", f"--regid={group_id}", "--clear-groups", *argv]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        with (self._directory / "postgres.log").open("a") as log:
            return self._popen(
                argv, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def _build_error(self, problem: str) -> LabError:
        last_lines = (self._directory / "postgres.log").read_text(errors="replace").splitlines()[-10:]
        return LabError("\n".join([f"PostgreSQL {problem}:", *last_lines]))
