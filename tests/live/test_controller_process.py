"""`ryu-manager ryu_dcbns.app` as a process, in a lab's private network."""

import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from benchmarks.scenarios import wait_until
from mininet_topos.lab import Lab, ManagedController
from mininet_topos.traffic import run_ping
from ryu_dcbns.client import Client

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]
MANAGER = [sys.executable, "-m", "ryu_dcbns.launcher", "ryu_dcbns.app"]


def run_cli(lab, *arguments):
    command = [sys.executable, "-m", "ryu_dcbns.cli", *arguments]
    return subprocess.run(command, env=lab.build_environment(), capture_output=True, text=True, timeout=30)


def test_the_controller_listens_on_loopback_and_a_second_one_fails_to_bind(lab, tmp_path):
    listening = [line.split()[3] for line in lab.run(None, ["ss", "-Hltn"]).stdout.splitlines()]
    # The second is the function daemon.
    assert sorted(listening) == ["127.0.0.1:6653", "127.0.0.1:8179"]
    second = lab.run(None, MANAGER, check=False, timeout=60, env=os.environ | {"DCBNS_STATE_DIR": str(tmp_path)})
    assert second.returncode == 1
    assert "cannot listen for OpenFlow on 127.0.0.1:6653" in second.stderr
    assert "Traceback" not in second.stderr


def test_a_config_file_is_read_and_its_errors_are_reported(lab, tmp_path):
    config = tmp_path / "ryu.conf"
    config.write_text(f"[dcbns]\nnetwork = {tmp_path}/missing.json\n")
    result = lab.run(None, [*MANAGER, "--config-file", config], check=False, timeout=60)
    assert result.returncode == 1
    assert "missing.json" in result.stderr
    assert "Traceback" not in result.stderr


def test_slow_clients_do_not_block_other_requests(lab, client):
    address = ("127.0.0.1", urlsplit(lab.api_url).port)
    stalled = [socket.create_connection(address) for _ in range(200)]
    for number, connection in enumerate(stalled):
        head = b"POST /v1/slices HTTP/1.1\r\nHost: localhost\r\n"
        connection.sendall(head + b"Content-Length: 100\r\n\r\n{" * (number % 2))
    request = {"type": "embb", "source": "h1", "destination": "h2", "bandwidth_mbps": 1}
    assert client.post("/v1/slices", request)["state"] == "active"
    for connection in stalled:
        connection.close()


def test_the_command_line_from_create_to_delete(lab):
    watch_process = subprocess.Popen(
        [sys.executable, "-m", "ryu_dcbns.cli", "watch", "--json"],
        env=lab.build_environment(),
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        assert "CANDIDATE" in run_cli(lab, "slice", "create", "--type", "urllc", "--source", "h1", "--dry-run").stdout
        created = json.loads(
            run_cli(lab, "slice", "create", "--type", "urllc", "--source", "h1", "--id", "[b]x", "--json").stdout
        )
        assert run_ping(lab, "h1", created["address"]).received == 3
        assert created["address"] in run_cli(lab, "slice", "list").stdout
        assert "6 Mbit/s per direction" in run_cli(lab, "slice", "update", "[b]x", "--bandwidth", "6").stdout
        assert "[b]x" in run_cli(lab, "slice", "show", "[b]x").stdout
        assert "LOSS" in run_cli(lab, "slice", "trace", "[b]x").stdout
        assert "20 switches, 38 links" in run_cli(lab, "network", "show").stdout
        assert "20 of 20" in run_cli(lab, "doctor").stdout
        rejected = run_cli(
            lab, "slice", "create", "--type", "1", "--source", "h1", "--destination", "h2", "--bandwidth", "99"
        )
        assert rejected.returncode == 1
        assert rejected.stderr.splitlines()[-1].startswith("Rejected:")
        assert "no slice 'typo'" in run_cli(lab, "slice", "delete", "[b]x", "typo").stderr
        assert run_cli(lab, "slice", "delete", "[b]x").stdout == "Deleted [b]x\n"
        assert any(json.loads(line)["kind"] == "deleted" for line in watch_process.stdout)
    finally:
        watch_process.kill()
        watch_process.communicate()


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_tls_accepts_trusted_certificates_and_rejects_others(tmp_path, framework):
    def create_certificate(name):
        files = [str(tmp_path / f"{name}.{suffix}") for suffix in ("key", "pem")]
        options = [
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            f"/CN={name}",
            "-keyout",
            files[0],
            "-out",
            files[1],
        ]
        subprocess.run(["openssl", "req", *options], check=True, capture_output=True)
        return files

    controller_files, switch_files, untrusted_files = map(create_certificate, ("controller", "switch", "untrusted"))
    tls = [
        "--ctl-privkey",
        controller_files[0],
        "--ctl-cert",
        controller_files[1],
        "--ca-certs",
        switch_files[1],
        "--ofp-ssl-listen-port",
        "6654",
    ]
    with Lab("paper:10", ManagedController(env={"DCBNS_FRAMEWORK": framework}, args=tls)) as lab:
        lab.run(None, ["ovs-vsctl", "set-ssl", *untrusted_files, controller_files[1]])
        for switch in lab.plan.switches.values():
            lab.run(None, ["ovs-vsctl", "set-controller", switch.bridge, "ssl:127.0.0.1:6654"])
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in lab.controller.read_log(), 60)
        client = Client(lab.api_url)
        assert client.get("/v1/network")["nodes"] == []
        lab.run(None, ["ovs-vsctl", "set-ssl", *switch_files, controller_files[1]])
        lab.wait_ready(30)
        slice_ = client.post("/v1/slices", {"type": "embb", "source": "h1", "destination": "h2", "bandwidth_mbps": 1})
        assert run_ping(lab, "h1", slice_["address"]).received == 3
