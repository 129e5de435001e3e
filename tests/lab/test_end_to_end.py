"""Slices carry real TCP and UDP at their rate, on their route, under both frameworks and with any Mininet."""

import itertools
import json
import urllib.request
from collections import Counter

import pytest

from benchmarks import plain_links
from benchmarks.bare_machine import MininetPrompt, start_controller, wait_for_links
from benchmarks.scenarios import create_slice
from mininet_topos.lab import Lab, ManagedController
from mininet_topos.traffic import IperfSession, find_unreachable_pairs
from ryu_dcbns.client import Client

pytestmark = [pytest.mark.lab, pytest.mark.usefixtures("root")]
MBPS, SECONDS = 4, 10
# Tagged frames and, for TCP, an acknowledgement of 70 bytes for each.
WIRE_BYTES_PER_PAYLOAD_BYTE = {"udp": 1518 / 1472, "tcp": (1518 + 70) / 1448}
# The third element selects whether traffic goes to the slice's address, or to the destination's own.
CASES = list(itertools.product(("tcp", "udp"), ("forward", "reverse"), ("address", "server")))


def count_link_bytes(sandbox, client):
    """Both directions together, from the kernel's counters."""
    lines = sandbox.run(["cat", "/proc/net/dev"]).stdout.splitlines()[2:]
    received = {name.strip(): int(counts.split()[0]) for name, counts in (line.split(":") for line in lines)}
    return {
        edge["id"]: sum(received[f"{edge[end]}-eth{edge[f'{end}_port']}"] for end in ("source", "target"))
        for edge in client.get("/v1/network")["edges"]
    }


def check_every_case(hosts, sandbox, client, pairs):
    """Each case has a slice of its own between hosts numbered as in Mininet, and all run at once."""
    slices = [create_slice(client, f"10.0.0.{source}", f"10.0.0.{destination}", MBPS) for source, destination in pairs]
    before = count_link_bytes(sandbox, client)
    flows = [
        IperfSession(
            hosts,
            f"h{source}",
            f"h{destination}",
            slice_[target],
            seconds=SECONDS,
            udp_mbps=1.5 * MBPS if protocol == "udp" else None,
            reverse=direction == "reverse",
        )
        for (protocol, direction, target), (source, destination), slice_ in zip(CASES, pairs, slices, strict=True)
    ]
    rates = [flow.result().mbps for flow in flows]
    assert dict(zip(CASES, rates, strict=True)) == dict.fromkeys(CASES, pytest.approx(MBPS, rel=0.1))

    expected = Counter()
    for (protocol, *_), slice_, mbps in zip(CASES, slices, rates, strict=True):
        expected.update(dict.fromkeys(slice_["route_links"], mbps * WIRE_BYTES_PER_PAYLOAD_BYTE[protocol]))
    measured_mbps = {
        link: (count - before[link]) * 8e-6 / SECONDS for link, count in count_link_bytes(sandbox, client).items()
    }
    assert set(measured_mbps) > set(expected), "some link should be on no route"
    # A tenth of a slice on a wrong link would show. The controller's probes take less.
    assert measured_mbps == {link: pytest.approx(expected[link], rel=0.08, abs=0.05) for link in measured_mbps}


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_slices_carry_their_rate_in_the_lab(framework):
    with Lab("demo", ManagedController(env={"DCBNS_FRAMEWORK": framework})) as lab:
        lab.wait_ready()
        assert f"{framework}.controller.ofp_handler" in lab.controller.read_log()
        users = [host for host in lab.plan.hosts.values() if host.role == "user"]
        pairs = [(source.id, target.ip) for source in users[:2] for target in lab.plan.hosts.values()]
        assert find_unreachable_pairs(lab, pairs) == []
        check_every_case(lab, lab.sandbox, Client(lab.api_url), [(n, (n + 1) % 8 + 1) for n in range(1, 9)])
        assert "Traceback" not in lab.controller.read_log()


@pytest.mark.parametrize(("framework", "other_apps"), [("ryu", ["ryu.app.ofctl_rest"]), ("os_ken", [])])
def test_slices_carry_their_rate_with_a_plain_mininet_script(machine, framework, other_apps):
    client = start_controller(machine, *other_apps, DCBNS_FRAMEWORK=framework)
    mininet = MininetPrompt(machine)
    wait_for_links(client, 4)
    # No host has sent a packet yet, so each is discovered because a request names it.
    check_every_case(mininet, machine, client, list(itertools.product((1, 2, 3), (4, 5, 6)))[:8])
    assert "0% dropped (72/72 received)" in mininet.run_command("pingall 3")
    if other_apps:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            "http://127.0.0.1:8080/stats/meter/1"
        ) as reply:
            assert sum(meter["packet_in_count"] > 1000 for meter in json.load(reply)["1"]) >= 4


@pytest.mark.exclusive
def test_floods_on_plain_tclink_cause_at_most_one_percent_slice_loss():
    losses = plain_links.measure_losses_percent(seconds=5)
    assert max(losses.values()) <= plain_links.MAX_LOSS_PERCENT, losses
