"""A lab's controller: a process that the lab manages, or an external one that the user started."""

import errno
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from mininet_topos import openflow_relay
from mininet_topos.openvswitch import OPENFLOW_PORT
from mininet_topos.sandbox import RUN_DIRECTORY, LabError, Sandbox

NETWORK_FILE = "network.json"
LOG_FILE = "controller.log"
LOG_FILES = (LOG_FILE, "controller2.log")
LOOPBACK = "127.0.0.1"
STOP_TIMEOUT_S = 10
DEFAULT_API_PORTS = range(8180, 8280)


@dataclass(frozen=True)
class ManagedController:
    """`ryu-manager ryu_dcbns.app ARGS` inside the lab. Its API uses the first free port of `api_ports` outside."""

    env: Mapping[str, str] = field(default_factory=dict)
    args: Sequence[str] = ()
    api_ports: Sequence[int] = (0,)

    @classmethod
    def from_cli_options(
        cls, policy: str | None = None, api_port: int | None = None, state_dir: str | None = None
    ) -> Self:
        """Default to the API port that `dcbns` uses, or the next free one."""
        requested_port = api_port or os.environ.get("DCBNS_API_PORT")
        if requested_port and not (str(requested_port).isdecimal() and 0 < int(requested_port) < 2**16):
            raise LabError(f"DCBNS_API_PORT must be a port number, not {requested_port!r}")
        env = {"DCBNS_POLICY": policy, "DCBNS_STATE_DIR": state_dir}
        return cls(
            {name: value for name, value in env.items() if value},
            (),
            [int(requested_port)] if requested_port else DEFAULT_API_PORTS,
        )


@dataclass(frozen=True)
class ExternalController:
    """A controller that listens outside the lab."""

    port: int = OPENFLOW_PORT
    host: str = LOOPBACK
    api_url: str | None = None

    def start_relay(self, sandbox: Sandbox) -> None:
        with sandbox.enter_namespace("net"):
            listener = socket.create_server((LOOPBACK, OPENFLOW_PORT), backlog=socket.SOMAXCONN)
        with listener:
            sandbox.popen(
                [sys.executable, "-I", "-S", openflow_relay.__file__, listener.fileno(), self.host, self.port],
                use_outer_network=True,
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )


class ControllerProcess:
    """A managed controller. Its state, log and API port persist across restarts. `index` 1 is the second of a pair."""

    def __init__(self, sandbox: Sandbox, settings: ManagedController, index: int = 0) -> None:
        self._sandbox, self._settings, self._index = sandbox, settings, index
        self._log_path = sandbox.get_path(LOG_FILES[index])
        for port in settings.api_ports:
            # Bound but not listening, so that during a restart connections are refused and do not hang.
            self._reserved_socket = socket.socket()
            self._reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                self._reserved_socket.bind((LOOPBACK, port))
                self.api_port: int = self._reserved_socket.getsockname()[1]
                self.api_url = f"http://{LOOPBACK}:{self.api_port}"
                self.start()
                return
            except OSError as error:
                self._reserved_socket.close()
                if error.errno != errno.EADDRINUSE:
                    raise
        raise LabError(f"API port {port} is in use: choose another with --api-port")

    def start(self, env: Mapping[str, str] | None = None) -> None:
        address = (LOOPBACK, self.api_port)
        with (
            socket.create_server(address, backlog=socket.SOMAXCONN) as api_socket,
            self._log_path.open("a") as log,
        ):
            lab_environment = {
                "DCBNS_NETWORK": str(RUN_DIRECTORY / NETWORK_FILE),
                # Separate from the default state directory, which a production controller may be using.
                "DCBNS_STATE_DIR": str(RUN_DIRECTORY / "state"),
                "DCBNS_API_HOST": LOOPBACK,
                "DCBNS_API_PORT": str(self.api_port),
                "DCBNS_API_FD": str(api_socket.fileno()),
            }
            self.env = {**os.environ, **lab_environment, **self._settings.env, **(env or {})}
            launcher_argv = [
                sys.executable,
                "-P",
                "-m",
                "ryu_dcbns.launcher",
                "--ofp-tcp-listen-port",
                str(OPENFLOW_PORT + self._index),
            ]
            self.process = self._sandbox.popen(
                [*launcher_argv, "ryu_dcbns.app", *self._settings.args],
                env=self.env,
                pass_fds=[api_socket.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def kill(self, signal_number: int = signal.SIGKILL) -> int:
        """Send `signal_number`, wait for the process, and return its exit code."""
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise LabError(f"the controller did not stop within {STOP_TIMEOUT_S} s") from None

    def restart(self, env: Mapping[str, str] | None = None) -> None:
        self.kill()
        self.start(env)

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def check_running(self) -> None:
        if self.process.poll() is not None:
            last_lines = "\n".join(self.read_log().splitlines()[-15:])
            raise LabError(f"the lab's controller stopped with exit code {self.process.returncode}:\n{last_lines}")

    def close(self) -> None:
        self._reserved_socket.close()
        # SIGTERM makes it checkpoint the policy, which is needed only if the state directory is persistent.
        if "DCBNS_STATE_DIR" in self._settings.env:
            self.kill(signal.SIGTERM)
