"""Checks whether this machine can run a controller and a lab, for `dcbns doctor`."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from mininet_topos import kernel
from mininet_topos.faults import MAX_RELAYED_LINKS
from mininet_topos.sandbox import PACKAGE_BY_TOOL, LabError, Sandbox
from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.model.errors import UnavailableError

# Only the 5G demo runs these, and it checks for them itself.
_DEMO_TOOLS = ("osmo-ggsn", "sgsnemu")


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str
    remedy: str = ""


def check_machine() -> Iterator[Finding]:
    yield _check_framework()
    yield (programs := _check_programs())
    if os.geteuid() != 0:
        yield Finding("lab", True, "not checked: a lab, and these checks of the kernel and hosts, need sudo")
    elif programs.ok:
        yield _check_namespaces()
        yield from _check_kernel()
        yield _check_cgroups()
        yield from _check_checksum_offload()


def _check_framework() -> Finding:
    installed = {
        distribution.name: distribution.version
        for name in ("ryu", "os-ken")
        for distribution in metadata.distributions(name=name)
    }
    detail = " and ".join(f"{name} {version}" for name, version in installed.items())
    if "ryu" not in installed:
        detail += "; Ryu's own apps need Ryu, which `make install` in a checkout adds"
    return Finding("framework", bool(installed), detail if installed else "none", "pip install 'os-ken>=5'")


def _check_programs() -> Finding:
    # The lab runs as root, whose PATH includes these directories.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    missing = [tool for tool in PACKAGE_BY_TOOL if tool not in _DEMO_TOOLS and not shutil.which(tool, path=path)]
    detail = f"missing: {', '.join(missing)}" if missing else "all programs that a lab needs are installed"
    packages = " ".join(sorted({PACKAGE_BY_TOOL[tool] for tool in missing}))
    return Finding("programs", not missing, detail, f"sudo apt install {packages}" if missing else "")


def _check_namespaces() -> Finding:
    try:
        Sandbox.create().close()
    except LabError as error:
        return Finding("namespaces", False, str(error), "in a container, run it with --privileged")
    return Finding("namespaces", True, "a lab can be isolated from this machine's network")


def _check_kernel() -> Iterator[Finding]:
    modules_remedy = "install the kernel's extra modules, such as linux-modules-extra-$(uname -r)"
    if kernel.has_openvswitch_module():
        yield Finding("datapath", True, "Open vSwitch's kernel module")
    elif Path("/dev/net/tun").exists():
        yield Finding("datapath", True, "userspace, which is slower, since the kernel has no openvswitch module")
    else:
        yield Finding(
            "datapath", False, "the kernel has neither the openvswitch module nor /dev/net/tun", modules_remedy
        )
    can_shape_links = kernel.can_shape()
    yield Finding(
        "shaping",
        can_shape_links,
        f"the kernel {'has' if can_shape_links else 'lacks one of'} ifb, HTB, clsact and cls_bpf",
        modules_remedy,
    )
    fallback = f"no netem: a relay emulates configured delays in labs with at most {MAX_RELAYED_LINKS} delayed links"
    yield Finding("delay", True, "netem" if kernel.has_netem() else fallback)


def _check_cgroups() -> Finding:
    """Not a failure, since slices without running functions need no cgroup."""
    try:
        cgroup = Cgroup.find_parent()
    except UnavailableError as error:
        return Finding("functions", True, f"none can run on this machine: {error}")
    if not os.access(cgroup.path, os.W_OK):
        return Finding("functions", True, f"none can run on this machine: {cgroup.path} is read-only")
    return Finding("functions", True, f"CPU quotas in cgroup v{2 if cgroup.is_v2 else 1}, under {cgroup.path}")


def _check_checksum_offload() -> Iterator[Finding]:
    """Check the hosts of a running Mininet. The lab disables offload on its own hosts."""
    userspace_bridges = _read_output(
        "ovs-vsctl", "--timeout=2", "--bare", "--columns=name", "find", "Bridge", "datapath_type=netdev"
    )
    hosts = dict(_find_mininet_hosts()) if userspace_bridges.strip() else {}
    remedies = [
        f"{name} ethtool -K {device} tx off"
        for name, pid in sorted(hosts.items())
        for device in _list_devices(pid)
        if "tx-checksumming: on" in _read_output("nsenter", f"--target={pid}", "--net", "ethtool", "-k", device)
    ]
    if remedies:
        detail = f"on at {len(remedies)} Mininet hosts, so over the userspace datapath ping works, but not TCP or UDP"
        yield Finding("checksum offload", False, detail, f"at Mininet's prompt, for each host: {remedies[0]}")
    elif hosts:
        yield Finding("checksum offload", True, f"off at all {len(hosts)} Mininet hosts")


def _find_mininet_hosts() -> Iterator[tuple[str, str]]:
    """Yield (name, pid) of each process in another network namespace whose last argument is `mininet:NAME`."""
    own_namespace = os.readlink("/proc/self/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            last_argument = (process / "cmdline").read_bytes().rstrip(b"\0").rpartition(b"\0")[2]
            if last_argument.startswith(b"mininet:") and os.readlink(process / "ns/net") != own_namespace:
                yield os.fsdecode(last_argument).removeprefix("mininet:"), process.name
        except OSError:
            continue


def _list_devices(pid: str) -> list[str]:
    lines = _read_output(
        "nsenter", f"--target={pid}", "--net", "ip", "-brief", "link", "show", "type", "veth"
    ).splitlines()
    return [line.partition("@")[0] for line in lines]


def _read_output(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True, text=True).stdout
