"""Injects and clears link and switch faults in a running lab."""

import contextlib
import fcntl
import sys
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from mininet_topos import delay_line, openvswitch
from mininet_topos.devices import QUEUE_PRECEDENCE, SINK, get_tap_name
from mininet_topos.network_checks import warn_of_omitted_delays
from mininet_topos.openvswitch import Datapath
from mininet_topos.plan import LabPlan, LinkPlan
from mininet_topos.sandbox import Sandbox, require_tools
from mininet_topos.shaping import QUEUE_PACKETS, build_link_queues, build_redirect
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.schema import Schema

MAX_DELAY_MS = 10_000
# Without netem, each delayed link needs a relay process that every frame passes through.
MAX_RELAYED_LINKS = 16
_DELAY_PRECEDENCE = QUEUE_PRECEDENCE - 1
_LOSS_RESOLUTION = 1_000_000


class LabConfig(BaseModel):
    """The detected kernel features, and the controller addresses of the switches."""

    datapath: Datapath
    netem: bool
    controller_target: str
    standby_target: str | None = None

    @property
    def targets(self) -> list[str]:
        return list(filter(None, (self.controller_target, self.standby_target)))


class LinkFault(Schema):
    down: bool = False
    loss_percent: float = Field(0.0, ge=0, le=100)
    delay_ms: float = Field(0.0, ge=0, le=MAX_DELAY_MS)


class FaultRecord(BaseModel):
    links: dict[str, LinkFault] = {}
    stopped: set[str] = set()


