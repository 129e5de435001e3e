"""Running functions, through the API and the lab's daemon, on real Open vSwitch."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from benchmarks.functions import BUSY_FUNCTION, measure_cpu_share
from benchmarks.scenarios import create_slice, delete_all_slices, fetch_slice, wait_until
from mininet_topos.devices import enter_host
from mininet_topos.lab import Lab, ManagedController
from mininet_topos.traffic import run_ping
from ryu_dcbns.client import ApiError, Client, build_slice_path
from ryu_dcbns.functions.cgroups import Cgroup
from ryu_dcbns.functions.client import DaemonClient
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.function import FunctionInstance
from ryu_dcbns.model.network import Network

pytestmark = pytest.mark.lab

# Each function of a slice needs its own node, and each of those is joined to both ends.
FUNCTION_NODES = ("f1", "f2", "f3")
NETWORK = {
    "nodes": [{"id": "a", "cpu": 0}, {"id": "b", "cpu": 0}, *({"id": node, "cpu": 4} for node in FUNCTION_NODES)],
    "edges": [{"source": end, "target": node} for end in "ab" for node in FUNCTION_NODES],
    "hosts": [{"id": "h1", "node": "a", "role": "user"}, {"id": "h2", "node": "b", "role": "user"}],
}
CATALOG = {
    "busy": BUSY_FUNCTION,
    "misspelt": {"command": "no-such-program"},
    "inspect": {"command": "sleep 1000", "output": "env; ip -brief link"},
}


@pytest.fixture(scope="module")
def function_lab(root, tmp_path_factory):
    catalog_path = tmp_path_factory.mktemp("catalog") / "functions.json"
    catalog_path.write_text(json.dumps({"functions": CATALOG}))
    controller = ManagedController({"DCBNS_FUNCTIONS": str(catalog_path), "DCBNS_POLICY": "shortest"})
    with Lab(Network.parse(NETWORK), controller) as lab:
        lab.wait_ready()
        yield lab
        create_chain(lab, "counter")
        pattern = build_resource_pattern(lab)
    assert not list_directories(pattern)


@pytest.fixture
def lab(function_lab):
    yield function_lab
    delete_all_slices(Client(function_lab.api_url))
    assert "Traceback" not in (log := function_lab.controller.read_log()), log


def create_chain(lab, *names, **fields):
    fields = {"functions": list(names), "cpu": 0.5, "direct": False} | fields
    return create_slice(Client(lab.api_url), "h1", "h2", 5, **fields)


def refresh(lab, slice_):
    return fetch_slice(Client(lab.api_url), slice_)


def wait_for_pids(lab, slice_):
    def list_pids():
        pids = [instance["pid"] for instance in refresh(lab, slice_)["function_instances"]]
        return all(pids) and pids

    return wait_until(list_pids)


def read_output(lab, slice_, function):
    return Client(lab.api_url).get_bytes(f"{build_slice_path(slice_['id'])}/functions/{function}/output")


def count_packets(lab, slice_, function):
    items = json.loads(read_output(lab, slice_, function))["nftables"]
    return {item["counter"]["name"]: item["counter"]["packets"] for item in items if "counter" in item}


def is_delivered(lab, slice_, port, timeout_s=2.0):
    with lab.create_udp_socket("h1") as sender, lab.create_udp_socket("h2") as receiver:
        receiver.bind(("", port))
        receiver.settimeout(timeout_s)
        sender.sendto(b"payload", (slice_["address"], port))
        try:
            return receiver.recv(100) == b"payload"
        except TimeoutError:
            return False


def build_resource_pattern(lab):
    return f"dcbns-functions-{os.stat(f'/proc/{lab.id}/ns/net').st_ino}-*"


def list_directories(pattern):
    return [*Cgroup.find_parent().path.glob(pattern), *Path("/run").glob(pattern)]


def list_leftovers(lab):
    """Return the functions' switch ports, devices, cgroups and directories."""
    listing = lab.run(None, ["sh", "-c", "ovs-vsctl show; ip -brief link"]).stdout
    return [*re.findall(r"vnf\+[\w.]+", listing), *list_directories(f"{build_resource_pattern(lab)}/{'[0-9a-f]' * 8}")]


def test_packets_pass_a_chain_in_order_and_only_its_slice_is_filtered(lab, dcbns, tmp_path):
    chain, plain = create_chain(lab, "counter", "firewall", "capture"), create_chain(lab)
    assert not is_delivered(lab, chain, 445, timeout_s=0.2)
    assert is_delivered(lab, plain, 445)
    assert is_delivered(lab, chain, 446)
    lab.run("h1", ["ping", "-c", 1, "-s", 1472, "-M", "do", "-W", 2, chain["address"]])
    assert count_packets(lab, chain, "counter") == {"forward": 3, "reverse": 1}
    assert count_packets(lab, chain, "function1") == {"blocked": 1, "passed": 3}
    dcbns("function", "output", chain["id"], "capture", "-o", tmp_path / "out.pcap", "--url", lab.api_url)
    capture = (tmp_path / "out.pcap").read_bytes()
    packets = subprocess.run(["tcpdump", "-nq", "-r", "-"], input=capture, capture_output=True).stdout.decode()
    assert re.findall(r"\.44\d: UDP|echo \w+", packets) == [".446: UDP", "echo request", "echo reply"]


def test_a_function_sees_only_its_ports_and_not_the_token(lab):
    output = read_output(lab, create_chain(lab, "inspect"), "inspect").decode()
    assert lab.function_daemon.token not in output
    assert re.findall(r"^(\w+)@if", output, re.MULTILINE) == ["port0", "port1"]


