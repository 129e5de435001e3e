"""The lab's function daemon."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys

from mininet_topos.controller import LOG_FILE, LOOPBACK, STOP_TIMEOUT_S, ExternalController, ManagedController
from mininet_topos.sandbox import LabError, Sandbox
from ryu_dcbns.functions.protocol import DEFAULT_PORT

TOKEN_VARIABLE = "DCBNS_FUNCTION_TOKEN"


class FunctionDaemonProcess:
    """`dcbns function daemon`, in the lab's network namespace only.

    The lab's PID namespace would kill it before it had removed its cgroups. It ends when its standard input closes.
    It listens on the controller's loopback: the lab's for a managed controller, and else the machine's.
    """

    def __init__(self, sandbox: Sandbox, controller: ManagedController | ExternalController) -> None:
        self._sandbox, self._is_inside = sandbox, isinstance(controller, ManagedController)
        self._env = {**os.environ, **(controller.env if isinstance(controller, ManagedController) else {})}
        self.token = self._env[TOKEN_VARIABLE] = self._env.get(TOKEN_VARIABLE) or secrets.token_urlsafe()
        self.url = f"http://{LOOPBACK}:{DEFAULT_PORT}"
        self.start()

    def start(self) -> None:
        try:
            with self._sandbox.enter_namespace("net") if self._is_inside else contextlib.nullcontext():
                listener = socket.create_server((LOOPBACK, DEFAULT_PORT), backlog=socket.SOMAXCONN)
        except OSError as error:
            raise LabError(f"the lab's function daemon cannot listen at {self.url}: {error.strerror}") from None
        options = [f"--fd={listener.fileno()}", f"--database=unix:{self._sandbox.get_path('db.sock')}"]
        with listener, self._sandbox.get_path(LOG_FILE).open("a") as log, self._sandbox.enter_namespace("net"):
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ryu_dcbns.cli", "function", "daemon", *options],
                env=self._env,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def close(self) -> None:
        """Wait until it has stopped its functions."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=STOP_TIMEOUT_S)
