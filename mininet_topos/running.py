"""Operations on a running lab, from the process that created it or from another."""

import os
import socket
import subprocess
from typing import Any

from mininet_topos import handoff
from mininet_topos.controller import NETWORK_FILE
from mininet_topos.devices import enter_host
from mininet_topos.faults import FaultInjector, LabConfig, LinkFault
from mininet_topos.plan import HostPlan, LabPlan, LinkPlan
from mininet_topos.sandbox import Arguments, LabError, Sandbox, require_root
from ryu_dcbns.model.classifier import VlanEndpoint
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network

DESCRIPTION_FILE = "lab.json"


class LabDescription(LabConfig):
    """Written when the build is complete, so its file marks a lab as running."""

    format_version: int = 1
    api_url: str | None


class RunningLab:
    """A `host` argument is a host's id or address, or a node's id. `None` is the switches' namespace."""

    def __init__(self, sandbox: Sandbox, plan: LabPlan, description: LabDescription) -> None:
        self.sandbox, self.plan, self.description = sandbox, plan, description
        self.id = sandbox.pid
        self.network = plan.network
        self.api_url = description.api_url
        self._faults = FaultInjector(sandbox, plan, description)

    def get_host(self, name: str) -> HostPlan:
        """As in a request, a node id resolves to its only user, or else its only server."""
        if name in self.plan.hosts:
            return self.plan.hosts[name]
        matches = [host for host in self.plan.hosts.values() if name in (host.ip, host.mac, host.port.node)]
        matches = [host for host in matches if host.role == "user"] or matches
        if len(matches) > 1:
            raise InvalidInputError(f"node {name!r} has several hosts: {', '.join(host.id for host in matches)}")
        if not matches:
            raise InvalidInputError(f"the lab has no host {name!r}; `dcbns lab hosts` lists them")
        return matches[0]

    def get_link(self, name: str) -> LinkPlan:
        """Look up a link by id, or by `node-node` in either order."""
        if name in self.plan.links:
            return self.plan.links[name]
        matches = [
            link
            for link in self.plan.links.values()
            if name in (f"{link.ends[0].node}-{link.ends[1].node}", f"{link.ends[1].node}-{link.ends[0].node}")
        ]
        if len(matches) > 1:
            raise InvalidInputError(f"{name!r} could be any of the links {', '.join(link.id for link in matches)}")
        if not matches:
            raise InvalidInputError(f"the lab has no link {name!r}; `dcbns lab links` lists them")
        return matches[0]

    def popen(self, host: str | None, argv: Arguments, **options: Any) -> subprocess.Popen[Any]:
        """As `subprocess.Popen`. The process ends with the lab at the latest."""
        return self.sandbox.popen(self._wrap_command(host, argv), **options)

    def run(self, host: str | None, argv: Arguments, **options: Any) -> subprocess.CompletedProcess[str]:
        """Capture a command's output. Raise `LabError` after `timeout`, or on failure unless `check=False`."""
        return self.sandbox.run(self._wrap_command(host, argv), **options)

    def create_udp_socket(self, host: str) -> socket.socket:
        """Create a UDP socket in the network namespace of `host`."""
        with enter_host(self.sandbox, self.get_host(host)):
            return socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    def add_vlan(self, host: str, vlan: int, *addresses: str) -> VlanEndpoint:
        """Give `host` a device `vlanN` with `addresses`. Return the endpoint by which a request names that VLAN."""
        plan = self.get_host(host)
        handoff.add_vlan(self.sandbox, plan, vlan, addresses)
        return VlanEndpoint(node=plan.port.node, port=plan.port.number, vlan=vlan)

    def add_prefix(self, host: str, address: str) -> None:
        """Put `address`, such as 192.168.1.1/24, behind `host`. Every other host routes its prefix through `host`."""
        handoff.add_prefix(self.sandbox, self.plan, self.get_host(host), address)

    def run_ofctl(self, command: str, node: str, *arguments: str) -> str:
        bridge = self.plan.switches[node].bridge
        return self.run(None, ["ovs-ofctl", "-O", "OpenFlow13", "--no-names", command, bridge, *arguments]).stdout

    def cut(self, link: str, *, silent: bool = False) -> None:
        """Take both ports down or, if `silent`, leave them up and drop every frame."""
        self._faults.change_link(self.get_link(link), **({"loss_percent": 100} if silent else {"down": True}))

    def set_loss(self, link: str, percent: float) -> None:
        """Drop `percent` of the frames in each direction at random. Port counters do not show the loss."""
        self._faults.change_link(self.get_link(link), loss_percent=percent)

    def set_delay(self, link: str, milliseconds: float) -> None:
        """Add `milliseconds` of delay in each direction."""
        self._faults.change_link(self.get_link(link), delay_ms=milliseconds)

    def restore_link(self, link: str) -> None:
        """Undo a cut, loss and delay."""
        self._faults.change_link(self.get_link(link), **LinkFault().model_dump())

    def get_link_faults(self) -> dict[str, LinkFault]:
        return self._faults.get_link_faults()

    def stop_switch(self, node: str) -> None:
        self._faults.set_switch_running(node, running=False)

    def start_switch(self, node: str) -> None:
        self._faults.set_switch_running(node, running=True)

    def _wrap_command(self, host: str | None, argv: Arguments) -> Arguments:
        return argv if host is None else ["ip", "netns", "exec", self.get_host(host).namespace, *argv]


def list_running_labs() -> list[RunningLab]:
    require_root()
    return [_load_lab(sandbox) for sandbox in Sandbox.list_running() if sandbox.get_path(DESCRIPTION_FILE).exists()]


def find_lab(lab_id: str | int | None = None) -> RunningLab:
    """Return the lab `lab_id`, else the one in `$DCBNS_LAB`, else the only one."""
    require_root()
    lab_id = lab_id or os.environ.get("DCBNS_LAB")
    sandboxes = [sandbox for sandbox in Sandbox.list_running() if sandbox.get_path(DESCRIPTION_FILE).exists()]
    matches = [sandbox for sandbox in sandboxes if not lab_id or str(sandbox.pid) == str(lab_id)]
    if len(matches) > 1:
        raise LabError(
            f"several labs are up: choose with --lab, from {', '.join(str(sandbox.pid) for sandbox in matches)}"
        )
    if not matches:
        raise LabError(f"lab {lab_id} is not up" if lab_id else "no lab is up: start one with `dcbns lab up NETWORK`")
    return _load_lab(matches[0])


def _load_lab(sandbox: Sandbox) -> RunningLab:
    plan = LabPlan(Network.model_validate_json(sandbox.get_path(NETWORK_FILE).read_bytes()))
    return RunningLab(
        sandbox, plan, LabDescription.model_validate_json(sandbox.get_path(DESCRIPTION_FILE).read_bytes())
    )