class FaultInjector:
    """Stores the active faults in a file in the sandbox, so that another process can clear them."""

    def __init__(self, sandbox: Sandbox, plan: LabPlan, config: LabConfig) -> None:
        self._sandbox, self._plan, self._config = sandbox, plan, config

    def change_link(self, link: LinkPlan, **changes: Any) -> None:
        with self._lock_record() as record:
            old_fault = record.links.get(link.id, LinkFault())
            new_fault = record.links[link.id] = LinkFault.parse(old_fault.model_dump() | changes)
            if self._config.netem:
                self._sandbox.run_batch("tc", _build_netem_commands(link, new_fault))
            else:
                if new_fault.loss_percent != old_fault.loss_percent:
                    self._set_nftables_loss(link, new_fault.loss_percent)
                if new_fault.delay_ms != old_fault.delay_ms:
                    configured_ms = link.delay_ms if self._relays_configured_delays() else 0
                    self._set_relay_delay(link, configured_ms + old_fault.delay_ms, configured_ms + new_fault.delay_ms)
            if new_fault.down != old_fault.down:
                self._sandbox.run_batch("ip", _build_carrier_commands(link, record))

    def get_link_faults(self) -> dict[str, LinkFault]:
        with self._lock_record() as record:
            return {link: record.links.get(link, LinkFault()) for link in self._plan.links}

    def apply_configured_delays(self) -> None:
        links = [link for link in self._plan.links.values() if link.delay_ms]
        if self._config.netem:
            self._sandbox.run_batch("tc", [line for link in links for line in _build_netem_commands(link, LinkFault())])
        elif self._relays_configured_delays():
            for link in links:
                self._set_relay_delay(link, 0, link.delay_ms)
        else:
            reason = f"this kernel has no netem, and without it the lab delays at most {MAX_RELAYED_LINKS} links"
            warn_of_omitted_delays(self._plan, reason)

    def set_switch_running(self, node: str, running: bool) -> None:
        """A stopped switch loses its rules and its controller, and its neighbours see their ports go down."""
        if node not in self._plan.switches:
            raise InvalidInputError(f"the lab has no switch {node!r}")
        switch = self._plan.switches[node]
        links = [link for link in self._plan.links.values() if any(end.node == node for end in link.ends)]
        with self._lock_record() as record:
            if running != (node in record.stopped):
                return
            record.stopped ^= {node}
            if running:
                openvswitch.add_bridges(self._sandbox, [switch], self._config.datapath, self._config.targets)
                openvswitch.check_ports(self._sandbox)
                if self._config.netem:  # Adding a port removes its root qdisc.
                    for link in links:
                        self._sandbox.run_batch(
                            "tc", _build_netem_commands(link, record.links.get(link.id, LinkFault()))
                        )
            else:
                self._sandbox.run(["ovs-vsctl", "del-br", switch.bridge])
            host_ports = [host.port for host in self._plan.hosts.values() if host.port.node == node]
            commands = [f"link set dev {port.device} {'up' if running else 'down'}" for port in host_ports]
            self._sandbox.run_batch(
                "ip", commands + [line for link in links for line in _build_carrier_commands(link, record)]
            )

    @contextlib.contextmanager
    def _lock_record(self) -> Iterator[FaultRecord]:
        with self._sandbox.get_path("faults.json").open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            record = FaultRecord.model_validate_json(file.read() or "{}")
            yield record
            file.truncate(0)
            file.write(record.model_dump_json())

    def _relays_configured_delays(self) -> bool:
        return sum(link.delay_ms > 0 for link in self._plan.links.values()) <= MAX_RELAYED_LINKS

    def _get_link_index(self, link: LinkPlan) -> int:
        return list(self._plan.links).index(link.id)

    def _set_nftables_loss(self, link: LinkPlan, percent: float) -> None:
        require_tools("nft")
        table = f"table netdev loss{self._get_link_index(link)}"
        script = [f"add {table}", f"delete {table}"]
        if percent:
            condition = f"numgen random mod {_LOSS_RESOLUTION} <= {max(round(percent / 100 * _LOSS_RESOLUTION) - 1, 0)}"
            # Not `drop`: that fails the sender's call, and the userspace datapath then loses the rest of its batch.
            rule = f'meta mark != {delay_line.DELAYED_MARK} {condition} fwd to "{SINK}"'
            chains = [
                f'chain end{side} {{ type filter hook egress device "{end.device}" priority 0; {rule}; }}'
                for side, end in enumerate(link.ends)
            ]
            script += [f"{table} {{", *chains, "}"]
        self._sandbox.run(["nft", "-f", "-"], stdin="\n".join(script) + "\n")

    def _set_relay_delay(self, link: LinkPlan, old_ms: float, new_ms: float) -> None:
        """Redirect the link's ports to taps that have the same queues and feed a `delay_line` process."""
        ports = {get_tap_name(self._get_link_index(link), side): end.device for side, end in enumerate(link.ends)}
        if old_ms:
            self._sandbox.run_batch(
                "tc", [f"filter del dev {port} egress prio {_DELAY_PRECEDENCE}" for port in ports.values()]
            )
            self._sandbox.run_batch("ip", [f"link del dev {tap}" for tap in ports])
        if new_ms:
            relay_arguments = [device for pair in ports.items() for device in pair]
            self._sandbox.run([sys.executable, "-I", "-S", delay_line.__file__, new_ms / 1000, *relay_arguments])
            self._sandbox.run_batch("ip", [f"link set dev {tap} txqueuelen {QUEUE_PACKETS} up" for tap in ports])
            commands = []
            for tap, port in ports.items():
                commands += build_link_queues(tap, link.bandwidth_mbps, self._plan.queue_count)
                commands.append(build_redirect(port, tap, _DELAY_PRECEDENCE))
            self._sandbox.run_batch("tc", commands)


def _build_netem_commands(link: LinkPlan, fault: LinkFault) -> list[str]:
    delay_us = round((link.delay_ms + fault.delay_ms) * 1000)
    netem = f"netem delay {delay_us}us loss {fault.loss_percent:f}% limit {delay_line.MAX_QUEUED_FRAMES}"
    return [f"qdisc replace dev {end.device} root {netem}" for end in link.ends]


def _build_carrier_commands(link: LinkPlan, record: FaultRecord) -> list[str]:
    is_cut = record.links.get(link.id, LinkFault()).down
    return [
        f"link set dev {end.device} {'down' if is_cut or end.node in record.stopped else 'up'}" for end in link.ends
    ]
