import gc
import json
import math
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from types import FunctionType, ModuleType

import pytest
from click.testing import CliRunner

from ryu_dcbns.agent.policy import Policy
from ryu_dcbns.cli import dcbns
from ryu_dcbns.formats import write_network, write_trace
from ryu_dcbns.formats.generators import generate_workload
from ryu_dcbns.formats.generators.usage import set_availability
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.usage import compute_sample_indices
from ryu_dcbns.simulation.simulator import simulate
from tests.support.placement import build_network


def build_request(arrival_s, share=None, *, mbps=10, lifetime_s=1000, **fields):
    """`share` is a number, or a function of the time. Without it the request is hard."""
    fields = {"type": "embb", "source": "a", "destination": "b", "tenant": "acme", "bandwidth_mbps": mbps} | fields
    if share is not None:
        times = [10 * index for index in compute_sample_indices(fields.get("start_at", arrival_s), lifetime_s)]
        usage_mbps = [mbps * (share(time) if callable(share) else share) for time in times]
        fields |= {"availability": 0.99, "usage_mbps": usage_mbps}
    return SliceRequest.parse({"arrival_s": arrival_s, "lifetime_s": lifetime_s} | fields)


def count_accepted(requests, links="a-b", **options):
    return sum(record.accepted for record in simulate(build_network(links), requests, "shortest", **options).records)


def recompute_violation_share(network, requests, records):
    """From the decisions alone. It also checks that the hard slices fit."""
    capacity = {frozenset((edge.source, edge.target)): edge.bandwidth_mbps for edge in network.edges}
    loads, hard_loads, samples = Counter(), Counter(), []
    for request, record in zip(requests, records, strict=True):
        links = list(map(frozenset, pairwise(record.placement.route))) if record.accepted else []
        first, end = (math.ceil(time / 10) for time in (request.arrival_s, request.arrival_s + request.lifetime_s))
        for index in range(first, end) if links else ():
            keys = [(index, link) for link in links]
            if request.availability < 1:
                samples.append(keys)
                loads.update(dict.fromkeys(keys, request.usage_mbps[index - first]))
            else:
                hard_loads.update(dict.fromkeys(keys, request.bandwidth_mbps))
    assert all(mbps <= capacity[link] for (_, link), mbps in hard_loads.items())
    violations = [any(loads[key] + hard_loads[key] > capacity[key[1]] + 1e-6 for key in keys) for keys in samples]
    return sum(violations) / len(violations)


def test_overbooking_raises_revenue_within_the_availability():
    network, requests = generate_workload("overbooking", 10, 700, seed=11)
    hard_share = simulate(network, set_availability(requests, 1.0), "priced").summary()["revenue_share"]
    requests = set_availability(requests, 0.95)
    report = simulate(network, requests, "priced", learning=False)
    assert 0 < report.summary()["violation_share"] <= 0.05
    assert report.violation_share == pytest.approx(recompute_violation_share(network, requests, report.records))
    assert report.summary()["revenue_share"] > 1.5 * hard_share


def test_an_unknown_tenant_counts_at_its_full_rate_until_it_is_measured():
    assert count_accepted([build_request(1, 0.2)] * 30) == 10
    history = [build_request(1, 0.2, lifetime_s=200)]
    assert count_accepted(history + [build_request(300, 0.2, tenant="new")] * 30) == 1 + 10
    assert count_accepted(history + [build_request(300, 0.2)] * 30) > 1 + 20


def test_a_slice_that_has_never_sent_teaches_nothing():
    assert count_accepted([build_request(1, 0, lifetime_s=200)] + [build_request(300, 0.2)] * 30) == 1 + 10


def test_hard_slices_fit_at_full_rate_and_leave_room_for_the_forecast():
    requests = [build_request(1, 0.2)] * 10 + [build_request(300, mbps=1)] * 100
    assert 70 < count_accepted(requests) - 10 <= 80


def test_a_statistical_slice_must_fit_beside_hard_slices_at_its_full_rate():
    requests = [build_request(1, 0.1, lifetime_s=200), build_request(300, mbps=60)]
    assert count_accepted([*requests, build_request(301, 0.1, mbps=41)]) == 2
    assert count_accepted([*requests, build_request(301, 0.1, mbps=40)]) == 3