def test_the_quota_follows_the_cores_of_the_slice(lab):
    slice_ = create_chain(lab, "busy")
    [pid] = wait_for_pids(lab, slice_)
    Client(lab.api_url).patch(build_slice_path(slice_["id"]), {"cpu": 0.1})
    assert wait_for_pids(lab, slice_) == [pid]
    assert measure_cpu_share(pid, 0.6) == pytest.approx(0.1, abs=0.04)


def test_a_slice_whose_function_cannot_start_leaves_nothing(lab):
    with pytest.raises(ApiError, match="did you mean 'counter'") as error:
        create_chain(lab, "countre")
    assert error.value.status == 422
    with pytest.raises(ApiError, match=r"'misspelt' did not start.*no-such-program: not found") as error:
        create_chain(lab, "counter", "misspelt")
    assert error.value.status == 503
    assert Client(lab.api_url).get("/v1/slices")["slices"] == []
    wait_until(lambda: not list_leftovers(lab))


def test_a_dead_function_passes_nothing_and_violates_the_sla_until_it_is_restarted(lab):
    slice_ = create_chain(lab, "firewall")
    [pid] = wait_for_pids(lab, slice_)
    # After a second exit, the restart is delayed long enough to observe.
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: refresh(lab, slice_)["function_instances"][0]["restarts"] == 1)
    os.kill(wait_for_pids(lab, slice_)[0], signal.SIGKILL)
    wait_until(lambda: "killed by signal 9" in refresh(lab, slice_)["promise"]["evidence"], poll_interval_s=0.01)
    assert refresh(lab, slice_)["promise"]["status"] == "violated"
    assert not is_delivered(lab, slice_, 80, timeout_s=0.1)
    wait_until(lambda: refresh(lab, slice_)["promise"]["status"] != "violated")
    assert is_delivered(lab, slice_, 80)
    assert not is_delivered(lab, slice_, 23, timeout_s=0.1)


def test_a_function_stays_through_a_link_cut_and_a_controller_restart_and_an_orphan_is_stopped(lab):
    slice_ = create_chain(lab, "counter")
    pids, link = wait_for_pids(lab, slice_), slice_["route_links"][0]
    lab.cut(link)
    wait_until(lambda: (moved := refresh(lab, slice_))["state"] == "active" and link not in moved["route_links"])
    assert refresh(lab, slice_)["function_nodes"] == slice_["function_nodes"]
    lab.controller.kill()
    lab.restore_link(link)
    orphan = FunctionInstance("00000000", "counter", "a", 0.5, 1, (0xF000, 0xF001))
    with lab.sandbox.enter_namespace("net"):
        with pytest.raises(UnavailableError, match="token differs"):
            DaemonClient(lab.function_daemon.url, "another token").start_instances([orphan])
        DaemonClient(lab.function_daemon.url, lab.function_daemon.token).start_instances([orphan])
    assert "vnf+00000000.0" in list_leftovers(lab)
    assert run_ping(lab, "h1", slice_["address"], count=3).received == 3
    lab.controller.start()
    lab.wait_ready()
    wait_until(lambda: "00000000" not in str(list_leftovers(lab)))
    assert wait_for_pids(lab, slice_) == pids
    assert is_delivered(lab, slice_, 80)
    assert count_packets(lab, slice_, "counter") == {"forward": 4, "reverse": 3}


def test_a_killed_daemon_leaves_nothing_and_its_successor_runs_the_functions_again(lab):
    slice_ = create_chain(lab, "counter")
    [pid] = wait_for_pids(lab, slice_)
    lab.function_daemon.process.kill()
    lab.function_daemon.close()
    wait_until(lambda: not (list_leftovers(lab) or list_directories(build_resource_pattern(lab))))
    wait_until(lambda: refresh(lab, slice_)["promise"]["status"] == "violated")
    wait_until(lambda: not Path(f"/proc/{pid}/exe").exists())
    lab.function_daemon.start()
    wait_until(lambda: refresh(lab, slice_)["promise"]["status"] != "violated")
    wait_until(lambda: is_delivered(lab, slice_, 80, timeout_s=0.1))


def test_hosts_hand_off_on_vlans_and_from_an_ipv6_prefix_through_a_firewall(lab):
    ends = [lab.add_vlan(host, 100 * n, f"192.168.7.{n}/24").model_dump() for n, host in ((1, "h1"), (2, "h2"))]
    lab.add_prefix("h1", "fd00:1::1/64")
    lab.add_prefix("h2", "fd00:2::1/64")
    client, firewall = Client(lab.api_url), {"functions": ["firewall"], "cpu": 0.5}
    prefixes = {"source_prefix": "fd00:1::/64", "destination_prefix": "fd00:2::/64"}
    slices = [
        create_slice(client, *ends, 5, **firewall),
        create_slice(client, "h1", "h2", 5, match=prefixes, **firewall),
    ]
    for slice_, address, payload_bytes in zip(slices, ("192.168.7.2", "fd00:2::1"), (1472, 1452), strict=True):
        lab.run("h1", ["ping", "-c", 1, "-s", payload_bytes, "-M", "do", "-W", 2, address])
        with enter_host(lab.sandbox, lab.get_host("h1")), pytest.raises(TimeoutError):
            socket.create_connection((address, 23), timeout=0.1)
        assert count_packets(lab, slice_, "firewall") == {"blocked": 1, "passed": 2}
