"""The function daemon on the kernel datapath and cgroup v2. It runs in the guest of `make test-kernel`."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from benchmarks.functions import BUSY_FUNCTION, measure_cpu_share
from mininet_topos.function_daemon import FunctionDaemonProcess
from mininet_topos.lab import Lab, ManagedController
from mininet_topos.traffic import iperf
from ryu_dcbns.functions.client import DaemonClient
from ryu_dcbns.model.function import PORT_NUMBERS, FunctionInstance
from ryu_dcbns.model.network import Network

CGROUP_ROOT = Path("/sys/fs/cgroup")
NETWORK = {"nodes": [{"id": "s1", "cpu": 0}], "hosts": [{"id": f"h{n}", "node": "s1", "port": n} for n in (1, 2)]}


def test_a_function_passes_tcp_and_keeps_to_its_quota_in_cgroup_v2(tmp_path):
    subprocess.run(["mount", "-t", "cgroup2", "cgroup2", CGROUP_ROOT], check=True)
    catalog_path = tmp_path / "functions.json"
    catalog_path.write_text(json.dumps({"functions": {"busy": {"extends": "firewall", **BUSY_FUNCTION}}}))
    instance = FunctionInstance("00000001", "busy", "s1", 0.5, 1, tuple(PORT_NUMBERS[:2]))
    settings = ManagedController({"DCBNS_FUNCTIONS": str(catalog_path)})
    with (
        Lab(Network.parse(NETWORK), None) as lab,
        contextlib.closing(FunctionDaemonProcess(lab.sandbox, settings)) as daemon,
        lab.sandbox.enter_namespace("net"),
    ):
        assert lab.description.datapath == "system"
        client = DaemonClient(daemon.url, daemon.token)
        client.start_instances([instance])
        assert measure_cpu_share(client.list_instances().instances[0].pid, 2) == pytest.approx(0.5, abs=0.05)
        client.start_instances([instance._replace(cpu=0.01)])
        for host_port, function_port in enumerate(instance.ports, 1):
            for in_port, out_port in ((host_port, function_port), (function_port, host_port)):
                lab.run_ofctl("add-flow", "s1", f"in_port={in_port},actions=output:{out_port}")
        assert iperf(lab, "h1", "h2", lab.get_host("h2").ip, seconds=1, extra=["--bitrate", "5M"]).mbps > 4
    assert not list(CGROUP_ROOT.glob("dcbns-functions-*"))
