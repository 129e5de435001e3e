import hashlib
import math
import statistics
from collections import Counter
from operator import attrgetter
from statistics import mean

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from ryu_dcbns.cli import dcbns
from ryu_dcbns.formats import load_network, load_trace
from ryu_dcbns.formats.generators import NETWORK_KINDS, generate_network, generate_trace, generate_workload
from ryu_dcbns.formats.inference import Overrides, find_connected_components
from ryu_dcbns.formats.networks import convert_network
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.simulation.simulator import simulate


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(list(NETWORK_KINDS)), st.integers(5, 150), st.integers(0, 99))
def test_networks_are_connected_simple_and_repeatable(kind, size, seed):
    network = generate_network(kind, size, seed)
    assert len(network.nodes) == (20 if kind == "demo" else size)
    assert len(find_connected_components(network)) == 1
    assert len({frozenset((edge.source, edge.target)) for edge in network.edges}) == len(network.edges)
    assert network == load_network(network.name)


def test_the_demo_network_stays_connected_after_any_link_failure():
    demo = load_network("demo")
    for failed in demo.edges:
        assert (
            len(
                find_connected_components(
                    demo.model_copy(update={"edges": [edge for edge in demo.edges if edge != failed]})
                )
            )
            == 1
        )


def test_load_changes_only_the_arrival_rate_and_the_seed_changes_the_requests():
    network = load_network("demo")
    slow, fast = generate_trace(network, count=50), generate_trace(network, count=50, load=2)
    assert [request.cpu for request in slow] == [request.cpu for request in fast]
    assert fast[-1].arrival_s == pytest.approx(slow[-1].arrival_s / 2, abs=1e-3)
    assert generate_trace(network, count=50, seed=1) != slow


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("mixed", "5874ecd690d0"),
        ("backbone", "cb6f1ddfb4f3"),
        ("paper", "ffe4f4698804"),
        ("tiered", "3aec5290b02f"),
        ("waxman", "efdbb2f82c80"),
    ],
)
def test_a_seed_gives_the_same_workload_in_every_release(kind, expected):
    network, requests = generate_workload(kind, 60, 50, seed=3)
    fields = ("arrival_s", "type", "source", "destination", "cpu", "bandwidth_mbps", "max_rtt_ms", "max_links")
    values = [
        *map(attrgetter(*fields, "lifetime_s"), requests),
        *map(attrgetter("tier", "cpu"), network.nodes),
        *map(attrgetter("source", "target", "bandwidth_mbps", "delay_ms"), network.edges),
    ]
    assert hashlib.sha256(repr(values).encode()).hexdigest()[:12] == expected


@pytest.mark.parametrize("name", ["Geant2012", "Abilene", "VtlWavenet2011"])
def test_an_idle_real_network_accepts_every_generated_request(name):
    network, _ = convert_network(f"topozoo/{name}", Overrides())
    assert simulate(network, generate_trace(network, count=150, load=1e-5), "shortest").summary()["acceptance"] == 1


def test_delay_bounds_scale_with_the_link_delays():
    def get_mean_bound(delay_ms):
        network, _ = convert_network("topozoo/Abilene", Overrides(delay_ms=delay_ms))
        return mean(request.max_rtt_ms for request in generate_trace(network, count=50))

    assert get_mean_bound(10) == pytest.approx(10 * get_mean_bound(1), rel=0.01)


def test_endpoints_are_in_the_largest_component():
    edges = [{"source": "a", "target": "b"}, {"source": "b", "target": "c"}]
    network = Network.parse({"nodes": [{"id": name} for name in "abcz"], "edges": edges})
    assert {request.source for request in generate_trace(network, count=50)} == {"a", "c"}


@pytest.mark.parametrize("spec", ["paper:2", "paper:ten", "mixed:100:1:2", "demo:40", "backbone:nowhere"])
def test_an_invalid_spec_is_rejected(spec):
    with pytest.raises(InvalidInputError):
        load_network(spec)


def test_the_commands_write_the_generated_workload(tmp_path):
    network, trace = str(tmp_path / "n.json"), str(tmp_path / "t.csv")
    CliRunner().invoke(dcbns, ["network", "generate", "paper", network, "--nodes", "30", "--seed", "4"])
    CliRunner().invoke(dcbns, ["trace", trace, "--network", network, "--count", "9", "--load", "2", "--seed", "4"])
    assert (load_network(network), load_trace(trace)) == generate_workload("paper", 30, 9, 2, 4)


def test_a_shifting_trace_varies_in_rate_mix_and_sources_far_more_than_a_stationary_one():
    def compute_spreads(kind):
        requests = generate_workload(kind, 50, 6000, seed=1)[1]
        windows = [requests[start : start + 300] for start in range(0, 6000, 300)]
        durations = [math.log(window[-1].arrival_s - window[0].arrival_s) for window in windows]
        type_counts = [sum(request.type == "embb" for request in window) for window in windows]
        source_counts = [Counter(request.source for request in window).most_common(1)[0][1] for window in windows]
        return map(statistics.stdev, (durations, type_counts, source_counts))

    for shifting, stationary in zip(compute_spreads("shifting"), compute_spreads("mixed"), strict=True):
        assert shifting > 2.5 * stationary
