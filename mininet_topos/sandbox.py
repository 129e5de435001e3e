"""Private network, mount and PID namespaces with the lifetime of the process that created them.

Their init process reads a pipe from the creator. When the creator exits, even by SIGKILL, the pipe closes and the
kernel kills every process inside, which removes all devices, mounts and files. Nothing is cleaned up by name.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from ryu_dcbns.model.errors import DcbnsError

# Open vSwitch's default socket directory. With a private tmpfs here, its tools reach the lab and never the machine's
# own switch. The lab keeps its other files here too.
RUN_DIRECTORY = Path("/run/openvswitch")
PACKAGE_BY_TOOL = {
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "nft": "nftables",
    "ovsdb-server": "openvswitch-switch",
    "ovs-vswitchd": "openvswitch-switch",
    "iperf3": "iperf3",
    "ping": "iputils-ping",
    "setpriv": "util-linux",
    "tcpdump": "tcpdump",
    "osmo-ggsn": "osmo-ggsn",
    "sgsnemu": "osmo-ggsn",
}
_MARKER = "dcbns-lab"
_INIT_SCRIPT = f"""
mkdir -p /run/netns {RUN_DIRECTORY}
mount -t tmpfs -o mode=700 lab /run/netns
mount -t tmpfs -o mode=700 lab {RUN_DIRECTORY}
mount -t sysfs lab /sys
ip link set lo up
echo ready
exec env --ignore-signal=CHLD cat
"""

type Arguments = Sequence[str | int | float | Path]


class LabError(DcbnsError):
    """The lab could not be built, found or changed."""


def require_root() -> None:
    if os.geteuid() != 0:
        raise LabError("the lab creates network namespaces, which needs root: run this with sudo")


def require_tools(*tools: str) -> None:
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        packages = " ".join(sorted({PACKAGE_BY_TOOL[tool] for tool in missing}))
        raise LabError(f"the lab needs {', '.join(missing)}: run `make install`, or `apt install {packages}`")


class Sandbox:
    """Runs commands in the namespaces of process `pid`."""

    def __init__(self, pid: int, owned_process: subprocess.Popen[bytes] | None = None) -> None:
        self.pid = pid
        self._owned_process = owned_process
        self._children: list[subprocess.Popen[Any]] = []

    @classmethod
    def create(cls) -> Self:
        require_root()
        require_tools("unshare", "nsenter", "ip")
        unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*unshare, "sh", "-ec", _INIT_SCRIPT, _MARKER],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
        assert process.stdout
        if not process.stdout.readline():
            raise LabError(f"cannot create the lab's namespaces: {process.communicate()[1].decode().strip()}")
        return cls(process.pid, process)

    @classmethod
    def list_running(cls) -> list[Self]:
        sandboxes = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                argv = (process / "cmdline").read_bytes().split(b"\0")
                if argv[0] == b"unshare" and argv[-2:-1] == [_MARKER.encode()] and process.stat().st_uid == 0:
                    sandboxes.append(cls(int(process.name)))
        return sandboxes

    def get_path(self, name: str) -> Path:
        """Return the path of `RUN_DIRECTORY / name` from outside the sandbox."""
        return Path(f"/proc/{self.pid}/root{RUN_DIRECTORY}/{name}")

    def popen(self, argv: Arguments, *, use_outer_network: bool = False, **options: Any) -> subprocess.Popen[Any]:
        """Start a process inside. It is a direct child of this process, so signals and exit codes work as usual."""
        nsenter = ["nsenter", f"--target={self.pid}", "--mount", *([] if use_outer_network else ["--net"])]
        # Entering a mount namespace resets the working directory.
        directory = os.path.abspath(options.pop("cwd", None) or ".")
        environment = options.pop("env", None) or os.environ
        options["env"] = {name: value for name, value in environment.items() if not name.startswith("OVS_")}
        with self.enter_namespace("pid_for_children"):
            process = subprocess.Popen([*nsenter, "env", "-C", directory, *map(str, argv)], **options)
        self._children.append(process)
        return process

    def run(
        self, argv: Arguments, *, stdin: str = "", check: bool = True, timeout: float | None = None, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        pipe = subprocess.PIPE
        with self.popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options) as process:
            try:
                output, errors = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired:
                raise LabError(f"`{_format_command(argv)}` did not finish within {timeout:g} s") from None
            finally:
                process.kill()
        self._children.remove(process)
        if check and process.returncode:
            raise LabError(f"`{_format_command(argv)}` failed: {(errors or output).strip()[-2000:]}")
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def run_batch(self, tool: str, commands: Sequence[str]) -> None:
        """Run `commands` in one `ip` or `tc` process: a process per command would dominate the start-up time."""
        self.run([tool, "-batch", "-"], stdin="".join(f"{command}\n" for command in commands))

    @contextlib.contextmanager
    def enter_namespace(self, kind: str, namespace: Path | None = None) -> Iterator[None]:
        """Move the calling thread into the sandbox's namespace of type `kind`, or into `namespace` if given."""
        with open(f"/proc/thread-self/ns/{kind}") as original:
            try:
                with open(namespace or f"/proc/{self.pid}/ns/{kind}") as target:
                    os.setns(target)
            except FileNotFoundError:
                raise LabError("the lab has stopped") from None
            except OSError as error:
                raise LabError(f"cannot enter the lab: {error.strerror}") from None
            try:
                yield
            finally:
                os.setns(original)

    def close(self) -> None:
        # The kernel destroys a PID namespace only after all its members have been reaped.
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
        if self._owned_process and self._owned_process.returncode is None:
            self._owned_process.communicate()


def _format_command(argv: Arguments) -> str:
    return " ".join(map(str, argv))[:200]
