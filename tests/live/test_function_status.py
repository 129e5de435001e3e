"""The SLA status of a slice through a running function, on real Open vSwitch."""

import os
import time

import pytest

from benchmarks.scenarios import create_slice, fetch_history, wait_until
from mininet_topos.lab import Lab
from ryu_dcbns.client import Client
from ryu_dcbns.model.network import Network

pytestmark = [pytest.mark.lab, pytest.mark.skipif(os.geteuid() != 0, reason="a lab needs root")]

NETWORK = {
    "nodes": [{"id": "a", "cpu": 0}, {"id": "f", "cpu": 4}, {"id": "b", "cpu": 0}],
    "edges": [{"source": "a", "target": "f"}, {"source": "f", "target": "b"}],
    "hosts": [{"id": "h1", "node": "a"}, {"id": "h2", "node": "b"}],
}
BLOCKED_PORT, OPEN_PORT = 445, 446


def test_what_a_firewall_drops_is_not_loss_and_loss_after_it_is_located():
    def send_and_fetch_history():
        for port in (BLOCKED_PORT, OPEN_PORT) * 10:
            sender.sendto(bytes(500), (slice_["address"], port))
        time.sleep(0.02)
        return [sample["promise"] for sample in fetch_history(client, slice_)]

    with Lab(Network.parse(NETWORK)) as lab, lab.create_udp_socket("h1") as sender:
        lab.wait_ready()
        client = Client(lab.api_url)
        slice_ = create_slice(client, "h1", "h2", 10, functions=["firewall"])
        wait_until(lambda: len(send_and_fetch_history()) >= 4, poll_interval_s=0)
        assert {(health["status"], health["forward"]["loss"]) for health in send_and_fetch_history()} == {("met", 0)}
        lab.set_loss("f-b", 20)
        wait_until(lambda: send_and_fetch_history()[-1]["forward"]["lossy_link"], poll_interval_s=0)
        health = send_and_fetch_history()[-1]
        assert (health["status"], health["blamed_links"]) == ("violated", ["f-b"])
        assert health["forward"]["loss"] == pytest.approx(0.2, abs=0.12)
