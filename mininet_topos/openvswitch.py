"""The lab's own Open vSwitch: its two daemons and its bridges."""

import itertools
import json
import socket
import time
from collections.abc import Collection
from typing import Any, Literal

from mininet_topos.kernel import has_openvswitch_module
from mininet_topos.plan import SwitchPlan
from mininet_topos.sandbox import RUN_DIRECTORY, LabError, Sandbox

# Open vSwitch's names for its kernel and userspace datapaths.
Datapath = Literal["system", "netdev"]
# On the lab's private loopback, so all labs can use the same port.
OPENFLOW_PORT = 6653

_DATABASE = RUN_DIRECTORY / "conf.db"
_STATS_INTERVALS_MS = itertools.count(3_600_000)
_CONTROLLER_OPTIONS = {"connection_mode": "out-of-band", "max_backoff": 1000}
_RAISE_FD_LIMIT = ["sh", "-c", 'ulimit -n "$(ulimit -Hn)" && exec "$@"', "sh"]


def detect_datapath() -> Datapath:
    return "system" if has_openvswitch_module() else "netdev"


def start_database(sandbox: Sandbox) -> None:
    sandbox.run(["ovsdb-tool", "create", _DATABASE])
    _start_daemon(sandbox, "ovsdb-server", str(_DATABASE), f"--remote=punix:{RUN_DIRECTORY}/db.sock")
    sandbox.run(["ovs-vsctl", "--no-wait", "init"])


def refresh_status(sandbox: Sandbox) -> None:
    """Refresh now and then hourly: writing every port's counters every 5 s would stall a large lab."""
    # Any new interval starts with a refresh.
    interval = f"other_config:stats-update-interval={next(_STATS_INTERVALS_MS)}"
    sandbox.run(["ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", interval])


def start_vswitchd(sandbox: Sandbox, datapath: Datapath, *, tuned: bool) -> None:
    """Start ovs-vswitchd and wait for the bridges in the database. Without `tuned`, use the default settings."""
    in_userspace, environment = datapath == "netdev", []
    if tuned and in_userspace:
        # Each poll iteration allocates and frees 32 buffers per port. The library is optional.
        environment.append("LD_PRELOAD=libtcmalloc_minimal.so.4")
        # Each flow-mod revalidates every cached flow, and link probes leave one cached flow per port.
        sandbox.run(["ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", "other_config:max-idle=500"])
    _start_daemon(sandbox, "ovs-vswitchd", *["--disable-system"] * in_userspace, environment=environment)
    if tuned and in_userspace:
        # By default it reassembles no fragment under 1,200 bytes, which drops those of a host with a smaller MTU.
        sandbox.run(["ovs-appctl", "dpctl/ipf-set-min-frag", "v4", 400])
        sandbox.run(["ovs-appctl", "dpctl/ipf-set-max-nfrags", 5000])


def add_bridges(
    sandbox: Sandbox, switches: Collection[SwitchPlan], datapath: Datapath, targets: Collection[str]
) -> None:
    """Send one OVSDB transaction directly: the time of `ovs-vsctl` is quadratic in the command's length."""
    operations: list[dict[str, Any]] = []

    def insert_row(table: str, **row: Any) -> list[str]:
        name = f"row{len(operations)}"
        operations.append({"op": "insert", "table": table, "row": row, "uuid-name": name})
        return ["named-uuid", name]

    def insert_port(name: str, **interface: Any) -> list[str]:
        return insert_row("Port", name=name, interfaces=insert_row("Interface", name=name, **interface))

    bridges = [
        insert_row(
            "Bridge",
            name=switch.bridge,
            datapath_type=datapath,
            fail_mode="secure",
            protocols="OpenFlow13",
            other_config=["map", [["datapath-id", f"{switch.dpid:016x}"], ["disable-in-band", "true"]]],
            controller=["set", [insert_row("Controller", target=target, **_CONTROLLER_OPTIONS) for target in targets]],
            ports=[
                "set",
                [
                    insert_port(switch.bridge, type="internal"),
                    *(insert_port(port.device, ofport_request=port.number) for port in switch.ports),
                ],
            ],
        )
        for switch in switches
    ]
    mutation = ["bridges", "insert", ["set", bridges]]
    operations.append({"op": "mutate", "table": "Open_vSwitch", "where": [], "mutations": [mutation]})
    with socket.socket(socket.AF_UNIX) as database:
        database.connect(str(sandbox.get_path("db.sock")))
        database.sendall(json.dumps({"id": 0, "method": "transact", "params": ["Open_vSwitch", *operations]}).encode())
        reply = _read_reply(database)
    if errors := reply["error"] or [result for result in reply["result"] if result and "error" in result]:
        raise LabError(f"Open vSwitch rejected the lab's bridges: {errors}")


def check_ports(sandbox: Sandbox) -> None:
    """Raise `LabError` if a bridge or port was not created, which Open vSwitch reports only in its database."""
    # Any change makes ovs-vsctl wait until ovs-vswitchd has applied the database.
    sandbox.run(["ovs-vsctl", "--timeout=120", "set", "Open_vSwitch", ".", f"external_ids:checked={time.time_ns()}"])
    failed_interfaces = sandbox.run(
        ["ovs-vsctl", "--bare", "--columns=name,error", "find", "Interface", "ofport{<=}-1"]
    ).stdout
    if failed_interfaces.strip():
        raise LabError(f"Open vSwitch could not create every port: {' '.join(failed_interfaces.split())[:500]}")


def count_connected_switches(sandbox: Sandbox) -> int:
    refresh_status(sandbox)
    listing = sandbox.run(["ovs-vsctl", "--bare", "--columns=is_connected", "list", "Controller"])
    return listing.stdout.split().count("true")


def _start_daemon(sandbox: Sandbox, program: str, *arguments: str, environment: Collection[str] = ()) -> None:
    log_options = [f"--log-file={RUN_DIRECTORY}/{program}.log", "-vconsole:err", "-vsyslog:off", "-vfile:warn"]
    # 150 bridges already need more than the default 1,024 descriptors.
    sandbox.run([*_RAISE_FD_LIMIT, "env", *environment, program, *arguments, *log_options, "--pidfile", "--detach"])


def _read_reply(database: socket.socket) -> Any:
    received = b""
    while chunk := database.recv(1 << 20):
        received += chunk
        if received.count(b"{") == received.count(b"}"):
            return json.loads(received)
    raise LabError("Open vSwitch's database closed the connection")
