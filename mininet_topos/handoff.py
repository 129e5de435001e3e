"""Makes a lab's host hand off traffic as a router or gNB does: on a VLAN, or from a prefix behind it."""

import subprocess
import sys
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_interface
from pathlib import Path

from mininet_topos import vlan_relay
from mininet_topos.devices import enter_host
from mininet_topos.plan import HostPlan, LabPlan
from mininet_topos.sandbox import LabError, Sandbox
from ryu_dcbns.model.errors import InvalidInputError

VLAN_IDS = range(1, 4095)
# Otherwise a host would use an address behind it in ARP, as if that were on the link.
_ROUTER_SYSCTLS = {"ipv4/conf/eth0/arp_announce": 2, "ipv4/conf/eth0/arp_ignore": 1}


def add_vlan(sandbox: Sandbox, host: HostPlan, vlan: int, addresses: Sequence[str]) -> None:
    """Give `host` a device with `addresses` that tags its frames with `vlan`."""
    if vlan not in VLAN_IDS:
        raise InvalidInputError(f"VLAN id {vlan} is outside {VLAN_IDS[0]} to {VLAN_IDS[-1]}")
    device, interfaces = f"vlan{vlan}", list(map(_parse_interface, addresses))
    in_host = ["ip", "netns", "exec", host.namespace]
    if sandbox.run([*in_host, "ip", "link", "show", "dev", device], check=False).returncode:
        sandbox.run([*in_host, sys.executable, "-I", "-S", vlan_relay.__file__, vlan, device, "eth0"])
    sysctls = _build_ipv6_sysctls(device) if any(interface.version == 6 for interface in interfaces) else {}
    commands = [f"address replace {interface} dev {device}" for interface in interfaces]
    _configure_host(sandbox, host, sysctls, [f"link set dev {device} address {host.mac} up", *commands])


def add_prefix(sandbox: Sandbox, plan: LabPlan, host: HostPlan, address: str) -> None:
    """Put `address` behind `host`, and give every other host a route to its prefix through `host`."""
    interface = _parse_interface(address)
    if interface.version == 4:
        if used := [each.id for each in plan.hosts.values() if IPv4Address(each.ip) in interface.network]:
            raise InvalidInputError(f"prefix {interface.network} holds the address of host {used[0]}; choose another")
        own_sysctls, other_sysctls = _ROUTER_SYSCTLS, {}
        route_commands = [f"route replace {interface.network} via {host.ip} dev eth0 onlink"]
    else:
        # The next hop is static, so that the route does not depend on neighbour discovery across the switches.
        next_hop = IPv6Address("fe80::") + int(host.mac.replace(":", ""), 16)
        own_sysctls = other_sysctls = _build_ipv6_sysctls("lo") | _build_ipv6_sysctls("eth0")
        route_commands = [
            f"neighbour replace {next_hop} lladdr {host.mac} dev eth0 nud permanent",
            f"route replace {interface.network} via {next_hop} dev eth0",
        ]
    _configure_host(sandbox, host, own_sysctls, [f"address replace {interface.ip} dev lo"])
    for other_host in plan.hosts.values():
        if other_host != host:
            _configure_host(sandbox, other_host, other_sysctls, route_commands)


def _parse_interface(address: str) -> IPv4Interface | IPv6Interface:
    try:
        if "%" not in address:
            return ip_interface(address)
    except ValueError:
        pass
    raise InvalidInputError(f"{address!r} should be an address with its prefix length, such as 192.168.1.1/24")


def _build_ipv6_sysctls(device: str) -> dict[str, int]:
    """Enable IPv6, with addresses that are usable at once."""
    return {f"ipv6/conf/{device}/{name}": 0 for name in ("accept_dad", "router_solicitations", "disable_ipv6")}


def _configure_host(sandbox: Sandbox, host: HostPlan, sysctls: dict[str, int], ip_commands: Sequence[str]) -> None:
    with enter_host(sandbox, host):
        for name, value in sysctls.items():
            Path("/proc/sys/net", name).write_text(str(value))
        result = subprocess.run(["ip", "-batch", "-"], input="\n".join(ip_commands), text=True, capture_output=True)
    if result.returncode:
        raise LabError(f"cannot configure host {host.id}: {result.stderr.strip()}")
