"""CPU quotas, in whichever of cgroup v2 and v1 has the CPU controller."""

import contextlib
import errno
import math
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ryu_dcbns.model.errors import UnavailableError

# A throttled process waits for the rest of the period, so the default of 100 ms would delay packets by that much.
PERIOD_US = 20_000
_MIN_QUOTA_US = 1000
_KILL_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class Cgroup:
    path: Path
    is_v2: bool

    @classmethod
    def find_parent(cls, process_directory: Path = Path("/proc/self")) -> Self:
        """Return this process's own cgroup in v1. In v2, where one with processes cannot have children, the root."""
        own_paths = [line.split(":", 2) for line in (process_directory / "cgroup").read_text().splitlines()]
        for line in (process_directory / "mountinfo").read_text().splitlines():
            _, _, _, root, mount_point, *_, filesystem, _, options = line.split(" ")
            if filesystem == "cgroup" and "cpu" in options.split(","):
                own_path = Path(next(path for _, names, path in own_paths if "cpu" in names.split(",")))
                if own_path.is_relative_to(root) and (path := mount_point / own_path.relative_to(root)).is_dir():
                    return cls(path, is_v2=False)
            elif filesystem == "cgroup2":
                controllers = Path(mount_point, "cgroup.controllers")
                if controllers.exists() and "cpu" in controllers.read_text().split():
                    return cls(Path(mount_point), is_v2=True)
        raise UnavailableError("no cgroup filesystem with the cpu controller is mounted")

    @property
    def process_file(self) -> Path:
        """A process joins by writing its id here."""
        return self.path / "cgroup.procs"

    def get_child(self, name: str) -> Cgroup:
        return Cgroup(self.path / name, self.is_v2)

    def create_child(self, name: str) -> Cgroup:
        if self.is_v2:
            (self.path / "cgroup.subtree_control").write_text("+cpu")
        child = self.get_child(name)
        child.path.mkdir(exist_ok=True)
        return child

    def set_quota(self, cores: float) -> None:
        cores = min(cores, os.cpu_count() or cores)
        period_us = max(PERIOD_US, math.ceil(_MIN_QUOTA_US / cores))
        quota_us = round(cores * period_us)
        # When the machine's cores are all busy, functions share them in proportion to their quotas.
        if self.is_v2:
            (self.path / "cpu.weight").write_text(str(min(math.ceil(100 * cores), 10_000)))
            (self.path / "cpu.max").write_text(f"{quota_us} {period_us}")
            return
        (self.path / "cpu.shares").write_text(str(math.ceil(1024 * cores)))
        (self.path / "cpu.cfs_quota_us").write_text("-1")
        (self.path / "cpu.cfs_period_us").write_text(str(period_us))
        try:
            (self.path / "cpu.cfs_quota_us").write_text(str(quota_us))
        except OSError as error:
            # v1 rejects a quota above an ancestor's, which then applies instead, as it does in v2.
            if error.errno != errno.EINVAL:
                raise

    def kill_processes(self) -> None:
        """Return once it is empty."""
        deadline = time.monotonic() + _KILL_TIMEOUT_S
        while (pids := self.process_file.read_text().split()) and time.monotonic() < deadline:
            # A process of another PID namespace is listed as 0, which `kill` would read as the caller's group.
            for pid in filter(None, map(int, pids)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)

    def remove(self) -> None:
        """Kill its processes and those of its descendants, and remove them all. It need not exist."""
        for directory, _, _ in self.path.walk(top_down=False):
            with contextlib.suppress(FileNotFoundError):
                Cgroup(directory, self.is_v2).kill_processes()
                directory.rmdir()