def test_a_rejection_suggests_a_full_rate_that_fits():
    requests = [build_request(1, 0.5)] * 10 + [build_request(300, 0.5, mbps=100)]
    rejection = simulate(build_network("a-b"), requests, "shortest", diagnose=True).records[-1].rejection
    mbps = rejection.would_fit["bandwidth_mbps"]
    assert 50 < mbps < 100
    assert rejection.reason.endswith(f"it would fit with bandwidth_mbps {mbps:.10g}")
    assert count_accepted([*requests[:-1], build_request(300, 0.5, mbps=mbps)]) == 11


def test_a_booking_holds_its_full_rate_and_is_measured_from_its_start():
    history = [build_request(1, 0.2, lifetime_s=200)]
    assert count_accepted(history + [build_request(300, 0.2, start_at=500)] * 30) == 1 + 10
    requests = [*history, build_request(300, 1, mbps=60, start_at=500, lifetime_s=100)]
    assert simulate(build_network("a-b"), requests, "shortest").violation_share == 0


def test_a_graph_is_overbooked_on_every_virtual_link():
    graph = {
        "source": None,
        "destination": None,
        "bandwidth_mbps": None,
        "nodes": [{"id": "x", "endpoint": "a"}, {"id": "y", "endpoint": "b"}],
        "links": [{"source": "x", "target": "y", "bandwidth_mbps": 10}],
    }

    def build_graph_request(arrival_s):
        fields = build_request(arrival_s, 0.25).model_dump() | graph
        return SliceRequest.parse({name: value for name, value in fields.items() if value is not None})

    assert 20 < count_accepted([build_graph_request(1)] + [build_graph_request(300)] * 50) < 40


class RecordingPolicy(Policy):
    def __init__(self):
        self.views, self.last_offer = [], None

    def choose(self, offer):
        self.views.append((offer.now, offer.request.model_dump(), offer.free_mbps, offer.features.tolist()))
        self.last_offer = offer
        return 0


def iterate_reachable(root):
    pending, seen_ids = [root], set()
    while pending:
        if id(item := pending.pop()) not in seen_ids and not isinstance(item, type | ModuleType | FunctionType):
            seen_ids.add(id(item))
            pending += gc.get_referents(item)
            yield item


def test_no_future_sample_reaches_a_policy():
    def record_views(later_share):
        policy = RecordingPolicy()
        requests = [
            build_request(arrival_s, lambda time: 0.2 if time < 100 else later_share, mbps=4)
            for arrival_s in range(0, 120, 5)
        ]
        simulate(build_network("a-b"), requests, policy)
        reachable = list(iterate_reachable(policy.last_offer))
        assert any(isinstance(item, SliceRequest) for item in reachable)
        assert not any(isinstance(item, float) and item in (later_share, 4 * later_share) for item in reachable)
        return policy.views

    pairs = list(zip(record_views(0.123456), record_views(0.654321), strict=True))
    # The sample of time 100 is revealed after the request that arrives then, and before the next.
    assert [one == other for one, other in pairs] == [one[0] <= 100 for one, _ in pairs]


def test_moves_are_off_unless_requested(tmp_path):
    def get_share(time):
        return 0.2 if time < 400 else 1

    requests = [build_request(1, 0.2, lifetime_s=200)] + [build_request(300, get_share)] * 15
    write_network(build_network("a-b a-c c-b"), tmp_path / "network.json")
    write_trace(requests, tmp_path / "requests.jsonl")
    arguments = ["simulate", "--json", "--policy", "shortest", "--no-learning"]
    arguments += ["--network", str(tmp_path / "network.json"), "--requests", str(tmp_path / "requests.jsonl")]
    fixed, moved = (json.loads(CliRunner().invoke(dcbns, arguments + flags).stdout) for flags in ([], ["--moves"]))
    assert (fixed["violation_share"], "moves" in fixed) == (pytest.approx(90 * 15 / (100 * 15 + 20)), False)
    assert 5 <= moved["moves"] <= 10
    assert moved["violation_share"] < 0.02


@pytest.mark.parametrize(
    ("fields", "message"), [({"usage_mbps": [1]}, "has 1 samples and needs 100"), ({"lifetime_s": None}, "lifetime_s")]
)
def test_usage_must_cover_the_lifetime(fields, message):
    with pytest.raises(InvalidInputError, match=f"request r0: usage_mbps .*{message}"):
        count_accepted([build_request(1, 0.5).model_copy(update=fields)])


def test_the_controller_and_the_simulator_do_not_import_pytorch():
    code = "import sys, ryu_dcbns.controller.service, ryu_dcbns.simulation.simulator; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
