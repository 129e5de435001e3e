"""GTP-U tunnels between two of a lab's hosts. `sgsnemu` stands in for a gNB and its UE, and `osmo-ggsn` for a UPF."""

import json
import subprocess
import time
from collections.abc import Sequence
from ipaddress import IPv4Network
from typing import NamedTuple

from mininet_topos.running import RunningLab
from mininet_topos.sandbox import RUN_DIRECTORY, Arguments, LabError, require_tools

# IPv4, UDP and GTP-U with a sequence number.
TUNNEL_OVERHEAD_BYTES = 20 + 8 + 12
# `sgsnemu` repeats a request after 5 s.
SESSION_TIMEOUT_S = 30
_LOG_FILE = "gtp.log"


class Tunnel(NamedTuple):
    """One PDU session, between its own pair of N3 addresses. `number` selects its addresses and devices."""

    number: int

    @property
    def gnb_address(self) -> str:
        return f"192.168.{self.number}.1"

    @property
    def upf_address(self) -> str:
        return f"192.168.{100 + self.number}.1"

    @property
    def data_network(self) -> IPv4Network:
        """The UE gets an address in it."""
        return IPv4Network(f"172.16.{self.number}.0/24")

    @property
    def server_address(self) -> str:
        """An address of the UPF's host, which the gNB's host reaches only through the tunnel."""
        return str(self.data_network[-2])

    @property
    def device(self) -> str:
        return f"gtp{self.number}"


def get_prefix(address: str) -> str:
    """Return the prefix of an N3 address."""
    return str(IPv4Network(f"{address}/24", strict=False))


def start_tunnels(lab: RunningLab, gnb_host: str, upf_host: str, tunnels: Sequence[Tunnel]) -> list[str]:
    """Return each UE's address once its session is up. The processes end with the lab."""
    require_tools("osmo-ggsn", "sgsnemu")
    for tunnel in tunnels:
        lab.add_prefix(gnb_host, f"{tunnel.gnb_address}/24")
        lab.add_prefix(upf_host, f"{tunnel.upf_address}/24")
        lab.sandbox.get_path(tunnel.device).mkdir()
    lab.sandbox.get_path("ggsn.cfg").write_text("".join(map(_build_ggsn_config, tunnels)))
    deadline = time.monotonic() + SESSION_TIMEOUT_S
    _start_process(lab, upf_host, ["osmo-ggsn", "--config-file", RUN_DIRECTORY / "ggsn.cfg"])
    for tunnel in tunnels:
        _wait_for_address(lab, upf_host, tunnel.device, deadline)
        # The controller accepts a source behind a host once it has seen that route, which loses the first packets.
        ping = ["ping", "-c1", "-i0.1", f"-w{SESSION_TIMEOUT_S}", "-I", tunnel.gnb_address, tunnel.upf_address]
        lab.run(gnb_host, ping)
        directory = RUN_DIRECTORY / tunnel.device
        options = [f"--listen={tunnel.gnb_address}", f"--remote={tunnel.upf_address}", f"--statedir={directory}"]
        options += [f"--pidfile={directory}/sgsnemu.pid", f"--imsi=00101{tunnel.number:010}"]
        _start_process(lab, gnb_host, ["sgsnemu", *options, "--createif", f"--tun-device={tunnel.device}"])
    addresses = [_wait_for_address(lab, gnb_host, tunnel.device, deadline) for tunnel in tunnels]
    for tunnel, address in zip(tunnels, addresses, strict=True):
        lab.run(gnb_host, ["ip", "link", "set", "dev", tunnel.device, "up", "mtu", 1500 - TUNNEL_OVERHEAD_BYTES])
        lab.run(gnb_host, ["ip", "route", "replace", tunnel.server_address, "dev", tunnel.device, "src", address])
    return addresses


def _build_ggsn_config(tunnel: Tunnel) -> str:
    return f"""\
ggsn upf{tunnel.number}
 gtp state-dir {RUN_DIRECTORY / tunnel.device}
 gtp bind-ip {tunnel.upf_address}
 apn internet
  gtpu-mode tun
  tun-device {tunnel.device}
  type-support v4
  ip prefix dynamic {tunnel.data_network}
  ip ifconfig {tunnel.server_address}/{tunnel.data_network.prefixlen}
  no shutdown
 default-apn internet
 no shutdown ggsn
"""


def _start_process(lab: RunningLab, host: str, argv: Arguments) -> None:
    with lab.sandbox.get_path(_LOG_FILE).open("a") as log:
        lab.popen(host, argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)


def _wait_for_address(lab: RunningLab, host: str, device: str, deadline: float) -> str:
    while time.monotonic() < deadline:
        listing = lab.run(host, ["ip", "-4", "-json", "address", "show", "dev", device], check=False).stdout
        for interface in json.loads(listing or "[]"):
            for address in interface["addr_info"]:
                return address["local"]
        time.sleep(0.05)
    log = lab.sandbox.get_path(_LOG_FILE).read_text(errors="replace")[-1500:]
    raise LabError(f"{device} on host {host} had no address after {SESSION_TIMEOUT_S} s:\n{log}")
