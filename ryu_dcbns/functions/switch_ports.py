"""Attaches functions' devices to the bridges of an Open vSwitch."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ryu_dcbns.functions.commands import run_tool
from ryu_dcbns.functions.protocol import InstanceSpec
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.function import PORT_NAME_PREFIX


def list_device_names(instance_id: str) -> list[str]:
    """Return the names of an instance's two veth devices on the switch's side."""
    return [f"{PORT_NAME_PREFIX}{instance_id}.{index}" for index in range(2)]


class SwitchPorts:
    """Each port is labelled with `daemon_id`, so that another process can find and remove it."""

    def __init__(self, daemon_id: str, database: str | None) -> None:
        self._label = f"external_ids:dcbns-daemon={json.dumps(daemon_id)}"
        self._command = ["ovs-vsctl", "--format=json", *([f"--db={database}"] if database else [])]

    def add_ports(self, specs: Sequence[InstanceSpec]) -> None:
        """Add the ports of all `specs` in one transaction, and wait until the switch has them."""
        bridges = {dpid: name for name, dpid in self._query("--columns=name,datapath_id", "list", "Bridge") if dpid}
        arguments = []
        for spec in specs:
            if (bridge := bridges.get(f"{spec.dpid:016x}")) is None:
                raise UnavailableError(f"its Open vSwitch has no bridge with dpid {spec.dpid:x}")
            for device, number in zip(list_device_names(spec.id), spec.ports, strict=True):
                arguments += ["--", "--may-exist", "add-port", bridge, device]
                arguments += ["--", "set", "Interface", device, f"ofport_request={number}", self._label]
        run_tool(*self._command, *arguments)
        if detached := self.find_detached(specs):
            spec = detached[0]
            raise UnavailableError(f"Open vSwitch could not create ports {spec.ports} on dpid {spec.dpid:x}")

    def find_detached(self, specs: Iterable[InstanceSpec]) -> list[InstanceSpec]:
        """Return those of `specs` whose ports are missing or have other numbers."""
        numbers = self.list_ports()
        return [spec for spec in specs if tuple(map(numbers.get, list_device_names(spec.id))) != spec.ports]

    def list_ports(self) -> dict[str, int | None]:
        return dict(self._query("--columns=name,ofport", "find", "Interface", self._label))

    def remove_ports(self, devices: Iterable[str]) -> None:
        if arguments := [word for device in devices for word in ("--", "--if-exists", "del-port", device)]:
            run_tool(*self._command, "--no-wait", *arguments)

    def _query(self, *arguments: str) -> list[tuple[str, Any]]:
        """Return rows of two columns. OVSDB writes a missing value as an empty set, which becomes `None`."""
        rows = json.loads(run_tool(*self._command, *arguments))["data"]
        return [(name, None if isinstance(value, list) else value) for name, value in rows]
