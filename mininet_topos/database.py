"""Runs the PostgreSQL server of a lab with a standby controller."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mininet_topos.postgres import PostgresServer
from mininet_topos.sandbox import Arguments, Sandbox

# If the lab was killed, the server may still be writing during the first attempt.
_REMOVE_AT_EOF = 'read line; rm -rf "$0" || { sleep 1; rm -rf "$0"; }'


@contextlib.contextmanager
def run_database(sandbox: Sandbox, state_directory: str | None) -> Iterator[PostgresServer]:
    """Keep the data under `state_directory`, or else in a directory that is removed even if this process is killed."""

    def start_process(argv: Arguments, **options: Any) -> subprocess.Popen[Any]:
        # A server that is killed leaves a System V segment in its IPC namespace.
        return sandbox.popen(["unshare", "--ipc", *argv], cwd="/", **options)

    with contextlib.ExitStack() as cleanup:
        if state_directory:
            directory = Path(state_directory).expanduser().resolve() / "postgres"
        else:
            # Not $TMPDIR, which the server's user may be unable to reach.
            directory = Path(tempfile.mkdtemp(prefix="dcbns-postgres-", dir="/tmp"))
            argv = ["sh", "-c", _REMOVE_AT_EOF, str(directory)]
            cleanup.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True))
        yield cleanup.enter_context(PostgresServer(directory, start_process))
