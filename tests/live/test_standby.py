"""Two controllers on PostgreSQL and real Open vSwitch. The tests share one lab, and each leaves one leader running."""

import os
import signal
import socket
import time

import pytest

from benchmarks.scenarios import create_slice, wait_until
from benchmarks.standby import (
    build_request,
    connect_to,
    generate_load,
    get_health,
    measure_takeover_s,
    send_packets,
    wait_for_pair,
)
from mininet_topos.lab import Lab, ManagedController
from ryu_dcbns.client import ApiError, Client

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]


@pytest.fixture(scope="module")
def lab():
    with Lab("demo", ManagedController(env={"DCBNS_LEASE_S": "2"}), standby=True) as lab:
        lab.wait_ready()
        yield lab
        for controller in lab.controllers:
            assert "Traceback" not in (log := controller.read_log()), log


@pytest.fixture(autouse=True)
def busy_slice(lab):
    """No test may lose a packet of this slice."""
    slice_ = create_slice(Client(lab.api_url), "h1", "h6", 2, direct=False)
    with send_packets(lab, "h1", "h6", slice_["address"]) as counts:
        yield slice_
    assert counts.received == counts.sent > 0


def list_slices(client):
    return {each["id"]: (each["route"], each["state"]) for each in client.get("/v1/slices")["slices"]}


def get_status(call, *arguments):
    try:
        call(*arguments)
    except ApiError as error:
        return error.status
    return 200


def test_sighup_reloads_the_files_of_both_controllers(lab):
    leader, standby = wait_for_pair(lab)
    for controller in (leader, standby):
        controller.process.send_signal(signal.SIGHUP)
    wait_until(lambda: connect_to(standby).get("/v1/history?kind=reloaded")["events"] or None)
    wait_until(lambda: "network.json reloaded" in standby.read_log() or None)
    assert wait_for_pair(lab) == (leader, standby)


def test_database_outage_refuses_changes_and_keeps_the_leader(lab):
    leader, standby = wait_for_pair(lab)
    client, before = connect_to(leader), list_slices(connect_to(standby))
    assert get_status(connect_to(standby).get, "/readyz") == 503
    lab.database.stop()
    try:
        assert get_status(client.post, "/v1/slices", build_request(0)) == 503
        assert get_status(client.delete, f"/v1/slices/{next(iter(before))}") == 503
        assert get_status(client.get, "/readyz") == 503
        assert get_status(connect_to(standby).post, "/v1/slices", build_request(0)) == 503
        assert list_slices(client) == before
    finally:
        lab.database.start()
    wait_until(lambda: get_status(client.get, "/readyz") == 200 or None)
    assert client.post("/v1/slices", build_request(0))["state"] == "active"
    assert wait_for_pair(lab) == (leader, standby)


def test_leader_paused_past_its_lease_changes_nothing_and_becomes_the_standby(lab):
    leader, standby = wait_for_pair(lab)
    client, before = connect_to(standby), list_slices(connect_to(leader))
    with socket.create_connection(("127.0.0.1", leader.api_port)) as stale_request:
        leader.process.send_signal(signal.SIGSTOP)
        try:
            stale_request.sendall(f"DELETE /v1/slices/{list(before)[-1]} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            wait_until(lambda: get_health(standby).get("role") == "leader" or None)
            created = create_slice(client, "h3", "h4", 2, direct=False)
        finally:
            leader.process.send_signal(signal.SIGCONT)
        with send_packets(lab, "h3", "h4", created["address"]) as counts:
            assert not stale_request.recv(100).startswith(b"HTTP/1.1 2")
            assert wait_for_pair(lab) == (standby, leader)
    assert counts.received == counts.sent
    assert list_slices(client) == before | {created["id"]: (created["route"], "active")}
    assert "restoring" not in standby.read_log()


def test_killed_leader_loses_no_acknowledged_change_no_drain_and_no_history(lab, busy_slice):
    leader, standby = wait_for_pair(lab)
    client = Client(lab.api_url)
    link = busy_slice["route_links"][1]
    assert busy_slice["id"] in client.patch(f"/v1/links/{link}", {"drained": True})["moved"]
    slice_id = client.post("/v1/slices", build_request(1))["id"]
    with generate_load(lab) as acknowledged:
        time.sleep(0.5)
        measure_takeover_s(lab, leader)
        time.sleep(0.2)
    assert get_health(standby)["role"] == "leader"
    assert acknowledged.created_ids and not acknowledged.rejections
    assert acknowledged.count_lost_changes(client) == 0
    assert [edge["id"] for edge in client.get("/v1/network")["edges"] if edge["drained"]] == [link]
    events = client.get(f"/v1/history?subject={slice_id}")["events"]
    assert [(event["kind"], event["actor"]) for event in events] == [("created", "operator")]
