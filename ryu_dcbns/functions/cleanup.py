"""Removes everything that a daemon created. A child process of the daemon does so even if the daemon is killed."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.functions.switch_ports import SwitchPorts
from ryu_dcbns.model.errors import UnavailableError

_LOCK_TIMEOUT_S = 60.0


class DaemonResources(NamedTuple):
    """`daemon_id` is unique among running daemons, and is the same after a restart."""

    daemon_id: str
    # The address of Open vSwitch's database, or "" for the default one.
    database: str

    @property
    def name(self) -> str:
        return f"dcbns-functions-{self.daemon_id}"

    @property
    def directory(self) -> Path:
        return Path("/run", self.name)

    def remove_all(self) -> None:
        with contextlib.suppress(UnavailableError):
            Cgroup.find_parent().get_child(self.name).remove()
        with contextlib.suppress(UnavailableError):
            ports = SwitchPorts(*self)
            ports.remove_ports(ports.list_ports())
        shutil.rmtree(self.directory, ignore_errors=True)

    def build_cleanup_command(self) -> list[str]:
        return [sys.executable, "-P", "-m", __name__, *self]

    def acquire_lock(self) -> socket.socket:
        """Wait for an earlier daemon's cleanup. The lock is an abstract socket address, which leaves no file."""
        lock, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + _LOCK_TIMEOUT_S
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                lock.bind(f"\0{self.name}")
                return lock
            time.sleep(0.02)
        raise UnavailableError(f"another process has held the lock {self.name} for {_LOCK_TIMEOUT_S:g} s")

    def start_cleanup_process(self, lock: socket.socket) -> subprocess.Popen[bytes]:
        """Start a process that holds `lock`, and calls `remove_all` when this one has exited."""
        argv = ["sh", "-c", 'trap "" HUP INT TERM; read line; exec "$@"', "sh", *self.build_cleanup_command()]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, pass_fds=[lock.fileno()], start_new_session=True)


if __name__ == "__main__":
    DaemonResources(*sys.argv[1:]).remove_all()
