"""A function's network namespace, which has two veth devices, `port0` and `port1`, and nothing else."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ryu_dcbns.functions.commands import run_tool

# A full-size frame with VLAN tags fits.
MTU = 1600
_THREAD_NAMESPACE = "/proc/thread-self/ns/net"
_VETH_OPTIONS = f"mtu {MTU} numtxqueues 1 numrxqueues 1 arp off"
_FORWARDING_TABLE = "table netdev dcbns_forwarding"
_REMOVE_FORWARDING = f"add {_FORWARDING_TABLE}\ndelete {_FORWARDING_TABLE}\n"
# The priority is after that of a function's own chains. Unlike a Linux bridge, `fwd` passes every frame.
_ADD_FORWARDING = f"""{_FORWARDING_TABLE} {{
    chain from_port0 {{ type filter hook ingress device port0 priority 1000; fwd to port1; }}
    chain from_port1 {{ type filter hook ingress device port1 priority 1000; fwd to port0; }}
}}
"""


class FunctionNamespace:
    """It has no name: once it is closed and its processes are gone, the kernel removes it and both veth pairs."""

    def __init__(self, switch_devices: Sequence[str]) -> None:
        with _restore_namespace():
            os.unshare(os.CLONE_NEWNET)
            self._file = open(_THREAD_NAMESPACE)  # noqa: SIM115
            _disable_ipv6("default")
        try:
            self._create_veth_pairs(switch_devices)
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """Move the calling thread, and so the processes that it starts, into the namespace."""
        with _restore_namespace():
            os.setns(self._file)
            yield

    def set_forwarding(self, is_enabled: bool) -> None:
        with self.enter():
            run_tool("nft", "-f", "-", stdin=_REMOVE_FORWARDING + _ADD_FORWARDING * is_enabled)

    def close(self) -> None:
        self._file.close()

    def _create_veth_pairs(self, switch_devices: Sequence[str]) -> None:
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        _run_ip(
            f"link add name {device} {_VETH_OPTIONS} type veth peer name port{index} {_VETH_OPTIONS} netns {path}"
            for index, device in enumerate(switch_devices)
        )
        for device in switch_devices:
            _disable_ipv6(device)
            # With offload, the kernel datapath would hand over unsegmented packets that have no checksum yet.
            run_tool("ethtool", "-K", device, "tx", "off")
        _run_ip(f"link set dev {device} up" for device in switch_devices)
        with self.enter():
            _run_ip(f"link set dev {device} up" for device in ("lo", "port0", "port1"))


@contextlib.contextmanager
def _restore_namespace() -> Iterator[None]:
    with open(_THREAD_NAMESPACE) as original:
        try:
            yield
        finally:
            os.setns(original)


def _run_ip(commands: Iterator[str]) -> None:
    run_tool("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))


def _disable_ipv6(device: str) -> None:
    """A device with IPv6 would send router solicitations into the slice."""
    with contextlib.suppress(FileNotFoundError):
        Path(f"/proc/sys/net/ipv6/conf/{device}/disable_ipv6").write_text("1")
